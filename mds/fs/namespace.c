#include "mds/fs/namespace.h"

#include "mds/core/row.h"
#include "mds/fs/acl.h"
#include "mds/fs/directory.h"
#include "mds/fs/quota.h"

/* Bounds the walk that keeps a directory from moving beneath itself. */
#define MAX_DEPTH 65536

#define LINK_KEY(inode_, parent, name)                                                             \
	key_append(KEY_NEW(TABLE_LINK, (inode_)->id.inode, parent), name)

pt_err name_check(struct slice name)
{
	if (name.len > NAME_MAX_BYTES)
		return PT_ERR_NAME_TOO_LONG;
	if (name.len == 0 || memchr(name.data, '/', name.len) || memchr(name.data, 0, name.len) ||
	    slice_equal(name, slice_of_text(".")) || slice_equal(name, slice_of_text("..")))
		return PT_ERR_INVALID;
	return PT_OK;
}

static pt_err check_directory(const struct rpc_cred *cred, const struct inode *directory,
			      struct slice name)
{
	if (directory->type != INODE_DIRECTORY)
		return PT_ERR_NOT_DIR;
	TRY(name_check(name));
	return access_check(cred, directory, MAY_EXECUTE);
}

bool namespace_enter_snapshot(struct task *task, const struct inode *list,
			      const struct snapshot *snapshot, struct inode *found)
{
	if (!inode_get_in_snapshot(task, snapshot, list->parent, found) || !found->links)
		return false;
	found->anchor = list->parent;
	return true;
}

static bool is_snapshot_list(const struct inode *directory, struct slice name)
{
	return slice_equal(name, slice_of_text(SNAPSHOT_LIST_NAME)) &&
	       !inode_is_of_snapshots(directory);
}

static bool find(struct task *task, const struct inode *directory, struct slice name,
		 struct inode *found)
{
	struct snapshot snapshot;
	struct file_id list = { directory->id.volume, directory->id.inode | SNAPSHOT_LIST_BIT };
	if (is_snapshot_list(directory, name))
		return inode_find(task, list, found);
	if (inode_lists_snapshots(directory))
		return snapshot_named(task, directory->home, name, &snapshot) &&
		       namespace_enter_snapshot(task, directory, &snapshot, found);
	uint64_t number = directory_find(task, directory, name);
	if (number)
		inode_load_beside(task, directory, number, found);
	return number != 0;
}

pt_err namespace_lookup(struct task *task, const struct rpc_cred *cred,
			const struct inode *directory, struct slice name, struct inode *found)
{
	TRY(check_directory(cred, directory, name));
	return find(task, directory, name, found) ? PT_OK : PT_ERR_NOT_FOUND;
}

static pt_err check_new_name(struct task *task, const struct rpc_cred *cred,
			     const struct inode *directory, struct slice name, enum inode_type type)
{
	TRY(check_directory(cred, directory, name));
	if (directory_find(task, directory, name))
		return PT_ERR_EXISTS;
	if (is_snapshot_list(directory, name))
		return PT_ERR_PERMISSION;
	return access_check_adding(cred, directory, type);
}

static pt_err check_removal(const struct rpc_cred *cred, const struct inode *directory,
			    const struct inode *inode)
{
	return inode_is_read_only(inode) ? PT_ERR_READ_ONLY
					 : access_check_removal(cred, directory, inode);
}

pt_err namespace_attach(struct task *task, struct inode *directory, struct slice name,
			struct inode *inode)
{
	bool is_directory = inode->type == INODE_DIRECTORY;
	if (is_directory ? directory->links == UINT32_MAX : inode->links >= INODE_MAX_LINKS)
		return PT_ERR_TOO_MANY_LINKS;
	TRY(directory_add(task, directory, (struct entry){ name, inode->id.inode }));
	if (is_directory || inode->links == 0) {
		inode->parent = directory->id.inode;
		inode->name = name;
	} else {
		row_begin(task);
		inode_row_put(task, inode, LINK_KEY(inode, directory->id.inode, name));
	}
	inode->links += is_directory ? 2 : 1;
	directory->links += is_directory;
	return PT_OK;
}

void namespace_detach(struct task *task, struct inode *directory, struct slice name,
		      struct inode *inode)
{
	bool is_directory = inode->type == INODE_DIRECTORY;
	directory_remove(task, directory, name);
	directory->links -= is_directory;
	inode->links -=
		is_directory ? 2 : 1; /* A directory that moves keeps its subdirectories'. */
	if (is_directory || inode->links == 0)
		return;
	if (inode->parent != directory->id.inode || !slice_equal(inode->name, name)) {
		inode_row_delete(task, inode, LINK_KEY(inode, directory->id.inode, name));
		return;
	}
	struct slice prefix = KEY(TABLE_LINK, inode->id.inode);
	struct versioned_row next;
	INVARIANT(inode_row_first(task, inode, prefix, prefix, &next));
	inode->parent = key_part(next.key, 1);
	inode->name = key_rest(next.key, 2);
	inode_row_delete(task, inode, next.key);
}

static void store_changed(struct task *task, struct inode *inode)
{
	inode_mark_changed(task, inode);
	inode_put(task, inode);
}

static void store_modified(struct task *task, struct inode *directory)
{
	inode_mark_modified(task, directory);
	inode_put(task, directory);
}

pt_err namespace_create(struct task *task, const struct rpc_cred *cred, struct inode *directory,
			struct slice name, const struct attribute_change *attributes,
			struct inode *inode)
{
	TRY(check_new_name(task, cred, directory, name, inode->type));
	if ((inode->type == INODE_BLOCK_DEVICE || inode->type == INODE_CHARACTER_DEVICE) &&
	    cred->uid != 0)
		return PT_ERR_PERMISSION;
	TRY(quota_check(task, directory, (struct usage){ .files = 1 }));
	bool inherits_group = directory->mode & MODE_SET_GID;
	bool has_verifier = inode->has_create_verifier;
	inode->uid = cred->uid;
	inode->gid = inherits_group ? directory->gid : cred->gid;
	inode->mode = inode->type == INODE_DIRECTORY ? 0700 : 0600;
	TRY(attributes_check(cred, inode, attributes));
	attributes_apply(task, cred, inode, attributes);
	inode->has_create_verifier = has_verifier;
	if (inode->type == INODE_DIRECTORY && inherits_group)
		inode->mode |= MODE_SET_GID;
	if (inode->type == INODE_SYMLINK) {
		inode->mode = 0777;
		inode->acl.len = 0;
	} else if (directory->acl.len && !attributes->has_acl) {
		static const uint32_t no_limit = 0777;
		acl_inherit(task, directory, inode,
			    attributes->has_umask  ? &attributes->mode_before_umask
			    : attributes->has_mode ? NULL
						   : &no_limit);
	}
	TRY(namespace_attach(task, directory, name, inode));
	inode_put(task, inode);
	store_modified(task, directory);
	return PT_OK;
}

pt_err namespace_link(struct task *task, const struct rpc_cred *cred, struct inode *directory,
		      struct slice name, struct inode *inode)
{
	if (inode->type == INODE_DIRECTORY)
		return PT_ERR_IS_DIR;
	TRY(check_new_name(task, cred, directory, name, inode->type));
	if (inode->id.volume != directory->id.volume)
		return PT_ERR_CROSS_VOLUME;
	if (inode->links == 0)
		return PT_ERR_NOT_FOUND;
	TRY(namespace_attach(task, directory, name, inode));
	store_changed(task, inode);
	store_modified(task, directory);
	return PT_OK;
}

static pt_err unlink_entry(struct task *task, const struct rpc_cred *cred, struct inode *directory,
			   struct slice name, struct inode *inode)
{
	TRY(check_removal(cred, directory, inode));
	if (inode->type == INODE_DIRECTORY && inode->size > 0)
		return PT_ERR_NOT_EMPTY;
	namespace_detach(task, directory, name, inode);
	store_changed(task, inode);
	return PT_OK;
}

pt_err namespace_remove(struct task *task, const struct rpc_cred *cred, struct inode *directory,
			struct slice name, struct inode *removed)
{
	TRY(namespace_lookup(task, cred, directory, name, removed));
	TRY(unlink_entry(task, cred, directory, name, removed));
	store_modified(task, directory);
	return PT_OK;
}

static pt_err check_not_beneath(struct task *task, const struct inode *directory,
				const struct inode *moved)
{
	struct inode ancestor = *directory;
	for (size_t depth = 0; depth < MAX_DEPTH; depth++) {
		if (ancestor.id.inode == moved->id.inode)
			return PT_ERR_INVALID;
		/* What went into a replaced tree would be removed with it. If that were the tree's
		 * former parent, each would be kept beneath the other. */
		if (!ancestor.parent)
			return ancestor.role == ROLE_HOLDER ? PT_ERR_STALE : PT_OK;
		inode_load_beside(task, directory, ancestor.parent, &ancestor);
	}
	return PT_ERR_NAME_TOO_LONG;
}

static pt_err clear_target(struct task *task, const struct rpc_cred *cred, struct inode *to,
			   struct slice name, const struct inode *moved, struct inode *target)
{
	if (moved->type == INODE_DIRECTORY && target->type != INODE_DIRECTORY)
		return PT_ERR_NOT_DIR;
	if (moved->type != INODE_DIRECTORY && target->type == INODE_DIRECTORY)
		return PT_ERR_IS_DIR;
	return unlink_entry(task, cred, to, name, target);
}

pt_err namespace_rename(struct task *task, const struct rpc_cred *cred, struct inode *from,
			struct slice from_name, struct inode *to, struct slice to_name,
			struct inode *replaced)
{
	struct inode moved;
	*replaced = (struct inode){ 0 };
	TRY(check_directory(cred, to, to_name));
	TRY(namespace_lookup(task, cred, from, from_name, &moved));
	if (from->id.volume != to->id.volume)
		return PT_ERR_CROSS_VOLUME;
	uint64_t target = directory_find(task, to, to_name);
	if (target == moved.id.inode)
		return PT_OK;
	TRY(check_removal(cred, from, &moved));
	if (moved.type == INODE_DIRECTORY && from != to) {
		TRY(check_not_beneath(task, to, &moved));
		TRY(access_check(cred, &moved, MAY_WRITE)); /* Its ".." changes. */
	}
	if (target) {
		inode_load_beside(task, to, target, replaced);
		TRY(clear_target(task, cred, to, to_name, &moved, replaced));
	}
	TRY(check_new_name(task, cred, to, to_name, moved.type));
	namespace_detach(task, from, from_name, &moved);
	TRY(namespace_attach(task, to, to_name, &moved));
	store_changed(task, &moved);
	store_modified(task, from);
	if (from != to)
		store_modified(task, to);
	return PT_OK;
}
