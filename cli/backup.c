/* backup.c: `pontoon backup`. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/listing.h"
#include "common/config.h"
#include "common/env_uv.h"
#include "mds/archive/archive.h"

#define DEFAULT_HOLD_MS ((uint64_t)7 * 86400 * 1000)
#define MAX_ATTEMPTS 5
#define MAX_NOTED_PATH_BYTES 255
#define NO_FILE_DATA "It holds no file data: that stays on the data servers."

/* The file gets its name only once it is whole, checked and synced. */
struct draft {
	const char *path;
	char temporary[PATH_MAX];
	FILE *file;
	struct archive_reader reader;
};

static pt_err file_error(const char *action, const char *path, struct error *error)
{
	return error_set(error, PT_ERR_IO, "cannot %s %s: %s", action, path, strerror(errno));
}

static pt_err draft_open(struct draft *draft, const char *path, struct error *error)
{
	*draft = (struct draft){ .path = path };
	if (access(path, F_OK) == 0)
		return error_set(error, PT_ERR_EXISTS,
				 "%s exists, and a backup replaces nothing: choose another name",
				 path);
	if (!text_format(draft->temporary, sizeof(draft->temporary), "%s.partial-XXXXXX", path))
		return error_set(error, PT_ERR_NAME_TOO_LONG, "the file's name is too long");
	int fd = mkstemp(draft->temporary);
	if (fd < 0)
		return file_error("write", path, error);
	draft->file = fdopen(fd, "w");
	if (!draft->file)
		fatal("out of memory");
	return PT_OK;
}

static pt_err draft_append(struct draft *draft, const char *base64, struct error *error)
{
	size_t len = strlen(base64);
	uint8_t *bytes = mem_alloc(len + 1);
	int count = len % 4 ? -1 : EVP_DecodeBlock(bytes, (const uint8_t *)base64, (int)len);
	for (size_t i = 1; count > 0 && i <= 2 && base64[len - i] == '='; i++)
		count--;
	pt_err err =
		count > 0 ? archive_feed(&draft->reader, slice_of(bytes, (size_t)count), error)
			  : error_set(error, PT_ERR_PROTOCOL, "the leader sent a malformed part");
	if (err == PT_OK && fwrite(bytes, (size_t)count, 1, draft->file) != 1)
		err = file_error("write", draft->path, error);
	free(bytes);
	return err;
}

static pt_err sync_directory_of(const char *path, struct error *error)
{
	char *copy = text_copy(path);
	int fd = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	bool synced = fd < 0 ? errno == EACCES : fsync(fd) == 0;
	pt_err err = synced ? PT_OK : file_error("sync the directory of", path, error);
	if (fd >= 0)
		close(fd);
	free(copy);
	return err;
}

static pt_err draft_publish(struct draft *draft, struct error *error)
{
	TRY(archive_check_whole(&draft->reader, error));
	if (fflush(draft->file) != 0 || fsync(fileno(draft->file)) != 0)
		return file_error("write", draft->path, error);
	/* NFS, for one, has only the second way to replace nothing. */
	if (renameat2(AT_FDCWD, draft->temporary, AT_FDCWD, draft->path, RENAME_NOREPLACE) != 0 &&
	    (errno != EINVAL || link(draft->temporary, draft->path) != 0))
		return file_error("make", draft->path, error);
	return sync_directory_of(draft->path, error);
}

static void draft_close(struct draft *draft)
{
	(void)fclose(draft->file);
	(void)unlink(draft->temporary);
	archive_reader_release(&draft->reader);
}

struct url {
	char text[512];
};

static struct url backup_url(const char *name)
{
	struct url url;
	char *escaped = api_escape(name);
	text_format(url.text, sizeof(url.text), "/v1/backups/%.400s", escaped);
	free(escaped);
	return url;
}

static pt_err fetch(struct cli *cli, const char *name, struct draft *draft, struct error *error)
{
	pt_err err = PT_OK;
	bool is_last = false;
	for (uint64_t number = 0; err == PT_OK && !is_last; number++) {
		struct url url;
		json_t *part;
		text_format(url.text, sizeof(url.text), "%s/parts/%" PRIu64, backup_url(name).text,
			    number);
		cli_progress("Fetched %s", format_size(draft->reader.bytes).text);
		TRY(cli_call(cli, "GET", url.text, NULL, &part, error));
		is_last = json_is_true(json_object_get(part, "last"));
		err = draft_append(draft, field_text(part, "data"), error);
		json_decref(part);
	}
	return err;
}

static json_t *create_request(const char *path, uint64_t hold_ms)
{
	char *directory = path[0] == '/' ? NULL : get_current_dir_name();
	json_t *body = json_pack("{s:I}", "hold_ms", (json_int_t)hold_ms);
	json_t *file = directory ? json_sprintf("%s/%s", directory, path) : json_string(path);
	if (file && json_string_length(file) <= MAX_NOTED_PATH_BYTES)
		json_object_set(body, "file", file);
	json_decref(file);
	free(directory);
	return body;
}

/* Sets `interrupted` if a new leader could not go on with it. */
static pt_err take(struct cli *cli, struct draft *draft, uint64_t hold_ms, bool *interrupted,
		   struct error *error)
{
	json_t *backup;
	TRY(cli_call(cli, "POST", "/v1/backups", create_request(draft->path, hold_ms), &backup,
		     error));
	const char *name = field_text(backup, "name");
	pt_err err = fetch(cli, name, draft, error);
	*interrupted = err == PT_ERR_NOT_FOUND;
	if (err == PT_OK)
		err = draft_publish(draft, error);
	if (err != PT_OK && err != PT_ERR_TIMEOUT && access(draft->temporary, F_OK) == 0)
		(void)cli_call(cli, "DELETE", backup_url(name).text, NULL, NULL,
			       &(struct error){ 0 });
	json_decref(backup);
	return err;
}

static void report(const struct cli *cli, const char *path, const struct archive_reader *reader,
		   const char *verdict)
{
	const struct archive_head *head = &reader->head;
	/* clang-format off */
	json_t *json = json_pack("{s:s?, s:o?, s:o?, s:o?, s:I, s:I, s:I, s:I, s:I, s:b}",
		"name", head->name,
		"file", json_string(path),
		"cluster", json_string(head->cluster),
		"version", json_string(head->version),
		"format", (json_int_t)head->store_format,
		"created_ms", (json_int_t)head->created_ms,
		"held_until_ms", (json_int_t)head->held_until_ms,
		"rows", (json_int_t)reader->rows,
		"bytes", (json_int_t)reader->bytes,
		"holds_file_data", false);
	/* clang-format on */
	char hold[160] = "The cluster does not keep that data for it, so later changes spoil it.";
	if (head->held_until_ms > (uint64_t)time(NULL) * 1000 &&
	    head->held_until_ms > head->created_ms)
		text_format(hold, sizeof(hold),
			    "The cluster keeps that data until %s, unless the backup is released.",
			    format_moment(head->held_until_ms).text);
	cli_report(cli, json,
		   "%s %s: backup %s of the cluster %s, taken %s (%s).\n" NO_FILE_DATA "\n%s", path,
		   verdict, head->name, head->cluster, format_moment(head->created_ms).text,
		   format_size(reader->bytes).text, hold);
}

static pt_err run_create(struct cli *cli, struct error *error)
{
	uint64_t hold_ms = DEFAULT_HOLD_MS;
	struct draft draft;
	TRY(cli_duration(cli, "hold", &hold_ms, error));
	if (hold_ms)
		cli_warn_if_unitless(cli, "hold");
	if (strcmp(cli->args[0], "-") == 0)
		return cli_misuse(cli, error, "a backup goes to a file, not to standard output");
	pt_err err = PT_OK;
	bool interrupted = true;
	for (size_t attempts = 0; interrupted && attempts < MAX_ATTEMPTS; attempts++) {
		interrupted = false;
		TRY(draft_open(&draft, cli->args[0], error));
		err = take(cli, &draft, hold_ms, &interrupted, error);
		draft_close(&draft);
	}
	TRY(err);
	report(cli, cli->args[0], &draft.reader, "is written");
	return PT_OK;
}

static pt_err run_verify(struct cli *cli, struct error *error)
{
	struct archive_reader reader = { 0 };
	struct env *env = env_uv_new();
	pt_err err = archive_read_file(&reader, env, cli->args[0], error);
	env_uv_free(env);
	TRY(err);
	report(cli, cli->args[0], &reader, "is whole");
	return PT_OK;
}

static void add_row(struct table *table, const json_t *backup)
{
	table_cell(table, "%s", field_text(backup, "name"));
	table_cell(table, "%s", format_moment(field_number(backup, "created_ms")).text);
	table_cell(table, "%s", format_moment(field_number(backup, "held_until_ms")).text);
	table_cell(table, "%s", field_text(backup, "file"));
}

static pt_err run_list(struct cli *cli, struct error *error)
{
	static const struct listing listing = { "NAME\tTAKEN\tHELD UNTIL\tFILE",
						"No backup is held.", add_row };
	return run_listing(cli, "/v1/backups?", &listing, error);
}

static pt_err run_release(struct cli *cli, struct error *error)
{
	json_t *reply;
	TRY(cli_confirm_in_cluster(cli, error, "Remove the data that only backup %s still needs",
				   cli->args[0]));
	TRY(cli_call(cli, "DELETE", backup_url(cli->args[0]).text, NULL, &reply, error));
	cli_report(cli, reply, "Released backup %s.", cli->args[0]);
	return PT_OK;
}

static pt_err run_purge(struct cli *cli, struct error *error)
{
	json_t *reply;
	bool dry_run = cli_has(cli, "dry-run");
	if (!dry_run)
		TRY(cli_confirm_in_cluster(cli, error,
					   "Remove for good the data that was written after the "
					   "restored backup, and that any newer backup needs"));
	TRY(cli_call(cli, "POST", "/v1/leftovers/purge", json_pack("{s:b}", "dry_run", dry_run),
		     &reply, error));
	cli_report(cli, reply, "%s %" PRIu64 " data files (%s) that no file uses.",
		   dry_run ? "Would remove" : "Removed", field_number(reply, "files"),
		   format_size(field_number(reply, "bytes")).text);
	return PT_OK;
}

static const struct cli_flag create_flags[] = {
	{ "hold", "TIME", "keep the data that it names for so long (default 7d); 0 for not at all",
	  0 },
	{ 0 },
};

static const struct cli_flag purge_flags[] = {
	{ "dry-run", NULL, "only count them", 0 },
	{ 0 },
};

const struct cli_command backup_commands[] = {
	{
		.name = "backup create",
		.arguments = "FILE",
		.min_args = 1,
		.max_args = 1,
		.summary = "Copy all metadata into a new file, while the cluster serves",
		.details = NO_FILE_DATA
		"\n"
		"Writers pause as for a snapshot. `pontoon-mds restore` reads the file.",
		.example = "pontoon backup create /backups/monday.pontoon --hold 14d",
		.flags = create_flags,
		.run = run_create,
	},
	{
		.name = "backup list",
		.summary = "List the backups whose data is being held",
		.example = "pontoon backup list",
		.run = run_list,
	},
	{
		.name = "backup verify",
		.arguments = "FILE",
		.min_args = 1,
		.max_args = 1,
		.summary = "Check a backup's checksums; it needs no cluster",
		.example = "pontoon backup verify /backups/monday.pontoon",
		.run = run_verify,
	},
	{
		.name = "backup release",
		.arguments = "NAME",
		.min_args = 1,
		.max_args = 1,
		.summary = "End a backup's hold early, which frees the data that only it needs",
		.example = "pontoon backup release 20261225-020000",
		.run = run_release,
	},
	{
		.name = "backup purge",
		.summary = "Remove the data files that a restore or a recovery has left unused",
		.details =
			"They hold what was written after the backup, and no name leads to them.",
		.example = "pontoon backup purge --dry-run",
		.flags = purge_flags,
		.run = run_purge,
	},
	{ 0 },
};
