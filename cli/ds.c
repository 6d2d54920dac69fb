/* ds.c: `pontoon ds`, and `pontoon explain`, which says what lies on which data server. */
#include <inttypes.h>
#include <stdio.h>

#include "cli/commands.h"
#include "cli/duty.h"
#include "cli/names.h"
#include "cli/objective.h"
#include "cli/store_access.h"
#include "cli/words.h"
#include "common/config.h"

static void put_text(struct buf *out, const char *text)
{
	buf_put(out, text, strlen(text));
}

static void add_server_row(struct table *table, const json_t *server)
{
	struct buf labels = { 0 };
	const char *key;
	json_t *value;
	json_object_foreach(json_object_get(server, "labels"), key, value) {
		put_text(&labels, labels.len ? "," : "");
		put_text(&labels, key);
		put_text(&labels, "=");
		buf_put(&labels, json_string_value(value), json_string_length(value));
	}
	table_cell(table, "%s", field_text(server, "name"));
	table_cell(table, "%s", field_text(server, "state"));
	table_cell(table, "%s", format_size(field_number(server, "used_bytes")).text);
	table_cell(table, "%s",
		   json_is_true(json_object_get(server, "object_store"))
			   ? "-"
			   : format_size(field_number(server, "free_bytes")).text);
	table_cell(table, "%s", field_text(server, "url"));
	table_cell(table, "%.*s", labels.len ? (int)labels.len : 1,
		   labels.len ? (char *)labels.data : "-");
	buf_free(&labels);
}

/* Takes one server or an array of them, and releases it. */
static void print_servers(const struct cli *cli, json_t *servers)
{
	size_t i;
	json_t *server;
	if (cli->json) {
		cli_print_json(servers);
	} else {
		struct table table = table_new("NAME\tSTATE\tUSED\tFREE\tURL\tLABELS");
		if (json_is_object(servers))
			add_server_row(&table, servers);
		json_array_foreach(servers, i, server)
			add_server_row(&table, server);
		table_print(&table);
		json_array_foreach(servers, i, server)
			if (field_text(server, "problem")[0])
				printf("%s: %s\n", field_text(server, "name"),
				       field_text(server, "problem"));
	}
	json_decref(servers);
}

static pt_err add_label(struct cli *cli, json_t *body, const char *label, struct error *error)
{
	size_t len = strcspn(label, "=");
	if (len == 0 || !label[len] ||
	    json_object_setn_new(json_object_get(body, "labels"), label, len,
				 json_string(label + len + 1)) != 0)
		return cli_misuse(cli, error, "--label takes KEY=VALUE, as in rack=r1, not '%s'",
				  label);
	return PT_OK;
}

static pt_err add_address(struct cli *cli, json_t *body, const char *list, const char *address,
			  struct error *error)
{
	if (!json_object_get(body, list))
		json_object_set_new(body, list, json_array());
	if (strcmp(address, "none") != 0 &&
	    json_array_append_new(json_object_get(body, list), json_string(address)) != 0)
		return cli_misuse(cli, error, "an address is not UTF-8");
	return PT_OK;
}

static pt_err add_settings(struct cli *cli, json_t *body, struct error *error)
{
	const char *value;
	for (size_t n = 0; (value = cli_nth_value(cli, "label", n)); n++)
		TRY(add_label(cli, body, value, error));
	for (size_t n = 0; (value = cli_nth_value(cli, "advertise", n)); n++)
		TRY(add_address(cli, body, "advertise", value, error));
	for (size_t n = 0; (value = cli_nth_value(cli, "local-to", n)); n++)
		TRY(add_address(cli, body, "local_to", value, error));
	return add_store_access(cli, body, error);
}

static pt_err list_server(struct cli *cli, const char *name, const char *url, json_t *bodies,
			  struct error *error)
{
	json_t *body = json_pack("{s:s, s:s, s:{}, s:b}", "name", name, "url", url, "labels",
				 "take_over", cli_has(cli, "take-over"));
	if (!body)
		return cli_misuse(cli, error, "the name or the URL is not UTF-8");
	json_array_append_new(bodies, body);
	return add_settings(cli, body, error);
}

static const char *word_at(const json_t *words, size_t index)
{
	return json_string_value(json_array_get(words, index));
}

/* Takes "--NAME VALUE" or "--NAME=VALUE", and moves `index` to its last word. */
static const char *value_of(const json_t *words, size_t *index, const char *flag)
{
	const char *word = word_at(words, *index);
	size_t len = strlen(flag);
	if (strncmp(word, flag, len) != 0)
		return NULL;
	if (word[len] == '=')
		return word + len + 1;
	return word[len] || !word_at(words, *index + 1) ? NULL : word_at(words, ++*index);
}

/* A line is what would follow `ds add`. */
static pt_err list_line(struct cli *cli, const json_t *words, json_t *bodies, struct error *error)
{
	if (!word_at(words, 1))
		return cli_misuse(cli, error, "write NAME URL, with a space between them");
	TRY(list_server(cli, word_at(words, 0), word_at(words, 1), bodies, error));
	json_t *body = json_array_get(bodies, json_array_size(bodies) - 1);
	for (size_t i = 2; i < json_array_size(words); i++) {
		const char *value;
		if ((value = value_of(words, &i, "--label")))
			TRY(add_label(cli, body, value, error));
		else if ((value = value_of(words, &i, "--advertise")))
			TRY(add_address(cli, body, "advertise", value, error));
		else if ((value = value_of(words, &i, "--local-to")))
			TRY(add_address(cli, body, "local_to", value, error));
		else
			return cli_misuse(cli, error,
					  "expected --label KEY=VALUE, --advertise ADDRESS or "
					  "--local-to ADDRESS at '%s'",
					  word_at(words, i));
	}
	return PT_OK;
}

static pt_err list_file(struct cli *cli, const char *path, json_t *bodies, struct error *error)
{
	json_t *lines = json_array();
	pt_err err = words_read(cli, path, lines, error);
	for (size_t i = 0; err == PT_OK && i < json_array_size(lines); i++) {
		const json_t *line = json_array_get(lines, i);
		err = list_line(cli, json_object_get(line, "words"), bodies, error);
		if (err != PT_OK)
			error_prefix(error, "%s, line %" PRIu64, path,
				     field_number(line, "number"));
	}
	if (err == PT_OK && json_array_size(bodies) == 0)
		err = error_set(error, PT_ERR_INVALID, "%s lists no data server", path);
	json_decref(lines);
	return err;
}

/* The server adds default ports and prefix lengths to those that it is given. */
static bool has_addresses(const json_t *held, const json_t *given)
{
	bool all = true;
	for (size_t i = 0; all && i < json_array_size(given); i++) {
		size_t len = strlen(word_at(given, i));
		all = false;
		for (size_t j = 0; !all && j < json_array_size(held); j++)
			all = strncmp(word_at(held, j), word_at(given, i), len) == 0 &&
			      strchr(":/", word_at(held, j)[len]);
	}
	return all;
}

static void warn_of_other_settings(const json_t *server, const json_t *body)
{
	const char *key, *name = field_text(server, "name");
	json_t *value;
	bool same = has_addresses(json_object_get(server, "addresses"),
				  json_object_get(body, "advertise")) &&
		    has_addresses(json_object_get(server, "local_to"),
				  json_object_get(body, "local_to"));
	json_object_foreach(json_object_get(body, "labels"), key, value)
		same &= json_equal(value, json_object_get(json_object_get(server, "labels"), key));
	if (!same)
		(void)fprintf(stderr,
			      "warning: %s was added before with other settings, and keeps them; "
			      "use `pontoon ds set %s`\n",
			      name, name);
}

/* Its last address, which is TCP, without the port. */
static struct slice machine_of(const json_t *server)
{
	const json_t *addresses = json_object_get(server, "addresses");
	const char *last = word_at(addresses, json_array_size(addresses) - 1);
	const char *port = last ? strrchr(last, ':') : NULL;
	return slice_of(last, port ? (size_t)(port - last) : 0);
}

static bool has_host(const json_t *server)
{
	return json_object_get(json_object_get(server, "labels"), "host") != NULL;
}

static void warn_of_neighbour(const json_t *servers, const json_t *added)
{
	size_t i;
	json_t *other;
	json_array_foreach(servers, i, other) {
		if ((has_host(added) && has_host(other)) || !machine_of(added).len ||
		    !slice_equal(machine_of(added), machine_of(other)))
			continue;
		(void)fprintf(stderr,
			      "warning: %s has the address of %s, so all copies of some data may "
			      "go to one machine; give both the same --label host=NAME\n",
			      field_text(added, "name"), field_text(other, "name"));
		return;
	}
}

/* Appends it to `known`. */
static pt_err add_one(struct cli *cli, json_t *body, json_t *known, json_t **server,
		      struct error *error)
{
	TRY(cli_call(cli, "POST", "/v1/data-servers", json_incref(body), server, error));
	cli_progress_end();
	warn_of_neighbour(known, *server);
	json_array_append(known, *server);
	return PT_OK;
}

static json_t *find_added(const json_t *servers, const json_t *body)
{
	size_t i;
	json_t *server;
	json_array_foreach(servers, i, server)
		if (strcmp(field_text(server, "name"), field_text(body, "name")) == 0 &&
		    strcmp(field_text(server, "url"), field_text(body, "url")) == 0)
			return server;
	return NULL;
}

/* Skips those that are there already, so that the same file can be given again. */
static pt_err add_many(struct cli *cli, const json_t *bodies, json_t *known, struct error *error)
{
	json_t *body;
	size_t i;
	json_t *added = json_array();
	pt_err err = PT_OK;
	json_array_foreach(bodies, i, body) {
		json_t *server = json_incref(find_added(known, body));
		if (server) {
			warn_of_other_settings(server, body);
		} else {
			cli_progress("adding %zu of %zu", i + 1, json_array_size(bodies));
			err = add_one(cli, body, known, &server, error);
		}
		if (err != PT_OK) {
			error_prefix(error, "stopped at '%.64s', with %zu of %zu added",
				     field_text(body, "name"), i, json_array_size(bodies));
			break;
		}
		json_array_append_new(added, server);
	}
	cli_progress_end();
	if (err == PT_OK)
		print_servers(cli, json_incref(added));
	json_decref(added);
	return err;
}

static pt_err add_listed(struct cli *cli, json_t *bodies, struct error *error)
{
	const char *path = cli_value(cli, "from");
	json_t *known, *server;
	if (cli->arg_count != (path ? 0 : 2))
		return cli_misuse(cli, error, "give NAME and URL, or --from FILE");
	TRY(path ? list_file(cli, path, bodies, error)
		 : list_server(cli, cli->args[0], cli->args[1], bodies, error));
	if (cli_has(cli, "take-over"))
		TRY(cli_confirm_in_cluster(cli, error,
					   "Take %s from any other cluster that uses it",
					   path ? "each of these servers" : cli->args[1]));
	TRY(cli_call(cli, "GET", "/v1/data-servers", NULL, &known, error));
	pt_err err = path ? add_many(cli, bodies, known, error)
			  : add_one(cli, json_array_get(bodies, 0), known, &server, error);
	if (err == PT_OK && !path)
		print_servers(cli, server);
	json_decref(known);
	return err;
}

static pt_err run_add(struct cli *cli, struct error *error)
{
	json_t *bodies = json_array();
	pt_err err = add_listed(cli, bodies, error);
	json_decref(bodies);
	return err;
}

static pt_err accept_empty(struct cli *cli, struct url *url, struct error *error)
{
	json_t *reply, *files;
	TRY(list_files_at_stake(cli, url, &files, error));
	json_decref(files);
	TRY(cli_confirm_in_cluster(cli, error, "Give up all the data that %s held", cli->args[0]));
	url_append(url, "/accept-empty", "");
	TRY(cli_call(cli, "POST", url->text,
		     json_pack("{s:b}", "take_over", cli_has(cli, "take-over")), &reply, error));
	cli_report(cli, reply, "%s is accepted as empty.", cli->args[0]);
	return PT_OK;
}

static pt_err run_set(struct cli *cli, struct error *error)
{
	struct url url;
	bool changes = cli_has(cli, "label") || cli_has(cli, "unlabel") ||
		       cli_has(cli, "advertise") || cli_has(cli, "local-to") ||
		       cli_has(cli, "credentials") || cli_has(cli, "ca");
	TRY(server_url(cli, cli->args[0], &url, error));
	if (changes == cli_has(cli, "accept-empty") || (changes && cli_has(cli, "take-over")))
		return cli_misuse(
			cli, error,
			"give --label, --unlabel, --advertise, --local-to, --credentials or "
			"--ca, or else --accept-empty");
	if (!changes)
		return accept_empty(cli, &url, error);
	const char *key;
	for (size_t n = 0; (key = cli_nth_value(cli, "unlabel", n)); n++)
		if (strchr(key, '='))
			return cli_misuse(cli, error, "--unlabel takes only the key, not '%s'",
					  key);
	json_t *server, *body = json_pack("{s:{}}", "labels");
	for (size_t n = 0; (key = cli_nth_value(cli, "unlabel", n)); n++)
		json_object_set_new(json_object_get(body, "labels"), key, json_null());
	pt_err err = add_settings(cli, body, error);
	if (err == PT_OK)
		err = cli_call(cli, "PATCH", url.text, json_incref(body), &server, error);
	if (err == PT_OK)
		print_servers(cli, server);
	json_decref(body);
	return err;
}

static pt_err run_list(struct cli *cli, struct error *error)
{
	json_t *servers;
	TRY(cli_call(cli, "GET", "/v1/data-servers", NULL, &servers, error));
	print_servers(cli, servers);
	return PT_OK;
}

static void add_segment_row(struct table *table, const json_t *segment)
{
	struct buf copies = { 0 };
	size_t i;
	json_t *copy;
	json_array_foreach(json_object_get(segment, "copies"), i, copy) {
		put_text(&copies, i ? ", " : "");
		put_text(&copies, field_text(copy, "server"));
		put_text(&copies, " (");
		put_text(&copies, field_text(copy, "state"));
		if (strcmp(field_text(copy, "purpose"), "kept") != 0) {
			put_text(&copies, ", ");
			put_text(&copies, field_text(copy, "purpose"));
		}
		put_text(&copies, ")");
	}
	buf_put_u8(&copies, 0);
	table_cell(table, "%" PRIu64, field_number(segment, "offset"));
	table_cell(table, "%s", format_size(field_number(segment, "length")).text);
	table_cell(table, "%s", json_is_true(json_object_get(segment, "shared")) ? "yes" : "no");
	table_cell(table, "%s", (char *)copies.data);
	buf_free(&copies);
}

static void print_explanation(const char *path, const json_t *file)
{
	size_t i;
	json_t *segment;
	const json_t *segments = json_object_get(file, "segments");
	size_t count = json_array_size(segments);
	printf("%s: %s in %zu segment%s\n", path, format_size(field_number(file, "size")).text,
	       count, count == 1 ? "" : "s");
	print_objective_in_force(json_object_get(file, "objective"));
	if (count == 0)
		return;
	struct table table = table_new("OFFSET\tLENGTH\tSHARED\tCOPIES");
	json_array_foreach(segments, i, segment)
		add_segment_row(&table, segment);
	putchar('\n');
	table_print(&table);
}

/* The API gives a large file's segments a page at a time. */
static pt_err fetch_segments(struct cli *cli, const char *escaped, json_t **file,
			     struct error *error)
{
	char url[3 * PATH_MAX + 64];
	uint64_t offset = 0;
	do {
		json_t *page;
		text_format(url, sizeof(url), "/v1/explain?offset=%" PRIu64 "&path=%s", offset,
			    escaped);
		TRY(cli_call(cli, "GET", url, NULL, &page, error));
		offset = field_number(page, "next_offset");
		json_object_del(page, "next_offset");
		if (*file)
			json_array_extend(json_object_get(*file, "segments"),
					  json_object_get(page, "segments"));
		else
			*file = json_incref(page);
		json_decref(page);
	} while (offset > 0);
	return PT_OK;
}

static pt_err run_explain(struct cli *cli, struct error *error)
{
	const char *path = cli->args[0];
	if (path[0] != '/' || strlen(path) >= PATH_MAX)
		return cli_misuse(cli, error, "a path looks like /VOLUME/dir/file, not '%s'", path);
	json_t *file = NULL;
	char *escaped = api_escape(path);
	pt_err err = fetch_segments(cli, escaped, &file, error);
	if (err == PT_OK && cli->json)
		cli_print_json(file);
	else if (err == PT_OK)
		print_explanation(path, file);
	json_decref(file);
	free(escaped);
	return err;
}

static const struct cli_flag add_flags[] = {
	{ "label", "KEY=VALUE", "a label, such as host=nas1 or rack=r1; may be repeated", 0 },
	{ "advertise", "ADDRESS", "tcp|rdma://IP:PORT for clients; may be repeated", 0 },
	{ "local-to", "ADDRESS", "make it Tier 0 for this client; may be repeated", 0 },
	{ "credentials", "FILE", "for s3://: a file with its two keys", 0 },
	{ "ca", "FILE", "for s3://: trust these authorities, not the system's", 0 },
	{ "from", "FILE", "add many, from lines of NAME URL [FLAG]..", 0 },
	{ "take-over", NULL, "even if a cluster that is gone has marked it", 0 },
	{ 0 },
};

static const struct cli_flag set_flags[] = {
	{ "label", "KEY=VALUE", "add or change a label; may be repeated", 0 },
	{ "unlabel", "KEY", "take a label away; may be repeated", 0 },
	{ "advertise", "ADDRESS", "tcp|rdma://IP:PORT or none; replaces earlier ones", 0 },
	{ "local-to", "ADDRESS", "its own client, or none; replaces earlier ones", 0 },
	{ "credentials", "FILE", "for s3://: a file with its new keys", 0 },
	{ "ca", "FILE", "for s3://: the authorities to trust; none for the system's", 0 },
	{ "accept-empty", NULL, "use it again, though it has lost its files", 0 },
	{ "take-over", NULL, "accept it even if another cluster has marked it", 0 },
	{ 0 },
};

const struct cli_command ds_commands[] = {
	{
		.name = "ds add",
		.arguments = "[NAME URL]",
		.max_args = 2,
		.summary = "Add a data server",
		.details =
			"URL is nfs://HOST[:PORT]/EXPORT for any NFSv3 server,\n"
			"pontoon://HOST:PORT for pontoon-ds, or\n"
			"s3://HOST[:PORT]/BUCKET[/PREFIX][?region=NAME&tls=off] for a cold tier.",
		.example = "pontoon ds add nas1 nfs://10.0.2.1/export --label rack=r1",
		.flags = add_flags,
		.run = run_add,
	},
	{
		.name = "ds set",
		.arguments = "NAME",
		.min_args = 1,
		.max_args = 1,
		.summary = "Change a data server, or accept it as empty",
		.example = "pontoon ds set nas1 --label rack=r2 --advertise rdma://10.0.2.1:20049",
		.flags = set_flags,
		.run = run_set,
	},
	{
		.name = "ds list",
		.summary = "List the data servers",
		.example = "pontoon ds list",
		.run = run_list,
	},
	{
		.name = "explain",
		.arguments = "PATH",
		.min_args = 1,
		.max_args = 1,
		.summary = "Show a file's segments, and where each copy is",
		.example = "pontoon explain /data/model.bin",
		.run = run_explain,
	},
	{ 0 },
};
