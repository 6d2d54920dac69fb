/* timekeeper.h: starts what the clock asks for: scheduled snapshots, replication, and the expiry of
 * versions. When each is due follows from rows, so a new leader carries on. */
#pragma once

#include "mds/core/jobs.h"
#include "mds/ops/mds.h"

void timekeeper_start(struct mds *mds);
/* Call when something may be due sooner than it was. */
void timekeeper_wake(struct mds *mds);

/* Its context is the mds. */
extern const struct job_class run_schedule_job;
