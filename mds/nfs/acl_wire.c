#include "mds/nfs/acl_wire.h"

#include "mds/core/format.h"
#include "mds/nfs/attributes.h"

enum { TYPE_ALLOW, TYPE_DENY };
enum { FLAG_IDENTIFIER_GROUP = 0x40, FLAG_INHERITED = 0x80 };

static const char *const special_names[] = {
	[WHO_OWNER] = "OWNER@", [WHO_OWNING_GROUP] = "GROUP@", [WHO_EVERYONE] = "EVERYONE@"
};

void acl_wire_put(struct buf *out, const struct inode *inode)
{
	struct acl acl;
	acl_get(inode, &acl);
	buf_put_u32(out, acl.count);
	for (const struct ace *ace = acl.entries; ace < acl.entries + acl.count; ace++) {
		buf_put_u32(out, ace->denies ? TYPE_DENY : TYPE_ALLOW);
		buf_put_u32(out, ace->flags | (ace->who == WHO_GROUP ? FLAG_IDENTIFIER_GROUP : 0));
		buf_put_u32(out, ace->rights);
		if (ace->who < ARRAY_LEN(special_names))
			codec_put_opaque(out, slice_of_text(special_names[ace->who]));
		else
			owner_put(out, ace->id);
	}
}

static nfs_status read_entry(struct reader *in, struct ace *ace)
{
	uint32_t type = read_u32(in), flags = read_u32(in), rights = read_u32(in);
	struct slice who = codec_read_opaque(in, NFS4_OPAQUE_LIMIT);
	if (in->failed)
		return NFS_STATUS(NFS4ERR_BADXDR);
	/* The inherited flag has a meaning only in the `dacl` attribute. */
	if (type > TYPE_DENY || (rights & ~ACE_KNOWN_RIGHTS) ||
	    (flags & ~(ACE_KNOWN_FLAGS | FLAG_IDENTIFIER_GROUP | FLAG_INHERITED)) ||
	    ((flags & ACE_INHERIT_ONLY) && !(flags & ACE_INHERITABLE)))
		return NFS_STATUS(NFS4ERR_ATTRNOTSUPP);
	*ace = (struct ace){ .denies = type == TYPE_DENY,
			     .flags = flags & ACE_KNOWN_FLAGS,
			     .rights = rights };
	for (; ace->who < ARRAY_LEN(special_names); ace->who++)
		if (slice_equal(who, slice_of_text(special_names[ace->who])))
			return NFS_OK;
	ace->who = flags & FLAG_IDENTIFIER_GROUP ? WHO_GROUP : WHO_USER;
	return owner_parse(who, &ace->id);
}

nfs_status acl_wire_read(struct task *task, struct reader *in, struct slice *packed)
{
	struct acl acl;
	acl.count = read_u32(in);
	if (acl.count > ACL_MAX_GIVEN)
		return NFS_STATUS(NFS4ERR_NOSPC);
	for (size_t i = 0; i < acl.count; i++)
		CHECK(read_entry(in, &acl.entries[i]));
	if (!format_allows(task->core, FORMAT_GUARDS) && !acl_is_plain(&acl))
		return NFS_STATUS(NFS4ERR_ATTRNOTSUPP);
	*packed = acl_pack(task, &acl);
	return NFS_OK;
}
