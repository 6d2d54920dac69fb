/* segment.h: a file's list of blobs. A segment without a row is a hole. */
#pragma once

#include "layouts/range.h"
#include "mds/fs/inode.h"

/* The bytes of the segment that holds `offset`. */
struct range segment_around(const struct inode *inode, uint64_t offset);

bool segment_get(struct task *task, const struct inode *inode, uint64_t offset, struct blob *blob);
/* Finds the first segment that is not a hole, from the one that holds `offset` on. */
bool segment_next(struct task *task, const struct inode *inode, uint64_t offset, struct blob *blob);

/* Whether the segment's blob may change in place: no other row names it, no snapshot or clone
 * sees this one, and it has no foreign copy. */
bool segment_is_private(struct task *task, const struct inode *inode, const struct blob *blob);

/* Whether every row that names it is a former one of the file that it was made for. */
bool blob_is_only_in_snapshots(struct task *task, const struct blob *blob);

/* Both change `inode`, which the caller then stores. */
void segment_add(struct task *task, struct inode *inode, struct blob *blob);
void segment_remove(struct task *task, struct inode *inode, const struct blob *blob);

/* For versioned.h's callbacks: the blob that a stored row names, or 0 if it is no segment. */
uint64_t segment_row_blob(struct slice key, struct slice value);

/* An orphan is an inode with clean-up ahead: unlinked, a holder, or with segments past a cut. */
struct orphan {
	bool cutting;
	uint64_t cut; /* Segments that start at or after it are to go. */
};

bool orphan_get(struct task *task, const struct inode *inode, struct orphan *orphan);
void orphan_put(struct task *task, const struct inode *inode, struct orphan orphan);
void orphan_delete(struct task *task, const struct inode *inode);
