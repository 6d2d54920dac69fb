/* read_only.h: engines that pass on only lookups, stats, listings and reads. */
#pragma once

#include "dataplane/engine.h"

/* Wraps a list that ends in NULL, and must outlive the result. Release that with free.
 *
 * Whoever owns the servers may fence a file at any time, so a read takes the group that the file
 * has then. A probe may write, so it becomes a lookup, and reports no space. Whatever else would
 * change a file gives PT_ERR_READ_ONLY. */
const struct engine **engines_read_only(const struct engine *const *engines);
