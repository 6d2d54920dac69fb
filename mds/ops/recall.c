#include "mds/ops/recall.h"

#include <inttypes.h>

#include "common/log.h"
#include "mds/core/events.h"
#include "mds/fs/handle.h"
#include "mds/fs/path.h"
#include "mds/fs/segment.h"
#include "mds/ops/crossing.h"
#include "mds/state/callback.h"
#include "mds/state/wire.h"

#define RECALLS_PER_STEP 8192
#define BLOBS_PER_STEP 256
/* Less than a freeze waits. */
#define MAX_REVOKING_MS 10000
#define RESEND_MS 25
/* All of a frozen volume's writers wait for the slowest, and a client takes one recall at a time.
 */
#define FROZEN_RECALL_MS 400
#define FIRST_REMINDER_MS 100

static void layout_forget(struct task *task, const struct state *layout)
{
	struct client client;
	if (layout->unfenceable && client_get(task, layout->client, &client)) {
		client.flags |= CLIENT_LAYOUT_REVOKED;
		client_put(task, &client);
	}
	state_delete(task, layout);
	if (layout->client != WRITER_SELF && !range_is_empty(layout->writable))
		crossing_note_interruption(task, layout, layout->writable.end);
}

void layout_end(struct task *task, const struct state *layout, enum layout_end end)
{
	layout_forget(task, layout);
	file_fence(task, layout->file,
		   end == END_REVOKED ? range_hull(layout->readable, layout->writable)
				      : layout->writable,
		   end);
}

bool layout_return(struct task *task, struct state *layout, struct range range, bool read,
		   bool write, bool had_errors)
{
	/* Linux cancels its writes in flight when it is recalled, and they may yet land. */
	enum layout_end end = layout->recalled ? END_REVOKED
			      : had_errors     ? END_DOUBTFUL
					       : END_CLEAN;
	struct range written = layout->writable;
	if (read)
		layout->readable = range_without(layout->readable, range);
	if (write)
		layout->writable = range_without(layout->writable, range);
	bool remains = !range_is_empty(layout->readable) || !range_is_empty(layout->writable);
	state_advance(layout);
	if (remains)
		state_put(task, layout);
	else
		state_delete(task, layout);
	if (write && end != END_CLEAN && !range_is_empty(written))
		crossing_note_interruption(task, layout, written.end);
	if (write)
		file_fence(task, layout->file, written, end);
	return remains;
}

static void mark_recalled(struct task *task, struct state *layout)
{
	if (!layout->recalled)
		state_advance(layout);
	layout->recalled = true;
	state_put(task, layout);
	job_add(task, JOB_RECALL,
		(struct job_subject){ layout->file.volume, layout->file.inode, layout->client }, 0);
}

void layout_recall(struct task *task, struct state *layout)
{
	if (layout->recalled)
		return;
	mark_recalled(task, layout);
	core_notify(task->core, file_topic(layout->file));
}

static bool recall(struct task *task, struct file_id file, struct range read, struct range written,
		   bool unfenceable)
{
	struct state_cursor cursor = states_scan(task, file, STATE_LAYOUT, ANY_CLIENT);
	struct state layout;
	bool any = false;
	size_t sent = 0;
	while (sent < RECALLS_PER_STEP && states_next(&cursor, &layout)) {
		if (layout.client == WRITER_SELF || !(ranges_overlap(layout.readable, read) ||
						      ranges_overlap(layout.writable, written)))
			continue;
		any = true;
		if (layout.recalled && (layout.unfenceable || !unfenceable))
			continue;
		layout.unfenceable = unfenceable;
		mark_recalled(task, &layout);
		sent++;
	}
	states_close(&cursor);
	if (sent) /* Else two waiters would wake each other for ever. */
		core_notify(task->core, file_topic(file));
	return any;
}

bool layouts_recall(struct task *task, struct file_id file, struct range range, bool unfenceable)
{
	return recall(task, file, range, range, unfenceable);
}

bool layouts_recall_readers(struct task *task, struct file_id file, struct range range,
			    bool unfenceable)
{
	return recall(task, file, range, (struct range){ 0 }, unfenceable);
}

bool layouts_recall_writers(struct task *task, struct file_id file)
{
	return recall(task, file, (struct range){ 0 }, RANGE_ALL, false);
}

void writers_stop(const struct mds *mds, struct task *task, struct file_id file)
{
	/* A fence could come between the copies of a write that is under way. */
	own_layout_end(task, file, file_is_being_written(mds, file) ? END_REVOKED : END_CLEAN);
	layouts_recall_writers(task, file);
}

bool layout_is_from_earlier_leader(const struct task *task, const struct state *layout)
{
	return layout->term != replica_term(core_replica(task->core));
}

void own_layout_end(struct task *task, struct file_id file, enum layout_end end)
{
	struct state layout;
	if (state_get_layout(task, file, WRITER_SELF, &layout))
		layout_end(task, &layout,
			   layout_is_from_earlier_leader(task, &layout) ? END_REVOKED : end);
}

static bool has_active_blob_from(struct task *task, struct file_id file, uint64_t offset)
{
	uint64_t highest;
	struct blob blob;
	if (blobs_list_active(task, file, BLOB_ACTIVE, &highest, 1) == 0)
		return false;
	blob_load(task, highest, &blob);
	return blob.end > offset;
}

pt_err layouts_withdraw(struct request *request, const struct inode *inode, uint64_t offset)
{
	struct task *task = &request->task;
	own_layout_end(task, inode->id, END_CLEAN);
	if (file_use_get(task, inode->id).recalled ||
	    layouts_recall(task, inode->id, (struct range){ offset, UINT64_MAX }, false) ||
	    file_has_upkeep(task, inode) || has_active_blob_from(task, inode->id, offset))
		return task_wait_for(task, file_topic(inode->id));
	return PT_OK;
}

struct recall_job {
	struct job job;
	struct callback callback;
	uint64_t layout_id;
	uint64_t deadline_ms, resend_ms, pause_ms;
	bool revoking;
	uint64_t fenced_until; /* An offset. */
};

static pt_err send_recall(struct recall_job *recall, const struct state *layout)
{
	struct mds *mds = recall->job.context;
	struct handle handle = handle_encode(layout->file, 0);
	CB_LAYOUTRECALL4args args = {
		.clora_type = LAYOUT4_FLEX_FILES,
		.clora_iomode = LAYOUTIOMODE4_ANY,
		.clora_changed = true,
		.clora_recall.lor_recalltype = LAYOUTRECALL4_FILE,
		.clora_recall.layoutrecall4_u.lor_layout = {
			.lor_fh = { HANDLE_BYTES, (char *)handle.bytes },
			.lor_length = UINT64_MAX,
			.lor_stateid = stateid_of(layout),
		},
	};
	struct callback_operation operation = { OP_CB_LAYOUTRECALL, XDR_CODEC(CB_LAYOUTRECALL4args),
						&args };
	return callback_run(&recall->callback, mds->presence, &recall->job.task, layout->client,
			    &operation);
}

/* Notes in `layout` if its holder is left with a copy to read. */
static pt_err await_reader_fenced(struct recall_job *recall, struct state *layout)
{
	struct task *task = &recall->job.task;
	struct inode inode;
	struct blob blob;
	if (range_is_empty(layout->readable) || !inode_find(task, layout->file, &inode))
		return PT_OK;
	if (file_has_upkeep(task, &inode))
		return task_wait_for(task, file_topic(layout->file));
	for (size_t done = 0; recall->fenced_until < layout->readable.end &&
			      segment_next(task, &inode, recall->fenced_until, &blob) &&
			      blob.offset < layout->readable.end;
	     done++) {
		if (done == BLOBS_PER_STEP)
			return task_yield(task);
		if ((blob.flags & BLOB_FENCING) && !(blob.flags & BLOB_FAILING))
			return blob_wait(task, &blob);
		if (!layout->unfenceable && blob_has_left_copies(&blob)) {
			layout->unfenceable = true;
			state_put(task, layout);
		}
		recall->fenced_until = blob.end;
	}
	return PT_OK;
}

/* The layout stands, and holds up whoever wants it gone, until its reader is fenced. They could not
 * tell from the file's active blobs, as a shared blob is listed under one file only. */
static pt_err revoke_layout(struct recall_job *recall, struct state *layout, uint64_t now_ms)
{
	struct task *task = &recall->job.task;
	uint64_t give_up_ms = recall->deadline_ms + MAX_REVOKING_MS;
	if (!recall->revoking) {
		log_info("client %" PRIu64
			 " did not return a layout in time, and is fenced from it",
			 layout->client);
		char path[PATH_MAX];
		path_of_file(task, layout->file, path);
		event_add(task, EVENT_LAYOUT_REVOKED,
			  "client %" PRIu64 " did not return its layout of %s in time",
			  layout->client, path);
		file_fence(task, layout->file, range_hull(layout->readable, layout->writable),
			   END_REVOKED);
		recall->revoking = true;
		recall->fenced_until = layout->readable.start;
	}
	if (await_reader_fenced(recall, layout) == PT_WAIT) {
		if (now_ms < give_up_ms)
			return task_sleep(task, give_up_ms - now_ms);
		layout->unfenceable = true;
	}
	layout_forget(task, layout);
	return PT_OK;
}

static pt_err run_recall(struct job *job)
{
	struct recall_job *recall = CONTAINER_OF(job, struct recall_job, job);
	struct mds *mds = job->context;
	struct task *task = &job->task;
	struct file_id file = { job->subject.first, job->subject.second };
	struct state layout;
	uint64_t now_ms = env_now_ms(core_env(task->core));
	if (!state_get_layout(task, file, job->subject.third, &layout) || !layout.recalled)
		return PT_OK;
	if (recall->layout_id != layout.id) {
		callback_release(&recall->callback);
		recall->layout_id = layout.id;
		recall->deadline_ms = now_ms + mds->recall_ms;
		recall->resend_ms = now_ms;
		recall->pause_ms = RESEND_MS;
		recall->revoking = false;
	}
	if (map_get(&mds->freezes, MAP_KEY(file.volume)))
		recall->deadline_ms = MIN(recall->deadline_ms, now_ms + FROZEN_RECALL_MS);
	if (now_ms >= recall->deadline_ms)
		return revoke_layout(recall, &layout, now_ms);

	task_wait_for(task, file_topic(file));
	pt_err err = now_ms >= recall->resend_ms ? send_recall(recall, &layout) : PT_WAIT;
	if (err == PT_OK && recall->callback.status == NFS4ERR_NOMATCHING_LAYOUT) {
		/* The grant may be on its way to the client still. */
		layout_end(task, &layout, END_REVOKED);
		return PT_OK;
	}
	if (err != PT_WAIT) {
		/* Linux can accept a recall and then forget the layout without returning it. It
		 * says so only when it is asked again. */
		if (err == PT_OK && recall->callback.status == NFS4_OK)
			recall->pause_ms = MAX(2 * recall->pause_ms, FIRST_REMINDER_MS);
		recall->resend_ms = MIN(now_ms + recall->pause_ms, recall->deadline_ms);
	}
	uint64_t wake_ms = recall->resend_ms > now_ms ? MIN(recall->resend_ms, recall->deadline_ms)
						      : recall->deadline_ms;
	return task_sleep(task, wake_ms - now_ms);
}

static void release_recall(struct job *job)
{
	callback_release(&CONTAINER_OF(job, struct recall_job, job)->callback);
}

const struct job_class recall_job = {
	.name = "recall layout",
	.size = sizeof(struct recall_job),
	.max_running = 4096,
	.max_delay_ms = 1000,
	.step = run_recall,
	.release = release_recall,
};
