/* control.c: routes a request, checks its token, and runs it here or sends it to the leader. */
#include <inttypes.h>
#include <openssl/sha.h>

#include "common/log.h"
#include "common/tls.h"
#include "mds/control/audit.h"
#include "mds/control/ongoing.h"
#include "mds/control/rights.h"
#include "mds/core/receipts.h"
#include "mds/ops/replication_stream.h"

#define MAX_KEY_BYTES 128

enum route_flag {
	ROUTE_PUBLIC = 1,   /* Needs no token. */
	ROUTE_ANY_NODE = 2, /* Answered at once, with no task. */
	ROUTE_MUTATES = 4,  /* Takes a body, and an idempotency key. */
	ROUTE_CREATES = 8,
	ROUTE_NO_TASK = 16,    /* Run by the leader, but may outlast its leadership. */
	ROUTE_LONG = 32,       /* May take a while, so a retry is told how far it has come. */
	ROUTE_BARE = 64,       /* Its body may be left out. */
	ROUTE_PLAIN = 1 << 16, /* For a load balancer: answered without TLS too. */
	ROUTE_BEYOND_STORE = 1 << 17, /* So its audit entry is committed before it acts. */
	ROUTE_AUDITED = 1 << 18,      /* Though it changes nothing. */
	ROUTE_UNAUDITED = 1 << 19,    /* It is polled, and only hurries what would happen anyway. */
	ROUTE_STREAM = 1 << 20,	      /* Its body is a message from another site. */
};

struct call_route {
	const char *method;
	const char *path; /* A "*" matches one name. There are at most two. */
	call_handler *handle;
	unsigned flags;
};

/* A route that is not public is for admins alone, unless rights.c lists its handler. */
static const struct call_route routes[] = {
	{ "GET", "/healthz", get_health, ROUTE_PUBLIC | ROUTE_ANY_NODE | ROUTE_PLAIN },
	{ "GET", "/metrics", get_metrics, ROUTE_PUBLIC | ROUTE_ANY_NODE },
	{ "GET", "/v1/leader", get_leader, ROUTE_PUBLIC | ROUTE_ANY_NODE | ROUTE_PLAIN },
	{ "GET", "/v1/status", get_status, ROUTE_ANY_NODE },
	{ "GET", "/v1/diagnosis", get_diagnosis, ROUTE_ANY_NODE },
	{ "GET", "/v1/overview", get_overview, ROUTE_ANY_NODE },
	{ "GET", "/", get_page_file, ROUTE_PUBLIC | ROUTE_ANY_NODE },
	{ "GET", "/ui/*", get_page_file, ROUTE_PUBLIC | ROUTE_ANY_NODE },
	{ "GET", "/v1/volumes", list_volumes, 0 },
	{ "POST", "/v1/volumes", create_volume, ROUTE_MUTATES | ROUTE_CREATES },
	{ "GET", "/v1/volumes/*", get_volume, 0 },
	{ "PATCH", "/v1/volumes/*", set_volume, ROUTE_MUTATES },
	{ "DELETE", "/v1/volumes/*", delete_volume, ROUTE_MUTATES },
	{ "POST", "/v1/volumes/*/rename", rename_volume, ROUTE_MUTATES },
	{ "POST", "/v1/volumes/*/split", split_volume, ROUTE_MUTATES | ROUTE_BARE },
	{ "GET", "/v1/volumes/*/snapshots", list_snapshots, 0 },
	{ "POST", "/v1/volumes/*/snapshots", create_snapshot,
	  ROUTE_MUTATES | ROUTE_CREATES | ROUTE_LONG },
	{ "GET", "/v1/volumes/*/snapshots/*", get_snapshot, 0 },
	{ "PATCH", "/v1/volumes/*/snapshots/*", set_snapshot, ROUTE_MUTATES },
	{ "DELETE", "/v1/volumes/*/snapshots/*", delete_snapshot, ROUTE_MUTATES },
	{ "POST", "/v1/volumes/*/snapshots/*/rollback", roll_back,
	  ROUTE_MUTATES | ROUTE_BARE | ROUTE_LONG },
	{ "POST", "/v1/volumes/*/snapshots/*/restore", restore_path, ROUTE_MUTATES | ROUTE_LONG },
	{ "POST", "/v1/volumes/*/snapshots/*/clone", clone_snapshot,
	  ROUTE_MUTATES | ROUTE_CREATES },
	{ "GET", "/v1/volumes/*/schedules", list_schedules, 0 },
	{ "POST", "/v1/volumes/*/schedules", add_schedule, ROUTE_MUTATES | ROUTE_CREATES },
	{ "DELETE", "/v1/volumes/*/schedules/*", remove_schedule, ROUTE_MUTATES },
	{ "GET", "/v1/volumes/*/exports", list_exports, 0 },
	{ "POST", "/v1/volumes/*/exports", add_export, ROUTE_MUTATES | ROUTE_CREATES },
	{ "DELETE", "/v1/volumes/*/exports", remove_export, ROUTE_MUTATES },
	{ "GET", "/v1/volumes/*/diff", get_diff, 0 },
	{ "GET", "/v1/replications", list_replications, 0 },
	{ "GET", "/v1/volumes/*/replication", get_replication, 0 },
	{ "POST", "/v1/volumes/*/replication", add_replication, ROUTE_MUTATES | ROUTE_LONG },
	{ "DELETE", "/v1/volumes/*/replication", remove_replication, ROUTE_MUTATES },
	{ "POST", "/v1/volumes/*/replication/sync", hurry_replication, ROUTE_MUTATES | ROUTE_BARE },
	{ "POST", "/v1/volumes/*/replication/pause", pause_replication,
	  ROUTE_MUTATES | ROUTE_BARE },
	{ "POST", "/v1/volumes/*/replication/resume", resume_replication,
	  ROUTE_MUTATES | ROUTE_BARE | ROUTE_LONG },
	{ "POST", "/v1/volumes/*/replication/promote", promote_replica,
	  ROUTE_MUTATES | ROUTE_BARE },
	{ "POST", "/v1/volumes/*/replication/reverse", reverse_replication,
	  ROUTE_MUTATES | ROUTE_BARE | ROUTE_LONG },
	{ "POST", "/v1/replicas/*", receive_replica, ROUTE_STREAM | ROUTE_UNAUDITED },
	{ "GET", "/v1/versions", list_versions, 0 },
	{ "DELETE", "/v1/versions", purge_kept_versions, ROUTE_MUTATES | ROUTE_LONG },
	{ "POST", "/v1/versions/restore", restore_version, ROUTE_MUTATES | ROUTE_LONG },
	{ "POST", "/v1/clone", clone_path, ROUTE_MUTATES | ROUTE_CREATES | ROUTE_LONG },
	{ "GET", "/v1/engines", list_engines, 0 },
	{ "GET", "/v1/data-servers", list_servers, 0 },
	{ "POST", "/v1/data-servers", add_server, ROUTE_MUTATES | ROUTE_CREATES },
	{ "PATCH", "/v1/data-servers/*", set_server, ROUTE_MUTATES },
	{ "POST", "/v1/data-servers/*/accept-empty", accept_empty_server,
	  ROUTE_MUTATES | ROUTE_BARE },
	{ "DELETE", "/v1/data-servers/*", remove_server, ROUTE_MUTATES },
	{ "GET", "/v1/data-servers/*", get_server, 0 },
	{ "GET", "/v1/objectives", get_objectives, 0 },
	{ "PUT", "/v1/objectives", set_objective, ROUTE_MUTATES },
	{ "DELETE", "/v1/objectives", unset_objective, ROUTE_MUTATES },
	{ "GET", "/v1/data-servers/*/dependents", list_dependents, 0 },
	{ "GET", "/v1/protection", check_protection, 0 },
	{ "POST", "/v1/protection", check_protection,
	  ROUTE_MUTATES | ROUTE_BARE | ROUTE_UNAUDITED },
	{ "POST", "/v1/prefetch", prefetch_tree, ROUTE_MUTATES },
	{ "GET", "/v1/scrub", get_scrub, 0 },
	{ "POST", "/v1/scrub", start_scrub, ROUTE_MUTATES | ROUTE_BARE },
	{ "GET", "/v1/imports", list_imports, 0 },
	{ "POST", "/v1/imports", start_import, ROUTE_MUTATES | ROUTE_CREATES },
	{ "GET", "/v1/imports/*", get_import, 0 },
	{ "GET", "/v1/imports/*/notes", list_import_notes, 0 },
	{ "POST", "/v1/imports/*/cancel", cancel_import, ROUTE_MUTATES | ROUTE_BARE },
	{ "GET", "/v1/config", list_settings, 0 },
	{ "PATCH", "/v1/config", set_settings, ROUTE_MUTATES },
	{ "GET", "/v1/explain", explain_file, 0 },
	{ "GET", "/v1/clients", list_clients, 0 },
	{ "GET", "/v1/clients/*", get_client, 0 },
	{ "DELETE", "/v1/clients/*", evict_client, ROUTE_MUTATES },
	{ "GET", "/v1/locks", list_locks, 0 },
	{ "GET", "/v1/lock-waits", list_lock_waits, 0 },
	{ "GET", "/v1/ops", list_ops, ROUTE_NO_TASK },
	{ "GET", "/v1/jobs", list_jobs, 0 },
	{ "GET", "/v1/events", list_events, 0 },
	{ "GET", "/v1/backups", list_backups, 0 },
	{ "POST", "/v1/backups", create_backup,
	  ROUTE_MUTATES | ROUTE_CREATES | ROUTE_LONG | ROUTE_BARE },
	{ "GET", "/v1/backups/*/parts/*", get_backup_part, 0 },
	{ "DELETE", "/v1/backups/*", release_backup, ROUTE_MUTATES },
	{ "POST", "/v1/leftovers/purge", purge_leftovers, ROUTE_MUTATES | ROUTE_LONG | ROUTE_BARE },
	{ "GET", "/v1/upgrade", get_upgrade, 0 },
	{ "POST", "/v1/upgrade/finalize", finalize_upgrade, ROUTE_MUTATES | ROUTE_BARE },
	{ "GET", "/v1/fsck", get_fsck, 0 },
	{ "POST", "/v1/fsck", start_fsck, ROUTE_MUTATES | ROUTE_BARE },
	{ "POST", "/v1/drills", begin_drill, ROUTE_MUTATES | ROUTE_CREATES },
	{ "GET", "/v1/drills/*", get_drill, 0 },
	{ "POST", "/v1/drills/*/rounds", run_drill_round, ROUTE_MUTATES | ROUTE_BARE | ROUTE_LONG },
	{ "POST", "/v1/drills/*/end", end_drill, ROUTE_MUTATES },
	{ "GET", "/v1/tokens", list_tokens, 0 },
	{ "POST", "/v1/tokens", create_token, ROUTE_MUTATES | ROUTE_CREATES },
	{ "DELETE", "/v1/tokens/*", revoke_token, ROUTE_MUTATES },
	{ "GET", "/v1/audit", list_audit, 0 },
	{ "GET", "/v1/certificate", get_certificate, ROUTE_ANY_NODE },
	{ "POST", "/v1/certificate/renew", renew_certificates, ROUTE_MUTATES | ROUTE_BARE },
	{ "GET", "/v1/members", list_members, 0 },
	{ "POST", "/v1/members", add_member, ROUTE_MUTATES | ROUTE_CREATES | ROUTE_BEYOND_STORE },
	{ "GET", "/v1/members/*", get_member, 0 },
	{ "DELETE", "/v1/members/*", remove_member, ROUTE_MUTATES | ROUTE_BEYOND_STORE },
	{ "GET", "/v1/members/*/config", get_member_config, ROUTE_AUDITED },
	{ "POST", "/v1/leader/transfer", transfer_leader, ROUTE_MUTATES | ROUTE_NO_TASK },
};

static unsigned status_of(pt_err err)
{
	switch (err) {
	case PT_ERR_NOT_FOUND:
	case PT_ERR_NOT_DIR:
		return 404;
	case PT_ERR_EXISTS:
	case PT_ERR_IN_USE:
	case PT_ERR_CONFLICT:
		return 409;
	case PT_ERR_INVALID:
	case PT_ERR_IS_DIR:
	case PT_ERR_NAME_TOO_LONG:
	case PT_ERR_TOO_BIG:
	case PT_ERR_UNSUPPORTED:
		return 400;
	case PT_ERR_NOT_LEADER:
		return 503;
	default: /* The request was sound, but a data server or a limit stood in its way. */
		return 422;
	}
}

static const char *title_of(unsigned status)
{
	static const struct {
		unsigned status;
		const char *title;
	} titles[] = {
		{ 307, "Temporary Redirect" }, { 400, "Bad Request" },
		{ 401, "Unauthorized" },       { 404, "Not Found" },
		{ 405, "Method Not Allowed" }, { 409, "Conflict" },
		{ 413, "Content Too Large" },  { 422, "Unprocessable Content" },
		{ 403, "Forbidden" },
	};
	for (size_t i = 0; i < ARRAY_LEN(titles); i++)
		if (titles[i].status == status)
			return titles[i].title;
	return "Service Unavailable";
}

static int put_chunk(const char *data, size_t len, void *buf)
{
	buf_put(buf, data, len);
	return 0;
}

static void put_json(struct buf *out, const json_t *value)
{
	int failed = json_dump_callback(value, put_chunk, out, JSON_COMPACT);
	INVARIANT(!failed);
	buf_put_u8(out, '\n');
}

/* Responds, with a problem object (RFC 9457) if the call has an error, and frees the call. */
static void conclude(struct control_call *call, const char *header, const char *header_value)
{
	struct control_response response = { .status = call->status,
					     .content_type = "application/json",
					     .header = header,
					     .header_value = header_value };
	if (call->error.code != PT_OK) {
		response.status = call->status ? call->status : status_of(call->error.code);
		response.content_type = "application/problem+json";
		json_decref(call->reply);
		call->reply = json_pack("{s:s, s:s, s:i, s:o}", "type", "about:blank", "title",
					title_of(response.status), "status", response.status,
					"detail", json_of_text(call->error.message));
		json_object_set_new(call->reply, "cause",
				    json_string(error_text(call->error.code)));
		if (call->progress)
			json_object_set_new(call->reply, "progress", json_of_count(call->progress));
	} else if (!response.status) {
		response.status = call->route->flags & ROUTE_CREATES ? 201 : 200;
	}
	if (call->reply)
		put_json(&call->text, call->reply);
	else if (call->content_type)
		response.content_type = call->content_type;
	else
		response.content_type = "text/plain; version=0.0.4; charset=utf-8";
	if (response.status == 401) {
		response.header = "WWW-Authenticate";
		response.header_value = "Bearer";
	}
	if (response.status == 503) {
		response.header = "Retry-After";
		response.header_value = "1";
	}
	response.body = buf_slice(&call->text);
	call->respond(call->arg, &response);

	json_decref(call->query);
	json_decref(call->body);
	json_decref(call->reply);
	buf_free(&call->text);
	buf_free(&call->payload);
	if (call->release_work)
		call->release_work(call->work);
	free(call->name);
	free(call->inner_name);
	free(call->key);
	free(call->audit.text);
	free(call);
}

void call_conclude(struct control_call *call)
{
	conclude(call, NULL, NULL);
}

/* A receipt is the request's fingerprint, then the reply. A failure leaves none, as it changed
 * nothing. */
static void keep_receipt(struct control_call *call)
{
	struct buf receipt = { 0 };
	buf_put(&receipt, call->fingerprint, DIGEST_BYTES);
	put_json(&receipt, call->reply);
	receipt_put(&call->request.task, slice_of_text(call->key), buf_slice(&receipt));
	buf_free(&receipt);
}

static pt_err replay(struct control_call *call, struct slice receipt)
{
	if (!slice_starts_with(receipt, slice_of(call->fingerprint, DIGEST_BYTES))) {
		call->status = 422;
		return error_set(
			&call->error, PT_ERR_INVALID,
			"this Idempotency-Key was used for another request; make a new key "
			"for each change");
	}
	call->reply = json_loadb((const char *)receipt.data + DIGEST_BYTES,
				 receipt.len - DIGEST_BYTES, 0, NULL);
	INVARIANT(call->reply);
	return PT_OK;
}

static pt_err run_handler(struct control_call *call)
{
	struct error error = { 0 };
	pt_err err = call->route->handle(call, &error);
	if (err != PT_OK && err != PT_WAIT)
		error_set(&call->error, err, "%s",
			  error.message[0] ? error.message : error_text(err));
	return err;
}

static pt_err refuse_token(struct control_call *call, bool was_given)
{
	call->status = 401;
	return error_set(&call->error, PT_ERR_ACCESS, "%s",
			 was_given ? "the token is not this cluster's, or was revoked; check "
				     "`token` in client.conf"
				   : "this needs a token: set `token` in client.conf, or send "
				     "`Authorization: Bearer TOKEN`");
}

static pt_err forbid(struct control_call *call)
{
	log_info("a request was refused: %s", call->error.message);
	call->status = 403;
	return call->error.code;
}

/* In every step, so that nothing commits for a token after its revocation has. */
static pt_err check_caller(struct control_call *call)
{
	if (token_is_revoked(&call->request.task, &call->caller))
		return refuse_token(call, true);
	return rights_check_stored(call, call->route->handle, &call->error) == PT_OK ? PT_OK
										     : forbid(call);
}

/* A request has an entry from the first commit that holds any of its work. */
static void audit_step(struct control_call *call, pt_err err)
{
	bool wrote = txn_mark(call->request.task.txn) != 0;
	if (err == PT_OK || call->decided)
		audit_note(call, AUDIT_DONE);
	else if (err != PT_WAIT && (wrote || call->audit.id))
		audit_note(call, AUDIT_FAILED);
	else if (wrote && !call->audit.id)
		audit_note(call, AUDIT_BEGUN);
}

static pt_err act(struct control_call *call)
{
	struct task *task = &call->request.task;
	bool was_decided = call->decided;
	if (call->route->flags & ROUTE_BEYOND_STORE && !call->audit.id) {
		audit_note(call, AUDIT_BEGUN);
		return task_yield(task);
	}
	pt_err err = run_handler(call);
	if (call->ongoing && txn_mark(task->txn))
		ongoing_advance(call->ongoing);
	if (call->key && !was_decided && (err == PT_OK || call->decided))
		keep_receipt(call);
	else if (err != PT_OK && err != PT_WAIT)
		task_undo(task);
	if (call->audit.text && !was_decided)
		audit_step(call, err);
	return err;
}

static pt_err step(struct task *task)
{
	struct control_call *call = CONTAINER_OF(task, struct control_call, request.task);
	struct slice receipt;
	if (!call->decided && check_caller(call) != PT_OK) {
		if (call->audit.id)
			audit_note(call, AUDIT_FAILED);
		return call->error.code;
	}
	/* In every step: a retry may have overtaken this request while it waited. */
	bool is_repeat = call->key && !call->decided &&
			 receipt_get(task, slice_of_text(call->key), &receipt);
	pt_err err = is_repeat ? replay(call, receipt) : act(call);
	if (err == PT_OK && call->route->handle == create_token)
		token_disclose(call);
	return err;
}

static void finish(struct task *task, bool confirmed)
{
	struct control_call *call = CONTAINER_OF(task, struct control_call, request.task);
	request_release(&call->request);
	ongoing_end(call, confirmed);
	if (!confirmed) {
		call->status = 503;
		error_set(&call->error, PT_ERR_NOT_LEADER, "%s stopped leading%s",
			  call->control->options->self.name,
			  call->route->flags & ROUTE_MUTATES ? ", so the change may or may not "
							       "have been made; repeat the request "
							       "with the same Idempotency-Key"
							     : "; repeat the request");
	}
	conclude(call, NULL, NULL);
}

static const struct task_ops call_ops = { .step = step, .finish = finish };

/* `names` gets what each "*" matched, still escaped. */
static bool path_matches(const char *pattern, const char *target, struct slice names[2])
{
	for (; *pattern; pattern++) {
		size_t len = *pattern == '*' ? strcspn(target, "/?") : *pattern == *target;
		if (len == 0)
			return false;
		if (*pattern == '*')
			*names++ = slice_of(target, len);
		target += len;
	}
	return *target == '\0' || *target == '?';
}

/* Without a match, `allowed` lists the methods that the path has. */
static const struct call_route *find_route(const struct control_request *request, char *allowed,
					   size_t size)
{
	const char *method = strcmp(request->method, "HEAD") == 0 ? "GET" : request->method;
	for (const struct call_route *route = routes; route < routes + ARRAY_LEN(routes); route++) {
		struct slice names[2];
		if (!path_matches(route->path, request->target, names))
			continue;
		if (strcmp(route->method, method) == 0)
			return route;
		text_format(allowed + strlen(allowed), size - strlen(allowed), "%s%s",
			    allowed[0] ? ", " : "", route->method);
	}
	return NULL;
}

static pt_err read_target(struct control_call *call, const char *target)
{
	size_t len = strcspn(target, "?");
	struct slice names[2] = { 0 };
	path_matches(call->route->path, target, names);
	call->query = query_parse(target + len + (target[len] == '?'));
	if (names[0].len)
		call->name = unescape((const char *)names[0].data, names[0].len, false);
	if (names[1].len)
		call->inner_name = unescape((const char *)names[1].data, names[1].len, false);
	if (!call->query || (names[0].len && !call->name) || (names[1].len && !call->inner_name))
		return error_set(&call->error, PT_ERR_INVALID, "the URL has a malformed %%-escape");
	return PT_OK;
}

static void take_fingerprint(struct control_call *call, const struct control_request *request)
{
	struct buf whole = { 0 };
	buf_put_sized(&whole, slice_of_text(request->method));
	buf_put_sized(&whole, slice_of_text(request->target));
	buf_put_sized(&whole, request->body);
	SHA256(whole.data, whole.len, call->fingerprint);
	buf_free(&whole);
}

static pt_err read_change(struct control_call *call, const struct control_request *request)
{
	json_error_t problem = { .text = "it is empty" };
	const char *key = request->idempotency_key;
	if (json_text_depth(request->body) > CONTROL_MAX_BODY_DEPTH)
		return error_set(&call->error, PT_ERR_TOO_BIG,
				 "the body's JSON may nest at most %d deep",
				 CONTROL_MAX_BODY_DEPTH);
	if (request->body.len > 0)
		call->body = json_loadb((const char *)request->body.data, request->body.len,
					JSON_REJECT_DUPLICATES, &problem);
	else if (strcmp(request->method, "DELETE") == 0 || call->route->flags & ROUTE_BARE)
		call->body = json_object();
	if (!json_is_object(call->body))
		return error_set(&call->error, PT_ERR_INVALID, "the body must be a JSON object: %s",
				 call->body ? "it is an array" : problem.text);
	if (!key)
		return PT_OK;
	if (!key[0] || strlen(key) > MAX_KEY_BYTES)
		return error_set(&call->error, PT_ERR_INVALID,
				 "an Idempotency-Key has from 1 to %d bytes", MAX_KEY_BYTES);
	/* Each token has keys of its own, so that none can replay or block another's request. */
	char own[MAX_KEY_BYTES + 32];
	text_format(own, sizeof(own), "\n%" PRIu64 "\n%s", call->caller.id, key);
	call->key = text_copy(call->caller.id ? own : key);
	take_fingerprint(call, request);
	return PT_OK;
}

static void send_to_leader(struct control_call *call, const char *target)
{
	struct replica_status raft;
	const struct member *self = &call->control->options->self;
	replica_status(core_replica(node_mds(call->control->node)->core), &raft);
	for (size_t i = 0; i < raft.member_count; i++) {
		const struct member *member = &raft.members[i].member;
		if (member->id != raft.leader_id || member->id == self->id ||
		    raft.members[i].role == MEMBER_UNREACHABLE)
			continue;
		size_t size = sizeof("https://") + sizeof(struct address_text) + strlen(target);
		char *location = mem_alloc(size);
		json_t *url = member_api_url(call, member);
		text_format(location, size, "%s%s", json_string_value(url), target);
		json_decref(url);
		call->status = 307;
		error_set(&call->error, PT_ERR_NOT_LEADER, "%s is the leader", member->name);
		conclude(call, "Location", location);
		free(location);
		return;
	}
	error_set(&call->error, PT_ERR_NOT_LEADER,
		  "%s knows of no leader, which takes a majority of the %zu metadata servers",
		  self->name, raft.member_count);
	conclude(call, NULL, NULL);
}

static bool is_dry_run(const struct control_call *call)
{
	return call->route->handle == set_objective &&
	       json_is_true(json_object_get(call->body, "dry_run"));
}

/* It needs nothing stored, so it comes before a receipt is looked for. */
static pt_err read_and_judge(struct control_call *call, const struct control_request *request)
{
	unsigned flags = call->route->flags;
	uint64_t limit = flags & ROUTE_STREAM ? STREAM_MAX_MESSAGE_BYTES : CONTROL_MAX_BODY_BYTES;
	if (request->is_too_big || request->body.len > limit) {
		call->status = 413;
		return error_set(&call->error, PT_ERR_TOO_BIG, "the body may have at most %u KiB",
				 (unsigned)(limit / KIB));
	}
	bool is_change = strcmp(call->route->method, "GET") != 0;
	if (!(flags & ROUTE_PUBLIC) &&
	    rights_check_role(call, call->route->handle, is_change, &call->error) != PT_OK)
		return forbid(call);
	TRY(read_target(call, request->target));
	if (flags & ROUTE_MUTATES)
		TRY(read_change(call, request));
	if (!(flags & ROUTE_PUBLIC) &&
	    rights_check_volumes(call, call->route->handle, &call->error) != PT_OK)
		return forbid(call);
	if (flags & ROUTE_STREAM)
		buf_put(&call->payload, request->body.data, request->body.len);
	if ((is_change || flags & ROUTE_AUDITED) && !(flags & ROUTE_UNAUDITED) && !is_dry_run(call))
		audit_describe(call, request->method, request->target);
	return PT_OK;
}

static void run_without_task(struct control_call *call)
{
	if (!core_is_serving(node_mds(call->control->node)->core))
		error_set(&call->error, PT_ERR_NOT_LEADER, "%s stopped leading; repeat the request",
			  call->control->options->self.name);
	else if (run_handler(call) == PT_WAIT)
		return;
	conclude(call, NULL, NULL);
}

static void dispatch(struct control_call *call, const struct control_request *request)
{
	struct mds *mds = node_mds(call->control->node);
	pt_err err = read_and_judge(call, request);
	if (err == PT_OK && call->route->flags & (ROUTE_MUTATES | ROUTE_STREAM))
		err = rehearsal_admit(call->control, call->route->handle, &call->error);
	if (err != PT_OK) {
		conclude(call, NULL, NULL);
	} else if (call->route->flags & ROUTE_ANY_NODE) {
		err = run_handler(call);
		INVARIANT(err != PT_WAIT);
		conclude(call, NULL, NULL);
	} else if (!core_is_serving(mds->core)) {
		send_to_leader(call, request->target);
	} else if (call->route->flags & ROUTE_LONG && !ongoing_begin(call)) {
		conclude(call, NULL, NULL);
	} else if (!(call->route->flags & ROUTE_NO_TASK)) {
		request_start(mds, &call->request, &call_ops);
	} else if (call->audit.text) {
		audit_announce(call, run_without_task);
	} else {
		run_without_task(call);
	}
}

static pt_err check_tls(struct control_call *call)
{
	const struct node_options *options = call->control->options;
	if (!call->origin.is_exposed || !options->tls || options->tls->optional ||
	    (call->route && call->route->flags & ROUTE_PLAIN))
		return PT_OK;
	return error_set(
		&call->error, PT_ERR_INVALID,
		"%s requires TLS: use https://%s, and name the cluster's " CERT_AUTHORITY_FILE
		" as `ca` in client.conf",
		options->self.name, address_format(&options->self.api).text);
}

/* PT_ERR_NOT_LEADER if only the leader can tell. */
static pt_err identify_caller(struct control_call *call, const char *authorization)
{
	struct core *core = node_mds(call->control->node)->core;
	if (call->route && call->route->flags & ROUTE_PUBLIC)
		return PT_OK;
	enum token_verdict verdict =
		token_authenticate(core, call->control->admin_token, authorization, &call->caller);
	if (verdict == TOKEN_TOO_NEW && !core_is_serving(core))
		return PT_ERR_NOT_LEADER;
	return verdict == TOKEN_GOOD ? PT_OK : refuse_token(call, authorization != NULL);
}

uint64_t control_body_limit(void *arg, const struct control_request *request)
{
	const struct control *control = arg;
	char allowed[64] = "";
	const struct call_route *route = find_route(request, allowed, sizeof(allowed));
	struct token caller;
	struct slice names[2] = { 0 };
	bool may_stream = route && (route->flags & ROUTE_STREAM) && !request->origin.is_exposed &&
			  token_authenticate(node_mds(control->node)->core, control->admin_token,
					     request->authorization, &caller) == TOKEN_GOOD &&
			  (caller.role == ROLE_REPLICA || caller.role == ROLE_ADMIN) &&
			  path_matches(route->path, request->target, names) &&
			  token_has_volume(&caller, names[0]);
	return may_stream ? STREAM_MAX_MESSAGE_BYTES : CONTROL_MAX_BODY_BYTES;
}

void control_handle(void *control, const struct control_request *request, control_respond *respond,
		    void *arg)
{
	char allowed[64] = "";
	struct control_call *call = mem_zalloc(sizeof(*call));
	call->control = control;
	call->respond = respond;
	call->arg = arg;
	call->origin = request->origin;
	call->route = find_route(request, allowed, sizeof(allowed));
	pt_err err = check_tls(call);
	if (err == PT_OK)
		err = identify_caller(call, request->authorization);
	if (err == PT_ERR_NOT_LEADER) {
		send_to_leader(call, request->target);
	} else if (err != PT_OK) {
		conclude(call, NULL, NULL);
	} else if (call->route) {
		dispatch(call, request);
	} else if (allowed[0]) {
		call->status = 405;
		error_set(&call->error, PT_ERR_INVALID, "this resource takes only %s", allowed);
		conclude(call, "Allow", allowed);
	} else {
		error_set(&call->error, PT_ERR_NOT_FOUND, "there is no resource %.200s",
			  request->target);
		conclude(call, NULL, NULL);
	}
}
