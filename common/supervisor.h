/* supervisor.h: tells systemd that a server is ready, that its loop turns, and that it stops.
 * Under anything else these calls do nothing. */
#pragma once

#include "common/env.h"

struct supervisor;

/* Call once the server listens. The watchdog is fed from the loop, so a stuck loop starves it. */
struct supervisor *supervisor_ready(struct env *env);
/* Call when the loop has ended. Frees `supervisor`. */
void supervisor_stopping(struct supervisor *supervisor);
