#include "kv/entry.h"
#include "kv/fetcher.h"
#include "kv/layers.h"
#include "kv/writer.h"

struct txn *txn_begin(struct kv *kv)
{
	INVARIANT(!kv->txn.is_open && !writer_is_installing(kv->writer));
	kv->txn.is_open = true;
	return &kv->txn;
}

void *txn_alloc(struct txn *txn, size_t size)
{
	INVARIANT(txn->is_open);
	return arena_alloc(&txn->arena, size);
}

static struct row *row_of(struct txn *txn, struct slice key)
{
	INVARIANT(txn->is_open);
	INVARIANT(key.len > 0 && key.len <= KV_MAX_KEY_BYTES && key.data[0] != LOCAL_TABLE);
	return rows_get(&txn->kv->rows, key);
}

void row_load(struct kv *kv, struct row *row, const struct buf *stored)
{
	rows_set_value(&kv->rows, row, stored ? value_new(buf_slice(stored)) : NULL);
	row->stored = stored ? STORED_YES : STORED_NO;
	if (stored)
		fetcher_note_cold_read(kv->fetcher);
}

static void load(struct kv *kv, struct row *row)
{
	bool in_gap = gaps_find(&kv->gaps, row_key(row), NULL);
	bool found = !in_gap && kv->backend->ops->get(kv->backend, row_key(row), &kv->scratch);
	if (!in_gap && !found)
		gaps_note_miss(&kv->gaps, kv->backend, row_key(row));
	row_load(kv, row, found ? &kv->scratch : NULL);
}

bool txn_read_row(struct txn *txn, struct row *row, struct slice *value)
{
	if (row->txn_write && !txn->hides_writes) {
		const struct txn_write *write = &txn->writes[row->txn_write - 1];
		if (!write->is_deletion)
			*value = write->value;
		return !write->is_deletion;
	}
	if (row->txn_write && !row->pending_ticket && !row->known)
		load(txn->kv, row);
	INVARIANT(row->pending_ticket || row->known);
	const struct value *found = row->pending_ticket ? row->pending : row->value;
	txn->newest_seen = MAX(txn->newest_seen, row->pending_ticket);
	if (found)
		*value = value_slice(found);
	return found != NULL;
}

bool txn_get(struct txn *txn, struct slice key, struct slice *value)
{
	struct row *row = row_of(txn, key);
	if (!row_is_pinned(row) && !row->known)
		load(txn->kv, row);
	return txn_read_row(txn, row, value);
}

static size_t encoded_bytes(const struct txn_write *write)
{
	return entry_write_bytes(
		&(struct kv_write){ row_key(write->row), write->value, write->is_deletion });
}

static void add_write(struct txn *txn, struct slice key, struct slice value, bool is_deletion)
{
	struct row *row = row_of(txn, key);
	if (txn->write_count == txn->write_capacity) {
		txn->write_capacity = MAX(2 * txn->write_capacity, 64);
		txn->writes = mem_resize(txn->writes, txn->write_capacity, sizeof(*txn->writes));
	}
	struct txn_write *write = &txn->writes[txn->write_count++];
	*write = (struct txn_write){ row, value, is_deletion, row->txn_write };
	txn->write_bytes += encoded_bytes(write);
	row->txn_write = (uint32_t)txn->write_count;
	rows_place(&txn->kv->rows, row);
}

void txn_put(struct txn *txn, struct slice key, struct slice value)
{
	INVARIANT(value.len <= KV_MAX_TXN_BYTES);
	add_write(txn, key, arena_copy(&txn->arena, value), false);
}

void txn_delete(struct txn *txn, struct slice key)
{
	add_write(txn, key, slice_of("", 0), true);
}

size_t txn_mark(const struct txn *txn)
{
	return txn->write_count;
}

size_t txn_write_bytes(const struct txn *txn)
{
	return txn->write_bytes;
}

void txn_undo(struct txn *txn, size_t mark)
{
	INVARIANT(txn->is_open && txn->open_cursors == 0 && mark <= txn->write_count);
	while (txn->write_count > mark) {
		const struct txn_write *write = &txn->writes[--txn->write_count];
		txn->write_bytes -= encoded_bytes(write);
		write->row->txn_write = write->earlier_write;
		rows_place(&txn->kv->rows, write->row);
	}
}

void kv_watch(struct kv *kv, struct kv_watcher *watcher)
{
	LIST_INSERT_HEAD(&kv->watchers, watcher, link);
}

void kv_unwatch(struct kv_watcher *watcher)
{
	LIST_REMOVE(watcher, link);
}

static void tell_watcher(struct txn *txn, struct kv_watcher *watcher, bool after)
{
	txn->hides_writes = !after;
	for (size_t i = 0; i < txn->write_count; i++)
		if (!txn->writes[i].earlier_write)
			watcher->written(watcher, txn, row_key(txn->writes[i].row), after);
}

kv_ticket txn_commit(struct txn *txn)
{
	struct kv_watcher *watcher;
	LIST_FOREACH(watcher, &txn->kv->watchers, link) {
		tell_watcher(txn, watcher, false);
		tell_watcher(txn, watcher, true);
	}
	kv_ticket ticket = txn->write_count ? pending_add(txn->kv, txn) : txn->newest_seen;
	txn_undo(txn, 0); /* The pending layer has the writes now. */
	txn->newest_seen = 0;
	txn->is_open = false;
	arena_reset(&txn->arena);
	rows_trim(&txn->kv->rows);
	return ticket;
}
