#include "mds/fs/replication.h"

#include "mds/core/row.h"

#define FIRST_RETRY_MS ((uint64_t)250)
#define LONGEST_RETRY_MS 8000
#define LATE_SLACK_MS 60000

void position_encode(struct buf *out, const struct stream_position *position)
{
	buf_put_varint(out, position->pass);
	buf_put_varint(out, position->first);
	buf_put_varint(out, position->second);
	buf_put_varint(out, position->offset);
}

struct stream_position position_decode(struct reader *in)
{
	struct stream_position position = { .pass = read_varint(in) };
	position.first = read_varint(in);
	position.second = read_varint(in);
	position.offset = read_varint(in);
	return position;
}

static void put_point(struct buf *row, const struct sync_point *point)
{
	buf_put_varint(row, point->snapshot);
	buf_put_u64(row, point->stamp);
	buf_put_u64(row, (uint64_t)point->taken_ns);
}

static void read_point(struct reader *row, struct sync_point *point)
{
	point->snapshot = read_varint(row);
	point->stamp = read_u64(row);
	point->taken_ns = (int64_t)read_u64(row);
}

static void put_totals(struct buf *row, const struct round_totals *totals)
{
	buf_put_varint(row, totals->bytes);
	buf_put_varint(row, totals->segments);
}

static void read_totals(struct reader *row, struct round_totals *totals)
{
	totals->bytes = read_varint(row);
	totals->segments = read_varint(row);
}

static void decode(uint64_t volume, struct reader *row, struct replication *replication)
{
	*replication = (struct replication){ .volume = volume };
	replication->role = row_read_count(row, REPLICATION_PROMOTED);
	row->failed |= replication->role < REPLICATION_SOURCE;
	replication->lineage = read_u64(row);
	replication->id = read_varint(row);
	replication->every_ms = read_varint(row);
	replication->keep = read_varint(row);
	replication->turn = read_varint(row);
	read_point(row, &replication->common);
	read_point(row, &replication->offered);
	replication->branched = read_u8(row);
	replication->sending.paused = read_u8(row);
	replication->sending.refused = read_u8(row);
	replication->sending.endpoint = read_varint(row);
	replication->sending.started_ms = read_varint(row);
	replication->sending.failures = read_varint(row);
	replication->sending.failed_ms = read_varint(row);
	read_text(row, replication->sending.problem, sizeof(replication->sending.problem));
	read_totals(row, &replication->sending.so_far);
	read_totals(row, &replication->sending.last);
	replication->sending.last_duration_ms = read_varint(row);
	replication->sending.messages = read_varint(row);
	replication->arrival.stamp = read_u64(row);
	replication->arrival.position = position_decode(row);
	replication->arrival.filling = read_varint(row);
	replication->arrival.nameless = read_varint(row);
	replication->arrival.sweep_from = read_varint(row);
	replication->arrival.changed = read_u8(row);
	replication->arrival.swept = read_u8(row);
	replication->arrival.rewind = read_u8(row);
	row_close(row, "replication");
}

void replication_put(struct task *task, const struct replication *replication)
{
	struct buf *row = row_begin(task);
	buf_put_varint(row, replication->role);
	buf_put_u64(row, replication->lineage);
	buf_put_varint(row, replication->id);
	buf_put_varint(row, replication->every_ms);
	buf_put_varint(row, replication->keep);
	buf_put_varint(row, replication->turn);
	put_point(row, &replication->common);
	put_point(row, &replication->offered);
	buf_put_u8(row, replication->branched);
	buf_put_u8(row, replication->sending.paused);
	buf_put_u8(row, replication->sending.refused);
	buf_put_varint(row, replication->sending.endpoint);
	buf_put_varint(row, replication->sending.started_ms);
	buf_put_varint(row, replication->sending.failures);
	buf_put_varint(row, replication->sending.failed_ms);
	buf_put_sized(row, slice_of_text(replication->sending.problem));
	put_totals(row, &replication->sending.so_far);
	put_totals(row, &replication->sending.last);
	buf_put_varint(row, replication->sending.last_duration_ms);
	buf_put_varint(row, replication->sending.messages);
	buf_put_u64(row, replication->arrival.stamp);
	position_encode(row, &replication->arrival.position);
	buf_put_varint(row, replication->arrival.filling);
	buf_put_varint(row, replication->arrival.nameless);
	buf_put_varint(row, replication->arrival.sweep_from);
	buf_put_u8(row, replication->arrival.changed);
	buf_put_u8(row, replication->arrival.swept);
	buf_put_u8(row, replication->arrival.rewind);
	row_put(task, KEY(TABLE_REPLICATION, replication->volume));
}

bool replication_get(struct task *task, uint64_t volume, struct replication *replication)
{
	struct reader row;
	if (!row_get(task, KEY(TABLE_REPLICATION, volume), &row))
		return false;
	decode(volume, &row, replication);
	return true;
}

bool replication_next(struct task *task, uint64_t after, struct replication *replication)
{
	struct slice key, value;
	if (after == UINT64_MAX || !row_first(task, KEY(TABLE_REPLICATION),
					      KEY(TABLE_REPLICATION, after + 1), &key, &value))
		return false;
	struct reader row = row_open(value);
	decode(key_part(key, 0), &row, replication);
	return true;
}

void replication_delete(struct task *task, uint64_t volume)
{
	struct reader row;
	if (!row_get(task, KEY(TABLE_REPLICATION, volume), &row))
		return;
	txn_delete(task->txn, KEY(TABLE_REPLICATION, volume));
	txn_delete(task->txn, KEY(TABLE_PEER, volume));
}

bool peer_get(struct task *task, uint64_t volume, struct peer *peer)
{
	struct reader row;
	if (!row_get(task, KEY(TABLE_PEER, volume), &row))
		return false;
	read_text(&row, peer->volume, sizeof(peer->volume));
	peer->endpoint_count = row_read_count(&row, PEER_MAX_ENDPOINTS);
	row.failed |= peer->endpoint_count == 0;
	for (size_t i = 0; i < peer->endpoint_count; i++)
		read_text(&row, peer->endpoints[i], sizeof(peer->endpoints[i]));
	read_text(&row, peer->token, sizeof(peer->token));
	read_text(&row, peer->authority, sizeof(peer->authority));
	row_close(&row, "other site");
	return true;
}

void peer_put(struct task *task, uint64_t volume, const struct peer *peer)
{
	struct buf *row = row_begin(task);
	buf_put_sized(row, slice_of_text(peer->volume));
	buf_put_varint(row, peer->endpoint_count);
	for (size_t i = 0; i < peer->endpoint_count; i++)
		buf_put_sized(row, slice_of_text(peer->endpoints[i]));
	buf_put_sized(row, slice_of_text(peer->token));
	buf_put_sized(row, slice_of_text(peer->authority));
	row_put(task, KEY(TABLE_PEER, volume));
}

/* A time that lies ahead was set by a clock that ran ahead. */
static uint64_t left_ms(uint64_t since_ms, uint64_t period_ms, uint64_t now_ms)
{
	return since_ms > now_ms ? 0 : period_ms - MIN(period_ms, now_ms - since_ms);
}

uint64_t replication_wait_ms(const struct replication *replication, uint64_t now_ms)
{
	uint64_t failures = replication->sending.failures;
	if (replication->role != REPLICATION_SOURCE || replication->sending.paused)
		return UINT64_MAX;
	if (failures)
		return left_ms(replication->sending.failed_ms,
			       MIN(FIRST_RETRY_MS << MIN(failures - 1, 20), LONGEST_RETRY_MS),
			       now_ms);
	if (replication->offered.snapshot || !replication->sending.started_ms)
		return 0;
	return left_ms(replication->sending.started_ms, replication->every_ms, now_ms);
}

bool replication_needs_snapshot(struct task *task, const struct snapshot *snapshot)
{
	struct replication replication;
	return replication_get(task, snapshot->volume, &replication) &&
	       (snapshot->id == replication.common.snapshot ||
		snapshot->id == replication.offered.snapshot);
}

uint64_t replication_lag_ms(const struct replication *replication, uint64_t now_ms)
{
	uint64_t taken_ms = (uint64_t)replication->common.taken_ns / 1000000;
	return taken_ms ? now_ms - MIN(now_ms, taken_ms) : 0;
}

bool replication_is_late(const struct replication *replication, uint64_t now_ms)
{
	const struct sending *sending = &replication->sending;
	if (replication->role == REPLICATION_PROMOTED || sending->paused)
		return false;
	return sending->refused || sending->failures >= REPLICATION_NOTABLE_FAILURES ||
	       replication_lag_ms(replication, now_ms) > 2 * replication->every_ms + LATE_SLACK_MS;
}

struct replication_summary replications_sum_up(struct task *task)
{
	struct replication_summary summary = { 0 };
	struct replication each = { .volume = 0 };
	uint64_t now_ms = (uint64_t)MAX(env_wall_ns(core_env(task->core)), 0) / 1000000;
	for (; replication_next(task, each.volume, &each); summary.count++) {
		summary.late += replication_is_late(&each, now_ms);
		if (each.role != REPLICATION_PROMOTED)
			summary.longest_lag_ms =
				MAX(summary.longest_lag_ms, replication_lag_ms(&each, now_ms));
	}
	return summary;
}
