#include "kv/row_index.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "kv/rows.h"

#define SLOTS 6
#define BYTES_PER_BUCKET 768 /* About four rows. */

struct bucket {
	uint8_t tags[SLOTS]; /* 0 for a free slot. */
	struct row *slots[SLOTS];
	struct row *overflow; /* A list, which is empty unless the slots are full. */
};

_Static_assert(sizeof(struct bucket) <= 64, "a bucket fits a cache line");

void row_index_init(struct row_index *index, uint64_t total_bytes, uint64_t hash_seed)
{
	size_t count = MIN(total_bytes / BYTES_PER_BUCKET + 1, UINT32_MAX);
	*index = (struct row_index){ mem_table_new(count * sizeof(struct bucket)), count,
				     hash_seed };
}

void row_index_free(struct row_index *index)
{
	mem_table_free(index->buckets, index->bucket_count * sizeof(struct bucket));
}

uint32_t row_index_hash(const struct row_index *index, struct slice key)
{
	return (uint32_t)XXH3_64bits_withSeed(key.data, key.len, index->hash_seed);
}

/* The high bits choose the bucket, and the low ones the tag. */
static struct bucket *bucket_of(const struct row_index *index, uint32_t hash)
{
	return &index->buckets[(uint64_t)hash * index->bucket_count >> 32];
}

static uint8_t tag_of(uint32_t hash)
{
	return MAX((uint8_t)hash, 1);
}

void row_index_prefetch(const struct row_index *index, uint32_t hash)
{
	__builtin_prefetch(bucket_of(index, hash));
}

struct row *row_index_find(const struct row_index *index, struct slice key, uint32_t hash)
{
	const struct bucket *bucket = bucket_of(index, hash);
	for (size_t i = 0; i < SLOTS; i++)
		if (bucket->tags[i] == tag_of(hash) && slice_equal(row_key(bucket->slots[i]), key))
			return bucket->slots[i];
	struct row *row = bucket->overflow;
	while (row && (row->hash != hash || !slice_equal(row_key(row), key)))
		row = row->next_in_overflow;
	return row;
}

void row_index_add(struct row_index *index, struct row *row)
{
	struct bucket *bucket = bucket_of(index, row->hash);
	for (size_t i = 0; i < SLOTS; i++) {
		if (bucket->tags[i])
			continue;
		bucket->tags[i] = tag_of(row->hash);
		bucket->slots[i] = row;
		return;
	}
	row->next_in_overflow = bucket->overflow;
	bucket->overflow = row;
}

void row_index_remove(struct row_index *index, struct row *row)
{
	struct bucket *bucket = bucket_of(index, row->hash);
	for (size_t i = 0; i < SLOTS; i++) {
		if (bucket->slots[i] != row)
			continue;
		struct row *heir = bucket->slots[i] = bucket->overflow;
		bucket->tags[i] = heir ? tag_of(heir->hash) : 0;
		if (heir)
			bucket->overflow = heir->next_in_overflow;
		return;
	}
	struct row **link = &bucket->overflow;
	while (*link != row)
		link = &(*link)->next_in_overflow;
	*link = row->next_in_overflow;
}
