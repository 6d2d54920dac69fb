#include "mds/ops/unshare.h"

#include "mds/blobs/pool.h"
#include "mds/blobs/transfer.h"
#include "mds/core/row.h"
#include "mds/ops/foreign.h"
#include "mds/ops/mend.h"
#include "mds/ops/recall.h"

#define ATTEMPTS_FOR_ROOM 6
#define FAILURE_STANDS_MS 1000
#define UNSHARING_KEY(file, start) KEY(TABLE_UNSHARING, (file).volume, (file).inode, start)

struct unsharing unsharing_decode(struct slice value)
{
	struct reader row = row_open(value);
	struct unsharing unsharing = { .outcome = row_read_count(&row, UNSHARING_SOURCE_LOST) };
	unsharing.source = read_varint(&row);
	unsharing.target = read_varint(&row);
	row_close(&row, "copy-on-write");
	return unsharing;
}

static bool get(struct task *task, struct file_id file, uint64_t start, struct unsharing *unsharing)
{
	struct slice value;
	if (!txn_get(task->txn, UNSHARING_KEY(file, start), &value))
		return false;
	*unsharing = unsharing_decode(value);
	return true;
}

static void put(struct task *task, struct file_id file, uint64_t start, struct unsharing unsharing)
{
	struct buf *row = row_begin(task);
	buf_put_varint(row, unsharing.outcome);
	buf_put_varint(row, unsharing.source);
	buf_put_varint(row, unsharing.target);
	row_put(task, UNSHARING_KEY(file, start));
}

bool segment_is_unsharing(struct task *task, struct file_id file, uint64_t start)
{
	struct unsharing unsharing;
	return get(task, file, start, &unsharing) && unsharing.outcome == UNSHARING_RUNS;
}

/* What shared the blob has gone. Its flags are indexed under its file, so it moves without any. */
static pt_err adopt(struct task *task, const struct inode *inode, struct blob *blob)
{
	if (file_id_equal(blob->file, inode->id))
		return PT_OK;
	if (blob->flags)
		return blob_wait(task, blob);
	blob->file = inode->id;
	blob_put(task, blob);
	/* When a copy became stale or was dropped, only the former file's readers were told. */
	if (blob_has_left_copies(blob) &&
	    layouts_recall(task, inode->id, (struct range){ blob->offset, blob->end }, true))
		return task_wait_for(task, file_topic(inode->id));
	return PT_OK;
}

pt_err segment_unshare(struct task *task, const struct inode *inode, struct blob *blob)
{
	struct unsharing unsharing;
	if ((blob->flags & BLOB_CHANGING) ||
	    (segment_is_private(task, inode, blob) && !blob_has_cold_copy(blob, COPY_STALE)))
		return adopt(task, inode, blob);
	if (!get(task, inode->id, blob->offset, &unsharing)) {
		blob_reference(task, blob->id);
		put(task, inode->id, blob->offset, (struct unsharing){ .source = blob->id });
		job_add(task, JOB_UNSHARE,
			(struct job_subject){ inode->id.volume, inode->id.inode, blob->offset }, 0);
	} else if (unsharing.outcome != UNSHARING_RUNS) {
		return unsharing.outcome == UNSHARING_NO_ROOM ? PT_ERR_NO_SPACE : PT_ERR_IO;
	}
	return task_wait_for(task, file_topic(inode->id));
}

/* Each attempt fills new data files, so a late call of an earlier one cannot reach them. */
struct unshare_job {
	struct calling_job base;
	bool filling;
	uint64_t source_generation;
	size_t filled_copies;
	struct transfer transfer;
	uint64_t forget_ms;
};

/* Read afresh in each step. */
struct copying {
	struct unshare_job *job;
	struct task *task;
	struct fleet *fleet;
	struct file_id file;
	uint64_t start;
	struct unsharing row;
	struct inode inode;
	struct blob source, target;
};

static void drop_target(struct copying *copying)
{
	if (copying->row.target)
		blob_unreference(copying->task, copying->row.target);
	copying->row.target = 0;
	put(copying->task, copying->file, copying->start, copying->row);
}

static void let_go(struct copying *copying)
{
	blob_unreference(copying->task, copying->row.source);
	copying->row.source = 0;
	drop_target(copying);
	core_notify(copying->task->core, file_topic(copying->file));
}

static pt_err forget(struct copying *copying)
{
	txn_delete(copying->task->txn, UNSHARING_KEY(copying->file, copying->start));
	return PT_OK;
}

static const struct copy *choose_source(const struct copying *copying, uint64_t near_server)
{
	const struct copy *chosen = NULL;
	for (size_t i = 0; i < blob_ok_copies(&copying->source); i++) {
		const struct copy *copy = &copying->source.copies[i];
		if (fleet_health(copying->fleet, copy->server).up &&
		    (!chosen || copy->server == near_server))
			chosen = copy;
	}
	return chosen;
}

/* A fence restores ids that a late call has changed, leaves a bad copy behind, and lets an
 * unverified one take over. */
static pt_err source_failed(struct copying *copying, pt_err err)
{
	struct blob *source = &copying->source;
	if (copying->job->filling && source->generation != copying->job->source_generation)
		return PT_ERR_CONFLICT; /* It has been fenced, or has moved. */
	if (err == PT_ERR_STALE && source->copies[0].foreign && blob_current_copies(source) == 1)
		foreign_report_change(copying->task, source, 0);
	if (!failure_may_pass(err) && blob_current_copies(source) == 1)
		copying->row.outcome = UNSHARING_SOURCE_LOST;
	else if (err == PT_ERR_ACCESS || !failure_may_pass(err) ||
		 blob_current_copies(source) > blob_ok_copies(source))
		blob_revoke(copying->task, source);
	return err;
}

static pt_err make_target(struct copying *copying)
{
	struct task *task = copying->task;
	struct blob *source = &copying->source, *target = &copying->target;
	struct objective objective;
	*target = (struct blob){
		.id = counter_next(task, COUNTER_SERIAL),
		.file = copying->file,
		.origin = source->origin,
		.offset = source->offset,
		.end = source->end,
		.references = 1,
		.flags = BLOB_FILLING,
		.length = source->length,
		.used_ms = task_wall_ms(task),
		.wanted_copies = 1,
	};
	objective_of_blob(task, target, &objective);
	struct placement_goal goal = objective_goal(&objective, copying->fleet, 0);
	target->wanted_copies = goal.copies;
	TRY(pool_place(copying->fleet, task, target, &goal, source));
	blob_put(task, target);
	copying->row.target = target->id;
	put(task, copying->file, copying->start, copying->row);
	copying->job->source_generation = source->generation;
	copying->job->filling = true;
	return PT_OK;
}

/* Linux reads under a read layout even where it holds one for writing, so none may outlast the
 * change of data files. */
static pt_err await_no_readers(struct copying *copying)
{
	struct range range = { copying->source.offset, copying->source.end };
	if (layouts_recall_readers(copying->task, copying->file, range, false) ||
	    file_has_upkeep(copying->task, &copying->inode))
		return task_wait_for(copying->task, file_topic(copying->file));
	return PT_OK;
}

static pt_err fill(struct copying *copying)
{
	struct unshare_job *job = copying->job;
	struct blob *source = &copying->source, *target = &copying->target;
	if (!job->filling)
		TRY(await_no_readers(copying));
	if (source->flags & BLOB_FAILING)
		copying->row.outcome = UNSHARING_SOURCE_LOST;
	if (source->flags & (BLOB_FENCING | BLOB_FAILING))
		return blob_wait(copying->task, source);
	if (!choose_source(copying, 0))
		return source_failed(copying, PT_ERR_UNREACHABLE);
	if (job->filling)
		blob_load(copying->task, copying->row.target, target);
	else
		TRY(make_target(copying));
	for (; job->filled_copies < target->copy_count; job->filled_copies++) {
		const struct copy *copy = &target->copies[job->filled_copies];
		pt_err err = transfer_step(&job->transfer, &job->base.calls, copying->fleet,
					   copying->task, source,
					   choose_source(copying, copy->server), copy);
		if (err == PT_ERR_NO_SPACE)
			fleet_note_full(copying->fleet, copy->server);
		if (err != PT_OK)
			return job->transfer.source_failed ? source_failed(copying, err) : err;
		job->transfer = (struct transfer){ 0 };
	}
	return PT_OK;
}

static void swap(struct copying *copying)
{
	struct task *task = copying->task;
	struct blob *target = &copying->target;
	segment_remove(task, &copying->inode, &copying->source);
	target->flags &= ~BLOB_FILLING;
	target->references = 0; /* The row's becomes the segment's. */
	copying->row.target = 0;
	segment_add(task, &copying->inode, target);
	blob_schedule_mend(copying->job->base.job.context, task, target);
	/* The write that is coming may not show in the data server's times. */
	copying->inode.revision = counter_next(task, COUNTER_SERIAL);
	inode_put(task, &copying->inode);
}

static pt_err run_unshare(struct job *job)
{
	struct task *task = &job->task;
	uint64_t now_ms = env_now_ms(core_env(task->core));
	struct copying copying = {
		.job = CONTAINER_OF(job, struct unshare_job, base.job),
		.task = task,
		.fleet = ((struct mds *)job->context)->fleet,
		.file = { job->subject.first, job->subject.second },
		.start = job->subject.third,
	};
	if (!get(task, copying.file, copying.start, &copying.row))
		return PT_OK;
	if (copying.row.outcome != UNSHARING_RUNS)
		return now_ms < copying.job->forget_ms
			       ? task_sleep(task, copying.job->forget_ms - now_ms)
			       : forget(&copying);
	if (copying.row.target && !copying.job->filling)
		drop_target(&copying);
	bool wanted = inode_find(task, copying.file, &copying.inode) && !copying.inode.in_replica &&
		      segment_get(task, &copying.inode, copying.start, &copying.source) &&
		      copying.source.id == copying.row.source;
	pt_err err = wanted ? fill(&copying) : PT_OK;
	/* If only its target was full, the next attempt takes another. */
	if (err == PT_ERR_NO_SPACE && (!copying.job->filling || job->failures >= ATTEMPTS_FOR_ROOM))
		copying.row.outcome = UNSHARING_NO_ROOM;
	if (err != PT_OK && copying.row.outcome == UNSHARING_RUNS)
		return err;
	if (err == PT_OK && wanted)
		swap(&copying);
	let_go(&copying);
	if (err == PT_OK)
		return forget(&copying);
	calls_clear(&copying.job->base.calls);
	copying.job->forget_ms = now_ms + FAILURE_STANDS_MS;
	return task_sleep(task, FAILURE_STANDS_MS);
}

const struct job_class unshare_job = {
	.name = "copy on write",
	.size = sizeof(struct unshare_job),
	.max_running = 32,
	.max_delay_ms = 1000,
	.step = run_unshare,
	.release = calling_job_release,
};
