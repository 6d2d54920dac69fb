/* survey.h: goes through the blobs of one data server, or all, and adds jobs for those that do not
 * meet their objective. */
#pragma once

#include "mds/blobs/blob.h"
#include "mds/core/jobs.h"

/* A server of 0 stands for all blobs. One that is under way is not started again. */
void survey_start(struct task *task, uint64_t server);
/* After a change of objectives: all blobs are surveyed from the first, and from then on in rounds.
 */
void survey_afresh(struct task *task, bool recur);
bool surveys_recur(struct task *task);

/* A blob with a copy on this server could not be brought to its objective. */
void survey_note_unfinished(struct task *task, uint64_t server);
/* Whether that has happened since the last survey began, or that one left something undone. */
bool survey_is_owed(struct task *task, uint64_t server);
/* Of a server that is removed. */
void survey_forget(struct task *task, uint64_t server);

/* What the last survey could do nothing about. */
struct survey_result {
	uint64_t unmet;	  /* Blobs that no set of the present servers can satisfy. */
	uint64_t waiting; /* For a server that is away. */
	uint64_t example; /* A blob: an unmet one, if there is any. */
};

/* False if there was nothing. */
bool survey_result_get(struct task *task, uint64_t server, struct survey_result *result);

/* Their context is the mds. The second recalls the layouts that name a server which is away, where
 * the data has a copy elsewhere: Linux waits for ever for a server that hangs. */
extern const struct job_class survey_job, recall_server_job;

/* A source's file outlasts its copy. So this has the layouts that name it recalled within about a
 * second, whichever snapshot or clone they are of. The caller stores the blob. */
void survey_note_source_left(struct task *task, struct blob *blob);
