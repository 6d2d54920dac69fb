#include "mds/ops/enrol.h"

#include "mds/blobs/marker.h"
#include "mds/blobs/pool.h"
#include "mds/core/events.h"
#include "mds/core/format.h"
#include "mds/core/row.h"
#include "mds/ops/admin.h"
#include "mds/ops/devices.h"
#include "mds/ops/steward.h"
#include "mds/ops/survey.h"

#define BLOBS_PER_STEP 128
#define SWEEP_PATIENCE_MS 2000
#define SWEEP_POLL_MS 250

/* What a request keeps between its steps. */
struct enrolment {
	uint64_t server;
	char text[MARKER_MAX_BYTES];
	struct marker swept_marker;
	size_t file_count;
	uint64_t files[];
};

pt_err admin_server_find(struct task *task, const char *name, struct server *server,
			 struct error *error)
{
	for (uint64_t id = 0; server_next(task, id, server); id = server->id)
		if (strcmp(server->name, name) == 0)
			return PT_OK;
	return error_set(error, PT_ERR_NOT_FOUND,
			 "there is no data server '%.80s': 'pontoon ds list' shows them", name);
}

pt_err admin_server_find_in_use(struct task *task, const char *name, struct server *server,
				struct error *error)
{
	TRY(admin_server_find(task, name, server, error));
	if (server->duty != DUTY_GIVEN_UP)
		return PT_OK;
	return error_set(error, PT_ERR_CONFLICT,
			 "data server '%s' has been given up as lost, which cannot be undone",
			 name);
}

/* Opens the request's own connection, whose number also serves as a new marker's issue. */
static pt_err invite(struct request *request, const char *url, size_t file_count,
		     struct error *error)
{
	uint64_t guest = counter_next(&request->task, COUNTER_SERIAL);
	TRY(fleet_invite(request->mds->fleet, guest, url, error));
	request->invited_server = guest;
	request->enrolment = mem_zalloc(sizeof(struct enrolment) + file_count * sizeof(uint64_t));
	return PT_OK;
}

/* The same, for a server that has a row. */
static pt_err invite_member(struct request *request, const struct server *server, size_t file_count,
			    struct error *error)
{
	struct engine_access access;
	TRY(invite(request, server->url, file_count, error));
	if (server_access_get(&request->task, server->id, &access))
		fleet_authorize(request->mds->fleet, request->invited_server, &access);
	return PT_OK;
}

static pt_err check_kind(struct request *request, const struct engine_access *access,
			 struct error *error)
{
	struct fleet *fleet = request->mds->fleet;
	if (!fleet_part_bytes(fleet, request->invited_server))
		return access ? error_set(error, PT_ERR_INVALID,
					  "only an object store takes credentials")
			      : PT_OK;
	TRY(format_require(request->task.core, FORMAT_GUARDS, "an object store", error));
	if (!access)
		return error_set(error, PT_ERR_INVALID,
				 "an object store needs credentials: add --credentials FILE");
	fleet_authorize(fleet, request->invited_server, access);
	return PT_OK;
}

static struct marking marking_of(struct request *request)
{
	return (struct marking){ &request->calls, request->mds->fleet, &request->task,
				 request->invited_server };
}

static pt_err try_server(struct request *request, struct server *server, struct error *error)
{
	const struct engine_result *probe =
		calls_get(&request->calls, request->mds->fleet, &request->task,
			  (struct call_tag){ .op = ENGINE_PROBE }, request->invited_server,
			  &(struct engine_request){ .op = ENGINE_PROBE });
	if (!probe)
		return PT_WAIT;
	if (probe->err != PT_OK)
		return error_set(error, PT_ERR_INVALID, "cannot use %s", probe->message);
	if (fleet_part_bytes(request->mds->fleet, request->invited_server))
		return PT_OK;
	if (probe->addresses.count == 0)
		return error_set(
			error, PT_ERR_UNSUPPORTED,
			"cannot use %s: its engine gives no address at which clients could "
			"reach it over NFSv3",
			server->url);
	server->addresses = probe->addresses;
	return PT_OK;
}

/* A marker of ours that no row accounts for is left over from a removal or an interrupted add. */
static pt_err check_owner(struct task *task, const struct server *server,
			  const struct marker *found, bool take_over, struct error *error)
{
	struct server owner;
	if (found->illegible && !take_over)
		return error_set(error, PT_ERR_IN_USE,
				 "%.250s has a file " MARKER_FILE " that has been changed, so its "
				 "owner is unknown: if no other cluster uses it, add --take-over",
				 server->url);
	if (found->cluster != marker_of(task->core, server).cluster) {
		if (!found->cluster || take_over)
			return PT_OK;
		return error_set(error, PT_ERR_IN_USE,
				 "%.250s is used by another cluster, '%s': run 'pontoon ds remove' "
				 "there or, if that cluster is gone for good, add --take-over",
				 server->url, found->cluster_name);
	}
	if (!server_get(task, found->server, &owner))
		return PT_OK;
	if (owner.id != server->id)
		return error_set(error, PT_ERR_EXISTS, "%.250s is already added, as '%s'",
				 server->url, owner.name);
	if (owner.issue == found->issue)
		return error_set(error, PT_ERR_CONFLICT,
				 "data server '%s' has its files, so there is nothing to accept",
				 owner.name);
	return PT_OK;
}

static pt_err mark(struct request *request, struct server *server,
		   const struct enrol_options *options, struct error *error)
{
	struct marking marking = marking_of(request);
	struct marker marker;
	TRY(try_server(request, server, error));
	TRY(marker_fetch(&marking, &marker, error));
	TRY(check_owner(&request->task, server, &marker, options->take_over, error));
	server->issue = request->invited_server;
	marker = marker_of(request->task.core, server);
	text_format(marker.cluster_name, sizeof(marker.cluster_name), "%s", options->cluster_name);
	return marker_replace(&marking, &marker, request->enrolment->text, error);
}

pt_err admin_server_check_new(struct task *task, const struct server *server, struct error *error)
{
	struct server other = { .id = 0 };
	for (size_t count = 1; server_next(task, other.id, &other); count++) {
		if (strcmp(other.name, server->name) == 0)
			return error_set(error, PT_ERR_EXISTS,
					 "data server '%s' already exists: choose another name",
					 other.name);
		if (strcmp(other.url, server->url) == 0)
			return error_set(error, PT_ERR_EXISTS, "%s is already added, as '%s'",
					 other.url, other.name);
		if (count == SERVER_MAX_COUNT)
			return error_set(error, PT_ERR_NO_SPACE,
					 "a cluster takes up to %d data servers", SERVER_MAX_COUNT);
	}
	return PT_OK;
}

pt_err admin_server_add(struct request *request, struct server *server,
			const struct enrol_options *options, struct error *error)
{
	struct task *task = &request->task;
	TRY(admin_check_name("data server", server->name, SERVER_NAME_SIZE, error));
	TRY(admin_server_check_new(task, server, error));
	if (!request->enrolment) {
		TRY(invite(request, server->url, 0, error));
		request->enrolment->server = counter_next(task, COUNTER_SERIAL);
		TRY(check_kind(request, options->access, error));
	}
	server->id = server->device = request->enrolment->server;
	TRY(mark(request, server, options, error));
	server_put(task, server);
	pool_create(task, server->id);
	task_keep(task);
	fleet_admit(request->mds->fleet, server);
	if (options->access) {
		survey_afresh(task, false); /* An objective may have its label already. */
		admin_server_authorize(request, server, options->access);
	}
	return PT_OK;
}

void admin_server_authorize(struct request *request, const struct server *server,
			    const struct engine_access *access)
{
	struct engine_access stored; /* `access` may point into the row that it replaces. */
	server_access_put(&request->task, server->id, access);
	task_keep(&request->task);
	INVARIANT(server_access_get(&request->task, server->id, &stored));
	fleet_authorize(request->mds->fleet, server->id, &stored);
}

static bool same_paths(const struct server *a, const struct server *b)
{
	struct flex_path ours[FLEX_MAX_ADDRESSES], theirs[FLEX_MAX_ADDRESSES];
	size_t count = server_paths(a, ours);
	bool same = count == server_paths(b, theirs);
	for (size_t i = 0; same && i < count; i++)
		same = ours[i].rdma == theirs[i].rdma &&
		       address_equal(&ours[i].address, &theirs[i].address);
	return same && a->addresses.max_read_bytes == b->addresses.max_read_bytes &&
	       a->addresses.max_write_bytes == b->addresses.max_write_bytes;
}

static bool suits_the_same_data(const struct server *a, const struct server *b)
{
	bool same = a->label_count == b->label_count && !a->local_count == !b->local_count;
	for (size_t i = 0; same && i < a->label_count; i++) {
		const char *value = server_label(b, a->labels[i].key);
		same = value && strcmp(value, a->labels[i].value) == 0;
	}
	return same;
}

void admin_server_update(struct request *request, struct server *server)
{
	struct task *task = &request->task;
	struct server old;
	bool exists = server_get(task, server->id, &old);
	INVARIANT(exists);
	if (!suits_the_same_data(&old, server) ||
	    (old.duty != server->duty && server_is_cold(task, server->id)))
		survey_afresh(task, false);
	if (!same_paths(&old, server)) {
		server->device = counter_next(task, COUNTER_SERIAL);
		device_announce_gone(task, old.device);
	}
	server_put(task, server);
	task_keep(task);
	fleet_describe(request->mds->fleet, server);
	steward_wake(request->mds);
}

pt_err admin_server_accept_empty(struct request *request, const char *name,
				 const struct enrol_options *options, struct error *error)
{
	struct task *task = &request->task;
	struct server server;
	TRY(admin_server_find_in_use(task, name, &server, error));
	if (server.source)
		return error_set(error, PT_ERR_CONFLICT,
				 "'%s' is the source of an import, so there is nothing to accept",
				 name);
	if (!request->enrolment)
		TRY(invite_member(request, &server, 0, error));
	TRY(mark(request, &server, options, error));
	pool_renew(task, server.id);
	job_add(task, JOB_WRITE_OFF, (struct job_subject){ server.id, server.issue, 0 }, 0);
	event_add(task, EVENT_SERVER_EMPTY, "%s is accepted as empty", server.name);
	admin_server_update(request, &server);
	return PT_OK;
}

pt_err admin_server_give_up(struct request *request, const char *name, struct error *error)
{
	struct task *task = &request->task;
	struct server server;
	TRY(admin_server_find(task, name, &server, error));
	TRY(fleet_await_probes(request->mds->fleet, task));
	if (fleet_health(request->mds->fleet, server.id).up)
		return error_set(
			error, PT_ERR_IN_USE,
			"data server '%s' is up, so its data is not lost: run 'pontoon ds drain'",
			name);
	server.duty = DUTY_GIVEN_UP;
	pool_delete(task, server.id);
	job_add(task, JOB_WRITE_OFF, (struct job_subject){ server.id, server.issue, 1 }, 0);
	event_add(task, EVENT_SERVER_LOST, "%s is given up", server.name);
	admin_server_update(request, &server);
	return PT_OK;
}

void server_forget(struct mds *mds, struct task *task, const struct server *server)
{
	server_delete(task, server->id);
	pool_delete(task, server->id);
	survey_forget(task, server->id);
	device_announce_gone(task, server->device);
	task_keep(task);
	fleet_retire(mds->fleet, server->id);
}

static pt_err forget_server(struct job *job)
{
	struct server server;
	if (server_get(&job->task, job->subject.first, &server) &&
	    !server_usage_get(&job->task, server.id).copies)
		server_forget(job->context, &job->task, &server);
	return PT_OK;
}

const struct job_class forget_server_job = {
	.name = "remove lost data server",
	.size = sizeof(struct job),
	.max_running = 4,
	.max_delay_ms = 1000,
	.step = forget_server,
};

struct write_off {
	struct job job;
	uint64_t next_blob;
};

/* A fence finds that a copy's file is gone, and leaves that copy behind, to be made again. */
static pt_err write_off(struct job *job)
{
	uint64_t *next = &CONTAINER_OF(job, struct write_off, job)->next_blob;
	uint64_t server = job->subject.first;
	for (size_t i = 0; i < BLOBS_PER_STEP; i++) {
		struct slice key, value;
		struct blob blob;
		if (!row_first(&job->task, KEY(TABLE_SERVER_BLOB, server),
			       KEY(TABLE_SERVER_BLOB, server, *next), &key, &value))
			return PT_OK;
		blob_load(&job->task, key_part(key, 1), &blob);
		*next = blob.id + 1;
		if (!blob.references || (blob.flags & BLOB_FILLING))
			continue;
		if (blob_copy_on(&blob, server)->cold)
			blob_suspect(&job->task, &blob);
		blob_revoke(&job->task, &blob);
	}
	return task_yield(&job->task);
}

const struct job_class write_off_job = {
	.name = "write off lost copies",
	.size = sizeof(struct write_off),
	.max_running = 4,
	.max_delay_ms = 1000,
	.step = write_off,
};

void server_plan_sweep(struct request *request, const struct server *server)
{
	struct task *task = &request->task;
	size_t count = pool_list_files(task, server->id, NULL, 0);
	if (server->source || !fleet_health(request->mds->fleet, server->id).up ||
	    invite_member(request, server, count, NULL) != PT_OK)
		return;
	struct enrolment *plan = request->enrolment;
	plan->swept_marker = marker_of(task->core, server);
	plan->file_count = pool_list_files(task, server->id, plan->files, count);
}

static pt_err sweep(struct request *request)
{
	const struct enrolment *plan = request->enrolment;
	struct marking marking = marking_of(request);
	struct marker found;
	pt_err outcome = PT_OK;
	TRY(marker_fetch(&marking, &found, NULL));
	if (!marker_equal(&found, &plan->swept_marker))
		return PT_ERR_CONFLICT;
	for (size_t i = 0; i < plan->file_count; i++) {
		struct engine_request removal = { .op = ENGINE_REMOVE };
		copy_name(&(struct copy){ .incarnation =
						  core_cluster(request->task.core)->incarnation,
					  .number = plan->files[i] },
			  removal.name);
		const struct engine_result *result =
			calls_get(marking.calls, marking.fleet, marking.task,
				  (struct call_tag){ .op = ENGINE_REMOVE, .index = i + 1 },
				  marking.guest, &removal);
		if (!result || outcome == PT_OK)
			outcome = result ? result->err : PT_WAIT;
	}
	return outcome == PT_OK ? marker_remove(&marking, NULL) : outcome;
}

pt_err admin_server_sweep(struct request *request, bool *swept)
{
	pt_err err = request->enrolment ? sweep(request) : PT_ERR_UNREACHABLE;
	*swept = err == PT_OK;
	if (err != PT_WAIT ||
	    fleet_oldest_call_ms(request->mds->fleet, request->invited_server) > SWEEP_PATIENCE_MS)
		return PT_OK;
	return task_sleep(&request->task, SWEEP_POLL_MS);
}
