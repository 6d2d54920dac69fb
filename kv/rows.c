#include "kv/rows.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#define MALLOC_OVERHEAD_BYTES 16
#define BYTES_PER_BUCKET 256
#define ABSENT_SHARE 128

static int compare_rows(const struct row *a, const struct row *b)
{
	return slice_compare(a->key, b->key);
}

RB_GENERATE_INTERNAL(row_tree, row, tree_link, compare_rows, UNUSED static)

struct value *value_new(struct slice bytes)
{
	struct value *value = mem_alloc(sizeof(*value) + bytes.len);
	value->refs = 1;
	value->len = (uint32_t)bytes.len;
	if (bytes.len)
		memcpy(value->data, bytes.data, bytes.len);
	return value;
}

struct value *value_hold(struct value *value)
{
	if (value)
		value->refs++;
	return value;
}

void value_release(struct value *value)
{
	if (value && --value->refs == 0)
		free(value);
}

size_t row_bytes(const struct row *row)
{
	size_t bytes = MALLOC_OVERHEAD_BYTES + sizeof(*row) + row->key.len;
	if (row->value)
		bytes += MALLOC_OVERHEAD_BYTES + sizeof(*row->value) + row->value->len;
	return bytes;
}

void rows_init(struct rows *rows, uint64_t cache_bytes, uint64_t total_bytes, uint64_t hash_seed)
{
	size_t buckets = 4096;
	while (buckets < total_bytes / BYTES_PER_BUCKET)
		buckets *= 2;
	*rows = (struct rows){ .buckets = mem_zalloc(buckets * sizeof(struct row *)),
			       .bucket_mask = buckets - 1,
			       .hash_seed = hash_seed,
			       .present.limit_bytes = cache_bytes - cache_bytes / ABSENT_SHARE,
			       .absent.limit_bytes = cache_bytes / ABSENT_SHARE };
	RB_INIT(&rows->tree);
	TAILQ_INIT(&rows->present.rows);
	TAILQ_INIT(&rows->absent.rows);
}

static struct row_cache *cache_of(struct rows *rows, const struct row *row)
{
	return row->value ? &rows->present : &rows->absent;
}

static void enter_cache(struct rows *rows, struct row *row)
{
	struct row_cache *cache = cache_of(rows, row);
	TAILQ_INSERT_TAIL(&cache->rows, row, cache_link);
	cache->bytes += row_bytes(row);
}

static void leave_cache(struct rows *rows, struct row *row)
{
	struct row_cache *cache = cache_of(rows, row);
	TAILQ_REMOVE(&cache->rows, row, cache_link);
	cache->bytes -= row_bytes(row);
}

static void free_row(struct rows *rows, struct row *row)
{
	if (row->ordered)
		RB_REMOVE(row_tree, &rows->tree, row);
	else
		leave_cache(rows, row);
	struct row **link = &rows->buckets[row->hash & rows->bucket_mask];
	while (*link != row)
		link = &(*link)->next_in_bucket;
	*link = row->next_in_bucket;
	value_release(row->value);
	free(row);
}

static void trim(struct rows *rows, struct row_cache *cache, uint64_t limit_bytes)
{
	while (cache->bytes > limit_bytes)
		free_row(rows, TAILQ_FIRST(&cache->rows));
}

void rows_clear(struct rows *rows)
{
	while (!RB_EMPTY(&rows->tree))
		free_row(rows, RB_ROOT(&rows->tree));
	trim(rows, &rows->present, 0);
	trim(rows, &rows->absent, 0);
}

void rows_free(struct rows *rows)
{
	rows_clear(rows);
	free(rows->buckets);
}

static uint32_t hash_of(const struct rows *rows, struct slice key)
{
	return (uint32_t)XXH3_64bits_withSeed(key.data, key.len, rows->hash_seed);
}

static struct row *find_hashed(const struct rows *rows, struct slice key, uint32_t hash)
{
	struct row *row = rows->buckets[hash & rows->bucket_mask];
	while (row && (row->hash != hash || !slice_equal(row->key, key)))
		row = row->next_in_bucket;
	return row;
}

struct row *rows_find(struct rows *rows, struct slice key)
{
	return find_hashed(rows, key, hash_of(rows, key));
}

struct row *rows_get(struct rows *rows, struct slice key)
{
	uint32_t hash = hash_of(rows, key);
	struct row *row = find_hashed(rows, key, hash);
	if (row && !row->ordered) {
		struct row_cache *cache = cache_of(rows, row);
		TAILQ_REMOVE(&cache->rows, row, cache_link);
		TAILQ_INSERT_TAIL(&cache->rows, row, cache_link);
	}
	if (row)
		return row;

	struct row **bucket = &rows->buckets[hash & rows->bucket_mask];
	row = mem_alloc(sizeof(*row) + key.len);
	*row = (struct row){ .next_in_bucket = *bucket,
			     .key = slice_of(row + 1, key.len),
			     .hash = hash };
	memcpy(row + 1, key.data, key.len);
	*bucket = row;
	enter_cache(rows, row);
	return row;
}

void rows_set_value(struct rows *rows, struct row *row, struct value *value)
{
	if (!row->ordered)
		leave_cache(rows, row);
	value_release(row->value);
	row->value = value;
	row->known = true;
	if (!row->ordered)
		enter_cache(rows, row);
}

void rows_place(struct rows *rows, struct row *row)
{
	bool ordered = row->txn_write || row->pending_ticket || row->dirty || row->in_batch;
	if (ordered == row->ordered)
		return;
	row->ordered = ordered;
	if (ordered) {
		leave_cache(rows, row);
		RB_INSERT(row_tree, &rows->tree, row);
	} else {
		RB_REMOVE(row_tree, &rows->tree, row);
		enter_cache(rows, row);
	}
}

void rows_trim(struct rows *rows)
{
	trim(rows, &rows->present, rows->present.limit_bytes);
	trim(rows, &rows->absent, rows->absent.limit_bytes);
}

struct row *rows_seek(struct rows *rows, struct slice from)
{
	struct row wanted = { .key = from };
	return RB_NFIND(row_tree, &rows->tree, &wanted);
}

struct row *rows_next(struct row *row)
{
	return row_tree_RB_NEXT(row);
}
