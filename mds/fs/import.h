/* import.h: the rows of imports: one for each, the directories that it has yet to go through, and
 * what it has to report. */
#pragma once

#include <limits.h>

#include "mds/fs/inode.h"

#define IMPORTS_MAX 256
#define IMPORT_MAX_NOTES 1000 /* Of problems, and as many of changes. */
#define IMPORT_REASON_SIZE 256

/* Stored. */
enum import_outcome { IMPORT_RUNNING, IMPORT_DONE, IMPORT_FAILED, IMPORT_CANCELLED };

/* Stored. */
enum import_count {
	IMPORT_FILES, /* These three are of what was found. Files are all but directories. */
	IMPORT_DIRECTORIES,
	IMPORT_BYTES,
	IMPORT_ADDED,
	IMPORT_CHANGED,
	IMPORT_REMOVED,
	IMPORT_KEPT, /* Gone from the source, after its data was moved here. */
	IMPORT_PROBLEMS,
	IMPORT_COUNTS,
};

struct import {
	uint64_t id;
	char url[SERVER_URL_SIZE];
	uint64_t server;
	struct file_id top;
	uint64_t branch;
	enum import_outcome outcome;
	char failure[IMPORT_REASON_SIZE];
	uint64_t started_ms;
	uint64_t finished_ms; /* Once it has an outcome, and its job has cleared up. */
	uint64_t first_queued, next_queued;
	uint64_t steps; /* Rises while it gets on. */
	uint64_t counts[IMPORT_COUNTS];
};

bool import_get(struct task *task, uint64_t id, struct import *import);
/* Finds the one with the lowest id above `after`. */
bool import_next(struct task *task, uint64_t after, struct import *import);
void import_put(struct task *task, const struct import *import);
/* Of a finished one, with its notes. */
void import_delete(struct task *task, const struct import *import);

struct import_directory {
	uint64_t place; /* In the queue. */
	uint64_t inode;
	uint64_t depth;
	struct engine_locator handle;
	struct engine_ids owner;
	/* Unless 0, the source no longer has it, nor any directory above it up to this one. */
	uint64_t gone_top;
	/* First the source's names are listed. Then ours are swept for those that it has lost. */
	bool sweeping;
	uint64_t cookie, verifier;
	uint64_t matched; /* Names that both sides have. */
};

/* Gives it a place. The caller then stores `import`. */
void import_queue_add(struct task *task, struct import *import, struct import_directory *directory);
void import_queue_put(struct task *task, const struct import *import,
		      const struct import_directory *directory);
void import_queue_remove(struct task *task, const struct import *import, uint64_t place);
/* Reads up to `max`, from `first_queued` on. */
size_t import_queue_list(struct task *task, const struct import *import,
			 struct import_directory *directories, size_t max);

struct import_note {
	uint64_t place;
	enum import_count kind; /* IMPORT_CHANGED or later. */
	char path[PATH_MAX], reason[IMPORT_REASON_SIZE];
};

/* Counts it, and stores it if there is room. `name` is in `directory`, or empty for that itself. */
void import_note(struct task *task, struct import *import, enum import_count kind,
		 const struct inode *directory, struct slice name, const char *reason);
/* Finds the first at or after `place`. Problems come first. */
bool import_note_find(struct task *task, uint64_t id, uint64_t place, struct import_note *note);
