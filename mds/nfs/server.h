/* server.h: the NFS service. It listens only while this node leads. */
#pragma once

#include "mds/fs/volume.h"
#include "mds/nfs/admission.h"
#include "mds/nfs/groups.h"
#include "mds/nfs/meters.h"
#include "mds/nfs/pardons.h"
#include "mds/ops/mds.h"

#define NFS_MAX_LISTENERS 2
#define NFS_MAX_OPEN_NETWORKS 8

struct nfs_options {
	size_t address_count;
	struct address addresses[NFS_MAX_LISTENERS];
	/* Rules for every volume, which come before its own. */
	size_t rule_count;
	struct export_rule rules[NFS_MAX_OPEN_NETWORKS];
	group_finder *find_groups; /* NULL to believe those that clients state. */
};

/* For whoever brings clients to this node. All functions are required. */
struct nfs_watcher {
	void (*listening)(void *arg); /* Once for each listener. */
	/* Runs before any listener or connection is closed. Those get no `closed`. */
	void (*stopping)(void *arg);
	void (*opened)(void *arg, uint64_t id, struct env_stream *stream);
	void (*closed)(void *arg, uint64_t id);
};

struct nfs_server {
	struct mds *mds;
	struct nfs_options options;
	struct env_listener *listeners[NFS_MAX_LISTENERS];
	struct env_timer *listen_timer;
	unsigned listen_attempts;
	struct admission admission;
	uint64_t last_admitting; /* The volume whose rules last let a host in. */
	struct nfs_meters meters;
	struct pardons pardons;
	struct groups *groups;		   /* With `find_groups`. */
	const struct nfs_watcher *watcher; /* Or NULL. */
	void *watcher_arg;
};

void nfs_server_init(struct nfs_server *server, struct mds *mds, const struct nfs_options *options);
void nfs_server_release(struct nfs_server *server);
void nfs_server_start(struct nfs_server *server);
/* Stops listening, once all requests have ended. presence_reset must then end the connections. */
void nfs_server_stop(struct nfs_server *server);
bool nfs_server_is_listening(const struct nfs_server *server);
