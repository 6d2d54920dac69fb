/* drill_reviver.h: starts again what a drill kills in a local cluster, which has no supervisor. */
#pragma once

#include "cli/local.h"

/* All zeros, with `pipe` at -1, does nothing: the cluster is not local. */
struct reviver {
	char dir[PATH_MAX];
	uint64_t timeout_ms;
	int pipe; /* To a process that takes over if this one is killed. */
	pid_t understudy;
};

/* Finds out from a node's `data_dir` whether the cluster is local. Call it before starting any
 * thread, and reviver_close in any case. */
pt_err reviver_open(struct reviver *reviver, const char *data_dir, const char *cluster,
		    uint64_t timeout_ms, struct error *error);
/* Names the process that is about to be killed; "" for none. */
void reviver_expect(const struct reviver *reviver, const char *name);
/* Starts the process, unless it runs. */
pt_err reviver_revive(const struct reviver *reviver, const char *name, struct error *error);
void reviver_close(struct reviver *reviver);
