/* recover.h: the ways back from losing the majority for good, or every member. */
#pragma once

#include <sys/types.h>

#include "mds/config.h"

/* Says what may be lost. If `confirm` then agrees, makes this stopped node the only member. */
pt_err recover_run(struct env *env, const struct mds_config *config, bool (*confirm)(void *arg),
		   void *arg, struct error *error);
/* Checks the backup at `path`, and fills this node's empty data directory from it. Only a take-over
 * asks `confirm`. */
pt_err restore_run(struct env *env, const struct mds_config *config, const char *path,
		   bool read_only, bool (*confirm)(void *arg), void *arg, struct error *error);

/* Root may run these on the directory of a service that has a user of its own. */
struct directory_owner {
	uid_t uid;
	gid_t gid;
};

/* Of the directory or, if there is none yet, of its parent. */
struct directory_owner directory_owner_of(const char *dir);
/* Gives that owner what root has made there, or warns. */
void directory_hand_back(const char *dir, struct directory_owner owner);
