/* duty.c: `pontoon ds show`, and taking data servers out of use and back. */
#include "cli/duty.h"

#include <inttypes.h>
#include <stdio.h>

#include "cli/commands.h"
#include "cli/tally.h"
#include "common/config.h"

/* So that a misspelt name stops the command before it changes anything. */
static pt_err check_names(struct cli *cli, struct error *error)
{
	for (size_t i = 0; i < cli->arg_count; i++) {
		struct url url;
		json_t *server;
		TRY(server_url(cli, cli->args[i], &url, error));
		TRY(cli_call(cli, "GET", url.text, NULL, &server, error));
		json_decref(server);
	}
	return PT_OK;
}

static pt_err patch_duties(struct cli *cli, const char *duty, const char *outcome, json_t *servers,
			   struct error *error)
{
	for (size_t i = 0; i < cli->arg_count; i++) {
		struct url url;
		json_t *server;
		TRY(server_url(cli, cli->args[i], &url, error));
		TRY(cli_call(cli, "PATCH", url.text, json_pack("{s:s}", "duty", duty), &server,
			     error));
		json_array_append_new(servers, server);
		if (!cli->json)
			printf("%s %s\n", cli->args[i], outcome);
	}
	return PT_OK;
}

static pt_err warn_if_none_is_left(struct cli *cli, struct error *error)
{
	size_t i, left = 0;
	json_t *servers, *server;
	TRY(cli_call(cli, "GET", "/v1/data-servers", NULL, &servers, error));
	json_array_foreach(servers, i, server)
		left += strcmp(field_text(server, "state"), "up") == 0 &&
			!json_is_true(json_object_get(server, "object_store")) &&
			json_array_size(json_object_get(server, "local_to")) == 0;
	if (!left)
		(void)fputs("warning: no shared data server is left to take new data; add one, or "
			    "see `pontoon ds resume`\n",
			    stderr);
	json_decref(servers);
	return PT_OK;
}

static pt_err set_duty(struct cli *cli, const char *duty, const char *outcome, struct error *error)
{
	TRY(check_names(cli, error));
	json_t *servers = json_array();
	pt_err err = patch_duties(cli, duty, outcome, servers, error);
	if (err == PT_OK && cli->json)
		cli_print_json(servers);
	json_decref(servers);
	return err == PT_OK && strcmp(duty, "active") != 0 ? warn_if_none_is_left(cli, error) : err;
}

static pt_err run_drain(struct cli *cli, struct error *error)
{
	return set_duty(cli, "draining", "is draining; `pontoon status` shows what is left.",
			error);
}

static pt_err run_maintenance(struct cli *cli, struct error *error)
{
	return set_duty(cli, "maintenance", "is in maintenance until `pontoon ds resume`.", error);
}

static pt_err run_resume(struct cli *cli, struct error *error)
{
	return set_duty(cli, "active", "is in use again.", error);
}

static pt_err check_dependents(struct cli *cli, const char *name, struct error *error)
{
	struct url url;
	json_t *sum;
	TRY(server_url(cli, name, &url, error));
	for (size_t i = 0; i < cli->arg_count; i++)
		url_append(&url, i ? "," : "/dependents?with=", cli->args[i]);
	url_append(&url, "&", "");
	TRY(fetch_tallies(cli, "GET", url.text, NULL, &sum, error));
	pt_err err = PT_OK;
	if (tally_segments(sum, "dependent"))
		err = error_set(error, PT_ERR_IN_USE,
				"do not stop %s: %s on it could not be read meanwhile, such as %s; "
				"wait for repair, or drain it",
				name, format_tally(sum, "dependent").text,
				tally_example(sum, "dependent"));
	json_decref(sum);
	return err;
}

static pt_err run_ok_to_stop(struct cli *cli, struct error *error)
{
	TRY(check_names(cli, error));
	for (size_t i = 0; i < cli->arg_count; i++)
		TRY(check_dependents(cli, cli->args[i], error));
	cli_report(cli, json_pack("{s:b}", "ok_to_stop", true),
		   "All their data has a copy on another server that is up.");
	return PT_OK;
}

/* Each once, though it may have many segments there. */
static json_t *distinct_paths(const json_t *paths)
{
	size_t i;
	json_t *path, *seen = json_object(), *distinct = json_array();
	json_array_foreach(paths, i, path) {
		if (!json_object_get(seen, json_string_value(path)))
			json_array_append(distinct, path);
		json_object_set_new(seen, json_string_value(path), json_true());
	}
	json_decref(seen);
	return distinct;
}

pt_err list_files_at_stake(struct cli *cli, const struct url *server, json_t **files,
			   struct error *error)
{
	struct url listing = *server;
	size_t i;
	json_t *reply, *file;
	*files = NULL;
	url_append(&listing, "/dependents?lost=true&", "");
	/* This comes first, since it waits until a new leader knows which servers are up. */
	TRY(fetch_tallies(cli, "GET", listing.text, NULL, &reply, error));
	json_t *paths = distinct_paths(json_object_get(reply, "items"));
	json_decref(reply);
	pt_err err = cli_call(cli, "GET", server->text, NULL, &reply, error);
	if (err == PT_OK && field_text(reply, "problem")[0])
		*files = json_incref(paths);
	if (err == PT_OK)
		json_decref(reply);
	json_decref(paths);
	json_array_foreach(*files, i, file)
		(void)fprintf(cli->json ? stderr : stdout, "%s\n", json_string_value(file));
	(void)fflush(stdout);
	return err;
}

static pt_err give_up(struct cli *cli, struct url *url, json_t *files, struct error *error)
{
	json_t *reply;
	TRY(cli_confirm_in_cluster(cli, error,
				   "Give up %s for good, with parts of %zu files that no server "
				   "that is up has",
				   cli->args[0], json_array_size(files)));
	url_append(url, "?lost=true", "");
	TRY(cli_call(cli, "DELETE", url->text, NULL, &reply, error));
	json_object_set(reply, "files", files);
	cli_report(cli, reply, "%s is given up. %s", cli->args[0],
		   json_array_size(files)
			   ? "It stays listed until those files are repaired, or deleted with "
			     "their snapshots."
			   : "No data is lost.");
	return PT_OK;
}

static pt_err remove_lost(struct cli *cli, struct url *url, struct error *error)
{
	json_t *files;
	TRY(list_files_at_stake(cli, url, &files, error));
	if (!files)
		return error_set(error, PT_ERR_IN_USE,
				 "%s is up, so its data is not lost: run `pontoon ds drain`",
				 cli->args[0]);
	pt_err err = give_up(cli, url, files, error);
	json_decref(files);
	return err;
}

static pt_err run_remove(struct cli *cli, struct error *error)
{
	struct url url;
	json_t *reply;
	TRY(server_url(cli, cli->args[0], &url, error));
	if (cli_has(cli, "lost"))
		return remove_lost(cli, &url, error);
	TRY(cli_call(cli, "DELETE", url.text, NULL, &reply, error));
	bool swept = json_is_true(json_object_get(reply, "swept"));
	cli_report(cli, reply, "%s is removed.%s", cli->args[0],
		   swept ? "" : " Its marker and some empty files may still be on it.");
	return PT_OK;
}

static void print_list(const char *heading, const json_t *list)
{
	size_t i;
	json_t *item;
	printf("%-10s", heading);
	json_array_foreach(list, i, item)
		printf(" %s", json_string_value(item));
	puts(json_array_size(list) ? "" : " -");
}

static void print_server(const json_t *server)
{
	const char *key;
	json_t *value, *labels = json_object_get(server, "labels");
	printf("Name       %s\nState      %s\n", field_text(server, "name"),
	       field_text(server, "state"));
	if (field_text(server, "problem")[0])
		printf("Problem    %s\n", field_text(server, "problem"));
	printf("Duty       %s\nURL        %s\n", field_text(server, "duty"),
	       field_text(server, "url"));
	print_list("Addresses", json_object_get(server, "addresses"));
	print_list("Local to", json_object_get(server, "local_to"));
	printf("Labels    ");
	json_object_foreach(labels, key, value)
		printf(" %s=%s", key, json_string_value(value));
	puts(json_object_size(labels) ? "" : " -");
	printf("Space      %s used", format_size(field_number(server, "used_bytes")).text);
	if (!json_is_true(json_object_get(server, "object_store")))
		printf(", %s free of %s", format_size(field_number(server, "free_bytes")).text,
		       format_size(field_number(server, "total_bytes")).text);
	printf("\nCopies     %" PRIu64 ": %" PRIu64 " stale, %" PRIu64 " unverified, %" PRIu64
	       " cached, %" PRIu64 " to be removed\n",
	       field_number(server, "copies"), field_number(server, "stale_copies"),
	       field_number(server, "unverified_copies"), field_number(server, "cached_copies"),
	       field_number(server, "dead_copies"));
}

static pt_err run_show(struct cli *cli, struct error *error)
{
	struct url url;
	json_t *server;
	TRY(server_url(cli, cli->args[0], &url, error));
	TRY(cli_call(cli, "GET", url.text, NULL, &server, error));
	if (cli->json)
		cli_print_json(server);
	else
		print_server(server);
	json_decref(server);
	return PT_OK;
}

static const struct cli_flag remove_flags[] = {
	{ "lost", NULL, "it is gone for good: list the files affected, and give it up", 0 },
	{ 0 },
};

const struct cli_command duty_commands[] = {
	{
		.name = "ds show",
		.arguments = "NAME",
		.min_args = 1,
		.max_args = 1,
		.summary = "Show a data server, and what it holds",
		.example = "pontoon ds show nas1",
		.run = run_show,
	},
	{
		.name = "ds drain",
		.arguments = "NAME..",
		.min_args = 1,
		.max_args = CLI_ANY_COUNT,
		.summary = "Move all data off data servers, while it is in use",
		.details = "It returns at once. A copy goes only after its successor is verified.",
		.example = "pontoon ds drain nas1 nas2",
		.run = run_drain,
	},
	{
		.name = "ds maintenance",
		.arguments = "NAME..",
		.min_args = 1,
		.max_args = CLI_ANY_COUNT,
		.summary = "Steer clients away from data servers that are about to stop",
		.details = "Their copies are not made again elsewhere, however long they are away.",
		.example = "pontoon ds maintenance nas1",
		.run = run_maintenance,
	},
	{
		.name = "ds resume",
		.arguments = "NAME..",
		.min_args = 1,
		.max_args = CLI_ANY_COUNT,
		.summary = "End a drain or maintenance",
		.example = "pontoon ds resume nas1",
		.run = run_resume,
	},
	{
		.name = "ds ok-to-stop",
		.arguments = "NAME..",
		.min_args = 1,
		.max_args = 63,
		.summary = "Exit 0 if all data can be read without these data servers",
		.example = "pontoon ds ok-to-stop nas1 nas2",
		.run = run_ok_to_stop,
	},
	{
		.name = "ds remove",
		.arguments = "NAME",
		.min_args = 1,
		.max_args = 1,
		.summary = "Remove a data server that holds no data, or is lost",
		.details = "If it is up, the cluster's marker and empty files are taken off it.",
		.example = "pontoon ds remove nas1",
		.flags = remove_flags,
		.run = run_remove,
	},
	{ 0 },
};
