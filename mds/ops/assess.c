#include "mds/ops/assess.h"

#include "mds/blobs/pool.h"
#include "mds/fs/segment.h"
#include "mds/ops/cold.h"
#include "mds/ops/foreign.h"
#include "mds/state/state.h"

#define USE_GRAIN_MS ((uint64_t)3600 * 1000)
#define FINE_USE_GRAIN_MS 1000

static uint64_t unused_ms(struct task *task, const struct blob *blob, bool is_in_its_file)
{
	if (is_in_its_file && file_use_get(task, blob->file).layouts)
		return 0;
	return task_wall_ms(task) - MIN(task_wall_ms(task), blob->used_ms);
}

static struct plan plan_of(const struct mds *mds, struct task *task, const struct blob *blob,
			   const struct placement_goal *goal, uint64_t attempt)
{
	struct placement placement = pool_placement(mds->fleet, task, blob);
	struct plan_copy copies[BLOB_MAX_COPIES];
	placement.rotation += attempt;
	placement.bytes = blob_bytes(blob);
	for (size_t i = 0; i < blob->copy_count; i++)
		copies[i] = (struct plan_copy){ fleet_member(mds->fleet, blob->copies[i].server),
						blob->copies[i].state, blob->copies[i].purpose };
	return plan_next(&placement, goal, copies, blob->copy_count, attempt);
}

static void assess(const struct mds *mds, struct task *task, const struct blob *blob,
		   uint64_t attempt, struct assessment *assessment)
{
	struct objective *objective = &assessment->objective;
	struct chill chill;
	bool is_held = objective->snapshots.key[0] && blob_is_only_in_snapshots(task, blob);
	if (is_held) {
		objective->on = objective->snapshots;
		objective->after_ms = 0;
		objective->is_adrift = false; /* That label is meant for just such data. */
	}
	bool ages = objective->after_ms || objective->on.key[0] || objective->is_adrift;
	uint64_t idle_ms = ages ? unused_ms(task, blob, !is_held) : 0;
	bool is_cold = chill_find(mds->fleet, task, blob, objective, idle_ms, &chill);
	assessment->goal = objective_goal(objective, mds->fleet, idle_ms);
	if (is_cold && chill.is_stored) {
		struct blob seen = chill_view(&chill, blob);
		/* Its number of copies stays, for when it comes back. */
		assessment->goal.cold = true;
		assessment->plan = plan_of(mds, task, &seen, &chill.goal, attempt);
		return;
	}
	if (blob_stays_on_source(mds->fleet, blob, objective, &assessment->goal))
		assessment->goal = (struct placement_goal){ .copies = 1, .in_place = true };
	assessment->plan = plan_of(mds, task, blob, &assessment->goal, attempt);
	if (is_cold)
		chill_plan_upload(&chill, mds->fleet, task, blob, attempt, assessment);
}

void blob_assess_for(const struct mds *mds, struct task *task, const struct blob *blob,
		     struct assessment *assessment)
{
	assess(mds, task, blob, 0, assessment);
}

void blob_assess_again(const struct mds *mds, struct task *task, const struct blob *blob,
		       uint64_t failures, struct assessment *assessment)
{
	objective_of_blob(task, blob, &assessment->objective);
	assess(mds, task, blob, failures, assessment);
}

void blob_assess(const struct mds *mds, struct task *task, const struct blob *blob,
		 struct assessment *assessment)
{
	blob_assess_again(mds, task, blob, 0, assessment);
}

bool blob_has_heir_only(const struct mds *mds, const struct blob *blob)
{
	bool has_heir = false;
	for (size_t i = 0; i < blob_current_copies(blob); i++) {
		const struct placement_server *server =
			fleet_member(mds->fleet, blob->copies[i].server);
		if (blob->copies[i].state == COPY_OK && (!server->lost || server->cold))
			return false;
		has_heir |= server->up;
	}
	return has_heir;
}

void blob_note_use(struct task *task, const struct inode *inode, struct blob *blob)
{
	uint64_t now_ms = task_wall_ms(task);
	struct volume volume;
	if (now_ms < blob->used_ms + FINE_USE_GRAIN_MS ||
	    (now_ms < blob->used_ms + USE_GRAIN_MS &&
	     !(volume_get(task, inode->home, &volume) && volume.has_objectives)))
		return;
	blob->used_ms = now_ms;
	blob_put(task, blob);
}
