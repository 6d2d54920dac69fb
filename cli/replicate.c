/* replicate.c: `pontoon replicate`. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <time.h>

#include "cli/commands.h"
#include "cli/listing.h"
#include "cli/names.h"
#include "common/config.h"

#define MAX_AUTHORITY_BYTES (16 * KIB - 1)
#define FIRST_POLL_MS 5
#define LONGEST_POLL_MS 500

static pt_err add_authority(json_t *body, const char *path, struct error *error)
{
	char text[MAX_AUTHORITY_BYTES + 1];
	FILE *file = fopen(path, "re");
	if (!file)
		return error_set(error, error_from_errno(errno), "cannot read %s: %s", path,
				 strerror(errno));
	size_t len = fread(text, 1, sizeof(text), file);
	(void)fclose(file);
	if (len == 0 || len > MAX_AUTHORITY_BYTES || memchr(text, 0, len) ||
	    memmem(text, len, "PRIVATE KEY", strlen("PRIVATE KEY")) ||
	    json_object_set_new(body, "ca", json_stringn(text, len)) != 0)
		return error_set(error, PT_ERR_INVALID,
				 "%s must hold the other cluster's certificates in PEM and no key, "
				 "in less than 16 KiB",
				 path);
	return PT_OK;
}

static pt_err add_peer(struct cli *cli, json_t *body, struct error *error)
{
	struct api_options other;
	char name[NAME_MAX + 1];
	TRY(cli_read_config(cli_value(cli, "to"), &other, error));
	json_t *endpoints = json_array();
	json_object_set_new(body, "endpoints", endpoints);
	for (size_t i = 0; i < other.endpoints.count; i++)
		json_array_append_new(endpoints, json_string(other.endpoints.urls[i]));
	if (!other.token[0] || json_object_set_new(body, "token", json_string(other.token)) != 0)
		return error_set(
			error, PT_ERR_INVALID,
			"%s needs a `token`: make one there with `pontoon token create NAME "
			"--role replica`",
			cli_value(cli, "to"));
	if (cli_has(cli, "as")) {
		TRY(volume_name(cli, cli_value(cli, "as"), name, error));
		json_object_set_new(body, "volume", json_string(name));
	}
	return other.ca[0] ? add_authority(body, other.ca, error) : PT_OK;
}

static pt_err add_settings(struct cli *cli, json_t *body, struct error *error)
{
	uint64_t every_ms = 0, keep = 0;
	TRY(cli_duration(cli, "every", &every_ms, error));
	TRY(cli_number(cli, "keep", 1, UINT32_MAX, &keep, error));
	cli_warn_if_unitless(cli, "every");
	if (cli_has(cli, "every"))
		json_object_set_new(body, "every_ms",
				    json_integer((json_int_t)MIN(every_ms, INT64_MAX)));
	if (keep)
		json_object_set_new(body, "keep", json_integer((json_int_t)keep));
	if (cli_has(cli, "as") && !cli_has(cli, "to"))
		return cli_misuse(cli, error, "--as goes with --to");
	return cli_has(cli, "to") ? add_peer(cli, body, error) : PT_OK;
}

static pt_err add_discard(struct cli *cli, const char *volume, json_t *body, struct error *error)
{
	if (!cli_has(cli, "discard"))
		return PT_OK;
	json_object_set_new(body, "discard", json_true());
	return cli_confirm_in_cluster(cli, error,
				      "Set aside what the other site has changed, and make it a "
				      "read-only replica of %s",
				      volume);
}

enum parts { WITH_SETTINGS = 1, WITH_DISCARD = 2 };

static pt_err call(struct cli *cli, const char *method, const char *tail, unsigned parts,
		   json_t **reply, struct error *error)
{
	char volume[NAME_MAX + 1];
	TRY(volume_name(cli, cli->args[0], volume, error));
	json_t *body = parts ? json_object() : NULL;
	pt_err err = parts & WITH_SETTINGS ? add_settings(cli, body, error) : PT_OK;
	if (err == PT_OK && (parts & WITH_DISCARD))
		err = add_discard(cli, volume, body, error);
	if (err == PT_OK)
		return cli_call(cli, method, volume_url(volume, tail).text, body, reply, error);
	json_decref(body);
	return err;
}

static void report_sending(const struct cli *cli, json_t *reply)
{
	cli_report(
		cli, reply,
		"Replicating %s to the other site's %s every %s. See `pontoon replicate status`.",
		field_text(reply, "name"), field_text(json_object_get(reply, "to"), "volume"),
		format_period(field_number(reply, "every_ms")).text);
}

static pt_err run_add(struct cli *cli, struct error *error)
{
	json_t *reply;
	if (!cli_has(cli, "to") || !cli_has(cli, "every"))
		return cli_misuse(cli, error, "give both --to and --every");
	TRY(call(cli, "POST", "/replication", WITH_SETTINGS, &reply, error));
	report_sending(cli, reply);
	return PT_OK;
}

static pt_err run_reverse(struct cli *cli, struct error *error)
{
	json_t *reply;
	TRY(call(cli, "POST", "/replication/reverse", WITH_SETTINGS | WITH_DISCARD, &reply, error));
	report_sending(cli, reply);
	return PT_OK;
}

static pt_err run_resume(struct cli *cli, struct error *error)
{
	json_t *reply;
	TRY(call(cli, "POST", "/replication/resume", WITH_DISCARD, &reply, error));
	report_sending(cli, reply);
	return PT_OK;
}

static pt_err run_pause(struct cli *cli, struct error *error)
{
	json_t *reply;
	TRY(call(cli, "POST", "/replication/pause", 0, &reply, error));
	cli_report(cli, reply, "Paused the replication of %s.", field_text(reply, "name"));
	return PT_OK;
}

static struct time_text format_lag(const json_t *replication)
{
	struct time_text lag = { "-" };
	uint64_t seconds = field_number(replication, "lag_ms") / 1000;
	if (!json_is_integer(json_object_get(replication, "lag_ms")))
		return lag;
	if (seconds < 120)
		text_format(lag.text, sizeof(lag.text), "%" PRIu64 "s", seconds);
	else
		text_format(lag.text, sizeof(lag.text), "%" PRIu64 "h%02" PRIu64 "m",
			    seconds / 3600, seconds / 60 % 60);
	return lag;
}

static pt_err run_promote(struct cli *cli, struct error *error)
{
	json_t *reply;
	TRY(call(cli, "GET", "/replication", 0, &reply, error));
	pt_err err = strcmp(field_text(reply, "role"), "replica") != 0
			     ? PT_OK /* The server says why not. */
			     : cli_confirm_in_cluster(
				       cli, error,
				       "Stop replication, and make %s writable with a lag of %s",
				       field_text(reply, "name"), format_lag(reply).text);
	json_decref(reply);
	TRY(err);
	TRY(call(cli, "POST", "/replication/promote", 0, &reply, error));
	cli_report(cli, reply,
		   "%s is writable, as it was at %s. Once the other site is back, run `pontoon "
		   "replicate reverse` here.",
		   field_text(reply, "name"), format_moment(field_number(reply, "time_ms")).text);
	return PT_OK;
}

static pt_err run_remove(struct cli *cli, struct error *error)
{
	json_t *reply;
	TRY(cli_confirm_in_cluster(cli, error,
				   "End the replication of %.100s, so that it takes a full copy to "
				   "start again",
				   cli->args[0]));
	TRY(call(cli, "DELETE", "/replication", 0, &reply, error));
	cli_report(
		cli, reply,
		"%s is no longer replicated. Its snapshots stay, as does the other site's volume.",
		field_text(reply, "name"));
	return PT_OK;
}

static uint64_t clock_ms(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

static pt_err check_progress(const struct cli *cli, const json_t *status, uint64_t idle_ms,
			     struct error *error)
{
	const char *state = field_text(status, "state"), *problem = field_text(status, "problem");
	if (strcmp(state, "refused") == 0)
		return error_set(error, PT_ERR_CONFLICT, "%s", problem);
	if (strcmp(state, "paused") == 0 || strcmp(field_text(status, "role"), "source") != 0)
		return error_set(
			error, PT_ERR_CONFLICT,
			"replication was stopped meanwhile; see `pontoon replicate status`");
	if (idle_ms >= cli->timeout_ms)
		return error_set(error, PT_ERR_TIMEOUT,
				 "gave up waiting, and replication goes on trying: %s",
				 problem[0] ? problem : "the other site is slow to answer");
	cli_progress(
		"Sent %s",
		format_size(field_number(json_object_get(status, "this_round"), "bytes")).text);
	return PT_OK;
}

static pt_err run_sync(struct cli *cli, struct error *error)
{
	json_t *status;
	TRY(call(cli, "POST", "/replication/sync", 0, &status, error));
	uint64_t awaited = field_number(status, "awaited_serial"), messages = 0;
	uint64_t start_ms = clock_ms(), progress_ms = start_ms;
	while (field_number(status, "serial") <= awaited ||
	       strcmp(field_text(status, "role"), "source") != 0) {
		if (field_number(status, "messages") != messages)
			progress_ms = clock_ms();
		messages = field_number(status, "messages");
		pt_err err = check_progress(cli, status, clock_ms() - progress_ms, error);
		json_decref(status);
		TRY(err);
		uint64_t pause_ms =
			MIN(FIRST_POLL_MS + (clock_ms() - start_ms) / 20, LONGEST_POLL_MS);
		nanosleep(&(struct timespec){ .tv_nsec = (long)pause_ms * 1000000 }, NULL);
		TRY(call(cli, "GET", "/replication", 0, &status, error));
	}
	const json_t *round = json_object_get(status, "last_round");
	cli_report(cli, status, "The replica shows %s@%s. That took %s in %" PRIu64 " segments.",
		   field_text(status, "name"), field_text(status, "snapshot"),
		   format_size(field_number(round, "bytes")).text, field_number(round, "segments"));
	return PT_OK;
}

static void add_row(struct table *table, const json_t *replication)
{
	const char *snapshot = field_text(replication, "snapshot");
	table_cell(table, "%s", field_text(replication, "name"));
	table_cell(table, "%s", field_text(replication, "role"));
	table_cell(table, "%s", field_text(replication, "state"));
	table_cell(table, "%s", format_period(field_number(replication, "every_ms")).text);
	table_cell(table, "%s%s", format_lag(replication).text,
		   json_is_true(json_object_get(replication, "late")) ? " (late)" : "");
	table_cell(table, "%s", snapshot[0] ? snapshot : "-");
}

static pt_err run_status(struct cli *cli, struct error *error)
{
	static const struct listing listing = { "VOLUME\tROLE\tSTATE\tEVERY\tLAG\tSNAPSHOT",
						"No volume is replicated.", add_row };
	json_t *items = json_array(), *item = NULL;
	size_t i;
	pt_err err = cli->arg_count ? call(cli, "GET", "/replication", 0, &item, error)
				    : fetch_pages(cli, "/v1/replications?", NULL, items, error);
	if (err == PT_OK && cli->arg_count)
		json_array_append_new(items, item);
	if (err == PT_OK)
		print_items(cli, &listing, items);
	json_array_foreach(items, i, item)
		if (err == PT_OK && !cli->json && field_text(item, "problem")[0])
			printf("\n%s: %s\n", field_text(item, "name"), field_text(item, "problem"));
	json_decref(items);
	return err;
}

/* clang-format off */
#define SETTING_FLAGS \
	{ "to", "FILE", "a client.conf for the other cluster, with a replica token", 0 }, \
	{ "as", "NAME", "the volume's name there (at first: the same)", 0 }, \
	{ "every", "TIME", "how often to send a snapshot, from 1s", 0 }, \
	{ "keep", "N", "how many of them each site keeps (at first: 3)", 0 }
#define DISCARD_FLAG \
	{ "discard", NULL, "set aside, in a snapshot, what the other site has changed", 0 }
/* clang-format on */

static const struct cli_flag add_flags[] = { SETTING_FLAGS, { 0 } };
static const struct cli_flag reverse_flags[] = { SETTING_FLAGS, DISCARD_FLAG, { 0 } };
static const struct cli_flag resume_flags[] = { DISCARD_FLAG, { 0 } };

const struct cli_command replicate_commands[] = {
	{
		.name = "replicate add",
		.arguments = "VOL",
		.min_args = 1,
		.max_args = 1,
		.summary = "Keep a read-only copy of a volume in another cluster",
		.details =
			"Run it again to change the period, or the other site's address or token.",
		.example = "pontoon replicate add data --to site-b.conf --every 5m",
		.flags = add_flags,
		.run = run_add,
	},
	{
		.name = "replicate status",
		.arguments = "[VOL]",
		.max_args = 1,
		.summary = "Show each replicated volume's role, lag and problem",
		.example = "pontoon replicate status",
		.run = run_status,
	},
	{
		.name = "replicate sync",
		.arguments = "VOL",
		.min_args = 1,
		.max_args = 1,
		.summary = "Send a snapshot now, and wait until the replica shows it",
		.example = "pontoon replicate sync data",
		.run = run_sync,
	},
	{
		.name = "replicate pause",
		.arguments = "VOL",
		.min_args = 1,
		.max_args = 1,
		.summary = "Send nothing until it is resumed",
		.example = "pontoon replicate pause data",
		.run = run_pause,
	},
	{
		.name = "replicate resume",
		.arguments = "VOL",
		.min_args = 1,
		.max_args = 1,
		.summary = "Go on sending",
		.details = "With --discard it also takes back a promotion at the other site.",
		.example = "pontoon replicate resume data",
		.flags = resume_flags,
		.run = run_resume,
	},
	{
		.name = "replicate promote",
		.arguments = "VOL",
		.min_args = 1,
		.max_args = 1,
		.summary = "Make a replica writable, as the snapshot that it shows",
		.details = "Run it at the replica's site. The source need not be reachable.",
		.example = "pontoon replicate promote data",
		.run = run_promote,
	},
	{
		.name = "replicate reverse",
		.arguments = "VOL",
		.min_args = 1,
		.max_args = 1,
		.summary = "Make a promoted volume the source, and its former source the replica",
		.details = "Run it where the volume was promoted. Only what has changed is sent. "
			   "It is\n"
			   "refused if the other site has changes of its own.",
		.example = "pontoon replicate reverse data --to site-a.conf",
		.flags = reverse_flags,
		.run = run_reverse,
	},
	{
		.name = "replicate remove",
		.arguments = "VOL",
		.min_args = 1,
		.max_args = 1,
		.summary = "End replication for good, and keep the volumes",
		.example = "pontoon replicate remove data",
		.run = run_remove,
	},
	{ 0 },
};
