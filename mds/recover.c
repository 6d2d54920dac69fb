#include "mds/recover.h"

#include <inttypes.h>
#include <time.h>
#include <unistd.h>

#include "common/env_uv.h"
#include "mds/revival.h"

#define LISTEN_TIMEOUTS 3 /* Election timeouts for which we listen for other members. */
#define COPY_CHUNK_BYTES MIB

struct recovery {
	struct env *env;
	const struct node_options *options;
};

static pt_err copy_bytes(struct env_file *from, struct env_file *to, struct error *error)
{
	uint8_t *chunk = mem_alloc(COPY_CHUNK_BYTES);
	pt_err err = PT_OK;
	size_t got = COPY_CHUNK_BYTES;
	for (uint64_t at = 0; err == PT_OK && got == COPY_CHUNK_BYTES; at += got) {
		err = env_file_read(from, at, chunk, COPY_CHUNK_BYTES, &got, error);
		if (err == PT_OK)
			err = env_file_write(to, at, slice_of(chunk, got), error);
	}
	free(chunk);
	return err == PT_OK ? env_file_sync(to, error) : err;
}

struct copying {
	struct env *env;
	struct path from, to;
	struct error error;
};

static void copy_file(void *arg, const char *name)
{
	struct copying *copying = arg;
	struct error *error = &copying->error;
	struct path source = path_in(copying->from.text, name),
		    target = path_in(copying->to.text, name);
	struct env_file *from = NULL, *to = NULL;
	const char *suffix = strrchr(name, '.');
	/* RocksDB never changes a table file, so a second name is as good as a copy. */
	if (error->code != PT_OK ||
	    (suffix && strcmp(suffix, ".sst") == 0 && link(source.text, target.text) == 0))
		return;
	if (env_file_open(copying->env, source.text, 0, &from, error) == PT_OK &&
	    env_file_open(copying->env, target.text, ENV_OPEN_WRITE | ENV_OPEN_CREATE, &to,
			  error) == PT_OK)
		(void)copy_bytes(from, to, error);
	env_file_close(from);
	env_file_close(to);
}

static pt_err copy_directory(struct env *env, const char *from, const char *to, const char *name,
			     struct error *error)
{
	struct copying copying = { .env = env,
				   .from = path_in(from, name),
				   .to = path_in(to, name) };
	TRY(env_dir_make(env, copying.to.text, error));
	TRY(env_dir_list(env, copying.from.text, copy_file, &copying, error));
	*error = copying.error;
	TRY(error->code);
	return env_dir_sync(env, copying.to.text, error);
}

/* Only a whole copy gets its name. */
static pt_err keep_copy(struct env *env, const char *dir, struct error *error)
{
	char name[64];
	struct tm now;
	(void)strftime(name, sizeof(name), "before-recovery-%Y%m%dT%H%M%SZ",
		       gmtime_r(&(time_t){ time(NULL) }, &now));
	struct path draft = path_in(dir, "before-recovery.partial"), copy = path_in(dir, name);
	TRY(env_remove(env, draft.text, error));
	TRY(env_dir_make(env, draft.text, error));
	TRY(copy_directory(env, dir, draft.text, "store", error));
	TRY(copy_directory(env, dir, draft.text, "log", error));
	TRY(env_dir_sync(env, draft.text, error));
	TRY(env_rename(env, draft.text, copy.text, error));
	TRY(env_dir_sync(env, dir, error));
	printf("The store and the log, as they were, are kept in %s.\n", copy.text);
	return PT_OK;
}

static void stop_loop(void *env)
{
	env_uv_stop(env);
}

static void run_for(struct env *env, uint64_t ms)
{
	struct env_timer *timer = env_timer_new(env, stop_loop, env);
	env_timer_start(timer, ms);
	env_uv_run(env);
	env_timer_free(timer);
}

static void do_not_serve(void *arg UNUSED, bool serving UNUSED)
{
}

/* Runs as a member for a moment, to learn who the others are and whether any is alive. */
static pt_err survey(struct recovery *recovery, struct replica_status *raft, struct error *error)
{
	struct core_options options = node_core_options(recovery->options);
	struct core *core;
	options.serving_changed = do_not_serve;
	TRY(core_open(recovery->env, &options, &core, error));
	rebirth_hold_jobs(core);
	run_for(recovery->env, LISTEN_TIMEOUTS * recovery->options->election_timeout_ms);
	replica_status(core_replica(core), raft);
	core_close(core);

	if (raft->refusal)
		return error_set(error, PT_ERR_CONFLICT, "%s", raft->refusal);
	for (size_t i = 0; i < raft->member_count; i++) {
		const struct member_status *each = &raft->members[i];
		if (each->member.id != recovery->options->self.id &&
		    each->role != MEMBER_UNREACHABLE)
			return error_set(error, PT_ERR_CONFLICT,
					 "%s is running. If a majority is left, use `pontoon "
					 "member replace`. "
					 "If not, stop every member, and recover the one whose log "
					 "is newest",
					 each->member.name);
	}
	if (raft->last_index <= 1)
		return error_set(error, PT_ERR_INVALID,
				 "this node holds no data. Recover from a member that does");
	return PT_OK;
}

static void describe_loss(const struct node_options *options, const struct replica_status *raft)
{
	printf("Recovery makes %s the only member of the cluster %s.\n"
	       "Its log ends in term %" PRIu64 ", at entry %" PRIu64
	       ". Of several survivors, recover\n"
	       "the one with the highest term; among equals, that with the highest entry.\n\n",
	       options->self.name, options->cluster_name, raft->last_term, raft->last_index);
	for (size_t i = 0; i < raft->member_count; i++)
		if (raft->members[i].member.id != options->self.id)
			printf("- %s is shut out for good. Empty its data directory before it runs "
			       "again.\n",
			       raft->members[i].member.name);
	printf("- Changes that the others committed without this node are lost. Files that were\n"
	       "  written since may mix old and new data, and are cut to their known size.\n"
	       "  Those that were removed or shortened since come back, and give I/O errors.\n"
	       "- Every client loses its opens and locks, and should mount again.\n\n");
}

/* What a store had not flushed when it was closed is gone, so this asks it afresh. */
static pt_err read_applied_index(struct recovery *recovery, uint64_t *index, struct error *error)
{
	struct kv_options options = node_core_options(recovery->options).store;
	struct kv *store;
	TRY(kv_open(recovery->env, &options, &store, error));
	*index = kv_applied_index(store);
	kv_close(store);
	return PT_OK;
}

static pt_err recover_locked(struct recovery *recovery, bool (*confirm)(void *), void *arg,
			     struct error *error)
{
	struct replica_status raft;
	uint64_t applied_index;
	TRY(node_check_not_superseded(recovery->env, recovery->options->data_dir, error));
	TRY(survey(recovery, &raft, error));
	describe_loss(recovery->options, &raft);
	if (!confirm(arg))
		return error_set(error, PT_ERR_PERMISSION,
				 "nothing was changed; --force-new-cluster goes ahead");
	if (keep_copy(recovery->env, recovery->options->data_dir, error) != PT_OK)
		return error_prefix(error, "nothing was changed, as the store could not be copied");
	TRY(read_applied_index(recovery, &applied_index, error));
	struct revival revival = { .cause = REBIRTH_RECOVERY,
				   .done = stop_loop,
				   .arg = recovery->env };
	TRY(revival_start(&revival, recovery->env, recovery->options, applied_index, error));
	env_uv_run(recovery->env);
	TRY(revival_end(&revival, error));
	printf("Recovered: %" PRIu64 " clients are dismissed, and %" PRIu64
	       " segments will be fenced.\n"
	       "Start this node now: it stamps the data servers, which stops the old members.\n"
	       "Then add members with `pontoon member add`.\n",
	       revival.rebirth.clients, revival.rebirth.blobs);
	return PT_OK;
}

pt_err recover_run(struct env *env, const struct mds_config *config, bool (*confirm)(void *arg),
		   void *arg, struct error *error)
{
	struct recovery recovery = { .env = env, .options = &config->node };
	struct env_file *lock = NULL;
	if (!env_exists(env, path_in(config->data_dir, "log").text))
		return error_set(error, PT_ERR_NOT_FOUND,
				 "%s holds no Raft log. Recover from a member that has one",
				 config->data_dir);
	if (config->node.read_only ||
	    env_exists(env, path_in(config->data_dir, NODE_RESTORE_MARKER).text))
		return error_set(error, PT_ERR_CONFLICT,
				 "%s holds a rehearsal, or a restore that was cut short. Use "
				 "`pontoon-mds restore`",
				 config->data_dir);
	TRY(node_lock_directory(env, config->data_dir, &lock, error));
	pt_err err = recover_locked(&recovery, confirm, arg, error);
	env_file_close(lock);
	return err;
}
