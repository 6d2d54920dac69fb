/* acl.h: NFSv4 access control lists (RFC 8881 section 6).
 *
 * A list is a slice of packed entries in its inode's row. An inode whose mode says it all has none.
 * What changes a list keeps the mode in step, and leaves storing the inode to the caller. */
#pragma once

#include "mds/fs/inode.h"

/* What a user may set. A change of mode can split each entry in two, and adds up to five. */
#define ACL_MAX_GIVEN 128
#define ACL_MAX_ENTRIES (2 * ACL_MAX_GIVEN + 5)
#define ACE_BYTES 10

/* The three are stored, and the first two have NFS's numbers. */
enum ace_right {
	ACE_READ_DATA = 0x1,
	ACE_WRITE_DATA = 0x2,  /* In a directory: to add a file. */
	ACE_APPEND_DATA = 0x4, /* In a directory: to add a subdirectory. */
	ACE_EXECUTE = 0x20,
	ACE_DELETE_CHILD = 0x40,
	ACE_READ_ATTRIBUTES = 0x80,
	ACE_WRITE_ATTRIBUTES = 0x100,
	ACE_DELETE = 0x10000,
	ACE_READ_ACL = 0x20000,
	ACE_WRITE_ACL = 0x40000,
	ACE_WRITE_OWNER = 0x80000,
	ACE_SYNCHRONIZE = 0x100000,
	ACE_KNOWN_RIGHTS = 0x1f07ff,
};

enum ace_flag {
	ACE_FILE_INHERIT = 1,
	ACE_DIRECTORY_INHERIT = 2,
	ACE_NO_PROPAGATE = 4,
	ACE_INHERIT_ONLY = 8,
	ACE_INHERITABLE = ACE_FILE_INHERIT | ACE_DIRECTORY_INHERIT,
	ACE_KNOWN_FLAGS = 15,
};

/* The first three are the classes of a mode, in its order. */
enum ace_who { WHO_OWNER, WHO_OWNING_GROUP, WHO_EVERYONE, WHO_USER, WHO_GROUP };

struct ace {
	bool denies;
	uint8_t flags;
	enum ace_who who;
	uint32_t id; /* With WHO_USER and WHO_GROUP. */
	uint32_t rights;
};

struct acl {
	size_t count;
	struct ace entries[ACL_MAX_ENTRIES];
};

/* For an index below `packed.len / ACE_BYTES`. */
struct ace ace_at(struct slice packed, size_t index);
/* The result lasts as long as the transaction. */
struct slice acl_pack(struct task *task, const struct acl *acl);
/* For an inode without one, the list that means what its mode does. */
void acl_get(const struct inode *inode, struct acl *acl);
/* Whether a mode says all that the list does. */
bool acl_is_plain(const struct acl *acl);

/* Whether it stays within ACL_MAX_ENTRIES through any changes of mode and inheritance, as every
 * list that began with ACL_MAX_GIVEN entries does. */
bool acl_is_bounded(struct slice packed);

/* The three bits of a mode that these rights amount to. */
unsigned rights_to_mode(uint32_t rights);

void acl_set(struct task *task, struct inode *inode, struct slice packed);
/* Call once the mode has been set (section 6.4.1.1). */
void acl_follow_mode(struct task *task, struct inode *inode);
/* Gives a new inode, which has its mode, what it inherits (section 6.4.3). That mode then applies
 * as above, unless `limit` gives the one that was asked for before the umask (RFC 8275). */
void acl_inherit(struct task *task, const struct inode *directory, struct inode *inode,
		 const uint32_t *limit);
