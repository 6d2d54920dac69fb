/* store.c: one scan of all stored rows, for history, blobs, pools, volumes and their indexes. */
#include "kv/check.h"
#include "mds/blobs/pool.h"
#include "mds/core/row.h"
#include "mds/fs/replication.h"
#include "mds/fs/segment.h"
#include "mds/fsck/checker.h"
#include "mds/ops/unshare.h"

/* Clients' state starts here. */
#define END_TABLE TABLE_CLIENT

enum total {
	REFERENCES,
	TOMBSTONE,
	VIEW_OWNERS,
	PINS,
	ACTIVE_BLOBS,
	FENCING_BLOBS,
	POOL_FILES,
	COPIES,
	BYTES,
	STALE_COPIES,
	UNVERIFIED_COPIES,
	MISSING_COPIES,
	DEAD_COPIES,
	CACHED_COPIES,
	AWAITING_COPIES,
	SNAPSHOTS,
	HELD_SNAPSHOTS,
};

static const struct {
	int subject;
	const char *what;
} totals[] = {
	[REFERENCES] = { ABOUT_BLOB, "references to a blob" },
	[TOMBSTONE] = { ABOUT_BLOB, NULL },
	[VIEW_OWNERS] = { ABOUT_BRANCH, NULL },
	[PINS] = { ABOUT_BRANCH, "clones of a snapshot" },
	[ACTIVE_BLOBS] = { ABOUT_FILE, "active blobs" },
	[FENCING_BLOBS] = { ABOUT_FILE, "blobs being fenced" },
	[POOL_FILES] = { ABOUT_SERVER, "pool files" },
	[COPIES] = { ABOUT_SERVER, "copies" },
	[BYTES] = { ABOUT_SERVER, "bytes" },
	[STALE_COPIES] = { ABOUT_SERVER, "stale copies" },
	[UNVERIFIED_COPIES] = { ABOUT_SERVER, "unverified copies" },
	[MISSING_COPIES] = { ABOUT_SERVER, "missing copies" },
	[DEAD_COPIES] = { ABOUT_SERVER, "copies to be removed" },
	[CACHED_COPIES] = { ABOUT_SERVER, "cached copies" },
	[AWAITING_COPIES] = { ABOUT_SERVER, "copies on Tier 0 alone" },
	[SNAPSHOTS] = { ABOUT_VOLUME, "snapshots" },
	[HELD_SNAPSHOTS] = { ABOUT_VOLUME, "held snapshots" },
};

struct store_scan {
	/* Apart, because a deleted volume's snapshots outlive its row, and are rightly off. */
	struct ledger *snapshots;
	bool is_over;
};

/* What a row posts depends on that row alone. */
struct posting {
	struct fsck *fsck;
	struct task *task;
	int64_t sign;
};

static void post(const struct posting *posting, enum total total, uint64_t first, uint64_t second,
		 uint64_t amount)
{
	const struct store_scan *scan = posting->fsck->memory;
	ledger_post(total >= SNAPSHOTS ? scan->snapshots : posting->fsck->ledger,
		    (struct account){ total, first, second },
		    (int64_t)(posting->sign > 0 ? amount : -amount));
}

static struct posting reverse(const struct posting *posting)
{
	return (struct posting){ posting->fsck, posting->task, -posting->sign };
}

static void post_usage(const struct posting *posting, uint64_t server, struct server_usage usage)
{
	post(posting, COPIES, server, 0, usage.copies);
	post(posting, BYTES, server, 0, usage.bytes);
	post(posting, STALE_COPIES, server, 0, usage.stale_copies);
	post(posting, UNVERIFIED_COPIES, server, 0, usage.unverified_copies);
	post(posting, MISSING_COPIES, server, 0, usage.missing_copies);
	post(posting, DEAD_COPIES, server, 0, usage.dead_copies);
	post(posting, CACHED_COPIES, server, 0, usage.cached_copies);
	post(posting, AWAITING_COPIES, server, 0, usage.awaiting_copies);
}

static void post_versioned(const struct posting *credit, struct slice key, struct slice value)
{
	struct posting debit = reverse(credit);
	struct stored_record row = stored_describe(credit->task->txn, key, value);
	if (row.kind == STORED_BRANCH || row.kind == STORED_SNAPSHOT) {
		post(credit, VIEW_OWNERS, row.view.branch, row.view.epoch, !row.dropped);
		post(credit, PINS, row.view.branch, row.view.epoch, row.pins);
		post(&debit, PINS, row.origin.branch, row.origin.epoch, row.origin.branch != 0);
	} else if (row.has_value && row.key.len && row.key.data[0] == TABLE_SEGMENT) {
		post(&debit, REFERENCES, segment_row_blob(row.key, row.value), 0, 1);
	}
}

static void post_blob_row(const struct posting *credit, struct slice key, struct slice value)
{
	struct posting debit = reverse(credit);
	struct task *task = credit->task;
	uint64_t id = key_part(key, 0);
	uint8_t table = key.data[0];
	if (table == TABLE_SERVER_USAGE) {
		post_usage(credit, id, server_usage_get(task, id));
	} else if (table == TABLE_POOL) {
		post(credit, POOL_FILES, id, 0, pool_ready_files(task, id));
	} else if (table == TABLE_POOL_FILE) {
		post(&debit, POOL_FILES, id, 0, 1);
	} else if (table == TABLE_BLOB) {
		struct blob blob;
		blob_load(task, id, &blob);
		post(credit, REFERENCES, id, 0, blob.references);
		post(credit, TOMBSTONE, id, 0, !blob.references);
		for (size_t i = 0; i < blob.copy_count; i++)
			post_usage(&debit, blob.copies[i].server,
				   blob_share_of(&blob, blob.copies[i].server));
	} else if (table == TABLE_ACTIVE_BLOB) {
		post(&debit, ACTIVE_BLOBS, id, key_part(key, 1), 1);
		post(&debit, FENCING_BLOBS, id, key_part(key, 1),
		     (row_number(value) & (BLOB_FENCING | BLOB_FAILING)) == BLOB_FENCING);
	} else if (table == TABLE_ACTIVE_COUNT) {
		struct file_id file = { id, key_part(key, 1) };
		struct active_count count = blobs_count_active(task, file);
		post(credit, ACTIVE_BLOBS, id, file.inode, count.blobs);
		post(credit, FENCING_BLOBS, id, file.inode, count.fencing);
	} else if (table == TABLE_UNSHARING) {
		struct unsharing unsharing = unsharing_decode(value);
		post(&debit, REFERENCES, unsharing.source, 0, unsharing.source != 0);
		post(&debit, REFERENCES, unsharing.target, 0, unsharing.target != 0);
	}
}

static void post_row(const struct posting *credit, struct slice key, struct slice value)
{
	struct posting debit = reverse(credit);
	struct task *task = credit->task;
	uint8_t table = key.data[0];
	struct volume volume;
	struct snapshot snapshot;
	struct view view;
	if (table < KV_FIRST_TABLE) {
		post_versioned(credit, key, value);
	} else if (table == TABLE_JOB && key_part(key, 0) == JOB_REMOVE_BLOB) {
		post(&debit, TOMBSTONE, key_part(key, 2), 0, 1);
	} else if (table == TABLE_HELD_BLOB) {
		post(&debit, TOMBSTONE, key_part(key, 1), 0, 1);
	} else if (table >= TABLE_SERVER && table <= TABLE_UNSHARING) {
		post_blob_row(credit, key, value);
	} else if (table == TABLE_VOLUME && volume_get(task, key_part(key, 0), &volume)) {
		post(&debit, VIEW_OWNERS, volume.branch, EPOCH_LIVE, 1);
		post(credit, SNAPSHOTS, volume.id, 0, volume.snapshot_count);
		post(credit, HELD_SNAPSHOTS, volume.id, 0, volume.held_count);
	} else if (table == TABLE_SNAPSHOT && snapshot_get(task, key_part(key, 0), &snapshot)) {
		post(&debit, VIEW_OWNERS, snapshot.view.branch, snapshot.view.epoch, 1);
		post(&debit, SNAPSHOTS, snapshot.volume, 0, 1);
		post(&debit, HELD_SNAPSHOTS, snapshot.volume, 0, snapshot.held);
	} else if (table == TABLE_RETIRED && retired_get(task, key_part(key, 0), &view)) {
		post(&debit, VIEW_OWNERS, view.branch, view.epoch, 1);
	}
}

static void written(struct kv_watcher *watcher, struct txn *txn, struct slice key, bool after)
{
	struct fsck *fsck = CONTAINER_OF(watcher, struct fsck, watcher);
	struct task reader = { .core = fsck->task.core, .txn = txn };
	struct slice value;
	if (slice_compare(key, buf_slice(&fsck->position)) < 0 && txn_get(txn, key, &value))
		post_row(&(struct posting){ fsck, &reader, after ? 1 : -1 }, key, value);
}

static bool has_row(struct fsck *fsck, struct slice key)
{
	struct slice value;
	return txn_get(fsck->task.txn, key, &value);
}

static void require(struct fsck *fsck, bool holds, struct subject subject, const char *problem)
{
	if (!holds)
		fsck_note(fsck, FSCK_DAMAGE, subject, "%s", problem);
}

static void check_versioned(struct fsck *fsck, struct slice key, struct slice value)
{
	struct stored_record row = stored_describe(fsck->task.txn, key, value);
	const char *problem = stored_check(fsck->task.txn, key, value);
	require(fsck, !problem, about(ABOUT_BRANCH, row.view.branch), problem);
	if (row.kind == STORED_RECLAIMING)
		require(fsck, job_is_due(&fsck->task, JOB_RECLAIM, 0, 0), about(ABOUT_STORE, 0),
			"space waits to be reclaimed, and no job will do it");
}

static void check_blob(struct fsck *fsck, uint64_t id)
{
	struct subject subject = about(ABOUT_BLOB, id);
	struct blob blob;
	blob_load(&fsck->task, id, &blob);
	require(fsck, blob_ok_copies(&blob) > 0, subject, "a blob has no ok copy");
	require(fsck, !(blob.flags & BLOB_CHANGING) || blob.references <= 1, subject,
		"a blob is shared, and may still change");
	require(fsck,
		row_get_number(&fsck->task, KEY(TABLE_ACTIVE_BLOB, blob.file.volume,
						blob.file.inode, ~blob.offset, id)) ==
			blob_active_flags(&blob),
		subject, "the index of active blobs is wrong about a blob");
	for (size_t i = 0; i < blob.copy_count; i++) {
		uint64_t server = blob.copies[i].server;
		require(fsck, has_row(fsck, KEY(TABLE_SERVER, server)), subject,
			"a copy is on a data server that does not exist");
		require(fsck, blob.copies[i].cold == server_is_cold(&fsck->task, server), subject,
			"a copy is not of its data server's kind");
		require(fsck, has_row(fsck, KEY(TABLE_SERVER_BLOB, server, id)), subject,
			"a copy is missing from its data server's index");
	}
}

static bool needs_no_pool(struct task *task, uint64_t id)
{
	struct server server;
	return server_get(task, id, &server) && (server.duty == DUTY_GIVEN_UP || server.source);
}

static void check_blob_row(struct fsck *fsck, struct slice key)
{
	struct task *task = &fsck->task;
	uint64_t id = key_part(key, 0);
	uint8_t table = key.data[0];
	struct blob blob;
	if (table == TABLE_SERVER)
		require(fsck, has_row(fsck, KEY(TABLE_POOL, id)) || needs_no_pool(task, id),
			about(ABOUT_SERVER, id), "it has no pool");
	else if (table == TABLE_POOL || table == TABLE_SERVER_USAGE)
		require(fsck, has_row(fsck, KEY(TABLE_SERVER, id)), about(ABOUT_SERVER, id),
			"its pool or its totals are left");
	else if (table == TABLE_BLOB)
		check_blob(fsck, id);
	else if (table == TABLE_SERVER_BLOB)
		require(fsck,
			blob_get(task, key_part(key, 1), &blob) && blob_share_of(&blob, id).copies,
			about(ABOUT_SERVER, id), "its index lists a blob that has no copy there");
	else if (table == TABLE_ACTIVE_BLOB)
		require(fsck,
			blob_get(task, key_part(key, 3), &blob) && blob_active_flags(&blob) &&
				slice_equal(key, KEY(TABLE_ACTIVE_BLOB, blob.file.volume,
						     blob.file.inode, ~blob.offset, blob.id)),
			about(ABOUT_BLOB, key_part(key, 3)),
			"the index of active blobs lists one that is not");
}

static void check_snapshot(struct fsck *fsck, const struct snapshot *snapshot)
{
	struct subject subject = about(ABOUT_VOLUME, snapshot->id);
	uint64_t volume = snapshot->volume;
	struct snapshot named;
	require(fsck,
		has_row(fsck, KEY(TABLE_VOLUME, volume)) ||
			has_row(fsck, KEY(TABLE_RETIRED, volume)),
		subject, "its volume is gone");
	require(fsck,
		snapshot_named(&fsck->task, volume, slice_of_text(snapshot->name), &named) &&
			named.id == snapshot->id &&
			has_row(fsck, KEY(TABLE_SNAPSHOT_LIST, volume, snapshot->id)),
		subject, "it is missing from an index of snapshots");
}

static void check_replication(struct fsck *fsck, const struct volume *volume)
{
	struct subject subject = about(ABOUT_VOLUME, volume->id);
	struct replication replication = { 0 };
	struct snapshot snapshot;
	replication_get(&fsck->task, volume->id, &replication);
	uint64_t common = replication.common.snapshot, offered = replication.offered.snapshot;
	require(fsck,
		(!offered || snapshot_get(&fsck->task, offered, &snapshot)) &&
			(!common || snapshot_get(&fsck->task, common, &snapshot)),
		subject, "a snapshot that its replication needs is gone");
	require(fsck, volume->shown == (replication.role == REPLICATION_REPLICA ? common : 0),
		subject, "it does not show the snapshot that it last received");
	require(fsck,
		replication.role != REPLICATION_SOURCE ||
			has_row(fsck, KEY(TABLE_PEER, volume->id)),
		subject, "it is replicated, and the other site is not known");
}

static void check_volume_row(struct fsck *fsck, struct slice key, struct slice value)
{
	struct task *task = &fsck->task;
	uint8_t table = key.data[0];
	struct volume volume, named;
	struct snapshot snapshot;
	bool is_volume = table == TABLE_VOLUME && volume_get(task, key_part(key, 0), &volume);
	if (is_volume)
		check_replication(fsck, &volume);
	if (is_volume)
		require(fsck,
			volume_find(task, slice_of_text(volume.name), &named) &&
				named.id == volume.id,
			about(ABOUT_VOLUME, volume.id), "it is missing from the index of names");
	else if (table == TABLE_VOLUME_NAME)
		require(fsck,
			volume_get(task, row_number(value), &volume) &&
				slice_equal(key_rest(key, 0), slice_of_text(volume.name)),
			about(ABOUT_VOLUME, row_number(value)),
			"the index of names has a wrong one for it");
	else if (table == TABLE_SNAPSHOT && snapshot_get(task, key_part(key, 0), &snapshot))
		check_snapshot(fsck, &snapshot);
	else if (table == TABLE_SNAPSHOT_NAME || table == TABLE_SNAPSHOT_LIST)
		require(fsck,
			snapshot_get(task,
				     table == TABLE_SNAPSHOT_NAME ? row_number(value)
								  : key_part(key, 1),
				     &snapshot) &&
				snapshot.volume == key_part(key, 0),
			about(ABOUT_VOLUME, key_part(key, 0)),
			"an index lists a snapshot that it does not have");
	else if (table == TABLE_RETIRED)
		require(fsck, job_is_due(task, JOB_RELEASE_STATE, key_part(key, 0), 0),
			about(ABOUT_VOLUME, key_part(key, 0)), "no job will release it");
}

static void check_row(struct fsck *fsck, struct slice key, struct slice value)
{
	uint8_t table = key.data[0];
	if (table < KV_FIRST_TABLE)
		check_versioned(fsck, key, value);
	else if (table >= TABLE_SERVER && table <= TABLE_UNSHARING)
		check_blob_row(fsck, key);
	else if (table >= TABLE_VOLUME)
		check_volume_row(fsck, key, value);
}

static pt_err scan_rows(struct fsck *fsck)
{
	struct cursor *cursor =
		txn_scan(fsck->task.txn, slice_of("", 0), buf_slice(&fsck->position));
	struct slice key, value;
	pt_err err = PT_OK;
	while (cursor_next(cursor, &key, &value) && key.data[0] < END_TABLE &&
	       (err = fsck_proceed(fsck)) == PT_OK) {
		check_row(fsck, key, value);
		post_row(&(struct posting){ fsck, &fsck->task, 1 }, key, value);
		fsck->report.rows++;
	}
	cursor_close(cursor);
	if (err != PT_OK)
		fsck_move_to(fsck, key);
	return err;
}

static void note_imbalance(struct fsck *fsck, const struct imbalance *off)
{
	if (!off->is_known) {
		fsck_note(fsck, FSCK_DAMAGE, about(ABOUT_STORE, 0), "several counts are wrong");
		return;
	}
	struct account account = off->account;
	struct subject subject = about(totals[account.kind].subject, account.first);
	subject.inode = account.second;
	if (account.kind == TOMBSTONE)
		fsck_note(fsck, FSCK_DAMAGE, subject,
			  off->amount > 0 ? "a blob is unused, and no job will remove it"
					  : "a job is to remove a blob that is in use or gone");
	else if (account.kind == VIEW_OWNERS)
		fsck_note(fsck, FSCK_DAMAGE, subject,
			  off->amount > 0 ? "it keeps a view that no volume or snapshot has"
					  : "a volume or snapshot has no view of its own");
	else
		fsck_note_miscount(fsck, subject, totals[account.kind].what, off->amount);
}

static pt_err step(struct fsck *fsck)
{
	struct store_scan *scan = fsck->memory;
	struct imbalance off;
	if (!scan->snapshots) {
		scan->snapshots = ledger_new();
		fsck_watch(fsck, written);
	}
	if (!scan->is_over)
		TRY(scan_rows(fsck));
	scan->is_over = true;
	fsck_watch(fsck, NULL);
	for (;;) {
		TRY(fsck_proceed(fsck));
		if (ledger_next_imbalance(fsck->ledger, &off))
			note_imbalance(fsck, &off);
		else if (!ledger_next_imbalance(scan->snapshots, &off))
			return PT_OK;
		else if (off.is_known && has_row(fsck, KEY(TABLE_VOLUME, off.account.first)))
			note_imbalance(fsck, &off);
	}
}

static void release(struct fsck *fsck)
{
	free(((struct store_scan *)fsck->memory)->snapshots);
}

const struct stage store_stage = { "history and blobs", sizeof(struct store_scan), step, release };
