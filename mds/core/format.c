#include "mds/core/format.h"

#include "mds/core/internal.h"

bool format_allows(const struct core *core, enum cluster_format format)
{
	return kv_format(core->kv) >= format;
}

pt_err format_require(const struct core *core, enum cluster_format format, const char *what,
		      struct error *error)
{
	if (format_allows(core, format))
		return PT_OK;
	return error_set(error, PT_ERR_CONFLICT,
			 "the release that this cluster can still go back to would not honour %s: "
			 "first run 'pontoon upgrade finalize'",
			 what);
}

void format_finalize(struct task *task)
{
	task->core->identity_ticket = txn_raise_format(task->txn);
}
