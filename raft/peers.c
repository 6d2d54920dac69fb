#include "raft/driver.h"

#include <inttypes.h>

#include "common/log.h"

#define SILENT_TIMEOUTS 2 /* Election timeouts after which a member counts as unreachable. */
/* A member falls behind when it takes the first to apply an entry, and recovers within the second.
 */
#define BEHIND_MS 10000
#define CAUGHT_UP_MS 2000

static const struct peer *tracked(const struct replica *r, uint64_t id)
{
	for (size_t i = 0; i < ARRAY_LEN(r->peers); i++)
		if (r->peers[i].id == id)
			return &r->peers[i];
	return NULL;
}

struct peer *peers_find(struct replica *r, uint64_t id)
{
	const struct roster *roster = driver_roster(r);
	if (id == r->id || !roster_find(roster, id))
		return NULL;
	const struct peer *found = tracked(r, id);
	if (found)
		return &r->peers[found - r->peers];
	struct peer *unused = r->peers;
	while (roster_find(roster, unused->id))
		unused++;
	*unused = (struct peer){ .id = id };
	return unused;
}

bool peers_can_reach(const struct replica *r, uint64_t id)
{
	if (id == r->id)
		return true;
	const struct peer *peer = tracked(r, id);
	return peer && peer->heard && transport_peer(r->transport, id) &&
	       env_now_ms(r->env) - peer->heard_ms < SILENT_TIMEOUTS * r->election_timeout_ms;
}

uint64_t peers_applied_index(const struct replica *r, uint64_t id)
{
	if (id == r->id)
		return r->applied_index;
	const struct peer *peer = tracked(r, id);
	return peer ? peer->applied_index : 0;
}

void peers_judge_pace(struct replica *r, uint64_t tick_ms)
{
	const struct roster *roster = driver_roster(r);
	uint64_t newest = r->commit_index;
	for (size_t i = 0; i < roster->count; i++)
		newest = MAX(newest, peers_applied_index(r, roster->seats[i].member.id));
	for (size_t i = 0; i < roster->count; i++) {
		uint64_t id = roster->seats[i].member.id;
		struct pace *pace = id == r->id ? &r->own_pace : &peers_find(r, id)->pace;
		/* Its report is up to a tick old, and so is our look at it. */
		uint64_t grace_ms = 2 * tick_ms;
		pace->waited_ms += tick_ms;
		if (peers_applied_index(r, id) < pace->goal_index)
			pace->behind |= pace->waited_ms >= BEHIND_MS + grace_ms;
		else
			*pace = (struct pace){
				.goal_index = newest,
				.behind = pace->behind && pace->waited_ms > CAUGHT_UP_MS + grace_ms
			};
	}
}

bool peers_is_behind(const struct replica *r, uint64_t id)
{
	const struct peer *peer = tracked(r, id);
	return id == r->id ? r->own_pace.behind : peer && peer->pace.behind;
}

uint64_t peers_leader(const struct replica *r)
{
	if (driver_is_refused(r))
		return 0;
	if (r->leading_term)
		return r->id;
	return env_now_ms(r->env) - r->leader_heard_ms < r->election_timeout_ms ? r->leader_id : 0;
}

static const struct known_node *find_known(const struct hard_state *state, uint64_t id)
{
	for (size_t i = 0; i < state->known_count; i++)
		if (state->known[i].id == id)
			return &state->known[i];
	return NULL;
}

/* No message leaves until this is durable. */
static void remember(struct replica *r, struct known_node node)
{
	struct hard_state state = r->image->state;
	if (state.known_count == LOG_MAX_KNOWN) {
		size_t gone = 0;
		while (roster_find(driver_roster(r), state.known[gone].id))
			gone++;
		memmove(&state.known[gone], &state.known[gone + 1],
			(--state.known_count - gone) * sizeof(node));
	}
	state.known[state.known_count++] = node;
	log_store_set_state(r->log, &state);
}

enum refusal peers_admit(void *arg, const struct hello *hello)
{
	struct replica *r = arg;
	/* A removal that has not committed may be undone, perhaps by that very node. */
	if (roster_is_retired(log_image_roster(r->image, r->commit_index, NULL), hello->node_id))
		return REFUSAL_REMOVED;
	const struct known_node *known = find_known(&r->image->state, hello->node_id);
	if (known && known->incarnation != hello->incarnation)
		return REFUSAL_NEW_LOG;
	if (!known)
		remember(r, (struct known_node){ hello->node_id, hello->incarnation });
	r->shortest_timeout_ms = MIN(r->shortest_timeout_ms, hello->election_timeout_ms);
	return REFUSAL_NONE;
}

const char *peers_refusal_text(enum refusal refusal)
{
	if (refusal == REFUSAL_NEW_LOG)
		return "the cluster knew this node with another Raft log, so its disk was emptied "
		       "or "
		       "replaced. It has forgotten its votes and must not vote again. " LOG_REMEDY;
	if (refusal == REFUSAL_REMOVED)
		return "this node was removed from the cluster. The other members are not "
		       "affected. "
		       "To use it again, empty its data directory and add it under a new id";
	return NULL;
}

void peers_refused(void *arg, uint64_t by, enum refusal refusal)
{
	struct replica *r = arg;
	if (driver_is_refused(r))
		return;
	log_error("node %" PRIu64 " refuses us: %s", by, peers_refusal_text(refusal));
	struct hard_state state = r->image->state;
	state.refusal = refusal;
	log_store_set_state(r->log, &state);
	outbox_clear(r);
	settle_soon(r);
}

void peers_send_status(struct replica *r, uint64_t to)
{
	struct wire_message message;
	message.type = WIRE_STATUS;
	message.term = raft_current_term(&r->core);
	message.status.applied_index = r->applied_index;
	message.status.known_count = 0;
	const struct roster *roster = driver_roster(r);
	for (size_t i = 0; i < roster->count; i++) {
		const struct known_node *known =
			find_known(&r->image->state, roster->seats[i].member.id);
		if (known)
			message.status.known[message.status.known_count++] = *known;
	}
	outbox_send(r, to, &message);
}

/* Members pass on whom they know, so that one that never met a node can refuse its double too. */
void peers_take_status(struct replica *r, uint64_t from, const struct wire_message *message)
{
	struct peer *peer = peers_find(r, from);
	if (peer)
		peer->applied_index = message->status.applied_index;
	for (size_t i = 0; i < message->status.known_count; i++) {
		struct known_node node = message->status.known[i];
		if (peers_find(r, node.id) && !find_known(&r->image->state, node.id))
			remember(r, node);
	}
}
