#include "dataplane/nfs3/link.h"

#include <stdarg.h>
#include <stdio.h>

#define MAX_RECORD_BYTES (ENGINE_MAX_IO_BYTES + 4 * KIB)
#define SETUP_STEP_MS 3000
#define SILENCE_MS 1000
#define MIN_IO_BYTES 1024

void nfs3_link_close(struct link *link)
{
	env_worker_free(link->resolver);
	rpc_close(link->side);
	rpc_close(link->conn);
	link->resolver = NULL;
	link->conn = link->side = NULL;
	link->unanswered = false;
	link->state = LINK_DOWN;
}

void nfs3_link_fail(struct link *link, const char *format, ...)
{
	char cause[384];
	va_list args;
	va_start(args, format);
	(void)vsnprintf(cause, sizeof(cause), format, args);
	va_end(args);
	nfs3_link_close(link);
	link->went_down(link, cause);
}

static const char *explain(pt_err err)
{
	switch (err) {
	case PT_ERR_UNREACHABLE:
		return "the connection was refused, or the host is unreachable";
	case PT_ERR_TIMEOUT:
		return "the server does not answer";
	case PT_ERR_ACCESS:
		return "the server refused our credentials; list this host under "
		       "metadata_servers in its ds.conf, or for nfs:// export with sec=sys, and "
		       "with "
		       "\"insecure\" if the metadata server may not use ports below 1024";
	case PT_ERR_UNSUPPORTED:
		return "the server does not offer NFS version 3 there";
	default:
		return error_text(err);
	}
}

/* Sends a step of the set-up, and frees `args`. */
static void ask(struct link *link, struct rpc_conn *conn, struct rpc_call call, struct buf *args,
		rpc_done *done)
{
	call.cred.flavor = RPC_FLAVOR_SYS;
	call.args = buf_slice(args);
	rpc_send(conn, &call, SETUP_STEP_MS, done, link);
	buf_free(args);
}

static void info_received(void *arg, pt_err err, struct slice results)
{
	struct link *link = arg;
	FSINFO3res reply;
	if (err == PT_OK && !XDR_TAKE(&results, FSINFO3res, &reply))
		err = PT_ERR_PROTOCOL;
	if (err != PT_OK) {
		nfs3_link_fail(link, "%s", explain(err));
		return;
	}
	const FSINFO3resok *info = &reply.FSINFO3res_u.resok;
	if (reply.status != NFS3_OK) {
		nfs3_link_fail(
			link,
			"the export refused us with NFS error %d; check its client list, and "
			"\"insecure\" if the metadata server may not use ports below 1024",
			reply.status);
	} else if (info->rtmax < MIN_IO_BYTES || info->wtmax < MIN_IO_BYTES) {
		nfs3_link_fail(link, "the server moves less than %d bytes in a call", MIN_IO_BYTES);
	} else {
		link->max_read_bytes = MIN(info->rtmax, ENGINE_MAX_IO_BYTES);
		link->max_write_bytes = MIN(info->wtmax, ENGINE_MAX_IO_BYTES);
		link->state = LINK_UP;
		link->came_up(link);
	}
}

static void use_mount(struct link *link, struct slice results)
{
	struct reader in = reader_of(results);
	uint32_t status = read_u32(&in);
	struct slice root = codec_read_opaque(&in, FHSIZE3);
	if (status == MNT3ERR_NOENT || status == MNT3ERR_NOTDIR) {
		nfs3_link_fail(link, "there is no such export");
	} else if (status == MNT3ERR_ACCES || status == MNT3ERR_PERM) {
		nfs3_link_fail(link,
			       "the mount was refused: there is no such export, or it is not open "
			       "to this host or to ports above 1023");
	} else if (status != MNT3_OK) {
		nfs3_link_fail(link, "the mount failed with error %u", status);
	} else if (in.failed || root.len == 0) {
		nfs3_link_fail(link, "the reply to MOUNT is malformed");
	} else {
		link->root.len = (uint32_t)root.len;
		memcpy(link->root.bytes, root.data, root.len);
		struct buf args = { 0 };
		codec_put_opaque(&args, root);
		rpc_close(link->side);
		link->side = NULL;
		struct rpc_call call = { .program = NFS_PROGRAM,
					 .version = NFS_V3,
					 .procedure = NFSPROC3_FSINFO };
		ask(link, link->conn, call, &args, info_received);
	}
}

static void ask_mount(struct link *link, struct rpc_conn *conn, rpc_done *done)
{
	struct buf args = { 0 };
	codec_put_opaque(&args, slice_of_text(link->url.export));
	struct rpc_call call = { .program = MOUNT_PROGRAM,
				 .version = MOUNT_V3,
				 .procedure = MOUNTPROC3_MNT };
	ask(link, conn, call, &args, done);
}

static void side_failed(void *arg, pt_err cause)
{
	nfs3_link_fail(arg, "cannot mount: %s", explain(cause));
}

static void connect_side(struct link *link, uint16_t port)
{
	static const struct rpc_handlers handlers = { .failed = side_failed };
	struct address address = link->address;
	address.port = port;
	rpc_close(link->side);
	link->side = rpc_connect(link->env, &address, ENV_CONNECT_LOW_PORT, MAX_RECORD_BYTES,
				 &handlers, link);
}

static void daemon_answered(void *arg, pt_err err, struct slice results)
{
	if (err == PT_OK)
		use_mount(arg, results);
	else
		nfs3_link_fail(arg, "cannot ask the mount daemon: %s", explain(err));
}

static void portmapper_answered(void *arg, pt_err err, struct slice results)
{
	struct link *link = arg;
	struct reader in = reader_of(results);
	uint32_t port = read_u32(&in);
	if (err != PT_OK) {
		nfs3_link_fail(link, "cannot ask the portmapper for the mount daemon: %s",
			       explain(err));
	} else if (port == 0 || port > UINT16_MAX) {
		nfs3_link_fail(link, "the portmapper knows of no mount daemon for NFSv3 over TCP");
	} else {
		connect_side(link, (uint16_t)port);
		ask_mount(link, link->side, daemon_answered);
	}
}

static void ask_portmapper(struct link *link)
{
	struct buf args = { 0 };
	portmap_mapping wanted = { .prog = MOUNT_PROGRAM, .vers = MOUNT_V3, .prot = PORTMAP_TCP };
	XDR_PUT(&args, portmap_mapping, &wanted);
	connect_side(link, PORTMAP_PORT);
	struct rpc_call call = { .program = PORTMAP_PROGRAM,
				 .version = PORTMAP_V2,
				 .procedure = PORTMAP_GETPORT };
	ask(link, link->side, call, &args, portmapper_answered);
}

static void nfs_port_answered(void *arg, pt_err err, struct slice results)
{
	struct link *link = arg;
	if (err == PT_OK)
		use_mount(link, results);
	else if (err == PT_ERR_UNSUPPORTED && link->stock)
		ask_portmapper(link);
	else if (err == PT_ERR_UNSUPPORTED)
		nfs3_link_fail(link,
			       "that port is not a pontoon-ds; other servers take an nfs:// URL");
	else
		nfs3_link_fail(link, "%s", explain(err));
}

static void conn_failed(void *arg, pt_err cause)
{
	nfs3_link_fail(arg, "%s", explain(cause));
}

static void connect_to_address(struct link *link)
{
	static const struct rpc_handlers handlers = { .failed = conn_failed };
	link->conn = rpc_connect(link->env, &link->address, link->stock ? ENV_CONNECT_LOW_PORT : 0,
				 MAX_RECORD_BYTES, &handlers, link);
	ask_mount(link, link->conn, nfs_port_answered);
}

static void resolve(void *arg)
{
	struct link *link = arg;
	link->resolve_error.code = env_resolve(link->env, link->url.host, link->url.port,
					       &link->address, &link->resolve_error);
}

static void resolved(void *arg)
{
	struct link *link = arg;
	env_worker_free(link->resolver);
	link->resolver = NULL;
	if (link->resolve_error.code == PT_OK)
		connect_to_address(link);
	else
		nfs3_link_fail(link, "%s", link->resolve_error.message);
}

void nfs3_link_start(struct link *link)
{
	if (link->state != LINK_DOWN)
		return;
	link->state = LINK_STARTING;
	if (address_parse(link->url.host, link->url.port, &link->address)) {
		connect_to_address(link);
		return;
	}
	link->resolver = env_worker_new(link->env, "resolve");
	env_work(link->resolver, resolve, resolved, link);
}

static bool only_reads(uint32_t program, uint32_t procedure)
{
	return program == NFS_PROGRAM &&
	       (procedure == NFSPROC3_GETATTR || procedure == NFSPROC3_LOOKUP ||
		procedure == NFSPROC3_ACCESS || procedure == NFSPROC3_READLINK ||
		procedure == NFSPROC3_READ || procedure == NFSPROC3_READDIRPLUS);
}

void nfs3_link_send(struct link *link, uint32_t program, uint32_t procedure, struct engine_ids ids,
		    struct slice args, uint64_t timeout_ms, rpc_done *done, void *arg)
{
	INVARIANT(link->state == LINK_UP && timeout_ms > 0);
	INVARIANT(!link->is_source || only_reads(program, procedure));
	struct rpc_call call = {
		.program = program,
		.version = program == DS_PROGRAM ? DS_VERSION : NFS_V3,
		.procedure = procedure,
		.cred = { .flavor = RPC_FLAVOR_SYS, .uid = ids.uid, .gid = ids.gid },
		.args = args
	};
	if (!link->unanswered)
		link->asked_ms = env_now_ms(link->env);
	link->unanswered = true;
	rpc_send(link->conn, &call, timeout_ms, done, arg);
}

void nfs3_link_note_outcome(struct link *link, pt_err err)
{
	if (err != PT_ERR_TIMEOUT)
		link->unanswered = false;
	else if (link->unanswered && env_now_ms(link->env) - link->asked_ms >= SILENCE_MS)
		nfs3_link_fail(link, "%s", explain(err));
}
