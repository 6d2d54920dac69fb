#include "mds/ops/replication_stream.h"

#include "mds/core/row.h"
#include "mds/fs/acl.h"
#include "mds/fs/namespace.h"
#include "mds/fs/xattr.h"
#include "mds/ops/admin.h"

#define MAX_XATTRS_BYTES                                                                           \
	(XATTR_MAX_TOTAL_BYTES + (uint64_t)XATTR_MAX_COUNT * (XATTR_MAX_NAME_BYTES + 8))

static uint64_t read_inode_number(struct reader *in)
{
	uint64_t number = row_read_count(in, STREAM_MAX_INODE);
	in->failed |= number <= LAST_RESERVED_INODE;
	return number;
}

static uint64_t read_segment_bytes(struct reader *in)
{
	uint64_t bytes = row_read_count(in, SEGMENT_MAX_BYTES / MIB) * MIB;
	in->failed |= bytes == 0;
	return bytes;
}

void message_encode(struct buf *out, const struct stream_message *message)
{
	buf_put_u8(out, STREAM_VERSION);
	buf_put_varint(out, message->kind);
	buf_put_u64(out, message->lineage);
	buf_put_u64(out, message->sender);
	buf_put_varint(out, message->root);
	buf_put_varint(out, message->segment_bytes / MIB);
	buf_put_varint(out, message->every_ms);
	buf_put_varint(out, message->keep);
	buf_put_u64(out, message->base);
	buf_put_u64(out, message->stamp);
	if (message->kind < MESSAGE_RECORDS)
		return;
	buf_put_u64(out, (uint64_t)message->taken_ns);
	buf_put_sized(out, slice_of_text(message->name));
	buf_put_u64(out, message->turn);
	position_encode(out, &message->position);
}

pt_err message_decode(struct slice bytes, struct stream_message *message, struct error *error)
{
	struct reader in = reader_of(bytes);
	unsigned version = read_u8(&in);
	if (!in.failed && version != STREAM_VERSION)
		return error_set(error, PT_ERR_UNSUPPORTED,
				 "the replica reads version %d of the stream, and was sent %u: "
				 "upgrade the older site",
				 STREAM_VERSION, version);
	*message = (struct stream_message){ .kind = row_read_count(&in, MESSAGE_FINISH) };
	message->lineage = read_u64(&in);
	message->sender = read_u64(&in);
	message->root = read_inode_number(&in);
	message->segment_bytes = read_segment_bytes(&in);
	message->every_ms = row_read_count(&in, ADMIN_MAX_PERIOD_MS);
	message->keep = row_read_count(&in, REPLICATION_MAX_KEEP);
	message->base = read_u64(&in);
	message->stamp = read_u64(&in);
	in.failed |= message->keep == 0;
	if (message->kind >= MESSAGE_RECORDS) {
		message->taken_ns = (int64_t)read_u64(&in);
		read_text(&in, message->name, sizeof(message->name));
		message->turn = read_u64(&in);
		message->position = position_decode(&in);
		in.failed |= !message->stamp || message->taken_ns < 0 ||
			     admin_check_name("snapshot", message->name, SNAPSHOT_NAME_SIZE, NULL);
	}
	if (message->kind == MESSAGE_RECORDS)
		message->records = read_bytes(&in, in.rest.len);
	return reader_done(&in) ? PT_OK
				: error_set(error, PT_ERR_INVALID, "the message is malformed");
}

void standing_encode(struct buf *out, const struct standing *standing)
{
	buf_put_u8(out, STREAM_VERSION);
	buf_put_varint(out, standing->role);
	buf_put_u64(out, standing->common);
	buf_put_u64(out, standing->arriving);
	buf_put_u64(out, standing->turn);
	position_encode(out, &standing->position);
	buf_put_u8(out, standing->rewind);
}

bool standing_decode(struct slice bytes, struct standing *standing)
{
	struct reader in = reader_of(bytes);
	bool is_ours = read_u8(&in) == STREAM_VERSION;
	standing->role = row_read_count(&in, REPLICATION_PROMOTED);
	standing->common = read_u64(&in);
	standing->arriving = read_u64(&in);
	standing->turn = read_u64(&in);
	standing->position = position_decode(&in);
	standing->rewind = read_u8(&in);
	return is_ours && standing->role >= REPLICATION_SOURCE && reader_done(&in);
}

static bool is_device(const struct inode *inode)
{
	return inode->type == INODE_BLOCK_DEVICE || inode->type == INODE_CHARACTER_DEVICE;
}

static void put_inode(struct buf *out, const struct inode *inode)
{
	buf_put_varint(out, inode->type);
	buf_put_varint(out, inode->mode);
	buf_put_varint(out, inode->uid);
	buf_put_varint(out, inode->gid);
	buf_put_u64(out, (uint64_t)inode->atime_ns);
	buf_put_u64(out, (uint64_t)inode->mtime_ns);
	buf_put_u64(out, (uint64_t)inode->ctime_ns);
	buf_put_u64(out, (uint64_t)inode->birth_ns);
	buf_put_sized(out, inode->acl);
	if (inode->type == INODE_DIRECTORY)
		buf_put_u8(out, inode->role == ROLE_HOLDER);
	else
		buf_put_varint(out, inode->size);
	if (inode->type == INODE_FILE) {
		buf_put_varint(out, inode->segment_bytes / MIB);
	} else if (inode->type == INODE_SYMLINK) {
		buf_put_sized(out, inode->target);
	} else if (is_device(inode)) {
		buf_put_u32(out, inode->device_major);
		buf_put_u32(out, inode->device_minor);
	}
}

static void read_inode(struct reader *in, struct inode *inode)
{
	inode->type = row_read_count(in, INODE_FIFO);
	inode->mode = row_read_count(in, MODE_ALL);
	inode->uid = row_read_count(in, UINT32_MAX);
	inode->gid = row_read_count(in, UINT32_MAX);
	inode->atime_ns = (int64_t)read_u64(in);
	inode->mtime_ns = (int64_t)read_u64(in);
	inode->ctime_ns = (int64_t)read_u64(in);
	inode->birth_ns = (int64_t)read_u64(in);
	inode->acl = read_sized(in, (size_t)ACL_MAX_ENTRIES * ACE_BYTES);
	in->failed |= inode->type < INODE_FILE || !acl_is_bounded(inode->acl);
	if (inode->type == INODE_DIRECTORY)
		inode->role = read_u8(in) ? ROLE_HOLDER : ROLE_PLAIN;
	else
		inode->size = row_read_count(in, FILE_MAX_BYTES);
	if (inode->type == INODE_FILE) {
		inode->segment_bytes = read_segment_bytes(in);
	} else if (inode->type == INODE_SYMLINK) {
		inode->target = read_sized(in, SYMLINK_MAX_BYTES);
	} else if (is_device(inode)) {
		inode->device_major = read_u32(in);
		inode->device_minor = read_u32(in);
	}
}

void stream_record_encode(struct buf *out, const struct record *record)
{
	buf_put_varint(out, record->kind);
	buf_put_varint(out, record->number);
	switch (record->kind) {
	case RECORD_INODE:
		put_inode(out, &record->inode);
		break;
	case RECORD_END_HOLDER:
		break;
	case RECORD_REMOVE_NAME:
	case RECORD_ADD_NAME:
		buf_put_varint(out, record->directory);
		buf_put_sized(out, record->bytes);
		break;
	case RECORD_XATTRS:
		buf_put_sized(out, record->bytes);
		break;
	case RECORD_HOLE:
		buf_put_varint(out, record->offset);
		break;
	case RECORD_PIECE:
		buf_put_varint(out, record->offset);
		buf_put_varint(out, record->length);
		buf_put_sized(out, record->bytes);
		break;
	}
}

bool stream_record_decode(struct reader *in, struct record *record)
{
	*record = (struct record){ .kind = row_read_count(in, RECORD_PIECE) };
	record->number = read_inode_number(in);
	switch (record->kind) {
	case RECORD_INODE:
		read_inode(in, &record->inode);
		break;
	case RECORD_END_HOLDER:
		break;
	case RECORD_REMOVE_NAME:
	case RECORD_ADD_NAME:
		record->directory = read_inode_number(in);
		record->bytes = read_sized(in, NAME_MAX_BYTES);
		in->failed |= name_check(record->bytes) != PT_OK ||
			      slice_equal(record->bytes, slice_of_text(SNAPSHOT_LIST_NAME));
		break;
	case RECORD_XATTRS:
		record->bytes = read_sized(in, MAX_XATTRS_BYTES);
		break;
	case RECORD_HOLE:
		record->offset = row_read_count(in, INT64_MAX);
		break;
	case RECORD_PIECE:
		record->offset = row_read_count(in, FILE_MAX_BYTES);
		record->length = row_read_count(in, STREAM_MAX_PIECE_BYTES);
		record->bytes = read_sized(in, record->length);
		in->failed |= record->length == 0;
		break;
	default:
		in->failed = true;
	}
	return !in->failed;
}
