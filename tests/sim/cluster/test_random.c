/* Random work by several users at once, under random faults. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "mds/core/tables.h"
#include "tests/sim/cluster/audit.h"
#include "tests/sim/cluster/faults.h"
#include "tests/sim/cluster/fiber.h"
#include "tests/sim/cluster/losses.h"
#include "tests/sim/cluster/reach.h"
#include "tests/sim/cluster/seeds.h"
#include "tests/sim/cluster/workload.h"

#define DEFAULT_SEEDS 64
#define OPERATIONS 1000
#define OPERATIONS_PER_FAULT 200

/* test_found.c has what they showed. */
static const uint64_t once_failed[] = { 10,    17,    42,    49,    53,	   59,	  79,
					223,   562,   789,   7513,  11383, 15130, 15169,
					18549, 18609, 19189, 30787, 0 };

static const struct {
	const struct workload *workload;
	const char *judges;
	uint64_t least; /* For each seed, on average. */
} workloads[] = {
	{ &names_workload, "names", 30 },	{ &data_workload, "reads", 30 },
	{ &locks_workload, "locks", 30 },	{ &copies_workload, "copies", 5 },
	{ &moves_workload, "moves", 1 },	{ &attributes_workload, "attributes", 5 },
	{ &visits_workload, "visits", 2 },	{ &volumes_workload, "volumes", 1 },
	{ &upkeep_workload, "chores", 1 },	{ &imports_workload, "imported names", 3 },
	{ &tiering_workload, "cold reads", 0 }, { &sites_workload, "replicas", 0 },
};

struct totals {
	uint64_t judged[ARRAY_LEN(workloads)];
	uint64_t operations, faults, leader_changes, simulated_ms;
	uint64_t checkpoints, resends, recalls, late_calls, fenced_calls;
	uint64_t direct_bytes, relayed_bytes;
	uint64_t complete_fscks, losses;
	struct reach reach;
};

static void add_users(void)
{
	bool has_unfixed = cluster.shape.seed % 8 != 1 && chance(75);
	for (uint64_t count = 3 + random_below(3); count > 0; count--) {
		bool unfixed = has_unfixed && chance(45);
		/* Linux writes the tails of mirrored segments through the relay. */
		const char *sound = chance(35) ? "Linux 6.17.0" : NULL;
		struct user *user = user_new((struct client_options){
			/* A patient one is still there when a frozen leader wakes. */
			.silence_ms = chance(30) ? 4000 : 600,
			.no_layouts = chance(25),
			.ignore_recalls = chance(20),
			.implementation = unfixed ? "a client that merges layouts badly" : sound,
			.merges_blindly = unfixed,
			.slots = chance(20) ? 1 : 0,
		});
		user->repeat_percent = chance(50) ? 5 : 0;
	}
}

static void keep_checking(void *totals)
{
	for (; workloads_are_running(); workloads_pause(300))
		((struct totals *)totals)->complete_fscks += audit_fsck(4 + random_below(12));
}

static bool work_is_over(void)
{
	return fibers_alive() == 0;
}

static void add_up(struct totals *totals)
{
	totals->faults += cluster.faults;
	totals->leader_changes += map_count(&cluster.leaders) - 1;
	totals->simulated_ms += now_ms();
	totals->checkpoints += cluster.checkpoints_installed;
	for (size_t i = 0; i < user_count(); i++) {
		const struct client_stats *stats = user_stats(user_at(i));
		totals->resends += stats->resends;
		totals->recalls += stats->recalls;
		totals->direct_bytes += stats->ds_bytes_written;
		totals->relayed_bytes += stats->mds_bytes_written;
	}
	for (size_t i = 0; i < DATA_SERVERS; i++) {
		totals->late_calls += cluster.data_servers[i].calls_late;
		totals->fenced_calls += cluster.data_servers[i].calls_fenced;
	}
}

/* An unfixed client may be given one mirror, and the administrator may ask for one copy. */
static bool data_stays_mirrored(void)
{
	for (size_t i = 0; i < user_count(); i++)
		if (user_at(i)->options.merges_blindly)
			return false;
	return cluster.shape.copies > 1 && !moves_are_on();
}

/* Then not even a job that forgets an idempotency key is left. */
static void let_a_day_pass(void)
{
	for (size_t i = 0; i < cluster.shape.node_count; i++)
		sim_host_set_wall_offset(cluster.nodes[i].host, INT64_C(24) * 3600 * 1000);
	for (uint64_t deadline_ms = now_ms() + PATIENCE_MS;
	     !cluster_leader() || audit_count_rows(TABLE_JOB); sleep_ms(97))
		CHECK(now_ms() < deadline_ms, "a day later, a job is left");
}

static uint64_t run_seed(uint64_t seed, struct totals *totals)
{
	static const size_t node_counts[] = { 3, 3, 3, 5, 1 };
	reach_count_in(&totals->reach);
	cluster_start((struct cluster_shape){
		.seed = seed, .node_count = node_counts[seed % 5], .copies = 1 + seed % 2 });
	sim_world_set_latency(cluster.world, (struct sim_range){ 50, chance(30) ? 10000 : 500 });
	add_users();
	size_t workers = user_count();
	for (size_t i = 0; i < ARRAY_LEN(workloads); i++)
		workloads[i].workload->prepare(user_at(0));
	uint64_t operations = seeds_setting("PONTOON_SIM_OPERATIONS", OPERATIONS);
	workloads_start(operations);
	for (size_t i = 0; i < ARRAY_LEN(workloads); i++)
		for (size_t user = 0; user < workers; user++)
			fiber_spawn(workloads[i].workload->work, user_at(user));
	fiber_spawn(keep_checking, totals);
	uint64_t operations_before = cluster.operations;
	faults_strike((struct fault_quota){ .operations = operations,
					    .faults = operations / OPERATIONS_PER_FAULT });
	if (data_stays_mirrored())
		totals->losses += losses_strike();
	totals->operations += cluster.operations - operations_before;
	workloads_stop();
	run_until(work_is_over, "the users' last calls");
	for (size_t i = 0; i < user_count(); i++)
		user_at(i)->repeat_percent = 0; /* A repeat would outlive the run. */
	users_end_doomed();
	moves_finish();
	audit_cluster();

	struct user *auditor = user_new((struct client_options){ 0 });
	for (size_t i = 0; i < ARRAY_LEN(workloads); i++)
		totals->judged[i] += workloads[i].workload->verify(auditor);
	for (size_t i = 0; i < ARRAY_LEN(workloads); i++)
		workloads[i].workload->release();
	if (chance(10))
		let_a_day_pass();
	audit_cluster();
	add_up(totals);
	uint64_t trace = sim_world_trace(cluster.world);
	users_free();
	cluster_free();
	return trace;
}

static void run_and_add_up(uint64_t seed, void *totals)
{
	run_seed(seed, totals);
}

static bool has_gaps(const void *totals)
{
	return reach_gaps(&((const struct totals *)totals)->reach, false) > 0;
}

/* The faults must be neither so heavy that nothing is done, nor miss what they aim at. */
static void expect_coverage(const struct totals *totals, uint64_t seeds)
{
	for (size_t i = 0; i < ARRAY_LEN(workloads); i++)
		assert_true(totals->judged[i] > workloads[i].least * seeds);
	assert_int_equal(reach_gaps(&totals->reach, true), 0);
	assert_true(totals->leader_changes > seeds && totals->resends > seeds &&
		    totals->recalls > seeds);
	assert_true(totals->checkpoints && totals->late_calls && totals->fenced_calls);
	assert_true(totals->losses && totals->direct_bytes && totals->relayed_bytes);
	assert_true(totals->complete_fscks > seeds);
}

static void the_cluster_keeps_its_promises_under_faults(void **state UNUSED)
{
	struct totals totals;
	struct seeds_outcome outcome =
		seeds_run(&(struct seeds){ DEFAULT_SEEDS, once_failed, run_and_add_up,
					   sizeof(totals), has_gaps },
			  &totals);
	uint64_t count = outcome.count;
	print_message("totals: seeds=%" PRIu64 " operations=%" PRIu64 " faults=%" PRIu64
		      " leader_changes=%" PRIu64 " late_calls=%" PRIu64 " relay_writes=%" PRIu64
		      " simulated_seconds=%" PRIu64 "\n",
		      count, totals.operations, totals.faults, totals.leader_changes,
		      totals.late_calls, totals.reach.relay_writes, totals.simulated_ms / 1000);
	for (size_t i = 0; i < ARRAY_LEN(workloads); i++)
		print_message("%" PRIu64 " %s, ", totals.judged[i], workloads[i].judges);
	print_message("%" PRIu64 " losses, %" PRIu64 " checkpoints installed, %" PRIu64
		      " resends, %" PRIu64 " recalls, %" PRIu64 " fenced calls\n",
		      totals.losses, totals.checkpoints, totals.resends, totals.recalls,
		      totals.fenced_calls);
	assert_int_equal(outcome.failures, 0);
	if (outcome.is_default)
		expect_coverage(&totals, count);
}

static void one_seed_gives_one_trace(void **state UNUSED)
{
	struct totals totals = { 0 };
	uint64_t trace = run_seed(1, &totals);
	assert_int_not_equal(run_seed(11, &totals), trace);
	assert_int_equal(run_seed(1, &totals), trace);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_cluster_keeps_its_promises_under_faults),
		cmocka_unit_test(one_seed_gives_one_trace),
	};
	if (getenv("PONTOON_SIM_SEED"))
		cmocka_set_skip_filter("one_seed_gives_one_trace");
	return cmocka_run_group_tests(tests, NULL, NULL);
}
