#include "mds/blobs/hold.h"

#include "mds/core/row.h"

#define ROWS_PER_STEP 128

static void decode(struct slice key, struct slice value, struct hold *hold)
{
	struct reader row = row_open(value);
	hold->id = ~key_part(key, 0);
	hold->bound = read_varint(&row);
	read_text(&row, hold->name, sizeof(hold->name));
	read_text(&row, hold->file, sizeof(hold->file));
	hold->created_ms = read_varint(&row);
	hold->until_ms = read_varint(&row);
	row_close(&row, "backup");
}

bool hold_before(struct task *task, uint64_t before, struct hold *hold)
{
	struct slice key, value;
	if (!before ||
	    !row_first(task, KEY(TABLE_HOLD), KEY(TABLE_HOLD, ~(before - 1)), &key, &value))
		return false;
	decode(key, value, hold);
	return true;
}

bool hold_get(struct task *task, uint64_t id, struct hold *hold)
{
	return hold_before(task, id + 1, hold) && hold->id == id;
}

bool hold_named(struct task *task, const char *name, struct hold *hold)
{
	struct cursor *cursor = txn_scan(task->txn, KEY(TABLE_HOLD), KEY(TABLE_HOLD));
	bool found = false;
	for (struct slice key, value; !found && cursor_next(cursor, &key, &value);) {
		decode(key, value, hold);
		found = strcmp(hold->name, name) == 0;
	}
	cursor_close(cursor);
	return found;
}

/* One row answers for all holds, so that without any they cost a read and no scan. */
static void note_highest_bound(struct task *task)
{
	struct hold hold;
	if (!hold_before(task, UINT64_MAX, &hold)) {
		txn_delete(task->txn, KEY(TABLE_HOLD_BOUND));
		return;
	}
	while (!hold.bound && hold_before(task, hold.id, &hold))
		continue;
	row_put_number(task, KEY(TABLE_HOLD_BOUND), MAX(hold.bound, 1));
}

void hold_put(struct task *task, const struct hold *hold)
{
	struct buf *row = row_begin(task);
	buf_put_varint(row, hold->bound);
	buf_put_sized(row, slice_of_text(hold->name));
	buf_put_sized(row, slice_of_text(hold->file));
	buf_put_varint(row, hold->created_ms);
	buf_put_varint(row, hold->until_ms);
	row_put(task, KEY(TABLE_HOLD, ~hold->id));
	note_highest_bound(task);
}

void hold_end(struct task *task, const struct hold *hold)
{
	txn_delete(task->txn, KEY(TABLE_HOLD, ~hold->id));
	note_highest_bound(task);
	job_add(task, JOB_FREE_HELD, (struct job_subject){ .first = hold->id }, 0);
}

bool hold_covers(struct task *task, uint64_t blob)
{
	return blob < row_get_number(task, KEY(TABLE_HOLD_BOUND));
}

/* Bounds rise with ids, so the newest hold from before its death decides. */
static bool is_needed(struct task *task, uint64_t blob, uint64_t death)
{
	struct hold hold;
	return row_get_number(task, KEY(TABLE_HOLD_BOUND)) && hold_before(task, death, &hold) &&
	       (!hold.bound || blob < hold.bound);
}

bool hold_may_name(struct task *task, uint64_t blob)
{
	return is_needed(task, blob, counter_floor(task->core, COUNTER_SERIAL));
}

static void remove_now(struct task *task, uint64_t tombstone)
{
	job_add(task, JOB_REMOVE_BLOB, (struct job_subject){ .first = tombstone }, 0);
}

void tombstone_discard(struct task *task, uint64_t tombstone, uint64_t blob)
{
	uint64_t death = counter_floor(task->core, COUNTER_SERIAL);
	if (is_needed(task, blob, death))
		row_put_number(task, KEY(TABLE_HELD_BLOB, death, tombstone), blob);
	else
		remove_now(task, tombstone);
}

struct free_job {
	struct job job;
	uint64_t death, tombstone; /* Where it goes on. */
};

static pt_err free_held(struct job *job)
{
	struct free_job *at = CONTAINER_OF(job, struct free_job, job);
	struct task *task = &job->task;
	at->death = MAX(at->death, job->subject.first);
	for (size_t rows = 0; rows < ROWS_PER_STEP; rows++, at->tombstone++) {
		struct slice key, value;
		if (!row_first(task, KEY(TABLE_HELD_BLOB),
			       KEY(TABLE_HELD_BLOB, at->death, at->tombstone), &key, &value))
			return PT_OK;
		at->death = key_part(key, 0);
		at->tombstone = key_part(key, 1);
		if (is_needed(task, row_number(value), at->death))
			continue;
		txn_delete(task->txn, key);
		remove_now(task, at->tombstone);
	}
	return task_yield(task);
}

const struct job_class free_held_job = {
	.name = "free what a backup held",
	.size = sizeof(struct free_job),
	.max_running = 1,
	.max_delay_ms = 1000,
	.step = free_held,
};
