/* settings.c: /v1/config. */
#include "mds/core/settings.h"

#include <inttypes.h>

#include "common/config.h"
#include "mds/control/call.h"
#include "mds/ops/steward.h"
#include "mds/ops/survey.h"

static const struct unit {
	const char *name, *example;
	bool (*parse)(const char *text, uint64_t *value);
} units[] = {
	[UNIT_MS] = { "ms", "a time, such as 10m", parse_duration },
	[UNIT_BYTES] = { "bytes", "a size, such as 100M", parse_size },
	[UNIT_NUMBER] = { "number", "a whole number", parse_number },
};

pt_err list_settings(struct control_call *call, struct error *error UNUSED)
{
	call->reply = json_array();
	for (enum setting setting = 0; setting < SETTING_COUNT; setting++) {
		const struct setting_info *info = setting_info(setting);
		uint64_t value = setting_get(&call->request.task, setting);
		json_array_append_new(call->reply,
				      json_pack("{s:s, s:o, s:o, s:s, s:s}", "name", info->name,
						"value", json_of_count(value), "default",
						json_of_count(info->usual), "unit",
						units[info->unit].name, "meaning", info->meaning));
	}
	return PT_OK;
}

static struct size_text format_bound(const struct setting_info *info, uint64_t value)
{
	struct size_text out = format_size(value);
	if (info->unit != UNIT_BYTES)
		text_format(out.text, sizeof(out.text), "%" PRIu64 "%s",
			    info->unit == UNIT_MS ? value / 1000 : value,
			    info->unit == UNIT_MS ? "s" : "");
	return out;
}

static pt_err read_value(const struct setting_info *info, const json_t *field, uint64_t *value,
			 struct error *error)
{
	const char *text = json_string_value(field);
	*value = (uint64_t)json_integer_value(field);
	if ((text ? units[info->unit].parse(text, value) : json_is_integer(field)) &&
	    *value >= info->least && *value <= info->most)
		return PT_OK;
	return error_set(error, PT_ERR_INVALID, "%s must be %s, from %s to %s", info->name,
			 units[info->unit].example, format_bound(info, info->least).text,
			 format_bound(info, info->most).text);
}

pt_err set_settings(struct control_call *call, struct error *error)
{
	const char *names[SETTING_COUNT + 1] = { NULL };
	for (enum setting setting = 0; setting < SETTING_COUNT; setting++)
		names[setting] = setting_info(setting)->name;
	TRY(fields_check(call->body, names, error));
	for (enum setting setting = 0; setting < SETTING_COUNT; setting++) {
		const json_t *field = json_object_get(call->body, names[setting]);
		uint64_t value;
		if (!field)
			continue;
		TRY(read_value(setting_info(setting), field, &value, error));
		setting_put(&call->request.task, setting, value);
		if (setting == SETTING_COLD_IDLE)
			survey_afresh(&call->request.task, false);
	}
	steward_wake(call->request.mds);
	return list_settings(call, error);
}
