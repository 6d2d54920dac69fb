/* gaps.h: ranges of keys in which the back end is known to have no row.
 *
 * Most reads are of rows that never live long enough to be stored, such as a new file's opens, or
 * of numbers that are new. One seek finds the next stored key, and so answers every later scan and
 * get before it. Gaps say nothing of the keys in the writer's batch, and shrink when it is done.
 * All zeros is an empty set. */
#pragma once

#include <bsd/sys/tree.h>

#include "kv/backend.h"

struct gap;
struct gaps {
	RB_HEAD(gap_tree, gap) tree;
	size_t bytes;
	unsigned misses;
};

/* Whether `key` is in a gap. `*end`, if wanted, is valid until the set changes. */
bool gaps_find(struct gaps *gaps, struct slice key, struct slice *end);
/* Returns a key such that the back end has none from `from` up to it, valid until the set changes.
 * Where it has to seek, it looks at least as far as `end`. */
struct slice gaps_skip(struct gaps *gaps, struct kv_backend *backend, struct slice from,
		       struct slice end);
/* No gap had this key, which is not stored or is being deleted. Now and then, seeks from it. */
void gaps_note_miss(struct gaps *gaps, struct kv_backend *backend, struct slice key);

/* Gives the greatest key below `end` that a batch has written, or an empty one. */
typedef struct slice gaps_last_written(const void *batch, struct slice end);
/* Leaves of each gap what lies above the batch's keys. */
void gaps_shrink(struct gaps *gaps, gaps_last_written *last_written, const void *batch);
void gaps_clear(struct gaps *gaps);
