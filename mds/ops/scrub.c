#include "mds/ops/scrub.h"

#include "mds/blobs/object.h"
#include "mds/blobs/pool.h"
#include "mds/blobs/transfer.h"
#include "mds/core/row.h"
#include "mds/core/settings.h"
#include "mds/ops/damage.h"
#include "mds/ops/mend.h"

#define BLOBS_PER_STEP 128

struct scrub scrub_get(struct task *task)
{
	struct scrub scrub = { 0 };
	struct reader row;
	if (!row_get(task, KEY(TABLE_SCRUB), &row))
		return scrub;
	scrub.repair = read_u8(&row);
	scrub.started_ms = read_varint(&row);
	scrub.finished_ms = read_varint(&row);
	scrub.next_blob = read_varint(&row);
	scrub.end_blob = read_varint(&row);
	scrub.checked = read_varint(&row);
	scrub.checked_bytes = read_varint(&row);
	scrub.damaged = read_varint(&row);
	scrub.skipped = read_varint(&row);
	row_close(&row, "scrub");
	return scrub;
}

static void scrub_put(struct task *task, const struct scrub *scrub)
{
	struct buf *row = row_begin(task);
	buf_put_u8(row, scrub->repair);
	buf_put_varint(row, scrub->started_ms);
	buf_put_varint(row, scrub->finished_ms);
	buf_put_varint(row, scrub->next_blob);
	buf_put_varint(row, scrub->end_blob);
	buf_put_varint(row, scrub->checked);
	buf_put_varint(row, scrub->checked_bytes);
	buf_put_varint(row, scrub->damaged);
	buf_put_varint(row, scrub->skipped);
	row_put(task, KEY(TABLE_SCRUB));
}

pt_err admin_scrub_start(struct task *task, bool repair, struct error *error)
{
	struct scrub last = scrub_get(task);
	if (last.started_ms && !last.finished_ms)
		return error_set(error, PT_ERR_IN_USE,
				 "a scrub is under way: 'pontoon scrub status' shows it");
	scrub_put(task, &(struct scrub){ .repair = repair,
					 .started_ms = MAX(task_wall_ms(task), 1),
					 .end_blob = counter_next(task, COUNTER_SERIAL) });
	job_add(task, JOB_SCRUB, (struct job_subject){ 0 }, 0);
	return PT_OK;
}

/* Of one blob, as it was at the start. Sets of its ok copies are bits. */
struct inspection {
	struct blob blob;
	bool measured;
	size_t verified; /* How many copies are through that, or are not cold. */
	struct verification verification;
	unsigned misshapen; /* Gone, or of another length. */
	unsigned unreadable;
	unsigned agrees_with[BLOB_MAX_COPIES]; /* Each is set only for the first of its kind. */
	size_t first, second;		       /* The pair that is being compared. */
	struct transfer transfer;
};

struct scrub_job {
	struct calling_job base;
	struct inspection now;
};

static bool is_open_question(const struct inspection *now, size_t copy)
{
	unsigned answered = now->misshapen | now->unreadable;
	for (size_t i = 0; i < now->first; i++)
		answered |= now->agrees_with[i];
	return !(answered & 1U << copy);
}

static pt_err compare_pair(struct scrub_job *work)
{
	struct inspection *now = &work->now;
	struct task *task = &work->base.job.task;
	struct mds *mds = work->base.job.context;
	struct transfer *transfer = &now->transfer;
	transfer->compares = transfer->dry = transfer->sized = true;
	transfer->budget_ms = &mds->moving_budget_ms;
	transfer->bytes_per_second = setting_get(task, SETTING_MOVE_BANDWIDTH);
	pt_err err = transfer_step(transfer, &work->base.calls, mds->fleet, task, &now->blob,
				   &now->blob.copies[now->first], &now->blob.copies[now->second]);
	if (err == PT_WAIT || failure_may_pass(err))
		return err;
	if (err != PT_OK)
		now->unreadable |= 1U << (transfer->source_failed ? now->first : now->second);
	else if (!transfer->differing_bytes)
		now->agrees_with[now->first] |= 1U << now->second;
	calls_clear(&work->base.calls);
	*transfer = (struct transfer){ 0 };
	return PT_OK;
}

/* An object has checksums, so it needs no other copy to show its damage. */
static pt_err verify_if_cold(struct scrub_job *work, size_t copy)
{
	struct inspection *now = &work->now;
	struct task *task = &work->base.job.task;
	struct mds *mds = work->base.job.context;
	if (!now->blob.copies[copy].cold || !is_open_question(now, copy))
		return PT_OK;
	now->transfer.budget_ms = &mds->moving_budget_ms;
	now->transfer.bytes_per_second = setting_get(task, SETTING_MOVE_BANDWIDTH);
	pt_err err = object_verify(&now->verification, &now->transfer, &work->base.calls,
				   mds->fleet, task, &now->blob, &now->blob.copies[copy]);
	if (err == PT_WAIT || failure_may_pass(err))
		return err;
	now->unreadable |= (err != PT_OK) << copy;
	now->verification = (struct verification){ 0 };
	return PT_OK;
}

/* Sorts the copies into kinds with equal contents. */
static pt_err inspect(struct scrub_job *work)
{
	struct inspection *now = &work->now;
	size_t count = blob_ok_copies(&now->blob);
	if (!now->measured)
		TRY(copies_measure(&work->base, &now->blob, (1U << count) - 1, &now->misshapen));
	now->measured = true;
	for (; now->verified < count; now->verified++)
		TRY(verify_if_cold(work, now->verified));
	for (; now->first < count; now->first++, now->second = 0) {
		for (now->second = MAX(now->second, now->first + 1); now->second < count;
		     now->second++)
			if (is_open_question(now, now->first) && is_open_question(now, now->second))
				TRY(compare_pair(work));
		if (is_open_question(now, now->first))
			now->agrees_with[now->first] |= 1U << now->first;
	}
	return PT_OK;
}

/* The kind of an object that has passed its checks. Else the largest, and of equals the first. */
static unsigned trusted_copies(const struct inspection *now)
{
	unsigned best = 0, cold = 0;
	for (size_t i = 0; i < now->blob.copy_count; i++)
		cold |= now->blob.copies[i].cold << i;
	for (size_t i = 0; i < BLOB_MAX_COPIES; i++)
		if (now->agrees_with[i] & cold)
			return now->agrees_with[i];
	for (size_t i = 0; i < BLOB_MAX_COPIES; i++)
		if (__builtin_popcount(now->agrees_with[i]) > __builtin_popcount(best))
			best = now->agrees_with[i];
	return best;
}

static bool is_unchanged(const struct blob *then, const struct blob *blob)
{
	bool same = !blob->flags && blob->references && blob->generation == then->generation &&
		    blob->length == then->length && blob_ok_copies(blob) == blob_ok_copies(then);
	for (size_t i = 0; same && i < blob_ok_copies(blob); i++)
		same = blob->copies[i].number == then->copies[i].number &&
		       blob->copies[i].server == then->copies[i].server;
	return same;
}

/* Returns whether any copy is damaged. */
static bool conclude(struct scrub_job *work, struct blob *blob, bool repair)
{
	const struct inspection *now = &work->now;
	struct task *task = &work->base.job.task;
	struct assessment assessment;
	size_t count = blob_ok_copies(blob);
	unsigned trusted = trusted_copies(now), damaged = ((1U << count) - 1) & ~trusted;
	for (size_t i = 0; i < count; i++) {
		if (!(damaged & 1U << i))
			continue;
		copy_report_damage(task, blob, i,
				   now->misshapen & 1U << i    ? COPY_IS_MISSHAPEN
				   : now->unreadable & 1U << i ? "cannot be read"
							       : "differs from another copy");
	}
	if (!damaged || !repair)
		return damaged != 0;
	copies_distrust(task, blob, damaged, now->misshapen != 0);
	blob_assess(work->base.job.context, task, blob, &assessment);
	blob_insist(task, blob, &assessment);
	return true;
}

static pt_err scrub_blob(struct scrub_job *work, struct scrub *scrub, struct blob *blob)
{
	if (!blob->references || (blob->flags & BLOB_FILLING) ||
	    (!blob->flags && !blob_bytes(blob)))
		return PT_OK;
	if (blob->flags & BLOB_FAILING) {
		copy_report_damage(&work->base.job.task, blob, 0, "no copy can be used");
		scrub->damaged++;
		return PT_OK;
	}
	if (work->now.blob.id != blob->id) {
		calls_clear(&work->base.calls);
		work->now = (struct inspection){ .blob = *blob };
	}
	pt_err err = is_unchanged(&work->now.blob, blob) ? inspect(work) : PT_ERR_CONFLICT;
	if (err == PT_WAIT)
		return err;
	scrub->skipped += err != PT_OK;
	if (err == PT_OK) {
		scrub->checked++;
		scrub->checked_bytes += blob_bytes(blob);
		scrub->damaged += conclude(work, blob, scrub->repair);
	}
	return PT_OK;
}

static pt_err scrub_some(struct scrub_job *work, struct scrub *scrub)
{
	struct task *task = &work->base.job.task;
	for (size_t done = 0; done < BLOBS_PER_STEP; done++) {
		struct slice key, value;
		struct blob blob;
		if (!row_first(task, KEY(TABLE_BLOB), KEY(TABLE_BLOB, scrub->next_blob), &key,
			       &value) ||
		    key_part(key, 0) >= scrub->end_blob)
			return PT_OK;
		blob_load(task, key_part(key, 0), &blob);
		TRY(scrub_blob(work, scrub, &blob));
		scrub->next_blob = blob.id + 1;
	}
	return task_yield(task);
}

static pt_err run_scrub(struct job *job)
{
	struct scrub scrub = scrub_get(&job->task);
	uint64_t was_at = scrub.next_blob;
	if (scrub.finished_ms)
		return PT_OK;
	pt_err err = scrub_some(CONTAINER_OF(job, struct scrub_job, base.job), &scrub);
	if (err == PT_OK)
		scrub.finished_ms = MAX(task_wall_ms(&job->task), 1);
	if (err == PT_OK || scrub.next_blob != was_at)
		scrub_put(&job->task, &scrub);
	return err;
}

const struct job_class scrub_job = {
	.name = "scrub",
	.size = sizeof(struct scrub_job),
	.max_running = 1,
	.max_delay_ms = 1000,
	.step = run_scrub,
	.release = calling_job_release,
};
