#include "mds/nfs/compound.h"

#include "mds/fs/xattr.h"
#include "mds/nfs/acl_wire.h"

#define MAX_TAG_BYTES 1024
/* After this an operation that still waits is answered NFS4ERR_DELAY, and the client asks again. */
#define MAX_WAIT_MS 20000
#define RETRY_PAUSE_MS 100
#define MAX_RESTARTS 4
#define SHORT_RESULT_BYTES 512
/* Two sessions' worth. Beyond it the connection is not read. */
#define MAX_REQUESTS_PER_CONNECTION (2 * SESSION_MAX_SLOTS + 8)

static size_t reply_limit(const struct compound *c)
{
	size_t limit = MAX_RECORD_BYTES;
	if (c->holds_slot)
		limit = c->cache_this ? MIN(c->session.max_cached_bytes, c->session.max_reply_bytes)
				      : c->session.max_reply_bytes;
	return limit - MIN(limit, RPC_REPLY_HEADER_BYTES);
}

size_t compound_room(const struct compound *c)
{
	return reply_limit(c) - MIN(reply_limit(c), c->reply.len);
}

static nfs_status check_reply_size(const struct compound *c)
{
	if (c->reply.len <= reply_limit(c))
		return NFS_OK;
	bool fits_uncached = c->reply.len + RPC_REPLY_HEADER_BYTES <= c->session.max_reply_bytes;
	return NFS_STATUS(fits_uncached ? NFS4ERR_REP_TOO_BIG_TO_CACHE : NFS4ERR_REP_TOO_BIG);
}

/* RFC 8881 section 18.46.3. */
static nfs_status check_place(const struct compound *c, const struct operation *operation)
{
	if (operation->number == OP_SEQUENCE)
		return NFS_STATUS(c->next == 0 ? NFS4_OK : NFS4ERR_SEQUENCE_POS);
	if (c->next > 0 || operation->number == OP_ILLEGAL)
		return NFS_OK;
	if (!(operation->flags & OP_SESSIONLESS))
		return NFS_STATUS(NFS4ERR_OP_NOT_IN_SESSION);
	return NFS_STATUS(c->claimed_count == 1 ? NFS4_OK : NFS4ERR_NOT_ONLY_OP);
}

static nfs_status attempt(struct compound *c, const struct operation *operation,
			  struct object *object)
{
	CHECK(check_place(c, operation));
	CHECK(operation->refusal);
	if (c->next > 0 && task_is_heavy(c->task))
		return nfs_status_from(task_yield(c->task));
	if (operation->flags & OP_SESSIONLESS)
		CHECK(compound_check_host(c));
	if (operation->flags & OP_NEEDS_FILE) {
		CHECK(object_resolve(c, &c->current, object));
		CHECK(object_await_groups(c, object));
		if ((operation->flags & OP_WRITES) && object->read_only)
			return NFS_STATUS(NFS4ERR_ROFS);
	}
	CHECK(compound_fetch_ahead(c, operation));
	CHECK(operation_run(c, operation));
	/* SEQUENCE checks its own size, before it takes the slot. */
	return c->next == 0 ? NFS_OK : check_reply_size(c);
}

/* Ends the reply for now with the result that starts at `start`. */
static void close_result(struct compound *c, size_t start, nfs_status status)
{
	if (status.code != NFS4_OK && !c->error_has_body) {
		c->reply.len = start + 8;
		if (c->operations[c->next].number == OP_SETATTR)
			buf_put_u32(&c->reply, 0); /* No attribute was set. */
	}
	store_u32(c->reply.data + start + 4, status.code);
	store_u32(c->reply.data, status.code);
	store_u32(c->reply.data + c->result_count_at, c->next + 1);
}

/* Returns false once the operation has waited long enough. */
static bool keep_waiting(struct compound *c, nfs_status status)
{
	uint64_t now_ms = env_now_ms(core_env(c->task->core));
	if (status.code == STATUS_RETRY) {
		c->failed_server = calls_laggard(&c->request.calls);
		calls_clear(&c->request.calls);
		task_sleep(c->task, RETRY_PAUSE_MS);
	}
	/* Calls have their own timeouts. A slot is never answered with DELAY, which costs Linux
	 * 15 s, and the request that holds it is bounded. */
	if (c->request.calls.outstanding || c->next == 0)
		return true;
	/* A client need not renew its lease while it waits for us. */
	if (!c->deadline_ms)
		c->deadline_ms = now_ms + MIN(MAX_WAIT_MS,
					      presence_lease_ms(c->request.mds->presence) * 3 / 4);
	if (now_ms >= c->deadline_ms)
		return false;
	task_sleep(c->task, c->deadline_ms - now_ms);
	return true;
}

/* A file that was looked up may lose its name while a later operation waits. The client asked for
 * the name and not for that file, so a COMPOUND that changes nothing starts again. */
static bool restart_if_overtaken(struct compound *c, nfs_status status)
{
	if (status.code != NFS4ERR_STALE || !c->resumed || c->must_log ||
	    c->restarts == MAX_RESTARTS)
		return false;
	c->restarts++;
	c->reply.len = c->after_sequence;
	c->current = c->saved = (struct position){ .set = false };
	c->resumed = false;
	c->deadline_ms = 0;
	c->next = 1;
	return true;
}

static nfs_status run_next(struct compound *c)
{
	const struct operation *operation = &c->operations[c->next];
	struct object object;
	size_t start = c->reply.len;
	buf_put_u32(&c->reply, operation->number);
	buf_put_u32(&c->reply, NFS4_OK);
	task_keep(c->task);
	c->object = &object;
	nfs_status status = attempt(c, operation, &object);
	c->object = NULL;
	if (c->replayed)
		return status;

	if (status.code == STATUS_WAIT || status.code == STATUS_RETRY) {
		if (keep_waiting(c, status)) {
			close_result(c, start, NFS_STATUS(NFS4ERR_DELAY));
			if (c->changed)
				slot_log(c);
			c->reply.len = start;
			c->resumed = true;
			return NFS_STATUS(STATUS_WAIT);
		}
		status = NFS_STATUS(NFS4ERR_DELAY);
	} else if (status.code != NFS4_OK) {
		task_undo(c->task);
	}
	request_end_operation(&c->request);
	if (restart_if_overtaken(c, status))
		return NFS_OK;
	close_result(c, start, status);
	meter_operation(&c->server->meters, operation->number, status.code);
	if (c->next == 0)
		c->after_sequence = c->reply.len;
	c->changed |= (operation->flags & OP_LOGGED) != 0;
	c->resumed = false;
	c->deadline_ms = 0;
	c->next++;
	return status;
}

static pt_err step(struct task *task)
{
	struct compound *c = CONTAINER_OF(task, struct compound, request.task);
	if (c->request.calls.outstanding)
		return PT_WAIT;
	nfs_status status = NFS_OK;
	while (status.code == NFS4_OK && c->next < c->count && !c->replayed)
		status = run_next(c);
	if (status.code == STATUS_WAIT)
		return PT_WAIT;
	if (c->must_log || c->cache_this)
		slot_log(c);
	slot_release(c);
	return PT_OK;
}

static void finish(struct task *task, bool confirmed)
{
	struct compound *c = CONTAINER_OF(task, struct compound, request.task);
	struct connection *connection =
		presence_connection(c->request.mds->presence, c->connection);
	/* Without confirmation the connection is about to close, and the client asks the next
	 * leader. */
	if (connection && confirmed) {
		rpc_reply(connection->rpc, c->xid, buf_slice(&c->reply));
		meter_request(c);
		if (connection->requests-- == MAX_REQUESTS_PER_CONNECTION)
			rpc_pause(connection->rpc, false);
	}
	request_release(&c->request);
	for (size_t i = 0; i < c->count; i++)
		operation_release(&c->operations[i]);
	host_end_request(c->host, c->weight);
	buf_free(&c->reply);
	free(c);
}

static const struct task_ops compound_ops = { step, finish };

const struct compound *compound_next(const struct core *core, const struct compound *after)
{
	const struct task *task = task_next(core, after ? after->task : NULL, &compound_ops);
	return task ? CONTAINER_OF(task, const struct compound, request.task) : NULL;
}

void compound_count(struct compound *c, struct traffic more)
{
	presence_count(c->request.mds->presence, c->session.id, more);
}

/* All are parsed first, since whether the slot is logged depends on those that never run too. */
static void decode_operations(struct compound *c, struct slice in)
{
	while (c->count < MIN(c->claimed_count, MAX_OPERATIONS)) {
		struct operation *operation = &c->operations[c->count++];
		operation_decode(&in, c->minor_version, operation);
		if (operation->refusal.code != NFS4_OK)
			break;
		c->must_log |= (operation->flags & OP_LOGGED) != 0;
	}
}

static bool asks_for_acl(const bitmap4 *bitmap)
{
	return bitmap->bitmap4_len && (bitmap->bitmap4_val[0] & 1U << FATTR4_ACL);
}

/* Of the results that can be much longer than their arguments. */
static size_t longest_result(const struct operation *operation)
{
	switch (operation->number) {
	case OP_READ:
		return operation->args.of_read.count;
	case OP_READDIR:
		return operation->args.of_readdir.maxcount;
	case OP_GETXATTR:
	case OP_LISTXATTRS:
		return XATTR_MAX_VALUE_BYTES;
	case OP_GETATTR:
		return SHORT_RESULT_BYTES +
		       (operation->refusal.code == NFS4_OK &&
					asks_for_acl(&operation->args.of_getattr.attr_request)
				? ACL_MAX_WIRE_BYTES
				: 0);
	case OP_READLINK:
		return SYMLINK_MAX_BYTES;
	default:
		return SHORT_RESULT_BYTES;
	}
}

/* The reply counts before it is made, or small requests could ask for any amount of memory. */
static size_t weigh(const struct compound *c)
{
	size_t results = 0;
	for (size_t i = 0; i < c->count; i++)
		results += longest_result(&c->operations[i]);
	return sizeof(*c) + MIN(c->claimed_count, MAX_OPERATIONS) * sizeof(c->operations[0]) +
	       c->record_bytes + MIN(results, MAX_RECORD_BYTES);
}

void compound_start(struct nfs_server *server, struct connection *connection,
		    const struct rpc_call *call)
{
	struct reader in = reader_of(call->args);
	struct slice tag = codec_read_opaque(&in, MAX_TAG_BYTES);
	uint32_t minor_version = read_u32(&in);
	uint32_t claimed_count = read_u32(&in);
	if (in.failed) {
		rpc_refuse(connection->rpc, call->xid, RPC_REFUSE_GARBAGE);
		return;
	}
	bool version_known = minor_version == 1 || minor_version == 2;
	struct compound *c = mem_zalloc(sizeof(*c) + MIN(claimed_count, MAX_OPERATIONS) *
							     sizeof(c->operations[0]));
	c->task = &c->request.task;
	c->server = server;
	c->connection = connection->id;
	c->local = connection->local;
	c->peer = connection->peer;
	c->xid = call->xid;
	c->started_us = env_now_us(core_env(server->mds->core));
	c->started_ms = c->started_us / 1000;
	c->cred = call->cred;
	c->record_bytes = call->record_bytes;
	c->minor_version = minor_version;
	c->claimed_count = claimed_count;
	buf_reserve(&c->reply, 512);
	buf_put_u32(&c->reply, version_known ? NFS4_OK : NFS4ERR_MINOR_VERS_MISMATCH);
	codec_put_opaque(&c->reply, tag);
	c->result_count_at = c->reply.len;
	buf_put_u32(&c->reply, 0);
	if (version_known)
		decode_operations(c, in.rest);
	if (++connection->requests == MAX_REQUESTS_PER_CONNECTION)
		rpc_pause(connection->rpc, true);
	request_start(server->mds, &c->request, &compound_ops);
	c->weight = weigh(c);
	c->host = host_begin_request(connection, c->task, c->weight);
}
