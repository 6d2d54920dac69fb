/* Each name of a file is in its inode's row or in a link row, so only those rows are compared.
 * A name is a directory's number and an entry in it, and so stays when the directory moves. */
#include "mds/ops/diff.h"

#include "mds/core/tables.h"
#include "mds/fs/directory.h"
#include "mds/fs/xattr.h"

#define KEYS_PER_STEP 256
#define READS_PER_STEP 4096
#define MAX_CHANGES_PER_KEY 3
/* Bounds each walk toward the root. No path that a system call takes has more. */
#define MAX_LEVELS 2048

enum side { OLD, NEW };

struct diff {
	struct task *task;
	const struct inode *roots[2];
	struct diff_position *position;
	diff_report *report;
	void *arg;
	size_t reads, changes;
	struct slice keys[KEYS_PER_STEP];
	size_t key_count;
};

struct name {
	uint64_t inode, parent;
	struct slice text;
};

static enum side other(enum side side)
{
	return side == OLD ? NEW : OLD;
}

static struct name first_name(const struct inode *inode)
{
	return (struct name){ inode->id.inode, inode->parent, inode->name };
}

static bool get_linked(struct diff *diff, enum side side, uint64_t number, struct inode *inode)
{
	diff->reads++;
	return inode_get_beside(diff->task, diff->roots[side], number, inode) && inode->links &&
	       inode->role == ROLE_PLAIN;
}

/* By its first name. What lies too deep to tell is taken to. */
static bool reaches_root(struct diff *diff, enum side side, struct inode inode)
{
	for (size_t levels = 0; inode.parent && levels < MAX_LEVELS; levels++)
		if (!get_linked(diff, side, inode.parent, &inode))
			return false;
	return inode.parent || inode.id.inode == diff->roots[side]->id.inode;
}

static bool get_visible(struct diff *diff, enum side side, uint64_t number, struct inode *inode)
{
	return get_linked(diff, side, number, inode) && reaches_root(diff, side, *inode);
}

/* The inode that has the name on that side, or 0. */
static uint64_t bearer(struct diff *diff, enum side side, struct name name)
{
	struct inode directory;
	if (!name.parent)
		return diff->roots[side]->id.inode;
	return get_visible(diff, side, name.parent, &directory)
		       ? directory_find(diff->task, &directory, name.text)
		       : 0;
}

static bool is_only_on(struct diff *diff, enum side side, struct name name)
{
	return bearer(diff, side, name) == name.inode &&
	       bearer(diff, other(side), name) != name.inode;
}

static void put_reversed(struct buf *buf, struct slice bytes)
{
	for (size_t i = bytes.len; i-- > 0;)
		buf_put_u8(buf, bytes.data[i]);
}

/* Release with free. */
static char *path_of(struct diff *diff, enum side side, struct name name)
{
	struct buf backwards = { 0 }, path = { 0 };
	struct inode above;
	for (size_t levels = 1;; levels++) {
		put_reversed(&backwards, name.parent ? name.text : slice_of_text(""));
		buf_put_u8(&backwards, '/');
		if (!get_linked(diff, side, name.parent, &above) || !above.parent)
			break;
		if (levels == MAX_LEVELS) {
			put_reversed(&backwards, slice_of_text("..."));
			break;
		}
		name = first_name(&above);
	}
	put_reversed(&path, buf_slice(&backwards));
	buf_put_u8(&path, 0);
	buf_free(&backwards);
	return (char *)path.data;
}

static void report(struct diff *diff, enum diff_change change, enum inode_type type,
		   struct name name, const struct name *from)
{
	char *path = path_of(diff, change == DIFF_REMOVED ? OLD : NEW, name);
	char *from_path = from ? path_of(diff, OLD, *from) : NULL;
	diff->report(diff->arg, change, type, path, from_path);
	diff->changes++;
	free(path);
	free(from_path);
}

static bool is_renamed(struct diff *diff, const struct inode *old, const struct inode *new)
{
	return is_only_on(diff, OLD, first_name(old)) && is_only_on(diff, NEW, first_name(new));
}

/* Whether the name has passed to a new file, from one of its type that was not renamed away. */
static bool is_replaced(struct diff *diff, struct name name)
{
	struct inode old, new, elsewhere;
	if (!get_linked(diff, OLD, bearer(diff, OLD, name), &old) ||
	    !get_linked(diff, NEW, bearer(diff, NEW, name), &new) || old.type != new.type ||
	    old.type == INODE_DIRECTORY || get_visible(diff, OLD, new.id.inode, &elsewhere))
		return false;
	return old.parent != name.parent || !slice_equal(old.name, name.text) ||
	       !get_linked(diff, NEW, old.id.inode, &elsewhere) ||
	       !is_renamed(diff, &old, &elsewhere);
}

static void compare_name(struct diff *diff, enum side side, enum inode_type type, struct name name)
{
	if (!is_only_on(diff, side, name))
		return;
	if (!is_replaced(diff, name))
		report(diff, side == OLD ? DIFF_REMOVED : DIFF_ADDED, type, name, NULL);
	else if (side == NEW)
		report(diff, DIFF_MODIFIED, type, name, NULL);
}

static bool xattrs_differ(struct diff *diff, const struct inode *old, const struct inode *new)
{
	struct slice names[XATTR_MAX_COUNT], was, is;
	if (old->xattr_count != new->xattr_count || old->xattr_bytes != new->xattr_bytes)
		return true;
	size_t count = xattr_list(diff->task, old, names);
	diff->reads += 2 * count;
	for (size_t i = 0; i < count; i++)
		if (!xattr_get(diff->task, old, names[i], &was) ||
		    !xattr_get(diff->task, new, names[i], &is) || !slice_equal(was, is))
			return true;
	return false;
}

static bool is_modified(struct diff *diff, const struct inode *old, const struct inode *new)
{
	if (old->type != INODE_DIRECTORY &&
	    (old->revision != new->revision || old->size != new->size ||
	     old->mtime_ns != new->mtime_ns))
		return true;
	return old->mode != new->mode || old->uid != new->uid || old->gid != new->gid ||
	       !slice_equal(old->acl, new->acl) || xattrs_differ(diff, old, new);
}

static void compare_inode(struct diff *diff, uint64_t number)
{
	struct inode old, new;
	bool was = get_linked(diff, OLD, number, &old), is = get_linked(diff, NEW, number, &new);
	bool was_visible = was && reaches_root(diff, OLD, old);
	bool is_visible = is && reaches_root(diff, NEW, new);
	bool stays = was_visible && is_visible;
	bool keeps_name = stays && old.parent == new.parent &&slice_equal(old.name, new.name);
	if (stays && !keeps_name && is_renamed(diff, &old, &new)) {
		struct name from = first_name(&old);
		report(diff, DIFF_RENAMED, new.type, first_name(&new), &from);
	} else if (!keeps_name) {
		if (was_visible)
			compare_name(diff, OLD, old.type, first_name(&old));
		if (is_visible)
			compare_name(diff, NEW, new.type, first_name(&new));
	}
	if (stays && is_modified(diff, &old, &new))
		report(diff, DIFF_MODIFIED, new.type, first_name(&new), NULL);
	if (was && is && was_visible != is_visible && new.type == INODE_DIRECTORY &&
	    diff->position->stage == DIFF_CHANGED_ROWS)
		diff->position->stage = DIFF_CHANGED_ROWS_THEN_REST;
}

static void compare_link(struct diff *diff, struct slice key)
{
	struct name name = { key_part(key, 0), key_part(key, 1), key_rest(key, 2) };
	struct versioned_row row;
	struct inode inode;
	for (enum side side = OLD; side <= NEW; side++)
		if (versioned_get(diff->task->txn, diff->roots[side]->view, key, &row) &&
		    get_linked(diff, side, name.inode, &inode))
			compare_name(diff, side, inode.type, name);
}

static void move_to(struct diff *diff, struct slice key)
{
	diff->position->key.len = 0;
	buf_put(&diff->position->key, key.data, key.len);
}

static void gather(void *arg, struct slice key, UNUSED const struct slice *before,
		   UNUSED const struct slice *after)
{
	struct diff *diff = arg;
	if (key.data[0] <= TABLE_LINK)
		diff->keys[diff->key_count++] = key;
}

/* Both return whether the stage has no key left. */
static bool gather_changed(struct diff *diff)
{
	struct buf *key = &diff->position->key;
	return versioned_diff(diff->task->txn, diff->roots[OLD]->view, diff->roots[NEW]->view, key,
			      KEYS_PER_STEP, gather, diff) ||
	       key->data[0] > TABLE_LINK;
}

static bool gather_unchanged(struct diff *diff)
{
	struct txn *txn = diff->task->txn;
	struct versioned_cursor *cursor = versioned_scan(
		txn, diff->roots[NEW]->view, slice_of_text(""), buf_slice(&diff->position->key));
	struct versioned_row new, old;
	bool has_more;
	for (size_t seen = 0;
	     (has_more = versioned_next(cursor, &new) && new.key.data[0] <= TABLE_LINK) &&
	     seen < KEYS_PER_STEP;
	     seen++)
		if (versioned_get(txn, diff->roots[OLD]->view, new.key, &old) &&
		    slice_equal(old.value, new.value))
			gather(diff, old.key, NULL, NULL);
	versioned_close(cursor);
	if (has_more)
		move_to(diff, new.key);
	return !has_more;
}

bool diff_step(struct task *task, const struct inode *old_root, const struct inode *new_root,
	       struct diff_position *position, diff_report *report_change, void *arg)
{
	struct diff diff = { .task = task,
			     .roots = { old_root, new_root },
			     .position = position,
			     .report = report_change,
			     .arg = arg };
	bool ended = position->stage == DIFF_UNCHANGED_ROWS ? gather_unchanged(&diff)
							    : gather_changed(&diff);
	for (const struct slice *key = diff.keys; key < diff.keys + diff.key_count; key++) {
		if (diff.reads >= READS_PER_STEP ||
		    diff.changes + MAX_CHANGES_PER_KEY > DIFF_MAX_CHANGES_PER_STEP) {
			move_to(&diff, *key);
			return false;
		}
		if (key->data[0] == TABLE_INODE)
			compare_inode(&diff, key_part(*key, 0));
		else
			compare_link(&diff, *key);
	}
	if (!ended || position->stage != DIFF_CHANGED_ROWS_THEN_REST)
		return ended;
	position->stage = DIFF_UNCHANGED_ROWS;
	position->key.len = 0;
	return false;
}
