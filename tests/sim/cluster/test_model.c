/* Snapshots, clones and versions, against a model that copies everything (forest.h). */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "tests/sim/cluster/audit.h"
#include "tests/sim/cluster/faults.h"
#include "tests/sim/cluster/fiber.h"
#include "tests/sim/cluster/forest.h"
#include "tests/sim/cluster/rows.h"
#include "tests/sim/cluster/seeds.h"

#define DEFAULT_SEEDS 10
#define FIRST_USES 30
#define STEPS 250
#define FAULTS_MS 4000

static const uint64_t once_failed[] = { 0 };

static bool is_over;

static void work(void *arg UNUSED)
{
	for (size_t i = 0; i < FIRST_USES; i++)
		forest_use_files();
	for (size_t i = 0; i < STEPS; i++) {
		(chance(5)    ? forest_check_something
		 : chance(25) ? forest_administer
			      : forest_use_files)();
		if (chance(10))
			sleep_ms(random_below(chance(90) ? 50 : 1500));
	}
	forest_check_everything();
	for (size_t i = 0; i < FOREST_HOLDS; i++)
		if (forest.holds[i].user && chance(50))
			hold_close(&forest.holds[i]);
	forest_clear();
	is_over = true;
}

static void keep_checking(void *arg UNUSED)
{
	for (; !is_over; sleep_ms(random_below(1000)))
		forest.totals->fscks += audit_fsck(4 + random_below(28));
}

static bool fibers_have_ended(void)
{
	return fibers_alive() == 0;
}

static void add_user(struct client_options options)
{
	options.minor_version = 2;
	options.silence_ms = 600;
	user_new(options)->spared = true;
}

static void run_seed(uint64_t seed, void *totals)
{
	bool has_faults = seed % 3 == 0;
	cluster_start((struct cluster_shape){
		.seed = seed, .node_count = has_faults ? 3 : 1, .copies = 1 + seed % 2 });
	forest.has_faults = has_faults;
	forest.totals = totals;
	add_user((struct client_options){ 0 });
	add_user((struct client_options){ .no_layouts = true });
	/* Nothing can keep one that ignores recalls from a stale copy whose server is cut off. */
	bool copies_go_stale = has_faults && cluster.shape.copies > 1;
	add_user((struct client_options){ .ignore_recalls = chance(60) && !copies_go_stale });
	forest_plant(chance(50));
	fiber_spawn(work, NULL);
	fiber_spawn(keep_checking, NULL);
	while (!is_over)
		(has_faults ? faults_strike_for : sleep_ms)(FAULTS_MS);
	run_until(fibers_have_ended, "the last fsck");
	audit_cluster();
	check_only_pools_are_left();
	forest.totals->terms += map_count(&cluster.leaders);
	users_free();
	cluster_free();
}

static void the_cluster_agrees_with_the_model(void **state UNUSED)
{
	struct forest_totals totals;
	struct seeds_outcome outcome = seeds_run(
		&(struct seeds){ DEFAULT_SEEDS, once_failed, run_seed, sizeof(totals), NULL },
		&totals);
	uint64_t count = outcome.count;
	print_message("totals: seeds=%" PRIu64 " files_compared=%" PRIu64 " versions=%" PRIu64
		      " differences=%" PRIu64 " promises_of_space=%" PRIu64 " rollbacks=%" PRIu64
		      " restores=%" PRIu64 " deep_clones=%" PRIu64 " terms=%" PRIu64 "\n",
		      count, totals.files, totals.versions, totals.differences, totals.promises,
		      totals.rollbacks, totals.restores, totals.deep_clones, totals.terms);
	assert_int_equal(outcome.failures, 0);
	if (!outcome.is_default)
		return;
	assert_true(totals.files > 50 * count && totals.terms > count && totals.fscks > count);
	assert_true(totals.rollbacks > count && totals.restores > count && totals.deep_clones);
	assert_true(totals.versions > count && totals.differences > count && totals.promises);
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(the_cluster_agrees_with_the_model) };
	return cmocka_run_group_tests(tests, NULL, NULL);
}
