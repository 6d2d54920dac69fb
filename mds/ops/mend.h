/* mend.h: brings a blob to its objective, by the steps that assess.h gives. */
#pragma once

#include "mds/core/jobs.h"
#include "mds/ops/assess.h"

/* Call when a blob has settled. Adds a job if it needs one, which gives way to writers. */
void blob_schedule_mend(const struct mds *mds, struct task *task, const struct blob *blob);
/* Has its job, if it must, take the blob from its writers and hold them back. This changes the
 * stored blob, so do not store `blob` afterwards. */
void blob_insist(struct task *task, const struct blob *blob, const struct assessment *assessment);
/* Whether a writer must wait for such a job, which then ignores the limit on bandwidth. The blob's
 * file is notified when it ends. */
bool blob_holds_writer(const struct mds *mds, uint64_t blob);

/* For a writer that has to wait for another copy. Returns false if none is to be made. */
bool blob_hurry(const struct mds *mds, struct task *task, const struct blob *blob);

/* For a reader that waits for a copy from a store: has one made ahead of all moving, and with no
 * limit on bandwidth. The blob's file is notified when it is there. */
void blob_hurry_staging(const struct mds *mds, struct task *task, const struct blob *blob);

/* Their context is the mds. They do the same, for blobs with too few sound copies, for those
 * that a reader awaits, for those that wait for a store, and for the others, so that none of these
 * holds up another. */
extern const struct job_class mend_blob_job, stage_blob_job, tier_blob_job, move_blob_job;
