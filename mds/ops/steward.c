#include "mds/ops/steward.h"

#include "mds/core/events.h"
#include "mds/core/settings.h"
#include "mds/ops/survey.h"

#define TICK_MS 1000
#define SERVERS_PER_STEP 128
#define FIRST_PAUSE_MS 2000
#define MAX_PAUSE_MS ((uint64_t)5 * 60000)
/* For files that were renamed to under another objective. */
#define LONGEST_ROUND_MS ((uint64_t)3600 * 1000)
#define FIRST_ROUND_MS 10000
/* A cache starts to evict below the first share of free space, and goes on to the second. */
#define EVICT_BELOW_PERCENT 10
#define EVICT_TO_PERCENT 20

/* Of the surveys of one server, or of all blobs. */
struct pace {
	uint64_t due_ms, pause_ms;
	uint64_t fleet_changes; /* When it was last started. */
	uint64_t rested_ms;	/* When the server was last seen in maintenance. */
	bool recalled;		/* Since the server last served. */
};

struct steward {
	struct task task;
	struct mds *mds;
	struct map paces; /* By server; 0 for all blobs. */
	size_t position;
	uint64_t round_started_ms, round_ms;
	double mean_share_used;
};

static struct pace *pace_of(struct steward *steward, uint64_t server)
{
	struct pace *pace = map_get(&steward->paces, MAP_KEY(server));
	if (!pace) {
		pace = mem_zalloc(sizeof(*pace));
		map_put(&steward->paces, MAP_KEY(server), pace);
	}
	return pace;
}

static uint64_t now_ms(const struct steward *steward)
{
	return env_now_ms(core_env(steward->mds->core));
}

/* A survey that leaves its cause in place is repeated less and less often, until something changes.
 */
static void survey_if(struct steward *steward, uint64_t server, bool needed)
{
	struct pace *pace = pace_of(steward, server);
	uint64_t changes = fleet_changes(steward->mds->fleet);
	if (!needed && !survey_is_owed(&steward->task, server)) {
		pace->pause_ms = 0;
		pace->due_ms = now_ms(steward) + FIRST_PAUSE_MS;
		return;
	}
	if (changes != pace->fleet_changes)
		pace->pause_ms = pace->due_ms = 0;
	if (now_ms(steward) < pace->due_ms)
		return;
	pace->pause_ms = MIN(MAX(2 * pace->pause_ms, FIRST_PAUSE_MS), MAX_PAUSE_MS);
	pace->due_ms = now_ms(steward) + pace->pause_ms;
	pace->fleet_changes = changes;
	survey_start(&steward->task, server);
}

uint64_t steward_bytes_to_evict(const struct placement_server *server)
{
	uint64_t percent = server->total_bytes / 100;
	return server->up && server->free_bytes < EVICT_BELOW_PERCENT * percent
		       ? EVICT_TO_PERCENT * percent - server->free_bytes
		       : 0;
}

static bool is_balanced_with_others(const struct placement_server *server)
{
	return server->up && server->total_bytes && !server->local_count && !server->resting &&
	       !server->draining;
}

uint64_t steward_bytes_to_shed(struct mds *mds, struct task *task,
			       const struct placement_server *server)
{
	if (!is_balanced_with_others(server))
		return 0;
	double above = placement_share_used(server) - mds->steward->mean_share_used;
	/* Moves under way do not show in the servers' space yet. */
	if (above * 100 <= (double)setting_get(task, SETTING_REBALANCE_GAP) ||
	    jobs_count(task, JOB_MOVE_BLOB, 1))
		return 0;
	return (uint64_t)(above * (double)server->total_bytes);
}

static void judge_silence(struct steward *steward, const struct placement_server *member)
{
	struct task *task = &steward->task;
	struct server_health health = fleet_health(steward->mds->fleet, member->id);
	struct server server;
	struct pace *pace = pace_of(steward, member->id);
	if (member->resting)
		pace->rested_ms = now_ms(steward);
	uint64_t silent_ms = MIN(health.down_ms, now_ms(steward) - pace->rested_ms);
	bool lost = !health.up &&
		    (health.empty || silent_ms >= setting_get(task, SETTING_REPAIR_DELAY));
	if (lost && !member->lost && server_get(task, member->id, &server))
		event_add(task, EVENT_SERVER_LOST,
			  "the copies on %s are being made again elsewhere", server.name);
	fleet_set_lost(steward->mds->fleet, member->id, lost);
}

static void look_at(struct steward *steward, const struct placement_server *server)
{
	struct task *task = &steward->task;
	struct server_usage usage = server_usage_get(task, server->id);
	struct pace *pace = pace_of(steward, server->id);
	bool holds = usage.copies > usage.dead_copies, away = !server->up || server->resting;
	judge_silence(steward, server);
	if (away && holds && !pace->recalled && !server->cold)
		job_add(task, JOB_RECALL_SERVER, (struct job_subject){ .first = server->id }, 0);
	pace->recalled = away;
	if (!usage.copies && fleet_health(steward->mds->fleet, server->id).given_up)
		job_add(task, JOB_FORGET_SERVER, (struct job_subject){ .first = server->id }, 0);
	survey_if(steward, server->id,
		  holds && (server->lost || server->draining ||
			    (!away && (usage.stale_copies || usage.unverified_copies ||
				       usage.missing_copies)) ||
			    (usage.cached_copies && steward_bytes_to_evict(server)) ||
			    steward_bytes_to_shed(steward->mds, task, server)));
}

static void begin_tick(struct steward *steward, const struct placement_server *servers,
		       size_t count)
{
	double total = 0, free_bytes = 0;
	for (size_t i = 0; i < count; i++) {
		if (!is_balanced_with_others(&servers[i]))
			continue;
		total += (double)servers[i].total_bytes;
		free_bytes += (double)servers[i].free_bytes;
	}
	steward->mean_share_used = total > 0 ? 1 - free_bytes / total : 1;
	survey_if(steward, 0, false);
	if (now_ms(steward) - steward->round_started_ms < steward->round_ms ||
	    !surveys_recur(&steward->task))
		return;
	steward->round_started_ms = now_ms(steward);
	steward->round_ms = LONGEST_ROUND_MS; /* The survey says if it must be sooner. */
	survey_start(&steward->task, 0);
}

static pt_err tick(struct task *task)
{
	struct steward *steward = CONTAINER_OF(task, struct steward, task);
	size_t count;
	const struct placement_server *servers = fleet_members(steward->mds->fleet, &count);
	if (steward->position == 0)
		begin_tick(steward, servers, count);
	for (size_t done = 0; steward->position < count; steward->position++, done++) {
		if (done == SERVERS_PER_STEP)
			return task_yield(task);
		look_at(steward, &servers[steward->position]);
	}
	steward->position = 0;
	return task_sleep(task, TICK_MS);
}

static void finish(struct task *task, UNUSED bool confirmed)
{
	struct steward *steward = CONTAINER_OF(task, struct steward, task);
	for (void *pace; (pace = map_pop(&steward->paces));)
		free(pace);
	steward->mds->steward = NULL;
	free(steward);
}

void steward_start(struct mds *mds)
{
	static const struct task_ops ops = { tick, finish };
	struct steward *steward = mds->steward = mem_zalloc(sizeof(*steward));
	steward->mds = mds;
	steward->mean_share_used = 1;
	steward->round_started_ms = now_ms(steward);
	steward->round_ms = FIRST_ROUND_MS;
	task_start(mds->core, &steward->task, &ops);
}

void steward_wake(struct mds *mds)
{
	task_wake(&mds->steward->task);
}

void steward_note_aging(struct mds *mds, struct task *task, const struct objective *objective)
{
	uint64_t after_ms = objective->after_ms ? objective->after_ms : UINT64_MAX;
	if (objective->snapshots.key[0] || label_is_cold(mds->fleet, &objective->on))
		after_ms = MIN(after_ms, setting_get(task, SETTING_COLD_IDLE));
	mds->steward->round_ms = MIN(mds->steward->round_ms, MAX(after_ms / 4, TICK_MS));
}
