#include "mds/fs/inode.h"

#include "mds/core/row.h"
#include "mds/fs/acl.h"
#include "mds/fs/quota.h"

void inode_decode(struct reader *row, struct inode *inode)
{
	inode->type = row_read_count(row, INODE_FIFO);
	row->failed |= inode->type < INODE_FILE;
	inode->role = row_read_count(row, ROLE_HOLDER);
	inode->kept_serial = inode->role == ROLE_KEPT ? read_varint(row) : 0;
	inode->has_objective = read_u8(row);
	inode->mode = read_varint(row);
	inode->uid = read_varint(row);
	inode->gid = read_varint(row);
	inode->links = read_varint(row);
	inode->change = read_varint(row);
	inode->xattr_count = read_varint(row);
	inode->xattr_bytes = inode->xattr_count ? read_varint(row) : 0;
	inode->atime_ns = (int64_t)read_u64(row);
	inode->mtime_ns = (int64_t)read_u64(row);
	inode->ctime_ns = (int64_t)read_u64(row);
	inode->birth_ns = (int64_t)read_u64(row);
	inode->parent = read_varint(row);
	inode->name = read_sized(row, NAME_MAX_BYTES);
	inode->size = read_varint(row);
	if (inode->type == INODE_FILE) {
		inode->segment_bytes = row_read_count(row, SEGMENT_MAX_BYTES / MIB) * MIB;
		row->failed |= inode->segment_bytes == 0;
		inode->segment_count = read_varint(row);
		inode->revision = read_varint(row);
		inode->version_kept = read_varint(row) == inode->view.branch;
		inode->has_create_verifier = read_u8(row);
		inode->create_verifier = inode->has_create_verifier ? read_u64(row) : 0;
	} else if (inode->type == INODE_SYMLINK) {
		inode->target = read_sized(row, SYMLINK_MAX_BYTES);
	} else if (inode->type == INODE_BLOCK_DEVICE || inode->type == INODE_CHARACTER_DEVICE) {
		inode->device_major = read_u32(row);
		inode->device_minor = read_u32(row);
	}
	inode->acl = row->rest.len ? read_sized(row, (size_t)ACL_MAX_ENTRIES * ACE_BYTES)
				   : (struct slice){ 0 };
	row->failed |= inode->acl.len % ACE_BYTES != 0;
	bool is_imported = row->rest.len > 0;
	inode->imported.seal = is_imported ? read_u64(row) : 0;
	inode->imported.version = is_imported ? read_u64(row) : 0;
	inode->imported.ctime_ns = is_imported ? (int64_t)read_u64(row) : 0;
	row_close(row, "inode");
}

void inode_put(struct task *task, const struct inode *inode)
{
	if (inode->under_quota)
		usage_note_change(task, inode, inode_usage(inode));
	struct buf *row = row_begin(task);
	buf_put_varint(row, inode->type);
	buf_put_varint(row, inode->role);
	if (inode->role == ROLE_KEPT)
		buf_put_varint(row, inode->kept_serial);
	buf_put_u8(row, inode->has_objective);
	buf_put_varint(row, inode->mode);
	buf_put_varint(row, inode->uid);
	buf_put_varint(row, inode->gid);
	buf_put_varint(row, inode->links);
	buf_put_varint(row, inode->change);
	buf_put_varint(row, inode->xattr_count);
	if (inode->xattr_count)
		buf_put_varint(row, inode->xattr_bytes);
	buf_put_u64(row, (uint64_t)inode->atime_ns);
	buf_put_u64(row, (uint64_t)inode->mtime_ns);
	buf_put_u64(row, (uint64_t)inode->ctime_ns);
	buf_put_u64(row, (uint64_t)inode->birth_ns);
	buf_put_varint(row, inode->parent);
	buf_put_sized(row, inode->name);
	buf_put_varint(row, inode->size);
	if (inode->type == INODE_FILE) {
		buf_put_varint(row, inode->segment_bytes / MIB);
		buf_put_varint(row, inode->segment_count);
		buf_put_varint(row, inode->revision);
		/* A clone or a rollback inherits the row, but not the writer. */
		buf_put_varint(row, inode->version_kept ? inode->view.branch : 0);
		buf_put_u8(row, inode->has_create_verifier);
		if (inode->has_create_verifier)
			buf_put_u64(row, inode->create_verifier);
	} else if (inode->type == INODE_SYMLINK) {
		buf_put_sized(row, inode->target);
	} else if (inode->type == INODE_BLOCK_DEVICE || inode->type == INODE_CHARACTER_DEVICE) {
		buf_put_u32(row, inode->device_major);
		buf_put_u32(row, inode->device_minor);
	}
	if (inode->acl.len || inode->imported.seal)
		buf_put_sized(row, inode->acl);
	if (inode->imported.seal) {
		buf_put_u64(row, inode->imported.seal);
		buf_put_u64(row, inode->imported.version);
		buf_put_u64(row, (uint64_t)inode->imported.ctime_ns);
	}
	inode_row_put(task, inode, KEY(TABLE_INODE, inode->id.inode));
}

/* `inode` comes with the fields that are not stored. */
static bool get(struct task *task, struct inode *inode)
{
	struct reader row;
	if (!inode_row_get(task, inode, KEY(TABLE_INODE, inode->id.inode), &row))
		return false;
	inode_decode(&row, inode);
	inode->change = MAX(inode->change, inode->least_change);
	return true;
}

static struct inode place_in(const struct volume *volume, uint64_t number)
{
	return (struct inode){
		.id = { volume->id, number },
		.view = view_live(volume->branch),
		.home = volume->id,
		.least_change = volume->least_change,
		.under_quota = volume_has_quota(volume),
	};
}

bool inode_get_unshown(struct task *task, const struct volume *volume, uint64_t number,
		       struct inode *inode)
{
	*inode = place_in(volume, number);
	return get(task, inode);
}

bool inode_get(struct task *task, const struct volume *volume, uint64_t number, struct inode *inode)
{
	*inode = place_in(volume, number & ~SNAPSHOT_LIST_BIT);
	inode->in_replica = volume_is_replica(volume);
	if (inode->in_replica)
		inode->view = volume->shown_view;
	if (!get(task, inode))
		return false;
	if (!(number & SNAPSHOT_LIST_BIT))
		return true;
	if (inode->type != INODE_DIRECTORY || inode->role != ROLE_PLAIN || !inode->links)
		return false;
	*inode = place_in(volume, number);
	inode->type = INODE_DIRECTORY;
	inode->mode = 0555;
	inode->links = 2;
	inode->parent = number & ~SNAPSHOT_LIST_BIT;
	inode->change = volume->snapshots_change;
	inode->birth_ns = volume->created_ns;
	inode->atime_ns = inode->mtime_ns = inode->ctime_ns =
		MAX(volume->snapshots_changed_ns, volume->created_ns);
	return true;
}

bool inode_get_in_snapshot(struct task *task, const struct snapshot *snapshot, uint64_t number,
			   struct inode *inode)
{
	*inode = (struct inode){ .id = { snapshot->id, number },
				 .view = snapshot->view,
				 .home = snapshot->volume };
	return get(task, inode);
}

bool inode_get_beside(struct task *task, const struct inode *known, uint64_t number,
		      struct inode *inode)
{
	*inode = (struct inode){
		.id = { known->id.volume, number },
		.view = known->view,
		.home = known->home,
		.least_change = known->least_change,
		.anchor = known->anchor,
		.under_quota = known->under_quota,
		.in_replica = known->in_replica,
	};
	return get(task, inode);
}

void inode_load_beside(struct task *task, const struct inode *known, uint64_t number,
		       struct inode *inode)
{
	INVARIANT(inode_get_beside(task, known, number, inode));
}

bool inode_find(struct task *task, struct file_id id, struct inode *inode)
{
	struct volume volume;
	struct snapshot snapshot;
	if (is_snapshot_id(id.volume) && snapshot_get(task, id.volume, &snapshot))
		return inode_get_in_snapshot(task, &snapshot, id.inode, inode);
	if (volume_get(task, id.volume, &volume))
		return inode_get(task, &volume, id.inode, inode);
	*inode = (struct inode){ .id = id };
	return retired_get(task, id.volume, &inode->view) && get(task, inode);
}

void inode_delete(struct task *task, const struct inode *inode)
{
	INVARIANT(inode->links == 0 && inode->segment_count == 0 && inode->xattr_count == 0);
	if (inode->under_quota)
		usage_note_change(task, inode, (struct usage){ 0 });
	inode_row_delete(task, inode, KEY(TABLE_INODE, inode->id.inode));
}

uint64_t inode_number_floor(const struct task *task, const struct volume *volume)
{
	return counter_floor(task->core, COUNTER_INODE) + LAST_RESERVED_INODE + volume->inode_base;
}

void inode_init(struct task *task, const struct volume *volume, enum inode_type type,
		struct inode *inode)
{
	*inode = place_in(volume, counter_next(task, COUNTER_INODE) + LAST_RESERVED_INODE +
					  volume->inode_base);
	inode->type = type;
	inode->atime_ns = inode->birth_ns = task->now_ns;
	inode->segment_bytes = type == INODE_FILE ? volume->segment_bytes : 0;
	inode_mark_modified(task, inode);
}

void inode_mark_changed(struct task *task, struct inode *inode)
{
	inode->change = counter_next(task, COUNTER_SERIAL);
	inode->ctime_ns = task->now_ns;
	inode->has_create_verifier = false;
}

void inode_mark_modified(struct task *task, struct inode *inode)
{
	inode_mark_changed(task, inode);
	inode->mtime_ns = task->now_ns;
	inode->revision = inode->change;
}

bool inode_row_get(struct task *task, const struct inode *inode, struct slice key,
		   struct reader *row)
{
	struct versioned_row found;
	if (!versioned_get(task->txn, inode->view, key, &found))
		return false;
	*row = row_open(found.value);
	return true;
}

void inode_row_put(struct task *task, const struct inode *inode, struct slice key)
{
	INVARIANT(!inode_is_read_only(inode));
	versioned_put(task->txn, inode->view.branch, key, row_built(task));
}

bool inode_row_delete(struct task *task, const struct inode *inode, struct slice key)
{
	INVARIANT(!inode_is_read_only(inode));
	return versioned_delete(task->txn, inode->view.branch, key);
}

bool inode_row_first(struct task *task, const struct inode *inode, struct slice prefix,
		     struct slice from, struct versioned_row *row)
{
	struct versioned_cursor *cursor = versioned_scan(task->txn, inode->view, prefix, from);
	bool found = versioned_next(cursor, row);
	versioned_close(cursor);
	return found;
}
