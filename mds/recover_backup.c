/* recover_backup.c: `pontoon-mds restore`. */
#include <inttypes.h>
#include <time.h>

#include "common/env_uv.h"
#include "mds/recover.h"
#include "mds/revival.h"

#define KNOCK_MS 3000
#define MAX_DOORS (ARCHIVE_MAX_MEMBERS + REPLICA_MAX_MEMBERS + 1)

/* An address at which the old cluster may still be. */
struct door {
	struct knocking *knocking;
	const char *name;
	struct address address;
	struct env_stream *stream;
};

struct knocking {
	struct env *env;
	struct door doors[MAX_DOORS];
	size_t count, refused;
	const struct door *opened;
};

static void stop_loop(void *env)
{
	env_uv_stop(env);
}

static void door_opened(void *arg)
{
	struct door *door = arg;
	door->knocking->opened = door;
	env_uv_stop(door->knocking->env);
}

static void door_spoke(UNUSED void *arg, UNUSED struct slice bytes)
{
}

static void door_refused(void *arg, UNUSED pt_err cause)
{
	struct knocking *knocking = ((struct door *)arg)->knocking;
	if (++knocking->refused == knocking->count)
		env_uv_stop(knocking->env);
}

static void knock(struct knocking *knocking, const char *name, struct address address)
{
	static const struct env_stream_handlers handlers = { .connected = door_opened,
							     .received = door_spoke,
							     .failed = door_refused };
	struct door *door = &knocking->doors[knocking->count++];
	*door = (struct door){ knocking, name, address, NULL };
	door->stream = env_connect(knocking->env, &address, 0, &handlers, door);
}

/* A connection is enough: that needs no secret, and finds a member that is only frozen. */
static pt_err check_old_cluster_is_gone(struct env *env, const struct mds_config *config,
					const struct archive_head *head, struct error *error)
{
	struct knocking knocking = { .env = env };
	struct address floating = config->floating_address.base;
	floating.port = config->node.own_nfs.port;
	for (size_t i = 0; i < head->member_count; i++)
		knock(&knocking, head->members[i].name, head->members[i].peer);
	for (size_t i = 0; i < config->founders.count; i++)
		knock(&knocking, config->founders.members[i].name,
		      config->founders.members[i].peer);
	if (floating.version)
		knock(&knocking, "a leader", floating);
	struct env_timer *timer = env_timer_new(env, stop_loop, env);
	env_timer_start(timer, KNOCK_MS);
	env_uv_run(env);
	env_timer_free(timer);
	for (size_t i = 0; i < knocking.count; i++)
		env_stream_close(knocking.doors[i].stream);
	if (!knocking.opened)
		return PT_OK;
	return error_set(error, PT_ERR_CONFLICT,
			 "the old cluster still answers: %s is running at %s. Stop every member "
			 "first, or rehearse with --read-only",
			 knocking.opened->name, address_format(&knocking.opened->address).text);
}

struct moment {
	char text[32];
};

static struct moment moment_of(uint64_t ms)
{
	struct moment moment = { "?" };
	struct tm utc;
	if (gmtime_r(&(time_t){ (time_t)(ms / 1000) }, &utc))
		(void)strftime(moment.text, sizeof(moment.text), "%F %T UTC", &utc);
	return moment;
}

static void describe(struct env *env, const struct archive_head *head, bool read_only)
{
	printf("Backup %s of the cluster %s is whole. It was taken at %s,\n"
	       "and holds no file data: that is read from the same data servers.\n\n",
	       head->name, head->cluster, moment_of(head->created_ms).text);
	if (head->held_until_ms <= (uint64_t)env_wall_ns(env) / 1000000)
		printf("- Its data has not been held since %s. Files that were removed or moved\n"
		       "  later give I/O errors. Those that were written later mix old and new "
		       "data%s.\n",
		       moment_of(head->held_until_ms).text,
		       read_only ? "" : ",\n  and are cut to their old size");
	if (read_only)
		return;
	printf("- Unless its data has been held ever since, files that have grown are cut to "
	       "their\n"
	       "  old size, for newer backups too. `backup release` ends a hold early.\n"
	       "- All changes since the backup are lost. Newer data files stay on the data "
	       "servers\n"
	       "  until `pontoon backup purge`.\n"
	       "- The old members are shut out for good. If one still has its store, `pontoon-mds\n"
	       "  recover` loses less.\n"
	       "- Every client loses its opens and locks, and should mount again.\n\n");
}

static pt_err check(struct env *env, const struct mds_config *config, const char *path,
		    bool read_only, struct archive_head *head, struct error *error)
{
	TRY(restore_check_backup(env, path, head, error));
	if (!read_only)
		TRY(check_old_cluster_is_gone(env, config, head, error));
	return restore_check_directory(env, config->data_dir, error);
}

static pt_err restore_locked(struct env *env, struct node_options options, const char *path,
			     bool read_only, struct error *error)
{
	struct revival revival = { .cause = read_only ? REBIRTH_REHEARSAL : REBIRTH_TAKE_OVER,
				   .done = stop_loop,
				   .arg = env };
	TRY(restore_start(&revival, env, &options, path, error));
	env_uv_run(env);
	TRY(revival_end(&revival, error));
	if (read_only)
		printf("Restored for a rehearsal. Start this node: it serves the backup "
		       "read-only,\n"
		       "takes no floating address, and changes nothing on any data server.\n");
	else
		printf("Restored: %" PRIu64 " segments will be fenced.\n"
		       "Start this node now: it stamps the data servers, which stops the old "
		       "members.\nThen add members with `pontoon member add`.\n",
		       revival.rebirth.blobs);
	return PT_OK;
}

pt_err restore_run(struct env *env, const struct mds_config *config, const char *path,
		   bool read_only, bool (*confirm)(void *arg), void *arg, struct error *error)
{
	struct archive_head head;
	struct env_file *lock = NULL;
	if (check(env, config, path, read_only, &head, error) != PT_OK)
		return error_prefix(error, "nothing was changed");
	describe(env, &head, read_only);
	if (!read_only && !confirm(arg))
		return error_set(error, PT_ERR_PERMISSION, "nothing was changed");
	TRY(node_lock_directory(env, config->data_dir, &lock, error));
	pt_err err = restore_locked(env, config->node, path, read_only, error);
	env_file_close(lock);
	return err;
}
