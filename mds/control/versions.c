/* versions.c: /v1/versions. A state is named "present", "@SNAPSHOT", or by its serial if kept. */
#include <inttypes.h>

#include "common/config.h"
#include "mds/control/listing.h"
#include "mds/control/ongoing.h"
#include "mds/fs/directory.h"
#include "mds/ops/admin.h"
#include "mds/ops/history.h"

#define PRESENT_NAME "present"
#define STATE_NAME_SIZE (SNAPSHOT_NAME_SIZE + 1)

struct work {
	char path[PATH_MAX];
	struct trail trail;
	struct history history;
	struct purge purge;
	char chosen[STATE_NAME_SIZE];
};

static void release_work(void *work)
{
	history_free(&((struct work *)work)->history);
	free(work);
}

/* Every step starts with it. */
static pt_err take_up(struct control_call *call, const json_t *fields, struct inode *root,
		      struct error *error)
{
	struct work *work = call->work;
	if (!work) {
		call->work = work = mem_zalloc(sizeof(*work));
		call->release_work = release_work;
		TRY(field_get_text(fields, "path", work->path, sizeof(work->path), error));
		TRY(trail_follow(&call->request.task, work->path, &work->trail, error));
	}
	return trail_resume(&call->request.task, &work->trail, root, error);
}

static pt_err go_on(struct control_call *call)
{
	if (call->ongoing)
		ongoing_advance(call->ongoing);
	return task_yield(&call->request.task);
}

static pt_err gather(struct control_call *call, const struct inode *root, struct error *error)
{
	struct work *work = call->work;
	if (!history_step(&call->request.task, &work->trail, root, &work->history))
		return go_on(call);
	if (map_count(&work->history.states))
		return PT_OK;
	if (work->trail.directories.count)
		return error_set(error, PT_ERR_IS_DIR,
				 "%.300s is a directory, and only files have versions: 'pontoon "
				 "versions list --deleted' shows those that are gone from it",
				 work->path);
	return error_set(error, PT_ERR_NOT_FOUND,
			 "there is no file at %.300s, nor in a snapshot or kept version of it",
			 work->path);
}

static void name_state(const struct file_state *state, char name[STATE_NAME_SIZE])
{
	if (state->source == STATE_PRESENT)
		text_format(name, STATE_NAME_SIZE, PRESENT_NAME);
	else if (state->source == STATE_IN_SNAPSHOT)
		text_format(name, STATE_NAME_SIZE, "@%s", state->snapshot);
	else
		text_format(name, STATE_NAME_SIZE, "%" PRIu64, state->serial);
}

static json_t *state_to_json(const struct file_state *state)
{
	static const char *const sources[] = { [STATE_PRESENT] = "present",
					       [STATE_REWRITTEN] = "rewritten",
					       [STATE_REMOVED] = "removed",
					       [STATE_IN_SNAPSHOT] = "snapshot" };
	char name[STATE_NAME_SIZE];
	name_state(state, name);
	/* clang-format off */
	return json_pack("{s:s, s:s, s:o, s:o, s:o}",
		"name", name,
		"source", sources[state->source],
		"size", json_of_count(state->size),
		"time_ms", json_of_time(state->mtime_ns),
		"recorded_ms", json_of_time(state->recorded_ns));
	/* clang-format on */
}

static json_t *deleted_to_json(const struct inode *inode, const struct kept *kept)
{
	char name[NAME_MAX_BYTES + 1];
	text_format(name, sizeof(name), "%.*s", (int)inode->name.len,
		    (const char *)inode->name.data);
	/* clang-format off */
	return json_pack("{s:o, s:o, s:s, s:o, s:o, s:o}",
		"name", json_of_text(name),
		"type", json_of_type(inode->type),
		"source", "deleted",
		"size", json_of_count(inode->size),
		"time_ms", json_of_time(inode->mtime_ns),
		"recorded_ms", json_of_time(kept->kept_ns));
	/* clang-format on */
}

/* `present` is NULL if the directory itself is gone. */
static pt_err list_deleted(struct control_call *call, const struct trail *trail,
			   const struct inode *root, const struct inode *present,
			   struct error *error)
{
	struct task *task = &call->request.task;
	struct slice after;
	struct kept kept;
	struct inode inode;
	TRY(page_begin_at_bytes(call, &after, error));
	after.len = MIN(after.len, NAME_MAX_BYTES);
	for (size_t reads = 0; trail_next_name(task, trail, root, after, &kept, &inode);
	     after = inode.name) {
		if (reads >= PAGE_ITEMS) {
			page_set_next_bytes(call, after);
			break;
		}
		reads += trail->directories.count;
		if (!present || !directory_find(task, present, inode.name))
			page_add(call, deleted_to_json(&inode, &kept));
	}
	return PT_OK;
}

pt_err list_versions(struct control_call *call, struct error *error)
{
	struct inode root, present;
	bool deleted;
	size_t count;
	TRY(query_get_bool(call->query, "deleted", &deleted, error));
	TRY(take_up(call, call->query, &root, error));
	struct work *work = call->work;
	bool exists = inode_get_beside(&call->request.task, &root, work->trail.present, &present);
	if (deleted && !work->history.begun && work->trail.directories.count &&
	    (!exists || present.type == INODE_DIRECTORY))
		return list_deleted(call, &work->trail, &root, exists ? &present : NULL, error);
	TRY(gather(call, &root, error));
	struct file_state *states = history_list(&work->history, &count);
	call->reply = json_pack("{s:[]}", "items");
	for (size_t i = 0; i < count; i++)
		page_add(call, state_to_json(&states[i]));
	free(states);
	return PT_OK;
}

static pt_err choose(struct control_call *call, const struct inode *root, struct error *error)
{
	struct work *work = call->work;
	size_t count;
	if (json_object_get(call->body, "name"))
		return field_get_text(call->body, "name", work->chosen, sizeof(work->chosen),
				      error);
	TRY(gather(call, root, error));
	struct file_state *states = history_list(&work->history, &count);
	size_t index = states[0].source == STATE_PRESENT;
	if (index < count)
		name_state(&states[index], work->chosen);
	free(states);
	if (index == count)
		return error_set(error, PT_ERR_NOT_FOUND,
				 "%.300s has no other state in a snapshot or kept version",
				 work->path);
	return PT_OK;
}

static bool find_chosen(struct task *task, const struct work *work, const struct inode *root,
			struct inode *file)
{
	const struct trail *trail = &work->trail;
	struct snapshot snapshot;
	uint64_t serial;
	if (strcmp(work->chosen, PRESENT_NAME) == 0)
		return inode_get_beside(task, root, trail->present, file) && file->links &&
		       file->type == INODE_FILE;
	if (work->chosen[0] == '@')
		return snapshot_named(task, trail->volume, slice_of_text(work->chosen + 1),
				      &snapshot) &&
		       trail_find_in_snapshot(task, trail, root, &snapshot, file);
	return parse_number(work->chosen, &serial) &&
	       trail_find_kept(task, trail, root, serial, file);
}

pt_err restore_version(struct control_call *call, struct error *error)
{
	struct inode root, source;
	TRY(fields_check(call->body, (const char *[]){ "path", "name", "to", "replace", NULL },
			 error));
	TRY(take_up(call, call->body, &root, error));
	struct work *work = call->work;
	if (!work->chosen[0])
		TRY(choose(call, &root, error));
	if (!find_chosen(&call->request.task, work, &root, &source))
		return error_set(error, PT_ERR_NOT_FOUND,
				 "%.300s has no version '%s': 'pontoon versions list' shows them",
				 work->path, work->chosen);
	TRY(restore_as_asked(call, &source, work->path, error));
	json_object_set_new(call->reply, "name", json_of_text(work->chosen));
	return PT_OK;
}

pt_err purge_kept_versions(struct control_call *call, struct error *error)
{
	struct inode root;
	TRY(take_up(call, call->query, &root, error));
	struct work *work = call->work;
	struct volume volume;
	INVARIANT(volume_get(&call->request.task, root.home, &volume));
	TRY(admin_check_not_replica(&volume, error));
	if (!purge_step(&call->request.task, &work->trail, &root, &work->purge))
		return go_on(call);
	call->reply = json_pack("{s:o, s:o}", "path", json_of_text(work->path), "purged",
				json_of_count(work->purge.dropped));
	return PT_OK;
}
