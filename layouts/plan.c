#include "layouts/plan.h"

/* A copy leaves a full server only for one that is emptier by this share. */
#define PLAN_LEAST_GAIN 0.05

struct planning {
	const struct plan_copy *copies;
	size_t count;
	const struct placement *placement;
	double fullest_leaving; /* As a share; above 1 if no copy is leaving. */
};

/* The copies that count toward a goal. */
struct tally {
	unsigned mask;
	size_t count, ok, ok_and_up;
	const struct placement_server *servers[PLACEMENT_MAX_COPIES];
};

static bool may_count(const struct plan_copy *copy, const struct placement_goal *goal, bool strict)
{
	const struct placement_server *server = copy->server;
	if (server->lost ||
	    (copy->state == COPY_STALE && (server->full || server->draining || server->source)))
		return false;
	if (!strict)
		return copy->purpose != COPY_CACHED || !server->local_count;
	return !server->draining && copy->purpose != COPY_LEAVING && placement_suits(goal, server);
}

/* Copies that must stay come first, so that a cache is not counted in place of one. */
static struct tally count_toward(const struct planning *planning, const struct placement_goal *goal,
				 bool strict)
{
	struct tally tally = { 0 };
	for (size_t turn = 0; turn < 2 * planning->count && tally.count < goal->copies; turn++) {
		size_t i = turn % planning->count;
		const struct plan_copy *copy = &planning->copies[i];
		bool counts = (copy->purpose == COPY_CACHED) == (turn >= planning->count) &&
			      may_count(copy, goal, strict);
		for (size_t j = 0; counts && j < tally.count; j++)
			counts = !placement_clashes(goal, copy->server, tally.servers[j]);
		if (!counts)
			continue;
		tally.mask |= 1U << i;
		tally.servers[tally.count++] = copy->server;
		tally.ok += copy->state == COPY_OK;
		tally.ok_and_up +=
			copy->state == COPY_OK && copy->server->up && !copy->server->unprobed;
	}
	return tally;
}

static bool is_barred(void *arg, const struct placement_server *server)
{
	const struct planning *planning = arg;
	for (size_t i = 0; i < planning->count; i++) {
		const struct plan_copy *copy = &planning->copies[i];
		if (copy->server->id == server->id ||
		    (copy->purpose == COPY_CACHED && copy->server->local_count &&
		     copy->server->host == server->host))
			return true;
	}
	return placement_share_used(server) > planning->fullest_leaving - PLAN_LEAST_GAIN;
}

static bool is_ready(void *arg, uint64_t server)
{
	const struct placement *placement = ((const struct planning *)arg)->placement;
	return !placement->is_ready || placement->is_ready(placement->arg, server);
}

static pt_err choose(struct planning *planning, const struct placement_goal *goal,
		     const struct tally *tally, struct plan *plan)
{
	struct placement placement = *planning->placement;
	placement.is_ready = is_ready;
	placement.is_barred = is_barred;
	placement.arg = planning;
	if (planning->count == PLACEMENT_MAX_COPIES)
		return PT_ERR_NO_SPACE;
	return placement_choose(&placement, goal, tally->servers, tally->count, &plan->server);
}

static bool find(const struct planning *planning, unsigned mask, uint64_t first, size_t *found)
{
	for (size_t i = 0; i < planning->count; i++) {
		*found = (first + i) % planning->count;
		if (mask & 1U << *found)
			return true;
	}
	return false;
}

/* Sets of copies, as bits. */
struct kinds {
	unsigned stale, doubtful, mendable, cached, may_stay, readable;
};

static struct kinds sort_out(struct planning *planning)
{
	struct kinds kinds = { 0 };
	planning->fullest_leaving = 2;
	for (size_t i = 0; i < planning->count; i++) {
		const struct plan_copy *copy = &planning->copies[i];
		const struct placement_server *server = copy->server;
		kinds.stale |= (copy->state == COPY_STALE) << i;
		kinds.doubtful |= (copy->state != COPY_OK) << i;
		kinds.mendable |= (copy->state != COPY_OK && server->up && !server->resting &&
				   copy->purpose != COPY_LEAVING)
				  << i;
		kinds.readable |= (copy->state == COPY_OK && server->up) << i;
		kinds.cached |= (copy->purpose == COPY_CACHED && !server->draining &&
				 !server->lost && !(copy->state == COPY_STALE && server->full))
				<< i;
		if (copy->purpose != COPY_LEAVING || server->local_count)
			continue;
		kinds.may_stay |= 1U << i;
		if (copy->state == COPY_OK)
			planning->fullest_leaving = placement_share_used(server);
	}
	return kinds;
}

static struct plan with(struct plan plan, enum plan_action action)
{
	plan.action = action;
	return plan;
}

struct plan plan_next(const struct placement *placement, const struct placement_goal *goal,
		      const struct plan_copy *copies, size_t count, uint64_t attempt)
{
	struct planning planning = { .copies = copies, .count = count, .placement = placement };
	struct placement_goal eased = { .copies = goal->copies };
	struct kinds kinds = sort_out(&planning);
	struct tally strict = count_toward(&planning, goal, true);
	struct tally any = count_toward(&planning, &eased, false);
	bool complete = strict.count == goal->copies;
	/* While the goal is short of servers, copies elsewhere protect the data. */
	unsigned wanted = strict.mask | kinds.cached | (complete ? 0 : any.mask);
	struct plan plan = { .counted = strict.mask,
			     .sound_copies = any.ok,
			     .counts_enough = strict.ok == goal->copies };

	if (find(&planning, kinds.stale & ~wanted, 0, &plan.copy))
		return with(plan, PLAN_DROP);
	if (strict.ok_and_up == goal->copies && find(&planning, ~wanted, 0, &plan.copy))
		return with(plan, PLAN_DROP);
	if (plan.counts_enough && find(&planning, kinds.cached & strict.mask, 0, &plan.copy))
		return with(plan, PLAN_STAY);
	if (plan.counts_enough && !(kinds.doubtful & wanted))
		return with(plan, find(&planning, ~wanted, 0, &plan.copy) ? PLAN_WAIT : PLAN_MET);
	if (!kinds.readable)
		return with(plan, PLAN_WAIT);
	if (find(&planning, kinds.mendable & wanted, attempt, &plan.copy))
		return with(plan, PLAN_MEND);
	if (complete)
		return with(plan, PLAN_WAIT);

	pt_err err = choose(&planning, goal, &strict, &plan);
	if (err == PT_OK)
		return with(plan, PLAN_ADD);
	if (err != PT_WAIT && find(&planning, kinds.may_stay, 0, &plan.copy))
		return with(plan, PLAN_STAY);
	if (err != PT_WAIT && any.count < goal->copies &&
	    choose(&planning, &eased, &any, &plan) == PT_OK)
		return with(plan, PLAN_ADD);
	plan.awaits_readiness = err == PT_WAIT;
	return with(plan, err == PT_ERR_NO_SPACE ? PLAN_UNMET : PLAN_WAIT);
}
