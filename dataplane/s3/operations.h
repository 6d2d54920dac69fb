/* operations.h: the engine's requests, as calls to a store. */
#pragma once

#include "dataplane/s3/call.h"

/* With a segment of 64 GiB that makes 8,192 parts, and S3 takes 10,000. */
#define S3_PART_BYTES (8 * MIB)

struct s3_task {
	struct engine_request request; /* Without its slices. */
	struct buf body;
	struct buf token; /* An upload's id, or where a listing goes on; afterwards, the next. */
	struct engine_result result;
	struct buf data; /* The result's. */
};

/* Checks the request and copies it. Quick enough for the loop. */
pt_err s3_task_prepare(struct s3_task *task, const struct engine_request *request,
		       struct error *error);
/* Blocks. */
pt_err s3_task_run(struct s3_task *task, struct s3_line *line, struct error *error);
void s3_task_free(struct s3_task *task);
