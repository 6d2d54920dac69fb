/* backup.h: cuts a backup of the store, and ends its hold on the data files. */
#pragma once

#include "kv/dump.h"
#include "mds/blobs/hold.h"
#include "mds/ops/mds.h"

/* The caller fills in the first two, and the hold's file. The rest starts as zeros. */
struct backup_cut {
	uint64_t hold_ms; /* 0 to hold nothing, and stop no writer. */
	bool (*name_is_taken)(const struct backup_cut *cut, const char *name);
	struct hold hold;
	struct core *core;
	struct kv_dump *dump; /* The caller ends it, whatever the outcome. */
};

/* A step of a request, under the rules of admin.h. On PT_OK the dump can be read. With a hold, no
 * blob in it is changing, so it has all that was synced before the first call. */
pt_err admin_backup_cut(struct request *request, struct backup_cut *cut, struct error *error);
pt_err admin_backup_release(struct task *task, const char *name, struct error *error);

/* Its context is the mds. */
extern const struct job_class end_hold_job;
