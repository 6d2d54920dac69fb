#include "kv/rows.h"

#include "kv/records.h"

#define MALLOC_OVERHEAD_BYTES 16
#define ABSENT_SHARE 128
#define MAX_ABSENT_BYTES (256 * KIB)
/* In a row, so that one eviction cannot go round a whole cache of used rows. */
#define MAX_REPRIEVES 8
/* On a shelf. A scan sorts them all at once, and must not hold up heartbeats. */
#define MAX_UNSORTED_ROWS 16384

static int compare_rows(const struct row *a, const struct row *b)
{
	return slice_compare(row_key(a), row_key(b));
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
	size_t bytes = MALLOC_OVERHEAD_BYTES + sizeof(*row) + row->key_len;
	if (row->value)
		bytes += MALLOC_OVERHEAD_BYTES + sizeof(*row->value) + row->value->len;
	return bytes;
}

void rows_init(struct rows *rows, uint64_t cache_bytes, uint64_t total_bytes, uint64_t hash_seed)
{
	uint64_t absent_bytes = MIN(cache_bytes / ABSENT_SHARE, MAX_ABSENT_BYTES);
	*rows = (struct rows){ .present.limit_bytes = cache_bytes - absent_bytes,
			       .absent.limit_bytes = absent_bytes };
	row_index_init(&rows->index, total_bytes, hash_seed);
	RB_INIT(&rows->tree);
	for (size_t i = 0; i < ROW_SHELVES; i++)
		TAILQ_INIT(&rows->unsorted[i].rows);
	TAILQ_INIT(&rows->present.rows);
	TAILQ_INIT(&rows->absent.rows);
}

static bool names_a_shelf(struct slice prefix)
{
	return prefix.len > (prefix.len && prefix.data[0] == TABLE_LIVE ? BRANCH_PREFIX_BYTES : 0);
}

static struct row_shelf *shelf_of(struct rows *rows, struct slice key)
{
	bool is_versioned = key.data[0] == TABLE_LIVE && names_a_shelf(key);
	return &rows->unsorted[is_versioned ? 256 + key.data[BRANCH_PREFIX_BYTES] : key.data[0]];
}

static struct row_cache *cache_of(struct rows *rows, const struct row *row)
{
	return row->value ? &rows->present : &rows->absent;
}

static void enter(struct rows *rows, struct row *row, enum row_place place)
{
	row->place = place;
	if (place == ROW_SORTED) {
		RB_INSERT(row_tree, &rows->tree, row);
	} else if (place == ROW_UNSORTED) {
		struct row_shelf *shelf = shelf_of(rows, row_key(row));
		TAILQ_INSERT_TAIL(&shelf->rows, row, list_link);
		shelf->count++;
	} else {
		struct row_cache *cache = cache_of(rows, row);
		TAILQ_INSERT_TAIL(&cache->rows, row, list_link);
		cache->bytes += row_bytes(row);
	}
}

static void leave(struct rows *rows, struct row *row)
{
	if (row->place == ROW_SORTED) {
		RB_REMOVE(row_tree, &rows->tree, row);
	} else if (row->place == ROW_UNSORTED) {
		struct row_shelf *shelf = shelf_of(rows, row_key(row));
		TAILQ_REMOVE(&shelf->rows, row, list_link);
		shelf->count--;
	} else {
		struct row_cache *cache = cache_of(rows, row);
		TAILQ_REMOVE(&cache->rows, row, list_link);
		cache->bytes -= row_bytes(row);
	}
}

static void move(struct rows *rows, struct row *row, enum row_place place)
{
	leave(rows, row);
	enter(rows, row, place);
}

static void free_row(struct rows *rows, struct row *row)
{
	leave(rows, row);
	row_index_remove(&rows->index, row);
	value_release(row->value);
	free(row);
}

static void trim(struct rows *rows, struct row_cache *cache, uint64_t limit_bytes)
{
	for (unsigned reprieves = 0; cache->bytes > limit_bytes;) {
		struct row *row = TAILQ_FIRST(&cache->rows), *next = TAILQ_NEXT(row, list_link);
		if (next) {
			row_index_prefetch(&rows->index, next->hash);
			__builtin_prefetch(next->value);
			__builtin_prefetch(TAILQ_NEXT(next, list_link));
		}
		if (row->used && ++reprieves <= MAX_REPRIEVES) {
			row->used = false;
			move(rows, row, ROW_CACHED);
		} else {
			reprieves = 0;
			free_row(rows, row);
		}
	}
}

void rows_clear(struct rows *rows)
{
	while (!RB_EMPTY(&rows->tree))
		free_row(rows, RB_ROOT(&rows->tree));
	for (size_t i = 0; i < ROW_SHELVES; i++)
		while (rows->unsorted[i].count)
			move(rows, TAILQ_FIRST(&rows->unsorted[i].rows), ROW_CACHED);
	trim(rows, &rows->present, 0);
	trim(rows, &rows->absent, 0);
	rows->dirty_count = 0;
}

void rows_free(struct rows *rows)
{
	rows_clear(rows);
	row_index_free(&rows->index);
	free(rows->dirty);
}

struct row *rows_find(struct rows *rows, struct slice key)
{
	return row_index_find(&rows->index, key, row_index_hash(&rows->index, key));
}

void rows_prefetch(struct rows *rows, struct slice key)
{
	row_index_prefetch(&rows->index, row_index_hash(&rows->index, key));
}

struct row *rows_get(struct rows *rows, struct slice key)
{
	uint32_t hash = row_index_hash(&rows->index, key);
	struct row *row = row_index_find(&rows->index, key, hash);
	if (row) {
		row->used = true;
		return row;
	}
	row = mem_alloc(sizeof(*row) + key.len);
	*row = (struct row){ .hash = hash, .key_len = (uint16_t)key.len };
	memcpy(row->key, key.data, key.len);
	row_index_add(&rows->index, row);
	enter(rows, row, ROW_CACHED);
	return row;
}

void rows_set_value(struct rows *rows, struct row *row, struct value *value)
{
	if (!row_is_pinned(row))
		leave(rows, row);
	value_release(row->value);
	row->value = value;
	row->known = true;
	if (!row_is_pinned(row))
		enter(rows, row, ROW_CACHED);
}

void rows_set_dirty(struct rows *rows, struct row *row, bool dirty)
{
	if (dirty && !row->dirty) {
		if (rows->dirty_count == rows->dirty_capacity) {
			rows->dirty_capacity = MAX(2 * rows->dirty_capacity, 64);
			rows->dirty =
				mem_resize(rows->dirty, rows->dirty_capacity, sizeof(struct row *));
		}
		rows->dirty[rows->dirty_count++] = row;
		row->dirty = rows->dirty_count;
	} else if (!dirty && row->dirty) {
		struct row *last = rows->dirty[--rows->dirty_count];
		rows->dirty[row->dirty - 1] = last;
		last->dirty = row->dirty;
		row->dirty = 0;
	}
}

void rows_place(struct rows *rows, struct row *row)
{
	bool pinned = row->txn_write || row->pending_ticket || row->dirty || row->in_batch;
	if (pinned == row_is_pinned(row))
		return;
	row->used = false; /* It goes to the back of its cache anyway. */
	if (!pinned)
		move(rows, row, ROW_CACHED);
	else if (shelf_of(rows, row_key(row))->count < MAX_UNSORTED_ROWS)
		move(rows, row, ROW_UNSORTED);
	else
		move(rows, row, ROW_SORTED);
}

void rows_trim(struct rows *rows)
{
	trim(rows, &rows->present, rows->present.limit_bytes);
	trim(rows, &rows->absent, rows->absent.limit_bytes);
}

static void sort_shelf(struct rows *rows, struct row_shelf *shelf)
{
	while (shelf->count)
		move(rows, TAILQ_FIRST(&shelf->rows), ROW_SORTED);
}

struct row *rows_seek(struct rows *rows, struct slice prefix, struct slice from)
{
	if (names_a_shelf(prefix))
		sort_shelf(rows, shelf_of(rows, prefix));
	else
		for (size_t i = 0; i < ROW_SHELVES; i++)
			sort_shelf(rows, &rows->unsorted[i]);
	struct row *first = NULL;
	for (struct row *row = RB_ROOT(&rows->tree); row;) {
		bool is_before = slice_compare(row_key(row), from) < 0;
		first = is_before ? first : row;
		row = is_before ? RB_RIGHT(row, tree_link) : RB_LEFT(row, tree_link);
	}
	return first;
}

struct row *rows_next(struct row *row)
{
	return row_tree_RB_NEXT(row);
}
