#include "mds/state/presence.h"

#define RELAY_PAUSE_MS 300000
/* Less than this is a data server that has just restarted. */
#define CUT_OFF_REPORTS 3
#define CUT_OFF_AFTER_MS 2000
#define CUT_OFF_FOR_MS 60000
/* Linux waits two minutes before it asks again for a file, and one for a silent server. */
#define CUT_OFF_MEMORY_MS 240000

struct activity {
	struct traffic traffic;
	uint64_t no_relay_until_ms;
	struct cut_off {
		uint64_t reports, first_ms, last_ms;
		uint64_t servers; /* A bit for each, which some share. */
	} cut_off;
};

/* A host that has introduced clients. */
struct origin {
	struct address address; /* With port 0. */
	size_t clients;
};

struct presence {
	struct core *core;
	uint64_t lease_ms;
	uint64_t all_renewed_ms;
	uint64_t last_connection_id;
	struct map connections, sessions, renewals, activities;
	struct map origins, origins_by_client;
};

static uint64_t now_ms(const struct presence *presence)
{
	return env_now_ms(core_env(presence->core));
}

struct presence *presence_new(struct core *core, uint64_t lease_ms)
{
	struct presence *presence = mem_zalloc(sizeof(*presence));
	presence->core = core;
	presence->lease_ms = lease_ms;
	return presence;
}

void presence_free(struct presence *presence)
{
	free(presence);
}

void presence_reset(struct presence *presence)
{
	for (struct connection *connection; (connection = map_pop(&presence->connections));)
		presence_close_connection(connection);
	for (void *entry; (entry = map_pop(&presence->sessions));)
		free(entry);
	for (void *entry; (entry = map_pop(&presence->activities));)
		free(entry);
	while (map_pop(&presence->origins_by_client))
		continue;
	for (void *entry; (entry = map_pop(&presence->origins));)
		free(entry);
	presence_renew_all(presence);
}

struct connection *presence_add_connection(struct presence *presence)
{
	struct connection *connection = mem_zalloc(sizeof(*connection));
	connection->id = ++presence->last_connection_id;
	connection->presence = presence;
	map_put(&presence->connections, MAP_KEY(connection->id), connection);
	return connection;
}

struct connection *presence_connection(struct presence *presence, uint64_t id)
{
	return map_get(&presence->connections, MAP_KEY(id));
}

size_t presence_connection_count(const struct presence *presence)
{
	return map_count(&presence->connections);
}

void presence_close_connection(struct connection *connection)
{
	map_remove(&connection->presence->connections, MAP_KEY(connection->id));
	rpc_close(connection->rpc);
	/* Calls are left only when leadership ends, and their tasks have finished by then. */
	for (struct back_call *call = LIST_FIRST(&connection->back_calls), *next; call;
	     call = next) {
		next = LIST_NEXT(call, link);
		INVARIANT(!call->callback);
		free(call);
	}
	free(connection);
}

struct live_session *presence_session(struct presence *presence, const struct session *session)
{
	struct live_session *live = presence_find_session(presence, session->id);
	if (live)
		return live;
	live = mem_zalloc(sizeof(*live) + session->slot_count * sizeof(live->slots[0]));
	live->callback_number_sure = session->callback_sequence == 0;
	map_put(&presence->sessions, MAP_KEY(session->id), live);
	return live;
}

struct live_session *presence_find_session(struct presence *presence, struct session_id id)
{
	return map_get(&presence->sessions, MAP_KEY(id));
}

void presence_forget_session(struct presence *presence, struct session_id id)
{
	free(map_remove(&presence->sessions, MAP_KEY(id)));
	core_notify(presence->core, slots_topic(id));
}

uint64_t presence_lease_ms(const struct presence *presence)
{
	return presence->lease_ms;
}

void presence_renew(struct presence *presence, uint64_t client)
{
	uint64_t *renewed_ms = map_get(&presence->renewals, MAP_KEY(client));
	if (!renewed_ms) {
		renewed_ms = mem_alloc(sizeof(*renewed_ms));
		map_put(&presence->renewals, MAP_KEY(client), renewed_ms);
	}
	*renewed_ms = now_ms(presence);
}

void presence_renew_all(struct presence *presence)
{
	for (void *entry; (entry = map_pop(&presence->renewals));)
		free(entry);
	presence->all_renewed_ms = now_ms(presence);
}

size_t presence_client_count(const struct presence *presence)
{
	return map_count(&presence->renewals);
}

uint64_t presence_silence_ms(const struct presence *presence, uint64_t client)
{
	const uint64_t *renewed_ms = map_get(&presence->renewals, MAP_KEY(client));
	return now_ms(presence) - (renewed_ms ? *renewed_ms : presence->all_renewed_ms);
}

bool presence_add_client(struct presence *presence, uint64_t client, struct address address)
{
	address.port = 0;
	struct origin *origin = map_get(&presence->origins, MAP_KEY(address));
	if (!origin) {
		origin = mem_zalloc(sizeof(*origin));
		origin->address = address;
		map_put(&presence->origins, MAP_KEY(address), origin);
	}
	if (origin->clients == HOST_MAX_CLIENTS)
		return false;
	origin->clients++;
	map_put(&presence->origins_by_client, MAP_KEY(client), origin);
	return true;
}

void presence_forget_client(struct presence *presence, uint64_t client)
{
	struct origin *origin = map_remove(&presence->origins_by_client, MAP_KEY(client));
	if (origin && --origin->clients == 0)
		free(map_remove(&presence->origins, MAP_KEY(origin->address)));
	free(map_remove(&presence->renewals, MAP_KEY(client)));
	free(map_remove(&presence->activities, MAP_KEY(client)));
}

/* NULL if the session has ended. */
static struct activity *activity_of(struct presence *presence, struct session_id session)
{
	if (!presence_find_session(presence, session))
		return NULL;
	struct activity *activity = map_get(&presence->activities, MAP_KEY(session.client));
	if (!activity) {
		activity = mem_zalloc(sizeof(*activity));
		map_put(&presence->activities, MAP_KEY(session.client), activity);
	}
	return activity;
}

void presence_count(struct presence *presence, struct session_id session, struct traffic more)
{
	struct activity *activity = activity_of(presence, session);
	if (!activity)
		return;
	activity->traffic.bytes_read += more.bytes_read;
	activity->traffic.bytes_written += more.bytes_written;
	activity->traffic.server_errors += more.server_errors;
}

struct traffic presence_traffic(const struct presence *presence, uint64_t client)
{
	const struct activity *activity = map_get(&presence->activities, MAP_KEY(client));
	return activity ? activity->traffic : (struct traffic){ 0 };
}

void presence_note_relay_failure(struct presence *presence, struct session_id session)
{
	struct activity *activity = activity_of(presence, session);
	if (activity)
		activity->no_relay_until_ms = now_ms(presence) + RELAY_PAUSE_MS;
}

bool presence_relay_has_failed(const struct presence *presence, uint64_t client)
{
	const struct activity *activity = map_get(&presence->activities, MAP_KEY(client));
	return activity && now_ms(presence) < activity->no_relay_until_ms;
}

static uint64_t bit_of_server(uint64_t server)
{
	return (uint64_t)1 << server % 61;
}

void presence_note_cut_off(struct presence *presence, struct session_id session, uint64_t server)
{
	struct activity *activity = activity_of(presence, session);
	if (!activity)
		return;
	struct cut_off *cut_off = &activity->cut_off;
	if (!cut_off->reports || now_ms(presence) - cut_off->last_ms > CUT_OFF_MEMORY_MS)
		*cut_off = (struct cut_off){ .first_ms = now_ms(presence) };
	cut_off->reports++;
	cut_off->last_ms = now_ms(presence);
	cut_off->servers |= bit_of_server(server);
}

bool presence_is_cut_off(const struct presence *presence, uint64_t client, uint64_t server)
{
	const struct activity *activity = map_get(&presence->activities, MAP_KEY(client));
	if (!activity || !(activity->cut_off.servers & bit_of_server(server)))
		return false;
	const struct cut_off *cut_off = &activity->cut_off;
	return cut_off->reports >= CUT_OFF_REPORTS &&
	       cut_off->last_ms - cut_off->first_ms >= CUT_OFF_AFTER_MS &&
	       now_ms(presence) - cut_off->last_ms < CUT_OFF_FOR_MS;
}

struct core *presence_core(const struct presence *presence)
{
	return presence->core;
}
