#include "mds/control/http_doorway.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/queue.h>
#include <unistd.h>

#include "common/address_socket.h"
#include "common/env_uv.h"
#include "common/tls.h"

#define MAX_ENTERED 256
#define MAX_VISITS 256
#define ACCEPTS_PER_TURN 16
#define FIRST_BYTE_MS 30000
#define LINGER_MS 2000
#define ACCEPT_RETRY_MS 250
#define DISCARD_BYTES MIB

struct visit {
	TAILQ_ENTRY(visit) link;
	struct doorway *doorway;
	struct entrance entrance;
	uv_poll_t poll;
	struct env_timer *limit;
};

struct doorway {
	struct env *env;
	int fd;
	uv_poll_t poll;
	struct env_timer *retry;
	void (*enter)(void *arg, const struct entrance *entrance);
	void *arg;
	size_t entered, visit_count;
	TAILQ_HEAD(, visit) visits; /* The oldest first. */
};

static void free_owner(uv_handle_t *poll)
{
	free(poll->data);
}

/* The caller takes the socket. */
static struct entrance visit_end(struct visit *visit)
{
	struct entrance entrance = visit->entrance;
	TAILQ_REMOVE(&visit->doorway->visits, visit, link);
	visit->doorway->visit_count--;
	env_timer_free(visit->limit);
	uv_close((uv_handle_t *)&visit->poll, free_owner);
	return entrance;
}

static void turn_away(void *visit)
{
	close(visit_end(visit).fd);
}

/* Silent connections cannot keep others out: the oldest makes room. */
static void visit_begin(struct doorway *doorway, const struct entrance *entrance,
			uv_poll_cb readable, uint64_t limit_ms)
{
	if (doorway->visit_count == MAX_VISITS)
		turn_away(TAILQ_FIRST(&doorway->visits));
	struct visit *visit = mem_alloc(sizeof(*visit));
	*visit = (struct visit){ .doorway = doorway,
				 .entrance = *entrance,
				 .limit = env_timer_new(doorway->env, turn_away, visit) };
	TAILQ_INSERT_TAIL(&doorway->visits, visit, link);
	doorway->visit_count++;
	env_timer_start(visit->limit, limit_ms);
	if (uv_poll_init_socket(env_uv_loop(doorway->env), &visit->poll, entrance->fd) != 0 ||
	    uv_poll_start(&visit->poll, UV_READABLE, readable) != 0)
		fatal("cannot watch a connection to the control API");
	visit->poll.data = visit;
}

static void on_first_byte(uv_poll_t *poll, int status, int events UNUSED)
{
	struct visit *visit = poll->data;
	struct doorway *doorway = visit->doorway;
	uint8_t first;
	ssize_t got = recv(visit->entrance.fd, &first, 1, MSG_PEEK);
	if (got == 1) {
		struct entrance entrance = visit_end(visit);
		entrance.has_tls = tls_is_first_byte(first);
		doorway->entered++;
		doorway->enter(doorway->arg, &entrance);
	} else if (got == 0 || status < 0 || errno != EAGAIN) {
		turn_away(visit);
	}
}

static void on_leftovers(uv_poll_t *poll, int status, int events UNUSED)
{
	static uint8_t unused[DISCARD_BYTES];
	struct visit *visit = poll->data;
	ssize_t got = recv(visit->entrance.fd, unused, sizeof(unused), MSG_TRUNC);
	if (got == 0 || status < 0 || (got < 0 && errno != EAGAIN))
		turn_away(visit);
}

void doorway_linger(struct doorway *doorway, int fd)
{
	struct entrance copy = { .fd = fcntl(fd, F_DUPFD_CLOEXEC, 0) };
	if (copy.fd >= 0)
		visit_begin(doorway, &copy, on_leftovers, LINGER_MS);
}

static bool is_local(int fd, const struct address *peer)
{
	union socket_address name = { 0 };
	socklen_t len = sizeof(name);
	if (getsockname(fd, &name.any, &len) != 0)
		return false;
	struct address own = address_from_socket(&name.any);
	own.port = peer->port;
	return address_is_loopback(peer) || address_equal(&own, peer);
}

static void on_callers(uv_poll_t *poll, int status UNUSED, int events UNUSED)
{
	struct doorway *doorway = poll->data;
	for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
		union socket_address name = { 0 };
		socklen_t len = sizeof(name);
		bool full = doorway->entered >= MAX_ENTERED;
		int fd = full ? -1
			      : accept4(doorway->fd, &name.any, &len, SOCK_NONBLOCK | SOCK_CLOEXEC);
		if (fd < 0 && (full || (errno != EAGAIN && errno != ECONNABORTED))) {
			uv_poll_stop(poll);
			env_timer_start(doorway->retry, ACCEPT_RETRY_MS);
		}
		if (fd < 0)
			return;
		struct entrance entrance = { .fd = fd, .peer = address_from_socket(&name.any) };
		entrance.is_local = is_local(fd, &entrance.peer);
		visit_begin(doorway, &entrance, on_first_byte, FIRST_BYTE_MS);
	}
}

static void start_accepting(void *arg)
{
	struct doorway *doorway = arg;
	if (uv_poll_start(&doorway->poll, UV_READABLE, on_callers) != 0)
		fatal("cannot watch the control API's port");
}

void doorway_leave(struct doorway *doorway)
{
	if (doorway->entered-- == MAX_ENTERED)
		start_accepting(doorway);
}

static pt_err listen_on(const struct address *address, int *fd, struct error *error)
{
	union socket_address storage;
	socklen_t len = address_to_socket(address, &storage);
	*fd = socket(storage.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (*fd >= 0 && setsockopt(*fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) == 0 &&
	    bind(*fd, &storage.any, len) == 0 && listen(*fd, SOMAXCONN) == 0)
		return PT_OK;
	int cause = errno;
	if (*fd >= 0)
		close(*fd);
	return error_set(error, error_from_errno(cause),
			 "cannot listen on %s for the control API: %s; %s",
			 address_format(address).text, strerror(cause),
			 cause == EADDRINUSE ? "stop what has that port, or configure another"
					     : "check this node's line in [members]");
}

pt_err doorway_open(struct env *env, const struct address *address,
		    void (*enter)(void *arg, const struct entrance *entrance), void *arg,
		    struct doorway **out, struct error *error)
{
	int fd;
	TRY(listen_on(address, &fd, error));
	struct doorway *doorway = mem_alloc(sizeof(*doorway));
	*doorway = (struct doorway){ .env = env, .fd = fd, .enter = enter, .arg = arg };
	doorway->retry = env_timer_new(env, start_accepting, doorway);
	TAILQ_INIT(&doorway->visits);
	if (uv_poll_init_socket(env_uv_loop(env), &doorway->poll, fd) != 0)
		fatal("cannot watch the control API's port");
	doorway->poll.data = doorway;
	start_accepting(doorway);
	*out = doorway;
	return PT_OK;
}

void doorway_close(struct doorway *doorway)
{
	while (!TAILQ_EMPTY(&doorway->visits))
		turn_away(TAILQ_FIRST(&doorway->visits));
	env_timer_free(doorway->retry);
	int fd = doorway->fd;
	uv_close((uv_handle_t *)&doorway->poll, free_owner);
	close(fd);
}
