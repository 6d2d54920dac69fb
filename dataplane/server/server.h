/* server.h: pontoon-ds, which serves one directory over NFSv3 and MOUNT on one TCP port. */
#pragma once

#include <limits.h>

#include "dataplane/server/disk.h"

#define SERVER_MAX_TRUSTED 32

struct server_config {
	struct address listen;
	char data_dir[PATH_MAX];
	enum disk_mode io;
	bool allow_drills;
	/* Where the metadata servers call from. With none, any host may be one. */
	size_t trusted_count;
	struct network trusted[SERVER_MAX_TRUSTED];
};

struct server;

pt_err server_open(struct env *env, const struct server_config *config, struct server **server,
		   struct error *error);
/* Drops the clients, finishes the calls under way, syncs, and calls `stopped` later. Further
 * calls do nothing. */
void server_stop(struct server *server, env_callback *stopped, void *arg);
/* The server must have stopped. */
void server_free(struct server *server);
