/* versions.h: keeps what a file was, on volumes that ask for it.
 *
 * A closed file is cloned only when it is next changed, and a removed one is hidden as it is. So a
 * file that is written once costs nothing. */
#pragma once

#include "mds/core/jobs.h"
#include "mds/fs/kept.h"

/* Call before changing a file's contents. Waits until what they were at its last close is kept.
 * It may store `inode`, as may the next. */
pt_err version_keep_first(struct task *task, struct inode *inode);
/* Call after a close, and after a change that needs no open. */
void version_end_rewrite(struct task *task, struct inode *inode);
/* For an inode with no name or open left. Returns whether it has been kept. */
bool version_keep_removed(struct task *task, struct inode *inode);

/* Drops a kept file. A kept directory goes with the last version beneath it. */
void version_drop(struct task *task, const struct inode *file);

/* How far down a kept tree the dropping has come. Starts as all zeros. */
struct descent {
	uint64_t branch, top, at;
};

/* Drops some of the versions of the directory's names. Returns true once none is left. */
bool versions_drop_beneath(struct task *task, const struct inode *directory,
			   struct descent *descent);
/* How long until one of the volume's versions can be too old; UINT64_MAX for never. */
uint64_t versions_wait_ms(struct task *task, const struct volume *volume);

/* Their context is the mds. */
extern const struct job_class keep_version_job, purge_versions_job, expire_versions_job;
