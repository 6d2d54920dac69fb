/* exports.h: changes of a volume's export rules. They are steps of a request, as in admin.h. */
#pragma once

#include "mds/core/jobs.h"
#include "mds/fs/volume.h"

/* It takes the place of any rule for the same network. */
pt_err admin_export_add(struct task *task, const char *volume_name, const struct export_rule *rule,
			struct volume *volume, struct error *error);
pt_err admin_export_remove(struct task *task, const char *volume_name,
			   const struct network *network, struct volume *volume,
			   struct error *error);

/* Data servers know no rules. So after a change, this has the layouts that the rules would no
 * longer grant recalled, and fenced if need be. */
void exports_enforce(struct task *task, const struct volume *volume);

extern const struct job_class enforce_exports_job;
