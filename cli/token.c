/* token.c: `pontoon token` and `pontoon audit`. */
#include <inttypes.h>
#include <stdio.h>

#include "cli/commands.h"
#include "cli/listing.h"
#include "cli/names.h"

#define DEFAULT_AUDIT_ENTRIES 100

static pt_err run_create(struct cli *cli, struct error *error)
{
	const char *role = cli_value(cli, "role"), *glob;
	json_t *token;
	if (!role || (strcmp(role, "admin") != 0 && strcmp(role, "operator") != 0 &&
		      strcmp(role, "reader") != 0 && strcmp(role, "replica") != 0))
		return cli_misuse(cli, error, "--role must be admin, operator, reader or replica");
	TRY(check_text(cli, "the name", cli->args[0], NAME_MAX, error));
	for (size_t i = 0; (glob = cli_nth_value(cli, "volume", i)); i++)
		TRY(check_text(cli, "--volume", glob, NAME_MAX, error));
	json_t *volumes = json_array();
	for (size_t i = 0; (glob = cli_nth_value(cli, "volume", i)); i++)
		json_array_append_new(volumes, json_string(glob + (glob[0] == '/')));
	TRY(cli_call(cli, "POST", "/v1/tokens",
		     json_pack("{s:s, s:s, s:o}", "name", cli->args[0], "role", role, "volumes",
			       volumes),
		     &token, error));
	if (cli->json) {
		cli_print_json(token);
	} else {
		(void)fprintf(stderr,
			      "The token '%s' has the role %s%s. It is shown only now; put it in "
			      "client.conf as `token`:\n",
			      cli->args[0], role,
			      cli_has(cli, "volume") ? "" : ", on every volume");
		puts(field_text(token, "token"));
	}
	json_decref(token);
	return PT_OK;
}

static void add_token(struct table *table, const json_t *token)
{
	char volumes[2048] = "";
	size_t i;
	json_t *glob;
	json_array_foreach(json_object_get(token, "volumes"), i, glob)
		text_format(volumes + strlen(volumes), sizeof(volumes) - strlen(volumes), "%s%s",
			    i ? "," : "", json_is_string(glob) ? json_string_value(glob) : "?");
	table_cell(table, "%s", field_text(token, "name"));
	table_cell(table, "%s", field_text(token, "role"));
	table_cell(table, "%s", format_moment(field_number(token, "created_ms")).text);
	table_cell(table, "%s", volumes[0] ? volumes : "all");
}

static pt_err run_list(struct cli *cli, struct error *error)
{
	static const struct listing listing = { "NAME\tROLE\tCREATED\tVOLUMES",
						"There is no token but admin_token in mds.conf.",
						add_token };
	return run_listing(cli, "/v1/tokens?", &listing, error);
}

static pt_err run_revoke(struct cli *cli, struct error *error)
{
	struct url url = { "" };
	json_t *reply;
	TRY(check_text(cli, "the name", cli->args[0], NAME_MAX, error));
	url_append(&url, "/v1/tokens/", cli->args[0]);
	TRY(cli_call(cli, "DELETE", url.text, NULL, &reply, error));
	cli_report(cli, reply, "Revoked the token %s", cli->args[0]);
	return PT_OK;
}

static void add_entry(struct table *table, const json_t *entry)
{
	table_cell(table, "%s", format_moment(field_number(entry, "time_ms")).text);
	table_cell(table, "%s", field_text(entry, "token"));
	table_cell(table, "%s", field_text(entry, "address"));
	table_cell(table, "%s", field_text(entry, "outcome"));
	table_cell(table, "%s", field_text(entry, "request"));
}

static pt_err run_audit(struct cli *cli, struct error *error)
{
	static const struct listing listing = { "TIME\tTOKEN\tFROM\tOUTCOME\tREQUEST",
						"Nothing has been changed yet.", add_entry };
	char url[64] = "/v1/audit?";
	uint64_t last = DEFAULT_AUDIT_ENTRIES;
	TRY(cli_number(cli, "last", 1, INT64_MAX, &last, error));
	if (!cli_has(cli, "all"))
		text_format(url, sizeof(url), "/v1/audit?last=%" PRIu64 "&", last);
	return run_listing(cli, url, &listing, error);
}

static const struct cli_flag create_flags[] = {
	{ "role", "ROLE", "admin, operator, reader or replica; required", 0 },
	{ "volume", "GLOB", "keep it to these volumes; may be repeated (default: all)", 0 },
	{ 0 },
};

static const struct cli_flag audit_flags[] = {
	{ "last", "N", "how many changes to show (default: 100)", 0 },
	{ "all", NULL, "show all that are kept", 0 },
	{ 0 },
};

const struct cli_command token_commands[] = {
	{
		.name = "token create",
		.arguments = "NAME",
		.min_args = 1,
		.max_args = 1,
		.summary = "Make a token for the control API, and show it once",
		.details =
			"A reader looks. An operator also snapshots, clones and restores. The\n"
			"names of its clones must match --volume too. A replica token only lets\n"
			"another site replicate volumes to this one.",
		.example = "pontoon token create job-7 --role operator --volume 'team-a*'",
		.flags = create_flags,
		.run = run_create,
	},
	{
		.name = "token list",
		.summary = "List the tokens, without their secrets",
		.example = "pontoon token list",
		.run = run_list,
	},
	{
		.name = "token revoke",
		.arguments = "NAME",
		.min_args = 1,
		.max_args = 1,
		.summary = "Make a token useless, at once",
		.example = "pontoon token revoke job-7",
		.run = run_revoke,
	},
	{
		.name = "audit",
		.summary = "Show who has changed what, and when",
		.example = "pontoon audit --last 20",
		.flags = audit_flags,
		.run = run_audit,
	},
	{ 0 },
};
