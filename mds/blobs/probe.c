#include "mds/blobs/probe.h"

#include "mds/blobs/stamp.h"

static void ask(struct probe *probe, struct engine_request *request, engine_done *answered)
{
	request->timeout_ms = probe->timeout_ms;
	probe->engine->submit(probe->connection, request, answered, probe);
}

static void note_failure(struct probe *probe, enum probe_question question,
			 enum probe_verdict verdict, const char *problem)
{
	if (question > probe->failed)
		return;
	probe->failed = question;
	probe->verdict = verdict;
	text_format(probe->problem, sizeof(probe->problem), "%s", problem);
}

static bool succeeded(struct probe *probe, enum probe_question question,
		      const struct engine_result *result)
{
	if (result->err != PT_OK)
		note_failure(probe, question, PROBE_DOWN,
			     result->message ? result->message : error_text(result->err));
	return result->err == PT_OK;
}

static void find_empty(struct probe *probe, const char *finding)
{
	char problem[256];
	text_format(problem, sizeof(problem),
		    "it %s: mount its own disk again or, if that is lost, run 'pontoon ds set %s "
		    "--accept-empty'",
		    finding, probe->server_name);
	probe->verified.len = 0;
	note_failure(probe, ASK_MARKER, PROBE_EMPTY, problem);
}

static void conclude(struct probe *probe)
{
	probe->done(probe, probe->verdict, probe->verdict == PROBE_UP ? NULL : probe->problem);
}

static void check_marker(struct probe *probe, struct slice text)
{
	struct marker found;
	if (!marker_parse(text, &found) || found.cluster != probe->wanted.cluster)
		find_empty(probe, found.cluster ? "came back with another cluster's files"
						: "came back empty");
	else if (found.server != probe->wanted.server)
		find_empty(probe, "came back with another data server's files");
	else if (found.issue != probe->wanted.issue)
		find_empty(probe, "came back with files that were given up");
	else
		probe->verified = probe->marker_read.locator;
}

static void marker_read(void *arg, const struct engine_result *result)
{
	if (succeeded(arg, ASK_MARKER, result))
		check_marker(arg, result->data);
	conclude(arg);
}

static bool marker_is_verified(const struct probe *probe)
{
	const struct engine_locator *found = &probe->marker_read.locator;
	return slice_equal(slice_of(found->bytes, found->len),
			   slice_of(probe->verified.bytes, probe->verified.len));
}

static void count_answer(struct probe *probe)
{
	if (--probe->unanswered)
		return;
	if (probe->verdict == PROBE_UP && !marker_is_verified(probe))
		ask(probe, &probe->marker_read, marker_read);
	else
		conclude(probe);
}

static void marker_sought(void *arg, const struct engine_result *result)
{
	struct probe *probe = arg;
	if (result->err == PT_ERR_STALE)
		find_empty(probe, "came back empty");
	else if (succeeded(probe, ASK_MARKER, result))
		probe->marker_read = marker_read_request(result);
	count_answer(probe);
}

static void stamp_sought(void *arg, const struct engine_result *result)
{
	if (result->err != PT_ERR_STALE && succeeded(arg, ASK_STAMP, result))
		note_failure(arg, ASK_STAMP, PROBE_SUPERSEDED,
			     "a recovered cluster has taken it over");
	count_answer(arg);
}

static void space_told(void *arg, const struct engine_result *result)
{
	struct probe *probe = arg;
	if (succeeded(probe, ASK_SPACE, result))
		probe->space = result->space;
	count_answer(probe);
}

static void source_answered(void *arg, const struct engine_result *result)
{
	succeeded(arg, ASK_SPACE, result);
	conclude(arg);
}

void probe_expect(struct probe *probe, struct marker marker)
{
	probe->wanted = marker;
	probe->verified.len = 0;
}

void probe_start(struct probe *probe)
{
	struct engine_request stamp = { .op = ENGINE_LOOKUP };
	stamp_name(probe->incarnation, stamp.name);
	probe->unanswered = probe->failed = PROBE_QUESTIONS;
	probe->verdict = PROBE_UP;
	if (probe->is_source) {
		ask(probe, &(struct engine_request){ .op = ENGINE_PROBE }, source_answered);
		return;
	}
	ask(probe, &(struct engine_request){ .op = ENGINE_PROBE }, space_told);
	ask(probe, &stamp, stamp_sought);
	ask(probe, &(struct engine_request){ .op = ENGINE_LOOKUP, .name = MARKER_FILE },
	    marker_sought);
}
