#include "mds/ops/versions.h"

#include "mds/core/events.h"
#include "mds/fs/path.h"
#include "mds/ops/duplicate.h"
#include "mds/ops/freeze.h"
#include "mds/ops/recall.h"
#include "mds/ops/timekeeper.h"

#define DROPS_PER_STEP 32
/* More than one, so that a lowered count is reached in time. */
#define DROPS_PER_KEEP 2
#define LEVELS_PER_DROP 8
#define LEVELS_PER_DESCENT 32

static struct job_subject subject_of(struct file_id file)
{
	return (struct job_subject){ .first = file.volume, .second = file.inode };
}

/* Directories that it leaves empty go too. Returns the one above the last that went. */
static uint64_t drop_leaf(struct task *task, const struct inode *leaf)
{
	struct inode inode = *leaf;
	struct kept beneath;
	for (size_t levels = 0; levels < LEVELS_PER_DROP; levels++) {
		uint64_t parent = inode.parent;
		kept_remove(task, &inode);
		inode_put(task, &inode); /* It stays for now if a rollback has left it open. */
		file_dispose(task, &inode);
		inode_load_beside(task, leaf, parent, &inode);
		if (inode.role != ROLE_KEPT || kept_any_in(task, &inode, &beneath))
			return parent;
	}
	job_add(task, JOB_PURGE_VERSIONS, subject_of(inode.id), 0);
	return inode.id.inode;
}

void version_drop(struct task *task, const struct inode *file)
{
	INVARIANT(file->type != INODE_DIRECTORY);
	drop_leaf(task, file);
}

/* Drops one version at or beneath `top`, or goes down toward one. What is kept never moves, so the
 * place stays beneath `top` for as long as it is kept in that branch. */
static void descend_and_drop(struct task *task, const struct inode *top, struct descent *descent)
{
	struct inode inode;
	struct kept beneath;
	if (descent->branch != top->view.branch || descent->top != top->id.inode ||
	    !inode_get_beside(task, top, descent->at, &inode) || inode.role != ROLE_KEPT)
		inode = *top;
	*descent = (struct descent){ .branch = top->view.branch, .top = top->id.inode };
	for (size_t levels = 0;
	     inode.type == INODE_DIRECTORY && kept_any_in(task, &inode, &beneath); levels++) {
		descent->at = inode.id.inode;
		if (levels == LEVELS_PER_DESCENT)
			return;
		inode_load_beside(task, top, beneath.inode, &inode);
	}
	descent->at = drop_leaf(task, &inode);
}

static void drop_listed(struct task *task, const struct inode *known, const struct kept *kept,
			struct descent *descent)
{
	struct inode inode;
	inode_load_beside(task, known, kept->inode, &inode);
	descend_and_drop(task, &inode, descent);
}

bool versions_drop_beneath(struct task *task, const struct inode *directory,
			   struct descent *descent)
{
	struct kept kept;
	for (size_t drops = 0; kept_any_in(task, directory, &kept); drops++) {
		if (drops == DROPS_PER_STEP || task_is_heavy(task))
			return false;
		drop_listed(task, directory, &kept, descent);
	}
	return true;
}

static void keep(struct task *task, const struct volume *volume, const struct inode *parent,
		 struct inode *inode, enum kept_cause cause)
{
	bool is_directory = inode->type == INODE_DIRECTORY;
	struct kept surplus[DROPS_PER_KEEP];
	kept_add(task, inode, cause);
	size_t count =
		kept_list(task, parent, inode->name, is_directory,
			  volume->keep_versions ? volume->keep_versions : VOLUME_MAX_KEPT_VERSIONS,
			  surplus, ARRAY_LEN(surplus));
	for (size_t i = 0; i < count; i++) {
		if (is_directory)
			job_add(task, JOB_PURGE_VERSIONS,
				subject_of((struct file_id){ volume->id, surplus[i].inode }), 0);
		else
			drop_listed(task, parent, &surplus[i], &(struct descent){ 0 });
	}
}

static bool is_newest_version(struct task *task, const struct inode *parent,
			      const struct inode *inode)
{
	struct kept newest;
	struct inode version;
	if (!kept_list(task, parent, inode->name, false, 0, &newest, 1))
		return false;
	inode_load_beside(task, parent, newest.inode, &version);
	return version.revision == inode->revision && version.size == inode->size;
}

static bool is_changing(struct task *task, const struct inode *inode)
{
	struct blob blob;
	return blob_find_changing(task, inode->id, &blob);
}

bool version_keep_removed(struct task *task, struct inode *inode)
{
	struct volume volume;
	struct inode parent;
	struct kept beneath;
	if (!inode->parent || !volume_get(task, inode->id.volume, &volume))
		return false;
	bool is_versioned = inode->type == INODE_FILE && volume.keep_versions;
	bool changing = is_versioned && is_changing(task, inode);
	bool wanted = inode->type == INODE_DIRECTORY ? kept_any_in(task, inode, &beneath)
						     : changing || (is_versioned && inode->size);
	if (!wanted || !inode_get_beside(task, inode, inode->parent, &parent) ||
	    (is_versioned && !changing && is_newest_version(task, &parent, inode)))
		return false;
	keep(task, &volume, &parent, inode, KEPT_REMOVED);
	return true;
}

static bool wants_version(struct task *task, const struct inode *inode, struct volume *volume)
{
	return !inode->version_kept && inode->links && volume_get(task, inode->id.volume, volume) &&
	       volume->keep_versions && !inode->in_replica;
}

static void mark_kept(struct task *task, struct inode *inode)
{
	inode->version_kept = true;
	inode_put(task, inode);
}

pt_err version_keep_first(struct task *task, struct inode *inode)
{
	struct volume volume;
	if (!wants_version(task, inode, &volume))
		return PT_OK;
	if (inode->size == 0 && !is_changing(task, inode)) {
		mark_kept(task, inode);
		return PT_OK;
	}
	job_add(task, JOB_KEEP_VERSION, subject_of(inode->id), 0);
	return task_wait_for(task, file_topic(inode->id));
}

void version_end_rewrite(struct task *task, struct inode *inode)
{
	if (!inode->version_kept || inode_is_read_only(inode) ||
	    file_use_get(task, inode->id).writers)
		return;
	inode->version_kept = false;
	inode_put(task, inode);
}

struct keep_job {
	struct job job;
	struct duplication *duplication;
	uint64_t revision; /* That is being copied. */
	uint64_t settle_by_ms;
};

static pt_err clone_as_version(struct keep_job *job, const struct volume *volume,
			       const struct inode *inode)
{
	struct task *task = &job->job.task;
	struct inode parent, copy;
	if (job->duplication && job->revision != inode->revision)
		duplication_end(&job->duplication);
	job->revision = inode->revision;
	TRY(file_settle(job->job.context, task, inode, &job->settle_by_ms));
	inode_load_beside(task, inode, inode->parent, &parent);
	if (inode->size == 0 || is_newest_version(task, &parent, inode))
		return PT_OK;
	TRY(duplication_step(&job->duplication, job->job.context, task, inode, volume, &copy));
	if (copy.links)
		return PT_ERR_CONFLICT;
	copy.parent = inode->parent;
	copy.name = inode->name;
	keep(task, volume, &parent, &copy, KEPT_REWRITTEN);
	return PT_OK;
}

static bool is_lost(struct task *task, struct file_id file)
{
	struct blob blob;
	return blob_find_changing(task, file, &blob) && (blob.flags & BLOB_FAILING);
}

static pt_err keep_version(struct job *job)
{
	struct task *task = &job->task;
	struct file_id file = { job->subject.first, job->subject.second };
	struct volume volume;
	struct inode inode;
	if (inode_find(task, file, &inode) && wants_version(task, &inode, &volume)) {
		pt_err err =
			clone_as_version(CONTAINER_OF(job, struct keep_job, job), &volume, &inode);
		if (err == PT_WAIT)
			return err;
		if (err != PT_OK && err != PT_ERR_IO) {
			task_undo(task);
			return err;
		}
		/* An outage must not cost a version. The writer waits on, and asks again. */
		if (err == PT_ERR_IO && !is_lost(task, file))
			return PT_OK;
		/* Data that is lost must not keep its file from being written anew. */
		if (err == PT_ERR_IO) {
			char path[PATH_MAX];
			path_of_file(task, file, path);
			event_add(task, EVENT_VERSION_MISSED, "no copy can be fenced of %s", path);
		}
		mark_kept(task, &inode);
	}
	core_notify(task->core, file_topic(file));
	return PT_OK;
}

static void release_keep_job(struct job *job)
{
	duplication_end(&CONTAINER_OF(job, struct keep_job, job)->duplication);
}

struct dropping_job {
	struct job job;
	struct descent descent;
};

static struct descent *descent_of(struct job *job)
{
	return &CONTAINER_OF(job, struct dropping_job, job)->descent;
}

static pt_err purge_versions(struct job *job)
{
	struct task *task = &job->task;
	struct inode kept;
	for (size_t drops = 0;
	     inode_find(task, (struct file_id){ job->subject.first, job->subject.second }, &kept) &&
	     kept.role == ROLE_KEPT && !kept.in_replica;
	     drops++) {
		if (drops == DROPS_PER_STEP || task_is_heavy(task))
			return task_yield(task);
		descend_and_drop(task, &kept, descent_of(job));
	}
	return PT_OK;
}

static uint64_t find_oldest(struct task *task, const struct volume *volume, struct inode *root,
			    struct kept *oldest)
{
	if (!volume->keep_versions_ms || volume_is_replica(volume))
		return UINT64_MAX;
	INVARIANT(inode_get(task, volume, volume->root, root));
	if (!kept_oldest(task, root, 0, oldest))
		return volume->keep_versions_ms;
	uint64_t age_ms = (uint64_t)MAX(task->now_ns - oldest->kept_ns, 0) / 1000000;
	return volume->keep_versions_ms - MIN(volume->keep_versions_ms, age_ms);
}

uint64_t versions_wait_ms(struct task *task, const struct volume *volume)
{
	struct inode root;
	struct kept oldest;
	return find_oldest(task, volume, &root, &oldest);
}

static pt_err expire_versions(struct job *job)
{
	struct task *task = &job->task;
	struct volume volume;
	struct inode root;
	struct kept oldest;
	if (!volume_get(task, job->subject.first, &volume))
		return PT_OK;
	for (size_t drops = 0; find_oldest(task, &volume, &root, &oldest) == 0; drops++) {
		if (drops == DROPS_PER_STEP || task_is_heavy(task))
			return task_yield(task);
		drop_listed(task, &root, &oldest, descent_of(job));
	}
	timekeeper_wake(job->context);
	return PT_OK;
}

const struct job_class keep_version_job = {
	.name = "keep version",
	.size = sizeof(struct keep_job),
	.max_running = 256,
	.max_delay_ms = 1000,
	.step = keep_version,
	.release = release_keep_job,
};

const struct job_class purge_versions_job = {
	.name = "purge versions",
	.size = sizeof(struct dropping_job),
	.max_running = 2,
	.max_delay_ms = 1000,
	.step = purge_versions,
};

const struct job_class expire_versions_job = {
	.name = "expire versions",
	.size = sizeof(struct dropping_job),
	.max_running = 2,
	.max_delay_ms = 1000,
	.step = expire_versions,
};
