#include "raft/log_timing.h"

void log_timing_add(struct log_timing *timing, uint64_t us)
{
	timing->recent_us[timing->syncs.count % LOG_TIMING_RECENT] = us;
	histogram_add(&timing->syncs, us);
}

static int compare(const void *a, const void *b)
{
	uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;
	return (first > second) - (first < second);
}

uint64_t log_timing_typical_us(const struct log_timing *timing)
{
	uint64_t sorted[LOG_TIMING_RECENT];
	size_t count = MIN(timing->syncs.count, LOG_TIMING_RECENT);
	memcpy(sorted, timing->recent_us, sizeof(sorted));
	qsort(sorted, count, sizeof(sorted[0]), compare);
	return count ? sorted[(count - 1) / 2] : 0;
}
