/* detours.h: the clients that have lately sent file data through this node, or failed to reach a
 * data server. For people only. */
#pragma once

#include "common/map.h"

#define DETOURS_MAX_CLIENTS 16384
/* Figures cover the period under way and the one before it. */
#define DETOUR_PERIOD_MS 60000

struct detour_figures {
	uint64_t bytes;	      /* Read or written here. Holes and the relay are left out. */
	uint64_t layouts;     /* Granted since the detour began. */
	uint64_t unreachable; /* The data server that it last could not reach, or 0. */
};

struct detour {
	uint64_t client;
	struct detour_figures figures;
};

/* All zeros is empty. */
struct detours {
	struct map clients;
};

void detours_clear(struct detours *detours);
/* Layouts alone start no detour, so for most clients that costs one look-up. */
void detours_note(struct detours *detours, uint64_t client, struct detour_figures more,
		  uint64_t now_ms);
/* Finds the next client that has a detour. Start with `position` as a copy of `detours`. */
bool detours_next(struct detours *position, uint64_t now_ms, struct detour *detour);
/* Whether it is more than the little that goes this way by design. */
bool detour_is_fallback(const struct detour *detour);
