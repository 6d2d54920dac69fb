/* Replication: chosen cases, and its workload alone under faults. */
#include "mds/core/tables.h"
#include "mds/ops/replication_stream.h"
#include "tests/sim/cluster/faults.h"
#include "tests/sim/cluster/fiber.h"
#include "tests/sim/cluster/rows.h"
#include "tests/sim/cluster/scene.h"
#include "tests/sim/cluster/seeds.h"
#include "tests/sim/cluster/twins.h"
#include "tests/sim/cluster/workload.h"

#define DEFAULT_SEEDS 3
#define FAULTY_MS 25000
#define CONFLICT 409
#define TWIN "twin"

static size_t messages_to_admit;

static bool admit_a_few(struct slice bytes)
{
	struct stream_message message;
	INVARIANT(message_decode(bytes, &message, NULL) == PT_OK);
	if (message.kind < MESSAGE_RECORDS)
		return true;
	if (messages_to_admit == 0)
		return false;
	messages_to_admit--;
	return true;
}

/* Starts a round, and cuts the link after so many of its messages. */
static void send_only(size_t messages)
{
	messages_to_admit = messages;
	couriers.admit = admit_a_few;
	API_MUST(NULL, "POST " REPLICATION "/sync", VOLUME_NAME);
	twins_await_state(VOLUME_NAME, "retrying");
}

static void replicate(void)
{
	API_MUST(NULL, "POST " REPLICATION " {%s,'volume':'" TWIN "','every_ms':86400000}",
		 VOLUME_NAME, other_site());
	twins_sync(VOLUME_NAME);
}

static void expect_same(const char *path, const char *other)
{
	twins_compare(user_new((struct client_options){ .minor_version = 2 }), path, other);
}

static void put_large(const char *name, uint64_t bytes)
{
	struct open_file file = file_open(alice, name);
	char *text = mem_zalloc(MIB + 1);
	for (uint64_t at = 0; at < bytes; at += MIB)
		file_put(file, at, memset(text, 'a' + (int)random_below(26), MIB));
	free(text);
	file_close(file);
}

static void use_large_segments(void)
{
	API_MUST(NULL, "PATCH /v1/volumes/" VOLUME_NAME " {'segment_size':%d}", (int)(16 * MIB));
}

static void a_cut_round_shows_nothing_and_goes_on_where_it_stopped(void)
{
	use_large_segments();
	name_put("file", 0, "old");
	replicate();
	name_put("file", 0, "new");
	put_large("large", 10 * MIB);
	send_only(2);
	assert_path_holds(TWIN "/file", 0, "old");
	assert_true(audit_fsck(256));
	fail_over();
	couriers.admit = NULL;
	couriers.bytes_sent = 0;
	twins_sync(VOLUME_NAME);
	assert_in_range(couriers.bytes_sent, MIB, 3 * MIB);
	expect_same(VOLUME_NAME, TWIN);
}

static void a_write_of_unknown_outcome_cannot_reach_the_replicas_data(void)
{
	use_large_segments();
	replicate();
	put_large("large", 6 * MIB);
	send_only(1);
	data_servers_hold(OP_BIT(ENGINE_WRITE));
	couriers.admit = NULL;
	await_held_call();
	data_servers_hold(0);
	fail_over();
	twins_sync(VOLUME_NAME);

	/* With no snapshot left, the data files are written in place. */
	json_t *snapshots, *each;
	size_t i;
	API_MUST(NULL, "POST " REPLICATION "/promote", TWIN);
	API_MUST(NULL, "DELETE " REPLICATION, TWIN);
	API_MUST(&snapshots, "GET /v1/volumes/" TWIN "/snapshots");
	json_array_foreach(json_object_get(snapshots, "items"), i, each)
		API_MUST(NULL, "DELETE /v1/volumes/" TWIN "/snapshots/%s", text_in(each, "name"));
	json_decref(snapshots);
	await_no_job(JOB_RELEASE_STATE);
	await_no_job(JOB_RECLAIM);
	struct open_file file = path_open(bob, TWIN "/large", CLIENT_OPEN_WRITE);
	file_put(file, 4 * MIB, "LATER");
	data_servers_release();
	sleep_ms(100);
	assert_file_holds(file, 4 * MIB, slice_of_text("LATER"));
	file_close(file);
}

static void a_reader_of_the_replica_follows_it_to_the_next_snapshot(void)
{
	name_put("file", 0, "old");
	name_put("doomed", 0, "text");
	replicate();
	struct open_file file = path_open(bob, TWIN "/file", 0);
	struct open_file doomed = path_open(bob, TWIN "/doomed", 0);
	assert_file_holds(file, 0, slice_of_text("old"));
	name_put("file", 0, "new");
	name_remove(alice, "doomed");
	twins_sync(VOLUME_NAME);
	assert_file_holds(file, 0, slice_of_text("new"));
	file_close(file);
	await_no_jobs();
	assert_int_equal(audit_count_rows(TABLE_STATE), 0);
	struct outcome closed = { 0 };
	assert_int_equal(CALL(bob, &closed, client_close, doomed.file), PT_ERR_STALE);
}

static void promoting_in_mid_round_gives_the_last_whole_snapshot(void)
{
	name_put("file", 0, "old");
	replicate();
	take_snapshot("then");
	name_put("file", 0, "new");
	put_large("large", 6 * MIB);
	send_only(1);
	API_MUST(NULL, "POST " REPLICATION "/promote", TWIN);
	couriers.admit = NULL;
	twins_await_state(VOLUME_NAME, "refused");
	expect_same(VOLUME_NAME "/.snapshot/then", TWIN);
	API_MUST(NULL, "POST " REPLICATION "/pause", VOLUME_NAME);
}

static void reversing_sends_only_what_changed_and_waits_for_writers_to_close(void)
{
	put_large("large", 3 * MIB);
	name_put("file", 0, "old");
	replicate();
	API_MUST(NULL, "POST " REPLICATION "/promote", TWIN);
	struct open_file there = path_open(bob, TWIN "/file", CLIENT_OPEN_WRITE);
	file_put(there, 0, "new");
	file_close(there);
	struct open_file here = file_open(alice, "file");
	struct api_request reverse = api_request("POST " REPLICATION "/reverse {%s,'volume':'%s'}",
						 TWIN, other_site(), VOLUME_NAME);
	assert_int_equal(api_send(&reverse, NULL), CONFLICT);
	file_close(here);
	couriers.bytes_sent = 0;
	api_must(&reverse, NULL);
	twins_sync(TWIN);
	assert_in_range(couriers.bytes_sent, 1, 4 * KIB);
	assert_path_holds(VOLUME_NAME "/file", 0, "new");
	expect_same(TWIN, VOLUME_NAME);
}

static void lost_data_holds_replication_up_until_its_file_is_removed(void)
{
	replicate();
	name_put("lost", 0, "text");
	name_put("sound", MIB, "text");
	await_no_jobs();
	for (size_t i = 0; i < DATA_SERVERS; i++)
		cluster.data_servers[i].ops_to_fail = OP_BIT(ENGINE_READ);
	API_MUST(NULL, "POST " REPLICATION "/sync", VOLUME_NAME);
	twins_await_state(VOLUME_NAME, "retrying");
	json_t *status;
	API_MUST(&status, "GET " REPLICATION, VOLUME_NAME);
	assert_non_null(strstr(text_in(status, "problem"), "cannot read /data/.snapshot/replica-"));
	json_decref(status);
	name_remove(alice, "lost");
	name_remove(alice, "sound");
	twins_sync(VOLUME_NAME);
	expect_same(VOLUME_NAME, TWIN);
}

static void deleting_both_volumes_in_mid_round_leaves_nothing(void)
{
	use_large_segments();
	replicate();
	put_large("large", 6 * MIB);
	send_only(1);
	API_MUST(NULL, "DELETE /v1/volumes/" TWIN "?recursive=true");
	twins_await_state(VOLUME_NAME, "refused");
	API_MUST(NULL, "DELETE /v1/volumes/" VOLUME_NAME "?recursive=true");
	await_no_jobs();
	assert_int_equal(audit_count_rows(TABLE_REPLICATION) + audit_count_rows(TABLE_PEER), 0);
	check_only_pools_are_left();
}

static void a_kept_file_that_a_rollback_brings_back_arrives_with_its_data(void)
{
	API_MUST(NULL, "PATCH /v1/volumes/" VOLUME_NAME " {'keep_versions':1}");
	name_put("file", 0, "text");
	take_snapshot("then");
	name_remove(alice, "file");
	replicate();
	API_MUST(NULL, "POST " SNAPSHOTS "/then/rollback");
	twins_sync(VOLUME_NAME);
	assert_path_holds(TWIN "/file", 0, "text");
}

static bool is_late(const char *volume)
{
	json_t *status;
	API_MUST(&status, "GET " REPLICATION, volume);
	bool late = json_is_true(json_object_get(status, "late"));
	json_decref(status);
	return late;
}

static void a_first_copy_that_stalls_is_late_at_the_replica(void)
{
	messages_to_admit = 0;
	couriers.admit = admit_a_few;
	API_MUST(NULL, "POST " REPLICATION " {%s,'volume':'" TWIN "','every_ms':1000}", VOLUME_NAME,
		 other_site());
	API_MUST(NULL, "POST " REPLICATION "/pause", VOLUME_NAME);
	assert_false(is_late(TWIN));
	sleep_ms(63000);
	assert_true(is_late(TWIN));
}

static void adding_again_keeps_to_the_same_replica(void)
{
	replicate();
	API_MUST(NULL, "POST " REPLICATION " {%s,'keep':1}", VOLUME_NAME, other_site());
	assert_int_equal(
		API(NULL, "POST " REPLICATION " {%s,'volume':'other'}", VOLUME_NAME, other_site()),
		CONFLICT);
	assert_int_equal(audit_count_rows(TABLE_VOLUME), 2);
	name_put("file", 0, "text");
	twins_sync(VOLUME_NAME);
	assert_path_holds(TWIN "/file", 0, "text");
}

static void the_other_site_cannot_empty_a_volume_that_it_has_made_its_replica(void)
{
	json_t *list;
	char path[128];
	name_put("file", 0, "text");
	replicate();
	API_MUST(NULL, "POST " REPLICATION "/promote", TWIN);
	struct outcome found = { 0 };
	MUST(bob, &found, client_lookup, bob->client, NULL, TWIN);
	DO(bob, client_remove, bob->client, &found.handle, "file");
	API_MUST(NULL, "POST " REPLICATION "/reverse {%s,'volume':'%s','keep':1}", TWIN,
		 other_site(), VOLUME_NAME);
	twins_sync(TWIN);
	API_MUST(&list, "GET " SNAPSHOTS);
	text_format(path, sizeof(path), VOLUME_NAME "/.snapshot/%s/file",
		    text_in(json_array_get(json_object_get(list, "items"), 0), "name"));
	json_decref(list);
	assert_path_holds(path, 0, "text");
}

struct totals {
	uint64_t comparisons, leader_changes, fscks;
};

static void keep_checking(void *totals)
{
	for (; workloads_are_running(); workloads_pause(1000))
		((struct totals *)totals)->fscks += audit_fsck(8 + random_below(32));
}

static bool work_is_over(void)
{
	return fibers_alive() == 0;
}

static void run_seed(uint64_t seed, void *arg)
{
	struct totals *totals = arg;
	cluster_start(
		(struct cluster_shape){ .seed = seed, .node_count = 3, .copies = 1 + seed % 2 });
	user_new((struct client_options){ 0 });
	sites_set_up();
	workloads_start(UINT32_MAX);
	fiber_spawn(sites_workload.work, user_at(0));
	fiber_spawn(keep_checking, totals);
	faults_strike_for(FAULTY_MS);
	workloads_stop();
	run_until(work_is_over, "the last round");
	totals->comparisons += sites_workload.verify(NULL);
	totals->leader_changes += map_count(&cluster.leaders) - 1;
	audit_cluster();
	API_MUST(NULL, "DELETE /v1/volumes/" VOLUME_NAME);
	await_no_jobs();
	check_only_pools_are_left();
	users_free();
	cluster_free();
}

static void every_snapshot_arrives_as_it_was_taken_under_faults(void **state UNUSED)
{
	static const uint64_t once_failed[] = { 0 };
	struct totals totals;
	struct seeds_outcome outcome = seeds_run(
		&(struct seeds){ DEFAULT_SEEDS, once_failed, run_seed, sizeof(totals), NULL },
		&totals);
	print_message("totals: seeds=%" PRIu64 " comparisons=%" PRIu64 " leader_changes=%" PRIu64
		      " fscks=%" PRIu64 "\n",
		      outcome.count, totals.comparisons, totals.leader_changes, totals.fscks);
	assert_int_equal(outcome.failures, 0);
	if (outcome.is_default)
		assert_true(totals.comparisons > 2 * outcome.count &&
			    totals.leader_changes > outcome.count && totals.fscks > outcome.count);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_snapshot_arrives_as_it_was_taken_under_faults),
		SCENE(a_cut_round_shows_nothing_and_goes_on_where_it_stopped),
		SCENE(a_write_of_unknown_outcome_cannot_reach_the_replicas_data),
		SCENE(a_reader_of_the_replica_follows_it_to_the_next_snapshot),
		SCENE(promoting_in_mid_round_gives_the_last_whole_snapshot),
		SCENE(reversing_sends_only_what_changed_and_waits_for_writers_to_close),
		SCENE(lost_data_holds_replication_up_until_its_file_is_removed),
		SCENE(a_kept_file_that_a_rollback_brings_back_arrives_with_its_data),
		SCENE(a_first_copy_that_stalls_is_late_at_the_replica),
		SCENE(adding_again_keeps_to_the_same_replica),
		SCENE(the_other_site_cannot_empty_a_volume_that_it_has_made_its_replica),
		SCENE(deleting_both_volumes_in_mid_round_leaves_nothing),
	};
	if (getenv("PONTOON_SIM_SEEDS"))
		cmocka_set_test_filter("every_snapshot_*");
	return cmocka_run_group_tests(tests, NULL, NULL);
}
