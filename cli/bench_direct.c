/* bench_direct.c: `pontoon bench data --direct`. An engine makes and removes the files, as it
 * would for a metadata server, and the client moves the data. */
#include "cli/bench_data.h"
#include "client/direct.h"
#include "common/env_uv.h"
#include "dataplane/engine.h"

/* Not root, so that the server checks permissions as it does under a layout. */
static const struct engine_ids owner = { 65533, 65533 };

struct direct {
	struct bench_data *bench;
	const char *prefix;
	const struct engine *engine;
	void *server;
	/* Of the request that is waited for. */
	bool answered;
	struct engine_result result;
	struct error *error;
};

static void on_answer(void *arg, const struct engine_result *result)
{
	struct direct *direct = arg;
	direct->answered = true;
	direct->result = *result;
	if (result->err)
		error_set(direct->error, result->err, "%s", result->message);
	env_uv_stop(direct->bench->fs.env);
}

static pt_err ask(struct direct *direct, enum engine_op op, size_t stream, struct error *error)
{
	struct fs *fs = &direct->bench->fs;
	struct engine_request request = { .op = op,
					  .ids = owner,
					  .timeout_ms = fs->cli->timeout_ms };
	text_format(request.name, sizeof(request.name), "%s-%zu", direct->prefix, stream);
	direct->answered = false;
	direct->error = error;
	direct->engine->submit(direct->server, &request, on_answer, direct);
	while (!direct->answered)
		env_uv_run(fs->env);
	return direct->result.err;
}

static pt_err make_and_move(struct direct *direct, size_t *named, struct error *error)
{
	struct bench_data *bench = direct->bench;
	TRY(ask(direct, ENGINE_PROBE, 0, error));
	struct engine_addresses addresses = direct->result.addresses;
	INVARIANT(addresses.count > 0); /* Every built-in engine serves NFSv3. */
	for (size_t i = 0; i < bench->streams; i++) {
		*named = i + 1; /* A create that fails may still take effect. */
		TRY(ask(direct, ENGINE_CREATE, i, error));
		const struct engine_locator *locator = &direct->result.locator;
		struct client_direct_file file = { .address = addresses.tcp[0],
						   .max_read_bytes = addresses.max_read_bytes,
						   .max_write_bytes = addresses.max_write_bytes,
						   .handle = slice_of(locator->bytes, locator->len),
						   .uid = owner.uid,
						   .gid = owner.gid };
		bench->files[i] = client_open_direct(bench->fs.client, &file);
	}
	TRY(bench_data_move(bench, true, error));
	return bench_data_move(bench, false, error);
}

pt_err bench_data_direct(struct bench_data *bench, const char *url, const char *prefix,
			 struct error *error)
{
	struct direct direct = { .bench = bench, .prefix = prefix };
	struct error cause;
	if (engine_for_url(engines_built_in(), url, &direct.engine, &cause) ||
	    direct.engine->open(direct.engine->context, bench->fs.env, url, &direct.server, &cause))
		return cli_misuse(bench->fs.cli, error, "--direct: %s", cause.message);
	size_t named = 0;
	pt_err err = make_and_move(&direct, &named, error), removed = PT_OK;
	for (size_t i = 0; i < named && !removed; i++)
		removed = ask(&direct, ENGINE_REMOVE, i, &cause);
	direct.engine->close(direct.server);
	if (!removed)
		return err;
	if (err)
		cause = *error;
	return error_set(error, cause.code, "%s. Remove the files %s-* from that server",
			 cause.message, prefix);
}
