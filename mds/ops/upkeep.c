#include "mds/ops/upkeep.h"

#include "mds/core/row.h"
#include "mds/fs/objective.h"
#include "mds/fs/xattr.h"
#include "mds/ops/versions.h"
#include "mds/state/state.h"

#define SEGMENTS_PER_STEP 64
#define FENCE_KEY(file) KEY(TABLE_FILE_FENCE, (file).volume, (file).inode)

/* What is left to fence. */
struct fence {
	struct range range;
	enum layout_end end;
};

static bool fence_get(struct task *task, struct file_id file, struct fence *fence)
{
	struct reader row;
	*fence = (struct fence){ 0 };
	if (!row_get(task, FENCE_KEY(file), &row))
		return false;
	fence->range.start = read_varint(&row);
	fence->range.end = read_varint(&row);
	fence->end = row_read_count(&row, END_REVOKED);
	row_close(&row, "file fence");
	return true;
}

static void continue_later(struct task *task, struct file_id file)
{
	job_add(task, JOB_TEND_FILE,
		(struct job_subject){ .first = file.volume, .second = file.inode }, 0);
}

static void fence_blob(struct task *task, struct blob *blob, enum layout_end end)
{
	if (end == END_REVOKED)
		blob_revoke(task, blob);
	if (end == END_REVOKED || !(blob->flags & BLOB_UNSETTLED))
		return;
	if (end == END_DOUBTFUL)
		blob_doubt(blob);
	if (!layouts_write_in(task, blob->file, (struct range){ blob->offset, blob->end }))
		blob_want_fence(task, blob);
	blob_put(task, blob);
}

/* Returns whether it is finished. `stored` says whether the fence has a row. */
static bool fence_some(struct task *task, const struct inode *inode, struct fence fence,
		       bool stored)
{
	for (size_t done = 0; done < SEGMENTS_PER_STEP; done++) {
		struct blob blob;
		if (range_is_empty(fence.range) ||
		    !segment_next(task, inode, fence.range.start, &blob) ||
		    blob.offset >= fence.range.end) {
			if (stored)
				txn_delete(task->txn, FENCE_KEY(inode->id));
			core_notify(task->core, file_topic(inode->id));
			return true;
		}
		fence_blob(task, &blob, fence.end);
		fence.range.start = blob.end;
	}
	struct buf *row = row_begin(task);
	buf_put_varint(row, fence.range.start);
	buf_put_varint(row, fence.range.end);
	buf_put_varint(row, fence.end);
	row_put(task, FENCE_KEY(inode->id));
	return false;
}

void file_fence(struct task *task, struct file_id file, struct range range, enum layout_end end)
{
	struct inode inode;
	struct fence fence;
	if (range_is_empty(range) || !inode_find(task, file, &inode))
		return;
	bool stored = fence_get(task, file, &fence);
	fence = (struct fence){ range_hull(fence.range, range), MAX(fence.end, end) };
	if (!fence_some(task, &inode, fence, stored))
		continue_later(task, file);
}

static bool is_dead(struct task *task, const struct inode *inode)
{
	return inode->links == 0 && inode->role == ROLE_PLAIN &&
	       file_use_get(task, inode->id).opens == 0;
}

static void end_cut(struct task *task, struct inode *inode)
{
	core_notify(task->core, file_topic(inode->id));
	if (is_dead(task, inode)) {
		orphan_delete(task, inode);
		xattr_remove_all(task, inode);
		objective_delete(task, inode);
		inode_delete(task, inode);
		return;
	}
	if (inode->links || inode->role == ROLE_KEPT)
		orphan_delete(task, inode);
	else
		orphan_put(task, inode, (struct orphan){ .cutting = false });
	inode_put(task, inode);
}

/* Returns whether it is finished. */
static bool cut_some(struct task *task, struct inode *inode, uint64_t cut)
{
	for (size_t done = 0; done < SEGMENTS_PER_STEP; done++) {
		struct blob blob;
		if (!segment_next(task, inode, cut, &blob)) {
			end_cut(task, inode);
			return true;
		}
		if (blob.offset >= cut)
			segment_remove(task, inode, &blob);
		cut = blob.end;
	}
	orphan_put(task, inode, (struct orphan){ true, cut });
	inode_put(task, inode);
	return false;
}

void file_cut(struct task *task, struct inode *inode, uint64_t cut)
{
	struct orphan orphan;
	if (orphan_get(task, inode, &orphan) && orphan.cutting)
		cut = MIN(cut, orphan.cut);
	if (!cut_some(task, inode, cut))
		continue_later(task, inode->id);
}

void file_dispose(struct task *task, struct inode *inode)
{
	struct orphan orphan;
	struct state own;
	if (inode->links || inode->role != ROLE_PLAIN || inode->in_replica)
		return;
	if (!is_dead(task, inode)) {
		if (!orphan_get(task, inode, &orphan))
			orphan_put(task, inode, orphan);
		return;
	}
	if (version_keep_removed(task, inode)) {
		if (!orphan_get(task, inode, &orphan) || !orphan.cutting)
			orphan_delete(task, inode);
		return;
	}
	inode->parent = 0; /* So that what is left of it is never taken for a version. */
	/* Clients' layouts ended with their opens. Removing the data files fences ours. */
	if (state_get_layout(task, inode->id, WRITER_SELF, &own))
		state_delete(task, &own);
	file_cut(task, inode, 0);
}

bool file_has_upkeep(struct task *task, const struct inode *inode)
{
	struct fence fence;
	struct orphan orphan;
	return fence_get(task, inode->id, &fence) ||
	       (orphan_get(task, inode, &orphan) && orphan.cutting);
}

bool file_is_fencing(struct task *task, struct file_id file)
{
	struct fence fence;
	return fence_get(task, file, &fence) || blobs_count_active(task, file).fencing;
}

static pt_err tend_file(struct job *job)
{
	struct task *task = &job->task;
	struct file_id file = { job->subject.first, job->subject.second };
	struct inode inode;
	struct fence fence;
	struct orphan orphan;
	bool exists = inode_find(task, file, &inode);
	if (fence_get(task, file, &fence)) {
		if (!exists)
			txn_delete(task->txn, FENCE_KEY(file));
		else if (!fence_some(task, &inode, fence, true))
			return task_yield(task);
	}
	if (exists && orphan_get(task, &inode, &orphan) && orphan.cutting &&
	    !cut_some(task, &inode, orphan.cut))
		return task_yield(task);
	return PT_OK;
}

const struct job_class tend_file_job = {
	.name = "fence or cut file",
	.size = sizeof(struct job),
	.max_running = 64,
	.max_delay_ms = 1000,
	.step = tend_file,
};
