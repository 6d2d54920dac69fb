/* quota.h: what a volume uses, and the limits on it.
 *
 * A volume that has a quota keeps its totals in a row of its branch, which changes in the same
 * transaction as each inode. So a snapshot has the totals of its moment, and hands them to a clone
 * or a rollback. Other volumes have no such row, and pay nothing. */
#pragma once

#include "mds/fs/inode.h"

struct usage {
	uint64_t bytes, files;
};

struct tally {
	struct usage usage;
	/* Inodes from the first up to the second are older than the quota, and not counted yet. */
	uint64_t next_inode, end_inode;
};

static inline bool tally_is_complete(const struct tally *tally)
{
	return tally->next_inode >= tally->end_inode;
}

/* Zeros if the view has none. */
bool tally_get(struct task *task, struct view view, struct tally *tally);
void tally_put(struct task *task, uint64_t branch, const struct tally *tally);
void tally_delete(struct task *task, uint64_t branch);

/* The root and kept versions use nothing. */
struct usage inode_usage(const struct inode *inode);
struct usage inode_row_usage(struct slice value);
/* Call before the inode's row is replaced by one that uses `after`. */
void usage_note_change(struct task *task, const struct inode *inode, struct usage after);

/* What is left of each limit, or UINT64_MAX where there is none. */
struct usage quota_room(struct task *task, const struct volume *volume);
/* Whether the volume uses more than one of its limits. */
bool quota_is_exceeded(struct task *task, const struct volume *volume);

/* These give PT_ERR_QUOTA unless the inode's volume has room. What takes none always may. */
pt_err quota_check(struct task *task, const struct inode *inode, struct usage more);
/* For the file to reach `size`, if it is smaller, with so many more segments. */
pt_err quota_check_growth(struct task *task, const struct inode *file, uint64_t size,
			  uint64_t new_segments);
/* For a write within one segment, from `offset` up to `end`. */
pt_err quota_check_write(struct task *task, const struct inode *file, uint64_t offset,
			 uint64_t end);
