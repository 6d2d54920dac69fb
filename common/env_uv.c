/* The loop, its clocks and its timers. */
#include <errno.h>
#include <sys/random.h>
#include <sys/resource.h>

#include "common/env_uv_private.h"

#define MAX_DELAY_MS (UINT64_MAX / 4000) /* Keeps a deadline in microseconds from wrapping. */
/* A close takes tens of microseconds, and thousands at once would hold up heartbeats. */
#define FAILURES_PER_TURN 64

struct timer {
	struct env_timer base;
	uv_timer_t handle;
	struct deferred soon;
	uint64_t deadline_us;
	env_callback *fire;
	void *arg;
};

void deferred_add(struct deferred_queue *queue, struct deferred *deferred)
{
	if (deferred->queue)
		return;
	deferred->queue = queue;
	TAILQ_INSERT_TAIL(queue, deferred, link);
}

void deferred_cancel(struct deferred *deferred)
{
	if (deferred->queue)
		TAILQ_REMOVE(deferred->queue, deferred, link);
	deferred->queue = NULL;
}

/* What is added meanwhile waits for the next turn, so that input is never starved. */
static void run_deferred(struct real_env *env, struct deferred_queue *queue)
{
	deferred_add(queue, &env->end_of_batch);
	for (struct deferred *next; (next = TAILQ_FIRST(queue)) != &env->end_of_batch;) {
		deferred_cancel(next);
		next->run(next);
	}
	deferred_cancel(&env->end_of_batch);
}

void env_uv_free_data(uv_handle_t *handle)
{
	free(handle->data);
}

static uint64_t now_us(struct env *env UNUSED)
{
	struct timespec now;
	clock_gettime(CLOCK_BOOTTIME, &now);
	return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

static int64_t wall_ns(struct env *env UNUSED)
{
	struct timespec now;
	clock_gettime(CLOCK_REALTIME, &now);
	return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static void fill_random(struct env *env UNUSED, void *out, size_t len)
{
	for (size_t done = 0; done < len;) {
		ssize_t got = getrandom((uint8_t *)out + done, len - done, 0);
		if (got < 0 && errno != EINTR)
			fatal("cannot get random bytes: %s", strerror(errno));
		done += (size_t)MAX(got, 0);
	}
}

static void on_zero_delay(struct deferred *deferred)
{
	struct timer *timer = CONTAINER_OF(deferred, struct timer, soon);
	timer->fire(timer->arg);
}

static void on_timer(uv_timer_t *handle)
{
	struct timer *timer = handle->data;
	uint64_t now = now_us(timer->base.env);
	/* libuv counts from a cached time in whole milliseconds, so it can be early. */
	if (now < timer->deadline_us)
		uv_timer_start(handle, on_timer, (timer->deadline_us - now + 999) / 1000, 0);
	else
		timer->fire(timer->arg);
}

static struct env_timer *timer_new(struct env *env, env_callback *fire, void *arg)
{
	struct timer *timer = mem_alloc(sizeof(*timer));
	*timer = (struct timer){
		.base.env = env, .soon.run = on_zero_delay, .fire = fire, .arg = arg
	};
	uv_timer_init(env_uv_loop(env), &timer->handle);
	timer->handle.data = timer;
	return &timer->base;
}

static void timer_stop(struct env_timer *base)
{
	struct timer *timer = CONTAINER_OF(base, struct timer, base);
	deferred_cancel(&timer->soon);
	uv_timer_stop(&timer->handle);
}

static void timer_start(struct env_timer *base, uint64_t delay_ms)
{
	struct timer *timer = CONTAINER_OF(base, struct timer, base);
	if (delay_ms == 0) {
		uv_timer_stop(&timer->handle);
		deferred_add(&real_env_of(base->env)->zero_timers, &timer->soon);
		return;
	}
	deferred_cancel(&timer->soon);
	delay_ms = MIN(delay_ms, MAX_DELAY_MS);
	timer->deadline_us = now_us(base->env) + delay_ms * 1000;
	uv_timer_start(&timer->handle, on_timer, delay_ms, 0);
}

static bool timer_is_started(const struct env_timer *base)
{
	const struct timer *timer = CONTAINER_OF(base, struct timer, base);
	return timer->soon.queue || uv_is_active((const uv_handle_t *)&timer->handle);
}

static void timer_free(struct env_timer *base)
{
	timer_stop(base);
	uv_close((uv_handle_t *)&CONTAINER_OF(base, struct timer, base)->handle, env_uv_free_data);
}

static const struct env_clock_ops clock_ops = {
	.now_us = now_us,
	.wall_ns = wall_ns,
	.random = fill_random,
	.timer_new = timer_new,
	.timer_start = timer_start,
	.timer_stop = timer_stop,
	.timer_is_started = timer_is_started,
	.timer_free = timer_free,
};

static void on_idle(uv_idle_t *handle UNUSED)
{
	/* An active idle handle is what keeps libuv from sleeping. */
}

static void on_before_input(uv_prepare_t *handle)
{
	struct real_env *env = CONTAINER_OF(handle, struct real_env, before_input);
	run_deferred(env, &env->sends);
	if (TAILQ_EMPTY(&env->sends) && TAILQ_EMPTY(&env->failures) &&
	    TAILQ_EMPTY(&env->zero_timers))
		uv_idle_stop(&env->stay_awake);
	else
		uv_idle_start(&env->stay_awake, on_idle);
}

static void on_after_input(uv_check_t *handle)
{
	struct real_env *env = CONTAINER_OF(handle, struct real_env, after_input);
	struct deferred *failure;
	for (int i = 0; i < FAILURES_PER_TURN && (failure = TAILQ_FIRST(&env->failures)); i++) {
		deferred_cancel(failure);
		failure->run(failure);
	}
	run_deferred(env, &env->zero_timers);
}

static void raise_open_file_limit(void)
{
	struct rlimit limit;
	if (getrlimit(RLIMIT_NOFILE, &limit) != 0)
		return;
	limit.rlim_cur = limit.rlim_max;
	(void)setrlimit(RLIMIT_NOFILE, &limit);
}

struct env *env_uv_new(void)
{
	(void)signal(SIGPIPE, SIG_IGN);
	raise_open_file_limit();

	struct real_env *env = mem_zalloc(sizeof(*env));
	env->base =
		(struct env){ &clock_ops, &env_uv_net_ops, &env_uv_worker_ops, &env_uv_disk_ops };
	int status = uv_loop_init(&env->loop);
	if (status != 0)
		fatal("cannot make an event loop: %s", uv_strerror(status));
	TAILQ_INIT(&env->sends);
	TAILQ_INIT(&env->failures);
	TAILQ_INIT(&env->zero_timers);
	uv_idle_init(&env->loop, &env->stay_awake);
	uv_prepare_init(&env->loop, &env->before_input);
	uv_prepare_start(&env->before_input, on_before_input);
	uv_check_init(&env->loop, &env->after_input);
	uv_check_start(&env->after_input, on_after_input);
	for (size_t i = 0; i < ARRAY_LEN(env->signals); i++) {
		uv_signal_init(&env->loop, &env->signals[i]);
		env->signals[i].data = env;
	}
	return &env->base;
}

void env_uv_free(struct env *base)
{
	if (!base)
		return;
	struct real_env *env = real_env_of(base);
	uv_close((uv_handle_t *)&env->stay_awake, NULL);
	uv_close((uv_handle_t *)&env->before_input, NULL);
	uv_close((uv_handle_t *)&env->after_input, NULL);
	for (size_t i = 0; i < ARRAY_LEN(env->signals); i++)
		uv_close((uv_handle_t *)&env->signals[i], NULL);
	/* A pending stop uses up one turn, and a close callback may close further handles. */
	for (int turn = 0; turn < 8 && uv_loop_alive(&env->loop); turn++)
		uv_run(&env->loop, UV_RUN_NOWAIT);
	bool everything_was_closed = uv_loop_close(&env->loop) == 0;
	INVARIANT(everything_was_closed);
	free(env);
}

void env_uv_run(struct env *env)
{
	uv_run(env_uv_loop(env), UV_RUN_DEFAULT);
}

void env_uv_stop(struct env *env)
{
	uv_stop(env_uv_loop(env));
}

static void on_signal(uv_signal_t *handle, int number UNUSED)
{
	struct real_env *env = handle->data;
	env->terminate(env->terminate_arg);
}

void env_uv_on_terminate(struct env *base, env_callback *handle, void *arg)
{
	struct real_env *env = real_env_of(base);
	env->terminate = handle;
	env->terminate_arg = arg;
	uv_signal_start(&env->signals[0], on_signal, SIGTERM);
	uv_signal_start(&env->signals[1], on_signal, SIGINT);
}

uv_loop_t *env_uv_loop(struct env *env)
{
	INVARIANT(env->clock == &clock_ops);
	return &real_env_of(env)->loop;
}
