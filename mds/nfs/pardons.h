/* pardons.h: when a LAYOUTGET is told that the layout which it names is gone.
 *
 * Linux returns or forgets a layout without waiting for its LAYOUTGETs. If one of those then gets
 * BAD_STATEID, it doubts its opens and locks. A client that still believes in a revoked layout does
 * need that error. We tell them apart by asking both to try again: only the second names it anew.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define MAX_PARDONS 1024
#define MAX_PARDONS_PER_CLIENT 64
/* For calls that were sent together to arrive. */
#define PARDON_MS 250
/* More than Linux pauses between tries. A layout that was forgotten sooner could be pardoned for
 * ever. */
#define PARDON_MEMORY_MS 30000

struct pardons {
	struct pardon {
		uint64_t client, layout;
		uint64_t until_ms; /* 0 if it is unused. */
	} entries[MAX_PARDONS];
};

/* Whether a call that names a layout which is gone should try again. Not if there is no room. */
bool pardon_ask(struct pardons *pardons, uint64_t client, uint64_t layout, uint64_t arrived_ms,
		uint64_t now_ms);
