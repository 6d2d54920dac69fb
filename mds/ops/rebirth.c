#include "mds/ops/rebirth.h"

#include "mds/blobs/hold.h"
#include "mds/blobs/pool.h"
#include "mds/core/receipts.h"
#include "mds/ops/departure.h"
#include "mds/state/client.h"

#define ROWS_PER_STEP 128
/* A million a second for twelve days. */
#define COUNTER_JUMP ((uint64_t)1 << 40)

void rebirth_hold_jobs(struct core *core)
{
	static const struct job_class held = { .name = "held",
					       .max_running = 0,
					       .max_delay_ms = UINT32_MAX };
	for (enum job_kind kind = 0; kind < JOB_KIND_COUNT; kind++)
		jobs_register(core, kind, &held, NULL);
}

void rehearsal_register_jobs(struct mds *mds)
{
	rebirth_hold_jobs(mds->core);
	jobs_register(mds->core, JOB_PURGE_CLIENT, &purge_client_job, mds);
	jobs_register(mds->core, JOB_EXPIRE_RECEIPT, &expire_receipt_job, NULL);
}

static void drop(struct rebirth *rebirth, struct slice key)
{
	txn_delete(rebirth->task.txn, key);
}

/* Its subject is a number, which under the new incarnation will name a live file. */
static void drop_if_discard(struct rebirth *rebirth, struct slice key)
{
	if (key_part(key, 0) == JOB_DISCARD_FILES)
		drop(rebirth, key);
}

static void restart_pool(struct rebirth *rebirth, struct slice key)
{
	pool_create(&rebirth->task, key_part(key, 0));
}

static void order_stamp(struct rebirth *rebirth, struct slice key)
{
	struct job_subject subject = { .first = key_part(key, 0),
				       .second = core_cluster(rebirth->task.core)->incarnation,
				       .third = rebirth->cause == REBIRTH_TAKE_OVER };
	job_add(&rebirth->task, JOB_STAMP_SERVER, subject, 0);
}

static void dismiss_client(struct rebirth *rebirth, struct slice key)
{
	struct client client;
	if (!client_get(&rebirth->task, key_part(key, 0), &client))
		return;
	client_dismiss(&rebirth->task, &client);
	rebirth->clients++;
}

/* Any blob may have had writers, and any of its copies may have missed their writes. */
static void fence_blob(struct rebirth *rebirth, struct slice key)
{
	struct blob blob;
	blob_load(&rebirth->task, key_part(key, 0), &blob);
	if (!blob.references || (blob.flags & BLOB_FILLING))
		return;
	blob_doubt(&blob);
	blob_revoke(&rebirth->task, &blob);
	rebirth->blobs++;
}

/* A backup is cut before its own hold has a bound. Keeping the hold lets it be restored again. */
static void close_hold(struct rebirth *rebirth, struct slice key)
{
	struct hold hold;
	if (!hold_get(&rebirth->task, ~key_part(key, 0), &hold) || hold.bound)
		return;
	hold.bound = counter_floor(rebirth->task.core, COUNTER_SERIAL);
	hold_put(&rebirth->task, &hold);
}

/* A file that only an open kept alive needs a job, if only one that never runs. */
static void forget_use(struct rebirth *rebirth, struct slice key)
{
	job_add(&rebirth->task, JOB_TEND_FILE,
		(struct job_subject){ .first = key_part(key, 0), .second = key_part(key, 1) }, 0);
	drop(rebirth, key);
}

/* Reads then go through the copies in the order in which fences would let them take over. */
static void rest_blob(struct rebirth *rebirth, struct slice key)
{
	struct blob blob;
	blob_load(&rebirth->task, key_part(key, 0), &blob);
	if (!(blob.flags & BLOB_ACTIVE) && !blob_has_heir(&blob))
		return;
	blob.flags &= ~(BLOB_ACTIVE | BLOB_FAILING);
	for (size_t i = 0; i < blob_current_copies(&blob); i++)
		blob.copies[i].state = COPY_OK;
	blob_put(&rebirth->task, &blob);
}

enum {
	REHEARSAL = 1 << REBIRTH_REHEARSAL,
	RESTORE = REHEARSAL | 1 << REBIRTH_TAKE_OVER,
	EARNEST = 1 << REBIRTH_RECOVERY | 1 << REBIRTH_TAKE_OVER,
	ALWAYS = EARNEST | REHEARSAL,
};

static const struct {
	unsigned causes;
	enum table table;
	void (*visit)(struct rebirth *rebirth, struct slice key);
} stages[] = {
	{ ALWAYS, TABLE_JOB, drop_if_discard },
	/* The files stay: they may hold the lost members' data. */
	{ ALWAYS, TABLE_POOL_FILE, drop },
	{ ALWAYS, TABLE_POOL, restart_pool },
	{ EARNEST, TABLE_SERVER, order_stamp },
	{ RESTORE, TABLE_HOLD, close_hold },
	{ ALWAYS, TABLE_SLOT, drop },
	{ ALWAYS, TABLE_SESSION, drop },
	/* Ending a layout would ask for a fence. */
	{ REHEARSAL, TABLE_STATE, drop },
	{ REHEARSAL, TABLE_CLIENT_STATE, drop },
	{ REHEARSAL, TABLE_FILE_USE, forget_use },
	{ ALWAYS, TABLE_CLIENT, dismiss_client },
	{ EARNEST, TABLE_BLOB, fence_blob },
	{ REHEARSAL, TABLE_BLOB, rest_blob },
};

pt_err rebirth_step(struct task *task)
{
	struct rebirth *rebirth = CONTAINER_OF(task, struct rebirth, task);
	for (size_t rows = 0; rebirth->stage < ARRAY_LEN(stages); rows++) {
		struct slice key, value;
		if (rows == ROWS_PER_STEP)
			return task_yield(task);
		bool found = (stages[rebirth->stage].causes & 1U << rebirth->cause) &&
			     row_first(task, KEY(stages[rebirth->stage].table),
				       key_slice(&rebirth->resume), &key, &value);
		rebirth->resume.len = 0;
		if (!found) {
			rebirth->stage++;
			continue;
		}
		stages[rebirth->stage].visit(rebirth, key);
		key_append(&rebirth->resume, key);
		key_append(&rebirth->resume, slice_of("", 1));
	}
	/* Two restores of one backup must not give out the same numbers. */
	uint64_t chance;
	env_random(core_env(task->core), &chance, sizeof(chance));
	uint64_t jump = COUNTER_JUMP + chance % (4 * COUNTER_JUMP);
	/* Synthetic ids go round in a ring, so theirs is a part of a turn. */
	uint64_t quarter = rebirth->id_count / 4;
	const uint64_t jumps[COUNTER_COUNT] = { [COUNTER_SERIAL] = jump,
						[COUNTER_INODE] = jump,
						[COUNTER_OWNER] =
							quarter + chance % (quarter + 1) };
	cluster_reincarnate(task, jumps);
	return PT_OK;
}
