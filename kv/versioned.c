/* Reading and writing one row. A snapshot of epoch E sees the version with birth <= E < death. */
#include "kv/layers.h"
#include "kv/versions.h"

static const struct version no_version = { .kind = VERSION_NONE };

struct version history_find(struct txn *txn, struct view view, struct slice key,
			    struct slice *stored_key)
{
	struct slice from = history_key(txn, view.branch, key, view.epoch + 1);
	struct cursor *cursor = txn_scan(txn, history_stem(from), from);
	struct slice record;
	bool found = cursor_next(cursor, stored_key, &record);
	cursor_close(cursor);
	return found ? version_decode(record) : no_version;
}

size_t versioned_count_former(struct txn *txn, uint64_t branch, struct slice key,
			      struct slice value, size_t max_rows)
{
	struct slice from = history_key(txn, branch, key, 0), stored_key, record;
	struct cursor *cursor = txn_scan(txn, history_stem(from), from);
	size_t count = 0;
	for (; max_rows && cursor_next(cursor, &stored_key, &record); max_rows--) {
		struct version version = version_decode(record);
		count += version.kind == VERSION_VALUE && slice_equal(version.value, value);
	}
	cursor_close(cursor);
	return count;
}

/* The version that the view sees among its branch's own. */
static struct version own_version(struct txn *txn, struct view view, struct slice key)
{
	struct version live = version_load(txn, branch_key(txn, TABLE_LIVE, view.branch, key));
	if (view.epoch == EPOCH_LIVE || (live.kind != VERSION_NONE && live.birth <= view.epoch))
		return live;
	struct slice stored_key;
	struct version old = history_find(txn, view, key, &stored_key);
	return old.birth <= view.epoch ? old : no_version;
}

struct version version_resolve(struct txn *txn, struct view view, struct slice key)
{
	for (; view.branch != 0; view = branch_load(txn, view.branch).origin) {
		struct version version = own_version(txn, view, key);
		if (version.kind != VERSION_NONE)
			return version;
	}
	return no_version;
}

bool versioned_get(struct txn *txn, struct view view, struct slice key, struct versioned_row *row)
{
	struct branch branch;
	if (key.len > VERSIONED_MAX_KEY_BYTES || !branch_find(txn, view.branch, &branch))
		return false;
	struct version version = own_version(txn, view, key);
	bool exclusive = version.kind == VERSION_VALUE && view.epoch == EPOCH_LIVE &&
			 !snapshot_sees(&branch, version.birth);
	if (version.kind == VERSION_NONE)
		version = version_resolve(txn, branch.origin, key);
	if (version.kind != VERSION_VALUE)
		return false;
	*row = (struct versioned_row){ arena_copy(&txn->arena, key), version.value, exclusive };
	return true;
}

uint64_t versioned_fetch(struct txn *txn, struct view view, struct slice key)
{
	return txn_fetch(txn, branch_key(txn, TABLE_LIVE, view.branch, key));
}

static bool inherits(struct txn *txn, const struct branch *branch, struct slice key)
{
	return version_resolve(txn, branch->origin, key).kind == VERSION_VALUE;
}

/* Keeps the present epoch's list in step with a live row that goes from `old` to `new`. */
static void list_change(struct txn *txn, const struct branch *branch, struct slice key,
			const struct version *old, const struct version *new)
{
	bool is_listed = old->kind != VERSION_NONE && old->birth == branch->epoch;
	if (is_listed && new->kind != VERSION_NONE)
		return;
	struct view present = { branch->id, branch->epoch };
	struct slice stored_key = epoch_key(txn, TABLE_CHANGE, present, key);
	enum change change = change_load(txn, stored_key);
	if (change == CHANGE_NONE) {
		bool added = old->kind == VERSION_NONE && !inherits(txn, branch, key);
		change_store(txn, stored_key, added ? CHANGE_ADDED : CHANGE_OTHER);
	} else if (change == CHANGE_ADDED && new->kind == VERSION_NONE) {
		change_store(txn, stored_key, CHANGE_NONE);
	}
}

/* Returns whether a stored value was destroyed. */
static bool replace(struct txn *txn, const struct branch *branch, struct slice key,
		    const struct version *new)
{
	INVARIANT(!branch->dropped);
	struct slice stored_key = branch_key(txn, TABLE_LIVE, branch->id, key);
	struct version old = version_load(txn, stored_key);
	if (old.kind == new->kind &&new->kind != VERSION_VALUE)
		return false;

	bool keep = old.kind != VERSION_NONE && snapshot_sees(branch, old.birth);
	if (keep) {
		version_store(txn, history_key(txn, branch->id, key, branch->epoch), &old);
		txn->history_moves++;
	}
	if (branch_lists_changes(branch))
		list_change(txn, branch, key, &old, new);
	version_store(txn, stored_key, new);
	return old.kind == VERSION_VALUE && !keep;
}

bool versioned_put(struct txn *txn, uint64_t id, struct slice key, struct slice value)
{
	INVARIANT(key.len <= VERSIONED_MAX_KEY_BYTES);
	struct branch branch = branch_load(txn, id);
	return replace(txn, &branch, key, &(struct version){ VERSION_VALUE, branch.epoch, value });
}

bool versioned_delete(struct txn *txn, uint64_t id, struct slice key)
{
	INVARIANT(key.len <= VERSIONED_MAX_KEY_BYTES);
	struct branch branch = branch_load(txn, id);
	enum version_kind kind = inherits(txn, &branch, key) ? VERSION_WHITEOUT : VERSION_NONE;
	return replace(txn, &branch, key, &(struct version){ .kind = kind, .birth = branch.epoch });
}
