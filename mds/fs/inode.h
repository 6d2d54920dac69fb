/* inode.h: files, directories and the other objects of a volume. */
#pragma once

#include "mds/blobs/blob.h"
#include "mds/fs/snapshot.h"

#define NAME_MAX_BYTES 255
#define SYMLINK_MAX_BYTES 4095
/* A data file has its bytes at their offsets in the file, and ext4 stops short of 16 TiB. */
#define FILE_MAX_BYTES (GIB * 1024 * 15)
#define INODE_MAX_LINKS 1000000
/* Numbers up to this are left for objects that have no row. */
#define LAST_RESERVED_INODE 15

/* Stored, and equal to NFS's numbers. */
enum inode_type {
	INODE_FILE = 1,
	INODE_DIRECTORY,
	INODE_BLOCK_DEVICE,
	INODE_CHARACTER_DEVICE,
	INODE_SYMLINK,
	INODE_SOCKET,
	INODE_FIFO,
};

enum mode_bit {
	MODE_SET_UID = 04000,
	MODE_SET_GID = 02000,
	MODE_STICKY = 01000,
	MODE_GROUP_EXECUTE = 0010,
	MODE_ALL = 07777,
};

/* Stored. */
enum inode_role {
	ROLE_PLAIN,
	/* A version, without links, of the name in `parent` and `name`. A directory is kept, empty,
	 * as the way to the versions beneath it. */
	ROLE_KEPT,
	ROLE_HOLDER, /* A hidden directory, for a tree that is being built or removed. */
};

/* A directory's number with this bit set is its ".snapshot", which has no row. */
#define SNAPSHOT_LIST_BIT ((uint64_t)1 << 61)

/* Slices point into the transaction, so an inode is read afresh in each step. */
struct inode {
	struct file_id id;
	/* These six say where it was found, and are not stored. */
	struct view view;
	uint64_t home;	       /* The volume, also for a file in a snapshot. 0 if retired. */
	uint64_t least_change; /* The volume's. */
	uint64_t anchor;       /* In a snapshot: the directory whose ".snapshot" led here. */
	bool under_quota;
	bool in_replica; /* It has its volume's id, and the view of the snapshot that is shown. */

	enum inode_type type;
	enum inode_role role;
	bool has_objective;
	uint32_t mode, uid, gid;
	struct slice acl; /* See acl.h. */
	uint32_t links;	  /* A directory's is 2 plus its subdirectories. 0 once unlinked. */
	uint64_t change;
	uint32_t xattr_count, xattr_bytes;
	int64_t atime_ns, mtime_ns, ctime_ns, birth_ns;
	/* One of its names; the others are in TABLE_LINK. A volume's root has parent 0. */
	uint64_t parent;
	struct slice name;

	uint64_t size; /* A file's bytes, as last known; a directory's entries. */
	uint64_t segment_bytes, segment_count;
	uint64_t revision; /* Of a file: with the size, it names the contents. Clones share it. */
	bool version_kept; /* The file is being rewritten, and what it was has been kept. */
	uint64_t kept_serial;	  /* With ROLE_KEPT. */
	uint64_t create_verifier; /* Of an exclusive create, until the file is first changed. */
	bool has_create_verifier;
	struct slice target;
	uint32_t device_major, device_minor;
	/* What an import last made of it (ops/import_merge.c). All zeros if none has. */
	struct {
		uint64_t seal, version;
		int64_t ctime_ns;
	} imported;
};

static inline bool inode_lists_snapshots(const struct inode *inode)
{
	return inode->id.inode & SNAPSHOT_LIST_BIT;
}

/* It is a ".snapshot", or beneath one. */
static inline bool inode_is_of_snapshots(const struct inode *inode)
{
	return is_snapshot_id(inode->id.volume) || inode_lists_snapshots(inode);
}

static inline bool inode_is_read_only(const struct inode *inode)
{
	return inode_is_of_snapshots(inode) || inode->in_replica;
}

/* Holes are known by the segment, so a file takes its size, but no more than its segments hold. */
static inline uint64_t inode_data_bytes(const struct inode *inode)
{
	return MIN(inode->size, inode->segment_count * inode->segment_bytes);
}

bool inode_get(struct task *task, const struct volume *volume, uint64_t number,
	       struct inode *inode);
/* From the volume's branch, which in a replica is not what clients see. */
bool inode_get_unshown(struct task *task, const struct volume *volume, uint64_t number,
		       struct inode *inode);
bool inode_get_in_snapshot(struct task *task, const struct snapshot *snapshot, uint64_t number,
			   struct inode *inode);
/* Both read another inode of the same view. For the second, a row of that view names it. */
bool inode_get_beside(struct task *task, const struct inode *known, uint64_t number,
		      struct inode *inode);
void inode_load_beside(struct task *task, const struct inode *known, uint64_t number,
		       struct inode *inode);
/* Reads the inode from its volume or snapshot, even a retired one. */
bool inode_find(struct task *task, struct file_id id, struct inode *inode);
/* Fills in the fields that are stored. */
void inode_decode(struct reader *row, struct inode *inode);
void inode_put(struct task *task, const struct inode *inode);
void inode_delete(struct task *task, const struct inode *inode);

/* Inodes that are made from now on have this number or a higher one. */
uint64_t inode_number_floor(const struct task *task, const struct volume *volume);
/* Fills in a new inode with a fresh number and no name. It is not stored yet. */
void inode_init(struct task *task, const struct volume *volume, enum inode_type type,
		struct inode *inode);

/* Record a change of attributes, or of contents. The caller then calls inode_put. */
void inode_mark_changed(struct task *task, struct inode *inode);
void inode_mark_modified(struct task *task, struct inode *inode);

/* Rows in the inode's branch, from and to the buffer of row.h. */
bool inode_row_get(struct task *task, const struct inode *inode, struct slice key,
		   struct reader *row);
void inode_row_put(struct task *task, const struct inode *inode, struct slice key);
/* Returns whether the stored value is gone, and not kept for a snapshot. */
bool inode_row_delete(struct task *task, const struct inode *inode, struct slice key);
bool inode_row_first(struct task *task, const struct inode *inode, struct slice prefix,
		     struct slice from, struct versioned_row *row);
