/* revival.h: makes a stopped node the only member of a new incarnation: from its own store, or from
 * a backup. While a marker of node.h says that this is under way, the node does not start. */
#pragma once

#include "mds/archive/archive.h"
#include "mds/node.h"
#include "mds/ops/rebirth.h"

/* Set the first three, and leave the rest zeros. */
struct revival {
	enum rebirth_cause cause;
	env_callback *done;
	void *arg;

	struct env *env;
	const struct node_options *options;
	struct core *core;
	struct rebirth rebirth;
	bool reborn;
};

/* The caller has locked the data directory. After PT_OK it runs the loop until `done`, and then
 * calls revival_end. */
pt_err revival_start(struct revival *revival, struct env *env, const struct node_options *options,
		     uint64_t applied_index, struct error *error);
pt_err revival_end(struct revival *revival, struct error *error);

/* Reads a whole backup, and checks that this release can serve it. */
pt_err restore_check_backup(struct env *env, const char *path, struct archive_head *head,
			    struct error *error);
/* Fails if the data directory has a node's data, but for that of a restore that was cut short. */
pt_err restore_check_directory(struct env *env, const char *dir, struct error *error);
/* Fills the data directory from the backup, has restore_adopt change `options`, and goes on as
 * revival_start. */
pt_err restore_start(struct revival *revival, struct env *env, struct node_options *options,
		     const char *path, struct error *error);
/* A restored node has a new id, so that the old members and it do not take each other for peers.
 * Puts that into `options`, with whether it is read-only. Other nodes' stay as they are. */
pt_err restore_adopt(struct env *env, struct node_options *options, struct error *error);
