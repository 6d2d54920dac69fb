/* replication_send.h: a round at the source. It asks where the replica stands, takes a snapshot
 * unless one is still on offer, and sends what the replica lacks of it. */
#pragma once

#include "mds/core/jobs.h"

/* Its context is the mds. The timekeeper starts it, also after a failure. */
extern const struct job_class replicate_job;
