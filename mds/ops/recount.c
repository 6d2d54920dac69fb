#include "mds/ops/recount.h"

#include "mds/core/tables.h"
#include "mds/fs/quota.h"

#define INODES_PER_STEP 256

/* Stores the tally, and returns whether it is complete. */
static bool count_some(struct task *task, uint64_t branch, struct tally *tally)
{
	struct versioned_cursor *cursor =
		versioned_scan(task->txn, view_live(branch), KEY(TABLE_INODE),
			       KEY(TABLE_INODE, tally->next_inode));
	for (size_t seen = 0; seen < INODES_PER_STEP && !tally_is_complete(tally); seen++) {
		struct versioned_row row;
		bool visible;
		if (!versioned_next_key(cursor, &row, &visible) ||
		    key_part(row.key, 0) >= tally->end_inode) {
			tally->next_inode = tally->end_inode;
			break;
		}
		struct usage usage = visible ? inode_row_usage(row.value) : (struct usage){ 0 };
		tally->usage.bytes += usage.bytes;
		tally->usage.files += usage.files;
		tally->next_inode = key_part(row.key, 0) + 1;
	}
	versioned_close(cursor);
	tally_put(task, branch, tally);
	return tally_is_complete(tally);
}

void usage_follow_quota(struct task *task, const struct volume *volume)
{
	struct tally tally;
	bool has_tally = tally_get(task, view_live(volume->branch), &tally);
	if (!volume_has_quota(volume)) {
		if (has_tally)
			tally_delete(task, volume->branch);
		return;
	}
	if (!has_tally)
		tally.end_inode = inode_number_floor(task, volume);
	if (!tally_is_complete(&tally) && !count_some(task, volume->branch, &tally))
		job_add(task, JOB_COUNT_USAGE, (struct job_subject){ .first = volume->id }, 0);
}

static pt_err count_usage(struct job *job)
{
	struct task *task = &job->task;
	struct volume volume;
	struct tally tally;
	if (!volume_get(task, job->subject.first, &volume) ||
	    !tally_get(task, view_live(volume.branch), &tally) ||
	    count_some(task, volume.branch, &tally))
		return PT_OK;
	return task_yield(task);
}

const struct job_class count_usage_job = {
	.name = "count usage",
	.size = sizeof(struct job),
	.max_running = 2,
	.max_delay_ms = 1000,
	.step = count_usage,
};
