/* servers.c: /v1/data-servers, and /v1/explain, which says what lies on them. */
#include "common/config.h"
#include "mds/control/call.h"
#include "mds/control/store_access.h"
#include "mds/ops/admin.h"
#include "mds/ops/enrol.h"
#include "mds/ops/space.h"

#define TCP_PORT 2049
#define RDMA_PORT 20049
#define SERVERS_A_STEP 256
#define SEGMENTS_A_PAGE 1024

static json_t *paths_to_json(const struct server *server)
{
	struct flex_path paths[FLEX_MAX_ADDRESSES];
	json_t *list = json_array();
	for (size_t i = 0, count = server_paths(server, paths); i < count; i++)
		json_array_append_new(list, json_sprintf("%s://%s", paths[i].rdma ? "rdma" : "tcp",
							 address_format(&paths[i].address).text));
	return list;
}

static const char *const duty_names[] = {
	[DUTY_ACTIVE] = "active",
	[DUTY_MAINTENANCE] = "maintenance",
	[DUTY_DRAINING] = "draining",
	[DUTY_GIVEN_UP] = "lost",
};

static const char *state_of(const struct server *server, bool up)
{
	if (server->duty == DUTY_ACTIVE || (server->duty != DUTY_MAINTENANCE && !up))
		return up ? "up" : "down";
	return duty_names[server->duty];
}

static json_t *clients_to_json(const struct server *server)
{
	json_t *list = json_array();
	for (size_t i = 0; i < server->local_count; i++)
		json_array_append_new(list, json_string(network_format(&server->local_to[i]).text));
	return list;
}

json_t *server_to_json(const struct control *control, struct task *task,
		       const struct server *server)
{
	struct server_usage usage = server_usage_get(task, server->id);
	struct server_health health = { 0 };
	const char *state = "unknown";
	if (core_is_serving(task->core)) {
		health = fleet_health(node_mds(control->node)->fleet, server->id);
		state = state_of(server, health.up);
	}
	json_t *labels = json_object();
	for (size_t i = 0; i < server->label_count; i++)
		json_object_set_new(labels, server->labels[i].key,
				    json_of_text(server->labels[i].value));
	/* clang-format off */
	return json_pack("{s:o, s:o, s:s, s:o*, s:b, s:o, s:o, s:o, s:o, s:o, s:o,"
			 " s:s, s:b, s:o, s:o, s:o, s:o, s:o, s:b}",
		"name", json_of_text(server->name),
		"url", json_of_text(server->url),
		"state", state,
		"problem", health.problem ? json_of_text(health.problem) : NULL,
		"empty", health.empty,
		"addresses", paths_to_json(server),
		"labels", labels,
		"copies", json_of_count(usage.copies),
		"used_bytes", json_of_count(usage.bytes),
		"free_bytes", json_of_count(health.space.free_bytes),
		"total_bytes", json_of_count(health.space.total_bytes),
		"duty", duty_names[server->duty],
		"source", server->source,
		"local_to", clients_to_json(server),
		"stale_copies", json_of_count(usage.stale_copies),
		"unverified_copies", json_of_count(usage.unverified_copies),
		"cached_copies", json_of_count(usage.cached_copies),
		"dead_copies", json_of_count(usage.dead_copies),
		"object_store", !server->addresses.count && server_is_cold(task, server->id));
	/* clang-format on */
}

pt_err list_servers(struct control_call *call, struct error *error UNUSED)
{
	struct task *task = &call->request.task;
	struct server server;
	if (!call->reply)
		call->reply = json_array();
	for (size_t n = 0; n < SERVERS_A_STEP; n++, call->cursor = server.id) {
		if (!server_next(task, call->cursor, &server))
			return PT_OK;
		json_array_append_new(call->reply, server_to_json(call->control, task, &server));
	}
	return task_yield(task);
}

pt_err get_server(struct control_call *call, struct error *error)
{
	struct server server;
	TRY(admin_server_find(&call->request.task, call->name, &server, error));
	call->reply = server_to_json(call->control, &call->request.task, &server);
	return PT_OK;
}

static void drop_label(struct server *server, const char *key)
{
	size_t kept = 0;
	for (size_t i = 0; i < server->label_count; i++)
		if (strcmp(server->labels[i].key, key) != 0)
			server->labels[kept++] = server->labels[i];
	server->label_count = kept;
}

/* Adds to the server's labels. A null takes one away. */
static pt_err read_labels(json_t *labels, struct server *server, struct error *error)
{
	const char *key;
	json_t *value;
	if (labels && !json_is_object(labels))
		return error_set(error, PT_ERR_INVALID, "'labels' must be an object of strings");
	json_object_foreach(labels, key, value)
		drop_label(server, key);
	json_object_foreach(labels, key, value) {
		if (json_is_null(value))
			continue;
		if (server->label_count == SERVER_MAX_LABELS)
			return error_set(error, PT_ERR_INVALID,
					 "a data server has at most %d 'labels'",
					 SERVER_MAX_LABELS);
		struct label *label = &server->labels[server->label_count++];
		if (!key[0] || !text_format(label->key, sizeof(label->key), "%s", key))
			return error_set(error, PT_ERR_INVALID,
					 "a label's key has from 1 to %d bytes", LABEL_SIZE - 1);
		TRY(field_get_text(labels, key, label->value, sizeof(label->value), error));
		if (!label_is_plain(label))
			return error_set(error, PT_ERR_INVALID,
					 "'%s=%s' is not a label: give each as one KEY=VALUE, with "
					 "no space around either",
					 label->key, label->value);
	}
	return PT_OK;
}

static bool parse_path(const char *text, struct flex_path *path)
{
	static const uint8_t anywhere[sizeof(path->address.ip)];
	path->rdma = strncmp(text, "rdma://", 7) == 0;
	return (path->rdma || strncmp(text, "tcp://", 6) == 0) &&
	       address_parse(text + (path->rdma ? 7 : 6), path->rdma ? RDMA_PORT : TCP_PORT,
			     &path->address) &&
	       path->address.port && memcmp(path->address.ip, anywhere, sizeof(anywhere)) != 0;
}

static pt_err read_advertised(const json_t *list, struct server *server, struct error *error)
{
	if (!list)
		return PT_OK;
	server->advertised_count = json_array_size(list);
	if (!json_is_array(list) || server->advertised_count > SERVER_MAX_ADVERTISED)
		return error_set(error, PT_ERR_INVALID,
				 "'advertise' must be a list of at most %d addresses",
				 SERVER_MAX_ADVERTISED);
	for (size_t i = 0; i < server->advertised_count; i++) {
		const char *text = json_string_value(json_array_get(list, i));
		if (!text || !parse_path(text, &server->advertised[i]))
			return error_set(error, PT_ERR_INVALID,
					 "cannot advertise '%.80s': write tcp:// or rdma:// and an "
					 "address in numbers, as in rdma://10.0.2.1:20049",
					 text ? text : "");
	}
	return PT_OK;
}

static pt_err read_clients(const json_t *list, struct server *server, struct error *error)
{
	if (!list)
		return PT_OK;
	server->local_count = json_array_size(list);
	if (server->source && server->local_count)
		return error_set(error, PT_ERR_INVALID,
				 "the source of an import takes no data, so it cannot be Tier 0");
	if (!json_is_array(list) || server->local_count > SERVER_MAX_LOCAL_NETWORKS)
		return error_set(error, PT_ERR_INVALID,
				 "'local_to' must be a list of at most %d addresses",
				 SERVER_MAX_LOCAL_NETWORKS);
	for (size_t i = 0; i < server->local_count; i++) {
		const char *text = json_string_value(json_array_get(list, i));
		if (!text || !network_parse(text, &server->local_to[i]))
			return error_set(error, PT_ERR_INVALID,
					 "a server cannot be local to '%.80s': write a client's "
					 "address in numbers, as in 10.0.1.7",
					 text ? text : "");
	}
	return PT_OK;
}

static pt_err read_duty(const json_t *field, struct server *server, struct error *error)
{
	const char *text = json_string_value(field);
	for (enum server_duty duty = 0; text && duty <= DUTY_DRAINING; duty++)
		if (strcmp(text, duty_names[duty]) == 0) {
			server->duty = duty;
			return PT_OK;
		}
	return field ? error_set(error, PT_ERR_INVALID,
				 "'duty' must be active, maintenance or draining")
		     : PT_OK;
}

static pt_err read_settings(const json_t *body, struct server *server, struct error *error)
{
	TRY(read_labels(json_object_get(body, "labels"), server, error));
	TRY(read_clients(json_object_get(body, "local_to"), server, error));
	return read_advertised(json_object_get(body, "advertise"), server, error);
}

static pt_err read_options(const struct control_call *call, struct enrol_options *options,
			   struct error *error)
{
	*options = (struct enrol_options){ .cluster_name = call->control->options->cluster_name };
	return field_get_bool(call->body, "take_over", &options->take_over, error);
}

pt_err add_server(struct control_call *call, struct error *error)
{
	struct server server = { 0 };
	struct engine_access access = { 0 };
	struct enrol_options options;
	TRY(fields_check(call->body,
			 (const char *[]){ "name", "url", "labels", "advertise", "local_to",
					   "take_over", "credentials", "ca", NULL },
			 error));
	TRY(field_get_text(call->body, "name", server.name, sizeof(server.name), error));
	TRY(field_get_text(call->body, "url", server.url, sizeof(server.url), error));
	TRY(read_settings(call->body, &server, error));
	TRY(read_options(call, &options, error));
	if (store_access_is_given(call->body)) {
		TRY(store_access_read(call->body, &server, &access, error));
		options.access = &access;
	}
	TRY(admin_server_add(&call->request, &server, &options, error));
	call->reply = server_to_json(call->control, &call->request.task, &server);
	return PT_OK;
}

pt_err set_server(struct control_call *call, struct error *error)
{
	struct server server;
	struct engine_access access;
	TRY(fields_check(call->body,
			 (const char *[]){ "labels", "advertise", "local_to", "duty", "credentials",
					   "ca", NULL },
			 error));
	TRY(admin_server_find_in_use(&call->request.task, call->name, &server, error));
	TRY(read_settings(call->body, &server, error));
	TRY(read_duty(json_object_get(call->body, "duty"), &server, error));
	if (server_access_get(&call->request.task, server.id, &access))
		TRY(store_access_read(call->body, &server, &access, error));
	else if (store_access_is_given(call->body))
		return error_set(error, PT_ERR_INVALID, "only an object store takes credentials");
	if (store_access_is_given(call->body))
		admin_server_authorize(&call->request, &server, &access);
	admin_server_update(&call->request, &server);
	call->reply = server_to_json(call->control, &call->request.task, &server);
	return PT_OK;
}

pt_err accept_empty_server(struct control_call *call, struct error *error)
{
	struct enrol_options options;
	TRY(fields_check(call->body, (const char *[]){ "take_over", NULL }, error));
	TRY(read_options(call, &options, error));
	TRY(admin_server_accept_empty(&call->request, call->name, &options, error));
	call->reply = json_pack("{s:o}", "name", json_of_text(call->name));
	return PT_OK;
}

pt_err remove_server(struct control_call *call, struct error *error)
{
	bool swept, lost;
	TRY(query_get_bool(call->query, "lost", &lost, error));
	if (lost) {
		TRY(admin_server_give_up(&call->request, call->name, error));
		call->reply =
			json_pack("{s:o, s:b}", "name", json_of_text(call->name), "swept", false);
		return PT_OK;
	}
	if (!call->decided) {
		struct server server;
		TRY(admin_server_find(&call->request.task, call->name, &server, error));
		call->cursor = server.source; /* Nothing of ours is on one. */
		TRY(admin_server_remove(&call->request, call->name, error));
		call->reply =
			json_pack("{s:o, s:b}", "name", json_of_text(call->name), "swept", false);
		call->decided = true;
	}
	TRY(admin_server_sweep(&call->request, &swept));
	json_object_set_new(call->reply, "swept", json_boolean(swept || call->cursor));
	return PT_OK;
}

static json_t *segment_to_json(struct task *task, const struct inode *inode,
			       const struct blob *blob)
{
	static const char *const purposes[] = {
		[COPY_KEPT] = "kept", [COPY_CACHED] = "cached", [COPY_LEAVING] = "leaving"
	};
	json_t *copies = json_array();
	for (const struct copy *copy = blob->copies; copy < blob->copies + blob->copy_count;
	     copy++) {
		struct server server;
		char file[ENGINE_NAME_SIZE];
		bool has_server = server_get(task, copy->server, &server);
		INVARIANT(has_server);
		copy_name(copy, file);
		json_array_append_new(
			copies,
			json_pack("{s:o, s:s, s:s, s:s}", "server", json_of_text(server.name),
				  "state", copy_state_name(copy->state), "purpose",
				  copy->foreign ? "imported" : purposes[copy->purpose], "file",
				  copy->foreign ? "" : file));
	}
	return json_pack("{s:o, s:o, s:b, s:b, s:o}", "offset", json_of_count(blob->offset),
			 "length", json_of_count(MIN(blob->end, inode->size) - blob->offset),
			 "being_written", (blob->flags & BLOB_UNSETTLED) != 0, "shared",
			 segment_is_shared(task, inode, blob), "copies", copies);
}

pt_err explain_file(struct control_call *call, struct error *error)
{
	char path[PATH_MAX];
	struct volume volume;
	struct inode inode;
	struct blob blob;
	uint64_t offset = 0;
	const char *from = json_string_value(json_object_get(call->query, "offset"));
	TRY(field_get_text(call->query, "path", path, sizeof(path), error));
	if (from && !parse_number(from, &offset))
		return error_set(error, PT_ERR_INVALID, "'offset' must be a whole number");
	TRY(admin_resolve(&call->request, path, true, &volume, &inode, error));
	if (inode.type != INODE_FILE)
		return error_set(
			error, PT_ERR_INVALID, "%.400s is %s; only files have segments", path,
			inode.type == INODE_DIRECTORY ? "a directory" : "not a regular file");

	json_t *segments = json_array();
	call->reply = json_pack("{s:o, s:o, s:o, s:o}", "path", json_of_text(path), "size",
				json_of_count(inode.size), "segment_size",
				json_of_count(inode.segment_bytes), "segments", segments);
	json_object_set_new(call->reply, "objective",
			    objective_to_json(&call->request.task, &volume, &inode));
	while (offset < inode.size && admin_next_blob(&call->request, &inode, offset, &blob) &&
	       blob.offset < inode.size) {
		if (json_array_size(segments) == SEGMENTS_A_PAGE) {
			json_object_set_new(call->reply, "next_offset", json_of_count(offset));
			break;
		}
		json_array_append_new(segments,
				      segment_to_json(&call->request.task, &inode, &blob));
		offset = blob.end;
	}
	return PT_OK;
}
