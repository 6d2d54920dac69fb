/* import.h: takes a tree on another server into a volume, and leaves its data there. */
#pragma once

#include "mds/core/jobs.h"
#include "mds/fs/import.h"
#include "mds/ops/mds.h"

/* Steps of a request, as in admin.h. */

/* Tries the source, lists it among the data servers unless it is there, and starts the job. `name`
 * is for that list, and may be empty. If the same import is running, it gives that one. */
pt_err admin_import_start(struct request *request, const char *url, const char *path,
			  const char *name, struct import *import, struct error *error);
/* What has been imported stays. */
void admin_import_cancel(struct task *task, struct import *import);

/* Its context is the mds. */
extern const struct job_class import_job;
