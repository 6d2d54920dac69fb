/* schedule.c: `pontoon snapshot schedule`. */
#include <inttypes.h>

#include "cli/commands.h"
#include "cli/listing.h"
#include "cli/names.h"

static pt_err read_names(struct cli *cli, char volume[NAME_MAX + 1], struct error *error)
{
	TRY(volume_name(cli, cli->args[0], volume, error));
	return check_text(cli, "the schedule's name", cli->args[1], NAME_MAX, error);
}

static pt_err run_add(struct cli *cli, struct error *error)
{
	char volume[NAME_MAX + 1];
	uint64_t every_ms = 0, keep = 0;
	json_t *reply;
	TRY(read_names(cli, volume, error));
	TRY(cli_duration(cli, "every", &every_ms, error));
	TRY(cli_number(cli, "keep", 1, UINT32_MAX, &keep, error));
	if (!cli_has(cli, "every") || !keep)
		return cli_misuse(cli, error, "give both --every and --keep");
	cli_warn_if_unitless(cli, "every");
	json_t *body = json_pack("{s:s, s:I, s:I}", "name", cli->args[1], "every_ms",
				 (json_int_t)MIN(every_ms, INT64_MAX), "keep", (json_int_t)keep);
	TRY(cli_call(cli, "POST", volume_url(volume, "/schedules").text, body, &reply, error));
	cli_report(cli, reply,
		   "Schedule %s takes a snapshot of %s every %s, and keeps %" PRIu64 ".",
		   cli->args[1], volume, format_period(every_ms).text, keep);
	return PT_OK;
}

static void add_row(struct table *table, const json_t *schedule)
{
	uint64_t last_ms = field_number(schedule, "last_ms");
	table_cell(table, "%s", field_text(schedule, "volume"));
	table_cell(table, "%s", field_text(schedule, "name"));
	table_cell(table, "%s", format_period(field_number(schedule, "every_ms")).text);
	table_cell(table, "%" PRIu64, field_number(schedule, "keep"));
	table_cell(table, "%s%s", last_ms ? format_moment(last_ms).text : "-",
		   json_is_true(json_object_get(schedule, "failing"))
			   ? " (failing: see `pontoon events`)"
			   : "");
}

static pt_err fetch_all(struct cli *cli, json_t **schedules, struct error *error)
{
	size_t i;
	json_t *volumes, *volume;
	TRY(cli_call(cli, "GET", "/v1/volumes", NULL, &volumes, error));
	*schedules = json_array();
	json_array_foreach(volumes, i, volume)
		json_array_extend(*schedules, json_object_get(volume, "schedules"));
	json_decref(volumes);
	return PT_OK;
}

static pt_err run_list(struct cli *cli, struct error *error)
{
	static const struct listing listing = { "VOLUME\tNAME\tEVERY\tKEEP\tLAST SNAPSHOT",
						"No schedules.", add_row };
	char volume[NAME_MAX + 1];
	json_t *schedules;
	if (cli->arg_count) {
		TRY(volume_name(cli, cli->args[0], volume, error));
		TRY(cli_call(cli, "GET", volume_url(volume, "/schedules").text, NULL, &schedules,
			     error));
	} else {
		TRY(fetch_all(cli, &schedules, error));
	}
	print_items(cli, &listing, schedules);
	json_decref(schedules);
	return PT_OK;
}

static pt_err run_remove(struct cli *cli, struct error *error)
{
	char volume[NAME_MAX + 1];
	json_t *reply;
	TRY(read_names(cli, volume, error));
	struct url url = volume_url(volume, "");
	url_append(&url, "/schedules/", cli->args[1]);
	TRY(cli_call(cli, "DELETE", url.text, NULL, &reply, error));
	cli_report(cli, reply, "Removed schedule %s. Its snapshots stay.", cli->args[1]);
	return PT_OK;
}

static const struct cli_flag add_flags[] = {
	{ "every", "TIME", "how often to take a snapshot, from 1s", 0 },
	{ "keep", "N", "how many of its snapshots to keep, besides held ones", 0 },
	{ 0 },
};

const struct cli_command schedule_commands[] = {
	{
		.name = "snapshot schedule add",
		.arguments = "VOL NAME",
		.min_args = 2,
		.max_args = 2,
		.summary = "Take snapshots at intervals, and delete the oldest",
		.details = "It deletes only snapshots that it took itself, and none that is held.",
		.example = "pontoon snapshot schedule add data hourly --every 1h --keep 24",
		.flags = add_flags,
		.run = run_add,
	},
	{
		.name = "snapshot schedule list",
		.arguments = "[VOL]",
		.max_args = 1,
		.summary = "List the schedules",
		.example = "pontoon snapshot schedule list data",
		.run = run_list,
	},
	{
		.name = "snapshot schedule remove",
		.arguments = "VOL NAME",
		.min_args = 2,
		.max_args = 2,
		.summary = "Remove a schedule, and keep its snapshots",
		.example = "pontoon snapshot schedule remove data hourly",
		.run = run_remove,
	},
	{ 0 },
};
