/* replication.c: /v1/volumes/V/replication for administrators, and /v1/replicas/V for sources. */
#include "mds/control/audit.h"
#include "mds/control/listing.h"
#include "mds/ops/admin.h"
#include "mds/ops/replication_receive.h"
#include "mds/ops/replication_roles.h"

#define PEER_FIELDS "endpoints", "token", "ca", "volume"

static const char *state_of(const struct replication *replication)
{
	const struct sending *sending = &replication->sending;
	if (replication->role == REPLICATION_PROMOTED)
		return "stopped";
	if (replication->role == REPLICATION_REPLICA)
		return replication->arrival.stamp ? "receiving" : "idle";
	if (sending->paused)
		return "paused";
	if (sending->failures)
		return sending->refused ? "refused" : "retrying";
	return replication->offered.stamp ? "sending" : "idle";
}

static json_t *peer_to_json(const struct side *side)
{
	struct peer peer;
	if (!peer_get(side->task, side->volume.id, &peer))
		return NULL;
	json_t *endpoints = json_array();
	for (size_t i = 0; i < peer.endpoint_count; i++)
		json_array_append_new(endpoints, json_of_text(peer.endpoints[i]));
	return json_pack("{s:o, s:o}", "volume", json_of_text(peer.volume), "endpoints", endpoints);
}

static json_t *totals_to_json(const struct round_totals *totals)
{
	return json_pack("{s:o, s:o}", "bytes", json_of_count(totals->bytes), "segments",
			 json_of_count(totals->segments));
}

static json_t *side_to_json(const struct side *side)
{
	static const char *const roles[] = { [REPLICATION_SOURCE] = "source",
					     [REPLICATION_REPLICA] = "replica",
					     [REPLICATION_PROMOTED] = "promoted" };
	const struct replication *replication = &side->replication;
	const struct sending *sending = &replication->sending;
	uint64_t now_ms = task_wall_ms(side->task);
	struct snapshot common = { 0 };
	bool has_common = replication->common.stamp &&
			  snapshot_get(side->task, replication->common.snapshot, &common);
	/* clang-format off */
	json_t *json = json_pack("{s:o, s:s, s:s, s:o, s:o, s:o?, s:o, s:o?, s:o?, s:b, s:o?, s:o?}",
		"name", json_of_text(side->volume.name),
		"role", roles[replication->role],
		"state", state_of(replication),
		"every_ms", json_of_count(replication->every_ms),
		"keep", json_of_count(replication->keep),
		"snapshot", has_common ? json_of_text(common.name) : NULL,
		"serial", json_of_count(common.id & ~SNAPSHOT_ID_BIT),
		"time_ms", has_common ? json_of_time(replication->common.taken_ns) : NULL,
		"lag_ms", has_common ? json_of_count(replication_lag_ms(replication, now_ms)) : NULL,
		"late", replication_is_late(replication, now_ms),
		"problem", sending->problem[0] ? json_of_text(sending->problem) : NULL,
		"to", peer_to_json(side));
	if (replication->role == REPLICATION_SOURCE)
		json_object_update_new(json, json_pack("{s:o, s:o, s:o, s:o}",
			"this_round", totals_to_json(&sending->so_far),
			"messages", json_of_count(sending->messages),
			"last_round", totals_to_json(&sending->last),
			"last_round_ms", json_of_count(sending->last_duration_ms)));
	/* clang-format on */
	return json;
}

static pt_err reply(struct control_call *call, const struct side *side)
{
	call->reply = side_to_json(side);
	return PT_OK;
}

pt_err list_replications(struct control_call *call, struct error *error)
{
	struct side side = { .task = &call->request.task };
	uint64_t after;
	TRY(page_begin(call, &after, 1, error));
	for (; replication_next(side.task, after, &side.replication); after = side.volume.id) {
		if (page_is_full(call)) {
			page_set_next(call, &after, 1);
			break;
		}
		INVARIANT(volume_get(side.task, side.replication.volume, &side.volume));
		if (token_has_volume(&call->caller, slice_of_text(side.volume.name)))
			page_add(call, side_to_json(&side));
	}
	return PT_OK;
}

pt_err get_replication(struct control_call *call, struct error *error)
{
	struct side side;
	TRY(admin_replication_find(&call->request.task, call->name, &side, error));
	return reply(call, &side);
}

static pt_err read_peer(const struct control_call *call, struct peer *peer, struct error *error)
{
	const json_t *endpoints = json_object_get(call->body, "endpoints");
	peer->endpoint_count = json_array_size(endpoints);
	if (peer->endpoint_count < 1 || peer->endpoint_count > PEER_MAX_ENDPOINTS)
		return error_set(error, PT_ERR_INVALID,
				 "'endpoints' must be a list of 1 to %d URLs", PEER_MAX_ENDPOINTS);
	for (size_t i = 0; i < peer->endpoint_count; i++) {
		const char *url = json_string_value(json_array_get(endpoints, i));
		if (!url || !text_format(peer->endpoints[i], PEER_URL_SIZE, "%s", url))
			peer->endpoints[i][0] = '\0';
		TRY(endpoint_check(peer->endpoints[i], error));
	}
	TRY(field_get_text(call->body, "token", peer->token, sizeof(peer->token), error));
	for (const char *at = peer->token; at == peer->token || *at; at++)
		if (*at < ' ' || *at > '~')
			return error_set(error, PT_ERR_INVALID,
					 "'token' must be one of the other site's tokens");
	if (json_object_get(call->body, "ca"))
		TRY(field_get_text(call->body, "ca", peer->authority, sizeof(peer->authority),
				   error));
	if (!json_object_get(call->body, "volume"))
		return PT_OK;
	TRY(field_get_text(call->body, "volume", peer->volume, sizeof(peer->volume), error));
	return admin_check_name("volume", peer->volume, sizeof(peer->volume), error);
}

static pt_err read_positive(const json_t *body, const char *key, uint64_t *number,
			    struct error *error)
{
	bool present;
	TRY(field_get_number(body, key, INT64_MAX, &present, number, error));
	return present && !*number ? error_set(error, PT_ERR_INVALID, "'%s' cannot be 0", key)
				   : PT_OK;
}

static void release_pairing(void *pairing)
{
	errand_free(((struct pairing *)pairing)->errand);
	free(pairing);
}

static pt_err read_pairing(struct control_call *call, bool needs_peer, const char *const *fields,
			   struct error *error)
{
	static const char *const peer_fields[] = { PEER_FIELDS };
	if (call->work)
		return PT_OK;
	struct pairing *pairing = call->work = mem_zalloc(sizeof(*pairing));
	call->release_work = release_pairing;
	TRY(fields_check(call->body, fields, error));
	TRY(read_positive(call->body, "every_ms", &pairing->every_ms, error));
	TRY(read_positive(call->body, "keep", &pairing->keep, error));
	TRY(field_get_bool(call->body, "discard", &pairing->discards, error));
	pairing->has_peer = needs_peer;
	for (size_t i = 0; i < ARRAY_LEN(peer_fields); i++)
		pairing->has_peer |= json_object_get(call->body, peer_fields[i]) != NULL;
	return pairing->has_peer ? read_peer(call, &pairing->peer, error) : PT_OK;
}

pt_err add_replication(struct control_call *call, struct error *error)
{
	struct side side;
	TRY(read_pairing(call, true, (const char *[]){ PEER_FIELDS, "every_ms", "keep", NULL },
			 error));
	TRY(admin_replication_add(&call->request, call->name, call->work, &side, error));
	return reply(call, &side);
}

pt_err reverse_replication(struct control_call *call, struct error *error)
{
	struct side side;
	TRY(read_pairing(call, false,
			 (const char *[]){ PEER_FIELDS, "every_ms", "keep", "discard", NULL },
			 error));
	TRY(admin_replication_reverse(&call->request, call->name, call->work, &side, error));
	return reply(call, &side);
}

pt_err resume_replication(struct control_call *call, struct error *error)
{
	struct side side;
	TRY(read_pairing(call, false, (const char *[]){ "discard", NULL }, error));
	TRY(admin_replication_resume(&call->request, call->name, call->work, &side, error));
	return reply(call, &side);
}

static pt_err act(struct control_call *call,
		  pt_err (*change)(struct request *, const char *, struct side *, struct error *),
		  struct error *error)
{
	struct side side;
	TRY(fields_check(call->body, (const char *[]){ NULL }, error));
	TRY(change(&call->request, call->name, &side, error));
	return reply(call, &side);
}

pt_err pause_replication(struct control_call *call, struct error *error)
{
	return act(call, admin_replication_pause, error);
}

pt_err promote_replica(struct control_call *call, struct error *error)
{
	return act(call, admin_replication_promote, error);
}

pt_err remove_replication(struct control_call *call, struct error *error)
{
	return act(call, admin_replication_remove, error);
}

pt_err hurry_replication(struct control_call *call, struct error *error)
{
	TRY(act(call, admin_replication_hurry, error));
	json_object_set_new(call->reply, "awaited_serial",
			    json_of_count(counter_next(&call->request.task, COUNTER_SERIAL)));
	return PT_OK;
}

pt_err receive_replica(struct control_call *call, struct error *error)
{
	if (call->origin.is_exposed)
		return error_set(error, PT_ERR_INVALID,
				 "replication over a network takes TLS: use https://");
	if (!call->work) {
		call->work = mem_zalloc(sizeof(struct reception));
		call->release_work = free;
		TRY(message_decode(buf_slice(&call->payload),
				   &((struct reception *)call->work)->message, error));
	}
	struct reception *reception = call->work;
	TRY(replica_receive(&call->request, call->name, reception, error));
	if (reception->has_changed_role) {
		char target[sizeof(COURIER_PATH) + VOLUME_NAME_SIZE];
		text_format(target, sizeof(target), COURIER_PATH "%s", call->name);
		audit_describe(call, "POST", target);
	}
	call->content_type = "application/octet-stream";
	standing_encode(&call->text, &reception->standing);
	return PT_OK;
}
