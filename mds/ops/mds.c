#include "mds/ops/mds.h"

#include "layouts/range.h"
#include "mds/blobs/pool.h"
#include "mds/blobs/stamp.h"
#include "mds/core/receipts.h"
#include "mds/ops/backup.h"
#include "mds/ops/blocked.h"
#include "mds/ops/damage.h"
#include "mds/ops/departure.h"
#include "mds/ops/devices.h"
#include "mds/ops/duplicate.h"
#include "mds/ops/enrol.h"
#include "mds/ops/exports.h"
#include "mds/ops/freeze.h"
#include "mds/ops/holder.h"
#include "mds/ops/idle.h"
#include "mds/ops/import.h"
#include "mds/ops/io.h"
#include "mds/ops/mend.h"
#include "mds/ops/recall.h"
#include "mds/ops/recount.h"
#include "mds/ops/replication_send.h"
#include "mds/ops/retire.h"
#include "mds/ops/scrub.h"
#include "mds/ops/settle.h"
#include "mds/ops/survey.h"
#include "mds/ops/timekeeper.h"
#include "mds/ops/unshare.h"
#include "mds/ops/upkeep.h"
#include "mds/ops/versions.h"

struct claim_queue {
	struct file_id file;
	TAILQ_HEAD(, claim) claims;
};

void mds_register_jobs(struct mds *mds)
{
	jobs_register(mds->core, JOB_RECALL, &recall_job, mds);
	jobs_register(mds->core, JOB_TEND_BLOB, &tend_blob_job, mds);
	jobs_register(mds->core, JOB_TEND_FILE, &tend_file_job, NULL);
	jobs_register(mds->core, JOB_FILL_POOL, &fill_pool_job, mds->fleet);
	jobs_register(mds->core, JOB_END_OWN_LAYOUT, &end_own_layout_job, mds);
	jobs_register(mds->core, JOB_PURGE_CLIENT, &purge_client_job, mds);
	jobs_register(mds->core, JOB_NOTIFY_LOCK, &notify_lock_job, mds);
	jobs_register(mds->core, JOB_FIND_WATCHERS, &find_watchers_job, mds);
	jobs_register(mds->core, JOB_NOTIFY_DEVICE, &notify_device_job, mds);
	jobs_register(mds->core, JOB_MEND_BLOB, &mend_blob_job, mds);
	jobs_register(mds->core, JOB_MOVE_BLOB, &move_blob_job, mds);
	jobs_register(mds->core, JOB_STAGE_BLOB, &stage_blob_job, mds);
	jobs_register(mds->core, JOB_TIER_BLOB, &tier_blob_job, mds);
	jobs_register(mds->core, JOB_WATCH_WRITER, &watch_writer_job, mds);
	jobs_register(mds->core, JOB_SURVEY, &survey_job, mds);
	jobs_register(mds->core, JOB_RECALL_SERVER, &recall_server_job, mds);
	jobs_register(mds->core, JOB_REMOVE_BLOB, &remove_blob_job, mds->fleet);
	jobs_register(mds->core, JOB_DISCARD_FILES, &discard_files_job, mds->fleet);
	jobs_register(mds->core, JOB_EXPIRE_RECEIPT, &expire_receipt_job, NULL);
	jobs_register(mds->core, JOB_SEEK_LOST, &seek_lost_job, NULL);
	jobs_register(mds->core, JOB_SCRUB, &scrub_job, mds);
	jobs_register(mds->core, JOB_IMPORT, &import_job, mds);
	jobs_register(mds->core, JOB_FORGET_SERVER, &forget_server_job, mds);
	jobs_register(mds->core, JOB_WRITE_OFF, &write_off_job, mds);
	jobs_register(mds->core, JOB_STAMP_SERVER, &stamp_server_job, mds->fleet);
	jobs_register(mds->core, JOB_UNSHARE, &unshare_job, mds);
	jobs_register(mds->core, JOB_KEEP_VERSION, &keep_version_job, mds);
	jobs_register(mds->core, JOB_RUN_SCHEDULE, &run_schedule_job, mds);
	jobs_register(mds->core, JOB_RELEASE_STATE, &release_state_job, NULL);
	jobs_register(mds->core, JOB_REAP_ORPHANS, &reap_orphans_job, NULL);
	jobs_register(mds->core, JOB_EMPTY_HOLDER, &empty_holder_job, mds);
	jobs_register(mds->core, JOB_PURGE_VERSIONS, &purge_versions_job, NULL);
	jobs_register(mds->core, JOB_EXPIRE_VERSIONS, &expire_versions_job, mds);
	jobs_register(mds->core, JOB_REPLICATE, &replicate_job, mds);
	jobs_register(mds->core, JOB_END_HOLD, &end_hold_job, mds);
	jobs_register(mds->core, JOB_FREE_HELD, &free_held_job, NULL);
	jobs_register(mds->core, JOB_RECLAIM, &reclaim_job, NULL);
	jobs_register(mds->core, JOB_ENFORCE_EXPORTS, &enforce_exports_job, NULL);
	jobs_register(mds->core, JOB_COUNT_USAGE, &count_usage_job, NULL);
	jobs_register(mds->core, JOB_FLATTEN, &flatten_job, NULL);
}

void request_start(struct mds *mds, struct request *request, const struct task_ops *ops)
{
	*request = (struct request){ .mds = mds };
	task_start(mds->core, &request->task, ops);
}

void request_release(struct request *request)
{
	calls_clear(&request->calls);
	request_unclaim(request);
	freeze_end(&request->freeze);
	duplication_end(&request->duplication);
	if (request->invited_server)
		fleet_dismiss(request->mds->fleet, request->invited_server);
	request->invited_server = 0;
	free(request->enrolment);
	request->enrolment = NULL;
}

static void leave_queue(struct request *request, struct claim *claim)
{
	struct claim_queue *queue = claim->queue;
	if (!queue)
		return;
	claim->queue = NULL;
	TAILQ_REMOVE(&queue->claims, claim, link);
	if (TAILQ_EMPTY(&queue->claims))
		free(map_remove(&request->mds->claims, MAP_KEY(queue->file)));
	else
		core_notify(request->mds->core, file_topic(queue->file));
}

static void join_queue(struct request *request, struct claim *claim, struct file_id file,
		       struct range range, bool shared)
{
	if (claim->queue && file_id_equal(claim->queue->file, file) &&
	    claim->start == range.start && claim->end == range.end && claim->shared == shared)
		return;
	leave_queue(request, claim);
	struct claim_queue *queue = map_get(&request->mds->claims, MAP_KEY(file));
	if (!queue) {
		queue = mem_alloc(sizeof(*queue));
		queue->file = file;
		TAILQ_INIT(&queue->claims);
		map_put(&request->mds->claims, MAP_KEY(file), queue);
	}
	*claim = (struct claim){ .queue = queue,
				 .request = request,
				 .start = range.start,
				 .end = range.end,
				 .shared = shared };
	TAILQ_INSERT_TAIL(&queue->claims, claim, link);
}

static bool is_queued(const struct claim *claim)
{
	const struct claim *earlier;
	if (!claim->queue)
		return false;
	TAILQ_FOREACH(earlier, &claim->queue->claims, link) {
		if (earlier == claim)
			break;
		if (!(claim->shared && earlier->shared) &&
		    ranges_overlap((struct range){ claim->start, claim->end },
				   (struct range){ earlier->start, earlier->end }))
			return true;
	}
	return false;
}

static pt_err await_turn(struct request *request, const struct claim *claim)
{
	return is_queued(claim) ? task_wait_for(&request->task, file_topic(claim->queue->file))
				: PT_OK;
}

pt_err request_claim(struct request *request, struct file_id file, uint64_t start, uint64_t end,
		     bool shared)
{
	join_queue(request, &request->claim, file, (struct range){ start, end }, shared);
	return await_turn(request, &request->claim);
}

pt_err request_claim_both(struct request *request, struct file_id file, struct file_id source)
{
	join_queue(request, &request->claim, file, RANGE_ALL, false);
	join_queue(request, &request->source_claim, source, RANGE_ALL, false);
	TRY(await_turn(request, &request->claim));
	return await_turn(request, &request->source_claim);
}

bool request_is_queued(const struct request *request)
{
	return is_queued(&request->claim) || is_queued(&request->source_claim);
}

void request_unclaim(struct request *request)
{
	leave_queue(request, &request->claim);
	leave_queue(request, &request->source_claim);
}

bool file_is_being_written(const struct mds *mds, struct file_id file)
{
	const struct claim_queue *queue = map_get(&mds->claims, MAP_KEY(file));
	for (const struct claim *claim = queue ? TAILQ_FIRST(&queue->claims) : NULL; claim;
	     claim = TAILQ_NEXT(claim, link))
		if (claim->request->writing.inode)
			return true;
	return false;
}

bool file_is_claimed(const struct mds *mds, struct file_id file)
{
	return map_get(&mds->claims, MAP_KEY(file)) != NULL;
}

struct call_tag blob_call_tag(const struct blob *blob, size_t copy, enum engine_op op)
{
	return (struct call_tag){ blob->id, blob->generation, op, blob->copies[copy].server };
}

const struct engine_result *request_call(struct request *request, const struct blob *blob,
					 size_t copy, struct engine_request *call)
{
	call->locator = blob->copies[copy].locator;
	return calls_get(&request->calls, request->mds->fleet, &request->task,
			 blob_call_tag(blob, copy, call->op), blob->copies[copy].server, call);
}

bool failure_may_pass(pt_err err)
{
	return err == PT_ERR_UNREACHABLE || err == PT_ERR_DISCONNECTED || err == PT_ERR_TIMEOUT ||
	       err == PT_ERR_BUSY || err == PT_ERR_ACCESS || err == PT_ERR_CONFLICT;
}
