/* Quotas. The audit that ends each case recounts, and so does its fsck. */
#include "mds/fs/quota.h"
#include "tests/sim/cluster/rows.h"
#include "tests/sim/cluster/scene.h"

#define VOLUME "/v1/volumes/" VOLUME_NAME
#define MANY 2000 /* Several steps of counting. */

static void set_quota(uint64_t bytes, uint64_t files)
{
	API_MUST(NULL, "PATCH " VOLUME " {'quota_bytes':%" PRIu64 ",'quota_files':%" PRIu64 "}",
		 bytes, files);
}

static void assert_uses(const char *name, uint64_t bytes, uint64_t files)
{
	json_t *volume;
	await_no_jobs();
	API_MUST(&volume, "GET /v1/volumes/%s", name);
	assert_true(json_is_false(json_object_get(volume, "counting")));
	assert_int_equal(number_in(volume, "used_bytes"), bytes);
	assert_int_equal(number_in(volume, "used_files"), files);
	json_decref(volume);
}

static pt_err try_mkdir(const char *name)
{
	struct outcome made = { 0 };
	return CALL(alice, &made, client_mkdir, alice->client, &alice->root, name, 0755);
}

static const char *numbered(size_t number)
{
	static char name[24];
	text_format(name, sizeof(name), "d%zu", number);
	return name;
}

static void a_full_volume_stays_full_over_a_failover(void)
{
	set_quota(0, 2);
	name_put("file", 0, "12345");
	assert_int_equal(try_mkdir("first"), PT_OK);
	fail_over();
	assert_int_equal(try_mkdir("second"), PT_ERR_QUOTA);
	assert_int_equal(try_mkdir("first"), PT_ERR_EXISTS);
	assert_uses(VOLUME_NAME, 5, 2);

	struct open_file held = file_open(bob, "file");
	name_remove(alice, "file");
	assert_int_equal(try_mkdir("second"), PT_ERR_QUOTA);
	file_close(held);
	assert_int_equal(try_mkdir("second"), PT_OK);
	assert_uses(VOLUME_NAME, 0, 2);
}

static void layouts_overshoot_by_at_most_a_segment_a_file(void)
{
	set_quota(MIB + 10, 0);
	struct open_file files[] = { file_open(alice, "a"), file_open(bob, "b") };
	for (size_t i = 0; i < 2; i++)
		file_put(files[i], 0, "x");
	for (size_t i = 0; i < 2; i++)
		file_put(files[i], MIB / 2 + 99, "x");
	struct outcome outcome = { 0 };
	pt_err err = CALL(alice, &outcome, client_write, files[0].file, MIB, slice_of_text("x"));
	assert_int_equal(err ? err : CALL(alice, &outcome, client_sync, files[0].file),
			 PT_ERR_QUOTA);
	CALL(alice, &outcome, client_close, files[0].file);
	file_close(files[1]);
	assert_uses(VOLUME_NAME, MIB + 200, 2);
	name_put("a", 1, "rewriting takes no room");
}

static void totals_follow_clones_and_rollbacks(void)
{
	name_put("old", 0, "123");
	take_snapshot("uncounted");
	set_quota(GIB, 100);
	name_put("new", 0, "1234");
	take_snapshot("counted");
	name_remove(alice, "old");
	assert_uses(VOLUME_NAME, 4, 1);
	API_MUST(NULL, "POST " SNAPSHOTS "/uncounted/clone {'name':'early'}");
	API_MUST(NULL, "POST " SNAPSHOTS "/counted/clone {'name':'late'}");
	API_MUST(NULL, "POST /v1/volumes/late/split");
	assert_uses("early", 3, 1);
	assert_uses("late", 7, 2);
	API_INSIST("POST " SNAPSHOTS "/uncounted/rollback {'force':true}");
	assert_uses(VOLUME_NAME, 3, 1);

	set_quota(0, 0);
	API_INSIST("POST " SNAPSHOTS "/counted/rollback {'force':true}");
	name_remove(alice, "new");
	set_quota(GIB, 0);
	assert_uses(VOLUME_NAME, 3, 1);
}

static void kept_versions_are_free_and_a_restore_needs_room(void)
{
	API_MUST(NULL, "PATCH " VOLUME " {'keep_versions':5,'quota_bytes':8}");
	name_put("file", 0, "12345");
	name_put("file", 0, "54321");
	take_snapshot("s");
	assert_int_equal(API(NULL, "POST /v1/clone {'from':'/data/file','to':'/data/copy'}"),
			 API_OBSTRUCTED);
	assert_int_equal(name_find(alice, "copy").len, 0);
	API_MUST(NULL, "POST " SNAPSHOTS "/s/restore {'path':'/file','replace':true}");
	assert_uses(VOLUME_NAME, 5, 1);
	name_remove(alice, "file");
	assert_uses(VOLUME_NAME, 0, 0);
}

static void read_snapshots_tally(struct task *task, void *tally)
{
	struct volume volume;
	struct snapshot snapshot;
	INVARIANT(volume_find(task, slice_of_text(VOLUME_NAME), &volume) &&
		  snapshot_named(task, volume.id, slice_of_text("midway"), &snapshot) &&
		  tally_get(task, snapshot.view, tally));
}

static void counting_survives_changes_a_snapshot_and_a_failover(void)
{
	struct tally midway;
	for (size_t i = 0; i < MANY; i++)
		assert_int_equal(try_mkdir(numbered(i)), PT_OK);
	set_quota(0, 1000000);
	take_snapshot("midway");
	name_remove(alice, numbered(0));
	name_remove(alice, numbered(MANY - 1));
	assert_int_equal(try_mkdir("new"), PT_OK);
	fail_over();
	leader_peek(read_snapshots_tally, &midway);
	assert_false(tally_is_complete(&midway));
	API_MUST(NULL, "POST " SNAPSHOTS "/midway/clone {'name':'twin'}");
	assert_uses(VOLUME_NAME, 0, MANY - 1);
	assert_uses("twin", 0, MANY);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SCENE(a_full_volume_stays_full_over_a_failover),
		SCENE(layouts_overshoot_by_at_most_a_segment_a_file),
		SCENE(totals_follow_clones_and_rollbacks),
		SCENE(kept_versions_are_free_and_a_restore_needs_room),
		SCENE(counting_survives_changes_a_snapshot_and_a_failover),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
