/* Imports, from a filer that fails the run if anything could change it. */
#include "mds/core/tables.h"
#include "mds/fs/inode.h"
#include "rpc/nfs3.h"
#include "tests/sim/cluster/filer.h"
#include "tests/sim/cluster/placing.h"
#include "tests/sim/cluster/scene.h"
#include "tests/sim/cluster/store.h"

#define SEEN VOLUME_NAME "/in/top" /* By a client. */
#define TOP "/" SEEN
#define LONG_BYTES (2 * MIB + 100)
#define START_IMPORT "POST /v1/imports {'source':'" FILER_URL "','path':'" TOP "'}"

enum { A, B, C, D, E };

static struct filer_node *const top = filer.nodes;

static void begin(void)
{
	filer_start();
	DO(alice, client_mkdir, alice->client, &alice->root, "in", 0755);
}

/* Leaves the cluster as the audit expects it. */
static void end(void)
{
	API_MUST(NULL, "DELETE /v1/volumes/" VOLUME_NAME "?recursive=true");
	filer_unlist();
	filer_stop();
	assert_int_equal(audit_count_rows(TABLE_IMPORT_QUEUE) + audit_count_rows(TABLE_IMPORT_LINK),
			 0);
}

struct counts {
	uint64_t added, changed, removed, kept, problems;
};

static void import_expecting(struct counts expected)
{
	json_t *import = filer_import(TOP);
	assert_string_equal(text_in(import, "state"), "done");
	assert_int_equal(number_in(import, "problems"), expected.problems);
	assert_int_equal(number_in(import, "added"), expected.added);
	assert_int_equal(number_in(import, "changed"), expected.changed);
	assert_int_equal(number_in(import, "removed"), expected.removed);
	assert_int_equal(number_in(import, "kept"), expected.kept);
	json_decref(import);
}

static size_t compare(void)
{
	return filer_compare(bob, SEEN, filer.nodes);
}

static struct client_handle find(const char *path)
{
	return name_find(alice, path);
}

static pt_err try_reading(struct user *user, const char *path)
{
	struct open_file file = path_open(user, path, 0);
	struct outcome read = { 0 };
	pt_err err = CALL(user, &read, client_read, file.file, 0, 8);
	file_close(file);
	return err;
}

static void put_at(const char *path, uint64_t offset, const char *text)
{
	struct open_file file = path_open(alice, path, CLIENT_OPEN_WRITE);
	file_put(file, offset, text);
	file_close(file);
}

static bool is_foreign(const char *path, uint64_t offset)
{
	struct blob blob = blob_at(path, offset);
	return blob_has_foreign_copy(&blob);
}

static void a_failover_at_any_moment_loses_and_repeats_nothing(void)
{
	begin();
	filer_change_at_random(120);
	json_t *import;
	API_MUST(&import, START_IMPORT);
	uint64_t id = number_in(import, "id"), failovers = 0;
	for (; strcmp(text_in(import, "state"), "running") == 0; failovers++) {
		sleep_ms(random_below(12));
		fail_over();
		json_decref(import);
		API_MUST(&import, "GET /v1/imports/%" PRIu64, id);
	}
	assert_true(failovers > 3);
	size_t names = compare();
	assert_int_equal(number_in(import, "files") + number_in(import, "directories"), names);
	assert_int_equal(number_in(import, "added"), names - 1);
	json_decref(import);
	assert_true(filer.bytes_read_by_clients > 0);
	assert_int_equal(user_stats(bob)->mds_bytes_read, 0);
	import_expecting((struct counts){ 0 });
	end();
}

static void the_first_write_copies_one_segment_and_nothing_else_moves(void)
{
	begin();
	filer_make(top, A, NF4REG, LONG_BYTES);
	import_expecting((struct counts){ .added = 1 });
	API_MUST(NULL, "POST /v1/protection");
	API_MUST(NULL, "POST /v1/scrub {'repair':true}");
	sleep_ms(15000);
	assert_true(audit_fsck(256));
	for (size_t i = 0; i < DATA_SERVERS; i++)
		assert_int_equal(usage_of(i).copies, 0);
	put_at(SEEN "/a", MIB + 5, "ours");
	assert_true(is_foreign(TOP "/a", 0) && is_foreign(TOP "/a", 2 * MIB));
	assert_false(is_foreign(TOP "/a", MIB));
	struct open_file file = path_open(alice, SEEN "/a", CLIENT_OPEN_WRITE);
	assert_file_holds(file, MIB + 4, slice_of("\0ours\0", 6));
	file_truncate(file, 100);
	file_truncate(file, 200);
	file_close(file);
	assert_false(is_foreign(TOP "/a", 0));
	end();
}

static void a_changed_source_gives_errors_and_is_never_moved_off(void)
{
	begin();
	struct filer_node *changed = filer_make(top, A, NF4REG, 100);
	struct filer_node *lost = filer_make(top, B, NF4REG, 100);
	filer_make(top, C, NF4REG, 100);
	import_expecting((struct counts){ .added = 3 });
	changed->stamp++;
	lost->destroyed = true;
	filer_unlink(top, B);
	assert_int_equal(try_reading(bob, SEEN "/a"), PT_ERR_IO);
	assert_event("source-changed");
	struct user *plain = user_new((struct client_options){ .no_layouts = true });
	assert_int_equal(try_reading(plain, SEEN "/b"), PT_ERR_IO);
	import_expecting((struct counts){ .changed = 1, .removed = 1 });
	compare();

	changed->stamp++;
	demand(TOP, "'copies':2");
	sleep_ms(10000);
	assert_false(is_foreign(TOP "/c", 0));
	struct blob blob = blob_at(TOP "/a", 0);
	assert_true(blob.copies[0].foreign && blob_ok_copies(&blob) == 1);
	changed->stamp--;
	await_objectives();
	filer_unlist();
	filer.is_silent = true;
	compare();
	end();
}

static void importing_again_spares_what_was_changed_or_moved_here(void)
{
	begin();
	struct filer_node *directory = filer_make(top, D, NF4DIR, 0);
	for (size_t name = A; name <= C; name++)
		filer_make(top, name, NF4REG, 100);
	filer_make(directory, A, NF4REG, 100);
	filer_make(filer_make(top, E, NF4DIR, 0), A, NF4REG, 100);
	import_expecting((struct counts){ .added = 7 });
	put_at(SEEN "/a", 96, "ours");
	put_at(SEEN "/b", 96, "ours");
	demand(TOP "/c", "'copies':2");
	struct client_handle here = find("in/top");
	DO(alice, client_rename, alice->client, &here, "d", &here, "renamed");
	DO(alice, client_mkdir, alice->client, &here, "own", 0755);
	await_objectives();

	filer_make(top, A, NF4REG, 200);
	for (size_t name = B; name <= E; name++)
		filer_unlink(top, name);
	import_expecting((struct counts){ .removed = 2, .kept = 1, .problems = 1 });
	assert_path_holds(SEEN "/a", 96, "ours");
	assert_path_holds(SEEN "/b", 96, "ours");
	assert_true(find("in/top/c").len && find("in/top/renamed/a").len && find("in/top/own").len);
	assert_false(find("in/top/e").len);
	end();
}

static void what_cannot_be_read_is_listed_and_removes_nothing(void)
{
	begin();
	struct filer_node *directory = filer_make(top, A, NF4DIR, 0);
	struct filer_node *secret = filer_make(top, B, NF4REG, 100);
	filer_make(directory, A, NF4REG, 100);
	*secret = (struct filer_node){ NF4REG, 0600, 0, 1, 100, 1, .denied = true };
	import_expecting((struct counts){ .added = 2, .problems = 1 });
	assert_false(find("in/top/b").len);
	directory->denied = true;
	secret->denied = false;
	import_expecting((struct counts){ .added = 1, .problems = 1 });
	compare();
	end();
}

static void a_client_that_the_source_refuses_reads_through_the_leader(void)
{
	begin();
	filer_make(top, A, NF4REG, 100);
	import_expecting((struct counts){ .added = 1 });
	filer.refuses_clients = true;
	compare();
	assert_true(user_stats(bob)->mds_bytes_read > 0);
	end();
}

static void a_cached_copy_outlives_a_source_that_is_given_up(void)
{
	begin();
	filer_make(top, A, NF4REG, 100);
	filer_make(top, B, NF4REG, 100);
	import_expecting((struct counts){ .added = 2 });
	set_label(0, "rack", "near");
	API_MUST(NULL, "POST /v1/prefetch {'path':'" TOP "/a','on':'rack=near'}");
	sleep_ms(3000);
	struct blob blob = blob_at(TOP "/a", 0);
	assert_true(blob.copies[0].foreign && blob_ok_copies(&blob) == 2);
	filer.is_silent = true;
	sleep_ms(5000);
	assert_int_equal(try_reading(bob, SEEN "/a"), PT_OK);
	API_MUST(NULL, "DELETE /v1/data-servers/source1?lost=true");
	assert_int_equal(try_reading(bob, SEEN "/b"), PT_ERR_IO);
	struct client_handle here = find("in/top");
	DO(alice, client_remove, alice->client, &here, "b");
	await_objectives();
	blob = blob_at(TOP "/a", 0);
	assert_true(!blob_has_foreign_copy(&blob) && blob_ok_copies(&blob) == 2);
	assert_int_equal(try_reading(bob, SEEN "/a"), PT_OK);
	end();
}

static void a_clones_cached_copy_is_mirrored_once_its_source_changes(void)
{
	begin();
	struct filer_node *file = filer_make(top, A, NF4REG, 100);
	import_expecting((struct counts){ .added = 1 });
	take_snapshot("s");
	API_MUST(NULL, "POST /v1/volumes/" VOLUME_NAME "/snapshots/s/clone {'name':'b'}");
	API_MUST(NULL, "DELETE /v1/volumes/" VOLUME_NAME "?recursive=true");
	set_label(0, "rack", "near");
	API_MUST(NULL, "POST /v1/prefetch {'path':'/b/in/top/a','on':'rack=near'}");
	sleep_ms(3000);
	file->stamp++;
	assert_int_equal(try_reading(bob, "b/in/top/a"), PT_OK);
	sleep_ms(5000);
	await_objectives();
	struct blob blob = blob_at("/b/in/top/a", 0);
	assert_false(blob_has_foreign_copy(&blob));
	assert_int_equal(blob_ok_copies(&blob), 2);
	API_MUST(NULL, "DELETE /v1/volumes/b?recursive=true");
	filer_unlist();
	filer_stop();
}

static void idle_data_goes_from_its_source_straight_to_a_store(void)
{
	begin();
	store_add();
	filer_make(top, A, NF4REG, LONG_BYTES);
	demand("/" VOLUME_NAME, "'after':'10s:" STORE_LABEL "'");
	import_expecting((struct counts){ .added = 1 });
	sleep_ms(3000);
	assert_true(is_foreign(TOP "/a", 0));
	filer_unlist();
	filer.is_silent = true;
	for (size_t i = 0; i < DATA_SERVERS; i++)
		assert_int_equal(usage_of(i).copies, 0);
	compare();
	end();
}

static void a_huge_file_comes_whole_unless_a_limit_forbids_it(void)
{
	begin();
	filer_make(top, A, NF4REG, 3 * GIB);
	filer_make(top, B, NF4REG, FILE_MAX_BYTES + 1);
	API_MUST(NULL, "PATCH /v1/volumes/" VOLUME_NAME " {'quota_bytes':%" PRIu64 "}", GIB);
	import_expecting((struct counts){ .problems = 2 });
	API_MUST(NULL, "PATCH /v1/volumes/" VOLUME_NAME " {'quota_bytes':%" PRIu64 "}", 4 * GIB);
	filer_unlink(top, B);
	import_expecting((struct counts){ .added = 1 });
	assert_int_equal(blob_at(TOP "/a", 0).end, 2 * MIB);
	filer_make(top, A, NF4REG, 2 * GIB);
	import_expecting((struct counts){ .changed = 1 });
	compare();
	assert_true(audit_fsck(256));
	end();
}

static void data_that_is_meant_for_a_store_is_not_protected_on_its_source(void)
{
	json_t *page;
	begin();
	store_add();
	filer_make(top, A, NF4REG, 100);
	import_expecting((struct counts){ .added = 1 });
	API_MUST(&page, "GET /v1/protection");
	assert_int_equal(number_in(json_object_get(json_object_get(page, "tallies"), "on_source"),
				   "segments"),
			 1);
	json_decref(page);
	demand(TOP, "'on':'" STORE_LABEL "'");
	await_objectives();
	assert_false(is_foreign(TOP "/a", 0));
	end();
}

static void a_snapshots_reader_leaves_the_source_with_the_data(void)
{
	begin();
	struct filer_node *node = filer_make(top, A, NF4REG, 100);
	uint8_t text[FILER_TEXT_BYTES];
	store_u64(text, node->stamp);
	import_expecting((struct counts){ .added = 1 });
	take_snapshot("s");
	struct open_file file = path_open(bob, VOLUME_NAME "/.snapshot/s/in/top/a", 0);
	assert_file_holds(file, 92, slice_of(text, sizeof(text)));
	demand(TOP, "'copies':2");
	await_objectives();
	sleep_ms(2000);
	node->stamp++;
	assert_file_holds(file, 92, slice_of(text, sizeof(text)));
	file_close(file);
	end();
}

static void a_file_that_is_given_away_is_still_read_or_else_reported(void)
{
	begin();
	for (size_t name = A; name <= B; name++)
		filer_make(top, name, NF4REG, 100)->mode = 0600;
	import_expecting((struct counts){ .added = 2 });
	filer.nodes[top->entries[A]].uid = 999;
	filer.nodes[top->entries[B]].denied = true;
	struct user *plain = user_new((struct client_options){ .no_layouts = true });
	assert_int_equal(try_reading(plain, SEEN "/a"), PT_OK);
	assert_int_equal(try_reading(bob, SEEN "/a"), PT_OK);
	assert_int_equal(try_reading(plain, SEEN "/b"), PT_ERR_IO);
	assert_event("source-changed");
	filer.nodes[top->entries[B]].denied = false;
	API_MUST(NULL, "PATCH /v1/data-servers/source1 {'duty':'draining'}");
	filer_unlist();
	end();
}

static void fsck_names_a_file_with_a_bad_block_and_passes_one_that_is_offline(void)
{
	begin();
	struct filer_node *bad = filer_make(top, A, NF4REG, 100);
	struct filer_node *offline = filer_make(top, B, NF4REG, 100);
	import_expecting((struct counts){ .added = 2 });
	bad->read_error = NFS3ERR_IO;
	offline->read_error = NFS3ERR_JUKEBOX;
	struct fsck *fsck = audit_run_fsck(256);
	const struct fsck_report *report = fsck_report(fsck);
	assert_int_equal(report->totals[FSCK_UNCHECKED], 0);
	assert_int_equal(report->finding_count, 1);
	assert_non_null(strstr(report->findings[0].subject, TOP "/a"));
	assert_non_null(strstr(report->findings[0].problem, "cannot be read"));
	fsck_free(fsck);
	end();
}

static void a_new_link_does_not_put_moved_data_back_on_the_source(void)
{
	begin();
	struct filer_node *file = filer_make(top, B, NF4REG, 100);
	import_expecting((struct counts){ .added = 1 });
	demand(TOP "/b", "'copies':2");
	await_objectives();
	filer_link(top, A, file);
	import_expecting((struct counts){ .added = 1 });
	assert_false(is_foreign(TOP "/b", 0));
	end();
}

static void expect_end(uint64_t id, const char *state)
{
	json_t *import;
	sleep_ms(3000);
	API_MUST(&import, "GET /v1/imports/%" PRIu64, id);
	assert_string_equal(text_in(import, "state"), state);
	json_decref(import);
}

static uint64_t start_and_stall(void)
{
	json_t *import;
	API_MUST(&import, START_IMPORT);
	filer.is_silent = true;
	uint64_t id = number_in(import, "id");
	json_decref(import);
	sleep_ms(30000);
	expect_end(id, "running");
	return id;
}

static void an_import_waits_for_its_source_until_it_is_stopped(void)
{
	begin();
	struct client_handle parent = find("in");
	DO(alice, client_mkdir, alice->client, &parent, "top", 0755);
	take_snapshot("before");
	filer_change_at_random(60);
	uint64_t id = start_and_stall();
	API_MUST(NULL, "POST /v1/imports/%" PRIu64 "/cancel", id);
	expect_end(id, "cancelled");
	filer.is_silent = false;

	id = start_and_stall();
	API_MUST(NULL, "POST " SNAPSHOTS "/before/rollback");
	expect_end(id, "failed");
	filer.is_silent = false;

	id = start_and_stall();
	filer.is_silent = false;
	expect_end(id, "done");
	compare();
	end();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SCENE(a_failover_at_any_moment_loses_and_repeats_nothing),
		SCENE(the_first_write_copies_one_segment_and_nothing_else_moves),
		SCENE(a_changed_source_gives_errors_and_is_never_moved_off),
		SCENE(importing_again_spares_what_was_changed_or_moved_here),
		SCENE(what_cannot_be_read_is_listed_and_removes_nothing),
		SCENE(a_client_that_the_source_refuses_reads_through_the_leader),
		SCENE(a_cached_copy_outlives_a_source_that_is_given_up),
		SCENE(a_clones_cached_copy_is_mirrored_once_its_source_changes),
		SCENE(idle_data_goes_from_its_source_straight_to_a_store),
		LARGE_SCENE(a_huge_file_comes_whole_unless_a_limit_forbids_it),
		SCENE(data_that_is_meant_for_a_store_is_not_protected_on_its_source),
		SCENE(a_snapshots_reader_leaves_the_source_with_the_data),
		SCENE(a_file_that_is_given_away_is_still_read_or_else_reported),
		SCENE(fsck_names_a_file_with_a_bad_block_and_passes_one_that_is_offline),
		SCENE(a_new_link_does_not_put_moved_data_back_on_the_source),
		SCENE(an_import_waits_for_its_source_until_it_is_stopped),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
