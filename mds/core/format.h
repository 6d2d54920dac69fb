/* format.h: what the cluster may store, so that a rolling upgrade can be taken back.
 *
 * An upgraded cluster keeps its format until `pontoon upgrade finalize`; a new one starts with the
 * newest. Whatever the release before would misread, or would ignore though it must be enforced,
 * waits for that. A new table that it can safely ignore need not. */
#pragma once

#include "mds/core/core.h"

/* Stored. */
enum cluster_format {
	FORMAT_FIRST = 1,  /* Pontoon 0.1. */
	FORMAT_GUARDS = 2, /* Tokens, ACLs, quotas, backups' holds, mirrored layouts' state. */
};

_Static_assert(FORMAT_GUARDS == KV_NEWEST_FORMAT, "the last of these is the newest");

/* On any node, and as cheap as reading a field. */
bool format_allows(const struct core *core, enum cluster_format format);
/* The same, with an error that says what to do. `what` is as in "a quota". */
pt_err format_require(const struct core *core, enum cluster_format format, const char *what,
		      struct error *error);
/* Moves to the newest format. No undo takes it back, and this and all later steps wait for it. */
void format_finalize(struct task *task);
