#include "mds/revival.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>

#include "common/config.h"
#include "kv/dump.h"

#define NOTE_FILE "restored"
#define NOTE_SIZE 64
#define MIN_NEW_ID ((uint64_t)1 << 32)
#define MAX_NEW_ID ((uint64_t)1 << 52)

static const char *const modes[] = {
	[REBIRTH_TAKE_OVER] = "take-over", [REBIRTH_REHEARSAL] = "read-only"
};
/* What a restore makes in the data directory. */
static const char *const parts[] = { "store",	"store.next",		"log",
				     NOTE_FILE, NODE_SUPERSEDED_MARKER, NODE_RECOVERY_MARKER };

static const char *marker_of(const struct revival *revival)
{
	return revival->cause == REBIRTH_RECOVERY ? NODE_RECOVERY_MARKER : NODE_RESTORE_MARKER;
}

static void reborn(struct task *task, bool confirmed)
{
	struct revival *revival = CONTAINER_OF(task, struct revival, rebirth.task);
	revival->reborn = confirmed;
	revival->done(revival->arg);
}

static void start_rebirth(void *arg, bool serving)
{
	static const struct task_ops ops = { rebirth_step, reborn };
	struct revival *revival = arg;
	if (!serving)
		return;
	revival->rebirth = (struct rebirth){ .cause = revival->cause,
					     .id_count = revival->options->fleet.id_count };
	task_start(revival->core, &revival->rebirth.task, &ops);
}

pt_err revival_start(struct revival *revival, struct env *env, const struct node_options *options,
		     uint64_t applied_index, struct error *error)
{
	revival->env = env;
	revival->options = options;
	TRY(node_put_marker(env, options->data_dir, marker_of(revival), error));
	struct core_options core = node_core_options(options);
	core.replica.applied_index = applied_index;
	TRY(replica_recover(env, &core.replica, error));
	core.serving_changed = start_rebirth;
	core.arg = revival;
	TRY(core_open(env, &core, &revival->core, error));
	rebirth_hold_jobs(revival->core);
	return PT_OK;
}

pt_err revival_end(struct revival *revival, struct error *error)
{
	const char *dir = revival->options->data_dir;
	core_close(revival->core);
	if (!revival->reborn)
		return error_set(error, PT_ERR_CONFLICT, "it was interrupted; run it again");
	TRY(env_remove(revival->env, path_in(dir, marker_of(revival)).text, error));
	return env_dir_sync(revival->env, dir, error);
}

static pt_err read_backup(struct archive_reader *reader, struct env *env, const char *path,
			  struct error *error)
{
	TRY(archive_read_file(reader, env, path, error));
	if (reader->head.store_format <= KV_NEWEST_FORMAT)
		return PT_OK;
	return error_set(error, PT_ERR_UNSUPPORTED,
			 "%s holds a store of format %u, and this version of Pontoon reads up to "
			 "format %u. Restore it with %s or later",
			 path, reader->head.store_format, KV_NEWEST_FORMAT, reader->head.version);
}

pt_err restore_check_backup(struct env *env, const char *path, struct archive_head *head,
			    struct error *error)
{
	struct archive_reader reader = { 0 };
	TRY(read_backup(&reader, env, path, error));
	*head = reader.head;
	return PT_OK;
}

pt_err restore_check_directory(struct env *env, const char *dir, struct error *error)
{
	if (env_exists(env, path_in(dir, NODE_RESTORE_MARKER).text))
		return PT_OK;
	for (size_t i = 0; i < ARRAY_LEN(parts); i++)
		if (env_exists(env, path_in(dir, parts[i]).text))
			return error_set(error, PT_ERR_EXISTS,
					 "%s holds a node's data, which may be newer than the "
					 "backup. Move it aside, or name an empty data_dir",
					 dir);
	return PT_OK;
}

static void load_rows(void *backend, const struct archive_row *rows, size_t count)
{
	struct kv_write *writes = mem_resize(NULL, count, sizeof(*writes));
	for (size_t i = 0; i < count; i++)
		writes[i] = (struct kv_write){ rows[i].key, rows[i].value, false };
	kv_load_rows(backend, writes, count);
	free(writes);
}

/* The file is checked again, in case it has changed since. */
static pt_err load_store(struct env *env, const struct node_options *options, const char *path,
			 uint64_t *index, struct error *error)
{
	struct kv_options store = node_core_options(options).store;
	struct kv_backend *backend;
	TRY(kv_load_begin(env, &store, &backend, error));
	struct archive_reader reader = { .take = load_rows, .arg = backend };
	pt_err err = read_backup(&reader, env, path, error);
	*index = reader.head.index;
	kv_load_end(backend, reader.head.store_format, *index);
	return err;
}

static pt_err write_note(struct env *env, const char *dir, enum rebirth_cause cause,
			 struct error *error)
{
	char text[NOTE_SIZE];
	struct env_file *file;
	uint64_t id;
	env_random(env, &id, sizeof(id));
	text_format(text, sizeof(text), "%s %" PRIu64 "\n", modes[cause],
		    MIN_NEW_ID + id % (MAX_NEW_ID - MIN_NEW_ID));
	TRY(env_file_open(env, path_in(dir, NOTE_FILE).text, ENV_OPEN_WRITE | ENV_OPEN_CREATE,
			  &file, error));
	pt_err err = env_file_write(file, 0, slice_of_text(text), error);
	if (err == PT_OK)
		err = env_file_sync(file, error);
	env_file_close(file);
	TRY(err);
	return env_dir_sync(env, dir, error);
}

pt_err restore_adopt(struct env *env, struct node_options *options, struct error *error)
{
	struct path path = path_in(options->data_dir, NOTE_FILE);
	char text[NOTE_SIZE] = "", mode[16], id[24];
	struct env_file *file;
	size_t len;
	if (!env_exists(env, path.text))
		return PT_OK;
	TRY(env_file_open(env, path.text, 0, &file, error));
	pt_err err = env_file_read(file, 0, text, sizeof(text) - 1, &len, error);
	env_file_close(file);
	TRY(err);
	if (sscanf(text, "%15s %23s", mode, id) != 2 || !parse_number(id, &options->self.id) ||
	    (strcmp(mode, modes[REBIRTH_TAKE_OVER]) != 0 &&
	     strcmp(mode, modes[REBIRTH_REHEARSAL]) != 0))
		return error_set(error, PT_ERR_CORRUPT,
				 "%s is damaged. Restore the backup again, or replace this member",
				 path.text);
	options->founder_count = 0;
	options->read_only = strcmp(mode, modes[REBIRTH_REHEARSAL]) == 0;
	return PT_OK;
}

pt_err restore_start(struct revival *revival, struct env *env, struct node_options *options,
		     const char *path, struct error *error)
{
	const char *dir = options->data_dir;
	uint64_t index;
	TRY(restore_check_directory(env, dir, error));
	TRY(node_put_marker(env, dir, NODE_RESTORE_MARKER, error));
	for (size_t i = 0; i < ARRAY_LEN(parts); i++)
		TRY(env_remove(env, path_in(dir, parts[i]).text, error));
	TRY(load_store(env, options, path, &index, error));
	TRY(write_note(env, dir, revival->cause, error));
	TRY(restore_adopt(env, options, error));
	return revival_start(revival, env, options, index, error);
}
