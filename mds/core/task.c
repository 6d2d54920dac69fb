#include "mds/core/internal.h"

/* Then the loop reads its sockets again, so that heartbeats are not held up. */
#define MAX_TURN_US 2000
#define LANE_TURN_US 500
#define LANE_TURN_STEPS 64
/* Everybody's commit waits for the writes before it, so a lane may not pile up more. */
#define LANE_MAX_HELD 512

struct listeners {
	struct topic topic;
	struct task_list tasks;
};

static void stop_listening(struct task *task)
{
	struct listeners *listeners = task->listening;
	if (!listeners)
		return;
	task->listening = NULL;
	TAILQ_REMOVE(&listeners->tasks, task, in_topic);
	if (TAILQ_EMPTY(&listeners->tasks))
		free(map_remove(&task->core->topics, MAP_KEY(listeners->topic)));
}

static void enqueue(struct task *task)
{
	TAILQ_INSERT_TAIL(&task->core->ready, task, in_queue);
	core_schedule(task->core);
}

static struct task *lane_pop(struct lane *lane)
{
	struct task *task = TAILQ_FIRST(&lane->ready);
	TAILQ_REMOVE(&lane->ready, task, in_queue);
	return task;
}

/* A lane's first task stands in the queue for all of them. */
static void seek_place(struct lane *lane)
{
	if (lane->has_place || lane->held >= LANE_MAX_HELD || TAILQ_EMPTY(&lane->ready))
		return;
	lane->has_place = true;
	enqueue(lane_pop(lane));
}

static void make_ready(struct task *task)
{
	task->state = TASK_READY;
	if (!task->lane) {
		enqueue(task);
		return;
	}
	TAILQ_INSERT_TAIL(&task->lane->ready, task, in_queue);
	seek_place(task->lane);
}

static void finish(struct task *task, bool confirmed)
{
	stop_listening(task);
	env_timer_free(task->timer);
	TAILQ_REMOVE(&task->core->tasks, task, in_core);
	task->ops->finish(task, confirmed);
}

/* All that the task's last step depended on has committed. */
static void release(struct task *task)
{
	if (task->lane) {
		task->lane->held--;
		seek_place(task->lane);
	}
	if (task->ended) {
		finish(task, true);
		return;
	}
	if (task->after_commit)
		task->after_commit(task->after_commit_arg);
	if (task->woken)
		make_ready(task);
	else
		task->state = TASK_WAITING;
}

/* A result without writes is current only if no other leader could exist once it was read.
 * Without a lease, an entry submitted after the read proves the same. */
static kv_ticket confirm_read(struct core *core, kv_ticket ticket)
{
	uint64_t lease_ms = replica_lease_left_ms(core->replica);
	if (lease_ms == 0)
		return kv_barrier(core->kv);
	if (lease_ms < core->options.replica.election_timeout_ms / 2 && !core->entries_in_flight)
		kv_barrier(core->kv);
	return ticket;
}

static void run_step(struct task *task)
{
	struct core *core = task->core;
	identity_reserve_counters(core);
	stop_listening(task);
	if (task->timer)
		env_timer_stop(task->timer);
	task->state = TASK_RUNNING;
	task->woken = false;
	task->kept_mark = 0;
	task->after_commit = NULL;
	task->now_ns = env_wall_ns(core->env);
	task->txn = txn_begin(core->kv);

	task->ended = task->ops->step(task) != PT_WAIT;

	bool wrote = txn_mark(task->txn) != 0;
	kv_ticket ticket = txn_commit(task->txn);
	task->txn = NULL;
	/* Acting on the outside is as much a use of what was read as replying is: a deposed leader
	 * whose fence has landed late must not go on to truncate under it. */
	if (!wrote && (task->ended || task->after_commit))
		ticket = confirm_read(core, ticket);
	ticket = MAX(ticket, core->identity_ticket);
	task->state = TASK_HELD;
	if (task->lane)
		task->lane->held++;
	if (ticket > core->committed_ticket) {
		struct group *group = core_group(core, ticket);
		TAILQ_INSERT_TAIL(&group->held, task, in_queue);
	} else {
		release(task);
	}
}

/* Runs the task, and others of its lane for a while. Returns the time after that. */
static uint64_t run_lane(struct task *task, uint64_t start_us)
{
	struct core *core = task->core;
	struct lane *lane = task->lane;
	for (unsigned steps = 1;; steps++, task = lane_pop(lane)) {
		/* The lane may end with its last task. */
		bool has_more = lane && !TAILQ_EMPTY(&lane->ready);
		if (lane)
			lane->has_place = has_more;
		run_step(task);
		uint64_t now_us = env_now_us(core->env);
		if (!has_more)
			return now_us;
		if (steps == LANE_TURN_STEPS || now_us - start_us >= LANE_TURN_US ||
		    lane->held >= LANE_MAX_HELD || !core_has_room(core)) {
			lane->has_place = false;
			seek_place(lane);
			return now_us;
		}
	}
}

void tasks_run_ready(struct core *core)
{
	uint64_t now_us = env_now_us(core->env), end_us = now_us + MAX_TURN_US;
	while (!TAILQ_EMPTY(&core->ready) && core_has_room(core)) {
		if (now_us >= end_us) {
			core_schedule(core);
			return;
		}
		struct task *task = TAILQ_FIRST(&core->ready);
		TAILQ_REMOVE(&core->ready, task, in_queue);
		now_us = run_lane(task, now_us);
	}
}

void tasks_release(struct group *group)
{
	while (!TAILQ_EMPTY(&group->held)) {
		struct task *task = TAILQ_FIRST(&group->held);
		TAILQ_REMOVE(&group->held, task, in_queue);
		release(task);
	}
}

void tasks_abandon(struct core *core)
{
	/* One task's clean-up may wake another, which must not move it between queues. */
	struct task *task;
	TAILQ_FOREACH(task, &core->tasks, in_core)
		task->state = TASK_HELD;
	TAILQ_INIT(&core->ready);
	while (!TAILQ_EMPTY(&core->tasks))
		finish(TAILQ_FIRST(&core->tasks), false);
}

void task_start(struct core *core, struct task *task, const struct task_ops *ops)
{
	INVARIANT(core->serving);
	*task = (struct task){ .core = core, .ops = ops };
	TAILQ_INSERT_TAIL(&core->tasks, task, in_core);
	make_ready(task);
}

void lane_init(struct lane *lane)
{
	*lane = (struct lane){ 0 };
	TAILQ_INIT(&lane->ready);
}

void task_join_lane(struct task *task, struct lane *lane)
{
	INVARIANT(task->state == TASK_READY && !task->lane);
	TAILQ_REMOVE(&task->core->ready, task, in_queue);
	task->lane = lane;
	make_ready(task);
}

void task_wake(struct task *task)
{
	task->woken = true;
	if (task->state == TASK_WAITING)
		make_ready(task);
}

pt_err task_wait_for(struct task *task, struct topic topic)
{
	stop_listening(task);
	struct listeners *listeners = map_get(&task->core->topics, MAP_KEY(topic));
	if (!listeners) {
		listeners = mem_alloc(sizeof(*listeners));
		listeners->topic = topic;
		TAILQ_INIT(&listeners->tasks);
		map_put(&task->core->topics, MAP_KEY(topic), listeners);
	}
	TAILQ_INSERT_TAIL(&listeners->tasks, task, in_topic);
	task->listening = listeners;
	return PT_WAIT;
}

void core_notify(struct core *core, struct topic topic)
{
	struct listeners *listeners = map_remove(&core->topics, MAP_KEY(topic));
	if (!listeners)
		return;
	struct task *task;
	TAILQ_FOREACH(task, &listeners->tasks, in_topic) {
		task->listening = NULL;
		task_wake(task);
	}
	free(listeners);
}

void core_notify_one(struct core *core, struct topic topic)
{
	struct listeners *listeners = map_get(&core->topics, MAP_KEY(topic));
	if (!listeners)
		return;
	struct task *task = TAILQ_FIRST(&listeners->tasks);
	stop_listening(task);
	task_wake(task);
}

static void timer_fired(void *task)
{
	task_wake(task);
}

pt_err task_sleep(struct task *task, uint64_t ms)
{
	if (!task->timer)
		task->timer = env_timer_new(task->core->env, timer_fired, task);
	if (!env_timer_is_started(task->timer))
		env_timer_start(task->timer, MAX(ms, 1));
	return PT_WAIT;
}

pt_err task_yield(struct task *task)
{
	task->woken = true;
	return PT_WAIT;
}

pt_err task_fetch(struct task *task, struct view view, struct slice key)
{
	uint64_t number = versioned_fetch(task->txn, view, key);
	return number ? task_wait_for(task, (struct topic){ .kind = TOPIC_FETCH, .first = number })
		      : PT_OK;
}

bool task_should_fetch(const struct task *task)
{
	bool others_wait = !TAILQ_EMPTY(&task->core->ready) ||
			   (task->lane && !TAILQ_EMPTY(&task->lane->ready));
	return others_wait && txn_reads_are_cold(task->txn);
}

void task_after_commit(struct task *task, env_callback *act, void *arg)
{
	INVARIANT(!task->after_commit ||
		  (task->after_commit == act && task->after_commit_arg == arg));
	task->after_commit = act;
	task->after_commit_arg = arg;
}

void task_keep(struct task *task)
{
	task->kept_mark = txn_mark(task->txn);
}

void task_undo(struct task *task)
{
	txn_undo(task->txn, task->kept_mark);
}

struct topic task_topic(const struct task *task)
{
	return task->listening ? task->listening->topic : (struct topic){ 0 };
}

const struct task *task_next(const struct core *core, const struct task *after,
			     const struct task_ops *ops)
{
	const struct task *task = after ? TAILQ_NEXT(after, in_core) : TAILQ_FIRST(&core->tasks);
	while (task && task->ops != ops)
		task = TAILQ_NEXT(task, in_core);
	return task;
}
