#include "mds/ops/backup.h"

#include <time.h>

#include "mds/core/events.h"
#include "mds/core/format.h"
#include "mds/ops/freeze.h"

#define CUT_POLL_MS 1
#define ABANDONED_POLL_MS 1000
#define EXPIRY_POLL_MS 60000

static void choose_name(struct task *task, struct backup_cut *cut)
{
	time_t seconds = (time_t)(task_wall_ms(task) / 1000);
	char *name = cut->hold.name, stamp[HOLD_NAME_SIZE];
	struct tm utc;
	struct hold other;
	INVARIANT(gmtime_r(&seconds, &utc) &&
		  strftime(stamp, sizeof(stamp), "%Y%m%d-%H%M%S", &utc));
	text_format(name, HOLD_NAME_SIZE, "%s", stamp);
	for (unsigned n = 2; hold_named(task, name, &other) || cut->name_is_taken(cut, name); n++)
		text_format(name, HOLD_NAME_SIZE, "%s-%u", stamp, n);
}

static void look_again(struct task *task, const struct hold *hold, uint64_t delay_ms)
{
	job_add(task, JOB_END_HOLD, (struct job_subject){ .first = hold->id }, delay_ms);
}

static pt_err begin(struct request *request, struct backup_cut *cut, struct error *error)
{
	struct task *task = &request->task;
	struct hold *hold = &cut->hold, newest;
	if (cut->hold_ms) {
		if (format_require(task->core, FORMAT_GUARDS, "a hold", error) != PT_OK)
			return error_prefix(error, "only --hold 0 works for now");
		TRY(freeze_step(&request->freeze, request->mds, task, FREEZE_EVERY_VOLUME,
				FREEZE_WRITERS, error));
	}
	cut->core = task->core;
	hold->id = counter_next(task, COUNTER_SERIAL);
	hold->created_ms = task_wall_ms(task);
	hold->until_ms = hold->created_ms + cut->hold_ms;
	choose_name(task, cut);
	if (!cut->hold_ms)
		return PT_OK;
	if (hold_before(task, hold->id, &newest) && !newest.bound)
		hold_end(task, &newest); /* We have the freeze, so its request has ended. */
	hold_put(task, hold);
	look_again(task, hold, ABANDONED_POLL_MS);
	return PT_OK;
}

static void begin_dump(void *arg)
{
	struct backup_cut *cut = arg;
	cut->dump = kv_dump_begin(core_store(cut->core));
}

/* Jobs go on making blobs while writers wait, so the bound is known only after the cut. */
static pt_err close_hold(struct request *request, struct hold *hold, struct error *error)
{
	if (!hold_get(&request->task, hold->id, &(struct hold){ 0 }))
		return error_set(error, PT_ERR_CONFLICT,
				 "the backup was released as it was being taken: take another");
	hold->bound = counter_floor(request->task.core, COUNTER_SERIAL);
	hold_put(&request->task, hold);
	freeze_end(&request->freeze);
	return PT_OK;
}

pt_err admin_backup_cut(struct request *request, struct backup_cut *cut, struct error *error)
{
	struct task *task = &request->task;
	if (!cut->dump) {
		TRY(begin(request, cut, error));
		task_after_commit(task, begin_dump, cut);
		return task_yield(task);
	}
	if (!kv_dump_cut(cut->dump))
		return task_sleep(task, CUT_POLL_MS);
	if (cut->hold_ms)
		TRY(close_hold(request, &cut->hold, error));
	event_add(task, EVENT_BACKUP, "backup %s is taken", cut->hold.name);
	return PT_OK;
}

pt_err admin_backup_release(struct task *task, const char *name, struct error *error)
{
	struct hold hold;
	if (!hold_named(task, name, &hold))
		return error_set(error, PT_ERR_NOT_FOUND,
				 "no backup '%.80s' is held: 'pontoon backup list' shows them",
				 name);
	hold_end(task, &hold);
	event_add(task, EVENT_BACKUP, "backup %s is released", hold.name);
	return PT_OK;
}

static pt_err end_hold(struct job *job)
{
	struct task *task = &job->task;
	struct hold hold;
	if (!hold_get(task, job->subject.first, &hold))
		return PT_OK;
	if (!hold.bound && freeze_has_every_volume(job->context)) {
		look_again(task, &hold, ABANDONED_POLL_MS);
	} else if (!hold.bound) {
		hold_end(task, &hold);
	} else if (task_wall_ms(task) < hold.until_ms) {
		look_again(task, &hold, MIN(hold.until_ms - task_wall_ms(task), EXPIRY_POLL_MS));
	} else {
		hold_end(task, &hold);
		event_add(task, EVENT_BACKUP, "the hold of backup %s has run out", hold.name);
	}
	return PT_OK;
}

const struct job_class end_hold_job = {
	.name = "end a backup's hold",
	.size = sizeof(struct job),
	.max_running = 4,
	/* With slack, so that a leader whose clock is behind does not take the row for overdue. */
	.max_delay_ms = 2 * EXPIRY_POLL_MS,
	.step = end_hold,
};
