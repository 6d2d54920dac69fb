/* import.c: `pontoon import`, and `pontoon imports`, which shows and stops them. */
#include <inttypes.h>
#include <stdio.h>
#include <time.h>

#include "cli/commands.h"
#include "cli/listing.h"
#include "cli/names.h"
#include "common/config.h"

#define FIRST_PAUSE_MS 10
#define MAX_PAUSE_MS 200

static struct url import_url(const json_t *import, const char *tail)
{
	struct url url;
	text_format(url.text, sizeof(url.text), "/v1/imports/%" PRIu64 "%s",
		    field_number(import, "id"), tail);
	return url;
}

static bool is_in_state(const json_t *import, const char *state)
{
	return strcmp(field_text(import, "state"), state) == 0;
}

struct totals_text {
	char text[128];
};

static struct totals_text format_totals(const json_t *import)
{
	struct totals_text out;
	text_format(out.text, sizeof(out.text), "%" PRIu64 " files (%s) in %" PRIu64 " directories",
		    field_number(import, "files"), format_size(field_number(import, "bytes")).text,
		    field_number(import, "directories"));
	return out;
}

/* Replaces `*import` with newer ones, until it has ended. */
static pt_err follow(struct cli *cli, json_t **import, struct error *error)
{
	uint64_t idle_ms = 0;
	for (uint64_t pause_ms = FIRST_PAUSE_MS; is_in_state(*import, "running");
	     pause_ms = MIN(pause_ms + FIRST_PAUSE_MS, MAX_PAUSE_MS)) {
		const char *trouble = field_text(*import, "trouble");
		json_t *newer;
		if (idle_ms >= cli->timeout_ms)
			return error_set(error, PT_ERR_TIMEOUT,
					 "no progress for %s (%.250s); the import goes on: see "
					 "`pontoon imports list`",
					 format_period(cli->timeout_ms).text,
					 trouble[0] ? trouble
						    : "it waits for the source or its turn");
		cli_progress("%s so far", format_totals(*import).text);
		nanosleep(&(struct timespec){ .tv_nsec = (long)pause_ms * 1000000 }, NULL);
		TRY(cli_call(cli, "GET", import_url(*import, "").text, NULL, &newer, error));
		idle_ms = field_number(newer, "steps") > field_number(*import, "steps")
				  ? 0
				  : idle_ms + pause_ms;
		json_decref(*import);
		*import = newer;
	}
	return PT_OK;
}

/* A source's names may hold anything. */
static void print_plainly(const char *text)
{
	for (; *text; text++)
		putchar((unsigned char)*text < ' ' || *text == 0x7f ? '?' : *text);
}

static void print_import(const json_t *import, const json_t *notes)
{
	size_t i;
	json_t *note;
	json_array_foreach(notes, i, note) {
		printf("%-8s ", field_text(note, "kind"));
		print_plainly(field_text(note, "path"));
		printf(": %s\n", field_text(note, "reason"));
	}
	uint64_t noted = field_number(import, "changed") + field_number(import, "removed") +
			 field_number(import, "kept") + field_number(import, "problems");
	if (noted > json_array_size(notes))
		printf("and %" PRIu64 " more\n", noted - json_array_size(notes));
	printf("%s to %s: %s%s%s\n", field_text(import, "source"), field_text(import, "name"),
	       field_text(import, "state"), field_text(import, "trouble")[0] ? "; " : "",
	       field_text(import, "trouble"));
	printf("%s: %" PRIu64 " added, %" PRIu64 " changed, %" PRIu64 " removed, %" PRIu64
	       " problems\n",
	       format_totals(import).text, field_number(import, "added"),
	       field_number(import, "changed"), field_number(import, "removed"),
	       field_number(import, "problems"));
}

static pt_err show(struct cli *cli, json_t *import, struct error *error)
{
	json_t *notes = json_array();
	json_object_set_new(import, "notes", notes);
	TRY(fetch_pages(cli, import_url(import, "/notes?").text, NULL, notes, error));
	if (cli->json)
		cli_print_json(import);
	else
		print_import(import, notes);
	return PT_OK;
}

static pt_err follow_and_judge(struct cli *cli, json_t **import, struct error *error)
{
	pt_err err = cli_has(cli, "no-wait") ? PT_OK : follow(cli, import, error);
	cli_progress_end();
	TRY(err);
	TRY(show(cli, *import, error));
	if (is_in_state(*import, "running"))
		return PT_OK;
	if (!is_in_state(*import, "done"))
		return error_set(error, PT_ERR_CONFLICT,
				 "the import stopped, as %s; what it took in stays",
				 is_in_state(*import, "failed") ? field_text(*import, "trouble")
								: "it was cancelled");
	if (field_number(*import, "problems"))
		return error_set(error, PT_ERR_IO,
				 "%" PRIu64 " names could not be imported, and the rest is there; "
				 "see to what is listed, and run this again",
				 field_number(*import, "problems"));
	return PT_OK;
}

static pt_err run_import(struct cli *cli, struct error *error)
{
	const char *name = cli_value(cli, "name");
	json_t *import;
	TRY(check_text(cli, "the URL", cli->args[0], PATH_MAX, error));
	if (!strstr(cli->args[0], "://"))
		return cli_misuse(cli, error, "give the source as nfs://HOST[:PORT]/EXPORT");
	TRY(check_path(cli, cli->args[1], error));
	if (name)
		TRY(check_text(cli, "the name", name, NAME_MAX, error));
	TRY(cli_call(cli, "POST", "/v1/imports",
		     json_pack("{s:s, s:s, s:s*}", "source", cli->args[0], "path", cli->args[1],
			       "server", name),
		     &import, error));
	pt_err err = follow_and_judge(cli, &import, error);
	json_decref(import);
	return err;
}

static void add_row(struct table *table, const json_t *import)
{
	table_cell(table, "%s", field_text(import, "name"));
	table_cell(table, "%s", field_text(import, "source"));
	table_cell(table, "%s", field_text(import, "state"));
	table_cell(table, "%s", format_moment(field_number(import, "started_ms")).text);
	table_cell(table, "%" PRIu64, field_number(import, "files"));
	table_cell(table, "%" PRIu64, field_number(import, "problems"));
}

static pt_err run_list(struct cli *cli, struct error *error)
{
	static const struct listing listing = { "PATH\tSOURCE\tSTATE\tSTARTED\tFILES\tPROBLEMS",
						"Nothing has been imported.", add_row };
	json_t *imports;
	TRY(cli_call(cli, "GET", "/v1/imports", NULL, &imports, error));
	print_items(cli, &listing, imports);
	json_decref(imports);
	return PT_OK;
}

static pt_err find(struct cli *cli, json_t **found, struct error *error)
{
	const char *path = cli->args[0];
	size_t i, len = strlen(path);
	json_t *imports, *import;
	TRY(check_path(cli, path, error));
	TRY(cli_call(cli, "GET", "/v1/imports", NULL, &imports, error));
	while (len > 1 && path[len - 1] == '/')
		len--;
	*found = NULL;
	json_array_foreach(imports, i, import)
		if (slice_equal(slice_of_text(field_text(import, "name")), slice_of(path, len)))
			*found = import;
	json_incref(*found);
	json_decref(imports);
	return *found ? PT_OK
		      : error_set(error, PT_ERR_NOT_FOUND,
				  "nothing was imported to %.300s; see `pontoon imports list`",
				  path);
}

static pt_err run_show(struct cli *cli, struct error *error)
{
	json_t *import;
	TRY(find(cli, &import, error));
	pt_err err = show(cli, import, error);
	json_decref(import);
	return err;
}

static pt_err run_cancel(struct cli *cli, struct error *error)
{
	json_t *import;
	TRY(find(cli, &import, error));
	struct url url = import_url(import, "/cancel");
	json_decref(import);
	TRY(cli_call(cli, "POST", url.text, json_object(), &import, error));
	pt_err err = follow(cli, &import, error);
	cli_progress_end();
	if (err == PT_OK)
		cli_report(cli, json_incref(import), "The import to %s is %s.", cli->args[0],
			   field_text(import, "state"));
	json_decref(import);
	return err;
}

static const struct cli_flag import_flags[] = {
	{ "name", "NAME", "of the source in `pontoon ds list` (default: source1, source2..)", 0 },
	{ "no-wait", NULL, "return once it has started", 0 },
	{ 0 },
};

const struct cli_command import_commands[] = {
	{
		.name = "import",
		.arguments = "nfs://HOST[:PORT]/EXPORT PATH",
		.min_args = 2,
		.max_args = 2,
		.summary = "Take in an NFSv3 export, and leave its data where it is",
		.details =
			"PATH is a new or an empty directory. The source is never changed. Run it\n"
			"again to pick up changes; it exits 1 if it lists any problem.",
		.example = "pontoon import nfs://filer/vol/datasets /data/datasets",
		.flags = import_flags,
		.run = run_import,
	},
	{
		.name = "imports list",
		.summary = "List the last import to each directory",
		.example = "pontoon imports list",
		.run = run_list,
	},
	{
		.name = "imports show",
		.arguments = "PATH",
		.min_args = 1,
		.max_args = 1,
		.summary = "Show how far an import has come, with its problems and changes",
		.example = "pontoon imports show /data/datasets",
		.run = run_show,
	},
	{
		.name = "imports cancel",
		.arguments = "PATH",
		.min_args = 1,
		.max_args = 1,
		.summary = "Stop an import, and keep what it has taken in",
		.example = "pontoon imports cancel /data/datasets",
		.run = run_cancel,
	},
	{ 0 },
};
