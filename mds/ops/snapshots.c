#include "mds/ops/snapshots.h"

#include <time.h>

#include "mds/core/events.h"
#include "mds/core/format.h"
#include "mds/fs/replication.h"
#include "mds/ops/admin.h"
#include "mds/ops/freeze.h"
#include "mds/ops/retire.h"
#include "mds/ops/survey.h"
#include "mds/ops/timekeeper.h"

pt_err admin_snapshot_find(struct task *task, const char *volume_name, const char *name,
			   struct volume *volume, struct snapshot *snapshot, struct error *error)
{
	TRY(admin_volume_find(task, volume_name, volume, error));
	if (snapshot_named(task, volume->id, slice_of_text(name), snapshot))
		return PT_OK;
	return error_set(error, PT_ERR_NOT_FOUND,
			 "there is no snapshot '%s@%.80s': 'pontoon snapshot list %s' shows them",
			 volume->name, name, volume->name);
}

pt_err snapshot_check_room(const struct volume *volume, struct error *error)
{
	if (volume->snapshot_count < VOLUME_MAX_SNAPSHOTS)
		return PT_OK;
	return error_set(error, PT_ERR_NO_SPACE, "a volume takes up to %d snapshots: delete some",
			 VOLUME_MAX_SNAPSHOTS);
}

void snapshot_name_by_time(struct task *task, const struct volume *volume, const char *prefix,
			   struct snapshot *snapshot)
{
	time_t seconds = (time_t)(task_wall_ms(task) / 1000);
	struct tm utc;
	struct snapshot other;
	char stamp[32];
	INVARIANT(gmtime_r(&seconds, &utc) &&
		  strftime(stamp, sizeof(stamp), "%Y%m%d-%H%M%S", &utc));
	text_format(snapshot->name, sizeof(snapshot->name), "%s-%s", prefix, stamp);
	for (unsigned n = 2;
	     snapshot_named(task, volume->id, slice_of_text(snapshot->name), &other); n++)
		text_format(snapshot->name, sizeof(snapshot->name), "%s-%s-%u", prefix, stamp, n);
}

/* Writers may go on at once: what they do is ordered after this step. */
static pt_err freeze_for_this_step(struct request *request, const struct volume *volume,
				   enum freeze_scope scope, struct error *error)
{
	TRY(admin_check_not_replica(volume, error));
	TRY(snapshot_check_room(volume, error));
	TRY(freeze_step(&request->freeze, request->mds, &request->task, volume, scope, error));
	freeze_end(&request->freeze);
	return PT_OK;
}

pt_err admin_snapshot_create(struct request *request, const char *volume_name, const char *name,
			     struct snapshot *snapshot, struct error *error)
{
	struct task *task = &request->task;
	struct volume volume;
	TRY(admin_check_name("snapshot", name, SNAPSHOT_NAME_SIZE, error));
	TRY(admin_volume_find(task, volume_name, &volume, error));
	if (snapshot_named(task, volume.id, slice_of_text(name), snapshot))
		return error_set(error, PT_ERR_EXISTS,
				 "snapshot '%s@%s' already exists: choose another name",
				 volume.name, name);
	TRY(freeze_for_this_step(request, &volume, FREEZE_WRITERS, error));
	*snapshot = (struct snapshot){ 0 };
	text_format(snapshot->name, sizeof(snapshot->name), "%s", name);
	snapshot_add(task, &volume, snapshot);
	volume_put(task, &volume);
	return PT_OK;
}

pt_err admin_snapshot_delete(struct request *request, const char *volume_name, const char *name,
			     struct error *error)
{
	struct volume volume;
	struct snapshot snapshot;
	TRY(admin_snapshot_find(&request->task, volume_name, name, &volume, &snapshot, error));
	if (snapshot.held)
		return error_set(error, PT_ERR_IN_USE,
				 "snapshot '%s@%s' is held: first run 'pontoon snapshot release'",
				 volume.name, name);
	if (replication_needs_snapshot(&request->task, &snapshot))
		return error_set(
			error, PT_ERR_IN_USE,
			"replication goes on from snapshot '%s@%s', and deletes it when it "
			"has newer ones",
			volume.name, name);
	snapshot_retire(&request->task, &volume, &snapshot);
	volume_put(&request->task, &volume);
	return PT_OK;
}

pt_err admin_snapshot_hold(struct request *request, const char *volume_name, const char *name,
			   bool held, struct snapshot *snapshot, struct error *error)
{
	struct volume volume;
	TRY(admin_snapshot_find(&request->task, volume_name, name, &volume, snapshot, error));
	snapshot_set_held(&request->task, &volume, snapshot, held);
	volume_put(&request->task, &volume);
	return PT_OK;
}

pt_err admin_snapshot_rollback(struct request *request, const char *volume_name, const char *name,
			       bool force, struct snapshot *present, struct error *error)
{
	struct task *task = &request->task;
	struct volume volume;
	struct snapshot target;
	TRY(admin_snapshot_find(task, volume_name, name, &volume, &target, error));
	TRY(freeze_for_this_step(request, &volume, force ? FREEZE_ALL : FREEZE_ALL_IF_IDLE, error));
	*present = (struct snapshot){ 0 };
	snapshot_name_by_time(task, &volume, "before-rollback", present);
	snapshot_add(task, &volume, present);
	volume_branch_off(task, &volume, &target, volume_name);
	if (volume.has_objectives)
		survey_afresh(task, true);
	timekeeper_wake(request->mds);
	event_add(task, EVENT_ROLLBACK, "volume '%s' went back to '%s'; what it was is in '%s'",
		  volume.name, target.name, present->name);
	return PT_OK;
}

pt_err admin_snapshot_clone(struct request *request, const char *volume_name, const char *name,
			    const char *clone_name, struct volume *clone, struct error *error)
{
	struct task *task = &request->task;
	struct snapshot origin;
	TRY(admin_snapshot_find(task, volume_name, name, clone, &origin, error));
	TRY(admin_check_volume_name_is_free(task, clone_name, error));
	clone->id = counter_next(task, COUNTER_SERIAL);
	text_format(clone->name, sizeof(clone->name), "%s", clone_name);
	clone->created_ns = task->now_ns;
	clone->is_clone = format_allows(task->core, FORMAT_GUARDS);
	clone->branch = clone->snapshot_count = clone->held_count = clone->shown = 0;
	volume_branch_off(task, clone, &origin, volume_name);
	if (clone->keep_versions_ms)
		timekeeper_wake(request->mds);
	return PT_OK;
}

/* Returns whether there is one of that name, and counts those before it. */
static bool find_schedule(struct task *task, const struct volume *volume, const char *name,
			  struct schedule *schedule, size_t *count)
{
	schedule->id = 0;
	for (*count = 0; schedule_next(task, volume->id, schedule->id, schedule); ++*count)
		if (strcmp(schedule->name, name) == 0)
			return true;
	return false;
}

pt_err admin_schedule_add(struct request *request, const char *volume_name,
			  struct schedule *schedule, struct error *error)
{
	struct task *task = &request->task;
	struct volume volume;
	struct schedule other;
	size_t count;
	TRY(admin_check_name("schedule", schedule->name, SCHEDULE_NAME_SIZE, error));
	if (schedule->every_ms < SCHEDULE_MIN_EVERY_MS || schedule->every_ms > ADMIN_MAX_PERIOD_MS)
		return error_set(error, PT_ERR_INVALID,
				 "a schedule's period must be from 1 second to 100 years");
	if (schedule->keep < 1 || schedule->keep > SCHEDULE_MAX_KEEP)
		return error_set(error, PT_ERR_INVALID, "a schedule keeps from 1 to %d snapshots",
				 SCHEDULE_MAX_KEEP);
	TRY(admin_volume_find(task, volume_name, &volume, error));
	TRY(admin_check_not_replica(&volume, error));
	if (find_schedule(task, &volume, schedule->name, &other, &count))
		return error_set(error, PT_ERR_EXISTS,
				 "volume '%s' already has a schedule '%s': choose another name",
				 volume.name, schedule->name);
	if (count == VOLUME_MAX_SCHEDULES)
		return error_set(error, PT_ERR_NO_SPACE, "a volume takes up to %d schedules",
				 VOLUME_MAX_SCHEDULES);
	schedule->volume = volume.id;
	schedule->id = counter_next(task, COUNTER_SERIAL);
	schedule->made_ms = schedule->failed_ms = 0;
	schedule_put(task, schedule);
	timekeeper_wake(request->mds);
	return PT_OK;
}

pt_err admin_schedule_remove(struct request *request, const char *volume_name, const char *name,
			     struct error *error)
{
	struct volume volume;
	struct schedule schedule;
	size_t count;
	TRY(admin_volume_find(&request->task, volume_name, &volume, error));
	if (!find_schedule(&request->task, &volume, name, &schedule, &count))
		return error_set(error, PT_ERR_NOT_FOUND,
				 "volume '%s' has no schedule '%.80s': 'pontoon snapshot schedule "
				 "list' shows them",
				 volume.name, name);
	schedule_delete(&request->task, &schedule);
	return PT_OK;
}
