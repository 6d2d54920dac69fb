/* bench.c: `pontoon bench`: sets the stage, runs each workload, and reports. */
#include <inttypes.h>

#include "cli/bench_data.h"
#include "cli/bench_meta.h"
#include "cli/commands.h"
#include "common/config.h"

#define MAX_FILE_BYTES (1024 * 1024 * GIB)

static const char *const store_counters[] = { "keys_applied", "keys_stored", "log_bytes_written" };

static uint64_t layouts_granted(const struct bench *bench)
{
	uint64_t count = 0;
	for (size_t i = 0; i < bench->client_count; i++)
		count += client_stats(bench->clients[i].client)->layouts_granted;
	return count;
}

/* NULL for a server that is not our cluster. */
static json_t *cluster_status(struct bench *bench)
{
	json_t *status = NULL;
	struct error error;
	if (cli_has(bench->fs.cli, "server") ||
	    cli_call(bench->fs.cli, "GET", "/v1/status", NULL, &status, &error))
		return NULL;
	return status;
}

/* The counters are one node's, so they say nothing across a change of leader. */
static void add_costs(json_t *row, const json_t *before, const json_t *after, uint64_t operations)
{
	const json_t *first = json_object_get(before, "store"),
		     *last = json_object_get(after, "store");
	if (!first || !last ||
	    strcmp(field_text(before, "leader"), field_text(after, "leader")) != 0)
		return;
	for (size_t i = 0; i < ARRAY_LEN(store_counters); i++) {
		char key[64];
		text_format(key, sizeof(key), "%s_per_op", store_counters[i]);
		double grown = (double)field_number(last, store_counters[i]) -
			       (double)field_number(first, store_counters[i]);
		json_object_set_new(row, key, json_real(grown / (double)operations));
	}
}

static pt_err measure(struct bench *bench, const struct bench_phase *phase, json_t *rows,
		      struct error *error)
{
	json_t *before = phase->changes ? cluster_status(bench) : NULL;
	uint64_t layouts = layouts_granted(bench);
	struct bench_outcome outcome;
	pt_err err = bench_run(bench, phase, &outcome, error);
	/* A server may claim pNFS and grant nothing: that is no measure of layouts. */
	if (!err && (!phase->needs_pnfs || layouts_granted(bench) > 0)) {
		json_t *row =
			json_pack("{ss sI sI sI sI sI sI}", "name", phase->name, "operations",
				  (json_int_t)outcome.operations, "per_second",
				  (json_int_t)(outcome.operations * 1000000 / outcome.elapsed_us),
				  "p50_us", (json_int_t)outcome.p50_us, "p99_us",
				  (json_int_t)outcome.p99_us, "max_us", (json_int_t)outcome.max_us,
				  "layouts", (json_int_t)(layouts_granted(bench) - layouts));
		json_t *after = before ? cluster_status(bench) : NULL;
		add_costs(row, before, after, outcome.operations);
		json_decref(after);
		json_array_append_new(rows, row);
	}
	json_decref(before);
	return err;
}

static void print_rows(const json_t *rows)
{
	static const char *const numbers[] = { "operations", "per_second", "p50_us",
					       "p99_us",     "max_us",	   "layouts" };
	struct table table = table_new("WORK\tCOUNT\tPER SECOND\tP50 US\tP99 US\tMAX "
				       "US\tLAYOUTS\tKEYS/OP\tSTORED/OP\tLOG BYTES/OP");
	for (size_t i = 0; i < json_array_size(rows); i++) {
		const json_t *row = json_array_get(rows, i);
		table_cell(&table, "%s", field_text(row, "name"));
		for (size_t j = 0; j < ARRAY_LEN(numbers); j++)
			table_cell(&table, "%" PRIu64, field_number(row, numbers[j]));
		for (size_t j = 0; j < ARRAY_LEN(store_counters); j++) {
			char key[64];
			text_format(key, sizeof(key), "%s_per_op", store_counters[j]);
			if (json_object_get(row, key))
				table_cell(&table, "%.1f",
					   json_real_value(json_object_get(row, key)));
			else
				table_cell(&table, "-");
		}
	}
	table_print(&table);
}

/* Each client's first call opens its session, outside the measurements. */
static pt_err prepare_clients(struct bench *bench, const struct client_handle *top)
{
	struct fs *fs = &bench->fs;
	for (size_t i = 0; i < bench->client_count; i++) {
		struct bench_client *each = &bench->clients[i];
		char name[32];
		text_format(name, sizeof(name), "client%zu", i);
		fs->options.slots = (uint32_t)bench->slots;
		each->client = client_new(fs->env, &fs->options);
		TRY(bench->shared_dir ? FS_CALL(fs, client_lookup, each->client, top, "")
				      : FS_CALL(fs, client_mkdir, each->client, top, name, 0755));
		each->dir = fs->result.handle;
	}
	return PT_OK;
}

static pt_err run_phases(struct bench *bench, const struct client_handle *top, const char *path,
			 json_t *rows, struct error *error)
{
	bench->clients = mem_zalloc(bench->client_count * sizeof(*bench->clients));
	bench->handles = mem_zalloc(bench->files * sizeof(*bench->handles));
	pt_err err = fs_explain(error, prepare_clients(bench, top), "work in", path);
	for (const struct bench_phase *phase = bench_phases; phase->name && !err; phase++)
		if (bench->keep ? phase->when_keeping
				: !phase->needs_pnfs || client_has_pnfs(bench->fs.client))
			err = measure(bench, phase, rows, error);
	for (size_t i = 0; i < bench->client_count && bench->clients[i].client; i++)
		fs_end_client(&bench->fs, bench->clients[i].client);
	free(bench->clients);
	free(bench->handles);
	return err;
}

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

static pt_err measure_meta(struct bench *bench, json_t *rows, struct error *error)
{
	struct scratch scratch;
	TRY(make_scratch(&bench->fs, &scratch, error));
	pt_err err = run_phases(bench, &scratch.dir, scratch.path, rows, error);
	return bench->keep && !err ? PT_OK : remove_scratch(&bench->fs, &scratch, err, error);
}

static pt_err run_meta(struct cli *cli, struct error *error)
{
	struct bench bench = { .client_count = 4,
			       .slots = 16,
			       .files = 10000,
			       .shared_dir = cli_has(cli, "shared-dir"),
			       .keep = cli_has(cli, "keep") };
	TRY(cli_number(cli, "clients", 1, 4096, &bench.client_count, error));
	TRY(cli_number(cli, "slots", 1, CLIENT_MAX_SLOTS, &bench.slots, error));
	TRY(cli_number(cli, "files", 1, 10000000, &bench.files, error));
	TRY(fs_begin(&bench.fs, cli, error));
	json_t *report =
		json_pack("{sI sI sI sb s[]}", "clients", (json_int_t)bench.client_count, "slots",
			  (json_int_t)bench.slots, "files", (json_int_t)bench.files, "shared_dir",
			  bench.shared_dir, "results");
	json_t *rows = json_object_get(report, "results");
	pt_err err = measure_meta(&bench, rows, error);
	fs_end(&bench.fs);
	if (!err && cli->json)
		cli_print_json(report);
	else if (!err)
		print_rows(rows);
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
	{ 0 },
};

const struct cli_command bench_commands[] = {
	{ "bench meta", NULL, 0, 0, "Measure metadata operations over NFSv4.1",
	  "A create is OPEN and CLOSE; with a layout, also LAYOUTGET and LAYOUTRETURN. Setattr "
	  "runs\n"
	  "one call at a time. Readdir counts entries, and its latency is that of a batch.",
	  "pontoon bench meta --files 100000\npontoon bench meta --server 10.0.0.7:2049 --path "
	  "/export",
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
