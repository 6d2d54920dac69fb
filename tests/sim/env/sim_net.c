/* TCP. A connection is two ends, each with the queue of packets on their way to it.
 * An event makes at most one callback, as its last act, since that may free the connection. */
#include "tests/sim/env/sim_private.h"

#define WINDOW_BYTES MIB
enum {
	MAX_RETRANSMIT_US = 200000,
	CONNECT_TIMEOUT_MS = 127000,
	SEND_TIMEOUT_MS = 900000,
	FIRST_LOW_PORT = 665,
	FIRST_HIGH_PORT = 32768,
};

struct packet {
	enum packet_type { PACKET_ESTABLISHED, PACKET_DATA, PACKET_CLOSE } type;
	uint64_t arrives_us;
	struct buf bytes;
	size_t len, delivered;
	TAILQ_ENTRY(packet) link;
};

struct end {
	struct env_stream base;
	struct connection *connection;
	struct end *other;
	struct process *process; /* NULL for the server until the SYN arrives. */
	enum { END_CONNECTING, END_ACCEPTING, END_OPEN, END_DEAD } state;
	bool owned; /* Someone will close it. */
	bool paused;
	uint64_t timeout_ms;
	struct buf unsent;
	TAILQ_HEAD(packets, packet) incoming;
	size_t incoming_bytes;
	struct event send, arrival, timeout;
};

struct connection {
	struct sim_world *world;
	struct end client, server;
	struct event syn;
	TAILQ_ENTRY(connection) link;
};

struct listener {
	struct env_listener base;
	struct address address;
	env_accept_callback *accepted;
	void *arg;
};

static struct end *end_of(const struct env_stream *base)
{
	struct end *end = CONTAINER_OF(base, struct end, base);
	INVARIANT(end->owned);
	return end;
}

static bool is_cut(const struct sim_host *from, const struct sim_host *to)
{
	return map_get(&from->cut_to, MAP_KEY(to->number));
}

static bool can_converse(const struct sim_host *a, const struct sim_host *b)
{
	return !is_cut(a, b) && !is_cut(b, a) && !b->silent;
}

static struct sim_host *route(struct sim_host *from, struct address address)
{
	address.port = 0;
	return address_is_loopback(&address) ? from
					     : map_get(&from->world->routes, MAP_KEY(address));
}

static struct listener *find_listener(struct process *process, const struct address *address)
{
	struct address any = { .version = address->version, .port = address->port };
	struct listener *listener = map_get(&process->listeners, MAP_KEY(*address));
	return listener ? listener : map_get(&process->listeners, MAP_KEY(any));
}

static void schedule_arrival(struct end *end, uint64_t extra_us)
{
	struct sim_world *world = end->connection->world;
	struct packet *packet = TAILQ_FIRST(&end->incoming);
	if (packet && end->arrival.state == EVENT_IDLE)
		sim_event_schedule(world, &end->arrival,
				   MAX(packet->arrives_us, world->now_us) - world->now_us +
					   extra_us);
}

/* Takes `bytes` over. */
static void transmit(struct end *to, enum packet_type type, struct buf bytes)
{
	struct sim_world *world = to->connection->world;
	struct packet *packet = mem_alloc(sizeof(*packet));
	*packet = (struct packet){ .type = type,
				   .arrives_us = world->now_us + sim_draw(world, world->latency),
				   .bytes = bytes,
				   .len = bytes.len };
	TAILQ_INSERT_TAIL(&to->incoming, packet, link);
	to->incoming_bytes += bytes.len;
	schedule_arrival(to, 0);
}

static void transmit_close(struct end *to)
{
	if (to->process && to->state != END_DEAD)
		transmit(to, PACKET_CLOSE, (struct buf){ 0 });
}

static void drop_packet(struct end *end, struct packet *packet)
{
	end->incoming_bytes -= packet->len - packet->delivered;
	TAILQ_REMOVE(&end->incoming, packet, link);
	buf_free(&packet->bytes);
	free(packet);
}

static void lose_last_packets(struct end *end)
{
	while (!TAILQ_EMPTY(&end->incoming) && sim_world_chance(end->connection->world, 50))
		drop_packet(end, TAILQ_LAST(&end->incoming, packets));
}

static void drop_incoming(struct end *end)
{
	while (!TAILQ_EMPTY(&end->incoming))
		drop_packet(end, TAILQ_FIRST(&end->incoming));
}

/* From now on only the host's kernel answers for this end. */
static void kill_end(struct end *end)
{
	struct sim_world *world = end->connection->world;
	end->state = END_DEAD;
	buf_free(&end->unsent);
	sim_event_cancel(world, &end->send);
	sim_event_cancel(world, &end->timeout);
	sim_event_cancel(world, &end->arrival);
	end->arrival.process = NULL;
	schedule_arrival(end, 0);
}

static void fail(struct end *end)
{
	pt_err cause = end->state == END_CONNECTING ? PT_ERR_UNREACHABLE : PT_ERR_DISCONNECTED;
	kill_end(end);
	end->base.handlers.failed(end->base.arg, cause);
}

static void free_if_unused(struct connection *connection)
{
	if (connection->client.owned || connection->server.owned ||
	    connection->server.state == END_ACCEPTING)
		return;
	drop_incoming(&connection->client);
	drop_incoming(&connection->server);
	kill_end(&connection->client);
	kill_end(&connection->server);
	sim_event_cancel(connection->world, &connection->syn);
	TAILQ_REMOVE(&connection->world->connections, connection, link);
	free(connection);
}

static void start_timeout(struct end *end)
{
	uint64_t usual_ms = end->state == END_CONNECTING ? CONNECT_TIMEOUT_MS : SEND_TIMEOUT_MS;
	sim_event_schedule(end->connection->world, &end->timeout,
			   1000 * (end->timeout_ms ? end->timeout_ms : usual_ms));
}

static void on_timeout(struct event *event)
{
	struct end *end = CONTAINER_OF(event, struct end, timeout);
	/* The kernel of a peer that does not read still acknowledges, until its window is full. */
	if (end->state == END_OPEN && end->other->incoming_bytes < WINDOW_BYTES &&
	    can_converse(end->process->host, end->other->process->host)) {
		if (end->other->incoming_bytes > 0)
			start_timeout(end);
		return;
	}
	fail(end);
}

static void send_soon(struct end *end)
{
	if (end->state == END_OPEN && end->unsent.len > 0 && end->send.state == EVENT_IDLE)
		sim_event_schedule(end->connection->world, &end->send, 0);
}

static void send_what_fits(struct end *end)
{
	size_t len = MIN(end->unsent.len, WINDOW_BYTES - end->other->incoming_bytes);
	if (len == 0)
		return;
	struct buf bytes = end->unsent;
	end->unsent = (struct buf){ 0 };
	buf_put(&end->unsent, bytes.data + len, bytes.len - len);
	bytes.len = len;
	transmit(end->other, PACKET_DATA, bytes);
	if (end->timeout.state == EVENT_IDLE)
		start_timeout(end);
}

static void on_send(struct event *event)
{
	struct end *end = CONTAINER_OF(event, struct end, send);
	send_what_fits(end);
	if (end->unsent.len == 0 && end->base.handlers.drained)
		end->base.handlers.drained(end->base.arg);
}

static void acknowledge(struct end *end)
{
	struct end *sender = end->other;
	if (sender->state != END_OPEN || is_cut(end->process->host, sender->process->host))
		return;
	if (end->incoming_bytes > 0)
		start_timeout(sender);
	else
		sim_event_cancel(end->connection->world, &sender->timeout);
	send_soon(sender);
}

/* Delivers part of a packet, or all that have arrived. */
static void deliver_data(struct end *end)
{
	struct sim_world *world = end->connection->world;
	struct packet *packet = TAILQ_FIRST(&end->incoming);
	size_t limit = SIZE_MAX;
	if (sim_world_chance(world, 20))
		limit = 1 + sim_world_random(world, sim_world_chance(world, 50) ? 8 : packet->len);
	struct buf chunk = { 0 };
	while (packet && packet->type == PACKET_DATA && packet->arrives_us <= world->now_us &&
	       chunk.len < limit) {
		INVARIANT(packet->bytes.data);
		size_t len = MIN(packet->len - packet->delivered, limit - chunk.len);
		if (chunk.len == 0 && len == packet->len) {
			chunk = packet->bytes;
			packet->bytes = (struct buf){ 0 };
		} else {
			buf_put(&chunk, packet->bytes.data + packet->delivered, len);
		}
		packet->delivered += len;
		end->incoming_bytes -= len;
		if (packet->delivered == packet->len)
			drop_packet(end, packet);
		packet = TAILQ_FIRST(&end->incoming);
	}
	acknowledge(end);
	schedule_arrival(end, sim_world_random(world, 20));
	sim_world_trace_add(world, buf_slice(&chunk));
	end->base.handlers.received(end->base.arg, buf_slice(&chunk));
	buf_free(&chunk);
}

static void establish(struct end *end)
{
	drop_packet(end, TAILQ_FIRST(&end->incoming));
	struct listener *listener = find_listener(end->process, &end->base.local);
	bool is_server = end->state == END_ACCEPTING;
	if (is_server && !listener) {
		kill_end(end);
		transmit_close(end->other);
		free_if_unused(end->connection);
		return;
	}
	end->state = END_OPEN;
	end->owned = true;
	sim_event_cancel(end->connection->world, &end->timeout);
	schedule_arrival(end, 0);
	send_soon(end);
	if (is_server)
		listener->accepted(listener->arg, &end->base);
	else if (end->base.handlers.connected)
		end->base.handlers.connected(end->base.arg);
}

/* What cannot be delivered now is left for sim_net_retransmit, or for the end of a pause. */
static void on_arrival(struct event *event)
{
	struct end *end = CONTAINER_OF(event, struct end, arrival);
	struct packet *packet = TAILQ_FIRST(&end->incoming);
	struct sim_host *host = end->process->host;
	if (!packet || host->silent || is_cut(end->other->process->host, host))
		return;
	if (packet->arrives_us > host->world->now_us) {
		schedule_arrival(end, 0);
	} else if (end->state == END_DEAD) {
		drop_incoming(end);
		transmit_close(end->other);
	} else if (packet->type == PACKET_ESTABLISHED) {
		establish(end);
	} else if (end->paused && end->state == END_OPEN) {
		return;
	} else if (packet->type == PACKET_DATA) {
		deliver_data(end);
	} else if (end->owned) {
		drop_incoming(end);
		fail(end);
	} else {
		kill_end(end);
		free_if_unused(end->connection);
	}
}

static void attach(struct end *end, struct process *process)
{
	end->base.env = &process->base;
	end->process = process;
	end->send = (struct event){ .run = on_send, .process = process };
	end->arrival = (struct event){ .run = on_arrival, .process = process };
	end->timeout = (struct event){ .run = on_timeout, .process = process };
}

static void on_syn(struct event *event)
{
	struct connection *connection = CONTAINER_OF(event, struct connection, syn);
	struct end *client = &connection->client, *server = &connection->server;
	struct sim_host *host = route(client->process->host, client->base.peer);
	if (client->state != END_CONNECTING || !host || !can_converse(client->process->host, host))
		return;
	attach(server, host->process);
	if (host->process->dead || !find_listener(host->process, &client->base.peer)) {
		kill_end(server);
		transmit_close(client);
		return;
	}
	server->state = END_ACCEPTING;
	transmit(client, PACKET_ESTABLISHED, (struct buf){ 0 });
	transmit(server, PACKET_ESTABLISHED, (struct buf){ 0 });
}

static void init_end(struct end *end, struct connection *connection, struct end *other,
		     const struct address *local, const struct address *peer)
{
	*end = (struct end){ .base = { .local = *local, .peer = *peer },
			     .connection = connection,
			     .other = other };
	TAILQ_INIT(&end->incoming);
}

static struct env_stream *stream_connect(struct env *env, const struct address *address,
					 unsigned flags)
{
	struct process *process = process_of(env);
	struct sim_world *world = process->world;
	struct address local = address_is_loopback(address) ? *address : process->host->ip;
	unsigned turn = process->host->ports_used++;
	local.port = (uint16_t)(flags & ENV_CONNECT_LOW_PORT
					? FIRST_LOW_PORT + turn % (1024 - FIRST_LOW_PORT)
					: FIRST_HIGH_PORT + turn % FIRST_HIGH_PORT);

	struct connection *connection = mem_zalloc(sizeof(*connection));
	struct end *client = &connection->client;
	connection->world = world;
	connection->syn.run = on_syn;
	init_end(client, connection, &connection->server, &local, address);
	init_end(&connection->server, connection, client, address, &local);
	TAILQ_INSERT_TAIL(&world->connections, connection, link);
	attach(client, process);
	client->owned = true;
	client->state = process->dead ? END_DEAD : END_CONNECTING;
	start_timeout(client);
	sim_event_schedule(world, &connection->syn, sim_draw(world, world->latency));
	return &client->base;
}

static void stream_write(struct env_stream *base, struct slice bytes)
{
	struct end *end = end_of(base);
	if (end->state != END_DEAD)
		buf_put(&end->unsent, bytes.data, bytes.len);
	send_soon(end);
}

static size_t stream_queued(const struct env_stream *base)
{
	return end_of(base)->unsent.len;
}

static void stream_pause(struct env_stream *base, bool paused)
{
	end_of(base)->paused = paused;
	schedule_arrival(end_of(base), 0);
}

static void stream_set_timeout(struct env_stream *base, uint64_t timeout_ms)
{
	struct end *end = end_of(base);
	end->timeout_ms = MIN(timeout_ms, INT32_MAX);
	if (end->timeout.state != EVENT_IDLE)
		start_timeout(end);
}

static void stream_close(struct env_stream *base)
{
	struct end *end = end_of(base);
	if (end->state == END_OPEN)
		send_what_fits(end);
	if (end->state != END_DEAD) {
		transmit_close(end->other);
		kill_end(end);
	}
	end->owned = false;
	free_if_unused(end->connection);
}

static pt_err listener_open(struct env *env, const struct address *address,
			    env_accept_callback *accepted, void *arg, struct env_listener **out,
			    struct error *error)
{
	if (find_listener(process_of(env), address))
		return error_set(error, PT_ERR_IN_USE, "cannot listen on %s: the port is in use",
				 address_format(address).text);
	struct listener *listener = mem_alloc(sizeof(*listener));
	*listener = (struct listener){ { env }, *address, accepted, arg };
	map_put(&process_of(env)->listeners, MAP_KEY(*address), listener);
	*out = &listener->base;
	return PT_OK;
}

static void listener_close(struct env_listener *base)
{
	struct listener *listener = CONTAINER_OF(base, struct listener, base);
	map_remove(&process_of(base->env)->listeners, MAP_KEY(listener->address));
	free(listener);
}

static pt_err resolve(struct env *env, const char *name, uint16_t port, struct address *address,
		      struct error *error)
{
	if (address_parse(strcmp(name, "localhost") == 0 ? "127.0.0.1" : name, port, address))
		return PT_OK;
	struct sim_host *host;
	TAILQ_FOREACH(host, &process_of(env)->world->hosts, link) {
		if (strcmp(host->name, name) == 0) {
			*address = sim_host_address(host, port);
			return PT_OK;
		}
	}
	return error_set(error, PT_ERR_NOT_FOUND, "cannot find the address of '%s'", name);
}

const struct env_net_ops sim_net_ops = {
	.resolve = resolve,
	.listen = listener_open,
	.listener_close = listener_close,
	.connect = stream_connect,
	.write = stream_write,
	.queued = stream_queued,
	.pause = stream_pause,
	.set_timeout = stream_set_timeout,
	.close = stream_close,
};

static void crash_end(struct end *end, struct process *process)
{
	if (end->process != process || end->state == END_DEAD)
		return;
	kill_end(end);
	lose_last_packets(end->other);
	if (!process->host->silent)
		transmit_close(end->other);
}

void sim_net_crashed(struct process *process)
{
	for (struct connection *connection = TAILQ_FIRST(&process->world->connections), *next;
	     connection; connection = next) {
		next = TAILQ_NEXT(connection, link);
		crash_end(&connection->client, process);
		crash_end(&connection->server, process);
		free_if_unused(connection);
	}
}

void sim_net_retransmit(struct sim_world *world)
{
	struct connection *connection;
	TAILQ_FOREACH(connection, &world->connections, link) {
		if (!connection->server.process && connection->syn.state == EVENT_IDLE)
			sim_event_schedule(world, &connection->syn,
					   sim_world_random(world, MAX_RETRANSMIT_US));
		schedule_arrival(&connection->client, sim_world_random(world, MAX_RETRANSMIT_US));
		schedule_arrival(&connection->server, sim_world_random(world, MAX_RETRANSMIT_US));
		send_soon(&connection->client);
		send_soon(&connection->server);
	}
}

void sim_net_reset(struct sim_host *a, struct sim_host *b)
{
	struct connection *connection;
	TAILQ_FOREACH(connection, &a->world->connections, link) {
		struct end *client = &connection->client, *server = &connection->server;
		if (!server->process)
			continue;
		struct sim_host *from = client->process->host, *to = server->process->host;
		if (!(from == a && (!b || to == b)) && !(to == a && (!b || from == b)))
			continue;
		lose_last_packets(client);
		lose_last_packets(server);
		transmit_close(client);
		transmit_close(server);
	}
}
