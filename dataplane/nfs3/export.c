/* export.c: the requests on the export's directory: probe, create, remove, look up, list. */
#include "dataplane/nfs3/steps.h"

#define LISTING_BYTES (32 * KIB)

static void put_name(struct task *task)
{
	put_root(task);
	codec_put_opaque(&task->args, slice_of_text(task->request.name));
}

static void space_received(struct task *task, nfsstat3 status, struct slice results)
{
	FSSTAT3res reply;
	if (!TAKE_REPLY(task, EXPORT_AS_ROOT, status, results, FSSTAT3res, &reply))
		return;
	task->result.space.total_bytes = reply.FSSTAT3res_u.resok.tbytes;
	task->result.space.free_bytes = reply.FSSTAT3res_u.resok.abytes;
	task_succeed_probe(task);
}

static void root_tried(struct task *task, nfsstat3 status, struct slice results UNUSED)
{
	if (!check_status(task, EXPORT_AS_ROOT, status))
		return;
	task->server->obeys_root = true;
	begin_probe(task);
}

/* Giving the directory the owner that it has changes nothing, but takes root and write access. */
static void root_owner_received(struct task *task, nfsstat3 status, struct slice results)
{
	GETATTR3res reply;
	if (!TAKE_REPLY(task, EXPORT_AS_ROOT, status, results, GETATTR3res, &reply))
		return;
	sattr3 same = { .uid = { true, { reply.GETATTR3res_u.resok.obj_attributes.uid } } };
	put_root(task);
	send_setattr(task, &same, AS_ROOT, root_tried);
}

void begin_probe(struct task *task)
{
	put_root(task);
	if (task->server->link.stock && !task->server->obeys_root)
		task_call(task, NFSPROC3_GETATTR, AS_ROOT, root_owner_received);
	else
		task_call(task, NFSPROC3_FSSTAT, AS_ROOT, space_received);
}

static bool has_wanted_owner(const struct task *task)
{
	const fattr3 *actual = &task->attributes;
	return actual->uid == task->request.ids.uid && actual->gid == task->request.ids.gid &&
	       (actual->mode & 07777) == DATA_FILE_MODE;
}

static void finish_create(struct task *task)
{
	if (has_wanted_owner(task))
		task_succeed(task);
	else
		task_fail(task, PT_ERR_PERMISSION,
			  "the server does not keep the owner and mode that we set; export with "
			  "no_root_squash to the metadata servers");
}

static void owner_corrected(struct task *task, nfsstat3 status, struct slice results UNUSED)
{
	if (check_status(task, FILE_AS_ROOT, status))
		commit_then(task, finish_create);
}

static void check_new_owner(struct task *task)
{
	if (!has_wanted_owner(task)) {
		sattr3 owner = owner_attributes(task->request.ids);
		put_file(task);
		send_setattr(task, &owner, AS_ROOT, owner_corrected);
	} else if (task->server->link.stock) { /* Not every server syncs a CREATE. */
		commit_then(task, finish_create);
	} else {
		task_succeed(task);
	}
}

/* CREATE and LOOKUP both give a handle and then optional attributes. */
static void take_file(struct task *task, struct reader *in, task_step *then)
{
	struct slice handle = codec_read_opaque(in, NFS3_FHSIZE);
	post_op_attr attributes;
	if (!check_parsed(task, !in->failed && handle.len > 0 &&
					XDR_TAKE(&in->rest, post_op_attr, &attributes)))
		return;
	task->result.locator.len = (uint32_t)handle.len;
	memcpy(task->result.locator.bytes, handle.data, handle.len);
	task->request.locator = task->result.locator;
	note_or_stat_then(task, &attributes, then);
}

static struct reader after_status(struct slice results)
{
	return reader_of(slice_of(results.data + 4, results.len - 4));
}

static void looked_up(struct task *task, nfsstat3 status, struct slice results)
{
	struct reader in = after_status(results);
	if (check_status(task, EXPORT_AS_ROOT, status))
		take_file(task, &in, check_new_owner);
}

static void created(struct task *task, nfsstat3 status, struct slice results)
{
	struct reader in = after_status(results);
	if (!check_status(task, EXPORT_AS_ROOT, status))
		return;
	if (read_u32(&in)) {
		take_file(task, &in, check_new_owner);
		return;
	}
	put_name(task);
	task_call(task, NFSPROC3_LOOKUP, AS_ROOT, looked_up);
}

void begin_create(struct task *task)
{
	createhow3 how = { .mode = GUARDED,
			   .createhow3_u.obj_attributes = owner_attributes(task->request.ids) };
	put_name(task);
	XDR_PUT(&task->args, createhow3, &how);
	task_call(task, NFSPROC3_CREATE, AS_ROOT, created);
}

static void removed(struct task *task, nfsstat3 status, struct slice results UNUSED)
{
	if (status == NFS3ERR_NOENT || check_status(task, EXPORT_AS_ROOT, status))
		task_succeed(task);
}

void begin_remove(struct task *task)
{
	put_name(task);
	task_call(task, NFSPROC3_REMOVE, AS_ROOT, removed);
}

static void found(struct task *task, nfsstat3 status, struct slice results)
{
	struct reader in = after_status(results);
	if (status == NFS3ERR_NOENT)
		task_fail(task, PT_ERR_STALE, "it has no file %s", task->request.name);
	else if (check_status(task, EXPORT_AS_ROOT, status))
		take_file(task, &in, task_succeed);
}

void begin_lookup(struct task *task)
{
	put_name(task);
	task_call(task, NFSPROC3_LOOKUP, AS_ROOT, found);
}

static bool take_listing(struct task *task, struct reader *in)
{
	post_op_attr directory;
	if (!XDR_TAKE(&in->rest, post_op_attr, &directory))
		return false;
	task->server->cookie_verifier = read_u64(in);
	uint64_t cookie = 0;
	while (read_u32(in)) {
		(void)read_u64(in); /* The file's number. */
		struct slice name = codec_read_opaque(in, LISTING_BYTES);
		cookie = read_u64(in);
		if (in->failed || name.len == 0 || memchr(name.data, '\0', name.len))
			return false;
		if (slice_equal(name, slice_of_text(".")) || slice_equal(name, slice_of_text("..")))
			continue;
		buf_put(&task->data, name.data, name.len);
		buf_put_u8(&task->data, '\0');
	}
	bool eof = read_u32(in);
	task->result.data = buf_slice(&task->data);
	task->result.next_cookie = eof ? 0 : cookie;
	return !in->failed && (eof || (cookie != 0 && cookie != task->request.offset));
}

static void listed(struct task *task, nfsstat3 status, struct slice results)
{
	struct reader in = after_status(results);
	if (check_status(task, EXPORT_AS_ROOT, status) &&
	    check_parsed(task, take_listing(task, &in)))
		task_succeed(task);
}

void begin_list(struct task *task)
{
	put_root(task);
	buf_put_u64(&task->args, task->request.offset);
	buf_put_u64(&task->args, task->request.offset ? task->server->cookie_verifier : 0);
	buf_put_u32(&task->args, LISTING_BYTES);
	task_call(task, NFSPROC3_READDIR, AS_ROOT, listed);
}
