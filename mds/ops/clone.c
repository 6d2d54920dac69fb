#include "mds/ops/clone.h"

#include "mds/fs/quota.h"
#include "mds/ops/freeze.h"
#include "mds/ops/recall.h"
#include "mds/ops/sizes.h"
#include "mds/ops/versions.h"

/* A clone of no more than this is one commit. */
#define SEGMENTS_PER_STEP 1024

static bool can_share(const struct inode *source, const struct inode *target, struct range range)
{
	uint64_t unit = source->segment_bytes;
	return range.start <= range.end && range.end <= source->size && range.start % unit == 0 &&
	       (range.end % unit == 0 ||
		(range.end == source->size && target->size <= range.end)) &&
	       (target->segment_bytes == unit || target->size == 0);
}

static bool next_before(struct task *task, const struct inode *inode, struct range range,
			struct blob *blob)
{
	return range.start < range.end && segment_next(task, inode, range.start, blob) &&
	       blob->offset < range.end;
}

/* Returns whether it is finished. */
static bool share_some(struct request *request, const struct inode *source, struct inode *target,
		       struct range range)
{
	struct task *task = &request->task;
	uint64_t *done = &request->clone.done;
	/* Empty blobs past the target's end would stand behind one that is not at full length. */
	uint64_t cleared_end = range.end >= target->size ? UINT64_MAX : range.end;
	for (size_t count = 0; count < SEGMENTS_PER_STEP; count++) {
		struct blob given, replaced;
		bool gives = next_before(task, source, (struct range){ *done, range.end }, &given);
		if (next_before(task, target,
				(struct range){ *done, gives ? given.end : cleared_end },
				&replaced)) {
			segment_remove(task, target, &replaced);
			*done = replaced.end;
			if (!gives || replaced.offset < given.offset)
				continue;
			blob_load(task, given.id, &given); /* It may be the one just removed. */
		} else if (!gives) {
			return true;
		}
		segment_add(task, target, &given);
		*done = given.end;
	}
	return false;
}

static pt_err prepare_target(struct request *request, const struct rpc_cred *cred,
			     const struct inode *source, struct inode *target, uint64_t start)
{
	struct task *task = &request->task;
	TRY(freeze_admit(request, target->id, INTENT_CHANGE));
	TRY(version_keep_first(task, target));
	TRY(layouts_withdraw(request, target, target->size ? start : 0));
	if (target->segment_bytes != source->segment_bytes) {
		if (target->segment_count) {
			file_cut(task, target, 0);
			return task_yield(task);
		}
		target->segment_bytes = source->segment_bytes;
		inode_put(task, target);
	}
	if (target->size >= start)
		return PT_OK;
	TRY(file_set_attributes(request, cred, target,
				&(struct attribute_change){ .has_size = true, .size = start }));
	return task_yield(task);
}

/* It supposes that each of the source's segments fills a hole. */
static pt_err check_quota(struct task *task, const struct inode *source, const struct inode *target,
			  struct range range)
{
	struct inode receiver = *target;
	uint64_t unit = receiver.segment_bytes = source->segment_bytes;
	return quota_check_growth(
		task, &receiver, range.end,
		MIN(source->segment_count, (range.end - range.start + unit - 1) / unit));
}

pt_err file_clone(struct request *request, const struct rpc_cred *cred, const struct inode *source,
		  struct inode *target, struct range range)
{
	struct task *task = &request->task;
	if (file_id_equal(source->id, target->id))
		return PT_ERR_INVALID;
	if (source->in_replica) /* It could become another file between two steps. */
		return PT_ERR_CROSS_VOLUME;
	if (!inode_is_read_only(source)) {
		TRY(request_claim_both(request, target->id, source->id));
		TRY(file_settle(request->mds, task, source, &request->settle_by_ms));
	}
	TRY(request_claim(request, target->id, 0, UINT64_MAX, false));
	TRY(sizes_refresh(request, target));
	if (range.end == UINT64_MAX)
		range.end = source->size;
	if (range.start == range.end && range.end <= source->size)
		return PT_OK;
	if (!can_share(source, target, range))
		return PT_ERR_INVALID;
	if (!request->clone.done)
		TRY(check_quota(task, source, target, range));
	TRY(prepare_target(request, cred, source, target, range.start));
	if (!request->clone.done || request->clone.branch != target->view.branch)
		request->clone.done = range.start;
	request->clone.branch = target->view.branch;

	bool finished = share_some(request, source, target, range);
	target->size =
		MAX(target->size, finished ? range.end : MIN(request->clone.done, range.end));
	target->mode &= ~access_bits_cleared_by_write(cred, target);
	inode_mark_modified(task, target);
	inode_put(task, target);
	return finished ? PT_OK : task_yield(task);
}
