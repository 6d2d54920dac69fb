#include "mds/fs/objective.h"

#include "mds/core/row.h"

/* Bounds a step. No path that programs can open is as deep. */
#define MAX_LEVELS 2048
#define OBJECTIVE_KEY(inode_) KEY(TABLE_OBJECTIVE, (inode_)->id.inode)

static void read_label(struct reader *row, struct label *label)
{
	read_text(row, label->key, sizeof(label->key));
	read_text(row, label->value, sizeof(label->value));
}

static void put_label(struct buf *row, const struct label *label)
{
	buf_put_sized(row, slice_of_text(label->key));
	buf_put_sized(row, slice_of_text(label->value));
}

bool objective_get(struct task *task, const struct inode *inode, struct objective *objective)
{
	struct reader row;
	*objective = (struct objective){ 0 };
	if (!inode->has_objective || !inode_row_get(task, inode, OBJECTIVE_KEY(inode), &row))
		return false;
	objective->fields = row_read_count(&row, OBJECTIVE_ALL);
	objective->copies = row_read_count(&row, BLOB_MAX_WANTED_COPIES);
	read_text(&row, objective->spread, sizeof(objective->spread));
	read_label(&row, &objective->on);
	objective->write_local = read_u8(&row);
	objective->after_ms = read_varint(&row);
	read_label(&row, &objective->after);
	if (objective->fields & OBJECTIVE_SNAPSHOTS)
		read_label(&row, &objective->snapshots);
	row_close(&row, "objective");
	return true;
}

void objective_put(struct task *task, struct inode *inode, const struct objective *objective)
{
	struct buf *row = row_begin(task);
	buf_put_varint(row, objective->fields);
	buf_put_varint(row, objective->copies);
	buf_put_sized(row, slice_of_text(objective->spread));
	put_label(row, &objective->on);
	buf_put_u8(row, objective->write_local);
	buf_put_varint(row, objective->after_ms);
	put_label(row, &objective->after);
	if (objective->fields & OBJECTIVE_SNAPSHOTS)
		put_label(row, &objective->snapshots);
	inode_row_put(task, inode, OBJECTIVE_KEY(inode));
	inode->has_objective = true;
}

void objective_delete(struct task *task, struct inode *inode)
{
	if (inode->has_objective)
		inode_row_delete(task, inode, OBJECTIVE_KEY(inode));
	inode->has_objective = false;
}

void objective_inherit(struct objective *objective, const struct objective *from)
{
	unsigned fields = from->fields & ~objective->fields;
	if (fields & OBJECTIVE_COPIES) {
		objective->copies = from->copies;
		objective->default_copies = false;
	}
	if (fields & OBJECTIVE_SPREAD)
		memcpy(objective->spread, from->spread, sizeof(objective->spread));
	if (fields & OBJECTIVE_ON)
		objective->on = from->on;
	if (fields & OBJECTIVE_WRITE)
		objective->write_local = from->write_local;
	if (fields & OBJECTIVE_AFTER) {
		objective->after_ms = from->after_ms;
		objective->after = from->after;
	}
	if (fields & OBJECTIVE_SNAPSHOTS)
		objective->snapshots = from->snapshots;
	objective->fields |= fields;
}

/* Returns whether the way up ended at the root. */
static bool inherit_from_above(struct task *task, const struct volume *volume,
			       const struct inode *inode, struct objective *objective)
{
	struct inode at = *inode;
	struct objective own;
	for (size_t level = 0; level < MAX_LEVELS; level++) {
		if (objective_get(task, &at, &own)) {
			objective_inherit(objective, &own);
			objective->source = objective->source ? objective->source : at.id.inode;
		}
		if (!at.parent || !inode_get_beside(task, inode, at.parent, &at))
			break;
	}
	return at.id.inode == volume->root;
}

/* Returns whether the inode is in the volume's tree, as far as that matters. */
static bool resolve(struct task *task, const struct volume *volume, const struct inode *inode,
		    struct objective *objective)
{
	struct inode root;
	*objective = (struct objective){ .copies = volume_copies(volume),
					 .default_copies = !volume->copies };
	if (!volume->has_objectives ||
	    (inode && inherit_from_above(task, volume, inode, objective)))
		return true;
	INVARIANT(inode_get(task, volume, volume->root, &root));
	inherit_from_above(task, volume, &root, objective);
	return false;
}

void objective_resolve(struct task *task, const struct volume *volume, const struct inode *inode,
		       struct objective *objective)
{
	resolve(task, volume, inode, objective);
}

void objective_of_blob(struct task *task, const struct blob *blob, struct objective *objective)
{
	struct volume volume;
	struct inode inode;
	*objective =
		(struct objective){ .copies = 1, .default_copies = blob_has_foreign_copy(blob) };
	if (volume_get(task, blob->file.volume, &volume)) {
		bool found =
			volume.has_objectives && inode_get(task, &volume, blob->file.inode, &inode);
		if (resolve(task, &volume, found ? &inode : NULL, objective))
			return;
	}
	objective->is_adrift = true;
	objective->default_copies &= blob->wanted_copies <= objective->copies;
	objective->copies = MAX(objective->copies, blob->wanted_copies);
}

/* Counts no further than two. A server that is down counts, since its copy is missed. */
static size_t suitable_hosts(const struct fleet *fleet, const struct placement_goal *goal)
{
	size_t count;
	const struct placement_server *servers = fleet_members(fleet, &count), *first = NULL;
	for (size_t i = 0; i < count; i++) {
		if (servers[i].draining || !placement_suits(goal, &servers[i]))
			continue;
		if (first && first->host != servers[i].host)
			return 2;
		first = &servers[i];
	}
	return first != NULL;
}

/* Data that no server suits goes to any shared ones. */
static size_t default_copies(const struct fleet *fleet, const struct placement_goal *goal)
{
	size_t hosts = suitable_hosts(fleet, goal);
	if (hosts == 0)
		hosts = suitable_hosts(fleet, &(struct placement_goal){ 0 });
	return hosts > 1 ? DEFAULT_COPIES : 1;
}

bool label_is_cold(const struct fleet *fleet, const struct label *label)
{
	return label->key[0] && fleet_has_store(fleet, label_hash(label->key, label->value), false);
}

struct placement_goal objective_goal(const struct objective *objective, const struct fleet *fleet,
				     uint64_t unused_ms)
{
	bool aged = objective->after_ms && unused_ms >= objective->after_ms &&
		    !label_is_cold(fleet, &objective->after);
	const struct label *on = aged ? &objective->after : &objective->on;
	struct placement_goal goal = { .copies = objective->copies };
	if (objective->spread[0])
		goal.spread = label_hash(objective->spread, "").key;
	if (on->key[0] && !label_is_cold(fleet, on))
		goal.on = label_hash(on->key, on->value);
	if (objective->default_copies)
		goal.copies = default_copies(fleet, &goal);
	return goal;
}
