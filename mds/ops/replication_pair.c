#include "mds/ops/replication_pair.h"

#include <xxhash.h>

#include "mds/ops/retire.h"

/* What a round leaves undone, the next does. */
#define MAX_SNAPSHOTS_SEEN (4 * REPLICATION_MAX_KEEP)
#define MAX_SNAPSHOTS_DROPPED 64

void side_put(const struct side *side)
{
	volume_put(side->task, &side->volume);
	replication_put(side->task, &side->replication);
}

uint64_t side_identity(const struct side *side)
{
	const struct cluster *cluster = core_cluster(side->task->core);
	uint8_t bytes[16];
	store_u64(bytes, cluster->incarnation);
	store_u64(bytes + 8, side->volume.id);
	return XXH3_64bits_withSeed(bytes, sizeof(bytes), cluster->name_seed);
}

void side_interrupt(struct side *side)
{
	side->replication.turn = counter_next(side->task, COUNTER_SERIAL);
}

struct stream_message side_message(const struct side *side, enum message_kind kind)
{
	const struct replication *replication = &side->replication;
	return (struct stream_message){ .kind = kind,
					.lineage = replication->lineage,
					.sender = side_identity(side),
					.root = side->volume.root,
					.segment_bytes = side->volume.segment_bytes,
					.every_ms = replication->every_ms,
					.keep = replication->keep,
					.base = replication->common.stamp,
					.stamp = replication->offered.stamp,
					.taken_ns = replication->offered.taken_ns };
}

void side_add_snapshot(struct side *side, struct snapshot *snapshot)
{
	snapshot->schedule = side->replication.id;
	snapshot_add(side->task, &side->volume, snapshot);
}

void side_drop_snapshot(struct side *side, uint64_t id)
{
	struct snapshot snapshot;
	if (snapshot_get(side->task, id, &snapshot) && !snapshot.held)
		snapshot_retire(side->task, &side->volume, &snapshot);
}

static void drop_surplus(struct side *side)
{
	const struct replication *replication = &side->replication;
	struct snapshot snapshot = { .id = replication->common.snapshot };
	uint64_t counted = 1;
	for (size_t seen = 0;
	     seen < MAX_SNAPSHOTS_SEEN && counted < replication->keep + MAX_SNAPSHOTS_DROPPED &&
	     snapshot_of_schedule(side->task, replication->id, snapshot.id, &snapshot);
	     seen++)
		if (!snapshot.held && ++counted > replication->keep)
			snapshot_retire(side->task, &side->volume, &snapshot);
}

void side_advance(struct side *side, struct sync_point point)
{
	struct replication *replication = &side->replication;
	struct snapshot snapshot;
	if (!replication->common.stamp)
		side_drop_snapshot(side, replication->common.snapshot);
	replication->common = point;
	replication->offered = (struct sync_point){ 0 };
	drop_surplus(side);
	/* No sooner, since a diff across a split reads the whole volume. */
	INVARIANT(snapshot_get(side->task, point.snapshot, &snapshot));
	if (replication->branched && snapshot.view.branch == side->volume.branch) {
		volume_flatten(side->task, &side->volume);
		replication->branched = false;
	}
}

void side_rewind(struct side *side)
{
	struct snapshot common;
	INVARIANT(snapshot_get(side->task, side->replication.common.snapshot, &common));
	volume_branch_off(side->task, &side->volume, &common, side->volume.name);
	side->replication.branched = true;
	side->replication.arrival = ARRIVAL_UNSWEPT;
}

pt_err side_reconcile(struct side *side, const struct standing *standing, struct error *error)
{
	struct replication *replication = &side->replication;
	struct sending *sending = &replication->sending;
	if (replication->offered.stamp && standing->common == replication->offered.stamp) {
		side_advance(side, replication->offered);
		sending->last = sending->so_far;
		sending->so_far = (struct round_totals){ 0 };
		sending->last_duration_ms =
			replication_lag_ms(replication, task_wall_ms(side->task));
		side_put(side);
	}
	if (standing->role != REPLICATION_REPLICA)
		return error_set(
			error, PT_ERR_CONFLICT,
			"the replica has been promoted, so the sites may have diverged. To keep "
			"what was written there, run 'pontoon replicate reverse' there; to keep "
			"what is here, run 'pontoon replicate resume %s --discard' here",
			side->volume.name);
	if (standing->common != replication->common.stamp)
		return error_set(error, PT_ERR_CONFLICT,
				 "the sites have diverged: the replica shows a snapshot that this "
				 "site does not go on from, as after a restore from a backup. It "
				 "may hold newer data than this site, so promote or rename it. For "
				 "a full copy, run 'pontoon replicate remove' and 'add' here");
	return PT_OK;
}
