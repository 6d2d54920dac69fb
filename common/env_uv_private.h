/* env_uv_private.h: what the env_uv*.c files share.
 *
 * One turn of the loop is: timers that are due, sends, input, failures of streams, then zero-delay
 * timers. */
#pragma once

#include <sys/queue.h>

#include "common/env_impl.h"
#include "common/env_uv.h"

/* Something to do at a later point of the turn. */
struct deferred {
	void (*run)(struct deferred *deferred);
	struct deferred_queue *queue; /* NULL unless waiting. */
	TAILQ_ENTRY(deferred) link;
};
TAILQ_HEAD(deferred_queue, deferred);

struct real_env {
	struct env base;
	uv_loop_t loop;
	uv_prepare_t before_input;
	uv_check_t after_input;
	uv_idle_t stay_awake;
	struct deferred_queue sends, failures, zero_timers;
	struct deferred end_of_batch;
	uv_signal_t signals[2];
	env_callback *terminate;
	void *terminate_arg;
	uint8_t input[256 * KIB]; /* Shared by all streams, so that an idle one holds no buffer. */
};

static inline struct real_env *real_env_of(struct env *env)
{
	return CONTAINER_OF(env, struct real_env, base);
}

/* Does nothing if it is waiting already. */
void deferred_add(struct deferred_queue *queue, struct deferred *deferred);
void deferred_cancel(struct deferred *deferred);
/* A close callback that frees the handle's `data`. */
void env_uv_free_data(uv_handle_t *handle);

extern const struct env_net_ops env_uv_net_ops;
extern const struct env_worker_ops env_uv_worker_ops;
extern const struct env_disk_ops env_uv_disk_ops;
