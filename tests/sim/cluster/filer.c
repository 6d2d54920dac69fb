#include "tests/sim/cluster/filer.h"

#include "rpc/codec.h"
#include "rpc/mount3.h"
#include "rpc/nfs3.h"
#include "tests/sim/cluster/api.h"

#define NAMES_PER_PAGE 3
#define MAX_DEPTH 3

struct filer filer;

struct peer {
	LIST_ENTRY(peer) link;
	struct rpc_conn *conn;
	bool has_mounted; /* Clients do not. */
};

static struct {
	struct env *env;
	struct env_listener *listener;
	LIST_HEAD(, peer) peers;
} server;

const char *filer_name(size_t name)
{
	static const char *const names[FILER_NAMES] = { "a", "b", "c", "d", "e", "f", "g", "h" };
	return names[name];
}

/* The server */

static void put_handle(struct buf *out, size_t index)
{
	buf_put_u32(out, 4);
	buf_put_u32(out, index);
}

static void put_attributes(struct buf *out, const struct filer_node *node)
{
	nfstime3 time = { (uint32_t)node->stamp, 7 };
	XDR_PUT(out, fattr3,
		(&(fattr3){ .type = (ftype3)node->type,
			    .mode = node->mode,
			    .nlink = MAX(node->links, 1),
			    .uid = node->uid,
			    .gid = node->uid + 1,
			    .size = node->size,
			    .fileid = (uint64_t)(node - filer.nodes) + 1,
			    .mtime = time,
			    .ctime = time }));
}

/* Some servers leave attributes and handles out. */
static void list(struct buf *out, const struct filer_node *directory, uint64_t cookie)
{
	size_t name = cookie;
	filer.pages_listed++;
	buf_put_u64(out, 1);
	for (size_t count = 0; name < FILER_NAMES && count < NAMES_PER_PAGE; name++) {
		size_t index = directory->entries[name];
		if (!index)
			continue;
		bool is_plain = chance(20);
		count++;
		buf_put_u32(out, true);
		buf_put_u64(out, index + 1);
		codec_put_opaque(out, slice_of_text(filer_name(name)));
		buf_put_u64(out, name + 1);
		buf_put_u32(out, !is_plain);
		if (!is_plain)
			put_attributes(out, &filer.nodes[index]);
		buf_put_u32(out, !is_plain);
		if (!is_plain)
			put_handle(out, index);
	}
	buf_put_u32(out, false);
	buf_put_u32(out, name == FILER_NAMES);
}

static size_t read_file(struct buf *out, const struct filer_node *file, struct reader *in)
{
	uint64_t offset = read_u64(in), count = read_u32(in);
	count = MIN(count, file->size - MIN(file->size, offset));
	uint8_t *data = mem_zalloc(count + 1), text[FILER_TEXT_BYTES];
	store_u64(text, file->stamp);
	for (uint64_t i = 0, at = file->size - sizeof(text); count && i < sizeof(text); i++, at++)
		if (at >= offset && at < offset + count)
			data[at - offset] = text[i];
	buf_put_u32(out, count);
	buf_put_u32(out, offset + count >= file->size);
	codec_put_opaque(out, slice_of(data, count));
	free(data);
	return count;
}

static size_t look_up(const struct filer_node *directory, struct slice name)
{
	for (size_t i = 0; i < FILER_NAMES; i++)
		if (slice_equal(name, slice_of_text(filer_name(i))))
			return directory->entries[i];
	return 0;
}

static nfsstat3 status_of(const struct peer *peer, const struct rpc_call *call,
			  const struct filer_node *node)
{
	bool is_stranger = call->cred.uid != node->uid && call->cred.uid && !(node->mode & 04);
	if (node->destroyed)
		return NFS3ERR_STALE;
	if (call->procedure == NFSPROC3_GETATTR)
		return NFS3_OK;
	if (call->procedure == NFSPROC3_READ && node->read_error)
		return node->read_error;
	return node->denied || is_stranger || (filer.refuses_clients && !peer->has_mounted)
		       ? NFS3ERR_ACCES
		       : NFS3_OK;
}

static void answer(struct buf *out, const struct peer *peer, const struct rpc_call *call)
{
	struct reader in = reader_of(call->args);
	uint32_t procedure = call->procedure, handle_bytes = read_u32(&in), index = read_u32(&in);
	CHECK(handle_bytes == 4 && index < filer.node_count, "the filer gets a bad handle");
	const struct filer_node *node = &filer.nodes[index];
	nfsstat3 status = status_of(peer, call, node);
	if (procedure == NFSPROC3_LOOKUP && !status &&
	    !(index = look_up(node, codec_read_opaque(&in, NFS3_MAX_NAME))))
		status = NFS3ERR_NOENT;
	if (procedure == NFSPROC3_FSINFO) {
		XDR_PUT(out, FSINFO3res,
			(&(FSINFO3res){ NFS3_OK, { { .rtmax = MIB, .wtmax = 4 * KIB } } }));
		return;
	}
	buf_put_u32(out, status);
	if (procedure == NFSPROC3_GETATTR) {
		if (!status)
			put_attributes(out, node);
		return;
	}
	if (procedure == NFSPROC3_LOOKUP && !status) {
		put_handle(out, index);
		buf_put_u32(out, false);
	}
	buf_put_u32(out, false); /* No attributes. */
	if (procedure == NFSPROC3_READDIRPLUS && !status)
		list(out, node, read_u64(&in));
	else if (procedure == NFSPROC3_READ && !status)
		filer.bytes_read_by_clients += read_file(out, node, &in) * !peer->has_mounted;
	else if (procedure == NFSPROC3_READLINK && !status)
		codec_put_opaque(out, slice_of_text(filer_name(node->stamp % FILER_NAMES)));
	else if (procedure == NFSPROC3_ACCESS && !status)
		buf_put_u32(out, ACCESS3_READ);
}

static void drop_peer(void *arg, pt_err cause UNUSED)
{
	struct peer *peer = arg;
	LIST_REMOVE(peer, link);
	rpc_close(peer->conn);
	free(peer);
}

static void called(void *arg, const struct rpc_call *call)
{
	static const unsigned harmless = 1 << NFSPROC3_GETATTR | 1 << NFSPROC3_LOOKUP |
					 1 << NFSPROC3_ACCESS | 1 << NFSPROC3_READLINK |
					 1 << NFSPROC3_READ | 1 << NFSPROC3_READDIRPLUS |
					 1 << NFSPROC3_FSINFO;
	struct peer *peer = arg;
	struct buf out = { 0 };
	bool mounts = call->program == MOUNT_PROGRAM;
	CHECK(mounts || (call->program == NFS_PROGRAM && harmless & 1U << call->procedure),
	      "the filer gets a call of procedure %u, which could change it", call->procedure);
	if (filer.is_silent)
		return;
	if (chance(filer.trouble_percent)) {
		if (chance(70))
			drop_peer(peer, PT_OK);
		return;
	}
	peer->has_mounted |= mounts;
	if (mounts) {
		buf_put_u32(&out, MNT3_OK);
		put_handle(&out, 0);
		buf_put_u32(&out, 0);
	} else {
		answer(&out, peer, call);
	}
	rpc_reply(peer->conn, call->xid, buf_slice(&out));
	buf_free(&out);
}

static void accepted(void *arg UNUSED, struct env_stream *stream)
{
	static const struct rpc_handlers handlers = { .called = called, .failed = drop_peer };
	struct peer *peer = mem_zalloc(sizeof(*peer));
	peer->conn = rpc_accept(server.env, stream, 2 * MIB, &handlers, peer);
	LIST_INSERT_HEAD(&server.peers, peer, link);
}

void filer_start(void)
{
	struct sim_host *host = sim_host_new(cluster.world, "filer", "10.0.3.1");
	struct address address = sim_host_address(host, 2049);
	filer = (struct filer){ .nodes = { { NF4DIR, 0755, .uid = 7, .links = 1, .stamp = 1 } },
				.node_count = 1 };
	server.env = sim_host_env(host);
	INVARIANT(env_listen(server.env, &address, accepted, NULL, &server.listener, NULL) ==
		  PT_OK);
}

void filer_stop(void)
{
	for (struct peer *next, *peer = LIST_FIRST(&server.peers); peer; peer = next) {
		next = LIST_NEXT(peer, link);
		drop_peer(peer, PT_OK);
	}
	env_listener_close(server.listener);
	server.listener = NULL;
}

/* Its owner's changes */

void filer_unlink(struct filer_node *directory, size_t name)
{
	struct filer_node *node = &filer.nodes[directory->entries[name]];
	if (node == filer.nodes)
		return;
	node->links--;
	directory->entries[name] = 0;
	directory->stamp = tick();
}

void filer_link(struct filer_node *directory, size_t name, struct filer_node *node)
{
	filer_unlink(directory, name);
	node->links++;
	directory->entries[name] = (uint8_t)(node - filer.nodes);
	directory->stamp = tick();
}

struct filer_node *filer_make(struct filer_node *directory, size_t name, nfs_ftype4 type,
			      uint64_t size)
{
	INVARIANT(filer.node_count < FILER_NODES && (!size || size >= FILER_TEXT_BYTES));
	struct filer_node *node = &filer.nodes[filer.node_count++];
	*node = (struct filer_node){ type,
				     type == NF4LNK ? 0777
				     : chance(50)   ? 0755
						    : 0700,
				     .uid = 100 + random_below(3),
				     .size = type == NF4LNK ? 1 : size, .stamp = tick() };
	filer_link(directory, name, node);
	return node;
}

static struct filer_node *pick_directory(size_t *depth)
{
	struct filer_node *directory = filer.nodes;
	*depth = 0;
	for (size_t tries = 0; tries < FILER_NAMES; tries++) {
		size_t index = directory->entries[random_below(FILER_NAMES)];
		if (index && filer.nodes[index].type == NF4DIR) {
			directory = &filer.nodes[index];
			++*depth;
		}
	}
	return directory;
}

static void change_one(void)
{
	static const uint64_t sizes[] = { 0, 8, 100, 5000, 5000, 5000, MIB + 4 };
	size_t depth, name = random_below(FILER_NAMES);
	struct filer_node *other = &filer.nodes[pick_directory(&depth)->entries[name]];
	struct filer_node *directory = pick_directory(&depth);
	struct filer_node *old = &filer.nodes[directory->entries[name = random_below(FILER_NAMES)]];
	/* A directory that becomes a file takes two imports. */
	if (old != filer.nodes && old->type == NF4DIR && chance(50))
		old->mode ^= 0050;
	else if (old != filer.nodes && (old->type == NF4DIR || chance(40)))
		filer_unlink(directory, name);
	else if (other->type != NF4DIR && chance(40))
		filer_link(directory, name, other);
	else if (old->type == NF4REG && chance(30))
		old->mode ^= 0010;
	else if (depth < MAX_DEPTH && name < FILER_NAMES / 2 && chance(60))
		filer_make(directory, name, NF4DIR, 0);
	else if (chance(20))
		filer_make(directory, name, chance(70) ? NF4LNK : NF4FIFO, 0);
	else
		filer_make(directory, name, NF4REG, sizes[random_below(ARRAY_LEN(sizes))]);
}

void filer_change_at_random(size_t count)
{
	for (; count && filer.node_count < FILER_NODES; count--)
		change_one();
}

/* The cluster's side */

json_t *filer_import(const char *path)
{
	json_t *import;
	uint64_t deadline_ms = now_ms() + 2 * PATIENCE_MS;
	for (unsigned status;
	     (status = API(&import, "POST /v1/imports {'source':'" FILER_URL "','path':'%s'}",
			   path)) >= 300;
	     sleep_ms(100)) {
		CHECK(status == API_OBSTRUCTED && now_ms() < deadline_ms, "an import gets %u: %s",
		      status, text_in(import, "detail"));
		json_decref(import);
	}
	for (uint64_t id = number_in(import, "id");
	     strcmp(text_in(import, "state"), "running") == 0; sleep_ms(50)) {
		CHECK(now_ms() < deadline_ms, "an import does not end");
		json_decref(import);
		API_MUST(&import, "GET /v1/imports/%" PRIu64, id);
	}
	return import;
}

struct comparison {
	struct user *user;
	const struct filer_node *nodes;
	uint64_t fileids[FILER_NODES];
	size_t names;
};

static void compare_contents(struct user *user, const struct client_handle *handle,
			     const struct filer_node *node, const char *path)
{
	struct buf data = { 0 };
	struct outcome opened = { 0 }, read = { .data = &data };
	if (node->type == NF4LNK) {
		MUST(user, &read, client_readlink, user->client, handle);
		CHECK(slice_equal(buf_slice(&data),
				  slice_of_text(filer_name(node->stamp % FILER_NAMES))),
		      "%s leads elsewhere", path);
	} else if (node->size) {
		MUST(user, &opened, client_open, user->client, handle, NULL,
		     CLIENT_OPEN_READ | (chance(50) ? CLIENT_OPEN_LAYOUT : 0), 0);
		MUST(user, &read, client_read, opened.file, node->size - FILER_TEXT_BYTES, KIB);
		CHECK(data.len == FILER_TEXT_BYTES && load_u64(data.data) == node->stamp,
		      "%s does not hold what its source did", path);
		DO(user, client_close, opened.file);
	}
	buf_free(&data);
}

static void compare(struct comparison *comparison, const char *path, size_t index)
{
	struct user *user = comparison->user;
	const struct filer_node *node = &comparison->nodes[index];
	struct outcome found = { 0 };
	const struct client_attrs *attrs = &found.attrs;
	uint64_t *fileid = &comparison->fileids[index];
	MUST(user, &found, client_lookup, user->client, NULL, path);
	CHECK(attrs->type == node->type && attrs->mode == node->mode && attrs->uid == node->uid &&
		      attrs->gid == node->uid + 1 &&
		      (uint64_t)attrs->mtime.seconds == node->stamp &&
		      (node->type != NF4REG || attrs->size == node->size),
	      "%s has other attributes than its source", path);
	CHECK(!*fileid || *fileid == attrs->fileid, "%s is no longer a hard link", path);
	*fileid = attrs->fileid;
	comparison->names++;
	compare_contents(user, &found.handle, node, path);
	for (size_t name = 0; node->type == NF4DIR && name < FILER_NAMES; name++) {
		char below[128];
		text_format(below, sizeof(below), "%s/%s", path, filer_name(name));
		if (node->entries[name])
			compare(comparison, below, node->entries[name]);
		else
			CHECK(CALL(user, &found, client_lookup, user->client, NULL, below) ==
				      PT_ERR_NOT_FOUND,
			      "%s is not at the source", below);
	}
}

size_t filer_compare(struct user *user, const char *path, const struct filer_node *nodes)
{
	struct comparison comparison = { .user = user, .nodes = nodes };
	compare(&comparison, path, 0);
	return comparison.names;
}

void filer_unlist(void)
{
	uint64_t deadline_ms = now_ms() + PATIENCE_MS;
	for (; API(NULL, "DELETE /v1/data-servers/source1") == 409; sleep_ms(200))
		CHECK(now_ms() < deadline_ms, "the filer is still needed");
}
