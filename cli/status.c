/* status.c: `pontoon status`. */
#include <inttypes.h>
#include <stdio.h>

#include "cli/commands.h"
#include "common/config.h"

/* With more data servers than this, only those that are not up get a line. */
#define MAX_LISTED_SERVERS 12
/* Where the server stops counting. */
#define MAX_COUNTED_JOBS 1000

static void print_members(const json_t *members)
{
	size_t i;
	json_t *member;
	struct table table = table_new("MEMBER\tROLE\tAPPLIED\tAPI\tVERSION");
	json_array_foreach(members, i, member) {
		table_cell(&table, "%s", field_text(member, "name"));
		table_cell(&table, "%s", field_text(member, "role"));
		table_cell(&table, "%" PRIu64, field_number(member, "applied_index"));
		table_cell(&table, "%s", field_text(member, "api"));
		const char *version = field_text(member, "version");
		table_cell(&table, "%s", version[0] ? version : "-");
	}
	table_print(&table);
}

static void print_data_servers(const json_t *servers)
{
	size_t i, listed = 0, count = json_array_size(servers);
	json_t *server;
	struct table table = table_new("DATA SERVER\tSTATE\tUSED\tURL");
	json_array_foreach(servers, i, server) {
		const char *state = field_text(server, "state");
		if (listed == MAX_LISTED_SERVERS ||
		    (count > MAX_LISTED_SERVERS && strcmp(state, "up") == 0))
			continue;
		listed++;
		table_cell(&table, "%s", field_text(server, "name"));
		table_cell(&table, "%s", state);
		table_cell(&table, "%s", format_size(field_number(server, "used_bytes")).text);
		table_cell(&table, "%s", field_text(server, "url"));
	}
	table_print(&table);
	if (listed < count)
		printf("%zu more: see `pontoon ds list`\n", count - listed);
}

static void print_work(const json_t *data)
{
	uint64_t to_repair = field_number(data, "to_repair"),
		 to_move = field_number(data, "to_move");
	if (to_repair || to_move)
		printf("Queued   %" PRIu64 "%s segments to repair, %" PRIu64 "%s to move\n",
		       to_repair, to_repair >= MAX_COUNTED_JOBS ? "+" : "", to_move,
		       to_move >= MAX_COUNTED_JOBS ? "+" : "");
}

static void print_status(const json_t *status)
{
	size_t i;
	json_t *reason;
	const char *leader = field_text(status, "leader");
	const json_t *members = json_object_get(status, "members");
	const json_t *servers = json_object_get(status, "data_servers");
	if (field_text(status, "cluster")[0])
		printf("Cluster  %s\n", field_text(status, "cluster"));
	printf("Health   %s\n", field_text(status, "health"));
	json_array_foreach(json_object_get(status, "reasons"), i, reason)
		if (json_is_string(reason))
			printf("         - %s\n", json_string_value(reason));
	json_array_foreach(json_object_get(status, "warnings"), i, reason)
		if (json_is_string(reason))
			printf("Warning  %s\n", json_string_value(reason));
	print_work(json_object_get(status, "data"));
	printf("Leader   %s\n", leader[0] ? leader : "none");
	if (json_array_size(members) > 0) {
		putchar('\n');
		print_members(members);
	}
	if (json_array_size(servers) > 0) {
		putchar('\n');
		print_data_servers(servers);
	}
}

/* Scripts get the usual fields even when there is nobody to ask. */
static json_t *status_of_silence(const char *reason)
{
	return json_pack("{s:s, s:[s], s:n, s:[], s:[], s:{s:i, s:i}}", "health", "unavailable",
			 "reasons", reason, "leader", "members", "data_servers", "nfs",
			 "bytes_read", 0, "bytes_written", 0);
}

static pt_err check_health(const json_t *status, struct error *error)
{
	const char *health = field_text(status, "health");
	const char *reason =
		json_string_value(json_array_get(json_object_get(status, "reasons"), 0));
	if (strcmp(health, "ok") == 0)
		return PT_OK;
	return error_set(error, PT_ERR_BUSY, "the cluster is %s: %s", health,
			 reason ? reason : "no reason given");
}

static pt_err run_status(struct cli *cli, struct error *error)
{
	struct api *api;
	json_t *status;
	TRY(cli_api(cli, &api, error));
	pt_err err = api_status(api, &status, error);
	if (err == PT_ERR_UNREACHABLE) {
		struct error cause = *error;
		status = status_of_silence(cause.message);
		error_set(error, err, "%s; start the cluster, or check `endpoints` in client.conf",
			  cause.message);
	} else if (err != PT_OK) {
		return err;
	}
	if (cli->json)
		cli_print_json(status);
	else
		print_status(status);
	if (err == PT_OK && cli_has(cli, "check"))
		err = check_health(status, error);
	json_decref(status);
	return err;
}

static const struct cli_flag status_flags[] = {
	{ "check", NULL, "exit 1 unless health is ok", 0 },
	{ 0 },
};

const struct cli_command status_commands[] = {
	{
		.name = "status",
		.summary = "Show the cluster's health, leader, members and data servers",
		.details = "Any one metadata server can answer, so it works without a leader.",
		.example = "pontoon status --check",
		.flags = status_flags,
		.run = run_status,
	},
	{ 0 },
};
