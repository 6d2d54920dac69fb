/* core.h: joins kv and raft, and runs tasks on the leader.
 *
 * A task is a request or a job. It runs in steps, each in one transaction, which commits whatever
 * the step returns. A step that returns PT_WAIT runs again when it is woken, so what it writes
 * must be safe to leave behind: an intent, not half of a change. */
#pragma once

#include <sys/queue.h>

#include "common/map.h"
#include "kv/versioned.h"
#include "raft/replica.h"

struct core;
struct task;

struct core_options {
	struct kv_options store;	/* Without the callback. */
	struct replica_options replica; /* Without the hooks and the applied index. */
	/* Runs when this node starts to serve, and when it stops, after every task has finished. */
	void (*serving_changed)(void *arg, bool serving);
	void *arg;
};

pt_err core_open(struct env *env, const struct core_options *options, struct core **core,
		 struct error *error);
void core_close(struct core *core);
bool core_is_serving(const struct core *core);
struct env *core_env(const struct core *core);
struct kv *core_store(const struct core *core);
struct replica *core_replica(const struct core *core);

#define CORE_MAX_EVENT_KINDS 64

/* Since this process began. */
struct core_meters {
	struct histogram commits;
	uint64_t events[CORE_MAX_EVENT_KINDS];
};

struct core_meters *core_meters(struct core *core);

/* Made once for a cluster, by its first leader. Known only while serving. */
struct cluster {
	uint64_t incarnation; /* Part of every data file's name. */
	uint64_t name_seed;   /* Keys the hash of directory entries. */
};

const struct cluster *core_cluster(const struct core *core);

struct task_ops {
	/* PT_WAIT to run again; anything else ends the task. */
	pt_err (*step)(struct task *task);
	/* Runs once, outside any transaction; the core does not touch the task afterwards. With
	 * `confirmed`, all that the last step wrote or read is committed and was current, so the
	 * result may be shown. Without it leadership was lost and the outcome is unknown. */
	void (*finish)(struct task *task, bool confirmed);
};

/* What a task can wait for. The first number is one of these. */
enum topic_kind {
	TOPIC_FILE = 1,
	TOPIC_POOLS,
	TOPIC_SLOT,
	TOPIC_BACK_CHANNEL,
	TOPIC_FREEZE,
	TOPIC_FETCH,
	TOPIC_DOWNLOAD,
	TOPIC_GROUPS,
	TOPIC_TIERING,
};
struct topic {
	uint64_t kind, first, second;
};

/* The tasks of one party. However many are ready, they have one place in the queue, and a short
 * turn when it comes. All of it is the core's. */
struct lane {
	TAILQ_HEAD(, task) ready;
	bool has_place;
	size_t held;
};

struct task {
	struct core *core;
	struct txn *txn; /* During a step. */
	int64_t now_ns;	 /* The wall clock at the start of the step. */

	/* The rest is the core's. */
	const struct task_ops *ops;
	enum { TASK_READY, TASK_RUNNING, TASK_HELD, TASK_WAITING } state;
	bool ended, woken;
	size_t kept_mark;
	env_callback *after_commit;
	void *after_commit_arg;
	struct env_timer *timer;
	struct listeners *listening;
	struct lane *lane;
	TAILQ_ENTRY(task) in_core, in_queue, in_topic;
};

/* Needs core_is_serving. The first step runs later in this turn of the loop. */
void task_start(struct core *core, struct task *task, const struct task_ops *ops);
void lane_init(struct lane *lane);
/* Straight after task_start. The lane must last until the task's `finish`. */
void task_join_lane(struct task *task, struct lane *lane);
/* Has the task run another step, unless it has ended. */
void task_wake(struct task *task);

/* A step returns one of these, or both: it runs again at whichever comes first, and possibly
 * sooner. Of several topics in one step the last counts, and of several sleeps the first. */
pt_err task_wait_for(struct task *task, struct topic topic);
pt_err task_sleep(struct task *task, uint64_t ms);
/* Runs the next step once this one has committed and others have had their turn. */
pt_err task_yield(struct task *task);
/* Waits while another thread reads the row into the cache, unless it is at hand. */
pt_err task_fetch(struct task *task, struct view view, struct slice key);
/* Whether that is likely to pay: rows are not in the cache, and the loop has other work. */
bool task_should_fetch(const struct task *task);
void core_notify(struct core *core, struct topic topic);
/* Wakes only the task that has waited longest, for what one can have at a time. */
void core_notify_one(struct core *core, struct topic topic);

/* If this step waits: calls `act` once all that it wrote or read has committed and was current.
 * That is the only safe moment to tell the outside world. A step has room for one. */
void task_after_commit(struct task *task, env_callback *act, void *arg);

/* What the task waits for; all zeros if it is no topic. */
struct topic task_topic(const struct task *task);
/* Visits the tasks that have these `ops`, oldest first. Start with NULL. */
const struct task *task_next(const struct core *core, const struct task *after,
			     const struct task_ops *ops);

static inline uint64_t task_wall_ms(const struct task *task)
{
	return task->now_ns > 0 ? (uint64_t)task->now_ns / 1000000 : 0;
}

/* Whether the step has written so much that it should yield before it does more. */
static inline bool task_is_heavy(const struct task *task)
{
	return txn_write_bytes(task->txn) >= KV_MAX_TXN_BYTES / 4;
}

/* task_undo takes back the step's writes since it began, or since task_keep. */
void task_keep(struct task *task);
void task_undo(struct task *task);

/* Calls `read` at once with a task that may only read. It works on any node, and sees that node's
 * own rows, which may be old or not committed: for status pages only. Not from inside a step.
 * While the store is being replaced, `read` is not called. */
void core_peek(struct core *core, void (*read)(struct task *task, void *arg), void *arg);

/* Numbers that only rise, over failovers too, and start at 1. */
enum counter { COUNTER_SERIAL, COUNTER_INODE, COUNTER_OWNER, COUNTER_COUNT };

uint64_t counter_next(struct task *task, enum counter counter);
/* No number below this will be given out from now on. */
uint64_t counter_floor(const struct core *core, enum counter counter);
/* Stores a new incarnation, and moves the counters on. Both take effect when the core next starts
 * to serve, so it must be closed once this step has committed. */
void cluster_reincarnate(struct task *task, const uint64_t jumps[COUNTER_COUNT]);
