/* Data that goes to a store of objects, and comes back. */
#include "mds/core/tables.h"
#include "tests/sim/cluster/fiber.h"
#include "tests/sim/cluster/filer.h"
#include "tests/sim/cluster/placing.h"
#include "tests/sim/cluster/rows.h"
#include "tests/sim/cluster/scene.h"
#include "tests/sim/cluster/store.h"

#define PATH "/data/f"
#define TEXT "cold, and in the last of three parts"
#define OFFSET (2 * STORE_PART_BYTES + 100)

#define AWAIT(condition)                                                                           \
	for (uint64_t until_ms = now_ms() + PATIENCE_MS; !(condition); sleep_ms(10))               \
	CHECK(now_ms() < until_ms, "waited in vain for %s", #condition)

static struct data_server *const store = &cluster.store;

static size_t hot_copies(const char *path)
{
	return (size_t)__builtin_popcount(holders_of(path));
}

static uint64_t bytes_on_data_servers(void)
{
	uint64_t bytes = 0;
	for (size_t i = 0; i < DATA_SERVERS; i++)
		bytes += data_server_bytes(&cluster.data_servers[i]);
	return bytes;
}

static void begin(void)
{
	store_add();
	name_put("f", OFFSET, TEXT);
	await_objectives();
}

static void let_it_age(void)
{
	demand("/data", "'after':'3s:" STORE_LABEL "'");
}

static void await_cold(void)
{
	AWAIT(bytes_on_data_servers() == 0);
	assert_int_equal(map_count(&store->files), 1);
}

static void begin_cold(void)
{
	begin();
	let_it_age();
	await_cold();
}

static struct data_file *the_object(void)
{
	struct map position = store->files;
	return map_next(&position);
}

static void assert_readable(void)
{
	assert_path_holds("data/f", OFFSET, TEXT);
}

static pt_err try_to_read(struct user *user)
{
	struct buf data = { 0 };
	struct outcome read = { .data = &data };
	struct open_file file = path_open(user, "data/f", 0);
	pt_err err = CALL(user, &read, client_read, file.file, OFFSET, 4);
	assert_int_equal(data.len, err == PT_OK ? 4 : 0);
	buf_free(&data);
	file_close(file);
	return err;
}

static void a_read_stages_a_copy_and_keeps_the_object(void)
{
	begin_cold();
	uint64_t uploaded = store->bytes_written;
	assert_readable();
	assert_int_equal(user_stats(bob)->mds_bytes_read, 0);
	assert_int_equal(hot_copies(PATH), 1);
	await_cold();
	assert_int_equal(try_to_read(user_new((struct client_options){ .no_layouts = true })),
			 PT_OK);
	assert_int_equal(hot_copies(PATH), 1);
	await_cold();
	assert_int_equal(store->bytes_written, uploaded);
}

static void a_write_brings_back_all_copies_and_ends_the_object(void)
{
	begin_cold();
	struct open_file file = file_open(alice, "f");
	file_put(file, 0, "warm");
	assert_int_equal(blob_at(PATH, 0).copy_count, 2);
	assert_int_equal(hot_copies(PATH), 2);
	AWAIT(map_count(&store->files) == 0);
	file_close(file);
	await_cold();
	assert_readable();
}

static void with_no_room_the_store_is_read_through_the_leader(void)
{
	begin_cold();
	for (size_t i = 0; i < DATA_SERVERS; i++)
		cluster.data_servers[i].full = true;
	sleep_ms(1000);
	assert_readable();
	assert_int_equal(bytes_on_data_servers(), 0);
}

static void no_copy_goes_before_the_object_is_read_back(void)
{
	begin();
	store->damage_percent = 100;
	let_it_age();
	for (uint64_t until_ms = now_ms() + 30000; now_ms() < until_ms; sleep_ms(20))
		assert_int_equal(hot_copies(PATH), 2);
	assert_true(store->bytes_written > 3 * OFFSET);
	store->damage_percent = 0;
	AWAIT(bytes_on_data_servers() == 0);
	assert_readable();
}

static void a_staged_copy_replaces_an_object_that_has_rotted(void)
{
	begin_cold();
	assert_readable();
	uint64_t first = the_object()->serial;
	the_object()->damaged = true;
	AWAIT(bytes_on_data_servers() == 0 && map_count(&store->files) == 1);
	assert_int_not_equal(the_object()->serial, first);
	assert_event("copy-damaged");
	assert_readable();
}

static void a_silent_copy_is_not_left_for_an_object_that_has_rotted(void)
{
	begin_cold();
	struct open_file file = path_open(bob, "data/f", 0);
	file_take_unused_layout(file, LAYOUTIOMODE4_READ, 0);
	struct data_server *holder = &cluster.data_servers[__builtin_ctz(holders_of(PATH))];
	the_object()->damaged = true;
	data_server_crash(holder, SIM_PEERS_SEE_RESET);
	file_close(file); /* With a layout that was not returned, and so is fenced. */
	sleep_ms(20000);
	data_server_restart(holder);
	assert_readable();
	AWAIT(bytes_on_data_servers() == 0 && map_count(&store->files) == 1);
}

static void a_damaged_object_gives_errors_until_it_is_sound(void)
{
	begin_cold();
	the_object()->damaged = true;
	assert_int_equal(try_to_read(bob), PT_ERR_IO);
	assert_int_equal(try_to_read(user_new((struct client_options){ .no_layouts = true })),
			 PT_ERR_IO);
	assert_event("copy-failing");
	the_object()->damaged = false;
	AWAIT(!blob_at(PATH, 0).flags);
	assert_readable();
}

static void a_scrub_finds_damage_in_the_only_copy(void)
{
	json_t *scrub;
	begin_cold();
	for (uint64_t damaged = 0; damaged <= 1; damaged++) {
		the_object()->damaged = damaged;
		API_MUST(NULL, "POST /v1/scrub {}");
		await_no_job(JOB_SCRUB);
		API_MUST(&scrub, "GET /v1/scrub");
		assert_int_equal(number_in(scrub, "checked"), 1);
		assert_int_equal(number_in(scrub, "damaged"), damaged);
		json_decref(scrub);
	}
	the_object()->damaged = false;
}

static void while_the_store_is_down_data_keeps_its_copies(void)
{
	begin();
	configure("repair_delay", "1s");
	data_server_crash(store, SIM_PEERS_SEE_SILENCE);
	let_it_age();
	sleep_ms(8000);
	size_t lost = (size_t)__builtin_ctz(holders_of(PATH));
	data_server_crash(&cluster.data_servers[lost], SIM_PEERS_SEE_RESET);
	AWAIT(holders_of(PATH) == (7U & ~(1U << lost)));
	cluster_heal();
	await_cold();
	assert_readable();
}

static bool has_read;

static void read_in_the_background(void *arg UNUSED)
{
	assert_readable();
	has_read = true;
}

static void a_reader_waits_for_the_store_and_a_snapshot_does_not(void)
{
	begin_cold();
	data_server_crash(store, SIM_PEERS_SEE_SILENCE);
	has_read = false;
	fiber_spawn(read_in_the_background, NULL);
	sleep_ms(30000);
	take_snapshot("meanwhile");
	fail_over();
	assert_false(has_read);
	store_heal();
	AWAIT(has_read);
}

static const enum engine_op upload_steps[] = { ENGINE_BEGIN_UPLOAD, ENGINE_PUT_PART,
					       ENGINE_END_UPLOAD, ENGINE_VERIFY };

static void hold(enum engine_op op)
{
	store->calls_held = 0;
	store->ops_to_hold = OP_BIT(op);
	AWAIT(store->calls_held);
	store->ops_to_hold = 0;
}

static void an_upload_survives_a_failover_at_each_step(void)
{
	begin();
	let_it_age();
	for (size_t i = 0; i < ARRAY_LEN(upload_steps); i++) {
		hold(upload_steps[i]);
		fail_over();
		AWAIT(bytes_on_data_servers() == 0);
		data_server_release(store);
		audit_cluster();
		assert_readable();
		name_put("f", 0, "again");
	}
	await_cold();
}

static void deleting_at_each_step_of_an_upload_leaves_nothing(void)
{
	store_add();
	let_it_age();
	for (size_t i = 0; i < 2 * ARRAY_LEN(upload_steps); i++) {
		bool is_small = i >= ARRAY_LEN(upload_steps);
		name_put("f", is_small ? 0 : OFFSET, TEXT);
		hold(is_small ? ENGINE_PUT : upload_steps[i]);
		name_remove(alice, "f");
		sleep_ms(1000 * (i % 4));
		data_server_release(store); /* After the first removal of its name. */
		assert_int_equal(blobs_at_rest(), 0);
		assert_int_equal(map_count(&store->files) + map_count(&store->uploads), 0);
	}
}

static void a_writer_does_not_wait_for_an_upload(void)
{
	begin();
	let_it_age();
	hold(ENGINE_END_UPLOAD);
	store->ops_to_hold = ~OP_BIT(ENGINE_PROBE);
	name_put("f", 0, "newer");
	store_heal();
	AWAIT(bytes_on_data_servers() == 0);
	struct open_file file = path_open(bob, "data/f", 0);
	assert_file_holds(file, 0, slice_of_text("newer"));
	file_close(file);
}

static void only_what_snapshots_alone_hold_goes(void)
{
	begin();
	name_put("kept", 0, "unchanged");
	name_put("cloned", 0, "shared");
	API_MUST(NULL, "POST /v1/clone {'from':'/data/cloned','to':'/data/clone'}");
	take_snapshot("s");
	name_remove(alice, "cloned");
	struct open_file file = file_open(alice, "f");
	file_put(file, 0, "still open");
	configure("cold_idle", "1s");
	demand("/data", "'snapshots':'" STORE_LABEL "'");
	AWAIT(hot_copies("/data/.snapshot/s/f") == 0);
	file_close(file);
	sleep_ms(5000);
	assert_int_equal(map_count(&store->files), 1);
	assert_path_holds("data/.snapshot/s/f", OFFSET, TEXT);
	API_MUST(NULL, "POST " SNAPSHOTS "/s/rollback {'force':true}");
	AWAIT(hot_copies(PATH) == 2 && map_count(&store->files) == 0);
}

static void a_drain_brings_all_back_and_lets_the_store_go(void)
{
	begin_cold();
	API_MUST(NULL, "PATCH /v1/data-servers/store {'duty':'draining'}");
	AWAIT(API(NULL, "DELETE /v1/data-servers/store") == 200);
	cluster.store_id = 0;
	assert_int_equal(hot_copies(PATH), 2);
	assert_int_equal(map_count(&store->files) + map_count(&store->markers), 0);
	assert_int_equal(audit_count_rows(TABLE_STORE_ACCESS), 0);
	API_MUST(NULL, "DELETE /v1/objectives?path=/data");
}

static void a_store_that_is_given_up_loses_only_what_is_nowhere_else(void)
{
	store_add();
	name_put("staged", 0, "spared");
	name_put("f", OFFSET, TEXT);
	let_it_age();
	AWAIT(bytes_on_data_servers() == 0);
	assert_path_holds("data/staged", 0, "spared");
	data_server_crash(store, SIM_PEERS_SEE_RESET);
	AWAIT(API(NULL, "DELETE /v1/data-servers/store?lost=true") == 200);
	AWAIT(hot_copies("/data/staged") == 2);
	assert_int_equal(try_to_read(bob), PT_ERR_IO);
	name_remove(alice, "f");
	AWAIT(API(NULL, "GET /v1/data-servers/store") == 404);
	cluster.store_id = 0;
	API_MUST(NULL, "DELETE /v1/objectives?path=/data");
}

static void a_store_that_comes_back_empty_is_filled_again(void)
{
	begin_cold();
	struct open_file file = path_open(bob, "data/f", 0);
	assert_file_holds(file, OFFSET, slice_of_text(TEXT));
	data_server_wipe(store);
	AWAIT(API(NULL, "POST /v1/data-servers/store/accept-empty") == 200);
	AWAIT(hot_copies(PATH) == 2);
	file_close(file);
	await_cold();
	assert_readable();
}

static void a_slow_store_holds_up_no_drain(void)
{
	store_add();
	store->ops_to_hold = OP_BIT(ENGINE_PUT);
	for (char name[] = "a"; name[0] < 'x'; name[0]++)
		name_put(name, 0, TEXT);
	let_it_age();
	AWAIT(store->calls_held);
	drain(0);
	assert_int_equal(map_count(&store->files), 0);
	store_heal();
	AWAIT(bytes_on_data_servers() == 0);
}

static void data_that_outlives_its_volume_stays_cold_and_comes_back_mirrored(void)
{
	store_add();
	API_MUST(NULL, "POST /v1/volumes {'name':'a','copies':3}");
	struct outcome root = { 0 }, opened = { 0 };
	MUST(alice, &root, client_lookup, alice->client, NULL, "a");
	MUST(alice, &opened, client_open, alice->client, &root.handle, "f",
	     CLIENT_OPEN_WRITE | CLIENT_OPEN_CREATE, 0644);
	struct open_file file = { alice, opened.file, opened.handle };
	file_put(file, OFFSET, TEXT);
	file_close(file);
	demand("/a", "'after':'3s:" STORE_LABEL "'");
	AWAIT(hot_copies("/a/f") == 0);
	API_MUST(NULL, "POST /v1/volumes/a/snapshots {'name':'s'}");
	API_MUST(NULL, "POST /v1/volumes/a/snapshots/s/clone {'name':'b'}");
	API_MUST(NULL, "DELETE /v1/volumes/a?recursive=true");
	configure("cold_idle", "1s"); /* Which also has all blobs looked at. */
	sleep_ms(10000);
	assert_int_equal(hot_copies("/b/f"), 0);
	assert_path_holds("b/f", OFFSET, TEXT);
	API_MUST(NULL, "PATCH /v1/data-servers/store {'duty':'draining'}");
	AWAIT(map_count(&store->files) == 0);
	assert_int_equal(hot_copies("/b/f"), 3);
}

/* Leaves the file in the snapshot "s" alone. */
static void assert_cold_after_deletion(void)
{
	await_cold();
	take_snapshot("s");
	name_remove(alice, "f");
	configure("cold_idle", "1s");
	sleep_ms(10000);
	assert_int_equal(bytes_on_data_servers(), 0);
}

static void a_deleted_file_stays_cold_and_keeps_its_number_of_copies(void)
{
	begin();
	demand(PATH, "'copies':3,'after':'3s:" STORE_LABEL "'");
	assert_cold_after_deletion();
	API_MUST(NULL, "PATCH /v1/data-servers/store {'duty':'draining'}");
	AWAIT(map_count(&store->files) == 0);
	assert_int_equal(hot_copies("/data/.snapshot/s/f"), 3);
}

static void a_deleted_file_stays_cold_under_a_root_that_asks_for_other_servers(void)
{
	begin();
	for (size_t i = 0; i < DATA_SERVERS; i++)
		set_label(i, "tier", "fast");
	demand("/data", "'on':'tier=fast'");
	demand(PATH, "'after':'3s:" STORE_LABEL "'");
	assert_cold_after_deletion();
	demand("/data", "'snapshots':'tier=fast'");
	AWAIT(map_count(&store->files) == 0);
	assert_path_holds("data/.snapshot/s/f", OFFSET, TEXT);
}

static void a_prefetch_stages_what_is_cold(void)
{
	begin_cold();
	set_label(1, "rack", "near");
	API_MUST(NULL, "POST /v1/prefetch {'path':'/data','on':'rack=near'}");
	AWAIT(holders_of(PATH) == 1U << 1);
	await_cold();
}

static void imported_data_goes_straight_to_the_store(void)
{
	store_add();
	filer_start();
	filer_make(&filer.nodes[0], 0, NF4REG, OFFSET);
	json_decref(filer_import("/data/old"));
	let_it_age();
	AWAIT(blob_at("/data/old/a", 0).copies[0].cold);
	for (size_t i = 0; i < DATA_SERVERS; i++)
		assert_true(cluster.data_servers[i].bytes_written < KIB); /* Its marker. */
	filer_unlist();
	assert_int_equal(filer_compare(bob, "data/old", filer.nodes), 2); /* With the top. */
	filer_stop();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SCENE(a_read_stages_a_copy_and_keeps_the_object),
		SCENE(a_write_brings_back_all_copies_and_ends_the_object),
		SCENE(with_no_room_the_store_is_read_through_the_leader),
		SCENE(no_copy_goes_before_the_object_is_read_back),
		SCENE(a_staged_copy_replaces_an_object_that_has_rotted),
		SCENE(a_silent_copy_is_not_left_for_an_object_that_has_rotted),
		SCENE(a_damaged_object_gives_errors_until_it_is_sound),
		SCENE(a_scrub_finds_damage_in_the_only_copy),
		SCENE(while_the_store_is_down_data_keeps_its_copies),
		SCENE(a_reader_waits_for_the_store_and_a_snapshot_does_not),
		SCENE(an_upload_survives_a_failover_at_each_step),
		SCENE(deleting_at_each_step_of_an_upload_leaves_nothing),
		SCENE(a_writer_does_not_wait_for_an_upload),
		SCENE(only_what_snapshots_alone_hold_goes),
		SCENE(a_drain_brings_all_back_and_lets_the_store_go),
		SCENE(a_store_that_is_given_up_loses_only_what_is_nowhere_else),
		SCENE(a_store_that_comes_back_empty_is_filled_again),
		SCENE(a_slow_store_holds_up_no_drain),
		SCENE(data_that_outlives_its_volume_stays_cold_and_comes_back_mirrored),
		SCENE(a_deleted_file_stays_cold_and_keeps_its_number_of_copies),
		SCENE(a_deleted_file_stays_cold_under_a_root_that_asks_for_other_servers),
		SCENE(a_prefetch_stages_what_is_cold),
		SCENE(imported_data_goes_straight_to_the_store),
	};
	if (getenv("PONTOON_SIM_SCENE"))
		cmocka_set_test_filter(getenv("PONTOON_SIM_SCENE"));
	return cmocka_run_group_tests(tests, NULL, NULL);
}
