#include "mds/ops/mirrors.h"

#include "mds/ops/damage.h"
#include "mds/ops/mend.h"
#include "mds/ops/recall.h"

#define AWAIT_COPY_MS 100
/* For it to begin. */
#define AWAIT_COMPARISON_MS 5000

/* The higher, the sooner a copy is left out of writes. */
enum unfitness { FIT, UNFIT_ELSEWHERE, UNFIT_RESTING, UNFIT_FULL };

static enum unfitness unfitness_of(const struct fleet *fleet, const struct copy *copy,
				   const struct address *writer)
{
	const struct placement_server *server = fleet_member(fleet, copy->server);
	if (server->full)
		return UNFIT_FULL;
	if (server->resting)
		return UNFIT_RESTING;
	return copy->purpose == COPY_CACHED && server->local_count &&
			       !placement_is_local(server, writer)
		       ? UNFIT_ELSEWHERE
		       : FIT;
}

/* The ok copy can still be read, so its heir need not take over unseen. */
static pt_err await_comparison(struct request *request, const struct blob *blob)
{
	struct task *task = &request->task;
	uint64_t now_ms = env_now_ms(core_env(task->core));
	if (!request->compare_by_ms)
		request->compare_by_ms = now_ms + AWAIT_COMPARISON_MS;
	return now_ms < request->compare_by_ms && blob_hurry(request->mds, task, blob)
		       ? task_sleep(task, AWAIT_COPY_MS)
		       : PT_OK;
}

/* No layout may name a copy that writers leave out. Nor may even a fenced one have a sure mirror
 * that is no longer the first copy: see crossing.h. */
static pt_err leave_out(struct request *request, struct blob *blob, unsigned unfit)
{
	struct task *task = &request->task;
	struct range range = { blob->offset, blob->end };
	size_t first_fit = (size_t)__builtin_ctz(~unfit);
	if (blob->flags & BLOB_UNSETTLED) {
		blob_revoke(task, blob);
		return blob_wait(task, blob);
	}
	if (first_fit ? layouts_recall(task, blob->file, range, false)
		      : layouts_recall_readers(task, blob->file, range, false))
		return task_wait_for(task, file_topic(blob->file));
	if (blob->copies[first_fit].state != COPY_OK)
		TRY(await_comparison(request, blob));
	copy_promote(task, blob, first_fit);
	for (size_t i = 0; i < blob->copy_count; i++) {
		struct copy *copy = &blob->copies[i];
		if (!(unfit & 1U << i))
			continue;
		copy->state = COPY_STALE;
		if (copy->purpose == COPY_CACHED)
			copy->purpose = COPY_LEAVING;
	}
	blob_put(task, blob);
	return PT_OK;
}

pt_err mirrors_ready_for_writing(struct request *request, struct blob *blob,
				 const struct address *writer)
{
	const struct fleet *fleet = request->mds->fleet;
	size_t count = blob_current_copies(blob), up = 0;
	enum unfitness best = UNFIT_FULL;
	for (size_t i = 0; i < count; i++) {
		up += fleet_member(fleet, blob->copies[i].server)->up;
		best = MIN(best, unfitness_of(fleet, &blob->copies[i], writer));
	}
	if (up == 0)
		return task_wait_for(&request->task, (struct topic){ .kind = TOPIC_POOLS });
	if (up < count) {
		blob_revoke(&request->task, blob); /* The fence leaves the silent ones behind. */
		return blob_wait(&request->task, blob);
	}
	if (best == UNFIT_FULL)
		return blob->deferred && blob_hurry(request->mds, &request->task, blob)
			       ? task_sleep(&request->task, AWAIT_COPY_MS)
			       : PT_ERR_NO_SPACE;
	unsigned unfit = 0;
	for (size_t i = 0; i < count; i++)
		unfit |= (unfitness_of(fleet, &blob->copies[i], writer) > best) << i;
	return unfit ? leave_out(request, blob, unfit) : PT_OK;
}

pt_err mirrors_ready_for_reading(struct request *request, struct blob *blob)
{
	size_t first_up = 0, count = blob_current_copies(blob);
	while (first_up < count &&
	       !fleet_member(request->mds->fleet, blob->copies[first_up].server)->up)
		first_up++;
	if (first_up == count || blob->copies[first_up].state == COPY_OK)
		return PT_OK;
	blob_revoke(&request->task, blob);
	return blob_wait(&request->task, blob);
}

enum rank { RANK_LOCAL, RANK_CACHED, RANK_SHARED, RANK_ELSEWHERE, RANK_AWAY, RANK_COUNT };

static enum rank rank_of(const struct fleet *fleet, const struct copy *copy,
			 const struct client *client)
{
	const struct placement_server *server = fleet_member(fleet, copy->server);
	if (!server->up || server->resting)
		return RANK_AWAY;
	if (server->local_count)
		return placement_is_local(server, &client->address) ? RANK_LOCAL : RANK_ELSEWHERE;
	return copy->purpose == COPY_CACHED ? RANK_CACHED : RANK_SHARED;
}

/* Linux reads from the first mirror alone, so clients start at different ones. But it sends a read
 * that a recall has stopped to the next mirror of the new layout, and would wait there for ever. So
 * a server that is away is named only for want of another. */
size_t mirrors_for_reading(const struct fleet *fleet, const struct blob *blob,
			   const struct client *client, struct copy *mirrors)
{
	size_t count = blob_ok_copies(blob), listed = 0;
	uint64_t first = (client->id * 0x9e3779b97f4a7c15) >> 40;
	for (enum rank rank = 0; rank < (listed ? RANK_AWAY : RANK_COUNT); rank++)
		for (size_t i = 0; i < count; i++) {
			const struct copy *copy = &blob->copies[(first + i) % count];
			if (copy->cold || rank_of(fleet, copy, client) != rank)
				continue;
			mirrors[listed] = *copy;
			mirrors[listed++].ids = fleet_reader_ids(fleet, copy->ids);
		}
	return listed;
}
