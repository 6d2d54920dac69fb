/* The event queue, randomness and the trace. */
#include <xxhash.h>

#include "tests/sim/env/sim_private.h"

#define GOLDEN_RATIO 0x9e3779b97f4a7c15U

/* The output function of SplitMix64. */
static uint64_t scramble(uint64_t bits)
{
	bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
	bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
	return bits ^ bits >> 31;
}

struct sim_world *sim_world_new(uint64_t seed)
{
	struct sim_world *world = mem_zalloc(sizeof(*world));
	world->random_state = scramble(seed);
	world->latency = (struct sim_range){ 50, 500 };
	TAILQ_INIT(&world->hosts);
	TAILQ_INIT(&world->connections);
	return world;
}

void sim_world_free(struct sim_world *world)
{
	if (!world)
		return;
	/* A connection that has not been accepted yet has no owner to close it. */
	for (struct sim_host *host = TAILQ_FIRST(&world->hosts); host;
	     host = TAILQ_NEXT(host, link))
		sim_net_crashed(host->process);
	for (struct sim_host *host; (host = TAILQ_FIRST(&world->hosts));) {
		TAILQ_REMOVE(&world->hosts, host, link);
		sim_host_free(host);
	}
	while (map_pop(&world->routes))
		continue;
	free(world->heap);
	free(world);
}

uint64_t sim_world_now_us(const struct sim_world *world)
{
	return world->now_us;
}

uint64_t sim_world_random(struct sim_world *world, uint64_t bound)
{
	INVARIANT(bound > 0);
	world->random_state += GOLDEN_RATIO;
	return scramble(world->random_state) % bound;
}

bool sim_world_chance(struct sim_world *world, unsigned percent)
{
	return sim_world_random(world, 100) < percent;
}

uint64_t sim_draw(struct sim_world *world, struct sim_range range)
{
	INVARIANT(range.min_us <= range.max_us);
	return range.min_us + sim_world_random(world, range.max_us - range.min_us + 1);
}

uint64_t sim_world_trace(const struct sim_world *world)
{
	return world->trace;
}

void sim_trace_number(struct sim_world *world, uint64_t number)
{
	world->trace = scramble(world->trace ^ number) + GOLDEN_RATIO;
}

void sim_world_trace_add(struct sim_world *world, struct slice bytes)
{
	sim_trace_number(world, XXH3_64bits(bytes.data, bytes.len));
}

static bool is_earlier(const struct event *a, const struct event *b)
{
	return a->at_us != b->at_us ? a->at_us < b->at_us : a->order < b->order;
}

/* Fills the hole at `index` with `event`, moving the hole up or down to where it belongs. */
static void heap_place(struct sim_world *world, size_t index, struct event *event)
{
	struct event **heap = world->heap;
	for (;;) {
		size_t child = 2 * index + 1, next;
		if (child + 1 < world->heap_len && is_earlier(heap[child + 1], heap[child]))
			child++;
		if (index > 0 && is_earlier(event, heap[(index - 1) / 2]))
			next = (index - 1) / 2;
		else if (child < world->heap_len && is_earlier(heap[child], event))
			next = child;
		else
			break;
		heap[index] = heap[next];
		heap[index]->heap_index = index;
		index = next;
	}
	heap[index] = event;
	event->heap_index = index;
}

void sim_event_cancel(struct sim_world *world, struct event *event)
{
	if (event->state == EVENT_PARKED)
		TAILQ_REMOVE(&event->process->parked, event, parked_link);
	if (event->state == EVENT_QUEUED) {
		struct event *last = world->heap[--world->heap_len];
		if (last != event)
			heap_place(world, event->heap_index, last);
	}
	event->state = EVENT_IDLE;
}

void sim_event_schedule(struct sim_world *world, struct event *event, uint64_t delay_us)
{
	sim_event_cancel(world, event);
	if (event->process && event->process->dead)
		return;
	if (world->heap_len == world->heap_capacity) {
		world->heap_capacity = 2 * world->heap_capacity + 64;
		world->heap = mem_resize(world->heap, world->heap_capacity, sizeof(struct event *));
	}
	event->state = EVENT_QUEUED;
	event->at_us = world->now_us + delay_us;
	event->order = world->events_made++;
	heap_place(world, world->heap_len++, event);
}

bool sim_world_step(struct sim_world *world)
{
	if (world->heap_len == 0)
		return false;
	struct event *event = world->heap[0];
	struct process *process = event->process;
	sim_event_cancel(world, event);
	if (process && process->dead)
		return true;
	world->now_us = event->at_us;
	if (process && process->frozen) {
		event->state = EVENT_PARKED;
		TAILQ_INSERT_TAIL(&process->parked, event, parked_link);
		return true;
	}
	sim_trace_number(world, event->at_us);
	sim_trace_number(world, event->order);
	event->run(event);
	return true;
}

bool sim_world_run_until(struct sim_world *world, bool (*done)(void *arg), void *arg,
			 uint64_t limit_ms)
{
	uint64_t end_us = world->now_us + limit_ms * 1000;
	while (!done(arg)) {
		if (world->heap_len == 0 || world->heap[0]->at_us > end_us) {
			world->now_us = MAX(world->now_us, end_us);
			return false;
		}
		sim_world_step(world);
	}
	return true;
}

static bool never(void *arg UNUSED)
{
	return false;
}

void sim_world_run_for(struct sim_world *world, uint64_t ms)
{
	sim_world_run_until(world, never, NULL, ms);
}
