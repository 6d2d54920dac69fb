/* SETATTR's side of io.h. */
#include "mds/fs/quota.h"
#include "mds/ops/freeze.h"
#include "mds/ops/io.h"
#include "mds/ops/recall.h"
#include "mds/ops/sizes.h"
#include "mds/ops/unshare.h"
#include "mds/ops/versions.h"

/* With every layout there withdrawn, the new size commits together with the jobs that cut or
 * extend the data files. Nothing is granted on them until those end, so cut bytes never return. */
static pt_err resize(struct task *task, struct inode *inode, uint64_t size)
{
	uint64_t kept = MIN(inode->size, size);
	struct blob last;
	if (segment_get(task, inode, kept, &last) && last.offset < kept) {
		if (last.flags & BLOB_FAILING)
			return PT_ERR_IO;
		TRY(segment_unshare(task, inode, &last));
		blob_want_length(task, &last, MIN(size, last.end));
		blob_put(task, &last);
	}
	inode->size = size;
	inode_mark_modified(task, inode);
	file_cut(task, inode, kept);
	version_end_rewrite(task, inode);
	return PT_OK;
}

static pt_err prepare_resize(struct request *request, struct inode *inode, uint64_t size)
{
	TRY(request_claim(request, inode->id, 0, UINT64_MAX, false));
	TRY(freeze_admit(request, inode->id, INTENT_CHANGE));
	TRY(version_keep_first(&request->task, inode));
	return layouts_withdraw(request, inode,
				segment_around(inode, MIN(inode->size, size)).start);
}

/* A given mtime must stand when the blobs settle, so all writes so far have to be seen now. */
static pt_err prepare_mtime(struct request *request, const struct inode *inode)
{
	if (!request->claim.queue &&
	    blobs_count_active(&request->task, inode->id).blobs <= REFRESH_MAX_BLOBS)
		return PT_OK;
	TRY(request_claim(request, inode->id, 0, UINT64_MAX, false));
	return layouts_withdraw(request, inode, 0);
}

pt_err file_set_attributes(struct request *request, const struct rpc_cred *cred,
			   struct inode *inode, const struct attribute_change *change)
{
	struct task *task = &request->task;
	TRY(attributes_check(cred, inode, change));
	if (change->has_size && inode->type != INODE_FILE)
		return inode->type == INODE_DIRECTORY ? PT_ERR_IS_DIR : PT_ERR_INVALID;
	if (change->has_size && change->size > FILE_MAX_BYTES)
		return PT_ERR_TOO_BIG;
	if (change->has_size || change->mtime != TIME_KEEP)
		TRY(sizes_refresh(request, inode));
	if (change->mtime == TIME_GIVEN && inode->segment_count)
		TRY(prepare_mtime(request, inode));
	if (change->has_size && change->size != inode->size) {
		TRY(quota_check_growth(task, inode, change->size, 0));
		TRY(prepare_resize(request, inode, change->size));
		TRY(resize(task, inode, change->size));
		inode->mode &= ~access_bits_cleared_by_write(cred, inode);
	}
	attributes_apply(task, cred, inode, change);
	inode_put(task, inode);
	return PT_OK;
}
