/* wait.c: `pontoon wait` and `pontoon prefetch`, which both ask until nothing is left. */
#include <stdio.h>
#include <time.h>

#include "cli/commands.h"
#include "cli/listing.h"
#include "cli/names.h"
#include "cli/tally.h"

#define FIRST_PAUSE_MS 50
#define MAX_PAUSE_MS 1000
/* A POST may take segments from their writers, so it is not sent in every round. */
#define ROUNDS_PER_URGING 10

struct vigil {
	const char *base;
	json_t *body; /* For every round; or NULL, if most may be a GET. */
	const char *state;
};

static uint64_t now_ms(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

static pt_err ask(struct cli *cli, const struct vigil *vigil, size_t round, json_t **sum,
		  struct error *error)
{
	json_decref(*sum);
	if (!vigil->body && round % ROUNDS_PER_URGING)
		return fetch_tallies(cli, "GET", vigil->base, NULL, sum, error);
	return fetch_tallies(cli, "POST", vigil->base,
			     vigil->body ? json_incref(vigil->body) : json_object(), sum, error);
}

static pt_err watch(struct cli *cli, const struct vigil *vigil, json_t **sum, struct error *error)
{
	uint64_t least_left = UINT64_MAX, most_done = 0, progress_ms = 0, pause_ms = FIRST_PAUSE_MS;
	for (size_t round = 0;; round++, pause_ms = MIN(2 * pause_ms, MAX_PAUSE_MS)) {
		TRY(ask(cli, vigil, round, sum, error));
		uint64_t left = tally_segments(*sum, "left"), done = tally_segments(*sum, "done");
		if (tally_segments(*sum, "failed"))
			return error_set(error, PT_ERR_NO_SPACE, "%s cannot be %s, such as %s",
					 format_tally(*sum, "failed").text, vigil->state,
					 tally_example(*sum, "failed"));
		if (!left)
			return PT_OK;
		if (left < least_left || done > most_done)
			progress_ms = now_ms();
		least_left = MIN(least_left, left);
		most_done = MAX(most_done, done);
		if (now_ms() - progress_ms >= cli->timeout_ms)
			return error_set(error, PT_ERR_TIMEOUT,
					 "no progress for %s, with %s not yet %s, such as %s; see "
					 "`pontoon status`",
					 format_period(cli->timeout_ms).text,
					 format_tally(*sum, "left").text, vigil->state,
					 tally_example(*sum, "left"));
		cli_progress("%s not yet %s", format_tally(*sum, "left").text, vigil->state);
		nanosleep(&(struct timespec){ .tv_sec = (time_t)(pause_ms / 1000),
					      .tv_nsec = (long)(pause_ms % 1000) * 1000000 },
			  NULL);
	}
}

static pt_err keep_vigil(struct cli *cli, struct vigil vigil, struct error *error)
{
	json_t *sum = NULL;
	pt_err err = watch(cli, &vigil, &sum, error);
	cli_progress_end();
	if (sum && cli->json)
		cli_print_json(json_object_get(sum, "tallies"));
	else if (err == PT_OK)
		printf("%s %s.\n", format_tally(sum, "done").text, vigil.state);
	if (err == PT_OK && !cli->json && tally_segments(sum, "skipped"))
		printf("%s left out, being written or lost, such as %s\n",
		       format_tally(sum, "skipped").text, tally_example(sum, "skipped"));
	if (err == PT_OK && !cli->json && tally_segments(sum, "on_source"))
		printf("Of those, %s still need the source of their import, such as %s\n",
		       format_tally(sum, "on_source").text, tally_example(sum, "on_source"));
	json_decref(sum);
	json_decref(vigil.body);
	return err;
}

static pt_err run_wait(struct cli *cli, struct error *error)
{
	struct url url = { "/v1/protection?" };
	const char *server = cli_value(cli, "server");
	if (!cli_has(cli, "protected"))
		return cli_misuse(cli, error, "say what to wait for: --protected");
	if (server && cli->arg_count)
		return cli_misuse(cli, error, "give PATH or --server, not both");
	if (server)
		TRY(check_text(cli, "the server's name", server, NAME_MAX, error));
	if (cli->arg_count)
		TRY(check_path(cli, cli->args[0], error));
	if (server || cli->arg_count) {
		url_append(&url, server ? "server=" : "path=", server ? server : cli->args[0]);
		url_append(&url, "&", "");
	}
	return keep_vigil(cli, (struct vigil){ url.text, NULL, "protected" }, error);
}

static pt_err run_prefetch(struct cli *cli, struct error *error)
{
	const char *on = cli_value(cli, "on");
	TRY(check_path(cli, cli->args[0], error));
	if (!on || !strchr(on, '='))
		return cli_misuse(cli, error, "give --on KEY=VALUE, as in host=gpu7");
	TRY(check_text(cli, "the label", on, NAME_MAX, error));
	json_t *body = json_pack("{s:s, s:s}", "path", cli->args[0], "on", on);
	return keep_vigil(cli, (struct vigil){ "/v1/prefetch?", body, "prefetched" }, error);
}

static const struct cli_flag wait_flags[] = {
	{ "protected", NULL, "until the data meets its objective, off any Tier 0 node", 0 },
	{ "server", "NAME", "only the data that has a copy on this data server", 0 },
	{ 0 },
};

static const struct cli_flag prefetch_flags[] = {
	{ "on", "KEY=VALUE", "the label of the servers to copy it to", 0 },
	{ 0 },
};

const struct cli_command wait_commands[] = {
	{
		.name = "wait",
		.arguments = "[PATH]",
		.max_args = 1,
		.summary = "Wait until a tree, or all data, is protected",
		.details = "It starts the copying that is due, and fails at once if an objective\n"
			   "cannot be met.",
		.example = "pontoon wait --protected /data/checkpoints",
		.flags = wait_flags,
		.run = run_wait,
	},
	{
		.name = "prefetch",
		.arguments = "PATH",
		.min_args = 1,
		.max_args = 1,
		.summary = "Cache a copy of a tree near its readers",
		.details = "It returns when each segment has a copy on one of those servers.",
		.example = "pontoon prefetch /data/models/large --on host=gpu7",
		.flags = prefetch_flags,
		.run = run_prefetch,
	},
	{ 0 },
};
