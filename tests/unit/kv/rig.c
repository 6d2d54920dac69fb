#include "tests/unit/kv/rig.h"

#include "common/env_uv.h"
#include "tests/sim/store/sim_store.h"

#define WAIT_LIMIT_MS 60000

static void ignore_fetch(UNUSED void *arg, UNUSED uint64_t number)
{
}

struct rig *rig_new(enum rig_kind kind, uint64_t seed)
{
	struct rig *rig = mem_zalloc(sizeof(*rig));
	rig->kind = kind;
	rig->world = sim_world_new(seed);
	rig->options = (struct kv_options){ .dir = rig->dir,
					    .fetched = ignore_fetch,
					    .cache_bytes = 16 * KIB,
					    .committed_bytes = 64 * KIB };
	if (kind == RIG_SIMULATED) {
		rig->host = sim_host_new(rig->world, "node", "10.0.0.1");
		rig->env = sim_host_env(rig->host);
		rig->options.open_backend = sim_store_open;
		text_format(rig->dir, sizeof(rig->dir), "/data");
		assert_int_equal(env_dir_make(rig->env, rig->dir, NULL), PT_OK);
		assert_int_equal(env_dir_sync(rig->env, "/", NULL), PT_OK);
	} else {
		rig->env = env_uv_new();
		rig->options.open_backend = kv_rocksdb_open;
		const char *temp = getenv("TMPDIR");
		text_format(rig->dir, sizeof(rig->dir), "%s/pontoon-kv-XXXXXX",
			    temp ? temp : "/tmp");
		assert_non_null(mkdtemp(rig->dir));
	}
	rig_open(rig);
	return rig;
}

void rig_free(struct rig *rig)
{
	rig_close(rig);
	assert_int_equal(env_remove(rig->env, rig->dir, NULL), PT_OK);
	if (rig->kind == RIG_ROCKSDB)
		env_uv_free(rig->env);
	sim_world_free(rig->world);
	free(rig);
}

void rig_open(struct rig *rig)
{
	struct error error;
	if (kv_open(rig->env, &rig->options, &rig->kv, &error) != PT_OK)
		fail_msg("%s", error.message);
}

void rig_close(struct rig *rig)
{
	kv_close(rig->kv);
	rig->kv = NULL;
}

void rig_restart(struct rig *rig)
{
	if (rig->host)
		sim_host_crash(rig->host, rig_random(rig, 3) ? SIM_POWER_LOSS : SIM_KILL,
			       SIM_PEERS_SEE_RESET);
	rig_close(rig);
	if (rig->host)
		rig->env = sim_host_restart(rig->host);
	rig_open(rig);
}

uint64_t rig_random(struct rig *rig, uint64_t bound)
{
	return sim_world_random(rig->world, bound);
}

static void stop_loop(void *env)
{
	env_uv_stop(env);
}

static void run_for(struct rig *rig, uint64_t ms)
{
	if (rig->host) {
		sim_world_run_for(rig->world, ms);
		return;
	}
	struct env_timer *timer = env_timer_new(rig->env, stop_loop, rig->env);
	env_timer_start(timer, ms);
	env_uv_run(rig->env);
	env_timer_free(timer);
}

void rig_turn(struct rig *rig)
{
	if (rig->host)
		sim_world_step(rig->world);
	else
		run_for(rig, 0);
}

void rig_flush(struct rig *rig)
{
	kv_flush(rig->kv);
	for (int waited = 0; kv_flushed_index(rig->kv) < kv_applied_index(rig->kv); waited++) {
		assert_true(waited < WAIT_LIMIT_MS);
		run_for(rig, 1);
	}
}

void rig_commit_pending(struct rig *rig)
{
	while (kv_next_entry_bytes(rig->kv)) {
		struct buf entry = { 0 };
		kv_ticket ticket = kv_seal(rig->kv, &entry);
		uint64_t index = kv_applied_index(rig->kv) + 1;
		assert_int_equal(kv_apply(rig->kv, index, buf_slice(&entry), NULL), PT_OK);
		kv_retire(rig->kv, ticket);
		buf_free(&entry);
	}
}

struct rig_path rig_path(const struct rig *rig, const char *name)
{
	struct rig_path path;
	text_format(path.text, sizeof(path.text), "%s/%s", rig->dir, name);
	return path;
}

void rig_done(void *arg, uint64_t index, const struct error *error)
{
	struct rig *rig = arg;
	rig->is_done = true;
	rig->done_index = index;
	rig->done_code = error ? error->code : PT_OK;
}

pt_err rig_await_done(struct rig *rig)
{
	for (int waited = 0; !rig->is_done; waited++) {
		assert_true(waited < WAIT_LIMIT_MS);
		run_for(rig, 1);
	}
	rig->is_done = false;
	return rig->done_code;
}
