#include "rpc/conn.h"

#include "common/map.h"
#include "rpc/message.h"

#define LAST_FRAGMENT 0x80000000u
#define MARK_BYTES 4
#define MAX_UNREAD_REPLY_BYTES (4 * MIB)
#define GROWTH 16
#define NEVER UINT64_MAX

struct pending_call {
	uint32_t xid;
	uint64_t deadline_ms;
	pt_err expiry; /* What `done` gets at the deadline. */
	rpc_done *done;
	void *arg;
};

/* The record that is being put together from fragments (RFC 5531 section 11). */
struct assembly {
	struct buf record;
	uint8_t mark[MARK_BYTES];
	size_t mark_len;
	size_t fragment_left;
};

struct rpc_conn {
	struct env *env;
	struct env_stream *stream;
	struct rpc_handlers handlers;
	void *arg;
	size_t max_record_bytes;

	struct assembly assembly;
	struct buf backlog; /* Received while delivery was stopped. */
	struct env_timer *resume_timer;
	struct buf header;
	size_t reply_bytes;   /* Written since the stream last drained. */
	uint64_t bytes_moved; /* Received, or written to the stream. */
	struct rpc_load reported;

	struct map pending; /* xid -> struct pending_call */
	uint32_t next_xid;
	struct env_timer *deadline_timer;
	uint64_t next_deadline_ms;

	bool paused, congested, unadmitted, stream_paused;
	bool dead;
	bool in_callback, closed; /* A close from a callback frees on the way out. */
};

static void conn_free(struct rpc_conn *conn)
{
	buf_free(&conn->assembly.record);
	buf_free(&conn->backlog);
	buf_free(&conn->header);
	free(conn);
}

static void leave_callback(struct rpc_conn *conn)
{
	conn->in_callback = false;
	if (conn->closed)
		conn_free(conn);
}

static void finish_call(struct rpc_conn *conn, uint32_t xid, pt_err err, struct slice results)
{
	struct pending_call *entry = map_remove(&conn->pending, MAP_KEY(xid));
	if (!entry)
		return; /* A reply after the timeout, or a callback closed the connection. */
	struct pending_call call = *entry;
	free(entry);
	call.done(call.arg, err, err ? slice_of("", 0) : results);
}

static void watch_deadline(struct rpc_conn *conn, uint64_t deadline_ms)
{
	if (deadline_ms >= conn->next_deadline_ms)
		return;
	uint64_t now_ms = env_now_ms(conn->env);
	conn->next_deadline_ms = deadline_ms;
	env_timer_start(conn->deadline_timer, deadline_ms > now_ms ? deadline_ms - now_ms : 0);
}

static void expire_calls(struct rpc_conn *conn)
{
	/* Callbacks may add and remove calls, so the due ones are listed first. */
	struct buf due = { 0 };
	uint64_t now_ms = env_now_ms(conn->env);
	conn->next_deadline_ms = NEVER;
	struct map position = conn->pending;
	for (struct pending_call *call; (call = map_next(&position));) {
		if (call->deadline_ms <= now_ms) {
			buf_put_u32(&due, call->xid);
			buf_put_u32(&due, call->expiry);
		} else {
			watch_deadline(conn, call->deadline_ms);
		}
	}
	for (size_t at = 0; at < due.len; at += 8)
		finish_call(conn, load_u32(due.data + at), (pt_err)load_u32(due.data + at + 4),
			    slice_of("", 0));
	buf_free(&due);
}

static void on_deadline(void *arg)
{
	struct rpc_conn *conn = arg;
	conn->in_callback = true;
	expire_calls(conn);
	leave_callback(conn);
}

static bool is_delivering(const struct rpc_conn *conn)
{
	return !conn->closed && !conn->dead && !conn->paused && !conn->congested &&
	       !conn->unadmitted;
}

static bool is_between_records(const struct assembly *assembly)
{
	return assembly->mark_len == 0 && assembly->record.len == 0;
}

/* A record that has begun is let finish, so it counts with all that it may come to. */
static size_t record_load(const struct rpc_conn *conn)
{
	const struct assembly *assembly = &conn->assembly;
	if (is_between_records(assembly))
		return 0;
	bool is_last =
		assembly->mark_len == MARK_BYTES && (load_u32(assembly->mark) & LAST_FRAGMENT);
	return is_last ? assembly->record.len + assembly->fragment_left : conn->max_record_bytes;
}

static void report_load(struct rpc_conn *conn)
{
	if (conn->closed || !conn->handlers.load_changed)
		return;
	struct rpc_load load = { conn->reply_bytes + record_load(conn), conn->backlog.capacity };
	if (load.work_bytes == conn->reported.work_bytes &&
	    load.backlog_bytes == conn->reported.backlog_bytes)
		return;
	conn->reported = load;
	conn->handlers.load_changed(conn->arg, load);
}

static void update_flow(struct rpc_conn *conn)
{
	if (conn->closed)
		return;
	bool stop = !is_delivering(conn) || conn->backlog.len;
	if (stop != conn->stream_paused)
		env_stream_pause(conn->stream, stop);
	conn->stream_paused = stop;
	if (is_delivering(conn) && conn->backlog.len)
		env_timer_start(conn->resume_timer, 0);
}

static void fail(struct rpc_conn *conn, pt_err cause)
{
	if (conn->dead)
		return;
	conn->dead = true;
	struct map position = conn->pending;
	for (struct pending_call *call; (call = map_next(&position));) {
		call->deadline_ms = 0;
		call->expiry = cause;
	}
	expire_calls(conn);
	if (!conn->closed)
		conn->handlers.failed(conn->arg, cause);
}

static struct buf *begin_message(struct rpc_conn *conn, uint32_t xid, enum rpc_message_type type)
{
	conn->header.len = 0;
	buf_put_u32(&conn->header, 0); /* The record mark. */
	buf_put_u32(&conn->header, xid);
	buf_put_u32(&conn->header, type);
	return &conn->header;
}

static void send_message(struct rpc_conn *conn, struct slice body, struct slice tail)
{
	struct slice padding = slice_of("\0\0\0", -tail.len % 4);
	size_t record_bytes = conn->header.len - MARK_BYTES + body.len + tail.len + padding.len;
	INVARIANT(record_bytes < LAST_FRAGMENT);
	store_u32(conn->header.data, LAST_FRAGMENT | (uint32_t)record_bytes);
	conn->bytes_moved += MARK_BYTES + record_bytes;
	struct slice parts[] = { buf_slice(&conn->header), body, tail, padding };
	for (size_t i = 0; i < ARRAY_LEN(parts); i++)
		if (parts[i].len)
			env_stream_write(conn->stream, parts[i]);
}

static void send_reply(struct rpc_conn *conn, struct slice results)
{
	if (conn->dead)
		return;
	send_message(conn, results, slice_of("", 0));
	/* Our own queued calls do not count: to stop reading their replies would be a deadlock. */
	size_t queued = env_stream_queued(conn->stream);
	conn->reply_bytes = MIN(conn->reply_bytes + conn->header.len + results.len, queued);
	if (conn->reply_bytes > MAX_UNREAD_REPLY_BYTES) {
		conn->congested = true;
		update_flow(conn);
	}
	report_load(conn);
}

static void deliver_call(struct rpc_conn *conn, struct rpc_call *call, struct reader *in)
{
	enum rpc_call_check check = rpc_decode_call(in, call);
	if (check == RPC_CALL_MALFORMED) {
		fail(conn, PT_ERR_PROTOCOL);
	} else if (check != RPC_CALL_VALID) {
		rpc_encode_denial(begin_message(conn, call->xid, RPC_MESSAGE_REPLY), check);
		send_reply(conn, slice_of("", 0));
	} else if (!conn->handlers.called) {
		rpc_refuse(conn, call->xid, RPC_REFUSE_PROGRAM);
	} else {
		conn->handlers.called(conn->arg, call);
	}
}

static void deliver(struct rpc_conn *conn, struct slice record)
{
	struct reader in = reader_of(record);
	uint32_t xid = read_u32(&in);
	uint32_t type = read_u32(&in);
	if (type == RPC_MESSAGE_CALL) {
		struct rpc_call call = { .xid = xid, .record_bytes = record.len };
		deliver_call(conn, &call, &in);
		return;
	}
	pt_err err = rpc_decode_reply(&in);
	if (type != RPC_MESSAGE_REPLY || in.failed)
		fail(conn, PT_ERR_PROTOCOL);
	else
		finish_call(conn, xid, err, in.rest);
}

/* Returns whether the fragment's mark is complete and acceptable. */
static bool take_mark(struct rpc_conn *conn, struct reader *in)
{
	struct assembly *assembly = &conn->assembly;
	if (assembly->mark_len == MARK_BYTES)
		return true;
	struct slice part = read_bytes(in, MIN(MARK_BYTES - assembly->mark_len, in->rest.len));
	memcpy(assembly->mark + assembly->mark_len, part.data, part.len);
	assembly->mark_len += part.len;
	if (assembly->mark_len < MARK_BYTES)
		return false;
	assembly->fragment_left = load_u32(assembly->mark) & ~LAST_FRAGMENT;
	if (assembly->fragment_left <= conn->max_record_bytes - assembly->record.len)
		return true;
	fail(conn, PT_ERR_PROTOCOL);
	return false;
}

/* Doubling would copy a large WRITE nearly twice more, and overshoot its end. */
static void make_room(struct assembly *assembly, size_t len)
{
	struct buf *record = &assembly->record;
	size_t needed = record->len + len;
	if (needed > record->capacity)
		buf_grow(record,
			 MIN(needed + assembly->fragment_left, needed * GROWTH) - record->len);
}

static void take_fragment(struct rpc_conn *conn, struct reader *in)
{
	struct assembly *assembly = &conn->assembly;
	struct slice part = read_bytes(in, MIN(assembly->fragment_left, in->rest.len));
	assembly->fragment_left -= part.len;
	if (assembly->fragment_left == 0)
		assembly->mark_len = 0;
	bool ends_record = assembly->mark_len == 0 && (load_u32(assembly->mark) & LAST_FRAGMENT);
	if (ends_record && assembly->record.len == 0 && (uintptr_t)part.data % 4 == 0) {
		deliver(conn, part);
		return;
	}
	make_room(assembly, part.len);
	buf_put(&assembly->record, part.data, part.len);
	if (ends_record) {
		deliver(conn, buf_slice(&assembly->record));
		assembly->record.len = 0;
	}
}

void *rpc_keep(struct rpc_conn *conn, struct slice *bytes)
{
	struct buf *record = &conn->assembly.record;
	void *memory = record->data;
	if (record->len && bytes->len >= record->capacity / 2) {
		*record = (struct buf){ 0 };
		return memory;
	}
	memory = mem_copy(bytes->data, bytes->len);
	*bytes = slice_of(memory, bytes->len);
	return memory;
}

static bool is_admitted(struct rpc_conn *conn)
{
	if (conn->handlers.admit && is_between_records(&conn->assembly))
		conn->unadmitted = !conn->handlers.admit(conn->arg);
	return !conn->unadmitted;
}

/* Delivers records from `bytes` for as long as it may, and returns what is left. */
static struct slice take_input(struct rpc_conn *conn, struct slice bytes)
{
	struct reader in = reader_of(bytes);
	while (in.rest.len && is_delivering(conn) && is_admitted(conn))
		if (take_mark(conn, &in))
			take_fragment(conn, &in);
	if (conn->assembly.record.len == 0)
		buf_free(&conn->assembly.record); /* An idle connection holds no buffer. */
	return in.rest;
}

static void on_received(void *arg, struct slice bytes)
{
	struct rpc_conn *conn = arg;
	conn->in_callback = true;
	conn->bytes_moved += bytes.len;
	if (conn->backlog.len == 0)
		bytes = take_input(conn, bytes);
	if (!conn->closed && !conn->dead)
		buf_put(&conn->backlog, bytes.data, bytes.len);
	update_flow(conn);
	report_load(conn);
	leave_callback(conn);
}

static void on_resume(void *arg)
{
	struct rpc_conn *conn = arg;
	conn->in_callback = true;
	struct slice rest = take_input(conn, buf_slice(&conn->backlog));
	buf_consume(&conn->backlog, conn->backlog.len - rest.len);
	if (conn->backlog.len == 0)
		buf_free(&conn->backlog);
	update_flow(conn);
	report_load(conn);
	leave_callback(conn);
}

static void on_connected(void *arg)
{
	struct rpc_conn *conn = arg;
	if (conn->handlers.connected)
		conn->handlers.connected(conn->arg);
}

static void on_drained(void *arg)
{
	struct rpc_conn *conn = arg;
	conn->reply_bytes = 0;
	conn->congested = false;
	update_flow(conn);
	report_load(conn);
}

static void on_failed(void *arg, pt_err cause)
{
	struct rpc_conn *conn = arg;
	conn->in_callback = true;
	fail(conn, cause);
	leave_callback(conn);
}

static const struct env_stream_handlers stream_handlers = {
	.connected = on_connected,
	.received = on_received,
	.drained = on_drained,
	.failed = on_failed,
};

static struct rpc_conn *conn_new(struct env *env, size_t max_record_bytes,
				 const struct rpc_handlers *handlers, void *arg)
{
	struct rpc_conn *conn = mem_zalloc(sizeof(*conn));
	conn->env = env;
	conn->handlers = *handlers;
	conn->arg = arg;
	conn->max_record_bytes = max_record_bytes;
	conn->resume_timer = env_timer_new(env, on_resume, conn);
	conn->deadline_timer = env_timer_new(env, on_deadline, conn);
	conn->next_deadline_ms = NEVER;
	/* A server's duplicate request cache outlives connections, so they must not share xids. */
	env_random(env, &conn->next_xid, sizeof(conn->next_xid));
	return conn;
}

struct rpc_conn *rpc_accept(struct env *env, struct env_stream *stream, size_t max_record_bytes,
			    const struct rpc_handlers *handlers, void *arg)
{
	struct rpc_conn *conn = conn_new(env, max_record_bytes, handlers, arg);
	conn->stream = stream;
	env_stream_set_handlers(stream, &stream_handlers, conn);
	return conn;
}

struct rpc_conn *rpc_connect(struct env *env, const struct address *address, unsigned flags,
			     size_t max_record_bytes, const struct rpc_handlers *handlers,
			     void *arg)
{
	struct rpc_conn *conn = conn_new(env, max_record_bytes, handlers, arg);
	conn->stream = env_connect(env, address, flags, &stream_handlers, conn);
	return conn;
}

void rpc_close(struct rpc_conn *conn)
{
	if (!conn)
		return;
	conn->closed = true;
	env_stream_close(conn->stream);
	env_timer_free(conn->resume_timer);
	env_timer_free(conn->deadline_timer);
	for (struct pending_call *call; (call = map_pop(&conn->pending));)
		free(call);
	if (!conn->in_callback)
		conn_free(conn);
}

void rpc_pause(struct rpc_conn *conn, bool paused)
{
	conn->paused = paused;
	update_flow(conn);
}

void rpc_readmit(struct rpc_conn *conn)
{
	conn->unadmitted = false;
	on_resume(conn);
}

void rpc_abort(struct rpc_conn *conn)
{
	if (conn->in_callback)
		fail(conn, PT_ERR_DISCONNECTED);
	else
		on_failed(conn, PT_ERR_DISCONNECTED);
}

uint64_t rpc_progress(const struct rpc_conn *conn)
{
	return conn->bytes_moved - env_stream_queued(conn->stream);
}

void rpc_addresses(const struct rpc_conn *conn, struct address *local, struct address *peer)
{
	env_stream_addresses(conn->stream, local, peer);
}

void rpc_reply(struct rpc_conn *conn, uint32_t xid, struct slice results)
{
	rpc_encode_success(begin_message(conn, xid, RPC_MESSAGE_REPLY));
	send_reply(conn, results);
}

void rpc_refuse(struct rpc_conn *conn, uint32_t xid, enum rpc_refusal refusal)
{
	rpc_encode_refusal(begin_message(conn, xid, RPC_MESSAGE_REPLY), refusal);
	send_reply(conn, slice_of("", 0));
}

void rpc_refuse_version(struct rpc_conn *conn, uint32_t xid, uint32_t lowest, uint32_t highest)
{
	rpc_encode_version_refusal(begin_message(conn, xid, RPC_MESSAGE_REPLY), lowest, highest);
	send_reply(conn, slice_of("", 0));
}

void rpc_send(struct rpc_conn *conn, const struct rpc_call *call, uint64_t timeout_ms,
	      rpc_done *done, void *arg)
{
	while (map_get(&conn->pending, MAP_KEY(conn->next_xid)))
		conn->next_xid++;
	struct pending_call *pending = mem_alloc(sizeof(*pending));
	*pending = (struct pending_call){
		.xid = conn->next_xid++, .expiry = PT_ERR_UNREACHABLE, .done = done, .arg = arg
	};
	map_put(&conn->pending, MAP_KEY(pending->xid), pending);
	if (!conn->dead) {
		pending->deadline_ms = timeout_ms ? env_now_ms(conn->env) + timeout_ms : NEVER;
		pending->expiry = PT_ERR_TIMEOUT;
		rpc_encode_call(begin_message(conn, pending->xid, RPC_MESSAGE_CALL), call);
		send_message(conn, call->args, call->tail);
	}
	watch_deadline(conn, pending->deadline_ms);
}
