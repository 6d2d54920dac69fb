/* rows.h: every key that kv holds in memory, with its value in each layer.
 *
 * One hash lookup serves all layers. A row that hides the back end's is also in a tree, for scans
 * and sorted batches. Any other is merely cached, and leaves when it is the least recently used. */
#pragma once

#include <bsd/sys/tree.h>
#include <sys/queue.h>

#include "kv/kv.h"

/* Immutable and shared between layers. Counts change only on the loop. NULL means no row. */
struct value {
	uint32_t refs, len;
	uint8_t data[];
};

struct value *value_new(struct slice bytes);
/* These two accept NULL. */
struct value *value_hold(struct value *value);
void value_release(struct value *value);

static inline struct slice value_slice(const struct value *value)
{
	return slice_of(value->data, value->len);
}

enum stored { STORED_UNKNOWN, STORED_NO, STORED_YES };

struct row {
	struct row *next_in_bucket;
	struct slice key;
	uint32_t hash;

	uint32_t txn_write; /* Its newest write in the transaction, from 1; 0 if none. */

	kv_ticket pending_ticket; /* The newest group that writes it; 0 if none. */
	struct value *pending;	  /* That group owns it. */
	uint32_t pending_write;	  /* Its place in that group. */

	bool known;	     /* `value` is set. */
	bool dirty;	     /* `value` waits for a batch. */
	bool in_batch;	     /* The writer has this or an older value. */
	bool ordered;	     /* It is in the tree rather than the cache. */
	struct value *value; /* As of the applied index. */
	enum stored stored;  /* Whether the back end has the key, once the writer is done. */

	union {
		RB_ENTRY(row) tree_link;
		TAILQ_ENTRY(row) cache_link;
	};
};

/* Least recently used first. */
struct row_cache {
	TAILQ_HEAD(, row) rows;
	uint64_t bytes, limit_bytes;
};

struct rows {
	struct row **buckets;
	size_t bucket_mask;
	uint64_t hash_seed;
	RB_HEAD(row_tree, row) tree;
	/* Most keys that are read or deleted have no value, and are never asked for again. They
	 * have a small cache of their own, so that they push out no value and their memory stays
	 * warm. */
	struct row_cache present, absent;
};

/* The table is sized once, for `total_bytes` of rows, so it never pauses to grow. */
void rows_init(struct rows *rows, uint64_t cache_bytes, uint64_t total_bytes, uint64_t hash_seed);
void rows_clear(struct rows *rows);
void rows_free(struct rows *rows);

/* NULL if there is none. It does not count as a use. */
struct row *rows_find(struct rows *rows, struct slice key);
/* Finds the row, or adds one of which nothing is known. */
struct row *rows_get(struct rows *rows, struct slice key);
/* Takes over the reference to `value`. */
void rows_set_value(struct rows *rows, struct row *row, struct value *value);
/* Moves the row between tree and cache. Call it after changing which layers have it. */
void rows_place(struct rows *rows, struct row *row);
/* Evicts down to the limit. Nothing else frees a row, so call it between transactions. */
void rows_trim(struct rows *rows);

/* Walk the tree; NULL at its end. */
struct row *rows_seek(struct rows *rows, struct slice from);
struct row *rows_next(struct row *row);

/* The memory that the row and its applied value take. */
size_t row_bytes(const struct row *row);
