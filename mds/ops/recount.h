/* recount.h: counts what a volume held before it had a quota, while it stays in use. */
#pragma once

#include "mds/core/jobs.h"
#include "mds/fs/volume.h"

/* Call once the volume's quota or branch has changed. A small volume is counted at once. */
void usage_follow_quota(struct task *task, const struct volume *volume);

extern const struct job_class count_usage_job;
