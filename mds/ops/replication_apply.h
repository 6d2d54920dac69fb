/* replication_apply.h: builds the next snapshot in a replica's branch, which no client sees.
 *
 * The source is not trusted. Records act only through the calls that keep counts and names in
 * step, and every inode without a name is an orphan, or is counted. So once the orphans have been
 * swept away, and nothing is nameless or filling, the tree is sound, whatever was sent. */
#pragma once

#include "mds/ops/mds.h"
#include "mds/ops/replication_stream.h"

/* It lasts for one step. The caller then stores the arrival, and perhaps the volume. */
struct building {
	struct mds *mds;
	struct task *task;
	struct volume *volume;
	struct arrival *arrival;
	struct error *error;

	bool volume_has_changed;
	size_t effort;
};

/* Data that is yet to be written to a filling blob. */
struct delivery {
	uint64_t blob, offset;
	struct slice data;
	bool is_last;
};

/* Both are called again after PT_WAIT. */

/* Fills in `delivery` for a piece. PT_ERR_STALE: its segment must be sent from the start. */
pt_err building_apply(struct building *building, const struct record *record,
		      struct delivery *delivery);
/* Deletes kept versions, and inodes that have lost their names. */
pt_err building_sweep(struct building *building);

/* For an inode that another site has made. Returns whether `volume` has changed. */
bool volume_avoid_number(struct task *task, struct volume *volume, uint64_t number);
