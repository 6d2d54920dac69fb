/* Repair, drains, maintenance, Tier 0 and objectives. */
#include "mds/core/tables.h"
#include "mds/ops/enrol.h"
#include "mds/ops/survey.h"
#include "tests/sim/cluster/fiber.h"
#include "tests/sim/cluster/placing.h"
#include "tests/sim/cluster/rows.h"
#include "tests/sim/cluster/scene.h"

#define ALL_SERVERS ((1U << DATA_SERVERS) - 1)
#define LOCAL 2 /* The server that is Alice's own, where one is. */
#define LOCAL_BIT (1U << LOCAL)
#define RECORD_BYTES 16

static struct data_server *ds(size_t server)
{
	return &cluster.data_servers[server];
}

static size_t first_of(unsigned servers)
{
	assert_int_not_equal(servers & ALL_SERVERS, 0);
	return (size_t)__builtin_ctz(servers);
}

static size_t count_of(unsigned servers)
{
	return (size_t)__builtin_popcount(servers);
}

static void set_copies(unsigned copies)
{
	cluster.shape.copies = copies;
	API_MUST(NULL, "PATCH /v1/volumes/data {'copies':%u}", copies);
}

static void put_at_rest(const char *name, const char *text)
{
	name_put(name, 0, text);
	await_objectives();
}

static void put_bulk(const char *name, size_t bytes)
{
	char *text = mem_zalloc(bytes + 1);
	name_put(name, 0, memset(text, 'x', bytes));
	free(text);
}

static void put_many(const char *prefix, size_t count, size_t bytes)
{
	for (size_t i = 0; i < count; i++) {
		char name[32];
		text_format(name, sizeof(name), "%s%zu", prefix, i);
		put_bulk(name, bytes);
	}
}

static void make_directory(const char *name)
{
	DO(alice, client_mkdir, alice->client, &alice->root, name, 0755);
}

static void put_beneath(const char *directory, const char *name, const char *text)
{
	struct client_handle parent = name_find(alice, directory);
	struct outcome opened = { 0 };
	MUST(alice, &opened, client_open, alice->client, &parent, name,
	     CLIENT_OPEN_WRITE | CLIENT_OPEN_CREATE, 0644);
	struct open_file file = { alice, opened.file, opened.handle };
	file_put(file, 0, text);
	file_close(file);
}

#define AWAIT(condition)                                                                           \
	for (uint64_t until_ms = now_ms() + PATIENCE_MS; !(condition); sleep_ms(10))               \
	CHECK(now_ms() < until_ms, "waited in vain for %s", #condition)

/* Alice appends numbered records to "log" and never closes it. Bob reads each that is synced. */
static struct traffic {
	bool stops;
	uint64_t synced, read, longest_wait_ms;
} traffic;

static const char *record(uint64_t number, char text[RECORD_BYTES + 1])
{
	text_format(text, RECORD_BYTES + 1, "record %09" PRIu64, number);
	return text;
}

static void keep_writing(void *arg UNUSED)
{
	char text[RECORD_BYTES + 1];
	struct open_file file = file_open(alice, "log");
	for (; !traffic.stops; sleep_ms(40)) {
		uint64_t began_ms = now_ms();
		file_put(file, traffic.synced * RECORD_BYTES, record(traffic.synced, text));
		traffic.longest_wait_ms = MAX(traffic.longest_wait_ms, now_ms() - began_ms);
		traffic.synced++;
	}
	file_close(file);
}

static void read_records(struct open_file file)
{
	char text[RECORD_BYTES + 1];
	for (uint64_t end = traffic.synced; traffic.read < end; traffic.read++)
		assert_file_holds(file, traffic.read * RECORD_BYTES,
				  slice_of_text(record(traffic.read, text)));
}

static void keep_reading(void *arg UNUSED)
{
	struct open_file file = file_open(bob, "log");
	for (; !traffic.stops; sleep_ms(100))
		read_records(file);
	file_close(file);
}

static void await_writes(void)
{
	uint64_t before = traffic.synced;
	AWAIT(traffic.synced > before + 5);
}

static void traffic_start(void)
{
	traffic = (struct traffic){ 0 };
	fiber_spawn(keep_writing, NULL);
	await_writes();
	fiber_spawn(keep_reading, NULL);
}

static void traffic_stop(void)
{
	await_writes();
	traffic.stops = true;
	AWAIT(fibers_alive() == 0);
	cluster_heal();
	await_objectives();
	struct open_file file = file_open(bob, "log");
	traffic.read = 0;
	read_records(file);
	file_close(file);
}

static bool is_protected_without(const char *path, size_t server)
{
	struct blob blob = blob_at(path, 0);
	size_t others = 0;
	for (size_t i = 0; i < blob_current_copies(&blob); i++)
		others += server_of(&blob.copies[i]) != server;
	return others == 2;
}

/* Each of the two copies in turn. The writer never rests. */
static void survive(void (*strike)(struct data_server *), void (*undo)(struct data_server *))
{
	configure("repair_delay", "3s");
	put_at_rest("idle", "left alone");
	traffic_start();
	for (size_t copy = 0; copy < 2; copy++) {
		struct blob blob = blob_at("/data/log", 0);
		size_t victim = server_of(&blob.copies[copy]);
		strike(ds(victim));
		await_writes();
		assert_path_holds("data/idle", 0, "left alone");
		AWAIT(is_protected_without("/data/log", victim));
		await_writes();
		undo(ds(victim));
		await_writes();
	}
	traffic_stop();
}

static void kill_server(struct data_server *server)
{
	data_server_crash(server, SIM_PEERS_SEE_RESET);
}

static void writers_and_readers_outlive_a_killed_server(void)
{
	survive(kill_server, data_server_restart);
}

static void freeze_server(struct data_server *server)
{
	sim_host_freeze(server->host);
}

static void thaw_server(struct data_server *server)
{
	sim_host_thaw(server->host);
}

static void writers_and_readers_outlive_a_frozen_server(void)
{
	survive(freeze_server, thaw_server);
}

static struct data_server spare_disks[DATA_SERVERS];

static void swap_disk(struct data_server *server)
{
	struct data_server *spare = &spare_disks[server - cluster.data_servers];
	struct map files = server->files, markers = server->markers;
	server->files = spare->files;
	server->markers = spare->markers;
	spare->files = files;
	spare->markers = markers;
}

static void writers_and_readers_outlive_a_server_that_comes_back_empty(void)
{
	survive(swap_disk, swap_disk);
}

static void toggle_full(struct data_server *server)
{
	server->full = !server->full;
}

static void writers_and_readers_outlive_a_full_server(void)
{
	survive(toggle_full, toggle_full);
}

static void a_copy_that_returns_with_old_data_is_not_read(void)
{
	put_at_rest("file", "older");
	unsigned holders = holders_of("/data/file");
	size_t behind = first_of(holders), ahead = first_of(holders & ~(1U << behind));
	kill_server(ds(behind));
	name_put("file", 0, "newer");
	kill_server(ds(ahead));
	data_server_restart(ds(behind));

	struct open_file file = file_open(bob, "file");
	struct buf data = { 0 };
	struct outcome read = { .data = &data };
	call_begin(bob, &read);
	client_read(file.file, 0, 5, call_done, &read);
	sleep_ms(5000);
	assert_false(read.done);
	data_server_restart(ds(ahead));
	assert_int_equal(call_await(bob, &read), PT_OK);
	assert_true(slice_equal(buf_slice(&data), slice_of_text("newer")));
	buf_free(&data);
	file_close(file);
	await_objectives();
}

static void a_silent_server_is_replaced_after_the_delay_and_not_before(void)
{
	configure("repair_delay", "20s");
	put_at_rest("file", "bytes");
	unsigned holders = holders_of("/data/file");
	size_t silent = first_of(holders);
	data_server_crash(ds(silent), SIM_PEERS_SEE_SILENCE);
	sleep_ms(19000);
	assert_int_equal(usage_of(first_of(~holders)).copies, 0);
	sleep_ms(6000);
	assert_int_equal(holders_of("/data/file"), ALL_SERVERS & ~(1U << silent));
}

/* Those with a copy too few go before those that only have to move. */
static void repair_is_not_held_up_by_moving(void)
{
	set_label(0, "tier", "hot");
	set_label(1, "tier", "cold");
	set_label(0, "disk", "ssd");
	set_label(2, "disk", "ssd");
	set_copies(1);
	make_directory("bulk");
	demand("/data", "'on':'tier=hot'");
	put_many("moves", 24, 64 * KIB);
	put_beneath("bulk", "precious", "bytes");
	await_objectives();
	configure("move_bandwidth", "64K");
	demand("/data/bulk", "'copies':1,'on':'disk=ssd'");
	demand("/data", "'on':'tier=cold'");
	sleep_ms(1000);
	demand("/data/bulk", "'copies':2,'on':'disk=ssd'");
	AWAIT(count_of(holders_of("/data/bulk/precious")) == 2);
	assert_true(usage_of(0).copies > 12);
	await_objectives();
}

static void swap_disks(unsigned servers)
{
	for (size_t i = 0; i < DATA_SERVERS; i++)
		if (servers & 1U << i)
			swap_disk(ds(i));
}

static void with_every_copy_gone_a_read_gives_no_zeros(void)
{
	configure("repair_delay", "1s");
	put_at_rest("file", "bytes");
	unsigned holders = holders_of("/data/file");
	struct open_file file = file_open(bob, "file");
	struct outcome read = { 0 };
	swap_disks(holders);
	call_begin(bob, &read);
	client_read(file.file, 0, 5, call_done, &read);
	sleep_ms(10000);
	assert_true(!read.done || read.err != PT_OK);
	assert_int_equal(holders_of("/data/file"), holders);
	swap_disks(holders);
	call_await(bob, &read);
	assert_file_holds(file, 0, slice_of_text("bytes"));
	file_close(file);
}

static void the_only_copy_is_down_during_a_recall_and_a_drain(void)
{
	set_copies(1);
	configure("repair_delay", "1s");
	struct open_file file = file_open(alice, "file");
	file_put(file, 0, "synced");
	size_t only = first_of(holders_of("/data/file"));
	client_ignore_recalls(alice->client, true);
	set_duty(only, "draining");
	kill_server(ds(only));
	assert_int_equal(API(NULL, "POST " SNAPSHOTS " {'name':'never'}"), 422);
	fail_over();
	sleep_ms(5000);
	assert_int_equal(holders_of("/data/file"), 1U << only);
	data_server_restart(ds(only));
	drain(only);
	assert_path_holds("data/file", 0, "synced");
	file_close(file);
}

static void keep_failing_over(void *arg UNUSED)
{
	for (size_t i = 0; i < 6; i++) {
		sleep_ms(random_below(1200));
		fail_over();
	}
}

static void a_drain_under_writes_snapshots_and_failovers_empties_the_server(void)
{
	put_many("bulk", 6, 100 * KIB);
	put_at_rest("kept", "as it was");
	traffic_start();
	take_snapshot("before");
	name_put("kept", 0, "as it is!");
	size_t server = first_of(holders_of("/data/.snapshot/before/kept"));
	configure("move_bandwidth", "100K");
	set_duty(server, "draining");
	fiber_spawn(keep_failing_over, NULL);
	take_snapshot("during");
	drain(server);
	traffic_stop();
	kill_server(ds(server));
	assert_path_holds("data/.snapshot/before/kept", 0, "as it was");
	assert_path_holds("data/.snapshot/during/kept", 0, "as it is!");
}

static void a_drain_does_not_pause_when_pools_run_dry(void)
{
	put_many("file", 60, 10);
	await_objectives();
	uint64_t began_ms = now_ms();
	drain(0);
	assert_in_range(now_ms() - began_ms, 0, 1900);
}

static void a_write_during_a_move_reaches_the_new_copy(void)
{
	set_copies(1);
	put_at_rest("file", "older");
	size_t source = first_of(holders_of("/data/file"));
	data_servers_hold(OP_BIT(ENGINE_COMMIT));
	ds(source)->ops_to_hold = 0;
	set_duty(source, "draining");
	await_held_call();
	name_put("file", 0, "newer");
	AWAIT(!blob_at("/data/file", 0).flags);
	cluster_heal();
	drain(source);
	assert_path_holds("data/file", 0, "newer");
}

static void the_old_copy_stays_until_the_new_one_is_durable(void)
{
	set_copies(1);
	put_at_rest("file", "bytes");
	size_t source = first_of(holders_of("/data/file"));
	data_servers_hold(OP_BIT(ENGINE_COMMIT));
	set_duty(source, "draining");
	await_held_call();
	data_servers_hold(OP_BIT(ENGINE_COMMIT) | OP_BIT(ENGINE_FENCE)); /* Which syncs too. */
	sleep_ms(5000);
	assert_int_equal(holders_of("/data/file"), 1U << source);
	for (size_t i = 0; i < DATA_SERVERS; i++)
		kill_server(ds(i));
	cluster_heal();
	drain(source);
	assert_path_holds("data/file", 0, "bytes");
}

static uint64_t bytes_written(void)
{
	uint64_t bytes = 0;
	for (size_t i = 0; i < DATA_SERVERS; i++)
		bytes += ds(i)->bytes_written;
	return bytes;
}

static void after_maintenance_only_what_was_written_is_copied(void)
{
	configure("repair_delay", "1s");
	put_many("bulk", 6, 100 * KIB);
	put_at_rest("file", "older");
	unsigned holders = holders_of("/data/file");
	size_t server = first_of(holders);
	set_duty(server, "maintenance");
	uint64_t before = bytes_written();
	kill_server(ds(server));
	name_put("file", 0, "newer");
	sleep_ms(10000);
	data_server_restart(ds(server));
	set_duty(server, "active");
	await_objectives();
	assert_int_equal(holders_of("/data/file"), holders);
	assert_int_equal(bytes_written() - before, 2 * strlen("newer"));
}

static void set_up_tier_0(void)
{
	set_local_to(LOCAL, "'10.0.2.1/32'");
	demand("/data", "'write':'local'");
}

static void local_data_is_copied_off_after_close_and_read_locally(void)
{
	set_up_tier_0();
	struct open_file file = file_open(alice, "file");
	file_put(file, 0, "checkpoint");
	sleep_ms(5000);
	assert_int_equal(usage_of(0).copies + usage_of(1).copies, 0);
	file_close(file);
	await_objectives();
	assert_int_equal(holders_of("/data/file"), ALL_SERVERS);

	file = file_open(alice, "file");
	assert_file_holds(file, 0, slice_of_text("checkpoint"));
	file_close(file);
	assert_int_equal(ds(LOCAL)->bytes_read_by_clients, strlen("checkpoint"));
	assert_path_holds("data/file", 0, "checkpoint");
	assert_int_equal(ds(LOCAL)->bytes_read_by_clients, strlen("checkpoint"));

	file = file_open(bob, "other");
	file_put(file, 0, "not Alice's");
	assert_int_equal(holders_of("/data/other"), ALL_SERVERS & ~LOCAL_BIT);
	file_close(file);
	kill_server(ds(LOCAL));
	assert_path_holds("data/file", 0, "checkpoint");
}

static void an_open_local_file_is_copied_off_once_it_is_idle(void)
{
	set_up_tier_0();
	configure("copy_off_idle", "4s");
	struct open_file file = file_open(alice, "file");
	for (size_t i = 0; i < 20; i++, sleep_ms(500))
		file_put(file, 0, "busy");
	assert_int_equal(holders_of("/data/file"), LOCAL_BIT);
	fail_over();
	AWAIT(holders_of("/data/file") == ALL_SERVERS);
	file_put(file, 0, "more");
	file_close(file);
	await_objectives();
}

static void a_full_or_absent_local_server_is_passed_over(void)
{
	set_up_tier_0();
	ds(LOCAL)->full = true;
	sleep_ms(1000);
	put_at_rest("one", "bytes");
	ds(LOCAL)->full = false;
	kill_server(ds(LOCAL));
	sleep_ms(2000);
	put_at_rest("two", "bytes");
	assert_int_equal(holders_of("/data/one") | holders_of("/data/two"),
			 ALL_SERVERS & ~LOCAL_BIT);
}

static void a_local_server_that_fills_under_a_writer_gives_way_to_shared_ones(void)
{
	set_up_tier_0();
	traffic_start();
	assert_int_equal(holders_of("/data/log"), LOCAL_BIT);
	ds(LOCAL)->full = true;
	await_writes();
	assert_true(is_protected_without("/data/log", LOCAL));
	traffic_stop();
}

static void a_cache_that_the_objective_counts_is_not_missing(void)
{
	set_label(LOCAL, "disk", "nvme");
	set_up_tier_0();
	demand("/data", "'copies':1,'on':'disk=nvme'");
	put_at_rest("file", "bytes");
	assert_int_equal(holders_of("/data/file"), LOCAL_BIT);
	audit_await_rest();
	assert_int_equal(usage_of(LOCAL).missing_copies, 0);
}

/* It is to give up 21 MiB. */
static void press_local_server(void)
{
	ds(LOCAL)->space = (struct engine_space){ 200 * MIB, 19 * MIB };
}

static void put_sparse(const char *name, size_t segments)
{
	for (size_t i = 1; i <= segments; i++)
		name_put(name, i * MIB - 1, "x");
}

static void a_local_server_evicts_its_oldest_protected_data(void)
{
	set_up_tier_0();
	struct open_file unprotected = file_open(alice, "open");
	file_put(unprotected, 0, "the oldest");
	put_sparse("old", 22);
	name_put("new", 0, "the newest");
	AWAIT(holders_of("/data/new") == ALL_SERVERS);
	press_local_server();
	AWAIT(!(holders_of("/data/old") & LOCAL_BIT));
	ds(LOCAL)->space.free_bytes = 40 * MIB;
	sleep_ms(5000);
	assert_int_equal(holders_of("/data/new"), ALL_SERVERS);
	assert_int_equal(holders_of("/data/open"), LOCAL_BIT);
	file_close(unprotected);
	await_objectives();
}

/* A new leader takes every server to be up until its first probe ends. */
static void a_new_leader_evicts_nothing_on_trust(void)
{
	set_copies(1);
	set_up_tier_0();
	put_at_rest("file", "bytes");
	data_server_crash(ds(first_of(holders_of("/data/file"))), SIM_PEERS_SEE_SILENCE);
	sleep_ms(2000);
	press_local_server();
	sleep_ms(2000);
	fail_over();
	sleep_ms(100);
	set_duty(LOCAL, "active"); /* Wakes the steward. */
	sleep_ms(3000);
	assert_true(holders_of("/data/file") & LOCAL_BIT);
	ds(LOCAL)->space.free_bytes = 100 * MIB;
}

static void objectives_are_inherited_field_by_field(void)
{
	set_label(0, "rack", "a");
	set_label(1, "rack", "a");
	set_label(2, "rack", "b");
	set_label(1, "disk", "ssd");
	make_directory("spread");
	make_directory("fast");
	put_beneath("fast", "before", "bytes");
	demand("/data", "'copies':1");
	demand("/data/spread", "'copies':2,'spread':'rack'");
	demand("/data/fast", "'on':'disk=ssd'");
	put_beneath("fast", "after", "bytes");
	assert_int_equal(holders_of("/data/fast/after"), 1U << 1);
	for (char name[] = "a"; name[0] < 'g'; name[0]++)
		put_beneath("spread", name, "bytes");
	await_objectives();
	assert_int_equal(holders_of("/data/fast/before"), 1U << 1);
	assert_int_equal(usage_of(2).copies, 6);
	assert_int_equal(usage_of(0).copies + usage_of(1).copies, 8);
}

static void unused_data_moves_to_its_tier(void)
{
	set_copies(1);
	set_label(0, "tier", "hot");
	set_label(1, "tier", "cold");
	demand("/data", "'on':'tier=hot','after':'10s:tier=cold'");
	put_at_rest("unused", "bytes");
	put_at_rest("used", "bytes");
	for (size_t second = 0; second < 20; second++, sleep_ms(1000)) {
		assert_path_holds("data/used", 0, "bytes");
		assert_true(second > 8 || holders_of("/data/unused") == 1U << 0);
	}
	assert_int_equal(holders_of("/data/unused"), 1U << 1);
	assert_int_equal(holders_of("/data/used"), 1U << 0);
}

static void get_survey(struct task *task, void *result)
{
	survey_result_get(task, 0, result);
}

static uint64_t unmet_blobs(void)
{
	struct survey_result result;
	core_peek(node_mds(cluster_await_leader()->node)->core, get_survey, &result);
	return result.unmet;
}

static void an_objective_that_cannot_be_met_is_reported_and_drops_nothing(void)
{
	put_at_rest("file", "bytes");
	unsigned holders = holders_of("/data/file");
	demand("/data", "'on':'disk=tape'");
	AWAIT(unmet_blobs() == 1);
	sleep_ms(5000);
	assert_int_equal(holders_of("/data/file"), holders);
	set_label(first_of(holders), "disk", "tape");
	set_label(first_of(~holders), "disk", "tape");
	await_objectives();
	AWAIT(unmet_blobs() == 0);
}

static void moving_keeps_to_the_bandwidth(void)
{
	set_copies(1);
	put_many("bulk", 16, 64 * KIB);
	await_objectives();
	configure("move_bandwidth", "128K");
	uint64_t began_ms = now_ms();
	set_copies(2);
	await_objectives();
	assert_in_range(now_ms() - began_ms, 7800, 10000);
}

static void a_bandwidth_that_is_raised_takes_effect(void)
{
	put_bulk("bulk", 64 * KIB);
	configure("move_bandwidth", "1");
	set_copies(3);
	sleep_ms(3000);
	configure("move_bandwidth", "100M");
	await_objectives();
}

static void the_bandwidth_holds_no_writer_back(void)
{
	put_bulk("log", 256 * KIB);
	traffic_start();
	configure("move_bandwidth", "4K");
	drain(first_of(holders_of("/data/log")));
	traffic_stop();
	assert_in_range(traffic.longest_wait_ms, 0, 3000);
}

static void a_fuller_server_sheds_data(void)
{
	set_copies(1);
	put_many("file", 6, 10);
	await_objectives();
	assert_int_not_equal(usage_of(0).copies, 0);
	ds(0)->space.free_bytes = 300 * GIB;
	AWAIT(usage_of(0).copies == 0);
	assert_int_equal(usage_of(1).copies + usage_of(2).copies, 6);
}

static void one_bad_network_condemns_no_server(void)
{
	configure("repair_delay", "1s");
	traffic_start();
	struct blob before = blob_at("/data/log", 0);
	for (size_t i = 0; i < 2; i++) {
		sim_net_cut(alice->host, ds(server_of(&before.copies[i]))->host);
		sleep_ms(4000);
		struct blob blob = blob_at("/data/log", 0);
		assert_int_equal(blob_current_copies(&blob), 2);
		cluster_heal();
		await_writes();
	}
	traffic_stop();
	for (size_t i = 0; i < 2; i++)
		assert_true(holders_of("/data/log") & 1U << server_of(&before.copies[i]));
}

/* The copy that Bob reads is dropped, and its server is slow to remove it. */
static void move_from_under_reader(const char *name)
{
	char path[32];
	text_format(path, sizeof(path), "/data/%s", name);
	struct open_file reader = file_open(bob, name);
	assert_file_holds(reader, 0, slice_of_text("older"));
	size_t server = first_of(holders_of(path));
	client_ignore_recalls(bob->client, true);
	ds(server)->ops_to_hold = OP_BIT(ENGINE_REMOVE);
	set_duty(server, "draining");
	await_held_call();
	name_put(name, 0, "newer");
	client_ignore_recalls(bob->client, false);
	file_size(reader);
	assert_file_holds(reader, 0, slice_of_text("newer"));
	file_close(reader);
}

static void a_deaf_reader_of_a_dropped_copy_is_told(void)
{
	set_copies(1);
	put_at_rest("file", "older");
	move_from_under_reader("file");
}

static void clone_at_rest(void)
{
	set_copies(1);
	put_at_rest("file", "older");
	API_MUST(NULL, "POST /v1/clone {'from':'/data/file','to':'/data/clone'}");
}

static void a_reader_of_a_clone_leaves_a_dropped_copy_before_a_copy_on_write(void)
{
	clone_at_rest();
	move_from_under_reader("clone");
}

static void a_reader_of_a_clone_leaves_a_dropped_copy_before_a_write_in_place(void)
{
	clone_at_rest();
	name_remove(alice, "file");
	audit_await_rest();
	move_from_under_reader("clone");
}

static void a_server_that_refuses_writes_is_not_chosen_for_ever(void)
{
	set_copies(1);
	put_many("file", 9, 10);
	await_objectives();
	ds(1)->ops_to_fail = OP_BIT(ENGINE_WRITE);
	drain(0);
}

static void a_copy_that_cannot_be_read_is_not_the_source_for_ever(void)
{
	put_at_rest("file", "bytes");
	struct blob blob = blob_at("/data/file", 0);
	ds(server_of(&blob.copies[0]))->ops_to_fail = OP_BIT(ENGINE_READ);
	set_copies(3);
	await_objectives();
}

/* Returns the blob of "file", settled with one ok copy and one that awaits comparing. */
static struct blob leave_unverified(void)
{
	struct open_file one = file_open(alice, "file"), other = file_open(bob, "file");
	file_put(one, 0, "bytes");
	file_put(other, 0, "bytes");
	file_close(one);
	file_close(other);
	AWAIT(!blob_at("/data/file", 0).flags);
	struct blob blob = blob_at("/data/file", 0);
	assert_int_equal(blob.copies[1].state, COPY_UNVERIFIED);
	return blob;
}

static void a_copy_that_cannot_be_compared_is_replaced(void)
{
	struct blob blob = leave_unverified();
	ds(server_of(&blob.copies[1]))->ops_to_fail = OP_BIT(ENGINE_READ);
	await_objectives();
	assert_false(holders_of("/data/file") & 1U << server_of(&blob.copies[1]));
}

/* Nothing is compared on a server in maintenance. */
static void a_mirror_that_takes_over_from_a_full_server_is_reported(void)
{
	struct blob blob = leave_unverified();
	size_t full = server_of(&blob.copies[0]), resting = server_of(&blob.copies[1]);
	set_duty(resting, "maintenance");
	toggle_full(ds(full));
	sleep_ms(5000);
	name_put("file", 0, "later");
	assert_event("copy-promoted");
	toggle_full(ds(full));
	set_duty(resting, "active");
	await_objectives();
	assert_path_holds("data/file", 0, "later");
}

/* Linux would wait there for ever, and report nothing. */
static void no_reader_is_sent_to_a_silent_server_while_a_mirror_has_the_data(void)
{
	struct blob blob = leave_unverified();
	struct data_server *silent = ds(server_of(&blob.copies[0]));
	kill_server(silent);
	sleep_ms(5000);
	data_server_restart(silent);
	freeze_server(silent);
	uint64_t began_ms = now_ms();
	assert_path_holds("data/file", 0, "bytes");
	assert_in_range(now_ms() - began_ms, 0, CALL_TIMEOUT_MS / 2);
	thaw_server(silent);
	cluster_heal();
	await_objectives();
}

static void a_move_that_was_given_up_outlives_its_leader(void)
{
	set_copies(1);
	put_at_rest("file", "bytes");
	struct data_server *fuller = ds(first_of(holders_of("/data/file")));
	data_servers_hold(OP_BIT(ENGINE_FENCE));
	fuller->space.free_bytes = 300 * GIB;
	await_held_call();
	fuller->space.free_bytes = 900 * GIB;
	await_no_job(JOB_MOVE_BLOB);
	fail_over();
	cluster_heal();
	await_objectives();
}

static void a_server_whose_writes_hang_is_not_waited_for_for_ever(void)
{
	set_copies(1);
	put_many("file", 9, 10);
	await_objectives();
	ds(1)->ops_to_hold = OP_BIT(ENGINE_WRITE);
	drain(0);
}

static void data_that_cannot_go_does_not_stop_an_eviction(void)
{
	set_copies(1);
	set_up_tier_0();
	set_duty(1, "maintenance");
	put_sparse("stuck", 22);
	await_objectives();
	set_duty(1, "active");
	set_duty(0, "maintenance");
	put_at_rest("free", "bytes");
	kill_server(ds(0));
	sleep_ms(1000);
	press_local_server();
	AWAIT(holders_of("/data/free") == 1U << 1);
	assert_true(holders_of("/data/stuck") & LOCAL_BIT);
	ds(LOCAL)->space.free_bytes = 100 * MIB;
}

static void no_copy_is_begun_where_it_cannot_fit(void)
{
	put_sparse("file", 1);
	await_objectives();
	size_t spare = first_of(~holders_of("/data/file"));
	ds(spare)->space.free_bytes = 16 * MIB + MIB / 2;
	sleep_ms(1000);
	set_copies(3);
	AWAIT(unmet_blobs() == 1);
	assert_int_equal(usage_of(spare).copies, 0);
	ds(spare)->space.free_bytes = 900 * GIB;
	await_objectives();
}

static void the_least_protected_data_is_repaired_first(void)
{
	set_duty(2, "maintenance");
	put_many("twice", 24, 64 * KIB);
	set_duty(1, "maintenance");
	put_bulk("once", 64 * KIB);
	set_copies(3);
	configure("move_bandwidth", "64K");
	sleep_ms(3000);
	set_duty(2, "active");
	AWAIT(count_of(holders_of("/data/once")) == 2);
	assert_in_range(usage_of(2).copies, 1, 18);
	set_duty(1, "active");
	await_objectives();
}

/* Bob's layout keeps the empty segment from being removed. */
static void a_write_that_reached_only_a_stale_copy_is_undone(void)
{
	struct open_file writer = file_open(alice, "file"), holder = file_open(bob, "file");
	struct outcome write = { 0 };
	file_put(holder, 0, "bytes");
	data_servers_hold(OP_BIT(ENGINE_WRITE));
	call_begin(alice, &write);
	client_write(writer.file, MIB, slice_of_text("stray"), call_done, &write);
	await_held_call();
	file_take_unused_layout(holder, LAYOUTIOMODE4_READ, MIB);
	user_vanish(alice);
	call_await(alice, &write);
	struct blob blob = blob_at("/data/file", MIB);
	struct data_server *ok = ds(server_of(&blob.copies[0]));
	kill_server(ok);
	cluster_heal();
	ds(server_of(&blob.copies[1]))->ops_to_fail = OP_BIT(ENGINE_FENCE);
	AWAIT(blob_at("/data/file", MIB).copies[1].state == COPY_STALE);
	cluster_heal();
	file_close(holder);
	await_objectives();
}

static struct data_file *data_file_of(const struct copy *copy)
{
	char name[ENGINE_NAME_SIZE];
	copy_name(copy, name);
	return map_get(&ds(server_of(copy))->files, slice_of_text(name));
}

static void lose_data_file(const struct copy *copy)
{
	struct data_file *file = data_file_of(copy);
	map_remove(&ds(server_of(copy))->files, slice_of_text(file->name));
	data_file_free(file);
}

static void fewer_copies_keep_the_one_that_is_whole(void)
{
	const char *names[] = { "gone", "short", "long" };
	char path[32];
	for (size_t i = 0; i < ARRAY_LEN(names); i++)
		put_at_rest(names[i], "bytes");
	struct blob gone = blob_at("/data/gone", 0), cut = blob_at("/data/short", 0),
		    grown = blob_at("/data/long", 0);
	lose_data_file(&gone.copies[0]);
	data_file_truncate(data_file_of(&cut.copies[0]), 2);
	data_file_write(data_file_of(&grown.copies[0]), 0, slice_of_text("other bytes"));
	set_copies(1);
	await_objectives();
	for (size_t i = 0; i < ARRAY_LEN(names); i++) {
		text_format(path, sizeof(path), "data/%s", names[i]);
		assert_path_holds(path, 0, "bytes");
	}
}

static void a_cache_is_not_evicted_for_a_copy_that_is_gone(void)
{
	set_copies(1);
	set_up_tier_0();
	put_at_rest("file", "bytes");
	struct blob blob = blob_at("/data/file", 0);
	lose_data_file(&blob.copies[server_of(&blob.copies[0]) == LOCAL]);
	press_local_server();
	AWAIT(!(holders_of("/data/file") & LOCAL_BIT));
	ds(LOCAL)->space.free_bytes = 100 * MIB;
	assert_path_holds("data/file", 0, "bytes");
}

static void no_copy_is_dropped_while_the_other_cannot_be_checked(void)
{
	put_at_rest("file", "bytes");
	data_servers_hold(OP_BIT(ENGINE_STAT));
	set_copies(1);
	sleep_ms(5000);
	assert_int_equal(count_of(holders_of("/data/file")), 2);
	cluster_heal();
	await_objectives();
}

static void count_mend_failures(struct task *task, void *failures)
{
	for (struct job_row row = { 0 }; job_find(task, &row, true);)
		if (row.kind == JOB_MEND_BLOB || row.kind == JOB_MOVE_BLOB)
			*(uint64_t *)failures += row.failures;
}

static void peek(void (*read)(struct task *task, void *arg), void *arg)
{
	core_peek(node_mds(cluster_await_leader()->node)->core, read, arg);
}

static void watch_mending_succeed(void)
{
	uint64_t failures = 0;
	for (size_t i = 0; i < 300; i++, sleep_ms(10))
		peek(count_mend_failures, &failures);
	assert_int_equal(failures, 0);
	configure("move_bandwidth", "0");
	await_objectives();
}

static void asking_again_for_a_repair_fails_no_attempt(void)
{
	set_up_tier_0();
	configure("move_bandwidth", "16K");
	put_bulk("file", 256 * KIB);
	API_MUST(NULL, "POST /v1/protection?path=/data/file {}");
	watch_mending_succeed();
}

static pt_err add_former_jobs(struct task *task)
{
	for (struct job_row row = { .kind = JOB_MEND_BLOB };
	     job_find(task, &row, true) && row.kind == JOB_MEND_BLOB;) {
		if (row.subject.second)
			continue;
		struct job_subject insisting = { row.subject.first, true, 0 };
		job_add(task, JOB_MEND_BLOB, insisting, 0);
		job_add(task, JOB_MOVE_BLOB, insisting, 0);
	}
	return PT_OK;
}

static void ignore_finish(struct task *task UNUSED, bool confirmed UNUSED)
{
}

/* Earlier releases marked a job that may stop writers in its subject. */
static void a_stored_job_of_the_former_form_takes_a_blob_from_its_writer(void)
{
	static const struct task_ops ops = { add_former_jobs, ignore_finish };
	static struct task task;
	set_up_tier_0();
	name_put("file", 0, "closed");
	AWAIT(!blob_at("/data/file", 0).flags);
	struct open_file file = file_open(alice, "file");
	file_put(file, 0, "opened");
	assert_int_equal(holders_of("/data/file"), LOCAL_BIT);
	task_start(node_mds(cluster_leader()->node)->core, &task, &ops);
	watch_mending_succeed();
	assert_int_equal(holders_of("/data/file"), ALL_SERVERS);
	file_close(file);
}

static void get_is_owed(struct task *task, void *owed)
{
	*(bool *)owed = false;
	for (size_t i = 0; i < DATA_SERVERS; i++)
		*(bool *)owed |= survey_is_owed(task, cluster.data_server_ids[i]);
}

static bool a_survey_is_owed(void)
{
	bool owed;
	peek(get_is_owed, &owed);
	return owed;
}

static bool is_listed(size_t server)
{
	return API(NULL, "GET /v1/data-servers/ds%zu", server + 1) == 200;
}

static void learn_first_id(struct task *task, void *arg UNUSED)
{
	struct server server;
	assert_int_equal(admin_server_find(task, "ds1", &server, NULL), PT_OK);
	cluster.data_server_ids[0] = server.id;
}

/* With a new disk. The audit expects every server. */
static void add_first_server_again(void)
{
	for (struct data_file *file; (file = map_pop(&ds(0)->files));)
		data_file_free(file);
	cluster_heal();
	API_MUST(NULL, "POST /v1/data-servers {'name':'ds1','url':'sim://10.0.1.1'}");
	peek(learn_first_id, NULL);
}

static void a_removed_server_leaves_no_survey_behind(void)
{
	set_duty(2, "maintenance");
	put_at_rest("file", "bytes");
	demand("/data", "'on':'disk=tape'");
	set_duty(0, "draining");
	AWAIT(a_survey_is_owed());
	sleep_ms(40000); /* Surveys are rare by now. */
	name_remove(alice, "file");
	AWAIT(!usage_of(0).copies);
	API_MUST(NULL, "DELETE /v1/data-servers/ds1");
	AWAIT(!a_survey_is_owed());
	add_first_server_again();
}

static void lost_data_is_sought_less_and_less_often_and_found(void)
{
	set_copies(1);
	put_at_rest("file", "bytes");
	struct blob blob = blob_at("/data/file", 0);
	struct data_server *server = ds(server_of(&blob.copies[0]));
	struct data_file *file = data_file_of(&blob.copies[0]);
	map_remove(&server->files, slice_of_text(file->name));
	API_MUST(NULL, "POST /v1/scrub {'repair':true}");
	AWAIT(blob_at("/data/file", 0).flags & BLOB_FAILING);
	sleep_ms(60000);
	fail_over();
	struct data_server *bystander = ds(first_of(~holders_of("/data/file")));
	server->calls_run = bystander->calls_run = 0; /* Both get probes, which read the marker. */
	sleep_ms(60000);
	assert_in_range(server->calls_run - bystander->calls_run, 1, 15);
	map_put(&server->files, slice_of_text(file->name), file);
	await_objectives();
	assert_path_holds("data/file", 0, "bytes");
}

static uint64_t scrub_count(const char *name)
{
	json_t *scrub;
	API_MUST(&scrub, "GET /v1/scrub");
	uint64_t count = number_in(scrub, name);
	json_decref(scrub);
	return count;
}

static void a_scrub_counts_each_segment_once_over_failovers(void)
{
	put_many("file", 12, 64 * KIB);
	await_objectives();
	struct blob early = blob_at("/data/file1", 0), late = blob_at("/data/file10", 0);
	lose_data_file(&early.copies[0]);
	data_file_write(data_file_of(&late.copies[1]), 100, slice_of_text("rot"));
	data_file_sync(data_file_of(&late.copies[1]));
	configure("move_bandwidth", "128K");
	API_MUST(NULL, "POST /v1/scrub {'repair':true}");
	for (uint64_t checked = 1; checked < 12; checked += 3) {
		AWAIT(scrub_count("checked") >= checked);
		assert_int_equal(scrub_count("finished_ms"), 0);
		fail_over();
	}
	AWAIT(scrub_count("finished_ms"));
	assert_int_equal(scrub_count("checked"), 12);
	assert_int_equal(scrub_count("damaged"), 2);
	assert_int_equal(scrub_count("skipped"), 0);
	await_objectives();
}

#define PREFETCH "POST /v1/prefetch {'path':'/data','on':'node=gpu'}"

static uint64_t tally(const char *name, const char *request)
{
	json_t *page;
	API_MUST(&page, "%s", request);
	uint64_t count =
		number_in(json_object_get(json_object_get(page, "tallies"), name), "segments");
	json_decref(page);
	return count;
}

/* Returns as soon as the next leader serves, before it has heard from the data servers. */
static void replace_leader(void)
{
	for (size_t i = 0; i < DATA_SERVERS; i++)
		if (sim_host_is_up(ds(i)->host))
			freeze_server(ds(i));
	fail_over();
}

static void thaw_soon(void *arg UNUSED)
{
	sleep_ms(CALL_TIMEOUT_MS / 4);
	for (size_t i = 0; i < DATA_SERVERS; i++)
		if (sim_host_is_up(ds(i)->host))
			thaw_server(ds(i));
}

static void a_prefetch_goes_on_under_each_new_leader(void)
{
	cluster.has_objectives = true;
	set_local_to(LOCAL, "'10.0.2.1/32'");
	set_label(LOCAL, "node", "gpu");
	put_many("file", 48, 64 * KIB);
	await_objectives();
	configure("move_bandwidth", "64K");
	for (size_t i = 0; i < 4; i++) {
		replace_leader();
		fiber_spawn(thaw_soon, NULL);
		assert_int_equal(tally("failed", PREFETCH), 0);
		sleep_ms(500);
		assert_int_not_equal(tally("left", PREFETCH), 0);
	}
	configure("move_bandwidth", "0");
	AWAIT(tally("done", PREFETCH) == 48);
	assert_int_equal(usage_of(LOCAL).cached_copies, 48);
}

static void a_new_leader_takes_no_dead_cache_for_a_prefetch(void)
{
	set_label(LOCAL, "node", "gpu");
	set_up_tier_0();
	put_at_rest("file", "bytes");
	data_server_crash(ds(LOCAL), SIM_PEERS_SEE_SILENCE);
	fail_over();
	assert_int_equal(tally("failed", PREFETCH), 1);
}

static void a_new_leader_lets_no_server_stop_whose_mirror_is_dead(void)
{
	set_duty(2, "maintenance");
	put_at_rest("file", "bytes");
	data_server_crash(ds(1), SIM_PEERS_SEE_SILENCE);
	fail_over();
	assert_int_equal(tally("dependent", "GET /v1/data-servers/ds1/dependents"), 1);
}

static void a_lost_server_is_given_up_over_failovers(void)
{
	put_many("file", 12, 64 * KIB);
	await_objectives();
	configure("move_bandwidth", "128K");
	data_server_crash(ds(0), SIM_PEERS_SEE_SILENCE);
	sleep_ms(3000);
	fail_over();
	API_MUST(NULL, "DELETE /v1/data-servers/ds1?lost=true");
	for (size_t i = 0; i < 4; i++, sleep_ms(500))
		fail_over();
	AWAIT(!is_listed(0));
	await_objectives();
	assert_int_equal(usage_of(1).copies + usage_of(2).copies, 24);
	add_first_server_again();
}

static void a_new_leader_gives_up_no_server_that_answers(void)
{
	replace_leader();
	fiber_spawn(thaw_soon, NULL);
	assert_int_equal(API(NULL, "DELETE /v1/data-servers/ds1?lost=true"), 409);
	AWAIT(fibers_alive() == 0);
}

static bool status_says(const char *text)
{
	json_t *status;
	API_MUST(&status, "GET /v1/status");
	char *all = json_dumps(status, 0);
	bool says = strstr(all, text) != NULL;
	free(all);
	json_decref(status);
	return says;
}

static void work_in_health(const char *health, uint64_t ms)
{
	for (uint64_t until_ms = now_ms() + ms; now_ms() < until_ms; sleep_ms(500)) {
		name_create(alice, "busy");
		name_remove(alice, "busy");
		assert_true(!health || status_says(health));
	}
}

static void a_follower_whose_disk_hangs_degrades_health_and_a_slow_one_does_not(void)
{
	struct mds_host *follower = &cluster.nodes[cluster_await_leader() == cluster.nodes];
	sim_host_set_disk_delay(follower->host, (struct sim_range){ 1000, 800000 });
	work_in_health("\"health\": \"ok\"", 15000);
	sim_host_set_disk_delay(follower->host, (struct sim_range){ 25000000, 25000000 });
	work_in_health(NULL, 13000);
	assert_true(status_says("has fallen behind"));
	work_in_health("\"health\": \"degraded\"", 40000); /* It gets a little done at times. */
	cluster_heal();
	AWAIT(status_says("\"health\": \"ok\""));
	work_in_health("\"health\": \"ok\"", 2000);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SCENE(writers_and_readers_outlive_a_killed_server),
		SCENE(writers_and_readers_outlive_a_frozen_server),
		SCENE(writers_and_readers_outlive_a_server_that_comes_back_empty),
		SCENE(writers_and_readers_outlive_a_full_server),
		SCENE(a_copy_that_returns_with_old_data_is_not_read),
		SCENE(a_silent_server_is_replaced_after_the_delay_and_not_before),
		SCENE(repair_is_not_held_up_by_moving),
		SCENE(with_every_copy_gone_a_read_gives_no_zeros),
		SCENE(the_only_copy_is_down_during_a_recall_and_a_drain),
		SCENE(a_drain_under_writes_snapshots_and_failovers_empties_the_server),
		SCENE(a_drain_does_not_pause_when_pools_run_dry),
		SCENE(a_write_during_a_move_reaches_the_new_copy),
		SCENE(the_old_copy_stays_until_the_new_one_is_durable),
		SCENE(after_maintenance_only_what_was_written_is_copied),
		SCENE(local_data_is_copied_off_after_close_and_read_locally),
		SCENE(an_open_local_file_is_copied_off_once_it_is_idle),
		SCENE(a_full_or_absent_local_server_is_passed_over),
		SCENE(a_local_server_that_fills_under_a_writer_gives_way_to_shared_ones),
		SCENE(a_cache_that_the_objective_counts_is_not_missing),
		SCENE(a_local_server_evicts_its_oldest_protected_data),
		SCENE(a_new_leader_evicts_nothing_on_trust),
		SCENE(objectives_are_inherited_field_by_field),
		SCENE(unused_data_moves_to_its_tier),
		SCENE(an_objective_that_cannot_be_met_is_reported_and_drops_nothing),
		SCENE(moving_keeps_to_the_bandwidth),
		SCENE(a_bandwidth_that_is_raised_takes_effect),
		SCENE(the_bandwidth_holds_no_writer_back),
		SCENE(a_fuller_server_sheds_data),
		SCENE(one_bad_network_condemns_no_server),
		SCENE(a_deaf_reader_of_a_dropped_copy_is_told),
		SCENE(a_reader_of_a_clone_leaves_a_dropped_copy_before_a_copy_on_write),
		SCENE(a_reader_of_a_clone_leaves_a_dropped_copy_before_a_write_in_place),
		SCENE(a_server_that_refuses_writes_is_not_chosen_for_ever),
		SCENE(a_copy_that_cannot_be_read_is_not_the_source_for_ever),
		SCENE(a_copy_that_cannot_be_compared_is_replaced),
		SCENE(a_mirror_that_takes_over_from_a_full_server_is_reported),
		SCENE(no_reader_is_sent_to_a_silent_server_while_a_mirror_has_the_data),
		SCENE(a_move_that_was_given_up_outlives_its_leader),
		SCENE(a_server_whose_writes_hang_is_not_waited_for_for_ever),
		SCENE(data_that_cannot_go_does_not_stop_an_eviction),
		SCENE(no_copy_is_begun_where_it_cannot_fit),
		SCENE(the_least_protected_data_is_repaired_first),
		SCENE(a_write_that_reached_only_a_stale_copy_is_undone),
		SCENE(fewer_copies_keep_the_one_that_is_whole),
		SCENE(a_cache_is_not_evicted_for_a_copy_that_is_gone),
		SCENE(no_copy_is_dropped_while_the_other_cannot_be_checked),
		SCENE(asking_again_for_a_repair_fails_no_attempt),
		SCENE(a_stored_job_of_the_former_form_takes_a_blob_from_its_writer),
		SCENE(a_removed_server_leaves_no_survey_behind),
		SCENE(lost_data_is_sought_less_and_less_often_and_found),
		SCENE(a_scrub_counts_each_segment_once_over_failovers),
		SCENE(a_prefetch_goes_on_under_each_new_leader),
		SCENE(a_new_leader_takes_no_dead_cache_for_a_prefetch),
		SCENE(a_new_leader_lets_no_server_stop_whose_mirror_is_dead),
		SCENE(a_lost_server_is_given_up_over_failovers),
		SCENE(a_new_leader_gives_up_no_server_that_answers),
		SCENE(a_follower_whose_disk_hangs_degrades_health_and_a_slow_one_does_not),
	};
	if (getenv("PONTOON_SIM_SCENE"))
		cmocka_set_test_filter(getenv("PONTOON_SIM_SCENE"));
	return cmocka_run_group_tests(tests, NULL, NULL);
}
