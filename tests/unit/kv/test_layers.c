/* The layers against a model that keeps a full copy of the rows for each group and each index. */
#include "tests/unit/kv/keys.h"
#include "tests/unit/kv/rig.h"

#define STEPS 1500
#define MAX_GROUPS 6

struct state {
	uint32_t values[KEY_COUNT];
};

struct group {
	kv_ticket ticket;
	struct state after;
	bool writes[KEY_COUNT];
	struct buf entry; /* Empty until sealed. */
};

struct model {
	struct rig *rig;
	struct state at_index[STEPS + 1];
	uint64_t applied;
	struct group groups[MAX_GROUPS];
	size_t group_count;
	kv_ticket last_ticket;
	uint32_t last_value;
	bool has_checkpoint;
	uint64_t checkpoint_index;
};

/* A transaction, as the model sees it. */
struct attempt {
	struct state state;
	bool writes[KEY_COUNT];
	kv_ticket needs;
};

static struct group *newest_group(struct model *model)
{
	return model->group_count ? &model->groups[model->group_count - 1] : NULL;
}

static struct state newest_state(struct model *model)
{
	return model->group_count ? newest_group(model)->after : model->at_index[model->applied];
}

static void note_read(const struct model *model, struct attempt *attempt, size_t key)
{
	for (size_t i = 0; i < model->group_count && !attempt->writes[key]; i++)
		if (model->groups[i].writes[key])
			attempt->needs = MAX(attempt->needs, model->groups[i].ticket);
}

static void check_get(struct model *model, struct txn *txn, struct attempt *attempt, size_t key)
{
	struct slice value;
	uint32_t expected = attempt->state.values[key];
	assert_int_equal(txn_get(txn, key_at(key), &value), expected != 0);
	assert_true(!expected || slice_equal(value, value_bytes(expected)));
	note_read(model, attempt, key);
}

static void write_key(struct model *model, struct txn *txn, struct attempt *attempt, size_t key)
{
	uint32_t value = rig_random(model->rig, 5) < 2 ? 0 : ++model->last_value;
	size_t mark = txn_mark(txn);
	if (value)
		txn_put(txn, key_at(key), value_bytes(value));
	else
		txn_delete(txn, key_at(key));
	assert_true(txn_mark(txn) > mark);
	attempt->state.values[key] = value;
	attempt->writes[key] = true;
}

static void check_scan(struct model *model, struct txn *txn, struct attempt *attempt, bool rewrite)
{
	struct rig *rig = model->rig;
	struct slice prefix = key_at(rig_random(rig, KEY_COUNT));
	size_t prefix_len = rig_random(rig, 4);
	prefix.len = MIN(prefix.len, prefix_len);
	struct slice from =
		rig_random(rig, 2) ? key_at(rig_random(rig, KEY_COUNT)) : slice_of("", 0);
	uint64_t wanted = rig_random(rig, 2) ? KEY_COUNT + 1 : 1 + rig_random(rig, 3);

	struct cursor *cursor = txn_scan(txn, prefix, from);
	struct slice key;
	struct slice value;
	for (size_t i = 0; i < KEY_COUNT && wanted > 0; i++) {
		if (!slice_starts_with(key_at(i), prefix) || slice_compare(key_at(i), from) < 0)
			continue;
		note_read(model, attempt, i);
		if (!attempt->state.values[i])
			continue;
		assert_true(cursor_next(cursor, &key, &value));
		struct slice expected = value_bytes(attempt->state.values[i]);
		assert_true(slice_equal(key, key_at(i)) && slice_equal(value, expected));
		if (rewrite && rig_random(rig, 3) == 0)
			write_key(model, txn, attempt, i);
		wanted--;
	}
	assert_true(wanted == 0 || !cursor_next(cursor, &key, &value));
	cursor_close(cursor);
}

static struct group *open_group(struct model *model)
{
	struct group *group = newest_group(model);
	if (group && group->entry.len == 0)
		return group;
	struct state state = newest_state(model);
	group = &model->groups[model->group_count++];
	*group = (struct group){ .ticket = ++model->last_ticket, .after = state };
	return group;
}

static void run_txn(struct model *model)
{
	struct rig *rig = model->rig;
	bool may_write = model->group_count < MAX_GROUPS && rig_random(rig, 2);
	struct txn *txn = txn_begin(rig->kv);
	struct attempt attempt = { .state = newest_state(model) };
	struct attempt marked = attempt;
	size_t mark = 0;
	for (uint64_t ops = 1 + rig_random(rig, may_write ? 12 : 2); ops > 0; ops--) {
		uint64_t choice = rig_random(rig, may_write ? 10 : 3);
		size_t key = rig_random(rig, KEY_COUNT);
		if (rig_random(rig, 2))
			txn_fetch(txn, key_at(rig_random(rig, KEY_COUNT)));
		if (choice < 2) {
			check_get(model, txn, &attempt, key);
		} else if (choice == 2) {
			check_scan(model, txn, &attempt, may_write);
		} else if (choice == 3) {
			mark = txn_mark(txn);
			marked = attempt;
		} else if (choice == 4) {
			txn_undo(txn, mark);
			marked.needs = attempt.needs;
			attempt = marked;
		} else {
			write_key(model, txn, &attempt, key);
		}
	}
	for (size_t key = 0; key < KEY_COUNT; key++) {
		if (!attempt.writes[key])
			continue;
		struct group *group = open_group(model);
		group->after = attempt.state;
		group->writes[key] = true;
		attempt.needs = group->ticket;
	}
	assert_int_equal(txn_commit(txn), attempt.needs);
}

static void seal(struct model *model)
{
	struct kv *kv = model->rig->kv;
	struct group *group = newest_group(model);
	bool is_open = group && group->entry.len == 0;
	assert_int_equal(kv_next_entry_bytes(kv) > 0, is_open);
	if (!is_open && model->group_count == MAX_GROUPS)
		return;
	group = open_group(model);
	assert_int_equal(kv_barrier(kv), group->ticket);
	assert_int_equal(kv_seal(kv, &group->entry), group->ticket);

	size_t bytes = 0;
	for (size_t i = 0; i < model->group_count; i++)
		bytes += model->groups[i].entry.len;
	assert_int_equal(kv_pending_bytes(kv), bytes);
}

static void apply_oldest(struct model *model, bool is_leader)
{
	struct group *group = &model->groups[0];
	if (model->group_count == 0 || group->entry.len == 0)
		return;
	struct kv *kv = model->rig->kv;
	model->at_index[++model->applied] = group->after;
	assert_int_equal(kv_apply(kv, model->applied, buf_slice(&group->entry), NULL), PT_OK);
	if (is_leader)
		kv_retire(kv, group->ticket);
	buf_free(&group->entry);
	memmove(group, group + 1, --model->group_count * sizeof(*group));
}

static void forget_groups(struct model *model)
{
	while (model->group_count > 0)
		buf_free(&model->groups[--model->group_count].entry);
}

static void lose_leadership(struct model *model)
{
	kv_drop_pending(model->rig->kv);
	assert_int_equal(kv_pending_bytes(model->rig->kv), 0);
	if (rig_random(model->rig, 2))
		apply_oldest(model, false); /* The next leader commits it. */
	forget_groups(model);
}

static void resume_at_applied_index(struct model *model)
{
	forget_groups(model);
	model->applied = kv_applied_index(model->rig->kv);
	assert_int_equal(kv_flushed_index(model->rig->kv), model->applied);
	struct txn *txn = txn_begin(model->rig->kv);
	struct attempt attempt = { .state = newest_state(model) };
	for (size_t key = 0; key < KEY_COUNT; key++)
		check_get(model, txn, &attempt, key);
	assert_int_equal(txn_commit(txn), 0);
}

static void restart(struct model *model)
{
	uint64_t flushed = kv_flushed_index(model->rig->kv);
	rig_restart(model->rig);
	assert_in_range(kv_applied_index(model->rig->kv), flushed, model->applied);
	model->last_ticket = 0;
	model->has_checkpoint = false;
	resume_at_applied_index(model);
}

static void checkpoint(struct model *model)
{
	struct rig *rig = model->rig;
	struct rig_path path = rig_path(rig, "checkpoint");
	assert_int_equal(env_remove(rig->env, path.text, NULL), PT_OK);
	uint64_t least = model->applied;
	kv_checkpoint(rig->kv, path.text, rig_done, rig);
	if (rig_random(rig, 4) == 0) {
		restart(model);
		return;
	}
	apply_oldest(model, true);
	assert_int_equal(rig_await_done(rig), PT_OK);
	assert_in_range(rig->done_index, least, model->applied);
	model->has_checkpoint = true;
	model->checkpoint_index = rig->done_index;
}

static void install(struct model *model)
{
	struct rig *rig = model->rig;
	uint64_t flushed = kv_flushed_index(rig->kv);
	kv_install(rig->kv, rig_path(rig, "checkpoint").text, rig_done, rig);
	if (rig_random(rig, 2)) {
		assert_int_equal(rig_await_done(rig), PT_OK);
		assert_int_equal(rig->done_index, model->checkpoint_index);
		assert_int_equal(kv_applied_index(rig->kv), model->checkpoint_index);
		model->has_checkpoint = false;
	} else {
		if (rig_random(rig, 2))
			rig_turn(rig);
		rig_restart(rig);
		rig->is_done = false;
		if (kv_applied_index(rig->kv) != model->checkpoint_index)
			assert_in_range(kv_applied_index(rig->kv), flushed, model->applied);
		model->last_ticket = 0;
		model->has_checkpoint = false;
	}
	resume_at_applied_index(model);
}

static void step(struct model *model)
{
	uint64_t choice = rig_random(model->rig, 200);
	if (choice < 110)
		run_txn(model);
	else if (choice < 135)
		seal(model);
	else if (choice < 165)
		apply_oldest(model, true);
	else if (choice < 187)
		rig_turn(model->rig);
	else if (choice < 193)
		kv_flush(model->rig->kv);
	else if (choice < 196)
		lose_leadership(model);
	else if (choice < 197)
		restart(model);
	else if (model->has_checkpoint)
		install(model);
	else
		checkpoint(model);
}

static void run_seeds(enum rig_kind kind, uint64_t seeds)
{
	for (uint64_t seed = 1; seed <= seeds; seed++) {
		struct model *model = mem_zalloc(sizeof(*model));
		model->rig = rig_new(kind, seed);
		print_message("seed %u\r", (unsigned)seed);
		for (int i = 0; i < STEPS; i++)
			step(model);
		forget_groups(model);
		rig_free(model->rig);
		free(model);
	}
}

static void simulated_store_agrees_with_the_model_through_crashes(UNUSED void **state)
{
	run_seeds(RIG_SIMULATED, 100);
}

static void rocksdb_agrees_with_the_model_through_restarts(UNUSED void **state)
{
	run_seeds(RIG_ROCKSDB, 4);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(simulated_store_agrees_with_the_model_through_crashes),
		cmocka_unit_test(rocksdb_agrees_with_the_model_through_restarts),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
