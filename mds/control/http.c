#include "mds/control/http.h"

#include <microhttpd.h>
#include <sys/queue.h>
#include <unistd.h>

#include "common/address_socket.h"
#include "common/config.h"
#include "common/env_uv.h"
#include "mds/control/http_doorway.h"

#define MAX_CONNECTIONS 1024		   /* The doorway lets fewer in. */
#define CONNECTION_MEMORY_BYTES (48 * KIB) /* Bounds the headers. */
/* For a whole request and its response, so that sending slowly does not keep a connection. */
#define EXCHANGE_LIMIT_MS 30000
/* The library cannot answer in the middle of a chunked body. Past this it hangs up instead. */
#define MAX_SKIPPED_BYTES MIB
/* Bodies above the usual limit, at once. More are refused as too large, and sent again. */
#define MAX_LARGE_BODIES 16
#define TLS_VERSIONS "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2"

/* One of the library's daemons. It has one certificate or none, so a renewal starts another, and
 * the old one stays until its connections have ended. */
struct server {
	LIST_ENTRY(server) link;
	struct http *http;
	struct MHD_Daemon *daemon;
	uv_poll_t poll; /* On the daemon's epoll descriptor. */
	struct env_timer *timer;
	uint64_t issue; /* Of its certificate; 0 for plain HTTP. */
	size_t connections;
};

struct http {
	struct env *env;
	const struct tls_context *tls;
	struct doorway *doorway;
	LIST_HEAD(, server) servers;
	const struct entrance *entering; /* Until the library has taken it. */
	control_handler *handle;	 /* NULL while closing. */
	control_limiter *limit;
	size_t large_bodies;
	void *arg;
};

struct connection {
	struct entrance entrance;
	struct env_timer *limit;
	bool has_unread_body;
};

struct exchange {
	struct server *server;
	struct MHD_Connection *connection;
	char *target;
	struct buf body;
	uint64_t body_bytes; /* Also those that were not kept. */
	uint64_t max_body_bytes;
	bool headers_seen, handed_over, suspended;
	unsigned status;
	struct MHD_Response *response;
};

static void on_server_closed(uv_handle_t *poll)
{
	free(CONTAINER_OF(poll, struct server, poll));
}

static void server_close(struct server *server)
{
	LIST_REMOVE(server, link);
	uv_close((uv_handle_t *)&server->poll, on_server_closed);
	MHD_stop_daemon(server->daemon);
	env_timer_free(server->timer);
}

static void run_daemon(void *arg)
{
	struct server *server = arg;
	MHD_UNSIGNED_LONG_LONG delay_ms;
	env_timer_stop(server->timer);
	MHD_run(server->daemon);
	if (server->issue && server->issue != server->http->tls->issues && !server->connections)
		server_close(server);
	else if (!env_timer_is_started(server->timer) &&
		 MHD_get_timeout(server->daemon, &delay_ms) == MHD_YES)
		env_timer_start(server->timer, delay_ms);
}

static void on_readable(uv_poll_t *poll, int status UNUSED, int events UNUSED)
{
	run_daemon(CONTAINER_OF(poll, struct server, poll));
}

static void cut_connection(void *arg)
{
	const struct connection *connection = arg;
	shutdown(connection->entrance.fd, SHUT_RDWR);
}

static void on_connection(void *arg, struct MHD_Connection *handle UNUSED, void **context,
			  enum MHD_ConnectionNotificationCode event)
{
	struct server *server = arg;
	struct http *http = server->http;
	struct connection *connection = *context;
	if (event == MHD_CONNECTION_NOTIFY_STARTED) {
		INVARIANT(http->entering);
		*context = connection = mem_zalloc(sizeof(*connection));
		connection->entrance = *http->entering;
		connection->limit = env_timer_new(http->env, cut_connection, connection);
		env_timer_start(connection->limit, EXCHANGE_LIMIT_MS);
		http->entering = NULL;
		server->connections++;
	} else if (connection) {
		if (connection->has_unread_body)
			doorway_linger(http->doorway, connection->entrance.fd);
		env_timer_free(connection->limit);
		free(connection);
		*context = NULL;
		server->connections--;
		doorway_leave(http->doorway);
	}
}

static struct connection *connection_of(struct MHD_Connection *handle)
{
	return MHD_get_connection_info(handle, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

/* The only callback that sees the target before it is unescaped. */
static void *begin_exchange(void *arg, const char *target, struct MHD_Connection *connection)
{
	struct exchange *exchange = mem_zalloc(sizeof(*exchange));
	exchange->server = arg;
	exchange->connection = connection;
	exchange->max_body_bytes = CONTROL_MAX_BODY_BYTES;
	exchange->target = text_copy(target ? target : "");
	return exchange;
}

static void end_exchange(void *arg UNUSED, struct MHD_Connection *handle, void **context,
			 enum MHD_RequestTerminationCode cause UNUSED)
{
	struct exchange *exchange = *context;
	if (!exchange)
		return;
	INVARIANT(!exchange->suspended);
	exchange->server->http->large_bodies -= exchange->max_body_bytes > CONTROL_MAX_BODY_BYTES;
	const struct connection *connection = connection_of(handle);
	if (connection)
		env_timer_start(connection->limit, EXCHANGE_LIMIT_MS);
	if (exchange->response)
		MHD_destroy_response(exchange->response);
	buf_free(&exchange->body);
	free(exchange->target);
	free(exchange);
	*context = NULL;
}

static void respond(void *arg, const struct control_response *response)
{
	struct exchange *exchange = arg;
	exchange->status = response->status;
	exchange->response = MHD_create_response_from_buffer(
		response->body.len, (void *)response->body.data, MHD_RESPMEM_MUST_COPY);
	if (!exchange->response)
		fatal("out of memory");
	MHD_add_response_header(exchange->response, "Content-Type", response->content_type);
	if (response->header)
		MHD_add_response_header(exchange->response, response->header,
					response->header_value);
	if (exchange->suspended) {
		exchange->suspended = false;
		MHD_resume_connection(exchange->connection);
		env_timer_start(exchange->server->timer, 0);
	}
}

static const char *header(const struct exchange *exchange, const char *name)
{
	return MHD_lookup_connection_value(exchange->connection, MHD_HEADER_KIND, name);
}

static struct control_request request_of(const struct exchange *exchange, const char *method)
{
	const struct entrance *entrance = &connection_of(exchange->connection)->entrance;
	return (struct control_request){
		.method = method,
		.target = exchange->target,
		.authorization = header(exchange, "Authorization"),
		.idempotency_key = header(exchange, "Idempotency-Key"),
		.body = buf_slice(&exchange->body),
		.is_too_big = exchange->body_bytes > exchange->max_body_bytes,
		.origin = { .address = entrance->peer,
			    .has_tls = entrance->has_tls,
			    .is_exposed = !entrance->has_tls && !entrance->is_local },
	};
}

static bool is_too_big(struct exchange *exchange, const char *method, uint64_t announced)
{
	struct http *http = exchange->server->http;
	struct control_request request = request_of(exchange, method);
	if (announced <= CONTROL_MAX_BODY_BYTES)
		return false;
	if (!http->handle || http->large_bodies == MAX_LARGE_BODIES ||
	    announced > http->limit(http->arg, &request))
		return true;
	exchange->max_body_bytes = announced;
	http->large_bodies++;
	return false;
}

static void hand_over(struct exchange *exchange, const char *method)
{
	struct control_request request = request_of(exchange, method);
	exchange->handed_over = true;
	exchange->server->http->handle(exchange->server->http->arg, &request, respond, exchange);
}

/* Called for the headers, for each piece of the body, at its end, and again after a resume. */
static enum MHD_Result on_request(void *arg UNUSED, struct MHD_Connection *connection,
				  const char *path UNUSED, const char *method,
				  const char *version UNUSED, const char *data, size_t *len,
				  void **context)
{
	struct exchange *exchange = *context;
	if (!exchange->headers_seen) {
		const char *length = header(exchange, "Content-Length");
		uint64_t announced;
		exchange->headers_seen = true;
		if (!length || !parse_number(length, &announced) ||
		    !is_too_big(exchange, method, announced))
			return MHD_YES;
		exchange->body_bytes = announced;
		connection_of(connection)->has_unread_body = true;
	}
	if (*len > 0) {
		exchange->body_bytes += *len;
		if (exchange->body_bytes <= exchange->max_body_bytes)
			buf_put(&exchange->body, data, *len);
		*len = 0;
		return exchange->body_bytes <= MAX(MAX_SKIPPED_BYTES, exchange->max_body_bytes)
			       ? MHD_YES
			       : MHD_NO;
	}
	if (!exchange->handed_over && !exchange->server->http->handle)
		return MHD_NO;
	if (!exchange->handed_over)
		hand_over(exchange, method);
	if (exchange->response)
		return MHD_queue_response(connection, exchange->status, exchange->response);
	exchange->suspended = true;
	MHD_suspend_connection(connection);
	return MHD_YES;
}

/* NULL if the library cannot. */
static struct server *server_open(struct http *http, uint64_t issue)
{
	struct server *server = mem_alloc(sizeof(*server));
	*server = (struct server){ .http = http, .issue = issue };
	struct MHD_OptionItem tls[] = {
		{ MHD_OPTION_HTTPS_MEM_CERT, 0, issue ? http->tls->own.certificate : NULL },
		{ MHD_OPTION_HTTPS_MEM_KEY, 0, issue ? http->tls->own.key : NULL },
		{ MHD_OPTION_HTTPS_PRIORITIES, 0, TLS_VERSIONS },
		{ MHD_OPTION_END, 0, NULL },
	};
	/* clang-format off */
	server->daemon = MHD_start_daemon(
		MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME | MHD_USE_NO_LISTEN_SOCKET |
			(issue ? MHD_USE_TLS : 0),
		0, NULL, NULL, on_request, server,
		MHD_OPTION_CONNECTION_LIMIT, (unsigned)MAX_CONNECTIONS,
		MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_MEMORY_BYTES,
		MHD_OPTION_NOTIFY_CONNECTION, on_connection, server,
		MHD_OPTION_URI_LOG_CALLBACK, begin_exchange, server,
		MHD_OPTION_NOTIFY_COMPLETED, end_exchange, server,
		MHD_OPTION_ARRAY, issue ? tls : &tls[ARRAY_LEN(tls) - 1],
		MHD_OPTION_END);
	/* clang-format on */
	if (!server->daemon) {
		free(server);
		return NULL;
	}
	server->timer = env_timer_new(http->env, run_daemon, server);
	int events = MHD_get_daemon_info(server->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
	if (uv_poll_init(env_uv_loop(http->env), &server->poll, events) != 0 ||
	    uv_poll_start(&server->poll, UV_READABLE, on_readable) != 0)
		fatal("cannot watch the control API's connections");
	LIST_INSERT_HEAD(&http->servers, server, link);
	return server;
}

static struct server *server_for(struct http *http, bool has_tls)
{
	uint64_t issue = has_tls ? http->tls->issues : 0;
	struct server *server;
	LIST_FOREACH(server, &http->servers, link)
		if (server->issue == issue)
			return server;
	LIST_FOREACH(server, &http->servers, link) /* One may have been outdated while idle. */
		env_timer_start(server->timer, 0);
	return server_open(http, issue);
}

static void enter(void *arg, const struct entrance *entrance)
{
	struct http *http = arg;
	struct server *server =
		!entrance->has_tls || http->tls ? server_for(http, entrance->has_tls) : NULL;
	union socket_address peer;
	socklen_t len = address_to_socket(&entrance->peer, &peer);
	http->entering = entrance;
	if (server) {
		/* It closes the socket if it fails. */
		(void)MHD_add_connection(server->daemon, entrance->fd, &peer.any, len);
		env_timer_start(server->timer, 0);
	} else {
		close(entrance->fd);
	}
	if (http->entering)
		doorway_leave(http->doorway);
	http->entering = NULL;
}

pt_err http_open(struct env *env, const struct address *address, const struct tls_context *tls,
		 control_handler *handle, control_limiter *limit, void *arg, struct http **out,
		 struct error *error)
{
	struct http *http = mem_alloc(sizeof(*http));
	*http = (struct http){
		.env = env, .tls = tls, .handle = handle, .limit = limit, .arg = arg
	};
	pt_err err = doorway_open(env, address, enter, http, &http->doorway, error);
	if (err == PT_OK && (!server_for(http, false) || !server_for(http, tls != NULL)))
		err = error_set(error, PT_ERR_IO, "cannot start the control API on %s%s",
				address_format(address).text,
				tls ? "; libmicrohttpd must be built with TLS" : "");
	if (err == PT_OK)
		*out = http;
	else
		http_close(http);
	return err;
}

void http_close(struct http *http)
{
	if (!http)
		return;
	http->handle = NULL;
	while (!LIST_EMPTY(&http->servers)) {
		MHD_run(LIST_FIRST(&http->servers)->daemon); /* Sends the last responses. */
		server_close(LIST_FIRST(&http->servers));
	}
	if (http->doorway)
		doorway_close(http->doorway);
	free(http);
}
