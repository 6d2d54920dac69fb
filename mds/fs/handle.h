/* handle.h: NFS filehandles: format, kind, volume or snapshot, anchor and inode. They are the same
 * on every node, and for good. */
#pragma once

#include "mds/fs/inode.h"

#define HANDLE_BYTES 26

/* The directory that lists the volumes. */
#define ROOT_FILE_ID ((struct file_id){ 0, 1 })

struct handle {
	uint8_t bytes[HANDLE_BYTES];
};

/* A client gives a directory one place in its tree. One in a snapshot can be reached through the
 * ".snapshot" of each of its ancestors, so it has a handle for each. Other objects' anchor is 0. */
static inline uint64_t handle_anchor(const struct inode *inode)
{
	return inode->type == INODE_DIRECTORY ? inode->anchor : 0;
}

/* The relay (mds/ops/crossing.h) has a handle for each blob of a live file, with its id in the
 * anchor's place. Linux keeps one set of ids for a handle. */
static inline bool handle_is_relay(struct file_id file, uint64_t anchor)
{
	return anchor && !is_snapshot_id(file.volume);
}

struct handle handle_encode(struct file_id file, uint64_t anchor);
bool handle_decode(struct slice bytes, struct file_id *file, uint64_t *anchor);
