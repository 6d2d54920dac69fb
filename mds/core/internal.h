/* internal.h: what the files of the core share. */
#pragma once

#include "mds/core/core.h"

TAILQ_HEAD(task_list, task);

/* A pending group of transactions, and the tasks held until it commits. */
struct group {
	kv_ticket ticket;
	uint64_t index; /* 0 until it is submitted. */
	uint64_t submitted_us;
	struct task_list held;
	TAILQ_ENTRY(group) link;
};

struct counter_block {
	uint64_t next, end;
};

struct core {
	struct env *env;
	struct kv *kv;
	struct replica *replica;
	struct core_options options;
	struct jobs *jobs;
	struct env_timer *turn;
	struct buf record, entry;
	bool installing;
	replica_done *store_done;
	void *store_done_arg;
	struct core_meters meters;

	/* All below is dropped with leadership. */
	bool serving;
	struct cluster cluster;
	struct counter_block counters[COUNTER_COUNT];
	kv_ticket identity_ticket; /* The cluster's row and the counters' blocks depend on it. */
	kv_ticket committed_ticket;
	unsigned entries_in_flight;
	TAILQ_HEAD(group_list, group) groups;
	struct task_list tasks, ready;
	struct map topics;
};

/* core.c */
void core_schedule(struct core *core);
struct group *core_group(struct core *core, kv_ticket ticket);
bool core_has_room(const struct core *core);

/* task.c */
void tasks_run_ready(struct core *core);
void tasks_release(struct group *group);
void tasks_abandon(struct core *core);

/* identity.c */
void identity_load(struct core *core);
void identity_reserve_counters(struct core *core);

/* jobs.c */
struct jobs *jobs_new(struct core *core);
void jobs_resume(struct jobs *jobs);
