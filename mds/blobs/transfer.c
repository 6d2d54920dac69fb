#include "mds/blobs/transfer.h"

#define CHUNK_BYTES ENGINE_MAX_IO_BYTES
#define CHUNKS_AT_ONCE 4
#define SLACK_MS 100
#define MAX_TRANSFERS 32 /* That share the limit. */

struct step {
	struct transfer *transfer;
	struct calls *calls;
	struct fleet *fleet;
	struct task *task;
	const struct copy *source, *target;
	uint64_t end;
};

static pt_err call(const struct step *step, const struct copy *copy, struct engine_request request,
		   const struct engine_result **result)
{
	bool is_source = copy == step->source;
	request.locator = copy->locator;
	request.ids =
		request.op == ENGINE_READ ? fleet_reader_ids(step->fleet, copy->ids) : copy->ids;
	*result =
		calls_get(step->calls, step->fleet, step->task,
			  (struct call_tag){
				  .subject = is_source, .op = request.op, .index = request.offset },
			  copy->server, &request);
	pt_err err = *result ? (*result)->err : PT_WAIT;
	if (err == PT_OK && is_source && (*result)->data.len != request.length)
		err = PT_ERR_CORRUPT;
	if (err != PT_OK && err != PT_WAIT)
		step->transfer->source_failed = is_source;
	return err;
}

/* For calls whose writes are durable only if the server does not restart before the commit. */
static pt_err call_unstable(const struct step *step, struct engine_request request)
{
	struct transfer *transfer = step->transfer;
	const struct engine_result *result;
	TRY(call(step, step->target, request, &result));
	if (transfer->has_verifier && transfer->verifier != result->verifier)
		return PT_ERR_CONFLICT;
	transfer->has_verifier = true;
	transfer->verifier = result->verifier;
	return PT_OK;
}

static bool is_zeros(struct slice data)
{
	return data.data[0] == 0 && memcmp(data.data, data.data + 1, data.len - 1) == 0;
}

static pt_err relay_chunk(const struct step *step, uint64_t offset, uint64_t *differing_bytes)
{
	const struct transfer *transfer = step->transfer;
	const struct engine_result *wanted, *present;
	struct engine_request read = { .op = ENGINE_READ,
				       .offset = offset,
				       .length = MIN(CHUNK_BYTES, step->end - offset) };
	pt_err err = call(step, step->source, read, &wanted);
	if (transfer->compares && (err == PT_OK || err == PT_WAIT))
		TRY(call(step, step->target, read, &present));
	TRY(err);
	if (transfer->compares ? slice_equal(wanted->data, present->data) : is_zeros(wanted->data))
		return PT_OK;
	*differing_bytes += read.length;
	if (transfer->dry)
		return PT_OK;
	return call_unstable(step, (struct engine_request){ .op = ENGINE_WRITE,
							    .offset = offset,
							    .data = wanted->data });
}

/* Anything later was booked under a lower limit. */
static uint64_t latest_turn_ms(const struct transfer *transfer, uint64_t now_ms)
{
	return now_ms + howmany((uint64_t)MAX_TRANSFERS * CHUNKS_AT_ONCE * CHUNK_BYTES * 1000,
				transfer->bytes_per_second);
}

/* The limit is shared, so each transfer books its bytes and waits for their turn to end. */
void transfer_spend(struct transfer *transfer, struct task *task, uint64_t bytes)
{
	if (!transfer->bytes_per_second || !bytes)
		return;
	uint64_t cost_ms = howmany(bytes * 1000, transfer->bytes_per_second);
	uint64_t now_ms = env_now_ms(core_env(task->core));
	if (*transfer->budget_ms > latest_turn_ms(transfer, now_ms))
		*transfer->budget_ms = 0;
	/* The time that they took is part of their turn. */
	*transfer->budget_ms = MAX(*transfer->budget_ms, now_ms - MIN(now_ms, SLACK_MS)) + cost_ms;
	transfer->resume_ms = *transfer->budget_ms;
}

static pt_err relay_some(const struct step *step)
{
	struct transfer *transfer = step->transfer;
	uint64_t end = MIN(step->end, transfer->offset + CHUNKS_AT_ONCE * CHUNK_BYTES);
	uint64_t differing_bytes = 0;
	bool waiting = false;
	for (uint64_t offset = transfer->offset; offset < end; offset += CHUNK_BYTES) {
		pt_err err = relay_chunk(step, offset, &differing_bytes);
		if (err != PT_OK && err != PT_WAIT)
			return err;
		waiting |= err == PT_WAIT;
	}
	if (waiting)
		return PT_WAIT;
	transfer_spend(transfer, step->task,
		       transfer->dry ? end - transfer->offset : differing_bytes);
	transfer->differing_bytes += differing_bytes;
	transfer->offset = end;
	return PT_OK;
}

pt_err transfer_await_turn(const struct transfer *transfer, struct task *task)
{
	uint64_t now_ms = env_now_ms(core_env(task->core));
	uint64_t resume_ms = transfer->bytes_per_second ? transfer->resume_ms : 0;
	if (resume_ms && resume_ms > latest_turn_ms(transfer, now_ms))
		return PT_OK;
	return now_ms < resume_ms ? task_sleep(task, MIN(resume_ms - now_ms, 1000)) : PT_OK;
}

static pt_err copy_some(const struct step *step)
{
	struct transfer *transfer = step->transfer;
	struct engine_request request = {
		.op = ENGINE_COPY,
		.source = step->source->locator,
		.source_ids = fleet_reader_ids(step->fleet, step->source->ids),
		.offset = transfer->offset,
		.length = MIN(ENGINE_MAX_COPY_BYTES, step->end - transfer->offset),
	};
	pt_err err = call_unstable(step, request);
	if (err == PT_OK)
		transfer->offset += request.length;
	/* Reading and writing also shows which of the two files a refusal was about. */
	transfer->relayed = err == PT_ERR_UNSUPPORTED || err == PT_ERR_ACCESS ||
			    err == PT_ERR_STALE || err == PT_ERR_CORRUPT || err == PT_ERR_IO;
	return transfer->relayed ? PT_OK : err;
}

pt_err transfer_step(struct transfer *transfer, struct calls *calls, struct fleet *fleet,
		     struct task *task, const struct blob *blob, const struct copy *source,
		     const struct copy *target)
{
	struct step step = { transfer, calls, fleet, task, source, target, blob->length };
	const struct engine_result *result;
	if (calls->outstanding)
		return PT_WAIT;
	/* Another source would mean other calls, and a write that timed out would be overlooked. */
	if (transfer->source_server && transfer->source_server != source->server)
		return PT_ERR_CONFLICT;
	transfer->source_server = source->server;
	if (!transfer->sized && (blob_bytes(blob) || transfer->compares) && !transfer->dry) {
		TRY(call(&step, target,
			 (struct engine_request){ .op = ENGINE_TRUNCATE, .offset = blob->length },
			 &result));
		transfer->sized = true;
	}
	transfer->offset = MAX(transfer->offset, blob->offset);
	while (transfer->offset < blob->length) {
		TRY(transfer_await_turn(transfer, task));
		bool local = source->server == target->server && !transfer->relayed;
		TRY(local ? copy_some(&step) : relay_some(&step));
		calls_clear(calls);
	}
	TRY(transfer_await_turn(transfer, task));
	if (transfer->has_verifier)
		TRY(call_unstable(&step, (struct engine_request){ .op = ENGINE_COMMIT }));
	calls_clear(calls);
	return PT_OK;
}
