/* rebirth.h: makes a store safe to serve after the members that were ahead of it were lost.
 * They may have given out numbers, data files and layouts that this store knows nothing of. */
#pragma once

#include "mds/core/row.h"
#include "mds/ops/mds.h"

enum rebirth_cause {
	REBIRTH_RECOVERY,
	REBIRTH_TAKE_OVER, /* From a backup, since which there may have been other incarnations. */
	REBIRTH_REHEARSAL, /* Likewise, but no job will run, so nothing may wait for one. */
};

struct rebirth {
	struct task task;
	enum rebirth_cause cause;
	uint64_t id_count; /* Of the synthetic ids. */
	size_t stage;
	struct key resume;
	uint64_t clients, blobs; /* Dismissed, and marked for a fence. */
};

/* Has the core store jobs and run none. Call it in place of mds_register_jobs. */
void rebirth_hold_jobs(struct core *core);
/* The same, but for the few that a rehearsal needs. None of them calls a data server. */
void rehearsal_register_jobs(struct mds *mds);
/* A step, on a core that runs no other task and is closed afterwards. If it is cut short, it must
 * be run again from the start before the store is served. */
pt_err rebirth_step(struct task *task);
