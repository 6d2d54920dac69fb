#include "mds/ops/tiering.h"

/* Bounds the memory of uploads, and lets many small ones run at once. */
#define MAX_TIERING_BYTES (32 * MIB)

static pt_err await_share(struct tiering *tiering, struct job *job, const struct blob *blob,
			  uint64_t store, bool is_awaited)
{
	struct mds *mds = job->context;
	uint64_t bytes = MIN(blob_bytes(blob), fleet_part_bytes(mds->fleet, store));
	if (tiering->share_bytes)
		return PT_OK;
	if (mds->tiering_bytes + bytes > MAX_TIERING_BYTES && !is_awaited)
		return task_wait_for(&job->task, (struct topic){ .kind = TOPIC_TIERING });
	tiering->share_bytes = bytes;
	mds->tiering_bytes += bytes;
	return PT_OK;
}

void tiering_give_back(struct tiering *tiering, struct mds *mds)
{
	if (tiering->share_bytes)
		core_notify(mds->core, (struct topic){ .kind = TOPIC_TIERING });
	mds->tiering_bytes -= tiering->share_bytes;
	tiering->share_bytes = 0;
}

pt_err tiering_verify(struct tiering *tiering, struct calling_job *job, const struct blob *blob,
		      const struct copy *copy, bool is_awaited)
{
	const struct mds *mds = job->job.context;
	if (tiering->verified_server == copy->server)
		return PT_OK;
	TRY(await_share(tiering, &job->job, blob, copy->server, is_awaited));
	TRY(object_verify(&tiering->verification, NULL, &job->calls, mds->fleet, &job->job.task,
			  blob, copy));
	tiering->verified_server = copy->server;
	tiering->verification = (struct verification){ 0 };
	return PT_OK;
}

pt_err tiering_upload(struct tiering *tiering, struct calling_job *job, struct transfer *transfer,
		      const struct blob *blob, const struct copy *source, struct copy target,
		      bool is_awaited)
{
	const struct mds *mds = job->job.context;
	tiering->verified_server = 0;
	TRY(await_share(tiering, &job->job, blob, target.server, is_awaited));
	TRY(upload_step(&tiering->upload, transfer, &job->calls, mds->fleet, &job->job.task, blob,
			source, &target));
	target.locator = tiering->upload.locator;
	return tiering_verify(tiering, job, blob, &target, is_awaited);
}
