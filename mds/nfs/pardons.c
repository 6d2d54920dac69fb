#include "mds/nfs/pardons.h"

#include <stddef.h>

bool pardon_ask(struct pardons *pardons, uint64_t client, uint64_t layout, uint64_t arrived_ms,
		uint64_t now_ms)
{
	struct pardon *spare = NULL;
	size_t held = 0;
	for (size_t i = 0; i < MAX_PARDONS; i++) {
		struct pardon *pardon = &pardons->entries[i];
		if (!pardon->until_ms || now_ms >= pardon->until_ms + PARDON_MEMORY_MS) {
			spare = pardon;
		} else if (pardon->client == client && pardon->layout == layout) {
			if (arrived_ms < pardon->until_ms)
				return true;
			/* The client now forgets it, perhaps with other calls on their way. */
			pardon->until_ms = now_ms + PARDON_MS;
			return false;
		} else if (pardon->client == client) {
			held++;
		}
	}
	if (!spare || held >= MAX_PARDONS_PER_CLIENT)
		return false;
	*spare = (struct pardon){ client, layout, now_ms + PARDON_MS };
	return true;
}
