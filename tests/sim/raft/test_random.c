/* Seeded chaos. PONTOON_SIM_SEEDS says how many seeds run, and PONTOON_SIM_SEED the first. */
#include "tests/sim/raft/tap.h"

#include <inttypes.h>

#define DEFAULT_SEEDS 70
#define TLS_EVERY 9 /* Seeds. */
#define CHAOS_MS 12000
#define MAX_SKEW_PPM 40000

static uint64_t below(uint64_t bound)
{
	return sim_world_random(cluster.world, bound);
}

static struct node *any_node(void)
{
	return &cluster.nodes[1 + below(cluster.node_count)];
}

/* Faults around the leader are the interesting ones. */
static struct node *victim(void)
{
	struct node *leader = cluster_leader();
	return leader && below(2) ? leader : any_node();
}

static bool runs(const struct node *node)
{
	return node->replica && !node->frozen;
}

static void start_unless_removed(struct node *node)
{
	struct error error;
	if (node_try_start(node, &error) != PT_OK && !strstr(error.message, "was removed"))
		requirement_failed(error.message, __FILE__, __LINE__);
}

static void vary_host(struct node *node)
{
	static const struct sim_range disks[] = { { 100, 1000 }, { 100, 5000 }, { 1000, 120000 } };
	sim_host_set_disk_delay(node->host, disks[below(5) / 2]);
	sim_host_set_clock_skew(node->host, ((int32_t)below(3) - 1) * MAX_SKEW_PPM);
}

static void vary_messages(void)
{
	unsigned level = (unsigned)(below(3) ? below(5) : below(30));
	tap = (struct tap){ .lose_percent = (unsigned)below(level + 1),
			    .repeat_percent = (unsigned)below(level + 1),
			    .delay_percent = (unsigned)below(level + 1),
			    .max_delay_ms = below(2) ? 30 : 1500 };
}

static void revive(struct node *node)
{
	if (node->frozen)
		sim_host_thaw(node->host);
	node->frozen = false;
	if (!node->replica)
		start_unless_removed(node);
	node->apply_blocked = node->flush_blocked = false;
	if (node->replica)
		replica_store_progressed(node->replica);
}

static void harm_node(struct node *node)
{
	if (!runs(node))
		return;
	switch (below(8)) {
	case 0:
		sim_host_freeze(node->host);
		node->frozen = true;
		break;
	case 1:
		node->apply_blocked = true;
		break;
	case 2:
		node->flush_blocked = true;
		break;
	case 3:
		node_crash(node, SIM_KILL);
		break;
	default:
		node_crash(node, SIM_POWER_LOSS);
		if (below(2))
			start_unless_removed(node);
	}
}

static void harm_network(struct node *node, struct node *other)
{
	if (node == other)
		sim_net_reset(node->host, NULL);
	else if (below(3) == 0)
		sim_net_isolate(node->host);
	else if (below(2))
		sim_net_cut(node->host, other->host);
	else
		sim_net_cut_one_way(node->host, other->host);
}

/* Any node that believes that it leads may be asked, also one that has been replaced. */
static void administer(struct node *node)
{
	if (!runs(node) || !node->serving)
		return;
	const struct roster *roster = driver_roster(node->replica);
	uint64_t member = roster->seats[below(roster->count)].member.id;
	uint64_t choice = below(3);
	if (choice == 0) {
		replica_transfer(node->replica, below(2) ? member : 0, node_request_done, node,
				 NULL);
	} else if (choice == 1 && (roster->count > 2 || below(4) == 0)) {
		replica_remove_member(node->replica, member, node_request_done, node, NULL);
	} else if (roster->count < 6 && cluster.node_count < 10) {
		struct node *joiner = cluster_new_node();
		vary_host(joiner);
		node_start(joiner);
		replica_add_member(node->replica, &joiner->options.self, node_request_done, node,
				   NULL);
	}
}

static void one_fault(void)
{
	uint64_t choice = below(20);
	if (choice < 4) {
		harm_node(victim());
	} else if (choice < 6) {
		struct node *node = victim();
		harm_network(node, any_node());
	} else if (choice < 9) {
		sim_net_heal_all(cluster.world);
	} else if (choice < 12) {
		FOR_EACH_NODE(node)
		if (below(4))
			revive(node);
	} else if (choice < 14) {
		vary_host(any_node());
		vary_messages();
	} else {
		administer(victim());
	}
}

static void offer_load(void)
{
	FOR_EACH_NODE(node)
	for (uint64_t n = below(4); n > 0; n--)
		if (runs(node) && replica_can_submit(node->replica))
			node_submit(node, below(below(3) ? 64 : SMALL_ENTRY_BYTES + 1));
}

static bool all_are_voters(void)
{
	const struct roster *roster = driver_roster(cluster_leader()->replica);
	return roster_voter_count(roster) == roster->count;
}

/* Any node, if every roster in use can do without one; else NULL. */
static struct node *dispensable_node(void)
{
	FOR_EACH_NODE(node)
	{
		if (!node->replica)
			continue;
		const struct log_image *image = node->replica->image;
		size_t voters = roster_voter_count(driver_roster(node->replica));
		if (driver_is_refused(node->replica) || (image->count == 0 && voters == 0))
			continue;
		if (voters < 3)
			return NULL;
	}
	struct node *node = any_node();
	return node->replica ? node : NULL;
}

static void commit_one(void)
{
	uint64_t before = cluster.commit_index;
	for (int tries = 0; cluster.commit_index < before + 2; tries++) {
		REQUIRE(tries < 300);
		struct node *leader = cluster_leader();
		if (leader && replica_can_submit(leader->replica))
			node_submit(leader, 8);
		cluster_run(50);
	}
}

static void heal_and_expect_progress(void)
{
	tap = (struct tap){ 0 };
	sim_net_heal_all(cluster.world);
	FOR_EACH_NODE(node)
	{
		sim_host_set_disk_delay(node->host, (struct sim_range){ 100, 2000 });
		revive(node);
	}
	struct node *left_down = dispensable_node();
	if (left_down) {
		node_crash(left_down, SIM_POWER_LOSS);
		commit_one();
		revive(left_down);
	}
	commit_one();
	RUN_UNTIL(cluster_is_level() && all_are_voters(), 20000);
}

struct totals {
	uint64_t commits, elections, installs, joiners;
};

static uint64_t run_seed(uint64_t seed, struct totals *totals)
{
	size_t founders = (size_t[]){ 3, 5, 3, 1 }[seed % 4];
	cluster_init(seed, founders);
	if (seed % TLS_EVERY == 0)
		cluster_use_tls();
	FOR_EACH_NODE(node)
	{
		vary_host(node);
		node_start(node);
	}
	uint64_t steps_per_fault = 3 + below(15);
	while (cluster_now_ms() < CHAOS_MS) {
		offer_load();
		if (below(steps_per_fault) == 0)
			one_fault();
		cluster_run(below(below(4) ? 8 : 60));
	}
	heal_and_expect_progress();
	totals->commits += cluster.commit_index;
	totals->elections += cluster.elections;
	totals->installs += cluster.installs;
	totals->joiners += cluster.node_count - founders;
	uint64_t trace = sim_world_trace(cluster.world);
	cluster_free();
	return trace;
}

static uint64_t number_from(const char *variable, uint64_t otherwise)
{
	const char *text = getenv(variable);
	return text ? strtoull(text, NULL, 10) : otherwise;
}

static void raft_is_safe_under_faults_and_recovers_after_them(void **state UNUSED)
{
	uint64_t first = number_from("PONTOON_SIM_SEED", 1);
	uint64_t count = number_from("PONTOON_SIM_SEEDS", DEFAULT_SEEDS);
	struct totals totals = { 0 };
	for (uint64_t seed = first; seed < first + count; seed++)
		run_seed(seed, &totals);
	print_message("%" PRIu64 " seeds: %" PRIu64 " commits, %" PRIu64 " elections, %" PRIu64
		      " checkpoints installed, %" PRIu64 " new nodes\n",
		      count, totals.commits, totals.elections, totals.installs, totals.joiners);
	if (count >= 20) /* The faults must not be so heavy that nothing happens. */
		assert_true(totals.commits > 100 * count && totals.elections > 3 * count &&
			    totals.installs > count / 2);
}

static void one_seed_gives_one_trace(void **state UNUSED)
{
	struct totals totals = { 0 };
	uint64_t trace = run_seed(1, &totals);
	assert_int_not_equal(run_seed(5, &totals), trace);
	assert_int_equal(run_seed(1, &totals), trace);
	struct totals first = { 0 }, second = { 0 }; /* A trace would take in TLS's random bytes. */
	run_seed(TLS_EVERY, &first);
	run_seed(TLS_EVERY, &second);
	assert_memory_equal(&first, &second, sizeof(first));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(raft_is_safe_under_faults_and_recovers_after_them),
		cmocka_unit_test(one_seed_gives_one_trace),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
