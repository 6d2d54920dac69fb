/* source.c: the requests on an export that is imported (dataplane/source.h). Each call is made as
 * the owner of its file or directory, and then as root, since either may be refused. */
#include "dataplane/nfs3/steps.h"

#define PAGE_BYTES (64 * KIB)
#define READ_BITS 0444

static struct reader after_status(struct slice results)
{
	struct reader in = reader_of(results);
	(void)read_u32(&in);
	return in;
}

static bool is_denial(nfsstat3 status)
{
	return status == NFS3ERR_ACCES || status == NFS3ERR_PERM;
}

static bool check(struct task *task, nfsstat3 status)
{
	if (is_denial(status))
		task_fail(task, PT_ERR_PERMISSION, "permission denied");
	else if (status == NFS3ERR_NOENT)
		task_fail(task, PT_ERR_NOT_FOUND, "it is gone");
	else if (status == NFS3ERR_BAD_COOKIE)
		task_fail(task, PT_ERR_INVALID, "it changed while it was being listed");
	else
		return check_status(task, FILE_AS_ROOT, status);
	return false;
}

static bool try_as_root(struct task *task, bool denied, task_step *again)
{
	if (!denied || task->request.ids.uid == 0)
		return false;
	task->request.ids = AS_ROOT;
	again(task);
	return true;
}

static int64_t ns_of(nfstime3 time)
{
	return (int64_t)time.seconds * 1000000000 + time.nseconds;
}

/* Files */

/* A removed file has no links, but answers for as long as its server keeps it open. */
static bool check_unchanged(struct task *task, const fattr3 *now)
{
	bool same = now->type == NF3REG && now->nlink && now->size == task->file.size &&
		    ns_of(now->mtime) == task->file.mtime_ns;
	if (!same)
		task_fail(task, PT_ERR_STALE, "the file has changed since it was imported");
	return same;
}

static void read_file(struct task *task);

static void stat_received(struct task *task, nfsstat3 status, struct slice results)
{
	GETATTR3res reply;
	const fattr3 *attributes = &reply.GETATTR3res_u.resok.obj_attributes;
	if (!check(task, status) || !check_parsed(task, XDR_TAKE(&results, GETATTR3res, &reply)) ||
	    !check_unchanged(task, attributes))
		return;
	if (task->request.op == ENGINE_STAT && !task->request.length &&
	    attributes->uid != task->file.reader.uid) {
		task->request.length = 1;
		read_file(task);
		return;
	}
	note_attributes(task, attributes);
	task->result.stat.size = task->file.length;
	if (task->request.op == ENGINE_READ)
		task->result.data = buf_slice(&task->data);
	task_succeed(task);
}

static void stat_file(struct task *task)
{
	put_file(task);
	task_call(task, NFSPROC3_GETATTR, task->file.reader, stat_received);
}

static uint32_t next_read_bytes(const struct task *task)
{
	return (uint32_t)MIN(task->request.length - task->data.len,
			     task->server->link.max_read_bytes);
}

static void owner_received(struct task *task, nfsstat3 status, struct slice results)
{
	GETATTR3res reply;
	const fattr3 *attributes = &reply.GETATTR3res_u.resok.obj_attributes;
	if (!check(task, status) || !check_parsed(task, XDR_TAKE(&results, GETATTR3res, &reply)))
		return;
	task->file.reader = (struct engine_ids){ attributes->uid, attributes->gid };
	read_file(task);
}

/* The file may have been given away since its import. */
static void read_as_another(struct task *task)
{
	if (++task->denials == 1) {
		put_file(task);
		task_call(task, NFSPROC3_GETATTR, AS_ROOT, owner_received);
	} else if (task->denials == 2) {
		task->file.reader = AS_ROOT;
		read_file(task);
	} else {
		task_fail(task, PT_ERR_STALE,
			  "neither its owner nor root may read the file any more");
	}
}

static void piece_read(struct task *task, nfsstat3 status, struct slice results)
{
	struct reader in = after_status(results);
	post_op_attr attributes;
	if (is_denial(status)) {
		read_as_another(task);
		return;
	}
	if (status == NFS3ERR_JUKEBOX && task->request.op == ENGINE_STAT) { /* It is offline. */
		stat_file(task);
		return;
	}
	if (!check(task, status))
		return;
	bool parsed = XDR_TAKE(&in.rest, post_op_attr, &attributes);
	uint32_t count = read_u32(&in);
	bool eof = read_u32(&in);
	struct slice piece = codec_read_opaque(&in, next_read_bytes(task));
	if (!check_parsed(task, parsed && !in.failed && count == piece.len && (eof || count > 0)))
		return;
	buf_put(&task->data, piece.data, piece.len);
	if (eof)
		stat_file(task);
	else
		read_file(task);
}

/* A READ's own attributes may be from before its bytes, so the file is asked afterwards. */
static void read_file(struct task *task)
{
	if (task->data.len == task->request.length) {
		stat_file(task);
		return;
	}
	put_file(task);
	buf_put_u64(&task->args, task->request.offset + task->data.len);
	buf_put_u32(&task->args, next_read_bytes(task));
	task_call(task, NFSPROC3_READ, task->file.reader, piece_read);
}

static void begin_file(struct task *task)
{
	struct engine_request *request = &task->request;
	if (!source_file_of(&request->locator, &task->file) ||
	    request->length > ENGINE_MAX_IO_BYTES) {
		task_fail(task, PT_ERR_INVALID, "the locator or the length is not a source's");
		return;
	}
	uint64_t left = task->file.length - MIN(task->file.length, request->offset);
	request->locator = task->file.handle;
	if (request->op == ENGINE_READ) {
		request->length = (uint32_t)MIN(request->length, left);
	} else {
		request->offset = 0;
		request->length = request->op == ENGINE_FENCE || request->length > 0;
	}
	read_file(task);
}

/* Entries */

static struct source_entry entry_of(const fattr3 *attributes, struct slice handle)
{
	return (struct source_entry){
		.complete = attributes->type >= NF3REG && attributes->type <= NF3FIFO && handle.len,
		.handle = handle,
		.type = attributes->type,
		.mode = attributes->mode & 07777,
		.links = attributes->nlink,
		.owner = { attributes->uid, attributes->gid },
		.reader = { attributes->uid, attributes->gid },
		.size = attributes->size,
		.fsid = attributes->fsid,
		.fileid = attributes->fileid,
		.atime_ns = ns_of(attributes->atime),
		.mtime_ns = ns_of(attributes->mtime),
		.ctime_ns = ns_of(attributes->ctime),
		.device_major = attributes->rdev.specdata1,
		.device_minor = attributes->rdev.specdata2,
	};
}

/* An export may squash any user. So one file of each owner and mode is tried. */
static struct readable_kind kind_of(const fattr3 *file)
{
	return (struct readable_kind){ true, file->uid, file->gid, file->mode & READ_BITS };
}

static struct readable_kind *place_of_kind(struct task *task, struct readable_kind kind)
{
	uint32_t hash = (kind.uid * 31 + kind.gid) * 31 + kind.mode;
	return &task->server->readable[hash % ARRAY_LEN(task->server->readable)];
}

static bool may_be_unreadable(struct task *task, const fattr3 *file)
{
	struct readable_kind kind = kind_of(file);
	return file->type == NF3REG && file->size && kind.mode != READ_BITS &&
	       memcmp(place_of_kind(task, kind), &kind, sizeof(kind)) != 0;
}

static void finish_description(struct task *task, struct slice target)
{
	const struct engine_locator *handle = &task->request.locator;
	struct source_entry entry =
		entry_of(&task->attributes, slice_of(handle->bytes, handle->len));
	if (!check_parsed(task, entry.complete))
		return;
	entry.reader = task->request.ids;
	entry.target = target;
	task->data.len = 0;
	source_entry_put(&task->data, &entry);
	task->result.data = buf_slice(&task->data);
	task_succeed(task);
}

static void read_link(struct task *task);

static void link_read(struct task *task, nfsstat3 status, struct slice results)
{
	struct reader in = after_status(results);
	post_op_attr attributes;
	if (try_as_root(task, is_denial(status), read_link) || !check(task, status))
		return;
	bool parsed = XDR_TAKE(&in.rest, post_op_attr, &attributes);
	struct slice target = codec_read_opaque(&in, SOURCE_MAX_TARGET_BYTES);
	if (check_parsed(task, parsed && !in.failed))
		finish_description(task, target);
}

static void read_link(struct task *task)
{
	put_file(task);
	task_call(task, NFSPROC3_READLINK, task->request.ids, link_read);
}

static void ask_access(struct task *task);

static void access_told(struct task *task, nfsstat3 status, struct slice results)
{
	ACCESS3res reply;
	if (!check_parsed(task, XDR_TAKE(&results, ACCESS3res, &reply)))
		return;
	if (status == NFS3_OK && !(reply.ACCESS3res_u.resok.access & ACCESS3_READ))
		status = NFS3ERR_ACCES;
	if (try_as_root(task, is_denial(status), ask_access) || !check(task, status))
		return;
	struct readable_kind kind = kind_of(&task->attributes);
	if (task->request.ids.uid == kind.uid)
		*place_of_kind(task, kind) = kind;
	finish_description(task, (struct slice){ 0 });
}

static void ask_access(struct task *task)
{
	put_file(task);
	buf_put_u32(&task->args, ACCESS3_READ);
	task_call(task, NFSPROC3_ACCESS, task->request.ids, access_told);
}

static void describe_further(struct task *task)
{
	task->request.ids = task->result.stat.ids;
	if (task->attributes.type == NF3LNK)
		read_link(task);
	else if (may_be_unreadable(task, &task->attributes))
		ask_access(task);
	else
		finish_description(task, (struct slice){ 0 });
}

static void look_up(struct task *task);

static void looked_up(struct task *task, nfsstat3 status, struct slice results)
{
	struct reader in = after_status(results);
	post_op_attr attributes;
	if (try_as_root(task, is_denial(status), look_up) || !check(task, status))
		return;
	struct slice handle = codec_read_opaque(&in, SOURCE_MAX_HANDLE_BYTES);
	if (!check_parsed(task, !in.failed && handle.len > 0 &&
					XDR_TAKE(&in.rest, post_op_attr, &attributes)))
		return;
	task->request.locator.len = (uint32_t)handle.len;
	memcpy(task->request.locator.bytes, handle.data, handle.len);
	note_or_stat_then(task, &attributes, describe_further);
}

static void look_up(struct task *task)
{
	put_file(task);
	codec_put_opaque(&task->args, task->request.data);
	task_call(task, NFSPROC3_LOOKUP, task->request.ids, looked_up);
}

static void begin_describe(struct task *task)
{
	if (task->request.locator.len) {
		look_up(task);
		return;
	}
	task->request.locator = task->server->link.root;
	stat_then(task, describe_further);
}

static bool take_entry(struct task *task, struct reader *in, uint64_t *cookie)
{
	post_op_attr given;
	(void)read_u64(in); /* The file's number. */
	struct slice name = codec_read_opaque(in, SOURCE_MAX_NAME_BYTES);
	*cookie = read_u64(in);
	if (in->failed || *cookie == 0 || !XDR_TAKE(&in->rest, post_op_attr, &given))
		return false;
	const fattr3 *attributes = &given.post_op_attr_u.attributes;
	struct source_entry entry =
		entry_of(attributes, read_u32(in) ? codec_read_opaque(in, SOURCE_MAX_HANDLE_BYTES)
						  : (struct slice){ 0 });
	entry.name = name;
	entry.cookie = *cookie;
	entry.complete &= attributes->type != NF3LNK && !may_be_unreadable(task, attributes);
	if (!slice_equal(name, slice_of_text(".")) && !slice_equal(name, slice_of_text("..")))
		source_entry_put(&task->data, &entry);
	return !in->failed;
}

static bool take_page(struct task *task, struct reader *in)
{
	post_op_attr directory;
	uint64_t cookie = 0;
	if (in->rest.len > 2 * PAGE_BYTES || !XDR_TAKE(&in->rest, post_op_attr, &directory))
		return false;
	task->result.verifier = read_u64(in);
	while (read_u32(in))
		if (!take_entry(task, in, &cookie))
			return false;
	bool eof = read_u32(in);
	task->result.data = buf_slice(&task->data);
	task->result.next_cookie = eof ? 0 : cookie;
	return !in->failed && (eof || (cookie != 0 && cookie != task->request.offset));
}

static void browse(struct task *task);

static void browsed(struct task *task, nfsstat3 status, struct slice results)
{
	struct reader in = after_status(results);
	if (!try_as_root(task, is_denial(status), browse) && check(task, status) &&
	    check_parsed(task, take_page(task, &in)))
		task_succeed(task);
}

static void browse(struct task *task)
{
	const struct engine_locator *root = &task->server->link.root;
	const struct engine_request *request = &task->request;
	/* A new import: the export's options may have changed since the last. */
	if (!request->offset && slice_equal(slice_of(root->bytes, root->len),
					    slice_of(request->locator.bytes, request->locator.len)))
		memset(task->server->readable, 0, sizeof(task->server->readable));
	put_file(task);
	buf_put_u64(&task->args, request->offset);
	buf_put_u64(&task->args, request->offset ? request->verifier : 0);
	buf_put_u32(&task->args, PAGE_BYTES); /* Of names, and in all. */
	buf_put_u32(&task->args, PAGE_BYTES);
	task_call(task, NFSPROC3_READDIRPLUS, request->ids, browsed);
}

static void root_answered(struct task *task, nfsstat3 status, struct slice results UNUSED)
{
	if (is_denial(status) ? !check(task, status) : !check_status(task, EXPORT_AS_ROOT, status))
		return;
	task_succeed_probe(task);
}

void source_task_begin(struct task *task)
{
	switch (task->request.op) {
	case ENGINE_PROBE:
		put_root(task);
		task_call(task, NFSPROC3_GETATTR, AS_ROOT, root_answered);
		break;
	case ENGINE_BROWSE:
		browse(task);
		break;
	case ENGINE_DESCRIBE:
		begin_describe(task);
		break;
	case ENGINE_STAT:
	case ENGINE_FENCE:
	case ENGINE_READ:
		begin_file(task);
		break;
	default:
		task_fail(task, PT_ERR_READ_ONLY, "it is the source of an import");
	}
}
