/* apart.h: runs what might hang on a dead mount in a process of its own, which can be left behind.
 */
#pragma once

#include <jansson.h>

#include "common/base.h"

/* Returns what `work` returns, which is an object, or NULL if it has not ended within the limit.
 * Nothing else that it does to memory is seen. Call it while the process has only one thread at
 * work.
 */
json_t *run_apart(json_t *(*work)(void *arg), void *arg, uint64_t limit_ms);

uint64_t monotonic_ms(void);
