/* audit.c: /v1/audit. */
#include "mds/control/audit.h"

#include "common/config.h"
#include "mds/control/listing.h"
#include "mds/core/row.h"

#define TEXT_SIZE 2048
#define VALUE_SIZE 512
#define MAX_TARGET_BYTES 512
#define ANNOUNCE_MS 1000
#define HIDDEN "(hidden)"

struct audit_entry {
	uint64_t id, time_ms;
	uint64_t outcome, role;
	uint64_t ring_size; /* Not stored. */
	char token[TOKEN_NAME_SIZE];
	struct address_text from;
	char text[TEXT_SIZE];
};

static void mark_cut(char *text, size_t size)
{
	memcpy(text + size - sizeof("..."), "...", sizeof("..."));
}

static void entry_put(struct task *task, const struct audit_entry *entry)
{
	struct buf *row = row_begin(task);
	buf_put_varint(row, entry->time_ms);
	buf_put_varint(row, entry->outcome);
	buf_put_varint(row, entry->role);
	buf_put_sized(row, slice_of_text(entry->token));
	buf_put_sized(row, slice_of_text(entry->from.text));
	buf_put_sized(row, slice_of_text(entry->text));
	row_put(task, KEY(TABLE_AUDIT, entry->id));
}

/* Gives it the next id, in place of the oldest entry of its ring. */
static void entry_add(struct task *task, struct audit_entry *entry)
{
	uint64_t ring = entry->role == ROLE_ADMIN;
	uint64_t place = row_get_number(task, KEY(TABLE_AUDIT_RING, ring));
	uint64_t oldest = row_get_number(task, KEY(TABLE_AUDIT_RING, ring, place));
	if (oldest)
		txn_delete(task->txn, KEY(TABLE_AUDIT, oldest));
	entry->id = row_get_number(task, KEY(TABLE_AUDIT_RING)) + 1;
	row_put_number(task, KEY(TABLE_AUDIT_RING), entry->id);
	row_put_number(task, KEY(TABLE_AUDIT_RING, ring, place), entry->id);
	row_put_number(task, KEY(TABLE_AUDIT_RING, ring), (place + 1) % entry->ring_size);
	entry->time_ms = task_wall_ms(task);
	entry_put(task, entry);
}

static struct audit_entry entry_of(const struct control_call *call, enum audit_outcome outcome)
{
	struct audit_entry entry = { .id = call->audit.id,
				     .time_ms = call->audit.time_ms,
				     .outcome = outcome,
				     .role = call->caller.role,
				     .ring_size = call->control->audit_entries_kept };
	if (!entry.ring_size)
		entry.ring_size = AUDIT_ENTRIES_KEPT;
	if (call->origin.address.version)
		entry.from = address_format_ip(&call->origin.address);
	text_format(entry.token, sizeof(entry.token), "%s", call->caller.name);
	if (!text_format(entry.text, sizeof(entry.text), "%s", call->audit.text))
		mark_cut(entry.text, sizeof(entry.text));
	return entry;
}

void audit_note(struct control_call *call, enum audit_outcome outcome)
{
	struct task *task = &call->request.task;
	struct audit_entry entry = entry_of(call, outcome);
	struct reader row;
	if (entry.id && row_get(task, KEY(TABLE_AUDIT, entry.id), &row))
		entry_put(task, &entry);
	else
		entry_add(task, &entry);
	call->audit.id = entry.id;
	call->audit.time_ms = entry.time_ms;
}

struct announcement {
	struct task task;
	struct audit_entry entry;
	struct env_timer *patience;
	struct control_call *call; /* NULL once it has gone on. */
	void (*then)(struct control_call *call);
};

static void go_on(void *arg)
{
	struct announcement *announcement = arg;
	struct control_call *call = announcement->call;
	announcement->call = NULL;
	if (call)
		announcement->then(call);
}

static pt_err announcement_step(struct task *task)
{
	entry_add(task, &CONTAINER_OF(task, struct announcement, task)->entry);
	return PT_OK;
}

static void announcement_finish(struct task *task, bool confirmed UNUSED)
{
	struct announcement *announcement = CONTAINER_OF(task, struct announcement, task);
	env_timer_free(announcement->patience);
	go_on(announcement);
	free(announcement);
}

void audit_announce(struct control_call *call, void (*then)(struct control_call *call))
{
	static const struct task_ops ops = { announcement_step, announcement_finish };
	struct core *core = node_mds(call->control->node)->core;
	struct announcement *announcement = mem_alloc(sizeof(*announcement));
	*announcement = (struct announcement){
		.entry = entry_of(call, AUDIT_BEGUN),
		.patience = env_timer_new(core_env(core), go_on, announcement),
		.call = call,
		.then = then,
	};
	env_timer_start(announcement->patience, ANNOUNCE_MS);
	task_start(core, &announcement->task, &ops);
}

static bool sounds_secret(const char *key)
{
	return strcasestr(key, "secret") || strcasestr(key, "token") || strcasestr(key, "passw") ||
	       strcasestr(key, "credential") || strcasestr(key, "key");
}

/* A plug-in's URL may have a password before its host, or in its query. Each value is cut, so that
 * a long one leaves room for the others. */
static json_t *without_credentials(const char *text)
{
	char shown[VALUE_SIZE];
	const char *host = strstr(text, "://");
	bool whole = text_format(shown, sizeof(shown), "%s", text);
	if (host && text[0] != '/') {
		host += strlen("://");
		const char *at = strrchr(host, '@'), *query = strchr(host, '?');
		const char *rest = !at ? host : query && query < at ? query : at;
		size_t len = strcspn(rest, "?");
		whole = text_format(shown, sizeof(shown), "%.*s%s%.*s%s", (int)(host - text), text,
				    at ? HIDDEN : "", (int)len, rest, rest[len] ? "?" HIDDEN : "");
	}
	if (!whole)
		mark_cut(shown, sizeof(shown));
	return json_of_text(shown);
}

static json_t *without_secrets(json_t *value)
{
	const char *key;
	json_t *inner, *copy;
	size_t i;
	if (json_is_object(value)) {
		copy = json_object();
		json_object_foreach(value, key, inner)
			json_object_set_new(copy, key,
					    sounds_secret(key) ? json_string(HIDDEN)
							       : without_secrets(inner));
	} else if (json_is_array(value)) {
		copy = json_array();
		json_array_foreach(value, i, inner)
			json_array_append_new(copy, without_secrets(inner));
	} else {
		copy = json_is_string(value) ? without_credentials(json_string_value(value))
					     : json_incref(value);
	}
	return copy;
}

static void put_fields(struct buf *text, const char *lead, json_t *object)
{
	if (json_object_size(object) == 0)
		return;
	json_t *fields = without_secrets(object);
	char *dump = json_dumps(fields, JSON_COMPACT | JSON_ENSURE_ASCII);
	INVARIANT(dump);
	buf_put(text, lead, strlen(lead));
	buf_put(text, dump, strlen(dump));
	free(dump);
	json_decref(fields);
}

/* It is all printable ASCII, so that a name can neither forge a line nor steer a terminal. */
void audit_describe(struct control_call *call, const char *method, const char *target)
{
	struct buf text = { 0 };
	buf_put(&text, method, strlen(method));
	buf_put_u8(&text, ' ');
	buf_put(&text, target, MIN(strcspn(target, "?"), MAX_TARGET_BYTES));
	if (strcmp(method, "DELETE") != 0) /* Which ignores its body. */
		put_fields(&text, " ", call->body);
	put_fields(&text, " ?", call->query);
	for (size_t i = 0; i < text.len; i++)
		if (text.data[i] < ' ' || text.data[i] > '~')
			text.data[i] = '?';
	buf_put_u8(&text, '\0');
	call->audit.text = (char *)text.data;
}

static void entry_read(struct slice key, struct slice value, struct audit_entry *entry)
{
	struct reader row = row_open(value);
	entry->id = key_part(key, 0);
	entry->time_ms = read_varint(&row);
	entry->outcome = read_varint(&row);
	entry->role = read_varint(&row);
	read_text(&row, entry->token, sizeof(entry->token));
	read_text(&row, entry->from.text, sizeof(entry->from.text));
	read_text(&row, entry->text, sizeof(entry->text));
	row_close(&row, "audit");
}

static json_t *entry_to_json(const struct audit_entry *entry)
{
	/* clang-format off */
	return json_pack("{s:o, s:o, s:o, s:s, s:o, s:o, s:s}",
		"id", json_of_count(entry->id),
		"time_ms", json_of_count(entry->time_ms),
		"token", json_of_text(entry->token),
		"role", role_name(entry->role),
		"address", json_of_text(entry->from.text),
		"request", json_of_text(entry->text),
		"outcome", entry->outcome == AUDIT_DONE ? "done"
			 : entry->outcome == AUDIT_FAILED ? "failed" : "begun");
	/* clang-format on */
}

pt_err list_audit(struct control_call *call, struct error *error)
{
	struct task *task = &call->request.task;
	const char *last = json_string_value(json_object_get(call->query, "last"));
	uint64_t from, count, newest = row_get_number(task, KEY(TABLE_AUDIT_RING));
	struct audit_entry entry;
	struct slice key, value;
	TRY(page_begin(call, &from, 1, error));
	if (last && !parse_number(last, &count))
		return error_set(error, PT_ERR_INVALID, "'last' must be a whole number");
	if (last && !from)
		from = newest - MIN(count, newest) + 1;
	for (; row_first(task, KEY(TABLE_AUDIT), KEY(TABLE_AUDIT, from), &key, &value);
	     from = entry.id + 1) {
		entry_read(key, value, &entry);
		if (page_is_full(call)) {
			page_set_next(call, &entry.id, 1);
			break;
		}
		page_add(call, entry_to_json(&entry));
	}
	return PT_OK;
}
