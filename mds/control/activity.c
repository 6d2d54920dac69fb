/* activity.c: /v1/ops, /v1/jobs and /v1/events: what waits, what is to be done, what happened. */
#include <inttypes.h>

#include "common/config.h"
#include "mds/control/listing.h"
#include "mds/core/events.h"
#include "mds/core/jobs.h"
#include "mds/fs/path.h"
#include "mds/nfs/waiting.h"

static void put_server(struct task *task, json_t *object, uint64_t id)
{
	struct server server;
	if (server_get(task, id, &server))
		json_object_set_new(object, "data_server", json_of_text(server.name));
}

static json_t *op_to_json(struct task *reader, const struct compound *c, uint64_t age_ms)
{
	struct waiting waiting = compound_waiting(reader, c);
	json_t *item = json_pack("{s:s, s:s, s:o, s:s}", "operation", waiting.operation, "address",
				 address_format_ip(&c->peer).text, "age_ms", json_of_count(age_ms),
				 "waits_for", waiting.cause);
	if (c->session.id.client)
		put_client(reader, item, c->session.id.client);
	if (waiting.file.volume)
		json_object_set_new(item, "path", json_of_path(reader, waiting.file));
	if (waiting.server)
		put_server(reader, item, waiting.server);
	if (waiting.holder) {
		json_t *holder = json_object();
		put_client(reader, holder, waiting.holder);
		json_object_set_new(item, "recalled_from", holder);
	}
	return item;
}

struct op_search {
	struct control_call *call;
	uint64_t older_ms, total;
};

static void find_ops(struct task *reader, void *arg)
{
	struct op_search *search = arg;
	uint64_t now_ms = env_now_ms(core_env(reader->core));
	for (const struct compound *c = compound_next(reader->core, NULL);
	     c && now_ms - c->started_ms >= search->older_ms; c = compound_next(reader->core, c)) {
		search->total++;
		if (!page_is_full(search->call))
			page_add(search->call, op_to_json(reader, c, now_ms - c->started_ms));
	}
}

/* It runs as no task, since it must answer while commits do not. */
pt_err list_ops(struct control_call *call, struct error *error)
{
	struct op_search search = { .call = call };
	const char *older = json_string_value(json_object_get(call->query, "older_ms"));
	if (older && !parse_number(older, &search.older_ms))
		return error_set(error, PT_ERR_INVALID, "'older_ms' must be a whole number");
	call->reply = json_pack("{s:[]}", "items");
	core_peek(node_mds(call->control->node)->core, find_ops, &search);
	json_object_set_new(call->reply, "total", json_of_count(search.total));
	return PT_OK;
}

static json_t *describe_file(struct task *task, struct file_id file, const char *what, uint64_t id)
{
	char path[PATH_MAX], text[PATH_MAX + 64];
	path_of_file(task, file, path);
	text_format(text, sizeof(text), "%s, %s %" PRIu64, path, what, id);
	return json_of_text(text);
}

static json_t *describe_subject(struct task *task, const struct job_row *job)
{
	struct job_subject subject = job->subject;
	struct file_id file = { subject.first, subject.second };
	struct server server;
	struct volume volume;
	struct blob blob;
	switch (job->kind) {
	case JOB_RECALL:
		return describe_file(task, file, "client", subject.third);
	case JOB_UNSHARE:
		return describe_file(task, file, "offset", subject.third);
	case JOB_KEEP_VERSION:
	case JOB_TEND_FILE:
	case JOB_END_OWN_LAYOUT:
		return json_of_path(task, file);
	case JOB_TEND_BLOB:
	case JOB_SEEK_LOST:
	case JOB_MEND_BLOB:
	case JOB_MOVE_BLOB:
	case JOB_STAGE_BLOB:
	case JOB_TIER_BLOB:
	case JOB_WATCH_WRITER:
	case JOB_REMOVE_BLOB:
		if (blob_get(task, subject.first, &blob))
			return describe_file(task, blob.file, "offset", blob.offset);
		break;
	case JOB_FILL_POOL:
	case JOB_DISCARD_FILES:
	case JOB_STAMP_SERVER:
	case JOB_WRITE_OFF:
	case JOB_FORGET_SERVER:
	case JOB_SCRUB:
	case JOB_SURVEY:
	case JOB_RECALL_SERVER:
		if (!subject.first)
			return json_string("all data");
		if (server_get(task, subject.first, &server))
			return json_of_text(server.name);
		break;
	case JOB_RUN_SCHEDULE:
	case JOB_RELEASE_STATE:
	case JOB_REAP_ORPHANS:
	case JOB_EMPTY_HOLDER:
	case JOB_PURGE_VERSIONS:
	case JOB_EXPIRE_VERSIONS:
		if (volume_get(task, subject.first, &volume))
			return json_sprintf("/%s", volume.name);
		break;
	case JOB_PURGE_CLIENT:
	case JOB_NOTIFY_DEVICE:
		return json_sprintf("client %" PRIu64, subject.first);
	case JOB_NOTIFY_LOCK:
		return json_sprintf("client %" PRIu64 ", inode %" PRIu64, subject.first,
				    subject.second);
	default:
		break;
	}
	return json_sprintf("%" PRIu64, subject.first);
}

static json_t *job_to_json(struct task *task, const struct job_row *job)
{
	uint64_t now_ms = (uint64_t)MAX(task->now_ns, 0) / 1000000;
	/* clang-format off */
	return json_pack("{s:s, s:o, s:o, s:b, s:o}",
		"name", job->name,
		"subject", describe_subject(task, job),
		"failures", json_of_count(job->failures),
		"running", job->running,
		"next_attempt_ms", json_of_count(job->due_ms - MIN(job->due_ms, now_ms)));
	/* clang-format on */
}

pt_err list_jobs(struct control_call *call, struct error *error)
{
	struct task *task = &call->request.task;
	uint64_t place[5];
	TRY(page_begin(call, place, ARRAY_LEN(place), error));
	struct job_row job = { .kind = MIN(place[0], JOB_KIND_COUNT),
			       .due_ms = place[1],
			       .subject = { place[2], place[3], place[4] } };
	for (bool found = job_find(task, &job, false); found; found = job_find(task, &job, true)) {
		/* Every change through the API leaves one of these for an hour. */
		if (job.kind == JOB_EXPIRE_RECEIPT) {
			job = (struct job_row){ .kind = JOB_EXPIRE_RECEIPT, .due_ms = UINT64_MAX };
			continue;
		}
		if (page_is_full(call)) {
			const uint64_t next[] = { job.kind, job.due_ms, job.subject.first,
						  job.subject.second, job.subject.third };
			page_set_next(call, next, ARRAY_LEN(next));
			break;
		}
		page_add(call, job_to_json(task, &job));
	}
	return PT_OK;
}

pt_err list_events(struct control_call *call, struct error *error)
{
	struct event event;
	uint64_t from;
	TRY(page_begin(call, &from, 1, error));
	for (; event_find(&call->request.task, from, &event); from = event.id + 1) {
		if (page_is_full(call)) {
			page_set_next(call, &event.id, 1);
			break;
		}
		page_add(call, json_pack("{s:o, s:o, s:s, s:o}", "id", json_of_count(event.id),
					 "time_ms", json_of_count(event.time_ms), "kind",
					 event.kind, "text", json_of_text(event.text)));
	}
	return PT_OK;
}
