/* transport.h: messages to and from other nodes, by id. Any message may be lost.
 * We dial every member and accept any node that proves itself, since a node that is behind may
 * not know its leader. Either connection carries messages both ways. */
#pragma once

#include "raft/link.h"

struct transport;

struct transport_handlers {
	/* Returns false if the message is malformed, which ends the connection. */
	bool (*received)(void *arg, uint64_t from, struct slice message);
	/* A connection is new, or its queue is empty again. */
	void (*writable)(void *arg, uint64_t id);
	/* A node asks for a checkpoint. The callee owns the link. */
	void (*checkpoint_wanted)(void *arg, struct link *link);
};

/* Listens on the context's own address. */
pt_err transport_open(struct link_context *context, const struct transport_handlers *handlers,
		      void *arg, struct transport **transport, struct error *error);
/* Accepts NULL. */
void transport_close(struct transport *transport);

/* Dials the members that we have no connection to, and hangs up on nodes that would no longer be
 * admitted. Call it regularly, and not from a handler. */
void transport_maintain(struct transport *transport, const struct roster *roster);

/* For so long, every message to or from this node is lost. */
void transport_isolate(struct transport *transport, uint64_t ms);

/* Drops the message if there is no connection, or its queue is at its bound. */
void transport_send(struct transport *transport, uint64_t to, struct slice message);
/* NULL without a connection. */
const struct hello *transport_peer(const struct transport *transport, uint64_t id);
/* Whether there is a connection, and it is without TLS. */
bool transport_is_in_the_clear(const struct transport *transport, uint64_t id);
/* Whether there is a connection, with little queued. */
bool transport_has_room(const struct transport *transport, uint64_t id);
