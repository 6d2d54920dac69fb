#include "mds/ops/detours.h"

#define FALLBACK_BYTES (4 * MIB)
/* Older kernels are given no layout for the end of each segment. */
#define ALLOWED_BYTES_PER_LAYOUT MIB

struct entry {
	uint64_t client, period;
	struct detour_figures now, before;
};

void detours_clear(struct detours *detours)
{
	for (void *entry; (entry = map_pop(&detours->clients));)
		free(entry);
}

static void add(struct detour_figures *sum, struct detour_figures more)
{
	sum->bytes += more.bytes;
	sum->layouts += more.layouts;
	if (more.unreachable)
		sum->unreachable = more.unreachable;
}

static void age(struct entry *entry, uint64_t now_ms)
{
	static const struct detour_figures none;
	uint64_t period = now_ms / DETOUR_PERIOD_MS;
	if (period == entry->period)
		return;
	entry->before = period == entry->period + 1 ? entry->now : none;
	entry->now = none;
	entry->period = period;
}

void detours_note(struct detours *detours, uint64_t client, struct detour_figures more,
		  uint64_t now_ms)
{
	struct entry *entry = map_get(&detours->clients, MAP_KEY(client));
	if (!entry && !more.bytes && !more.unreachable)
		return;
	if (!entry) {
		if (map_count(&detours->clients) == DETOURS_MAX_CLIENTS)
			free(map_pop(&detours->clients));
		entry = mem_zalloc(sizeof(*entry));
		entry->client = client;
		map_put(&detours->clients, MAP_KEY(client), entry);
	}
	age(entry, now_ms);
	add(&entry->now, more);
}

bool detours_next(struct detours *position, uint64_t now_ms, struct detour *detour)
{
	for (struct entry *entry; (entry = map_next(&position->clients));) {
		age(entry, now_ms);
		*detour = (struct detour){ entry->client, entry->before };
		add(&detour->figures, entry->now);
		if (detour->figures.bytes || detour->figures.unreachable)
			return true;
	}
	return false;
}

bool detour_is_fallback(const struct detour *detour)
{
	const struct detour_figures *figures = &detour->figures;
	return figures->bytes >= FALLBACK_BYTES &&
	       (figures->unreachable ||
		figures->bytes > figures->layouts * ALLOWED_BYTES_PER_LAYOUT);
}
