#include "mds/ops/replication_send.h"

#include <inttypes.h>

#include "mds/core/events.h"
#include "mds/fs/path.h"
#include "mds/fs/segment.h"
#include "mds/ops/errand.h"
#include "mds/ops/freeze.h"
#include "mds/ops/replication_pair.h"
#include "mds/ops/replication_read.h"
#include "mds/ops/snapshots.h"
#include "mds/ops/timekeeper.h"

/* A message must cross the link within a request's time, so its size follows the link's speed. */
#define LARGEST_BYTES (4 * MIB)
#define MAX_HALVINGS 6
#define BRISK_MS 4000
#define SLOW_MS 12000
/* A comparison that finds nothing still tells the replica how far it has come. */
#define MAX_STEPS_PER_MESSAGE 1024

struct round {
	struct job job;
	enum { ASKING, CUTTING, GATHERING, READING, SENDING, FINISHING } stage;
	uint64_t turn;
	struct errand *errand;
	struct freeze *freeze;
	struct changes changes;
	size_t steps;
	struct reading *reading;
	uint64_t halvings, sent_ms, data_bytes;
};

static uint64_t now_ms(const struct round *round)
{
	return env_now_ms(core_env(round->job.task.core));
}

static void clear_failures(struct sending *sending)
{
	sending->failures = 0;
	sending->refused = false;
	sending->problem[0] = '\0';
}

static void post(struct round *round, const struct side *side, enum message_kind kind)
{
	struct stream_message message = side_message(side, kind);
	struct snapshot offered;
	INVARIANT(snapshot_get(side->task, side->replication.offered.snapshot, &offered));
	memcpy(message.name, offered.name, sizeof(message.name));
	message.turn = round->errand->standing.turn;
	message.position = round->changes.position;
	errand_post(round->errand, &message);
	round->sent_ms = now_ms(round);
}

/* Goes on from wherever the replica says that it is. */
static void begin_message(struct round *round, const struct side *side)
{
	const struct standing *standing = &round->errand->standing;
	bool has_begun = standing->arriving == side->replication.offered.stamp;
	buf_free(&round->changes.records);
	round->changes = (struct changes){ .max_bytes = LARGEST_BYTES >> round->halvings };
	if (has_begun) {
		round->changes.position = standing->position;
		round->changes.rewind = standing->rewind;
	}
	round->steps = round->data_bytes = 0;
	round->stage = position_is_at_end(&round->changes.position) ? FINISHING : GATHERING;
	if (round->stage == FINISHING)
		post(round, side, MESSAGE_FINISH);
}

static pt_err cut(struct round *round, struct side *side, struct error *error)
{
	struct task *task = side->task;
	struct sync_point *offered = &side->replication.offered;
	struct snapshot snapshot = { 0 };
	TRY(snapshot_check_room(&side->volume, error));
	TRY(freeze_step(&round->freeze, round->job.context, task, &side->volume, FREEZE_WRITERS,
			error));
	freeze_end(&round->freeze);
	env_random(core_env(task->core), &offered->stamp, sizeof(offered->stamp));
	offered->stamp |= 1;
	offered->taken_ns = MAX(task->now_ns, 0);
	/* With part of the stamp, a name means one snapshot at both sites, whatever the clock does.
	 */
	snapshot_name_by_time(task, &side->volume, "replica", &snapshot);
	size_t len = strlen(snapshot.name);
	text_format(snapshot.name + len, sizeof(snapshot.name) - len, "-%08" PRIx64,
		    offered->stamp >> 32);
	side_add_snapshot(side, &snapshot);
	offered->snapshot = snapshot.id;
	side->replication.sending.started_ms = task_wall_ms(task);
	side->replication.sending.so_far = (struct round_totals){ 0 };
	side_put(side);
	begin_message(round, side);
	return PT_OK;
}

static pt_err gather(struct round *round, const struct side *side)
{
	const struct replication *replication = &side->replication;
	struct snapshot before, after;
	bool has_base = snapshot_get(side->task, replication->common.snapshot, &before);
	INVARIANT(has_base == (replication->common.stamp != 0));
	INVARIANT(snapshot_get(side->task, replication->offered.snapshot, &after));
	if (!changes_gather(side->task, has_base ? &before : NULL, &after, &round->changes) &&
	    ++round->steps < MAX_STEPS_PER_MESSAGE)
		return task_yield(side->task);
	round->reading = reading_start(round->job.context, side->task, after.id, &round->changes);
	round->stage = READING;
	return PT_OK;
}

/* Whether a snapshot taken now would do without this piece. */
static bool is_outdated(const struct side *side, struct file_id id, uint64_t offset)
{
	struct inode then, now;
	struct blob lost, present;
	return inode_find(side->task, id, &then) && segment_get(side->task, &then, offset, &lost) &&
	       !(inode_get(side->task, &side->volume, id.inode, &now) && now.links &&
		 segment_get(side->task, &now, offset, &present) && present.id == lost.id);
}

static pt_err fail_to_read(struct side *side, struct piece piece, pt_err err, struct error *error)
{
	struct file_id id = { side->replication.offered.snapshot, piece.inode };
	char path[PATH_MAX];
	path_of_file(side->task, id, path);
	/* The replica cannot finish a snapshot that it still lacks a piece of. */
	if (err == PT_ERR_IO && is_outdated(side, id, piece.offset)) {
		side->replication.offered = (struct sync_point){ 0 };
		side_drop_snapshot(side, id.volume);
		side_put(side);
	}
	return error_set(error, PT_ERR_IO,
			 "cannot read %.250s (%s): bring its data server back ('pontoon explain' "
			 "names it), or remove the file",
			 path, error_text(err));
}

static pt_err collect(struct round *round, struct side *side, struct error *error)
{
	struct buf *records = &round->changes.records;
	struct piece failed;
	pt_err err = reading_collect(round->reading, records, &round->data_bytes, &failed);
	if (err != PT_OK)
		return err == PT_WAIT ? err : fail_to_read(side, failed, err, error);
	reading_end(round->reading);
	round->reading = NULL;
	post(round, side, MESSAGE_RECORDS);
	buf_put(&round->errand->message, records->data, records->len);
	buf_free(records);
	round->stage = SENDING;
	return PT_OK;
}

static pt_err note_delivery(struct round *round, struct side *side, struct error *error)
{
	const struct standing *standing = &round->errand->standing;
	struct sending *sending = &side->replication.sending;
	uint64_t took_ms = now_ms(round) - round->sent_ms;
	if (round->stage == FINISHING || standing->arriving != side->replication.offered.stamp ||
	    standing->rewind ||
	    memcmp(&standing->position, &round->changes.position, sizeof(standing->position)) != 0)
		return error_set(error, PT_ERR_BUSY, "another message reached the replica first");
	if (took_ms < BRISK_MS && round->halvings)
		round->halvings--;
	else if (took_ms > SLOW_MS && round->halvings < MAX_HALVINGS)
		round->halvings++;
	sending->messages++;
	sending->so_far.bytes += round->data_bytes;
	sending->so_far.segments += round->changes.segments;
	clear_failures(sending);
	replication_put(side->task, &side->replication);
	return PT_OK;
}

static pt_err hear(struct round *round, struct side *side, bool *is_over, struct error *error)
{
	struct replication *replication = &side->replication;
	bool had_offer = replication->offered.stamp;
	TRY(errand_step(round->errand, side->task, error));
	replication->sending.endpoint = round->errand->endpoint;
	TRY(side_reconcile(side, &round->errand->standing, error));
	if (!replication->offered.stamp) {
		*is_over = had_offer;
		round->stage = CUTTING;
		return PT_OK;
	}
	if (round->stage != ASKING)
		TRY(note_delivery(round, side, error));
	begin_message(round, side);
	return PT_OK;
}

static pt_err advance(struct round *round, struct side *side, struct error *error)
{
	for (bool is_over = false; !is_over;) {
		if (round->stage == CUTTING)
			TRY(cut(round, side, error));
		else if (round->stage == GATHERING)
			TRY(gather(round, side));
		else if (round->stage == READING)
			TRY(collect(round, side, error));
		else
			TRY(hear(round, side, &is_over, error));
	}
	return PT_OK;
}

static void note_failure(struct side *side, const struct error *error)
{
	struct sending *sending = &side->replication.sending;
	bool is_refusal = error->code == PT_ERR_CONFLICT;
	if (++sending->failures == REPLICATION_NOTABLE_FAILURES ? !sending->refused
								: is_refusal && !sending->refused)
		event_add(side->task, EVENT_REPLICATION_FAILED, "volume '%s': %s",
			  side->volume.name, error->message);
	sending->refused = is_refusal;
	sending->failed_ms = task_wall_ms(side->task);
	text_format(sending->problem, sizeof(sending->problem), "%s", error->message);
}

static bool begin(struct round *round, const struct side *side)
{
	const struct replication *replication = &side->replication;
	struct stream_message question = side_message(side, MESSAGE_ASK);
	struct peer peer;
	if (replication_wait_ms(replication, task_wall_ms(side->task)) != 0)
		return false;
	INVARIANT(peer_get(side->task, side->volume.id, &peer));
	round->turn = replication->turn;
	round->halvings = MIN(replication->sending.failures, MAX_HALVINGS);
	round->errand = errand_new(round->job.context, &peer, replication->sending.endpoint);
	errand_post(round->errand, &question);
	return true;
}

static pt_err replicate(struct job *job)
{
	struct round *round = CONTAINER_OF(job, struct round, job);
	struct side side = { .task = &job->task };
	struct error error = { 0 };
	if (volume_get(side.task, job->subject.first, &side.volume) &&
	    replication_get(side.task, side.volume.id, &side.replication) &&
	    (round->errand ? round->turn == side.replication.turn : begin(round, &side))) {
		pt_err err = advance(round, &side, &error);
		if (err == PT_WAIT)
			return err;
		if (err == PT_OK)
			clear_failures(&side.replication.sending);
		else
			note_failure(&side, &error);
		replication_put(side.task, &side.replication);
	}
	freeze_end(&round->freeze);
	timekeeper_wake(job->context);
	return PT_OK;
}

static void release(struct job *job)
{
	struct round *round = CONTAINER_OF(job, struct round, job);
	errand_free(round->errand);
	freeze_end(&round->freeze);
	reading_end(round->reading);
	buf_free(&round->changes.records);
}

const struct job_class replicate_job = {
	.name = "replicate volume",
	.size = sizeof(struct round),
	.max_running = 8,
	.max_delay_ms = 1000,
	.step = replicate,
	.release = release,
};
