#include "mds/blobs/stamp.h"

#include <inttypes.h>

#include "common/log.h"
#include "mds/blobs/pool.h"

#define MAX_REMEMBERED 16

void stamp_name(uint64_t incarnation, char name[ENGINE_NAME_SIZE])
{
	text_format(name, ENGINE_NAME_SIZE, "%016" PRIx64 "-superseded", incarnation);
}

struct stamp_job {
	struct calling_job base;
	uint64_t cookie;
	size_t stamped_count;
	uint64_t stamped[MAX_REMEMBERED];
};

static const struct engine_result *call(struct stamp_job *stamp, uint64_t incarnation,
					const struct engine_request *request)
{
	struct job *job = &stamp->base.job;
	return calls_get(&stamp->base.calls, job->context, &job->task,
			 (struct call_tag){ .subject = incarnation, .op = request->op },
			 job->subject.first, request);
}

static pt_err put_stamp(struct stamp_job *stamp, uint64_t incarnation)
{
	for (size_t i = 0; i < stamp->stamped_count; i++)
		if (stamp->stamped[i] == incarnation)
			return PT_OK;
	uint32_t nobody = fleet_options(stamp->base.job.context)->first_id;
	struct engine_request request = { .op = ENGINE_CREATE, .ids = { nobody, nobody } };
	stamp_name(incarnation, request.name);
	const struct engine_result *result = call(stamp, incarnation, &request);
	if (!result)
		return PT_WAIT;
	if (result->err != PT_OK && result->err != PT_ERR_EXISTS)
		return result->err;
	if (stamp->stamped_count < MAX_REMEMBERED)
		stamp->stamped[stamp->stamped_count++] = incarnation;
	return PT_OK;
}

/* A backup does not know of the incarnations after it, but their files' names tell. */
static pt_err stamp_all_others(struct stamp_job *stamp)
{
	uint64_t own = core_cluster(stamp->base.job.task.core)->incarnation;
	do {
		const struct engine_result *page = call(
			stamp, 0,
			&(struct engine_request){ .op = ENGINE_LIST, .offset = stamp->cookie });
		TRY(page ? page->err : PT_WAIT);
		for (size_t at = 0; at < page->data.len;) {
			const char *name = (const char *)page->data.data + at;
			struct copy copy;
			at += strlen(name) + 1;
			if (copy_parse_name(name, &copy) && copy.incarnation != own)
				TRY(put_stamp(stamp, copy.incarnation));
		}
		stamp->cookie = page->next_cookie;
		calls_clear(&stamp->base.calls);
	} while (stamp->cookie);
	return PT_OK;
}

static pt_err stamp_server(struct job *job)
{
	struct stamp_job *stamp = CONTAINER_OF(job, struct stamp_job, base.job);
	struct server server;
	if (!server_get(&job->task, job->subject.first, &server) || server.source)
		return PT_OK;
	TRY(put_stamp(stamp, job->subject.second));
	if (job->subject.third)
		TRY(stamp_all_others(stamp));
	log_info("data server %s is stamped against the cluster from before the recovery",
		 server.name);
	return PT_OK;
}

const struct job_class stamp_server_job = {
	.name = "stamp data server",
	.size = sizeof(struct stamp_job),
	.max_running = 256,
	.max_delay_ms = 1000,
	.step = stamp_server,
	.release = calling_job_release,
};
