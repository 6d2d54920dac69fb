/* store_access.h: the fields of a request that say how an object store is called. */
#pragma once

#include <jansson.h>

#include "mds/blobs/server.h"

bool store_access_is_given(const json_t *body);
/* Replaces those parts of `access` that are given, and refuses what `server` cannot be as a store.
 * The result borrows from `body`. No message quotes a field. */
pt_err store_access_read(const json_t *body, const struct server *server,
			 struct engine_access *access, struct error *error);
