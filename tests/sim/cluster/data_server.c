#include "tests/sim/cluster/data_server.h"

#include <inttypes.h>

#include "common/log.h"
#include "mds/blobs/marker.h"
#include "rpc/codec.h"
#include "rpc/conn.h"
#include "rpc/nfs3.h"
#include "tests/sim/cluster/engine_wire.h"
#include "tests/sim/cluster/store.h"

/* The metadata server waits 5 s for a CREATE, by wall clocks that differ a little. */
#define LATE_CREATE_US 4500000
#define NAMES_PER_PAGE 16

struct data_peer {
	LIST_ENTRY(data_peer) link;
	struct data_server *server;
	struct rpc_conn *conn;
};

struct data_call {
	TAILQ_ENTRY(data_call) link;
	struct data_server *server;
	struct data_peer *peer;	 /* NULL once it has gone. */
	struct env_timer *timer; /* NULL while held. */
	uint32_t xid;
	bool is_nfs;
	uint64_t sent_us;
	struct engine_request request;
	struct buf data; /* What the request borrows. */
};

static struct map *directory_of(struct data_server *server, const char *name)
{
	return strcmp(name, MARKER_FILE) == 0 ? &server->markers : &server->files;
}

static bool is_part_of_a_probe(const struct engine_request *request)
{
	return strcmp(request->name, MARKER_FILE) == 0 || strstr(request->name, "-superseded");
}

static pt_err create(struct data_server *server, const struct data_call *call,
		     struct data_file **file)
{
	if (*file)
		return PT_ERR_EXISTS;
	*file = mem_zalloc(sizeof(**file));
	memcpy((*file)->name, call->request.name, ENGINE_NAME_SIZE);
	(*file)->serial = ++server->last_serial;
	(*file)->stat.ids = call->request.ids;
	(*file)->created_late = map_get(&server->removed_early, slice_of_text((*file)->name)) &&
				(server->clocks_have_jumped ||
				 sim_world_now_us(server->world) - call->sent_us > LATE_CREATE_US);
	map_put(directory_of(server, (*file)->name), slice_of_text((*file)->name), *file);
	return PT_OK;
}

static bool is_allowed(const struct data_file *file, const struct engine_request *request)
{
	return request->op == ENGINE_FENCE || request->op == ENGINE_STAT ||
	       request->op == ENGINE_LOOKUP || request->ids.uid == file->stat.ids.uid ||
	       (request->op == ENGINE_READ && request->ids.gid == file->stat.ids.gid);
}

static pt_err use(struct data_server *server, struct data_file *file,
		  const struct engine_request *request, struct buf *data)
{
	if (!file)
		return PT_ERR_STALE;
	if (!is_allowed(file, request)) {
		server->calls_fenced++;
		return PT_ERR_ACCESS;
	}
	enum engine_op op = request->op;
	if (op == ENGINE_WRITE && server->full)
		return PT_ERR_NO_SPACE;
	if (server->ops_to_fail & OP_BIT(op) && !is_part_of_a_probe(request))
		return PT_ERR_IO;
	server->bytes_written += op == ENGINE_WRITE ? request->data.len : 0;
	if (op == ENGINE_READ)
		data_file_read(file, request->offset, request->length, data);
	if (op == ENGINE_WRITE)
		data_file_write(file, request->offset, request->data);
	if (op == ENGINE_TRUNCATE)
		data_file_truncate(file, request->offset);
	if (op == ENGINE_WRITE || op == ENGINE_TRUNCATE)
		file->stat.mtime_ns = env_wall_ns(sim_host_env(server->host));
	if (op == ENGINE_FENCE)
		file->stat.ids = request->ids;
	if (op == ENGINE_FENCE || op == ENGINE_COMMIT || request->stable)
		data_file_sync(file);
	return PT_OK;
}

static pt_err copy(struct data_server *server, struct data_file *file,
		   const struct engine_request *request)
{
	if (!server->copies_locally)
		return PT_ERR_UNSUPPORTED;
	if (request->length > ENGINE_MAX_COPY_BYTES || request->offset > INT64_MAX)
		return PT_ERR_TOO_BIG;
	const struct data_file *source =
		map_get(&server->files, slice_of(request->source.bytes, request->source.len));
	if (!file || !source)
		return PT_ERR_STALE;
	if (file == source)
		return PT_ERR_INVALID;
	struct engine_request read = { .op = ENGINE_READ, .ids = request->source_ids };
	if (!is_allowed(file, request) || !is_allowed(source, &read)) {
		server->calls_fenced++;
		return PT_ERR_ACCESS;
	}
	if (source->stat.size < request->offset + request->length)
		return PT_ERR_CORRUPT;
	if (server->full)
		return PT_ERR_NO_SPACE;
	data_file_copy(file, source, request->offset, request->length);
	file->stat.mtime_ns = env_wall_ns(sim_host_env(server->host));
	server->copies_made++;
	return PT_OK;
}

static const struct data_file *first_file_from(const struct data_server *server, uint64_t serial)
{
	const struct data_file *first = NULL;
	struct map position = server->files;
	for (const struct data_file *file; (file = map_next(&position));)
		if (file->serial >= serial && (!first || file->serial < first->serial))
			first = file;
	return first;
}

/* Returns the next cookie. */
static uint64_t list(const struct data_server *server, uint64_t cookie, struct buf *names)
{
	const struct data_file *file = first_file_from(server, cookie);
	for (size_t count = 0; file && count < NAMES_PER_PAGE; count++) {
		buf_put(names, file->name, strlen(file->name) + 1);
		file = first_file_from(server, file->serial + 1);
	}
	return file ? file->serial : 0;
}

static struct engine_result execute(const struct data_call *call, struct buf *data)
{
	struct data_server *server = call->server;
	const struct engine_request *request = &call->request;
	struct engine_result result = { .verifier = server->verifier, .space = server->space };
	if (server->is_store && !is_part_of_a_probe(request) && request->op != ENGINE_LIST) {
		bool is_late = server->clocks_have_jumped ||
			       sim_world_now_us(server->world) - call->sent_us > LATE_CREATE_US;
		return store_execute(server, request, is_late, data);
	}
	if (server->full)
		result.space.free_bytes = 0;
	struct slice name = slice_of_text(request->name);
	if (request->op == ENGINE_REMOVE && !map_get(&server->files, name) &&
	    !map_get(&server->removed_early, name))
		map_put(&server->removed_early, name, server);
	if (request->op == ENGINE_REMOVE)
		data_file_free(map_remove(directory_of(server, request->name), name));
	struct data_file *file = map_get(directory_of(server, request->name), name);
	if (request->op == ENGINE_CREATE)
		result.err = create(server, call, &file);
	else if (request->op == ENGINE_LIST)
		result.next_cookie = list(server, request->offset, data);
	else if (request->op == ENGINE_COPY)
		result.err = copy(server, file, request);
	else if (request->op != ENGINE_PROBE && request->op != ENGINE_REMOVE)
		result.err = use(server, file, request, data);
	if (result.err == PT_OK && file && request->op != ENGINE_COPY)
		result.stat = file->stat;
	result.data = buf_slice(data);
	return result;
}

static void log_call(const struct data_call *call, const struct engine_result *result)
{
	static const char *const names[] = { "probe", "create", "remove", "fence",    "truncate",
					     "stat",  "read",	"write",  "commit",   "list",
					     "copy",  "lookup", "browse", "describe", "put",
					     "begin", "part",	"end",	  "verify" };
	const struct engine_request *request = &call->request;
	if (request->op != ENGINE_PROBE && !is_part_of_a_probe(request))
		log_debug("data file %s: %s%s at %" PRIu64 "+%zu as %u: %s, size %" PRIu64,
			  request->name, call->is_nfs ? "a client's " : "", names[request->op],
			  request->offset, MAX(request->length, request->data.len),
			  request->ids.gid, error_text(result->err), result->stat.size);
}

static void nfs_decode(const struct rpc_call *rpc, struct slice args,
		       struct engine_request *request)
{
	struct reader in = reader_of(args);
	struct slice handle = codec_read_opaque(&in, ENGINE_NAME_SIZE - 1);
	memcpy(request->name, handle.data, handle.len);
	request->ids = (struct engine_ids){ rpc->cred.uid, rpc->cred.gid };
	request->offset = read_u64(&in);
	request->length = read_u32(&in);
	if (rpc->procedure == NFSPROC3_WRITE) {
		request->op = ENGINE_WRITE;
		request->stable = read_u32(&in) != UNSTABLE;
		request->data = codec_read_opaque(&in, NFS3_MAX_DATA);
	} else {
		INVARIANT(rpc->procedure == NFSPROC3_READ || rpc->procedure == NFSPROC3_COMMIT);
		request->op = rpc->procedure == NFSPROC3_READ ? ENGINE_READ : ENGINE_COMMIT;
	}
	INVARIANT(reader_done(&in));
}

static void nfs_encode(struct buf *out, const struct engine_request *request,
		       const struct engine_result *result)
{
	nfsstat3 failure = result->err == PT_ERR_ACCESS	    ? NFS3ERR_ACCES
			   : result->err == PT_ERR_NO_SPACE ? NFS3ERR_NOSPC
							    : NFS3ERR_STALE;
	buf_put_u32(out, result->err ? failure : NFS3_OK);
	buf_put_u32(out, false); /* No attributes, from after or before. */
	if (request->op != ENGINE_READ)
		buf_put_u32(out, false);
	if (result->err)
		return;
	if (request->op == ENGINE_READ) {
		buf_put_u32(out, result->data.len);
		buf_put_u32(out, request->offset + result->data.len >= result->stat.size);
		codec_put_opaque(out, result->data);
		return;
	}
	if (request->op == ENGINE_WRITE) {
		buf_put_u32(out, request->data.len);
		buf_put_u32(out, request->stable ? FILE_SYNC : UNSTABLE);
	}
	buf_put_u64(out, result->verifier);
}

static void call_free(struct data_call *call)
{
	TAILQ_REMOVE(&call->server->waiting, call, link);
	env_timer_free(call->timer);
	buf_free(&call->data);
	free(call);
}

static void run(void *arg)
{
	struct data_call *call = arg;
	struct buf data = { 0 }, reply = { 0 };
	struct engine_result result = execute(call, &data);
	log_call(call, &result);
	call->server->calls_run += call->request.op != ENGINE_PROBE;
	call->server->bytes_read_by_clients += call->is_nfs ? data.len : 0;
	if (call->is_nfs)
		nfs_encode(&reply, &call->request, &result);
	else
		engine_result_encode(&reply, &result);
	if (call->peer && !sim_world_chance(call->server->world, call->server->lost_reply_percent))
		rpc_reply(call->peer->conn, call->xid, buf_slice(&reply));
	buf_free(&data);
	buf_free(&reply);
	call_free(call);
}

static void called(void *arg, const struct rpc_call *rpc)
{
	struct data_peer *peer = arg;
	struct data_server *server = peer->server;
	if (sim_world_chance(server->world, server->lost_percent))
		return;
	struct data_call *call = mem_zalloc(sizeof(*call));
	call->server = server;
	call->peer = peer;
	call->xid = rpc->xid;
	call->is_nfs = rpc->program == NFS_PROGRAM;
	if (call->is_nfs) {
		buf_put(&call->data, rpc->args.data, rpc->args.len);
		nfs_decode(rpc, buf_slice(&call->data), &call->request);
	} else {
		engine_request_decode(rpc->args, &call->request, &call->data, &call->sent_us);
	}
	TAILQ_INSERT_TAIL(&server->waiting, call, link);
	if (server->ops_to_hold & OP_BIT(call->request.op) && !is_part_of_a_probe(&call->request)) {
		server->calls_held++;
		return;
	}
	bool late = sim_world_chance(server->world, server->late_percent);
	server->calls_late += late;
	call->timer = env_timer_new(sim_host_env(server->host), run, call);
	env_timer_start(call->timer,
			sim_world_random(server->world, late ? server->max_late_ms : 3));
}

uint64_t data_server_bytes(const struct data_server *server)
{
	uint64_t bytes = 0;
	struct map position = server->files;
	for (const struct data_file *file; (file = map_next(&position));)
		bytes += file->stat.size;
	return bytes;
}

void data_server_release(struct data_server *server)
{
	for (struct data_call *next, *call = TAILQ_FIRST(&server->waiting); call; call = next) {
		next = TAILQ_NEXT(call, link);
		if (!call->timer)
			run(call);
	}
}

static void drop_peer(void *arg, pt_err cause UNUSED)
{
	struct data_peer *peer = arg;
	struct data_call *call;
	TAILQ_FOREACH(call, &peer->server->waiting, link)
		if (call->peer == peer)
			call->peer = NULL;
	LIST_REMOVE(peer, link);
	rpc_close(peer->conn);
	free(peer);
}

static void accepted(void *arg, struct env_stream *stream)
{
	static const struct rpc_handlers handlers = { .called = called, .failed = drop_peer };
	struct data_peer *peer = mem_zalloc(sizeof(*peer));
	peer->server = arg;
	peer->conn = rpc_accept(sim_host_env(peer->server->host), stream, ENGINE_MAX_RECORD_BYTES,
				&handlers, peer);
	LIST_INSERT_HEAD(&peer->server->peers, peer, link);
}

static void start(struct data_server *server)
{
	struct address address = sim_host_address(server->host, DATA_SERVER_PORT);
	server->verifier++;
	INVARIANT(env_listen(sim_host_env(server->host), &address, accepted, server,
			     &server->listener, NULL) == PT_OK);
}

static void stop(struct data_server *server)
{
	for (struct data_peer *next, *peer = LIST_FIRST(&server->peers); peer; peer = next) {
		next = LIST_NEXT(peer, link);
		drop_peer(peer, PT_ERR_DISCONNECTED);
	}
	for (struct data_call *next, *call = TAILQ_FIRST(&server->waiting); call; call = next) {
		next = TAILQ_NEXT(call, link);
		call_free(call);
	}
	env_listener_close(server->listener);
	server->listener = NULL;
}

void data_server_init(struct data_server *server, struct sim_world *world, struct sim_host *host)
{
	*server = (struct data_server){ .world = world,
					.host = host,
					.space = { 1000 * GIB, 900 * GIB } };
	TAILQ_INIT(&server->waiting);
	start(server);
}

void data_server_destroy(struct data_server *server)
{
	stop(server);
	data_server_wipe(server);
}

void data_server_wipe(struct data_server *server)
{
	server->was_wiped = true;
	while (map_pop(&server->removed_early))
		continue;
	for (struct data_file *file; (file = map_pop(&server->files));)
		data_file_free(file);
	for (struct data_file *file; (file = map_pop(&server->uploads));)
		data_file_free(file);
	for (struct data_file *file; (file = map_pop(&server->markers));)
		data_file_free(file);
}

void data_server_crash(struct data_server *server, enum sim_peers_see peers)
{
	sim_host_crash(server->host, SIM_POWER_LOSS, peers);
	stop(server);
	struct map position = server->files;
	for (struct data_file *file; (file = map_next(&position));)
		data_file_lose_power(file, server->world);
}

void data_server_restart(struct data_server *server)
{
	sim_host_restart(server->host);
	start(server);
}
