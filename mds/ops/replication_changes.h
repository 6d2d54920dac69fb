/* replication_changes.h: turns what differs between two snapshots into records. It costs what
 * changed. Kept versions and unlinked files are left out. */
#pragma once

#include "mds/ops/replication_stream.h"

/* Data that is yet to be read. */
struct piece {
	uint64_t inode, offset, length;
};

/* The caller fills in the first three, and frees the records. */
struct changes {
	struct stream_position position;
	bool rewind;
	uint64_t max_bytes; /* Of records and pieces. The last may go beyond it. */

	struct buf records;
	size_t piece_count;
	struct piece pieces[STREAM_MAX_PIECES];
	uint64_t piece_bytes, segments;
};

/* Whether all has been gathered. */
bool position_is_at_end(const struct stream_position *position);
/* Adds some, and moves the position on. Any position is safe. `before` is NULL for the empty
 * volume. Returns true once there is no room for more, or nothing is left. */
bool changes_gather(struct task *task, const struct snapshot *before, const struct snapshot *after,
		    struct changes *changes);
