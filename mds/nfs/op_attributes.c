/* ACCESS, GETATTR, SETATTR, VERIFY and NVERIFY. */
#include "mds/nfs/attributes.h"

static uint32_t directory_changes(const struct rpc_cred *cred, const struct inode *directory)
{
	bool adds = access_check_adding(cred, directory, INODE_FILE) == PT_OK ||
		    access_check_adding(cred, directory, INODE_DIRECTORY) == PT_OK;
	return (adds ? ACCESS4_MODIFY | ACCESS4_EXTEND : 0) |
	       (access_check_removal(cred, directory, NULL) == PT_OK ? ACCESS4_DELETE : 0);
}

nfs_status op_access(struct compound *c, const ACCESS4args *args)
{
	const struct object *object = c->object;
	unsigned may = access_granted(&object->cred, &object->inode);
	bool directory = object->inode.type == INODE_DIRECTORY;
	uint32_t changing = ACCESS4_MODIFY | ACCESS4_EXTEND | (directory ? ACCESS4_DELETE : 0);
	uint32_t entering = directory ? ACCESS4_LOOKUP : ACCESS4_EXECUTE;
	uint32_t reading =
		ACCESS4_READ | (c->minor_version >= 2 ? ACCESS4_XAREAD | ACCESS4_XALIST : 0);
	uint32_t tagging = c->minor_version >= 2 ? ACCESS4_XAWRITE : 0;
	uint32_t supported = args->access & (reading | tagging | changing | entering);
	uint32_t granted = (may & MAY_READ ? reading : 0) | (may & MAY_EXECUTE ? entering : 0);
	if ((may & MAY_WRITE) && !object->read_only)
		granted |= tagging | (directory ? 0 : changing);
	if (directory && (may & MAY_EXECUTE) && !object->read_only)
		granted |= directory_changes(&object->cred, &object->inode);
	buf_put_u32(&c->reply, supported);
	buf_put_u32(&c->reply, supported & granted);
	return NFS_OK;
}

nfs_status op_getattr(struct compound *c, const GETATTR4args *args)
{
	struct attribute_set wanted;
	CHECK(attributes_wanted(c, &args->attr_request, &wanted));
	return attributes_put(c, &c->reply, &c->object->inode, wanted);
}

nfs_status op_setattr(struct compound *c, const SETATTR4args *args)
{
	struct object *object = c->object;
	struct attribute_change change;
	struct attribute_set given;
	CHECK(attributes_decode_change(c, &args->obj_attributes, &change, &given));
	if (change.has_umask) /* It is for creating. */
		return NFS_STATUS(NFS4ERR_INVAL);
	if (change.has_size && object->inode.type == INODE_FILE)
		CHECK(stateid_check_io(c, &args->stateid, true));
	if (args->obj_attributes.attr_vals.attrlist4_len)
		CHECK_ERR(file_set_attributes(&c->request, &object->cred, &object->inode, &change));
	attribute_set_put(&c->reply, given);
	return NFS_OK;
}

static nfs_status compare(struct compound *c, const fattr4 *attributes, bool *same)
{
	struct attribute_set set;
	CHECK(attributes_all_known(c, &attributes->attrmask, &set));
	CHECK(attributes_wanted(c, &attributes->attrmask, &set));
	if (attribute_set_has(set, FATTR4_RDATTR_ERROR))
		return NFS_STATUS(NFS4ERR_INVAL);
	struct buf ours = { 0 }, theirs = { 0 };
	nfs_status status = attributes_put(c, &ours, &c->object->inode, set);
	attribute_set_put(&theirs, set);
	codec_put_opaque(&theirs, XDR_SLICE(attrlist4, attributes->attr_vals));
	*same = slice_equal(buf_slice(&ours), buf_slice(&theirs));
	buf_free(&ours);
	buf_free(&theirs);
	return status;
}

nfs_status op_verify(struct compound *c, const VERIFY4args *args)
{
	bool same;
	CHECK(compare(c, &args->obj_attributes, &same));
	return NFS_STATUS(same ? NFS4_OK : NFS4ERR_NOT_SAME);
}

nfs_status op_nverify(struct compound *c, const NVERIFY4args *args)
{
	bool same;
	CHECK(compare(c, &args->obj_attributes, &same));
	return NFS_STATUS(same ? NFS4ERR_SAME : NFS4_OK);
}
