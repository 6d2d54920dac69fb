#include "mds/ops/replication_apply.h"

#include <inttypes.h>

#include "mds/blobs/pool.h"
#include "mds/core/tables.h"
#include "mds/fs/directory.h"
#include "mds/fs/kept.h"
#include "mds/fs/namespace.h"
#include "mds/fs/objective.h"
#include "mds/fs/segment.h"
#include "mds/fs/xattr.h"
#include "mds/ops/steward.h"

#define EFFORT_PER_STEP 256
#define MAX_DEPTH 65536
#define NUMBER_GAP ((uint64_t)1 << 40)

static pt_err proceed(struct building *building)
{
	return ++building->effort > EFFORT_PER_STEP || task_is_heavy(building->task)
		       ? task_yield(building->task)
		       : PT_OK;
}

static pt_err refuse(const struct building *building, uint64_t number, const char *problem)
{
	return error_set(building->error, PT_ERR_INVALID,
			 "the replica refuses a change to inode %" PRIu64 ": %s", number, problem);
}

static bool get(const struct building *building, uint64_t number, struct inode *inode)
{
	return inode_get_unshown(building->task, building->volume, number, inode);
}

static pt_err get_typed(const struct building *building, uint64_t number, enum inode_type type,
			struct inode *inode)
{
	return get(building, number, inode) && inode->type == type
		       ? PT_OK
		       : refuse(building, number, "it is missing, or of another type");
}

/* Times are the source's. The change attribute is ours, so that it only ever rises. */
static void store(const struct building *building, struct inode *inode)
{
	inode->change = counter_next(building->task, COUNTER_SERIAL);
	inode_put(building->task, inode);
}

static void store_modified(const struct building *building, struct inode *file)
{
	file->revision = counter_next(building->task, COUNTER_SERIAL);
	store(building, file);
}

static void drop_segment(const struct building *building, struct inode *file,
			 const struct blob *blob)
{
	building->arrival->filling -= (blob->flags & BLOB_FILLING) != 0;
	segment_remove(building->task, file, blob);
	store_modified(building, file);
}

/* Drops the segments that a file of this size would not have, or would have at another length. */
static pt_err drop_misfits(struct building *building, struct inode *file, uint64_t size)
{
	struct blob blob;
	for (uint64_t offset = MIN(file->size, size);
	     file->segment_count && segment_next(building->task, file, offset, &blob);
	     offset = blob.end) {
		if (blob.offset < size && blob.length == MIN(size, blob.end))
			continue;
		TRY(proceed(building));
		drop_segment(building, file, &blob);
	}
	return PT_OK;
}

/* The source goes on giving out numbers that we never hear of. Ours stay clear of them. */
bool volume_avoid_number(struct task *task, struct volume *volume, uint64_t number)
{
	uint64_t chance;
	if (number + NUMBER_GAP / 2 <= volume->inode_base)
		return false;
	env_random(core_env(task->core), &chance, sizeof(chance));
	volume->inode_base = number + NUMBER_GAP + chance % NUMBER_GAP;
	return true;
}

static void make_orphan(const struct building *building, const struct inode *inode)
{
	uint64_t *from = &building->arrival->sweep_from;
	*from = *from ? MIN(*from, inode->id.inode) : inode->id.inode;
	orphan_put(building->task, inode, (struct orphan){ 0 });
}

/* New inodes are only counted: a row for each would leave as many tombstones to scan. */
static void create(struct building *building, const struct record *record, struct inode *inode)
{
	building->volume_has_changed |=
		volume_avoid_number(building->task, building->volume, record->number);
	inode->type = record->inode.type;
	inode->role = record->inode.role;
	inode->links = inode->role == ROLE_HOLDER ? 2 : 0;
	inode->segment_bytes = record->inode.segment_bytes;
	if (inode->role == ROLE_HOLDER)
		make_orphan(building, inode);
	else
		building->arrival->nameless++;
}

static pt_err set_inode(struct building *building, const struct record *record)
{
	const struct inode *sent = &record->inode;
	struct inode inode;
	if (!get(building, record->number, &inode))
		create(building, record, &inode);
	if (inode.type != sent->type || inode.role != sent->role ||
	    inode.segment_bytes != sent->segment_bytes)
		return refuse(building, record->number, "it is of another kind here");
	bool is_resized = inode.type != INODE_DIRECTORY && inode.size != sent->size;
	if (is_resized) {
		TRY(drop_misfits(building, &inode, sent->size));
		inode.size = sent->size;
	}
	inode.mode = sent->mode;
	inode.uid = sent->uid;
	inode.gid = sent->gid;
	inode.acl = sent->acl;
	inode.atime_ns = sent->atime_ns;
	inode.mtime_ns = sent->mtime_ns;
	inode.ctime_ns = sent->ctime_ns;
	inode.birth_ns = sent->birth_ns;
	inode.target = sent->target;
	inode.device_major = sent->device_major;
	inode.device_minor = sent->device_minor;
	inode.has_create_verifier = false;
	(is_resized || !inode.revision ? store_modified : store)(building, &inode);
	return PT_OK;
}

static void end_holder(const struct building *building, const struct record *record)
{
	struct inode holder;
	if (!get(building, record->number, &holder) || holder.role != ROLE_HOLDER)
		return;
	holder.role = ROLE_PLAIN;
	holder.links -= 2;
	make_orphan(building, &holder);
	store(building, &holder);
}

static pt_err remove_name(const struct building *building, const struct record *record)
{
	struct task *task = building->task;
	struct inode directory, inode;
	TRY(get_typed(building, record->directory, INODE_DIRECTORY, &directory));
	if (directory_find(task, &directory, record->bytes) != record->number)
		return PT_OK;
	inode_load_beside(task, &directory, record->number, &inode);
	namespace_detach(task, &directory, record->bytes, &inode);
	if (inode.type == INODE_DIRECTORY || !inode.links) {
		inode.parent = 0;
		make_orphan(building, &inode);
	}
	store(building, &inode);
	store(building, &directory);
	return PT_OK;
}

static bool may_hold(struct building *building, const struct inode *directory,
		     const struct inode *moved)
{
	struct inode ancestor = *directory;
	if (moved->parent || moved->role != ROLE_PLAIN || moved->id.inode == building->volume->root)
		return false;
	for (size_t depth = 0; depth < MAX_DEPTH; depth++, building->effort++) {
		if (ancestor.id.inode == moved->id.inode)
			return false;
		if (!ancestor.parent || !moved->links) /* Its links are its subdirectories. */
			return true;
		inode_load_beside(building->task, directory, ancestor.parent, &ancestor);
	}
	return false;
}

static pt_err add_name(struct building *building, const struct record *record)
{
	struct task *task = building->task;
	struct inode directory, inode;
	struct orphan orphan;
	TRY(get_typed(building, record->directory, INODE_DIRECTORY, &directory));
	uint64_t occupant = directory_find(task, &directory, record->bytes);
	if (occupant == record->number)
		return PT_OK;
	if (occupant || !get(building, record->number, &inode))
		return refuse(building, record->number, "it is missing, or its name is taken");
	if (inode.type == INODE_DIRECTORY && !may_hold(building, &directory, &inode))
		return refuse(building, record->number,
			      "the directory would be in two places, or beneath itself");
	bool had_name = inode.type != INODE_DIRECTORY && inode.links;
	if (namespace_attach(task, &directory, record->bytes, &inode) != PT_OK)
		return refuse(building, record->number, "there is no room for its name");
	if (orphan_get(task, &inode, &orphan))
		orphan_delete(task, &inode);
	else
		building->arrival->nameless -= !had_name;
	store(building, &inode);
	store(building, &directory);
	return PT_OK;
}

static pt_err set_xattrs(const struct building *building, const struct record *record)
{
	struct inode inode;
	struct reader pairs = reader_of(record->bytes);
	if (!get(building, record->number, &inode))
		return refuse(building, record->number, "it is missing");
	xattr_remove_all(building->task, &inode);
	for (size_t count = 0; pairs.rest.len; count++) {
		struct slice name = read_sized(&pairs, XATTR_MAX_NAME_BYTES);
		struct slice value = read_sized(&pairs, XATTR_MAX_VALUE_BYTES);
		if (pairs.failed || !name.len || count == XATTR_MAX_COUNT ||
		    xattr_set(building->task, &inode, name, value) != PT_OK)
			return refuse(building, record->number, "its extended attributes are bad");
	}
	store(building, &inode);
	return PT_OK;
}

static pt_err make_hole(const struct building *building, const struct record *record)
{
	struct inode file;
	struct blob blob;
	TRY(get_typed(building, record->number, INODE_FILE, &file));
	if (segment_get(building->task, &file, record->offset, &blob))
		drop_segment(building, &file, &blob);
	return PT_OK;
}

/* Always into new data files, so that a late write of an earlier attempt cannot reach them. */
static pt_err begin_segment(const struct building *building, struct inode *file,
			    struct range segment, struct blob *blob)
{
	struct task *task = building->task;
	struct fleet *fleet = building->mds->fleet;
	struct objective objective;
	struct blob former;
	*blob = (struct blob){ .file = file->id,
			       .offset = segment.start,
			       .end = segment.end,
			       .flags = BLOB_FILLING,
			       .length = MIN(file->size, segment.end),
			       .used_ms = task_wall_ms(task) };
	objective_resolve(task, building->volume, file, &objective);
	steward_note_aging(building->mds, task, &objective);
	struct placement_goal goal = objective_goal(&objective, fleet, 0);
	blob->wanted_copies = goal.copies;
	pt_err err = pool_place(fleet, task, blob, &goal, NULL);
	if (err != PT_OK)
		return err == PT_WAIT ? err
				      : error_set(building->error, err,
						  "the replica has no data server with room");
	blob->id = blob->origin = counter_next(task, COUNTER_SERIAL);
	if (segment_get(task, file, segment.start, &former))
		drop_segment(building, file, &former);
	segment_add(task, file, blob);
	building->arrival->filling++;
	store_modified(building, file);
	return PT_OK;
}

static pt_err take_piece(const struct building *building, const struct record *record,
			 struct delivery *delivery)
{
	struct inode file;
	struct blob blob;
	TRY(get_typed(building, record->number, INODE_FILE, &file));
	struct range segment = segment_around(&file, record->offset);
	uint64_t end = record->offset + record->length, length = MIN(file.size, segment.end);
	if (end > length)
		return refuse(building, record->number, "data lies beyond its segment or its end");
	if (record->offset == segment.start)
		TRY(begin_segment(building, &file, segment, &blob));
	else if (!segment_get(building->task, &file, record->offset, &blob) ||
		 !(blob.flags & BLOB_FILLING))
		return error_set(building->error, PT_ERR_STALE,
				 "the replica lacks the start of a segment");
	*delivery = (struct delivery){ blob.id, record->offset, record->bytes, end == length };
	return PT_OK;
}

pt_err building_apply(struct building *building, const struct record *record,
		      struct delivery *delivery)
{
	TRY(proceed(building));
	building->arrival->changed = true;
	switch (record->kind) {
	case RECORD_INODE:
		return set_inode(building, record);
	case RECORD_END_HOLDER:
		end_holder(building, record);
		break;
	case RECORD_REMOVE_NAME:
		return remove_name(building, record);
	case RECORD_ADD_NAME:
		return add_name(building, record);
	case RECORD_XATTRS:
		return set_xattrs(building, record);
	case RECORD_HOLE:
		return make_hole(building, record);
	case RECORD_PIECE:
		return take_piece(building, record, delivery);
	}
	return PT_OK;
}

static pt_err sweep_orphan(struct building *building, struct inode *inode)
{
	struct task *task = building->task;
	bool is_directory = inode->type == INODE_DIRECTORY;
	if (inode->role == ROLE_HOLDER)
		return PT_OK;
	building->arrival->changed = true;
	if (is_directory && inode->size)
		return refuse(building, inode->id.inode, "it has entries, and no name");
	/* One with links was being cut when its volume was a source. */
	TRY(drop_misfits(building, inode, inode->links ? inode->size : 0));
	orphan_delete(task, inode);
	if (inode->links)
		return PT_OK;
	xattr_remove_all(task, inode);
	objective_delete(task, inode);
	inode_delete(task, inode);
	return PT_OK;
}

pt_err building_sweep(struct building *building)
{
	struct task *task = building->task;
	struct arrival *arrival = building->arrival;
	struct inode root, inode;
	struct versioned_row row;
	struct kept kept = { 0 };
	INVARIANT(get(building, building->volume->root, &root));
	while (!arrival->swept && kept_oldest(task, &root, kept.serial, &kept)) {
		TRY(proceed(building));
		arrival->changed = true;
		inode_load_beside(task, &root, kept.inode, &inode);
		kept_remove(task, &inode);
		inode_put(task, &inode);
		make_orphan(building, &inode);
	}
	for (; arrival->sweep_from && inode_row_first(task, &root, KEY(TABLE_ORPHAN),
						      KEY(TABLE_ORPHAN, arrival->sweep_from), &row);
	     arrival->sweep_from = inode.id.inode + 1) {
		TRY(proceed(building));
		inode_load_beside(task, &root, key_part(row.key, 0), &inode);
		TRY(sweep_orphan(building, &inode));
	}
	arrival->sweep_from = 0;
	arrival->swept = true;
	return PT_OK;
}
