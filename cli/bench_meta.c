#include "cli/bench_meta.h"

#include <inttypes.h>
#include <poll.h>
#include <unistd.h>

#define PROBE_NAME "layout-probe"

static uint32_t bit_of(const struct bench_phase *phase)
{
	return 1U << (phase - bench_phases);
}

static const struct bench_phase *phase_named(struct slice name)
{
	for (const struct bench_phase *phase = bench_phases; phase->name; phase++)
		if (slice_equal(name, slice_of_text(phase->name)))
			return phase;
	return NULL;
}

static const struct bench_phase *need_of(const struct bench *bench, const struct bench_phase *phase)
{
	if (!phase->needs || (bench->kept_files && (phase->traits & BENCH_ON_KEPT_FILES)))
		return NULL;
	return phase_named(slice_of_text(phase->needs));
}

static uint32_t phases_with(unsigned trait)
{
	uint32_t set = 0;
	for (const struct bench_phase *phase = bench_phases; phase->name; phase++)
		set |= phase->traits & trait ? bit_of(phase) : 0;
	return set;
}

static void work_out_needs(struct bench *bench)
{
	unsigned follows = BENCH_HELPS | (bench->keep ? 0 : BENCH_CLEANS);
	bench->needed = 0;
	for (const struct bench_phase *phase = bench_phases; phase->name; phase++)
		if (bench->measured & bit_of(phase))
			for (const struct bench_phase *at = phase; at; at = need_of(bench, at))
				bench->needed |= bit_of(at);
	for (const struct bench_phase *phase = bench_phases; phase->name; phase++)
		if ((phase->traits & follows) && (bench->needed & bit_of(need_of(bench, phase))))
			bench->needed |= bit_of(phase);
}

pt_err bench_choose_work(struct bench *bench, struct cli *cli, struct error *error)
{
	const char *names = cli_value(cli, "work");
	if (!names && bench->kept_files)
		names = "create,lookup_random,touch_random,rename,remove";
	if (!names)
		bench->measured = phases_with(bench->keep ? BENCH_WHEN_KEEPING : BENCH_USUAL);
	while (names) {
		size_t len = strcspn(names, ",");
		const struct bench_phase *phase = phase_named(slice_of(names, len));
		if (!phase || (phase->traits & (BENCH_HELPS | BENCH_PREPARES)))
			return cli_misuse(cli, error, "there is no work called '%.*s'", (int)len,
					  names);
		if (bench->kept_files && phase->pace == BENCH_EACH_DIRECTORY)
			return cli_misuse(cli, error, "%s cannot be measured with --reuse",
					  phase->name);
		bench->measured |= bit_of(phase);
		names = names[len] ? names + len + 1 : NULL;
	}
	work_out_needs(bench);
	return PT_OK;
}

/* A server may claim pNFS and grant nothing. */
static pt_err probe_layouts(struct bench *bench, const struct client_handle *top, bool *granted)
{
	struct fs *fs = &bench->fs;
	*granted = false;
	if (!client_has_pnfs(fs->client))
		return PT_OK;
	TRY(FS_CALL(fs, client_open, fs->client, top, PROBE_NAME,
		    CLIENT_OPEN_WRITE | CLIENT_OPEN_CREATE, 0644));
	struct client_file *file = fs->result.file;
	*granted = FS_CALL(fs, client_get_layout, file, 0, true) == PT_OK;
	TRY(FS_CALL(fs, client_close, file));
	return FS_CALL(fs, client_remove, fs->client, top, PROBE_NAME);
}

static pt_err fit_work_to_server(struct bench *bench, const struct client_handle *top,
				 const char *path, struct error *error)
{
	uint32_t with_layouts = phases_with(BENCH_NEEDS_LAYOUTS);
	bool granted = true;
	if (bench->needed & (with_layouts | bit_of(phase_named(slice_of_text("create_4k")))))
		TRY(fs_explain(error, probe_layouts(bench, top, &granted), "work in", path));
	if (granted)
		return PT_OK;
	if ((bench->measured & with_layouts) && cli_has(bench->fs.cli, "work"))
		return error_set(error, PT_ERR_UNSUPPORTED,
				 "the server grants no layouts in %s, and that work needs them",
				 path);
	bench->fs.options.no_layouts = true;
	bench->measured &= ~with_layouts;
	work_out_needs(bench);
	return PT_OK;
}

static pt_err find_dirs(struct bench *bench, const struct client_handle *top)
{
	struct fs *fs = &bench->fs;
	uint64_t files = bench->kept_files ? bench->kept_files : bench->files;
	uint64_t rounds =
		bench->dir_files ? (files - 1) / (bench->client_count * bench->dir_files) + 1 : 1;
	bench->dir_count = bench->shared_dir ? 1 : rounds * bench->client_count;
	bench->dirs = mem_zalloc(bench->dir_count * sizeof(*bench->dirs));
	bench->dirs[0] = *top;
	for (size_t i = 0; i < bench->dir_count && !bench->shared_dir; i++) {
		char name[32];
		text_format(name, sizeof(name), "client%zu", i);
		if (fs->interrupted)
			return PT_WAIT;
		TRY(bench->kept_files ? FS_CALL(fs, client_lookup, fs->client, top, name)
				      : FS_CALL(fs, client_mkdir, fs->client, top, name, 0755));
		bench->dirs[i] = fs->result.handle;
	}
	return PT_OK;
}

/* Each client's first call opens its session, outside the measurements. */
static pt_err prepare(struct bench *bench, const struct client_handle *top)
{
	struct fs *fs = &bench->fs;
	TRY(find_dirs(bench, top));
	fs->options.slots = (uint32_t)bench->slots;
	fs->options.attrs_at_close = true;
	for (size_t i = 0; i < bench->client_count; i++) {
		bench->clients[i].client = client_new(fs->env, &fs->options);
		TRY(FS_CALL(fs, client_getattr, bench->clients[i].client, top));
	}
	return PT_OK;
}

/* Lets another program look at the servers between the steps. */
static void announce(struct bench *bench, const char *step, const struct bench_phase *phase)
{
	if (!cli_has(bench->fs.cli, "step"))
		return;
	(void)fprintf(stderr, "%s %s\n", step, phase->name);
	char letter = 0;
	while (letter != '\n' && fs_wait_for_fd(&bench->fs, STDIN_FILENO, POLLIN) == PT_OK &&
	       read(STDIN_FILENO, &letter, 1) == 1)
		continue;
}

static uint64_t layouts_granted(const struct bench *bench)
{
	uint64_t count = 0;
	for (size_t i = 0; i < bench->client_count; i++)
		count += client_stats(bench->clients[i].client)->layouts_granted;
	return count;
}

static pt_err measure(struct bench *bench, const struct bench_phase *phase, json_t *rows,
		      struct error *error)
{
	struct cli *cli = bench->fs.cli;
	announce(bench, "start", phase);
	json_t *before = phase->traits & BENCH_CHANGES ? bench_cluster_status(cli) : NULL;
	uint64_t layouts = layouts_granted(bench);
	struct bench_outcome outcome;
	pt_err err = bench_run(bench, phase, bench->rate, &outcome, error);
	if (!err) {
		announce(bench, "stop", phase);
		json_array_append_new(rows, bench_row(cli, phase->name, &outcome,
						      layouts_granted(bench) - layouts, before));
		announce(bench, "counted", phase);
	}
	json_decref(before);
	return err;
}

pt_err bench_meta_in_dir(struct bench *bench, const struct client_handle *top, const char *path,
			 json_t *rows, struct error *error)
{
	TRY(fit_work_to_server(bench, top, path, error));
	env_random(bench->fs.env, &bench->seed, sizeof(bench->seed));
	if (bench->kept_files)
		text_format(bench->suffix, sizeof(bench->suffix), ".%08" PRIx32,
			    (uint32_t)bench->seed);
	bench->clients = mem_zalloc(bench->client_count * sizeof(*bench->clients));
	bench->serial_handles = mem_zalloc(BENCH_MAX_SERIAL_OPERATIONS * sizeof(*top));
	bench->handle_hashes = mem_zalloc(bench->files * sizeof(*bench->handle_hashes));
	bench->listed = mem_zalloc(bench->files * sizeof(*bench->listed));
	pt_err err = fs_explain(error, prepare(bench, top), "work in", path);
	for (const struct bench_phase *phase = bench_phases; phase->name && !err; phase++) {
		struct bench_outcome unmeasured;
		if (bench->measured & bit_of(phase))
			err = measure(bench, phase, rows, error);
		else if (bench->needed & bit_of(phase))
			err = bench_run(bench, phase, 0, &unmeasured, error);
	}
	/* Removing a large tree takes long, and the other program may know a faster way. */
	if (err && cli_has(bench->fs.cli, "step"))
		(void)fprintf(stderr, "failed %s\n", error->message);
	for (size_t i = 0; i < bench->client_count && bench->clients[i].client; i++)
		fs_end_client(&bench->fs, bench->clients[i].client);
	free(bench->clients);
	free(bench->dirs);
	free(bench->serial_handles);
	free(bench->handle_hashes);
	free(bench->listed);
	free(bench->open_files);
	return err;
}
