#include "kv/batch.h"

#include "kv/directory.h"

/* The writer's thread reads only this, the row's key and the value's bytes, which never change. */
struct batch_row {
	struct row *row;
	struct value *value;
	enum stored stored;
};

void batch_take(struct batch *batch, struct kv *kv)
{
	*batch = (struct batch){ .index = kv->applied_index,
				 .format = kv->format,
				 .bytes = kv->dirty_bytes };
	kv->dirty_bytes = 0;
	size_t capacity = 0;
	for (struct row *row = rows_seek(&kv->rows, slice_of("", 0)); row; row = rows_next(row)) {
		if (!row->dirty)
			continue;
		if (batch->count == capacity) {
			capacity = MAX(2 * capacity, 64);
			batch->rows = mem_resize(batch->rows, capacity, sizeof(*batch->rows));
		}
		batch->rows[batch->count++] =
			(struct batch_row){ row, value_hold(row->value), row->stored };
		row->dirty = false;
		row->in_batch = true;
		row->stored = row->value ? STORED_YES : STORED_NO;
	}
}

void batch_write(struct batch *batch, struct kv_backend *backend)
{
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
		struct slice key = item->row->key;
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
		if (slice_compare(batch->rows[middle].row->key, end) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low ? batch->rows[low - 1].row->key : slice_of("", 0);
}

void batch_finish(struct batch *batch, struct kv *kv)
{
	gaps_shrink(&kv->gaps, last_key_below, batch);
	for (size_t i = 0; i < batch->count; i++) {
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
