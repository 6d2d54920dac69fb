#include "mds/blobs/pool.h"

#include "mds/core/row.h"

#define BATCH_FILES 64
#define MAX_LOCAL_SERVERS 32 /* Of one client. */
/* A CREATE of unknown outcome gets this long to arrive before its name is removed. */
#define DISCARD_DELAY_MS 5000
#define MAX_PAUSE_MS 10000

struct pool {
	uint64_t ready;
	uint64_t first_ready; /* No file has a lower number, so a scan can skip the deleted ones. */
	uint64_t next_number;
	uint64_t creating; /* This many numbers below `next_number` may have been sent a CREATE. */
};

static struct pool pool_get(struct task *task, uint64_t server)
{
	struct pool pool = { 0 };
	struct reader row;
	if (row_get(task, KEY(TABLE_POOL, server), &row)) {
		pool.ready = read_varint(&row);
		pool.first_ready = read_varint(&row);
		pool.next_number = read_varint(&row);
		pool.creating = row_read_count(&row, BATCH_FILES);
		row_close(&row, "pool");
	}
	return pool;
}

static void pool_put(struct task *task, uint64_t server, const struct pool *pool)
{
	struct buf *row = row_begin(task);
	buf_put_varint(row, pool->ready);
	buf_put_varint(row, pool->first_ready);
	buf_put_varint(row, pool->next_number);
	buf_put_varint(row, pool->creating);
	row_put(task, KEY(TABLE_POOL, server));
}

static void start_filling(struct task *task, uint64_t server)
{
	job_add(task, JOB_FILL_POOL, (struct job_subject){ .first = server }, 0);
}

/* Each server has a number space of its own, even if two turn out to share a directory. */
static uint64_t first_number(uint64_t server)
{
	return (server & 0xffff) << POOL_NUMBER_BITS;
}

struct pool_numbers pool_numbers(struct task *task, uint64_t server)
{
	struct pool pool = pool_get(task, server);
	return (struct pool_numbers){ first_number(server), pool.next_number - pool.creating,
				      pool.next_number };
}

void pool_create(struct task *task, uint64_t server)
{
	uint64_t first = first_number(server);
	pool_put(task, server, &(struct pool){ .first_ready = first, .next_number = first });
	start_filling(task, server);
}

void pool_delete(struct task *task, uint64_t server)
{
	struct slice from = KEY(TABLE_POOL_FILE, server, pool_get(task, server).first_ready);
	struct cursor *cursor = txn_scan(task->txn, KEY(TABLE_POOL_FILE, server), from);
	for (struct slice key, value; cursor_next(cursor, &key, &value);)
		txn_delete(task->txn, key);
	cursor_close(cursor);
	txn_delete(task->txn, KEY(TABLE_POOL, server));
	core_notify(task->core, (struct topic){ .kind = TOPIC_POOLS });
}

void pool_renew(struct task *task, uint64_t server)
{
	struct pool pool = pool_get(task, server);
	struct slice from = KEY(TABLE_POOL_FILE, server, pool.first_ready);
	struct cursor *cursor = txn_scan(task->txn, KEY(TABLE_POOL_FILE, server), from);
	for (struct slice key, value; cursor_next(cursor, &key, &value);) {
		job_add(task, JOB_DISCARD_FILES,
			(struct job_subject){ server, key_part(key, 1), 1 }, 0);
		txn_delete(task->txn, key);
	}
	cursor_close(cursor);
	pool.ready = 0;
	pool_put(task, server, &pool);
	start_filling(task, server);
}

size_t pool_list_files(struct task *task, uint64_t server, uint64_t *numbers, size_t max)
{
	struct pool pool = pool_get(task, server);
	struct slice from = KEY(TABLE_POOL_FILE, server, pool.first_ready);
	struct cursor *cursor = txn_scan(task->txn, KEY(TABLE_POOL_FILE, server), from);
	size_t count = 0;
	for (struct slice key, value; count < max && cursor_next(cursor, &key, &value);)
		numbers[count++] = key_part(key, 1);
	cursor_close(cursor);
	for (uint64_t back = pool.creating; back && count < max; back--)
		numbers[count++] = pool.next_number - back;
	return pool.ready + pool.creating;
}

static bool pool_exists(struct task *task, uint64_t server)
{
	struct slice value;
	return txn_get(task->txn, KEY(TABLE_POOL, server), &value);
}

uint64_t pool_ready_files(struct task *task, uint64_t server)
{
	return pool_get(task, server).ready;
}

static void take(struct fleet *fleet, struct task *task, uint64_t server, struct copy *copy)
{
	struct pool pool = pool_get(task, server);
	struct slice key = KEY(TABLE_POOL_FILE, server, pool.first_ready), value;
	if (!txn_get(task->txn, key, &value))
		INVARIANT(row_first(task, KEY(TABLE_POOL_FILE, server), key, &key, &value));
	struct reader row = row_open(value);
	copy_decode(&row, copy);
	row_close(&row, "pool file");
	copy->server = server;
	txn_delete(task->txn, key);
	pool.first_ready = copy->number + 1;
	pool.ready--;
	pool_put(task, server, &pool);
	/* The job runs until the pool is full, so it is needed only on the way down past the mark.
	 */
	if (pool.ready == fleet_options(fleet)->pool_files * 3 / 4 || pool.ready == 0)
		start_filling(task, server);
}

static void take_name(struct task *task, uint64_t server, struct copy *copy)
{
	struct pool pool = pool_get(task, server);
	*copy = (struct copy){ .server = server,
			       .incarnation = core_cluster(task->core)->incarnation,
			       .number = pool.next_number++,
			       .state = COPY_STALE,
			       .cold = true };
	pool_put(task, server, &pool);
}

static bool is_ready(void *task, uint64_t server)
{
	return pool_ready_files(task, server) > 0;
}

struct placement pool_placement(const struct fleet *fleet, struct task *task,
				const struct blob *blob)
{
	struct placement placement = {
		.rotation = blob->file.inode + blob->offset / (blob->end - blob->offset),
		.is_ready = is_ready,
		.arg = task,
	};
	placement.servers = fleet_members(fleet, &placement.server_count);
	return placement;
}

struct copy *pool_add_copy(struct fleet *fleet, struct task *task, struct blob *blob,
			   uint64_t server)
{
	INVARIANT(blob->copy_count < BLOB_MAX_COPIES);
	struct copy *copy = &blob->copies[blob->copy_count++];
	*copy = (struct copy){ .state = COPY_OK, .purpose = COPY_KEPT };
	if (fleet_member(fleet, server)->cold)
		take_name(task, server, copy);
	else
		take(fleet, task, server, copy);
	return copy;
}

static bool has_room_for(const struct placement_server *server, uint64_t bytes)
{
	return placement_is_open(server) && placement_has_room(server, bytes);
}

pt_err pool_place(struct fleet *fleet, struct task *task, struct blob *blob,
		  const struct placement_goal *goal, const struct blob *source)
{
	struct placement placement = pool_placement(fleet, task, blob);
	const struct placement_server *chosen[BLOB_MAX_COPIES];
	size_t count = 0;
	for (size_t i = 0; source && i < blob_ok_copies(source) && count < goal->copies; i++) {
		const struct placement_server *server =
			fleet_member(fleet, source->copies[i].server);
		bool fits = placement_suits(goal, server) &&
			    has_room_for(server, blob_bytes(source)) && is_ready(task, server->id);
		for (size_t j = 0; fits && j < count; j++)
			fits = !placement_clashes(goal, server, chosen[j]);
		if (fits)
			chosen[count++] = server;
	}
	pt_err err = placement_fill(&placement, goal, chosen, &count);
	if (err == PT_WAIT)
		return task_wait_for(task, (struct topic){ .kind = TOPIC_POOLS });
	for (size_t i = 0; err == PT_OK && i < count; i++)
		pool_add_copy(fleet, task, blob, chosen[i]->id);
	return err;
}

bool pool_place_locally(struct fleet *fleet, struct task *task, struct blob *blob,
			const struct address *client)
{
	struct placement placement = pool_placement(fleet, task, blob);
	const struct placement_server *usable[MAX_LOCAL_SERVERS];
	size_t count = 0;
	for (size_t i = 0; i < placement.server_count && count < ARRAY_LEN(usable); i++) {
		const struct placement_server *server = &placement.servers[i];
		/* With its one copy there, a segment that ran out of room could not go on. */
		if (placement_is_local(server, client) &&
		    has_room_for(server, blob->end - blob->offset) && is_ready(task, server->id))
			usable[count++] = server;
	}
	if (count)
		pool_add_copy(fleet, task, blob, usable[placement.rotation % count]->id)->purpose =
			COPY_CACHED;
	return count > 0;
}

void calling_job_release(struct job *job)
{
	calls_clear(&CONTAINER_OF(job, struct calling_job, job)->calls);
}

/* A CREATE or REMOVE of the named file. */
static const struct engine_result *call_by_name(struct job *job, enum engine_op op,
						const struct copy *copy)
{
	struct engine_request request = { .op = op, .ids = copy->ids };
	copy_name(copy, request.name);
	return calls_get(&CONTAINER_OF(job, struct calling_job, job)->calls, job->context,
			 &job->task,
			 (struct call_tag){ .subject = copy->server, .index = copy->number },
			 copy->server, &request);
}

static struct copy pool_file(struct job *job, uint64_t number)
{
	return (struct copy){
		.server = job->subject.first,
		.incarnation = core_cluster(job->task.core)->incarnation,
		.number = number,
	};
}

struct fill_job {
	struct calling_job base;
	bool sent;
	struct engine_ids ids[BATCH_FILES];
};

static void discard(struct job *job, uint64_t first, uint64_t count)
{
	if (count)
		job_add(&job->task, JOB_DISCARD_FILES,
			(struct job_subject){ job->subject.first, first, count }, DISCARD_DELAY_MS);
}

static const struct engine_result *create_call(struct fill_job *fill, const struct pool *pool,
					       size_t index, struct copy *copy)
{
	*copy = pool_file(&fill->base.job, pool->next_number - pool->creating + index);
	copy->ids = fill->ids[index];
	return call_by_name(&fill->base.job, ENGINE_CREATE, copy);
}

static pt_err send_batch(struct fill_job *fill, struct pool *pool)
{
	struct job *job = &fill->base.job;
	uint64_t target = fleet_options(job->context)->pool_files;
	/* An earlier leader's batch: a CREATE is sent only once. */
	discard(job, pool->next_number - pool->creating, pool->creating);
	pool->creating = 0;
	if (pool->ready >= target)
		return PT_OK;
	if (!fleet_health(job->context, job->subject.first).up)
		return PT_ERR_UNREACHABLE;
	pool->creating = MIN(target - pool->ready, BATCH_FILES);
	pool->next_number += pool->creating;
	for (size_t i = 0; i < pool->creating; i++) {
		struct copy copy;
		fill->ids[i] = fleet_fresh_ids(job->context, &job->task);
		create_call(fill, pool, i, &copy);
	}
	fill->sent = true;
	return PT_WAIT;
}

static pt_err collect_batch(struct fill_job *fill, struct pool *pool)
{
	struct job *job = &fill->base.job;
	pt_err err = PT_OK;
	uint64_t doubtful = 0; /* The run of failed names just before this one. */
	for (size_t i = 0; i < pool->creating; i++) {
		struct copy copy;
		const struct engine_result *result = create_call(fill, pool, i, &copy);
		if (result->err != PT_OK)
			err = result->err;
		/* Never remove a file that something else made. */
		if (result->err != PT_OK && result->err != PT_ERR_UNREACHABLE &&
		    result->err != PT_ERR_EXISTS) {
			doubtful++;
			continue;
		}
		discard(job, copy.number - doubtful, doubtful);
		doubtful = 0;
		if (result->err != PT_OK)
			continue;
		copy.locator = result->locator;
		copy_encode(row_begin(&job->task), &copy);
		row_put(&job->task, KEY(TABLE_POOL_FILE, copy.server, copy.number));
		pool->ready++;
	}
	discard(job, pool->next_number - doubtful, doubtful);
	pool->creating = 0;
	fill->sent = false;
	calls_clear(&fill->base.calls);
	core_notify(job->task.core, (struct topic){ .kind = TOPIC_POOLS });
	return err;
}

static pt_err fill_pool(struct job *job)
{
	struct fill_job *fill = CONTAINER_OF(job, struct fill_job, base.job);
	if (!pool_exists(&job->task, job->subject.first) ||
	    server_is_cold(&job->task, job->subject.first))
		return PT_OK;
	if (fill->base.calls.outstanding)
		return PT_WAIT;
	struct pool pool = pool_get(&job->task, job->subject.first);
	pt_err err = fill->sent ? collect_batch(fill, &pool) : PT_OK;
	if (err == PT_OK)
		err = send_batch(fill, &pool);
	pool_put(&job->task, job->subject.first, &pool);
	return err;
}

/* Folds one removal into the outcome of several: waiting comes before failure. */
static void remove_file(struct job *job, const struct copy *copy, pt_err *outcome)
{
	const struct engine_result *result = call_by_name(job, ENGINE_REMOVE, copy);
	if (!result)
		*outcome = PT_WAIT;
	else if (*outcome == PT_OK)
		*outcome = result->err;
}

static pt_err discard_files(struct job *job)
{
	if (!pool_exists(&job->task, job->subject.first))
		return PT_OK;
	pt_err outcome = PT_OK;
	for (uint64_t i = 0; i < job->subject.third; i++) {
		struct copy copy = pool_file(job, job->subject.second + i);
		remove_file(job, &copy, &outcome);
	}
	return outcome;
}

/* A call of an upload that was cut short may yet arrive. So its name stays, and is removed again
 * until well after such calls have timed out. The subject's second number is the time so far. */
static bool watch_unfinished_uploads(struct job *job, struct blob *blob)
{
	size_t count = 0;
	if (job->subject.second >=
	    (FLEET_PART_TIMEOUTS + 1) * fleet_options(job->context)->call_timeout_ms)
		return false;
	for (size_t i = 0; i < blob->copy_count; i++)
		if (blob->copies[i].cold && !blob->copies[i].locator.len)
			blob->copies[count++] = blob->copies[i];
	if (!count)
		return false;
	blob->copy_count = count;
	blob->copies[0].state = COPY_OK;
	blob_put(&job->task, blob);
	job_add(&job->task, JOB_REMOVE_BLOB,
		(struct job_subject){ blob->id, job->subject.second + MAX_PAUSE_MS, 0 },
		MAX_PAUSE_MS);
	return true;
}

static pt_err remove_blob(struct job *job)
{
	struct blob blob;
	if (!blob_get(&job->task, job->subject.first, &blob) || blob.references)
		return PT_OK;
	pt_err outcome = PT_OK;
	for (size_t i = 0; i < blob.copy_count; i++)
		if (!blob.copies[i].foreign)
			remove_file(job, &blob.copies[i], &outcome);
	if (outcome == PT_OK && !watch_unfinished_uploads(job, &blob))
		blob_delete(&job->task, &blob);
	return outcome;
}

const struct job_class fill_pool_job = {
	.name = "fill pool",
	.size = sizeof(struct fill_job),
	.max_running = 256,
	.max_delay_ms = 1000,
	.step = fill_pool,
	.release = calling_job_release,
};

const struct job_class discard_files_job = {
	.name = "discard data files",
	.size = sizeof(struct calling_job),
	.max_running = 4,
	.max_delay_ms = MAX_PAUSE_MS,
	.step = discard_files,
	.release = calling_job_release,
};

const struct job_class remove_blob_job = {
	.name = "remove blob",
	.size = sizeof(struct calling_job),
	.max_running = 64,
	.max_delay_ms = MAX_PAUSE_MS,
	.step = remove_blob,
	.release = calling_job_release,
};
