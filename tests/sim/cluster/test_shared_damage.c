/* What holds of shared data when data servers fail, restart or fill up. */
#include "mds/core/tables.h"
#include "tests/sim/cluster/fiber.h"
#include "tests/sim/cluster/rows.h"
#include "tests/sim/cluster/scene.h"

#define REFUSED 422

static bool holds_data(const struct data_server *server)
{
	struct map position = server->files;
	for (const struct data_file *file; (file = map_next(&position));)
		if (file->stat.size)
			return true;
	return false;
}

/* Of the one segment that has been written. */
static struct data_server *server_with_copy(size_t index)
{
	for (size_t i = 0; i < DATA_SERVERS; i++)
		if (holds_data(&cluster.data_servers[i]) && index-- == 0)
			return &cluster.data_servers[i];
	cluster_fail("too few data files hold anything");
}

static void crash(struct data_server *server)
{
	data_server_crash(server, SIM_PEERS_SEE_RESET);
}

static void crash_both_copies(void)
{
	struct data_server *first = server_with_copy(0), *second = server_with_copy(1);
	crash(first);
	crash(second);
}

static void a_snapshot_that_can_fence_no_copy_is_refused_and_holds_nobody_up(void)
{
	struct open_file stuck = file_open(alice, "stuck");
	file_put(stuck, 0, "synced");
	crash_both_copies();
	json_t *problem;
	assert_int_equal(API(&problem, "POST " SNAPSHOTS " {'name':'s'}"), REFUSED);
	assert_non_null(strstr(text_in(problem, "detail"), "/data/stuck"));
	json_decref(problem);
	assert_int_equal(audit_count_rows(TABLE_SNAPSHOT), 0);

	struct open_file other = file_open(bob, "other");
	file_put(other, 0, "goes on");
	file_close(other);
	cluster_heal();
	file_put(stuck, 6, " and more");
	file_close(stuck);
	take_snapshot("s");
	assert_path_holds("data/.snapshot/s/stuck", 0, "synced and more");
}

static void a_snapshot_whose_fences_hang_gives_up(void)
{
	struct open_file stuck = file_open(alice, "stuck");
	file_put(stuck, 0, "synced");
	for (size_t i = 0; i < DATA_SERVERS; i++)
		cluster.data_servers[i].ops_to_hold = OP_BIT(ENGINE_FENCE);
	assert_int_equal(API(NULL, "POST " SNAPSHOTS " {'name':'s'}"), REFUSED);
	struct open_file other = file_open(bob, "other");
	file_put(other, 0, "goes on");
	cluster_heal();
	file_close(other);
	file_close(stuck);
	assert_path_holds("data/stuck", 0, "synced");
}

/* The server that is down misses the fence, and so takes a write that is not in the snapshot. */
static void a_copy_left_stale_by_a_snapshot_is_never_read_and_is_mended(void)
{
	client_ignore_recalls(alice->client, true);
	struct open_file file = file_open(alice, "file");
	file_put(file, 0, "synced");
	struct data_server *absent = server_with_copy(0), *present = server_with_copy(1);
	crash(absent);
	take_snapshot("s");
	struct map position = absent->files;
	for (struct data_file *copy; (copy = map_next(&position));)
		if (copy->stat.size)
			data_file_write(copy, 0, slice_of_text("TOO LATE"));
	absent->ops_to_hold = OP_BIT(ENGINE_FENCE) | OP_BIT(ENGINE_READ);
	data_server_restart(absent);
	await_held_call();
	absent->ops_to_hold = OP_BIT(ENGINE_FENCE);
	struct user *relayed = user_new((struct client_options){ .no_layouts = true });
	struct open_file readers[] = { path_open(bob, "data/.snapshot/s/file", 0),
				       path_open(relayed, "data/.snapshot/s/file", 0) };
	for (size_t i = 0; i < ARRAY_LEN(readers); i++)
		assert_file_holds(readers[i], 0, slice_of_text("synced"));

	cluster_heal();
	audit_await_rest();
	crash(present);
	for (size_t i = 0; i < ARRAY_LEN(readers); i++) {
		assert_file_holds(readers[i], 0, slice_of_text("synced"));
		file_close(readers[i]);
	}
	cluster_heal();
	file_close(file);
}

static struct data_server *server_that_is_read(struct open_file file, const char *text)
{
	for (size_t i = 0; i < DATA_SERVERS; i++)
		cluster.data_servers[i].calls_run = 0;
	assert_file_holds(file, 0, slice_of_text(text));
	struct data_server *server = cluster.data_servers;
	while (!server->calls_run)
		server++;
	return server;
}

static void a_reader_of_a_clone_loses_a_stale_copy_before_the_clone_is_written(void)
{
	name_put("source", 0, "older");
	API_MUST(NULL, "POST /v1/clone {'from':'/data/source','to':'/data/clone'}");
	audit_await_rest();
	struct open_file reader = path_open(bob, "data/clone", 0);
	struct data_server *server = server_that_is_read(reader, "older");
	struct user *doomed = user_new((struct client_options){ 0 });
	assert_file_holds(path_open(doomed, "data/source", 0), 0, slice_of_text("older"));
	for (size_t i = 0; i < cluster.shape.node_count; i++)
		sim_net_cut(cluster.nodes[i].host, server->host);
	user_vanish(doomed);
	sleep_ms(2 * LEASE_MS);
	name_remove(alice, "source");

	name_put("clone", 0, "newer");
	assert_file_holds(reader, 0, slice_of_text("newer"));
	file_close(reader);
}

static void release_fences_later(void *arg UNUSED)
{
	sleep_ms(RECALL_MS + CALL_TIMEOUT_MS / 2);
	data_servers_hold(0);
	data_servers_release();
}

static struct open_file read_and_ignore_recalls(const char *path, const char *text)
{
	audit_await_rest();
	client_ignore_recalls(bob->client, true);
	struct open_file reader = path_open(bob, path, 0);
	assert_file_holds(reader, 0, slice_of_text(text));
	data_servers_hold(OP_BIT(ENGINE_FENCE));
	fiber_spawn(release_fences_later, NULL);
	return reader;
}

static void a_rollback_waits_until_a_reader_is_fenced(void)
{
	name_put("file", 0, "older");
	take_snapshot("s");
	name_put("file", 0, "newer");
	struct open_file reader = read_and_ignore_recalls("data/file", "newer");
	API_MUST(NULL, "POST " SNAPSHOTS "/s/rollback");
	assert_file_holds(reader, 0, slice_of_text("older"));
	file_close(reader);
}

static void cutting_a_clone_waits_until_its_reader_is_fenced(void)
{
	name_put("source", 0, "older");
	API_MUST(NULL, "POST /v1/clone {'from':'/data/source','to':'/data/clone'}");
	struct open_file reader = read_and_ignore_recalls("data/clone", "older");
	struct open_file writer = file_open(alice, "clone");
	file_truncate(writer, 0);
	file_put(writer, 0, "newer");
	assert_file_holds(reader, 0, slice_of_text("newer"));
	file_close(reader);
	file_close(writer);
}

static void a_rollback_goes_on_without_a_fence_that_no_server_answers(void)
{
	name_put("file", 0, "older");
	take_snapshot("s");
	struct open_file reader = read_and_ignore_recalls("data/file", "older");
	for (size_t i = 0; i < DATA_SERVERS; i++)
		crash(&cluster.data_servers[i]);
	API_MUST(NULL, "POST " SNAPSHOTS "/s/rollback");
	file_size(reader);
	assert_int_not_equal(user_stats(bob)->layouts_revoked, 0);
	cluster_heal();
	file_close(reader);
}

static void an_event_tells_of_a_copy_that_takes_over_uncompared(void)
{
	client_ignore_recalls(alice->client, true);
	struct open_file file = file_open(alice, "file");
	file_put(file, 0, "synced");
	take_snapshot("s");
	file_close(file);
	for (size_t i = 0; i < 2 && !cluster.takeovers; i++) {
		data_servers_hold(OP_BIT(ENGINE_WRITE));
		crash(server_with_copy(i));
		assert_path_holds("data/.snapshot/s/file", 0, "synced");
		cluster_heal();
	}
	assert_event("copy-promoted");
}

static struct {
	pt_err err;
	bool done;
} writer;

static void overwrite(void *arg UNUSED)
{
	struct outcome outcome = { 0 };
	struct open_file file = file_open(alice, "file");
	writer.err = CALL(alice, &outcome, client_write, file.file, 0, slice_of_text("NEW"));
	pt_err closed = CALL(alice, &outcome, client_close, file.file);
	writer.err = writer.err ? writer.err : closed;
	writer.done = true;
}

/* Returns with a copy-on-write stopped at its first call of that kind, on the server returned. */
static struct data_server *interrupt_copy_at(enum engine_op op)
{
	for (size_t i = 0; i < DATA_SERVERS; i++)
		cluster.data_servers[i].copies_locally = op == ENGINE_COPY;
	name_put("file", 0, "older text");
	take_snapshot("s");
	audit_await_rest();
	data_servers_hold(OP_BIT(op));
	writer.done = false;
	fiber_spawn(overwrite, NULL);
	await_held_call();
	struct data_server *server = cluster.data_servers;
	while (!server->calls_held)
		server++;
	data_servers_hold(0);
	return server;
}

static void expect_write(pt_err err)
{
	wait_for(&writer.done);
	assert_int_equal(writer.err, err);
	assert_path_holds("data/file", 0, err ? "older text" : "NEWer text");
	assert_path_holds("data/.snapshot/s/file", 0, "older text");
	cluster_heal();
	assert_int_equal(blobs_at_rest(), err ? 1 : 2);
}

static void a_copy_on_write_goes_on_when_its_source_fails(void)
{
	crash(interrupt_copy_at(ENGINE_READ));
	expect_write(PT_OK);
}

static void a_copy_on_write_goes_on_when_its_target_fails(void)
{
	crash(interrupt_copy_at(ENGINE_WRITE));
	expect_write(PT_OK);
}

static void a_copy_on_write_goes_on_when_the_server_that_copies_fails(void)
{
	crash(interrupt_copy_at(ENGINE_COPY));
	expect_write(PT_OK);
}

/* As if it had restarted between two calls, unnoticed but for its verifier. */
static void a_copy_on_write_starts_again_when_its_target_has_lost_unsynced_bytes(void)
{
	struct data_server *server = interrupt_copy_at(ENGINE_COMMIT);
	struct map position = server->files;
	for (struct data_file *file; (file = map_next(&position));)
		if (file->unsynced)
			data_file_write(file, 0, slice_of("\0\0\0\0\0\0\0\0\0\0", 10));
	server->verifier++;
	data_servers_release();
	expect_write(PT_OK);
}

static void a_copy_on_write_waits_for_all_servers_to_restart(void)
{
	interrupt_copy_at(ENGINE_COMMIT);
	for (size_t i = 0; i < DATA_SERVERS; i++)
		crash(&cluster.data_servers[i]);
	sleep_ms(3000);
	cluster_heal();
	expect_write(PT_OK);
}

static void a_copy_on_write_whose_servers_fill_up_fails_and_leaves_nothing(void)
{
	interrupt_copy_at(ENGINE_WRITE);
	for (size_t i = 0; i < DATA_SERVERS; i++)
		cluster.data_servers[i].full = true;
	data_servers_release();
	expect_write(PT_ERR_NO_SPACE);
	sleep_ms(1000);
	name_put("file", 0, "NEW");
	assert_path_holds("data/file", 0, "NEWer text");
}

static void a_copy_on_write_that_finds_its_target_full_takes_another(void)
{
	interrupt_copy_at(ENGINE_WRITE)->full = true;
	data_servers_release();
	expect_write(PT_OK);
}

static void a_copy_on_write_ends_when_its_volume_is_deleted(void)
{
	interrupt_copy_at(ENGINE_WRITE);
	API_MUST(NULL, "DELETE /v1/volumes/data?recursive=true");
	data_servers_release();
	wait_for(&writer.done);
	assert_int_equal(writer.err, PT_ERR_STALE);
	assert_int_equal(blobs_at_rest(), 0);
}

static void a_clone_of_a_source_that_cannot_be_fenced_fails(void)
{
	struct user *user = user_new((struct client_options){ .minor_version = 2 });
	struct open_file source = file_open(user, "source"), target = file_open(user, "target");
	struct open_file stuck = file_open(alice, "source");
	file_put(stuck, 0, "synced");
	crash_both_copies();
	struct outcome cloned = { 0 };
	call_begin(user, &cloned);
	client_clone(source.file, target.file, 0, 0, call_done, &cloned);
	sleep_ms(20000);
	assert_true(cloned.done);
	assert_int_equal(call_await(user, &cloned), PT_ERR_IO);
	cluster_heal();
	sleep_ms(2000);
	DO(user, client_clone, source.file, target.file, 0, 0);
	file_close(stuck);
	file_close(source);
	file_close(target);
	assert_path_holds("data/target", 0, "synced");
}

static void a_version_outlasts_an_outage_and_no_job_waits_for_it(void)
{
	API_MUST(NULL, "PATCH /v1/volumes/data {'keep_versions':2}");
	data_servers_hold(OP_BIT(ENGINE_FENCE));
	name_put("file", 0, "older text");
	crash_both_copies();
	writer.done = false;
	fiber_spawn(overwrite, NULL);
	sleep_ms(20000);
	await_no_job(JOB_KEEP_VERSION);
	assert_false(writer.done);
	cluster_heal();
	wait_for(&writer.done);
	assert_path_holds("data/file", 0, "NEWer text");
	API_MUST(NULL, "POST /v1/versions/restore {'path':'/data/file','to':'/data/was'}");
	assert_path_holds("data/was", 0, "older text");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SCENE(a_snapshot_that_can_fence_no_copy_is_refused_and_holds_nobody_up),
		SCENE(a_snapshot_whose_fences_hang_gives_up),
		SCENE(a_copy_left_stale_by_a_snapshot_is_never_read_and_is_mended),
		SCENE(a_reader_of_a_clone_loses_a_stale_copy_before_the_clone_is_written),
		SCENE(a_rollback_waits_until_a_reader_is_fenced),
		SCENE(cutting_a_clone_waits_until_its_reader_is_fenced),
		SCENE(a_rollback_goes_on_without_a_fence_that_no_server_answers),
		SCENE(an_event_tells_of_a_copy_that_takes_over_uncompared),
		SCENE(a_copy_on_write_goes_on_when_its_source_fails),
		SCENE(a_copy_on_write_goes_on_when_its_target_fails),
		SCENE(a_copy_on_write_goes_on_when_the_server_that_copies_fails),
		SCENE(a_copy_on_write_starts_again_when_its_target_has_lost_unsynced_bytes),
		SCENE(a_copy_on_write_waits_for_all_servers_to_restart),
		SCENE(a_copy_on_write_whose_servers_fill_up_fails_and_leaves_nothing),
		SCENE(a_copy_on_write_that_finds_its_target_full_takes_another),
		SCENE(a_copy_on_write_ends_when_its_volume_is_deleted),
		SCENE(a_clone_of_a_source_that_cannot_be_fenced_fails),
		SCENE(a_version_outlasts_an_outage_and_no_job_waits_for_it),
	};
	if (getenv("PONTOON_SIM_SCENE"))
		cmocka_set_test_filter(getenv("PONTOON_SIM_SCENE"));
	return cmocka_run_group_tests(tests, NULL, NULL);
}
