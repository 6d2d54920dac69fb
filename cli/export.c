/* export.c: `pontoon export`. */
#include "cli/commands.h"
#include "cli/listing.h"
#include "cli/names.h"

static pt_err read_args(struct cli *cli, char volume[NAME_MAX + 1], struct address_text *network,
			struct error *error)
{
	struct network parsed;
	TRY(volume_name(cli, cli->args[0], volume, error));
	if (!network_parse(cli->args[1], &parsed))
		return cli_misuse(cli, error, "'%s' is not a network such as 10.0.1.0/24",
				  cli->args[1]);
	*network = network_format(&parsed);
	return PT_OK;
}

static const char *choose(const json_t *rule, const char *field, const char *yes, const char *no)
{
	return json_is_true(json_object_get(rule, field)) ? yes : no;
}

static pt_err run_add(struct cli *cli, struct error *error)
{
	char volume[NAME_MAX + 1];
	struct address_text network;
	json_t *rule;
	TRY(read_args(cli, volume, &network, error));
	json_t *body =
		json_pack("{s:s, s:b, s:b, s:b}", "network", network.text, "read_only",
			  cli_has(cli, "ro"), "no_root_squash", cli_has(cli, "no-root-squash"),
			  "insecure", cli_has(cli, "insecure"));
	TRY(cli_call(cli, "POST", volume_url(volume, "/exports").text, body, &rule, error));
	cli_report(cli, rule, "Volume %s is open to %s: %s, root %s, from %s.", volume,
		   network.text, choose(rule, "read_only", "read-only", "read-write"),
		   choose(rule, "no_root_squash", "trusted", "squashed"),
		   choose(rule, "insecure", "any port", "ports below 1024"));
	return PT_OK;
}

static pt_err run_remove(struct cli *cli, struct error *error)
{
	char volume[NAME_MAX + 1];
	struct address_text network;
	json_t *reply;
	TRY(read_args(cli, volume, &network, error));
	struct url url = volume_url(volume, "");
	url_append(&url, "/exports?network=", network.text);
	TRY(cli_call(cli, "DELETE", url.text, NULL, &reply, error));
	cli_report(cli, reply, "Removed the rule for %s from volume %s.", network.text, volume);
	return PT_OK;
}

static void add_row(struct table *table, const json_t *rule)
{
	table_cell(table, "%s", field_text(rule, "volume"));
	table_cell(table, "%s", field_text(rule, "network"));
	table_cell(table, "%s", choose(rule, "read_only", "read-only", "read-write"));
	table_cell(table, "%s", choose(rule, "no_root_squash", "trusted", "squashed"));
	table_cell(table, "%s", choose(rule, "insecure", "any", "below 1024"));
}

static pt_err fetch_all(struct cli *cli, json_t **rules, struct error *error)
{
	size_t i;
	json_t *volumes, *volume;
	TRY(cli_call(cli, "GET", "/v1/volumes", NULL, &volumes, error));
	*rules = json_array();
	json_array_foreach(volumes, i, volume)
		json_array_extend(*rules, json_object_get(volume, "exports"));
	json_decref(volumes);
	return PT_OK;
}

static pt_err run_list(struct cli *cli, struct error *error)
{
	static const struct listing listing = { "VOLUME\tNETWORK\tACCESS\tROOT\tPORTS",
						"No export rules.", add_row };
	char volume[NAME_MAX + 1];
	json_t *rules;
	if (cli->arg_count) {
		TRY(volume_name(cli, cli->args[0], volume, error));
		TRY(cli_call(cli, "GET", volume_url(volume, "/exports").text, NULL, &rules, error));
	} else {
		TRY(fetch_all(cli, &rules, error));
	}
	print_items(cli, &listing, rules);
	json_decref(rules);
	return PT_OK;
}

static const struct cli_flag add_flags[] = {
	{ "ro", NULL, "allow reading only", 0 },
	{ "no-root-squash", NULL, "let root be root, and not user 65534", 0 },
	{ "insecure", NULL, "also accept ports from 1024 on, which any user can bind", 0 },
	{ 0 },
};

const struct cli_command export_commands[] = {
	{
		.name = "export add",
		.arguments = "VOL CIDR",
		.min_args = 2,
		.max_args = 2,
		.summary = "Let a network use a volume and its snapshots",
		.details = "It replaces the rule for the same network. Of the rules that cover a\n"
			   "client, the one with the longest prefix applies.",
		.example = "pontoon export add data 10.0.1.0/24 --ro",
		.flags = add_flags,
		.run = run_add,
	},
	{
		.name = "export remove",
		.arguments = "VOL CIDR",
		.min_args = 2,
		.max_args = 2,
		.summary = "Remove a volume's rule for a network",
		.details =
			"Clients that no other rule covers lose access at once, even if mounted.",
		.example = "pontoon export remove data 10.0.1.0/24",
		.run = run_remove,
	},
	{
		.name = "export list",
		.arguments = "[VOL]",
		.max_args = 1,
		.summary = "List the export rules",
		.details = "The open_networks of mds.conf come before them: see `volume show`.",
		.example = "pontoon export list data",
		.run = run_list,
	},
	{ 0 },
};
