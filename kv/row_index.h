/* row_index.h: finds a row by its key.
 *
 * Most rows are cold in the processor's cache, and most keys that are sought are absent. So a
 * bucket is one cache line, with a byte of each row's hash: a search touches no row but the one it
 * finds. */
#pragma once

#include "common/buf.h"

struct row;

struct row_index {
	struct bucket *buckets;
	size_t bucket_count;
	uint64_t hash_seed;
};

/* It is sized once, for `total_bytes` of rows, so it never pauses to grow. More only slow it. */
void row_index_init(struct row_index *index, uint64_t total_bytes, uint64_t hash_seed);
void row_index_free(struct row_index *index);

uint32_t row_index_hash(const struct row_index *index, struct slice key);
/* Starts loading the bucket into the processor's cache. */
void row_index_prefetch(const struct row_index *index, uint32_t hash);
struct row *row_index_find(const struct row_index *index, struct slice key, uint32_t hash);
void row_index_add(struct row_index *index, struct row *row);
void row_index_remove(struct row_index *index, struct row *row);
