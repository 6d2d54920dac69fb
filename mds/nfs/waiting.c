#include "mds/nfs/waiting.h"

#define MAX_LAYOUTS_SEARCHED 64
#define MAX_BLOBS_SEARCHED 8

/* The one that waits; or, of a COMPOUND that has run, the last that could change anything. */
static const char *shown_operation(const struct compound *c)
{
	if (c->count == 0)
		return "COMPOUND";
	size_t shown = MIN(c->next, c->count - 1);
	for (size_t i = 0; !c->resumed && i < c->next; i++)
		if (c->operations[i].flags & OP_LOGGED)
			shown = i;
	const char *name = operation_name(c->operations[shown].number);
	return name ? name : "COMPOUND";
}

static uint64_t recalled_holder(struct task *reader, struct file_id file)
{
	struct state_cursor cursor = states_scan(reader, file, STATE_LAYOUT, ANY_CLIENT);
	struct state layout;
	uint64_t holder = 0;
	for (size_t n = 0; !holder && n < MAX_LAYOUTS_SEARCHED && states_next(&cursor, &layout);
	     n++)
		holder = layout.recalled ? layout.client : 0;
	states_close(&cursor);
	return holder;
}

/* A job makes these calls, and the request only waits for the job. */
static uint64_t upkeep_server(struct task *reader, const struct fleet *fleet, struct file_id file)
{
	uint64_t ids[MAX_BLOBS_SEARCHED], server = 0;
	size_t count = blobs_list_active(reader, file, BLOB_ACTIVE, ids, ARRAY_LEN(ids));
	for (size_t i = 0; i < count; i++) {
		struct blob blob;
		if (!blob_get(reader, ids[i], &blob) || !(blob.flags & ~BLOB_UNSETTLED))
			continue;
		for (size_t copy = 0; copy < blob_current_copies(&blob); copy++) {
			uint64_t id = blob.copies[copy].server;
			if (!fleet_health(fleet, id).up)
				return id;
			if (!server ||
			    fleet_oldest_call_ms(fleet, id) > fleet_oldest_call_ms(fleet, server))
				server = id;
		}
	}
	return server;
}

static void explain_file_wait(struct task *reader, const struct request *request,
			      struct waiting *waiting)
{
	if (request_is_queued(request)) {
		waiting->cause = "earlier-request";
	} else if (file_use_get(reader, waiting->file).recalled) {
		waiting->cause = "recall";
		waiting->holder = recalled_holder(reader, waiting->file);
	} else {
		waiting->server = upkeep_server(reader, request->mds->fleet, waiting->file);
		waiting->cause = waiting->server ? "data-server" : "upkeep";
	}
}

struct waiting compound_waiting(struct task *reader, const struct compound *c)
{
	const struct request *request = &c->request;
	struct topic topic = task_topic(c->task);
	struct waiting waiting = { .operation = shown_operation(c), .cause = "upkeep" };
	if (topic.kind == TOPIC_FILE)
		waiting.file = (struct file_id){ topic.first, topic.second };
	else if (c->current.set)
		waiting.file = c->current.file;

	if (c->task->state != TASK_WAITING) {
		waiting.cause = "commit";
	} else if (request->calls.outstanding) {
		waiting.cause = "data-server";
		waiting.server = calls_laggard(&request->calls);
	} else if (topic.kind == TOPIC_SLOT) {
		waiting.cause = "earlier-request";
	} else if (topic.kind == TOPIC_FREEZE) {
		waiting.cause = "snapshot";
	} else if (topic.kind == TOPIC_POOLS) {
		waiting.cause = "pool";
	} else if (topic.kind == TOPIC_FILE) {
		explain_file_wait(reader, request, &waiting);
	} else if (c->failed_server) {
		waiting.cause = "data-server";
		waiting.server = c->failed_server;
	}
	return waiting;
}
