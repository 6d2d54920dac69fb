#include "mds/fs/acl.h"

#define CLASSES 3
#define PERMISSION_BITS 0777U
#define DENIES_BIT 0x80
#define WRITING (ACE_WRITE_DATA | ACE_APPEND_DATA)
#define MODE_RIGHTS (ACE_READ_DATA | WRITING | ACE_EXECUTE)
/* No entry can take these away. */
#define EVERYONES_RIGHTS (ACE_READ_ATTRIBUTES | ACE_READ_ACL | ACE_SYNCHRONIZE)
#define OWNERS_RIGHTS (EVERYONES_RIGHTS | ACE_WRITE_ATTRIBUTES | ACE_WRITE_ACL)

struct ace ace_at(struct slice packed, size_t index)
{
	const uint8_t *at = packed.data + index * ACE_BYTES;
	return (struct ace){ .denies = at[0] & DENIES_BIT,
			     .flags = at[0] & ACE_KNOWN_FLAGS,
			     .who = MIN(at[1], WHO_GROUP),
			     .id = load_u32(at + 2),
			     .rights = load_u32(at + 6) };
}

struct slice acl_pack(struct task *task, const struct acl *acl)
{
	uint8_t *bytes = txn_alloc(task->txn, acl->count * ACE_BYTES + 1), *at = bytes;
	for (const struct ace *ace = acl->entries; ace < acl->entries + acl->count; ace++) {
		at[0] = ace->flags | (ace->denies ? DENIES_BIT : 0);
		at[1] = ace->who;
		store_u32(at + 2, ace->id);
		store_u32(at + 6, ace->rights);
		at += ACE_BYTES;
	}
	return slice_of(bytes, acl->count * ACE_BYTES);
}

static void append(struct acl *acl, struct ace ace)
{
	INVARIANT(acl->count < ACL_MAX_ENTRIES);
	acl->entries[acl->count++] = ace;
}

static bool is_class(const struct ace *ace)
{
	return ace->who < CLASSES;
}

static unsigned shift_of(enum ace_who who)
{
	return 3 * (WHO_EVERYONE - who);
}

static uint32_t rights_of(uint32_t mode, enum ace_who who)
{
	uint32_t bits = mode >> shift_of(who);
	return (bits & 4 ? ACE_READ_DATA : 0) | (bits & 2 ? WRITING : 0) |
	       (bits & 1 ? ACE_EXECUTE : 0);
}

unsigned rights_to_mode(uint32_t rights)
{
	return (rights & ACE_READ_DATA ? 4 : 0) | ((rights & WRITING) == WRITING ? 2 : 0) |
	       (rights & ACE_EXECUTE ? 1 : 0);
}

/* Section 6.3.2. */
static uint32_t mode_of(const struct acl *acl)
{
	uint32_t mode = 0;
	for (enum ace_who who = 0; who < CLASSES; who++) {
		uint32_t allowed = 0, decided = 0;
		for (const struct ace *ace = acl->entries; ace < acl->entries + acl->count; ace++) {
			if ((ace->flags & ACE_INHERIT_ONLY) ||
			    (ace->who != who && ace->who != WHO_EVERYONE))
				continue;
			allowed |= ace->denies ? 0 : ace->rights & ~decided;
			decided |= ace->rights;
		}
		mode |= rights_to_mode(allowed) << shift_of(who);
	}
	return mode;
}

static uint32_t inalienable_rights(enum ace_who who)
{
	return who == WHO_OWNER ? OWNERS_RIGHTS : EVERYONES_RIGHTS;
}

/* Gives the class its bits of the mode, and none of the rights that `later` entries allow. */
static void append_class(struct acl *acl, enum ace_who who, uint32_t mode, uint32_t later)
{
	uint32_t rights = rights_of(mode, who);
	append(acl, (struct ace){ .who = who, .rights = rights | inalienable_rights(who) });
	if (later & ~rights)
		append(acl, (struct ace){ .denies = true, .who = who, .rights = later & ~rights });
}

/* The entry with other rights here. What it passes on stays as it is. */
static void append_changed(struct acl *acl, struct ace ace, uint32_t rights)
{
	if (rights == ace.rights || (ace.flags & ACE_INHERIT_ONLY)) {
		append(acl, ace);
		return;
	}
	if (ace.flags & ACE_INHERITABLE) {
		ace.flags |= ACE_INHERIT_ONLY;
		append(acl, ace);
	}
	ace.flags = 0;
	ace.rights = rights;
	if (rights)
		append(acl, ace);
}

/* The entry's rights, less those that the mode withholds. Named users and groups count as the
 * group. */
static uint32_t limited(const struct ace *ace, uint32_t mode)
{
	uint32_t withheld =
		MODE_RIGHTS & ~rights_of(mode, is_class(ace) ? ace->who : WHO_OWNING_GROUP);
	if (withheld & WRITING)
		withheld |= ACE_DELETE_CHILD;
	return ace->denies ? ace->rights : ace->rights & ~withheld;
}

/* The classes get exactly `mode`, and others no more than `limit` allows. */
static void rebuild(const struct acl *old, uint32_t mode, uint32_t limit, struct acl *acl)
{
	acl->count = 0;
	append_class(acl, WHO_OWNER, mode,
		     rights_of(limit, WHO_OWNING_GROUP) | rights_of(mode, WHO_EVERYONE));
	for (size_t i = 0; old && i < old->count; i++) {
		const struct ace *ace = &old->entries[i];
		uint32_t rights = limited(ace, limit);
		if (is_class(ace))
			rights &= ~(MODE_RIGHTS | inalienable_rights(ace->who));
		append_changed(acl, *ace, rights);
	}
	append_class(acl, WHO_OWNING_GROUP, mode, rights_of(mode, WHO_EVERYONE));
	append_class(acl, WHO_EVERYONE, mode, 0);
}

void acl_get(const struct inode *inode, struct acl *acl)
{
	acl->count = 0;
	for (size_t i = 0; i < inode->acl.len / ACE_BYTES; i++)
		append(acl, ace_at(inode->acl, i));
	if (acl->count == 0)
		rebuild(NULL, inode->mode, inode->mode, acl);
}

bool acl_is_plain(const struct acl *acl)
{
	struct acl plain;
	uint32_t mode = mode_of(acl);
	rebuild(NULL, mode, mode, &plain);
	if (acl->count != plain.count)
		return acl->count == 0;
	for (size_t i = 0; i < acl->count; i++) {
		const struct ace *a = &acl->entries[i], *b = &plain.entries[i];
		if (a->denies != b->denies || a->flags || a->who != b->who ||
		    a->rights != b->rights)
			return false;
	}
	return true;
}

bool acl_is_bounded(struct slice packed)
{
	size_t inheritable = 0, rebuilt = 0;
	for (size_t i = 0; i < packed.len / ACE_BYTES; i++) {
		struct ace ace = ace_at(packed, i);
		bool is_mode = is_class(&ace) && !ace.flags && ace.rights &&
			       !(ace.rights & ~(MODE_RIGHTS | inalienable_rights(ace.who)));
		inheritable += (ace.flags & ACE_INHERITABLE) != 0;
		rebuilt += !is_mode +
			   ((ace.flags & ACE_INHERITABLE) && !(ace.flags & ACE_INHERIT_ONLY));
	}
	return packed.len % ACE_BYTES == 0 && packed.len / ACE_BYTES <= ACL_MAX_ENTRIES &&
	       inheritable <= ACL_MAX_GIVEN && rebuilt <= (size_t)2 * ACL_MAX_GIVEN;
}

static void store(struct task *task, struct inode *inode, const struct acl *acl)
{
	inode->mode = (inode->mode & ~PERMISSION_BITS) | mode_of(acl);
	inode->acl = acl_is_plain(acl) ? (struct slice){ 0 } : acl_pack(task, acl);
}

void acl_set(struct task *task, struct inode *inode, struct slice packed)
{
	struct acl acl;
	acl.count = 0;
	for (size_t i = 0; i < packed.len / ACE_BYTES; i++) {
		struct ace ace = ace_at(packed, i);
		if (inode->type != INODE_DIRECTORY && (ace.flags & ACE_INHERIT_ONLY))
			continue;
		if (inode->type != INODE_DIRECTORY)
			ace.flags = 0;
		append(&acl, ace);
	}
	store(task, inode, &acl);
}

void acl_follow_mode(struct task *task, struct inode *inode)
{
	struct acl old, acl;
	if (inode->acl.len == 0)
		return;
	acl_get(inode, &old);
	rebuild(&old, inode->mode, inode->mode, &acl);
	store(task, inode, &acl);
}

/* Returns whether the new inode gets the entry. */
static bool pass_on(struct ace *ace, bool to_directory)
{
	unsigned flags = ace->flags;
	bool applies = flags & (to_directory ? ACE_DIRECTORY_INHERIT : ACE_FILE_INHERIT);
	bool goes_on = to_directory && (flags & ACE_INHERITABLE) && !(flags & ACE_NO_PROPAGATE);
	ace->flags = goes_on ? (flags & ACE_INHERITABLE) | (applies ? 0 : ACE_INHERIT_ONLY) : 0;
	return applies || goes_on;
}

void acl_inherit(struct task *task, const struct inode *directory, struct inode *inode,
		 const uint32_t *limit)
{
	struct acl inherited, acl;
	bool names_a_class = false, allows_owner = false;
	inherited.count = acl.count = 0;
	for (size_t i = 0; i < directory->acl.len / ACE_BYTES; i++) {
		struct ace ace = ace_at(directory->acl, i);
		if (!pass_on(&ace, inode->type == INODE_DIRECTORY))
			continue;
		append(&inherited, ace);
		bool applies = !(ace.flags & ACE_INHERIT_ONLY);
		names_a_class |= applies && is_class(&ace);
		allows_owner |= applies && ace.who == WHO_OWNER && !ace.denies;
	}
	if (inherited.count == 0)
		return;
	if (!limit || !names_a_class) {
		rebuild(&inherited, inode->mode, limit ? *limit : inode->mode, &acl);
	} else {
		/* Programs ask for 0666 and expect less, so here the mode only takes away. */
		if (!allows_owner)
			append_class(&acl, WHO_OWNER, inode->mode, 0);
		for (size_t i = 0; i < inherited.count; i++)
			append_changed(&acl, inherited.entries[i],
				       limited(&inherited.entries[i], *limit));
	}
	store(task, inode, &acl);
}
