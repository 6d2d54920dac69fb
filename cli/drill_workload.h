/* drill_workload.h: the work that runs through a drill, and the checks of it.
 *
 * A writer holds a locked file open. In each step it creates, writes, syncs and renames a file,
 * and syncs a record to the locked one. A rival client keeps asking for the lock. Both have a
 * thread, and stop at their first error. A third client reads back what was acknowledged. */
#pragma once

#include "cli/drill_files.h"

#define WORKLOAD_HELD_FILE "held"

struct workload;

/* All but the stall only rise. */
struct workload_counts {
	uint64_t steps, refusals; /* Acknowledged to the writer; given to the rival. */
	uint64_t errors, lost;
	uint64_t stall_ms; /* The writer's longest call since workload_reset_stall, ended or not. */
};

/* `path` is the scratch directory in the cluster, and `kernel_dir` the same on a mount, or NULL.
 * `checker` has it as its `dir`, and is used by the caller's thread only. */
pt_err workload_start(struct drill_files *checker, const char *path, const char *kernel_dir,
		      struct workload **workload, struct error *error);
struct workload_counts workload_counts(struct workload *workload);
void workload_reset_stall(struct workload *workload);
/* The first errors and losses in words, as a new array. */
json_t *workload_problems(struct workload *workload);

/* Called between files, so that a long check can report or be cut short. */
typedef pt_err workload_pulse(void *arg, struct error *error);
/* Reads back the steps that have not been read yet. Fails only if `pulse` does. */
pt_err workload_check(struct workload *workload, workload_pulse *pulse, void *arg,
		      struct error *error);
/* Ends the threads. One that hangs in the kernel counts as an error, and is left behind. */
void workload_stop(struct workload *workload);
/* After workload_stop: reads back everything, looks for names too many, and takes the lock. */
pt_err workload_check_all(struct workload *workload, workload_pulse *pulse, void *arg,
			  struct error *error);
/* After workload_stop. */
void workload_free(struct workload *workload);
