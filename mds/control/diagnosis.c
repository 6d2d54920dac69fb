/* diagnosis.c: /v1/diagnosis, what only this node knows of its disk, its clients and its calls. */
#include "mds/control/listing.h"
#include "mds/control/metrics.h"
#include "mds/state/client.h"

#define MAX_LISTED 32
#define SLOW_CALL_MS 1000

static json_t *disk_to_json(const struct control *control)
{
	struct core *core = node_mds(control->node)->core;
	struct log_timing timing = replica_log_timing(core_replica(core));
	struct kv_figures store = { 0 };
	uint64_t free_bytes;
	bool measured = census_free_bytes(control->census, &free_bytes);
	kv_figures(core_store(core), &store);
	/* clang-format off */
	return json_pack("{s:o, s:o, s:o, s:o?, s:o}",
		"data_dir", json_of_text(control->options->data_dir),
		"typical_sync_us", json_of_count(log_timing_typical_us(&timing)),
		"pending_sync_us", json_of_count(timing.pending_us),
		"free_bytes", measured ? json_of_count(free_bytes) : NULL,
		"store_bytes", json_of_count(store.file_bytes));
	/* clang-format on */
}

static json_t *name_of_server(struct task *task, uint64_t id)
{
	struct server server;
	return id && server_get(task, id, &server) ? json_of_text(server.name) : json_null();
}

static json_t *detour_to_json(struct task *task, const struct detour *detour)
{
	struct client client;
	/* clang-format off */
	json_t *item = json_pack("{s:b, s:o, s:o, s:o}",
		"fallen_back", detour_is_fallback(detour),
		"bytes", json_of_count(detour->figures.bytes),
		"layouts", json_of_count(detour->figures.layouts),
		"cannot_reach", name_of_server(task, detour->figures.unreachable));
	/* clang-format on */
	put_client(task, item, detour->client);
	if (client_get(task, detour->client, &client))
		json_object_set_new(item, "address",
				    json_string(address_format_ip(&client.address).text));
	return item;
}

static void find_detours(struct task *task, void *arg)
{
	struct control_call *call = arg;
	struct detours position = node_mds(call->control->node)->detours;
	struct detour detour;
	json_t *clients = json_array();
	uint64_t total = 0;
	while (detours_next(&position, env_now_ms(core_env(task->core)), &detour))
		if ((detour_is_fallback(&detour) || detour.figures.unreachable) &&
		    total++ < MAX_LISTED)
			json_array_append_new(clients, detour_to_json(task, &detour));
	json_object_set_new(call->reply, "troubled_clients", clients);
	json_object_set_new(call->reply, "troubled_clients_total", json_of_count(total));
}

static void find_slow_servers(struct task *task, void *arg)
{
	struct control_call *call = arg;
	const struct fleet *fleet = node_mds(call->control->node)->fleet;
	size_t count;
	const struct placement_server *members = fleet_members(fleet, &count);
	json_t *slow = json_array();
	for (size_t i = 0; i < count && json_array_size(slow) < MAX_LISTED; i++) {
		uint64_t ms = fleet_oldest_call_ms(fleet, members[i].id);
		if (ms >= SLOW_CALL_MS && members[i].up)
			json_array_append_new(slow, json_pack("{s:o, s:o}", "name",
							      name_of_server(task, members[i].id),
							      "oldest_call_ms", json_of_count(ms)));
	}
	json_object_set_new(call->reply, "slow_data_servers", slow);
}

pt_err get_diagnosis(struct control_call *call, struct error *error)
{
	const struct control *control = call->control;
	struct core *core = node_mds(control->node)->core;
	bool with_metrics;
	TRY(query_get_bool(call->query, "metrics", &with_metrics, error));
	/* clang-format off */
	call->reply = json_pack("{s:o, s:s, s:b, s:o, s:o}",
		"node", json_of_text(control->options->self.name),
		"version", PONTOON_VERSION,
		"serving", node_is_serving(control->node),
		"time_ms", json_of_time(env_wall_ns(core_env(core))),
		"disk", disk_to_json(control));
	/* clang-format on */
	core_peek(core, find_detours, call);
	core_peek(core, find_slow_servers, call);
	if (with_metrics) {
		struct buf text = { 0 };
		metrics_write(control, &text);
		json_object_set_new(call->reply, "metrics",
				    json_stringn((const char *)text.data, text.len));
		buf_free(&text);
	}
	return PT_OK;
}
