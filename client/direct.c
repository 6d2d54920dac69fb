#include "client/direct.h"

#include "client/inode.h"

struct client_file *client_open_direct(struct client *client,
				       const struct client_direct_file *direct)
{
	struct mirror mirror = { .handle.len = (uint32_t)direct->handle.len,
				 .device = device_direct(client, &direct->address,
							 direct->max_read_bytes,
							 direct->max_write_bytes),
				 .uid = direct->uid,
				 .gid = direct->gid };
	INVARIANT(client_is_direct(client) && direct->handle.len <= sizeof(mirror.handle.bytes));
	memcpy(mirror.handle.bytes, direct->handle.data, direct->handle.len);

	struct segment *segment = mem_alloc(sizeof(*segment) + sizeof(mirror));
	*segment = (struct segment){
		.end = UINT64_MAX, .writable = true, .readable = true, .mirror_count = 1
	};
	segment->mirrors[0] = mirror;

	struct client_file *file = owned_new(client, sizeof(*file), NULL);
	*file = (struct client_file){ .client = client,
				      .inode = inode_open(client, &mirror.handle),
				      .flags = CLIENT_OPEN_READ | CLIENT_OPEN_WRITE };
	segment->next = file->inode->segments;
	file->inode->segments = segment;
	file->inode->segment_count++;
	return file;
}
