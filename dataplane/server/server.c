#include "dataplane/server/server.h"

#include <errno.h>
#include <sys/resource.h>

#include "common/log.h"
#include "common/self_fault.h"
#include "dataplane/ds_protocol.h"
#include "dataplane/server/call.h"
#include "rpc/mount3.h"

#define MAX_RECORD_BYTES (SERVER_MAX_IO_BYTES + 4 * KIB)
#define CALL_OVERHEAD_BYTES (16 * KIB)
#define MAX_PEER_BYTES (16 * MIB)
#define MAX_SERVER_BYTES (256 * MIB)
#define MAX_OPEN_FILES 8192
#define MAX_PEERS 16384
#define PEER_TIMEOUT_MS 120000
#define WARNING_PAUSE_MS 60000

struct peer {
	struct server *server;
	struct rpc_conn *conn; /* NULL once closed; the peer lives until its calls end. */
	size_t charged_bytes;
	bool paused;
	bool trusted; /* It is a metadata server. */
	LIST_ENTRY(peer) link;
};

struct server {
	struct service service;
	struct env_listener *listener;
	LIST_HEAD(, peer) peers;
	size_t peer_count, max_peers;
	size_t charged_bytes;
	struct env_timer *stop_timer;
	env_callback *stopped;
	void *stopped_arg;
	struct server_config config;
	uint64_t next_warning_ms;
};

static const struct procedure procedures[] = {
	[NFSPROC3_GETATTR] = { NULL, run_getattr, ON_ANY, false, 0 },
	[NFSPROC3_SETATTR] = { parse_setattr, run_setattr, ON_ANY, true, 2 },
	[NFSPROC3_LOOKUP] = { parse_lookup, run_lookup, ON_DIRECTORY, false, 1 },
	[NFSPROC3_ACCESS] = { parse_access, run_access, ON_ANY, false, 1 },
	[NFSPROC3_READLINK] = { .absent_fields = 1 },
	[NFSPROC3_READ] = { parse_range, run_read, ON_FILE, false, 1 },
	[NFSPROC3_WRITE] = { parse_write, run_write, ON_FILE, false, 2 },
	[NFSPROC3_CREATE] = { parse_create, run_create, ON_DIRECTORY, false, 2 },
	[NFSPROC3_MKDIR] = { .absent_fields = 2 },
	[NFSPROC3_SYMLINK] = { .absent_fields = 2 },
	[NFSPROC3_MKNOD] = { .absent_fields = 2 },
	[NFSPROC3_REMOVE] = { parse_name, run_remove, ON_DIRECTORY, false, 2 },
	[NFSPROC3_RMDIR] = { .absent_fields = 2 },
	[NFSPROC3_RENAME] = { .absent_fields = 4 },
	[NFSPROC3_LINK] = { .absent_fields = 3 },
	[NFSPROC3_READDIR] = { parse_readdir, run_readdir, ON_DIRECTORY, false, 1 },
	[NFSPROC3_READDIRPLUS] = { parse_readdirplus, run_readdirplus, ON_DIRECTORY, false, 1 },
	[NFSPROC3_FSSTAT] = { NULL, run_fsstat, ON_ANY, false, 1 },
	[NFSPROC3_FSINFO] = { NULL, run_fsinfo, ON_ANY, false, 1 },
	[NFSPROC3_PATHCONF] = { NULL, run_pathconf, ON_ANY, false, 1 },
	[NFSPROC3_COMMIT] = { parse_range, run_commit, ON_FILE, false, 2 },
};

static const struct procedure copy_procedure = { parse_copy, run_copy, ON_FILE, false, 0 };

/* Frees a closed peer that has no calls, or sets an open one's pace. A peer may always have one
 * call under way, so a probe gets through and a paused peer is woken by its own calls. */
static void review_peer(struct peer *peer)
{
	struct server *server = peer->server;
	if (peer->conn) {
		bool paused =
			peer->charged_bytes >= MAX_PEER_BYTES ||
			(peer->charged_bytes > 0 && server->charged_bytes >= MAX_SERVER_BYTES);
		if (paused != peer->paused) {
			peer->paused = paused;
			rpc_pause(peer->conn, paused);
		}
	} else if (peer->charged_bytes == 0) {
		LIST_REMOVE(peer, link);
		free(peer);
		if (--server->peer_count == 0 && server->stopped)
			env_timer_start(server->stop_timer, 0);
	}
}

static void call_end(struct call *call)
{
	struct peer *peer = call->peer;
	file_release(&call->user);
	file_release(&call->copy.source_user);
	peer->charged_bytes -= call->charged_bytes;
	peer->server->charged_bytes -= call->charged_bytes;
	buf_free(&call->reply);
	free(call->data_memory);
	free(call);
	review_peer(peer);
}

void call_succeed(struct call *call)
{
	if (call->peer->conn)
		rpc_reply(call->peer->conn, call->xid, buf_slice(&call->reply));
	call_end(call);
}

void call_fail(struct call *call, nfsstat3 status)
{
	call->reply.len = 0;
	buf_put_u32(&call->reply, status);
	for (unsigned i = 0; i < call->procedure->absent_fields; i++)
		buf_put_u32(&call->reply, false);
	call_succeed(call);
}

/* The disk's own EACCES and EPERM become NFS3ERR_IO, because NFS3ERR_ACCES means a fence. */
static nfsstat3 status_from_errno(int error)
{
	static const struct {
		int error;
		nfsstat3 status;
	} statuses[] = {
		{ ENOENT, NFS3ERR_NOENT },   { EEXIST, NFS3ERR_EXIST },
		{ EFBIG, NFS3ERR_FBIG },     { ENOSPC, NFS3ERR_NOSPC },
		{ EDQUOT, NFS3ERR_DQUOT },   { EROFS, NFS3ERR_ROFS },
		{ ESTALE, NFS3ERR_STALE },   { EAGAIN, NFS3ERR_JUKEBOX },
		{ EMFILE, NFS3ERR_JUKEBOX }, { ENFILE, NFS3ERR_JUKEBOX },
		{ ENOMEM, NFS3ERR_JUKEBOX }, { EISDIR, NFS3ERR_ISDIR },
	};
	for (size_t i = 0; i < ARRAY_LEN(statuses); i++)
		if (statuses[i].error == error)
			return statuses[i].status;
	return NFS3ERR_IO;
}

void call_fail_errno(struct call *call, int error)
{
	nfsstat3 status = status_from_errno(error);
	const struct file *file = call->user.file;
	const char *name = file && file->handle.name[0] ? file->handle.name : call->child.name;
	log_write(status == NFS3ERR_IO || status == NFS3ERR_ROFS ? LOG_LEVEL_ERROR
								 : LOG_LEVEL_DEBUG,
		  "%s procedure %u failed on files/%s: %s",
		  call->program == NFS_PROGRAM ? "NFS" : "Pontoon", call->number, name,
		  strerror(error));
	call_fail(call, status);
}

void call_move_to_child(struct call *call, bool exclusive, file_callback *admitted)
{
	file_release(&call->user);
	call->user.exclusive = exclusive;
	file_acquire(call->service->files, &call->child, &call->user, admitted);
}

static void call_admitted(struct file_user *user, int error)
{
	struct call *call = call_of(user);
	if (!error)
		error = file_stat(user->file, &call->status);
	if (error == ESTALE && user->file) /* Removed behind our back. */
		files_forget(call->service->files, &user->file->handle);
	if (error)
		call_fail_errno(call, error);
	else if (call->procedure->target == ON_FILE && S_ISDIR(call->status.st_mode))
		call_fail(call, NFS3ERR_INVAL);
	else if (call->procedure->target == ON_DIRECTORY && !S_ISDIR(call->status.st_mode))
		call_fail(call, NFS3ERR_NOTDIR);
	else
		call->procedure->run(call);
}

static int parse_call(struct call *call, struct slice bytes, struct handle *handle)
{
	const struct procedure *procedure = call->procedure;
	if (!procedure->run)
		return NFS3ERR_NOTSUPP;
	struct reader args = reader_of(bytes);
	struct slice handle_bytes = codec_read_opaque(&args, NFS3_FHSIZE);
	int result = procedure->parse ? procedure->parse(call, &args) : NFS3_OK;
	if (args.failed)
		return PARSE_GARBAGE;
	if (result == NFS3_OK && !handle_decode(handle_bytes, handle))
		return NFS3ERR_BADHANDLE;
	return result;
}

static void start_call(struct peer *peer, const struct rpc_call *received,
		       const struct procedure *procedure)
{
	struct call *call = mem_zalloc(sizeof(*call));
	call->service = &peer->server->service;
	call->peer = peer;
	call->procedure = procedure;
	call->program = received->program;
	call->number = received->procedure;
	call->xid = received->xid;
	call->cred = received->cred;
	call->user.exclusive = call->procedure->exclusive;
	buf_put_u32(&call->reply, NFS3_OK);

	struct handle handle;
	int result = parse_call(call, received->args, &handle);
	if (call->data.len)
		call->data_memory = rpc_keep(peer->conn, &call->data);
	call->charged_bytes = CALL_OVERHEAD_BYTES + MIN(call->count, SERVER_MAX_IO_BYTES);
	peer->charged_bytes += call->charged_bytes;
	peer->server->charged_bytes += call->charged_bytes;
	review_peer(peer);

	if (result == PARSE_GARBAGE) {
		rpc_refuse(peer->conn, call->xid, RPC_REFUSE_GARBAGE);
		call_end(call);
	} else if (result != NFS3_OK) {
		call_fail(call, (nfsstat3)result);
	} else if (procedure == &copy_procedure) {
		admit_copy(call, &handle);
	} else {
		file_acquire(call->service->files, &handle, &call->user, call_admitted);
	}
}

static void serve_die(struct peer *peer, const struct rpc_call *call)
{
	struct reader args = reader_of(call->args);
	bool in_earnest = read_u32(&args);
	uint8_t allowed[4] = { 0, 0, 0, peer->server->config.allow_drills && call->cred.uid == 0 };
	if (args.failed) {
		rpc_refuse(peer->conn, call->xid, RPC_REFUSE_GARBAGE);
		return;
	}
	if (allowed[3] && in_earnest) {
		log_warn("a drill kills this server");
		self_kill();
	}
	rpc_reply(peer->conn, call->xid, slice_of(allowed, sizeof(allowed)));
}

static void serve_own_program(struct peer *peer, const struct rpc_call *call)
{
	if (call->version != DS_VERSION)
		rpc_refuse_version(peer->conn, call->xid, DS_VERSION, DS_VERSION);
	else if (call->procedure == DSPROC_NULL)
		rpc_reply(peer->conn, call->xid, slice_of("", 0));
	else if (call->procedure == DSPROC_COPY)
		start_call(peer, call, &copy_procedure);
	else if (call->procedure == DSPROC_DIE)
		serve_die(peer, call);
	else
		rpc_refuse(peer->conn, call->xid, RPC_REFUSE_PROCEDURE);
}

/* All that a layout is for. Anything else would show a client the handles and owners of other
 * files, or let it undo a fence. */
static bool is_for_any_host(const struct rpc_call *call)
{
	if (call->procedure == NFSPROC3_NULL) /* It is 0 in every program. */
		return true;
	return call->program == NFS_PROGRAM && call->cred.uid != 0 &&
	       (call->procedure == NFSPROC3_READ || call->procedure == NFSPROC3_WRITE ||
		call->procedure == NFSPROC3_COMMIT);
}

static void refuse_stranger(struct peer *peer, const struct rpc_call *call)
{
	struct server *server = peer->server;
	uint64_t now_ms = env_now_ms(server->service.env);
	if (now_ms >= server->next_warning_ms) {
		struct address local, remote;
		rpc_addresses(peer->conn, &local, &remote);
		log_warn(
			"refused %s a call that only a metadata server may make. If it is one, add "
			"it to metadata_servers",
			address_format_ip(&remote).text);
		server->next_warning_ms = now_ms + WARNING_PAUSE_MS;
	}
	rpc_refuse(peer->conn, call->xid, RPC_REFUSE_WEAK_AUTH);
}

static void peer_called(void *arg, const struct rpc_call *call)
{
	struct peer *peer = arg;
	if (!peer->trusted && !is_for_any_host(call))
		refuse_stranger(peer, call);
	else if (call->program == MOUNT_PROGRAM)
		mount_serve(peer->conn, call, &peer->server->service.store.root);
	else if (call->program == DS_PROGRAM)
		serve_own_program(peer, call);
	else if (call->program != NFS_PROGRAM)
		rpc_refuse(peer->conn, call->xid, RPC_REFUSE_PROGRAM);
	else if (call->version != NFS_V3)
		rpc_refuse_version(peer->conn, call->xid, NFS_V3, NFS_V3);
	else if (call->procedure >= ARRAY_LEN(procedures))
		rpc_refuse(peer->conn, call->xid, RPC_REFUSE_PROCEDURE);
	else if (call->procedure == NFSPROC3_NULL)
		rpc_reply(peer->conn, call->xid, slice_of("", 0));
	else
		start_call(peer, call, &procedures[call->procedure]);
}

static void close_peer(struct peer *peer)
{
	rpc_close(peer->conn);
	peer->conn = NULL;
	review_peer(peer);
}

static void peer_failed(void *arg, pt_err cause)
{
	log_debug("a connection ended: %s", error_text(cause));
	close_peer(arg);
}

static bool is_trusted(const struct server_config *config, struct env_stream *stream)
{
	struct address local, remote;
	env_stream_addresses(stream, &local, &remote);
	for (size_t i = 0; i < config->trusted_count; i++)
		if (network_contains(&config->trusted[i], &remote))
			return true;
	return config->trusted_count == 0;
}

static void peer_accepted(void *arg, struct env_stream *stream)
{
	static const struct rpc_handlers handlers = { .called = peer_called,
						      .failed = peer_failed };
	struct server *server = arg;
	if (server->peer_count >= server->max_peers) {
		env_stream_close(stream);
		return;
	}
	if (++server->peer_count == server->max_peers)
		log_warn("%zu connections are open; more will be refused", server->max_peers);
	struct peer *peer = mem_zalloc(sizeof(*peer));
	peer->server = server;
	peer->trusted = is_trusted(&server->config, stream);
	LIST_INSERT_HEAD(&server->peers, peer, link);
	env_stream_set_timeout(stream, PEER_TIMEOUT_MS);
	peer->conn = rpc_accept(server->service.env, stream, MAX_RECORD_BYTES, &handlers, peer);
}

static void last_peer_left(void *arg)
{
	struct server *server = arg;
	files_drain(server->service.files, server->stopped, server->stopped_arg);
}

void server_stop(struct server *server, env_callback *stopped, void *arg)
{
	if (server->stopped)
		return;
	server->stopped = stopped;
	server->stopped_arg = arg;
	env_listener_close(server->listener);
	server->listener = NULL;
	if (server->peer_count == 0)
		env_timer_start(server->stop_timer, 0);
	for (struct peer *peer = LIST_FIRST(&server->peers), *next; peer; peer = next) {
		next = LIST_NEXT(peer, link);
		close_peer(peer);
	}
}

/* Files and connections may each have this many descriptors. The rest is for all else. */
static size_t descriptor_share(void)
{
	struct rlimit limit = { .rlim_cur = 1024 };
	(void)getrlimit(RLIMIT_NOFILE, &limit);
	return limit.rlim_cur / 5 * 2;
}

pt_err server_open(struct env *env, const struct server_config *config, struct server **server,
		   struct error *error)
{
	struct server *opened = mem_zalloc(sizeof(*opened));
	struct service *service = &opened->service;
	service->env = env;
	opened->config = *config;
	STAILQ_INIT(&service->copies_waiting);
	pt_err err = store_open(&service->store, env, config->data_dir, error);
	if (err == PT_OK)
		err = env_listen(env, &config->listen, peer_accepted, opened, &opened->listener,
				 error);
	if (err == PT_OK)
		err = disk_open(env, config->io, &service->disk, error);
	if (err != PT_OK) {
		server_free(opened);
		return err;
	}
	size_t share = descriptor_share();
	opened->max_peers = MIN(share, MAX_PEERS);
	opened->stop_timer = env_timer_new(env, last_peer_left, opened);
	service->files = files_new(env, &service->store, service->disk, MIN(share, MAX_OPEN_FILES));
	service->names = names_new(service);
	service->survey = env_worker_new(env, "survey");
	log_info("serving %s on %s with %s", config->data_dir, address_format(&config->listen).text,
		 disk_mode_name(service->disk));
	if (config->trusted_count == 0 && !address_is_loopback(&config->listen))
		log_warn(
			"any host may act as root here: list the metadata servers' addresses under "
			"metadata_servers in the configuration");
	*server = opened;
	return PT_OK;
}

void server_free(struct server *server)
{
	INVARIANT(server->peer_count == 0);
	env_listener_close(server->listener);
	env_timer_free(server->stop_timer);
	env_worker_free(server->service.survey);
	names_free(server->service.names);
	files_free(server->service.files);
	disk_close(server->service.disk);
	store_close(&server->service.store);
	free(server);
}
