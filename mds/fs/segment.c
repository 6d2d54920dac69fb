#include "mds/fs/segment.h"

#include "mds/blobs/hold.h"
#include "mds/core/row.h"

#define MAX_FORMER_ROWS 1024
#define SEGMENT_KEY(inode_, offset)                                                                \
	KEY(TABLE_SEGMENT, (inode_)->id.inode, (offset) / (inode_)->segment_bytes)

struct range segment_around(const struct inode *inode, uint64_t offset)
{
	INVARIANT(offset <= INT64_MAX);
	uint64_t start = offset - offset % inode->segment_bytes;
	return (struct range){ start, start + inode->segment_bytes };
}

bool segment_get(struct task *task, const struct inode *inode, uint64_t offset, struct blob *blob)
{
	struct versioned_row row;
	if (!inode->segment_count ||
	    !versioned_get(task->txn, inode->view, SEGMENT_KEY(inode, offset), &row))
		return false;
	blob_load(task, row_number(row.value), blob);
	return true;
}

bool segment_next(struct task *task, const struct inode *inode, uint64_t offset, struct blob *blob)
{
	if (segment_get(task, inode, offset, blob))
		return true;
	struct versioned_row row;
	if (!inode->segment_count ||
	    !inode_row_first(task, inode, KEY(TABLE_SEGMENT, inode->id.inode),
			     SEGMENT_KEY(inode, offset), &row))
		return false;
	blob_load(task, row_number(row.value), blob);
	return true;
}

bool segment_is_private(struct task *task, const struct inode *inode, const struct blob *blob)
{
	struct versioned_row row;
	return blob->references == 1 && !blob_has_foreign_copy(blob) &&
	       versioned_get(task->txn, inode->view, SEGMENT_KEY(inode, blob->offset), &row) &&
	       row.exclusive && !hold_covers(task, blob->id);
}

bool blob_is_only_in_snapshots(struct task *task, const struct blob *blob)
{
	struct volume volume;
	if (!blob->references || !volume_get(task, blob->file.volume, &volume))
		return false;
	buf_put_varint(row_begin(task), blob->id);
	return versioned_count_former(task->txn, volume.branch,
				      KEY(TABLE_SEGMENT, blob->file.inode,
					  blob->offset / (blob->end - blob->offset)),
				      row_built(task), MAX_FORMER_ROWS) == blob->references;
}

uint64_t segment_row_blob(struct slice key, struct slice value)
{
	return key.data[0] == TABLE_SEGMENT ? row_number(value) : 0;
}

void segment_add(struct task *task, struct inode *inode, struct blob *blob)
{
	blob->references++;
	blob_put(task, blob);
	buf_put_varint(row_begin(task), blob->id);
	inode_row_put(task, inode, SEGMENT_KEY(inode, blob->offset));
	inode->segment_count++;
}

void segment_remove(struct task *task, struct inode *inode, const struct blob *blob)
{
	if (inode_row_delete(task, inode, SEGMENT_KEY(inode, blob->offset)))
		blob_unreference(task, blob->id);
	inode->segment_count--;
}

bool orphan_get(struct task *task, const struct inode *inode, struct orphan *orphan)
{
	struct reader row;
	*orphan = (struct orphan){ 0 };
	if (inode_is_read_only(inode) ||
	    !inode_row_get(task, inode, KEY(TABLE_ORPHAN, inode->id.inode), &row))
		return false;
	orphan->cutting = read_u8(&row);
	orphan->cut = read_varint(&row);
	row_close(&row, "orphan");
	return true;
}

void orphan_put(struct task *task, const struct inode *inode, struct orphan orphan)
{
	struct buf *row = row_begin(task);
	buf_put_u8(row, orphan.cutting);
	buf_put_varint(row, orphan.cut);
	inode_row_put(task, inode, KEY(TABLE_ORPHAN, inode->id.inode));
}

void orphan_delete(struct task *task, const struct inode *inode)
{
	struct orphan orphan;
	if (orphan_get(task, inode, &orphan))
		inode_row_delete(task, inode, KEY(TABLE_ORPHAN, inode->id.inode));
}
