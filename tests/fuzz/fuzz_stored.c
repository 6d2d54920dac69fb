/* What a node reads from its disk: the Raft log, the store's entries in it, and rows. */
#include "kv/entry.h"
#include "tests/fuzz/stored.h"
#include "tests/sim/env/sim_env.h"
#include "tests/sim/store/sim_store.h"

static size_t count_rows(struct kv *kv)
{
	struct txn *txn = txn_begin(kv);
	struct cursor *cursor = txn_scan(txn, slice_of("", 0), slice_of("\1", 1));
	size_t count = 0;
	for (struct slice key, value, again; cursor_next(cursor, &key, &value); count++)
		INVARIANT(txn_get(txn, key, &again) && slice_equal(value, again));
	cursor_close(cursor);
	txn_commit(txn);
	return count;
}

/* Each part is an entry. One that is refused changes nothing. */
static bool entries_run(const struct input *input)
{
	struct sim_world *world = sim_world_new(1);
	struct env *env = sim_host_env(sim_host_new(world, "host", "10.0.0.1"));
	struct kv_options options = { "/store", sim_store_open, 16 * KIB, MIB };
	struct kv *kv;
	struct error error;
	bool accepted = true;
	INVARIANT(env_dir_make(env, options.dir, &error) == PT_OK &&
		  kv_open(env, &options, &kv, &error) == PT_OK);
	for (size_t i = 0; i < input->count; i++) {
		size_t rows = count_rows(kv);
		bool applied = kv_apply(kv, i + 1, input->parts[i].body, &error) == PT_OK;
		INVARIANT(applied || (count_rows(kv) == rows && kv_applied_index(kv) <= i));
		accepted &= applied;
	}
	size_t rows = count_rows(kv);
	kv_flush(kv);
	sim_world_run_for(world, 100);
	INVARIANT(count_rows(kv) == rows);
	kv_close(kv);
	sim_world_free(world);
	return accepted;
}

bool fuzz_run(const struct input *input)
{
	static bool (*const runs[STORED_FORMS])(const struct input *) = { log_run, entries_run,
									  rows_run };
	return runs[input->parts[0].kind % STORED_FORMS](input);
}

void fuzz_add_seeds(void)
{
	log_add_seeds();
	for (int deletes = 0; deletes < 2; deletes++) {
		struct buf out = { 0 };
		entry_put_header(&out, KV_NEWEST_FORMAT, 2);
		entry_put_write(&out,
				&(struct kv_write){ slice_of_text("a"), slice_of("", 0), deletes });
		entry_put_write(&out,
				&(struct kv_write){ slice_of_text("key"), slice_of_text("value") });
		seed_take(STORED_ENTRIES, &out);
	}
	seed_end();
	rows_add_seeds();
}
