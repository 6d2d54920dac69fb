/* foreign.h: blobs whose first copy is an imported file, on its source. */
#pragma once

#include "mds/fs/objective.h"
#include "mds/ops/grant.h"

/* It does until an objective says where it belongs or how many copies it has, or the source is
 * drained. `goal` is the objective's. Once it has begun to move, it goes on. */
bool blob_stays_on_source(const struct fleet *fleet, const struct blob *blob,
			  const struct objective *objective, const struct placement_goal *goal);

/* Before a read layout: waits until the source has said that the file is as it was imported.
 * Otherwise the blob goes on without that copy, or gives PT_ERR_IO. */
pt_err foreign_check(struct request *request, struct blob *blob);
/* Turns a foreign mirror into what its source expects of a client. */
void foreign_shape_grant(struct grant *grant);

void foreign_report_change(struct task *task, const struct blob *blob, size_t copy);
