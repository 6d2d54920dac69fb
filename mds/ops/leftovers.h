/* leftovers.h: the data files that an earlier incarnation made and that no row names. After a
 * restore or a recovery they hold what was written later than the store knows. */
#pragma once

#include "mds/ops/mds.h"

struct leftovers_total {
	uint64_t files, bytes;
};

struct leftovers;

struct leftovers *leftovers_new(bool remove);
/* After the request's calls have been cleared. */
void leftovers_free(void *leftovers);
/* A step of a request. It touches only files of incarnations that their server's stamps call
 * superseded, and only once it has seen every blob. It may overlook a few in a million. */
pt_err leftovers_step(struct leftovers *leftovers, struct request *request,
		      struct leftovers_total *total, struct error *error);
