/* rows.h: every key that kv holds in memory, with its value in each layer.
 *
 * One hash lookup serves all layers. A row that hides the back end's is pinned, and joins a tree if
 * its table is scanned meanwhile. Any other is merely cached, and leaves once it has gone unused.
 */
#pragma once

#include <bsd/sys/tree.h>
#include <sys/queue.h>

#include "kv/kv.h"
#include "kv/row_index.h"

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

enum __attribute__((packed)) stored { STORED_UNKNOWN, STORED_NO, STORED_YES };
enum __attribute__((packed)) row_place { ROW_CACHED, ROW_UNSORTED, ROW_SORTED };

struct row {
	union {
		RB_ENTRY(row) tree_link;
		TAILQ_ENTRY(row) list_link;
	};
	struct row *next_in_overflow;

	kv_ticket pending_ticket; /* The newest group that writes it; 0 if none. */
	struct value *pending;	  /* That group owns it. */
	struct value *value;	  /* As of the applied index. */
	uint32_t pending_write;	  /* Its place in that group. */
	uint32_t txn_write;	  /* Its newest write in the transaction, from 1; 0 if none. */
	uint32_t dirty;		  /* Its place, from 1, among those that wait for a batch. */
	uint32_t hash;

	bool known;	    /* `value` is set. */
	bool in_batch;	    /* The writer has this or an older value. */
	bool used;	    /* Since it last came up for eviction. */
	enum stored stored; /* Whether the back end has the key, once the writer is done. */
	enum row_place place;
	uint16_t key_len;
	uint8_t key[];
};

static inline struct slice row_key(const struct row *row)
{
	return slice_of(row->key, row->key_len);
}

static inline bool row_is_pinned(const struct row *row)
{
	return row->place != ROW_CACHED;
}

TAILQ_HEAD(row_list, row);

/* Oldest first. */
struct row_cache {
	struct row_list rows;
	uint64_t bytes, limit_bytes;
};

/* A plain table each, and then a versioned one each. */
#define ROW_SHELVES 512

struct row_shelf {
	struct row_list rows;
	size_t count;
};

struct rows {
	struct row_index index;
	RB_HEAD(row_tree, row) tree;
	struct row_shelf unsorted[ROW_SHELVES];
	struct row **dirty;
	uint32_t dirty_count, dirty_capacity;
	/* Most keys that are read or deleted have no value, and are never asked for again. They
	 * have a small cache of their own, so that they push out no value and their memory stays
	 * warm. */
	struct row_cache present, absent;
};

/* `total_bytes` is the most that rows usually take, pinned ones included. */
void rows_init(struct rows *rows, uint64_t cache_bytes, uint64_t total_bytes, uint64_t hash_seed);
void rows_clear(struct rows *rows);
void rows_free(struct rows *rows);

/* NULL if there is none. It does not count as a use. */
struct row *rows_find(struct rows *rows, struct slice key);
/* Finds the row, or adds one of which nothing is known. */
struct row *rows_get(struct rows *rows, struct slice key);
/* Makes a later rows_get of the key faster. */
void rows_prefetch(struct rows *rows, struct slice key);
/* Takes over the reference to `value`. */
void rows_set_value(struct rows *rows, struct row *row, struct value *value);
void rows_set_dirty(struct rows *rows, struct row *row, bool dirty);
/* Pins or unpins the row. Call it after changing which layers have it. */
void rows_place(struct rows *rows, struct row *row);
/* Evicts down to the limit. Nothing else frees a row, so call it between transactions. */
void rows_trim(struct rows *rows);

/* Walk the pinned rows that begin with `prefix`, and perhaps others, in order; NULL at the end. */
struct row *rows_seek(struct rows *rows, struct slice prefix, struct slice from);
struct row *rows_next(struct row *row);

/* The memory that the row and its applied value take. */
size_t row_bytes(const struct row *row);
