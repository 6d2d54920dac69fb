/* log_timing.h: how fast the disk takes the log's writes. */
#pragma once

#include "common/histogram.h"

#define LOG_TIMING_RECENT 9

struct log_timing {
	struct histogram syncs;
	uint64_t
		recent_us[LOG_TIMING_RECENT]; /* A ring, whose next place follows from the count. */
	uint64_t pending_us;		      /* The age of the write under way, or 0. */
};

void log_timing_add(struct log_timing *timing, uint64_t us);
/* The median of the latest writes, so one hiccup does not show. 0 before the first. */
uint64_t log_timing_typical_us(const struct log_timing *timing);
