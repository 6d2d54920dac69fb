/* volumes.c: volumes live and die beside the other work. Each has one file, whose text is known at
 * every step. test_model.c goes deeper, but with one user at a time. */
#include "tests/sim/cluster/placing.h"
#include "tests/sim/cluster/workload.h"

static struct model {
	struct user *user;
	char volume[24];
	uint64_t stamp, frozen_stamp; /* In the file, and in its snapshot "first". */
	uint64_t judged;
} model;

static struct client_handle find(const char *volume, const char *rest)
{
	char path[96];
	struct outcome found = { 0 };
	text_format(path, sizeof(path), "%s/%s", volume, rest);
	MUST(model.user, &found, client_lookup, model.user->client, NULL, path);
	return found.handle;
}

static struct client_file *open_file(const char *volume, const char *directory, unsigned flags)
{
	struct client_handle parent = find(volume, directory);
	struct outcome opened = { 0 };
	MUST(model.user, &opened, client_open, model.user->client, &parent, "file", flags, 0644);
	return opened.file;
}

static void expect_stamp(const char *volume, const char *directory, uint64_t stamp)
{
	struct buf data = { 0 };
	struct outcome read = { .data = &data };
	struct client_file *file = open_file(volume, directory, CLIENT_OPEN_READ);
	MUST(model.user, &read, client_read, file, 0, KIB);
	CHECK(slice_equal(buf_slice(&data), slice_of(&stamp, sizeof(stamp))),
	      "%s/%s/file is not as it was left", volume, directory);
	DO(model.user, client_close, file);
	buf_free(&data);
	model.judged++;
}

static void rewrite(void)
{
	struct client_file *file =
		open_file(model.volume, "dir", CLIENT_OPEN_WRITE | CLIENT_OPEN_CREATE);
	model.stamp = tick();
	DO(model.user, client_write, file, 0, slice_of(&model.stamp, sizeof(model.stamp)));
	DO(model.user, client_close, file);
}

static void remove_file(void)
{
	struct client_handle directory = find(model.volume, "dir");
	DO(model.user, client_remove, model.user->client, &directory, "file");
}

static void rename_volume(void)
{
	char name[sizeof(model.volume)];
	text_format(name, sizeof(name), "side%" PRIu64, tick());
	API_MUST(NULL, "POST /v1/volumes/%s/rename {'name':'%s'}", model.volume, name);
	memcpy(model.volume, name, sizeof(name));
}

static void clone_and_split(void)
{
	API_MUST(NULL, "POST /v1/volumes/%s/snapshots/first/clone {'name':'twin'}", model.volume);
	API_MUST(NULL, "POST /v1/volumes/twin/split");
	rewrite();
	expect_stamp("twin", "dir", model.frozen_stamp);
	API_MUST(NULL, "DELETE /v1/volumes/twin");
}

static void restore_directory(void)
{
	API_INSIST("POST /v1/volumes/%s/snapshots/first/restore {'path':'/dir','replace':true}",
		   model.volume);
	model.stamp = model.frozen_stamp;
}

static void restore_version(void)
{
	json_t *versions;
	API_MUST(NULL, "PATCH /v1/volumes/%s {'keep_versions':2,'keep_versions_ms':3600000}",
		 model.volume);
	rewrite();
	remove_file();
	API_MUST(&versions, "GET /v1/versions?path=/%s/dir/file", model.volume);
	API_INSIST("POST /v1/versions/restore {'path':'/%s/dir/file','name':'%s'}", model.volume,
		   text_in(json_array_get(json_object_get(versions, "items"), 0), "name"));
	json_decref(versions);
	API_INSIST("DELETE /v1/versions?path=/%s/dir", model.volume);
	API_MUST(NULL, "PATCH /v1/volumes/%s {'keep_versions':0,'keep_versions_ms':0}",
		 model.volume);
}

/* The first directory that is kept makes room for the second, which grows too old. */
static void outlive_versions(void)
{
	struct user *user = model.user;
	struct client_handle root = find(model.volume, "");
	API_MUST(NULL, "PATCH /v1/volumes/%s {'keep_versions':1,'keep_versions_ms':1000}",
		 model.volume);
	for (size_t i = 0; i < 2; i++) {
		struct outcome made = { 0 };
		MUST(user, &made, client_mkdir, user->client, &root, "brief", 0755);
		struct client_file *file =
			open_file(model.volume, "brief", CLIENT_OPEN_WRITE | CLIENT_OPEN_CREATE);
		DO(user, client_write, file, 0, slice_of_text("brief"));
		DO(user, client_close, file);
		DO(user, client_remove, user->client, &made.handle, "file");
		DO(user, client_remove, user->client, &root, "brief");
	}
	sleep_ms(random_below(2500));
	API_MUST(NULL, "PATCH /v1/volumes/%s {'keep_versions':0,'keep_versions_ms':0}",
		 model.volume);
}

static void run_schedule(void)
{
	API_MUST(NULL, "POST /v1/volumes/%s/schedules {'name':'often','every_ms':1000,'keep':1}",
		 model.volume);
	rewrite();
	sleep_ms(random_below(2500));
	API_MUST(NULL, "DELETE /v1/volumes/%s/schedules/often", model.volume);
}

static void hold_snapshot(void)
{
	API_MUST(NULL, "PATCH /v1/volumes/%s/snapshots/first {'held':true}", model.volume);
	CHECK(API(NULL, "DELETE /v1/volumes/%s/snapshots/first", model.volume) == 409,
	      "a snapshot that is held can be deleted");
	API_MUST(NULL, "PATCH /v1/volumes/%s/snapshots/first {'held':false}", model.volume);
}

static void age_to_cold_tier(void)
{
	if (cluster.shape.copies > 1) /* The tier has one server. */
		return;
	API_MUST(NULL, "PUT /v1/objectives {'path':'/%s','after':'1s:tier=cold'}", model.volume);
	sleep_ms(random_below(3000));
	expect_stamp(model.volume, "dir", model.stamp);
	API_MUST(NULL, "DELETE /v1/objectives?path=/%s", model.volume);
}

/* On the volume that the others work in. It is too high to refuse them, and is recounted. */
static void set_or_lift_quota(void)
{
	API_MUST(NULL, "PATCH /v1/volumes/" VOLUME_NAME " {'quota_bytes':%" PRIu64 "}",
		 chance(75) ? (uint64_t)1 << 60 : 0);
}

static void fill_quota(void)
{
	struct client_handle root = find(model.volume, "");
	struct outcome made = { 0 };
	API_MUST(NULL, "PATCH /v1/volumes/%s {'quota_files':2}", model.volume);
	CHECK(CALL(model.user, &made, client_mkdir, model.user->client, &root, "over", 0755) ==
		      PT_ERR_QUOTA,
	      "a directory is made past the quota");
	API_MUST(NULL, "PATCH /v1/volumes/%s {'quota_files':%d}", model.volume,
		 chance(50) ? 1000 : 0);
}

static void change_exports(void)
{
	API_MUST(NULL, "POST /v1/volumes/" VOLUME_NAME "/exports {'network':'10.0.0.0/8'}");
	API_MUST(NULL, "DELETE /v1/volumes/" VOLUME_NAME "/exports?network=10.0.0.0/8");
}

static void begin_life(void)
{
	text_format(model.volume, sizeof(model.volume), "side%" PRIu64, tick());
	API_MUST(NULL, "POST /v1/volumes {'name':'%s','segment_size':%d,'copies':%u}", model.volume,
		 (int)MIB, cluster.shape.copies);
	struct client_handle root = find(model.volume, "");
	DO(model.user, client_mkdir, model.user->client, &root, "dir", 0755);
	rewrite();
	/* So that a clone inherits an orphan. */
	struct client_file *orphan =
		open_file(model.volume, "", CLIENT_OPEN_WRITE | CLIENT_OPEN_CREATE);
	DO(model.user, client_remove, model.user->client, &root, "file");
	API_INSIST("POST /v1/volumes/%s/snapshots {'name':'first'}", model.volume);
	DO(model.user, client_close, orphan);
	model.frozen_stamp = model.stamp;
}

static void work(void *user)
{
	static void (*const operations[])(void) = {
		rewrite,	  rename_volume,     clone_and_split, restore_directory,
		restore_version,  run_schedule,	     hold_snapshot,   age_to_cold_tier,
		outlive_versions, set_or_lift_quota, fill_quota,      change_exports,
	};
	while (user == user_at(0) && model.user && keeps_working(model.user)) {
		for (begin_life(); chance(85) && keeps_working(model.user);) {
			operations[random_below(ARRAY_LEN(operations))]();
			expect_stamp(model.volume, "dir", model.stamp);
		}
		expect_stamp(model.volume, ".snapshot/first/dir", model.frozen_stamp);
		API_MUST(NULL, "DELETE /v1/volumes/%s?recursive=true", model.volume);
	}
}

static void prepare(struct user *user UNUSED)
{
	if (!chance(40))
		return;
	set_label(random_below(DATA_SERVERS), "tier", "cold");
	model.user = user_new((struct client_options){ .silence_ms = 600 });
	model.user->spared = true;
}

static uint64_t verify(struct user *user UNUSED)
{
	return model.judged;
}

static void release(void)
{
	model = (struct model){ 0 };
}

const struct workload volumes_workload = { prepare, work, verify, release };
