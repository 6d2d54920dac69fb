#include "mds/fs/schedule.h"

#include "mds/core/row.h"

#define RETRY_MS 60000

bool schedule_next(struct task *task, uint64_t volume, uint64_t after, struct schedule *schedule)
{
	struct slice key, value;
	if (!row_first(task, KEY(TABLE_SCHEDULE, volume), KEY(TABLE_SCHEDULE, volume, after + 1),
		       &key, &value))
		return false;
	struct reader row = row_open(value);
	schedule->volume = volume;
	schedule->id = key_part(key, 1);
	read_text(&row, schedule->name, sizeof(schedule->name));
	schedule->every_ms = read_varint(&row);
	row.failed |= schedule->every_ms == 0;
	schedule->keep = read_varint(&row);
	schedule->made_ms = read_varint(&row);
	schedule->failed_ms = read_varint(&row);
	row_close(&row, "schedule");
	return true;
}

void schedule_put(struct task *task, const struct schedule *schedule)
{
	struct buf *row = row_begin(task);
	buf_put_sized(row, slice_of_text(schedule->name));
	buf_put_varint(row, schedule->every_ms);
	buf_put_varint(row, schedule->keep);
	buf_put_varint(row, schedule->made_ms);
	buf_put_varint(row, schedule->failed_ms);
	row_put(task, KEY(TABLE_SCHEDULE, schedule->volume, schedule->id));
}

void schedule_delete(struct task *task, const struct schedule *schedule)
{
	txn_delete(task->txn, KEY(TABLE_SCHEDULE, schedule->volume, schedule->id));
}

/* Until the next multiple of the period after `last_ms`. A new leader's clock may be a little
 * behind, which must not cause a second run, or far behind, which must not stop them. */
static uint64_t until_next_period(uint64_t last_ms, uint64_t period_ms, uint64_t now_ms)
{
	uint64_t due_ms = (last_ms / period_ms + 1) * period_ms;
	return last_ms && now_ms < due_ms && due_ms - now_ms <= 2 * period_ms ? due_ms - now_ms : 0;
}

uint64_t schedule_wait_ms(const struct schedule *schedule, uint64_t now_ms)
{
	return MAX(
		until_next_period(schedule->made_ms, schedule->every_ms, now_ms),
		until_next_period(schedule->failed_ms, MIN(schedule->every_ms, RETRY_MS), now_ms));
}
