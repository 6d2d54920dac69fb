/* Bad entries and stores, bounds, and what never reaches the back end. */
#include <semaphore.h>

#include "kv/directory.h"
#include "kv/layers.h"
#include "tests/unit/kv/rig.h"

/* Numbered keys of one table. A NULL value deletes them. */
static void write_rows(struct rig *rig, uint32_t first, uint32_t count, const char *value)
{
	struct txn *txn = txn_begin(rig->kv);
	for (uint32_t number = first; number < first + count; number++) {
		uint8_t key[5] = { KV_FIRST_TABLE };
		store_u32(key + 1, number);
		if (value)
			txn_put(txn, slice_of(key, sizeof(key)), slice_of_text(value));
		else
			txn_delete(txn, slice_of(key, sizeof(key)));
	}
	txn_commit(txn);
}

static size_t count_rows(struct rig *rig)
{
	struct txn *txn = txn_begin(rig->kv);
	struct cursor *cursor = txn_scan(txn, slice_of("", 0), slice_of("", 0));
	struct slice key;
	struct slice value;
	size_t count = 0;
	while (cursor_next(cursor, &key, &value))
		count++;
	cursor_close(cursor);
	txn_commit(txn);
	return count;
}

static void malformed_entries_change_nothing(UNUSED void **state)
{
	struct rig *rig = rig_new(RIG_SIMULATED, 1);
	write_rows(rig, 0, 3, "value");
	struct buf entry = { 0 };
	kv_seal(rig->kv, &entry);
	kv_drop_pending(rig->kv);

	for (size_t len = 1; len < entry.len; len++)
		assert_int_equal(kv_apply(rig->kv, 1, slice_of(entry.data, len), NULL),
				 PT_ERR_CORRUPT);
	const struct slice bad[] = {
		slice_of("\0\0\0\0\0", 5),		   /* Format 0. */
		slice_of("\1\0\0\0\0\1k\0", 8),		   /* More writes than it says. */
		slice_of("\1\0\0\0\1\0\0", 7),		   /* An empty key. */
		slice_of("\1\0\0\0\1\6\0index\0", 13),	   /* One of the node's own keys. */
		slice_of("\1\0\0\0\1\1k\377\377\177", 10), /* A value past the end. */
	};
	for (size_t i = 0; i < ARRAY_LEN(bad); i++)
		assert_int_equal(kv_apply(rig->kv, 1, bad[i], NULL), PT_ERR_CORRUPT);
	entry.data[0] = KV_NEWEST_FORMAT + 1;
	assert_int_equal(kv_apply(rig->kv, 1, buf_slice(&entry), NULL), PT_ERR_UNSUPPORTED);
	assert_int_equal(kv_applied_index(rig->kv), 0);
	assert_int_equal(count_rows(rig), 0);

	entry.data[0] = 1;
	assert_int_equal(kv_apply(rig->kv, 1, buf_slice(&entry), NULL), PT_OK);
	assert_int_equal(kv_apply(rig->kv, 2, slice_of(NULL, 0), NULL), PT_OK);
	assert_int_equal(count_rows(rig), 3);
	buf_free(&entry);
	rig_free(rig);
}

static void format_rises_only_with_a_committed_entry(UNUSED void **state)
{
	for (enum rig_kind kind = RIG_SIMULATED; kind <= RIG_ROCKSDB; kind++) {
		struct rig *rig = rig_new(kind, 1);
		struct buf before = { 0 }, after = { 0 };
		write_rows(rig, 0, 3, "value");
		kv_seal(rig->kv, &before);
		struct txn *txn = txn_begin(rig->kv);
		txn_raise_format(txn);
		txn_commit(txn);
		assert_int_equal(kv_format(rig->kv), KV_NEWEST_FORMAT);
		kv_seal(rig->kv, &after);
		kv_drop_pending(rig->kv);
		assert_int_equal(kv_format(rig->kv), 1);

		assert_int_equal(kv_apply(rig->kv, 1, buf_slice(&before), NULL), PT_OK);
		rig_flush(rig);
		rig_restart(rig);
		assert_int_equal(kv_format(rig->kv), 1);
		assert_int_equal(kv_apply(rig->kv, 2, buf_slice(&after), NULL), PT_OK);
		while (kv_flushed_index(rig->kv) < 2)
			rig_turn(rig);
		rig_restart(rig);
		assert_int_equal(kv_format(rig->kv), KV_NEWEST_FORMAT);
		buf_free(&before);
		buf_free(&after);
		rig_free(rig);
	}
}

static void short_lived_keys_are_never_stored(UNUSED void **state)
{
	for (enum rig_kind kind = RIG_SIMULATED; kind <= RIG_ROCKSDB; kind++) {
		struct rig *rig = rig_new(kind, 1);
		for (uint32_t i = 1; i <= 20; i++) {
			write_rows(rig, 0, 1, "rewritten");
			write_rows(rig, i, 1, "brief");
			rig_commit_pending(rig);
			write_rows(rig, i, 1, NULL);
			rig_commit_pending(rig);
		}
		rig_flush(rig);
		assert_int_equal(kv_stats(rig->kv).keys_applied, 60);
		assert_int_equal(kv_stats(rig->kv).keys_stored, 1);
		rig_free(rig);
	}
}

static struct kv_backend_ops counted_ops;
static const struct kv_backend_ops *real_ops;
static unsigned backend_gets;

static bool counted_get(struct kv_backend *backend, struct slice key, struct buf *value)
{
	backend_gets++;
	return real_ops->get(backend, key, value);
}

static bool has_row(struct rig *rig, uint32_t number)
{
	uint8_t key[5] = { KV_FIRST_TABLE };
	struct slice value;
	store_u32(key + 1, number);
	struct txn *txn = txn_begin(rig->kv);
	bool found = txn_get(txn, slice_of(key, sizeof(key)), &value);
	txn_commit(txn);
	return found;
}

static void count_gets(struct rig *rig)
{
	real_ops = rig->kv->backend->ops;
	counted_ops = *real_ops;
	counted_ops.get = counted_get;
	rig->kv->backend->ops = &counted_ops;
	backend_gets = 0;
}

static uint64_t fetch_row(struct rig *rig, uint32_t number)
{
	uint8_t key[5] = { KV_FIRST_TABLE };
	store_u32(key + 1, number);
	struct txn *txn = txn_begin(rig->kv);
	uint64_t fetch = txn_fetch(txn, slice_of(key, sizeof(key)));
	txn_commit(txn);
	return fetch;
}

static struct rig *cold_rig(enum rig_kind kind, uint64_t seed)
{
	struct rig *rig = rig_new(kind, seed);
	write_rows(rig, 0, 100, "value");
	rig_commit_pending(rig);
	rig_flush(rig);
	rig_restart(rig);
	count_gets(rig);
	return rig;
}

static void fetched_row_is_read_once(UNUSED void **state)
{
	struct rig *rig = cold_rig(RIG_SIMULATED, 1);
	assert_int_not_equal(fetch_row(rig, 7), 0);
	assert_int_equal(backend_gets, 0);
	sim_world_run_for(rig->world, 100);
	assert_int_equal(fetch_row(rig, 7), 0);
	assert_true(has_row(rig, 7));
	assert_int_equal(backend_gets, 1);
	rig_free(rig);
}

static sem_t fetch_has_read, fetch_may_end;

static bool held_get(struct kv_backend *backend, struct slice key, struct buf *value)
{
	bool found = real_ops->get(backend, key, value);
	counted_ops.get = real_ops->get;
	sem_post(&fetch_has_read);
	sem_wait(&fetch_may_end);
	return found;
}

static void note_fetched(void *rig, UNUSED uint64_t number)
{
	((struct rig *)rig)->is_done = true;
}

static void slow_fetch_brings_back_no_deleted_row(UNUSED void **state)
{
	for (int evicted = 0; evicted <= 1; evicted++) {
		struct rig *rig = cold_rig(RIG_ROCKSDB, 1);
		rig->kv->options.fetched = note_fetched;
		rig->kv->options.arg = rig;
		counted_ops.get = held_get;
		assert_int_equal(sem_init(&fetch_has_read, 0, 0) | sem_init(&fetch_may_end, 0, 0),
				 0);
		fetch_row(rig, 7);
		rig_turn(rig);
		sem_wait(&fetch_has_read);
		write_rows(rig, 7, 1, NULL);
		rig_commit_pending(rig);
		if (evicted)
			rig_flush(rig);
		assert_int_equal(rows_find(&rig->kv->rows, slice_of("\x10\0\0\0\7", 5)) == NULL,
				 evicted);
		sem_post(&fetch_may_end);
		rig_await_done(rig);
		assert_false(has_row(rig, 7));
		rig_free(rig);
	}
}

static void new_numbers_are_known_to_be_absent_across_batches(UNUSED void **state)
{
	struct rig *rig = rig_new(RIG_SIMULATED, 1);
	count_gets(rig);
	for (uint32_t number = 0; number < 2000; number++) {
		assert_false(has_row(rig, number));
		write_rows(rig, number, 1, "value");
		rig_commit_pending(rig);
		if (number % 50 == 49)
			rig_flush(rig);
	}
	assert_in_range(backend_gets, 1, 200);
	for (uint32_t number = 0; number < 2000; number++)
		assert_true(has_row(rig, number));
	rig_free(rig);
}

static void count_call(void *calls)
{
	++*(int *)calls;
}

static void full_store_drains_then_ages_out_then_rests(UNUSED void **state)
{
	struct rig *rig = rig_new(RIG_SIMULATED, 1);
	int calls = 0;
	rig_close(rig);
	rig->options.progressed = count_call;
	rig->options.arg = &calls;
	rig_open(rig);

	write_rows(rig, 0, 1000, "value");
	rig_commit_pending(rig);
	assert_true(kv_is_full(rig->kv));
	sim_world_run_for(rig->world, 100);
	assert_false(kv_is_full(rig->kv));
	assert_int_equal(calls, 1);

	write_rows(rig, 1000, 1, "value");
	rig_commit_pending(rig);
	sim_world_run_for(rig->world, 100);
	assert_int_equal(kv_stats(rig->kv).keys_stored, 1000);
	sim_world_run_for(rig->world, 5000);
	assert_int_equal(kv_stats(rig->kv).keys_stored, 1001);
	assert_false(sim_world_step(rig->world));

	rig_restart(rig);
	assert_int_equal(count_rows(rig), 0);
	rig_free(rig);
}

static void full_group_takes_no_more(UNUSED void **state)
{
	struct rig *rig = rig_new(RIG_SIMULATED, 1);
	write_rows(rig, 0, KV_GROUP_BYTES / 32, "a value of more than thirty-two bytes");
	kv_ticket full = kv_barrier(rig->kv);
	write_rows(rig, 0, 1, NULL);
	assert_int_equal(kv_barrier(rig->kv), full + 1);
	rig_commit_pending(rig);
	assert_int_equal(count_rows(rig), KV_GROUP_BYTES / 32 - 1);
	rig_free(rig);
}

static void scan_finds_rows_behind_many_tombstones(UNUSED void **state)
{
	struct rig *rig = rig_new(RIG_ROCKSDB, 1);
	write_rows(rig, 0, 1000, "value");
	rig_commit_pending(rig);
	rig_flush(rig);
	write_rows(rig, 0, 500, NULL);
	rig_commit_pending(rig);
	rig_flush(rig);
	assert_int_equal(count_rows(rig), 500);
	rig_free(rig);
}

static void rocksdb_reports_only_flushed_batches_as_flushed(UNUSED void **state)
{
	struct rig *rig = rig_new(RIG_ROCKSDB, 1);
	write_rows(rig, 0, 1000, "value");
	rig_commit_pending(rig);
	while (kv_is_full(rig->kv))
		rig_turn(rig);
	assert_int_equal(kv_stats(rig->kv).keys_stored, 1000);
	assert_int_equal(kv_flushed_index(rig->kv), 0);
	rig_flush(rig);
	assert_int_equal(kv_flushed_index(rig->kv), 1);
	rig_free(rig);
}

static void raise_format(struct rig *rig, const char *path)
{
	struct kv_backend *backend;
	assert_int_equal(rig->options.open_backend(rig->env, path, &rig->options, &backend, NULL),
			 PT_OK);
	uint8_t format[4];
	store_u32(format, KV_NEWEST_FORMAT + 1);
	backend->ops->write(backend, &(struct kv_write){ FORMAT_KEY, slice_of(format, 4), false },
			    1);
	backend->ops->flush(backend);
	backend->ops->close(backend);
}

static pt_err try_install(struct rig *rig, const char *path)
{
	kv_install(rig->kv, path, rig_done, rig);
	return rig_await_done(rig);
}

static void bad_checkpoints_leave_the_store_as_it_was(UNUSED void **state)
{
	for (enum rig_kind kind = RIG_SIMULATED; kind <= RIG_ROCKSDB; kind++) {
		struct rig *rig = rig_new(kind, 1);
		struct rig_path path = rig_path(rig, "checkpoint");
		write_rows(rig, 0, 3, "value");
		rig_commit_pending(rig);

		assert_int_equal(try_install(rig, path.text), PT_ERR_NOT_FOUND);
		assert_int_equal(env_dir_make(rig->env, path.text, NULL), PT_OK);
		kv_checkpoint(rig->kv, path.text, rig_done, rig);
		assert_int_equal(rig_await_done(rig), PT_ERR_EXISTS);
		assert_int_equal(try_install(rig, path.text), PT_ERR_CORRUPT);
		kv_checkpoint(rig->kv, path.text, rig_done, rig);
		assert_int_equal(rig_await_done(rig), PT_OK);
		raise_format(rig, path.text);
		assert_int_equal(try_install(rig, path.text), PT_ERR_UNSUPPORTED);
		assert_int_equal(count_rows(rig), 3);
		rig_free(rig);
	}
}

static void busy_newer_and_damaged_stores_are_refused(UNUSED void **state)
{
	struct rig *rig = rig_new(RIG_ROCKSDB, 1);
	struct kv *second;
	struct error error;
	assert_int_equal(kv_open(rig->env, &rig->options, &second, &error), PT_ERR_IN_USE);

	rig_close(rig);
	raise_format(rig, rig_path(rig, "store").text);
	assert_int_equal(kv_open(rig->env, &rig->options, &second, &error), PT_ERR_UNSUPPORTED);
	assert_non_null(strstr(error.message, "Run a newer version"));

	assert_int_equal(env_remove(rig->env, rig_path(rig, "store/CURRENT").text, NULL), PT_OK);
	assert_int_equal(kv_open(rig->env, &rig->options, &second, &error), PT_ERR_CORRUPT);
	rig_free(rig);
}

static void a_scan_has_a_bounded_number_of_rows_to_sort(UNUSED void **state)
{
	const uint32_t count = 40000;
	struct rig *rig = rig_new(RIG_SIMULATED, 1);
	write_rows(rig, count / 2, count / 2, "later");
	write_rows(rig, 0, count / 2, "earlier");
	assert_in_range(rig->kv->rows.unsorted[KV_FIRST_TABLE].count, 1, count / 2);

	struct txn *txn = txn_begin(rig->kv);
	struct slice table = slice_of(&(uint8_t){ KV_FIRST_TABLE }, 1), key, value;
	struct cursor *cursor = txn_scan(txn, table, table);
	uint32_t seen = 0;
	while (cursor_next(cursor, &key, &value))
		assert_int_equal(load_u32(key.data + 1), seen++);
	assert_int_equal(seen, count);
	cursor_close(cursor);
	txn_commit(txn);
	rig_free(rig);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(malformed_entries_change_nothing),
		cmocka_unit_test(format_rises_only_with_a_committed_entry),
		cmocka_unit_test(short_lived_keys_are_never_stored),
		cmocka_unit_test(new_numbers_are_known_to_be_absent_across_batches),
		cmocka_unit_test(fetched_row_is_read_once),
		cmocka_unit_test(slow_fetch_brings_back_no_deleted_row),
		cmocka_unit_test(full_store_drains_then_ages_out_then_rests),
		cmocka_unit_test(full_group_takes_no_more),
		cmocka_unit_test(a_scan_has_a_bounded_number_of_rows_to_sort),
		cmocka_unit_test(scan_finds_rows_behind_many_tombstones),
		cmocka_unit_test(rocksdb_reports_only_flushed_batches_as_flushed),
		cmocka_unit_test(bad_checkpoints_leave_the_store_as_it_was),
		cmocka_unit_test(busy_newer_and_damaged_stores_are_refused),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
