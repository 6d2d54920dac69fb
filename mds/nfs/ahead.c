/* In a namespace that outgrows the cache, most requests would keep the loop waiting for the disk.
 * So the rows that a read-only COMPOUND starts with are fetched by other threads first. */
#include "mds/core/tables.h"
#include "mds/fs/directory.h"
#include "mds/fs/handle.h"
#include "mds/nfs/compound.h"

/* The handle's inode, the name's entry and its inode. Should the cache drop one, we read it. */
#define MAX_FETCHES 3

static pt_err fetch_inode(struct compound *c, struct view view, uint64_t number)
{
	return task_fetch(c->task, view, KEY(TABLE_INODE, number));
}

static pt_err fetch_for_handle(struct compound *c, const PUTFH4args *args)
{
	struct position position;
	struct volume volume;
	if (!handle_decode(XDR_SLICE(nfs_fh4, args->object), &position.file, &position.anchor) ||
	    !volume_get(c->task, position.file.volume, &volume))
		return PT_OK;
	return fetch_inode(c, view_live(volume.branch), position.file.inode);
}

static pt_err fetch_for_name(struct compound *c, struct slice name)
{
	const struct inode *directory = &c->object->inode;
	if (directory->type != INODE_DIRECTORY || directory->size == 0)
		return PT_OK;
	TRY(task_fetch(c->task, directory->view,
		       KEY(TABLE_ENTRY, directory->id.inode, directory_cookie(c->task, name))));
	uint64_t number = directory_find(c->task, directory, name);
	return number ? fetch_inode(c, directory->view, number) : PT_OK;
}

nfs_status compound_fetch_ahead(struct compound *c, const struct operation *operation)
{
	pt_err err = PT_OK;
	if (c->must_log || c->fetches == MAX_FETCHES || !task_should_fetch(c->task))
		return NFS_OK;
	if (c->next == 1 && operation->number == OP_PUTFH)
		err = fetch_for_handle(c, &operation->args.of_putfh);
	else if (c->next == 2 && operation->number == OP_LOOKUP)
		err = fetch_for_name(c, NAME_SLICE(operation->args.of_lookup.objname));
	c->fetches += err == PT_WAIT;
	return nfs_status_from(err);
}
