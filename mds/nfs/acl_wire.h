/* acl_wire.h: the `acl` attribute (RFC 8881 section 6.2.1). Users and groups travel as numbers. */
#pragma once

#include "mds/fs/acl.h"
#include "mds/nfs/status.h"

/* ACL4_SUPPORT_ALLOW_ACL and ACL4_SUPPORT_DENY_ACL. */
#define ACL_SUPPORT 3
#define ACL_MAX_WIRE_BYTES (4 + 28 * ACL_MAX_ENTRIES)

void acl_wire_put(struct buf *out, const struct inode *inode);
/* `packed` lasts as long as the transaction. */
nfs_status acl_wire_read(struct task *task, struct reader *in, struct slice *packed);
