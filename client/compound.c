#include "client/compound.h"

struct client_handle client_handle_of(const nfs_fh4 *fh)
{
	struct client_handle handle = { .len = fh->nfs_fh4_len };
	if (handle.len)
		memcpy(handle.bytes, fh->nfs_fh4_val, handle.len);
	return handle;
}

static bool may_run_twice(nfs_opnum4 op)
{
	switch (op) {
	case OP_ACCESS:
	case OP_COMMIT:
	case OP_GETATTR:
	case OP_GETDEVICEINFO:
	case OP_GETDEVICELIST:
	case OP_GETFH:
	case OP_GETXATTR:
	case OP_LISTXATTRS:
	case OP_LOCKT:
	case OP_LOOKUP:
	case OP_LOOKUPP:
	case OP_NVERIFY:
	case OP_PUTFH:
	case OP_PUTPUBFH:
	case OP_PUTROOTFH:
	case OP_READ:
	case OP_READDIR:
	case OP_READLINK:
	case OP_RESTOREFH:
	case OP_SAVEFH:
	case OP_SECINFO:
	case OP_SECINFO_NO_NAME:
	case OP_SEEK:
	case OP_TEST_STATEID:
	case OP_VERIFY:
		return true;
	default:
		return false;
	}
}

struct buf *compound_op(struct compound *compound, nfs_opnum4 op)
{
	compound->op_count++;
	if (!compound->first_change && !may_run_twice(op))
		compound->first_change = compound->op_count;
	buf_put_u32(&compound->ops, op);
	return &compound->ops;
}

void compound_put_handle(struct compound *compound, const struct client_handle *handle)
{
	if (handle->len == 0)
		compound_op(compound, OP_PUTROOTFH);
	else
		codec_put_opaque(compound_op(compound, OP_PUTFH),
				 slice_of(handle->bytes, handle->len));
}

utf8string compound_text(const char *text)
{
	return (utf8string){ (u_int)strlen(text), (char *)text };
}

void reply_parse(struct compound_reply *reply, pt_err err, struct slice results)
{
	*reply = (struct compound_reply){ .err = err,
					  .status = NFS4ERR_IO,
					  .in = reader_of(results) };
	if (err)
		return;
	reply->status = (nfsstat4)read_u32(&reply->in);
	codec_read_opaque(&reply->in, NFS4_MAX_NAME_BYTES); /* The tag. */
	reply->results_left = read_u32(&reply->in);
	reply->err = client_error_of(reply->status);
	reply_check(reply, !reply->in.failed);
}

bool reply_check(struct compound_reply *reply, bool well_formed)
{
	if (!well_formed) {
		reply->err = PT_ERR_PROTOCOL;
		reply->status = NFS4ERR_IO;
		reply->results_left = 0;
	}
	return well_formed;
}

bool reply_next(struct compound_reply *reply, nfs_opnum4 op)
{
	if (reply->results_left == 0)
		return reply->err ? false : reply_check(reply, false);
	reply->results_left--;
	uint32_t found = read_u32(&reply->in);
	uint32_t status = read_u32(&reply->in);
	bool expected = status == NFS4_OK ? found == op : status == reply->status;
	return reply_check(reply, !reply->in.failed && expected) && status == NFS4_OK;
}

bool reply_next_handle(struct compound_reply *reply)
{
	struct reader ahead = reply->in;
	return reply_next(reply, read_u32(&ahead) == OP_PUTROOTFH ? OP_PUTROOTFH : OP_PUTFH);
}

bool reply_take_handle(struct compound_reply *reply, struct client_handle *handle)
{
	if (!reply_next(reply, OP_GETFH))
		return false;
	struct slice bytes = codec_read_opaque(&reply->in, NFS4_FHSIZE);
	*handle = client_handle_of(&(nfs_fh4){ (u_int)bytes.len, (char *)bytes.data });
	return reply_check(reply, bytes.len > 0);
}

bool client_status_is_transient(nfsstat4 status)
{
	return status == NFS4ERR_DELAY || status == NFS4ERR_GRACE ||
	       status == NFS4ERR_RECALLCONFLICT || status == NFS4ERR_LAYOUTTRYLATER;
}

bool client_status_is_lost_state(nfsstat4 status)
{
	return status == NFS4ERR_BAD_STATEID || status == NFS4ERR_STALE_STATEID ||
	       status == NFS4ERR_EXPIRED || status == NFS4ERR_ADMIN_REVOKED ||
	       status == NFS4ERR_DELEG_REVOKED;
}

pt_err client_error_of(nfsstat4 status)
{
	static const struct {
		nfsstat4 status;
		pt_err err;
	} meanings[] = {
		{ NFS4_OK, PT_OK },
		{ NFS4ERR_PERM, PT_ERR_PERMISSION },
		{ NFS4ERR_NOENT, PT_ERR_NOT_FOUND },
		{ NFS4ERR_NOXATTR, PT_ERR_NOT_FOUND },
		{ NFS4ERR_ACCESS, PT_ERR_ACCESS },
		{ NFS4ERR_WRONGSEC, PT_ERR_ACCESS },
		{ NFS4ERR_OPENMODE, PT_ERR_ACCESS },
		{ NFS4ERR_EXIST, PT_ERR_EXISTS },
		{ NFS4ERR_XDEV, PT_ERR_CROSS_VOLUME },
		{ NFS4ERR_NOTDIR, PT_ERR_NOT_DIR },
		{ NFS4ERR_ISDIR, PT_ERR_IS_DIR },
		{ NFS4ERR_INVAL, PT_ERR_INVALID },
		{ NFS4ERR_BADNAME, PT_ERR_INVALID },
		{ NFS4ERR_BADCHAR, PT_ERR_INVALID },
		{ NFS4ERR_SYMLINK, PT_ERR_INVALID },
		{ NFS4ERR_WRONG_TYPE, PT_ERR_INVALID },
		{ NFS4ERR_FBIG, PT_ERR_TOO_BIG },
		{ NFS4ERR_XATTR2BIG, PT_ERR_TOO_BIG },
		{ NFS4ERR_NOSPC, PT_ERR_NO_SPACE },
		{ NFS4ERR_DQUOT, PT_ERR_QUOTA },
		{ NFS4ERR_ROFS, PT_ERR_READ_ONLY },
		{ NFS4ERR_MLINK, PT_ERR_TOO_MANY_LINKS },
		{ NFS4ERR_NAMETOOLONG, PT_ERR_NAME_TOO_LONG },
		{ NFS4ERR_NOTEMPTY, PT_ERR_NOT_EMPTY },
		{ NFS4ERR_STALE, PT_ERR_STALE },
		{ NFS4ERR_BADHANDLE, PT_ERR_STALE },
		{ NFS4ERR_NOTSUPP, PT_ERR_UNSUPPORTED },
		{ NFS4ERR_OP_ILLEGAL, PT_ERR_UNSUPPORTED },
		{ NFS4ERR_ATTRNOTSUPP, PT_ERR_UNSUPPORTED },
		{ NFS4ERR_MINOR_VERS_MISMATCH, PT_ERR_UNSUPPORTED },
		{ NFS4ERR_DENIED, PT_ERR_CONFLICT },
		{ NFS4ERR_LOCKED, PT_ERR_CONFLICT },
		{ NFS4ERR_SHARE_DENIED, PT_ERR_CONFLICT },
		{ NFS4ERR_FILE_OPEN, PT_ERR_IN_USE },
		{ NFS4ERR_LOCKS_HELD, PT_ERR_IN_USE },
	};
	for (size_t i = 0; i < ARRAY_LEN(meanings); i++)
		if (meanings[i].status == status)
			return meanings[i].err;
	return client_status_is_transient(status) ? PT_ERR_BUSY : PT_ERR_IO;
}
