#include "mds/ops/survey.h"

#include "mds/core/row.h"
#include "mds/ops/mend.h"
#include "mds/ops/recall.h"
#include "mds/ops/steward.h"

#define BLOBS_PER_STEP 128
#define PAUSE_MS 2 /* Between steps, so that clients keep most of the loop. */

/* Rows beside the results. */
#define WISH_KEY KEY(TABLE_SURVEY)
#define RECUR_KEY KEY(TABLE_SURVEY, UINT64_MAX)
#define UNFINISHED_KEY(server) KEY(TABLE_SURVEY, UINT64_MAX, server)

void survey_start(struct task *task, uint64_t server)
{
	job_add(task, JOB_SURVEY, (struct job_subject){ .first = server }, 0);
}

void survey_afresh(struct task *task, bool recur)
{
	row_put_number(task, WISH_KEY, counter_next(task, COUNTER_SERIAL));
	if (recur)
		row_put_number(task, RECUR_KEY, 1);
	survey_start(task, 0);
}

bool surveys_recur(struct task *task)
{
	return row_get_number(task, RECUR_KEY) != 0;
}

bool survey_result_get(struct task *task, uint64_t server, struct survey_result *result)
{
	struct reader row;
	*result = (struct survey_result){ 0 };
	if (!row_get(task, KEY(TABLE_SURVEY, server), &row))
		return false;
	result->unmet = read_varint(&row);
	result->waiting = read_varint(&row);
	result->example = read_varint(&row);
	row_close(&row, "survey");
	return true;
}

void survey_note_unfinished(struct task *task, uint64_t server)
{
	if (!row_get_number(task, UNFINISHED_KEY(server)))
		row_put_number(task, UNFINISHED_KEY(server), 1);
}

bool survey_is_owed(struct task *task, uint64_t server)
{
	struct survey_result result;
	return row_get_number(task, UNFINISHED_KEY(server)) ||
	       survey_result_get(task, server, &result);
}

void survey_forget(struct task *task, uint64_t server)
{
	txn_delete(task->txn, KEY(TABLE_SURVEY, server));
	txn_delete(task->txn, UNFINISHED_KEY(server));
}

static void result_put(struct task *task, uint64_t server, const struct survey_result *result)
{
	struct survey_result old;
	survey_result_get(task, server, &old);
	if (memcmp(&old, result, sizeof(old)) == 0)
		return;
	struct buf *row = row_begin(task);
	buf_put_varint(row, result->unmet);
	buf_put_varint(row, result->waiting);
	buf_put_varint(row, result->example);
	if (result->example)
		row_put(task, KEY(TABLE_SURVEY, server));
	else
		txn_delete(task->txn, KEY(TABLE_SURVEY, server));
}

struct survey {
	struct job job;
	bool begun;
	uint64_t wish;
	uint64_t next_blob;
	uint64_t bytes_to_evict, bytes_to_shed;
	struct survey_result result;
};

/* Blobs come oldest first, and a copy leaves only one that meets its objective. Returns whether one
 * does leave; `assessment` is then the next step. */
static bool give_up_copy(struct survey *survey, struct blob *blob, struct assessment *assessment)
{
	struct copy *copy = blob_copy_on(blob, survey->job.subject.first);
	if (!copy || blob->flags || !blob_bytes(blob))
		return false;
	uint64_t *left =
		copy->purpose == COPY_CACHED ? &survey->bytes_to_evict : &survey->bytes_to_shed;
	if (!*left)
		return false;
	copy->purpose = COPY_LEAVING;
	blob_assess_for(survey->job.context, &survey->job.task, blob, assessment);
	if (assessment->plan.action != PLAN_ADD && assessment->plan.action != PLAN_DROP)
		return false;
	*left -= MIN(*left, blob_bytes(blob));
	blob_put(&survey->job.task, blob);
	return true;
}

/* Writers are not stopped for a copy that only awaits comparing, since it gets their writes. Nor
 * for one that was deferred, unless a drain waits for it. */
static bool is_worth_stopping_writers(const struct mds *mds, struct task *task, struct blob blob,
				      struct assessment assessment)
{
	bool draining = false;
	for (size_t i = 0, count = blob_current_copies(&blob); i < count; i++) {
		draining |= fleet_member(mds->fleet, blob.copies[i].server)->draining;
		blob.copies[i].state = COPY_OK;
	}
	blob_assess_for(mds, task, &blob, &assessment);
	return plan_acts(&assessment.plan) && (draining || !blob.deferred);
}

static void look_at(struct survey *survey, struct blob *blob)
{
	struct task *task = &survey->job.task;
	struct mds *mds = survey->job.context;
	struct assessment assessment;
	const struct plan *plan = &assessment.plan;
	blob_assess(mds, task, blob, &assessment);
	steward_note_aging(mds, task, &assessment.objective);
	if (blob->wanted_copies != assessment.goal.copies) {
		blob->wanted_copies = assessment.goal.copies;
		blob_put(task, blob);
	}
	if (plan->action == PLAN_MET && !give_up_copy(survey, blob, &assessment))
		return;
	if (!plan_acts(plan)) {
		survey->result.unmet += plan->action == PLAN_UNMET;
		survey->result.waiting += plan->action == PLAN_WAIT;
		if (plan->action == PLAN_UNMET || !survey->result.example)
			survey->result.example = blob->id;
		if (!blob_has_heir_only(mds, blob))
			return;
	}
	if (!(blob->flags & BLOB_UNSETTLED) ||
	    is_worth_stopping_writers(mds, task, *blob, assessment))
		blob_insist(task, blob, &assessment);
}

static bool next_blob(struct task *task, uint64_t server, uint64_t from, struct blob *blob)
{
	struct slice key, value;
	bool found = server ? row_first(task, KEY(TABLE_SERVER_BLOB, server),
					KEY(TABLE_SERVER_BLOB, server, from), &key, &value)
			    : row_first(task, KEY(TABLE_BLOB), KEY(TABLE_BLOB, from), &key, &value);
	if (found)
		blob_load(task, key_part(key, server ? 1 : 0), blob);
	return found;
}

static pt_err run_survey(struct job *job)
{
	struct survey *survey = CONTAINER_OF(job, struct survey, job);
	struct task *task = &job->task;
	struct mds *mds = job->context;
	uint64_t server = job->subject.first, wish = row_get_number(task, WISH_KEY);
	struct server row;
	struct blob blob;
	if (server && !server_get(task, server, &row))
		return PT_OK;
	if (!survey->begun && server) {
		const struct placement_server *member = fleet_member(mds->fleet, server);
		survey->bytes_to_evict = steward_bytes_to_evict(member);
		survey->bytes_to_shed = steward_bytes_to_shed(mds, task, member);
	}
	if (!survey->begun) {
		survey->wish = wish;
		txn_delete(task->txn, UNFINISHED_KEY(server));
	}
	survey->begun = true;
	for (size_t done = 0; next_blob(task, server, survey->next_blob, &blob); done++) {
		if (done == BLOBS_PER_STEP)
			return task_sleep(task, PAUSE_MS);
		if (blob.references && !(blob.flags & BLOB_FILLING))
			look_at(survey, &blob);
		survey->next_blob = blob.id + 1;
	}
	result_put(task, server, &survey->result);
	if (server || wish == survey->wish)
		return PT_OK;
	survey->begun = false;
	survey->next_blob = 0;
	survey->result = (struct survey_result){ 0 };
	return task_yield(task);
}

struct server_recall {
	struct job job;
	struct file_id file;
	uint64_t offset;
};

static bool can_do_without(const struct mds *mds, const struct blob *blob, uint64_t server)
{
	bool names_it = false, has_other = false;
	for (size_t i = 0; i < blob_current_copies(blob); i++) {
		const struct placement_server *member =
			fleet_member(mds->fleet, blob->copies[i].server);
		bool away = !member->up || member->resting;
		names_it |= member->id == server && away;
		has_other |= !away;
	}
	return names_it && has_other;
}

/* One job, for no server, serves all the blobs of a second. */
void survey_note_source_left(struct task *task, struct blob *blob)
{
	blob->seen_serial = counter_next(task, COUNTER_SERIAL);
	job_add(task, JOB_RECALL_SERVER, (struct job_subject){ 0 },
		1000 - task_wall_ms(task) % 1000);
}

static void recall_from_before_drop(struct task *task, struct file_id file, const struct blob *blob)
{
	struct range range = { blob->offset, blob->end };
	struct state_cursor cursor = states_scan(task, file, STATE_LAYOUT, ANY_CLIENT);
	struct state layout;
	bool found = false;
	while (!found && states_next(&cursor, &layout))
		found = layout.id < blob->seen_serial && ranges_overlap(layout.readable, range);
	states_close(&cursor);
	if (found)
		layouts_recall_readers(task, file, range, true);
}

static pt_err recall_server(struct job *job)
{
	struct server_recall *recall = CONTAINER_OF(job, struct server_recall, job);
	struct task *task = &job->task;
	const struct mds *mds = job->context;
	uint64_t server = job->subject.first;
	for (size_t done = 0; done < BLOBS_PER_STEP && !task_is_heavy(task); done++) {
		struct slice key, value;
		struct inode inode;
		struct blob blob;
		if (!row_first(task, KEY(TABLE_FILE_USE),
			       KEY(TABLE_FILE_USE, recall->file.volume, recall->file.inode), &key,
			       &value))
			return PT_OK;
		struct file_id file = { key_part(key, 0), key_part(key, 1) };
		uint64_t offset = file_id_equal(file, recall->file) ? recall->offset : 0;
		bool found = file_use_get(task, file).layouts && inode_find(task, file, &inode) &&
			     segment_next(task, &inode, offset, &blob);
		if (found && !server && blob.has_dropped && !file_id_equal(file, blob.file))
			recall_from_before_drop(task, file, &blob);
		if (found && can_do_without(mds, &blob, server))
			layouts_recall(task, file, (struct range){ blob.offset, blob.end },
				       !fleet_health(mds->fleet, server).up);
		recall->file = (struct file_id){ file.volume, file.inode + !found };
		recall->offset = found ? blob.end : 0;
	}
	return task_yield(task);
}

const struct job_class survey_job = {
	.name = "survey blobs",
	.size = sizeof(struct survey),
	.max_running = 8,
	.max_delay_ms = 1000,
	.step = run_survey,
};

const struct job_class recall_server_job = {
	.name = "recall a server's layouts",
	.size = sizeof(struct server_recall),
	.max_running = 4,
	.max_delay_ms = 1000,
	.step = recall_server,
};
