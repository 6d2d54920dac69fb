/* A plug-in whose files clients can reach: relay://IPV4:PORT drives a pontoon-ds through libnfs. It
 * shares no code with the built-in engines, and cannot copy. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include <poll.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>

#include <nfsc/libnfs.h>

#include <nfsc/libnfs-raw-mount.h>
#include <nfsc/libnfs-raw-nfs.h>
#include <nfsc/libnfs-raw.h>
#include <pontoon/engine.h>

#define PREFIX "relay://"
#define PAGE_BYTES 8192
#define SILENCE_MS 5000

struct server {
	char address[32], host[32];
	const char *addresses[2];
	int port;
	struct rpc_context *rpc; /* NULL while it is not connected. */
	nfs_fh3 root;
	char root_bytes[PONTOON_MAX_LOCATOR_BYTES];

	const struct pontoon_request *request;
	struct pontoon_result result;
	bool answered, broken;
	char locator[PONTOON_MAX_LOCATOR_BYTES], data[PONTOON_MAX_DATA_BYTES];
};

static void take_stat(struct pontoon_result *result, const fattr3 *attributes)
{
	result->file_size = attributes->size;
	result->used_bytes = attributes->used;
	result->mtime_ns =
		(int64_t)attributes->mtime.seconds * 1000000000 + attributes->mtime.nseconds;
	result->uid = attributes->uid;
	result->gid = attributes->gid;
}

static void take_file(struct server *server, const nfs_fh3 *handle, const post_op_attr *attributes)
{
	server->result.locator_bytes = handle->data.data_len;
	memcpy(server->locator, handle->data.data_val, handle->data.data_len);
	take_stat(&server->result, &attributes->post_op_attr_u.attributes);
}

static void take_names(struct server *server, const dirlist3 *list)
{
	struct pontoon_result *result = &server->result;
	for (const entry3 *entry = list->entries; entry; entry = entry->nextentry) {
		size_t size = strlen(entry->name) + 1;
		result->next_cookie = list->eof ? 0 : entry->cookie;
		if (strcmp(entry->name, ".") == 0 || strcmp(entry->name, "..") == 0)
			continue;
		memcpy(server->data + result->data_bytes, entry->name, size);
		result->data_bytes += size;
	}
}

#define OK_PART(type) (&((const type *)reply)->type##_u.resok)

static void take_reply(struct server *server, const void *reply)
{
	struct pontoon_result *result = &server->result;
	switch (server->request->op) {
	case PONTOON_PROBE:
		result->total_bytes = OK_PART(FSSTAT3res)->tbytes;
		result->free_bytes = OK_PART(FSSTAT3res)->abytes;
		break;
	case PONTOON_CREATE:
		take_file(server, &OK_PART(CREATE3res)->obj.post_op_fh3_u.handle,
			  &OK_PART(CREATE3res)->obj_attributes);
		break;
	case PONTOON_LOOKUP:
		take_file(server, &OK_PART(LOOKUP3res)->object,
			  &OK_PART(LOOKUP3res)->obj_attributes);
		break;
	case PONTOON_LIST:
		take_names(server, &OK_PART(READDIR3res)->reply);
		break;
	case PONTOON_STAT:
		take_stat(result, &OK_PART(GETATTR3res)->obj_attributes);
		break;
	case PONTOON_FENCE:
	case PONTOON_TRUNCATE:
		take_stat(result, &OK_PART(SETATTR3res)->obj_wcc.after.post_op_attr_u.attributes);
		break;
	case PONTOON_READ:
		result->data_bytes = OK_PART(READ3res)->data.data_len;
		memcpy(server->data, OK_PART(READ3res)->data.data_val, result->data_bytes);
		break;
	case PONTOON_WRITE:
		take_stat(result, &OK_PART(WRITE3res)->file_wcc.after.post_op_attr_u.attributes);
		memcpy(&result->verifier, OK_PART(WRITE3res)->verf, sizeof(result->verifier));
		if (OK_PART(WRITE3res)->count != server->request->length)
			result->status = PONTOON_NO_SPACE;
		break;
	case PONTOON_COMMIT:
		memcpy(&result->verifier, OK_PART(COMMIT3res)->verf, sizeof(result->verifier));
		break;
	default:
		break;
	}
}

static uint32_t status_of(nfsstat3 status, uint32_t op)
{
	switch (status) {
	case NFS3_OK:
		return PONTOON_OK;
	case NFS3ERR_NOENT:
	case NFS3ERR_STALE:
		return op == PONTOON_REMOVE ? PONTOON_OK : PONTOON_GONE;
	case NFS3ERR_EXIST:
		return PONTOON_EXISTS;
	case NFS3ERR_ACCES:
		return PONTOON_FENCED;
	case NFS3ERR_NOSPC:
		return PONTOON_NO_SPACE;
	case NFS3ERR_JUKEBOX:
		return PONTOON_BUSY;
	default:
		return PONTOON_FAILED;
	}
}

static void answered(struct rpc_context *rpc, int status, void *reply, void *arg)
{
	struct server *server = arg;
	(void)rpc;
	(void)reply;
	server->answered = true;
	server->broken = status != RPC_STATUS_SUCCESS;
}

static void mounted(struct rpc_context *rpc, int status, void *reply, void *arg)
{
	struct server *server = arg;
	answered(rpc, status, reply, arg);
	if (server->broken)
		return;
	const fhandle3 *handle = &((mountres3 *)reply)->mountres3_u.mountinfo.fhandle;
	memcpy(server->root_bytes, handle->fhandle3_val, handle->fhandle3_len);
	server->root = (nfs_fh3){ { handle->fhandle3_len, server->root_bytes } };
}

static void replied(struct rpc_context *rpc, int status, void *reply, void *arg)
{
	struct server *server = arg;
	answered(rpc, status, reply, arg);
	if (server->broken)
		return;
	server->result.status = status_of(*(nfsstat3 *)reply, server->request->op);
	if (server->result.status == PONTOON_OK)
		take_reply(server, reply);
}

/* `queued` is what libnfs said to the call. A failure ends the connection. */
static bool await(struct server *server, int queued)
{
	server->answered = false;
	while (queued == 0 && !server->answered) {
		struct pollfd socket = { .fd = rpc_get_fd(server->rpc),
					 .events = (short)rpc_which_events(server->rpc) };
		if (poll(&socket, 1, SILENCE_MS) != 1 ||
		    rpc_service(server->rpc, socket.revents) < 0)
			queued = -1;
	}
	if (queued == 0 && !server->broken)
		return true;
	rpc_destroy_context(server->rpc);
	server->rpc = NULL;
	return false;
}

static bool connect_once(struct server *server)
{
	if (server->rpc)
		return true;
	server->rpc = rpc_init_context();
	return server->rpc &&
	       await(server, rpc_connect_async(server->rpc, server->host, server->port, answered,
					       server)) &&
	       await(server, rpc_mount3_mnt_async(server->rpc, mounted, (char[]){ "/" }, server));
}

static int send_call(struct server *server, const struct pontoon_request *request)
{
	struct rpc_context *rpc = server->rpc;
	nfs_fh3 file = { { request->locator_bytes, (char *)request->locator } };
	diropargs3 name = { server->root, (char *)request->name };
	sattr3 owned = { .mode = { 1, { 0640 } },
			 .uid = { 1, { request->uid } },
			 .gid = { 1, { request->gid } } };
	bool as_ids = request->op >= PONTOON_TRUNCATE;
	rpc_set_uid(rpc, as_ids ? (int)request->uid : 0);
	rpc_set_gid(rpc, as_ids ? (int)request->gid : 0);
	switch (request->op) {
	case PONTOON_PROBE:
		return rpc_nfs3_fsstat_async(rpc, replied, &(FSSTAT3args){ server->root }, server);
	case PONTOON_CREATE:
		return rpc_nfs3_create_async(
			rpc, replied, &(CREATE3args){ name, { GUARDED, { owned } } }, server);
	case PONTOON_LOOKUP:
		return rpc_nfs3_lookup_async(rpc, replied, &(LOOKUP3args){ name }, server);
	case PONTOON_REMOVE:
		return rpc_nfs3_remove_async(rpc, replied, &(REMOVE3args){ name }, server);
	case PONTOON_LIST:
		return rpc_nfs3_readdir_async(
			rpc, replied,
			&(READDIR3args){ server->root, request->offset, { 0 }, PAGE_BYTES },
			server);
	case PONTOON_STAT:
		return rpc_nfs3_getattr_async(rpc, replied, &(GETATTR3args){ file }, server);
	case PONTOON_FENCE:
		return rpc_nfs3_setattr_async(rpc, replied, &(SETATTR3args){ file, owned, { 0 } },
					      server);
	case PONTOON_TRUNCATE:
		return rpc_nfs3_setattr_async(
			rpc, replied,
			&(SETATTR3args){ file, { .size = { 1, { request->offset } } }, { 0 } },
			server);
	case PONTOON_READ:
		return rpc_nfs3_read_async(rpc, replied,
					   &(READ3args){ file, request->offset, request->length },
					   server);
	case PONTOON_WRITE:
		return rpc_nfs3_write_async(
			rpc, replied,
			&(WRITE3args){ file,
				       request->offset,
				       request->length,
				       request->flags & PONTOON_STABLE ? FILE_SYNC : UNSTABLE,
				       { request->length, (char *)request->data } },
			server);
	default:
		return rpc_nfs3_commit_async(rpc, replied, &(COMMIT3args){ .file = file }, server);
	}
}

static void relay_submit(void *opened, const struct pontoon_request *request)
{
	struct server *server = opened;
	server->request = request;
	server->result = (struct pontoon_result){ .size = sizeof(server->result),
						  .locator = server->locator,
						  .data = server->data,
						  .addresses = server->addresses,
						  .max_read_bytes = PONTOON_MAX_DATA_BYTES,
						  .max_write_bytes = PONTOON_MAX_DATA_BYTES };
	if (request->op < PONTOON_PROBE || request->op > PONTOON_COMMIT)
		server->result.status = PONTOON_UNSUPPORTED;
	else if (!connect_once(server))
		server->result.status = PONTOON_UNREACHABLE;
	else if (!await(server, send_call(server, request)))
		server->result.status = PONTOON_UNKNOWN;
	request->finish(request, &server->result);
}

static void relay_close(void *opened)
{
	struct server *server = opened;
	if (server->rpc)
		rpc_destroy_context(server->rpc);
	free(server);
}

static void *relay_open(const char *url, char *problem, size_t problem_size)
{
	const char *address = url + strlen(PREFIX), *colon = strchr(address, ':');
	struct server *server = colon ? calloc(1, sizeof(*server)) : NULL;
	if (!server) {
		(void)snprintf(problem, problem_size, "write " PREFIX "IPV4:PORT");
		return NULL;
	}
	(void)snprintf(server->address, sizeof(server->address), "%s", address);
	(void)snprintf(server->host, sizeof(server->host), "%.*s", (int)(colon - address), address);
	server->port = (int)strtol(colon + 1, NULL, 10);
	server->addresses[0] = server->address;
	return server;
}

const struct pontoon_engine pontoon_engine_entry = {
	.abi = PONTOON_ENGINE_ABI,
	.size = sizeof(struct pontoon_engine),
	.scheme = "relay",
	.description = "pontoon-ds, through libnfs",
	.open = relay_open,
	.submit = relay_submit,
	.close = relay_close,
};
