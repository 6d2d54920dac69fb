/* plan.h: the next step that brings a blob's copies closer to their goal. Repair, drain, rebalance,
 * tiering and the protection of Tier 0 are all this. */
#pragma once

#include "layouts/placement.h"

/* Stored. */
enum copy_state {
	COPY_OK,
	COPY_UNVERIFIED, /* Gets every write, but may differ in ones that were in flight. */
	COPY_STALE,	 /* Has missed writes. Never read, never promoted. */
};

/* Stored. */
enum copy_purpose {
	COPY_KEPT,
	COPY_CACHED,  /* Near its readers. It need not count, and goes when its server fills. */
	COPY_LEAVING, /* It goes once the others meet the goal. */
};

struct plan_copy {
	const struct placement_server *server;
	enum copy_state state;
	enum copy_purpose purpose;
};

enum plan_action {
	PLAN_MET,
	PLAN_ADD,   /* An empty copy on `server`. */
	PLAN_MEND,  /* `copy`, from an ok one. */
	PLAN_DROP,  /* `copy`. */
	PLAN_STAY,  /* `copy` is to be kept: it has nowhere better to go, or is a cache that counts.
		     */
	PLAN_WAIT,  /* For a server that is away or not ready. */
	PLAN_UNMET, /* No set of the present servers meets the goal. */
};

struct plan {
	enum plan_action action;
	size_t copy;
	const struct placement_server *server;
	unsigned counted;      /* The copies that count toward the goal, as bits. */
	size_t sound_copies;   /* Ok, on different hosts, and neither cached nor lost. */
	bool awaits_readiness; /* Of a server that is up, so the wait is short. */
	bool counts_enough; /* The goal's copies are all ok, though others may be left to drop. */
};

static inline bool plan_acts(const struct plan *plan)
{
	return plan->action != PLAN_MET && plan->action != PLAN_WAIT && plan->action != PLAN_UNMET;
}

/* `copies` is in order of state. No copy that is ok or unverified is dropped until the goal's are
 * all ok and their servers up. `attempt` varies the choice among copies to mend. */
struct plan plan_next(const struct placement *placement, const struct placement_goal *goal,
		      const struct plan_copy *copies, size_t count, uint64_t attempt);
