/* drill_round.c: asks for one fault, and follows the cluster until it is whole again. */
#include <inttypes.h>

#include "cli/drill.h"
#include "common/env_uv.h"

#define NAP_MS 25
#define RENEW_MS 1000
/* For the first fault on a data server: files that are being made may be in its way. */
#define FIRST_PATIENCE_MS 1500
#define RETRY_MS 250
#define STRIKE_MS 250 /* From the grant until the fault has surely struck. */
#define ROUTE_SIZE 320

struct round {
	struct drill *drill;
	json_t *grant; /* The leader's answer. */
	json_t *view;  /* The latest, of the drill; NULL between the grant and the next. */
	const char *target;
	uint64_t over_ms; /* When a fault that expires has done so. */
	bool server_was_down;
};

static pt_err check_signals(const struct drill *drill, struct error *error)
{
	return drill->checker.fs.interrupted ? error_set(error, PT_ERR_IO, "interrupted") : PT_OK;
}

pt_err drill_sleep(struct drill *drill, uint64_t ms, struct error *error)
{
	env_timer_start(drill->checker.fs.nap_timer, ms);
	env_uv_run(drill->checker.fs.env);
	return check_signals(drill, error);
}

pt_err drill_pulse(void *arg, struct error *error)
{
	struct drill *drill = arg;
	if (local_now_ms() - drill->renewed_ms >= RENEW_MS) {
		TRY(cli_call(drill->cli, "GET", drill->route, NULL, NULL, error));
		drill->renewed_ms = local_now_ms();
	}
	return check_signals(drill, error);
}

pt_err drill_await_work(struct drill *drill, struct error *error)
{
	struct workload_counts before = workload_counts(drill->workload);
	for (uint64_t deadline = local_now_ms() + drill->cli->timeout_ms;;) {
		struct workload_counts now = workload_counts(drill->workload);
		if (now.errors || now.lost ||
		    (now.steps >= before.steps + 2 && now.refusals >= before.refusals + 2))
			return PT_OK;
		if (local_now_ms() >= deadline)
			return error_set(error, PT_ERR_TIMEOUT,
					 "gave up waiting for the workload to go on; see `pontoon "
					 "status` and `pontoon ops`");
		TRY(drill_sleep(drill, NAP_MS, error));
		TRY(drill_pulse(drill, error));
	}
}

static pt_err look(struct round *round, struct error *error)
{
	json_t *view;
	TRY(cli_call(round->drill->cli, "GET", round->drill->route, NULL, &view, error));
	json_decref(round->view);
	round->view = view;
	return PT_OK;
}

static pt_err ask_for_fault(struct round *round, const char *target, struct error *error)
{
	struct drill *drill = round->drill;
	char route[ROUTE_SIZE];
	json_t *body = json_pack("{s:s}", "target", target);
	if (!body)
		return error_set(error, PT_ERR_INVALID, "the name of a data server is ASCII");
	if (drill->duration_ms)
		json_object_set_new(body, "duration_ms",
				    json_integer((json_int_t)drill->duration_ms));
	text_format(route, sizeof(route), "%s/rounds", drill->route);
	reviver_expect(&drill->reviver, target);
	pt_err err = cli_call(drill->cli, "POST", route, body, &round->grant, error);
	if (err != PT_OK && err != PT_ERR_TIMEOUT)
		reviver_expect(&drill->reviver, "");
	return err;
}

static bool has_text(const json_t *list, const char *text)
{
	for (size_t i = 0; i < json_array_size(list); i++)
		if (json_is_string(json_array_get(list, i)) &&
		    strcmp(json_string_value(json_array_get(list, i)), text) == 0)
			return true;
	return false;
}

static void add_name(json_t *names, const char *name)
{
	if (!has_text(names, name))
		json_array_append_new(names, json_string(name));
}

/* Those under the open file come first, since their loss is sure to be felt. */
static pt_err list_candidates(struct drill *drill, json_t *names, struct error *error)
{
	char route[4 * PATH_MAX];
	json_t *explained, *each;
	size_t i;
	char *path = api_escape(drill->path);
	text_format(route, sizeof(route), "/v1/explain?path=%s/" WORKLOAD_HELD_FILE, path);
	free(path);
	TRY(cli_call(drill->cli, "GET", route, NULL, &explained, error));
	const json_t *segment = json_array_get(json_object_get(explained, "segments"), 0);
	json_array_foreach(json_object_get(segment, "copies"), i, each)
		add_name(names, field_text(each, "server"));
	json_decref(explained);
	json_array_foreach(json_object_get(drill->status, "data_servers"), i, each)
		if (strcmp(field_text(each, "state"), "up") == 0 &&
		    !json_is_true(json_object_get(each, "source")) &&
		    !json_is_true(json_object_get(each, "object_store")))
			add_name(names, field_text(each, "name"));
	return PT_OK;
}

/* The first refusal stands for all. */
static pt_err ask_for_any_server(struct round *round, struct error *error)
{
	const char *chosen = cli_value(round->drill->cli, "data-server");
	if (chosen)
		return ask_for_fault(round, chosen, error);
	json_t *names = json_array();
	pt_err err = list_candidates(round->drill, names, error);
	for (size_t i = 0; i < json_array_size(names); i++) {
		struct error refusal;
		err = ask_for_fault(round, json_string_value(json_array_get(names, i)), &refusal);
		if (err != PT_OK && (i == 0 || err != PT_ERR_CONFLICT))
			*error = refusal;
		if (err != PT_ERR_CONFLICT)
			break;
	}
	json_decref(names);
	return err;
}

/* After an earlier round, a refusal may only mean that copies are still being mended. */
static pt_err ask_for_server(struct round *round, struct error *error)
{
	struct drill *drill = round->drill;
	bool is_first = json_array_size(json_object_get(drill->report, "rounds")) == 0;
	uint64_t deadline =
		local_now_ms() + (is_first ? FIRST_PATIENCE_MS : drill->cli->timeout_ms);
	for (;;) {
		pt_err err = ask_for_any_server(round, error);
		if (err != PT_ERR_CONFLICT || local_now_ms() >= deadline)
			return err;
		TRY(drill_sleep(drill, RETRY_MS, error));
	}
}

static bool is_fault(const struct round *round, const char *fault)
{
	return strcmp(field_text(round->grant, "fault"), fault) == 0;
}

static bool expires(const struct round *round)
{
	return !is_fault(round, "kill") && !is_fault(round, "transfer");
}

static pt_err target_is_away(struct round *round, bool *away, struct error *error)
{
	char route[ROUTE_SIZE];
	json_t *server;
	if (!drill_is(round->drill, "data-server")) {
		*away = has_text(json_object_get(round->view, "missing"), round->target);
		return PT_OK;
	}
	text_format(route, sizeof(route), "/v1/data-servers/%s", round->target);
	TRY(cli_call(round->drill->cli, "GET", route, NULL, &server, error));
	*away = json_object_get(server, "problem") != NULL;
	round->server_was_down |= *away;
	json_decref(server);
	return PT_OK;
}

static bool was_noticed(const struct round *round)
{
	if (drill_is(round->drill, "data-server"))
		return round->server_was_down;
	return field_number(round->view, "term") > field_number(round->grant, "term");
}

/* A short pause may pass without an election, and a supervisor may restart a data server before it
 * is missed. A signal does not end this wait: what is being killed must be started again. */
static pt_err await_effect(struct round *round, struct error *error)
{
	struct drill *drill = round->drill;
	bool on_server = drill_is(drill, "data-server");
	for (uint64_t deadline = round->over_ms + drill->cli->timeout_ms;;) {
		bool away;
		(void)drill_sleep(drill, NAP_MS, NULL);
		TRY(look(round, error));
		TRY(target_is_away(round, &away, error));
		if (was_noticed(round) ||
		    ((on_server || expires(round)) && local_now_ms() >= round->over_ms))
			return PT_OK;
		if (local_now_ms() >= deadline)
			return error_set(
				error, PT_ERR_TIMEOUT,
				"gave up waiting for a node to take over from %s; see its log",
				round->target);
	}
}

static pt_err await_return(struct round *round, struct error *error)
{
	struct drill *drill = round->drill;
	uint64_t earliest = expires(round) ? round->over_ms : 0;
	for (uint64_t deadline = MAX(earliest, local_now_ms()) + drill->cli->timeout_ms;;) {
		bool away;
		TRY(look(round, error));
		TRY(target_is_away(round, &away, error));
		if (!away && local_now_ms() >= earliest)
			return PT_OK;
		if (local_now_ms() >= deadline)
			return error_set(error, PT_ERR_TIMEOUT,
					 "gave up waiting for %s to come back; %s", round->target,
					 is_fault(round, "kill")
						 ? "start it, and have its supervisor restart it "
						   "after a SIGKILL"
						 : "see its log");
		cli_progress("Waiting for %s to come back", round->target);
		TRY(drill_sleep(drill, NAP_MS, error));
	}
}

static pt_err follow(struct round *round, struct error *error)
{
	struct drill *drill = round->drill;
	struct error unrevived;
	pt_err err = await_effect(round, error);
	if (err == PT_OK)
		err = drill_await_work(drill, error);
	if (reviver_revive(&drill->reviver, round->target, &unrevived) != PT_OK && err == PT_OK)
		err = (*error = unrevived).code;
	TRY(err);
	TRY(await_return(round, error));
	return drill_await_work(drill, error);
}

static pt_err run(struct round *round, struct error *error)
{
	struct drill *drill = round->drill;
	TRY(look(round, error));
	workload_reset_stall(drill->workload);
	struct workload_counts before = workload_counts(drill->workload);
	if (drill_is(drill, "data-server"))
		TRY(ask_for_server(round, error));
	else
		TRY(ask_for_fault(round, field_text(round->view, "leader"), error));
	json_t *began = drill_time_now();
	round->target = field_text(round->grant, "target");
	round->over_ms = local_now_ms() + STRIKE_MS + field_number(round->grant, "duration_ms");
	json_decref(round->view);
	round->view = NULL;
	pt_err err = follow(round, error);
	if (err == PT_OK)
		err = workload_check(drill->workload, drill_pulse, drill, error);
	struct workload_counts after = workload_counts(drill->workload);
	/* clang-format off */
	drill_report_round(drill, json_pack(
		"{s:O?, s:o, s:o, s:O?, s:s, s:O*, s:b, s:O?, s:O?, s:O?, s:O?, s:I, s:I, s:I, s:I}",
		"round", json_object_get(round->grant, "round"),
		"began", began,
		"ended", drill_time_now(),
		"fault", json_object_get(round->grant, "fault"),
		"target", round->target,
		"duration_ms", expires(round) ? json_object_get(round->grant, "duration_ms") : NULL,
		"noticed", was_noticed(round),
		"leader_before", json_object_get(round->grant, "leader"),
		"leader_after", json_object_get(round->view, "leader"),
		"term_before", json_object_get(round->grant, "term"),
		"term_after", json_object_get(round->view, "term"),
		"stall_ms", (json_int_t)after.stall_ms,
		"steps", (json_int_t)(after.steps - before.steps),
		"errors", (json_int_t)(after.errors - before.errors),
		"lost", (json_int_t)(after.lost - before.lost)));
	/* clang-format on */
	return err;
}

pt_err drill_run_round(struct drill *drill, struct error *error)
{
	struct round round = { .drill = drill };
	pt_err err = run(&round, error);
	json_decref(round.grant);
	json_decref(round.view);
	return err;
}
