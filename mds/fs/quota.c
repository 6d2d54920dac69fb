#include "mds/fs/quota.h"

#include "mds/core/row.h"
#include "mds/fs/segment.h"

bool tally_get(struct task *task, struct view view, struct tally *tally)
{
	struct versioned_row found;
	*tally = (struct tally){ 0 };
	if (!versioned_get(task->txn, view, KEY(TABLE_USAGE), &found))
		return false;
	struct reader row = row_open(found.value);
	tally->usage.bytes = read_varint(&row);
	tally->usage.files = read_varint(&row);
	tally->next_inode = read_varint(&row);
	tally->end_inode = read_varint(&row);
	row_close(&row, "usage");
	return true;
}

void tally_put(struct task *task, uint64_t branch, const struct tally *tally)
{
	struct buf *row = row_begin(task);
	buf_put_varint(row, tally->usage.bytes);
	buf_put_varint(row, tally->usage.files);
	buf_put_varint(row, tally->next_inode);
	buf_put_varint(row, tally->end_inode);
	versioned_put(task->txn, branch, KEY(TABLE_USAGE), row_built(task));
}

void tally_delete(struct task *task, uint64_t branch)
{
	versioned_delete(task->txn, branch, KEY(TABLE_USAGE));
}

struct usage inode_usage(const struct inode *inode)
{
	bool is_root = inode->type == INODE_DIRECTORY && inode->links && !inode->parent;
	if (is_root || inode->role != ROLE_PLAIN)
		return (struct usage){ 0 };
	return (struct usage){ inode->type == INODE_FILE ? inode_data_bytes(inode) : 0, 1 };
}

struct usage inode_row_usage(struct slice value)
{
	struct inode inode = { 0 };
	struct reader row = row_open(value);
	inode_decode(&row, &inode);
	return inode_usage(&inode);
}

void usage_note_change(struct task *task, const struct inode *inode, struct usage after)
{
	uint64_t number = inode->id.inode;
	struct versioned_row stored;
	struct usage before = { 0 };
	struct tally tally;
	if (versioned_get(task->txn, inode->view, KEY(TABLE_INODE, number), &stored))
		before = inode_row_usage(stored.value);
	if ((before.bytes == after.bytes && before.files == after.files) ||
	    !tally_get(task, inode->view, &tally) ||
	    (number >= tally.next_inode && number < tally.end_inode))
		return;
	tally.usage.bytes += after.bytes - before.bytes;
	tally.usage.files += after.files - before.files;
	tally_put(task, inode->view.branch, &tally);
}

static uint64_t left_of(uint64_t limit, uint64_t used)
{
	return limit ? limit - MIN(limit, used) : UINT64_MAX;
}

struct usage quota_room(struct task *task, const struct volume *volume)
{
	struct tally tally;
	tally_get(task, view_live(volume->branch), &tally);
	return (struct usage){ left_of(volume->quota_bytes, tally.usage.bytes),
			       left_of(volume->quota_files, tally.usage.files) };
}

bool quota_is_exceeded(struct task *task, const struct volume *volume)
{
	struct tally tally;
	tally_get(task, view_live(volume->branch), &tally);
	return (volume->quota_bytes && tally.usage.bytes > volume->quota_bytes) ||
	       (volume->quota_files && tally.usage.files > volume->quota_files);
}

pt_err quota_check(struct task *task, const struct inode *inode, struct usage more)
{
	struct volume volume;
	if (!inode->under_quota || !volume_get(task, inode->home, &volume))
		return PT_OK;
	struct usage room = quota_room(task, &volume);
	return more.bytes <= room.bytes && more.files <= room.files ? PT_OK : PT_ERR_QUOTA;
}

pt_err quota_check_growth(struct task *task, const struct inode *file, uint64_t size,
			  uint64_t new_segments)
{
	struct inode grown = *file;
	grown.size = MAX(file->size, size);
	grown.segment_count += new_segments;
	return quota_check(
		task, file,
		(struct usage){ .bytes = inode_data_bytes(&grown) - inode_data_bytes(file) });
}

pt_err quota_check_write(struct task *task, const struct inode *file, uint64_t offset, uint64_t end)
{
	struct blob blob;
	if (!file->under_quota)
		return PT_OK;
	return quota_check_growth(task, file, end, !segment_get(task, file, offset, &blob));
}
