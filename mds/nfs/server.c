#include "mds/nfs/server.h"

#include "common/log.h"
#include "mds/nfs/compound.h"

#define MAX_CONNECTIONS 65536
#define LISTEN_RETRY_MS 20
#define LISTEN_ATTEMPTS_BEFORE_WARNING 50

static void called(void *arg, const struct rpc_call *call)
{
	struct connection *connection = arg;
	if (call->program != NFS4_PROGRAM)
		rpc_refuse(connection->rpc, call->xid, RPC_REFUSE_PROGRAM);
	else if (call->version != NFS_V4)
		rpc_refuse_version(connection->rpc, call->xid, NFS_V4, NFS_V4);
	else if (call->procedure == NFSPROC4_NULL)
		rpc_reply(connection->rpc, call->xid, slice_of_text(""));
	else if (call->procedure != NFSPROC4_COMPOUND)
		rpc_refuse(connection->rpc, call->xid, RPC_REFUSE_PROCEDURE);
	else
		compound_start(connection->server, connection, call);
}

static void failed(void *arg, pt_err cause)
{
	struct connection *connection = arg;
	struct nfs_server *server = connection->server;
	if (server->watcher)
		server->watcher->closed(server->watcher_arg, connection->id);
	if (cause == PT_ERR_PROTOCOL)
		log_info("closing the connection from %s: it sent a malformed or oversized RPC "
			 "record",
			 address_format(&connection->peer).text);
	admission_leave(connection);
	presence_close_connection(connection);
}

static void accepted(void *arg, struct env_stream *stream)
{
	static const struct rpc_handlers handlers = { .called = called,
						      .failed = failed,
						      .admit = admission_admit,
						      .load_changed = admission_note_load };
	struct nfs_server *server = arg;
	struct mds *mds = server->mds;
	if (presence_connection_count(mds->presence) >= MAX_CONNECTIONS) {
		env_stream_close(stream);
		return;
	}
	struct connection *connection = presence_add_connection(mds->presence);
	env_stream_addresses(stream, &connection->local, &connection->peer);
	if (!admission_enter(&server->admission, connection)) {
		presence_close_connection(connection);
		env_stream_close(stream);
		return;
	}
	connection->server = server;
	if (server->watcher)
		server->watcher->opened(server->watcher_arg, connection->id, stream);
	connection->rpc =
		rpc_accept(core_env(mds->core), stream, MAX_RECORD_BYTES, &handlers, connection);
}

/* The former leader may hold a shared port for a while, or for as long as it is frozen. */
static void listen_on_all(void *arg)
{
	struct nfs_server *server = arg;
	server->listen_attempts++;
	for (size_t i = 0; i < server->options.address_count; i++) {
		struct error error;
		if (server->listeners[i])
			continue;
		if (env_listen(core_env(server->mds->core), &server->options.addresses[i], accepted,
			       server, &server->listeners[i], &error) == PT_OK) {
			if (server->watcher)
				server->watcher->listening(server->watcher_arg);
			continue;
		}
		server->listeners[i] = NULL;
		if (server->listen_attempts == LISTEN_ATTEMPTS_BEFORE_WARNING)
			log_warn("still trying to serve NFS: %s", error.message);
		env_timer_start(server->listen_timer, LISTEN_RETRY_MS);
	}
}

void nfs_server_init(struct nfs_server *server, struct mds *mds, const struct nfs_options *options)
{
	*server = (struct nfs_server){ .mds = mds, .options = *options };
	server->listen_timer = env_timer_new(core_env(mds->core), listen_on_all, server);
	if (options->find_groups)
		server->groups = groups_new(mds->core, options->find_groups);
}

void nfs_server_release(struct nfs_server *server)
{
	env_timer_free(server->listen_timer);
	groups_free(server->groups);
}

void nfs_server_start(struct nfs_server *server)
{
	server->listen_attempts = 0;
	listen_on_all(server);
}

void nfs_server_stop(struct nfs_server *server)
{
	if (server->watcher)
		server->watcher->stopping(server->watcher_arg);
	admission_reset(&server->admission);
	env_timer_stop(server->listen_timer);
	for (size_t i = 0; i < server->options.address_count; i++) {
		env_listener_close(server->listeners[i]);
		server->listeners[i] = NULL;
	}
}

bool nfs_server_is_listening(const struct nfs_server *server)
{
	for (size_t i = 0; i < server->options.address_count; i++)
		if (server->listeners[i])
			return true;
	return false;
}
