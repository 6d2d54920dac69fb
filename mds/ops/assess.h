/* assess.h: where a blob's objective wants it, and the next step there (layouts/plan.h). */
#pragma once

#include "mds/fs/objective.h"
#include "mds/ops/mds.h"

struct assessment {
	struct objective objective;
	struct placement_goal goal;
	struct plan plan;
};

/* On the leader. It changes nothing. */
void blob_assess(const struct mds *mds, struct task *task, const struct blob *blob,
		 struct assessment *assessment);
/* The same after that many failed attempts, so as to try other servers. */
void blob_assess_again(const struct mds *mds, struct task *task, const struct blob *blob,
		       uint64_t failures, struct assessment *assessment);
/* The same for another objective, which the caller has filled in. */
void blob_assess_for(const struct mds *mds, struct task *task, const struct blob *blob,
		     struct assessment *assessment);

/* Whether its ok copies are all lost, and an unverified one is not. */
bool blob_has_heir_only(const struct mds *mds, const struct blob *blob);

/* Notes a read or a write, for objectives by age. It may store the blob. */
void blob_note_use(struct task *task, const struct inode *inode, struct blob *blob);
