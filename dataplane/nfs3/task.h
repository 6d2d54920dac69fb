/* task.h: one engine request, carried out as a chain of steps. A step runs while the link is up,
 * and ends by making a call, pausing, or finishing the task. */
#pragma once

#include <sys/queue.h>

#include "dataplane/nfs3/link.h"
#include "dataplane/source.h"

struct task;
typedef void task_step(struct task *task);
/* `results` starts with the NFS status. */
typedef void task_reply(struct task *task, nfsstat3 status, struct slice results);

/* Files of a source that their owner has been seen to be let read. */
struct readable_kind {
	uint32_t is_known, uid, gid, mode;
};

struct nfs3_server {
	struct link link;
	char *url;
	TAILQ_HEAD(, task) tasks;
	bool obeys_root; /* Seen to, on this connection. */
	uint64_t cookie_verifier;
	struct readable_kind readable[61];
};

struct task {
	struct nfs3_server *server;
	struct engine_request request;
	struct engine_result result;
	struct buf args; /* Of the next call. */
	struct buf data; /* To write, or read so far. */
	size_t written;
	fattr3 attributes; /* The latest that the server gave. */
	fattr3 earlier;
	struct source_file file;
	unsigned denials; /* Of reads of that. */
	task_step *then;  /* For steps that several requests share. */

	/* The rest belongs to engine.c. */
	enum { TASK_PAUSED, TASK_WAITING, TASK_CALLING } state;
	task_step *step;
	task_reply *reply;
	bool sent;
	uint64_t deadline_ms;
	struct env_timer *timer;
	engine_done *done;
	void *arg;
	TAILQ_ENTRY(task) link;
};

/* The first step of every task. */
void task_begin(struct task *task);
void source_task_begin(struct task *task);

/* Sends `task->args`. A failure to get a reply finishes the task. */
void task_call(struct task *task, uint32_t procedure, struct engine_ids ids, task_reply *reply);
void task_call_program(struct task *task, uint32_t program, uint32_t procedure,
		       struct engine_ids ids, task_reply *reply);
void task_pause(struct task *task, uint64_t delay_ms, task_step *step);
/* These three report to the submitter and free the task. */
void task_succeed(struct task *task);
void task_succeed_probe(struct task *task); /* With the address that clients use. */
void task_fail(struct task *task, pt_err err, const char *format, ...) PRINTF_LIKE(3, 4);
