/* access.h: permissions, by mode or by ACL, and changes of attributes under them. */
#pragma once

#include "mds/fs/inode.h"
#include "rpc/conn.h"

enum access_bit { MAY_EXECUTE = 1, MAY_WRITE = 2, MAY_READ = 4 };

/* Which of the bits above the caller has. */
unsigned access_granted(const struct rpc_cred *cred, const struct inode *inode);
pt_err access_check(const struct rpc_cred *cred, const struct inode *inode, unsigned wanted);
/* For I/O without an open: the owner always may, since it may have opened the file before
 * changing its mode, and executing needs reading. */
pt_err access_check_io(const struct rpc_cred *cred, const struct inode *inode, bool writing);
/* To add a name for an inode of this type. */
pt_err access_check_adding(const struct rpc_cred *cred, const struct inode *directory,
			   enum inode_type type);
/* To remove a name of `inode`; with NULL, those that have no say of their own. */
pt_err access_check_removal(const struct rpc_cred *cred, const struct inode *directory,
			    const struct inode *inode);
bool cred_in_group(const struct rpc_cred *cred, uint32_t gid);

/* The set-id bits that a write by the caller clears. */
uint32_t access_bits_cleared_by_write(const struct rpc_cred *cred, const struct inode *inode);

enum time_change { TIME_KEEP, TIME_NOW, TIME_GIVEN };

struct attribute_change {
	bool has_mode, has_uid, has_gid, has_size, has_acl, has_umask;
	uint32_t mode, uid, gid;
	uint32_t mode_before_umask;
	struct slice acl;
	uint64_t size;
	enum time_change atime, mtime;
	int64_t atime_ns, mtime_ns;
};

/* Both leave the size to the caller. */
pt_err attributes_check(const struct rpc_cred *cred, const struct inode *inode,
			const struct attribute_change *change);
void attributes_apply(struct task *task, const struct rpc_cred *cred, struct inode *inode,
		      const struct attribute_change *change);
