#include "mds/ops/timekeeper.h"

#include "mds/core/events.h"
#include "mds/fs/replication.h"
#include "mds/fs/schedule.h"
#include "mds/ops/freeze.h"
#include "mds/ops/retire.h"
#include "mds/ops/snapshots.h"
#include "mds/ops/versions.h"

#define VOLUMES_PER_STEP 128
#define SNAPSHOTS_PER_STEP 128
/* The wall clock can jump. */
#define MAX_SLEEP_MS 60000

/* A job wakes us when it ends. */
static void start_or_note(struct mds *mds, uint64_t wait_ms, enum job_kind kind,
			  struct job_subject subject)
{
	if (wait_ms == 0)
		job_add(&mds->timekeeper, kind, subject, 0);
	else
		mds->timekeeping.wait_ms = MIN(mds->timekeeping.wait_ms, wait_ms);
}

static void look_at(struct mds *mds, const struct volume *volume)
{
	struct task *task = &mds->timekeeper;
	struct schedule schedule = { .id = 0 };
	struct replication replication;
	if (volume_is_replica(volume))
		return;
	if (replication_get(task, volume->id, &replication))
		start_or_note(mds, replication_wait_ms(&replication, task_wall_ms(task)),
			      JOB_REPLICATE, (struct job_subject){ .first = volume->id });
	while (schedule_next(task, volume->id, schedule.id, &schedule))
		start_or_note(mds, schedule_wait_ms(&schedule, task_wall_ms(task)),
			      JOB_RUN_SCHEDULE,
			      (struct job_subject){ .first = volume->id, .second = schedule.id });
	start_or_note(mds, versions_wait_ms(task, volume), JOB_EXPIRE_VERSIONS,
		      (struct job_subject){ .first = volume->id });
}

static pt_err keep_time(struct task *task)
{
	struct mds *mds = CONTAINER_OF(task, struct mds, timekeeper);
	struct volume volume;
	if (mds->timekeeping.volume == 0) {
		mds->timekeeping.wait_ms = MAX_SLEEP_MS;
		mds->timekeeping.again = false;
	}
	for (size_t done = 0; volume_next(task, mds->timekeeping.volume, &volume); done++) {
		if (done == VOLUMES_PER_STEP)
			return task_yield(task);
		look_at(mds, &volume);
		mds->timekeeping.volume = volume.id;
	}
	mds->timekeeping.volume = 0;
	return mds->timekeeping.again ? task_yield(task)
				      : task_sleep(task, mds->timekeeping.wait_ms);
}

static void finish(UNUSED struct task *task, UNUSED bool confirmed)
{
}

void timekeeper_start(struct mds *mds)
{
	static const struct task_ops ops = { keep_time, finish };
	mds->timekeeping.volume = 0;
	task_start(mds->core, &mds->timekeeper, &ops);
}

void timekeeper_wake(struct mds *mds)
{
	mds->timekeeping.again = true;
	task_wake(&mds->timekeeper);
}

struct schedule_job {
	struct job job;
	struct freeze *freeze;
	uint64_t last_seen, kept; /* Of its snapshots, from the newest down. */
};

static pt_err make_snapshot(struct schedule_job *run, struct volume *volume,
			    struct schedule *schedule)
{
	struct task *task = &run->job.task;
	struct snapshot snapshot = { .schedule = schedule->id };
	struct error error;
	pt_err err = snapshot_check_room(volume, &error);
	if (err == PT_OK)
		err = freeze_step(&run->freeze, run->job.context, task, volume, FREEZE_WRITERS,
				  &error);
	if (err == PT_WAIT)
		return err;
	freeze_end(&run->freeze);
	if (err == PT_OK) {
		snapshot_name_by_time(task, volume, schedule->name, &snapshot);
		snapshot_add(task, volume, &snapshot);
		volume_put(task, volume);
		schedule->made_ms = task_wall_ms(task);
		run->last_seen = run->kept = 0;
	} else {
		event_add(task, EVENT_SCHEDULE_FAILED, "schedule '%s' of volume '%s': %s",
			  schedule->name, volume->name, error.message);
	}
	schedule->failed_ms = err == PT_OK ? 0 : task_wall_ms(task);
	schedule_put(task, schedule);
	return PT_OK;
}

/* Held snapshots stay, and do not count. Returns whether it is finished. */
static bool retire_surplus(struct schedule_job *run, struct volume *volume,
			   const struct schedule *schedule)
{
	struct task *task = &run->job.task;
	struct snapshot snapshot;
	for (size_t seen = 0; snapshot_of_schedule(task, schedule->id, run->last_seen, &snapshot);
	     seen++) {
		if (seen == SNAPSHOTS_PER_STEP)
			return false;
		run->last_seen = snapshot.id;
		if (snapshot.held || ++run->kept <= schedule->keep)
			continue;
		snapshot_retire(task, volume, &snapshot);
		volume_put(task, volume);
	}
	return true;
}

static pt_err run_schedule(struct job *job)
{
	struct schedule_job *run = CONTAINER_OF(job, struct schedule_job, job);
	struct task *task = &job->task;
	struct volume volume;
	struct schedule schedule;
	if (!volume_get(task, job->subject.first, &volume) || volume_is_replica(&volume) ||
	    !schedule_next(task, volume.id, job->subject.second - 1, &schedule) ||
	    schedule.id != job->subject.second)
		return PT_OK;
	if (run->freeze ||
	    (!run->last_seen && schedule_wait_ms(&schedule, task_wall_ms(task)) == 0))
		TRY(make_snapshot(run, &volume, &schedule));
	if (!retire_surplus(run, &volume, &schedule))
		return task_yield(task);
	timekeeper_wake(job->context);
	return PT_OK;
}

static void release_schedule_job(struct job *job)
{
	freeze_end(&CONTAINER_OF(job, struct schedule_job, job)->freeze);
}

const struct job_class run_schedule_job = {
	.name = "scheduled snapshot",
	.size = sizeof(struct schedule_job),
	.max_running = 64,
	.max_delay_ms = 1000,
	.step = run_schedule,
	.release = release_schedule_job,
};
