/* link.c: keeps a connection to whichever metadata server answers, and the lease alive. */
#include "client/private.h"

#define RECONNECT_PAUSE_MS 5
/* Past this many tries in a row it is no failover, and there is no hurry. */
#define QUICK_TRIES 400
#define SLOW_RECONNECT_PAUSE_MS 50

void link_hang_up(struct client *client)
{
	rpc_close(client->conn);
	client->conn = NULL;
	client->probing = false;
	client->binding = false;
}

static void reconnect(struct client *client, uint64_t pause_ms)
{
	link_hang_up(client);
	if (client->phase == PHASE_SHUTTING_DOWN)
		handshake_end(client, PT_ERR_DISCONNECTED);
	if (client->phase == PHASE_ENDED)
		return;
	client->stats.reconnects++;
	env_timer_start(client->connect_timer, pause_ms);
}

void link_move_on(struct client *client)
{
	client->server_index++;
	size_t tries = client->failed_tries++;
	reconnect(client, tries == 0		? 0
			  : tries < QUICK_TRIES ? RECONNECT_PAUSE_MS
						: SLOW_RECONNECT_PAUSE_MS);
}

void client_drop_connection(struct client *client)
{
	reconnect(client, 0);
}

static void on_failed(void *arg, pt_err cause UNUSED)
{
	link_move_on(arg);
}

static void connect_to_server(void *arg)
{
	static const struct rpc_handlers handlers = { .called = callback_serve,
						      .failed = on_failed };
	struct client *client = arg;
	struct client_options *options = &client->options;
	if (options->refresh && client->failed_tries &&
	    client->failed_tries % options->servers.count == 0) {
		options->refresh(options->refresh_arg, &options->servers);
		INVARIANT(options->servers.count > 0 &&
			  options->servers.count <= CLIENT_MAX_SERVERS);
	}
	client->server_index %= options->servers.count;
	client->conn =
		rpc_connect(client->env, &options->servers.addresses[client->server_index],
			    ENV_CONNECT_LOW_PORT, CLIENT_MAX_RECORD_BYTES, &handlers, client);
	client->heard_ms = env_now_ms(client->env);
	handshake_continue(client);
}

bool link_accept_reply(struct client *client, pt_err err)
{
	if (err == PT_ERR_UNREACHABLE || err == PT_ERR_DISCONNECTED || err == PT_ERR_PROTOCOL) {
		link_move_on(client);
		return false;
	}
	client->heard_ms = env_now_ms(client->env);
	return true;
}

void link_note_served(struct client *client)
{
	client->answered_ms = client->heard_ms;
	client->failed_tries = 0;
}

static void send_procedure(struct client *client, const struct rpc_cred *cred, uint32_t procedure,
			   struct slice args, uint64_t timeout_ms, rpc_done *done, void *arg)
{
	struct rpc_call call = { .program = NFS4_PROGRAM,
				 .version = NFS_V4,
				 .procedure = procedure,
				 .cred = *cred,
				 .args = args };
	rpc_send(client->conn, &call, timeout_ms, done, arg);
}

struct buf *link_begin(struct client *client, uint32_t op_count)
{
	client->message.len = 0;
	buf_put_u32(&client->message, 0); /* An empty tag. */
	buf_put_u32(&client->message, client->options.minor_version);
	buf_put_u32(&client->message, op_count);
	return &client->message;
}

static uint64_t watch_period_ms(const struct client *client)
{
	return client->options.silence_ms / 4 + 1;
}

void link_call(struct client *client, const struct rpc_cred *cred, rpc_done *done, void *arg)
{
	client->message_cred = cred ? *cred : client->options.cred;
	send_procedure(client, &client->message_cred, NFSPROC4_COMPOUND,
		       buf_slice(&client->message), 0, done, arg);
	if (!client->watching)
		env_timer_start(client->watch_timer, watch_period_ms(client));
	client->watching = true;
}

static void on_probe_reply(void *arg, pt_err err, struct slice results UNUSED)
{
	struct client *client = arg;
	client->probing = false;
	if (err != PT_ERR_TIMEOUT)
		link_accept_reply(client, err);
	else if (env_now_ms(client->env) - client->heard_ms >= client->options.silence_ms / 2)
		link_move_on(client);
}

/* A server may hold a call for long, so a NULL call tells a busy one from a frozen one. */
static void watch(void *arg)
{
	struct client *client = arg;
	uint64_t now_ms = env_now_ms(client->env);
	client->watching = client->phase != PHASE_READY || client->busy_slots > 0;
	if (!client->watching) {
		uint64_t renew_ms = client->answered_ms + client->lease_ms / 3;
		env_timer_start(client->watch_timer,
				renew_ms > now_ms ? renew_ms - now_ms : client->lease_ms / 3);
		if (renew_ms <= now_ms)
			session_renew(client);
		return;
	}
	if (client_waited_too_long(client, MAX(client->answered_ms, client->busy_since_ms))) {
		handshake_end(client, PT_ERR_TIMEOUT);
		return;
	}
	env_timer_start(client->watch_timer, watch_period_ms(client));
	if (client->conn && !client->probing &&
	    now_ms - client->heard_ms >= watch_period_ms(client)) {
		client->probing = true;
		send_procedure(client, &client->options.cred, NFSPROC4_NULL, slice_of("", 0),
			       client->options.silence_ms / 2 + 1, on_probe_reply, client);
	}
}

void link_init(struct client *client)
{
	client->connect_timer = env_timer_new(client->env, connect_to_server, client);
	client->watch_timer = env_timer_new(client->env, watch, client);
	client->answered_ms = env_now_ms(client->env);
	env_timer_start(client->connect_timer, 0);
}
