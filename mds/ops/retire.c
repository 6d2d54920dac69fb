#include "mds/ops/retire.h"

#include "mds/core/row.h"
#include "mds/fs/schedule.h"
#include "mds/ops/recall.h"
#include "mds/ops/recount.h"

#define ITEMS_PER_STEP 32
#define ROWS_PER_STEP 256
#define FENCE_POLL_MS 20
/* A read of a clone may have to ask each of its origins. */
#define MAX_BRANCH_DEPTH 4

static void release_state(struct task *task, uint64_t id, uint64_t branch)
{
	job_add(task, JOB_RELEASE_STATE, (struct job_subject){ .first = id, .second = branch }, 0);
}

static void drop_view(struct task *task, struct view view)
{
	view_drop(task->txn, view);
	job_add(task, JOB_RECLAIM, (struct job_subject){ 0 }, 0);
}

void snapshot_retire(struct task *task, struct volume *volume, const struct snapshot *snapshot)
{
	snapshot_remove(task, volume, snapshot);
	retired_put(task, snapshot->id, snapshot->view);
	release_state(task, snapshot->id, 0);
}

void volume_retire(struct task *task, const struct volume *volume)
{
	struct schedule schedule = { .id = 0 };
	while (schedule_next(task, volume->id, schedule.id, &schedule))
		schedule_delete(task, &schedule);
	volume_delete(task, volume);
	retired_put(task, volume->id, view_live(volume->branch));
	release_state(task, volume->id, 0);
}

void volume_flatten(struct task *task, const struct volume *volume)
{
	job_add(task, JOB_FLATTEN, (struct job_subject){ .first = volume->branch }, 0);
}

bool volume_is_flattening(struct task *task, const struct volume *volume)
{
	struct job_row job = { .kind = JOB_FLATTEN, .subject = { .first = volume->branch } };
	return job_find(task, &job, false) && job.kind == JOB_FLATTEN &&
	       job.subject.first == volume->branch;
}

void volume_reap_orphans(struct task *task, const struct volume *volume)
{
	job_add(task, JOB_REAP_ORPHANS,
		(struct job_subject){ .first = volume->id, .second = volume->branch }, 0);
}

void volume_show(struct task *task, struct volume *volume, const struct snapshot *snapshot)
{
	volume->shown = snapshot->id;
	volume->shown_view = snapshot->view;
	release_state(task, volume->id, snapshot->id);
}

void volume_branch_off(struct task *task, struct volume *volume, const struct snapshot *origin,
		       const char *origin_volume)
{
	uint64_t former = volume->branch;
	volume->branch = volume->least_change = counter_next(task, COUNTER_SERIAL);
	text_format(volume->origin, sizeof(volume->origin), "%s@%s", origin_volume, origin->name);
	branch_clone(task->txn, volume->branch, origin->view);
	volume_put(task, volume);
	usage_follow_quota(task, volume);
	volume_reap_orphans(task, volume);
	if (branch_depth(task->txn, volume->branch) > MAX_BRANCH_DEPTH)
		volume_flatten(task, volume);
	if (former) {
		drop_view(task, view_live(former));
		release_state(task, volume->id, volume->branch);
	}
}

struct release_job {
	struct job job;
	uint64_t last_snapshot;
	struct state next; /* Only its place. */
};

static bool file_exists(struct task *task, struct file_id file)
{
	struct inode inode;
	return inode_find(task, file, &inode) && inode.home && inode.role == ROLE_PLAIN;
}

/* Clients cannot close what has become stale, so we do. Returns whether it is finished. */
static bool release_some(struct release_job *release)
{
	struct task *task = &release->job.task;
	release->next.file.volume = release->job.subject.first;
	for (size_t done = 0; done < ITEMS_PER_STEP && !task_is_heavy(task); done++) {
		struct state_cursor cursor = states_scan_from(task, &release->next);
		struct state state;
		bool found = states_next(&cursor, &state);
		states_close(&cursor);
		if (!found || state.file.volume != release->next.file.volume)
			return true;
		release->next = (struct state){ .file = state.file,
						.kind = state.kind,
						.client = state.client,
						.id = state.id };
		if (file_exists(task, state.file))
			release->next = (struct state){ .file = { state.file.volume,
								  state.file.inode + 1 } };
		else if (state.kind == STATE_LAYOUT)
			layout_end(task, &state, END_REVOKED);
		else
			state_delete(task, &state);
	}
	return false;
}

static pt_err run_release(struct job *job)
{
	struct release_job *release = CONTAINER_OF(job, struct release_job, job);
	struct task *task = &job->task;
	uint64_t id = job->subject.first;
	struct snapshot snapshot;
	struct slice key, value;
	struct view view;
	/* The job of a rollback leaves a later deletion to that one's job. */
	bool retired = retired_get(task, id, &view);
	if (retired == (job->subject.second != 0))
		return PT_OK;
	for (size_t done = 0; retired && snapshot_next(task, id, release->last_snapshot, &snapshot);
	     done++) {
		if (done == ITEMS_PER_STEP)
			return task_yield(task);
		snapshot_retire(task, NULL, &snapshot);
		release->last_snapshot = snapshot.id;
	}
	if (!release_some(release))
		return task_yield(task);
	if (!retired)
		return PT_OK;
	/* Once the view has gone, a blob that its readers still reach may be written in place. */
	if (row_first(task, KEY(TABLE_FILE_FENCE, id), KEY(TABLE_FILE_FENCE, id), &key, &value))
		return task_sleep(task, FENCE_POLL_MS);
	retired_delete(task, id);
	drop_view(task, view);
	return PT_OK;
}

struct reap_job {
	struct job job;
	uint64_t next_inode;
};

/* The jobs and opens that would have ended a new branch's orphans were its origin's. */
static pt_err reap_orphans(struct job *job)
{
	struct reap_job *reap = CONTAINER_OF(job, struct reap_job, job);
	struct task *task = &job->task;
	struct volume volume;
	struct inode root, orphan;
	struct versioned_row row;
	if (!volume_get(task, job->subject.first, &volume) ||
	    volume.branch != job->subject.second || volume_is_replica(&volume))
		return PT_OK;
	INVARIANT(inode_get(task, &volume, volume.root, &root));
	for (size_t done = 0; inode_row_first(task, &root, KEY(TABLE_ORPHAN),
					      KEY(TABLE_ORPHAN, reap->next_inode), &row);
	     done++) {
		if (done == ITEMS_PER_STEP || task_is_heavy(task))
			return task_yield(task);
		inode_load_beside(task, &root, key_part(row.key, 0), &orphan);
		reap->next_inode = orphan.id.inode + 1;
		struct job_subject subject = { .first = volume.id, .second = orphan.id.inode };
		job_add(task, orphan.role == ROLE_HOLDER ? JOB_EMPTY_HOLDER : JOB_TEND_FILE,
			subject, 0);
		file_dispose(task, &orphan);
	}
	return PT_OK;
}

static void count_destroyed(void *task, UNUSED uint64_t branch, struct slice key,
			    struct slice value)
{
	uint64_t blob = segment_row_blob(key, value);
	if (blob)
		blob_unreference(task, blob);
}

static pt_err reclaim(struct job *job)
{
	struct task *task = &job->task;
	return versioned_reclaim(task->txn, ROWS_PER_STEP, count_destroyed, task)
		       ? PT_OK
		       : task_yield(task);
}

static void count_copied(void *task, UNUSED uint64_t branch, struct slice key, struct slice value)
{
	uint64_t blob = segment_row_blob(key, value);
	if (blob)
		blob_reference(task, blob);
}

static pt_err flatten(struct job *job)
{
	struct task *task = &job->task;
	if (!branch_flatten(task->txn, job->subject.first, ROWS_PER_STEP, count_copied, task))
		return task_yield(task);
	job_add(task, JOB_RECLAIM, (struct job_subject){ 0 }, 0);
	return PT_OK;
}

const struct job_class release_state_job = {
	.name = "release stale state",
	.size = sizeof(struct release_job),
	.max_running = 16,
	.max_delay_ms = 1000,
	.step = run_release,
};

const struct job_class reap_orphans_job = {
	.name = "reap orphans",
	.size = sizeof(struct reap_job),
	.max_running = 4,
	.max_delay_ms = 1000,
	.step = reap_orphans,
};

const struct job_class reclaim_job = {
	.name = "reclaim space",
	.size = sizeof(struct job),
	.max_running = 1,
	.max_delay_ms = 1000,
	.step = reclaim,
};

const struct job_class flatten_job = {
	.name = "split volume",
	.size = sizeof(struct job),
	.max_running = 2,
	.max_delay_ms = 1000,
	.step = flatten,
};
