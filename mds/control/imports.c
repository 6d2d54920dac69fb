/* imports.c: /v1/imports. */
#include "common/config.h"
#include "mds/control/listing.h"
#include "mds/ops/import.h"

static const char *const count_names[IMPORT_COUNTS] = {
	[IMPORT_FILES] = "files",     [IMPORT_DIRECTORIES] = "directories",
	[IMPORT_BYTES] = "bytes",     [IMPORT_ADDED] = "added",
	[IMPORT_CHANGED] = "changed", [IMPORT_REMOVED] = "removed",
	[IMPORT_KEPT] = "kept",	      [IMPORT_PROBLEMS] = "problems",
};

static json_t *import_to_json(struct control_call *call, const struct import *import)
{
	static const char *const states[] = { [IMPORT_RUNNING] = "running",
					      [IMPORT_DONE] = "done",
					      [IMPORT_FAILED] = "failed",
					      [IMPORT_CANCELLED] = "cancelled" };
	struct task *task = &call->request.task;
	struct server server;
	bool is_listed = server_get(task, import->server, &server);
	const char *trouble = import->failure[0] ? import->failure : NULL;
	if (is_listed && import->outcome == IMPORT_RUNNING)
		trouble = fleet_health(call->request.mds->fleet, server.id).problem;
	/* clang-format off */
	json_t *object = json_pack("{s:o, s:o, s:o, s:o?, s:s, s:o*, s:o, s:o, s:o}",
		"id", json_of_count(import->id),
		"name", json_of_path(task, import->top),
		"source", json_of_text(import->url),
		"server", is_listed ? json_of_text(server.name) : NULL,
		"state", states[import->finished_ms ? import->outcome : IMPORT_RUNNING],
		"trouble", trouble ? json_of_text(trouble) : NULL,
		"steps", json_of_count(import->steps),
		"started_ms", json_of_count(import->started_ms),
		"finished_ms", json_of_count(import->finished_ms));
	/* clang-format on */
	for (size_t i = 0; i < IMPORT_COUNTS; i++)
		json_object_set_new(object, count_names[i], json_of_count(import->counts[i]));
	return object;
}

pt_err list_imports(struct control_call *call, struct error *error UNUSED)
{
	struct import import = { .id = 0 };
	call->reply = json_array();
	while (import_next(&call->request.task, import.id, &import))
		json_array_append_new(call->reply, import_to_json(call, &import));
	return PT_OK;
}

pt_err start_import(struct control_call *call, struct error *error)
{
	char url[SERVER_URL_SIZE], path[PATH_MAX], name[SERVER_NAME_SIZE] = "";
	struct import import;
	TRY(fields_check(call->body, (const char *[]){ "source", "path", "server", NULL }, error));
	TRY(field_get_text(call->body, "source", url, sizeof(url), error));
	TRY(field_get_text(call->body, "path", path, sizeof(path), error));
	if (json_object_get(call->body, "server"))
		TRY(field_get_text(call->body, "server", name, sizeof(name), error));
	TRY(admin_import_start(&call->request, url, path, name, &import, error));
	call->reply = import_to_json(call, &import);
	return PT_OK;
}

static pt_err find_import(struct control_call *call, struct import *import, struct error *error)
{
	uint64_t id;
	if (parse_number(call->name, &id) && import_get(&call->request.task, id, import))
		return PT_OK;
	return error_set(error, PT_ERR_NOT_FOUND,
			 "there is no import %.40s, or a later one has taken its place: 'pontoon "
			 "imports list' shows them",
			 call->name);
}

pt_err get_import(struct control_call *call, struct error *error)
{
	struct import import;
	TRY(find_import(call, &import, error));
	call->reply = import_to_json(call, &import);
	return PT_OK;
}

pt_err cancel_import(struct control_call *call, struct error *error)
{
	struct import import;
	TRY(find_import(call, &import, error));
	admin_import_cancel(&call->request.task, &import);
	call->reply = import_to_json(call, &import);
	return PT_OK;
}

pt_err list_import_notes(struct control_call *call, struct error *error)
{
	struct import import = { .id = 0 };
	struct import_note note;
	uint64_t place;
	TRY(find_import(call, &import, error));
	TRY(page_begin(call, &place, 1, error));
	for (; import_note_find(&call->request.task, import.id, place, &note);
	     place = note.place + 1) {
		if (page_is_full(call)) {
			page_set_next(call, &place, 1);
			break;
		}
		page_add(call, json_pack("{s:s, s:o, s:o}", "kind",
					 note.kind == IMPORT_PROBLEMS ? "problem"
								      : count_names[note.kind],
					 "path", json_of_text(note.path), "reason",
					 json_of_text(note.reason)));
	}
	return PT_OK;
}
