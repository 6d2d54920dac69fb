#include "mds/ops/settle.h"

#include <inttypes.h>

#include "common/log.h"
#include "mds/blobs/hold.h"
#include "mds/blobs/object.h"
#include "mds/blobs/pool.h"
#include "mds/core/events.h"
#include "mds/fs/path.h"
#include "mds/fs/segment.h"
#include "mds/ops/damage.h"
#include "mds/ops/foreign.h"
#include "mds/ops/mend.h"
#include "mds/ops/recall.h"
#include "mds/ops/sizes.h"

/* For a server that answers probes and yet fails these calls. */
#define MAX_ATTEMPTS_PER_COPY 12

/* An attempt uses fresh ids and sends each call once. They are granted only after its replies, so
 * a call of an abandoned attempt that arrives late installs ids that nobody holds. */
struct tend_job {
	struct calling_job base;
	bool begun, has_length;
	uint64_t generation;
	uint64_t length;
	struct engine_ids ids[BLOB_MAX_COPIES];
	struct calls object_calls;
	struct object_check {
		struct verification verification;
		bool is_over;
		pt_err err;
	} objects[BLOB_MAX_COPIES];
};

/* Rebuilt from the calls' results in each step. */
struct attempt {
	struct tend_job *tend;
	struct task *task;
	struct fleet *fleet;
	struct blob blob;
	bool fencing;
	size_t count, first; /* The current copies, and the first that has not failed. */
	struct {
		pt_err err;
		struct engine_stat fenced, last;
	} copies[BLOB_MAX_COPIES];
};

static bool call_copy(struct attempt *attempt, size_t i, enum engine_op op)
{
	const struct copy *copy = &attempt->blob.copies[i];
	struct engine_request request = {
		.op = op,
		.locator = copy->locator,
		.ids = attempt->tend->ids[i],
		.offset = attempt->tend->length,
	};
	const struct engine_result *result =
		calls_get(&attempt->tend->base.calls, attempt->fleet, attempt->task,
			  blob_call_tag(&attempt->blob, i, op), copy->server, &request);
	if (!result)
		return false;
	attempt->copies[i].err = result->err;
	attempt->copies[i].last = result->stat;
	return true;
}

static bool worth_waiting_for(const struct attempt *attempt, size_t i)
{
	struct server_health health = fleet_health(attempt->fleet, attempt->blob.copies[i].server);
	if (!failure_may_pass(attempt->copies[i].err))
		return false;
	if (!health.up)
		return !health.empty &&
		       health.down_ms < fleet_options(attempt->fleet)->stale_after_ms;
	return attempt->tend->base.job.failures < MAX_ATTEMPTS_PER_COPY;
}

/* Goes on without the copies that have failed, unless one may recover or none is left. Only a
 * fence may leave a copy behind. */
static pt_err choose_survivors(struct attempt *attempt)
{
	attempt->first = attempt->count;
	for (size_t i = attempt->count; i-- > 0;) {
		if (attempt->copies[i].err == PT_OK)
			attempt->first = i;
		else if (!attempt->fencing || worth_waiting_for(attempt, i))
			return attempt->copies[i].err;
	}
	return attempt->first < attempt->count ? PT_OK : attempt->copies[0].err;
}

/* No layout names an object, so there is nothing to fence, and a store that is slow or down holds
 * nobody up. But it is read back if it is under suspicion, or would replace all the others. */
static pt_err check_objects(struct attempt *attempt)
{
	const struct blob *blob = &attempt->blob;
	bool has_other = false, has_survivor = false;
	for (size_t i = 0; i < attempt->count; i++) {
		has_other |= !blob->copies[i].cold;
		has_survivor |= !blob->copies[i].cold && attempt->copies[i].err == PT_OK;
	}
	for (size_t i = 0; i < attempt->count; i++) {
		struct object_check *check = &attempt->tend->objects[i];
		if (!blob->copies[i].cold)
			continue;
		if (!check->is_over && (blob->suspect || (has_other && !has_survivor)))
			check->err = object_verify(&check->verification, NULL,
						   &attempt->tend->object_calls, attempt->fleet,
						   attempt->task, blob, &blob->copies[i]);
		if (check->err == PT_WAIT)
			return PT_WAIT;
		check->is_over = true;
		attempt->copies[i].err = check->err;
		attempt->copies[i].fenced.size = blob->length;
	}
	return PT_OK;
}

static pt_err fence_copies(struct attempt *attempt)
{
	const struct blob *blob = &attempt->blob;
	bool resizing = blob->flags & BLOB_RESIZING, answered = true;
	uint64_t least = resizing ? MIN(blob->length, blob->wanted_length) : blob->length;
	for (size_t i = 0; i < attempt->count; i++) {
		if (blob->copies[i].cold)
			continue;
		answered &= call_copy(attempt, i, ENGINE_FENCE);
		attempt->copies[i].fenced = attempt->copies[i].last;
		/* It has lost durable bytes, and extending it would turn them into zeros. */
		if (attempt->copies[i].err == PT_OK && attempt->copies[i].fenced.size < least)
			attempt->copies[i].err = PT_ERR_CORRUPT;
	}
	TRY(answered ? check_objects(attempt) : PT_WAIT);
	return choose_survivors(attempt);
}

static uint64_t choose_length(const struct attempt *attempt, const struct inode *inode)
{
	const struct blob *blob = &attempt->blob;
	if (blob->flags & BLOB_RESIZING)
		return blob->wanted_length;
	if (!(blob->flags & BLOB_UNSETTLED))
		return blob->length;
	/* The file can be longer than the data file, if the server lost unsynced writes. */
	uint64_t length =
		MIN(MAX(attempt->copies[attempt->first].fenced.size, inode->size), blob->end);
	return length > blob->offset ? MAX(length, blob->length) : blob->length;
}

static pt_err resize_copies(struct attempt *attempt)
{
	bool answered = true;
	for (size_t i = 0; i < attempt->count; i++)
		if (attempt->copies[i].err == PT_OK &&
		    (!attempt->fencing || attempt->copies[i].fenced.size != attempt->tend->length))
			answered &= call_copy(attempt, i, ENGINE_TRUNCATE);
	return answered ? choose_survivors(attempt) : PT_WAIT;
}

static void add_copy_event(struct attempt *attempt, enum event_kind kind, size_t i)
{
	const struct blob *blob = &attempt->blob;
	char path[PATH_MAX];
	struct server server;
	if (blob->copies[i].foreign && attempt->copies[i].err == PT_ERR_STALE) {
		foreign_report_change(attempt->task, blob, i);
		return;
	}
	INVARIANT(server_get(attempt->task, blob->copies[i].server, &server));
	path_of_file(attempt->task, blob->file, path);
	event_add(attempt->task, kind, "%s (%s): offset %" PRIu64 " of %s", server.name,
		  error_text(attempt->copies[i].err), blob->offset, path);
}

/* Returns whether a copy has become stale. */
static bool record_fence(struct attempt *attempt)
{
	struct blob *blob = &attempt->blob;
	bool any_stale = false;
	for (size_t i = 0; i < attempt->count; i++) {
		struct copy *copy = &blob->copies[i];
		copy->ids = attempt->tend->ids[i];
		if (attempt->copies[i].err != PT_OK) {
			log_warn("the copy of blob %" PRIu64 " on data server %" PRIu64
				 " is stale: %s",
				 blob->id, copy->server, error_text(attempt->copies[i].err));
			add_copy_event(attempt, EVENT_COPY_STALE, i);
			copy->state = COPY_STALE;
			any_stale = true;
		} else if (i == attempt->first) {
			copy_promote(attempt->task, blob, i);
		} else if (!copy->cold && attempt->copies[i].fenced.size !=
						  attempt->copies[attempt->first].fenced.size) {
			copy->state = COPY_UNVERIFIED;
		}
	}
	return any_stale;
}

/* A backup may have a stale copy as its ok one, and mending would now put other bytes there. Once
 * dropped, it waits for the hold to end. Objects and imported files are never rewritten. */
static void drop_held_copies(struct task *task, struct blob *blob)
{
	if (!hold_may_name(task, blob->id))
		return;
	for (size_t i = blob->copy_count; i-- > blob_current_copies(blob);)
		if (!blob->copies[i].cold && !blob->copies[i].foreign)
			blob_drop_copy(task, blob, i);
}

static void record(struct attempt *attempt, struct inode *inode)
{
	struct task *task = attempt->task;
	struct blob *blob = &attempt->blob;
	bool was_unsettled = blob->flags & BLOB_UNSETTLED;
	bool settles = was_unsettled && attempt->fencing;
	bool heir_takes_over = !was_unsettled && blob->copies[attempt->first].state != COPY_OK;
	bool has_file = inode->id.inode != 0;
	bool changed = settles && has_file &&
		       sizes_absorb(task, inode, blob, &attempt->copies[attempt->first].fenced);
	if (has_file && (blob->flags & BLOB_RESIZING) && inode->size < blob->wanted_length) {
		inode->size = blob->wanted_length;
		inode_mark_changed(task, inode);
		changed = true;
	}
	/* Our own writes are in the inode already, so this time can only be the resize's. */
	if (settles || !was_unsettled || blob->writer == WRITER_SELF)
		blob->seen_mtime_ns = attempt->copies[attempt->first].last.mtime_ns;
	bool any_stale = attempt->fencing && record_fence(attempt);
	blob->length = attempt->tend->length;
	blob->suspect = false;
	blob->flags = was_unsettled && !settles ? BLOB_UNSETTLED : 0;
	blob_put(task, blob);
	if (heir_takes_over)
		drop_held_copies(task, blob);

	if (settles && has_file && blob->length == 0 &&
	    !layouts_cover(task, inode->id, (struct range){ blob->offset, blob->end })) {
		segment_remove(task, inode, blob);
		changed = true;
	} else if (!blob->flags) {
		blob_schedule_mend(attempt->tend->base.job.context, task, blob);
	}
	if (changed)
		inode_put(task, inode);
	/* Readers may still be using the copy that writers will now leave out. */
	if (any_stale)
		layouts_recall(task, blob->file, (struct range){ blob->offset, blob->end }, true);
}

static void begin(struct attempt *attempt)
{
	struct tend_job *tend = attempt->tend;
	calls_clear(&tend->base.calls);
	calls_clear(&tend->object_calls);
	memset(tend->objects, 0, sizeof(tend->objects));
	tend->begun = true;
	tend->has_length = false;
	tend->generation = attempt->blob.generation;
	for (size_t i = 0; i < attempt->count; i++)
		tend->ids[i] = attempt->fencing ? fleet_fresh_ids(attempt->fleet, attempt->task)
						: attempt->blob.copies[i].ids;
}

static pt_err call_copies(struct attempt *attempt, const struct inode *inode)
{
	struct tend_job *tend = attempt->tend;
	if (attempt->fencing)
		TRY(fence_copies(attempt));
	if (!tend->has_length)
		tend->length = choose_length(attempt, inode);
	tend->has_length = true;
	return resize_copies(attempt);
}

static void record_failure(struct attempt *attempt)
{
	struct blob *blob = &attempt->blob;
	if (!attempt->fencing) {
		blob_revoke(attempt->task, blob);
		return;
	}
	for (size_t i = 0; i < attempt->count; i++)
		if (attempt->copies[i].err == PT_OK || failure_may_pass(attempt->copies[i].err))
			return;
	log_error("no copy of bytes %" PRIu64 " to %" PRIu64 " of inode %" PRIu64
		  " can be used (%s). I/O there fails until its data server has the file again",
		  blob->offset, blob->end, blob->file.inode, error_text(attempt->copies[0].err));
	add_copy_event(attempt, EVENT_COPY_FAILING, 0);
	blob->flags |= BLOB_FAILING;
	blob_put(attempt->task, blob);
}

static pt_err tend_blob(struct job *job)
{
	struct tend_job *tend = CONTAINER_OF(job, struct tend_job, base.job);
	struct attempt attempt = { .tend = tend,
				   .task = &job->task,
				   .fleet = ((struct mds *)job->context)->fleet };
	struct blob *blob = &attempt.blob;
	struct inode inode;
	if (!blob_get(&job->task, job->subject.first, blob) || !blob->references ||
	    !(blob->flags & (BLOB_FENCING | BLOB_RESIZING)))
		return PT_OK;
	/* A blob that is changing is its file's alone. Any other needs no file, and may have none.
	 */
	if (!(blob->flags & BLOB_CHANGING) || !inode_find(&job->task, blob->file, &inode))
		inode = (struct inode){ 0 };
	attempt.fencing = blob->flags & BLOB_FENCING;
	attempt.count = blob_current_copies(blob);
	if (!tend->begun || tend->generation != blob->generation)
		begin(&attempt);

	pt_err err = call_copies(&attempt, &inode);
	if (err == PT_OK)
		record(&attempt, &inode);
	else if (err != PT_WAIT && (blob->flags & BLOB_FAILING))
		return blob_seek_later(job);
	else if (err != PT_WAIT)
		record_failure(&attempt);
	return err;
}

static void release_tend(struct job *job)
{
	calls_clear(&CONTAINER_OF(job, struct tend_job, base.job)->object_calls);
	calling_job_release(job);
}

const struct job_class tend_blob_job = {
	.name = "fence or resize blob",
	.size = sizeof(struct tend_job),
	.max_running = 1024,
	.max_delay_ms = 1000,
	.step = tend_blob,
	.release = release_tend,
};
