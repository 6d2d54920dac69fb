/* losses.h: a data server fills up, loses its disk or leaves for good, while users work. */
#pragma once

#include "common/base.h"

/* From the test itself, with no fault in force and no data on the move. It strikes only at a
 * moment when no data is on that server alone, and returns whether there was one. Afterwards the
 * cluster has all its data servers again. */
bool losses_strike(void);
/* Waits until the server is forgotten, then starts it and adds it again. */
void losses_replace_given_up(size_t server);
