/* objective.c: `pontoon objective`. */
#include "cli/objective.h"

#include <inttypes.h>
#include <stdio.h>

#include "cli/commands.h"
#include "cli/listing.h"
#include "cli/names.h"
#include "cli/tally.h"

#define MAX_COPIES 4

static const char *const text_fields[] = { "spread", "on", "write", "after", "snapshots" };

struct objective_text {
	char text[512];
};

static void add_flag(struct objective_text *out, const char *flag, const char *value)
{
	size_t len = strlen(out->text);
	text_format(out->text + len, sizeof(out->text) - len, "%s--%s %s", len ? " " : "", flag,
		    value[0] ? value : "none");
}

/* As the flags that would set it. With `whole`, also the fields that ask for nothing. */
static struct objective_text format_objective(const json_t *objective, bool whole)
{
	struct objective_text out = { "" };
	char after[256] = "";
	if (field_number(objective, "copies"))
		text_format(out.text, sizeof(out.text), "--copies %" PRIu64,
			    field_number(objective, "copies"));
	for (size_t i = 0; i < ARRAY_LEN(text_fields); i++) {
		const char *value = field_text(objective, text_fields[i]);
		if (whole ? json_object_get(objective, text_fields[i]) != NULL
			  : value[0] && strcmp(value, "shared") != 0)
			add_flag(&out, text_fields[i], value);
	}
	if (field_number(objective, "after_ms"))
		text_format(after, sizeof(after), "%s:%s",
			    format_period(field_number(objective, "after_ms")).text,
			    field_text(objective, "after_on"));
	if (after[0] || (whole && json_object_get(objective, "after_ms")))
		add_flag(&out, "after", after);
	return out;
}

void print_objective_in_force(const json_t *objective)
{
	const char *source = field_text(objective, "set_at");
	printf("Objective: %s (from %s)\n", format_objective(objective, false).text,
	       source[0] ? source : "the volume");
}

/* Releases the reply. */
static void print_holder(const struct cli *cli, json_t *reply)
{
	size_t i;
	json_t *warning;
	if (cli->json)
		cli_print_json(reply);
	else
		print_objective_in_force(json_object_get(reply, "in_force"));
	if (!cli->json && json_object_get(reply, "tallies"))
		printf("Of %s, %s would get or lose copies, and %s could not meet it. Nothing was "
		       "changed.\n",
		       format_tally(reply, "all").text, format_tally(reply, "to_change").text,
		       format_tally(reply, "unmet").text);
	json_array_foreach(json_object_get(reply, "warnings"), i, warning)
		(void)fprintf(stderr, "warning: %s\n", json_string_value(warning));
	json_decref(reply);
}

static pt_err run_set(struct cli *cli, struct error *error)
{
	uint64_t copies = 0;
	size_t given = cli_has(cli, "copies");
	json_t *reply;
	TRY(check_path(cli, cli->args[0], error));
	TRY(cli_number(cli, "copies", 1, MAX_COPIES, &copies, error));
	for (size_t i = 0; i < ARRAY_LEN(text_fields); i++) {
		const char *value = cli_value(cli, text_fields[i]);
		given += value != NULL;
		if (value)
			TRY(check_text(cli, "a flag's value", value, NAME_MAX, error));
	}
	if (!given)
		return cli_misuse(cli, error,
				  "give --copies, --spread, --on, --write, --after or --snapshots");
	json_t *body =
		json_pack("{s:s, s:b}", "path", cli->args[0], "dry_run", cli_has(cli, "dry-run"));
	if (copies)
		json_object_set_new(body, "copies", json_integer((json_int_t)copies));
	for (size_t i = 0; i < ARRAY_LEN(text_fields); i++)
		if (cli_has(cli, text_fields[i]))
			json_object_set_new(body, text_fields[i],
					    json_string(cli_value(cli, text_fields[i])));
	TRY(fetch_tallies(cli, "PUT", "/v1/objectives?", body, &reply, error));
	cli_warn_if_unitless(cli, "after");
	print_holder(cli, reply);
	return PT_OK;
}

static pt_err call_on_path(struct cli *cli, const char *method, struct error *error)
{
	struct url url = { "" };
	json_t *reply;
	TRY(check_path(cli, cli->args[0], error));
	url_append(&url, "/v1/objectives?path=", cli->args[0]);
	TRY(cli_call(cli, method, url.text, NULL, &reply, error));
	print_holder(cli, reply);
	return PT_OK;
}

static pt_err run_show(struct cli *cli, struct error *error)
{
	return call_on_path(cli, "GET", error);
}

static pt_err run_unset(struct cli *cli, struct error *error)
{
	return call_on_path(cli, "DELETE", error);
}

static void add_row(struct table *table, const json_t *holder)
{
	const char *warning =
		json_string_value(json_array_get(json_object_get(holder, "warnings"), 0));
	table_cell(table, "%s", field_text(holder, "name"));
	table_cell(table, "%s", format_objective(json_object_get(holder, "own"), true).text);
	table_cell(table, "%s", warning ? warning : "-");
}

static pt_err run_list(struct cli *cli, struct error *error)
{
	static const struct listing listing = { "PATH\tOBJECTIVE\tWARNING", "No objectives.",
						add_row };
	return run_listing(cli, "/v1/objectives?", &listing, error);
}

static const struct cli_flag set_flags[] = {
	{ "copies", "N", "how many copies, from 1 to 4", 0 },
	{ "spread", "LABEL", "no two copies share this label's value; or none", 0 },
	{ "on", "KEY=VALUE", "only on servers with this label; or none", 0 },
	{ "write", "WHERE", "local: new data goes to the client's own node first; or shared", 0 },
	{ "after", "TIME:KEY=VALUE", "where data goes once unused for so long; or none", 0 },
	{ "snapshots", "KEY=VALUE", "where data goes that only snapshots hold; or none", 0 },
	{ "dry-run", NULL, "only say how much would move", 0 },
	{ 0 },
};

const struct cli_command objective_commands[] = {
	{
		.name = "objective set",
		.arguments = "PATH",
		.min_args = 1,
		.max_args = 1,
		.summary = "Say where the data of a tree should be",
		.details = "What is not given stays as it was, or is inherited from above.\n"
			   "Data that is there already moves in the background.",
		.example = "pontoon objective set /data/models --copies 2 --spread rack",
		.flags = set_flags,
		.run = run_set,
	},
	{
		.name = "objective show",
		.arguments = "PATH",
		.min_args = 1,
		.max_args = 1,
		.summary = "Show the objective in force at a path",
		.example = "pontoon objective show /data/models",
		.run = run_show,
	},
	{
		.name = "objective list",
		.summary = "List the paths that have an objective",
		.example = "pontoon objective list",
		.run = run_list,
	},
	{
		.name = "objective unset",
		.arguments = "PATH",
		.min_args = 1,
		.max_args = 1,
		.summary = "Let a path inherit its whole objective again",
		.example = "pontoon objective unset /data/models",
		.run = run_unset,
	},
	{ 0 },
};
