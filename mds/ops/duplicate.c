#include "mds/ops/duplicate.h"

#include "mds/fs/directory.h"
#include "mds/fs/namespace.h"
#include "mds/fs/segment.h"
#include "mds/fs/xattr.h"
#include "mds/ops/holder.h"

#define MOVES_PER_STEP 256
#define MAX_LINKED_FILES 1000000
#define TOP_NAME slice_of_text("copy")

/* A copy that still lacks entries or segments. */
struct unfinished {
	uint64_t source, copy;
	uint64_t position; /* The last cookie done, or the next offset. */
};

/* A file of which further names may come. */
struct linked {
	uint64_t copy;
	uint32_t names_left;
};

struct duplication {
	struct mds *mds;
	struct file_id holder, source;
	uint64_t branch, source_branch;
	struct buf stack;  /* Of struct unfinished. */
	struct map linked; /* By the source's number. */
};

static struct unfinished *top_of(const struct duplication *duplication)
{
	return (struct unfinished *)(void *)(duplication->stack.data + duplication->stack.len) - 1;
}

static void copy_attributes(struct task *task, const struct inode *source, struct inode *copy)
{
	copy->mode = source->mode;
	copy->acl = source->acl;
	copy->uid = source->uid;
	copy->gid = source->gid;
	copy->atime_ns = source->atime_ns;
	copy->mtime_ns = source->mtime_ns;
	copy->size = source->type == INODE_DIRECTORY ? 0 : source->size;
	copy->segment_bytes = source->segment_bytes;
	copy->revision = source->revision;
	copy->target = source->target;
	copy->device_major = source->device_major;
	copy->device_minor = source->device_minor;
	xattr_copy_all(task, source, copy);
}

static pt_err begin_copy(struct duplication *duplication, struct task *task,
			 const struct volume *volume, const struct inode *source,
			 struct inode *copy)
{
	inode_init(task, volume, source->type, copy);
	copy_attributes(task, source, copy);
	if (source->type == INODE_DIRECTORY ? source->size : source->segment_count)
		buf_put(&duplication->stack,
			&(struct unfinished){ .source = source->id.inode, .copy = copy->id.inode },
			sizeof(struct unfinished));
	if (source->type == INODE_DIRECTORY || source->links <= 1)
		return PT_OK;
	if (map_count(&duplication->linked) == MAX_LINKED_FILES)
		return PT_ERR_TOO_MANY_LINKS;
	map_put(&duplication->linked, MAP_KEY(source->id.inode),
		mem_copy(&(struct linked){ copy->id.inode, source->links - 1 },
			 sizeof(struct linked)));
	return PT_OK;
}

/* The caller stores `directory`. */
static pt_err add_name(struct duplication *duplication, struct task *task,
		       const struct volume *volume, const struct inode *source,
		       struct inode *directory, struct slice name)
{
	struct inode copy;
	struct linked *linked = map_get(&duplication->linked, MAP_KEY(source->id.inode));
	if (!linked)
		TRY(begin_copy(duplication, task, volume, source, &copy));
	else if (!inode_get(task, volume, linked->copy, &copy) || !copy.links)
		return PT_ERR_CONFLICT;
	else if (--linked->names_left == 0)
		free(map_remove(&duplication->linked, MAP_KEY(source->id.inode)));
	if (directory_find(task, directory, name))
		return PT_ERR_CONFLICT;
	TRY(namespace_attach(task, directory, name, &copy));
	inode_put(task, &copy);
	return PT_OK;
}

static pt_err copy_entries(struct duplication *duplication, struct task *task,
			   const struct volume *volume, const struct inode *source,
			   struct inode *copy)
{
	struct versioned_cursor *cursor =
		directory_scan(task, source, top_of(duplication)->position);
	struct entry_row row;
	bool found = directory_next(cursor, &row);
	versioned_close(cursor);
	if (!found) {
		duplication->stack.len -= sizeof(struct unfinished);
		return PT_OK;
	}
	top_of(duplication)->position = row.cookie;
	for (size_t i = 0; i < row.count; i++) {
		struct inode child;
		inode_load_beside(task, source, row.entries[i].inode, &child);
		TRY(add_name(duplication, task, volume, &child, copy, row.entries[i].name));
	}
	inode_put(task, copy);
	return PT_OK;
}

static pt_err copy_segment(struct duplication *duplication, struct task *task,
			   const struct inode *source, struct inode *copy)
{
	struct blob blob, other;
	if (!segment_next(task, source, top_of(duplication)->position, &blob) ||
	    blob.offset >= source->size) {
		duplication->stack.len -= sizeof(struct unfinished);
		return PT_OK;
	}
	INVARIANT(!(blob.flags & BLOB_CHANGING));
	if (copy->segment_bytes != source->segment_bytes ||
	    segment_get(task, copy, blob.offset, &other))
		return PT_ERR_CONFLICT;
	top_of(duplication)->position = blob.end;
	segment_add(task, copy, &blob);
	inode_put(task, copy);
	return PT_OK;
}

static pt_err begin(struct duplication **own, struct mds *mds, struct task *task,
		    const struct inode *source, const struct volume *volume)
{
	struct inode holder;
	holder_create(task, volume, 0, &holder);
	*own = mem_alloc(sizeof(**own));
	**own = (struct duplication){ .mds = mds,
				      .holder = holder.id,
				      .source = source->id,
				      .branch = volume->branch,
				      .source_branch = source->view.branch };
	map_put(&mds->duplications, MAP_KEY(holder.id), *own);
	TRY(add_name(*own, task, volume, source, &holder, TOP_NAME));
	inode_put(task, &holder);
	return PT_OK;
}

static pt_err take_from_holder(const struct duplication *duplication, struct task *task,
			       const struct volume *volume, struct inode *copy)
{
	struct inode holder;
	INVARIANT(inode_get(task, volume, duplication->holder.inode, &holder));
	inode_load_beside(task, &holder, directory_find(task, &holder, TOP_NAME), copy);
	namespace_detach(task, &holder, TOP_NAME, copy);
	inode_put(task, &holder);
	return PT_OK;
}

/* A client that guesses a handle can meddle with the copy. That fails it, and nothing else. */
pt_err duplication_step(struct duplication **own, struct mds *mds, struct task *task,
			const struct inode *source, const struct volume *volume, struct inode *copy)
{
	if (!*own)
		TRY(begin(own, mds, task, source, volume));
	struct duplication *duplication = *own;
	if (duplication->branch != volume->branch ||
	    duplication->source_branch != source->view.branch ||
	    !file_id_equal(duplication->source, source->id))
		return PT_ERR_CONFLICT;
	for (size_t moves = 0; duplication->stack.len; moves++) {
		struct inode from, to;
		if (moves == MOVES_PER_STEP || task_is_heavy(task))
			return task_yield(task);
		inode_load_beside(task, source, top_of(duplication)->source, &from);
		if (!inode_get(task, volume, top_of(duplication)->copy, &to) || !to.links)
			return PT_ERR_CONFLICT;
		TRY(from.type == INODE_DIRECTORY
			    ? copy_entries(duplication, task, volume, &from, &to)
			    : copy_segment(duplication, task, &from, &to));
	}
	return take_from_holder(duplication, task, volume, copy);
}

void duplication_end(struct duplication **own)
{
	struct duplication *duplication = *own;
	if (!duplication)
		return;
	map_remove(&duplication->mds->duplications, MAP_KEY(duplication->holder));
	core_notify(duplication->mds->core, file_topic(duplication->holder));
	for (void *linked; (linked = map_pop(&duplication->linked));)
		free(linked);
	buf_free(&duplication->stack);
	free(duplication);
	*own = NULL;
}
