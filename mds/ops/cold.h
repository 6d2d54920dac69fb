/* cold.h: when a blob belongs in an object store, and how its readers get at it there.
 *
 * A cold blob has one object. A reader has a cached copy staged beside it, which goes when the blob
 * is idle again. A writer has the segment copied, as if it were shared, and the object then goes.
 */
#pragma once

#include "mds/ops/assess.h"

struct chill {
	struct placement_goal goal;
	bool is_idle;	/* For long enough to do without the data servers. */
	bool is_stored; /* It has an ok copy that meets the goal. */
};

/* Whether the objective has the blob in a store now. */
bool chill_find(const struct fleet *fleet, struct task *task, const struct blob *blob,
		const struct objective *objective, uint64_t unused_ms, struct chill *chill);
/* A stored blob as its plan should see it: the other copies are caches, or leaving once it is idle.
 */
struct blob chill_view(const struct chill *chill, const struct blob *blob);
/* For one that is not stored yet. `assessment` has the plan for the data servers, which goes first,
 * so that no repair or drain depends on a store. */
void chill_plan_upload(const struct chill *chill, const struct fleet *fleet, struct task *task,
		       const struct blob *blob, uint64_t attempt, struct assessment *assessment);

/* Waits while only a store could serve the blob, and has a copy made that clients reach.
 * PT_ERR_UNSUPPORTED if there will be none, for want of room or of a reason. */
pt_err blob_stage(struct request *request, struct blob *blob);
/* Notes a use, so that a staged copy stays. It may store the blob. */
void blob_keep_staged(struct task *task, struct blob *blob);
