/* unmet.h: the segments that cannot meet their objective, as surveys have found them. */
#pragma once

#include "mds/fs/objective.h"
#include "mds/ops/mds.h"

/* All zeros is none. */
struct unmet {
	uint64_t count;
	struct file_id file;	    /* An example, */
	struct objective objective; /* and its objective. */
};

/* Takes in the last survey of a server, or with 0 that of all blobs. Only on the leader. */
void unmet_take(struct unmet *unmet, const struct mds *mds, struct task *task, uint64_t server);
