/* What snapshots, clones and versions promise about shared data. */
#include "mds/core/tables.h"
#include "tests/sim/cluster/scene.h"

static void only_the_segment_that_is_written_is_copied(void)
{
	name_put("file", 0, "first");
	name_put("file", MIB, "second");
	take_snapshot("s");
	struct outcome opened = { 0 };
	MUST(alice, &opened, client_open, alice->client, &alice->root, "file",
	     CLIENT_OPEN_READ | CLIENT_OPEN_WRITE | CLIENT_OPEN_LAYOUT, 0);
	struct open_file file = { alice, opened.file, opened.handle };
	assert_int_equal(blobs_at_rest(), 2);
	file_put(file, MIB, "SEC");
	file_close(file);
	assert_int_equal(blobs_at_rest(), 3);
	assert_path_holds("data/file", MIB, "SECond");
	assert_path_holds("data/.snapshot/s/file", MIB, "second");
	API_MUST(NULL, "DELETE " SNAPSHOTS "/s");
	assert_int_equal(blobs_at_rest(), 2);
}

static void a_writer_reads_back_what_it_wrote_over_a_segment_that_it_had_read(void)
{
	name_put("file", 0, "older");
	take_snapshot("s");
	struct open_file writer = file_open(alice, "file"), reader = path_open(bob, "data/file", 0);
	assert_file_holds(writer, 0, slice_of_text("older"));
	assert_file_holds(reader, 0, slice_of_text("older"));
	file_put(writer, 0, "newer");
	assert_file_holds(writer, 0, slice_of_text("newer"));
	assert_file_holds(reader, 0, slice_of_text("newer"));
	file_close(writer);
	file_close(reader);
}

static void a_client_that_ignores_the_recall_cannot_write_into_a_snapshot(void)
{
	client_ignore_recalls(alice->client, true);
	struct open_file file = file_open(alice, "file");
	file_put(file, 0, "synced");
	take_snapshot("s");
	file_put(file, 0, "SYNCED, and more");
	file_close(file);
	assert_path_holds("data/.snapshot/s/file", 0, "synced");
	assert_path_holds("data/file", 0, "SYNCED, and more");
}

static void a_snapshot_waits_less_for_a_deaf_writer_than_a_recall_does(void)
{
	client_ignore_recalls(alice->client, true);
	struct open_file file = file_open(alice, "file");
	file_put(file, 0, "synced");
	uint64_t began_ms = now_ms();
	take_snapshot("s");
	assert_true(now_ms() - began_ms < RECALL_MS);
	file_close(file);
}

static void each_of_a_clients_many_layouts_is_recalled_in_turn(void)
{
	struct open_file files[20];
	for (size_t i = 0; i < ARRAY_LEN(files); i++) {
		files[i] = file_open(alice, (char[]){ (char)('a' + i), '\0' });
		file_put(files[i], 0, "synced");
	}
	take_snapshot("s");
	assert_int_equal(user_stats(alice)->recalls, ARRAY_LEN(files));
	for (size_t i = 0; i < ARRAY_LEN(files); i++)
		file_close(files[i]);
}

static void a_change_of_length_leaves_the_snapshot_alone(void)
{
	name_put("cut", 0, "head and tail");
	name_put("grown", 0, "short");
	take_snapshot("s");
	struct open_file file = file_open(alice, "cut");
	file_truncate(file, 4);
	file_close(file);
	name_put("grown", 2 * MIB, "far");
	assert_path_holds("data/cut", 0, "head");
	assert_path_holds("data/.snapshot/s/cut", 0, "head and tail");
	assert_path_holds("data/.snapshot/s/grown", 0, "short");
}

static void a_rollback_takes_layouts_away_and_makes_newer_files_stale(void)
{
	name_put("file", 0, "older");
	take_snapshot("s");
	client_ignore_recalls(alice->client, true);
	struct open_file file = file_open(alice, "file"), newer = file_open(bob, "newer");
	file_put(file, 0, "newer");
	assert_int_equal(API(NULL, "POST " SNAPSHOTS "/s/rollback"), 409);
	API_MUST(NULL, "POST " SNAPSHOTS "/s/rollback {'force':true}");
	assert_file_holds(file, 0, slice_of_text("older"));
	file_close(file);
	struct outcome outcome = { 0 };
	assert_int_equal(CALL(bob, &outcome, client_close, newer.file), PT_ERR_STALE);
}

static void a_clone_outlives_its_origin_and_then_writes_in_place(void)
{
	name_put("file", 0, "origin");
	take_snapshot("s");
	API_MUST(NULL, "POST " SNAPSHOTS "/s/clone {'name':'twin'}");
	API_MUST(NULL, "DELETE /v1/volumes/data?recursive=true");
	API_MUST(NULL, "POST /v1/volumes/twin/split");
	assert_int_equal(blobs_at_rest(), 1);
	data_servers_hold(OP_BIT(ENGINE_COPY) | OP_BIT(ENGINE_TRUNCATE));
	struct open_file file = path_open(alice, "twin/file", CLIENT_OPEN_WRITE);
	file_put(file, 0, "O");
	file_close(file);
	data_servers_hold(0);
	assert_path_holds("twin/file", 0, "Origin");
	API_MUST(NULL, "DELETE /v1/volumes/twin");
	assert_int_equal(blobs_at_rest(), 0);
}

static void a_file_clone_is_cut_off_from_a_source_that_is_being_written(void)
{
	struct user *user = user_new((struct client_options){ .minor_version = 2 });
	client_ignore_recalls(alice->client, true);
	struct open_file writer = file_open(alice, "source");
	file_put(writer, MIB, "synced");
	struct open_file source = file_open(user, "source"), target = file_open(user, "target");
	struct outcome outcome = { 0 };
	MUST(user, &outcome, client_clone, source.file, target.file, 0, 0);
	assert_int_equal(CALL(user, &outcome, client_clone, source.file, target.file, 1, 2),
			 PT_ERR_INVALID);
	API_MUST(NULL, "POST /v1/clone {'from':'/data/source','to':'/data/third'}");
	assert_int_equal(audit_count_rows(TABLE_BLOB), 1);
	file_put(writer, MIB, "SYNCED");
	file_close(writer);
	file_close(source);
	file_close(target);
	assert_path_holds("data/target", MIB, "synced");
	assert_path_holds("data/third", MIB, "synced");
	assert_path_holds("data/source", MIB, "SYNCED");
}

static void a_restored_tree_replaces_the_one_that_is_there(void)
{
	struct outcome dir = { 0 }, outcome = { 0 };
	MUST(alice, &dir, client_mkdir, alice->client, &alice->root, "dir", 0755);
	MUST(alice, &outcome, client_mkdir, alice->client, &dir.handle, "sub", 0755);
	name_put("file", 0, "older");
	struct client_handle file = name_find(alice, "file");
	MUST(alice, &outcome, client_link, alice->client, &file, &dir.handle, "one");
	MUST(alice, &outcome, client_link, alice->client, &file, &dir.handle, "two");
	take_snapshot("s");
	name_put("file", 0, "newer");
	API_MUST(NULL, "POST " SNAPSHOTS "/s/restore {'path':'dir','replace':true}");
	assert_path_holds("data/dir/one", 0, "older");
	MUST(bob, &outcome, client_lookup, bob->client, NULL, "data/dir/two");
	assert_int_equal(outcome.attrs.links, 2);
	audit_await_rest();
	MUST(bob, &outcome, client_lookup, bob->client, NULL, "data/file");
	assert_int_equal(outcome.attrs.links, 1);
}

static void a_directory_that_moves_keeps_the_links_of_its_subdirectories(void)
{
	struct outcome dir = { 0 }, outcome = { 0 };
	MUST(alice, &dir, client_mkdir, alice->client, &alice->root, "dir", 0755);
	MUST(alice, &outcome, client_mkdir, alice->client, &dir.handle, "sub", 0755);
	MUST(alice, &outcome, client_rename, alice->client, &alice->root, "dir", &alice->root,
	     "moved");
	MUST(alice, &outcome, client_getattr, alice->client, &dir.handle);
	assert_int_equal(outcome.attrs.links, 3);
}

static void versions_are_kept_up_to_their_count(void)
{
	API_MUST(NULL, "PATCH /v1/volumes/data {'keep_versions':2}");
	name_put("file", 0, "1");
	assert_int_equal(blobs_at_rest(), 1);
	name_put("file", 0, "2");
	assert_int_equal(blobs_at_rest(), 2);
	name_put("file", 0, "3");
	name_put("file", 0, "4");
	assert_int_equal(blobs_at_rest(), 3);
	name_remove(alice, "file");
	assert_int_equal(blobs_at_rest(), 2);
}

static void a_file_that_was_being_written_keeps_versions_in_a_clone(void)
{
	API_MUST(NULL, "PATCH /v1/volumes/data {'keep_versions':2}");
	struct open_file file = file_open(alice, "file");
	file_put(file, 0, "older");
	take_snapshot("s");
	file_close(file);
	API_MUST(NULL, "POST " SNAPSHOTS "/s/clone {'name':'twin'}");
	API_MUST(NULL, "DELETE /v1/volumes/data?recursive=true");
	API_MUST(NULL, "POST /v1/volumes/twin/split");
	file = path_open(alice, "twin/file", CLIENT_OPEN_WRITE);
	file_put(file, 0, "newer");
	file_close(file);
	assert_int_equal(blobs_at_rest(), 2);
}

static void versions_expire_by_age_over_a_failover(void)
{
	API_MUST(NULL, "PATCH /v1/volumes/data {'keep_versions':2,'keep_versions_ms':10000}");
	name_put("file", 0, "1");
	name_remove(alice, "file");
	fail_over();
	assert_int_equal(blobs_at_rest(), 1);
	sleep_ms(10000);
	assert_int_equal(blobs_at_rest(), 0);
}

static void a_schedule_goes_on_over_failovers_and_deletes_only_its_own(void)
{
	take_snapshot("often-by-hand");
	API_MUST(NULL, "POST /v1/volumes/data/schedules {'name':'often','every_ms':1000,'keep':2}");
	for (int round = 0; round < 5; round++) {
		name_put("file", 0, (const char[]){ (char)('0' + round), 0 });
		fail_over();
		sleep_ms(2500);
	}
	API_MUST(NULL, "DELETE /v1/volumes/data/schedules/often");
	assert_int_equal(blobs_at_rest(), 1);
	json_t *page;
	API_MUST(&page, "GET " SNAPSHOTS);
	const json_t *items = json_object_get(page, "items");
	assert_int_equal(json_array_size(items), 3);
	assert_string_equal(text_in(json_array_get(items, 0), "name"), "often-by-hand");
	char path[128];
	text_format(path, sizeof(path), "data/.snapshot/%s/file",
		    text_in(json_array_get(items, 1), "name"));
	assert_path_holds(path, 0, "4");
	json_decref(page);
}

static void a_copy_on_write_without_room_fails_and_changes_nothing(void)
{
	name_put("file", 0, "older");
	take_snapshot("s");
	struct open_file file = file_open(alice, "file");
	struct outcome outcome = { 0 };
	for (size_t i = 0; i < DATA_SERVERS; i++)
		cluster.data_servers[i].full = true;
	assert_int_equal(CALL(alice, &outcome, client_write, file.file, 0, slice_of_text("newer")),
			 PT_ERR_NO_SPACE);
	CALL(alice, &outcome, client_close, file.file);
	assert_path_holds("data/file", 0, "older");
	assert_int_equal(blobs_at_rest(), 1);
}

static void a_writer_that_a_rollback_overtakes_cannot_write_into_the_result(void)
{
	struct user *writers[] = { alice, user_new((struct client_options){ .no_layouts = true }) };
	name_put("file", 0, "older");
	take_snapshot("s");
	for (size_t i = 0; i < ARRAY_LEN(writers); i++) {
		struct open_file file = file_open(writers[i], "file");
		struct outcome outcome = { 0 };
		file_put(file, 0, "newer");
		API_MUST(NULL, "POST " SNAPSHOTS "/s/rollback {'force':true}");
		pt_err err = CALL(file.user, &outcome, client_write, file.file, 5,
				  slice_of_text(" and more"));
		pt_err closed = CALL(file.user, &outcome, client_close, file.file);
		assert_int_equal(err ? err : closed, PT_ERR_STALE);
		assert_path_holds("data/file", 0, "older");
	}
	name_put("file", 0, "again");
	assert_path_holds("data/file", 0, "again");
}

#define DEEP 3000

/* Makes "d/d/.." in the root. `levels[0]` is the root. */
static struct client_handle *dig(void)
{
	struct client_handle *levels = mem_resize(NULL, DEEP + 1, sizeof(*levels));
	levels[0] = alice->root;
	for (size_t i = 0; i < DEEP; i++) {
		struct outcome made = { 0 };
		MUST(alice, &made, client_mkdir, alice->client, &levels[i], "d", 0755);
		levels[i + 1] = made.handle;
	}
	return levels;
}

static void put_in(const struct client_handle *directory, const char *name)
{
	struct outcome opened = { 0 };
	MUST(alice, &opened, client_open, alice->client, directory, name,
	     CLIENT_OPEN_WRITE | CLIENT_OPEN_CREATE, 0644);
	struct open_file file = { alice, opened.file, opened.handle };
	file_put(file, 0, "bytes");
	file_close(file);
}

static void a_diff_gives_the_end_of_a_very_deep_path(void)
{
	struct client_handle *levels = dig();
	take_snapshot("s");
	put_in(&levels[DEEP], "file");
	free(levels);
	json_t *first, *page;
	API_MUST(&first, "GET /v1/volumes/data/diff?old=s");
	API_MUST(&page, "GET /v1/volumes/data/diff?old=s&from=%s", text_in(first, "next"));
	json_decref(first);
	const json_t *items = json_object_get(page, "items");
	assert_int_equal(json_array_size(items), 1);
	const char *path = text_in(json_array_get(items, 0), "path");
	assert_memory_equal(path, ".../d/d/", strlen(".../d/d/"));
	assert_string_equal(strrchr(path, '/'), "/file");
	json_decref(page);
}

static void versions_in_a_very_deep_tree_are_purged_by_path(void)
{
	API_MUST(NULL, "PATCH /v1/volumes/data {'keep_versions':1}");
	struct client_handle *levels = dig();
	put_in(&levels[DEEP], "file");
	DO(alice, client_remove, alice->client, &levels[DEEP], "file");
	free(levels);
	DO(alice, client_mkdir, alice->client, &alice->root, "other", 0755);
	name_put("outside", 0, "bytes");
	name_remove(alice, "outside");
	API_MUST(NULL, "DELETE /v1/versions?path=/data/other");
	assert_int_equal(blobs_at_rest(), 2);
	API_MUST(NULL, "DELETE /v1/versions?path=/data/d");
	assert_int_equal(blobs_at_rest(), 1);
}

static void a_very_deep_removed_tree_is_pushed_out_by_the_next(void)
{
	API_MUST(NULL, "PATCH /v1/volumes/data {'keep_versions':1}");
	struct client_handle *levels = dig();
	for (size_t i = DEEP; i > 0; i--) {
		if (i % 1000 == 0) {
			put_in(&levels[i], "file");
			DO(alice, client_remove, alice->client, &levels[i], "file");
		}
		DO(alice, client_remove, alice->client, &levels[i - 1], "d");
	}
	free(levels);
	assert_int_equal(blobs_at_rest(), DEEP / 1000);
	struct outcome next = { 0 };
	MUST(alice, &next, client_mkdir, alice->client, &alice->root, "d", 0755);
	put_in(&next.handle, "file");
	DO(alice, client_remove, alice->client, &next.handle, "file");
	name_remove(alice, "d");
	fail_over();
	assert_int_equal(blobs_at_rest(), 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SCENE(only_the_segment_that_is_written_is_copied),
		SCENE(a_writer_reads_back_what_it_wrote_over_a_segment_that_it_had_read),
		SCENE(a_client_that_ignores_the_recall_cannot_write_into_a_snapshot),
		SCENE(a_snapshot_waits_less_for_a_deaf_writer_than_a_recall_does),
		SCENE(each_of_a_clients_many_layouts_is_recalled_in_turn),
		SCENE(a_change_of_length_leaves_the_snapshot_alone),
		SCENE(a_rollback_takes_layouts_away_and_makes_newer_files_stale),
		SCENE(a_clone_outlives_its_origin_and_then_writes_in_place),
		SCENE(a_file_clone_is_cut_off_from_a_source_that_is_being_written),
		SCENE(a_restored_tree_replaces_the_one_that_is_there),
		SCENE(a_directory_that_moves_keeps_the_links_of_its_subdirectories),
		SCENE(versions_are_kept_up_to_their_count),
		SCENE(a_file_that_was_being_written_keeps_versions_in_a_clone),
		SCENE(versions_expire_by_age_over_a_failover),
		SCENE(a_schedule_goes_on_over_failovers_and_deletes_only_its_own),
		SCENE(a_copy_on_write_without_room_fails_and_changes_nothing),
		SCENE(a_writer_that_a_rollback_overtakes_cannot_write_into_the_result),
		SCENE(a_diff_gives_the_end_of_a_very_deep_path),
		SCENE(versions_in_a_very_deep_tree_are_purged_by_path),
		SCENE(a_very_deep_removed_tree_is_pushed_out_by_the_next),
	};
	if (getenv("PONTOON_SIM_SCENE"))
		cmocka_set_test_filter(getenv("PONTOON_SIM_SCENE"));
	return cmocka_run_group_tests(tests, NULL, NULL);
}
