/* views.c: takes each volume's live view and its snapshots through the rules of names.c.
 * The live view and the newest snapshot are scanned. Each older one is checked where it differs
 * from the one before, whose ledger it takes over. Retention deletes from the other end. */
#include "kv/check.h"
#include "mds/core/jobs.h"
#include "mds/core/row.h"
#include "mds/fs/quota.h"
#include "mds/fsck/checker.h"

#define MAX_ROLLBACKS 3

struct views_walk {
	enum { CHOOSING_VOLUME, LISTING, CHOOSING_SNAPSHOT, READING, BALANCING } phase;
	uint64_t volume, end_volume;
	unsigned rollbacks;
	struct buf snapshots; /* The ids of those still to check, oldest first. */
	uint64_t last_listed;
	struct tree tree;
	struct view neighbour; /* What the ledger holds. Its branch is 0 for nothing. */
	struct usage usage;    /* Of the rows in the ledger. */
};

static void post_row(struct fsck *fsck, struct slice key, struct slice value, int64_t sign)
{
	struct usage *sum = &((struct views_walk *)fsck->memory)->usage;
	names_post_row(fsck->ledger, key, value, sign);
	if (key.len == 0 || key.data[0] != TABLE_INODE)
		return;
	struct usage usage = inode_row_usage(value);
	sum->bytes += (uint64_t)sign * usage.bytes;
	sum->files += (uint64_t)sign * usage.files;
}

static void written(struct kv_watcher *watcher, struct txn *txn, struct slice stored_key,
		    bool after)
{
	struct fsck *fsck = CONTAINER_OF(watcher, struct fsck, watcher);
	struct view view = ((struct views_walk *)fsck->memory)->tree.view;
	struct versioned_row row;
	struct slice key;
	if (stored_key_is_live(stored_key, view.branch, &key) &&
	    slice_compare(key, buf_slice(&fsck->position)) < 0 &&
	    versioned_get(txn, view, key, &row))
		post_row(fsck, key, row.value, after ? 1 : -1);
}

static void begin_reading(struct fsck *fsck, struct views_walk *walk)
{
	walk->phase = READING;
	fsck->position.len = 0;
	if (!walk->neighbour.branch) {
		ledger_clear(fsck->ledger);
		walk->usage = (struct usage){ 0 };
		fsck->effort += 16;
	}
	if (view_is_readable(fsck->task.txn, walk->tree.view))
		names_check_root(&walk->tree);
}

static void begin_volume(struct fsck *fsck, struct views_walk *walk, const struct volume *volume)
{
	walk->volume = volume->id;
	walk->tree = (struct tree){ fsck, volume->id, volume->root, view_live(volume->branch) };
	walk->neighbour.branch = walk->last_listed = 0;
	fsck_watch(fsck, written);
	begin_reading(fsck, walk);
}

static void list_snapshot(struct fsck *fsck, struct views_walk *walk)
{
	struct slice key, value;
	if (walk->snapshots.len / sizeof(uint64_t) == VOLUME_MAX_SNAPSHOTS ||
	    !row_first(&fsck->task, KEY(TABLE_SNAPSHOT_LIST, walk->volume),
		       KEY(TABLE_SNAPSHOT_LIST, walk->volume, walk->last_listed + 1), &key,
		       &value)) {
		walk->phase = CHOOSING_SNAPSHOT;
		return;
	}
	walk->last_listed = key_part(key, 1);
	buf_put_u64(&walk->snapshots, walk->last_listed);
}

static void choose_snapshot(struct fsck *fsck, struct views_walk *walk)
{
	struct snapshot snapshot;
	if (!walk->snapshots.len) {
		walk->phase = CHOOSING_VOLUME;
		return;
	}
	walk->snapshots.len -= sizeof(uint64_t);
	if (!snapshot_get(&fsck->task, load_u64(walk->snapshots.data + walk->snapshots.len),
			  &snapshot))
		return;
	walk->tree.id = snapshot.id;
	walk->tree.view = snapshot.view;
	begin_reading(fsck, walk);
}

static void take_row(const struct tree *tree, const struct versioned_row *row)
{
	if (!slice_equal(row->key, KEY(TABLE_USAGE)))
		names_check_row(tree, row);
	post_row(tree->fsck, row->key, row->value, 1);
	tree->fsck->report.rows++;
}

/* Returns whether it is finished, as does the next. Each takes at least one row. */
static bool scan_some(struct fsck *fsck, const struct tree *tree)
{
	struct versioned_cursor *cursor = versioned_scan(
		fsck->task.txn, tree->view, slice_of("", 0), buf_slice(&fsck->position));
	struct versioned_row row;
	bool visible, has_more;
	for (bool first = true; (has_more = versioned_next_key(cursor, &row, &visible)) &&
				(first || fsck_proceed(fsck) == PT_OK);
	     first = false)
		if (visible)
			take_row(tree, &row);
	versioned_close(cursor);
	if (has_more)
		fsck_move_to(fsck, row.key);
	return !has_more;
}

static void differs(void *arg, struct slice key, const struct slice *before,
		    const struct slice *after)
{
	const struct tree *tree = arg;
	if (before) {
		names_check_replaced(tree, key, *before);
		post_row(tree->fsck, key, *before, -1);
	}
	if (after)
		take_row(tree, &(struct versioned_row){ key, *after, false });
}

static bool compare_some(struct fsck *fsck, struct views_walk *walk)
{
	size_t rows = fsck->options.rows_per_step / 4 + 1;
	fsck->effort += rows;
	return versioned_diff(fsck->task.txn, walk->neighbour, walk->tree.view, &fsck->position,
			      rows, differs, &walk->tree);
}

/* It has been deleted or rolled back, or else the scan of the store has reported it. */
static void give_up_view(struct fsck *fsck, struct views_walk *walk)
{
	struct volume volume;
	bool is_live = walk->tree.view.epoch == EPOCH_LIVE;
	fsck_watch(fsck, NULL);
	walk->neighbour.branch = 0;
	walk->phase = is_live ? LISTING : CHOOSING_SNAPSHOT;
	if (view_exists(fsck->task.txn, walk->tree.view))
		fsck_note(fsck, FSCK_DAMAGE, about(ABOUT_VOLUME, walk->tree.id),
			  "it cannot be read, since its chain of origins is broken");
	if (!is_live || !volume_get(&fsck->task, walk->volume, &volume) ||
	    volume.branch == walk->tree.view.branch)
		return;
	if (++walk->rollbacks <= MAX_ROLLBACKS)
		begin_volume(fsck, walk, &volume);
	else
		fsck_note(fsck, FSCK_UNCHECKED, about(ABOUT_VOLUME, volume.id),
			  "it was rolled back each time that it was being checked");
}

/* In the step that ends the scan, when its sums are exact. */
static void check_usage(struct fsck *fsck, const struct views_walk *walk)
{
	struct subject subject = about(ABOUT_VOLUME, walk->tree.id);
	struct volume volume;
	struct tally tally;
	bool has_tally = tally_get(&fsck->task, walk->tree.view, &tally);
	if (walk->tree.view.epoch == EPOCH_LIVE) {
		/* A deleted volume's totals are no longer kept. */
		if (!volume_get(&fsck->task, walk->volume, &volume) ||
		    volume.branch != walk->tree.view.branch)
			return;
		if (has_tally != volume_has_quota(&volume) ||
		    (!tally_is_complete(&tally) &&
		     !job_is_due(&fsck->task, JOB_COUNT_USAGE, volume.id, 0)))
			fsck_note(fsck, FSCK_DAMAGE, subject,
				  "its usage is not counted as its quota needs");
	}
	if (!has_tally || !tally_is_complete(&tally))
		return;
	if (tally.usage.bytes != walk->usage.bytes)
		fsck_note_miscount(fsck, subject, "bytes under its quota",
				   (int64_t)(tally.usage.bytes - walk->usage.bytes));
	if (tally.usage.files != walk->usage.files)
		fsck_note_miscount(fsck, subject, "files under its quota",
				   (int64_t)(tally.usage.files - walk->usage.files));
}

/* A replica's branch holds half of a snapshot. What it shows is checked among its snapshots. */
static bool is_being_built(struct fsck *fsck, const struct views_walk *walk)
{
	struct volume volume;
	return walk->tree.view.epoch == EPOCH_LIVE &&
	       volume_get(&fsck->task, walk->volume, &volume) && volume_is_replica(&volume);
}

static void read_some(struct fsck *fsck, struct views_walk *walk)
{
	struct txn *txn = fsck->task.txn;
	if (is_being_built(fsck, walk)) {
		fsck_watch(fsck, NULL);
		walk->phase = LISTING;
	} else if (!view_is_readable(txn, walk->tree.view)) {
		give_up_view(fsck, walk);
	} else if (walk->neighbour.branch && !view_is_readable(txn, walk->neighbour)) {
		walk->neighbour.branch = 0;
		begin_reading(fsck, walk);
	} else if (walk->neighbour.branch ? compare_some(fsck, walk)
					  : scan_some(fsck, &walk->tree)) {
		fsck_watch(fsck, NULL);
		check_usage(fsck, walk);
		walk->phase = BALANCING;
	}
}

static void balance_some(struct fsck *fsck, struct views_walk *walk)
{
	struct imbalance off;
	if (ledger_next_imbalance(fsck->ledger, &off)) {
		names_note_imbalance(&walk->tree, &off);
		return;
	}
	fsck->report.views++;
	bool is_live = walk->tree.view.epoch == EPOCH_LIVE;
	if (!is_live)
		walk->neighbour = walk->tree.view;
	walk->phase = is_live ? LISTING : CHOOSING_SNAPSHOT;
}

static pt_err step(struct fsck *fsck)
{
	struct views_walk *walk = fsck->memory;
	struct volume volume;
	if (!walk->end_volume)
		walk->end_volume = counter_floor(fsck->task.core, COUNTER_SERIAL);
	for (;;) {
		TRY(fsck_proceed(fsck));
		switch (walk->phase) {
		case CHOOSING_VOLUME:
			if (!volume_next(&fsck->task, walk->volume, &volume) ||
			    volume.id >= walk->end_volume)
				return PT_OK;
			walk->rollbacks = 0;
			begin_volume(fsck, walk, &volume);
			break;
		case LISTING:
			list_snapshot(fsck, walk);
			break;
		case CHOOSING_SNAPSHOT:
			choose_snapshot(fsck, walk);
			break;
		case READING:
			read_some(fsck, walk);
			break;
		case BALANCING:
			balance_some(fsck, walk);
			break;
		}
	}
}

static void release(struct fsck *fsck)
{
	buf_free(&((struct views_walk *)fsck->memory)->snapshots);
}

const struct stage views_stage = { "names", sizeof(struct views_walk), step, release };
