#include "mds/ops/import.h"

#include "mds/core/format.h"
#include "mds/fs/directory.h"
#include "mds/fs/namespace.h"
#include "mds/fs/quota.h"
#include "mds/ops/admin.h"
#include "mds/ops/enrol.h"
#include "mds/ops/import_merge.h"

struct target {
	struct volume volume;
	struct inode top; /* Or its parent, while `missing` names it. */
	struct slice missing;
};

static pt_err find_target(struct task *task, const char *path, struct target *target,
			  struct error *error)
{
	const char *rest = path;
	TRY(admin_resolve_volume(task, &rest, &target->volume, &target->top, error));
	TRY(admin_check_not_replica(&target->volume, error));
	target->missing.len = 0;
	for (struct slice name; (name = path_next_component(&rest)).len;) {
		struct inode parent = target->top;
		if (target->missing.len)
			return error_set(error, PT_ERR_NOT_FOUND,
					 "%.300s: its directory does not exist; make that first",
					 path);
		if (name_check(name) != PT_OK ||
		    slice_equal(name, slice_of_text(SNAPSHOT_LIST_NAME)))
			return error_set(error, PT_ERR_INVALID,
					 "%.300s is not a valid path, or lies in a snapshot", path);
		uint64_t number = directory_find(task, &parent, name);
		if (number)
			inode_load_beside(task, &parent, number, &target->top);
		else
			target->missing = name;
		if (target->top.type != INODE_DIRECTORY)
			return error_set(error, PT_ERR_NOT_DIR, "%.300s: %s", path,
					 error_text(PT_ERR_NOT_DIR));
	}
	return PT_OK;
}

static pt_err make_top(struct task *task, struct target *target)
{
	struct inode parent = target->top;
	TRY(quota_check(task, &parent, (struct usage){ .files = 1 }));
	inode_init(task, &target->volume, INODE_DIRECTORY, &target->top);
	TRY(namespace_attach(task, &parent, target->missing, &target->top));
	inode_mark_modified(task, &parent);
	inode_put(task, &parent);
	return PT_OK;
}

/* `server` has its URL, and a name or none. Its id stays 0 if it is not listed yet. */
static pt_err find_source(struct task *task, struct server *server, struct error *error)
{
	struct server listed = { .id = 0 };
	size_t last_number = 0;
	while (server_next(task, listed.id, &listed)) {
		if (strncmp(listed.name, "source", 6) == 0)
			last_number =
				MAX(last_number, (uint32_t)strtoul(listed.name + 6, NULL, 10));
		if (strcmp(listed.url, server->url) != 0)
			continue;
		if (!listed.source)
			return error_set(error, PT_ERR_CONFLICT,
					 "%.250s is the data server '%s', which cannot be imported",
					 listed.url, listed.name);
		if (server->name[0] && strcmp(server->name, listed.name) != 0)
			return error_set(error, PT_ERR_EXISTS,
					 "%.250s is already listed, as '%s': give no other name",
					 listed.url, listed.name);
		return admin_server_find_in_use(task, listed.name, server, error);
	}
	if (!server->name[0])
		text_format(server->name, sizeof(server->name), "source%zu", last_number + 1);
	return admin_server_check_new(task, server, error);
}

static pt_err ask_source(struct request *request, enum engine_op op,
			 const struct engine_result **result, struct error *error)
{
	*result = calls_get(&request->calls, request->mds->fleet, &request->task,
			    (struct call_tag){ .op = op }, request->invited_server,
			    &(struct engine_request){ .op = op });
	if (!*result)
		return PT_WAIT;
	return (*result)->err == PT_OK
		       ? PT_OK
		       : error_set(error,
				   failure_may_pass((*result)->err) ? PT_ERR_IO : PT_ERR_INVALID,
				   "cannot import %s", (*result)->message);
}

static pt_err try_source(struct request *request, struct server *server, struct source_entry *top,
			 struct error *error)
{
	const struct engine_result *probe, *description;
	if (!request->invited_server) {
		uint64_t guest = counter_next(&request->task, COUNTER_SERIAL);
		TRY(fleet_invite_source(request->mds->fleet, guest, server->url, error));
		request->invited_server = guest;
	}
	TRY(ask_source(request, ENGINE_PROBE, &probe, error));
	TRY(ask_source(request, ENGINE_DESCRIBE, &description, error));
	server->addresses = probe->addresses;
	struct reader in = reader_of(description->data);
	if (!source_entry_next(&in, top) || top->type != SOURCE_DIRECTORY)
		return error_set(error, PT_ERR_INVALID, "%.300s is not a directory", server->url);
	return PT_OK;
}

/* Finds the directory's last import, or else one that must give way. Its id is 0 for none. */
static pt_err find_former(struct task *task, const struct target *target, struct import *former,
			  struct error *error)
{
	struct import other = { .id = 0 };
	size_t count = 0;
	former->id = 0;
	for (; import_next(task, other.id, &other); count++) {
		if (!target->missing.len && file_id_equal(other.top, target->top.id)) {
			*former = other;
			return PT_OK;
		}
		if (!former->id && other.finished_ms)
			*former = other;
	}
	if (count < IMPORTS_MAX)
		former->id = 0;
	else if (!former->id)
		return error_set(error, PT_ERR_NO_SPACE, "%d imports are running: wait for one",
				 IMPORTS_MAX);
	return PT_OK;
}

/* It keeps the step's writes, so it comes last. */
static void list_source(struct request *request, struct server *server, bool is_new)
{
	if (!is_new) {
		admin_server_update(request, server);
		return;
	}
	server_put(&request->task, server);
	task_keep(&request->task);
	fleet_admit(request->mds->fleet, server);
}

static pt_err begin(struct request *request, struct server *server, struct target *target,
		    struct merge *merge, const struct import *former, struct error *error)
{
	struct task *task = &request->task;
	struct import *import = merge->import;
	struct source_entry top;
	bool is_new = !server->id;
	TRY(try_source(request, server, &top, error));
	if (target->missing.len)
		TRY(make_top(task, target));
	if (former->id)
		import_delete(task, former);
	if (is_new)
		server->id = server->device = counter_next(task, COUNTER_SERIAL);
	import->id = counter_next(task, COUNTER_SERIAL);
	import->server = server->id;
	import->top = target->top.id;
	import->branch = target->volume.branch;
	import->started_ms = task_wall_ms(task);
	merge_top(merge, &target->top, &top);
	import_put(task, import);
	job_add(task, JOB_IMPORT, (struct job_subject){ .first = import->id }, 0);
	list_source(request, server, is_new);
	return PT_OK;
}

static pt_err read_url(const char *url, char plain[SERVER_URL_SIZE], struct error *error)
{
	if (!text_format(plain, SERVER_URL_SIZE, "%s", url))
		return error_set(error, PT_ERR_INVALID, "the URL is too long");
	const char *host = strstr(plain, "://");
	const char *export = host ? strchr(host + 3, '/') : NULL;
	for (size_t len = strlen(plain); export && export[1] && plain[len - 1] == '/';)
		plain[--len] = '\0';
	return PT_OK;
}

pt_err admin_import_start(struct request *request, const char *url, const char *path,
			  const char *name, struct import *import, struct error *error)
{
	struct task *task = &request->task;
	struct server server = { .source = true };
	struct target target;
	struct import former;
	struct merge merge;
	TRY(format_require(task->core, FORMAT_GUARDS, "an import", error));
	if (name[0])
		TRY(admin_check_name("source", name, SERVER_NAME_SIZE, error));
	text_format(server.name, sizeof(server.name), "%s", name);
	TRY(read_url(url, server.url, error));
	TRY(find_target(task, path, &target, error));
	TRY(find_source(task, &server, error));
	TRY(find_former(task, &target, &former, error));
	if (former.id && !former.finished_ms) {
		*import = former;
		if (former.outcome != IMPORT_RUNNING) /* Its job is clearing up. */
			return task_sleep(task, 20);
		return former.server == server.id
			       ? PT_OK
			       : error_set(error, PT_ERR_IN_USE,
					   "%.200s is being imported to %.200s", former.url, path);
	}
	*import = (struct import){ .top.volume = target.volume.id };
	memcpy(import->url, server.url, sizeof(import->url));
	INVARIANT(merge_begin(&merge, task, import));
	if (!target.missing.len && target.top.size && !merge_had_top(&merge, &target.top))
		return error_set(error, PT_ERR_EXISTS,
				 "%.300s is not empty, and was not imported from that URL: give a "
				 "new or an empty directory",
				 path);
	return begin(request, &server, &target, &merge, &former, error);
}

void admin_import_cancel(struct task *task, struct import *import)
{
	if (import->outcome != IMPORT_RUNNING)
		return;
	import->outcome = IMPORT_CANCELLED;
	import_put(task, import);
	job_add(task, JOB_IMPORT, (struct job_subject){ .first = import->id }, 0);
}
