/* conn.h: ONC RPC (RFC 5531) over one TCP stream, with calls in both directions.
 * A connection may be closed from any of its callbacks, and makes none after that. */
#pragma once

#include "common/env.h"

#define RPC_MAX_GROUPS 16

enum rpc_flavor { RPC_FLAVOR_NONE = 0, RPC_FLAVOR_SYS = 1 };

/* A received AUTH_NONE reads as user and group 65534. */
struct rpc_cred {
	uint32_t flavor;
	uint32_t uid, gid;
	uint32_t group_count;
	uint32_t groups[RPC_MAX_GROUPS];
	/* Further ones that a server has looked up, in rising order. They are never sent. */
	uint32_t found_group_count;
	const uint32_t *found_groups;
};

struct rpc_call {
	uint32_t xid; /* Ignored by rpc_send, which picks one. */
	uint32_t program, version, procedure;
	struct rpc_cred cred;
	struct slice args;   /* When received: 4-byte aligned, and valid during the callback. */
	struct slice tail;   /* When sent: bulk data to follow `args`, which gets its padding. */
	size_t record_bytes; /* When received: the size with the RPC header. */
};

struct rpc_conn;

/* The memory that a connection holds for its peer. */
struct rpc_load {
	size_t work_bytes;    /* Replies not yet sent, and all of a record that has begun. */
	size_t backlog_bytes; /* Received, and waiting to be admitted or delivered. */
};

struct rpc_handlers {
	/* Optional: without it calls get PROG_UNAVAIL. Bad RPC versions and credentials have been
	 * answered already. */
	void (*called)(void *arg, const struct rpc_call *call);
	/* Optional. */
	void (*connected)(void *arg);
	/* The stream died, or the peer sent a malformed or oversized record (PT_ERR_PROTOCOL).
	 * Our outstanding calls have failed by now. The owner still calls rpc_close. */
	void (*failed)(void *arg, pt_err cause);
	/* Optional. Asked before each record. After a no, none begins until rpc_readmit. */
	bool (*admit)(void *arg);
	/* Optional. It may abort the connection only if the backlog has grown. */
	void (*load_changed)(void *arg, struct rpc_load load);
};

/* Takes over `stream`. Memory grows with the bytes received, not with the length that a record
 * claims. Calls stop being delivered while the peer leaves too many replies unread. */
struct rpc_conn *rpc_accept(struct env *env, struct env_stream *stream, size_t max_record_bytes,
			    const struct rpc_handlers *handlers, void *arg);
/* `flags` are env_connect's. Calls may be sent at once. */
struct rpc_conn *rpc_connect(struct env *env, const struct address *address, unsigned flags,
			     size_t max_record_bytes, const struct rpc_handlers *handlers,
			     void *arg);
/* Frees the connection. Outstanding calls get no callback. Accepts NULL. */
void rpc_close(struct rpc_conn *conn);
/* Stops or resumes delivery, of records already received too. */
void rpc_pause(struct rpc_conn *conn, bool paused);
/* Delivers what has been received, during the call. Not from the connection's own callbacks. */
void rpc_readmit(struct rpc_conn *conn);
/* Fails the connection during the call, as if the peer had closed it. */
void rpc_abort(struct rpc_conn *conn);
/* Rises with each byte received or sent. */
uint64_t rpc_progress(const struct rpc_conn *conn);
void rpc_addresses(const struct rpc_conn *conn, struct address *local, struct address *peer);

/* From `called`, once: makes `bytes`, a part of the arguments, last until the result is freed. They
 * are moved only if they are few, or were never in a buffer of their own. */
void *rpc_keep(struct rpc_conn *conn, struct slice *bytes);

/* The size of the RPC header of a successful reply. */
#define RPC_REPLY_HEADER_BYTES 24

void rpc_reply(struct rpc_conn *conn, uint32_t xid, struct slice results);

enum rpc_refusal {
	RPC_REFUSE_PROGRAM,
	RPC_REFUSE_PROCEDURE,
	RPC_REFUSE_GARBAGE,
	RPC_REFUSE_SYSTEM_ERROR,
	RPC_REFUSE_WEAK_AUTH,
};

void rpc_refuse(struct rpc_conn *conn, uint32_t xid, enum rpc_refusal refusal);
void rpc_refuse_version(struct rpc_conn *conn, uint32_t xid, uint32_t lowest, uint32_t highest);

/* `results` is aligned like a call's arguments, and valid during the callback. Errors:
 * PT_ERR_UNREACHABLE (never sent), PT_ERR_DISCONNECTED, PT_ERR_TIMEOUT, PT_ERR_ACCESS (credential
 * refused), PT_ERR_UNSUPPORTED (program, version or procedure), PT_ERR_PROTOCOL. */
typedef void rpc_done(void *arg, pt_err err, struct slice results);

/* Sends the call once. `done` runs exactly once, later, unless the connection is closed first.
 * A `timeout_ms` of 0 waits as long as the connection lives. */
void rpc_send(struct rpc_conn *conn, const struct rpc_call *call, uint64_t timeout_ms,
	      rpc_done *done, void *arg);
