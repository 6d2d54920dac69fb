#include "mds/node.h"

#include <libgen.h>
#include <limits.h>
#include <openssl/sha.h>

#include "common/disk_fault.h"
#include "dataplane/read_only.h"
#include "mds/core/events.h"
#include "mds/nfs/server.h"
#include "mds/ops/departure.h"
#include "mds/ops/rebirth.h"
#include "mds/ops/steward.h"
#include "mds/ops/timekeeper.h"
#include "mds/state/presence.h"

_Static_assert(NODE_MAX_OPEN_NETWORKS <= NFS_MAX_OPEN_NETWORKS, "every network becomes a rule");

struct node {
	struct node_options options;
	struct env_file *lock;
	struct mds mds;
	struct nfs_server nfs;
	const struct engine **guarded_engines;
};

struct node_options node_default_options(void)
{
	return (struct node_options){
		.election_timeout_ms = 200,
		.heartbeat_ms = 40,
		.log_bytes = 256 * MIB,
		.cache_bytes = 512 * MIB,
		.committed_bytes = 64 * MIB,
		.lease_ms = 90000,
		.recall_ms = 2000,
		.fleet = {
			.engines = engines_built_in(),
			.first_id = 1500000000,
			.id_count = 500000000,
			.pool_files = 256,
			.probe_ms = 1000,
			.call_timeout_ms = 30000,
			.stale_after_ms = 5000,
		},
		.open_backend = kv_rocksdb_open,
		.find_groups = user_groups_find,
	};
}

static void serving_changed(void *arg, bool serving)
{
	struct node *node = arg;
	detours_clear(&node->mds.detours);
	reports_forget_files(&node->mds.reports, env_now_ms(core_env(node->mds.core)));
	if (serving) {
		event_post(node->mds.core, EVENT_LEADER, "%s leads, in term %llu",
			   node->options.self.name,
			   (unsigned long long)replica_term(core_replica(node->mds.core)));
		presence_reset(node->mds.presence);
		fleet_start(node->mds.fleet);
		lease_sweeper_start(&node->mds);
		if (!node->mds.read_only)
			timekeeper_start(&node->mds);
		steward_start(&node->mds);
		nfs_server_start(&node->nfs);
	} else {
		nfs_server_stop(&node->nfs);
		presence_reset(node->mds.presence);
		fleet_stop(node->mds.fleet);
	}
	if (node->options.serving_changed)
		node->options.serving_changed(node->options.arg, serving);
}

static pt_err sync_parent(struct env *env, const char *dir, struct error *error)
{
	char path[PATH_MAX];
	text_format(path, sizeof(path), "%s", dir);
	pt_err err = env_dir_sync(env, dirname(path), error);
	/* We cannot have made a directory in one that we may not even read. */
	return err == PT_ERR_ACCESS ? PT_OK : err;
}

pt_err node_lock_directory(struct env *env, const char *dir, struct env_file **file,
			   struct error *error)
{
	char lock[PATH_MAX];
	if (!text_format(lock, sizeof(lock), "%s/lock", dir))
		return error_set(error, PT_ERR_NAME_TOO_LONG,
				 "the data directory's path is too long");
	pt_err err = env_dir_make(env, dir, error);
	/* Also if it exists: an earlier start may have been killed before this. */
	if (err == PT_OK)
		err = sync_parent(env, dir, error);
	if (err == PT_OK)
		err = env_file_open(env, lock, ENV_OPEN_WRITE | ENV_OPEN_CREATE | ENV_OPEN_LOCK,
				    file, error);
	if (err == PT_ERR_IN_USE)
		return error_set(
			error, err,
			"the data directory %s is in use by another process. Stop that one, or "
			"give each node its own data_dir",
			dir);
	if (disk_is_at_fault(err))
		return disk_fault_explain(dir, err, error);
	return err == PT_OK ? PT_OK : error_prefix(error, "cannot use the data directory");
}

static void turn_away(UNUSED void *arg, struct env_stream *stream)
{
	env_stream_close(stream);
}

/* Says so now, not on the day that this node is needed as leader. */
static pt_err check_port_is_free(struct env *env, const struct address *address,
				 struct error *error)
{
	struct env_listener *listener;
	if (!address->version)
		return PT_OK;
	TRY(env_listen(env, address, turn_away, NULL, &listener, error));
	env_listener_close(listener);
	return PT_OK;
}

struct core_options node_core_options(const struct node_options *options)
{
	struct core_options core = {
		.store = {
			.dir = options->data_dir,
			.open_backend = options->open_backend,
			.cache_bytes = options->cache_bytes,
			.committed_bytes = options->committed_bytes,
		},
		.replica = {
			.dir = options->data_dir,
			.secret = options->secret,
			.tls = options->tls,
			.self = options->self,
			.release = { PONTOON_VERSION, KV_NEWEST_FORMAT },
			.founders = options->founders,
			.founder_count = options->founder_count,
			.election_timeout_ms = options->election_timeout_ms,
			.heartbeat_ms = options->heartbeat_ms,
			.log_bytes = options->log_bytes,
			.max_entry_bytes = options->max_entry_bytes,
		},
	};
	uint8_t digest[SHA256_DIGEST_LENGTH];
	INVARIANT(SHA256((const uint8_t *)options->cluster_name, strlen(options->cluster_name),
			 digest));
	memcpy(core.replica.cluster_id, digest, REPLICA_CLUSTER_ID_BYTES);
	return core;
}

struct path path_in(const char *dir, const char *name)
{
	struct path path;
	text_format(path.text, sizeof(path.text), "%s/%s", dir, name);
	return path;
}

static bool has_marker(struct env *env, const char *dir, const char *marker)
{
	char path[PATH_MAX];
	return text_format(path, sizeof(path), "%s/%s", dir, marker) && env_exists(env, path);
}

pt_err node_put_marker(struct env *env, const char *dir, const char *marker, struct error *error)
{
	char path[PATH_MAX];
	struct env_file *file;
	text_format(path, sizeof(path), "%s/%s", dir, marker);
	TRY(env_file_open(env, path, ENV_OPEN_WRITE | ENV_OPEN_CREATE, &file, error));
	env_file_close(file);
	return env_dir_sync(env, dir, error);
}

pt_err node_explain_superseded(struct error *error)
{
	return error_set(error, NODE_SHUT_OUT,
			 "the cluster was recovered without this node, and its data servers belong "
			 "to the recovered one. To use this node again, empty its data directory "
			 "and add it with `pontoon member add`");
}

pt_err node_check_not_superseded(struct env *env, const char *dir, struct error *error)
{
	return has_marker(env, dir, NODE_SUPERSEDED_MARKER) ? node_explain_superseded(error)
							    : PT_OK;
}

static pt_err open_core(struct env *env, struct node *node, struct error *error)
{
	TRY(node_check_not_superseded(env, node->options.data_dir, error));
	if (has_marker(env, node->options.data_dir, NODE_RECOVERY_MARKER))
		return error_set(error, PT_ERR_CONFLICT,
				 "a recovery of this node was cut short. Run `pontoon-mds recover "
				 "--force-new-cluster` again");
	if (has_marker(env, node->options.data_dir, NODE_RESTORE_MARKER))
		return error_set(
			error, PT_ERR_CONFLICT,
			"a restore of this node was cut short. Run `pontoon-mds restore` again");
	struct core_options core = node_core_options(&node->options);
	core.serving_changed = serving_changed;
	core.arg = node;
	return core_open(env, &core, &node->mds.core, error);
}

static struct nfs_options nfs_options_of(const struct node_options *options)
{
	struct nfs_options nfs = { .rule_count = options->open_network_count,
				   .find_groups =
					   options->server_groups ? options->find_groups : NULL };
	if (options->shared_nfs.version)
		nfs.addresses[nfs.address_count++] = options->shared_nfs;
	if (options->own_nfs.version && !address_equal(&options->own_nfs, &options->shared_nfs))
		nfs.addresses[nfs.address_count++] = options->own_nfs;
	for (size_t i = 0; i < nfs.rule_count; i++)
		nfs.rules[i] = (struct export_rule){ options->open_networks[i],
						     EXPORT_TRUST_ROOT | EXPORT_ANY_PORT };
	return nfs;
}

pt_err node_open(struct env *env, const struct node_options *options, struct node **out,
		 struct error *error)
{
	struct node *node = mem_zalloc(sizeof(*node));
	struct mds *mds = &node->mds;
	node->options = *options;
	pt_err err = node_lock_directory(env, options->data_dir, &node->lock, error);
	if (err == PT_OK)
		err = check_port_is_free(env, &options->own_nfs, error);
	if (err == PT_OK)
		err = open_core(env, node, error);
	if (err != PT_OK) {
		env_file_close(node->lock);
		free(node);
		return err;
	}
	struct nfs_options nfs = nfs_options_of(options);
	mds->read_only = options->read_only;
	if (mds->read_only)
		node->options.fleet.engines = node->guarded_engines =
			engines_read_only(options->fleet.engines);
	mds->fleet = fleet_new(mds->core, &node->options.fleet);
	mds->presence = presence_new(mds->core, options->lease_ms);
	mds->recall_ms = options->recall_ms;
	mds->courier = options->courier;
	if (mds->read_only)
		rehearsal_register_jobs(mds);
	else
		mds_register_jobs(mds);
	nfs_server_init(&node->nfs, mds, &nfs);
	*out = node;
	return PT_OK;
}

void node_close(struct node *node)
{
	core_close(node->mds.core);
	nfs_server_release(&node->nfs);
	presence_free(node->mds.presence);
	reports_free(&node->mds.reports);
	fleet_free(node->mds.fleet);
	free(node->guarded_engines);
	env_file_close(node->lock);
	free(node);
}

struct mds *node_mds(struct node *node)
{
	return &node->mds;
}

const struct nfs_meters *node_nfs_meters(const struct node *node)
{
	return &node->nfs.meters;
}

void node_watch_nfs(struct node *node, const struct nfs_watcher *watcher, void *arg)
{
	node->nfs.watcher = watcher;
	node->nfs.watcher_arg = arg;
}

bool node_is_serving(const struct node *node)
{
	return core_is_serving(node->mds.core) && nfs_server_is_listening(&node->nfs);
}
