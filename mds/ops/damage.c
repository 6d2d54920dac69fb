#include "mds/ops/damage.h"

#include <inttypes.h>

#include "common/log.h"
#include "mds/core/events.h"
#include "mds/core/format.h"
#include "mds/fs/path.h"
#include "mds/ops/foreign.h"
#include "mds/ops/recall.h"

#define SEEK_PAUSE_UNIT_MS 50 /* Times the square of the failures. */
#define MAX_SEEK_PAUSE_MS ((uint64_t)5 * 60000)

pt_err copies_measure(struct calling_job *job, const struct blob *blob, unsigned copies,
		      unsigned *misshapen)
{
	const struct mds *mds = job->job.context;
	pt_err err = PT_OK;
	for (size_t i = 0; i < blob->copy_count; i++) {
		const struct copy *copy = &blob->copies[i];
		if (!(copies & 1U << i))
			continue;
		struct engine_request request = copy_check_request(copy);
		const struct engine_result *result =
			calls_get(&job->calls, mds->fleet, &job->job.task,
				  blob_call_tag(blob, i, ENGINE_STAT), copy->server, &request);
		if (result && failure_may_pass(result->err))
			err = result->err;
		else if (result && (result->err != PT_OK || result->stat.size != blob->length))
			*misshapen |= 1U << i;
	}
	if (job->calls.outstanding)
		return PT_WAIT;
	calls_clear(&job->calls);
	return err;
}

void copy_report_damage(struct task *task, const struct blob *blob, size_t copy,
			const char *finding)
{
	char path[PATH_MAX];
	struct server server;
	if (blob->copies[copy].foreign && strcmp(finding, COPY_IS_MISSHAPEN) == 0) {
		foreign_report_change(task, blob, copy);
		return;
	}
	INVARIANT(server_get(task, blob->copies[copy].server, &server));
	path_of_file(task, blob->file, path);
	event_add(task, EVENT_COPY_DAMAGED, "%s (%s): offset %" PRIu64 " of %s", server.name,
		  finding, blob->offset, path);
}

void copy_promote(struct task *task, struct blob *blob, size_t copy)
{
	INVARIANT(blob->copies[copy].state != COPY_STALE);
	if (blob->copies[copy].state == COPY_UNVERIFIED && !(blob->flags & BLOB_UNSETTLED)) {
		char path[PATH_MAX];
		log_warn("a copy of blob %" PRIu64 " takes over before it has been compared",
			 blob->id);
		path_of_file(task, blob->file, path);
		event_add(task, EVENT_COPY_PROMOTED, "offset %" PRIu64 " of %s", blob->offset,
			  path);
	}
	blob->copies[copy].state = COPY_OK;
}

void copies_distrust(struct task *task, struct blob *blob, unsigned damaged, bool any_misshapen)
{
	size_t count = blob_ok_copies(blob);
	bool has_sound = ((1U << count) - 1) & ~damaged;
	for (size_t i = 0; i < count; i++) {
		if (!(damaged & 1U << i))
			continue;
		if (blob->copies[i].cold)
			blob_suspect(task, blob);
		else if (has_sound)
			blob->copies[i].state = COPY_UNVERIFIED;
	}
	layouts_recall(task, blob->file, (struct range){ blob->offset, blob->end }, false);
	if (any_misshapen) /* A fence leaves behind a copy that has lost bytes. */
		blob_want_fence(task, blob);
	blob_put(task, blob);
}

/* The pause is a job of its own kind, since a kind's longest delay is also how late a clock that
 * was set back can make any job of that kind. Clients wait for ordinary fences. */
pt_err blob_seek_later(struct job *tend)
{
	if (!format_allows(tend->task.core, FORMAT_GUARDS)) /* The first release lacks that kind. */
		return PT_ERR_IO;
	uint64_t failures = tend->failures + 1, root = MIN(failures, UINT16_MAX);
	job_add(&tend->task, JOB_SEEK_LOST,
		(struct job_subject){ .first = tend->subject.first, .second = failures },
		MIN(root * root * SEEK_PAUSE_UNIT_MS, MAX_SEEK_PAUSE_MS));
	return PT_OK;
}

static pt_err seek_lost(struct job *job)
{
	job_add_again(&job->task, JOB_TEND_BLOB,
		      (struct job_subject){ .first = job->subject.first }, job->subject.second);
	return PT_OK;
}

const struct job_class seek_lost_job = {
	.name = "look for lost data",
	.size = sizeof(struct job),
	.max_running = 64,
	.max_delay_ms = MAX_SEEK_PAUSE_MS,
	.step = seek_lost,
};
