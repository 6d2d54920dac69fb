/* OPEN, OPEN_DOWNGRADE and CLOSE. No delegation is ever granted. */
#include "mds/fs/namespace.h"
#include "mds/nfs/attributes.h"
#include "mds/ops/crossing.h"
#include "mds/ops/departure.h"
#include "mds/ops/freeze.h"
#include "mds/ops/recall.h"
#include "mds/ops/versions.h"

struct opening {
	const OPEN4args *args;
	unsigned access, deny;
	bool creating, exclusive;
	uint64_t verifier;
	struct attribute_change change;
	struct attribute_set given;

	struct inode file;
	bool created; /* By this OPEN, or by the exclusive one that it repeats. */
	uint64_t directory_before, directory_after;
};

static nfs_status parse_create(struct compound *c, struct opening *opening)
{
	const createhow4 *how = &opening->args->openhow.openflag4_u.how;
	opening->creating = opening->args->openhow.opentype == OPEN4_CREATE;
	if (!opening->creating)
		return NFS_OK;
	/* A pNFS server must refuse EXCLUSIVE4 (RFC 8881 section 18.16.3). */
	if (opening->args->claim.claim != CLAIM_NULL || how->mode == EXCLUSIVE4)
		return NFS_STATUS(NFS4ERR_INVAL);
	opening->exclusive = how->mode == EXCLUSIVE4_1;
	const fattr4 *attributes = &how->createhow4_u.createattrs;
	if (opening->exclusive) {
		opening->verifier =
			load_u64((const uint8_t *)how->createhow4_u.ch_createboth.cva_verf);
		attributes = &how->createhow4_u.ch_createboth.cva_attrs;
	}
	return attributes_decode_change(c, attributes, &opening->change, &opening->given);
}

static nfs_status create(struct compound *c, struct opening *opening, struct slice name)
{
	struct object *directory = c->object;
	if (directory->read_only)
		return NFS_STATUS(NFS4ERR_ROFS);
	if (opening->change.size > FILE_MAX_BYTES)
		return NFS_STATUS(NFS4ERR_FBIG);
	inode_init(c->task, &directory->volume, INODE_FILE, &opening->file);
	opening->file.size = opening->change.size;
	opening->file.has_create_verifier = opening->exclusive;
	opening->file.create_verifier = opening->verifier;
	opening->created = true;
	return nfs_status_from(namespace_create(c->task, &directory->cred, &directory->inode, name,
						&opening->change, &opening->file));
}

static nfs_status find_or_create(struct compound *c, struct opening *opening)
{
	struct object *directory = c->object;
	struct slice name = NAME_SLICE(opening->args->claim.open_claim4_u.file);
	CHECK(object_need_directory(directory));
	CHECK(name_status(name));
	if (!directory->volume.id)
		return NFS_STATUS(volume_find(c->task, name, &directory->volume) ? NFS4ERR_ISDIR
				  : opening->creating				 ? NFS4ERR_ROFS
										 : NFS4ERR_NOENT);
	opening->directory_before = directory->inode.change;
	pt_err err = namespace_lookup(c->task, &directory->cred, &directory->inode, name,
				      &opening->file);
	if (err == PT_ERR_NOT_FOUND && opening->creating) {
		CHECK(create(c, opening, name));
	} else if (err != PT_OK) {
		return nfs_status_from(err);
	} else if (opening->creating && opening->args->openhow.openflag4_u.how.mode != UNCHECKED4) {
		opening->created = opening->exclusive && opening->file.has_create_verifier &&
				   opening->file.create_verifier == opening->verifier &&
				   opening->file.uid == directory->cred.uid;
		if (!opening->created)
			return NFS_STATUS(NFS4ERR_EXIST);
	}
	opening->directory_after = directory->inode.change;
	c->object->inode = opening->file;
	return NFS_OK;
}

/* Linux declines a delegation for O_DIRECT alone, and gives no other sign of it. */
static bool is_for_direct_writes(const struct opening *opening)
{
	uint32_t want = opening->args->share_access & OPEN4_SHARE_ACCESS_WANT_DELEG_MASK;
	return (opening->access & SHARE_WRITE) && want == OPEN4_SHARE_ACCESS_WANT_NO_DELEG;
}

static nfs_status find_file(struct compound *c, struct opening *opening)
{
	struct client client;
	CHECK(compound_client(c, &client));
	switch (opening->args->claim.claim) {
	case CLAIM_NULL:
	case CLAIM_FH:
		break;
	case CLAIM_DELEGATE_CUR:
	case CLAIM_DELEG_CUR_FH:
		return NFS_STATUS(NFS4ERR_BAD_STATEID);
	default: /* State survives failovers and restarts, so there is never a grace period. */
		return NFS_STATUS(NFS4ERR_NO_GRACE);
	}
	if (!(client.flags & CLIENT_RECLAIM_COMPLETE)) /* RFC 8881 section 18.51.3. */
		return NFS_STATUS(NFS4ERR_GRACE);
	if (opening->args->claim.claim == CLAIM_NULL)
		CHECK(find_or_create(c, opening));
	return object_need_file(c->object);
}

static nfs_status check_permission(const struct object *object, unsigned access)
{
	unsigned may = access_granted(&object->cred, &object->inode);
	if ((access & SHARE_WRITE) && object->read_only)
		return NFS_STATUS(NFS4ERR_ROFS);
	/* A program is run by opening it for reading. */
	if (((access & SHARE_READ) && !(may & (MAY_READ | MAY_EXECUTE))) ||
	    ((access & SHARE_WRITE) && !(may & MAY_WRITE)))
		return NFS_STATUS(NFS4ERR_ACCESS);
	return NFS_OK;
}

/* Of an existing file's attributes, only a size of 0 is set (RFC 8881 section 18.16.3). */
static nfs_status open_existing(struct compound *c, struct opening *opening)
{
	bool truncating = opening->change.has_size && opening->change.size == 0;
	unsigned access = opening->access | (truncating ? SHARE_WRITE : 0);
	CHECK(check_permission(c->object, access));
	if (access & SHARE_WRITE)
		CHECK(compound_check_not_rolled_back(c));
	opening->given = (struct attribute_set){ 0 };
	if (truncating)
		attribute_set_add(&opening->given, FATTR4_SIZE);
	return NFS_OK;
}

/* The opener's own denial counts too (RFC 8881 section 9.7). */
static nfs_status check_shares(struct compound *c, unsigned access, unsigned deny)
{
	struct file_id file = c->object->inode.id;
	if (!share_conflicts(c->task, file, NULL, access, deny))
		return NFS_OK;
	struct state_cursor cursor = states_scan(c->task, file, STATE_OPEN, ANY_CLIENT);
	struct state other;
	do
		INVARIANT(states_next(&cursor, &other));
	while (!(access & other.deny) && !(deny & other.access));
	states_close(&cursor);
	CHECK(compound_outwait(c, &other));
	return NFS_STATUS(NFS4ERR_SHARE_DENIED);
}

/* A layout from an earlier open would serve this one too, so it has to go before we answer. */
static nfs_status await_no_unsafe_layout(struct compound *c, struct file_id file)
{
	struct client client;
	struct state held;
	CHECK(compound_client(c, &client));
	if (!state_get_layout(c->task, file, client.id, &held) || range_is_empty(held.writable) ||
	    !direct_writes_are_unsafe(c->request.mds, &client, held.mirror_count))
		return NFS_OK;
	layout_recall(c->task, &held);
	task_keep(c->task);
	return nfs_status_from(task_wait_for(c->task, file_topic(file)));
}

static void put_no_delegation(struct buf *out, uint32_t share_access)
{
	uint32_t want = share_access & OPEN4_SHARE_ACCESS_WANT_DELEG_MASK;
	buf_put_u32(out, want ? OPEN_DELEGATE_NONE_EXT : OPEN_DELEGATE_NONE);
	if (want)
		buf_put_u32(out, want == OPEN4_SHARE_ACCESS_WANT_NO_DELEG ? WND4_NOT_WANTED
				 : want == OPEN4_SHARE_ACCESS_WANT_CANCEL ? WND4_CANCELLED
									  : WND4_NOT_SUPP_FTYPE);
}

nfs_status op_open(struct compound *c, const OPEN4args *args)
{
	struct opening opening = {
		.args = args,
		.access = args->share_access & 0xff,
		.deny = args->share_deny,
	};
	if (!opening.access || opening.access > SHARE_BOTH || args->share_deny > SHARE_BOTH)
		return NFS_STATUS(NFS4ERR_INVAL);
	CHECK(parse_create(c, &opening));
	if (opening.access & SHARE_WRITE)
		CHECK_ERR(freeze_admit(&c->request, c->object->inode.id, INTENT_HOLD));
	CHECK(find_file(c, &opening));
	if (!opening.created)
		CHECK(open_existing(c, &opening));

	struct inode *file = &c->object->inode;
	struct slice owner = XDR_SLICE(owner, args->owner.owner);
	struct state open;
	bool reopening = state_find_owned(c->task, file->id, STATE_OPEN, c->session.id.client,
					  &owner, &open);
	bool truncating = !opening.created && attribute_set_has(opening.given, FATTR4_SIZE);
	CHECK(check_shares(c, opening.access | (truncating ? SHARE_WRITE : 0), opening.deny));
	if (is_for_direct_writes(&opening))
		CHECK(await_no_unsafe_layout(c, file->id));
	if (truncating)
		CHECK_ERR(file_set_attributes(
			&c->request, &c->object->cred, file,
			&(struct attribute_change){ .has_size = true, .mtime = TIME_NOW }));
	if (!reopening)
		state_init(c->task, file->id, STATE_OPEN, c->session.id.client, &open);
	open.owner = owner;
	if (!(open.access & SHARE_WRITE))
		open.branch = c->object->volume.branch;
	open.access |= opening.access;
	open.deny |= opening.deny;
	open.writes_directly |= is_for_direct_writes(&opening);
	state_advance(&open);
	state_put(c->task, &open);

	object_set_current(c, file->id);
	stateid_reply(c, &open);
	change_info_put(&c->reply, opening.directory_before, opening.directory_after);
	buf_put_u32(&c->reply, OPEN4_RESULT_LOCKTYPE_POSIX | OPEN4_RESULT_PRESERVE_UNLINKED |
				       OPEN4_RESULT_MAY_NOTIFY_LOCK);
	attribute_set_put(&c->reply, opening.given);
	put_no_delegation(&c->reply, args->share_access);
	c->request.speculative = true;
	return NFS_OK;
}

static nfs_status resolve_open(struct compound *c, const stateid4 *stateid, struct state *open)
{
	CHECK(stateid_resolve(c, stateid, SEQUENCE_CURRENT, open));
	return NFS_STATUS(open->kind == STATE_OPEN ? NFS4_OK : NFS4ERR_BAD_STATEID);
}

nfs_status op_open_downgrade(struct compound *c, const OPEN_DOWNGRADE4args *args)
{
	struct state open;
	unsigned access = args->share_access & 0xff;
	CHECK(resolve_open(c, &args->open_stateid, &open));
	if (!access || (access & ~open.access) || (args->share_deny & ~open.deny))
		return NFS_STATUS(NFS4ERR_INVAL);
	open.access = access;
	open.deny = args->share_deny;
	open.writes_directly &= (access & SHARE_WRITE) != 0;
	state_advance(&open);
	state_put(c->task, &open);
	version_end_rewrite(c->task, &c->object->inode);
	stateid_reply(c, &open);
	return NFS_OK;
}

nfs_status op_close(struct compound *c, const CLOSE4args *args)
{
	struct state open;
	CHECK(resolve_open(c, &args->open_stateid, &open));
	open_close(c->task, &open);
	stateid4 invalid = { .seqid = UINT32_MAX };
	XDR_PUT(&c->reply, stateid4, &invalid);
	c->current.has_stateid = false;
	return NFS_OK;
}
