/* drill.c: /v1/drills. One drill runs at a time. It holds a lease, which lives in the leader's
 * memory and starts afresh with each leader; the next drill clears away one that has lapsed. */
#include "mds/control/drill.h"

#include <inttypes.h>

#include "mds/core/events.h"
#include "mds/core/row.h"
#include "mds/ops/admin.h"
#include "rpc/conn.h"

#define LEASE_MS 5000
#define SUMMARY_SIZE 400

static const char *const kind_names[DRILL_KIND_COUNT] = {
	[DRILL_TRANSFER] = "transfer",
	[DRILL_KILL] = "kill",
	[DRILL_PAUSE] = "pause",
	[DRILL_PARTITION] = "partition",
	[DRILL_DATA_SERVER] = "data-server",
};

struct drill_watch *drill_watch(struct control *control)
{
	struct core *core = node_mds(control->node)->core;
	uint64_t term = replica_term(core_replica(core));
	if (control->drill_watch && control->drill_watch->term == term)
		return control->drill_watch;
	drill_watch_free(control);
	struct drill_watch *watch = control->drill_watch = mem_alloc(sizeof(*watch));
	*watch =
		(struct drill_watch){ .control = control,
				      .term = term,
				      .heard_ms = env_now_ms(core_env(core)),
				      .timer = env_timer_new(core_env(core), drill_strike, watch) };
	return watch;
}

void drill_watch_free(struct control *control)
{
	struct drill_watch *watch = control->drill_watch;
	if (!watch)
		return;
	env_timer_free(watch->timer);
	rpc_close(watch->conn);
	free(watch);
	control->drill_watch = NULL;
}

static bool drill_get(struct task *task, struct drill *drill)
{
	struct reader row;
	if (!row_get(task, KEY(TABLE_DRILL), &row))
		return false;
	read_text(&row, drill->name, sizeof(drill->name));
	drill->kind = (enum drill_kind)row_read_count(&row, DRILL_KIND_COUNT - 1);
	drill->volume = read_varint(&row);
	read_text(&row, drill->parent, sizeof(drill->parent));
	drill->rounds = read_varint(&row);
	row_close(&row, "drill");
	return true;
}

void drill_put(struct task *task, const struct drill *drill)
{
	struct buf *row = row_begin(task);
	buf_put_sized(row, slice_of_text(drill->name));
	buf_put_varint(row, drill->kind);
	buf_put_varint(row, drill->volume);
	buf_put_sized(row, slice_of_text(drill->parent));
	buf_put_varint(row, drill->rounds);
	row_put(task, KEY(TABLE_DRILL));
}

static uint64_t now_ms(const struct control_call *call)
{
	return env_now_ms(core_env(call->request.task.core));
}

pt_err drill_find(struct control_call *call, struct drill *drill, struct error *error)
{
	if (!drill_get(&call->request.task, drill) || strcmp(drill->name, call->name) != 0)
		return error_set(error, PT_ERR_NOT_FOUND,
				 "there is no drill '%.64s': it has ended, or it fell silent and "
				 "another took its place",
				 call->name);
	drill_watch(call->control)->heard_ms = now_ms(call);
	return PT_OK;
}

pt_err drill_check_allowed(const struct control *control, struct error *error)
{
	if (control->drill_hooks)
		return PT_OK;
	return error_set(error, PT_ERR_PERMISSION,
			 "%s does not allow drills; put `allow_drills = true` in the mds.conf of "
			 "every node, and restart them one at a time",
			 control->options->self.name);
}

/* A volume that someone has renamed is no longer the drill's. */
static pt_err remove_scratch(struct control_call *call, const struct drill *drill,
			     struct error *error)
{
	struct volume volume;
	if (!volume_find(&call->request.task, slice_of_text(drill->name), &volume) ||
	    volume.id != drill->volume)
		return PT_OK;
	return admin_volume_delete(&call->request, drill->name, true, error);
}

static json_t *path_of(const struct drill *drill)
{
	return json_sprintf("%s/%s", drill->parent, drill->name);
}

/* A volume that cannot go, as with a snapshot on hold, must not bar drills for ever. */
static pt_err displace(struct control_call *call, const struct drill *old, struct error *error)
{
	struct task *task = &call->request.task;
	if (now_ms(call) - drill_watch(call->control)->heard_ms < LEASE_MS)
		return error_set(error, PT_ERR_IN_USE,
				 "%s is under way, and a cluster has one drill at a time; wait for "
				 "it to end",
				 old->name);
	bool removed = remove_scratch(call, old, error) == PT_OK;
	event_add(task, EVENT_DRILL, "%s was abandoned after %" PRIu64 " rounds%s%s", old->name,
		  old->rounds,
		  removed ? "" : ", and its volume stays: ", removed ? "" : error->message);
	return PT_OK;
}

static pt_err read_kind(const json_t *body, enum drill_kind *kind, struct error *error)
{
	const char *name = json_string_value(json_object_get(body, "kind"));
	for (*kind = 0; name && *kind < DRILL_KIND_COUNT; ++*kind)
		if (strcmp(name, kind_names[*kind]) == 0)
			return PT_OK;
	return error_set(error, PT_ERR_INVALID,
			 "'kind' must be transfer, kill, pause, partition or data-server");
}

static pt_err make_scratch(struct control_call *call, struct drill *drill,
			   struct volume_settings *settings, struct error *error)
{
	struct volume volume;
	struct inode parent;
	if (drill->parent[0])
		return admin_resolve(&call->request, drill->parent, false, &volume, &parent, error);
	/* So that whoever runs the drill need not be root. */
	for (size_t i = 0; i < settings->rule_count; i++)
		settings->rules[i].flags = EXPORT_ANY_PORT;
	TRY(admin_volume_create(&call->request, drill->name, settings, &volume, error));
	drill->volume = volume.id;
	return PT_OK;
}

pt_err begin_drill(struct control_call *call, struct error *error)
{
	static const char *const fields[] = { "kind", "parent", "copies", "uid",
					      "gid",  "mode",	"allow",  NULL };
	struct task *task = &call->request.task;
	struct drill drill = { 0 }, old;
	struct volume_settings settings;
	uint64_t random;
	TRY(drill_check_allowed(call->control, error));
	TRY(fields_check(call->body, fields, error));
	TRY(read_kind(call->body, &drill.kind, error));
	TRY(volume_settings_read(call->body, &settings, error));
	if (json_object_get(call->body, "parent"))
		TRY(field_get_text(call->body, "parent", drill.parent, sizeof(drill.parent),
				   error));
	bool had_old = drill_get(task, &old);
	if (had_old)
		TRY(displace(call, &old, error));
	env_random(core_env(task->core), &random, sizeof(random));
	text_format(drill.name, sizeof(drill.name), "drill-%012" PRIx64, random >> 16);
	TRY(make_scratch(call, &drill, &settings, error));
	drill_put(task, &drill);
	drill_watch(call->control)->heard_ms = now_ms(call);
	event_add(task, EVENT_DRILL, "%s begins: %s", drill.name, kind_names[drill.kind]);
	call->reply =
		json_pack("{s:s, s:o, s:o*, s:o}", "name", drill.name, "path", path_of(&drill),
			  "leftover", had_old && !old.volume ? path_of(&old) : NULL, "data_dir",
			  json_of_text(call->control->options->data_dir));
	return PT_OK;
}

pt_err get_drill(struct control_call *call, struct error *error)
{
	struct drill drill = { 0 };
	struct replica_status raft;
	TRY(drill_find(call, &drill, error));
	replica_status(core_replica(call->request.task.core), &raft);
	json_t *missing = json_array();
	for (size_t i = 0; i < raft.member_count; i++)
		if (!member_keeps_up(&raft, &raft.members[i]))
			json_array_append_new(missing, json_of_text(raft.members[i].member.name));
	/* clang-format off */
	call->reply = json_pack("{s:s, s:s, s:o, s:o, s:o, s:o}",
		"name", drill.name,
		"kind", kind_names[drill.kind],
		"rounds", json_of_count(drill.rounds),
		"leader", json_of_text(call->control->options->self.name),
		"term", json_of_count(raft.term),
		"missing", missing);
	/* clang-format on */
	return PT_OK;
}

pt_err end_drill(struct control_call *call, struct error *error)
{
	struct task *task = &call->request.task;
	struct drill drill = { 0 };
	char summary[SUMMARY_SIZE];
	bool passed;
	TRY(fields_check(call->body, (const char *[]){ "passed", "summary", NULL }, error));
	TRY(field_get_bool(call->body, "passed", &passed, error));
	TRY(field_get_text(call->body, "summary", summary, sizeof(summary), error));
	TRY(drill_find(call, &drill, error));
	TRY(remove_scratch(call, &drill, error));
	txn_delete(task->txn, KEY(TABLE_DRILL));
	event_add(task, EVENT_DRILL, "%s %s: %s", drill.name, passed ? "passed" : "failed",
		  summary);
	call->reply = json_pack("{s:s}", "name", drill.name);
	return PT_OK;
}
