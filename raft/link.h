/* link.h: a connection between two members that have proved who they are. It carries checksummed
 * frames, and ends when the other side falls silent. */
#pragma once

#include "raft/log_image.h"

enum link_purpose { LINK_MESSAGES, LINK_CHECKPOINT };

/* How a node introduces itself. */
struct hello {
	uint8_t cluster_id[REPLICA_CLUSTER_ID_BYTES];
	uint64_t node_id, incarnation, origin;
	uint64_t election_timeout_ms, max_entry_bytes;
	struct address address;	   /* Where it listens. */
	enum link_purpose purpose; /* The dialer's counts. */
	struct release_info release;
};

/* Shared by a node's links, which it must outlive. */
struct link_context {
	struct env *env;
	struct hello self;
	char *secret;
	/* Judges a node that has proved itself. */
	enum refusal (*admit)(void *arg, const struct hello *peer);
	/* A node that has proved itself refuses us. */
	void (*refused)(void *arg, uint64_t by, enum refusal refusal);
	void *arg;
	uint64_t quiet_until_ms;       /* Failed handshakes repeat, and are not all logged. */
	const struct tls_context *tls; /* Or NULL. */
};

struct link;

/* Any of these may close the link. */
struct link_handlers {
	void (*ready)(void *arg, struct link *link);
	void (*received)(void *arg, struct link *link, struct slice frame);
	void (*drained)(void *arg, struct link *link); /* Optional. */
	/* The owner still closes it. PT_ERR_ACCESS if the handshake failed. */
	void (*failed)(void *arg, struct link *link, pt_err cause);
};

struct link *link_dial(struct link_context *context, uint64_t id, const struct address *address,
		       enum link_purpose purpose, const struct link_handlers *handlers, void *arg);
struct link *link_accept(struct link_context *context, struct env_stream *stream,
			 const struct link_handlers *handlers, void *arg);
void link_set_handlers(struct link *link, const struct link_handlers *handlers, void *arg);
/* Accepts NULL. */
void link_close(struct link *link);

/* These need a link that is ready. A frame is not empty, and at most link_max_frame_bytes. */
const struct hello *link_peer(const struct link *link);
void link_send(struct link *link, struct slice frame);
size_t link_queued(const struct link *link);
bool link_has_tls(const struct link *link);

static inline size_t link_max_frame_bytes(const struct link_context *context)
{
	return context->self.max_entry_bytes + 2 * MIB;
}
