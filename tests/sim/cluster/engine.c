/* The metadata server's side of data_server.h. */
#include "rpc/codec.h"
#include "rpc/conn.h"
#include "tests/sim/cluster/data_server.h"
#include "tests/sim/cluster/engine_wire.h"

struct sent_call {
	TAILQ_ENTRY(sent_call) link;
	struct engine_link *owner;
	char name[ENGINE_NAME_SIZE];
	engine_done *done;
	void *arg;
};

struct engine_link {
	struct sim_world *world;
	struct env *env;
	struct address address;
	struct rpc_conn *conn;
	TAILQ_HEAD(sent_list, sent_call) sent;
};

/* Most of a segment is a hole, so pieces of zeros are not sent. */
static void put_sparse(struct buf *out, struct slice data)
{
	buf_put_u32(out, data.len);
	for (size_t at = 0; at < data.len; at += DATA_PAGE_BYTES) {
		struct slice piece = slice_of(data.data + at, MIN(DATA_PAGE_BYTES, data.len - at));
		if (data_is_zero(piece))
			continue;
		buf_put_u32(out, at);
		codec_put_opaque(out, piece);
	}
}

/* It ends the message. */
static struct slice read_sparse(struct reader *in, struct buf *data)
{
	size_t len = read_u32(in);
	INVARIANT(len <= ENGINE_MAX_IO_BYTES);
	memset(buf_reserve(data, len), 0, len);
	data->len = len;
	while (in->rest.len) {
		size_t at = read_u32(in);
		struct slice piece = codec_read_opaque(in, len - at);
		INVARIANT(!in->failed);
		memcpy(data->data + at, piece.data, piece.len);
	}
	return buf_slice(data);
}

static void request_encode(struct buf *out, const struct engine_request *request, uint64_t sent_us)
{
	const struct engine_locator *locator = &request->locator;
	buf_put_u64(out, sent_us);
	buf_put_u32(out, request->op);
	codec_put_opaque(out, locator->len ? slice_of(locator->bytes, locator->len)
					   : slice_of_text(request->name));
	buf_put_u32(out, request->ids.uid);
	buf_put_u32(out, request->ids.gid);
	codec_put_opaque(out, slice_of(request->source.bytes, request->source.len));
	buf_put_u32(out, request->source_ids.uid);
	buf_put_u32(out, request->source_ids.gid);
	buf_put_u64(out, request->offset);
	buf_put_u32(out, request->length);
	buf_put_u32(out, request->stable);
	put_sparse(out, request->data);
}

void engine_request_decode(struct slice bytes, struct engine_request *request, struct buf *data,
			   uint64_t *sent_us)
{
	struct reader in = reader_of(bytes);
	*sent_us = read_u64(&in);
	*request = (struct engine_request){ .op = read_u32(&in) };
	struct slice name = codec_read_opaque(&in, ENGINE_NAME_SIZE - 1);
	memcpy(request->name, name.data, name.len);
	request->ids.uid = read_u32(&in);
	request->ids.gid = read_u32(&in);
	struct slice source = codec_read_opaque(&in, ENGINE_NAME_SIZE - 1);
	memcpy(request->source.bytes, source.data, source.len);
	request->source.len = source.len;
	request->source_ids.uid = read_u32(&in);
	request->source_ids.gid = read_u32(&in);
	request->offset = read_u64(&in);
	request->length = read_u32(&in);
	request->stable = read_u32(&in);
	request->data = read_sparse(&in, data);
	INVARIANT(reader_done(&in));
}

void engine_result_encode(struct buf *out, const struct engine_result *result)
{
	buf_put_u32(out, result->err);
	buf_put_u64(out, result->stat.size);
	buf_put_u64(out, (uint64_t)result->stat.mtime_ns);
	buf_put_u32(out, result->stat.ids.uid);
	buf_put_u32(out, result->stat.ids.gid);
	buf_put_u64(out, result->verifier);
	buf_put_u64(out, result->next_cookie);
	buf_put_u64(out, result->space.total_bytes);
	buf_put_u64(out, result->space.free_bytes);
	put_sparse(out, result->data);
}

static void result_decode(struct slice bytes, struct engine_result *result, struct buf *data)
{
	struct reader in = reader_of(bytes);
	result->err = read_u32(&in);
	result->stat.used_bytes = result->stat.size = read_u64(&in);
	result->stat.mtime_ns = (int64_t)read_u64(&in);
	result->stat.ids.uid = read_u32(&in);
	result->stat.ids.gid = read_u32(&in);
	result->verifier = read_u64(&in);
	result->next_cookie = read_u64(&in);
	result->space.total_bytes = read_u64(&in);
	result->space.free_bytes = read_u64(&in);
	result->data = read_sparse(&in, data);
	INVARIANT(reader_done(&in));
}

static void answered(void *arg, pt_err err, struct slice results)
{
	struct sent_call *call = arg;
	struct engine_result result = { .err = err };
	struct buf data = { 0 };
	if (err == PT_OK)
		result_decode(results, &result, &data);
	if (result.err == PT_OK) {
		result.locator.len = strlen(call->name);
		memcpy(result.locator.bytes, call->name, result.locator.len);
		result.addresses =
			(struct engine_addresses){ 1, { call->owner->address }, MIB, MIB };
	}
	result.message = error_text(result.err);
	TAILQ_REMOVE(&call->owner->sent, call, link);
	call->done(call->arg, &result);
	buf_free(&data);
	free(call);
}

/* What is left was submitted while the connection was failing. */
static void failed(void *arg, pt_err cause UNUSED)
{
	struct engine_link *link = arg;
	rpc_close(link->conn);
	link->conn = NULL;
	const struct sent_call *last = TAILQ_LAST(&link->sent, sent_list);
	for (bool more = last != NULL; more;) {
		struct sent_call *call = TAILQ_FIRST(&link->sent);
		more = call != last;
		answered(call, PT_ERR_DISCONNECTED, slice_of("", 0));
	}
}

static void submit(void *server, const struct engine_request *request, engine_done *done, void *arg)
{
	static const struct rpc_handlers handlers = { .failed = failed };
	struct engine_link *link = server;
	if (!link->conn)
		link->conn = rpc_connect(link->env, &link->address, 0, ENGINE_MAX_RECORD_BYTES,
					 &handlers, link);
	struct sent_call *call = mem_alloc(sizeof(*call));
	*call = (struct sent_call){ .owner = link, .done = done, .arg = arg };
	text_format(call->name, sizeof(call->name), "%s", request->name);
	TAILQ_INSERT_TAIL(&link->sent, call, link);
	struct buf args = { 0 };
	request_encode(&args, request, sim_world_now_us(link->world));
	rpc_send(link->conn,
		 &(struct rpc_call){ .program = ENGINE_PROGRAM, .args = buf_slice(&args) },
		 request->timeout_ms, answered, call);
	buf_free(&args);
}

static pt_err open_link(void *context, struct env *env, const char *url, void **server,
			struct error *error)
{
	struct address address;
	if (!address_parse(strstr(url, "://") + 3, DATA_SERVER_PORT, &address))
		return error_set(error, PT_ERR_INVALID, "%s holds no address", url);
	struct engine_link *link = mem_alloc(sizeof(*link));
	*link = (struct engine_link){ .world = context, .env = env, .address = address };
	TAILQ_INIT(&link->sent);
	*server = link;
	return PT_OK;
}

static void close_link(void *server)
{
	struct engine_link *link = server;
	rpc_close(link->conn);
	for (struct sent_call *next, *call = TAILQ_FIRST(&link->sent); call; call = next) {
		next = TAILQ_NEXT(call, link);
		free(call);
	}
	free(link);
}

struct engine sim_engine(struct sim_world *world)
{
	return (struct engine){ .scheme = "sim",
				.description = "Simulated",
				.context = world,
				.open = open_link,
				.close = close_link,
				.submit = submit };
}
