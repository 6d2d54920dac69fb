#include "mds/ops/replication_roles.h"

#include "mds/core/events.h"
#include "mds/core/format.h"
#include "mds/ops/admin.h"
#include "mds/ops/diff.h"
#include "mds/ops/freeze.h"
#include "mds/ops/retire.h"
#include "mds/ops/snapshots.h"
#include "mds/ops/timekeeper.h"

/* Names keep changing during a freeze, so a comparison has one step. */
#define DIFF_STEPS 4
#define DIFF_ROWS 1024

pt_err admin_replication_find(struct task *task, const char *name, struct side *side,
			      struct error *error)
{
	side->task = task;
	TRY(admin_volume_find(task, name, &side->volume, error));
	if (replication_get(task, side->volume.id, &side->replication))
		return PT_OK;
	return error_set(error, PT_ERR_NOT_FOUND,
			 "volume '%s' is not replicated: see 'pontoon replicate status'", name);
}

static pt_err require_role(const struct side *side, enum replication_role role, struct error *error)
{
	static const char *const states[] = {
		[REPLICATION_SOURCE] = "is the source: 'promote' and 'reverse' are run at the "
				       "other site",
		[REPLICATION_REPLICA] = "is a replica: run that at its source, or first run "
					"'pontoon replicate promote'",
		[REPLICATION_PROMOTED] = "has been promoted: 'pontoon replicate reverse' makes it "
					 "the source, and 'remove' ends the pairing",
	};
	if (side->replication.role == role)
		return PT_OK;
	return error_set(error, PT_ERR_CONFLICT, "volume '%s' %s", side->volume.name,
			 states[side->replication.role]);
}

static pt_err find_as(struct request *request, const char *name, enum replication_role role,
		      struct side *side, struct error *error)
{
	TRY(admin_replication_find(&request->task, name, side, error));
	return require_role(side, role, error);
}

pt_err replication_check_room(struct task *task, struct error *error)
{
	if (replications_sum_up(task).count < REPLICATION_MAX_VOLUMES)
		return PT_OK;
	return error_set(error, PT_ERR_NO_SPACE, "a cluster takes up to %d sources and replicas",
			 REPLICATION_MAX_VOLUMES);
}

static pt_err take_settings(const struct pairing *pairing, struct replication *replication,
			    struct error *error)
{
	replication->every_ms = pairing->every_ms ? pairing->every_ms : replication->every_ms;
	replication->keep = pairing->keep ? pairing->keep : replication->keep;
	if (replication->every_ms < SCHEDULE_MIN_EVERY_MS ||
	    replication->every_ms > ADMIN_MAX_PERIOD_MS)
		return error_set(error, PT_ERR_INVALID,
				 "the period must be from 1 second to 100 years");
	if (replication->keep > REPLICATION_MAX_KEEP)
		return error_set(error, PT_ERR_INVALID, "replication keeps from 1 to %d snapshots",
				 REPLICATION_MAX_KEEP);
	return PT_OK;
}

static void name_other_volume(const struct side *side, struct peer *peer)
{
	struct peer known;
	bool is_known = peer_get(side->task, side->volume.id, &known);
	text_format(peer->volume, sizeof(peer->volume), "%s",
		    is_known ? known.volume : side->volume.name);
}

/* Sends the first message of a pairing, and waits for the answer to the latest. */
static pt_err converse(struct request *request, struct pairing *pairing, struct side *side,
		       enum message_kind first, struct error *error)
{
	TRY(take_settings(pairing, &side->replication, error));
	if (!pairing->errand) {
		struct stream_message message = side_message(side, first);
		if (!pairing->has_peer && !peer_get(side->task, side->volume.id, &pairing->peer))
			return error_set(error, PT_ERR_INVALID,
					 "the other site is not known here: give its client.conf "
					 "with --to");
		if (!pairing->peer.volume[0])
			name_other_volume(side, &pairing->peer);
		pairing->errand = errand_new(request->mds, &pairing->peer, 0);
		pairing->volume = side->volume.id;
		pairing->turn = side->replication.turn;
		pairing->common = side->replication.common.stamp;
		errand_post(pairing->errand, &message);
	}
	if (pairing->volume != side->volume.id || pairing->turn != side->replication.turn)
		return error_set(error, PT_ERR_CONFLICT,
				 "the replication of '%s' was changed meanwhile: try again",
				 side->volume.name);
	return errand_step(pairing->errand, side->task, error);
}

static void start_soon(struct request *request, struct side *side)
{
	struct sending *sending = &side->replication.sending;
	sending->started_ms = sending->failures = 0;
	sending->refused = false;
	sending->problem[0] = '\0';
	side_put(side);
	timekeeper_wake(request->mds);
}

static pt_err start_sending(struct request *request, const struct pairing *pairing,
			    struct side *side, struct error *error)
{
	/* After a round that ended meanwhile, the answer is out of date, and the sites agree. */
	if (pairing->common == side->replication.common.stamp)
		TRY(side_reconcile(side, &pairing->errand->standing, error));
	side->replication.role = REPLICATION_SOURCE;
	side->replication.sending.endpoint = pairing->errand->endpoint;
	peer_put(side->task, side->volume.id, &pairing->peer);
	side_interrupt(side);
	start_soon(request, side);
	return PT_OK;
}

static pt_err find_or_prepare(struct request *request, const char *name, struct side *side,
			      struct error *error)
{
	struct task *task = side->task = &request->task;
	TRY(format_require(task->core, FORMAT_GUARDS, "replication", error));
	TRY(admin_volume_find(task, name, &side->volume, error));
	if (replication_get(task, side->volume.id, &side->replication))
		return require_role(side, REPLICATION_SOURCE, error);
	side->replication = (struct replication){ .volume = side->volume.id,
						  .lineage = side_identity(side),
						  .id = counter_next(task, COUNTER_SERIAL),
						  .keep = REPLICATION_DEFAULT_KEEP,
						  .common.taken_ns = MAX(task->now_ns, 0) };
	return replication_check_room(task, error);
}

pt_err admin_replication_add(struct request *request, const char *name, struct pairing *pairing,
			     struct side *side, struct error *error)
{
	struct replication *replication = &side->replication;
	TRY(find_or_prepare(request, name, side, error));
	/* Once a snapshot has arrived, no other replica may take that one's place. */
	TRY(converse(request, pairing, side, replication->common.stamp ? MESSAGE_ASK : MESSAGE_OPEN,
		     error));
	return start_sending(request, pairing, side, error);
}

static pt_err claim(struct request *request, struct pairing *pairing, struct side *side,
		    struct error *error)
{
	TRY(converse(request, pairing, side, MESSAGE_ASK, error));
	if (!pairing->has_claimed) {
		struct stream_message message = side_message(
			side, pairing->discards ? MESSAGE_CLAIM_DISCARDING : MESSAGE_CLAIM);
		pairing->has_claimed = true;
		errand_post(pairing->errand, &message);
		return errand_step(pairing->errand, side->task, error);
	}
	side->replication.sending.paused = false;
	return start_sending(request, pairing, side, error);
}

pt_err admin_replication_reverse(struct request *request, const char *name, struct pairing *pairing,
				 struct side *side, struct error *error)
{
	TRY(find_as(request, name, REPLICATION_PROMOTED, side, error));
	TRY(claim(request, pairing, side, error));
	event_add(side->task, EVENT_REPLICATION, "volume '%s' is now the source", name);
	return PT_OK;
}

pt_err admin_replication_resume(struct request *request, const char *name, struct pairing *pairing,
				struct side *side, struct error *error)
{
	TRY(find_as(request, name, REPLICATION_SOURCE, side, error));
	if (pairing->discards)
		return claim(request, pairing, side, error);
	side->replication.sending.paused = false;
	start_soon(request, side);
	return PT_OK;
}

pt_err admin_replication_pause(struct request *request, const char *name, struct side *side,
			       struct error *error)
{
	TRY(find_as(request, name, REPLICATION_SOURCE, side, error));
	side->replication.sending.paused = true;
	side_interrupt(side);
	replication_put(side->task, &side->replication);
	return PT_OK;
}

pt_err admin_replication_hurry(struct request *request, const char *name, struct side *side,
			       struct error *error)
{
	TRY(find_as(request, name, REPLICATION_SOURCE, side, error));
	if (side->replication.sending.paused)
		return error_set(
			error, PT_ERR_CONFLICT,
			"the replication of '%s' is paused: run 'pontoon replicate resume'", name);
	start_soon(request, side);
	return PT_OK;
}

/* The branch becomes what was shown, so layouts that are out stay right. */
static void stop_showing(struct side *side)
{
	side->volume.shown = 0;
	if (side->replication.arrival.changed)
		side_rewind(side);
	side->replication.arrival = (struct arrival){ 0 };
}

pt_err admin_replication_promote(struct request *request, const char *name, struct side *side,
				 struct error *error)
{
	struct snapshot shown;
	TRY(find_as(request, name, REPLICATION_REPLICA, side, error));
	if (!side->replication.common.stamp)
		return error_set(error, PT_ERR_CONFLICT,
				 "no snapshot of '%s' has arrived whole, so there is nothing to "
				 "promote",
				 name);
	INVARIANT(snapshot_get(side->task, side->volume.shown, &shown));
	stop_showing(side);
	side->replication.role = REPLICATION_PROMOTED;
	side_interrupt(side);
	side_put(side);
	volume_reap_orphans(side->task, &side->volume);
	timekeeper_wake(request->mds);
	event_add(side->task, EVENT_REPLICATION, "volume '%s' was promoted, as it was in '%s'",
		  name, shown.name);
	return PT_OK;
}

pt_err admin_replication_remove(struct request *request, const char *name, struct side *side,
				struct error *error)
{
	TRY(admin_replication_find(&request->task, name, side, error));
	if (side->replication.role == REPLICATION_REPLICA)
		return error_set(error, PT_ERR_CONFLICT,
				 "volume '%s' is a replica: promote it first, or delete it", name);
	if (side->replication.branched)
		volume_flatten(side->task, &side->volume);
	replication_delete(side->task, side->volume.id);
	return PT_OK;
}

void replication_end_with_volume(struct task *task, struct volume *volume)
{
	struct side side = { .task = task, .volume = *volume };
	if (!replication_get(task, volume->id, &side.replication))
		return;
	/* Its layouts are fenced through its branch. */
	if (volume_is_replica(volume))
		stop_showing(&side);
	replication_delete(task, volume->id);
	*volume = side.volume;
}

static void note_row(void *differs, UNUSED struct slice key, UNUSED const struct slice *before,
		     UNUSED const struct slice *after)
{
	*(bool *)differs = true;
}

static bool any_row_differs(const struct side *side, const struct snapshot *base)
{
	struct buf position = { 0 };
	bool differs = false;
	bool ended = versioned_diff(side->task->txn, base->view, view_live(side->volume.branch),
				    &position, DIFF_ROWS, note_row, &differs);
	buf_free(&position);
	return differs || !ended;
}

static void note_change(void *example, UNUSED enum diff_change change, UNUSED enum inode_type type,
			const char *path, UNUSED const char *from)
{
	if (!*(char *)example)
		text_format(example, 128, ", such as %s", path);
}

/* What is too much to compare counts as a change. */
static pt_err check_unchanged(const struct side *side, const struct snapshot *base,
			      struct error *error)
{
	const struct volume *volume = &side->volume;
	struct diff_position position = { 0 };
	struct inode old, new;
	char example[128] = "";
	bool ended = false;
	INVARIANT(inode_get_in_snapshot(side->task, base, volume->root, &old) &&
		  inode_get(side->task, volume, volume->root, &new));
	for (size_t i = 0; i < DIFF_STEPS && !ended && !example[0]; i++)
		ended = diff_step(side->task, &old, &new, &position, note_change, example);
	buf_free(&position.key);
	if (ended && !example[0])
		return PT_OK;
	if (!example[0])
		return error_set(
			error, PT_ERR_CONFLICT,
			"there is too much to compare in one step, so changes there cannot be "
			"ruled out. 'pontoon snapshot diff %s@%s %s' lists any there, and "
			"--discard sets them aside in a snapshot",
			volume->name, base->name, volume->name);
	return error_set(
		error, PT_ERR_CONFLICT,
		"the sites have diverged: it has changes that never arrived here%s. "
		"'pontoon snapshot diff %s@%s %s' lists them there, and --discard sets them "
		"aside in a snapshot",
		example, volume->name, base->name, volume->name);
}

static pt_err find_shared(const struct side *side, const struct stream_message *claim,
			  struct sync_point *shared, struct error *error)
{
	const struct sync_point points[] = { side->replication.offered, side->replication.common };
	for (size_t i = 0; i < ARRAY_LEN(points); i++) {
		*shared = points[i];
		if (shared->stamp &&
		    (shared->stamp == claim->stamp || shared->stamp == claim->base))
			return PT_OK;
	}
	return error_set(
		error, PT_ERR_CONFLICT,
		"the sites have diverged, and have no snapshot in common to go on from. "
		"The volume there may hold newer data, so keep it under another name. Then run "
		"'pontoon replicate remove' and 'add' here for a full copy");
}

static pt_err stop_clients(struct request *request, const struct side *side, bool discards,
			   struct error *error)
{
	pt_err err = freeze_step(&request->freeze, request->mds, side->task, &side->volume,
				 discards ? FREEZE_ALL : FREEZE_ALL_IF_IDLE, error);
	if (err == PT_ERR_IN_USE)
		return error_set(
			error, err,
			"a file is open for writing there, so the sites may yet diverge: "
			"have it closed ('pontoon locks' shows by whom), or add --discard");
	if (err == PT_OK)
		freeze_end(&request->freeze);
	return err;
}

pt_err side_demote(struct request *request, struct side *side, const struct stream_message *claim,
		   struct error *error)
{
	struct task *task = side->task;
	struct replication *replication = &side->replication;
	bool discards = claim->kind == MESSAGE_CLAIM_DISCARDING;
	struct snapshot base, present = { 0 };
	struct sync_point shared;
	TRY(find_shared(side, claim, &shared, error));
	INVARIANT(snapshot_get(task, shared.snapshot, &base));
	if (!discards)
		TRY(check_unchanged(side, &base, error));
	TRY(snapshot_check_room(&side->volume, error));
	TRY(stop_clients(request, side, discards, error));

	if (replication->offered.snapshot != base.id)
		side_drop_snapshot(side, replication->offered.snapshot);
	*replication = (struct replication){ .volume = replication->volume,
					     .role = REPLICATION_REPLICA,
					     .lineage = replication->lineage,
					     .id = replication->id,
					     .every_ms = claim->every_ms,
					     .keep = claim->keep,
					     .common = shared,
					     .branched = replication->branched,
					     .arrival = ARRIVAL_UNSWEPT };
	/* Even if nothing differs: the other site now decides what the common snapshot's fate is.
	 */
	bool differs = any_row_differs(side, &base);
	snapshot_name_by_time(task, &side->volume, "before-reverse", &present);
	snapshot_add(task, &side->volume, &present);
	if (differs)
		side_rewind(side);
	volume_show(task, &side->volume, &base);
	side_interrupt(side);
	side_put(side);
	event_add(task, EVENT_REPLICATION,
		  "volume '%s' became a replica, at '%s'; what it was is in '%s'",
		  side->volume.name, base.name, present.name);
	return PT_OK;
}
