/* Filehandles, and the export rules that guard every one of them. */
#include "mds/fs/handle.h"
#include "mds/fs/namespace.h"
#include "mds/nfs/compound.h"

#define NOBODY 65534
#define VOLUMES_PER_STEP 128

static void squash_root(struct rpc_cred *cred)
{
	if (cred->uid == 0)
		cred->uid = NOBODY;
	if (cred->gid == 0)
		cred->gid = NOBODY;
	for (size_t i = 0; i < cred->group_count; i++)
		if (cred->groups[i] == 0)
			cred->groups[i] = NOBODY;
	for (; cred->found_group_count && cred->found_groups[0] == 0; cred->found_group_count--)
		cred->found_groups++;
}

/* The rule under which the caller may use the volume, or every volume if that is NULL. */
static const struct export_rule *find_rule(const struct compound *c, const struct volume *volume)
{
	const struct nfs_options *options = &c->server->options;
	const struct export_rule *rule =
		export_match(options->rules, options->rule_count, &c->peer);
	if (!rule && volume)
		rule = export_match(volume->rules, volume->rule_count, &c->peer);
	return export_admits(rule, &c->peer) ? rule : NULL;
}

nfs_status compound_check_host(struct compound *c)
{
	struct volume volume;
	/* Clients come in crowds, and for the same volume. */
	if (find_rule(c, volume_get(c->task, c->server->last_admitting, &volume) ? &volume : NULL))
		return NFS_OK;
	for (size_t seen = 0; seen < VOLUMES_PER_STEP; seen++, c->passed_volume = volume.id) {
		if (!volume_next(c->task, c->passed_volume, &volume))
			return NFS_STATUS(NFS4ERR_ACCESS);
		if (find_rule(c, &volume)) {
			c->server->last_admitting = volume.id;
			return NFS_OK;
		}
	}
	return nfs_status_from(task_yield(c->task));
}

static nfs_status apply_rules(const struct compound *c, struct object *object)
{
	const struct export_rule *rule = find_rule(c, &object->volume);
	if (!rule)
		return NFS_STATUS(NFS4ERR_ACCESS);
	object->cred = c->cred;
	if (c->server->groups)
		groups_apply(c->server->groups, &object->cred);
	if (!(rule->flags & EXPORT_TRUST_ROOT))
		squash_root(&object->cred);
	object->read_only = rule->flags & EXPORT_READ_ONLY;
	return NFS_OK;
}

static nfs_status check_found(struct compound *c, bool found, struct object *object)
{
	const struct inode *inode = &object->inode;
	if (!found || inode->role != ROLE_PLAIN ||
	    (inode->links == 0 && file_use_get(c->task, inode->id).opens == 0))
		return NFS_STATUS(NFS4ERR_STALE);
	object->read_only |= inode_is_read_only(inode) || c->request.mds->read_only;
	return NFS_OK;
}

nfs_status object_enter(struct compound *c, uint64_t number, struct object *object)
{
	CHECK(apply_rules(c, object));
	return check_found(c, inode_get(c->task, &object->volume, number, &object->inode), object);
}

static nfs_status enter_snapshot(struct compound *c, const struct position *position,
				 struct object *object)
{
	struct snapshot snapshot;
	if (!snapshot_get(c->task, position->file.volume, &snapshot) ||
	    !volume_get(c->task, snapshot.volume, &object->volume))
		return NFS_STATUS(NFS4ERR_STALE);
	CHECK(apply_rules(c, object));
	bool found =
		inode_get_in_snapshot(c->task, &snapshot, position->file.inode, &object->inode);
	object->inode.anchor = position->anchor;
	return check_found(c, found, object);
}

nfs_status object_resolve(struct compound *c, const struct position *position,
			  struct object *object)
{
	if (!position->set)
		return NFS_STATUS(NFS4ERR_NOFILEHANDLE);
	if (is_snapshot_id(position->file.volume))
		return enter_snapshot(c, position, object);
	if (position->file.volume) {
		if (!volume_get(c->task, position->file.volume, &object->volume))
			return NFS_STATUS(NFS4ERR_STALE);
		return object_enter(c, position->file.inode, object);
	}
	*object = (struct object){
		.inode = { .id = ROOT_FILE_ID,
			   .type = INODE_DIRECTORY,
			   .mode = 0555,
			   .links = 2,
			   .change = volumes_change(c->task) },
		.cred = c->cred,
		.read_only = true,
	};
	return NFS_OK;
}

nfs_status object_await_groups(struct compound *c, const struct object *object)
{
	/* Root needs none or gets none, and the relay's callers are no users. */
	if (!c->server->groups || !object->volume.id || c->cred.uid == 0 ||
	    handle_is_relay(c->current.file, c->current.anchor))
		return NFS_OK;
	return nfs_status_from(groups_await(c->server->groups, c->task, c->cred.uid));
}

void object_set_current(struct compound *c, struct file_id file)
{
	c->current = (struct position){ .set = true, .file = file };
}

void object_make_current(struct compound *c, const struct inode *inode)
{
	object_set_current(c, inode->id);
	c->current.anchor = handle_anchor(inode);
}

nfs_status object_need_file(const struct object *object)
{
	switch (object->inode.type) {
	case INODE_FILE:
		return NFS_OK;
	case INODE_DIRECTORY:
		return NFS_STATUS(NFS4ERR_ISDIR);
	case INODE_SYMLINK:
		return NFS_STATUS(NFS4ERR_SYMLINK);
	default:
		return NFS_STATUS(NFS4ERR_WRONG_TYPE);
	}
}

nfs_status object_need_directory(const struct object *object)
{
	if (object->inode.type == INODE_DIRECTORY)
		return NFS_OK;
	return NFS_STATUS(object->inode.type == INODE_SYMLINK ? NFS4ERR_SYMLINK : NFS4ERR_NOTDIR);
}

nfs_status name_status(struct slice name)
{
	pt_err err = name_check(name);
	return err == PT_ERR_INVALID && name.len ? NFS_STATUS(NFS4ERR_BADNAME)
						 : nfs_status_from(err);
}

nfs_status op_putfh(struct compound *c, const PUTFH4args *args)
{
	struct position position = { .set = true };
	if (!handle_decode(XDR_SLICE(nfs_fh4, args->object), &position.file, &position.anchor))
		return NFS_STATUS(NFS4ERR_BADHANDLE);
	c->current = position;
	CHECK(object_resolve(c, &c->current, c->object));
	bool misplaced = handle_is_relay(position.file, position.anchor) &&
			 c->object->inode.type != INODE_FILE;
	return NFS_STATUS(misplaced ? NFS4ERR_BADHANDLE : NFS4_OK);
}

nfs_status op_putrootfh(struct compound *c)
{
	object_set_current(c, ROOT_FILE_ID);
	return NFS_OK;
}

nfs_status op_putpubfh(struct compound *c)
{
	return op_putrootfh(c);
}

nfs_status op_getfh(struct compound *c)
{
	struct handle handle = handle_encode(c->current.file, c->current.anchor);
	codec_put_opaque(&c->reply, slice_of(handle.bytes, sizeof(handle.bytes)));
	return NFS_OK;
}

nfs_status op_savefh(struct compound *c)
{
	c->saved = c->current;
	return NFS_OK;
}

nfs_status op_restorefh(struct compound *c)
{
	if (!c->saved.set)
		return NFS_STATUS(NFS4ERR_NOFILEHANDLE);
	c->current = c->saved;
	return NFS_OK;
}
