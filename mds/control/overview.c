/* overview.c: /v1/overview, what the web page shows beside the status. Any node answers from its
 * own store, so the page works without a leader, and watching it commits nothing. */
#include "common/config.h"
#include "mds/control/call.h"
#include "mds/core/events.h"
#include "mds/fs/snapshot.h"
#include "mds/nfs/meters.h"
#include "mds/state/presence.h"

#define LEADER_CHANGES 8
#define ROWS_A_PAGE 50

struct overview {
	json_t *reply;
	const char *volume; /* Whose snapshots are wanted; or NULL for the first that has any. */
	uint64_t after_volume, after_snapshot;
};

static json_t *counters_to_json(struct node *node)
{
	const struct mds *mds = node_mds(node);
	const struct nfs_meters *meters = node_nfs_meters(node);
	struct replica_status raft;
	uint64_t requests = 0, request_us = 0;
	replica_status(core_replica(mds->core), &raft);
	for (size_t i = 0; i < METERED_OPERATIONS; i++) {
		requests += meters->requests[i].count;
		request_us += meters->requests[i].sum_us;
	}
	/* clang-format off */
	return json_pack("{s:o, s:o, s:o, s:o, s:o, s:o, s:o}",
		"clock_ms", json_of_count(env_now_ms(core_env(mds->core))),
		"requests", json_of_count(requests),
		"request_us", json_of_count(request_us),
		"commits", json_of_count(raft.commit_index),
		"direct_bytes", json_of_count(mds->reports.total.read.bytes +
					      mds->reports.total.write.bytes),
		"leader_bytes", json_of_count(mds->bytes_read + mds->bytes_written),
		"clients", json_of_count(presence_client_count(mds->presence)));
	/* clang-format on */
}

static json_t *leader_changes_to_json(struct task *task)
{
	json_t *list = json_array();
	struct event event;
	for (size_t back = 0;
	     back < LEADER_CHANGES && event_find_recent(task, EVENT_LEADER, back, &event); back++)
		json_array_append_new(list, json_pack("{s:o, s:o}", "time_ms",
						      json_of_count(event.time_ms), "text",
						      json_of_text(event.text)));
	return list;
}

/* Ids are too large for JavaScript's numbers. */
static json_t *page_of(json_t *items, bool has_more, uint64_t last_id)
{
	return json_pack("{s:o, s:o*}", "items", items, "next",
			 has_more ? json_sprintf("%llu", (unsigned long long)last_id) : NULL);
}

static json_t *snapshots_page(struct task *task, const struct volume *volume, uint64_t after)
{
	json_t *items = json_array();
	struct snapshot snapshot;
	bool found;
	while ((found = snapshot_next(task, volume->id, after, &snapshot)) &&
	       json_array_size(items) < ROWS_A_PAGE) {
		after = snapshot.id;
		/* clang-format off */
		json_array_append_new(items, json_pack("{s:o, s:o, s:b, s:b}",
			"name", json_of_text(snapshot.name),
			"time_ms", json_of_time(snapshot.created_ns),
			"held", snapshot.held,
			"scheduled", snapshot.schedule != 0));
		/* clang-format on */
	}
	json_t *page = page_of(items, found, after);
	json_object_set_new(page, "volume", json_of_text(volume->name));
	return page;
}

static json_t *volume_row(struct task *task, const struct volume *volume)
{
	/* clang-format off */
	return json_pack("{s:o, s:o, s:o, s:o?}",
		"name", json_of_text(volume->name),
		"copies", json_of_count(volume_copies(volume)),
		"snapshots", json_of_count(volume->snapshot_count),
		"origin", branch_depth(task->txn, volume->branch) ? json_of_text(volume->origin) : NULL);
	/* clang-format on */
}

static void read_store(struct task *task, void *arg)
{
	const struct overview *overview = arg;
	json_t *items = json_array();
	struct volume volume, shown;
	uint64_t after = overview->after_volume;
	bool found, has_shown = overview->volume &&
				volume_find(task, slice_of_text(overview->volume), &shown);
	while ((found = volume_next(task, after, &volume)) &&
	       json_array_size(items) < ROWS_A_PAGE) {
		after = volume.id;
		json_array_append_new(items, volume_row(task, &volume));
		if (!has_shown && volume.snapshot_count) {
			shown = volume;
			has_shown = true;
		}
	}
	json_object_set_new(overview->reply, "leader_changes", leader_changes_to_json(task));
	json_object_set_new(overview->reply, "volumes", page_of(items, found, after));
	if (has_shown)
		json_object_set_new(overview->reply, "snapshots",
				    snapshots_page(task, &shown, overview->after_snapshot));
}

static pt_err read_place(const json_t *query, const char *key, uint64_t *place, struct error *error)
{
	const char *text = json_string_value(json_object_get(query, key));
	if (text && (!parse_number(text, place) || *place > INT64_MAX))
		return error_set(error, PT_ERR_INVALID, "'%s' must be a page's `next`", key);
	return PT_OK;
}

pt_err get_overview(struct control_call *call, struct error *error)
{
	struct node *node = call->control->node;
	struct overview overview = { .volume = json_string_value(
					     json_object_get(call->query, "volume")) };
	TRY(read_place(call->query, "volumes_from", &overview.after_volume, error));
	TRY(read_place(call->query, "snapshots_from", &overview.after_snapshot, error));
	overview.reply = call->reply =
		json_pack("{s:o, s:[], s:{s:[]}, s:{s:[]}}", "counters", counters_to_json(node),
			  "leader_changes", "volumes", "items", "snapshots", "items");
	core_peek(node_mds(node)->core, read_store, &overview);
	return PT_OK;
}
