/* Each kind of damage to the store is planted, must be named, and is taken back. */
#include "mds/core/row.h"
#include "mds/fs/directory.h"
#include "mds/fs/kept.h"
#include "mds/fs/namespace.h"
#include "mds/fs/quota.h"
#include "mds/fs/segment.h"
#include "mds/fs/xattr.h"
#include "mds/ops/retire.h"
#include "tests/sim/cluster/fiber.h"
#include "tests/sim/cluster/scene.h"

/* docs/store.md describes them. */
enum { KV_BRANCH = 1, KV_SNAPSHOT, KV_LIVE, KV_HISTORY, KV_CHANGE, KV_UNUSED };

#define NAME(text) slice_of_text(text)
#define CROWD 200

/* The step that is running, and what it has loaded. */
static struct task *task;
static struct volume volume;
static struct inode root, dir, sub, file;
static struct blob blob;
static struct snapshot older, newer;

static bool find(const struct inode *directory, const char *name, struct inode *found)
{
	return inode_get_beside(task, directory, directory_find(task, directory, NAME(name)),
				found);
}

static void load(void)
{
	INVARIANT(volume_find(task, NAME(VOLUME_NAME), &volume));
	INVARIANT(inode_get(task, &volume, volume.root, &root));
	if (find(&root, "dir", &dir))
		find(&dir, "sub", &sub);
	if (find(&root, "file", &file))
		segment_get(task, &file, 0, &blob);
	snapshot_named(task, volume.id, NAME("older"), &older);
	snapshot_named(task, volume.id, NAME("newer"), &newer);
}

struct change {
	struct task task;
	void (*act)(void);
	bool done;
};

static struct buf former_rows; /* Of the last change: key, whether it existed, value. */

static void remember(struct kv_watcher *watcher UNUSED, struct txn *txn, struct slice key,
		     bool after)
{
	struct slice value = NAME("");
	if (after)
		return;
	buf_put_sized(&former_rows, key);
	buf_put_u8(&former_rows, txn_get(txn, key, &value));
	buf_put_sized(&former_rows, value);
}

static void take_back(void)
{
	for (struct reader in = reader_of(buf_slice(&former_rows)); in.rest.len;) {
		struct slice key = read_sized(&in, SIZE_MAX);
		bool existed = read_u8(&in);
		struct slice value = read_sized(&in, SIZE_MAX);
		if (existed)
			txn_put(task->txn, key, value);
		else
			txn_delete(task->txn, key);
	}
}

static pt_err step(struct task *running)
{
	void (*act)(void) = CONTAINER_OF(running, struct change, task)->act;
	task = running;
	if (act != take_back)
		load();
	act();
	former_rows.len = 0;
	return PT_OK;
}

static void finish(struct task *ended, bool confirmed)
{
	CHECK(confirmed, "the leader stepped down");
	CONTAINER_OF(ended, struct change, task)->done = true;
}

static void change(void (*act)(void))
{
	static const struct task_ops ops = { step, finish };
	struct core *core = node_mds(cluster_await_leader()->node)->core;
	struct change running = { .act = act };
	struct kv_watcher watcher = { .written = remember };
	kv_watch(core_store(core), &watcher);
	task_start(core, &running.task, &ops);
	wait_for(&running.done);
	kv_unwatch(&watcher);
}

static void attach(struct inode *directory, const char *name, struct inode *inode)
{
	INVARIANT(namespace_attach(task, directory, NAME(name), inode) == PT_OK);
	inode_put(task, inode);
	inode_put(task, directory);
}

static void add_snapshot(const char *name)
{
	struct snapshot snapshot = { 0 };
	text_format(snapshot.name, sizeof(snapshot.name), "%s", name);
	snapshot_add(task, &volume, &snapshot);
	volume_put(task, &volume);
}

static void keep_version(struct inode *version)
{
	inode_init(task, &volume, INODE_FILE, version);
	version->parent = dir.id.inode;
	version->name = NAME("was");
	kept_add(task, version, KEPT_REMOVED);
}

static void furnish(void)
{
	struct inode version;
	inode_init(task, &volume, INODE_DIRECTORY, &dir);
	inode_init(task, &volume, INODE_DIRECTORY, &sub);
	attach(&root, "dir", &dir);
	attach(&dir, "sub", &sub);
	INVARIANT(xattr_set(task, &file, NAME("colour"), NAME("red")) == PT_OK);
	inode_put(task, &file);
	add_snapshot("older");
	attach(&dir, "link", &file);
	keep_version(&version);
	add_snapshot("newer");
}

static void set_the_scene(void)
{
	API_MUST(NULL, "PATCH /v1/volumes/" VOLUME_NAME " {'quota_files':1000000}");
	struct open_file opened = file_open(alice, "file");
	file_put(opened, 0, "contents");
	file_close(opened);
	audit_await_rest();
	change(furnish);
	assert_true(audit_fsck(16));
}

/* Ways to do damage. */

static void drop(struct slice key)
{
	inode_row_delete(task, &root, key);
}

static struct slice first_key(struct slice prefix)
{
	struct slice key, value;
	INVARIANT(row_first(task, prefix, prefix, &key, &value));
	return key;
}

static void drop_first(struct slice prefix)
{
	txn_delete(task->txn, first_key(prefix));
}

static void copy_row(struct slice from, struct slice to)
{
	struct slice value;
	INVARIANT(txn_get(task->txn, from, &value));
	txn_put(task->txn, to, value);
}

/* Changes one of the small numbers in a record of kv. */
static void set_field(struct slice key, size_t field, uint8_t number)
{
	struct slice value;
	INVARIANT(txn_get(task->txn, key, &value));
	uint8_t *changed = memcpy(txn_alloc(task->txn, value.len), value.data, value.len);
	changed[1 + field] = number;
	txn_put(task->txn, key, slice_of(changed, value.len));
}

static void move_entry(void)
{
	struct versioned_row row;
	struct slice key = KEY(TABLE_ENTRY, root.id.inode, directory_cookie(task, NAME("file")));
	INVARIANT(versioned_get(task->txn, root.view, key, &row));
	versioned_put(task->txn, volume.branch, KEY(TABLE_ENTRY, root.id.inode, 99), row.value);
	drop(key);
}

static void make_ring(void)
{
	namespace_detach(task, &root, NAME("dir"), &dir);
	inode_put(task, &root);
	attach(&sub, "dir", &dir);
}

static void unlink_sub(void)
{
	namespace_detach(task, &dir, NAME("sub"), &sub);
	inode_put(task, &dir);
	inode_put(task, &sub);
}

static void hide_sub(void)
{
	unlink_sub();
	sub.role = ROLE_HOLDER;
	sub.links = 2;
	sub.parent = 0;
	inode_put(task, &sub);
}

static void unlist_version(void)
{
	struct kept kept;
	INVARIANT(kept_oldest(task, &root, 0, &kept));
	drop(KEY(TABLE_KEPT_AGE, kept.serial));
}

/* Leaves the damage in a snapshot with sound neighbours. */
static void only_in_snapshot(void (*damage)(void))
{
	struct buf rows = { 0 };
	struct slice all = NAME("");
	struct versioned_cursor *cursor = versioned_scan(task->txn, root.view, all, all);
	for (struct versioned_row row; versioned_next(cursor, &row);)
		buf_put(&rows, &row, sizeof(row));
	versioned_close(cursor);
	damage();
	add_snapshot("bad");
	cursor = versioned_scan(task->txn, root.view, all, all);
	for (struct versioned_row row; versioned_next(cursor, &row);)
		if (row.key.data[0] != TABLE_SEGMENT)
			drop(row.key);
	versioned_close(cursor);
	for (size_t at = 0; at < rows.len; at += sizeof(struct versioned_row)) {
		const struct versioned_row *row = (const void *)(rows.data + at);
		if (row->key.data[0] != TABLE_SEGMENT)
			versioned_put(task->txn, volume.branch, row->key, row->value);
	}
	add_snapshot("good");
	buf_free(&rows);
}

static void miscount_links(void)
{
	file.links++;
	inode_put(task, &file);
}

static void miscount_usage(void)
{
	struct server_usage usage = server_usage_get(task, cluster.data_server_ids[0]);
	usage.bytes += 4096;
	server_usage_put(task, cluster.data_server_ids[0], &usage);
}

static void miscount_quota(struct usage excess)
{
	struct tally tally;
	INVARIANT(tally_get(task, root.view, &tally));
	tally.usage.bytes += excess.bytes;
	tally.usage.files += excess.files;
	tally_put(task, volume.branch, &tally);
}

#define SNAPSHOT_KEY(snapshot) KEY(KV_SNAPSHOT, (snapshot).view.branch, (snapshot).view.epoch)
#define FILE_PUT(assignment) (assignment), inode_put(task, &file)
#define DIR_PUT(assignment) (assignment), inode_put(task, &dir)
#define BLOB_PUT(assignment) (assignment), blob_put(task, &blob)

/* A name, what fsck must say of what, and the deed. */
/* clang-format off */
#define DAMAGES(X) \
	X(no_inode, "/data/dir/sub", "inode that does not exist", drop(KEY(TABLE_INODE, sub.id.inode))) \
	X(no_entry, "/data/file", "has no entry", directory_remove(task, &root, NAME("file"))) \
	X(other_name, "/data/file", "does not know this name", FILE_PUT(file.name = NAME("x"))) \
	X(no_link_row, "/data/dir/link", "does not know this name", \
	  drop(key_append(KEY_NEW(TABLE_LINK, file.id.inode, dir.id.inode), NAME("link")))) \
	X(no_link_entry, "/data/file", "a further name", directory_remove(task, &dir, NAME("link"))) \
	X(cookie, "/data/file", "wrong cookie", move_entry()) \
	X(links, "/data/file", "links is too high by 1", miscount_links()) \
	X(subdirectories, "/data/dir", "subdirectories is too low by 1", DIR_PUT(dir.links--)) \
	X(entries, "/data/dir", "entries is too high by 6", DIR_PUT(dir.size += 6)) \
	X(segments, "/data/file", "segments is too high", FILE_PUT(file.segment_count++)) \
	X(xattrs, "/data/file", "of extended attributes", FILE_PUT(file.xattr_count++)) \
	X(xattr_bytes, "/data/file", "bytes in extended", FILE_PUT(file.xattr_bytes--)) \
	X(quota_bytes, "/data", "bytes under its quota is too high by 3", miscount_quota((struct usage){ 3, 0 })) \
	X(quota_files, "/data", "files under its quota is too high by 1", miscount_quota((struct usage){ 0, 1 })) \
	X(no_tally, "/data", "not counted", tally_delete(task, volume.branch)) \
	X(stalled_tally, "/data", "not counted", tally_put(task, volume.branch, &(struct tally){ .end_inode = 9 })) \
	X(ring, "/dir", "in a ring", make_ring()) \
	X(no_root, "/data", "no root", drop(KEY(TABLE_INODE, root.id.inode))) \
	X(rows_left, "/data/(inode", "a row of it is left", drop(KEY(TABLE_INODE, file.id.inode))) \
	X(no_orphan, "(deleted inode", "not listed for removal", unlink_sub()) \
	X(false_orphan, "/data/file", "in use, and listed", orphan_put(task, &file, (struct orphan){ 0 })) \
	X(idle_cut, "/data/file", "no job", orphan_put(task, &file, (struct orphan){ true, 0 })) \
	X(holder, "(deleted inode", "a hidden tree", hide_sub()) \
	X(version, "/data/dir/was", "index of kept versions", unlist_version()) \
	X(old_links, "/data/.snapshot/bad/file", "links is too high", only_in_snapshot(miscount_links)) \
	X(old_ring, "/dir", "in a ring", only_in_snapshot(make_ring)) \
	X(old_version, "/data/.snapshot/bad/dir/was", "index of kept", only_in_snapshot(unlist_version)) \
	X(chain, "/data", "chain of snapshots is broken", set_field(SNAPSHOT_KEY(newer), 0, 0)) \
	X(chain_end, "/data", "wrong end", set_field(KEY(KV_BRANCH, volume.branch), 2, 1)) \
	X(pins, "/data", "clones of a snapshot is too high", set_field(SNAPSHOT_KEY(older), 2, 1)) \
	X(unqueued, "/data", "not queued", set_field(SNAPSHOT_KEY(older), 3, 1)) \
	X(unseen, "/data", "no snapshot sees", txn_delete(task->txn, SNAPSHOT_KEY(older))) \
	X(unlisted, "/data", "list of changes", drop_first(KEY(KV_CHANGE))) \
	X(stray_list, "/data", "belongs to no snapshot", \
	  copy_row(first_key(KEY(KV_CHANGE)), KEY(KV_CHANGE, volume.branch, 77, 1))) \
	X(no_branch, "branch 77", "a row of it is left", \
	  copy_row(first_key(KEY(KV_CHANGE)), KEY(KV_CHANGE, 77, 1, 1))) \
	X(stray_view, "/data", "no volume or snapshot has", branch_snapshot(task->txn, volume.branch)) \
	X(no_view, "/data", "no view of its own", view_drop(task->txn, older.view)) \
	X(no_reclaim, "the store", "no job", view_drop(task->txn, older.view)) \
	X(references, "/data/file", "references to a blob is too high by 2", BLOB_PUT(blob.references += 2)) \
	X(no_blob, "/data/file", "has no blob", txn_delete(task->txn, KEY(TABLE_BLOB, blob.id))) \
	X(other_blob, "/data/file", "not made for it", BLOB_PUT(blob.end += MIB)) \
	X(changing, "/data/file", "shared, and may still change", BLOB_PUT(blob.flags = BLOB_UNSETTLED)) \
	X(tombstone, "/data/file", "no job will remove it", BLOB_PUT(blob.references = 0)) \
	X(active, "/data/file", "index of active blobs", \
	  row_put_number(task, KEY(TABLE_ACTIVE_BLOB, volume.id, file.id.inode, 0, blob.id), 1)) \
	X(unindexed, "/data/file", "data server's index", drop_first(KEY(TABLE_SERVER_BLOB))) \
	X(indexed, "ds1", "no copy there", \
	  row_put_number(task, KEY(TABLE_SERVER_BLOB, cluster.data_server_ids[0], 1), 0)) \
	X(usage, "ds1", "bytes is too high by 4096", miscount_usage()) \
	X(pool, "ds1", "pool files is too high by 1", drop_first(KEY(TABLE_POOL_FILE))) \
	X(snapshots, "/data", "of snapshots is too low", volume.snapshot_count--, volume_put(task, &volume)) \
	X(held, "/data", "held snapshots is too high", volume.held_count++, volume_put(task, &volume)) \
	X(snapshot_list, "/data/.snapshot/older", "index of snapshots", drop_first(KEY(TABLE_SNAPSHOT_LIST))) \
	X(volume_name, "/data", "index of names", volume_free_name(task, &volume)) \
	X(retired, "deleted volume", "no job will release", retired_put(task, 77, older.view))
/* clang-format on */

#define AS_FUNCTION(name, subject, problem, ...)                                                   \
	static void plant_##name(void)                                                             \
	{                                                                                          \
		__VA_ARGS__;                                                                       \
	}
DAMAGES(AS_FUNCTION)

#define AS_ROW(name, subject, problem, ...) { #name, subject, problem, plant_##name },
static const struct damage {
	const char *name, *subject, *problem;
	void (*plant)(void);
} damages[] = { DAMAGES(AS_ROW) };

static bool is_reported(const struct damage *damage)
{
	struct fsck *fsck = audit_run_fsck(16);
	const struct fsck_report *report = fsck_report(fsck);
	const struct fsck_finding *end = report->findings + report->finding_count;
	bool found = false;
	for (const struct fsck_finding *finding = report->findings; finding < end; finding++)
		found |= finding->severity == FSCK_DAMAGE &&
			 strstr(finding->subject, damage->subject) &&
			 strstr(finding->problem, damage->problem);
	for (const struct fsck_finding *other = report->findings; !found && other < end; other++)
		print_error("%s gave %s: %s\n", damage->name, other->subject, other->problem);
	fsck_free(fsck);
	return found;
}

static void each_kind_of_damage_is_named(void)
{
	set_the_scene();
	for (size_t i = 0; i < ARRAY_LEN(damages); i++) {
		change(damages[i].plant);
		CHECK(is_reported(&damages[i]), "fsck misses the damage '%s'", damages[i].name);
		change(take_back);
		assert_true(audit_fsck(16));
	}
	buf_free(&former_rows);
}

/* Adds or removes a link to the file, in a directory that takes many steps to read. */
static void toggle_link(void)
{
	char name[16];
	text_format(name, sizeof(name), "%" PRIu64, random_below(CROWD));
	if (!directory_find(task, &sub, NAME(name))) {
		attach(&sub, name, &file);
		return;
	}
	namespace_detach(task, &sub, NAME(name), &file);
	inode_put(task, &sub);
	inode_put(task, &file);
}

static void churn(void)
{
	struct snapshot snapshot;
	char name[16];
	text_format(name, sizeof(name), "s%" PRIu64, random_below(6));
	for (size_t i = 0; i < 4; i++) {
		toggle_link();
		load();
	}
	if (chance(30)) {
		segment_remove(task, &file, &blob);
		blob_load(task, blob.id, &blob);
		segment_add(task, &file, &blob);
		inode_put(task, &file);
	}
	if (chance(85))
		return;
	if (!snapshot_named(task, volume.id, NAME(name), &snapshot)) {
		add_snapshot(name);
	} else if (chance(95)) {
		snapshot_retire(task, &volume, &snapshot);
		volume_put(task, &volume);
	} else {
		volume_branch_off(task, &volume, &snapshot, VOLUME_NAME);
		if (chance(50))
			volume_flatten(task, &volume);
	}
}

static bool is_churning;
static size_t complete_scans;

static void keep_checking(void *arg UNUSED)
{
	while (is_churning)
		complete_scans += audit_fsck(8 + random_below(64));
}

static bool checks_are_over(void)
{
	return fibers_alive() == 0;
}

static void counts_that_change_during_a_scan_raise_no_alarm(void)
{
	set_the_scene();
	is_churning = true;
	fiber_spawn(keep_checking, NULL);
	fiber_spawn(keep_checking, NULL);
	while (complete_scans < 20)
		change(churn);
	is_churning = false;
	run_until(checks_are_over, "the last scans");
	buf_free(&former_rows);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SCENE(each_kind_of_damage_is_named),
		SCENE(counts_that_change_during_a_scan_raise_no_alarm),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
