#include "dataplane/source.h"

void source_entry_put(struct buf *out, const struct source_entry *entry)
{
	buf_put_sized(out, entry->name);
	buf_put_u64(out, entry->cookie);
	buf_put_u8(out, entry->complete);
	if (!entry->complete)
		return;
	const uint32_t words[] = { entry->type,	      entry->mode,	   entry->links,
				   entry->owner.uid,  entry->owner.gid,	   entry->reader.uid,
				   entry->reader.gid, entry->device_major, entry->device_minor };
	for (size_t i = 0; i < ARRAY_LEN(words); i++)
		buf_put_u32(out, words[i]);
	buf_put_u64(out, entry->size);
	buf_put_u64(out, entry->fsid);
	buf_put_u64(out, entry->fileid);
	buf_put_u64(out, (uint64_t)entry->atime_ns);
	buf_put_u64(out, (uint64_t)entry->mtime_ns);
	buf_put_u64(out, (uint64_t)entry->ctime_ns);
	buf_put_sized(out, entry->handle);
	buf_put_sized(out, entry->target);
}

static void read_details(struct reader *in, struct source_entry *entry)
{
	uint32_t *const words[] = {
		&entry->type,	    &entry->mode,	  &entry->links,
		&entry->owner.uid,  &entry->owner.gid,	  &entry->reader.uid,
		&entry->reader.gid, &entry->device_major, &entry->device_minor
	};
	for (size_t i = 0; i < ARRAY_LEN(words); i++)
		*words[i] = read_u32(in);
	entry->size = read_u64(in);
	entry->fsid = read_u64(in);
	entry->fileid = read_u64(in);
	entry->atime_ns = (int64_t)read_u64(in);
	entry->mtime_ns = (int64_t)read_u64(in);
	entry->ctime_ns = (int64_t)read_u64(in);
	entry->handle = read_sized(in, SOURCE_MAX_HANDLE_BYTES);
	entry->target = read_sized(in, SOURCE_MAX_TARGET_BYTES);
	INVARIANT(entry->type >= SOURCE_FILE && entry->type <= SOURCE_LAST_TYPE &&
		  entry->handle.len);
}

bool source_entry_next(struct reader *in, struct source_entry *entry)
{
	if (!in->rest.len)
		return false;
	*entry = (struct source_entry){ .name = read_sized(in, SOURCE_MAX_NAME_BYTES) };
	entry->cookie = read_u64(in);
	entry->complete = read_u8(in);
	if (entry->complete)
		read_details(in, entry);
	INVARIANT(!in->failed);
	return true;
}

#define TRAILER_BYTES 32

_Static_assert(SOURCE_MAX_HANDLE_BYTES + TRAILER_BYTES <= ENGINE_MAX_LOCATOR_BYTES,
	       "a locator has room for a handle and its version");

struct engine_locator source_locator(const struct source_entry *entry, uint64_t length)
{
	INVARIANT(entry->handle.len <= SOURCE_MAX_HANDLE_BYTES && length <= entry->size);
	struct engine_locator locator = { .len = (uint32_t)entry->handle.len + TRAILER_BYTES };
	uint8_t *trailer = locator.bytes + entry->handle.len;
	memcpy(locator.bytes, entry->handle.data, entry->handle.len);
	store_u32(trailer, entry->reader.uid);
	store_u32(trailer + 4, entry->reader.gid);
	store_u64(trailer + 8, entry->size);
	store_u64(trailer + 16, (uint64_t)entry->mtime_ns);
	store_u64(trailer + 24, length);
	return locator;
}

bool source_file_of(const struct engine_locator *locator, struct source_file *file)
{
	if (locator->len <= TRAILER_BYTES || locator->len > SOURCE_MAX_HANDLE_BYTES + TRAILER_BYTES)
		return false;
	const uint8_t *trailer = locator->bytes + locator->len - TRAILER_BYTES;
	*file = (struct source_file){ .handle.len = locator->len - TRAILER_BYTES,
				      .reader = { load_u32(trailer), load_u32(trailer + 4) },
				      .size = load_u64(trailer + 8),
				      .mtime_ns = (int64_t)load_u64(trailer + 16),
				      .length = load_u64(trailer + 24) };
	memcpy(file->handle.bytes, locator->bytes, file->handle.len);
	return true;
}
