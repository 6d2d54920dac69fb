#include "tests/sim/cluster/workload.h"

#define LEISURE 10

static bool is_running;
static uint64_t enough_operations;

void workloads_pause(uint64_t ms)
{
	sleep_ms(ms);
	for (size_t i = 1; i < LEISURE && is_running && cluster.operations >= enough_operations;
	     i++)
		sleep_ms(ms);
}

bool keeps_working(const struct user *user)
{
	workloads_pause(random_below(chance(90) ? 20 : 400));
	return is_running && !user->doomed;
}

void workloads_start(uint64_t operations)
{
	is_running = true;
	enough_operations = cluster.operations + operations;
}

void workloads_stop(void)
{
	is_running = false;
}

bool workloads_are_running(void)
{
	return is_running;
}
