/* versioned.h: rows that belong to a branch, with snapshots and clones that cost O(1).
 * Keys here are the caller's own, within the branch. All of it lives in the transaction. */
#pragma once

#include "kv/kv.h"

#define EPOCH_LIVE UINT64_MAX
#define VERSIONED_MAX_KEY_BYTES 1536

/* A branch as it is now, or as of one of its snapshots. */
struct view {
	uint64_t branch;
	uint64_t epoch;
};

static inline struct view view_live(uint64_t branch)
{
	return (struct view){ branch, EPOCH_LIVE };
}

/* `branch` is a new number, not 0. */
void branch_create(struct txn *txn, uint64_t branch);
/* Returns the view that keeps the branch's present rows. */
struct view branch_snapshot(struct txn *txn, uint64_t branch);
/* Makes a new branch that starts with the rows of the snapshot `origin`, and pins it. */
void branch_clone(struct txn *txn, uint64_t branch, struct view origin);

struct versioned_row {
	struct slice key, value;
	/* Only the live view of this branch sees the stored row: no snapshot or clone does. */
	bool exclusive;
};

bool versioned_get(struct txn *txn, struct view view, struct slice key, struct versioned_row *row);
/* Like txn_fetch, for the row where versioned_get looks first. */
uint64_t versioned_fetch(struct txn *txn, struct view view, struct slice key);
/* Both return whether a stored value was destroyed, as opposed to kept for a snapshot, inherited
 * or absent. Callers that count references from stored rows need that. */
bool versioned_put(struct txn *txn, uint64_t branch, struct slice key, struct slice value);
bool versioned_delete(struct txn *txn, uint64_t branch, struct slice key);

/* Counts, among the first `max_rows` former values of `key` that the branch keeps for its
 * snapshots, those that equal `value`. */
size_t versioned_count_former(struct txn *txn, uint64_t branch, struct slice key,
			      struct slice value, size_t max_rows);

/* Like txn_scan, over what the view sees. */
struct versioned_cursor;
struct versioned_cursor *versioned_scan(struct txn *txn, struct view view, struct slice prefix,
					struct slice from);
bool versioned_next(struct versioned_cursor *cursor, struct versioned_row *row);
/* Like versioned_next, but also stops at each key that is stored and that the view does not see,
 * so that the work between two calls is bounded. */
bool versioned_next_key(struct versioned_cursor *cursor, struct versioned_row *row, bool *visible);
void versioned_close(struct versioned_cursor *cursor);

/* Whether the view was made and has not been dropped. Read no other. */
bool view_exists(struct txn *txn, struct view view);
/* How many origins a read of the branch may have to ask: 0 unless it is a clone. */
unsigned branch_depth(struct txn *txn, uint64_t branch);

/* Gives up a snapshot, or a branch's live view, in O(1). A branch's snapshots outlive its live
 * view, and a snapshot's rows outlive it while a clone pins it. versioned_reclaim does the rest.
 * A view that does not exist is left alone. */
void view_drop(struct txn *txn, struct view view);

/* Long work goes in steps. Each looks at no more than `max_rows` keys, stops early once the
 * transaction has written VERSIONED_STEP_BYTES, and returns true when nothing is left to do.
 * Anything may happen between steps. No versioned cursor may be open during one. Callbacks may
 * read anything, and write to plain tables. */
#define VERSIONED_STEP_BYTES (1 * MIB)

typedef void versioned_visit(void *arg, uint64_t branch, struct slice key, struct slice value);

/* Removes what no view needs any more, in all branches, and calls `destroyed` for each stored
 * value that goes. There is work after view_drop and after a flatten ends. Its progress is in the
 * store. A snapshot costs what changed next to it. */
bool versioned_reclaim(struct txn *txn, size_t max_rows, versioned_visit *destroyed, void *arg);

/* Copies into the branch the rows that it and its snapshots inherit, calls `copied` for each, and
 * at the end unpins its origin. No view changes. Its progress is in the store. */
bool branch_flatten(struct txn *txn, uint64_t branch, size_t max_rows, versioned_visit *copied,
		    void *arg);

/* Visits the stored rows under `prefix` that this snapshot alone sees: none if a clone pins it. It
 * goes in key order from `position`, as the next does, and writes nothing. Rows that dropped
 * neighbours also see show once those are reclaimed. It costs what changed next to the snapshot. */
bool snapshot_visit_private(struct txn *txn, struct view view, struct slice prefix,
			    struct buf *position, size_t max_rows, versioned_visit *visit,
			    void *arg);

/* `before` or `after` is NULL where that view has no such row. */
typedef void versioned_changed(void *arg, struct slice key, const struct slice *before,
			       const struct slice *after);

/* Reports the rows that differ, in key order, from the key `position` on, and moves that forward.
 * It is the caller's, and starts empty or at any key. Nothing is written. Views with a common
 * ancestor cost what changed between them, plus a seek in each step for each snapshot with changes
 * on the way; other views are compared in full. */
bool versioned_diff(struct txn *txn, struct view before, struct view after, struct buf *position,
		    size_t max_rows, versioned_changed *changed, void *arg);
