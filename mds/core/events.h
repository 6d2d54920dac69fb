/* events.h: what has happened to the cluster, for people to read. Each kind has a ring of its own
 * in the store, so that a flood of one kind does not push out the others. */
#pragma once

#include "mds/core/core.h"

#define EVENTS_PER_KIND 256
#define EVENT_TEXT_SIZE 512

/* Stored: add at the end, with a name in events.c and a row in docs/troubleshooting.md. */
enum event_kind {
	EVENT_LEADER,
	EVENT_SERVER_DOWN,
	EVENT_SERVER_UP,
	EVENT_LEASE_EXPIRED,
	EVENT_CLIENT_EVICTED,
	EVENT_LAYOUT_REVOKED,
	EVENT_COPY_STALE,
	EVENT_COPY_FAILING,
	EVENT_MEMBER_ADDED,
	EVENT_MEMBER_REMOVED,
	EVENT_MEMBER_DOWN,
	EVENT_MEMBER_UP,
	EVENT_ROLLBACK,
	EVENT_SCHEDULE_FAILED,
	EVENT_VERSION_MISSED,
	EVENT_COPY_PROMOTED,
	EVENT_SERVER_LOST,
	EVENT_SERVER_EMPTY,
	EVENT_COPY_DAMAGED,
	EVENT_DRILL,
	EVENT_UPGRADE,
	EVENT_BACKUP,
	EVENT_SOURCE_CHANGED,
	EVENT_IMPORT,
	EVENT_REPLICATION,
	EVENT_REPLICATION_FAILED,
};

struct event {
	uint64_t id; /* Rises, with gaps. */
	uint64_t time_ms;
	const char *kind;
	char text[EVENT_TEXT_SIZE];
};

/* Part of the step's transaction. A long text is cut. */
void event_add(struct task *task, enum event_kind kind, const char *format, ...) PRINTF_LIKE(3, 4);
/* From outside a step. The event is lost if leadership ends before it commits. */
void event_post(struct core *core, enum event_kind kind, const char *format, ...) PRINTF_LIKE(3, 4);
/* Finds the event with the lowest id at or above `from`. */
bool event_find(struct task *task, uint64_t from, struct event *event);
/* Finds the newest of a kind, or the one `back` places before it. */
bool event_find_recent(struct task *task, enum event_kind kind, size_t back, struct event *event);
/* NULL past the last kind. */
const char *event_kind_name(unsigned kind);
