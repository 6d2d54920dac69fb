#include "mds/blobs/marker.h"

#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

#define TURN_POLL_MS 20

struct marker marker_of(const struct core *core, const struct server *server)
{
	/* A hash, since the seed is not for others to see. */
	uint64_t cluster = XXH3_64bits_withSeed("cluster", 7, core_cluster(core)->name_seed);
	return (struct marker){ .cluster = cluster, .server = server->id, .issue = server->issue };
}

bool marker_equal(const struct marker *a, const struct marker *b)
{
	return a->cluster == b->cluster && a->server == b->server && a->issue == b->issue;
}

bool marker_parse(struct slice text, struct marker *marker)
{
	char line[MARKER_MAX_BYTES + 1] = "";
	int name_at = 0;
	*marker = (struct marker){ 0 };
	if (text.len)
		memcpy(line, text.data, MIN(text.len, MARKER_MAX_BYTES));
	if (sscanf(line, "cluster %16" SCNx64 " server %16" SCNx64 " issue %16" SCNx64 " name %n",
		   &marker->cluster, &marker->server, &marker->issue, &name_at) != 3 ||
	    !name_at) {
		*marker = (struct marker){ .illegible = line[0] != '\0' };
		return false;
	}
	text_format(marker->cluster_name, sizeof(marker->cluster_name), "%.*s",
		    (int)strcspn(line + name_at, "\n"), line + name_at);
	return true;
}

struct engine_request marker_read_request(const struct engine_result *lookup)
{
	return (struct engine_request){ .op = ENGINE_READ,
					.locator = lookup->locator,
					.ids = lookup->stat.ids,
					.length = MARKER_MAX_BYTES };
}

static pt_err call(const struct marking *marking, const struct engine_request *request,
		   const struct engine_result **result, struct error *error)
{
	*result = calls_get(marking->calls, marking->fleet, marking->task,
			    (struct call_tag){ .op = request->op }, marking->guest, request);
	if (!*result)
		return PT_WAIT;
	if ((*result)->err == PT_OK ||
	    (request->op == ENGINE_LOOKUP && (*result)->err == PT_ERR_STALE))
		return PT_OK;
	return error_set(error, PT_ERR_IO, "cannot use the file " MARKER_FILE " on %s",
			 (*result)->message);
}

static pt_err look_up(const struct marking *marking, const struct engine_result **lookup,
		      struct error *error)
{
	return call(marking, &(struct engine_request){ .op = ENGINE_LOOKUP, .name = MARKER_FILE },
		    lookup, error);
}

pt_err marker_fetch(const struct marking *marking, struct marker *marker, struct error *error)
{
	const struct engine_result *result;
	*marker = (struct marker){ 0 };
	if (!fleet_take_turn(marking->fleet, marking->guest))
		return task_sleep(marking->task, TURN_POLL_MS);
	TRY(look_up(marking, &result, error));
	if (result->err != PT_OK || result->stat.size == 0)
		return PT_OK;
	struct engine_request read = marker_read_request(result);
	TRY(call(marking, &read, &result, error));
	marker_parse(result->data, marker);
	return PT_OK;
}

pt_err marker_remove(const struct marking *marking, struct error *error)
{
	const struct engine_result *result;
	return call(marking, &(struct engine_request){ .op = ENGINE_REMOVE, .name = MARKER_FILE },
		    &result, error);
}

pt_err marker_replace(const struct marking *marking, const struct marker *marker,
		      char text[MARKER_MAX_BYTES], struct error *error)
{
	const struct engine_result *result;
	TRY(look_up(marking, &result, error));
	if (result->err == PT_OK)
		TRY(marker_remove(marking, error));
	uint32_t id = fleet_options(marking->fleet)->first_id;
	struct engine_request request = { .op = ENGINE_CREATE,
					  .name = MARKER_FILE,
					  .ids = { id, id } };
	TRY(call(marking, &request, &result, error));
	text_format(text, MARKER_MAX_BYTES,
		    "cluster %016" PRIx64 " server %016" PRIx64 " issue %016" PRIx64 " name %s\n",
		    marker->cluster, marker->server, marker->issue, marker->cluster_name);
	request = (struct engine_request){ .op = ENGINE_WRITE,
					   .locator = result->locator,
					   .ids = { id, id },
					   .data = slice_of_text(text),
					   .stable = true };
	return call(marking, &request, &result, error);
}
