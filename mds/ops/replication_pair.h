/* replication_pair.h: the steps that a source and a replica both take. */
#pragma once

#include "mds/ops/replication_stream.h"

/* A volume, and its part in replication. It lasts for one step. */
struct side {
	struct task *task;
	struct volume volume;
	struct replication replication;
};

/* Stores both. */
void side_put(const struct side *side);
/* No other volume has it, in this cluster or another. */
uint64_t side_identity(const struct side *side);
/* Stops whatever is at work on it. */
void side_interrupt(struct side *side);
/* The start of any message from it. */
struct stream_message side_message(const struct side *side, enum message_kind kind);

/* Cuts the branch. `snapshot` comes with its name. */
void side_add_snapshot(struct side *side, struct snapshot *snapshot);
/* Deletes one of its snapshots, unless that is held. */
void side_drop_snapshot(struct side *side, uint64_t id);
/* Both sites now have `point`. Deletes the snapshots that are no longer kept. */
void side_advance(struct side *side, struct sync_point point);
/* Takes the branch back to the common snapshot. No layout may be out on what that changes. */
void side_rewind(struct side *side);

/* For a source. Notes if the replica has got what was offered, then refuses to go on unless it is a
 * replica, and at the common snapshot. It stores what it changes, even then. */
pt_err side_reconcile(struct side *side, const struct standing *standing, struct error *error);
