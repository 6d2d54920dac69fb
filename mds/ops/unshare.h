/* unshare.h: copy-on-write, of one segment. */
#pragma once

#include "mds/core/jobs.h"
#include "mds/fs/segment.h"

/* Waits until the segment's blob is this file's alone, and so may change in place. A job first
 * copies one that is shared or cold. PT_ERR_NO_SPACE or PT_ERR_IO if that has just failed. */
pt_err segment_unshare(struct task *task, const struct inode *inode, struct blob *blob);
/* Meanwhile no layout may be granted there. */
bool segment_is_unsharing(struct task *task, struct file_id file, uint64_t start);

/* A row of TABLE_UNSHARING. It holds a reference to each of its blobs. */
struct unsharing {
	/* Stored. A failure stays for a moment, for those who wait to find. */
	enum { UNSHARING_RUNS, UNSHARING_NO_ROOM, UNSHARING_SOURCE_LOST } outcome;
	uint64_t source, target; /* 0 for none. */
};

struct unsharing unsharing_decode(struct slice value);

/* Its context is the mds. */
extern const struct job_class unshare_job;
