/* Backups while users work and faults strike, and restores of them. */
#include "mds/blobs/stamp.h"
#include "tests/sim/cluster/backups.h"
#include "tests/sim/cluster/faults.h"
#include "tests/sim/cluster/fiber.h"
#include "tests/sim/cluster/placing.h"
#include "tests/sim/cluster/portrait.h"
#include "tests/sim/cluster/scene.h"
#include "tests/sim/cluster/seeds.h"
#include "tests/sim/cluster/workload.h"

#define DEFAULT_SEEDS 8
#define OPERATIONS 600
#define KEPT_BACKUPS 3
#define HOUR_MS ((uint64_t)3600 * 1000)

static void assert_portrait(const char *expected)
{
	char *found = portrait(bob = user_new((struct client_options){ 0 }));
	assert_string_equal(found, expected);
	free(found);
}

static void a_backup_has_what_an_open_writer_had_synced(void)
{
	struct backup backup;
	struct open_file file = file_open(alice, "open");
	file_put(file, 0, "synced");
	backup_take(&backup);
	file_put(file, 0, "later, and longer");
	assert_path_holds("data/open", 0, "later, and longer");
	backup_restore(&backup, REBIRTH_TAKE_OVER, false);
	bob = user_new((struct client_options){ 0 });
	assert_path_holds("data/open", 0, "synced");
	audit_restored_cluster();
	backup_free(&backup);
}

/* A hidden snapshot of each volume would keep none of this. */
static void a_hold_covers_moved_copies_and_deleted_snapshots(void)
{
	struct backup backup;
	name_put("old", 0, "snapshot");
	take_snapshot("s");
	name_remove(alice, "old");
	name_put("moved", 0, "moved");
	char *expected = portrait(bob);
	backup_take(&backup);
	API_MUST(NULL, "POST " SNAPSHOTS "/s/restore {'path':'old'}");
	API_MUST(NULL, "DELETE " SNAPSHOTS "/s");
	sleep_ms(1000);
	name_put("old", 0, "in place");
	for (size_t i = 0; i < DATA_SERVERS; i++) {
		set_duty(i, "draining");
		sleep_ms(8000);
		set_duty(i, "active");
	}
	assert_true(audit_count_rows(TABLE_HELD_BLOB) >= 3 && audit_fsck(256));

	backup_restore(&backup, REBIRTH_TAKE_OVER, true);
	assert_portrait(expected);
	audit_restored_cluster();
	free(expected);
	backup_free(&backup);
}

/* The backup's one ok copy has a write that its mirrors missed, and is away when next read. */
static void lose_the_ok_copy_after_a_backup(void)
{
	struct backup backup;
	char name[ENGINE_NAME_SIZE];
	client_ignore_recalls(alice->client, true);
	struct open_file file = file_open(alice, "file");
	file_put(file, 0, "synced, old");
	struct blob blob = blob_at("/data/file", 0);
	struct data_server *server = &cluster.data_servers[server_of(&blob.copies[0])];
	copy_name(&blob.copies[0], name);
	data_file_write(map_get(&server->files, slice_of_text(name)), 8, slice_of_text("new"));
	backup_take(&backup);
	data_server_crash(server, SIM_PEERS_SEE_RESET);
	file_close(file);
	assert_path_holds("data/file", 0, "synced, old");
	assert_event("copy-promoted");
	cluster_heal();
	await_objectives();
	assert_true(audit_fsck(256));

	backup_restore(&backup, REBIRTH_TAKE_OVER, false);
	assert_int_equal(backup_check_data(&backup), 1);
	bob = user_new((struct client_options){ 0 });
	assert_path_holds("data/file", 0, "synced, new");
	audit_restored_cluster();
	backup_free(&backup);
}

static void a_held_copy_is_not_mended_from_an_uncompared_one(void)
{
	lose_the_ok_copy_after_a_backup();
}

static void a_held_copy_is_replaced_even_if_no_other_server_is_free(void)
{
	cluster.shape.copies = DATA_SERVERS;
	API_MUST(NULL, "PATCH /v1/volumes/data {'copies':%d}", DATA_SERVERS);
	lose_the_ok_copy_after_a_backup();
}

static void a_rehearsal_reads_fenced_files_and_changes_none(void)
{
	struct backup backup;
	struct open_file file = file_open(alice, "file");
	file_put(file, MIB, "content");
	API_MUST(NULL, "POST /v1/volumes/data/schedules {'name':'s','every_ms':60000,'keep':1}");
	sleep_ms(100);
	char *expected = portrait(bob);
	backup_take(&backup);
	backup_restore(&backup, REBIRTH_TAKE_OVER, false);
	assert_portrait(expected);
	sleep_ms(10000);

	uint64_t before = data_servers_digest();
	backup_restore(&backup, REBIRTH_REHEARSAL, false);
	assert_portrait(expected);
	struct outcome outcome = { 0 };
	CALL(bob, &outcome, client_remove, bob->client, &bob->root, "file");
	assert_int_equal(outcome.status, NFS4ERR_ROFS);
	assert_int_equal(API(NULL, "POST /v1/leftovers/purge"), API_OBSTRUCTED);
	API_MUST(NULL, "PATCH /v1/volumes/data {'copies':3}");
	user_vanish(bob);
	sleep_ms((uint64_t)6 * LEASE_MS);
	assert_int_equal(data_servers_digest(), before);

	backup_restore(&backup, REBIRTH_TAKE_OVER, false);
	API_MUST(NULL, "DELETE /v1/volumes/data/schedules/s");
	audit_restored_cluster();
	free(expected);
	backup_free(&backup);
}

static void a_second_take_over_stamps_the_first(void)
{
	struct backup backup;
	char stamp[ENGINE_NAME_SIZE];
	backup_take(&backup);
	backup_restore(&backup, REBIRTH_TAKE_OVER, false);
	stamp_name(core_cluster(node_mds(cluster_leader()->node)->core)->incarnation, stamp);
	alice = user_new((struct client_options){ 0 });
	name_put("first", 0, "of the first");
	sleep_ms(1000);
	backup_restore(&backup, REBIRTH_TAKE_OVER, false);
	sleep_ms(1000);
	for (size_t i = 0; i < DATA_SERVERS; i++)
		assert_non_null(map_get(&cluster.data_servers[i].files, slice_of_text(stamp)));
	audit_restored_cluster();
	backup_free(&backup);
}

static void a_backup_that_nobody_fetches_holds_nothing(void)
{
	name_put("file", 0, "content");
	API_MUST(NULL, "POST /v1/backups");
	name_remove(alice, "file");
	sleep_ms(30000);
	assert_int_equal(audit_count_rows(TABLE_BLOB), 1);
	assert_int_equal(blobs_at_rest(), 0);
}

static void ask_for_a_backup(UNUSED void *arg)
{
	struct api_request request = api_request("POST /v1/backups");
	assert_int_equal(api_try(&request, NULL), API_UNANSWERED);
}

static bool the_hold_has_committed(void)
{
	return audit_count_rows(TABLE_HOLD) &&
	       !kv_pending_bytes(core_store(node_mds(cluster_leader()->node)->core));
}

static void a_cut_that_dies_with_its_leader_holds_nothing(void)
{
	name_put("file", 0, "content");
	audit_await_rest();
	fiber_spawn(ask_for_a_backup, NULL);
	run_until(the_hold_has_committed, "the hold");
	fail_over();
	assert_int_equal(audit_count_rows(TABLE_HOLD), 1);
	name_remove(alice, "file");
	assert_int_equal(blobs_at_rest(), 0);
}

struct totals {
	uint64_t backups, copies_checked, held_tombstones;
};

static struct backup backups[KEPT_BACKUPS];

/* Releasing one must spoil neither an older nor a newer one. */
static void keep_backing_up(void *totals)
{
	for (; workloads_are_running(); workloads_pause(random_below(1500))) {
		struct backup fresh, *place = &backups[random_below(KEPT_BACKUPS)];
		if (!backup_try(&fresh, HOUR_MS))
			continue;
		if (place->name[0])
			API_MUST(NULL, "DELETE /v1/backups/%s", place->name);
		backup_free(place);
		*place = fresh;
		((struct totals *)totals)->backups++;
	}
}

static bool work_is_over(void)
{
	return fibers_alive() == 0;
}

static void work_under_faults(struct totals *totals)
{
	static const struct workload *const workloads[] = { &names_workload, &data_workload,
							    &copies_workload, &moves_workload,
							    &volumes_workload };
	for (size_t i = 0; i < 3; i++)
		user_new((struct client_options){ .silence_ms = 600,
						  .no_layouts = chance(25),
						  .ignore_recalls = chance(20) });
	for (size_t i = 0; i < ARRAY_LEN(workloads); i++)
		workloads[i]->prepare(user_at(0));
	workloads_start(OPERATIONS);
	for (size_t i = 0; i < ARRAY_LEN(workloads); i++)
		for (size_t user = 0; user < 3; user++)
			fiber_spawn(workloads[i]->work, user_at(user));
	fiber_spawn(keep_backing_up, totals);
	faults_strike((struct fault_quota){ .operations = OPERATIONS, .faults = 3 });
	workloads_stop();
	run_until(work_is_over, "the users' last calls");
	users_end_doomed();
	sleep_ms((uint64_t)2 * LEASE_MS);
	audit_fsck(256);
	struct user *auditor = user_new((struct client_options){ 0 });
	for (size_t i = 0; i < ARRAY_LEN(workloads); i++)
		workloads[i]->verify(auditor);
	for (size_t i = 0; i < ARRAY_LEN(workloads); i++)
		workloads[i]->release();
}

/* The backup may be from the middle of a move. */
static void put_servers_on_duty(void)
{
	for (size_t i = 0; i < DATA_SERVERS; i++) {
		set_duty(i, "active");
		set_local_to(i, "");
	}
	cluster.has_objectives = true;
	await_objectives();
}

static void run_seed(uint64_t seed, void *arg)
{
	struct totals *totals = arg;
	const struct backup *chosen = NULL;
	cluster_start(
		(struct cluster_shape){ .seed = seed, .node_count = 3, .copies = 1 + seed % 2 });
	work_under_faults(totals);
	totals->held_tombstones += audit_count_rows(TABLE_HELD_BLOB);
	for (size_t i = 0; i < KEPT_BACKUPS; i++) {
		if (!backups[i].name[0])
			continue;
		cluster_stop_and_await_its_calls();
		uint64_t before = data_servers_digest();
		backup_restore(chosen = &backups[i], REBIRTH_REHEARSAL, false);
		CHECK(audit_fsck(256), "fsck of a rehearsal is incomplete");
		sleep_ms(3000);
		CHECK(data_servers_digest() == before, "a rehearsal has changed a data server");
		totals->copies_checked += backup_check_data(chosen);
	}
	if (chosen) {
		backup_restore(chosen, REBIRTH_TAKE_OVER, chance(30));
		backups_release_all();
		put_servers_on_duty();
		audit_restored_cluster();
	}
	for (size_t i = 0; i < KEPT_BACKUPS; i++)
		backup_free(&backups[i]);
	users_free();
	cluster_free();
}

static void held_backups_stay_whole_under_faults(UNUSED void **state)
{
	static const uint64_t once_failed[] = { 205, 386, 0 };
	struct totals totals;
	struct seeds_outcome outcome = seeds_run(
		&(struct seeds){ DEFAULT_SEEDS, once_failed, run_seed, sizeof(totals), NULL },
		&totals);
	print_message("%" PRIu64 " backups, %" PRIu64 " copies checked, %" PRIu64 " held\n",
		      totals.backups, totals.copies_checked, totals.held_tombstones);
	assert_int_equal(outcome.failures, 0);
	if (outcome.is_default)
		assert_true(totals.backups && totals.copies_checked && totals.held_tombstones);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SCENE(a_backup_has_what_an_open_writer_had_synced),
		SCENE(a_hold_covers_moved_copies_and_deleted_snapshots),
		SCENE(a_held_copy_is_not_mended_from_an_uncompared_one),
		SCENE(a_held_copy_is_replaced_even_if_no_other_server_is_free),
		SCENE(a_rehearsal_reads_fenced_files_and_changes_none),
		SCENE(a_second_take_over_stamps_the_first),
		SCENE(a_backup_that_nobody_fetches_holds_nothing),
		SCENE(a_cut_that_dies_with_its_leader_holds_nothing),
		cmocka_unit_test(held_backups_stay_whole_under_faults),
	};
	if (getenv("PONTOON_SIM_SCENE"))
		cmocka_set_test_filter(getenv("PONTOON_SIM_SCENE"));
	return cmocka_run_group_tests(tests, NULL, NULL);
}
