#include "kv/batch.h"

#include "kv/directory.h"

#define PREFETCH_ROWS 16

/* The writer's thread reads only this, the row's key and the value's bytes, which never change. */
struct batch_row {
	struct row *row;
	struct value *value;
	enum stored stored;
};

static void prefetch_row(const struct row *row)
{
	__builtin_prefetch(row);
	__builtin_prefetch(row->key);
}

void batch_take(struct batch *batch, struct kv *kv)
{
	struct rows *rows = &kv->rows;
	*batch = (struct batch){ .index = kv->applied_index,
				 .format = kv->format,
				 .bytes = kv->dirty_bytes };
	batch->rows = mem_resize(NULL, rows->dirty_count, sizeof(*batch->rows));
	kv->dirty_bytes = 0;
	while (rows->dirty_count) {
		struct row *row = rows->dirty[rows->dirty_count - 1];
		if (rows->dirty_count > PREFETCH_ROWS) {
			prefetch_row(rows->dirty[rows->dirty_count - PREFETCH_ROWS]);
			__builtin_prefetch(
				rows->dirty[rows->dirty_count - PREFETCH_ROWS / 2]->value);
		}
		batch->rows[batch->count++] =
			(struct batch_row){ row, value_hold(row->value), row->stored };
		rows_set_dirty(rows, row, false);
		row->in_batch = true;
		row->stored = row->value ? STORED_YES : STORED_NO;
	}
}

static int compare_keys(const void *a, const void *b)
{
	return slice_compare(row_key(((const struct batch_row *)a)->row),
			     row_key(((const struct batch_row *)b)->row));
}

void batch_write(struct batch *batch, struct kv_backend *backend)
{
	qsort(batch->rows, batch->count, sizeof(*batch->rows), compare_keys);
	struct kv_write *writes = mem_resize(NULL, batch->count + 2, sizeof(*writes));
	uint8_t format[4], index[8];
	store_u32(format, batch->format);
	store_u64(index, batch->index);
	writes[0] = (struct kv_write){ FORMAT_KEY, slice_of(format, sizeof(format)), false };
	writes[1] = (struct kv_write){ INDEX_KEY, slice_of(index, sizeof(index)), false };
	size_t count = 2;

	struct buf scratch = { 0 };
	for (size_t i = 0; i < batch->count; i++) {
		const struct batch_row *item = &batch->rows[i];
		struct slice key = row_key(item->row);
		/* A follower has not read the keys that it deletes. Asking the bloom filters costs
		 * less than a needless tombstone, which would also slow scans. */
		if (item->value)
			writes[count++] = (struct kv_write){ key, value_slice(item->value), false };
		else if (item->stored == STORED_YES || backend->ops->get(backend, key, &scratch))
			writes[count++] = (struct kv_write){ .key = key, .is_deletion = true };
	}
	backend->ops->write(backend, writes, count);
	batch->stored_count = count - 2;
	buf_free(&scratch);
	free(writes);
}

static struct slice last_key_below(const void *arg, struct slice end)
{
	const struct batch *batch = arg;
	size_t low = 0, high = batch->count;
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (slice_compare(row_key(batch->rows[middle].row), end) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low ? row_key(batch->rows[low - 1].row) : slice_of("", 0);
}

void batch_finish(struct batch *batch, struct kv *kv)
{
	gaps_shrink(&kv->gaps, last_key_below, batch);
	for (size_t i = 0; i < batch->count; i++) {
		if (i + PREFETCH_ROWS < batch->count) {
			prefetch_row(batch->rows[i + PREFETCH_ROWS].row);
			__builtin_prefetch(batch->rows[i + PREFETCH_ROWS].value);
		}
		value_release(batch->rows[i].value);
		batch->rows[i].row->in_batch = false;
		rows_place(&kv->rows, batch->rows[i].row);
	}
	kv->batches_done++;
	kv->stats.keys_stored += batch->stored_count;
	free(batch->rows);
	*batch = (struct batch){ 0 };
	rows_trim(&kv->rows);
}
