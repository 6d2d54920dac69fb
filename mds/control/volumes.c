/* volumes.c: /v1/volumes. */
#include "mds/control/call.h"
#include "mds/fs/quota.h"
#include "mds/ops/admin.h"
#include "mds/ops/retire.h"

#define VOLUMES_A_STEP 256
#define SETTING_FIELDS                                                                             \
	"segment_size", "copies", "uid", "gid", "mode", "allow", "keep_versions",                  \
		"keep_versions_ms", "quota_bytes", "quota_files"

static json_t *with_usage(struct task *task, const struct volume *volume, json_t *json)
{
	struct tally tally;
	bool counted = tally_get(task, view_live(volume->branch), &tally);
	/* clang-format off */
	json_object_update_new(json, json_pack("{s:o, s:o, s:o?, s:o?, s:b}",
		"quota_bytes", json_of_count(volume->quota_bytes),
		"quota_files", json_of_count(volume->quota_files),
		"used_bytes", counted ? json_of_count(tally.usage.bytes) : NULL,
		"used_files", counted ? json_of_count(tally.usage.files) : NULL,
		"counting", !tally_is_complete(&tally)));
	/* clang-format on */
	return json;
}

json_t *volume_to_json(struct control_call *call, const struct volume *volume)
{
	struct task *task = &call->request.task;
	const struct node_options *options = call->control->options;
	struct inode root;
	bool has_root = inode_get(task, volume, volume->root, &root);
	INVARIANT(has_root);
	json_t *allow = json_array(), *open = json_array();
	for (size_t i = 0; i < volume->rule_count; i++)
		json_array_append_new(allow,
				      json_string(network_format(&volume->rules[i].network).text));
	for (size_t i = 0; i < options->open_network_count; i++)
		json_array_append_new(open,
				      json_string(network_format(&options->open_networks[i]).text));
	/* clang-format off */
	json_t *json = json_pack("{s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o?, s:b, s:o, s:o, s:o}",
		"name", json_of_text(volume->name),
		"segment_size", json_of_count(volume->segment_bytes),
		"copies", json_of_count(volume_copies(volume)),
		"uid", json_of_count(root.uid),
		"gid", json_of_count(root.gid),
		"mode", json_sprintf("%04o", root.mode & MODE_ALL),
		"allow", allow,
		"open_networks", open,
		"keep_versions", json_of_count(volume->keep_versions),
		"keep_versions_ms", json_of_count(volume->keep_versions_ms),
		"origin", branch_depth(task->txn, volume->branch) ? json_of_text(volume->origin) : NULL,
		"splitting", volume_is_flattening(task, volume),
		"snapshots", json_of_count(volume->snapshot_count),
		"exports", exports_to_json(volume),
		"schedules", schedules_to_json(task, volume));
	/* clang-format on */
	return with_usage(task, volume, json);
}

static pt_err read_owner(const json_t *body, struct volume_settings *settings, struct error *error)
{
	uint64_t uid = 0, gid = 0;
	bool has_gid;
	TRY(field_get_number(body, "uid", UINT32_MAX - 1, &settings->has_owner, &uid, error));
	TRY(field_get_number(body, "gid", UINT32_MAX - 1, &has_gid, &gid, error));
	if (has_gid != settings->has_owner)
		return error_set(error, PT_ERR_INVALID, "give both 'uid' and 'gid', or neither");
	settings->uid = (uint32_t)uid;
	settings->gid = (uint32_t)gid;
	return PT_OK;
}

/* A string, because the number 755 would be a mode that nobody meant. */
static pt_err read_mode(const json_t *field, struct volume_settings *settings, struct error *error)
{
	const char *text = json_string_value(field);
	if (!field)
		return PT_OK;
	if (!text || !text[0] || text[strspn(text, "01234567")] ||
	    strtoul(text, NULL, 8) > MODE_ALL)
		return error_set(error, PT_ERR_INVALID,
				 "'mode' must be a string of octal digits, such as \"2775\"");
	settings->has_mode = true;
	settings->mode = (uint32_t)strtoul(text, NULL, 8);
	return PT_OK;
}

static pt_err read_rules(const json_t *field, struct volume_settings *settings, struct error *error)
{
	if (!field)
		return PT_OK;
	if (!json_is_array(field) || json_array_size(field) > VOLUME_MAX_RULES)
		return error_set(error, PT_ERR_INVALID,
				 "'allow' must be a list of at most %d networks", VOLUME_MAX_RULES);
	settings->has_rules = true;
	settings->rule_count = json_array_size(field);
	for (size_t i = 0; i < settings->rule_count; i++) {
		const char *text = json_string_value(json_array_get(field, i));
		if (!text || !network_parse(text, &settings->rules[i].network))
			return error_set(
				error, PT_ERR_INVALID,
				"item %zu of 'allow' is not a network such as \"10.0.1.0/24\"",
				i + 1);
	}
	return PT_OK;
}

pt_err volume_settings_read(const json_t *body, struct volume_settings *settings,
			    struct error *error)
{
	*settings = (struct volume_settings){ 0 };
	TRY(field_get_number(body, "segment_size", INT64_MAX, &settings->has_segment_bytes,
			     &settings->segment_bytes, error));
	TRY(field_get_number(body, "copies", INT64_MAX, &settings->has_copies, &settings->copies,
			     error));
	TRY(field_get_number(body, "keep_versions", INT64_MAX, &settings->has_keep_versions,
			     &settings->keep_versions, error));
	TRY(field_get_number(body, "keep_versions_ms", INT64_MAX, &settings->has_keep_versions_ms,
			     &settings->keep_versions_ms, error));
	TRY(field_get_number(body, "quota_bytes", INT64_MAX, &settings->has_quota_bytes,
			     &settings->quota_bytes, error));
	TRY(field_get_number(body, "quota_files", INT64_MAX, &settings->has_quota_files,
			     &settings->quota_files, error));
	TRY(read_owner(body, settings, error));
	TRY(read_mode(json_object_get(body, "mode"), settings, error));
	return read_rules(json_object_get(body, "allow"), settings, error);
}

pt_err create_volume(struct control_call *call, struct error *error)
{
	char name[VOLUME_NAME_SIZE];
	struct volume_settings settings;
	struct volume volume;
	TRY(fields_check(call->body, (const char *[]){ "name", SETTING_FIELDS, NULL }, error));
	TRY(field_get_text(call->body, "name", name, sizeof(name), error));
	TRY(volume_settings_read(call->body, &settings, error));
	TRY(admin_volume_create(&call->request, name, &settings, &volume, error));
	call->reply = volume_to_json(call, &volume);
	return PT_OK;
}

pt_err set_volume(struct control_call *call, struct error *error)
{
	struct volume_settings settings;
	struct volume volume;
	TRY(fields_check(call->body, (const char *[]){ SETTING_FIELDS, NULL }, error));
	TRY(volume_settings_read(call->body, &settings, error));
	TRY(admin_volume_set(&call->request, call->name, &settings, &volume, error));
	call->reply = volume_to_json(call, &volume);
	return PT_OK;
}

pt_err rename_volume(struct control_call *call, struct error *error)
{
	char name[VOLUME_NAME_SIZE];
	struct volume volume;
	TRY(fields_check(call->body, (const char *[]){ "name", NULL }, error));
	TRY(field_get_text(call->body, "name", name, sizeof(name), error));
	TRY(admin_volume_rename(&call->request, call->name, name, &volume, error));
	call->reply = volume_to_json(call, &volume);
	return PT_OK;
}

pt_err split_volume(struct control_call *call, struct error *error)
{
	struct volume volume;
	TRY(admin_volume_split(&call->request, call->name, &volume, error));
	call->reply = volume_to_json(call, &volume);
	return PT_OK;
}

pt_err delete_volume(struct control_call *call, struct error *error)
{
	bool recursive;
	TRY(query_get_bool(call->query, "recursive", &recursive, error));
	TRY(admin_volume_delete(&call->request, call->name, recursive, error));
	call->reply = json_pack("{s:o}", "name", json_of_text(call->name));
	return PT_OK;
}

pt_err get_volume(struct control_call *call, struct error *error)
{
	struct volume volume;
	if (!volume_find(&call->request.task, slice_of_text(call->name), &volume))
		return error_set(error, PT_ERR_NOT_FOUND,
				 "there is no volume '%.100s'; see `pontoon volume list`",
				 call->name);
	call->reply = volume_to_json(call, &volume);
	return PT_OK;
}

pt_err list_volumes(struct control_call *call, struct error *error UNUSED)
{
	struct volume volume;
	if (!call->reply)
		call->reply = json_array();
	for (size_t n = 0; n < VOLUMES_A_STEP; n++, call->cursor = volume.id) {
		if (!volume_next(&call->request.task, call->cursor, &volume))
			return PT_OK;
		if (token_has_volume(&call->caller, slice_of_text(volume.name)))
			json_array_append_new(call->reply, volume_to_json(call, &volume));
	}
	return task_yield(&call->request.task);
}
