/* bench_run.c: keeps the workers of one phase busy, and times them. */
#include <errno.h>
#include <inttypes.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "cli/bench_meta.h"
#include "common/env_uv.h"

#define SAMPLE_FILES 256

/* A timer with a finer grain than the loop's milliseconds. */
struct alarm {
	uv_poll_t poll;
	int fd;
};

struct bench_run {
	struct bench *bench;
	const struct bench_phase *phase;
	uint64_t limit, stride, operations, started_us, noted_us;
	size_t worker_count, busy_workers;
	struct buf latencies_us; /* Of uint32_t. */
	struct error error;

	/* With a rate, a worker whose file is not due yet waits at its number modulo the count. */
	uint64_t rate, first_not_due;
	struct bench_worker **waiting;
	struct alarm *alarm;
};

static uint64_t due_us(const struct bench_run *run, uint64_t file)
{
	return run->started_us + file * 1000000 / run->rate;
}

static bool must_stop(const struct bench_run *run)
{
	return run->error.code || run->bench->fs.interrupted;
}

void bench_go_on(struct bench_worker *worker)
{
	struct bench_run *run = worker->run;
	struct env *env = run->bench->fs.env;
	if (must_stop(run) || worker->owner->next >= run->limit) {
		if (--run->busy_workers == 0)
			env_uv_stop(env);
		return;
	}
	worker->file = worker->owner->next;
	worker->owner->next += run->stride;
	worker->started_us = run->rate ? due_us(run, worker->file) : env_now_us(env);
	if (run->rate && worker->file >= run->first_not_due) {
		INVARIANT(!run->waiting[worker->file % run->worker_count]);
		run->waiting[worker->file % run->worker_count] = worker;
	} else {
		run->phase->start(worker);
	}
}

void bench_note(struct bench_worker *worker, const struct client_result *result, bool correct,
		uint64_t operations)
{
	struct bench_run *run = worker->run;
	uint64_t now_us = env_now_us(run->bench->fs.env);
	uint32_t latency_us = (uint32_t)MIN(now_us - worker->started_us, UINT32_MAX);
	worker->started_us = run->noted_us = now_us;
	buf_put(&run->latencies_us, &latency_us, sizeof(latency_us));
	run->operations += operations;
	if (run->error.code)
		return;
	if (result->err)
		error_set(&run->error, result->err, "%s of %s failed: %s (NFS status %d)",
			  run->phase->name, worker->name, error_text(result->err),
			  (int)result->status);
	else if (!correct)
		error_set(&run->error, PT_ERR_PROTOCOL, "%s of %s gave a wrong result",
			  run->phase->name, worker->name);
}

static void start_those_due(struct bench_run *run)
{
	uint64_t now_us = env_now_us(run->bench->fs.env);
	while (run->first_not_due < run->limit &&
	       (must_stop(run) || due_us(run, run->first_not_due) <= now_us)) {
		struct bench_worker **place =
			&run->waiting[run->first_not_due++ % run->worker_count];
		struct bench_worker *worker = *place;
		*place = NULL;
		if (worker && must_stop(run))
			bench_go_on(worker);
		else if (worker)
			run->phase->start(worker);
	}
	struct itimerspec when = { 0 };
	if (run->first_not_due < run->limit) {
		uint64_t wait_us = due_us(run, run->first_not_due) - now_us;
		when.it_value.tv_sec = (time_t)(wait_us / 1000000);
		when.it_value.tv_nsec = (long)(wait_us % 1000000 * 1000);
	}
	/* Setting it also makes it unreadable again. */
	if (timerfd_settime(run->alarm->fd, 0, &when, NULL) != 0)
		fatal("cannot set a timer: %s", strerror(errno));
}

static void on_alarm(uv_poll_t *poll, int status UNUSED, int events UNUSED)
{
	start_those_due(poll->data);
}

static void start_alarm(struct bench_run *run)
{
	struct alarm *alarm = run->alarm = mem_zalloc(sizeof(*alarm));
	alarm->fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
	if (alarm->fd < 0 || uv_poll_init(env_uv_loop(run->bench->fs.env), &alarm->poll, alarm->fd))
		fatal("cannot make a timer: %s", strerror(errno));
	alarm->poll.data = run;
	uv_poll_start(&alarm->poll, UV_READABLE, on_alarm);
	start_those_due(run);
}

static void free_alarm(uv_handle_t *poll)
{
	struct alarm *alarm = CONTAINER_OF((uv_poll_t *)poll, struct alarm, poll);
	close(alarm->fd);
	free(alarm);
}

static int compare_numbers(const void *a, const void *b)
{
	uint32_t left = *(const uint32_t *)a, right = *(const uint32_t *)b;
	return (left > right) - (left < right);
}

static void summarize(struct bench_run *run, struct bench_outcome *outcome)
{
	uint32_t *latencies = (void *)run->latencies_us.data;
	size_t count = run->latencies_us.len / sizeof(*latencies);
	*outcome = (struct bench_outcome){ .operations = run->operations,
					   .elapsed_us = MAX(run->noted_us - run->started_us, 1) };
	if (count == 0)
		return;
	qsort(latencies, count, sizeof(*latencies), compare_numbers);
	outcome->p50_us = latencies[count / 2];
	outcome->p99_us = latencies[count * 99 / 100];
	outcome->max_us = latencies[count - 1];
}

static void set_pace(struct bench_run *run, uint64_t rate)
{
	const struct bench *bench = run->bench;
	run->limit = bench->files;
	run->stride = bench->client_count;
	run->worker_count = bench->client_count * bench->slots;
	switch (run->phase->pace) {
	case BENCH_ALL_SLOTS:
		run->rate = rate;
		break;
	case BENCH_ONE_AT_A_TIME:
		run->worker_count = 1;
		run->limit = MIN(bench->files, BENCH_MAX_SERIAL_OPERATIONS * bench->client_count);
		break;
	case BENCH_EACH_DIRECTORY:
		run->limit = bench->dir_count;
		run->worker_count = MIN(bench->client_count, bench->dir_count);
		break;
	case BENCH_SAMPLE:
		run->stride *= MAX(bench->files / SAMPLE_FILES, 1);
		break;
	}
}

pt_err bench_run(struct bench *bench, const struct bench_phase *phase, uint64_t rate,
		 struct bench_outcome *outcome, struct error *error)
{
	INVARIANT(bench->client_count > 0);
	struct bench_run run = { .bench = bench, .phase = phase };
	set_pace(&run, rate);
	for (size_t i = 0; i < bench->client_count; i++)
		bench->clients[i].next = i;
	struct bench_worker *workers = mem_zalloc(run.worker_count * sizeof(*workers));
	run.waiting = mem_zalloc(run.worker_count * sizeof(struct bench_worker *));
	run.started_us = run.noted_us = env_now_us(bench->fs.env);
	run.busy_workers = run.worker_count;
	for (size_t i = 0; i < run.worker_count; i++) {
		workers[i] =
			(struct bench_worker){ bench, &run,
					       .owner = &bench->clients[i % bench->client_count] };
		bench_go_on(&workers[i]);
	}
	if (run.rate)
		start_alarm(&run);
	while (run.busy_workers)
		env_uv_run(bench->fs.env);
	summarize(&run, outcome);
	if (run.alarm)
		uv_close((uv_handle_t *)&run.alarm->poll, free_alarm);
	free(run.waiting);
	free(workers);
	buf_free(&run.latencies_us);
	if (run.error.code)
		return error_set(error, run.error.code, "%s", run.error.message);
	if (bench->fs.interrupted)
		return error_set(error, PT_ERR_IO, "interrupted");
	if (phase->pace == BENCH_EACH_DIRECTORY && run.operations != bench->files)
		return error_set(error, PT_ERR_PROTOCOL,
				 "readdir gave %" PRIu64 " of %" PRIu64 " files", run.operations,
				 bench->files);
	return PT_OK;
}
