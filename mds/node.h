/* node.h: one whole metadata server, but for its control API. */
#pragma once

#include <limits.h>

#include "common/user_groups.h"
#include "mds/fs/volume.h"
#include "mds/ops/mds.h"

#define NODE_MAX_OPEN_NETWORKS 8
/* While the data directory has a file of one of these names, the node does not start. */
#define NODE_RECOVERY_MARKER "recovering"
#define NODE_RESTORE_MARKER "restoring"
#define NODE_SUPERSEDED_MARKER "superseded"
/* The error of a node that may never be a member again as it is. */
#define NODE_SHUT_OUT PT_ERR_STALE

/* What its pointers name must outlive the node. */
struct node_options {
	const char *data_dir;	  /* Made if missing; its parent must exist. */
	const char *cluster_name; /* Its digest is the cluster's id. */
	const char *secret;
	const struct tls_context *tls; /* Or NULL. */
	struct member self;
	const struct member *founders;
	size_t founder_count;

	/* Listened on while this node leads. Other nodes may use `shared_nfs` too, so it is tried
	 * until it is free; `own_nfs` must be free at start. Either may be unset. */
	struct address shared_nfs, own_nfs;
	/* Networks that may use every volume, from any port, with root not squashed. */
	size_t open_network_count;
	struct network open_networks[NODE_MAX_OPEN_NETWORKS];
	bool server_groups; /* Users' groups come from `find_groups`, and not from clients. */
	group_finder *find_groups;

	uint64_t election_timeout_ms, heartbeat_ms;
	uint64_t log_bytes, cache_bytes, committed_bytes;
	uint64_t max_entry_bytes; /* 0, but in simulations whose entries are known to be small. */
	uint64_t lease_ms;	  /* Of NFS clients. */
	uint64_t recall_ms;
	struct fleet_options fleet;
	const struct courier *courier; /* Without one, no other site can be reached. */
	bool read_only;		       /* Set by restore_adopt. */
	pt_err (*open_backend)(struct env *env, const char *path, const struct kv_options *options,
			       struct kv_backend **backend, struct error *error);

	/* Optional. Runs after this node has started or stopped serving. */
	void (*serving_changed)(void *arg, bool serving);
	void *arg;
};

/* The defaults of everything that has one, with RocksDB and the built-in engines. */
struct node_options node_default_options(void);

struct path {
	char text[PATH_MAX + NAME_MAX + 64];
};

struct path path_in(const char *dir, const char *name);

/* For work on a stopped node. The core's options lack `serving_changed`. */
pt_err node_lock_directory(struct env *env, const char *dir, struct env_file **lock,
			   struct error *error);
struct core_options node_core_options(const struct node_options *options);
pt_err node_put_marker(struct env *env, const char *dir, const char *marker, struct error *error);
/* NODE_SHUT_OUT if the directory has NODE_SUPERSEDED_MARKER. */
pt_err node_check_not_superseded(struct env *env, const char *dir, struct error *error);
/* Sets and returns that error. */
pt_err node_explain_superseded(struct error *error);

struct node;
struct nfs_meters;
struct nfs_watcher;

/* Locks the data directory and loads the store and the log. */
pt_err node_open(struct env *env, const struct node_options *options, struct node **node,
		 struct error *error);
/* Finishes every task first, as unconfirmed. */
void node_close(struct node *node);
struct mds *node_mds(struct node *node);
const struct nfs_meters *node_nfs_meters(const struct node *node);
/* Call it before the loop runs. The watcher is used until node_close returns. */
void node_watch_nfs(struct node *node, const struct nfs_watcher *watcher, void *arg);
/* It leads, and listens for NFS on at least one address. */
bool node_is_serving(const struct node *node);
