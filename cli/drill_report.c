/* drill_report.c: what a drill did and found, for an audit. */
#include <inttypes.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

#include "cli/drill.h"

#define VERSION_WAIT_MS 2000

json_t *drill_time_now(void)
{
	struct timespec now;
	struct tm utc;
	char text[32];
	clock_gettime(CLOCK_REALTIME, &now);
	(void)strftime(text, sizeof(text), "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &utc));
	return json_sprintf("%s.%03ldZ", text, now.tv_nsec / 1000000);
}

/* Null if it does not answer. */
static json_t *version_of(const json_t *member)
{
	struct api_options options = { .timeout_ms = VERSION_WAIT_MS };
	struct error error;
	json_t *health = NULL;
	if (strcmp(field_text(member, "role"), "unreachable") != 0 &&
	    api_endpoints_add(&options.endpoints, field_text(member, "api"), &error) == PT_OK) {
		struct api *api = api_new(&options);
		(void)api_call(api, "GET", "/healthz", NULL, &health, &error);
		api_free(api);
	}
	json_t *version = json_incref(json_object_get(health, "version"));
	json_decref(health);
	return version ? version : json_null();
}

void drill_report_begin(struct drill *drill)
{
	const struct client_servers *servers = &drill->checker.fs.options.servers;
	json_t *versions = json_object(), *addresses = json_array(), *member;
	struct utsname system = { 0 };
	size_t i;
	uname(&system);
	json_array_foreach(json_object_get(drill->status, "members"), i, member)
		json_object_set_new(versions, field_text(member, "name"), version_of(member));
	for (i = 0; i < servers->count; i++)
		json_array_append_new(addresses,
				      json_string(address_format(&servers->addresses[i]).text));
	/* clang-format off */
	drill->report = json_pack(
		"{s:s, s:n, s:s, s:s, s:n, s:o, s:o?, s:I, s:o, s:o?, s:{s:s, s:o?, s:o}, s:I, s:I, s:[]}",
		"drill", drill->kind,
		"name",
		"cluster", field_text(drill->status, "cluster"),
		"health_before", field_text(drill->status, "health"),
		"health_after",
		"began", drill_time_now(),
		"host", json_string(system.nodename),
		"uid", (json_int_t)geteuid(),
		"nfs", addresses,
		"mount", json_string(drill->mount),
		"versions", "cli", PONTOON_VERSION, "kernel", json_string(system.release),
			"members", versions,
		"max_stall_ms", (json_int_t)drill->max_stall_ms,
		"rounds_wanted", (json_int_t)drill->rounds,
		"rounds");
	/* clang-format on */
}

static bool was_noticed(const json_t *round)
{
	return json_is_true(json_object_get(round, "noticed"));
}

void drill_report_round(struct drill *drill, json_t *round)
{
	json_array_append_new(json_object_get(drill->report, "rounds"), round);
	drill_report_save_draft(drill);
	cli_progress_end();
	if (drill->cli->json)
		return;
	printf("Round %" PRIu64 " at %s: %s of %s%s, leader %s -> %s, stall %" PRIu64
	       " ms, %" PRIu64 " errors, %" PRIu64 " lost\n",
	       field_number(round, "round"), field_text(round, "began"), field_text(round, "fault"),
	       field_text(round, "target"), was_noticed(round) ? "" : " (unnoticed)",
	       field_text(round, "leader_before"), field_text(round, "leader_after"),
	       field_number(round, "stall_ms"), field_number(round, "errors"),
	       field_number(round, "lost"));
	(void)fflush(stdout);
}

static pt_err verdict(const struct drill *drill, const struct error *cause, struct error *error)
{
	const json_t *report = drill->report;
	const char *first =
		json_string_value(json_array_get(json_object_get(report, "problems"), 0));
	uint64_t stall_ms = field_number(report, "longest_stall_ms");
	if (field_number(report, "errors") || field_number(report, "lost"))
		return error_set(error, PT_ERR_IO,
				 "the drill failed with %" PRIu64 " errors and %" PRIu64
				 " lost, first: %s; see `pontoon events`",
				 field_number(report, "errors"), field_number(report, "lost"),
				 first ? first : "a name that is not UTF-8");
	if (cause->code != PT_OK)
		return error_set(error, cause->code, "%s", cause->message);
	if (stall_ms > drill->max_stall_ms)
		return error_set(error, PT_ERR_TIMEOUT,
				 "the drill failed: a call stalled for %" PRIu64
				 " ms, and --max-stall is %" PRIu64 " ms",
				 stall_ms, drill->max_stall_ms);
	return PT_OK;
}

pt_err drill_report_judge(struct drill *drill, const struct error *cause, struct error *error)
{
	struct workload_counts counts = { 0 };
	const json_t *rounds = json_object_get(drill->report, "rounds");
	uint64_t stall_ms = 0;
	size_t unnoticed = 0;
	char caveat[32] = "";
	if (drill->workload)
		counts = workload_counts(drill->workload);
	for (size_t i = 0; i < json_array_size(rounds); i++) {
		stall_ms = MAX(stall_ms, field_number(json_array_get(rounds, i), "stall_ms"));
		unnoticed += !was_noticed(json_array_get(rounds, i));
	}
	if (unnoticed)
		text_format(caveat, sizeof(caveat), " (%zu unnoticed)", unnoticed);
	/* clang-format off */
	json_object_update_new(drill->report, json_pack(
		"{s:o, s:I, s:I, s:I, s:I, s:I, s:o, s:o}",
		"ended", drill_time_now(),
		"longest_stall_ms", (json_int_t)stall_ms,
		"steps", (json_int_t)counts.steps,
		"lock_refusals", (json_int_t)counts.refusals,
		"errors", (json_int_t)counts.errors,
		"lost", (json_int_t)counts.lost,
		"problems", drill->workload ? workload_problems(drill->workload) : json_array(),
		"summary", json_sprintf("%zu of %" PRIu64 " rounds%s, longest stall %" PRIu64 " ms of %"
			PRIu64 " allowed, %" PRIu64 " steps, %" PRIu64 " errors, %" PRIu64 " lost",
			json_array_size(rounds), drill->rounds, caveat, stall_ms, drill->max_stall_ms,
			counts.steps, counts.errors, counts.lost)));
	/* clang-format on */
	pt_err err = verdict(drill, cause, error);
	json_object_update_new(drill->report,
			       json_pack("{s:b, s:o?}", "passed", err == PT_OK, "failure",
					 err == PT_OK ? NULL : json_string(error->message)));
	return err;
}

/* A pipe or a terminal takes only the final report. */
static bool can_rewrite(FILE *file)
{
	struct stat info;
	return fstat(fileno(file), &info) == 0 && S_ISREG(info.st_mode);
}

bool drill_report_save(const struct drill *drill)
{
	FILE *file = drill->report_file;
	if (can_rewrite(file) && (fseek(file, 0, SEEK_SET) != 0 || ftruncate(fileno(file), 0) != 0))
		return false;
	return json_dumpf(drill->report, file, JSON_INDENT(2)) == 0 && fputc('\n', file) > 0 &&
	       fflush(file) == 0;
}

void drill_report_save_draft(struct drill *drill)
{
	struct error cause, error;
	if (!drill->report_file || !can_rewrite(drill->report_file))
		return;
	error_set(&cause, PT_ERR_IO, "the command did not reach its end");
	(void)drill_report_judge(drill, &cause, &error);
	(void)drill_report_save(drill);
}
