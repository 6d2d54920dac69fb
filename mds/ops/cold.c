#include "mds/ops/cold.h"

#include "mds/blobs/pool.h"
#include "mds/core/settings.h"
#include "mds/ops/mend.h"
#include "mds/ops/steward.h"

/* No topic says that staging has failed, or that the store is back. */
#define STAGE_POLL_MS 500
/* Half of the shortest time after which data can be idle. */
#define USE_GRAIN_MS 500

static bool is_stored(const struct fleet *fleet, const struct blob *blob,
		      const struct placement_goal *goal)
{
	for (size_t i = 0; i < blob_ok_copies(blob); i++) {
		const struct placement_server *server = fleet_member(fleet, blob->copies[i].server);
		/* Only a blob with another copy can do anything about a store that is lost. */
		if (placement_suits(goal, server) && !server->draining && (!server->lost || i == 0))
			return true;
	}
	return false;
}

static bool try_label(const struct fleet *fleet, const struct blob *blob, const struct label *label,
		      bool is_idle, struct chill *chill)
{
	*chill = (struct chill){
		.goal = { .copies = 1, .on = label_hash(label->key, label->value), .cold = true },
		.is_idle = is_idle,
	};
	if (!fleet_has_store(fleet, chill->goal.on, true))
		return false;
	chill->is_stored = is_stored(fleet, blob, &chill->goal);
	return is_idle || chill->is_stored;
}

bool chill_find(const struct fleet *fleet, struct task *task, const struct blob *blob,
		const struct objective *objective, uint64_t unused_ms, struct chill *chill)
{
	bool aged = objective->after_ms && unused_ms >= objective->after_ms;
	if (!blob_bytes(blob) || (blob->flags & BLOB_CHANGING))
		return false;
	if (!aged && label_is_cold(fleet, &objective->on) &&
	    try_label(fleet, blob, &objective->on,
		      unused_ms >= setting_get(task, SETTING_COLD_IDLE), chill))
		return true;
	if (objective->after_ms && try_label(fleet, blob, &objective->after, aged, chill))
		return true;
	/* What sent it to its store may have gone with its file. That is no reason to fetch it. */
	if (!objective->is_adrift || !blob_has_cold_copy(blob, COPY_OK))
		return false;
	*chill = (struct chill){ .goal = { .copies = 1, .cold = true },
				 .is_idle = unused_ms >= setting_get(task, SETTING_COLD_IDLE) };
	return chill->is_stored = is_stored(fleet, blob, &chill->goal);
}

struct blob chill_view(const struct chill *chill, const struct blob *blob)
{
	struct blob seen = *blob;
	for (struct copy *copy = seen.copies; copy < seen.copies + seen.copy_count; copy++)
		if (!copy->cold && copy->purpose != COPY_LEAVING)
			copy->purpose = chill->is_idle ? COPY_LEAVING : COPY_CACHED;
	return seen;
}

static bool has_copy_there(void *blob, const struct placement_server *server)
{
	return blob_copy_on(blob, server->id) != NULL;
}

static bool is_readable(const struct fleet *fleet, const struct blob *blob, bool cold)
{
	for (size_t i = 0; i < blob_ok_copies(blob); i++)
		if (blob->copies[i].cold == cold && fleet_member(fleet, blob->copies[i].server)->up)
			return true;
	return false;
}

void chill_plan_upload(const struct chill *chill, const struct fleet *fleet, struct task *task,
		       const struct blob *blob, uint64_t attempt, struct assessment *assessment)
{
	struct plan *plan = &assessment->plan;
	struct placement placement = pool_placement(fleet, task, blob);
	const struct placement_server *store;
	plan->counts_enough = false;
	for (size_t i = blob_current_copies(blob); i < blob->copy_count; i++)
		if (blob->copies[i].cold) {
			plan->action = PLAN_DROP;
			plan->copy = i;
			return;
		}
	if (plan_acts(plan))
		return;
	placement.rotation += attempt;
	placement.is_barred = has_copy_there;
	placement.arg = (void *)blob; /* A store is always ready. */
	bool can_upload = blob->copy_count < BLOB_MAX_COPIES &&
			  (is_readable(fleet, blob, false) || is_readable(fleet, blob, true)) &&
			  placement_choose(&placement, &chill->goal, NULL, 0, &store) == PT_OK;
	plan->action = can_upload ? PLAN_ADD : PLAN_WAIT;
	plan->server = can_upload ? store : NULL;
}

void blob_keep_staged(struct task *task, struct blob *blob)
{
	uint64_t now_ms = task_wall_ms(task);
	if (now_ms < blob->used_ms + USE_GRAIN_MS)
		return;
	blob->used_ms = now_ms;
	blob_put(task, blob);
}

struct staging {
	struct task *task;
	struct blob *blob;
};

static bool has_pool(void *arg, uint64_t server)
{
	return pool_ready_files(((struct staging *)arg)->task, server) > 0;
}

/* One that is evicting would drop the copy again at once. */
static bool is_unfit(void *arg, const struct placement_server *server)
{
	return has_copy_there(((struct staging *)arg)->blob, server) ||
	       steward_bytes_to_evict(server);
}

static pt_err add_staged_copy(struct fleet *fleet, struct task *task, struct blob *blob)
{
	struct placement placement = pool_placement(fleet, task, blob);
	const struct placement_server *chosen;
	struct objective objective;
	if (blob->copy_count == BLOB_MAX_COPIES)
		return PT_ERR_NO_SPACE;
	objective_of_blob(task, blob, &objective);
	struct placement_goal goal = objective_goal(&objective, fleet, 0);
	placement.rotation += blob->generation; /* Which rises when a copy has failed. */
	placement.bytes = blob_bytes(blob);
	placement.is_ready = has_pool;
	placement.is_barred = is_unfit;
	placement.arg = &(struct staging){ task, blob };
	pt_err err = placement_choose(&placement, &goal, NULL, 0, &chosen);
	if (err != PT_OK && err != PT_WAIT)
		err = placement_choose(&placement, &(struct placement_goal){ 0 }, NULL, 0, &chosen);
	TRY(err);
	struct copy *copy = pool_add_copy(fleet, task, blob, chosen->id);
	copy->state = COPY_STALE;
	copy->purpose = COPY_CACHED;
	blob_put(task, blob);
	return PT_OK;
}

static bool is_being_staged(const struct fleet *fleet, const struct blob *blob)
{
	for (size_t i = blob_ok_copies(blob); i < blob->copy_count; i++) {
		const struct placement_server *server = fleet_member(fleet, blob->copies[i].server);
		if (!server->cold && server->up && !server->resting)
			return true;
	}
	return false;
}

pt_err blob_stage(struct request *request, struct blob *blob)
{
	struct task *task = &request->task;
	struct fleet *fleet = request->mds->fleet;
	if (!blob_has_cold_copy(blob, COPY_OK) || is_readable(fleet, blob, false))
		return PT_OK;
	if (request->speculative || request->mds->read_only)
		return PT_ERR_UNSUPPORTED;
	if (is_readable(fleet, blob, true)) {
		pt_err err =
			is_being_staged(fleet, blob) ? PT_OK : add_staged_copy(fleet, task, blob);
		if (err != PT_OK && err != PT_WAIT)
			return PT_ERR_UNSUPPORTED;
		blob_keep_staged(task, blob);
		if (err == PT_OK)
			blob_hurry_staging(request->mds, task, blob);
	}
	task_sleep(task, STAGE_POLL_MS);
	return task_wait_for(task, file_topic(blob->file));
}
