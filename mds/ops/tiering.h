/* tiering.h: a job's uploads to a store and its readings back, in memory that all jobs share. */
#pragma once

#include "mds/blobs/object.h"
#include "mds/blobs/pool.h"
#include "mds/ops/mds.h"

/* All zeros starts one. */
struct tiering {
	struct upload upload;
	struct verification verification;
	uint64_t share_bytes;
	uint64_t verified_server; /* Whose object this attempt has read back. */
};

/* Both wait for a share of the memory, unless a client awaits the job, whose context is the mds. */

/* Makes the object and reads it back. `upload` then has its locator. */
pt_err tiering_upload(struct tiering *tiering, struct calling_job *job, struct transfer *transfer,
		      const struct blob *blob, const struct copy *source, struct copy target,
		      bool is_awaited);
/* Returns at once if this attempt has done so already. */
pt_err tiering_verify(struct tiering *tiering, struct calling_job *job, const struct blob *blob,
		      const struct copy *copy, bool is_awaited);

/* The job keeps its share until this. */
void tiering_give_back(struct tiering *tiering, struct mds *mds);
