/* objectives.c: /v1/objectives. */
#include "mds/ops/objectives.h"

#include <ctype.h>

#include "common/config.h"
#include "mds/control/listing.h"
#include "mds/fs/path.h"
#include "mds/ops/assess.h"
#include "mds/ops/walk.h"

#define NOTHING "none"

static json_t *label_to_json(const struct label *label)
{
	char text[2 * LABEL_SIZE];
	text_format(text, sizeof(text), "%s=%s", label->key, label->value);
	return label->key[0] ? json_of_text(text) : json_null();
}

static json_t *fields_to_json(const struct objective *objective, unsigned fields)
{
	json_t *object = json_object();
	if (fields & OBJECTIVE_COPIES)
		json_object_set_new(object, "copies", json_of_count(objective->copies));
	if (fields & OBJECTIVE_SPREAD)
		json_object_set_new(object, "spread",
				    objective->spread[0] ? json_of_text(objective->spread)
							 : json_null());
	if (fields & OBJECTIVE_ON)
		json_object_set_new(object, "on", label_to_json(&objective->on));
	if (fields & OBJECTIVE_WRITE)
		json_object_set_new(object, "write",
				    json_string(objective->write_local ? "local" : "shared"));
	if (fields & OBJECTIVE_AFTER) {
		json_object_set_new(object, "after_ms", json_of_count(objective->after_ms));
		json_object_set_new(object, "after_on", label_to_json(&objective->after));
	}
	if (fields & OBJECTIVE_SNAPSHOTS)
		json_object_set_new(object, "snapshots", label_to_json(&objective->snapshots));
	return object;
}

json_t *objective_to_json(struct task *task, const struct volume *volume, const struct inode *inode)
{
	struct objective objective;
	objective_resolve(task, volume, inode, &objective);
	json_t *object = fields_to_json(&objective, OBJECTIVE_ALL);
	json_object_set_new(
		object, "set_at",
		objective.source
			? json_of_path(task, (struct file_id){ inode->id.volume, objective.source })
			: json_null());
	return object;
}

static void warn_of_goal(json_t *warnings, const struct fleet *fleet,
			 const struct objective *objective, uint64_t unused_ms)
{
	struct placement_goal goal = objective_goal(objective, fleet, unused_ms);
	const struct label *on = unused_ms ? &objective->after : &objective->on;
	size_t possible = goal_possible_copies(fleet, &goal);
	char text[512];
	if (possible == goal.copies || (unused_ms && label_is_cold(fleet, on)))
		return;
	static const struct label none;
	if (label_is_cold(fleet, on))
		on = &none;
	if (!possible && on->key[0])
		text_format(text, sizeof(text), "no data server in use has the label %s=%s",
			    on->key, on->value);
	else
		text_format(text, sizeof(text),
			    "the data servers%s%s%s%s can hold only %zu of %zu copies, each on "
			    "another host%s%s",
			    on->key[0] ? " with " : "", on->key, on->key[0] ? "=" : "", on->value,
			    possible, goal.copies, goal.spread ? " and " : "", objective->spread);
	json_array_append_new(warnings, json_of_text(text));
}

static json_t *warnings_of(const struct fleet *fleet, const struct objective *objective)
{
	json_t *warnings = json_array();
	size_t count, local = 0;
	const struct placement_server *servers = fleet_members(fleet, &count);
	for (size_t i = 0; i < count; i++)
		local += servers[i].local_count;
	warn_of_goal(warnings, fleet, objective, 0);
	if (objective->after_ms)
		warn_of_goal(warnings, fleet, objective, objective->after_ms);
	if (objective->snapshots.key[0] && !label_is_cold(fleet, &objective->snapshots)) {
		struct objective held = *objective;
		held.on = held.snapshots;
		warn_of_goal(warnings, fleet, &held, 0);
	}
	if (objective->write_local && !local)
		json_array_append_new(warnings,
				      json_string("no data server is local to any client; see "
						  "`pontoon ds set --local-to`"));
	return warnings;
}

struct reason_text explain_unmet(const struct fleet *fleet, const struct objective *objective)
{
	struct reason_text reason = {
		"the data servers that suit it are full, or share a host with a copy"
	};
	json_t *warnings = json_array();
	warn_of_goal(warnings, fleet, objective, 0);
	if (objective->after_ms)
		warn_of_goal(warnings, fleet, objective, objective->after_ms);
	if (json_array_size(warnings))
		text_format(reason.text, sizeof(reason.text), "%s",
			    json_string_value(json_array_get(warnings, 0)));
	json_decref(warnings);
	return reason;
}

static json_t *holder_to_json(struct control_call *call, const struct volume *volume,
			      const struct inode *inode)
{
	struct task *task = &call->request.task;
	struct objective own, resolved;
	objective_get(task, inode, &own);
	objective_resolve(task, volume, inode, &resolved);
	return json_pack("{s:o, s:o, s:o, s:o}", "name", json_of_path(task, inode->id), "own",
			 fields_to_json(&own, own.fields), "in_force",
			 objective_to_json(task, volume, inode), "warnings",
			 warnings_of(call->request.mds->fleet, &resolved));
}

static pt_err list_objectives(struct control_call *call, struct error *error)
{
	struct task *task = &call->request.task;
	struct volume volume;
	struct inode inode;
	uint64_t place[2]; /* The volume before the one to look at, and an inode. */
	TRY(page_begin(call, place, ARRAY_LEN(place), error));
	for (size_t rows = 0; rows < PAGE_ITEMS; rows++) {
		if (!volume_next(task, place[0], &volume))
			return PT_OK;
		bool found = objective_next_holder(task, &volume, place[1], &inode);
		if (found && inode.links)
			page_add(call, holder_to_json(call, &volume, &inode));
		place[0] = volume.id - found;
		place[1] = found ? inode.id.inode + 1 : 0;
	}
	page_set_next(call, place, ARRAY_LEN(place));
	return PT_OK;
}

pt_err resolve_tree_in(struct control_call *call, const json_t *object, struct volume *volume,
		       struct inode *inode, struct error *error)
{
	char path[PATH_MAX];
	TRY(field_get_text(object, "path", path, sizeof(path), error));
	return admin_resolve_tree(&call->request, path, volume, inode, error);
}

pt_err get_objectives(struct control_call *call, struct error *error)
{
	struct volume volume;
	struct inode inode;
	if (!json_object_get(call->query, "path"))
		return list_objectives(call, error);
	TRY(resolve_tree_in(call, call->query, &volume, &inode, error));
	call->reply = holder_to_json(call, &volume, &inode);
	return PT_OK;
}

static bool is_tidy(const char *text)
{
	for (const char *at = text; *at; at++)
		if (iscntrl((unsigned char)*at) || (*at == ' ' && (at == text || !at[1])))
			return false;
	return true;
}

bool label_is_plain(const struct label *label)
{
	return is_tidy(label->key) && is_tidy(label->value) && !strchr(label->key, '=') &&
	       !strchr(label->value + strcspn(label->value, ",; "), '=');
}

bool label_parse(const char *text, struct label *label)
{
	size_t len = strcspn(text, "=");
	return len && text[len] &&
	       text_format(label->key, sizeof(label->key), "%.*s", (int)len, text) &&
	       text_format(label->value, sizeof(label->value), "%s", text + len + 1) &&
	       label_is_plain(label);
}

static bool parse_spread(const char *text, struct objective *objective)
{
	return text[0] && !strchr(text, '=') &&
	       text_format(objective->spread, sizeof(objective->spread), "%s", text);
}

static bool parse_on(const char *text, struct objective *objective)
{
	return label_parse(text, &objective->on);
}

static bool parse_snapshots(const char *text, struct objective *objective)
{
	return label_parse(text, &objective->snapshots);
}

static bool parse_write(const char *text, struct objective *objective)
{
	objective->write_local = strcmp(text, "local") == 0;
	return objective->write_local || strcmp(text, "shared") == 0;
}

static bool parse_after(const char *text, struct objective *objective)
{
	char time[32];
	size_t len = strcspn(text, ":");
	return text[len] && text_format(time, sizeof(time), "%.*s", (int)len, text) &&
	       parse_duration(time, &objective->after_ms) &&
	       label_parse(text + len + 1, &objective->after);
}

static pt_err read_objective(const json_t *body, struct objective *objective, struct error *error)
{
	static const struct {
		const char *name, *form;
		enum objective_field field;
		bool (*parse)(const char *text, struct objective *objective);
	} texts[] = {
		{ "spread", "a label's key, as in rack, or none", OBJECTIVE_SPREAD, parse_spread },
		{ "on", "KEY=VALUE, as in tier=flash, or none", OBJECTIVE_ON, parse_on },
		{ "write", "local or shared", OBJECTIVE_WRITE, parse_write },
		{ "after", "TIME:KEY=VALUE, as in 7d:tier=disk, or none", OBJECTIVE_AFTER,
		  parse_after },
		{ "snapshots", "KEY=VALUE, as in tier=cold, or none", OBJECTIVE_SNAPSHOTS,
		  parse_snapshots },
	};
	bool has_copies;
	uint64_t copies = 0;
	TRY(field_get_number(body, "copies", UINT32_MAX, &has_copies, &copies, error));
	*objective = (struct objective){ .fields = has_copies ? OBJECTIVE_COPIES : 0,
					 .copies = (uint32_t)copies };
	for (size_t i = 0; i < ARRAY_LEN(texts); i++) {
		const json_t *field = json_object_get(body, texts[i].name);
		const char *text = json_string_value(field);
		if (!field)
			continue;
		if (!text || (strcmp(text, NOTHING) != 0 && !texts[i].parse(text, objective)))
			return error_set(error, PT_ERR_INVALID, "'%s' must be %s", texts[i].name,
					 texts[i].form);
		objective->fields |= texts[i].field;
	}
	return PT_OK;
}

static void forecast(void *arg, UNUSED struct file_id file, struct blob *blob)
{
	struct control_call *call = arg;
	struct assessment assessment;
	blob_assess(call->request.mds, &call->request.task, blob, &assessment);
	tally_add(call, "all", blob);
	if (assessment.plan.action == PLAN_UNMET)
		tally_add(call, "unmet", blob);
	else if (assessment.plan.action != PLAN_MET)
		tally_add(call, "to_change", blob);
}

pt_err set_objective(struct control_call *call, struct error *error)
{
	struct objective given;
	struct volume volume;
	struct inode inode;
	struct walk walk = { .top = &inode, .visit = forecast, .arg = call };
	bool dry_run;
	TRY(fields_check(call->body,
			 (const char *[]){ "path", "copies", "spread", "on", "write", "after",
					   "snapshots", "dry_run", NULL },
			 error));
	TRY(field_get_bool(call->body, "dry_run", &dry_run, error));
	TRY(read_objective(call->body, &given, error));
	TRY(resolve_tree_in(call, call->body, &volume, &inode, error));
	TRY(admin_objective_set(&call->request, &volume, &inode, &given, dry_run, error));
	if (!dry_run) {
		call->reply = holder_to_json(call, &volume, &inode);
		return PT_OK;
	}
	TRY(tally_page(call, &walk, (const char *[]){ "all", "to_change", "unmet", NULL }, error));
	json_object_update_new(call->reply, holder_to_json(call, &volume, &inode));
	task_undo(&call->request.task);
	return PT_OK;
}

pt_err unset_objective(struct control_call *call, struct error *error)
{
	struct volume volume;
	struct inode inode;
	TRY(resolve_tree_in(call, call->query, &volume, &inode, error));
	TRY(admin_objective_unset(&call->request, &inode, error));
	call->reply = holder_to_json(call, &volume, &inode);
	return PT_OK;
}
