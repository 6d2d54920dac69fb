/* workload.h: what users do in a random run, and the model that judges what they see.
 *
 * To add an operation, give it a line in its workload's table. To add a workload, write a file
 * like locks.c and list it in test_random.c. An invariant of the stored rows goes in audit.c. */
#pragma once

#include "tests/sim/cluster/user.h"

struct workload {
	/* Before any fault. */
	void (*prepare)(struct user *user);
	/* One fiber for each user runs this while `keeps_working`, and then closes what it opened.
	 */
	void (*work)(void *user);
	/* With no fault left, no work, and no doomed user known to the servers. Returns how many
	 * results the model has judged in all. */
	uint64_t (*verify)(struct user *user);
	void (*release)(void);
};

extern const struct workload names_workload, data_workload, locks_workload, copies_workload,
	moves_workload, attributes_workload, visits_workload, volumes_workload, upkeep_workload;
extern const struct workload imports_workload;
extern const struct workload tiering_workload;
extern const struct workload sites_workload;
/* What its `prepare` does for some seeds. */
void sites_set_up(void);
bool moves_are_on(void);
/* Once the work is over: waits for what is still to move, and may drain a server. */
void moves_finish(void);

/* Pauses for a moment. Returns false once the run is over, or the user is doomed. */
bool keeps_working(const struct user *user);
/* After so many operations, users pause for longer, while the run waits for its faults. */
void workloads_start(uint64_t operations);
void workloads_stop(void);
void workloads_pause(uint64_t ms);
bool workloads_are_running(void);

/* The end of something that has not been seen to end. */
#define NEVER UINT64_MAX
