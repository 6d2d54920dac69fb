/* recover.h: the ways back from losing the majority for good, or every member. */
#pragma once

#include "mds/config.h"

/* Says what may be lost. If `confirm` then agrees, makes this stopped node the only member. */
pt_err recover_run(struct env *env, const struct mds_config *config, bool (*confirm)(void *arg),
		   void *arg, struct error *error);
/* Checks the backup at `path`, and fills this node's empty data directory from it. Only a take-over
 * asks `confirm`. */
pt_err restore_run(struct env *env, const struct mds_config *config, const char *path,
		   bool read_only, bool (*confirm)(void *arg), void *arg, struct error *error);
