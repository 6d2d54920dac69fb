/* upgrade.c: `pontoon upgrade`. */
#include <inttypes.h>
#include <stdio.h>

#include "cli/commands.h"

static bool is_in_state(const json_t *upgrade, const char *state)
{
	return strcmp(field_text(upgrade, "state"), state) == 0;
}

static void print_upgrade(const json_t *upgrade)
{
	size_t i;
	json_t *member;
	printf("Format   %" PRIu64 "\n", field_number(upgrade, "format"));
	if (is_in_state(upgrade, "finalized"))
		puts("Upgrade  finalized");
	else if (is_in_state(upgrade, "ready"))
		puts("Upgrade  ready for `pontoon upgrade finalize`; until then any node can go "
		     "back");
	else
		printf("Upgrade  under way; %s\n", field_text(upgrade, "obstacle"));
	putchar('\n');
	struct table table = table_new("MEMBER\tROLE\tVERSION");
	json_array_foreach(json_object_get(upgrade, "members"), i, member) {
		const char *version = field_text(member, "version");
		table_cell(&table, "%s", field_text(member, "name"));
		table_cell(&table, "%s", field_text(member, "role"));
		table_cell(&table, "%s", version[0] ? version : "-");
	}
	table_print(&table);
}

static pt_err fetch_upgrade(struct cli *cli, json_t **upgrade, struct error *error)
{
	pt_err err = cli_call(cli, "GET", "/v1/upgrade", NULL, upgrade, error);
	if (err != PT_ERR_NOT_FOUND)
		return err;
	return error_set(error, PT_ERR_CONFLICT,
			 "the leader still runs 0.1.0, which knows of no upgrade: upgrade the "
			 "followers, and then it");
}

static pt_err run_status(struct cli *cli, struct error *error)
{
	json_t *upgrade;
	TRY(fetch_upgrade(cli, &upgrade, error));
	if (cli->json)
		cli_print_json(upgrade);
	else
		print_upgrade(upgrade);
	json_decref(upgrade);
	return PT_OK;
}

static pt_err run_finalize(struct cli *cli, struct error *error)
{
	json_t *upgrade;
	TRY(fetch_upgrade(cli, &upgrade, error));
	bool is_ready = is_in_state(upgrade, "ready");
	bool is_final = is_in_state(upgrade, "finalized");
	if (is_final) {
		cli_report(cli, upgrade, "There is no upgrade to finalize.");
		return PT_OK;
	}
	if (!is_ready)
		error_set(error, PT_ERR_CONFLICT, "%s", field_text(upgrade, "obstacle"));
	json_decref(upgrade);
	if (!is_ready)
		return error->code;
	TRY(cli_confirm_in_cluster(cli, error,
				   "Finalize the upgrade, after which no node can go back"));
	TRY(cli_call(cli, "POST", "/v1/upgrade/finalize", json_object(), &upgrade, error));
	cli_report(cli, upgrade, "The upgrade is final. The cluster now stores format %" PRIu64 ".",
		   field_number(upgrade, "format"));
	return PT_OK;
}

const struct cli_command upgrade_commands[] = {
	{
		.name = "upgrade status",
		.summary = "Show each member's version, and whether an upgrade is final",
		.example = "pontoon upgrade status",
		.run = run_status,
	},
	{
		.name = "upgrade finalize",
		.summary = "Move to the new release's format, once every member runs it",
		.details = "Until then any node can go back to the release before, and what that\n"
			   "would not honour is refused. Afterwards it no longer opens the store.",
		.example = "pontoon upgrade finalize",
		.run = run_finalize,
	},
	{ 0 },
};
