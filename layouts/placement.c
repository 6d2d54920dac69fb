#include "layouts/placement.h"

/* Leaves room for the server's own records, so that fences and removals go on working. */
#define RESERVE_BYTES (16 * MIB)
/* Coarse, so that servers with nearly the same room take turns. */
#define TOP_WEIGHT 64
#define RIVALS 2
#define CLEARLY_EMPTIER 0.01
/* Among more servers than this, a few are drawn by lot and the choice is made among those. */
#define MAX_SCANNED 32
#define SAMPLE_SIZE 8

bool placement_is_full(uint64_t free_bytes)
{
	return free_bytes < RESERVE_BYTES;
}

uint64_t placement_usable_bytes(uint64_t free_bytes)
{
	return free_bytes - MIN(free_bytes, RESERVE_BYTES);
}

bool placement_has_room(const struct placement_server *server, uint64_t bytes)
{
	return !server->total_bytes ||
	       !placement_is_full(server->free_bytes - MIN(server->free_bytes, bytes));
}

bool placement_is_local(const struct placement_server *server, const struct address *client)
{
	for (size_t i = 0; client && i < server->local_count; i++)
		if (network_contains(&server->local_to[i], client))
			return true;
	return false;
}

static uint64_t value_of(const struct placement_server *server, uint64_t key)
{
	for (size_t i = 0; i < server->label_count; i++)
		if (server->labels[i].key == key)
			return server->labels[i].value;
	return 0;
}

bool placement_has_label(const struct placement_server *server, struct placement_label label)
{
	return value_of(server, label.key) == label.value;
}

double placement_share_used(const struct placement_server *server)
{
	return server->total_bytes ? 1 - (double)server->free_bytes / (double)server->total_bytes
				   : 0;
}

bool placement_is_open(const struct placement_server *server)
{
	return server->up && !server->full && !server->resting && !server->draining &&
	       !server->source;
}

bool placement_suits(const struct placement_goal *goal, const struct placement_server *server)
{
	if (server->source || goal->in_place)
		return server->source && goal->in_place;
	if (server->cold != goal->cold)
		return false;
	return goal->on.key ? placement_has_label(server, goal->on) : server->local_count == 0;
}

bool placement_clashes(const struct placement_goal *goal, const struct placement_server *a,
		       const struct placement_server *b)
{
	return a->host == b->host ||
	       (goal->spread && value_of(a, goal->spread) == value_of(b, goal->spread));
}

static bool could_take(const struct placement *placement, const struct placement_goal *goal,
		       const struct placement_server *const *beside, size_t count,
		       const struct placement_server *server)
{
	if (server->full || server->draining || server->source || !placement_suits(goal, server))
		return false;
	if (placement->bytes && !placement_has_room(server, placement->bytes))
		return false;
	for (size_t i = 0; i < count; i++)
		if (placement_clashes(goal, server, beside[i]))
			return false;
	return !placement->is_barred || !placement->is_barred(placement->arg, server);
}

/* SplitMix64's finaliser. */
static uint64_t scramble(uint64_t number)
{
	number = (number ^ number >> 30) * 0xbf58476d1ce4e5b9;
	number = (number ^ number >> 27) * 0x94d049bb133111eb;
	return number ^ number >> 31;
}

struct candidates {
	size_t count;
	uint64_t most_free;
	const struct placement_server *servers[PLACEMENT_MAX_SERVERS];
};

static uint64_t weight_of(const struct candidates *candidates, size_t index)
{
	const struct placement_server *server = candidates->servers[index];
	if (!server->total_bytes) /* It has not answered a probe yet. */
		return TOP_WEIGHT;
	return 1 + server->free_bytes / (candidates->most_free / TOP_WEIGHT + 1);
}

static size_t draw(const struct candidates *candidates, uint64_t random)
{
	uint64_t total = 0;
	size_t index = 0;
	for (size_t i = 0; i < candidates->count; i++)
		total += weight_of(candidates, i);
	INVARIANT(total > 0);
	for (uint64_t point = random % total;
	     index + 1 < candidates->count && point >= weight_of(candidates, index); index++)
		point -= weight_of(candidates, index);
	return index;
}

/* Taking the server whose turn it is with the chance of its weight, and otherwise drawing by
 * weight, gives each the share that drawing alone would. A rival that is clearly emptier wins,
 * which keeps chance from piling up. */
static size_t pick(const struct candidates *candidates, size_t in_turn, uint64_t random,
		   size_t copy)
{
	size_t index = in_turn;
	if (copy > 0 || random % TOP_WEIGHT >= weight_of(candidates, index))
		index = draw(candidates, scramble(random));
	for (size_t i = 1; i <= RIVALS; i++) {
		size_t rival = scramble(random + i) % candidates->count;
		if (placement_share_used(candidates->servers[rival]) + CLEARLY_EMPTIER <
		    placement_share_used(candidates->servers[index]))
			index = rival;
	}
	return index;
}

static void add_candidate(struct candidates *candidates, const struct placement_server *server)
{
	candidates->servers[candidates->count++] = server;
	candidates->most_free = MAX(candidates->most_free, server->free_bytes);
}

static bool is_ready(const struct placement *placement, const struct placement_server *server)
{
	return !placement->is_ready || server->cold ||
	       placement->is_ready(placement->arg, server->id);
}

/* The sample starts with the server whose turn it is. NULL says nothing of the other servers. */
static const struct placement_server *
choose_from_sample(const struct placement *placement, const struct placement_goal *goal,
		   const struct placement_server *const *beside, size_t count, uint64_t random)
{
	struct candidates sample;
	sample.count = sample.most_free = 0;
	uint64_t lot = count ? scramble(~random) : placement->rotation;
	for (size_t i = 1; i <= placement->server_count / 4 && sample.count < SAMPLE_SIZE; i++) {
		const struct placement_server *server =
			&placement->servers[lot % placement->server_count];
		if (placement_is_open(server) && could_take(placement, goal, beside, count, server))
			add_candidate(&sample, server);
		/* Rotations recur, and must not bring the same sample each time. */
		lot = random = scramble(random + server->free_bytes + i);
	}
	if (sample.count < SAMPLE_SIZE)
		return NULL;
	const struct placement_server *server = sample.servers[pick(&sample, 0, random, count)];
	return is_ready(placement, server) ? server : NULL;
}

pt_err placement_choose(const struct placement *placement, const struct placement_goal *goal,
			const struct placement_server *const *beside, size_t count,
			const struct placement_server **chosen)
{
	INVARIANT(placement->server_count <= PLACEMENT_MAX_SERVERS);
	uint64_t random = scramble(placement->rotation * PLACEMENT_MAX_COPIES + count + 1);
	if (placement->server_count > MAX_SCANNED &&
	    (*chosen = choose_from_sample(placement, goal, beside, count, random)))
		return PT_OK;
	struct candidates candidates;
	pt_err otherwise = PT_ERR_NO_SPACE;
	candidates.count = candidates.most_free = 0;
	for (size_t i = 0; i < placement->server_count; i++) {
		const struct placement_server *server = &placement->servers[i];
		if (!could_take(placement, goal, beside, count, server))
			continue;
		otherwise = PT_ERR_UNREACHABLE;
		if (placement_is_open(server))
			add_candidate(&candidates, server);
	}
	while (candidates.count) {
		size_t index =
			pick(&candidates, placement->rotation % candidates.count, random, count);
		*chosen = candidates.servers[index];
		if (is_ready(placement, *chosen))
			return PT_OK;
		candidates.servers[index] = candidates.servers[--candidates.count];
		otherwise = PT_WAIT;
	}
	return otherwise;
}

pt_err placement_fill(const struct placement *placement, const struct placement_goal *goal,
		      const struct placement_server **chosen, size_t *count)
{
	const struct placement_goal eased[] = { *goal,
						{ .copies = goal->copies, .on = goal->on },
						{ .copies = goal->copies, .spread = goal->spread },
						{ .copies = goal->copies } };
	bool any_away = false;
	for (size_t level = 0; level < ARRAY_LEN(eased) && *count < goal->copies;) {
		pt_err err =
			placement_choose(placement, &eased[level], chosen, *count, &chosen[*count]);
		if (err == PT_WAIT)
			return err;
		any_away |= err == PT_ERR_UNREACHABLE;
		*count += err == PT_OK;
		level += err != PT_OK;
	}
	return *count ? PT_OK : any_away ? PT_WAIT : PT_ERR_NO_SPACE;
}
