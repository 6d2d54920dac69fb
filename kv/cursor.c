/* A scan merges the tree of rows in memory with the back end, which it reads in growing chunks.
 * It holds no iterator, and where a gap covers the range it never asks the back end at all. */
#include "kv/entry.h"
#include "kv/layers.h"

#define FIRST_CHUNK_ROWS 4
#define MAX_CHUNK_ROWS 128
#define MAX_CHUNK_BYTES (256 * KIB)

struct stored_row {
	struct slice key, value;
};

struct cursor {
	struct txn *txn;
	struct slice end;
	struct row *row; /* The next one in the tree, which loses none while a cursor is open. */

	struct stored_row *chunk;
	size_t chunk_at, chunk_count, chunk_limit, chunk_bytes;
	struct slice next_chunk_from;
	bool has_next_chunk;
};

/* The first key after all that begin with `prefix`. */
static struct slice end_of_prefix(struct txn *txn, struct slice prefix)
{
	while (prefix.len > 0 && prefix.data[prefix.len - 1] == 0xff)
		prefix.len--;
	if (prefix.len == 0) {
		size_t len = KV_MAX_KEY_BYTES + 1;
		return slice_of(memset(txn_alloc(txn, len), 0xff, len), len);
	}
	uint8_t *end = memcpy(txn_alloc(txn, prefix.len), prefix.data, prefix.len);
	end[prefix.len - 1]++;
	return slice_of(end, prefix.len);
}

static struct slice later_of(struct slice a, struct slice b)
{
	return slice_compare(a, b) >= 0 ? a : b;
}

struct cursor *txn_scan(struct txn *txn, struct slice prefix, struct slice from)
{
	static const uint8_t first_table = LOCAL_TABLE + 1;
	struct cursor *cursor = txn_alloc(txn, sizeof(*cursor));
	*cursor = (struct cursor){ .txn = txn, .end = end_of_prefix(txn, prefix) };
	txn->open_cursors++;

	from = later_of(later_of(from, prefix), slice_of(&first_table, 1));
	if (slice_compare(from, cursor->end) >= 0)
		return cursor;
	cursor->row = rows_seek(&txn->kv->rows, prefix, from);
	struct slice stored_from = gaps_skip(&txn->kv->gaps, txn->kv->backend, from, cursor->end);
	cursor->has_next_chunk = slice_compare(stored_from, cursor->end) < 0;
	if (cursor->has_next_chunk)
		cursor->next_chunk_from = arena_copy(&txn->arena, stored_from);
	return cursor;
}

static bool add_to_chunk(void *arg, struct slice key, struct slice value)
{
	struct cursor *cursor = arg;
	/* With a zero after it, the key is also where the next chunk starts. */
	uint8_t *copy = memcpy(txn_alloc(cursor->txn, key.len + 1), key.data, key.len);
	copy[key.len] = 0;
	cursor->next_chunk_from = slice_of(copy, key.len + 1);
	cursor->chunk[cursor->chunk_count++] =
		(struct stored_row){ slice_of(copy, key.len),
				     arena_copy(&cursor->txn->arena, value) };
	cursor->chunk_bytes += value.len;
	cursor->has_next_chunk = cursor->chunk_count == cursor->chunk_limit ||
				 cursor->chunk_bytes >= MAX_CHUNK_BYTES;
	return !cursor->has_next_chunk;
}

static const struct stored_row *peek_stored(struct cursor *cursor)
{
	if (cursor->chunk_at == cursor->chunk_count && cursor->has_next_chunk) {
		if (cursor->chunk_limit < MAX_CHUNK_ROWS) {
			cursor->chunk_limit = MAX(2 * cursor->chunk_limit, FIRST_CHUNK_ROWS);
			cursor->chunk = txn_alloc(cursor->txn,
						  cursor->chunk_limit * sizeof(*cursor->chunk));
		}
		cursor->chunk_at = cursor->chunk_count = cursor->chunk_bytes = 0;
		cursor->has_next_chunk = false;
		struct kv_backend *backend = cursor->txn->kv->backend;
		backend->ops->scan(backend, cursor->next_chunk_from, cursor->end, false,
				   add_to_chunk, cursor);
	}
	return cursor->chunk_at < cursor->chunk_count ? &cursor->chunk[cursor->chunk_at] : NULL;
}

bool cursor_next(struct cursor *cursor, struct slice *key, struct slice *value)
{
	for (;;) {
		if (cursor->row && slice_compare(row_key(cursor->row), cursor->end) >= 0)
			cursor->row = NULL;
		struct row *row = cursor->row;
		const struct stored_row *stored = peek_stored(cursor);
		if (!row && !stored)
			return false;

		int order = !row ? 1 : !stored ? -1 : slice_compare(row_key(row), stored->key);
		if (order >= 0)
			cursor->chunk_at++;
		if (order > 0) {
			*key = stored->key;
			*value = stored->value;
			return true;
		}
		cursor->row = rows_next(row);
		if (txn_read_row(cursor->txn, row, value)) {
			*key = row_key(row);
			return true;
		}
	}
}

void cursor_close(struct cursor *cursor)
{
	INVARIANT(cursor->txn->open_cursors > 0);
	cursor->txn->open_cursors--;
}
