/* jobs.h: work that must finish once begun, whoever leads.
 *
 * A job's row only says "look at this subject". What is to be done stands in the subject's own
 * rows, so a job may run twice, or find nothing to do. One runs at a time for a kind and subject.
 */
#pragma once

#include "mds/core/core.h"

/* Stored, and in order of priority. Each comment gives the subject. */
enum job_kind {
	JOB_RECALL,	     /* volume, inode, client */
	JOB_TEND_BLOB,	     /* blob */
	JOB_TEND_FILE,	     /* volume, inode */
	JOB_FILL_POOL,	     /* server */
	JOB_END_OWN_LAYOUT,  /* volume, inode */
	JOB_PURGE_CLIENT,    /* client */
	JOB_NOTIFY_LOCK,     /* client, inode, hash of the lock owner */
	JOB_MEND_BLOB,	     /* blob; from earlier releases also whether it may stop writers */
	JOB_REMOVE_BLOB,     /* blob */
	JOB_DISCARD_FILES,   /* server, first name, count */
	JOB_EXPIRE_RECEIPT,  /* the start of its digest */
	JOB_FIND_WATCHERS,   /* device */
	JOB_NOTIFY_DEVICE,   /* client, device */
	JOB_STAMP_SERVER,    /* server, a former incarnation, whether also all others */
	JOB_UNSHARE,	     /* volume, inode, offset */
	JOB_KEEP_VERSION,    /* volume, inode */
	JOB_RUN_SCHEDULE,    /* volume, schedule */
	JOB_RELEASE_STATE,   /* volume or snapshot, its branch */
	JOB_REAP_ORPHANS,    /* volume, its branch */
	JOB_EMPTY_HOLDER,    /* volume, inode, the former parent of what it holds */
	JOB_PURGE_VERSIONS,  /* volume, hidden directory */
	JOB_EXPIRE_VERSIONS, /* volume */
	JOB_RECLAIM,	     /* - */
	JOB_FLATTEN,	     /* branch */
	JOB_MOVE_BLOB,	     /* as JOB_MEND_BLOB */
	JOB_WATCH_WRITER,    /* blob, its data file's mtime, progress (see idle.c) */
	JOB_SURVEY,	     /* server, or 0 for all blobs */
	JOB_RECALL_SERVER,   /* server, or 0 for the sources that blobs have left */
	JOB_WRITE_OFF,	     /* server, the issue of its marker, whether it is given up */
	JOB_SCRUB,	     /* - */
	JOB_FORGET_SERVER,   /* server */
	JOB_SEEK_LOST,	     /* blob, how often its fence has failed */
	JOB_ENFORCE_EXPORTS, /* volume */
	JOB_END_HOLD,	     /* backup */
	JOB_FREE_HELD,	     /* the backup whose hold has ended */
	JOB_COUNT_USAGE,     /* volume */
	JOB_IMPORT,	     /* import */
	JOB_STAGE_BLOB,	     /* blob */
	JOB_TIER_BLOB,	     /* blob */
	JOB_REPLICATE,	     /* volume */
	JOB_KIND_COUNT,
};

struct job_subject {
	uint64_t first, second, third;
};

/* The start of a running job's memory, which is zeroed for each attempt. */
struct job {
	struct task task;
	void *context;
	struct job_subject subject;
	uint64_t failures; /* Of earlier attempts. */
	uint64_t started_ms;

	/* The rest is the scheduler's. */
	enum job_kind kind;
	uint64_t due_ms;
	bool counted, has_twin;
};

struct job_class {
	const char *name;
	size_t size; /* Of the struct that starts with struct job. */
	size_t max_running;
	uint64_t max_delay_ms; /* Bounds job_add's delay and the pause between attempts. */
	/* PT_OK ends the job. An error keeps the step's writes, and tries again after a pause. */
	pt_err (*step)(struct job *job);
	void (*release)(struct job *job); /* Optional. */
};

void jobs_register(struct core *core, enum job_kind kind, const struct job_class *class,
		   void *context);
void job_add(struct task *task, enum job_kind kind, struct job_subject subject, uint64_t delay_ms);
/* Adds one that is due at once, but starts after those of its kind with a lower rank, and before
 * any that was delayed. */
void job_add_ranked(struct task *task, enum job_kind kind, struct job_subject subject,
		    uint8_t rank);
/* Adds one that is due at once, and has failed so often. */
void job_add_again(struct task *task, enum job_kind kind, struct job_subject subject,
		   uint64_t failures);
/* Counts the stored jobs of a kind, up to `limit`. */
size_t jobs_count(struct task *task, enum job_kind kind, size_t limit);

/* A stored job. The first three are its place in the table. */
struct job_row {
	enum job_kind kind;
	uint64_t due_ms; /* By the wall clock. */
	struct job_subject subject;
	const char *name;
	uint64_t failures;
	bool running;
};

/* Replaces `row` with the first job at its place or later; with `beyond`, only later. */
bool job_find(struct task *task, struct job_row *row, bool beyond);
