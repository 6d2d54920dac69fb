#include "client/attrs.h"

#include <inttypes.h>

#define BIT(attribute) ((uint64_t)1 << FATTR4_##attribute)
#define NOBODY 65534

/* What Linux asks for to fill an inode. */
#define INODE_ATTRS                                                                                \
	(BIT(TYPE) | BIT(CHANGE) | BIT(SIZE) | BIT(FSID) | BIT(FILEID) | BIT(MODE) |               \
	 BIT(NUMLINKS) | BIT(OWNER) | BIT(OWNER_GROUP) | BIT(RAWDEV) | BIT(SPACE_USED) |           \
	 BIT(TIME_ACCESS) | BIT(TIME_METADATA) | BIT(TIME_MODIFY) | BIT(MOUNTED_ON_FILEID))

static void put_bitmap(struct buf *out, uint64_t mask)
{
	buf_put_u32(out, 2);
	buf_put_u32(out, (uint32_t)mask);
	buf_put_u32(out, (uint32_t)(mask >> 32));
}

static uint64_t read_bitmap(struct reader *in)
{
	uint64_t mask = 0;
	uint32_t words = read_u32(in);
	for (uint32_t i = 0; i < words && !in->failed; i++) {
		uint64_t word = read_u32(in);
		if (i < 2)
			mask |= word << (32 * i);
		else if (word)
			in->failed = true;
	}
	return mask;
}

void attrs_put_request(struct buf *out, bool with_handle)
{
	put_bitmap(out, INODE_ATTRS | (with_handle ? BIT(FILEHANDLE) : 0));
}

static uint32_t read_id(struct reader *in)
{
	struct slice text = codec_read_opaque(in, NFS4_MAX_NAME_BYTES);
	uint64_t id = 0;
	for (size_t i = 0; i < text.len; i++) {
		unsigned digit = (unsigned)text.data[i] - '0';
		id = id * 10 + digit;
		if (digit > 9 || id > UINT32_MAX)
			return NOBODY;
	}
	return text.len ? (uint32_t)id : NOBODY;
}

static nfstime4 read_time(struct reader *in)
{
	int64_t seconds = (int64_t)read_u64(in);
	return (nfstime4){ seconds, read_u32(in) };
}

static void read_attribute(struct reader *in, int number, struct client_attrs *attrs,
			   struct client_handle *handle)
{
	switch (number) {
	case FATTR4_TYPE:
		attrs->type = (nfs_ftype4)read_u32(in);
		break;
	case FATTR4_CHANGE:
		attrs->change = read_u64(in);
		break;
	case FATTR4_SIZE:
		attrs->size = read_u64(in);
		break;
	case FATTR4_FSID:
		attrs->fsid.major = read_u64(in);
		attrs->fsid.minor = read_u64(in);
		break;
	case FATTR4_FILEHANDLE: {
		struct slice bytes = codec_read_opaque(in, NFS4_FHSIZE);
		*handle = client_handle_of(&(nfs_fh4){ (u_int)bytes.len, (char *)bytes.data });
		break;
	}
	case FATTR4_FILEID:
		attrs->fileid = read_u64(in);
		break;
	case FATTR4_MODE:
		attrs->mode = read_u32(in);
		break;
	case FATTR4_NUMLINKS:
		attrs->links = read_u32(in);
		break;
	case FATTR4_OWNER:
		attrs->uid = read_id(in);
		break;
	case FATTR4_OWNER_GROUP:
		attrs->gid = read_id(in);
		break;
	case FATTR4_SPACE_USED:
		attrs->used_bytes = read_u64(in);
		break;
	case FATTR4_TIME_ACCESS:
		attrs->atime = read_time(in);
		break;
	case FATTR4_TIME_METADATA:
		attrs->ctime = read_time(in);
		break;
	case FATTR4_TIME_MODIFY:
		attrs->mtime = read_time(in);
		break;
	case FATTR4_RAWDEV:
	case FATTR4_MOUNTED_ON_FILEID:
		read_u64(in);
		break;
	default:
		in->failed = true;
	}
}

bool attrs_read(struct reader *in, struct client_attrs *attrs, struct client_handle *handle)
{
	*attrs = (struct client_attrs){ 0 };
	uint64_t mask = read_bitmap(in);
	struct reader values = reader_of(codec_read_opaque(in, NFS4_MAX_ATTR_BYTES));
	for (; mask; mask &= mask - 1)
		read_attribute(&values, __builtin_ctzll(mask), attrs, handle);
	return !in->failed && reader_done(&values);
}

static void put_id(struct buf *out, uint32_t id)
{
	char text[16];
	text_format(text, sizeof(text), "%" PRIu32, id);
	codec_put_opaque(out, slice_of_text(text));
}

void attrs_put_new(struct buf *out, const struct client_new_attrs *attrs)
{
	put_bitmap(out, (attrs->set_size ? BIT(SIZE) : 0) | (attrs->set_mode ? BIT(MODE) : 0) |
				(attrs->set_uid ? BIT(OWNER) : 0) |
				(attrs->set_gid ? BIT(OWNER_GROUP) : 0) |
				(attrs->set_mtime ? BIT(TIME_MODIFY_SET) : 0));
	size_t length_at = out->len;
	buf_put_u32(out, 0);
	if (attrs->set_size)
		buf_put_u64(out, attrs->size);
	if (attrs->set_mode)
		buf_put_u32(out, attrs->mode);
	if (attrs->set_uid)
		put_id(out, attrs->uid);
	if (attrs->set_gid)
		put_id(out, attrs->gid);
	if (attrs->set_mtime) {
		buf_put_u32(out, SET_TO_CLIENT_TIME4);
		XDR_PUT(out, nfstime4, &attrs->mtime);
	}
	store_u32(out->data + length_at, (uint32_t)(out->len - length_at - 4));
}

void compound_getattr(struct compound *compound)
{
	attrs_put_request(compound_op(compound, OP_GETATTR), false);
}

void compound_getattr_for_cache(struct compound *compound)
{
	put_bitmap(compound_op(compound, OP_GETATTR),
		   BIT(CHANGE) | BIT(SIZE) | BIT(TIME_METADATA) | BIT(TIME_MODIFY));
}

bool reply_take_attrs(struct compound_reply *reply, struct client_attrs *attrs)
{
	struct client_handle unasked;
	return reply_next(reply, OP_GETATTR) &&
	       reply_check(reply, attrs_read(&reply->in, attrs, &unasked));
}
