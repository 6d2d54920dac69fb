#include "mds/ops/replication_receive.h"

#include "mds/core/events.h"
#include "mds/core/format.h"
#include "mds/ops/admin.h"
#include "mds/ops/freeze.h"
#include "mds/ops/mend.h"
#include "mds/ops/replication_pair.h"
#include "mds/ops/replication_roles.h"
#include "mds/ops/retire.h"
#include "mds/ops/snapshots.h"

/* For data files to be made. The source has given up by then. */
#define PATIENCE_MS 60000
#define POLL_MS 1000

struct visit {
	struct request *request;
	struct reception *reception;
	struct side side;
	struct error *error;
};

static pt_err create(struct visit *visit, const char *name)
{
	const struct stream_message *message = &visit->reception->message;
	struct side *side = &visit->side;
	struct task *task = side->task;
	struct volume *volume = &side->volume;
	struct snapshot empty = { .name = "replica-empty" };
	struct inode root;
	TRY(format_require(task->core, FORMAT_GUARDS, "a replica", visit->error));
	TRY(admin_check_volume_name_is_free(task, name, visit->error));
	TRY(replication_check_room(task, visit->error));
	*volume = (struct volume){ .id = counter_next(task, COUNTER_SERIAL),
				   .root = message->root,
				   .created_ns = task->now_ns,
				   .segment_bytes = message->segment_bytes };
	text_format(volume->name, sizeof(volume->name), "%s", name);
	volume->branch = volume->id;
	branch_create(task->txn, volume->branch);
	volume_avoid_number(task, volume, volume->root);
	inode_init(task, volume, INODE_DIRECTORY, &root);
	root.id.inode = volume->root;
	root.mode = 0755;
	root.links = 2;
	inode_put(task, &root);
	side->replication = (struct replication){ .volume = volume->id,
						  .role = REPLICATION_REPLICA,
						  .lineage = message->lineage,
						  .id = counter_next(task, COUNTER_SERIAL),
						  .every_ms = message->every_ms,
						  .keep = message->keep };
	side_add_snapshot(side, &empty);
	side->replication.common = (struct sync_point){ empty.id, 0, MAX(task->now_ns, 0) };
	volume_show(task, volume, &empty);
	side_interrupt(side);
	side_put(side);
	event_add(task, EVENT_REPLICATION, "volume '%s' was made as a replica", name);
	visit->reception->has_changed_role = true;
	return PT_OK;
}

static pt_err find(struct visit *visit, const char *name)
{
	const struct stream_message *message = &visit->reception->message;
	struct side *side = &visit->side;
	if (!volume_find(side->task, slice_of_text(name), &side->volume))
		return message->kind == MESSAGE_OPEN
			       ? create(visit, name)
			       : error_set(visit->error, PT_ERR_NOT_FOUND,
					   "there is no volume '%.80s': if it was renamed, give "
					   "its name with --as; if it was deleted, run 'pontoon "
					   "replicate remove' and 'add' for a full copy",
					   name);
	if (message->sender == side_identity(side))
		return error_set(visit->error, PT_ERR_CONFLICT,
				 "that is this very volume: give the other cluster's client.conf");
	if (!replication_get(side->task, side->volume.id, &side->replication) ||
	    side->replication.lineage != message->lineage || side->volume.root != message->root)
		return error_set(visit->error, PT_ERR_EXISTS,
				 "volume '%s' exists there, and is no copy of this one: rename "
				 "it, or choose another name with --as",
				 name);
	return PT_OK;
}

/* Returns whether the message is, or still is, the one that the replica works on. */
static bool take_turn(struct visit *visit)
{
	struct reception *reception = visit->reception;
	const struct stream_message *message = &reception->message;
	struct replication *replication = &visit->side.replication;
	if (reception->turn)
		return reception->turn == replication->turn;
	bool goes_on = message->stamp == replication->arrival.stamp;
	if (replication->role != REPLICATION_REPLICA || message->turn != replication->turn ||
	    message->base != replication->common.stamp ||
	    (message->kind == MESSAGE_FINISH && (!goes_on || replication->arrival.rewind)))
		return false;
	if (!goes_on && replication->arrival.changed)
		side_rewind(&visit->side);
	if (!goes_on)
		replication->arrival.position = (struct stream_position){ 0 };
	replication->arrival.stamp = message->stamp;
	/* Until its writes are known to have landed. Data files that may yet get one are not used.
	 */
	replication->arrival.rewind = message->kind == MESSAGE_RECORDS;
	replication->every_ms = message->every_ms;
	replication->keep = message->keep;
	side_interrupt(&visit->side);
	reception->turn = replication->turn;
	reception->deadline_ms = env_now_ms(core_env(visit->side.task->core)) + PATIENCE_MS;
	return true;
}

static pt_err apply_records(struct reception *reception, struct building *building)
{
	struct slice *rest = &reception->message.records;
	if (!building->arrival->swept)
		TRY(building_sweep(building));
	while (rest->len) {
		struct reader in = reader_of(*rest);
		struct record record;
		struct delivery delivery = { 0 };
		if (!stream_record_decode(&in, &record) ||
		    (record.kind == RECORD_PIECE && reception->delivery_count == STREAM_MAX_PIECES))
			return error_set(building->error, PT_ERR_INVALID, "a record is malformed");
		TRY(building_apply(building, &record, &delivery));
		if (delivery.blob)
			reception->deliveries[reception->delivery_count++] = delivery;
		*rest = in.rest;
	}
	return PT_OK;
}

/* A later record of the message may have dropped it. */
static bool get_filling(struct task *task, const struct delivery *delivery, struct blob *blob)
{
	return blob_get(task, delivery->blob, blob) && blob->references &&
	       (blob->flags & BLOB_FILLING);
}

static pt_err call_copies(struct visit *visit, const struct blob *blob, struct engine_request call)
{
	struct request *request = visit->request;
	pt_err outcome = PT_OK;
	for (const struct copy *copy = blob->copies; copy < blob->copies + blob->copy_count;
	     copy++) {
		call.locator = copy->locator;
		call.ids = copy->ids;
		const struct engine_result *result =
			calls_get(&request->calls, request->mds->fleet, &request->task,
				  (struct call_tag){ blob->id, call.offset, call.op, copy->server },
				  copy->server, &call);
		if (result && result->err == PT_ERR_NO_SPACE)
			fleet_note_full(request->mds->fleet, copy->server);
		if (result && result->err != PT_OK)
			return error_set(visit->error, PT_ERR_IO, "a data server takes no data: %s",
					 error_text(result->err));
		outcome = result ? outcome : PT_WAIT;
	}
	return outcome;
}

/* No piece reaches past the blob's length, so the two calls may land in either order. */
static pt_err deliver(struct visit *visit, const struct delivery *delivery)
{
	struct blob blob;
	pt_err err = PT_OK;
	if (!get_filling(visit->side.task, delivery, &blob))
		return PT_OK;
	if (delivery->data.len)
		err = call_copies(visit, &blob,
				  (struct engine_request){ .op = ENGINE_WRITE,
							   .offset = delivery->offset,
							   .data = delivery->data,
							   .stable = true });
	if ((err == PT_OK || err == PT_WAIT) && delivery->is_last &&
	    delivery->offset + delivery->data.len < blob.length)
		TRY(call_copies(
			visit, &blob,
			(struct engine_request){ .op = ENGINE_TRUNCATE, .offset = blob.length }));
	return err;
}

static pt_err take_records(struct visit *visit, struct building *building)
{
	struct reception *reception = visit->reception;
	const struct delivery *end;
	struct blob blob;
	bool is_waiting = false;
	TRY(apply_records(reception, building));
	end = reception->deliveries + reception->delivery_count;
	for (const struct delivery *each = reception->deliveries; each < end; each++) {
		pt_err err = deliver(visit, each);
		if (err != PT_OK && err != PT_WAIT)
			return err;
		is_waiting |= err == PT_WAIT;
	}
	if (is_waiting)
		return PT_WAIT;
	for (const struct delivery *each = reception->deliveries; each < end; each++) {
		if (!each->is_last || !get_filling(building->task, each, &blob))
			continue;
		blob.flags &= ~BLOB_FILLING;
		blob_put(building->task, &blob);
		blob_schedule_mend(building->mds, building->task, &blob);
		building->arrival->filling--;
	}
	building->arrival->position = reception->message.position;
	building->arrival->rewind = false;
	side_interrupt(&visit->side);
	return PT_OK;
}

static pt_err show(struct visit *visit, struct building *building)
{
	const struct stream_message *message = &visit->reception->message;
	struct side *side = &visit->side;
	struct request *request = visit->request;
	struct snapshot snapshot;
	TRY(building_sweep(building));
	if (building->arrival->filling || building->arrival->nameless)
		return error_set(visit->error, PT_ERR_INVALID,
				 "the snapshot is not whole: it lacks data or names");
	if (snapshot_named(side->task, side->volume.id, slice_of_text(message->name), &snapshot))
		return error_set(visit->error, PT_ERR_EXISTS,
				 "the replica has another snapshot '%s': delete it", message->name);
	TRY(snapshot_check_room(&side->volume, visit->error));
	/* A layout would go on reading the data files of the snapshot before. */
	if (building->arrival->changed)
		TRY(freeze_step(&request->freeze, request->mds, side->task, &side->volume,
				FREEZE_ALL, visit->error));
	freeze_end(&request->freeze);
	snapshot = (struct snapshot){ 0 };
	memcpy(snapshot.name, message->name, sizeof(snapshot.name));
	side_add_snapshot(side, &snapshot);
	volume_show(side->task, &side->volume, &snapshot);
	side_advance(side, (struct sync_point){ snapshot.id, message->stamp, message->taken_ns });
	side->replication.arrival = (struct arrival){ .swept = true };
	side_interrupt(side);
	building->volume_has_changed = true;
	return PT_OK;
}

static pt_err build(struct visit *visit)
{
	struct side *side = &visit->side;
	struct task *task = side->task;
	struct building building = { .mds = visit->request->mds,
				     .task = task,
				     .volume = &side->volume,
				     .arrival = &side->replication.arrival,
				     .error = visit->error };
	bool has_records = visit->reception->message.kind == MESSAGE_RECORDS;
	pt_err err = has_records ? take_records(visit, &building) : show(visit, &building);
	if (building.volume_has_changed)
		volume_put(task, &side->volume);
	replication_put(task, &side->replication);
	if (err != PT_WAIT || task_topic(task).kind != TOPIC_POOLS)
		return err;
	if (env_now_ms(core_env(task->core)) < visit->reception->deadline_ms)
		return task_sleep(task, POLL_MS);
	return error_set(visit->error, PT_ERR_TIMEOUT, "no data server makes new files");
}

pt_err replica_receive(struct request *request, const char *name, struct reception *reception,
		       struct error *error)
{
	struct visit visit = { request, reception, { .task = &request->task }, error };
	const struct replication *replication = &visit.side.replication;
	enum message_kind kind = reception->message.kind;
	TRY(find(&visit, name));
	if ((kind == MESSAGE_CLAIM || kind == MESSAGE_CLAIM_DISCARDING) &&
	    replication->role != REPLICATION_REPLICA) {
		TRY(side_demote(request, &visit.side, &reception->message, error));
		reception->has_changed_role = true;
	} else if (kind >= MESSAGE_RECORDS && take_turn(&visit)) {
		TRY(build(&visit));
	}
	reception->standing = (struct standing){ .role = replication->role,
						 .common = replication->common.stamp,
						 .arriving = replication->arrival.stamp,
						 .turn = replication->turn,
						 .position = replication->arrival.position,
						 .rewind = replication->arrival.rewind };
	return PT_OK;
}
