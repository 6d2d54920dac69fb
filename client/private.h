/* private.h: the state of a client, shared by the files of this folder. */
#pragma once

#include <sys/queue.h>

#include "client/client.h"
#include "common/map.h"

#define CLIENT_IO_BYTES MIB
#define CLIENT_HEADER_BYTES (4 * KIB) /* Room for all of a READ or WRITE but its data. */
#define CLIENT_MAX_RECORD_BYTES (CLIENT_IO_BYTES + CLIENT_HEADER_BYTES)

enum client_phase {
	PHASE_EXCHANGE_ID,
	PHASE_CREATE_SESSION,
	PHASE_READY,
	PHASE_SHUTTING_DOWN,
	PHASE_ENDED,
};

struct request;
TAILQ_HEAD(request_list, request);

struct slot {
	uint32_t sequence; /* The last that the server has answered. */
	struct request *request;
};

struct client {
	struct env *env;
	struct client_options options;
	struct client_stats stats;
	char implementation[256], owner[256];
	LIST_HEAD(, owned) owned;

	/* The connection (link.c). */
	struct rpc_conn *conn;
	size_t server_index, failed_tries;
	struct env_timer *connect_timer, *watch_timer;
	uint64_t heard_ms;	/* When this connection was made, or last gave a reply. */
	uint64_t answered_ms;	/* When a server last served us. */
	uint64_t busy_since_ms; /* When the slots were last all free. */
	bool watching, probing;

	/* The client id and the session (handshake.c). */
	enum client_phase phase;
	pt_err end_cause;
	verifier4 boot_verifier;
	clientid4 id;
	bool has_id, has_pnfs, binding;
	bool reclaiming; /* RECLAIM_COMPLETE must be answered before any other call. */
	uint32_t create_sequence;
	sessionid4 session;
	uint32_t mds_io_bytes;
	uint64_t lease_ms;
	client_done *shut_down_done;
	void *shut_down_arg;

	/* Requests (session.c). */
	struct slot *slots;
	uint32_t slot_count, busy_slots, highest_slot;
	uint32_t status_flags;
	bool renewing;
	struct request_list waiting;
	struct env_timer *fail_timer;
	struct buf message;
	struct rpc_cred message_cred;

	/* The back channel has one slot (callback.c). */
	uint32_t callback_sequence;
	struct buf callback_reply;

	struct map inodes;  /* handle -> struct inode */
	struct map devices; /* deviceid4 -> struct device */
	uint64_t owner_count;
	unsigned layout_opens; /* OPENs in flight that ask for a layout. */
};

/* client.c. Zeroed memory that client_free frees if owned_free has not. Both first call `release`,
 * which may be NULL, and which frees no other such memory. */
void *owned_new(struct client *client, size_t size, void (*release)(void *memory));
void *owned_new_unzeroed(struct client *client, size_t size);
void owned_free(void *memory);
/* For tests to find leaks that client_free would hide. */
size_t owned_count(const struct client *client);

/* A caller's callback. */
struct waiter {
	client_done *done;
	void *arg;
};

struct client_result result_of_error(pt_err err);
/* `parsed` says whether all that the caller needs was there. */
void result_set_status(struct client_result *result, const struct compound_reply *reply,
		       bool parsed);
void client_finish_later(struct client *client, struct waiter waiter, pt_err err);
uint64_t client_next_pause_ms(uint64_t pause_ms);
bool client_waited_too_long(const struct client *client, uint64_t since_ms);
/* Whether it has no metadata server; see direct.h. */
bool client_is_direct(const struct client *client);

/* link.c */
void link_init(struct client *client);
void link_hang_up(struct client *client);
/* Starts a COMPOUND in `client->message`, for link_call. */
struct buf *link_begin(struct client *client, uint32_t op_count);
/* `cred` is NULL for the client's own. */
void link_call(struct client *client, const struct rpc_cred *cred, rpc_done *done, void *arg);
/* Every reply goes through here first. Returns false if the connection is being replaced. */
bool link_accept_reply(struct client *client, pt_err err);
void link_note_served(struct client *client);
/* Leaves this server for the next. */
void link_move_on(struct client *client);

/* handshake.c */
/* Does what the phase calls for on a new connection. */
void handshake_continue(struct client *client);
void handshake_bind_back_channel(struct client *client);
void handshake_end(struct client *client, pt_err cause);

/* session.c */
void session_init(struct client *client);
void session_start(struct client *client, uint32_t slot_count);
void session_call_first(struct client *client, struct compound *compound, compound_done *done,
			void *arg);
void session_resend(struct client *client);
void session_renew(struct client *client);
/* Fails all requests, soon. */
void session_abandon(struct client *client);

/* callback.c */
void callback_serve(void *arg, const struct rpc_call *call);

/* layout.c */
nfsstat4 layouts_answer_recall(struct client *client, const CB_LAYOUTRECALL4args *args);
void layouts_return_all(struct client *client);
