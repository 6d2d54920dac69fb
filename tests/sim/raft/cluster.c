#include "tests/sim/raft/cluster.h"

#include <inttypes.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xxhash.h>

#include "common/log.h"
#include "tests/sim/raft/sabotage.h"
#include "tests/sim/raft/tap.h"

struct cluster cluster;
static bool in_child;

void requirement_failed(const char *condition, const char *file, int line)
{
	print_error("%s%s:%d: seed %" PRIu64 ", at %" PRIu64 " ms: %s\n",
		    in_child ? "in a child process: " : "", strrchr(file, '/') + 1, line,
		    cluster.seed, cluster_now_ms(), condition);
	if (in_child)
		_exit(EXIT_REQUIREMENT);
	fail();
	abort();
}

int run_in_child(void (*scenario)(void))
{
	pid_t child = fork();
	assert_true(child >= 0);
	if (child == 0) {
		in_child = true;
		scenario();
		_exit(0);
	}
	int status;
	assert_int_equal(waitpid(child, &status, 0), child);
	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

bool cluster_agree(struct map *map, uint64_t key, uint64_t subkey, uint64_t value)
{
	uint64_t pair[] = { key, subkey };
	const uint64_t *known = map_get(map, MAP_KEY(pair));
	if (!known)
		map_put(map, MAP_KEY(pair), mem_copy(&value, sizeof(value)));
	return !known || *known == value;
}

static void check_roster(const struct replica *r)
{
	const struct roster *roster = driver_roster(r);
	if (r->installing_marker)
		return;
	REQUIRE(r->core.configuration.n == roster->count);
	for (size_t i = 0; i < roster->count; i++) {
		const struct raft_server *server = &r->core.configuration.servers[i];
		REQUIRE(server->id == roster->seats[i].member.id);
		REQUIRE((server->role == RAFT_VOTER) == roster->seats[i].voter);
	}
}

static void check_leader(const struct replica *r)
{
	REQUIRE(cluster_agree(&cluster.leaders, r->leading_term, 0, r->id));
	if (r->leading_term > cluster.newest_leader_term) {
		cluster.newest_leader_term = r->leading_term;
		cluster.elections++;
	}
	if (r->leading_term >= cluster.commit_seen_in_term &&
	    cluster.commit_index > r->image->marker.index)
		REQUIRE(log_image_term(r->image, cluster.commit_index) == cluster.commit_term);
}

static void check_node(const struct node *node)
{
	struct replica *r = node->replica;
	REQUIRE(raft_last_index(&r->core) == driver_last_index(r));
	REQUIRE(r->image->marker.index <= node->flushed.index);
	check_roster(r);
	if (r->commit_index > cluster.commit_index) {
		cluster.commit_index = r->commit_index;
		cluster.commit_term = log_image_term(r->image, r->commit_index);
		cluster.commit_seen_in_term = replica_term(r);
	}
	if (r->leading_term)
		check_leader(r);
}

bool cluster_step(void)
{
	bool stepped = sim_world_step(cluster.world);
	FOR_EACH_NODE(node)
	if (node->replica)
		check_node(node);
	FOR_EACH_NODE(node)
	if (node->replica && replica_lease_left_ms(node->replica) > 0)
		REQUIRE(replica_term(node->replica) == cluster.newest_leader_term);
	return stepped;
}

uint64_t cluster_now_ms(void)
{
	return sim_world_now_us(cluster.world) / 1000;
}

static void ring(void *arg)
{
	*(bool *)arg = true;
}

void cluster_run(uint64_t ms)
{
	bool rung = false;
	struct env_timer *alarm = env_timer_new(sim_host_env(cluster.nodes[0].host), ring, &rung);
	env_timer_start(alarm, ms);
	while (!rung)
		cluster_step();
	env_timer_free(alarm);
}

struct node *cluster_new_node(void)
{
	REQUIRE(cluster.node_count < MAX_NODES);
	struct node *node = &cluster.nodes[++cluster.node_count];
	node->id = cluster.node_count;
	node->options =
		(struct replica_options){ .dir = "/raft",
					  .cluster_id = "the toy cluster",
					  .secret = "sesame",
					  .tls = cluster.tls.ssl ? &cluster.tls : NULL,
					  .self.id = node->id,
					  .election_timeout_ms = ELECTION_MS,
					  .heartbeat_ms = HEARTBEAT_MS,
					  .log_bytes = REPLICA_MIN_LOG_BYTES_FOR(SMALL_ENTRY_BYTES),
					  .max_entry_bytes = SMALL_ENTRY_BYTES,
					  .hooks = &toy_hooks,
					  .arg = node };
	struct member *self = &node->options.self;
	char ip[16];
	text_format(self->name, sizeof(self->name), "node%" PRIu64, node->id);
	text_format(ip, sizeof(ip), "10.0.0.%" PRIu64, node->id);
	node->host = sim_host_new(cluster.world, self->name, ip);
	self->peer = sim_host_address(node->host, PEER_PORT);
	self->api = sim_host_address(node->host, PEER_PORT + 1);
	struct env *env = sim_host_env(node->host);
	REQUIRE(env_dir_make(env, "/raft", NULL) == PT_OK && env_dir_sync(env, "/", NULL) == PT_OK);
	return node;
}

void cluster_init(uint64_t seed, size_t founders)
{
	log_set_level(getenv("PONTOON_SIM_LOG") ? LOG_LEVEL_INFO : LOG_LEVEL_OFF);
	sabotage_from_environment();
	cluster = (struct cluster){ .seed = seed, .world = sim_world_new(seed) };
	cluster.nodes[0].host = sim_host_new(cluster.world, "test", "10.0.1.1");
	for (size_t i = 0; i < founders; i++) {
		struct node *node = cluster_new_node();
		cluster.founders[i] = node->options.self;
		node->options.founders = cluster.founders;
		node->options.founder_count = founders;
	}
}

void cluster_use_tls(void)
{
	struct cert_pair authority = cert_make_authority("toy", CERT_KEY_ED25519, 0);
	REQUIRE(tls_context_issue(&cluster.tls, &authority,
				  &(struct cert_request){ "node", "", 0, 1 }, NULL) == PT_OK);
	cert_pair_free(&authority);
	FOR_EACH_NODE(node)
	node->options.tls = &cluster.tls;
}

struct node *cluster_start(uint64_t seed, size_t founders)
{
	cluster_init(seed, founders);
	FOR_EACH_NODE(node)
	node_start(node);
	return cluster_await_leader();
}

static void node_close(struct node *node)
{
	env_worker_free(node->worker);
	replica_close(node->replica);
	node->worker = NULL;
	node->replica = NULL;
	node->serving = node->frozen = false;
	node->installing.done = node->sending.done = NULL;
}

void cluster_free(void)
{
	FOR_EACH_NODE(node)
	node_close(node);
	tap_reset();
	tls_context_release(&cluster.tls);
	sim_world_free(cluster.world);
	struct map *maps[] = { &cluster.digests, &cluster.submitted, &cluster.leaders,
			       &cluster.votes };
	for (size_t i = 0; i < ARRAY_LEN(maps); i++)
		while (map_count(maps[i]) > 0)
			free(map_pop(maps[i]));
}

struct node *cluster_leader(void)
{
	FOR_EACH_NODE(node)
	if (node->serving && node->replica->leading_term == cluster.newest_leader_term)
		return node;
	return NULL;
}

struct node *cluster_await_leader(void)
{
	RUN_UNTIL(cluster_leader(), 10000);
	return cluster_leader();
}

struct node *cluster_follower(void)
{
	struct node *node = &cluster.nodes[1];
	while (!node->replica || node->serving)
		REQUIRE(++node <= &cluster.nodes[cluster.node_count]);
	return node;
}

void cluster_commit(size_t count, size_t bytes)
{
	struct node *leader = cluster_await_leader();
	for (size_t i = 0; i < count; i++) {
		RUN_UNTIL(replica_can_submit(leader->replica), 5000);
		uint64_t index = node_submit(leader, bytes);
		RUN_UNTIL(leader->applied.index >= index, 5000);
	}
}

bool cluster_is_level(void)
{
	const struct node *leader = cluster_leader();
	if (!leader)
		return false;
	uint64_t last = driver_last_index(leader->replica);
	const struct roster *roster = driver_roster(leader->replica);
	FOR_EACH_NODE(node)
	if (node->replica && roster_find(roster, node->id) &&
	    (node->applied.index != last || node->replica->commit_index != last))
		return false;
	return true;
}

pt_err node_try_start(struct node *node, struct error *error)
{
	struct env *env = sim_host_is_up(node->host) ? sim_host_env(node->host)
						     : sim_host_restart(node->host);
	node->applied = node->flushed;
	node->options.applied_index = node->applied.index;
	TRY(replica_open(env, &node->options, &node->replica, error));
	node->worker = env_worker_new(env, "toy");
	return PT_OK;
}

void node_start(struct node *node)
{
	struct error error;
	if (node_try_start(node, &error) != PT_OK)
		requirement_failed(error.message, __FILE__, __LINE__);
}

void node_crash(struct node *node, enum sim_crash how)
{
	sim_host_crash(node->host, how,
		       how == SIM_KILL ? SIM_PEERS_SEE_RESET : SIM_PEERS_SEE_SILENCE);
	node_close(node);
}

void node_wipe(struct node *node)
{
	REQUIRE(env_remove(sim_host_restart(node->host), "/raft/log", NULL) == PT_OK);
	node->flushed = (struct toy_state){ 0 };
}

uint64_t node_submit(struct node *node, size_t bytes)
{
	uint8_t *payload = mem_alloc(bytes + 8);
	memset(payload, (int)++cluster.commands, bytes);
	store_u64(payload, cluster.commands);
	uint64_t index = replica_submit(node->replica, slice_of(payload, bytes));
	uint64_t checksum = XXH3_64bits(payload, bytes);
	free(payload);
	REQUIRE(cluster_agree(&cluster.submitted, index, replica_term(node->replica), checksum));
	return index;
}

struct replica_status node_status(const struct node *node)
{
	struct replica_status status;
	replica_status(node->replica, &status);
	return status;
}

void node_request_done(void *arg, uint64_t index UNUSED, const struct error *error)
{
	struct node *node = arg;
	node->completions++;
	node->outcome = error ? error->code : PT_OK;
}

pt_err node_await_outcome(struct node *node)
{
	unsigned before = node->completions;
	RUN_UNTIL(node->completions > before, 5000);
	return node->outcome;
}
