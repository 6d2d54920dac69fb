/* http_courier.h: a courier that speaks HTTP through libcurl, on threads of its own. */
#pragma once

#include "mds/ops/courier.h"

struct courier *http_courier_new(struct env *env);
/* Every trip must have ended, or been cancelled. */
void http_courier_free(struct courier *courier);
