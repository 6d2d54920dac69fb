#include "client/names.h"

#include "client/inode.h"

#define LOOKUPS_PER_COMPOUND 4 /* With the other operations, what every server allows. */
#define READDIR_BYTES (32 * KIB)

struct call;
/* Reads the results that follow the first handle's. */
typedef bool call_parser(struct call *call, struct compound_reply *reply,
			 struct client_result *result);

struct call {
	struct client *client;
	struct waiter waiter;
	struct compound compound;
	call_parser *parse;

	struct client_handle handle; /* For setattr. */
	struct client_new_attrs new_attrs;
	char *path; /* For lookup. */
	const char *path_left;
	unsigned lookup_count;
	struct client_entry *entries; /* For readdir. */
	size_t entry_count;
};

static void release_call(void *memory)
{
	struct call *call = memory;
	buf_free(&call->compound.ops);
	free(call->path);
	for (size_t i = 0; i < call->entry_count; i++)
		free(call->entries[i].name);
	free(call->entries);
}

static struct call *call_new(struct client *client, const struct client_handle *handle,
			     call_parser *parse, client_done *done, void *arg)
{
	struct call *call = owned_new(client, sizeof(*call), release_call);
	call->client = client;
	call->waiter = (struct waiter){ done, arg };
	call->parse = parse;
	compound_put_handle(&call->compound, handle);
	return call;
}

static void call_finish(struct call *call, const struct client_result *result)
{
	call->waiter.done(call->waiter.arg, result);
	owned_free(call);
}

static void continue_lookup(struct call *call);

static void on_reply(void *arg, struct compound_reply *reply)
{
	struct call *call = arg;
	struct client_result result = { 0 };
	result_set_status(&result, reply,
			  reply_next_handle(reply) && call->parse(call, reply, &result));
	if (!result.err && call->path_left && *call->path_left) {
		compound_put_handle(&call->compound, &result.handle);
		continue_lookup(call);
		return;
	}
	call_finish(call, &result);
}

static void call_send(struct call *call)
{
	if (call->compound.ops.len <= MAX_NAMING_BYTES) {
		client_call(call->client, &call->compound, on_reply, call);
		return;
	}
	client_finish_later(call->client, call->waiter, PT_ERR_NAME_TOO_LONG);
	owned_free(call);
}

static void put_name(struct buf *out, const char *name)
{
	codec_put_opaque(out, slice_of_text(name));
}

static bool parse_lookup(struct call *call, struct compound_reply *reply,
			 struct client_result *result)
{
	for (unsigned i = 0; i < call->lookup_count; i++)
		if (!reply_next(reply, OP_LOOKUP))
			return false;
	return reply_take_handle(reply, &result->handle) && reply_take_attrs(reply, &result->attrs);
}

static void continue_lookup(struct call *call)
{
	const char *at = call->path_left + strspn(call->path_left, "/");
	for (call->lookup_count = 0; *at && call->lookup_count < LOOKUPS_PER_COMPOUND;
	     call->lookup_count++) {
		size_t len = strcspn(at, "/");
		codec_put_opaque(compound_op(&call->compound, OP_LOOKUP), slice_of(at, len));
		at += len + strspn(at + len, "/");
	}
	call->path_left = at;
	compound_op(&call->compound, OP_GETFH);
	compound_getattr(&call->compound);
	call_send(call);
}

void client_lookup(struct client *client, const struct client_handle *start, const char *path,
		   client_done *done, void *arg)
{
	static const struct client_handle root;
	struct call *call = call_new(client, start ? start : &root, parse_lookup, done, arg);
	call->path_left = call->path = text_copy(path);
	continue_lookup(call);
}

static bool parse_getattr(struct call *call UNUSED, struct compound_reply *reply,
			  struct client_result *result)
{
	return reply_take_attrs(reply, &result->attrs);
}

void client_getattr(struct client *client, const struct client_handle *handle, client_done *done,
		    void *arg)
{
	struct call *call = call_new(client, handle, parse_getattr, done, arg);
	compound_getattr(&call->compound);
	call_send(call);
}

static bool parse_setattr(struct call *call, struct compound_reply *reply,
			  struct client_result *result)
{
	if (!reply_next(reply, OP_SETATTR))
		return false;
	struct compound_reply rest = *reply; /* The change stands, whatever GETATTR says. */
	read_bytes(&rest.in, 4 * (size_t)read_u32(&rest.in)); /* Which were set. */
	(void)reply_take_attrs(&rest, &result->attrs);
	struct inode *inode = inode_by_handle(call->client, &call->handle);
	if (inode && call->new_attrs.set_size)
		inode->size = call->new_attrs.size;
	return true;
}

static void send_when_flushed(void *arg, const struct client_result *result UNUSED)
{
	call_send(arg);
}

void client_setattr(struct client *client, const struct client_handle *handle,
		    const struct client_new_attrs *attrs, client_done *done, void *arg)
{
	struct call *call = call_new(client, handle, parse_setattr, done, arg);
	call->handle = *handle;
	call->new_attrs = *attrs;
	struct buf *out = compound_op(&call->compound, OP_SETATTR);
	XDR_PUT(out, stateid4, &(stateid4){ 0 });
	attrs_put_new(out, attrs);
	compound_getattr(&call->compound);
	/* Unstable data that was written again after a truncation would bring cut bytes back. */
	struct inode *inode = inode_by_handle(client, handle);
	if (inode)
		io_flush(inode, FLUSH_KEEP_LAYOUTS, (struct waiter){ send_when_flushed, call });
	else
		call_send(call);
}

static bool is_safe_name(struct slice name)
{
	return name.len && !memchr(name.data, '/', name.len) &&
	       !memchr(name.data, '\0', name.len) && !slice_equal(name, slice_of_text(".")) &&
	       !slice_equal(name, slice_of_text(".."));
}

static bool read_entry(struct call *call, struct reader *in)
{
	struct client_entry entry = { 0 };
	struct slice name = codec_read_opaque(in, NFS4_MAX_NAME_BYTES);
	if (!is_safe_name(name) || !attrs_read(in, &entry.attrs, &entry.handle))
		return false;
	entry.name = memcpy(mem_zalloc(name.len + 1), name.data, name.len);
	if (call->entry_count % 64 == 0)
		call->entries = mem_resize(call->entries, call->entry_count + 64, sizeof(entry));
	call->entries[call->entry_count++] = entry;
	return true;
}

static bool parse_readdir(struct call *call, struct compound_reply *reply,
			  struct client_result *result)
{
	struct reader *in = &reply->in;
	if (!reply_next(reply, OP_READDIR))
		return false;
	result->cookie_verifier = read_u64(in);
	while (read_u32(in)) {
		result->cookie = read_u64(in);
		if (!reply_check(reply, read_entry(call, in)))
			return false;
	}
	result->eof = read_u32(in);
	result->entries = call->entries;
	result->entry_count = call->entry_count;
	return reply_check(reply, !in->failed && (result->eof || call->entry_count));
}

void client_readdir(struct client *client, const struct client_handle *dir, uint64_t cookie,
		    uint64_t cookie_verifier, client_done *done, void *arg)
{
	struct call *call = call_new(client, dir, parse_readdir, done, arg);
	struct buf *out = compound_op(&call->compound, OP_READDIR);
	buf_put_u64(out, cookie);
	buf_put_u64(out, cookie_verifier);
	buf_put_u32(out, READDIR_BYTES);
	buf_put_u32(out, READDIR_BYTES);
	attrs_put_request(out, true);
	call_send(call);
}

static bool parse_create(struct call *call UNUSED, struct compound_reply *reply,
			 struct client_result *result)
{
	CREATE4resok ok;
	if (!REPLY_TAKE(reply, CREATE, CREATE4resok, &ok))
		return false;
	XDR_RELEASE(CREATE4resok, &ok);
	return reply_take_handle(reply, &result->handle);
}

/* Finishes a CREATE whose type has been added. */
static void send_create(struct call *call, const char *name, const struct client_new_attrs *attrs)
{
	put_name(&call->compound.ops, name);
	attrs_put_new(&call->compound.ops, attrs);
	compound_op(&call->compound, OP_GETFH);
	call_send(call);
}

void client_mkdir(struct client *client, const struct client_handle *dir, const char *name,
		  uint32_t mode, client_done *done, void *arg)
{
	struct call *call = call_new(client, dir, parse_create, done, arg);
	buf_put_u32(compound_op(&call->compound, OP_CREATE), NF4DIR);
	send_create(call, name, &(struct client_new_attrs){ .set_mode = true, .mode = mode });
}

void client_symlink(struct client *client, const struct client_handle *dir, const char *name,
		    const char *target, client_done *done, void *arg)
{
	struct call *call = call_new(client, dir, parse_create, done, arg);
	buf_put_u32(compound_op(&call->compound, OP_CREATE), NF4LNK);
	put_name(&call->compound.ops, target);
	send_create(call, name, &(struct client_new_attrs){ .set_mode = true, .mode = 0777 });
}

static bool parse_readlink(struct call *call UNUSED, struct compound_reply *reply,
			   struct client_result *result)
{
	if (!reply_next(reply, OP_READLINK))
		return false;
	result->data = codec_read_opaque(&reply->in, NFS4_MAX_LINK_BYTES);
	return reply_check(reply, !reply->in.failed);
}

void client_readlink(struct client *client, const struct client_handle *link, client_done *done,
		     void *arg)
{
	struct call *call = call_new(client, link, parse_readlink, done, arg);
	compound_op(&call->compound, OP_READLINK);
	call_send(call);
}

/* For COMPOUNDs that end with their change, and return nothing. */
static bool parse_status(struct call *call UNUSED, struct compound_reply *reply,
			 struct client_result *result UNUSED)
{
	return reply->err == PT_OK;
}

void client_link(struct client *client, const struct client_handle *file,
		 const struct client_handle *dir, const char *name, client_done *done, void *arg)
{
	struct call *call = call_new(client, file, parse_status, done, arg);
	compound_op(&call->compound, OP_SAVEFH);
	compound_put_handle(&call->compound, dir);
	put_name(compound_op(&call->compound, OP_LINK), name);
	call_send(call);
}

void client_rename(struct client *client, const struct client_handle *from_dir, const char *from,
		   const struct client_handle *to_dir, const char *to, client_done *done, void *arg)
{
	struct call *call = call_new(client, from_dir, parse_status, done, arg);
	compound_op(&call->compound, OP_SAVEFH);
	compound_put_handle(&call->compound, to_dir);
	put_name(compound_op(&call->compound, OP_RENAME), from);
	put_name(&call->compound.ops, to);
	call_send(call);
}

void client_remove(struct client *client, const struct client_handle *dir, const char *name,
		   client_done *done, void *arg)
{
	struct call *call = call_new(client, dir, parse_status, done, arg);
	put_name(compound_op(&call->compound, OP_REMOVE), name);
	call_send(call);
}
