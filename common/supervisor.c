#include "common/supervisor.h"

#include <systemd/sd-daemon.h>

#include "common/log.h"

/* A pause of up to three quarters of the watchdog's time then goes unpunished. */
#define FEEDS_PER_PERIOD 4

struct supervisor {
	struct env_timer *timer;
	uint64_t interval_ms;
};

static void notify(const char *state)
{
	int result = sd_notify(false, state);
	if (result < 0)
		log_warn("cannot tell the service manager %s: %s", state, strerror(-result));
}

static void feed_watchdog(void *arg)
{
	struct supervisor *supervisor = arg;
	notify("WATCHDOG=1");
	env_timer_start(supervisor->timer, supervisor->interval_ms);
}

struct supervisor *supervisor_ready(struct env *env)
{
	struct supervisor *supervisor = mem_zalloc(sizeof(*supervisor));
	uint64_t period_us;
	notify("READY=1");
	if (sd_watchdog_enabled(false, &period_us) > 0) {
		supervisor->interval_ms = MAX(period_us / 1000 / FEEDS_PER_PERIOD, 1);
		supervisor->timer = env_timer_new(env, feed_watchdog, supervisor);
		env_timer_start(supervisor->timer, 0);
	}
	return supervisor;
}

void supervisor_stopping(struct supervisor *supervisor)
{
	notify("STOPPING=1");
	env_timer_free(supervisor->timer);
	free(supervisor);
}
