/* mirrors.h: which of a blob's copies a layout names, and in what order. */
#pragma once

#include "mds/ops/mds.h"
#include "mds/state/client.h"

/* A client writes to every mirror or to none. So this waits until the copies that should not be
 * written are stale, which the last one never is. `writer` is NULL for ourselves. */
pt_err mirrors_ready_for_writing(struct request *request, struct blob *blob,
				 const struct address *writer);
/* Fills `mirrors` with the ok copies, best first and with ids that may only read. */
size_t mirrors_for_reading(const struct fleet *fleet, const struct blob *blob,
			   const struct client *client, struct copy *mirrors);
/* Lets an unverified copy take over if no ok one can be reached, and waits for that. */
pt_err mirrors_ready_for_reading(struct request *request, struct blob *blob);
