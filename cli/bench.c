/* bench.c: `pontoon bench`: its flags, and the directory that it works in. */
#include <inttypes.h>

#include "cli/bench_data.h"
#include "cli/bench_meta.h"
#include "cli/commands.h"
#include "common/config.h"

#define MAX_FILE_BYTES (1024 * 1024 * GIB)
#define MAX_FILES 10000000
#define MIN_DIR_FILES 10
#define MAX_RATE 10000000

struct scratch {
	char name[32], path[PATH_MAX];
	struct client_handle parent, dir;
};

static void name_scratch(struct fs *fs, struct scratch *scratch)
{
	uint64_t random;
	env_random(fs->env, &random, sizeof(random));
	text_format(scratch->name, sizeof(scratch->name), "pontoon-bench-%016" PRIx64, random);
}

static pt_err make_scratch(struct fs *fs, struct scratch *scratch, struct error *error)
{
	const char *under = cli_has(fs->cli, "path") ? cli_value(fs->cli, "path") : "/data";
	name_scratch(fs, scratch);
	TRY(path_join(scratch->path, under, scratch->name, error));
	struct fs_node parent;
	TRY(fs_explain(error, fs_find(fs, NULL, under, &parent), "work in", under));
	TRY(fs_explain(error,
		       FS_CALL(fs, client_mkdir, fs->client, &parent.handle, scratch->name, 0755),
		       "make", scratch->path));
	scratch->parent = parent.handle;
	scratch->dir = fs->result.handle;
	return PT_OK;
}

/* `err` is the outcome of the work, and is the error that counts. */
static pt_err remove_scratch(struct fs *fs, const struct scratch *scratch, pt_err err,
			     struct error *error)
{
	fs->interrupted = false;
	pt_err removed = fs_remove_tree(fs, &scratch->parent, scratch->name, scratch->path,
					err ? NULL : error);
	return err ? err : removed;
}

static pt_err measure_meta(struct bench *bench, json_t *report, struct error *error)
{
	struct fs *fs = &bench->fs;
	json_t *rows = json_object_get(report, "results");
	const char *kept = cli_value(fs->cli, "reuse");
	if (kept) {
		struct fs_node top;
		TRY(fs_explain(error, fs_find(fs, NULL, kept, &top), "work in", kept));
		return bench_meta_in_dir(bench, &top.handle, kept, rows, error);
	}
	struct scratch scratch;
	TRY(make_scratch(fs, &scratch, error));
	pt_err err = bench_meta_in_dir(bench, &scratch.dir, scratch.path, rows, error);
	if (err || !bench->keep)
		return remove_scratch(fs, &scratch, err, error);
	json_object_set_new(report, "path", json_string(scratch.path));
	return PT_OK;
}

static pt_err read_meta_flags(struct cli *cli, struct bench *bench, struct error *error)
{
	*bench = (struct bench){ .client_count = 4,
				 .slots = 16,
				 .files = 10000,
				 .shared_dir = cli_has(cli, "shared-dir"),
				 .keep = cli_has(cli, "keep") };
	TRY(cli_number(cli, "clients", 1, 4096, &bench->client_count, error));
	TRY(cli_number(cli, "slots", 1, CLIENT_MAX_SLOTS, &bench->slots, error));
	TRY(cli_number(cli, "files", 1, MAX_FILES, &bench->files, error));
	TRY(cli_number(cli, "dir-files", MIN_DIR_FILES, MAX_FILES, &bench->dir_files, error));
	TRY(cli_number(cli, "kept-files", 1, MAX_FILES, &bench->kept_files, error));
	TRY(cli_number(cli, "rate", 1, MAX_RATE, &bench->rate, error));
	if (cli_has(cli, "reuse") != cli_has(cli, "kept-files"))
		return cli_misuse(cli, error, "--reuse and --kept-files go together");
	if (cli_has(cli, "reuse") && (bench->keep || cli_has(cli, "path")))
		return cli_misuse(cli, error, "--reuse takes no --keep or --path");
	if (bench->shared_dir && bench->dir_files)
		return cli_misuse(cli, error, "--shared-dir takes no --dir-files");
	return bench_choose_work(bench, cli, error);
}

static pt_err run_meta(struct cli *cli, struct error *error)
{
	struct bench bench;
	TRY(read_meta_flags(cli, &bench, error));
	TRY(fs_begin(&bench.fs, cli, error));
	json_t *report =
		json_pack("{sI sI sI sb s[]}", "clients", (json_int_t)bench.client_count, "slots",
			  (json_int_t)bench.slots, "files", (json_int_t)bench.files, "shared_dir",
			  bench.shared_dir, "results");
	pt_err err = measure_meta(&bench, report, error);
	fs_end(&bench.fs);
	if (!err && cli->json)
		cli_print_json(report);
	else if (!err)
		bench_print_report(report);
	json_decref(report);
	return err;
}

static pt_err set_copies(struct cli *cli, const char *path, uint64_t copies, struct error *error)
{
	json_t *reply, *body = json_pack("{ss sI}", "path", path, "copies", (json_int_t)copies);
	TRY(cli_call(cli, "PUT", "/v1/objectives", body, &reply, error));
	json_decref(reply);
	return PT_OK;
}

static pt_err measure_data(struct bench_data *bench, uint64_t copies, struct error *error)
{
	struct fs *fs = &bench->fs;
	struct scratch scratch;
	env_random(fs->env, &bench->seed, sizeof(bench->seed));
	if (cli_has(fs->cli, "direct")) {
		name_scratch(fs, &scratch);
		return bench_data_direct(bench, cli_value(fs->cli, "direct"), scratch.name, error);
	}
	TRY(make_scratch(fs, &scratch, error));
	pt_err err = copies ? set_copies(fs->cli, scratch.path, copies, error) : PT_OK;
	if (!err)
		err = bench_data_in_dir(bench, &scratch.dir, scratch.path, error);
	return remove_scratch(fs, &scratch, err, error);
}

static void print_data_rows(const json_t *rows)
{
	struct table table = table_new("WORK\tSIZE\tSECONDS\tMIB/S\tBY NFSV3\tLAYOUTS\tCOPIES");
	for (size_t i = 0; i < json_array_size(rows); i++) {
		const json_t *row = json_array_get(rows, i),
			     *copies = json_object_get(row, "copies");
		table_cell(&table, "%s", field_text(row, "name"));
		table_cell(&table, "%s", format_size(field_number(row, "bytes")).text);
		table_cell(&table, "%.2f", (double)field_number(row, "elapsed_us") / 1e6);
		table_cell(&table, "%.1f", (double)field_number(row, "bytes_per_second") / MIB);
		table_cell(&table, "%s", format_size(field_number(row, "data_server_bytes")).text);
		table_cell(&table, "%" PRIu64, field_number(row, "layouts"));
		if (copies)
			table_cell(&table, "%.3g", json_real_value(copies));
		else
			table_cell(&table, "-");
	}
	table_print(&table);
}

static pt_err run_data(struct cli *cli, struct error *error)
{
	struct bench_data bench = { .file_bytes = 256 * MIB, .streams = 4 };
	uint64_t copies = 0;
	TRY(cli_size(cli, "size", &bench.file_bytes, error));
	TRY(cli_number(cli, "streams", 1, BENCH_MAX_STREAMS, &bench.streams, error));
	TRY(cli_number(cli, "copies", 1, UINT32_MAX, &copies, error));
	if (bench.file_bytes == 0 || bench.file_bytes > MAX_FILE_BYTES)
		return cli_misuse(cli, error, "--size must be from 1 byte to %s",
				  format_size(MAX_FILE_BYTES).text);
	if (cli_has(cli, "direct") && (cli_has(cli, "server") || cli_has(cli, "path") || copies))
		return cli_misuse(cli, error, "--direct takes no --server, --path or --copies");
	if (cli_has(cli, "server") && copies)
		return cli_misuse(cli, error, "--copies is for the cluster, not for --server");
	TRY(fs_begin(&bench.fs, cli, error));
	json_t *report = json_pack("{sI sI s[]}", "size", (json_int_t)bench.file_bytes, "streams",
				   (json_int_t)bench.streams, "results");
	bench.rows = json_object_get(report, "results");
	pt_err err = measure_data(&bench, copies, error);
	fs_end(&bench.fs);
	if (!err && cli->json)
		cli_print_json(report);
	else if (!err)
		print_data_rows(bench.rows);
	json_decref(report);
	return err;
}

static const struct cli_flag data_flags[] = {
	{ "server", "ADDRESS", "measure this NFSv4.1 server instead of the cluster", 0 },
	{ "path", "PATH", "where to make the scratch directory (default /data)", 0 },
	{ "direct", "URL", "measure this data server alone, named as for `ds add`", 0 },
	{ "size", "SIZE", "of each file (default 256M)", 0 },
	{ "streams", "N", "files that are moved side by side (default 4)", 0 },
	{ "copies", "N", "of each segment (default: as the objective of PATH says)", 0 },
	{ 0 },
};

static const struct cli_flag meta_flags[] = {
	{ "server", "ADDRESS", "measure this NFSv4.1 server instead of the cluster", 0 },
	{ "path", "PATH", "where to make the scratch directory (default /data)", 0 },
	{ "clients", "N", "clients, each with its own session (default 4)", 0 },
	{ "slots", "N", "calls in flight for each client (default 16)", 0 },
	{ "files", "N", "files in all (default 10000)", 0 },
	{ "shared-dir", NULL, "work in one directory, not one for each client", 0 },
	{ "keep", NULL, "only create and look up, and leave the files", 0 },
	{ "work", "NAME,..", "measure only these; what they need runs unmeasured", 0 },
	{ "rate", "N", "start N operations a second, and count latency from then", 0 },
	{ "dir-files", "N", "give each client a new directory after N files", 0 },
	{ "reuse", "PATH", "work in the tree that a run with --keep left there", 0 },
	{ "kept-files", "N", "with --reuse: the --files of that run", 0 },
	{ "step", NULL, "announce each step on stderr, and wait for a line on stdin", 0 },
	{ 0 },
};

const struct cli_command bench_commands[] = {
	{ "bench meta", NULL, 0, 0, "Measure metadata operations over NFSv4.1",
	  "The usual work is create, lookup, setattr, rename, readdir, remove, create_layout and\n"
	  "remove_layout. --work also takes lookup_random, touch_random, create_4k, remove_4k,\n"
	  "layoutget_read and layoutget_write. A create includes its CLOSE. Setattr runs one call\n"
	  "at a time. Readdir counts entries, and its latency is that of a batch.",
	  "pontoon bench meta --files 100000\n"
	  "pontoon bench meta --work create --rate 5000\n"
	  "pontoon bench meta --server 10.0.0.7:2049 --path /export",
	  meta_flags, run_meta },
	{ "bench data", NULL, 0, 0, "Measure sequential writes and reads of large files",
	  "Each stream writes a file and syncs it; then each reads its file and checks every "
	  "byte.\n"
	  "Reads come from the servers' memory, as far as the files fit there. The files are "
	  "removed.",
	  "pontoon bench data --size 4G --streams 8 --copies 1\n"
	  "pontoon bench data --server 10.0.0.7:2049 --path /export\n"
	  "pontoon bench data --direct pontoon://10.0.2.2:2049",
	  data_flags, run_data },
	{ 0 },
};
