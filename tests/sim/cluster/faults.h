/* faults.h: what goes wrong in a random run. Each seed has its own mix. */
#pragma once

#include <stdint.h>

/* Faults go on until all of it is reached. */
struct fault_quota {
	uint64_t ms, operations, faults;
};

/* From the test itself. Every fault has ended when these return, and doomed users have vanished.
 * The first user is never doomed. */
void faults_strike(struct fault_quota quota);
void faults_strike_for(uint64_t ms);
