#include "mds/core/jobs.h"

#include <inttypes.h>

#include "common/log.h"
#include "mds/core/internal.h"
#include "mds/core/row.h"

#define FIRST_RETRY_MS ((uint64_t)50)
#define ROWS_PER_SCAN 512
#define NEVER UINT64_MAX

struct job_queue {
	const struct job_class *class;
	void *context;
	struct map running;   /* By subject. */
	uint64_t next_due_ms; /* When a row that no pass has started may be due. */
	bool in_pass;
	struct key resume; /* Where the pass goes on, so that it skips what it has deleted. */
};

struct jobs {
	struct task scheduler;
	struct job_queue queues[JOB_KIND_COUNT];
};

#define JOB_KEY(kind, due_ms, subject)                                                             \
	KEY(TABLE_JOB, kind, due_ms, (subject).first, (subject).second, (subject).third)

static struct job_queue *queue_of(const struct task *task, enum job_kind kind)
{
	return &task->core->jobs->queues[kind];
}

static void note_due(struct task *task, enum job_kind kind, uint64_t due_ms)
{
	struct job_queue *queue = queue_of(task, kind);
	if (due_ms >= queue->next_due_ms)
		return;
	queue->next_due_ms = due_ms;
	task_wake(&task->core->jobs->scheduler);
}

static void uncount(struct job *job)
{
	if (job->counted)
		map_remove(&queue_of(&job->task, job->kind)->running, MAP_KEY(job->subject));
	job->counted = false;
}

static void retry_later(struct job *job, pt_err cause)
{
	const struct job_class *class = queue_of(&job->task, job->kind)->class;
	uint64_t failures = job->failures + 1;
	uint64_t pause_ms = MIN(FIRST_RETRY_MS << MIN(job->failures, 20), class->max_delay_ms);
	if (failures >= 4 && (failures & (failures - 1)) == 0)
		log_warn("job '%s' on %" PRIu64 " has failed %" PRIu64
			 " times (%s) and will go on trying",
			 class->name, job->subject.first, failures, error_text(cause));
	uint64_t due_ms = task_wall_ms(&job->task) + pause_ms;
	row_put_number(&job->task, JOB_KEY(job->kind, due_ms, job->subject), failures);
	note_due(&job->task, job->kind, due_ms);
}

static pt_err job_step(struct task *task)
{
	struct job *job = CONTAINER_OF(task, struct job, task);
	struct job_queue *queue = queue_of(task, job->kind);
	struct slice key = JOB_KEY(job->kind, job->due_ms, job->subject), value;
	/* The operation that added the row may have been undone. */
	if (txn_get(task->txn, key, &value)) {
		job->failures = row_number(value);
		pt_err err = queue->class->step(job);
		if (err == PT_WAIT)
			return PT_WAIT;
		txn_delete(task->txn, key);
		if (err != PT_OK)
			retry_later(job, err);
	}
	uncount(job);
	if (job->has_twin)
		note_due(task, job->kind, 0);
	if (queue->in_pass || queue->next_due_ms <= task_wall_ms(task))
		task_wake(&task->core->jobs->scheduler);
	return PT_OK;
}

static void job_finish(struct task *task, UNUSED bool confirmed)
{
	struct job *job = CONTAINER_OF(task, struct job, task);
	const struct job_class *class = queue_of(task, job->kind)->class;
	uncount(job);
	if (class->release)
		class->release(job);
	free(job);
}

/* Returns false if the kind has no room. */
static bool start(struct task *task, enum job_kind kind, struct job_subject subject,
		  uint64_t due_ms)
{
	static const struct task_ops ops = { job_step, job_finish };
	struct job_queue *queue = queue_of(task, kind);
	struct job *job = map_get(&queue->running, MAP_KEY(subject));
	if (job) {
		job->has_twin |= job->due_ms != due_ms;
		return true;
	}
	if (map_count(&queue->running) >= queue->class->max_running)
		return false;
	job = mem_zalloc(queue->class->size);
	job->context = queue->context;
	job->subject = subject;
	job->started_ms = env_now_ms(task->core->env);
	job->kind = kind;
	job->due_ms = due_ms;
	job->counted = true;
	map_put(&queue->running, MAP_KEY(subject), job);
	task_start(task->core, &job->task, &ops);
	return true;
}

void job_add(struct task *task, enum job_kind kind, struct job_subject subject, uint64_t delay_ms)
{
	INVARIANT(delay_ms <= queue_of(task, kind)->class->max_delay_ms);
	uint64_t due_ms = delay_ms ? task_wall_ms(task) + delay_ms : 0;
	row_put_number(task, JOB_KEY(kind, due_ms, subject), 0);
	if (delay_ms || !start(task, kind, subject, 0))
		note_due(task, kind, due_ms);
	struct job *running = map_get(&queue_of(task, kind)->running, MAP_KEY(subject));
	if (running && !delay_ms)
		task_wake(&running->task);
}

void job_add_again(struct task *task, enum job_kind kind, struct job_subject subject,
		   uint64_t failures)
{
	job_add(task, kind, subject, 0);
	row_put_number(task, JOB_KEY(kind, 0, subject), failures);
}

void job_add_ranked(struct task *task, enum job_kind kind, struct job_subject subject, uint8_t rank)
{
	struct job_queue *queue = queue_of(task, kind);
	struct slice key = JOB_KEY(kind, rank, subject);
	row_put_number(task, key, 0);
	note_due(task, kind, rank);
	if (queue->in_pass && slice_compare(key, key_slice(&queue->resume)) < 0) {
		queue->resume.len = 0;
		key_append(&queue->resume, key);
	}
}

/* A time beyond the longest delay was set by a clock that ran ahead. */
static bool is_due(const struct task *task, enum job_kind kind, uint64_t due_ms)
{
	uint64_t longest_ms = queue_of(task, kind)->class->max_delay_ms;
	return due_ms != NEVER &&
	       (due_ms <= task_wall_ms(task) || due_ms > task_wall_ms(task) + longest_ms);
}

/* Starts due jobs until the kind is full, or the pass reaches the end of them. */
static void continue_pass(struct task *task, enum job_kind kind)
{
	struct job_queue *queue = queue_of(task, kind);
	struct key from = queue->resume;
	struct cursor *cursor = txn_scan(task->txn, KEY(TABLE_JOB, kind), key_slice(&from));
	struct slice key, value;
	queue->in_pass = false;
	for (size_t rows = 0; cursor_next(cursor, &key, &value); rows++) {
		uint64_t due_ms = key_part(key, 1);
		struct job_subject subject = { key_part(key, 2), key_part(key, 3),
					       key_part(key, 4) };
		if (!is_due(task, kind, due_ms)) {
			queue->next_due_ms = MIN(queue->next_due_ms, due_ms);
			break;
		}
		if (rows == ROWS_PER_SCAN)
			task_yield(task);
		if (rows == ROWS_PER_SCAN || !start(task, kind, subject, due_ms)) {
			queue->in_pass = true;
			queue->resume.len = 0;
			key_append(&queue->resume, key);
			break;
		}
	}
	cursor_close(cursor);
}

static pt_err schedule(struct task *task)
{
	uint64_t next_ms = NEVER;
	for (enum job_kind kind = 0; kind < JOB_KIND_COUNT; kind++) {
		struct job_queue *queue = queue_of(task, kind);
		if (!queue->in_pass && is_due(task, kind, queue->next_due_ms)) {
			queue->in_pass = true;
			queue->resume.len = 0;
			queue->next_due_ms = NEVER;
		}
		if (queue->in_pass && map_count(&queue->running) < queue->class->max_running)
			continue_pass(task, kind);
		if (!queue->in_pass)
			next_ms = MIN(next_ms, queue->next_due_ms);
	}
	if (next_ms == NEVER)
		return PT_WAIT;
	return task_sleep(
		task, next_ms > task_wall_ms(task) ? MIN(next_ms - task_wall_ms(task), 10000) : 1);
}

static void scheduler_finish(UNUSED struct task *task, UNUSED bool confirmed)
{
}

void jobs_resume(struct jobs *jobs)
{
	static const struct task_ops ops = { schedule, scheduler_finish };
	for (size_t kind = 0; kind < JOB_KIND_COUNT; kind++) {
		INVARIANT(jobs->queues[kind].class);
		jobs->queues[kind].next_due_ms = 0;
		jobs->queues[kind].in_pass = false;
	}
	task_start(jobs->scheduler.core, &jobs->scheduler, &ops);
}

struct jobs *jobs_new(struct core *core)
{
	struct jobs *jobs = mem_zalloc(sizeof(*jobs));
	jobs->scheduler.core = core;
	return jobs;
}

void jobs_register(struct core *core, enum job_kind kind, const struct job_class *class,
		   void *context)
{
	core->jobs->queues[kind].class = class;
	core->jobs->queues[kind].context = context;
}

size_t jobs_count(struct task *task, enum job_kind kind, size_t limit)
{
	struct cursor *cursor = txn_scan(task->txn, KEY(TABLE_JOB, kind), KEY(TABLE_JOB, kind));
	struct slice key, value;
	size_t count = 0;
	while (count < limit && cursor_next(cursor, &key, &value))
		count++;
	cursor_close(cursor);
	return count;
}

bool job_find(struct task *task, struct job_row *row, bool beyond)
{
	struct key from = { .len = 0 };
	struct slice key, value;
	key_append(&from, JOB_KEY(row->kind, row->due_ms, row->subject));
	if (beyond)
		key_append(&from, slice_of("", 1));
	if (!row_first(task, KEY(TABLE_JOB), key_slice(&from), &key, &value) ||
	    key_part(key, 0) >= JOB_KIND_COUNT)
		return false;
	row->kind = key_part(key, 0);
	row->due_ms = key_part(key, 1);
	row->subject = (struct job_subject){ key_part(key, 2), key_part(key, 3), key_part(key, 4) };
	const struct job_queue *queue = queue_of(task, row->kind);
	const struct job *running = map_get(&queue->running, MAP_KEY(row->subject));
	row->name = queue->class->name;
	row->failures = row_number(value);
	row->running = running && running->due_ms == row->due_ms;
	return true;
}
