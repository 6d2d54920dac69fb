#include "mds/control/unmet.h"

#include "mds/ops/assess.h"
#include "mds/ops/survey.h"

/* Results overlap, so the largest stands for all. One may be minutes old, so its example is
 * looked at again. */
void unmet_take(struct unmet *unmet, const struct mds *mds, struct task *task, uint64_t server)
{
	struct survey_result result;
	struct assessment assessment;
	struct blob blob;
	if (!survey_result_get(task, server, &result) || result.unmet <= unmet->count ||
	    !blob_get(task, result.example, &blob) || !blob.references)
		return;
	blob_assess(mds, task, &blob, &assessment);
	if (assessment.plan.action == PLAN_UNMET)
		*unmet = (struct unmet){ result.unmet, blob.file, assessment.objective };
}
