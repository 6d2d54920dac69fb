#include "mds/fs/volume.h"

#include "mds/core/row.h"

/* A stored 0 is one copy: an upgrade must not double what such a volume takes. */
#define STORED_DEFAULT_COPIES 127
#define FIRST_USER_PORT 1024

static void decode(uint64_t id, struct reader *row, struct volume *volume)
{
	volume->id = id;
	read_text(row, volume->name, sizeof(volume->name));
	volume->branch = read_varint(row);
	volume->root = read_varint(row);
	volume->created_ns = (int64_t)read_u64(row);
	volume->segment_bytes = row_read_count(row, SEGMENT_MAX_BYTES);
	row->failed |= volume->segment_bytes < SEGMENT_MIN_BYTES;
	uint64_t copies = read_varint(row);
	volume->copies = copies == STORED_DEFAULT_COPIES ? 0 : MAX(copies, 1);
	volume->has_objectives = read_u8(row);
	volume->keep_versions = read_varint(row);
	volume->keep_versions_ms = read_varint(row);
	volume->least_change = read_varint(row);
	read_text(row, volume->origin, sizeof(volume->origin));
	volume->snapshot_count = read_varint(row);
	volume->held_count = read_varint(row);
	volume->snapshots_change = read_varint(row);
	volume->snapshots_changed_ns = (int64_t)read_u64(row);
	volume->rule_count = row_read_count(row, VOLUME_MAX_RULES);
	for (size_t i = 0; i < volume->rule_count; i++) {
		address_decode(row, &volume->rules[i].network.base);
		volume->rules[i].network.prefix_bits = read_u8(row);
		volume->rules[i].flags = read_varint(row);
	}
	bool has_quota = row->rest.len > 0;
	volume->quota_bytes = has_quota ? read_varint(row) : 0;
	volume->quota_files = has_quota ? read_varint(row) : 0;
	volume->is_clone = row->rest.len > 0 && read_u8(row);
	bool has_site = row->rest.len > 0;
	volume->inode_base = has_site ? read_varint(row) : 0;
	volume->shown = has_site ? read_varint(row) : 0;
	volume->shown_view.branch = volume->shown ? read_varint(row) : 0;
	volume->shown_view.epoch = volume->shown ? read_varint(row) : 0;
	row_close(row, "volume");
}

bool volume_get(struct task *task, uint64_t id, struct volume *volume)
{
	struct reader row;
	if (!row_get(task, KEY(TABLE_VOLUME, id), &row))
		return false;
	decode(id, &row, volume);
	return true;
}

bool volume_find(struct task *task, struct slice name, struct volume *volume)
{
	if (name.len >= VOLUME_NAME_SIZE)
		return false;
	uint64_t id = row_get_number(task, key_append(KEY_NEW(TABLE_VOLUME_NAME), name));
	return id && volume_get(task, id, volume);
}

bool volume_next(struct task *task, uint64_t after, struct volume *volume)
{
	struct slice key, value;
	if (after == UINT64_MAX ||
	    !row_first(task, KEY(TABLE_VOLUME), KEY(TABLE_VOLUME, after + 1), &key, &value))
		return false;
	struct reader row = row_open(value);
	decode(key_part(key, 0), &row, volume);
	return true;
}

void volume_put(struct task *task, const struct volume *volume)
{
	struct slice name = slice_of_text(volume->name);
	struct buf *row = row_begin(task);
	buf_put_sized(row, name);
	buf_put_varint(row, volume->branch);
	buf_put_varint(row, volume->root);
	buf_put_u64(row, (uint64_t)volume->created_ns);
	buf_put_varint(row, volume->segment_bytes);
	buf_put_varint(row, volume->copies ? volume->copies : STORED_DEFAULT_COPIES);
	buf_put_u8(row, volume->has_objectives);
	buf_put_varint(row, volume->keep_versions);
	buf_put_varint(row, volume->keep_versions_ms);
	buf_put_varint(row, volume->least_change);
	buf_put_sized(row, slice_of_text(volume->origin));
	buf_put_varint(row, volume->snapshot_count);
	buf_put_varint(row, volume->held_count);
	buf_put_varint(row, volume->snapshots_change);
	buf_put_u64(row, (uint64_t)volume->snapshots_changed_ns);
	buf_put_varint(row, volume->rule_count);
	for (size_t i = 0; i < volume->rule_count; i++) {
		address_encode(row, &volume->rules[i].network.base);
		buf_put_u8(row, volume->rules[i].network.prefix_bits);
		buf_put_varint(row, volume->rules[i].flags);
	}
	bool has_site = volume->inode_base || volume->shown;
	if (volume_has_quota(volume) || volume->is_clone || has_site) {
		buf_put_varint(row, volume->quota_bytes);
		buf_put_varint(row, volume->quota_files);
		buf_put_u8(row, volume->is_clone);
	}
	if (has_site) {
		buf_put_varint(row, volume->inode_base);
		buf_put_varint(row, volume->shown);
	}
	if (volume->shown) {
		buf_put_varint(row, volume->shown_view.branch);
		buf_put_varint(row, volume->shown_view.epoch);
	}
	row_put(task, KEY(TABLE_VOLUME, volume->id));
	row_put_number(task, key_append(KEY_NEW(TABLE_VOLUME_NAME), name), volume->id);
	row_put_number(task, KEY(TABLE_VOLUME_LIST), counter_next(task, COUNTER_SERIAL));
}

void volume_free_name(struct task *task, const struct volume *volume)
{
	txn_delete(task->txn, key_append(KEY_NEW(TABLE_VOLUME_NAME), slice_of_text(volume->name)));
}

void volume_delete(struct task *task, const struct volume *volume)
{
	volume_free_name(task, volume);
	txn_delete(task->txn, KEY(TABLE_VOLUME, volume->id));
	row_put_number(task, KEY(TABLE_VOLUME_LIST), counter_next(task, COUNTER_SERIAL));
}

uint64_t volumes_change(struct task *task)
{
	return row_get_number(task, KEY(TABLE_VOLUME_LIST));
}

const struct export_rule *export_match(const struct export_rule *rules, size_t count,
				       const struct address *address)
{
	const struct export_rule *best = NULL;
	for (size_t i = 0; i < count; i++)
		if (network_contains(&rules[i].network, address) &&
		    (!best || rules[i].network.prefix_bits > best->network.prefix_bits))
			best = &rules[i];
	return best;
}

bool export_admits(const struct export_rule *rule, const struct address *address)
{
	return rule && (address->port < FIRST_USER_PORT || (rule->flags & EXPORT_ANY_PORT));
}
