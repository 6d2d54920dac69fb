#include "raft/transport.h"

#include <inttypes.h>
#include <sys/queue.h>

#include "common/log.h"

#define MAX_STRANGERS 32 /* Accepted connections that have not proved themselves. */
#define LITTLE_QUEUED_BYTES MIB
#define REJECTED_PAUSE_TIMEOUTS 2 /* Election timeouts until we dial again. */

struct connection {
	TAILQ_ENTRY(connection) place;
	struct transport *transport;
	struct link *link; /* NULL while we wait to dial again. */
	uint64_t id;	   /* 0 for a stranger. */
	bool dialed, ready;
	struct address address;
	uint64_t redial_at_ms;
};

struct transport {
	struct link_context *context;
	const struct transport_handlers *handlers;
	void *arg;
	struct env_listener *listener;
	uint64_t isolated_until_ms;
	/* The last to become ready is first: an older one may lead to a process that is gone. */
	TAILQ_HEAD(, connection) connections;
};

static const struct link_handlers link_handlers;

static struct connection *connection_new(struct transport *transport)
{
	struct connection *connection = mem_zalloc(sizeof(*connection));
	connection->transport = transport;
	TAILQ_INSERT_TAIL(&transport->connections, connection, place);
	return connection;
}

static void connection_free(struct connection *connection)
{
	TAILQ_REMOVE(&connection->transport->connections, connection, place);
	link_close(connection->link);
	free(connection);
}

static struct connection *find(const struct transport *transport, uint64_t id, bool dialed)
{
	struct connection *connection;
	TAILQ_FOREACH(connection, &transport->connections, place)
		if (connection->id == id && connection->dialed == dialed)
			return connection;
	return NULL;
}

static struct link *ready_link(const struct transport *transport, uint64_t id)
{
	struct connection *connection;
	TAILQ_FOREACH(connection, &transport->connections, place)
		if (connection->id == id && connection->ready)
			return connection->link;
	return NULL;
}

static bool is_isolated(const struct transport *transport)
{
	return transport->isolated_until_ms &&
	       env_now_ms(transport->context->env) < transport->isolated_until_ms;
}

static void dial(struct connection *connection)
{
	connection->link =
		link_dial(connection->transport->context, connection->id, &connection->address,
			  LINK_MESSAGES, &link_handlers, connection);
}

static void link_failed(void *arg, struct link *link, pt_err cause)
{
	struct connection *connection = arg;
	if (!connection->dialed) {
		connection_free(connection);
		return;
	}
	const struct link_context *context = connection->transport->context;
	bool was_ready = connection->ready;
	link_close(link);
	connection->link = NULL;
	connection->ready = false;
	if (cause == PT_ERR_ACCESS)
		connection->redial_at_ms =
			env_now_ms(context->env) +
			REJECTED_PAUSE_TIMEOUTS * context->self.election_timeout_ms;
	else if (was_ready)
		dial(connection);
}

static void link_ready(void *arg, struct link *link)
{
	struct connection *connection = arg;
	struct transport *transport = connection->transport;
	const struct hello *peer = link_peer(link);
	if (!connection->dialed && peer->purpose == LINK_CHECKPOINT) {
		connection->link = NULL;
		connection_free(connection);
		transport->handlers->checkpoint_wanted(transport->arg, link);
		return;
	}
	struct connection *older =
		connection->dialed ? NULL : find(transport, peer->node_id, false);
	if (older)
		connection_free(older);
	connection->id = peer->node_id;
	connection->ready = true;
	TAILQ_REMOVE(&transport->connections, connection, place);
	TAILQ_INSERT_HEAD(&transport->connections, connection, place);
	transport->handlers->writable(transport->arg, connection->id);
}

static void link_received(void *arg, struct link *link, struct slice frame)
{
	struct connection *connection = arg;
	struct transport *transport = connection->transport;
	if (is_isolated(transport) ||
	    transport->handlers->received(transport->arg, connection->id, frame))
		return;
	log_warn("node %" PRIu64 " sent a malformed Raft message, which was ignored",
		 connection->id);
	link_failed(connection, link, PT_ERR_ACCESS);
}

static void link_drained(void *arg, struct link *link UNUSED)
{
	struct connection *connection = arg;
	connection->transport->handlers->writable(connection->transport->arg, connection->id);
}

static const struct link_handlers link_handlers = { .ready = link_ready,
						    .received = link_received,
						    .drained = link_drained,
						    .failed = link_failed };

static void accepted(void *arg, struct env_stream *stream)
{
	struct transport *transport = arg;
	size_t strangers = 0;
	struct connection *connection;
	TAILQ_FOREACH(connection, &transport->connections, place)
		strangers += connection->id == 0;
	if (strangers >= MAX_STRANGERS)
		connection_free(find(transport, 0, false));
	connection = connection_new(transport);
	connection->link = link_accept(transport->context, stream, &link_handlers, connection);
}

pt_err transport_open(struct link_context *context, const struct transport_handlers *handlers,
		      void *arg, struct transport **opened, struct error *error)
{
	struct transport *transport = mem_alloc(sizeof(*transport));
	*transport = (struct transport){ .context = context, .handlers = handlers, .arg = arg };
	TAILQ_INIT(&transport->connections);
	if (env_listen(context->env, &context->self.address, accepted, transport,
		       &transport->listener, error) != PT_OK) {
		free(transport);
		return error_prefix(error, "cannot listen for the other members");
	}
	*opened = transport;
	return PT_OK;
}

void transport_close(struct transport *transport)
{
	if (!transport)
		return;
	env_listener_close(transport->listener);
	for (struct connection *at = TAILQ_FIRST(&transport->connections), *next; at; at = next) {
		next = TAILQ_NEXT(at, place);
		connection_free(at);
	}
	free(transport);
}

static bool is_unwanted(const struct connection *connection, const struct roster *roster)
{
	const struct link_context *context = connection->transport->context;
	if (connection->dialed && !roster_find(roster, connection->id))
		return true;
	return connection->ready &&
	       context->admit(context->arg, link_peer(connection->link)) != REFUSAL_NONE;
}

void transport_maintain(struct transport *transport, const struct roster *roster)
{
	for (struct connection *at = TAILQ_FIRST(&transport->connections), *next; at; at = next) {
		next = TAILQ_NEXT(at, place);
		if (is_unwanted(at, roster))
			connection_free(at);
	}
	uint64_t now = env_now_ms(transport->context->env);
	for (size_t i = 0; i < roster->count; i++) {
		const struct member *member = &roster->seats[i].member;
		if (member->id == transport->context->self.node_id)
			continue;
		struct connection *connection = find(transport, member->id, true);
		if (!connection) {
			connection = connection_new(transport);
			connection->id = member->id;
			connection->dialed = true;
		}
		connection->address = member->peer;
		if (!connection->link && now >= connection->redial_at_ms)
			dial(connection);
	}
}

void transport_isolate(struct transport *transport, uint64_t ms)
{
	transport->isolated_until_ms = env_now_ms(transport->context->env) + ms;
}

void transport_send(struct transport *transport, uint64_t to, struct slice message)
{
	struct link *link = ready_link(transport, to);
	if (link && !is_isolated(transport) &&
	    link_queued(link) <= LITTLE_QUEUED_BYTES + link_max_frame_bytes(transport->context))
		link_send(link, message);
}

const struct hello *transport_peer(const struct transport *transport, uint64_t id)
{
	const struct link *link = ready_link(transport, id);
	return link ? link_peer(link) : NULL;
}

bool transport_is_in_the_clear(const struct transport *transport, uint64_t id)
{
	const struct link *link = ready_link(transport, id);
	return link && !link_has_tls(link);
}

bool transport_has_room(const struct transport *transport, uint64_t id)
{
	const struct link *link = ready_link(transport, id);
	return link && link_queued(link) < LITTLE_QUEUED_BYTES;
}
