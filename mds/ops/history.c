#include "mds/ops/history.h"

#include "mds/fs/directory.h"
#include "mds/fs/namespace.h"
#include "mds/ops/admin.h"
#include "mds/ops/versions.h"

#define READS_PER_STEP 1024
#define DROPS_PER_STEP 32

static bool is_among(const struct directories *directories, uint64_t number)
{
	for (size_t i = 0; i < directories->count; i++)
		if (directories->numbers[i] == number)
			return true;
	return false;
}

static void descend(struct task *task, const struct inode *root, struct slice name,
		    struct trail *trail)
{
	struct directories *found = &trail->directories;
	struct inode parent, child;
	struct kept kept[HISTORY_MAX_DIRECTORIES];
	trail->parents = *found;
	trail->present = found->count = 0;
	for (size_t i = 0; i < trail->parents.count; i++) {
		inode_load_beside(task, root, trail->parents.numbers[i], &parent);
		if (parent.links &&
		    inode_get_beside(task, root, directory_find(task, &parent, name), &child)) {
			trail->present = child.id.inode;
			if (child.type == INODE_DIRECTORY)
				found->numbers[found->count++] = child.id.inode;
		}
		size_t count = kept_list(task, &parent, name, true, 0, kept,
					 HISTORY_MAX_DIRECTORIES - found->count);
		for (size_t k = 0; k < count; k++)
			found->numbers[found->count++] = kept[k].inode;
	}
}

pt_err trail_follow(struct task *task, const char *path, struct trail *trail, struct error *error)
{
	const char *rest = path;
	struct volume volume;
	struct inode root;
	TRY(admin_resolve_volume(task, &rest, &volume, &root, error));
	*trail = (struct trail){ .volume = volume.id,
				 .branch = volume.branch,
				 .directories = { 1, { volume.root } },
				 .present = volume.root };
	pt_err err = text_format(trail->path, sizeof(trail->path), "%s", rest)
			     ? PT_OK
			     : PT_ERR_NAME_TOO_LONG;
	for (struct slice name; err == PT_OK && (name = path_next_component(&rest)).len;) {
		if (slice_equal(name, slice_of_text(SNAPSHOT_LIST_NAME)))
			return error_set(error, PT_ERR_INVALID,
					 "%.300s: give the file's own path, without .snapshot",
					 path);
		if ((err = name_check(name)) != PT_OK)
			break;
		text_format(trail->name, sizeof(trail->name), "%.*s", (int)name.len,
			    (const char *)name.data);
		descend(task, &root, name, trail);
	}
	return err == PT_OK ? err : error_set(error, err, "%.300s: %s", path, error_text(err));
}

pt_err trail_resume(struct task *task, const struct trail *trail, struct inode *root,
		    struct error *error)
{
	struct volume volume;
	if (!volume_get(task, trail->volume, &volume) || volume.branch != trail->branch)
		return error_set(error, PT_ERR_CONFLICT,
				 "the volume was deleted or rolled back meanwhile: try again");
	INVARIANT(inode_get(task, &volume, volume.root, root));
	return PT_OK;
}

bool trail_find_in_snapshot(struct task *task, const struct trail *trail, const struct inode *root,
			    const struct snapshot *snapshot, struct inode *file)
{
	const char *rest = trail->path;
	INVARIANT(inode_get_in_snapshot(task, snapshot, root->id.inode, file));
	for (struct slice name; (name = path_next_component(&rest)).len;) {
		struct inode directory = *file;
		if (directory.type != INODE_DIRECTORY ||
		    !inode_get_beside(task, &directory, directory_find(task, &directory, name),
				      file))
			return false;
	}
	return file->type == INODE_FILE;
}

bool trail_find_kept(struct task *task, const struct trail *trail, const struct inode *root,
		     uint64_t serial, struct inode *file)
{
	struct kept kept;
	return kept_oldest(task, root, serial, &kept) && kept.serial == serial &&
	       inode_get_beside(task, root, kept.inode, file) && file->type == INODE_FILE &&
	       is_among(&trail->parents, file->parent) &&
	       slice_equal(file->name, slice_of_text(trail->name));
}

bool trail_next_name(struct task *task, const struct trail *trail, const struct inode *root,
		     struct slice after, struct kept *kept, struct inode *inode)
{
	bool found = false;
	for (size_t i = 0; i < trail->directories.count; i++) {
		struct inode directory, candidate;
		struct kept next;
		if (!inode_get_beside(task, root, trail->directories.numbers[i], &directory) ||
		    !kept_next_name(task, &directory, after, &next))
			continue;
		inode_load_beside(task, root, next.inode, &candidate);
		int order = found ? slice_compare(candidate.name, inode->name) : -1;
		if (order < 0 || (order == 0 && next.serial > kept->serial)) {
			*kept = next;
			*inode = candidate;
			found = true;
		}
	}
	return found;
}

static void note(struct history *history, const struct inode *file, struct file_state state)
{
	const uint64_t contents[] = { file->revision, file->size };
	struct file_state *known = map_get(&history->states, MAP_KEY(contents));
	state.file = file->id;
	state.size = file->size;
	state.mtime_ns = file->mtime_ns;
	if (!known)
		map_put(&history->states, MAP_KEY(contents), mem_copy(&state, sizeof(state)));
	else if (state.serial > known->serial)
		*known = state;
}

static void note_kept(struct task *task, const struct inode *parent, const char *name,
		      struct history *history)
{
	struct kept kept[VOLUME_MAX_KEPT_VERSIONS];
	struct inode file;
	size_t count =
		kept_list(task, parent, slice_of_text(name), false, 0, kept, ARRAY_LEN(kept));
	for (size_t i = 0; i < count; i++) {
		inode_load_beside(task, parent, kept[i].inode, &file);
		note(history, &file,
		     (struct file_state){ .source = kept[i].cause == KEPT_REMOVED ? STATE_REMOVED
										  : STATE_REWRITTEN,
					  .serial = kept[i].serial,
					  .recorded_ns = kept[i].kept_ns });
	}
}

bool history_step(struct task *task, const struct trail *trail, const struct inode *root,
		  struct history *history)
{
	struct inode inode;
	struct snapshot snapshot;
	if (!history->begun && inode_get_beside(task, root, trail->present, &inode) &&
	    inode.type == INODE_FILE)
		note(history, &inode,
		     (struct file_state){ .source = STATE_PRESENT,
					  .serial = UINT64_MAX,
					  .recorded_ns = task->now_ns });
	history->begun = true;
	if (history->parents_done < trail->parents.count) {
		if (inode_get_beside(task, root, trail->parents.numbers[history->parents_done++],
				     &inode))
			note_kept(task, &inode, trail->name, history);
		return false;
	}
	size_t reads_each = 2;
	for (const char *rest = trail->path; path_next_component(&rest).len;)
		reads_each += 2;
	for (size_t reads = 0; reads < READS_PER_STEP; reads += reads_each) {
		if (!snapshot_next(task, trail->volume, history->last_snapshot, &snapshot))
			return true;
		history->last_snapshot = snapshot.id;
		struct file_state state = { .source = STATE_IN_SNAPSHOT,
					    .serial = snapshot.id & ~SNAPSHOT_ID_BIT,
					    .recorded_ns = snapshot.created_ns };
		text_format(state.snapshot, sizeof(state.snapshot), "%s", snapshot.name);
		if (trail_find_in_snapshot(task, trail, root, &snapshot, &inode))
			note(history, &inode, state);
	}
	return false;
}

static int newest_first(const void *left, const void *right)
{
	const struct file_state *a = left, *b = right;
	return (a->serial < b->serial) - (a->serial > b->serial);
}

struct file_state *history_list(const struct history *history, size_t *count)
{
	struct map position = history->states;
	*count = map_count(&history->states);
	struct file_state *list = mem_resize(NULL, *count + 1, sizeof(*list));
	for (size_t i = 0; i < *count; i++)
		list[i] = *(const struct file_state *)map_next(&position);
	qsort(list, *count, sizeof(*list), newest_first);
	return list;
}

void history_free(struct history *history)
{
	for (void *state; (state = map_pop(&history->states));)
		free(state);
}

static bool purge_name(struct task *task, const struct trail *trail, const struct inode *root,
		       struct purge *purge)
{
	for (size_t moves = 0; purge->parents_done < trail->parents.count; moves++) {
		struct inode parent, file;
		struct kept kept;
		if (moves == DROPS_PER_STEP || task_is_heavy(task))
			return false;
		if (!inode_get_beside(task, root, trail->parents.numbers[purge->parents_done],
				      &parent) ||
		    !kept_list(task, &parent, slice_of_text(trail->name), false, 0, &kept, 1)) {
			purge->parents_done++;
			continue;
		}
		inode_load_beside(task, root, kept.inode, &file);
		version_drop(task, &file);
		purge->dropped++;
	}
	return true;
}

/* Goes up from `*ancestor` until that is one of the directories, or 0. False if reads ran out. */
static bool climb(struct task *task, const struct directories *directories,
		  const struct inode *root, uint64_t *ancestor, size_t *reads)
{
	for (struct inode inode; *ancestor && !is_among(directories, *ancestor); ++*reads) {
		if (*reads >= READS_PER_STEP)
			return false;
		*ancestor = inode_get_beside(task, root, *ancestor, &inode) ? inode.parent : 0;
	}
	return true;
}

/* It goes through the volume's versions and not the tree, whose files may have none. */
static bool purge_beneath(struct task *task, const struct trail *trail, const struct inode *root,
			  struct purge *purge)
{
	struct kept kept;
	struct inode file;
	uint64_t limit = purge->dropped + DROPS_PER_STEP;
	for (size_t reads = 0;
	     kept_oldest(task, root, purge->next_serial, &kept) && kept.serial < purge->end_serial;
	     reads += 2) {
		if (reads >= READS_PER_STEP || purge->dropped == limit || task_is_heavy(task))
			return false;
		inode_load_beside(task, root, kept.inode, &file);
		if (purge->climbing != kept.serial)
			purge->ancestor = file.type == INODE_FILE ? file.parent : 0;
		purge->climbing = kept.serial;
		if (!climb(task, &trail->directories, root, &purge->ancestor, &reads))
			return false;
		purge->next_serial = kept.serial + 1;
		if (purge->ancestor) {
			version_drop(task, &file);
			purge->dropped++;
		}
	}
	return true;
}

bool purge_step(struct task *task, const struct trail *trail, const struct inode *root,
		struct purge *purge)
{
	if (!purge->end_serial)
		purge->end_serial = counter_floor(task->core, COUNTER_SERIAL);
	return purge_name(task, trail, root, purge) &&
	       (!trail->directories.count || purge_beneath(task, trail, root, purge));
}
