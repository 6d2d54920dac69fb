#include "mds/ops/mend.h"

#include "mds/blobs/pool.h"
#include "mds/core/settings.h"
#include "mds/ops/damage.h"
#include "mds/ops/recall.h"
#include "mds/ops/survey.h"
#include "mds/ops/tiering.h"

/* Leaves time for a writer that is coming straight back. */
#define MEND_DELAY_MS 1000
#define MAX_ATTEMPTS 8
#define AWAIT_POOL_MS 2000
#define ATTEMPTS_FOR_A_SLOW_TARGET 4

/* A whole filer may be moving off, and must not hold up repair. */
static enum job_kind kind_for(const struct blob *blob, const struct assessment *assessment)
{
	const struct plan *plan = &assessment->plan;
	if (assessment->goal.cold || (plan->action == PLAN_ADD && plan->server->cold))
		return JOB_TIER_BLOB;
	bool is_short = plan->sound_copies < assessment->goal.copies;
	return is_short && !blob->copies[0].foreign ? JOB_MEND_BLOB : JOB_MOVE_BLOB;
}

void blob_schedule_mend(const struct mds *mds, struct task *task, const struct blob *blob)
{
	struct assessment assessment;
	blob_assess(mds, task, blob, &assessment);
	if (assessment.plan.action != PLAN_MET || blob->deferred ||
	    blob->wanted_copies != assessment.goal.copies)
		job_add(task, kind_for(blob, &assessment),
			(struct job_subject){ .first = blob->id }, MEND_DELAY_MS);
}

static void set_insisted(struct task *task, uint64_t id, bool insisted)
{
	struct blob blob;
	blob_load(task, id, &blob);
	if (blob.insisted == insisted)
		return;
	blob.insisted = insisted;
	blob_put(task, &blob);
}

void blob_insist(struct task *task, const struct blob *blob, const struct assessment *assessment)
{
	set_insisted(task, blob->id, true);
	job_add_ranked(task, kind_for(blob, assessment), (struct job_subject){ .first = blob->id },
		       assessment->plan.sound_copies);
}

/* To mend a copy, an attempt fences it to ids that only it knows, and makes it equal to an ok one.
 */
struct mend_job {
	struct calling_job base;
	uint64_t blob; /* Once it is the one job at work on it. */
	struct file_id file;
	bool holds_writers, is_awaited;

	bool mending, fenced;
	uint64_t target; /* The server. */
	struct engine_ids ids;
	uint64_t generation, length; /* Of the blob, when the calls under way began. */
	struct transfer transfer;
	struct tiering tiering;
};

bool blob_holds_writer(const struct mds *mds, uint64_t blob)
{
	struct mend_job *mend = map_get(&mds->mends, MAP_KEY(blob));
	if (!mend || !mend->holds_writers)
		return false;
	mend->is_awaited = true;
	return true;
}

bool blob_hurry(const struct mds *mds, struct task *task, const struct blob *blob)
{
	struct mend_job *mend = map_get(&mds->mends, MAP_KEY(blob->id));
	struct assessment assessment;
	blob_assess(mds, task, blob, &assessment);
	if (!plan_acts(&assessment.plan))
		return false;
	if (mend)
		mend->is_awaited = true;
	else
		blob_insist(task, blob, &assessment);
	return true;
}

void blob_hurry_staging(const struct mds *mds, struct task *task, const struct blob *blob)
{
	struct mend_job *mend = map_get(&mds->mends, MAP_KEY(blob->id));
	if (!mend) {
		job_add(task, JOB_STAGE_BLOB, (struct job_subject){ .first = blob->id }, 0);
	} else if (!mend->is_awaited) {
		mend->is_awaited = true;
		task_wake(&mend->base.job.task);
	}
}

static void step_aside(struct mend_job *mend)
{
	struct mds *mds = mend->base.job.context;
	if (mend->blob)
		map_remove(&mds->mends, MAP_KEY(mend->blob));
	if (mend->blob && mend->holds_writers)
		core_notify(mds->core, file_topic(mend->file));
	tiering_give_back(&mend->tiering, mds);
	mend->blob = 0;
}

static void begin_mending(struct mend_job *mend, struct blob *blob, size_t index)
{
	struct job *job = &mend->base.job;
	const struct mds *mds = job->context;
	/* Writers use an unverified copy, so they must wait while its ids are not in the row. */
	if (blob->copies[index].state == COPY_UNVERIFIED) {
		blob->flags |= BLOB_MENDING;
		blob_put(&job->task, blob);
	}
	calls_clear(&mend->base.calls);
	mend->mending = true;
	mend->fenced = false;
	mend->target = blob->copies[index].server;
	mend->ids = fleet_fresh_ids(mds->fleet, &job->task);
	mend->generation = blob->generation;
	mend->length = blob->length;
	mend->transfer = (struct transfer){ 0 };
	mend->tiering.verification = (struct verification){ 0 };
	upload_reset(&mend->tiering.upload);
}

static pt_err fence_target(struct mend_job *mend, const struct blob *blob,
			   const struct copy *target)
{
	struct job *job = &mend->base.job;
	struct engine_request request = { .op = ENGINE_FENCE,
					  .locator = target->locator,
					  .ids = target->ids };
	const struct engine_result *result =
		calls_get(&mend->base.calls, ((struct mds *)job->context)->fleet, &job->task,
			  (struct call_tag){ .op = ENGINE_FENCE }, target->server, &request);
	TRY(result ? result->err : PT_WAIT);
	mend->fenced = true;
	mend->transfer.compares = result->stat.size > 0;
	mend->transfer.sized = result->stat.size == blob->length;
	calls_clear(&mend->base.calls);
	return PT_OK;
}

static pt_err make_equal(struct mend_job *mend, const struct blob *blob, struct copy target)
{
	struct task *task = &mend->base.job.task;
	struct mds *mds = mend->base.job.context;
	const struct copy *source = blob->copies;
	/* A source that fails has the blob fenced, and so the next attempt takes another. */
	for (size_t count = blob_ok_copies(blob), i = count; i-- > 0;) {
		const struct copy *copy = &blob->copies[(blob->generation + i) % count];
		if (fleet_member(mds->fleet, copy->server)->up)
			source = copy;
	}
	target.ids = mend->ids;
	if (!mend->fenced && !target.cold)
		TRY(fence_target(mend, blob, &target));
	mend->transfer.budget_ms = &mds->moving_budget_ms;
	mend->transfer.bytes_per_second = mend->is_awaited || (blob->flags & BLOB_MENDING)
						  ? 0
						  : setting_get(task, SETTING_MOVE_BANDWIDTH);
	if (target.cold)
		return tiering_upload(&mend->tiering, &mend->base, &mend->transfer, blob, source,
				      target, mend->is_awaited);
	return transfer_step(&mend->transfer, &mend->base.calls, mds->fleet, task, blob, source,
			     &target);
}

static void record_failure(struct mend_job *mend, struct blob *blob, struct copy *target,
			   pt_err err)
{
	struct task *task = &mend->base.job.task;
	bool from_source = mend->transfer.source_failed;
	bool hangs = err == PT_ERR_TIMEOUT && mend->base.job.failures >= ATTEMPTS_FOR_A_SLOW_TARGET;
	if (err == PT_ERR_NO_SPACE)
		fleet_note_full(((struct mds *)mend->base.job.context)->fleet, target->server);
	const struct copy *source = blob_copy_on(blob, mend->transfer.source_server);
	if (from_source && source->cold && !failure_may_pass(err))
		blob_suspect(task, blob);
	/* It gets writes until another has taken its place. */
	if (target->state != COPY_STALE && !from_source && !failure_may_pass(err))
		target->purpose = COPY_LEAVING;
	/* A fence gives a copy in use ids that the row records, undoes a late one, and leaves a bad
	 * source behind. */
	if (target->state != COPY_STALE ||
	    (from_source && (err == PT_ERR_ACCESS || !failure_may_pass(err)))) {
		blob_want_fence(task, blob);
		blob_put(task, blob);
	} else if (target->cold || (!from_source && (!failure_may_pass(err) || hangs))) {
		blob_drop_copy(task, blob, (size_t)(target - blob->copies));
	}
}

static pt_err go_on_mending(struct mend_job *mend, struct blob *blob)
{
	struct copy *target = blob_copy_on(blob, mend->target);
	/* It must have stayed settled from the first read. */
	if ((blob->flags & ~BLOB_MENDING) || blob->generation != mend->generation ||
	    blob->length != mend->length || !target)
		return PT_ERR_CONFLICT;
	pt_err err = make_equal(mend, blob, *target);
	if (err != PT_OK && err != PT_WAIT)
		record_failure(mend, blob, target, err);
	TRY(err);
	target->ids = mend->ids;
	target->state = COPY_OK;
	if (target->cold) {
		target->locator = mend->tiering.upload.locator;
	} else if (mend->is_awaited && blob_has_cold_copy(blob, COPY_OK)) {
		blob->used_ms = task_wall_ms(&mend->base.job.task); /* Lest it go again unread. */
		core_notify(mend->base.job.task.core, file_topic(blob->file));
	}
	blob->flags &= ~BLOB_MENDING;
	blob_put(&mend->base.job.task, blob);
	mend->mending = false;
	return PT_OK;
}

static pt_err check_counted_copies(struct mend_job *mend, struct blob *blob, unsigned counted)
{
	struct job *job = &mend->base.job;
	unsigned misshapen = 0;
	if (blob->generation != mend->generation || blob->length != mend->length) {
		calls_clear(&mend->base.calls);
		mend->tiering.verification = (struct verification){ 0 };
	}
	mend->generation = blob->generation;
	mend->length = blob->length;
	for (size_t i = 0; i < blob->copy_count; i++) {
		if (!(counted & 1U << i) || !blob->copies[i].cold)
			continue;
		pt_err err = tiering_verify(&mend->tiering, &mend->base, blob, &blob->copies[i],
					    mend->is_awaited);
		if (err == PT_WAIT || failure_may_pass(err))
			return err;
		if (err != PT_OK) {
			copy_report_damage(&job->task, blob, i, "cannot be read");
			copies_distrust(&job->task, blob, 1U << i, true);
			return err;
		}
		counted &= ~(1U << i);
	}
	TRY(copies_measure(&mend->base, blob, counted, &misshapen));
	if (!misshapen)
		return PT_OK;
	for (size_t i = 0; i < blob->copy_count; i++)
		if (misshapen & 1U << i)
			copy_report_damage(&job->task, blob, i, COPY_IS_MISSHAPEN);
	copies_distrust(&job->task, blob, misshapen, true);
	return PT_ERR_CORRUPT;
}

/* A reader that finds the file gone asks again. But its removal can take any time. */
static pt_err drop(struct mend_job *mend, struct blob *blob, const struct plan *plan)
{
	struct task *task = &mend->base.job.task;
	if (blob->copies[plan->copy].state != COPY_STALE) {
		TRY(check_counted_copies(mend, blob, plan->counted));
		layouts_recall_readers(task, blob->file, (struct range){ blob->offset, blob->end },
				       true);
	}
	if (blob->copies[plan->copy].foreign)
		survey_note_source_left(task, blob);
	blob_drop_copy(task, blob, plan->copy);
	return PT_OK;
}

static pt_err take_next_step(struct mend_job *mend, struct blob *blob, bool *has_more)
{
	struct job *job = &mend->base.job;
	struct task *task = &job->task;
	struct mds *mds = job->context;
	struct assessment assessment;
	blob_assess_again(mds, task, blob, job->failures, &assessment);
	struct plan plan = assessment.plan;
	bool acts = *has_more = plan_acts(&plan);
	uint64_t age_ms = env_now_ms(core_env(task->core)) - job->started_ms;
	/* Else all the jobs behind it would end too, and wait for the next survey. */
	if (plan.awaits_readiness && age_ms < AWAIT_POOL_MS)
		return task_wait_for(task, (struct topic){ .kind = TOPIC_POOLS });
	if (blob->wanted_copies != assessment.goal.copies || (blob->deferred && !acts)) {
		blob->wanted_copies = assessment.goal.copies;
		blob->deferred &= acts;
		blob_put(task, blob);
	}
	if (plan.action == PLAN_ADD) {
		pool_add_copy(mds->fleet, task, blob, plan.server->id)->state = COPY_STALE;
		if (plan.server->cold)
			begin_mending(mend, blob, blob->copy_count - 1);
		blob_put(task, blob);
	} else if (plan.action == PLAN_MEND && blob->copies[plan.copy].cold) {
		/* Each upload has a new name, which no late call of an earlier one can reach. */
		blob_drop_copy(task, blob, plan.copy);
	} else if (plan.action == PLAN_MEND) {
		begin_mending(mend, blob, plan.copy);
	} else if (plan.action == PLAN_DROP) {
		return drop(mend, blob, &plan);
	} else if (plan.action == PLAN_STAY) {
		blob->copies[plan.copy].purpose = COPY_KEPT;
		blob_put(task, blob);
	} else if (blob_has_heir_only(mds, blob)) {
		blob_revoke(task, blob); /* The fence lets it take over. */
	} else if (plan.action != PLAN_MET) {
		survey_note_unfinished(task, blob->copies[0].server);
	}
	return PT_OK;
}

static bool has_work(const struct mds *mds, struct task *task, const struct blob *blob)
{
	struct assessment assessment;
	blob_assess(mds, task, blob, &assessment);
	return plan_acts(&assessment.plan);
}

/* Whatever settles the blob adds the job again, so unless it is insisted on it just ends. */
static pt_err await_rest(struct mend_job *mend, const struct blob *blob)
{
	struct job *job = &mend->base.job;
	if (!blob->insisted || (blob->flags & BLOB_FAILING) ||
	    !has_work(job->context, &job->task, blob))
		return PT_OK;
	mend->holds_writers = true;
	if (blob->flags == BLOB_UNSETTLED)
		writers_stop(job->context, &job->task, blob->file);
	task_sleep(&job->task, 1000); /* To see whether there is still work that can be done. */
	return blob_wait(&job->task, blob);
}

static pt_err work(struct mend_job *mend, struct blob *blob)
{
	struct task *task = &mend->base.job.task;
	if (!mend->mending && (blob->flags & BLOB_MENDING)) {
		/* An earlier attempt, of unknown outcome. */
		blob_want_fence(task, blob);
		blob_put(task, blob);
	}
	if (!mend->mending && blob->flags)
		return await_rest(mend, blob);
	for (bool has_more = true; has_more;) {
		if (mend->mending)
			TRY(go_on_mending(mend, blob));
		TRY(take_next_step(mend, blob, &has_more));
	}
	return PT_OK;
}

/* The steward will find it again. Meanwhile its data is overdue. */
static void give_up(struct task *task, uint64_t id)
{
	struct blob blob;
	blob_load(task, id, &blob);
	blob.deferred = false;
	blob_put(task, &blob);
	survey_note_unfinished(task, blob.copies[0].server);
}

static pt_err mend_blob(struct job *job)
{
	struct mend_job *mend = CONTAINER_OF(job, struct mend_job, base.job);
	struct mds *mds = job->context;
	struct blob blob;
	if (!blob_get(&job->task, job->subject.first, &blob) || !blob.references ||
	    (blob.flags & BLOB_FILLING))
		return PT_OK;
	if (job->subject.second && !blob.insisted) {
		blob.insisted = true;
		blob_put(&job->task, &blob);
	}
	if (!mend->blob) {
		/* One of the other kind. It plans each step afresh, and so does our work too. */
		if (map_get(&mds->mends, MAP_KEY(blob.id)))
			return PT_OK;
		mend->blob = blob.id;
		mend->is_awaited = job->kind == JOB_STAGE_BLOB;
		mend->holds_writers = blob.insisted && job->failures;
		map_put(&mds->mends, MAP_KEY(blob.id), mend);
	}
	mend->file = blob.file;
	pt_err err = work(mend, &blob);
	if (err == PT_WAIT)
		return err;
	step_aside(mend);
	if (err != PT_OK && job->failures < MAX_ATTEMPTS)
		return err;
	if (err != PT_OK)
		give_up(&job->task, blob.id);
	set_insisted(&job->task, blob.id, false);
	return PT_OK;
}

static void release_mend(struct job *job)
{
	step_aside(CONTAINER_OF(job, struct mend_job, base.job));
	calling_job_release(job);
	upload_reset(&CONTAINER_OF(job, struct mend_job, base.job)->tiering.upload);
}

const struct job_class mend_blob_job = {
	.name = "repair blob",
	.size = sizeof(struct mend_job),
	.max_running = 8,
	.max_delay_ms = 10000,
	.step = mend_blob,
	.release = release_mend,
};

const struct job_class stage_blob_job = {
	.name = "bring blob back",
	.size = sizeof(struct mend_job),
	.max_running = 16,
	.max_delay_ms = 10000,
	.step = mend_blob,
	.release = release_mend,
};

const struct job_class tier_blob_job = {
	.name = "tier blob",
	.size = sizeof(struct mend_job),
	.max_running = 16,
	.max_delay_ms = 10000,
	.step = mend_blob,
	.release = release_mend,
};

const struct job_class move_blob_job = {
	.name = "move blob",
	.size = sizeof(struct mend_job),
	.max_running = 4,
	.max_delay_ms = 10000,
	.step = mend_blob,
	.release = release_mend,
};
