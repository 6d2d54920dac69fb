#include "tests/sim/cluster/cluster.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/time.h>
#include <unistd.h>

#include "common/log.h"
#include "dataplane/nfs3/engine.h"
#include "mds/ops/admin.h"
#include "mds/ops/enrol.h"
#include "tests/sim/cluster/couriers.h"
#include "tests/sim/cluster/fiber.h"
#include "tests/sim/cluster/store.h"
#include "tests/sim/store/sim_store.h"

#define PEER_PORT 7000
#define MAX_ENTRY_BYTES (64 * KIB)
#define MAX_EVENTS_WITHOUT_PAUSE 20000
#define MAX_EVENT_CPU_SECONDS 10

struct sim_cluster cluster;

void cluster_fail(const char *format, ...)
{
	va_list args;
	va_start(args, format);
	fflush(stdout);
	fprintf(stderr, "seed %" PRIu64 " fails at %" PRIu64 " ms: ", cluster.shape.seed, now_ms());
	vfprintf(stderr, format, args);
	fputc('\n', stderr);
	va_end(args);
	_exit(1);
}

uint64_t random_below(uint64_t bound)
{
	return sim_world_random(cluster.world, bound);
}

bool chance(unsigned percent)
{
	return sim_world_chance(cluster.world, percent);
}

uint64_t now_ms(void)
{
	return sim_world_now_us(cluster.world) / 1000;
}

uint64_t tick(void)
{
	return ++cluster.ticks;
}

size_t node_number(const struct mds_host *node)
{
	return (size_t)(node - cluster.nodes) + 1;
}

static void serving_changed(void *arg, bool serving)
{
	struct mds_host *node = arg;
	if (!serving)
		return;
	node->term = replica_term(core_replica(node_mds(node->node)->core));
	CHECK(!map_get(&cluster.leaders, MAP_KEY(node->term)), "term %" PRIu64 " has two leaders",
	      node->term);
	map_put(&cluster.leaders, MAP_KEY(node->term), node);
	cluster.newest_term = MAX(cluster.newest_term, node->term);
}

static void check_leases(void)
{
	const struct mds_host *holder = NULL;
	for (size_t i = 0; i < cluster.shape.node_count; i++) {
		const struct mds_host *node = &cluster.nodes[i];
		if (!node->node || !replica_lease_left_ms(core_replica(node_mds(node->node)->core)))
			continue;
		CHECK(!holder, "nodes %zu and %zu both have a lease", node_number(holder), i + 1);
		holder = node;
	}
}

static volatile sig_atomic_t has_stepped;

static void check_event_ends(int signal UNUSED)
{
	static const char message[] = "an event of the simulation does not end\n";
	if (!has_stepped && write(STDERR_FILENO, message, sizeof(message) - 1))
		abort();
	has_stepped = false;
}

/* By the processor's time, which a busy machine does not stretch. */
static void watch_events(time_t seconds)
{
	struct itimerval period = { { .tv_sec = seconds }, { .tv_sec = seconds } };
	struct sigaction action = { .sa_handler = check_event_ends, .sa_flags = SA_RESTART };
	INVARIANT(sigaction(SIGVTALRM, &action, NULL) == 0 &&
		  setitimer(ITIMER_VIRTUAL, &period, NULL) == 0);
}

static void check_time_advances(void)
{
	has_stepped = true;
	/* A timer without delay takes a microsecond. */
	if (sim_world_now_us(cluster.world) > cluster.last_event_us + 1)
		cluster.events_without_pause = 0;
	cluster.last_event_us = sim_world_now_us(cluster.world);
	CHECK(++cluster.events_without_pause < MAX_EVENTS_WITHOUT_PAUSE, "time has stopped");
}

static void step(uint64_t deadline_ms, const char *what)
{
	CHECK(now_ms() < deadline_ms && sim_world_step(cluster.world), "waited in vain for %s",
	      what);
	check_time_advances();
	check_leases();
	fibers_resume();
}

void run_until(bool (*done)(void), const char *what)
{
	for (uint64_t deadline_ms = now_ms() + PATIENCE_MS; !done();)
		step(deadline_ms, what);
}

void wait_for(const bool *flag)
{
	if (fiber_is_running())
		fiber_wait(flag);
	for (uint64_t deadline_ms = now_ms() + PATIENCE_MS; !*flag;)
		step(deadline_ms, "a reply");
}

static void raise_flag(void *flag)
{
	*(bool *)flag = true;
}

void sleep_ms(uint64_t ms)
{
	bool over = false;
	struct env_timer *timer = env_timer_new(sim_host_env(cluster.director), raise_flag, &over);
	env_timer_start(timer, ms);
	wait_for(&over);
	env_timer_free(timer);
}

struct mds_host *cluster_leader(void)
{
	struct mds_host *leader = NULL;
	for (size_t i = 0; i < cluster.shape.node_count; i++) {
		struct mds_host *node = &cluster.nodes[i];
		if (node->node && !node->frozen && node_is_serving(node->node) &&
		    (!leader || node->term > leader->term))
			leader = node;
	}
	return leader;
}

static bool has_leader(void)
{
	return cluster_leader() != NULL;
}

struct mds_host *cluster_await_leader(void)
{
	while (fiber_is_running() && !has_leader())
		sleep_ms(10);
	run_until(has_leader, "a leader");
	return cluster_leader();
}

/* Everything is small, so that logs are trimmed, caches miss and pools run dry. */
static void open_node(struct mds_host *node)
{
	struct node_options options = node_default_options();
	uint64_t id = cluster.members[node - cluster.nodes].id;
	text_format(node->data_dir, sizeof(node->data_dir), "/mds%" PRIu64, id);
	options.data_dir = node->data_dir;
	options.cluster_name = "simulated";
	options.secret = "known to the simulated nodes";
	options.self = cluster.members[node - cluster.nodes];
	options.founders = cluster.founders;
	options.founder_count = id == node_number(node) ? cluster.shape.node_count : 0;
	options.own_nfs = sim_host_address(node->host, NFS_PORT);
	options.open_network_count = 1;
	INVARIANT(network_parse("10.0.0.0/8", &options.open_networks[0]));
	options.server_groups = cluster.find_groups != NULL;
	options.find_groups = cluster.find_groups;
	options.election_timeout_ms = ELECTION_MS;
	options.heartbeat_ms = ELECTION_MS / 5;
	options.max_entry_bytes = cluster.shape.large_entries ? MIB : MAX_ENTRY_BYTES;
	options.log_bytes = REPLICA_MIN_LOG_BYTES_FOR(options.max_entry_bytes);
	options.cache_bytes = 16 * KIB;
	options.committed_bytes = 32 * KIB;
	options.lease_ms = LEASE_MS;
	options.recall_ms = RECALL_MS;
	options.fleet.engines = cluster.engines;
	options.fleet.pool_files = 4;
	options.fleet.probe_ms = 500;
	options.fleet.call_timeout_ms = CALL_TIMEOUT_MS;
	options.fleet.stale_after_ms = 1000;
	options.open_backend = sim_store_open;
	options.courier = courier_of(node);
	options.serving_changed = serving_changed;
	options.arg = node;
	node->options = options;
	struct error error;
	CHECK(node_open(sim_host_env(node->host), &options, &node->node, &error) == PT_OK,
	      "node %zu does not start: %s", node_number(node), error.message);
	node->control = (struct control){ .node = node->node,
					  .options = &node->options,
					  .admin_token = ADMIN_TOKEN };
}

static void close_node(struct mds_host *node)
{
	node_close(node->node);
	control_close(&node->control);
}

void node_crash(struct mds_host *node, enum sim_crash how, enum sim_peers_see peers)
{
	log_info("FAULT: node %zu %s", node_number(node),
		 how == SIM_KILL ? "is killed" : "loses power");
	sim_host_crash(node->host, how, peers);
	if (node->node)
		close_node(node);
	node->node = NULL;
	node->frozen = false;
}

void node_restart(struct mds_host *node)
{
	if (node->node || node->retired)
		return;
	log_info("node %zu restarts", node_number(node));
	sim_host_restart(node->host);
	open_node(node);
}

void node_retire(struct mds_host *node)
{
	node_crash(node, SIM_POWER_LOSS, SIM_PEERS_SEE_SILENCE);
	node->retired = true;
}

void node_join(struct mds_host *node, uint64_t id)
{
	cluster.members[node - cluster.nodes].id = id;
	node->retired = false;
	node_restart(node);
}

void node_freeze(struct mds_host *node)
{
	if (!node->node || node->frozen)
		return;
	log_info("FAULT: node %zu freezes", node_number(node));
	sim_host_freeze(node->host);
	node->frozen = true;
}

void node_thaw(struct mds_host *node)
{
	if (!node->frozen)
		return;
	log_info("node %zu thaws", node_number(node));
	sim_host_thaw(node->host);
	node->frozen = false;
}

void node_cut_off(struct mds_host *node)
{
	log_info("FAULT: node %zu is cut off from its peers", node_number(node));
	for (size_t i = 0; i < cluster.shape.node_count; i++)
		if (&cluster.nodes[i] != node)
			sim_net_cut(node->host, cluster.nodes[i].host);
}

void leader_peek(void (*read)(struct task *task, void *arg), void *arg)
{
	core_peek(node_mds(cluster_await_leader()->node)->core, read, arg);
}

static void note_data_servers(struct task *task, void *arg UNUSED)
{
	for (size_t i = 0; i < DATA_SERVERS; i++) {
		char name[16];
		struct server server;
		text_format(name, sizeof(name), "ds%zu", i + 1);
		if (admin_server_find(task, name, &server, NULL) == PT_OK)
			cluster.data_server_ids[i] = server.id;
	}
}

void cluster_note_data_servers(void)
{
	leader_peek(note_data_servers, NULL);
}

void cluster_heal(void)
{
	sim_net_heal_all(cluster.world);
	for (size_t i = 0; i < cluster.shape.node_count; i++) {
		sim_host_set_disk_delay(cluster.nodes[i].host, (struct sim_range){ 100, 2000 });
		node_thaw(&cluster.nodes[i]);
		node_restart(&cluster.nodes[i]);
	}
	for (size_t i = 0; i < DATA_SERVERS; i++) {
		struct data_server *server = &cluster.data_servers[i];
		server->lost_percent = server->lost_reply_percent = server->late_percent = 0;
		server->ops_to_hold = server->ops_to_fail = 0;
		server->full = false;
		if (!sim_host_is_up(server->host))
			data_server_restart(server);
		data_server_release(server);
	}
	store_heal();
}

struct setup {
	struct request request;
	size_t data_server; /* Past the last one: make the volume. */
	struct error error;
	bool done;
};

static pt_err setup_step(struct task *task)
{
	struct setup *setup = CONTAINER_OF(task, struct setup, request.task);
	if (setup->data_server == DATA_SERVERS) {
		struct volume volume;
		struct volume_settings settings = { .has_segment_bytes = true,
						    .segment_bytes = MIB,
						    .has_copies = true,
						    .copies = cluster.shape.copies };
		return admin_volume_create(&setup->request, VOLUME_NAME, &settings, &volume,
					   &setup->error);
	}
	struct server server = { 0 };
	struct address address = sim_host_address(cluster.data_servers[setup->data_server].host, 0);
	text_format(server.name, sizeof(server.name), "ds%zu", setup->data_server + 1);
	text_format(server.url, sizeof(server.url), "sim://%s", address_format_ip(&address).text);
	pt_err err =
		admin_server_add(&setup->request, &server,
				 &(struct enrol_options){ .cluster_name = "sim" }, &setup->error);
	cluster.data_server_ids[setup->data_server] = server.id;
	return err;
}

static void setup_finish(struct task *task, bool confirmed)
{
	struct setup *setup = CONTAINER_OF(task, struct setup, request.task);
	request_release(&setup->request);
	CHECK(confirmed && !setup->error.code, "cannot set up: %s", setup->error.message);
	setup->done = true;
}

static void add_servers_and_volume(void)
{
	static const struct task_ops ops = { setup_step, setup_finish };
	for (size_t i = 0; i <= DATA_SERVERS; i++) {
		struct setup setup = { .data_server = i };
		request_start(node_mds(cluster_await_leader()->node), &setup.request, &ops);
		wait_for(&setup.done);
	}
}

static struct sim_host *host_new(const char *kind, unsigned subnet, size_t number)
{
	char name[32], ip[32];
	text_format(name, sizeof(name), "%s%zu", kind, number);
	text_format(ip, sizeof(ip), "10.0.%u.%zu", subnet, number);
	struct sim_host *host = sim_host_new(cluster.world, name, ip);
	sim_host_set_clock_skew(host, (int32_t)random_below(1001) - 500);
	sim_host_set_wall_offset(host, (int64_t)random_below(201) - 100);
	return host;
}

static void take_log(enum log_level level, const char *message)
{
	uint64_t us = sim_world_now_us(cluster.world);
	cluster.checkpoints_installed += strstr(message, "installed a copy of the store") != NULL;
	cluster.injuries += strncmp(message, "FAULT", 5) == 0;
	cluster.takeovers += strstr(message, "takes over before") != NULL;
	if (cluster.verbose || level == LOG_LEVEL_ERROR)
		fprintf(stderr, "%6" PRIu64 ".%03" PRIu64 " %s\n", us / 1000, us % 1000, message);
}

void cluster_start(struct cluster_shape shape)
{
	cluster = (struct sim_cluster){ .shape = shape, .world = sim_world_new(shape.seed) };
	cluster.verbose = getenv("PONTOON_SIM_LOG") != NULL;
	log_set_level(cluster.verbose ? LOG_LEVEL_DEBUG : LOG_LEVEL_INFO);
	log_set_sink(take_log);
	watch_events(MAX_EVENT_CPU_SECONDS);
	cluster.director = sim_host_new(cluster.world, "director", "10.0.9.1");
	cluster.engine = sim_engine(cluster.world);
	cluster.engines[0] = &cluster.engine;
	cluster.engines[1] = &nfs3_stock_engine; /* For filer.h. */
	cluster.store_engine = store_engine(cluster.world);
	cluster.engines[2] = &cluster.store_engine;
	for (size_t i = 0; i < DATA_SERVERS; i++) {
		data_server_init(&cluster.data_servers[i], cluster.world, host_new("ds", 1, i + 1));
		cluster.data_servers[i].copies_locally = (shape.seed >> i) & 1;
	}
	for (size_t i = 0; i < shape.node_count; i++) {
		struct member *member = &cluster.members[i];
		cluster.nodes[i].host = host_new("mds", 0, i + 1);
		member->id = i + 1;
		member->peer = sim_host_address(cluster.nodes[i].host, PEER_PORT);
		member->api = sim_host_address(cluster.nodes[i].host, PEER_PORT + 1);
		text_format(member->name, sizeof(member->name), "mds%zu", i + 1);
		cluster.founders[i] = *member;
	}
	for (size_t i = 0; i < shape.node_count; i++)
		open_node(&cluster.nodes[i]);
	add_servers_and_volume();
}

void cluster_free(void)
{
	fibers_abandon();
	for (size_t i = 0; i < cluster.shape.node_count; i++)
		if (cluster.nodes[i].node)
			close_node(&cluster.nodes[i]);
	couriers_free();
	for (size_t i = 0; i < DATA_SERVERS; i++)
		data_server_destroy(&cluster.data_servers[i]);
	if (cluster.store.host)
		data_server_destroy(&cluster.store);
	while (map_pop(&cluster.leaders))
		continue;
	watch_events(0);
	log_set_sink(NULL);
	sim_world_free(cluster.world);
}
