#include "mds/fs/handle.h"

#define HANDLE_FORMAT 1

enum handle_kind { HANDLE_ROOT, HANDLE_INODE, HANDLE_RELAY };

static enum handle_kind kind_of(struct file_id file, uint64_t anchor)
{
	if (!file.volume)
		return HANDLE_ROOT;
	return handle_is_relay(file, anchor) ? HANDLE_RELAY : HANDLE_INODE;
}

struct handle handle_encode(struct file_id file, uint64_t anchor)
{
	struct handle handle = { { HANDLE_FORMAT, kind_of(file, anchor) } };
	store_u64(handle.bytes + 2, file.volume);
	store_u64(handle.bytes + 10, anchor);
	store_u64(handle.bytes + 18, file.inode);
	return handle;
}

bool handle_decode(struct slice bytes, struct file_id *file, uint64_t *anchor)
{
	if (bytes.len != HANDLE_BYTES)
		return false;
	*file = (struct file_id){ load_u64(bytes.data + 2), load_u64(bytes.data + 18) };
	*anchor = file->volume ? load_u64(bytes.data + 10) : 0;
	if (file->volume == 0)
		*file = ROOT_FILE_ID;
	struct handle canonical = handle_encode(*file, *anchor);
	return memcmp(canonical.bytes, bytes.data, HANDLE_BYTES) == 0;
}
