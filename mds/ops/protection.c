#include "mds/ops/protection.h"

#include "mds/blobs/pool.h"
#include "mds/ops/cold.h"
#include "mds/ops/mend.h"
#include "mds/ops/steward.h"

enum protection blob_protection(const struct mds *mds, struct task *task, const struct blob *blob,
				struct assessment *assessment)
{
	struct blob seen = *blob;
	bool has_shared = false, has_shared_up = false;
	for (size_t i = 0; i < blob_current_copies(blob); i++) {
		const struct placement_server *server =
			fleet_member(mds->fleet, blob->copies[i].server);
		/* They differ at most in writes that nobody has been told are safe. */
		if (blob->flags & BLOB_UNSETTLED)
			seen.copies[i].state = COPY_OK;
		bool shared =
			seen.copies[i].state == COPY_OK && !server->local_count && !server->lost;
		has_shared |= shared;
		has_shared_up |= shared && server->up;
	}
	blob_assess(mds, task, &seen, assessment);
	if (blob->flags & BLOB_FAILING)
		return PROTECTION_LOST;
	if (assessment->plan.counts_enough && has_shared_up)
		return PROTECTION_MET;
	if (assessment->plan.counts_enough)
		return has_shared ? PROTECTION_AWAY : PROTECTION_ONLY_LOCAL;
	return assessment->plan.action == PLAN_UNMET ? PROTECTION_UNMET : PROTECTION_COMING;
}

static bool is_among(uint64_t server, const uint64_t *servers, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (servers[i] == server)
			return true;
	return false;
}

bool blob_needs_servers(const struct fleet *fleet, const struct blob *blob, uint64_t asker,
			const uint64_t *servers, size_t count)
{
	uint64_t first = 0;
	for (size_t i = blob_current_copies(blob); i-- > 0;) {
		const struct placement_server *server = fleet_member(fleet, blob->copies[i].server);
		if (is_among(server->id, servers, count))
			first = server->id;
		else if (blob->copies[i].state == COPY_OK && server->up && !server->resting)
			return false;
	}
	return first == asker;
}

bool blob_is_only_on(const struct fleet *fleet, const struct blob *blob, uint64_t server)
{
	bool has_it = false;
	for (size_t i = 0; i < blob_current_copies(blob); i++) {
		uint64_t holder = blob->copies[i].server;
		if (holder == server)
			has_it = true;
		else if (fleet_health(fleet, holder).up)
			return false;
	}
	return has_it;
}

static bool is_evicting(UNUSED void *arg, const struct placement_server *server)
{
	return steward_bytes_to_evict(server) > 0;
}

static pt_err add_cached_copy(const struct mds *mds, struct task *task, struct blob *blob,
			      struct placement_label on)
{
	struct placement placement = pool_placement(mds->fleet, task, blob);
	const struct placement_server *beside[BLOB_MAX_COPIES], *chosen;
	if (blob->copy_count >= BLOB_MAX_COPIES - 1) /* The last place is for repair. */
		return PT_ERR_NO_SPACE;
	for (size_t i = 0; i < blob->copy_count; i++)
		beside[i] = fleet_member(mds->fleet, blob->copies[i].server);
	placement.is_barred = is_evicting;
	TRY(placement_choose(&placement, &(struct placement_goal){ .copies = 1, .on = on }, beside,
			     blob->copy_count, &chosen));
	struct copy *copy = pool_add_copy(mds->fleet, task, blob, chosen->id);
	copy->state = COPY_STALE;
	copy->purpose = COPY_CACHED;
	blob_put(task, blob);
	return PT_OK;
}

enum prefetch blob_prefetch(const struct mds *mds, struct task *task, struct blob *blob,
			    struct placement_label on)
{
	struct assessment assessment;
	bool begun = false;
	if (blob_has_cold_copy(blob, COPY_OK))
		blob_keep_staged(task, blob);
	for (const struct copy *copy = blob->copies; copy < blob->copies + blob->copy_count;
	     copy++) {
		const struct placement_server *server = fleet_member(mds->fleet, copy->server);
		if (!placement_has_label(server, on) || !server->up || server->cold)
			continue;
		if (copy->state == COPY_OK)
			return PREFETCH_THERE;
		begun = true;
	}
	if (blob->flags & (BLOB_UNSETTLED | BLOB_FAILING))
		return PREFETCH_BUSY;
	if (blob->flags)
		return PREFETCH_COMING;
	pt_err err = begun ? PT_OK : add_cached_copy(mds, task, blob, on);
	if (err != PT_OK)
		return err == PT_WAIT ? PREFETCH_COMING : PREFETCH_NO_ROOM;
	blob_assess(mds, task, blob, &assessment);
	blob_insist(task, blob, &assessment);
	return PREFETCH_COMING;
}
