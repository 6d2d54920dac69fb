/* seeds.h: runs a random test over many seeds. PONTOON_SIM_SEED is the first, PONTOON_SIM_SEEDS
 * their number, and PONTOON_QUICK makes the default a tenth. */
#pragma once

#include "common/base.h"

struct seeds {
	uint64_t default_count;
	/* Those that have ever failed, which a default run adds. The list ends with 0. */
	const uint64_t *once_failed;
	void (*run)(uint64_t seed, void *totals);
	size_t totals_size;
	/* Optional. While it says so, a default run goes on, for up to four times as long. */
	bool (*wants_more)(const void *totals);
};

struct seeds_outcome {
	uint64_t count, failures;
	bool is_default; /* Nothing in the environment has chosen the seeds. */
};

/* Each seed has a process of its own, so that a crash or a leak is put down to it. All of them add
 * to `totals`, which starts as zeros. */
struct seeds_outcome seeds_run(const struct seeds *seeds, void *totals);
/* The number in an environment variable. */
uint64_t seeds_setting(const char *variable, uint64_t otherwise);
