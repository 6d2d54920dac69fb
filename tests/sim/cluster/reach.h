/* reach.h: which NFS operations and kinds of job have run on the metadata servers. A program that
 * uses it is linked so that the servers' calls pass through reach.c (see CMakeLists.txt). */
#pragma once

#include "mds/core/jobs.h"
#include "rpc/nfs4.h"

struct reach {
	uint64_t operations[OP_REMOVEXATTR + 1]; /* That succeeded. */
	uint64_t jobs[JOB_KIND_COUNT];		 /* That finished. */
	uint64_t relay_writes;			 /* That succeeded. */
};

/* Call it before cluster_start. */
void reach_count_in(struct reach *reach);
/* Returns how many things were never reached. */
size_t reach_gaps(const struct reach *reach, bool prints_them);
