#include "mds/ops/io.h"

#include "mds/fs/quota.h"
#include "mds/ops/assess.h"
#include "mds/ops/cold.h"
#include "mds/ops/grant.h"
#include "mds/ops/sizes.h"

static size_t within_segment(const struct inode *inode, uint64_t offset, size_t length)
{
	return MIN(MIN(length, IO_MAX_BYTES), segment_around(inode, offset).end - offset);
}

static pt_err read_copies(struct request *request, struct blob *blob, uint64_t offset,
			  size_t length, struct slice *data)
{
	pt_err outcome = PT_ERR_IO;
	uint64_t durable_end = MIN(request->length_at_read, offset + length);
	for (size_t i = 0; i < blob_ok_copies(blob); i++) {
		const struct engine_result *result = request_call(
			request, blob, i,
			&(struct engine_request){
				.op = ENGINE_READ,
				.ids = fleet_reader_ids(request->mds->fleet, blob->copies[i].ids),
				.offset = offset,
				.length = length,
			});
		if (!result)
			return PT_WAIT;
		/* A data file that is shorter than it was made has lost bytes. They are not zeros.
		 */
		if (result->err == PT_OK && offset + result->data.len >= durable_end) {
			*data = slice_of(result->data.data, MIN(result->data.len, length));
			return PT_OK;
		}
		/* A late fence has changed its ids, or somebody has changed an imported file. */
		if (result->err == PT_ERR_ACCESS ||
		    (result->err == PT_ERR_STALE && blob->copies[i].foreign)) {
			blob_revoke(&request->task, blob);
			return task_wait_for(&request->task, file_topic(blob->file));
		}
		if (failure_may_pass(result->err))
			outcome = PT_ERR_UNREACHABLE;
	}
	if (!blob_has_heir(blob))
		return outcome;
	blob_revoke(&request->task, blob); /* Lets an unverified copy take over. */
	return task_wait_for(&request->task, file_topic(blob->file));
}

pt_err file_read(struct request *request, struct inode *inode, uint64_t offset, size_t length,
		 struct read_result *result)
{
	struct task *task = &request->task;
	struct blob blob;
	*result = (struct read_result){ 0 };
	TRY(sizes_refresh(request, inode));
	if (offset >= inode->size || length == 0) {
		result->at_end = offset >= inode->size;
		return PT_OK;
	}
	bool is_hole = !segment_get(task, inode, offset, &blob);
	if (!is_hole && (blob.flags & (BLOB_FENCING | BLOB_RESIZING)))
		return blob_wait(task, &blob);
	/* If it cannot be staged, the store itself is read. */
	if (!is_hole && !calls_has(&request->calls, blob_call_tag(&blob, 0, ENGINE_READ)) &&
	    blob_stage(request, &blob) == PT_WAIT)
		return PT_WAIT;
	/* Bytes that the file gains while the call is out are not in its result. */
	if (is_hole || !calls_has(&request->calls, blob_call_tag(&blob, 0, ENGINE_READ))) {
		request->size_at_read = inode->size;
		request->length_at_read = is_hole ? 0 : blob.length;
	}
	length = within_segment(inode, offset, MIN(length, request->size_at_read - offset));
	if (!is_hole)
		TRY(read_copies(request, &blob, offset, length, &result->data));
	if (!is_hole)
		blob_note_use(task, inode, &blob);
	result->zeros = length - result->data.len;
	result->at_end = offset + length == request->size_at_read;
	request->mds->bytes_read += length;
	return PT_OK;
}

/* A write that failed, or whose outcome we do not know, may yet land after a later one. */
static void revoke_unfinished_write(struct request *request)
{
	if (request->writing.inode)
		own_layout_end(&request->task, request->writing, END_REVOKED);
	request->writing = (struct file_id){ 0 };
}

static pt_err write_copies(struct request *request, const struct blob *blob, uint64_t offset,
			   struct slice data, int64_t *mtime_ns)
{
	pt_err outcome = PT_OK;
	request->writing = blob->file;
	for (size_t i = 0; i < blob_current_copies(blob); i++) {
		const struct engine_result *result =
			request_call(request, blob, i,
				     &(struct engine_request){
					     .op = ENGINE_WRITE,
					     .ids = blob->copies[i].ids,
					     .offset = offset,
					     .data = data,
					     .stable = true,
				     });
		if (!result)
			outcome = PT_WAIT;
		else if (outcome == PT_OK)
			outcome = result->err;
		if (result && result->err == PT_ERR_NO_SPACE)
			fleet_note_full(request->mds->fleet, blob->copies[i].server);
		if (result && i == 0)
			*mtime_ns = result->stat.mtime_ns;
	}
	if (outcome == PT_OK)
		request->writing = (struct file_id){ 0 };
	return outcome;
}

/* Linux returns no layout while a write under it is out, so a relayed one must not queue behind
 * whoever waits for a recall. */
static pt_err claim_for_write(struct request *request, const struct inode *inode,
			      struct range range, bool relayed)
{
	pt_err err = request_claim(request, inode->id, range.start, range.end, false);
	return err == PT_WAIT && relayed && file_use_get(&request->task, inode->id).recalled
		       ? PT_ERR_ACCESS
		       : err;
}

/* It comes either from `cred`, or with `pass`. */
static pt_err write_through(struct request *request, const struct rpc_cred *cred,
			    const struct relay_pass *pass, struct inode *inode, uint64_t offset,
			    struct slice data, size_t *written)
{
	struct task *task = &request->task;
	struct blob blob;
	*written = 0;
	if (offset > FILE_MAX_BYTES || data.len > FILE_MAX_BYTES - offset)
		return PT_ERR_TOO_BIG;
	if (data.len == 0)
		return PT_OK;
	data.len = within_segment(inode, offset, data.len);
	TRY(claim_for_write(request, inode, (struct range){ offset, offset + data.len }, pass));
	if (!segment_get(task, inode, offset, &blob) ||
	    !calls_has(&request->calls, blob_call_tag(&blob, 0, ENGINE_WRITE))) {
		/* Either nothing was sent, or a fence has come between and it is sent again. */
		request->writing = (struct file_id){ 0 };
		if (!pass) /* That is under a layout, which had room. */
			TRY(quota_check_write(task, inode, offset, offset + data.len));
		TRY(pass ? blob_take_for_relay(request, inode, offset, pass, &blob)
			 : blob_take_for_writing(request, inode, offset, &blob));
	}
	int64_t mtime_ns = 0;
	pt_err err = write_copies(request, &blob, offset, data, &mtime_ns);
	bool has_mirror = blob_current_copies(&blob) > 1;
	if ((err == PT_ERR_NO_SPACE && !has_mirror && !blob.deferred) || err == PT_ERR_TOO_BIG ||
	    err == PT_WAIT)
		return err;
	if (err != PT_OK) {
		/* The fence either finds the copies well again, or leaves the bad one behind. */
		bool hopeless = !failure_may_pass(err) && err != PT_ERR_NO_SPACE &&
				!(has_mirror && err == PT_ERR_STALE);
		revoke_unfinished_write(request);
		task_keep(task);
		return hopeless ? PT_ERR_IO : task_wait_for(task, file_topic(inode->id));
	}

	blob.seen_mtime_ns = MAX(blob.seen_mtime_ns, mtime_ns);
	blob_put(task, &blob);
	inode->size = MAX(inode->size, offset + data.len);
	if (cred)
		inode->mode &= ~access_bits_cleared_by_write(cred, inode);
	inode_mark_modified(task, inode);
	inode_put(task, inode);
	request->mds->bytes_written += data.len;
	request->mds->bytes_relayed += pass ? data.len : 0;
	*written = data.len;
	return PT_OK;
}

pt_err file_write(struct request *request, const struct rpc_cred *cred, struct inode *inode,
		  uint64_t offset, struct slice data, size_t *written)
{
	return write_through(request, cred, NULL, inode, offset, data, written);
}

pt_err file_relay_write(struct request *request, const struct relay_pass *pass, struct inode *inode,
			uint64_t offset, struct slice data, size_t *written)
{
	return write_through(request, NULL, pass, inode, offset, data, written);
}

void request_end_operation(struct request *request)
{
	revoke_unfinished_write(request);
	calls_clear(&request->calls);
	request_unclaim(request);
	request->compare_by_ms = 0;
	request->punch.done = request->clone.done = 0;
}

static pt_err end_own_layout(struct job *job)
{
	struct file_id file = { job->subject.first, job->subject.second };
	if (file_is_claimed(job->context, file))
		job_add(&job->task, JOB_END_OWN_LAYOUT, job->subject, OWN_LAYOUT_MS);
	else
		own_layout_end(&job->task, file, END_CLEAN);
	return PT_OK;
}

const struct job_class end_own_layout_job = {
	.name = "end own layout",
	.size = sizeof(struct job),
	.max_running = 64,
	.max_delay_ms = 10000,
	.step = end_own_layout,
};
