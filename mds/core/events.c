#include "mds/core/events.h"

#include <stdarg.h>
#include <stdio.h>

#include "mds/core/row.h"

static const char *const kind_names[] = {
	[EVENT_LEADER] = "leader",
	[EVENT_SERVER_DOWN] = "data-server-down",
	[EVENT_SERVER_UP] = "data-server-up",
	[EVENT_LEASE_EXPIRED] = "lease-expired",
	[EVENT_CLIENT_EVICTED] = "client-evicted",
	[EVENT_LAYOUT_REVOKED] = "layout-revoked",
	[EVENT_COPY_STALE] = "copy-stale",
	[EVENT_COPY_FAILING] = "copy-failing",
	[EVENT_MEMBER_ADDED] = "member-added",
	[EVENT_MEMBER_REMOVED] = "member-removed",
	[EVENT_MEMBER_DOWN] = "member-down",
	[EVENT_MEMBER_UP] = "member-up",
	[EVENT_ROLLBACK] = "rollback",
	[EVENT_SCHEDULE_FAILED] = "schedule-failed",
	[EVENT_VERSION_MISSED] = "version-missed",
	[EVENT_COPY_PROMOTED] = "copy-promoted",
	[EVENT_SERVER_LOST] = "data-server-lost",
	[EVENT_SERVER_EMPTY] = "data-server-empty",
	[EVENT_COPY_DAMAGED] = "copy-damaged",
	[EVENT_DRILL] = "drill",
	[EVENT_UPGRADE] = "upgrade",
	[EVENT_BACKUP] = "backup",
	[EVENT_SOURCE_CHANGED] = "source-changed",
	[EVENT_IMPORT] = "import",
	[EVENT_REPLICATION] = "replication",
	[EVENT_REPLICATION_FAILED] = "replication-failed",
};

_Static_assert(ARRAY_LEN(kind_names) <= CORE_MAX_EVENT_KINDS, "each kind has a counter");

const char *event_kind_name(unsigned kind)
{
	return kind < ARRAY_LEN(kind_names) ? kind_names[kind] : NULL;
}

struct posting {
	struct task task;
	enum event_kind kind;
	char text[EVENT_TEXT_SIZE];
};

static void store(struct task *task, enum event_kind kind, const char *text)
{
	uint64_t id = counter_next(task, COUNTER_SERIAL);
	uint64_t place = row_get_number(task, KEY(TABLE_EVENT_RING, kind));
	uint64_t oldest = row_get_number(task, KEY(TABLE_EVENT_RING, kind, place));
	if (oldest)
		txn_delete(task->txn, KEY(TABLE_EVENT, oldest));
	row_put_number(task, KEY(TABLE_EVENT_RING, kind, place), id);
	row_put_number(task, KEY(TABLE_EVENT_RING, kind), (place + 1) % EVENTS_PER_KIND);

	struct buf *row = row_begin(task);
	buf_put_varint(row, kind);
	buf_put_varint(row, task_wall_ms(task));
	buf_put_sized(row, slice_of_text(text));
	row_put(task, KEY(TABLE_EVENT, id));
	core_meters(task->core)->events[kind]++;
}

void event_add(struct task *task, enum event_kind kind, const char *format, ...)
{
	char text[EVENT_TEXT_SIZE];
	va_list args;
	va_start(args, format);
	(void)vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	store(task, kind, text);
}

static pt_err posting_step(struct task *task)
{
	const struct posting *posting = CONTAINER_OF(task, struct posting, task);
	store(task, posting->kind, posting->text);
	return PT_OK;
}

static void posting_finish(struct task *task, UNUSED bool confirmed)
{
	free(CONTAINER_OF(task, struct posting, task));
}

void event_post(struct core *core, enum event_kind kind, const char *format, ...)
{
	static const struct task_ops ops = { posting_step, posting_finish };
	if (!core_is_serving(core))
		return;
	struct posting *posting = mem_alloc(sizeof(*posting));
	va_list args;
	va_start(args, format);
	(void)vsnprintf(posting->text, sizeof(posting->text), format, args);
	va_end(args);
	posting->kind = kind;
	task_start(core, &posting->task, &ops);
}

bool event_find(struct task *task, uint64_t from, struct event *event)
{
	struct slice key, value;
	if (!row_first(task, KEY(TABLE_EVENT), KEY(TABLE_EVENT, from), &key, &value))
		return false;
	struct reader row = row_open(value);
	uint64_t kind = read_varint(&row);
	event->id = key_part(key, 0);
	event->kind = kind < ARRAY_LEN(kind_names) ? kind_names[kind] : "unknown";
	event->time_ms = read_varint(&row);
	read_text(&row, event->text, sizeof(event->text));
	row_close(&row, "event");
	return true;
}

bool event_find_recent(struct task *task, enum event_kind kind, size_t back, struct event *event)
{
	INVARIANT(back < EVENTS_PER_KIND);
	uint64_t next = row_get_number(task, KEY(TABLE_EVENT_RING, kind));
	uint64_t place = (next + EVENTS_PER_KIND - 1 - back) % EVENTS_PER_KIND;
	uint64_t id = row_get_number(task, KEY(TABLE_EVENT_RING, kind, place));
	return id && event_find(task, id, event);
}
