#include "mds/nfs/admission.h"

#include "common/log.h"

/* However full the pools are, a host may have a session of small requests under way, and the 16
 * connections of a Linux mount may each have been read once. */
#define LEAST_WORK_BYTES (512 * KIB)
#define LEAST_BACKLOG_BYTES (8 * MIB)
/* Then the host waits for the next turn of the loop, so that decoding holds up no heartbeat. */
#define RECORDS_IN_A_ROW 1024
#define BYTES_LIKE_A_RECORD (4 * KIB) /* To copy them takes about as long. */
#define POLL_MS 1000
#define MAX_STUCK_POLLS 10

/* What is kept for a connection. */
struct inlet {
	struct connection *connection;
	struct host *host;
	struct rpc_load load;
	bool waiting;
	uint64_t progress;
	unsigned stuck_polls;
	TAILQ_ENTRY(inlet) in_host, in_waiting;
};

struct host {
	struct admission *admission;
	struct env *env;
	struct address address; /* With port 0. */
	struct lane lane;
	struct rpc_load load;
	size_t connections, requests;
	size_t records; /* Since it last waited. */
	TAILQ_HEAD(, inlet) inlets, waiting;
	struct env_timer *timer;
	uint64_t polled_ms;
};

static size_t share_of(size_t pool, size_t used, size_t least)
{
	return MAX(pool - MIN(pool, used), least);
}

static bool has_memory(const struct host *host)
{
	return host->load.work_bytes <
	       share_of(WORK_POOL_BYTES, host->admission->load.work_bytes, LEAST_WORK_BYTES);
}

static bool has_room(const struct host *host)
{
	return host->records < RECORDS_IN_A_ROW && has_memory(host);
}

static void change_load(struct host *host, struct rpc_load from, struct rpc_load to)
{
	struct rpc_load *sums[] = { &host->load, &host->admission->load };
	for (size_t i = 0; i < ARRAY_LEN(sums); i++) {
		sums[i]->work_bytes += to.work_bytes - from.work_bytes;
		sums[i]->backlog_bytes += to.backlog_bytes - from.backlog_bytes;
	}
	if (to.work_bytes < from.work_bytes && !TAILQ_EMPTY(&host->waiting) && has_memory(host))
		env_timer_start(host->timer, 0);
}

static void host_free(struct host *host)
{
	env_timer_free(host->timer);
	free(host);
}

static void free_if_unused(struct host *host)
{
	if (!host->connections && !host->requests)
		host_free(map_remove(&host->admission->hosts, MAP_KEY(host->address)));
}

static void stop_waiting(struct inlet *inlet)
{
	if (inlet->waiting)
		TAILQ_REMOVE(&inlet->host->waiting, inlet, in_waiting);
	inlet->waiting = false;
}

/* Half a request, or replies that nobody reads, must not shut out the host's other connections for
 * ever. */
static void close_stuck_connections(struct host *host)
{
	for (struct inlet *inlet = TAILQ_FIRST(&host->inlets), *next; inlet; inlet = next) {
		struct connection *connection = inlet->connection;
		uint64_t progress = rpc_progress(connection->rpc);
		bool stuck = inlet->load.work_bytes && progress == inlet->progress;
		next = TAILQ_NEXT(inlet, in_host);
		inlet->progress = progress;
		inlet->stuck_polls = stuck ? inlet->stuck_polls + 1 : 0;
		if (inlet->stuck_polls < MAX_STUCK_POLLS)
			continue;
		log_info("closing the connection from %s: it has stalled, and holds memory that "
			 "its host needs",
			 address_format(&connection->peer).text);
		rpc_abort(connection->rpc);
	}
}

/* The share also grows when other hosts give memory back, which only polling notices. */
static void serve_waiting(void *arg)
{
	struct host *host = arg;
	host->requests++; /* Keeps it, though its connections may close. */
	host->records = 0;
	if (!has_memory(host) && env_now_ms(host->env) - host->polled_ms >= POLL_MS) {
		host->polled_ms = env_now_ms(host->env);
		close_stuck_connections(host);
	}
	while (has_room(host) && !TAILQ_EMPTY(&host->waiting)) {
		struct inlet *inlet = TAILQ_FIRST(&host->waiting);
		stop_waiting(inlet);
		rpc_readmit(inlet->connection->rpc);
	}
	if (!TAILQ_EMPTY(&host->waiting))
		env_timer_start(host->timer, has_memory(host) ? 0 : POLL_MS);
	host->requests--;
	free_if_unused(host);
}

static struct host *host_of(struct admission *admission, const struct connection *connection)
{
	struct address address = connection->peer;
	address.port = 0;
	struct host *host = map_get(&admission->hosts, MAP_KEY(address));
	if (host)
		return host;
	host = mem_zalloc(sizeof(*host));
	host->admission = admission;
	host->env = core_env(presence_core(connection->presence));
	host->address = address;
	host->timer = env_timer_new(host->env, serve_waiting, host);
	lane_init(&host->lane);
	TAILQ_INIT(&host->inlets);
	TAILQ_INIT(&host->waiting);
	map_put(&admission->hosts, MAP_KEY(address), host);
	return host;
}

bool admission_enter(struct admission *admission, struct connection *connection)
{
	struct host *host = host_of(admission, connection);
	if (host->connections == HOST_MAX_CONNECTIONS)
		return false;
	struct inlet *inlet = connection->inlet = mem_alloc(sizeof(*inlet));
	*inlet = (struct inlet){ .connection = connection, .host = host };
	TAILQ_INSERT_TAIL(&host->inlets, inlet, in_host);
	host->connections++;
	return true;
}

void admission_leave(struct connection *connection)
{
	struct inlet *inlet = connection->inlet;
	struct host *host = inlet->host;
	stop_waiting(inlet);
	change_load(host, inlet->load, (struct rpc_load){ 0 });
	TAILQ_REMOVE(&host->inlets, inlet, in_host);
	free(inlet);
	host->connections--;
	free_if_unused(host);
}

void admission_reset(struct admission *admission)
{
	for (struct host *host; (host = map_pop(&admission->hosts));) {
		INVARIANT(host->requests == 0);
		for (struct inlet *inlet = TAILQ_FIRST(&host->inlets), *next; inlet; inlet = next) {
			next = TAILQ_NEXT(inlet, in_host);
			free(inlet);
		}
		host_free(host);
	}
	admission->load = (struct rpc_load){ 0 };
}

bool admission_admit(void *connection)
{
	struct inlet *inlet = ((struct connection *)connection)->inlet;
	struct host *host = inlet->host;
	if (has_room(host)) {
		host->records++;
		return true;
	}
	TAILQ_INSERT_TAIL(&host->waiting, inlet, in_waiting);
	inlet->waiting = true;
	if (has_memory(host) || !env_timer_is_started(host->timer))
		env_timer_start(host->timer, 0);
	return false;
}

void admission_note_load(void *connection, struct rpc_load load)
{
	struct inlet *inlet = ((struct connection *)connection)->inlet;
	struct host *host = inlet->host;
	bool has_read_ahead = load.backlog_bytes > inlet->load.backlog_bytes;
	if (load.work_bytes > inlet->load.work_bytes)
		host->records += (load.work_bytes - inlet->load.work_bytes) / BYTES_LIKE_A_RECORD;
	change_load(host, inlet->load, load);
	inlet->load = load;
	/* A connection is read once before it waits, so only closing bounds very many of them. */
	if (has_read_ahead &&
	    host->load.backlog_bytes > share_of(BACKLOG_POOL_BYTES,
						host->admission->load.backlog_bytes,
						LEAST_BACKLOG_BYTES))
		rpc_abort(inlet->connection->rpc);
}

struct host *host_begin_request(struct connection *connection, struct task *task, size_t bytes)
{
	struct host *host = connection->inlet->host;
	host->requests++;
	change_load(host, (struct rpc_load){ 0 }, (struct rpc_load){ .work_bytes = bytes });
	task_join_lane(task, &host->lane);
	return host;
}

void host_end_request(struct host *host, size_t bytes)
{
	change_load(host, (struct rpc_load){ .work_bytes = bytes }, (struct rpc_load){ 0 });
	host->requests--;
	free_if_unused(host);
}
