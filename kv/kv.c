/* Opening and closing, and the committed layer's way in. */
#include "common/disk_fault.h"
#include "kv/directory.h"
#include "kv/entry.h"
#include "kv/fetcher.h"
#include "kv/layers.h"
#include "kv/writer.h"

#define PREFETCH_KEYS 8

pt_err kv_open(struct env *env, const struct kv_options *options, struct kv **out,
	       struct error *error)
{
	INVARIANT(options->open_backend && options->committed_bytes > 0);
	struct kv_backend *backend;
	TRY(disk_fault_explain(options->dir, directory_open(env, options, &backend, error), error));

	struct kv *kv = mem_zalloc(sizeof(*kv));
	kv->env = env;
	kv->options = *options;
	kv->options.dir = text_copy(options->dir);
	kv->backend = backend;
	kv->txn.kv = kv;
	TAILQ_INIT(&kv->pending.groups);
	kv->applied_index = directory_durable_index(backend);
	kv->format = directory_format(backend);

	/* Clients choose parts of keys, so they must not be able to predict the buckets. */
	uint64_t hash_seed;
	env_random(env, &hash_seed, sizeof(hash_seed));
	uint64_t row_cache_bytes = options->cache_bytes - kv_backend_cache_bytes(options);
	rows_init(&kv->rows, row_cache_bytes, row_cache_bytes + options->committed_bytes / 4,
		  hash_seed);
	kv->writer = writer_new(kv);
	kv->fetcher = fetcher_new(kv);
	*out = kv;
	return PT_OK;
}

void kv_close(struct kv *kv)
{
	if (!kv)
		return;
	fetcher_free(kv->fetcher);
	writer_free(kv->writer);
	kv_drop_pending(kv);
	if (kv->backend)
		kv->backend->ops->close(kv->backend);
	rows_free(&kv->rows);
	gaps_clear(&kv->gaps);
	buf_free(&kv->scratch);
	arena_free(&kv->txn.arena);
	free(kv->txn.writes);
	free((char *)kv->options.dir);
	free(kv);
}

static struct value *applied_value(const struct row *row, const struct kv_write *write)
{
	if (write->is_deletion)
		return NULL;
	/* On the leader, the pending layer usually has these very bytes. */
	if (row->pending && slice_equal(value_slice(row->pending), write->value))
		return value_hold(row->pending);
	return value_new(write->value);
}

static void apply_write(struct kv *kv, const struct kv_write *write)
{
	struct row *row = rows_get(&kv->rows, write->key);
	if (row->dirty)
		kv->dirty_bytes -= row_bytes(row);
	rows_set_value(&kv->rows, row, applied_value(row, write));

	if (write->is_deletion && row->stored == STORED_UNKNOWN) {
		if (gaps_find(&kv->gaps, row_key(row), NULL))
			row->stored = STORED_NO;
		else
			gaps_note_miss(&kv->gaps, kv->backend, row_key(row));
	}
	rows_set_dirty(&kv->rows, row, !write->is_deletion || row->stored != STORED_NO);
	if (row->dirty)
		kv->dirty_bytes += row_bytes(row);
	rows_place(&kv->rows, row);
}

pt_err kv_apply(struct kv *kv, uint64_t index, struct slice entry, struct error *error)
{
	INVARIANT(!kv->txn.is_open && !writer_is_installing(kv->writer));
	INVARIANT(index > kv->applied_index);
	struct reader writes;
	TRY(entry_open(entry, &writes, error));

	struct reader ahead = writes;
	struct kv_write write, later;
	for (size_t i = 0; i < PREFETCH_KEYS && entry_next(&ahead, &later); i++)
		rows_prefetch(&kv->rows, later.key);
	while (entry_next(&writes, &write)) {
		if (entry_next(&ahead, &later))
			rows_prefetch(&kv->rows, later.key);
		apply_write(kv, &write);
		kv->stats.keys_applied++;
	}
	kv->stats.entry_bytes_applied += entry.len;
	kv->applied_index = index;
	rows_trim(&kv->rows);
	/* Flushed at once, so that an older release is refused as it starts. */
	if (entry_format(entry) > kv->format) {
		kv->format = entry_format(entry);
		kv_flush(kv);
	}
	writer_notify(kv->writer);
	return PT_OK;
}

uint64_t kv_applied_index(const struct kv *kv)
{
	return kv->applied_index;
}

struct kv_stats kv_stats(const struct kv *kv)
{
	return kv->stats;
}

bool kv_figures(const struct kv *kv, struct kv_figures *figures)
{
	if (writer_is_installing(kv->writer) || !kv->backend->ops->figures)
		return false;
	*figures = kv->backend->ops->figures(kv->backend);
	return true;
}
