/* retire.h: what follows when a volume or snapshot is deleted, or a volume gets another branch. */
#pragma once

#include "mds/core/jobs.h"
#include "mds/fs/snapshot.h"

/* Both take the name away at once. Jobs end clients' state there, then free what nothing else
 * needs. `volume` is stored by the caller of the first, and its snapshots go with the second. */
void snapshot_retire(struct task *task, struct volume *volume, const struct snapshot *snapshot);
void volume_retire(struct task *task, const struct volume *volume);

/* Points the volume at a new branch that starts as the snapshot, and stores it. A former branch
 * must be frozen, with no layout out. */
void volume_branch_off(struct task *task, struct volume *volume, const struct snapshot *origin,
		       const char *origin_volume);
/* Starts disposing of the orphans that no job or open of this branch would end. */
void volume_reap_orphans(struct task *task, const struct volume *volume);
/* Has a replica show the snapshot. No layout may be out on what differs. The caller stores it. */
void volume_show(struct task *task, struct volume *volume, const struct snapshot *snapshot);
/* Starts copying into the volume's branch the rows that it inherits. */
void volume_flatten(struct task *task, const struct volume *volume);
bool volume_is_flattening(struct task *task, const struct volume *volume);

extern const struct job_class release_state_job, reap_orphans_job, reclaim_job, flatten_job;
