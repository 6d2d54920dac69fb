#include "mds/ops/grant.h"

#include "layouts/merging.h"
#include "mds/blobs/pool.h"
#include "mds/fs/quota.h"
#include "mds/ops/cold.h"
#include "mds/ops/crossing.h"
#include "mds/ops/foreign.h"
#include "mds/ops/freeze.h"
#include "mds/ops/idle.h"
#include "mds/ops/mend.h"
#include "mds/ops/mirrors.h"
#include "mds/ops/recall.h"
#include "mds/ops/steward.h"
#include "mds/ops/unshare.h"
#include "mds/ops/versions.h"

#define EXTENSIONS_PER_STEP 64

static pt_err wait_for_file(struct request *request, const struct inode *inode)
{
	return task_wait_for(&request->task, file_topic(inode->id));
}

/* The end of a data file is the end of the file to a direct read. So before a blob is made, every
 * blob below it gets its full length. Those wholly below the size have it already. */
static pt_err extend_earlier_blobs(struct request *request, const struct inode *inode,
				   uint64_t start)
{
	struct task *task = &request->task;
	struct blob blob;
	uint64_t offset = inode->size;
	size_t short_blobs = 0;
	for (; short_blobs < EXTENSIONS_PER_STEP && offset < start &&
	       segment_next(task, inode, offset, &blob) && blob.offset < start;
	     offset = blob.end) {
		if (blob.flags & BLOB_FAILING)
			return PT_ERR_IO;
		if (blob.length == blob.end && !(blob.flags & BLOB_RESIZING))
			continue;
		TRY(segment_unshare(task, inode, &blob));
		short_blobs++;
		if (!(blob.flags & ~BLOB_UNSETTLED)) {
			blob_want_length(task, &blob, blob.end);
			blob_put(task, &blob);
		}
	}
	return short_blobs ? wait_for_file(request, inode) : PT_OK;
}

/* Here and below, `writer` is NULL for ourselves. */
static pt_err place(struct request *request, const struct inode *inode,
		    const struct address *writer, struct blob *blob)
{
	struct task *task = &request->task;
	struct volume volume;
	struct objective objective;
	INVARIANT(volume_get(task, inode->id.volume, &volume));
	objective_resolve(task, &volume, inode, &objective);
	steward_note_aging(request->mds, task, &objective);
	struct placement_goal goal = objective_goal(&objective, request->mds->fleet, 0);
	blob->wanted_copies = goal.copies;
	blob->deferred = objective.write_local &&
			 pool_place_locally(request->mds->fleet, task, blob, writer);
	return blob->deferred ? PT_OK : pool_place(request->mds->fleet, task, blob, &goal, NULL);
}

/* A segment that was never written can outlast its settling, while a layout covers it. It must not
 * give a new segment below it full length, and with that the file. */
static void drop_unwritten_segments(struct task *task, struct inode *inode, uint64_t offset)
{
	struct blob blob;
	for (size_t i = 0; i < EXTENSIONS_PER_STEP && segment_next(task, inode, offset, &blob);
	     i++) {
		if (blob.flags || blob_bytes(&blob) || blob.offset < inode->size ||
		    layouts_cover(task, inode->id, (struct range){ blob.offset, blob.end }))
			return;
		segment_remove(task, inode, &blob);
		inode_put(task, inode);
		offset = blob.end;
	}
}

static pt_err create_blob(struct request *request, struct inode *inode, struct range segment,
			  const struct address *writer, struct blob *blob)
{
	struct task *task = &request->task;
	TRY(extend_earlier_blobs(request, inode, segment.start));
	drop_unwritten_segments(task, inode, segment.end);
	struct blob later;
	uint64_t length = segment_next(task, inode, segment.end, &later)
				  ? segment.end
				  : MIN(inode->size, segment.end);
	*blob = (struct blob){
		.file = inode->id,
		.offset = segment.start,
		.end = segment.end,
		.used_ms = task_wall_ms(task),
	};
	TRY(place(request, inode, writer, blob));
	blob->id = blob->origin = counter_next(task, COUNTER_SERIAL);
	if (length > segment.start)
		blob_want_length(task, blob, length);
	segment_add(task, inode, blob);
	inode_put(task, inode);
	return PT_OK;
}

static void mark_unsettled(struct task *task, struct blob *blob, uint64_t writer)
{
	if (!(blob->flags & BLOB_UNSETTLED)) {
		blob->flags |= BLOB_UNSETTLED;
		blob->writer = writer;
		blob->seen_serial = counter_next(task, COUNTER_SERIAL);
		blob->used_ms = task_wall_ms(task);
		if (blob->deferred)
			blob_watch_writer(task, blob);
	} else if (blob->writer != writer && blob->writer != WRITER_MANY) {
		/* Two writers' calls can reach the mirrors in different orders. */
		blob->writer = WRITER_MANY;
		blob_doubt(blob);
	} else {
		return;
	}
	blob_put(task, blob);
}

/* `mirror_count` is 0 for reading. */
static void record_layout(struct task *task, struct file_id file, uint64_t holder,
			  struct range segment, size_t mirror_count, struct state *layout)
{
	bool existed = state_get_layout(task, file, holder, layout);
	if (!existed)
		state_init(task, file, STATE_LAYOUT, holder, layout);
	struct range *held = mirror_count ? &layout->writable : &layout->readable;
	if (holder == WRITER_SELF && range_contains(*held, segment.start))
		return;
	*held = range_hull(*held, segment);
	if (mirror_count)
		layout->mirror_count = mirror_count;
	state_advance(layout);
	state_put(task, layout);
	if (holder == WRITER_SELF && !existed)
		job_add(task, JOB_END_OWN_LAYOUT,
			(struct job_subject){ .first = file.volume, .second = file.inode },
			OWN_LAYOUT_MS);
}

static void record_own_layout(struct task *task, const struct inode *inode, uint64_t offset)
{
	struct state layout;
	record_layout(task, inode->id, WRITER_SELF, segment_around(inode, offset), 1, &layout);
}

static void end_former_leaders_layout(struct task *task, struct file_id file)
{
	struct state own;
	if (state_get_layout(task, file, WRITER_SELF, &own) &&
	    layout_is_from_earlier_leader(task, &own))
		layout_end(task, &own, END_REVOKED);
}

static pt_err ready_for_writing(struct request *request, struct inode *inode, uint64_t offset,
				const struct address *writer, struct blob *blob)
{
	struct task *task = &request->task;
	end_former_leaders_layout(task, inode->id);
	TRY(freeze_admit(request, inode->id, INTENT_CHANGE));
	if (file_has_upkeep(task, inode) || file_use_get(task, inode->id).recalled)
		return wait_for_file(request, inode);
	TRY(version_keep_first(task, inode));
	if (segment_get(task, inode, offset, blob))
		TRY(segment_unshare(task, inode, blob));
	else
		TRY(create_blob(request, inode, segment_around(inode, offset), writer, blob));
	if ((blob->flags & ~BLOB_UNSETTLED) || blob_holds_writer(request->mds, blob->id))
		return blob_wait(task, blob);
	INVARIANT(blob->references == 1);
	return mirrors_ready_for_writing(request, blob, writer);
}

pt_err blob_take_for_writing(struct request *request, struct inode *inode, uint64_t offset,
			     struct blob *blob)
{
	TRY(ready_for_writing(request, inode, offset, NULL, blob));
	mark_unsettled(&request->task, blob, WRITER_SELF);
	record_own_layout(&request->task, inode, offset);
	return PT_OK;
}

static bool owns_a_copy(const struct blob *blob, const struct rpc_cred *cred)
{
	for (size_t i = 0; i < blob_current_copies(blob); i++)
		if (blob->copies[i].ids.uid == cred->uid && blob->copies[i].ids.gid == cred->gid)
			return true;
	return false;
}

/* It waits for nothing, since a recall may be waiting for this write. The bytes are the layout's
 * holder's, so the blob gains no second writer. An unsettled blob is resized only to its end, which
 * cuts nothing. */
pt_err blob_take_for_relay(struct request *request, const struct inode *inode, uint64_t offset,
			   const struct relay_pass *pass, struct blob *blob)
{
	struct task *task = &request->task;
	end_former_leaders_layout(task, inode->id);
	task_keep(task);
	if (!segment_get(task, inode, offset, blob) || blob->id != pass->blob ||
	    (blob->flags & ~BLOB_RESIZING) != BLOB_UNSETTLED || !owns_a_copy(blob, pass->cred) ||
	    file_has_upkeep(task, inode))
		return PT_ERR_ACCESS;
	record_own_layout(task, inode, offset);
	return PT_OK;
}

static pt_err grant_for_writing(struct request *request, const struct client *client,
				struct inode *inode, uint64_t offset, struct grant *grant)
{
	struct blob blob;
	TRY(ready_for_writing(request, inode, offset, &client->address, &blob));
	grant->mirror_count = blob_current_copies(&blob);
	memcpy(grant->mirrors, blob.copies, sizeof(grant->mirrors));
	TRY(crossing_shape_grant(request, client, &blob, offset, grant));
	mark_unsettled(&request->task, &blob, client->id);
	grant->no_reads = !client_crosses_soundly(client->implementation) && blob_has_heir(&blob);
	record_layout(&request->task, inode->id, client->id, segment_around(inode, offset),
		      grant->mirror_count, &grant->layout);
	return PT_OK;
}

static pt_err take_for_reading(struct request *request, struct inode *inode, uint64_t offset,
			       uint64_t reader, struct blob *blob, struct state *layout)
{
	struct task *task = &request->task;
	struct range segment = segment_around(inode, offset);
	TRY(freeze_admit(request, inode->id, INTENT_HOLD));
	if (file_has_upkeep(task, inode) || segment_is_unsharing(task, inode->id, segment.start))
		return wait_for_file(request, inode);
	if (!segment_get(task, inode, offset, blob)) {
		/* Holes are read through us. An empty file has none, and clients expect a layout.
		 */
		if (inode->size || inode->segment_count || offset || request->speculative ||
		    inode_is_read_only(inode))
			return PT_ERR_NOT_FOUND;
		TRY(create_blob(request, inode, segment, NULL, blob));
	}
	if (blob->flags & (BLOB_FENCING | BLOB_RESIZING))
		return blob_wait(task, blob);
	TRY(blob_stage(request, blob));
	TRY(mirrors_ready_for_reading(request, blob));
	TRY(foreign_check(request, blob));
	blob_note_use(task, inode, blob);
	record_layout(task, inode->id, reader, segment, 0, layout);
	return PT_OK;
}

pt_err layout_grant(struct request *request, const struct client *client, struct inode *inode,
		    uint64_t offset, bool write, struct grant *grant)
{
	if (offset > FILE_MAX_BYTES)
		return PT_ERR_TOO_BIG;
	if (request->mds->read_only) /* The ids in its rows are out of date. */
		return PT_ERR_UNSUPPORTED;
	struct range segment = segment_around(inode, offset);
	struct blob blob;
	*grant = (struct grant){ .range = grantable_range(segment,
							  client->flags & CLIENT_MERGES_SOUNDLY) };
	if (write)
		TRY(crossing_check_direct_writes(request, client, inode->id, 1));
	if (state_get_layout(&request->task, inode->id, client->id, &grant->layout) &&
	    grant->layout.recalled)
		return PT_ERR_CONFLICT;
	/* Linux writes a large folio whole or starts it again, so if it were refused only the part
	 * in the gap, it would go on for ever. */
	if (!range_contains(grant->range, offset))
		return write ? PT_ERR_UNSUPPORTED : PT_ERR_NOT_FOUND;
	/* A layout lets its holder fill the segment. With less room, we count each write. */
	if (write && quota_check_write(&request->task, inode, offset, segment.end) != PT_OK)
		return PT_ERR_UNSUPPORTED;
	TRY(request_claim(request, inode->id, segment.start, segment.end, true));
	if (write)
		return grant_for_writing(request, client, inode, offset, grant);
	TRY(take_for_reading(request, inode, offset, client->id, &blob, &grant->layout));
	grant->mirror_count =
		mirrors_for_reading(request->mds->fleet, &blob, client, grant->mirrors);
	foreign_shape_grant(grant);
	return PT_OK;
}

pt_err layout_check_report(struct request *request, const struct inode *inode, uint64_t offset)
{
	struct blob blob;
	if (!segment_get(&request->task, inode, offset, &blob) || (blob.flags & ~BLOB_UNSETTLED))
		return PT_OK;
	size_t count = blob_current_copies(&blob);
	bool answered = true, wrong = false;
	for (size_t i = 0; i < count; i++) {
		if (blob.copies[i].cold)
			continue;
		const struct engine_result *result = request_call(
			request, &blob, i, &(struct engine_request){ .op = ENGINE_STAT });
		if (!result)
			answered = false;
		else if (result->err == PT_OK)
			wrong |= !blob.copies[i].foreign &&
				 memcmp(&result->stat.ids, &blob.copies[i].ids,
					sizeof(struct engine_ids)) != 0;
		else /* An unverified copy may have to take over, as readers have no other. */
			wrong |= !failure_may_pass(result->err) ||
				 (i == 0 && count > 1 && blob_ok_copies(&blob) == 1);
	}
	if (answered && wrong)
		blob_revoke(&request->task, &blob);
	return answered ? PT_OK : PT_WAIT;
}
