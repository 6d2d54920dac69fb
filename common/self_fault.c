#include "common/self_fault.h"

#include <errno.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

#include "common/log.h"

#define WAKE_AGAIN_NS 100000000L

/* The first process of a container is immune to its own signals. */
void self_kill(void)
{
	kill(getpid(), SIGKILL);
	_exit(128 + SIGKILL);
}

void self_freeze(uint64_t ms)
{
	struct timespec span = { (time_t)(ms / 1000), (long)(ms % 1000) * 1000000 };
	struct sigevent wake = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGCONT };
	/* It repeats, in case the first comes before we have stopped. */
	struct itimerspec when = { .it_value = span, .it_interval.tv_nsec = WAKE_AGAIN_NS };
	timer_t timer;
	bool has_timer = getpid() != 1 && timer_create(CLOCK_MONOTONIC, &wake, &timer) == 0;
	if (has_timer && timer_settime(timer, 0, &when, NULL) == 0) {
		(void)raise(SIGSTOP);
	} else {
		log_info("this process cannot be stopped and woken, so its loop sleeps instead");
		while (nanosleep(&span, &span) != 0 && errno == EINTR)
			;
	}
	if (has_timer)
		timer_delete(timer);
}
