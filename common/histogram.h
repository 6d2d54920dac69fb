/* histogram.h: how long something takes, in fixed buckets. All zeros is empty. */
#pragma once

#include "common/base.h"

#define HISTOGRAM_BOUNDS 14

/* Inclusive, and rising. */
extern const uint64_t histogram_bounds_us[HISTOGRAM_BOUNDS];

struct histogram {
	uint64_t count, sum_us;
	uint64_t buckets[HISTOGRAM_BOUNDS + 1]; /* Not cumulative. The last has no bound. */
};

void histogram_add(struct histogram *histogram, uint64_t us);
