/* twins.h: what tests of replication share. From a fiber too, and under faults. */
#pragma once

#include "tests/sim/cluster/api.h"
#include "tests/sim/cluster/couriers.h"
#include "tests/sim/cluster/user.h"

#define REPLICATION "/v1/volumes/%s/replication"

/* Has a round start, and waits until the replica shows its snapshot. */
void twins_sync(const char *source);
/* Waits until the volume's replication is in this state. */
void twins_await_state(const char *volume, const char *state);
/* The run fails unless the trees at the two paths are the same in all that a client sees: names,
 * attributes, times, extended attributes, targets and data. The user needs minor version 2. */
void twins_compare(struct user *user, const char *path, const char *other);
