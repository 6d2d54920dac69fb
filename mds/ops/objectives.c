#include "mds/ops/objectives.h"

#include "mds/core/format.h"
#include "mds/core/tables.h"
#include "mds/ops/admin.h"
#include "mds/ops/steward.h"
#include "mds/ops/survey.h"

pt_err admin_resolve_tree(struct request *request, const char *path, struct volume *volume,
			  struct inode *inode, struct error *error)
{
	TRY(admin_resolve(request, path, false, volume, inode, error));
	if (inode_lists_snapshots(inode))
		return error_set(error, PT_ERR_INVALID, "%.400s lists snapshots: name one of them",
				 path);
	if (inode->type != INODE_FILE && inode->type != INODE_DIRECTORY)
		return error_set(error, PT_ERR_INVALID, "%.400s is neither a file nor a directory",
				 path);
	return PT_OK;
}

static pt_err check_live(const struct inode *inode, struct error *error)
{
	if (!inode_is_read_only(inode))
		return PT_OK;
	if (inode->in_replica)
		return error_set(
			error, PT_ERR_CONFLICT,
			"a replica takes no objectives: 'pontoon volume set --copies' works");
	return error_set(error, PT_ERR_INVALID,
			 "a snapshot cannot be changed: its data follows the objectives of the "
			 "live volume");
}

pt_err admin_objective_set(struct request *request, struct volume *volume, struct inode *inode,
			   const struct objective *given, bool trial, struct error *error)
{
	struct task *task = &request->task;
	struct objective merged = *given, own;
	TRY(check_live(inode, error));
	if (!given->fields)
		return error_set(
			error, PT_ERR_INVALID,
			"give at least one of copies, spread, on, write, after and snapshots");
	if (given->fields & OBJECTIVE_SNAPSHOTS)
		TRY(format_require(task->core, FORMAT_GUARDS, "a place for snapshots", error));
	if (given->fields & OBJECTIVE_COPIES &&
	    (given->copies < 1 || given->copies > BLOB_MAX_WANTED_COPIES))
		return error_set(error, PT_ERR_INVALID, "the number of copies must be from 1 to %d",
				 BLOB_MAX_WANTED_COPIES);
	if (given->after.key[0] &&
	    (given->after_ms < 1000 || given->after_ms > ADMIN_MAX_PERIOD_MS))
		return error_set(error, PT_ERR_INVALID,
				 "data can move after 1 second to 100 years without use");
	objective_get(task, inode, &own);
	objective_inherit(&merged, &own);
	objective_put(task, inode, &merged);
	inode_put(task, inode);
	volume->has_objectives = true;
	volume_put(task, volume);
	if (!trial) {
		survey_afresh(task, true);
		steward_note_aging(request->mds, task, &merged);
	}
	return PT_OK;
}

pt_err admin_objective_unset(struct request *request, struct inode *inode, struct error *error)
{
	struct objective own;
	TRY(check_live(inode, error));
	if (!objective_get(&request->task, inode, &own))
		return error_set(error, PT_ERR_NOT_FOUND,
				 "that path has no objective of its own: 'pontoon objective list' "
				 "shows those that do");
	objective_delete(&request->task, inode);
	inode_put(&request->task, inode);
	survey_afresh(&request->task, false);
	return PT_OK;
}

bool objective_next_holder(struct task *task, const struct volume *volume, uint64_t number,
			   struct inode *inode)
{
	struct inode root;
	struct versioned_row row;
	INVARIANT(inode_get(task, volume, volume->root, &root));
	if (!inode_row_first(task, &root, KEY(TABLE_OBJECTIVE), KEY(TABLE_OBJECTIVE, number), &row))
		return false;
	inode_load_beside(task, &root, key_part(row.key, 0), inode);
	return true;
}

size_t goal_possible_copies(const struct fleet *fleet, const struct placement_goal *goal)
{
	const struct placement_server *chosen[BLOB_MAX_WANTED_COPIES];
	size_t count = 0, server_count;
	const struct placement_server *servers = fleet_members(fleet, &server_count);
	for (size_t i = 0; i < server_count && count < goal->copies; i++) {
		bool fits = !servers[i].draining && placement_suits(goal, &servers[i]);
		for (size_t j = 0; fits && j < count; j++)
			fits = !placement_clashes(goal, &servers[i], chosen[j]);
		if (fits)
			chosen[count++] = &servers[i];
	}
	return count;
}
