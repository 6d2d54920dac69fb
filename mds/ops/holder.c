#include "mds/ops/holder.h"

#include "mds/fs/directory.h"
#include "mds/fs/namespace.h"
#include "mds/ops/mds.h"
#include "mds/ops/upkeep.h"
#include "mds/ops/versions.h"

#define MOVES_PER_STEP 128
#define REMEMBERED_LEVELS 64

void holder_create(struct task *task, const struct volume *volume, uint64_t former_parent,
		   struct inode *holder)
{
	inode_init(task, volume, INODE_DIRECTORY, holder);
	holder->role = ROLE_HOLDER;
	holder->links = 2;
	inode_put(task, holder);
	orphan_put(task, holder, (struct orphan){ 0 });
	job_add(task, JOB_EMPTY_HOLDER,
		(struct job_subject){ volume->id, holder->id.inode, former_parent }, 0);
}

struct emptying {
	struct job job;
	uint64_t directory;
	size_t depth;
	uint64_t cookies[REMEMBERED_LEVELS]; /* Only to save scanning what has been deleted. */
	struct descent descent;
};

/* Clients that stand in a replaced tree can still move directories out of it. */
static bool is_still_beneath(struct task *task, const struct inode *holder,
			     const struct inode *directory, size_t depth)
{
	struct inode ancestor = *directory;
	for (; depth > 0; depth--)
		if (!ancestor.links || !inode_get_beside(task, holder, ancestor.parent, &ancestor))
			return false;
	return ancestor.id.inode == holder->id.inode;
}

static bool next_row(struct task *task, const struct inode *directory, uint64_t after,
		     struct entry_row *row)
{
	struct versioned_cursor *cursor = directory_scan(task, directory, after);
	bool found = directory_next(cursor, row);
	versioned_close(cursor);
	return found;
}

static void remove_leaf(struct job *job, struct inode *directory, struct slice name,
			struct inode *leaf)
{
	struct task *task = &job->task;
	uint64_t former_parent = job->subject.third;
	struct inode parent;
	namespace_detach(task, directory, name, leaf);
	inode_mark_modified(task, directory);
	inode_put(task, directory);
	if (!leaf->links && !former_parent && leaf->type == INODE_FILE)
		leaf->parent = 0;
	else if (!leaf->links && directory->role == ROLE_HOLDER &&
		 inode_get_beside(task, directory, former_parent, &parent))
		leaf->parent = former_parent;
	inode_mark_changed(task, leaf);
	inode_put(task, leaf);
	file_dispose(task, leaf);
}

/* Removes an entry of `directory`, or goes down into it. */
static void take_apart(struct emptying *emptying, struct inode *directory)
{
	struct task *task = &emptying->job.task;
	uint64_t *cookie = &emptying->cookies[emptying->depth % REMEMBERED_LEVELS];
	struct entry_row row;
	struct inode child;
	INVARIANT(next_row(task, directory, *cookie, &row) || next_row(task, directory, 0, &row));
	*cookie = row.cookie - 1;
	inode_load_beside(task, directory, row.entries[0].inode, &child);
	if (child.type != INODE_DIRECTORY || child.size == 0) {
		remove_leaf(&emptying->job, directory, row.entries[0].name, &child);
		return;
	}
	*directory = child;
	emptying->cookies[++emptying->depth % REMEMBERED_LEVELS] = 0;
}

static pt_err empty_holder(struct job *job)
{
	struct emptying *emptying = CONTAINER_OF(job, struct emptying, job);
	const struct mds *mds = job->context;
	struct task *task = &job->task;
	struct file_id id = { job->subject.first, job->subject.second };
	struct inode holder, directory;
	if (map_get(&mds->duplications, MAP_KEY(id)))
		return task_wait_for(task, file_topic(id));
	if (!inode_find(task, id, &holder) || !holder.home || holder.in_replica)
		return PT_OK;
	if (!inode_get_beside(task, &holder, emptying->directory, &directory) ||
	    !is_still_beneath(task, &holder, &directory, emptying->depth)) {
		directory = holder;
		emptying->depth = 0;
	}
	for (size_t moves = 0; directory.size || emptying->depth; moves++) {
		emptying->directory = directory.id.inode;
		if (moves == MOVES_PER_STEP || task_is_heavy(task))
			return task_yield(task);
		if (directory.size) {
			take_apart(emptying, &directory);
		} else {
			inode_load_beside(task, &holder, directory.parent, &directory);
			emptying->depth--;
		}
	}
	if (!versions_drop_beneath(task, &directory, &emptying->descent))
		return task_yield(task);
	directory.role = ROLE_PLAIN;
	directory.links = 0;
	file_dispose(task, &directory);
	return PT_OK;
}

const struct job_class empty_holder_job = {
	.name = "remove hidden tree",
	.size = sizeof(struct emptying),
	.max_running = 256,
	.max_delay_ms = 1000,
	.step = empty_holder,
};
