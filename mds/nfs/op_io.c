/* File data: for holes, for clients without layouts, and the operations of 4.2 on ranges. */
#include "mds/fs/handle.h"
#include "mds/nfs/compound.h"
#include "mds/ops/clone.h"
#include "mds/ops/sparse.h"

/* Every write is durable before its reply, so the verifier never has to change. */
static void put_verifier(struct compound *c)
{
	buf_put_u64(&c->reply, core_cluster(c->task->core)->incarnation);
}

nfs_status op_read(struct compound *c, const READ4args *args)
{
	struct read_result result;
	CHECK(object_need_file(c->object));
	CHECK(stateid_check_io(c, &args->stateid, false));
	CHECK_ERR(file_read(&c->request, &c->object->inode, args->offset, args->count, &result));
	size_t length = result.data.len + result.zeros;
	size_t filler = result.zeros + (4 - length % 4) % 4;
	buf_put_u32(&c->reply, result.at_end);
	buf_put_u32(&c->reply, length);
	buf_put(&c->reply, result.data.data, result.data.len);
	memset(buf_reserve(&c->reply, filler), 0, filler);
	c->reply.len += filler;
	compound_count(c, (struct traffic){ .bytes_read = length });
	meter_detour(c, (struct detour_figures){ .bytes = result.data.len });
	return NFS_OK;
}

static nfs_status write_data(struct compound *c, const WRITE4args *args, size_t *written)
{
	struct object *object = c->object;
	struct slice data = XDR_SLICE(data, args->data);
	if (!handle_is_relay(c->current.file, c->current.anchor)) {
		CHECK(stateid_check_io(c, &args->stateid, true));
		return nfs_status_from(file_write(&c->request, &object->cred, &object->inode,
						  args->offset, data, written));
	}
	if (object->read_only)
		return NFS_STATUS(NFS4ERR_ROFS);
	struct relay_pass pass = { c->current.anchor, &c->cred };
	return nfs_status_from(
		file_relay_write(&c->request, &pass, &object->inode, args->offset, data, written));
}

nfs_status op_write(struct compound *c, const WRITE4args *args)
{
	size_t written = 0;
	CHECK(object_need_file(c->object));
	CHECK(write_data(c, args, &written));
	compound_count(c, (struct traffic){ .bytes_written = written });
	if (!handle_is_relay(c->current.file, c->current.anchor))
		meter_detour(c, (struct detour_figures){ .bytes = written });
	buf_put_u32(&c->reply, written);
	buf_put_u32(&c->reply, FILE_SYNC4);
	put_verifier(c);
	return NFS_OK;
}

nfs_status op_commit(struct compound *c, const COMMIT4args *args)
{
	CHECK(object_need_file(c->object));
	if (args->count > UINT64_MAX - args->offset)
		return NFS_STATUS(NFS4ERR_INVAL);
	put_verifier(c);
	return NFS_OK;
}

nfs_status op_seek(struct compound *c, const SEEK4args *args)
{
	uint64_t offset = args->sa_offset;
	CHECK(object_need_file(c->object));
	CHECK(stateid_check_io(c, &args->sa_stateid, false));
	if (args->sa_what != NFS4_CONTENT_DATA && args->sa_what != NFS4_CONTENT_HOLE)
		return NFS_STATUS(NFS4ERR_UNION_NOTSUPP);
	pt_err err = file_seek(&c->request, &c->object->inode, args->sa_what == NFS4_CONTENT_DATA,
			       &offset);
	CHECK(err == PT_ERR_NOT_FOUND ? NFS_STATUS(NFS4ERR_NXIO) : nfs_status_from(err));
	buf_put_u32(&c->reply, offset == c->object->inode.size);
	buf_put_u64(&c->reply, offset);
	return NFS_OK;
}

static nfs_status check_range(struct compound *c, const stateid4 *stateid, uint64_t offset,
			      uint64_t length, struct range *range)
{
	CHECK(object_need_file(c->object));
	CHECK(stateid_check_io(c, stateid, true));
	return NFS_STATUS(range_from_length(offset, length, range) ? NFS4_OK : NFS4ERR_INVAL);
}

nfs_status op_allocate(struct compound *c, const ALLOCATE4args *args)
{
	struct range range;
	CHECK(check_range(c, &args->aa_stateid, args->aa_offset, args->aa_length, &range));
	return nfs_status_from(
		file_allocate(&c->request, &c->object->cred, &c->object->inode, range.end));
}

nfs_status op_deallocate(struct compound *c, const DEALLOCATE4args *args)
{
	struct range range;
	uint64_t done = c->request.punch.done;
	CHECK(check_range(c, &args->da_stateid, args->da_offset, args->da_length, &range));
	pt_err err = file_punch(&c->request, &c->object->cred, &c->object->inode, range);
	if (c->request.punch.done != done)
		c->deadline_ms = 0; /* It may take long, as long as it gets on. */
	return nfs_status_from(err);
}

/* Stateids are checked against the current filehandle, so the saved one takes its place. */
static nfs_status check_clone_source(struct compound *c, const stateid4 *stateid,
				     struct object *source)
{
	struct position current = c->current;
	struct object *target = c->object;
	CHECK(object_resolve(c, &c->saved, source));
	CHECK(object_need_file(source));
	c->current = c->saved;
	c->object = source;
	nfs_status status = stateid_check_io(c, stateid, false);
	c->current = current;
	c->object = target;
	return status;
}

nfs_status op_clone(struct compound *c, const CLONE4args *args)
{
	struct object source;
	struct range range;
	uint64_t done = c->request.clone.done;
	CHECK(check_clone_source(c, &args->cl_src_stateid, &source));
	CHECK(check_range(c, &args->cl_dst_stateid, args->cl_dst_offset,
			  args->cl_count ? args->cl_count : UINT64_MAX, &range));
	if (source.volume.id != c->object->volume.id)
		return NFS_STATUS(NFS4ERR_XDEV);
	if (args->cl_src_offset != args->cl_dst_offset || args->cl_count == UINT64_MAX)
		return NFS_STATUS(NFS4ERR_INVAL);
	pt_err err =
		file_clone(&c->request, &c->object->cred, &source.inode, &c->object->inode, range);
	if (c->request.clone.done != done)
		c->deadline_ms = 0;
	return nfs_status_from(err);
}
