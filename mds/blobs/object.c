#include "mds/blobs/object.h"

#define CHUNK_BYTES ENGINE_MAX_IO_BYTES
#define PARTS_VERIFIED_AT_ONCE 2

/* One part is sent while the next is read. */
struct round {
	struct upload *upload;
	struct calls *calls;
	struct fleet *fleet;
	struct task *task;
	const struct blob *blob;
	const struct copy *source, *target;
	uint64_t part_bytes;
};

static const struct engine_result *call_store(const struct round *round, enum engine_op op,
					      uint64_t offset, struct slice data)
{
	struct engine_request request = {
		.op = op, .offset = offset, .data = data, .upload = buf_slice(&round->upload->id)
	};
	copy_name(round->target, request.name);
	return calls_get(round->calls, round->fleet, round->task, (struct call_tag){ .op = op },
			 round->target->server, &request);
}

/* NULL too if there is nothing to send yet. */
static const struct engine_result *send_next(const struct round *round)
{
	const struct upload *upload = round->upload;
	uint64_t total = blob_bytes(round->blob), start = round->blob->offset;
	if (total <= round->part_bytes)
		return upload->part.len
			       ? call_store(round, ENGINE_PUT, start, buf_slice(&upload->part))
			       : NULL;
	if (!upload->id.len)
		return call_store(round, ENGINE_BEGIN_UPLOAD, 0, (struct slice){ 0 });
	if (upload->sent_bytes == total)
		return call_store(round, ENGINE_END_UPLOAD, start, buf_slice(&upload->receipts));
	return call_store(round, ENGINE_PUT_PART, upload->sent_bytes, buf_slice(&upload->part));
}

/* With `into`, the calls have all been answered. */
static pt_err read_part(const struct round *round, uint64_t start, struct buf *into)
{
	uint64_t end = MIN(start + round->part_bytes, round->blob->length);
	for (uint64_t offset = start; offset < end; offset += CHUNK_BYTES) {
		struct engine_request request = {
			.op = ENGINE_READ,
			.locator = round->source->locator,
			.ids = fleet_reader_ids(round->fleet, round->source->ids),
			.offset = offset,
			.length = MIN(CHUNK_BYTES, end - offset),
		};
		const struct engine_result *result =
			calls_get(round->calls, round->fleet, round->task,
				  (struct call_tag){ .op = ENGINE_READ, .index = offset },
				  round->source->server, &request);
		if (!into)
			continue;
		TRY(result->err);
		if (result->data.len != request.length)
			return PT_ERR_CORRUPT;
		buf_put(into, result->data.data, result->data.len);
	}
	return PT_OK;
}

static pt_err note_sent(const struct round *round, const struct engine_result *sent)
{
	struct upload *upload = round->upload;
	uint64_t total = blob_bytes(round->blob);
	bool is_whole = total <= round->part_bytes || upload->sent_bytes == total;
	TRY(sent->err);
	INVARIANT(is_whole ? sent->locator.len : sent->data.len);
	if (is_whole)
		upload->locator = sent->locator;
	else
		buf_put(upload->id.len ? &upload->receipts : &upload->id, sent->data.data,
			sent->data.len);
	upload->sent_bytes += upload->part.len;
	upload->part.len = 0;
	return PT_OK;
}

pt_err upload_step(struct upload *upload, struct transfer *transfer, struct calls *calls,
		   struct fleet *fleet, struct task *task, const struct blob *blob,
		   const struct copy *source, const struct copy *target)
{
	struct round round = { upload, calls,  fleet,  task,
			       blob,   source, target, fleet_part_bytes(fleet, target->server) };
	INVARIANT(target->cold && blob_bytes(blob));
	if (upload->locator.len)
		return PT_OK;
	if (calls->outstanding)
		return PT_WAIT;
	if (!round.part_bytes)
		return PT_ERR_UNREACHABLE;
	if (transfer->source_server && transfer->source_server != source->server)
		return PT_ERR_CONFLICT;
	transfer->source_server = source->server;
	while (!upload->locator.len) {
		uint64_t next = blob->offset + upload->sent_bytes + upload->part.len;
		TRY(transfer_await_turn(transfer, task));
		const struct engine_result *sent = send_next(&round);
		TRY(read_part(&round, next, NULL));
		if (calls->outstanding)
			return PT_WAIT;
		if (sent)
			TRY(note_sent(&round, sent));
		pt_err err = read_part(&round, next, &upload->part);
		transfer->source_failed = err != PT_OK;
		TRY(err);
		transfer_spend(transfer, task, upload->part.len);
		calls_clear(calls);
	}
	buf_free(&upload->part);
	return PT_OK;
}

void upload_reset(struct upload *upload)
{
	buf_free(&upload->part);
	buf_free(&upload->id);
	buf_free(&upload->receipts);
	*upload = (struct upload){ 0 };
}

pt_err object_verify(struct verification *verification, struct transfer *limit, struct calls *calls,
		     struct fleet *fleet, struct task *task, const struct blob *blob,
		     const struct copy *copy)
{
	/* A store that is given up has no engine, and the fleet answers for it. */
	uint64_t piece = fleet_part_bytes(fleet, copy->server);
	piece = piece ? piece : CHUNK_BYTES;
	while (verification->checked_bytes < blob_bytes(blob)) {
		uint64_t start = blob->offset + verification->checked_bytes;
		uint64_t end = MIN(start + PARTS_VERIFIED_AT_ONCE * piece, blob->length);
		pt_err err = PT_OK;
		if (limit)
			TRY(transfer_await_turn(limit, task));
		for (uint64_t offset = start; offset < end; offset += piece) {
			const struct engine_result *result = calls_get(
				calls, fleet, task,
				(struct call_tag){ copy->server, 0, ENGINE_VERIFY, offset },
				copy->server,
				&(struct engine_request){ .op = ENGINE_VERIFY,
							  .locator = copy->locator,
							  .offset = offset,
							  .length = MIN(piece, end - offset) });
			if (result && err == PT_OK)
				err = result->err != PT_OK		  ? result->err
				      : result->stat.size != blob->length ? PT_ERR_CORRUPT
									  : PT_OK;
		}
		if (calls->outstanding)
			return PT_WAIT;
		calls_clear(calls);
		TRY(err);
		verification->checked_bytes += end - start;
		if (limit)
			transfer_spend(limit, task, end - start);
	}
	return PT_OK;
}
