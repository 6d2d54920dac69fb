#include "mds/ops/crossing.h"

#include "layouts/merging.h"
#include "mds/core/format.h"
#include "mds/state/presence.h"

/* A queue holds up to 1 MiB. The folio that crosses goes astray with it, and may start 1 MiB before
 * the segment's end. */
#define TAIL_BYTES (2 * MIB)

_Static_assert(ENGINE_MAX_IO_BYTES <= MIB, "a data server's write size bounds a queue");

static bool may_relay(const struct mds *mds, const struct client *client)
{
	return client_can_relay(client->implementation) &&
	       !presence_relay_has_failed(mds->presence, client->id);
}

bool direct_writes_are_unsafe(const struct mds *mds, const struct client *client,
			      size_t mirror_count)
{
	return client_drops_direct_writes(client->implementation) ||
	       (mirror_count > 1 && client_may_be_linux(client->implementation) &&
		!may_relay(mds, client));
}

pt_err crossing_check_direct_writes(struct request *request, const struct client *client,
				    struct file_id file, size_t mirror_count)
{
	if (!direct_writes_are_unsafe(request->mds, client, mirror_count))
		return PT_OK;
	struct state_cursor cursor = states_scan(&request->task, file, STATE_OPEN, client->id);
	struct state open;
	bool direct = false;
	while (!direct && states_next(&cursor, &open))
		direct = open.writes_directly;
	states_close(&cursor);
	return direct ? PT_ERR_UNSUPPORTED : PT_OK;
}

void crossing_note_interruption(struct task *task, const struct state *layout, uint64_t end)
{
	struct state_cursor cursor = states_scan(task, layout->file, STATE_OPEN, layout->client);
	struct state open;
	while (states_next(&cursor, &open))
		if (open.writes_directly && open.interrupted_end < end) {
			open.interrupted_end = end;
			state_put(task, &open);
		}
	states_close(&cursor);
}

/* The end of the layout left these copies unverified, but they may have been compared since. The
 * write may also reach into the next segment. */
static bool may_get_resent_writes(struct task *task, uint64_t client, const struct blob *blob)
{
	struct state_cursor cursor = states_scan(task, blob->file, STATE_OPEN, client);
	struct state open;
	bool may = false;
	while (!may && states_next(&cursor, &open))
		may = open.interrupted_end && blob->offset <= open.interrupted_end;
	states_close(&cursor);
	return may;
}

/* The number never falls while the file is open, so that it changes only a few times. */
static pt_err agree_on_count(struct task *task, uint64_t client, struct file_id file, size_t *count)
{
	struct state held, open;
	bool holds = state_get_layout(task, file, client, &held) && !range_is_empty(held.writable);
	if (holds)
		*count = MAX(*count, held.mirror_count);
	if (state_find_owned(task, file, STATE_OPEN, client, NULL, &open)) {
		*count = MAX(*count, open.mirror_count);
		if (*count > MAX(open.mirror_count, 1)) {
			open.mirror_count = *count;
			state_put(task, &open);
		}
	}
	if (!holds || *count == MAX(held.mirror_count, 1))
		return PT_OK;
	layout_recall(task, &held);
	task_keep(task);
	return PT_ERR_CONFLICT;
}

static pt_err cut_at_tail(const struct mds *mds, const struct client *client,
			  const struct blob *blob, uint64_t offset, struct grant *grant)
{
	uint64_t tail = blob->end - MIN(TAIL_BYTES, blob->end - blob->offset);
	if (grant->range.end < blob->end) /* It is refused the last bytes already. */
		return PT_OK;
	if (offset < tail) {
		grant->range.end = tail;
		return PT_OK;
	}
	grant->range.start = tail;
	grant->relayed_blob = blob->id;
	return may_relay(mds, client) ? PT_OK : PT_ERR_UNSUPPORTED;
}

pt_err crossing_shape_grant(struct request *request, const struct client *client, struct blob *blob,
			    uint64_t offset, struct grant *grant)
{
	size_t copies = grant->mirror_count;
	if (client_crosses_soundly(client->implementation))
		return PT_OK;
	if (copies > 1) {
		/* The first release has no relay, and cannot read the state that this needs. */
		if (!format_allows(request->task.core, FORMAT_GUARDS))
			return PT_ERR_UNSUPPORTED;
		TRY(crossing_check_direct_writes(request, client, blob->file, copies));
		TRY(cut_at_tail(request->mds, client, blob, offset, grant));
		grant->mirrors[0] = blob->copies[SURE_MIRROR];
		grant->mirrors[SURE_MIRROR] = blob->copies[0];
	}
	TRY(agree_on_count(&request->task, client->id, blob->file, &grant->mirror_count));
	for (size_t i = copies; i < grant->mirror_count; i++)
		grant->mirrors[i] = grant->mirrors[0];
	if (grant->mirror_count > 1)
		grant->write_order = fleet_common_write_order(request->mds->fleet);
	if (blob_ok_copies(blob) > 1 && may_get_resent_writes(&request->task, client->id, blob)) {
		blob_doubt(blob);
		blob_put(&request->task, blob);
	}
	return PT_OK;
}
