#include "mds/ops/sparse.h"

#include "mds/fs/quota.h"
#include "mds/ops/freeze.h"
#include "mds/ops/recall.h"
#include "mds/ops/sizes.h"
#include "mds/ops/versions.h"

#define SEEK_MAX_SEGMENTS 1024
#define DROPS_PER_STEP 64

static uint64_t next_hole(struct task *task, const struct inode *inode, uint64_t offset)
{
	struct blob blob;
	for (size_t seen = 0; seen < SEEK_MAX_SEGMENTS && offset < inode->size; seen++) {
		if (!segment_get(task, inode, offset, &blob))
			return offset;
		offset = blob.end;
	}
	return inode->size; /* Calling a hole data is always true enough. */
}

pt_err file_seek(struct request *request, struct inode *inode, bool data, uint64_t *offset)
{
	struct blob blob;
	TRY(sizes_refresh(request, inode));
	if (*offset >= inode->size)
		return PT_ERR_NOT_FOUND;
	if (!data) {
		*offset = next_hole(&request->task, inode, *offset);
		return PT_OK;
	}
	if (!segment_next(&request->task, inode, *offset, &blob) || blob.offset >= inode->size)
		return PT_ERR_NOT_FOUND;
	*offset = MAX(*offset, blob.offset);
	return PT_OK;
}

pt_err file_allocate(struct request *request, const struct rpc_cred *cred, struct inode *inode,
		     uint64_t size)
{
	TRY(sizes_refresh(request, inode));
	if (size <= inode->size)
		return PT_OK;
	if (size <= FILE_MAX_BYTES)
		TRY(quota_check(&request->task, inode,
				(struct usage){ .bytes = size - inode->size }));
	if (size <= FILE_MAX_BYTES && fleet_lacks_room(request->mds->fleet, size - inode->size))
		return PT_ERR_NO_SPACE;
	return file_set_attributes(request, cred, inode,
				   &(struct attribute_change){ .has_size = true, .size = size });
}

static bool is_within(const struct inode *inode, const struct blob *blob, struct range range)
{
	return range.start <= blob->offset && MIN(blob->end, inode->size) <= range.end;
}

/* Finds the next blob with bytes of the file in the range. */
static bool next_blob(struct task *task, const struct inode *inode, struct range range,
		      struct blob *blob)
{
	uint64_t end = MIN(range.end, inode->size);
	return range.start < end && segment_next(task, inode, range.start, blob) &&
	       blob->offset < end;
}

static pt_err drop_segments(struct request *request, const struct rpc_cred *cred,
			    struct inode *inode, struct range *left, struct blob *blob)
{
	struct task *task = &request->task;
	TRY(request_claim(request, inode->id, 0, UINT64_MAX, false));
	TRY(freeze_admit(request, inode->id, INTENT_CHANGE));
	TRY(version_keep_first(task, inode));
	TRY(layouts_withdraw(request, inode, blob->offset));
	size_t dropped = 0;
	do {
		segment_remove(task, inode, blob);
		left->start = blob->end;
	} while (++dropped < DROPS_PER_STEP && next_blob(task, inode, *left, blob) &&
		 is_within(inode, blob, *left));
	inode->mode &= ~access_bits_cleared_by_write(cred, inode);
	inode_mark_modified(task, inode);
	inode_put(task, inode);
	return PT_OK;
}

static pt_err write_zeros(struct request *request, const struct rpc_cred *cred, struct inode *inode,
			  struct range *left)
{
	static uint8_t zeros[IO_MAX_BYTES]; /* Never written; a const one would be in the binary. */
	size_t written;
	TRY(file_write(request, cred, inode, left->start,
		       slice_of(zeros, request->punch.chunk_bytes), &written));
	left->start += written;
	return PT_OK;
}

pt_err file_punch(struct request *request, const struct rpc_cred *cred, struct inode *inode,
		  struct range range)
{
	struct range left = { MAX(range.start, request->punch.done), range.end };
	struct blob blob;
	/* Until the chunk is sent, and so claimed, the file may still shrink under it. */
	if (!request->writing.inode) {
		TRY(sizes_refresh(request, inode));
		if (!next_blob(&request->task, inode, left, &blob))
			return PT_OK;
		left.start = request->punch.done = MAX(left.start, blob.offset);
		request->punch.chunk_bytes =
			MIN(MIN(left.end, inode->size) - left.start, IO_MAX_BYTES);
	}
	if (!request->writing.inode && is_within(inode, &blob, left))
		TRY(drop_segments(request, cred, inode, &left, &blob));
	else
		TRY(write_zeros(request, cred, inode, &left));
	calls_clear(&request->calls);
	request->punch.done = left.start;
	return task_yield(&request->task);
}
