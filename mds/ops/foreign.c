#include "mds/ops/foreign.h"

#include <inttypes.h>

#include "dataplane/source.h"
#include "mds/core/events.h"
#include "mds/fs/path.h"

bool blob_stays_on_source(const struct fleet *fleet, const struct blob *blob,
			  const struct objective *objective, const struct placement_goal *goal)
{
	if (!blob->copies[0].foreign)
		return false;
	for (size_t i = 1; i < blob->copy_count; i++)
		if (blob->copies[i].purpose == COPY_KEPT &&
		    !(blob->copies[i].cold && blob->copies[i].state == COPY_STALE))
			return false;
	const struct placement_server *source = fleet_member(fleet, blob->copies[0].server);
	if (source->draining || label_is_cold(fleet, &objective->on))
		return false;
	return goal->on.key ? placement_has_label(source, goal->on)
			    : !(objective->fields & OBJECTIVE_COPIES) && !goal->spread;
}

pt_err foreign_check(struct request *request, struct blob *blob)
{
	if (!blob->copies[0].foreign)
		return PT_OK;
	/* A layout then names only the others. */
	if (!fleet_member(request->mds->fleet, blob->copies[0].server)->up)
		for (size_t i = 1; i < blob_ok_copies(blob); i++) {
			const struct placement_server *server =
				fleet_member(request->mds->fleet, blob->copies[i].server);
			if (server->up && !server->resting)
				return PT_OK;
		}
	if (request->speculative)
		return PT_ERR_BUSY;
	const struct engine_result *result =
		request_call(request, blob, 0, &(struct engine_request){ .op = ENGINE_STAT });
	if (!result || result->err == PT_OK)
		return result ? PT_OK : PT_WAIT;
	if (failure_may_pass(result->err))
		return PT_ERR_UNREACHABLE;
	blob_revoke(&request->task, blob);
	return blob_wait(&request->task, blob);
}

void foreign_shape_grant(struct grant *grant)
{
	for (struct copy *mirror = grant->mirrors; mirror < grant->mirrors + grant->mirror_count;
	     mirror++) {
		struct source_file file;
		if (!mirror->foreign)
			continue;
		INVARIANT(source_file_of(&mirror->locator, &file));
		mirror->locator = file.handle;
		mirror->ids = file.reader;
	}
}

void foreign_report_change(struct task *task, const struct blob *blob, size_t copy)
{
	char path[PATH_MAX];
	struct server server;
	INVARIANT(server_get(task, blob->copies[copy].server, &server));
	path_of_file(task, blob->file, path);
	event_add(task, EVENT_SOURCE_CHANGED,
		  "changed or gone on %s since it was imported: offset %" PRIu64 " of %s",
		  server.name, blob->offset, path);
}
