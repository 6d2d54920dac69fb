/* The leader's groups. A row points at its newest pending value, and a key that is written twice
 * in a group is there once. */
#include "kv/entry.h"
#include "kv/layers.h"

struct group_write {
	struct row *row;
	struct value *value;
};

struct group {
	TAILQ_ENTRY(group) link;
	kv_ticket ticket;
	size_t bytes; /* Once encoded. */
	struct group_write *writes;
	uint32_t count, capacity;
};

static struct group *start_group(struct pending *pending)
{
	struct group *group = mem_zalloc(sizeof(*group));
	group->ticket = ++pending->last_ticket;
	group->bytes = ENTRY_HEADER_BYTES;
	pending->bytes += group->bytes;
	TAILQ_INSERT_TAIL(&pending->groups, group, link);
	if (!pending->oldest_unsealed)
		pending->oldest_unsealed = group;
	return group;
}

static struct group *newest_unsealed(struct pending *pending)
{
	return pending->oldest_unsealed ? TAILQ_LAST(&pending->groups, group_list)
					: start_group(pending);
}

static struct kv_write as_kv_write(const struct group_write *write)
{
	if (!write->value)
		return (struct kv_write){ .key = row_key(write->row), .is_deletion = true };
	return (struct kv_write){ .key = row_key(write->row), .value = value_slice(write->value) };
}

static size_t encoded_bytes(const struct group_write *write)
{
	struct kv_write plain = as_kv_write(write);
	return entry_write_bytes(&plain);
}

static void add_write(struct group *group, struct row *row, struct value *value)
{
	if (row->pending_ticket == group->ticket) {
		group->bytes -= encoded_bytes(&group->writes[row->pending_write]);
		value_release(row->pending);
	} else {
		if (group->count == group->capacity) {
			group->capacity = MAX(2 * group->capacity, 32);
			group->writes =
				mem_resize(group->writes, group->capacity, sizeof(*group->writes));
		}
		row->pending_ticket = group->ticket;
		row->pending_write = group->count++;
	}
	row->pending = value;
	group->writes[row->pending_write] = (struct group_write){ row, value };
	group->bytes += encoded_bytes(&group->writes[row->pending_write]);
}

kv_ticket pending_add(struct kv *kv, const struct txn *txn)
{
	struct group *group = newest_unsealed(&kv->pending);
	if (group->bytes >= KV_GROUP_BYTES)
		group = start_group(&kv->pending);

	kv->pending.bytes -= group->bytes;
	for (size_t i = 0; i < txn->write_count; i++) {
		const struct txn_write *write = &txn->writes[i];
		bool is_last_of_row = write->row->txn_write == i + 1;
		if (is_last_of_row)
			add_write(group, write->row,
				  write->is_deletion ? NULL : value_new(write->value));
	}
	kv->pending.bytes += group->bytes;
	return group->ticket;
}

kv_ticket kv_barrier(struct kv *kv)
{
	INVARIANT(!kv->txn.is_open);
	return newest_unsealed(&kv->pending)->ticket;
}

kv_ticket txn_raise_format(struct txn *txn)
{
	struct pending *pending = &txn->kv->pending;
	kv_ticket ticket = newest_unsealed(pending)->ticket;
	if (!pending->raised_ticket)
		pending->raised_ticket = ticket;
	return ticket;
}

unsigned kv_format(const struct kv *kv)
{
	return kv->pending.raised_ticket ? KV_NEWEST_FORMAT : kv->format;
}

size_t kv_pending_bytes(const struct kv *kv)
{
	return kv->pending.bytes;
}

size_t kv_next_entry_bytes(const struct kv *kv)
{
	return kv->pending.oldest_unsealed ? kv->pending.oldest_unsealed->bytes : 0;
}

kv_ticket kv_seal(struct kv *kv, struct buf *entry)
{
	struct group *group = kv->pending.oldest_unsealed;
	INVARIANT(!kv->txn.is_open && group);
	kv->pending.oldest_unsealed = TAILQ_NEXT(group, link);

	buf_reserve(entry, group->bytes);
	entry_put_header(entry,
			 group->ticket >= kv->pending.raised_ticket ? kv_format(kv) : kv->format,
			 group->count);
	for (uint32_t i = 0; i < group->count; i++) {
		struct kv_write write = as_kv_write(&group->writes[i]);
		entry_put_write(entry, &write);
	}
	return group->ticket;
}

static void remove_oldest(struct kv *kv)
{
	struct group *group = TAILQ_FIRST(&kv->pending.groups);
	for (uint32_t i = 0; i < group->count; i++) {
		struct row *row = group->writes[i].row;
		value_release(group->writes[i].value);
		if (row->pending_ticket != group->ticket)
			continue;
		row->pending_ticket = 0;
		row->pending = NULL;
		rows_place(&kv->rows, row);
	}
	kv->pending.bytes -= group->bytes;
	TAILQ_REMOVE(&kv->pending.groups, group, link);
	free(group->writes);
	free(group);
	rows_trim(&kv->rows);
}

void kv_retire(struct kv *kv, kv_ticket ticket)
{
	const struct group *oldest = TAILQ_FIRST(&kv->pending.groups);
	INVARIANT(!kv->txn.is_open);
	INVARIANT(oldest && oldest->ticket == ticket && oldest != kv->pending.oldest_unsealed);
	remove_oldest(kv);
}

void kv_drop_pending(struct kv *kv)
{
	INVARIANT(!kv->txn.is_open);
	kv->pending.oldest_unsealed = NULL;
	kv->pending.raised_ticket = 0;
	while (!TAILQ_EMPTY(&kv->pending.groups))
		remove_oldest(kv);
}
