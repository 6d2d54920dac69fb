/* presence.h: what only the leader knows of its clients: connections, lease timers, and slots'
 * newest numbers. None of it is replicated, and a new leader starts it afresh. */
#pragma once

#include "mds/state/client.h"
#include "rpc/conn.h"

#define HOST_MAX_CLIENTS 8192

struct connection {
	uint64_t id; /* Never reused, so it is what others keep. */
	struct presence *presence;
	struct rpc_conn *rpc;
	struct address local, peer;
	size_t requests; /* Received and not answered. */
	void *server;
	struct inlet *inlet; /* See mds/nfs/admission.h. */
	LIST_HEAD(, back_call) back_calls;
};

/* A call of ours that a client has not answered. */
struct back_call {
	struct connection *connection;
	struct session_id session;
	struct callback *callback; /* NULL once nobody waits for it. */
	LIST_ENTRY(back_call) link;
};

struct live_slot {
	uint32_t sequence; /* Of the newest request, logged or not. */
	bool loaded, used, busy;
	/* An earlier leader may have answered requests that it did not log. They changed nothing,
	 * so any number ahead is new. That ends when the slot next logs. */
	bool accepts_gaps;
};

struct live_session {
	uint64_t back_connection; /* 0 if none was bound. */
	bool callback_busy;
	bool callback_number_sure; /* The client is known to have seen the stored number. */
	bool callback_fault;
	struct live_slot slots[];
};

struct presence *presence_new(struct core *core, uint64_t lease_ms);
void presence_free(struct presence *presence);
struct core *presence_core(const struct presence *presence);
/* Closes all connections, forgets all sessions, and starts every lease now. */
void presence_reset(struct presence *presence);

struct connection *presence_add_connection(struct presence *presence);
/* NULL once it has closed. */
struct connection *presence_connection(struct presence *presence, uint64_t id);
size_t presence_connection_count(const struct presence *presence);
void presence_close_connection(struct connection *connection);

/* Makes the entry on first use. */
struct live_session *presence_session(struct presence *presence, const struct session *session);
struct live_session *presence_find_session(struct presence *presence, struct session_id id);
void presence_forget_session(struct presence *presence, struct session_id id);

uint64_t presence_lease_ms(const struct presence *presence);
void presence_renew(struct presence *presence, uint64_t client);
void presence_renew_all(struct presence *presence);
/* Of those that have renewed since then. */
size_t presence_client_count(const struct presence *presence);
uint64_t presence_silence_ms(const struct presence *presence, uint64_t client);
/* Counts a new client against the host at `address`, until it is forgotten. False if that host has
 * brought this leader too many. */
bool presence_add_client(struct presence *presence, uint64_t client, struct address address);
void presence_forget_client(struct presence *presence, uint64_t client);

/* What a client has sent this leader. */
struct traffic {
	uint64_t bytes_read, bytes_written; /* File data. */
	uint64_t server_errors;		    /* Reports of I/O that failed on a data server. */
};

/* Adds to the totals of the session's client, unless the session has ended. */
void presence_count(struct presence *presence, struct session_id session, struct traffic more);
struct traffic presence_traffic(const struct presence *presence, uint64_t client);

/* The session's client could not connect to the relay. That is remembered for some minutes. */
void presence_note_relay_failure(struct presence *presence, struct session_id session);
bool presence_relay_has_failed(const struct presence *presence, uint64_t client);

/* The session's client could not connect to a data server, which then answered us. */
void presence_note_cut_off(struct presence *presence, struct session_id session, uint64_t server);
/* Whether that has gone on for seconds, and happened lately. A few other servers count too. */
bool presence_is_cut_off(const struct presence *presence, uint64_t client, uint64_t server);

static inline struct topic slots_topic(struct session_id id)
{
	return (struct topic){ TOPIC_SLOT, id.client, id.number };
}
