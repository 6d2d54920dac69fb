/* exports.c: /v1/volumes/V/exports. */
#include "mds/ops/exports.h"

#include "mds/control/call.h"
#include "mds/ops/admin.h"

static const struct {
	const char *field;
	enum export_flag flag;
} options[] = {
	{ "read_only", EXPORT_READ_ONLY },
	{ "no_root_squash", EXPORT_TRUST_ROOT },
	{ "insecure", EXPORT_ANY_PORT },
};

static json_t *rule_to_json(const struct volume *volume, const struct export_rule *rule)
{
	struct address_text network = network_format(&rule->network);
	json_t *json = json_pack("{s:s, s:s, s:o}", "name", network.text, "network", network.text,
				 "volume", json_of_text(volume->name));
	for (size_t i = 0; i < ARRAY_LEN(options); i++)
		json_object_set_new(json, options[i].field,
				    json_boolean(rule->flags & options[i].flag));
	return json;
}

json_t *exports_to_json(const struct volume *volume)
{
	json_t *list = json_array();
	for (size_t i = 0; i < volume->rule_count; i++)
		json_array_append_new(list, rule_to_json(volume, &volume->rules[i]));
	return list;
}

static pt_err read_network(const json_t *object, struct network *network, struct error *error)
{
	const char *text = json_string_value(json_object_get(object, "network"));
	if (text && network_parse(text, network))
		return PT_OK;
	return error_set(error, PT_ERR_INVALID,
			 "'network' must be given, as a network such as \"10.0.1.0/24\"");
}

pt_err list_exports(struct control_call *call, struct error *error)
{
	struct volume volume;
	TRY(admin_volume_find(&call->request.task, call->name, &volume, error));
	call->reply = exports_to_json(&volume);
	return PT_OK;
}

pt_err add_export(struct control_call *call, struct error *error)
{
	struct export_rule rule = { .flags = 0 };
	struct volume volume;
	TRY(fields_check(
		call->body,
		(const char *[]){ "network", "read_only", "no_root_squash", "insecure", NULL },
		error));
	TRY(read_network(call->body, &rule.network, error));
	for (size_t i = 0; i < ARRAY_LEN(options); i++) {
		bool set;
		TRY(field_get_bool(call->body, options[i].field, &set, error));
		rule.flags |= set ? options[i].flag : 0;
	}
	TRY(admin_export_add(&call->request.task, call->name, &rule, &volume, error));
	call->reply = rule_to_json(&volume, &rule);
	return PT_OK;
}

pt_err remove_export(struct control_call *call, struct error *error)
{
	struct network network;
	struct volume volume;
	TRY(read_network(call->query, &network, error));
	TRY(admin_export_remove(&call->request.task, call->name, &network, &volume, error));
	call->reply = json_pack("{s:s}", "name", network_format(&network).text);
	return PT_OK;
}
