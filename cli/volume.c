/* volume.c: `pontoon volume`. */
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/listing.h"
#include "cli/names.h"
#include "common/config.h"

#define POLL_US 50000

static pt_err add_owner(struct cli *cli, json_t *body, struct error *error)
{
	const char *owner = cli_value(cli, "owner");
	char user[24];
	uint64_t uid, gid;
	if (!owner)
		return PT_OK;
	size_t len = strcspn(owner, ":");
	if (!owner[len] || !text_format(user, sizeof(user), "%.*s", (int)len, owner) ||
	    !parse_number(user, &uid) || !parse_number(owner + len + 1, &gid) ||
	    uid >= UINT32_MAX || gid >= UINT32_MAX)
		return cli_misuse(cli, error,
				  "--owner takes numeric ids, as in 1000:1000, not '%s'", owner);
	json_object_set_new(body, "uid", json_integer((json_int_t)uid));
	json_object_set_new(body, "gid", json_integer((json_int_t)gid));
	return PT_OK;
}

static pt_err add_mode(struct cli *cli, json_t *body, struct error *error)
{
	const char *mode = cli_value(cli, "mode");
	if (!mode)
		return PT_OK;
	if (mode[strspn(mode, "01234567")] || strtoul(mode, NULL, 8) > 07777)
		return cli_misuse(cli, error, "--mode takes octal digits, as in 2775, not '%s'",
				  mode);
	json_object_set_new(body, "mode", json_string(mode));
	return PT_OK;
}

static pt_err add_networks(struct cli *cli, json_t *body, struct error *error)
{
	if (!cli_has(cli, "allow"))
		return PT_OK;
	json_t *allow = json_array();
	json_object_set_new(body, "allow", allow);
	const char *text;
	for (size_t n = 0; (text = cli_nth_value(cli, "allow", n)); n++) {
		struct network network;
		if (strcmp(text, "none") == 0)
			continue;
		if (!network_parse(text, &network))
			return cli_misuse(cli, error,
					  "--allow takes a network such as 10.0.1.0/24, not '%s'",
					  text);
		json_array_append_new(allow, json_string(network_format(&network).text));
	}
	return PT_OK;
}

static pt_err add_retention(struct cli *cli, json_t *body, struct error *error)
{
	uint64_t count = 0, ms = 0;
	TRY(cli_number(cli, "keep-versions", 0, UINT32_MAX, &count, error));
	TRY(cli_duration(cli, "keep-versions-for", &ms, error));
	cli_warn_if_unitless(cli, "keep-versions-for");
	if (cli_has(cli, "keep-versions"))
		json_object_set_new(body, "keep_versions", json_integer((json_int_t)count));
	if (cli_has(cli, "keep-versions-for"))
		json_object_set_new(body, "keep_versions_ms",
				    json_integer((json_int_t)MIN(ms, INT64_MAX)));
	return PT_OK;
}

static bool gives_limit(const struct cli *cli, const char *flag)
{
	return cli_has(cli, flag) && strcmp(cli_value(cli, flag), "none") != 0;
}

static pt_err add_quota(struct cli *cli, json_t *body, struct error *error)
{
	uint64_t bytes = 0, files = 0;
	if (gives_limit(cli, "quota"))
		TRY(cli_size(cli, "quota", &bytes, error));
	if (gives_limit(cli, "quota-files"))
		TRY(cli_number(cli, "quota-files", 0, INT64_MAX, &files, error));
	if (cli_has(cli, "quota"))
		json_object_set_new(body, "quota_bytes",
				    json_integer((json_int_t)MIN(bytes, INT64_MAX)));
	if (cli_has(cli, "quota-files"))
		json_object_set_new(body, "quota_files", json_integer((json_int_t)files));
	return PT_OK;
}

static pt_err add_settings(struct cli *cli, json_t *body, struct error *error)
{
	uint64_t segment_size = 0, copies = 0;
	TRY(cli_size(cli, "segment-size", &segment_size, error));
	TRY(cli_number(cli, "copies", 1, UINT8_MAX, &copies, error));
	if (cli_has(cli, "segment-size"))
		json_object_set_new(body, "segment_size",
				    json_integer((json_int_t)MIN(segment_size, INT64_MAX)));
	if (copies)
		json_object_set_new(body, "copies", json_integer((json_int_t)copies));
	TRY(add_retention(cli, body, error));
	TRY(add_quota(cli, body, error));
	TRY(add_owner(cli, body, error));
	TRY(add_mode(cli, body, error));
	return add_networks(cli, body, error);
}

static void list_networks(struct buf *text, const json_t *networks)
{
	size_t i;
	json_t *network;
	json_array_foreach(networks, i, network) {
		if (text->len > 0)
			buf_put_u8(text, ',');
		buf_put(text, json_string_value(network), json_string_length(network));
	}
}

/* Release with free. */
static char *describe_allowed(const json_t *volume)
{
	struct buf text = { 0 };
	list_networks(&text, json_object_get(volume, "open_networks"));
	list_networks(&text, json_object_get(volume, "allow"));
	if (text.len == 0)
		return text_copy("nobody");
	buf_put_u8(&text, 0);
	return (char *)text.data;
}

static void print_history(const json_t *volume)
{
	size_t i;
	json_t *schedule;
	uint64_t count = field_number(volume, "keep_versions"),
		 ms = field_number(volume, "keep_versions_ms");
	if (field_text(volume, "origin")[0])
		printf("Origin        %s%s\n", field_text(volume, "origin"),
		       json_is_true(json_object_get(volume, "splitting")) ? " (being split)" : "");
	printf("Snapshots     %" PRIu64 "\n", field_number(volume, "snapshots"));
	json_array_foreach(json_object_get(volume, "schedules"), i, schedule)
		printf("Schedule      %s: every %s, keeps %" PRIu64 "\n",
		       field_text(schedule, "name"),
		       format_period(field_number(schedule, "every_ms")).text,
		       field_number(schedule, "keep"));
	if (count)
		printf("Versions      %" PRIu64 " of each file%s%s\n", count, ms ? ", for " : "",
		       ms ? format_period(ms).text : "");
	else
		printf("Versions      none are kept; --keep-versions turns them on\n");
}

static bool is_counting(const json_t *volume)
{
	return json_is_true(json_object_get(volume, "counting"));
}

static void print_quota(const json_t *volume)
{
	uint64_t bytes = field_number(volume, "quota_bytes"),
		 files = field_number(volume, "quota_files");
	printf("Quota         %s", bytes ? format_size(bytes).text : files ? "" : "none");
	if (files)
		printf("%s%" PRIu64 " files", bytes ? ", " : "", files);
	if (bytes || files)
		printf("\nUsed          %s, %" PRIu64 " files%s",
		       format_size(field_number(volume, "used_bytes")).text,
		       field_number(volume, "used_files"),
		       is_counting(volume) ? " so far (still counting)" : "");
	putchar('\n');
}

static void print_volume(const json_t *volume)
{
	char *allowed = describe_allowed(volume);
	printf("Volume        %s\n", field_text(volume, "name"));
	printf("Segment size  %s\n", format_size(field_number(volume, "segment_size")).text);
	printf("Copies        %" PRIu64 "\n", field_number(volume, "copies"));
	printf("Owner         %" PRIu64 ":%" PRIu64 "\n", field_number(volume, "uid"),
	       field_number(volume, "gid"));
	printf("Mode          %s\n", field_text(volume, "mode"));
	printf("Open to       %s\n", allowed);
	print_quota(volume);
	print_history(volume);
	if (strcmp(allowed, "nobody") == 0)
		printf("\nTo let clients mount it: pontoon volume set %s --allow CIDR\n",
		       field_text(volume, "name"));
	free(allowed);
}

/* Releases `body`, and prints the volume that comes back. */
static pt_err call_and_show(struct cli *cli, const char *method, const char *name, json_t *body,
			    struct error *error)
{
	json_t *volume;
	TRY(cli_call(cli, method, name ? volume_url(name, "").text : "/v1/volumes", body, &volume,
		     error));
	/* A new quota holds in full only once all is counted. */
	while (strcmp(method, "PATCH") == 0 && is_counting(volume)) {
		cli_progress("Counting %s: %" PRIu64 " files", name,
			     field_number(volume, "used_files"));
		json_decref(volume);
		usleep(POLL_US);
		TRY(cli_call(cli, "GET", volume_url(name, "").text, NULL, &volume, error));
	}
	cli_progress_end();
	if (cli->json)
		cli_print_json(volume);
	else
		print_volume(volume);
	json_decref(volume);
	return PT_OK;
}

static pt_err run_create(struct cli *cli, struct error *error)
{
	char name[NAME_MAX + 1];
	TRY(volume_name(cli, cli->args[0], name, error));
	json_t *body = json_pack("{s:s}", "name", name);
	if (!body)
		return cli_misuse(cli, error, "the volume's name is not UTF-8");
	pt_err err = add_settings(cli, body, error);
	if (err == PT_OK)
		return call_and_show(cli, "POST", NULL, body, error);
	json_decref(body);
	return err;
}

static pt_err run_set(struct cli *cli, struct error *error)
{
	char name[NAME_MAX + 1];
	TRY(volume_name(cli, cli->args[0], name, error));
	json_t *body = json_object();
	pt_err err = add_settings(cli, body, error);
	if (err == PT_OK && json_object_size(body) == 0)
		err = cli_misuse(cli, error, "name a setting to change, such as --copies 2");
	if (err == PT_OK)
		return call_and_show(cli, "PATCH", name, body, error);
	json_decref(body);
	return err;
}

static pt_err run_show(struct cli *cli, struct error *error)
{
	char name[NAME_MAX + 1];
	TRY(volume_name(cli, cli->args[0], name, error));
	return call_and_show(cli, "GET", name, NULL, error);
}

static pt_err run_rename(struct cli *cli, struct error *error)
{
	char name[NAME_MAX + 1], new_name[NAME_MAX + 1];
	json_t *volume;
	TRY(volume_name(cli, cli->args[0], name, error));
	TRY(volume_name(cli, cli->args[1], new_name, error));
	TRY(cli_call(cli, "POST", volume_url(name, "/rename").text,
		     json_pack("{s:s}", "name", new_name), &volume, error));
	cli_report(cli, volume, "Renamed volume %s to %s.", name, new_name);
	return PT_OK;
}

/* The job needs nothing but a leader, so it gets on for as long as one answers. */
static pt_err run_split(struct cli *cli, struct error *error)
{
	char name[NAME_MAX + 1];
	json_t *volume;
	TRY(volume_name(cli, cli->args[0], name, error));
	TRY(cli_call(cli, "POST", volume_url(name, "/split").text, NULL, &volume, error));
	while (json_is_true(json_object_get(volume, "splitting"))) {
		cli_progress("Splitting %s from %s", name, field_text(volume, "origin"));
		json_decref(volume);
		usleep(POLL_US);
		TRY(cli_call(cli, "GET", volume_url(name, "").text, NULL, &volume, error));
	}
	if (field_text(volume, "origin")[0]) {
		json_decref(volume);
		return error_set(error, PT_ERR_CONFLICT,
				 "volume '%s' was rolled back meanwhile: split it again", name);
	}
	cli_report(cli, volume, "Volume %s depends on no snapshot.", name);
	return PT_OK;
}

static pt_err run_delete(struct cli *cli, struct error *error)
{
	char name[NAME_MAX + 1];
	json_t *reply;
	bool recursive = cli_has(cli, "recursive");
	TRY(volume_name(cli, cli->args[0], name, error));
	TRY(cli_confirm_in_cluster(cli, error, "Delete volume %s with all its files%s", name,
				   recursive ? " and snapshots" : ""));
	TRY(cli_call(cli, "DELETE", volume_url(name, recursive ? "?recursive=true" : "").text, NULL,
		     &reply, error));
	cli_report(cli, reply, "Deleted volume %s.", name);
	return PT_OK;
}

static void print_volumes(const json_t *volumes)
{
	size_t i;
	json_t *volume;
	struct table table = table_new("NAME\tSEGMENT SIZE\tCOPIES\tOWNER\tMODE\tOPEN TO");
	json_array_foreach(volumes, i, volume) {
		char *allowed = describe_allowed(volume);
		table_cell(&table, "%s", field_text(volume, "name"));
		table_cell(&table, "%s", format_size(field_number(volume, "segment_size")).text);
		table_cell(&table, "%" PRIu64, field_number(volume, "copies"));
		table_cell(&table, "%" PRIu64 ":%" PRIu64, field_number(volume, "uid"),
			   field_number(volume, "gid"));
		table_cell(&table, "%s", field_text(volume, "mode"));
		table_cell(&table, "%s", allowed);
		free(allowed);
	}
	table_print(&table);
}

static pt_err run_list(struct cli *cli, struct error *error)
{
	json_t *volumes;
	TRY(cli_call(cli, "GET", "/v1/volumes", NULL, &volumes, error));
	if (cli->json)
		cli_print_json(volumes);
	else
		print_volumes(volumes);
	json_decref(volumes);
	return PT_OK;
}

static const struct cli_flag setting_flags[] = {
	{ "segment-size", "SIZE", "how much of a new file goes to one data server, from 1M", 0 },
	{ "copies", "N", "how many data servers hold each new segment", 0 },
	{ "owner", "UID:GID", "the owner of the volume's root directory", 0 },
	{ "mode", "MODE", "the permissions of its root directory, in octal", 0 },
	{ "allow", "CIDR", "a network that may mount it, or none; may be repeated", 0 },
	{ "quota", "SIZE", "how much data its files may hold, or none", 0 },
	{ "quota-files", "N", "how many files and directories it may have, or none", 0 },
	{ "keep-versions", "N", "how many earlier versions of each file to keep; 0 for none", 0 },
	{ "keep-versions-for", "TIME", "how long to keep each, as in 7d; 0 for no limit", 0 },
	{ 0 },
};

const struct cli_command volume_commands[] = {
	{
		.name = "volume create",
		.arguments = "NAME",
		.min_args = 1,
		.max_args = 1,
		.summary = "Create a volume, which clients mount as SERVER:/NAME",
		.details = "Outside a local cluster, nobody may mount it until allowed.",
		.example = "pontoon volume create team-a --owner 1000:1000 --allow 10.0.1.0/24",
		.flags = setting_flags,
		.run = run_create,
	},
	{
		.name = "volume set",
		.arguments = "NAME",
		.min_args = 1,
		.max_args = 1,
		.summary = "Change a volume's settings",
		.details = "Settings that are not named stay. --allow replaces the whole list.",
		.example = "pontoon volume set data --copies 2 --segment-size 64M",
		.flags = setting_flags,
		.run = run_set,
	},
	{
		.name = "volume list",
		.summary = "List the volumes",
		.example = "pontoon volume list --json",
		.run = run_list,
	},
	{
		.name = "volume show",
		.arguments = "NAME",
		.min_args = 1,
		.max_args = 1,
		.summary = "Show one volume's settings",
		.example = "pontoon volume show data",
		.run = run_show,
	},
	{
		.name = "volume rename",
		.arguments = "OLD NEW",
		.min_args = 2,
		.max_args = 2,
		.summary = "Give a volume another name",
		.details = "Clients that have it mounted carry on. New mounts need the new name.",
		.example = "pontoon volume rename trial team-b",
		.run = run_rename,
	},
	{
		.name = "volume split",
		.arguments = "NAME",
		.min_args = 1,
		.max_args = 1,
		.summary = "Make a clone independent of the snapshot that it came from",
		.details = "It copies metadata, and no file data. If interrupted, it carries on.",
		.example = "pontoon volume split trial",
		.run = run_split,
	},
	{
		.name = "volume delete",
		.arguments = "NAME",
		.min_args = 1,
		.max_args = 1,
		.summary = "Delete a volume and its files",
		.details = "Its clones live on. Space comes back in the background.",
		.example = "pontoon volume delete trial --recursive",
		.flags =
			(const struct cli_flag[]){
				{ "recursive", NULL, "delete its snapshots too", 'r' }, { 0 } },
		.run = run_delete,
	},
	{ 0 },
};
