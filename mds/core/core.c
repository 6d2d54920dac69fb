#include "mds/core/internal.h"

#include <inttypes.h>

#include "common/log.h"

/* One entry can be on its way to the disks while the next is sent; all else gathers. */
#define MAX_ENTRIES_IN_FLIGHT 2
/* An entry costs every node a sync and several wakings, so the second must be worth that. */
#define LEAST_SECOND_ENTRY_BYTES (8 * KIB)
#define MAX_PENDING_BYTES (16 * MIB)

_Static_assert(KV_GROUP_BYTES + KV_MAX_TXN_BYTES < REPLICA_MAX_ENTRY_BYTES,
	       "a group fits an entry");

void core_schedule(struct core *core)
{
	if (core->serving && !env_timer_is_started(core->turn))
		env_timer_start(core->turn, 0);
}

bool core_has_room(const struct core *core)
{
	return kv_pending_bytes(core->kv) < MAX_PENDING_BYTES;
}

struct group *core_group(struct core *core, kv_ticket ticket)
{
	struct group *before = TAILQ_LAST(&core->groups, group_list);
	while (before && before->ticket > ticket)
		before = TAILQ_PREV(before, group_list, link);
	if (before && before->ticket == ticket)
		return before;
	struct group *group = mem_zalloc(sizeof(*group));
	group->ticket = ticket;
	TAILQ_INIT(&group->held);
	if (before)
		TAILQ_INSERT_AFTER(&core->groups, before, group, link);
	else
		TAILQ_INSERT_HEAD(&core->groups, group, link);
	return group;
}

static bool entry_is_due(const struct core *core)
{
	size_t least_bytes = core->entries_in_flight ? LEAST_SECOND_ENTRY_BYTES : 1;
	return core->entries_in_flight < MAX_ENTRIES_IN_FLIGHT &&
	       kv_next_entry_bytes(core->kv) >= least_bytes;
}

static void submit_groups(struct core *core)
{
	while (entry_is_due(core) && !kv_is_full(core->kv) && replica_can_submit(core->replica)) {
		core->entry.len = 0;
		struct group *group = core_group(core, kv_seal(core->kv, &core->entry));
		group->index = replica_submit(core->replica, buf_slice(&core->entry));
		group->submitted_us = env_now_us(core->env);
		core->entries_in_flight++;
	}
}

static void take_turn(void *arg)
{
	tasks_run_ready(arg);
	submit_groups(arg);
}

static void apply(void *arg, uint64_t index, struct slice payload)
{
	struct core *core = arg;
	struct error error;
	if (kv_apply(core->kv, index, payload, &error) != PT_OK)
		fatal("cannot apply entry %" PRIu64 " of the Raft log: %s", index, error.message);
	struct group *group = TAILQ_FIRST(&core->groups);
	if (!group || group->index != index)
		return;
	histogram_add(&core->meters.commits, env_now_us(core->env) - group->submitted_us);
	kv_retire(core->kv, group->ticket);
	core->committed_ticket = group->ticket;
	core->entries_in_flight--;
	TAILQ_REMOVE(&core->groups, group, link);
	tasks_release(group);
	free(group);
	core_schedule(core);
}

static void start_serving(struct core *core)
{
	core->serving = true;
	identity_load(core);
	core->options.serving_changed(core->options.arg, true);
	jobs_resume(core->jobs);
}

static void stop_serving(struct core *core)
{
	core->serving = false;
	env_timer_stop(core->turn);
	tasks_abandon(core);
	for (struct group *group = TAILQ_FIRST(&core->groups), *next; group; group = next) {
		next = TAILQ_NEXT(group, link);
		free(group);
	}
	TAILQ_INIT(&core->groups);
	core->entries_in_flight = 0;
	kv_drop_pending(core->kv);
	core->options.serving_changed(core->options.arg, false);
}

static void serving_changed(void *arg, bool serving)
{
	struct core *core = arg;
	INVARIANT(serving != core->serving);
	log_info("%s as leader in term %" PRIu64, serving ? "serving" : "no longer serving",
		 replica_term(core->replica));
	if (serving)
		start_serving(core);
	else
		stop_serving(core);
}

static bool can_apply(void *arg)
{
	struct core *core = arg;
	return !kv_is_full(core->kv);
}

static void writable(void *arg)
{
	core_schedule(arg);
}

static uint64_t flushed_index(void *arg)
{
	struct core *core = arg;
	return kv_flushed_index(core->kv);
}

static void flush(void *arg)
{
	struct core *core = arg;
	kv_flush(core->kv);
}

static void checkpoint(void *arg, const char *path, replica_done *done, void *done_arg)
{
	struct core *core = arg;
	kv_checkpoint(core->kv, path, done, done_arg);
}

static void installed(void *arg, uint64_t index, const struct error *error)
{
	struct core *core = arg;
	core->installing = false;
	core->store_done(core->store_done_arg, index, error);
}

static void install(void *arg, const char *path, replica_done *done, void *done_arg)
{
	struct core *core = arg;
	INVARIANT(!core->serving);
	core->installing = true;
	core->store_done = done;
	core->store_done_arg = done_arg;
	kv_install(core->kv, path, installed, core);
}

static const struct replica_hooks hooks = {
	.apply = apply,
	.can_apply = can_apply,
	.serving_changed = serving_changed,
	.writable = writable,
	.flushed_index = flushed_index,
	.flush = flush,
	.checkpoint = checkpoint,
	.install = install,
};

static void store_progressed(void *arg)
{
	struct core *core = arg;
	replica_store_progressed(core->replica);
	core_schedule(core);
}

static void rows_fetched(void *arg, uint64_t number)
{
	core_notify(arg, (struct topic){ .kind = TOPIC_FETCH, .first = number });
}

pt_err core_open(struct env *env, const struct core_options *options, struct core **out,
		 struct error *error)
{
	struct core *core = mem_zalloc(sizeof(*core));
	core->env = env;
	core->options = *options;
	core->options.store.progressed = store_progressed;
	core->options.store.fetched = rows_fetched;
	core->options.store.arg = core;
	core->options.replica.hooks = &hooks;
	core->options.replica.arg = core;
	core->turn = env_timer_new(env, take_turn, core);
	core->jobs = jobs_new(core);
	TAILQ_INIT(&core->groups);
	TAILQ_INIT(&core->tasks);
	TAILQ_INIT(&core->ready);

	pt_err err = replica_remove_leftovers(env, options->replica.dir, error);
	if (err == PT_OK)
		err = kv_open(env, &core->options.store, &core->kv, error);
	if (err == PT_OK) {
		core->options.replica.applied_index = kv_applied_index(core->kv);
		err = replica_open(env, &core->options.replica, &core->replica, error);
	}
	if (err != PT_OK) {
		core_close(core);
		return err;
	}
	*out = core;
	return PT_OK;
}

void core_close(struct core *core)
{
	if (core->serving)
		stop_serving(core);
	if (core->replica)
		replica_close(core->replica);
	if (core->kv)
		kv_close(core->kv);
	env_timer_free(core->turn);
	free(core->jobs);
	buf_free(&core->record);
	buf_free(&core->entry);
	free(core);
}

void core_peek(struct core *core, void (*read)(struct task *task, void *arg), void *arg)
{
	if (core->installing)
		return;
	struct task task = { .core = core, .txn = txn_begin(core->kv) };
	read(&task, arg);
	INVARIANT(txn_mark(task.txn) == 0);
	txn_commit(task.txn);
}

bool core_is_serving(const struct core *core)
{
	return core->serving;
}

struct env *core_env(const struct core *core)
{
	return core->env;
}

struct kv *core_store(const struct core *core)
{
	return core->kv;
}

struct replica *core_replica(const struct core *core)
{
	return core->replica;
}

struct core_meters *core_meters(struct core *core)
{
	return &core->meters;
}
