/* hold.h: keeps the data files that a backup names, for a while.
 *
 * A blob that is older than a held backup counts as shared, so it is never changed in place. When
 * it, or one of its copies, is no longer used, the tombstone waits for the hold to end. Unlike a
 * snapshot, that also covers data that moves, and snapshots that are deleted. */
#pragma once

#include "mds/core/jobs.h"

#define HOLD_NAME_SIZE 32
#define HOLD_FILE_SIZE 256

struct hold {
	uint64_t id; /* A serial number from before the backup was cut. */
	/* And one from after: it names no blob from here on. While that is 0, writers wait, and all
	 * tombstones do. */
	uint64_t bound;
	char name[HOLD_NAME_SIZE];
	char file[HOLD_FILE_SIZE]; /* For people. */
	uint64_t created_ms, until_ms;
};

/* Finds the newest with an id below `before`. */
bool hold_before(struct task *task, uint64_t before, struct hold *hold);
bool hold_get(struct task *task, uint64_t id, struct hold *hold);
bool hold_named(struct task *task, const char *name, struct hold *hold);
/* It must be the newest. */
void hold_put(struct task *task, const struct hold *hold);
/* And starts the removal of what only it has kept. */
void hold_end(struct task *task, const struct hold *hold);

bool hold_covers(struct task *task, uint64_t blob);
/* Whether a backup may name the blob's present copies, even one that is still being cut. */
bool hold_may_name(struct task *task, uint64_t blob);
/* Has the tombstone's data files removed, once no hold needs them. They were those of `blob`. */
void tombstone_discard(struct task *task, uint64_t tombstone, uint64_t blob);

extern const struct job_class free_held_job;
