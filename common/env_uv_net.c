/* TCP. The sockets are ours and libuv only polls them, which lets us choose source ports and
 * send from one queue without a request for each write. */
#include <errno.h>
#include <unistd.h>

#include "common/address_socket.h"
#include "common/env_uv_private.h"
#include "common/log.h"

enum {
	FIRST_LOW_PORT = 665, /* As the Linux client: below lie well-known services. */
	LOW_PORT_COUNT = 1024 - FIRST_LOW_PORT,
	ACCEPTS_PER_TURN = 64,
	READS_PER_TURN = 4,
	BULK_BYTES = 128 * KIB, /* From here on, a send costs less than a copy. */
	ACCEPT_RETRY_MS = 250,
	KEEPALIVE_IDLE_S = 30,
	KEEPALIVE_INTERVAL_S = 10,
	KEEPALIVE_PROBES = 3,
};

enum stream_state {
	CONNECTING,
	UNREACHABLE, /* The connect failed at once, and the owner has yet to hear. */
	OPEN,
	DEAD,
};

struct stream {
	struct env_stream base;
	enum stream_state state;
	int fd; /* If negative, `poll` is unused. */
	uv_poll_t poll;
	int polled_events;
	bool paused;
	bool socket_full;
	bool announces; /* The next send. */
	struct buf out;
	size_t sent; /* Of `out`. */
	struct deferred send, report;
	pt_err failure;
	struct env_timer *connect_timer;
};

struct listener {
	struct env_listener base;
	struct address address;
	int fd;
	uv_poll_t poll;
	struct env_timer *retry;
	env_accept_callback *accepted;
	void *arg;
};

static void on_stream_event(uv_poll_t *poll, int status, int events);

static struct stream *stream_of(const struct env_stream *base)
{
	return CONTAINER_OF(base, struct stream, base);
}

static void set_option(int fd, int level, int name, int value)
{
	(void)setsockopt(fd, level, name, &value, sizeof(value));
}

static int open_socket(const struct address *address)
{
	int fd = socket(address->version == 6 ? AF_INET6 : AF_INET,
			SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (fd >= 0)
		set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	return fd;
}

static int bind_socket(int fd, const struct address *address)
{
	union socket_address name;
	socklen_t len = address_to_socket(address, &name);
	return bind(fd, &name.any, len);
}

static void init_poll(struct env *env, uv_poll_t *poll, int fd, void *owner)
{
	int status = uv_poll_init_socket(env_uv_loop(env), poll, fd);
	if (status != 0)
		fatal("cannot watch a socket: %s", uv_strerror(status));
	poll->data = owner;
}

static void update_polling(struct stream *stream)
{
	int events = stream->state == CONNECTING ? UV_WRITABLE : 0;
	if (stream->state == OPEN)
		events = (stream->paused ? 0 : UV_READABLE) |
			 (stream->socket_full ? UV_WRITABLE : 0);
	if (events != stream->polled_events)
		uv_poll_start(&stream->poll, events, on_stream_event);
	stream->polled_events = events;
}

static void drop_queue(struct stream *stream)
{
	buf_free(&stream->out);
	stream->sent = 0;
}

static void stop_stream(struct stream *stream)
{
	stream->state = DEAD;
	update_polling(stream);
	drop_queue(stream);
	deferred_cancel(&stream->send);
	deferred_cancel(&stream->report);
	env_timer_free(stream->connect_timer);
	stream->connect_timer = NULL;
}

static void fail(void *arg)
{
	struct stream *stream = arg;
	if (stream->state == DEAD)
		return;
	stream->failure = stream->state == OPEN ? PT_ERR_DISCONNECTED : PT_ERR_UNREACHABLE;
	stop_stream(stream);
	deferred_add(&real_env_of(stream->base.env)->failures, &stream->report);
}

static void report_failure(struct deferred *deferred)
{
	struct stream *stream = CONTAINER_OF(deferred, struct stream, report);
	stream->base.handlers.failed(stream->base.arg, stream->failure);
}

/* Returns whether more may be there. A callback may close the stream, whose memory lasts to the
 * end of the turn. */
static bool receive(struct stream *stream)
{
	if (stream->state != OPEN || stream->paused)
		return false;
	struct real_env *env = real_env_of(stream->base.env);
	ssize_t got = recv(stream->fd, env->input, sizeof(env->input), 0);
	if (got > 0)
		stream->base.handlers.received(stream->base.arg, slice_of(env->input, (size_t)got));
	else if (got == 0 || errno != EAGAIN)
		fail(stream);
	return got == sizeof(env->input);
}

/* The peer's last words may still be in the socket. */
static void receive_rest_and_fail(struct stream *stream)
{
	while (receive(stream))
		continue;
	fail(stream);
}

static size_t stream_queued(const struct env_stream *base)
{
	return stream_of(base)->out.len - stream_of(base)->sent;
}

static ssize_t send_queue(struct stream *stream)
{
	return send(stream->fd, stream->out.data + stream->sent, stream_queued(&stream->base),
		    MSG_NOSIGNAL);
}

static void on_send_time(struct deferred *deferred)
{
	struct stream *stream = CONTAINER_OF(deferred, struct stream, send);
	if (stream->state == UNREACHABLE) {
		fail(stream);
		return;
	}
	if (stream->announces) {
		stream->announces = false;
		stream->base.handlers.sending(stream->base.arg);
		deferred_cancel(&stream->send);
	}
	ssize_t count = stream_queued(&stream->base) ? send_queue(stream) : 0;
	if (count < 0 && errno != EAGAIN) {
		receive_rest_and_fail(stream);
		return;
	}
	stream->sent += (size_t)MAX(count, 0);
	stream->socket_full = stream->sent < stream->out.len;
	update_polling(stream);
	if (!stream->socket_full) {
		drop_queue(stream);
		if (stream->base.handlers.drained)
			stream->base.handlers.drained(stream->base.arg);
	} else if (stream->sent > stream->out.len / 2) {
		buf_consume(&stream->out, stream->sent);
		stream->sent = 0;
	}
}

static void send_soon(struct stream *stream)
{
	if (stream->state == OPEN && stream->out.len > 0)
		deferred_add(&real_env_of(stream->base.env)->sends, &stream->send);
}

static void finish_connect(struct stream *stream)
{
	int failure = 0;
	socklen_t len = sizeof(failure);
	/* Connecting to an unused local port can, by chance, connect the socket to itself. */
	if (getsockopt(stream->fd, SOL_SOCKET, SO_ERROR, &failure, &len) != 0 || failure ||
	    address_equal(&stream->base.local, &stream->base.peer)) {
		fail(stream);
		return;
	}
	env_timer_free(stream->connect_timer);
	stream->connect_timer = NULL;
	stream->state = OPEN;
	update_polling(stream);
	send_soon(stream);
	if (stream->base.handlers.connected)
		stream->base.handlers.connected(stream->base.arg);
}

static void on_stream_event(uv_poll_t *poll, int status, int events)
{
	struct stream *stream = poll->data;
	if (status < 0) {
		receive_rest_and_fail(stream);
		return;
	}
	if (stream->state == CONNECTING) {
		finish_connect(stream);
		return;
	}
	if (events & UV_WRITABLE)
		send_soon(stream);
	if (events & UV_READABLE)
		for (int i = 0; i < READS_PER_TURN && receive(stream); i++)
			continue;
}

static struct stream *stream_new(struct env *env, int fd, const struct address *peer,
				 enum stream_state state)
{
	struct stream *stream = mem_alloc(sizeof(*stream));
	*stream = (struct stream){ .base = { .env = env, .peer = *peer },
				   .state = state,
				   .fd = fd,
				   .send.run = on_send_time,
				   .report.run = report_failure };
	if (fd < 0)
		return stream;
	set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
	set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_IDLE_S);
	set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, KEEPALIVE_INTERVAL_S);
	set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, KEEPALIVE_PROBES);
	union socket_address local = { 0 };
	socklen_t len = sizeof(local);
	if (getsockname(fd, &local.any, &len) == 0)
		stream->base.local = address_from_socket(&local.any);
	init_poll(env, &stream->poll, fd, stream);
	update_polling(stream);
	return stream;
}

/* Returns the socket, or a negative errno. Port 0 leaves the choice to the kernel. */
static int connect_from(uint16_t port, const struct address *peer)
{
	int fd = open_socket(peer);
	if (fd < 0)
		return -errno;
	struct address local = { .version = peer->version, .port = port };
	union socket_address name;
	socklen_t len = address_to_socket(peer, &name);
	if ((port == 0 || bind_socket(fd, &local) == 0) &&
	    (connect(fd, &name.any, len) == 0 || errno == EINPROGRESS))
		return fd;
	int failure = errno;
	close(fd);
	return -failure;
}

static int connect_from_low_port(struct env *env, const struct address *peer)
{
	uint16_t start;
	env_random(env, &start, sizeof(start));
	int fd = -EADDRINUSE;
	for (int i = 0; i < LOW_PORT_COUNT && (fd == -EADDRINUSE || fd == -EADDRNOTAVAIL); i++)
		fd = connect_from((uint16_t)(FIRST_LOW_PORT + (start + i) % LOW_PORT_COUNT), peer);
	return fd;
}

static struct env_stream *stream_connect(struct env *env, const struct address *address,
					 unsigned flags)
{
	int fd = -EINVAL;
	if (address->version && (flags & ENV_CONNECT_LOW_PORT))
		fd = connect_from_low_port(env, address);
	if (address->version && fd < 0)
		fd = connect_from(0, address);
	struct stream *stream = stream_new(env, fd, address, fd < 0 ? UNREACHABLE : CONNECTING);
	if (fd < 0)
		deferred_add(&real_env_of(env)->sends, &stream->send);
	return &stream->base;
}

/* Offers the socket the queue and then `bytes`, and returns what is left of those. The send that
 * follows later in the turn reports a failure, or that the queue has drained. */
static struct slice send_at_once(struct stream *stream, struct slice bytes)
{
	size_t queued = stream_queued(&stream->base);
	struct iovec parts[] = { { queued ? stream->out.data + stream->sent : NULL, queued },
				 { (void *)bytes.data, bytes.len } };
	struct msghdr message = { .msg_iov = parts, .msg_iovlen = ARRAY_LEN(parts) };
	ssize_t count = sendmsg(stream->fd, &message, MSG_NOSIGNAL);
	deferred_add(&real_env_of(stream->base.env)->sends, &stream->send);
	size_t taken = (size_t)MAX(count, 0);
	if (taken < queued) {
		stream->sent += taken;
		return bytes;
	}
	stream->out.len = stream->sent = 0;
	return slice_of(bytes.data + (taken - queued), bytes.len - (taken - queued));
}

static void stream_write(struct env_stream *base, struct slice bytes)
{
	struct stream *stream = stream_of(base);
	if (stream->state == DEAD || bytes.len == 0)
		return;
	if (bytes.len >= BULK_BYTES && stream->state == OPEN && !stream->socket_full)
		bytes = send_at_once(stream, bytes);
	buf_put(&stream->out, bytes.data, bytes.len);
	if (!stream->socket_full)
		send_soon(stream);
}

static void stream_announce_sending(struct env_stream *base)
{
	struct stream *stream = stream_of(base);
	stream->announces = true;
	if (stream->state == OPEN)
		deferred_add(&real_env_of(base->env)->sends, &stream->send);
}

static void stream_pause(struct env_stream *base, bool paused)
{
	stream_of(base)->paused = paused;
	update_polling(stream_of(base));
}

static void stream_reset_on_close(struct env_stream *base)
{
	struct linger none = { .l_onoff = 1 };
	(void)setsockopt(stream_of(base)->fd, SOL_SOCKET, SO_LINGER, &none, sizeof(none));
}

static void stream_set_timeout(struct env_stream *base, uint64_t timeout_ms)
{
	struct stream *stream = stream_of(base);
	if (stream->fd < 0)
		return;
	set_option(stream->fd, IPPROTO_TCP, TCP_USER_TIMEOUT, (int)MIN(timeout_ms, INT32_MAX));
	if (stream->state != CONNECTING)
		return;
	/* The kernel would not look at the time before it repeats its SYN, a second from now. */
	if (!stream->connect_timer)
		stream->connect_timer = env_timer_new(base->env, fail, stream);
	env_timer_start(stream->connect_timer, timeout_ms ? timeout_ms : UINT64_MAX);
}

static void stream_close(struct env_stream *base)
{
	struct stream *stream = stream_of(base);
	if (stream->state == OPEN && stream->out.len > 0)
		(void)send_queue(stream);
	stop_stream(stream);
	if (stream->fd < 0) {
		free(stream);
		return;
	}
	uv_close((uv_handle_t *)&stream->poll, env_uv_free_data);
	close(stream->fd);
}

/* Whether the fault is ours, rather than that of one connection. */
static bool is_out_of_resources(int number)
{
	return number == EMFILE || number == ENFILE || number == ENOBUFS || number == ENOMEM;
}

static void on_listener_event(uv_poll_t *poll, int status, int events UNUSED)
{
	struct listener *listener = poll->data;
	if (status < 0)
		env_timer_start(listener->retry, ACCEPT_RETRY_MS);
	for (int i = 0; i < ACCEPTS_PER_TURN && uv_is_active((uv_handle_t *)poll); i++) {
		union socket_address name = { 0 };
		socklen_t len = sizeof(name);
		int fd = accept4(listener->fd, &name.any, &len, SOCK_NONBLOCK | SOCK_CLOEXEC);
		if (fd < 0 && is_out_of_resources(errno)) {
			const char *cause = strerror(errno);
			log_warn(
				"cannot accept a connection on %s: %s. It waits until others close",
				address_format(&listener->address).text, cause);
			uv_poll_stop(poll);
			env_timer_start(listener->retry, ACCEPT_RETRY_MS);
		}
		if (fd < 0)
			return;
		struct address peer = address_from_socket(&name.any);
		listener->accepted(listener->arg,
				   &stream_new(listener->base.env, fd, &peer, OPEN)->base);
	}
}

static void start_accepting(void *arg)
{
	struct listener *listener = arg;
	uv_poll_start(&listener->poll, UV_READABLE, on_listener_event);
}

static pt_err cannot_listen(const struct address *address, int number, struct error *error)
{
	const char *cause = strerror(number);
	if (number == EADDRINUSE)
		cause = "the port is in use. Stop the program that holds it, or choose another "
			"port";
	else if (number == EADDRNOTAVAIL)
		cause = "no interface of this machine has that address";
	else if (number == EACCES)
		cause = "permission denied. A port below 1024 needs CAP_NET_BIND_SERVICE";
	return error_set(error, error_from_errno(number), "cannot listen on %s: %s",
			 address_format(address).text, cause);
}

static pt_err listener_open(struct env *env, const struct address *address,
			    env_accept_callback *accepted, void *arg, struct env_listener **out,
			    struct error *error)
{
	int fd = open_socket(address);
	if (fd < 0)
		return cannot_listen(address, errno, error);
	if (bind_socket(fd, address) != 0 || listen(fd, SOMAXCONN) != 0) {
		pt_err err = cannot_listen(address, errno, error);
		close(fd);
		return err;
	}
	struct listener *listener = mem_alloc(sizeof(*listener));
	*listener = (struct listener){
		.base.env = env, .address = *address, .fd = fd, .accepted = accepted, .arg = arg
	};
	listener->retry = env_timer_new(env, start_accepting, listener);
	init_poll(env, &listener->poll, fd, listener);
	start_accepting(listener);
	*out = &listener->base;
	return PT_OK;
}

static void listener_close(struct env_listener *base)
{
	struct listener *listener = CONTAINER_OF(base, struct listener, base);
	env_timer_free(listener->retry);
	uv_close((uv_handle_t *)&listener->poll, env_uv_free_data);
	close(listener->fd);
}

static pt_err resolve(struct env *env UNUSED, const char *host, uint16_t port,
		      struct address *address, struct error *error)
{
	if (address_parse(host, port, address))
		return PT_OK;
	struct addrinfo hints = { .ai_socktype = SOCK_STREAM }, *found;
	int status = getaddrinfo(host, NULL, &hints, &found);
	if (status != 0)
		return error_set(error, PT_ERR_NOT_FOUND, "cannot find the address of '%s': %s",
				 host, gai_strerror(status));
	/* Servers listen on IPv4 unless told otherwise, so that is the better guess. */
	struct addrinfo *best = found;
	while (best->ai_next && best->ai_family != AF_INET)
		best = best->ai_next;
	*address = address_from_socket(best->ai_addr);
	address->port = port;
	freeaddrinfo(found);
	return PT_OK;
}

const struct env_net_ops env_uv_net_ops = {
	.resolve = resolve,
	.listen = listener_open,
	.listener_close = listener_close,
	.connect = stream_connect,
	.write = stream_write,
	.announce_sending = stream_announce_sending,
	.queued = stream_queued,
	.pause = stream_pause,
	.set_timeout = stream_set_timeout,
	.reset_on_close = stream_reset_on_close,
	.close = stream_close,
};
