/* What random runs have found, as scripts: a seed repeats only with the same code. */
#include "tests/sim/cluster/fiber.h"
#include "tests/sim/cluster/losses.h"
#include "tests/sim/cluster/placing.h"
#include "tests/sim/cluster/scene.h"

/* Its layout of the mirrored first segment is recalled before it gets one of the next. If it left
 * the first write unsynced, it would send that again after each fence, and never get further. */
static void a_writer_that_misses_recalls_gets_past_its_first_segment(void)
{
	struct user *deaf = user_new(
		(struct client_options){ .implementation = "unknown", .ignore_recalls = true });
	struct open_file file = file_open(deaf, "file");
	DO(deaf, client_write, file.file, 0, slice_of_text("first"));
	file_put(file, 2 * MIB, "third");
	assert_file_holds(file, 0, slice_of_text("first"));
	file_close(file);
}

static void allocate_and_close(struct open_file file)
{
	struct compound compound = { 0 };
	compound_put_handle(&compound, &file.handle);
	COMPOUND_ADD(&compound, ALLOCATE, .aa_stateid = file_stateid(file.file), .aa_length = KIB);
	user_expect(file.user, &compound, NFS4_OK, "allocate", NULL);
	assert_int_equal(file_size(file), KIB);
	file_close(file);
}

static void allocating_does_not_take_silent_servers_for_full(void)
{
	struct user *user = user_new((struct client_options){ .minor_version = 2 });
	struct open_file file = file_open(user, "file");
	for (size_t i = 0; i < DATA_SERVERS; i++)
		sim_net_isolate(cluster.data_servers[i].host);
	sleep_ms(5000);
	allocate_and_close(file);
}

/* The new leader has heard only from a server without room. */
static void allocating_does_not_take_unprobed_servers_for_full(void)
{
	struct user *user = user_new((struct client_options){ .minor_version = 2 });
	struct open_file file = file_open(user, "file");
	cluster.data_servers[0].full = true;
	for (size_t i = 1; i < DATA_SERVERS; i++)
		sim_net_isolate(cluster.data_servers[i].host);
	fail_over();
	sleep_ms(50);
	allocate_and_close(file);
	cluster.data_servers[0].full = false;
}

/* The only servers that could take data have been silent for longer than repair_delay. */
static void allocating_does_not_take_lost_servers_for_full(void)
{
	struct user *user = user_new((struct client_options){ .minor_version = 2 });
	struct open_file file = file_open(user, "file");
	configure("repair_delay", "1s");
	set_duty(0, "draining");
	for (size_t i = 1; i < DATA_SERVERS; i++)
		sim_net_isolate(cluster.data_servers[i].host);
	sleep_ms(5000);
	allocate_and_close(file);
	set_duty(0, "active");
}

static size_t lose_the_only_copy(void)
{
	API_MUST(NULL, "PATCH /v1/volumes/data {'copies':1}");
	name_put("file", 0, "bytes");
	audit_await_rest();
	struct blob blob = blob_at("/data/file", 0);
	size_t server = server_of(&blob.copies[0]);
	data_server_crash(&cluster.data_servers[server], SIM_PEERS_SEE_RESET);
	data_server_wipe(&cluster.data_servers[server]);
	sleep_ms(3000);
	return server;
}

/* It stays listed, without a pool, while it has the only copy of something. */
static void fsck_accepts_a_server_that_is_given_up(void)
{
	size_t server = lose_the_only_copy();
	API_MUST(NULL, "DELETE /v1/data-servers/ds%zu?lost=true", server + 1);
	struct fsck *fsck = audit_run_fsck(256);
	for (size_t i = 0; i < fsck_report(fsck)->finding_count; i++)
		assert_string_not_equal(fsck_report(fsck)->findings[i].problem, "it has no pool");
	fsck_free(fsck);
	name_remove(alice, "file");
	losses_replace_given_up(server);
}

static void give_up_soon(void *server)
{
	sleep_ms(100);
	API_MUST(NULL, "DELETE /v1/data-servers/ds%zu?lost=true", *(size_t *)server + 1);
}

/* And not each of its files. */
static void fsck_names_a_server_that_is_given_up_meanwhile(void)
{
	size_t server = lose_the_only_copy();
	fiber_spawn(give_up_soon, &server);
	struct fsck *fsck = audit_run_fsck(256);
	assert_int_equal(fsck_report(fsck)->finding_count, 1);
	assert_non_null(strstr(fsck_report(fsck)->findings[0].problem, "it is lost"));
	fsck_free(fsck);
	name_remove(alice, "file");
	losses_replace_given_up(server);
}

static bool overwritten;

static void overwrite(void *name)
{
	struct open_file file = file_open(bob, name);
	file_put(file, 0, "newer");
	file_close(file);
	overwritten = true;
}

/* While a write of a copy-on-write hangs, the source's copy beside its target becomes ok. Copying
 * from that instead would leave the write to land on what the user writes next. */
static void a_copy_on_write_that_changes_its_source_outlives_no_write(void)
{
	client_ignore_recalls(alice->client, true);
	for (size_t i = 0; i < DATA_SERVERS; i++)
		cluster.data_servers[i].copies_locally = true;
	for (unsigned pause_ms = 0; pause_ms < 1000; pause_ms += 200) {
		char name[16], path[32];
		text_format(name, sizeof(name), "f%u", pause_ms);
		text_format(path, sizeof(path), "data/%s", name);
		struct open_file file = file_open(alice, name);
		file_put(file, 0, "older");
		take_snapshot(name);
		file_close(file);
		sleep_ms(pause_ms);
		data_servers_hold(OP_BIT(ENGINE_WRITE));
		overwritten = false;
		fiber_spawn(overwrite, name);
		await_held_call();
		data_servers_hold(0);
		wait_for(&overwritten);
		data_servers_release();
		audit_await_rest();
		assert_path_holds(path, 0, "newer");
	}
}

/* If its segment stayed, the next one to be made below it would get its full length. */
static void a_layout_that_was_never_written_does_not_lengthen_the_file_later(void)
{
	name_put("file", 0, "head");
	struct open_file writer = file_open(alice, "file"), reader = path_open(bob, "data/file", 0);
	file_take_unused_layout(writer, LAYOUTIOMODE4_RW, 2 * MIB);
	assert_file_holds(reader, 0, slice_of_text("head"));
	file_close(writer);
	sleep_ms(2000);
	name_put("file", MIB, "tail");
	assert_int_equal(file_size(reader), MIB + 4);
	file_close(reader);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SCENE(a_writer_that_misses_recalls_gets_past_its_first_segment),
		SCENE(allocating_does_not_take_silent_servers_for_full),
		SCENE(allocating_does_not_take_unprobed_servers_for_full),
		SCENE(allocating_does_not_take_lost_servers_for_full),
		SCENE(fsck_accepts_a_server_that_is_given_up),
		SCENE(fsck_names_a_server_that_is_given_up_meanwhile),
		SCENE(a_copy_on_write_that_changes_its_source_outlives_no_write),
		SCENE(a_layout_that_was_never_written_does_not_lengthen_the_file_later),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
