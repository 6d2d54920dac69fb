#include "mds/blobs/blob.h"

#include <inttypes.h>

#include "mds/blobs/hold.h"
#include "mds/core/row.h"

/* Stored. */
enum { MARK_DEFERRED = 1, MARK_HAS_DROPPED = 2, MARK_INSISTED = 4, MARK_SUSPECT = 64 };
/* Stored with a copy's purpose. */
enum { PURPOSE_COLD = 64 };
/* Stored with a copy's state. */
enum { STATE_FOREIGN = 0x40 };

void copy_encode(struct buf *row, const struct copy *copy)
{
	buf_put_u64(row, copy->incarnation);
	buf_put_varint(row, copy->number);
	buf_put_sized(row, slice_of(copy->locator.bytes, copy->locator.len));
	buf_put_u32(row, copy->ids.uid);
	buf_put_u32(row, copy->ids.gid);
}

void copy_decode(struct reader *row, struct copy *copy)
{
	copy->incarnation = read_u64(row);
	copy->number = read_varint(row);
	struct slice locator = read_sized(row, ENGINE_MAX_LOCATOR_BYTES);
	copy->locator.len = locator.len;
	memcpy(copy->locator.bytes, locator.data, locator.len);
	copy->ids.uid = read_u32(row);
	copy->ids.gid = read_u32(row);
}

void copy_name(const struct copy *copy, char name[ENGINE_NAME_SIZE])
{
	text_format(name, ENGINE_NAME_SIZE, "%016" PRIx64 "-%016" PRIx64, copy->incarnation,
		    copy->number);
}

bool copy_parse_name(const char *name, struct copy *copy)
{
	char *rest, again[ENGINE_NAME_SIZE];
	copy->incarnation = strtoull(name, &rest, 16);
	copy->number = *rest == '-' ? strtoull(rest + 1, NULL, 16) : 0;
	copy_name(copy, again);
	return strcmp(name, again) == 0;
}

const char *copy_state_name(enum copy_state state)
{
	static const char *const names[] = { "ok", "unverified", "stale" };
	return names[state];
}

bool blob_get(struct task *task, uint64_t id, struct blob *blob)
{
	struct reader row;
	if (!row_get(task, KEY(TABLE_BLOB, id), &row))
		return false;
	*blob = (struct blob){ .id = id };
	blob->file.volume = read_varint(&row);
	blob->file.inode = read_varint(&row);
	blob->origin = read_varint(&row);
	blob->offset = read_varint(&row);
	blob->end = read_varint(&row);
	blob->references = read_varint(&row);
	blob->flags = read_varint(&row);
	blob->generation = read_varint(&row);
	blob->length = read_varint(&row);
	blob->wanted_length = read_varint(&row);
	blob->writer = read_varint(&row);
	blob->seen_mtime_ns = (int64_t)read_u64(&row);
	blob->seen_serial = read_varint(&row);
	blob->used_ms = read_varint(&row);
	uint8_t marks = read_u8(&row);
	blob->deferred = marks & MARK_DEFERRED;
	blob->has_dropped = marks & MARK_HAS_DROPPED;
	blob->insisted = marks & MARK_INSISTED;
	blob->suspect = marks & MARK_SUSPECT;
	blob->wanted_copies = row_read_count(&row, BLOB_MAX_WANTED_COPIES);
	blob->copy_count = row_read_count(&row, BLOB_MAX_COPIES);
	for (size_t i = 0; i < blob->copy_count; i++) {
		blob->copies[i].server = read_varint(&row);
		uint8_t state = read_u8(&row);
		blob->copies[i].foreign = state & STATE_FOREIGN;
		blob->copies[i].state = state & ~STATE_FOREIGN;
		row.failed |= blob->copies[i].state > COPY_STALE;
		uint8_t purpose = read_u8(&row);
		blob->copies[i].cold = purpose & PURPOSE_COLD;
		blob->copies[i].purpose = purpose & ~PURPOSE_COLD;
		row.failed |= blob->copies[i].purpose > COPY_LEAVING;
		copy_decode(&row, &blob->copies[i]);
	}
	row_close(&row, "blob");
	return true;
}

void blob_load(struct task *task, uint64_t id, struct blob *blob)
{
	INVARIANT(blob_get(task, id, blob));
}

static void store(struct task *task, const struct blob *blob)
{
	struct buf *row = row_begin(task);
	buf_put_varint(row, blob->file.volume);
	buf_put_varint(row, blob->file.inode);
	buf_put_varint(row, blob->origin);
	buf_put_varint(row, blob->offset);
	buf_put_varint(row, blob->end);
	buf_put_varint(row, blob->references);
	buf_put_varint(row, blob->flags);
	buf_put_varint(row, blob->generation);
	buf_put_varint(row, blob->length);
	buf_put_varint(row, blob->wanted_length);
	buf_put_varint(row, blob->writer);
	buf_put_u64(row, (uint64_t)blob->seen_mtime_ns);
	buf_put_varint(row, blob->seen_serial);
	buf_put_varint(row, blob->used_ms);
	buf_put_u8(row, blob->deferred * MARK_DEFERRED | blob->has_dropped * MARK_HAS_DROPPED |
				blob->insisted * MARK_INSISTED | blob->suspect * MARK_SUSPECT);
	buf_put_varint(row, blob->wanted_copies);
	buf_put_varint(row, blob->copy_count);
	for (size_t i = 0; i < blob->copy_count; i++) {
		buf_put_varint(row, blob->copies[i].server);
		buf_put_u8(row, blob->copies[i].state | blob->copies[i].foreign * STATE_FOREIGN);
		buf_put_u8(row, blob->copies[i].purpose | blob->copies[i].cold * PURPOSE_COLD);
		copy_encode(row, &blob->copies[i]);
	}
	row_put(task, KEY(TABLE_BLOB, blob->id));
}

static size_t count_uncached(const struct blob *blob, enum copy_state worst)
{
	size_t count = 0;
	for (size_t i = 0; i < blob->copy_count; i++)
		count += blob->copies[i].purpose != COPY_CACHED && blob->copies[i].state <= worst;
	return count;
}

struct server_usage blob_share_of(const struct blob *blob, uint64_t server)
{
	const struct copy *copy = blob->copies;
	while (copy < blob->copies + blob->copy_count && copy->server != server)
		copy++;
	if (copy == blob->copies + blob->copy_count)
		return (struct server_usage){ 0 };
	struct server_usage usage = { .copies = 1, .bytes = blob_bytes(blob) };
	if (!blob->references) {
		usage.dead_copies = 1;
		return usage;
	}
	/* A copy that is being made beside enough current ones puts nothing at risk. */
	size_t wanted = blob_has_cold_copy(blob, COPY_OK) ? 1 : blob->wanted_copies;
	bool at_risk = count_uncached(blob, COPY_UNVERIFIED) < wanted;
	size_t made = count_uncached(blob, COPY_STALE);
	usage.cached_copies = copy->purpose == COPY_CACHED;
	usage.unverified_copies = copy->state == COPY_UNVERIFIED;
	if (at_risk && blob->deferred && blob->copies[0].purpose == COPY_CACHED) {
		usage.awaiting_copies = copy == blob->copies;
		return usage;
	}
	usage.stale_copies = at_risk && copy->state == COPY_STALE;
	if (copy == blob->copies && made < wanted)
		usage.missing_copies = wanted - made;
	return usage;
}

static void account_server(struct task *task, uint64_t id, uint64_t server, const struct blob *old,
			   const struct blob *new)
{
	struct server_usage was = blob_share_of(old, server), is = blob_share_of(new, server);
	if (memcmp(&was, &is, sizeof(was)) == 0)
		return;
	if (!was.copies)
		row_put_number(task, KEY(TABLE_SERVER_BLOB, server, id), 0);
	else if (!is.copies)
		txn_delete(task->txn, KEY(TABLE_SERVER_BLOB, server, id));
	struct server_usage usage = server_usage_get(task, server);
	usage.copies += is.copies - was.copies;
	usage.bytes += is.bytes - was.bytes;
	usage.stale_copies += is.stale_copies - was.stale_copies;
	usage.unverified_copies += is.unverified_copies - was.unverified_copies;
	usage.missing_copies += is.missing_copies - was.missing_copies;
	usage.dead_copies += is.dead_copies - was.dead_copies;
	usage.cached_copies += is.cached_copies - was.cached_copies;
	usage.awaiting_copies += is.awaiting_copies - was.awaiting_copies;
	server_usage_put(task, server, &usage);
}

static void account_servers(struct task *task, uint64_t id, const struct blob *old,
			    const struct blob *new)
{
	for (size_t i = 0; i < old->copy_count; i++)
		account_server(task, id, old->copies[i].server, old, new);
	for (size_t i = 0; i < new->copy_count; i++)
		if (!blob_share_of(old, new->copies[i].server).copies)
			account_server(task, id, new->copies[i].server, old, new);
}

unsigned blob_active_flags(const struct blob *blob)
{
	return blob->references && (blob->flags & BLOB_ACTIVE) ? blob->flags : 0;
}

static struct active_count activity_of(const struct blob *blob)
{
	unsigned flags = blob_active_flags(blob);
	return (struct active_count){ flags != 0,
				      (flags & BLOB_FENCING) && !(flags & BLOB_FAILING) };
}

static void account_activity(struct task *task, const struct blob *old, const struct blob *new)
{
	struct file_id file = new->file;
	INVARIANT(!blob_active_flags(old) || file_id_equal(old->file, file));
	if (blob_active_flags(old) == blob_active_flags(new))
		return;
	struct slice entry = KEY(TABLE_ACTIVE_BLOB, file.volume, file.inode, ~new->offset, new->id);
	if (blob_active_flags(new))
		row_put_number(task, entry, new->flags);
	else
		txn_delete(task->txn, entry);

	struct active_count was = activity_of(old), is = activity_of(new);
	if (was.blobs == is.blobs && was.fencing == is.fencing)
		return;
	struct active_count count = blobs_count_active(task, file);
	struct slice total = KEY(TABLE_ACTIVE_COUNT, file.volume, file.inode);
	count.blobs += is.blobs - was.blobs;
	count.fencing += is.fencing - was.fencing;
	if (count.blobs == 0) {
		txn_delete(task->txn, total);
		return;
	}
	struct buf *row = row_begin(task);
	buf_put_varint(row, count.blobs);
	buf_put_varint(row, count.fencing);
	row_put(task, total);
}

static unsigned order_of(const struct copy *copy)
{
	return 2 * copy->state + copy->cold;
}

static void sort_copies(struct blob *blob)
{
	for (size_t i = 1; i < blob->copy_count; i++)
		for (size_t j = i;
		     j > 0 && order_of(&blob->copies[j]) < order_of(&blob->copies[j - 1]); j--) {
			struct copy swapped = blob->copies[j];
			blob->copies[j] = blob->copies[j - 1];
			blob->copies[j - 1] = swapped;
		}
}

bool blob_has_foreign_copy(const struct blob *blob)
{
	for (size_t i = 0; i < blob->copy_count; i++)
		if (blob->copies[i].foreign)
			return true;
	return false;
}

void blob_put(struct task *task, struct blob *blob)
{
	INVARIANT(!(blob->flags & BLOB_CHANGING) || !blob_has_foreign_copy(blob));
	/* Once in doubt it cannot be mended. */
	if (blob->copies[0].foreign && blob->copies[0].state == COPY_UNVERIFIED)
		blob->copies[0].state = COPY_STALE;
	sort_copies(blob);
	INVARIANT(blob->copy_count > 0 && blob->copies[0].state == COPY_OK);
	INVARIANT(!(blob->flags & BLOB_CHANGING) || !blob_has_cold_copy(blob, COPY_STALE));
	struct blob old = { 0 };
	blob_get(task, blob->id, &old);
	account_servers(task, blob->id, &old, blob);
	account_activity(task, &old, blob);
	store(task, blob);
	if ((old.flags & ~blob->flags) || (blob->flags & ~old.flags & BLOB_FAILING) ||
	    !blob->references)
		core_notify(task->core, file_topic(blob->file));
}

void blob_delete(struct task *task, const struct blob *blob)
{
	INVARIANT(blob->references == 0);
	account_servers(task, blob->id, blob, &(struct blob){ 0 });
	txn_delete(task->txn, KEY(TABLE_BLOB, blob->id));
}

static size_t copies_up_to(const struct blob *blob, enum copy_state worst)
{
	size_t count = 0;
	while (count < blob->copy_count && blob->copies[count].state <= worst)
		count++;
	return count;
}

size_t blob_current_copies(const struct blob *blob)
{
	return copies_up_to(blob, COPY_UNVERIFIED);
}

size_t blob_ok_copies(const struct blob *blob)
{
	return copies_up_to(blob, COPY_OK);
}

bool blob_has_cold_copy(const struct blob *blob, enum copy_state worst)
{
	for (size_t i = 0; i < blob->copy_count; i++)
		if (blob->copies[i].cold && blob->copies[i].state <= worst)
			return true;
	return false;
}

struct copy *blob_copy_on(struct blob *blob, uint64_t server)
{
	for (size_t i = 0; i < blob->copy_count; i++)
		if (blob->copies[i].server == server)
			return &blob->copies[i];
	return NULL;
}

bool blob_has_left_copies(const struct blob *blob)
{
	return blob->has_dropped || blob_current_copies(blob) < blob->copy_count ||
	       blob->copies[0].foreign;
}

void blob_want_fence(struct task *task, struct blob *blob)
{
	if (blob->flags & BLOB_FENCING)
		return;
	blob->flags = (blob->flags & ~BLOB_MENDING) | BLOB_FENCING;
	blob->generation++;
	job_add(task, JOB_TEND_BLOB, (struct job_subject){ .first = blob->id }, 0);
}

void blob_suspect(struct task *task, struct blob *blob)
{
	if (!blob_has_cold_copy(blob, COPY_OK) || blob->suspect)
		return;
	blob->suspect = true;
	blob->flags &= ~BLOB_FENCING;
	blob_want_fence(task, blob);
}

void blob_want_length(struct task *task, struct blob *blob, uint64_t length)
{
	INVARIANT(!(blob->flags & ~BLOB_UNSETTLED) && length > blob->offset && length <= blob->end);
	blob->flags |= BLOB_RESIZING;
	blob->wanted_length = length;
	/* Growing to the segment's end can cut nothing, however late the call arrives. Any other
	 * size is set under ids that are granted only after the reply. */
	if (length == blob->end) {
		job_add(task, JOB_TEND_BLOB, (struct job_subject){ .first = blob->id }, 0);
		return;
	}
	INVARIANT(!(blob->flags & BLOB_UNSETTLED));
	blob_want_fence(task, blob);
}

void blob_doubt(struct blob *blob)
{
	for (size_t i = 1; i < blob->copy_count; i++)
		if (blob->copies[i].state == COPY_OK && !blob->copies[i].cold)
			blob->copies[i].state = COPY_UNVERIFIED;
}

void blob_drop_copy(struct task *task, struct blob *blob, size_t index)
{
	INVARIANT(!blob->flags && (index > 0 || blob_ok_copies(blob) > 1));
	struct blob tombstone = *blob;
	tombstone.id = counter_next(task, COUNTER_SERIAL);
	tombstone.references = 0;
	tombstone.copy_count = 1;
	tombstone.copies[0] = blob->copies[index];
	tombstone.copies[0].state = COPY_OK;
	memmove(&blob->copies[index], &blob->copies[index + 1],
		(--blob->copy_count - index) * sizeof(blob->copies[0]));
	blob->has_dropped = true;
	blob->generation++; /* So that a read which finds the file gone condemns nothing. */
	blob_put(task, blob);
	blob_put(task, &tombstone);
	tombstone_discard(task, tombstone.id, blob->id);
}

void blob_revoke(struct task *task, struct blob *blob)
{
	if (blob->flags & BLOB_UNSETTLED)
		blob_doubt(blob);
	blob_want_fence(task, blob);
	blob_put(task, blob);
}

pt_err blob_wait(struct task *task, const struct blob *blob)
{
	return blob->flags & BLOB_FAILING ? PT_ERR_IO : task_wait_for(task, file_topic(blob->file));
}

void blob_reference(struct task *task, uint64_t id)
{
	struct blob blob;
	blob_load(task, id, &blob);
	INVARIANT(blob.references > 0 && !(blob.flags & BLOB_CHANGING));
	blob.references++;
	blob_put(task, &blob);
}

void blob_unreference(struct task *task, uint64_t id)
{
	struct blob blob;
	blob_load(task, id, &blob);
	INVARIANT(blob.references > 0);
	if (--blob.references == 0)
		tombstone_discard(task, id, id);
	blob_put(task, &blob);
}

struct active_count blobs_count_active(struct task *task, struct file_id file)
{
	struct active_count count = { 0 };
	struct reader row;
	if (row_get(task, KEY(TABLE_ACTIVE_COUNT, file.volume, file.inode), &row)) {
		count.blobs = read_varint(&row);
		count.fencing = read_varint(&row);
		row_close(&row, "active blob count");
	}
	return count;
}

static size_t list_active(struct task *task, struct file_id file, unsigned with, unsigned without,
			  uint64_t *ids, size_t max)
{
	uint64_t left = blobs_count_active(task, file).blobs;
	if (left == 0)
		return 0;
	struct slice prefix = KEY(TABLE_ACTIVE_BLOB, file.volume, file.inode), key, value;
	struct cursor *cursor = txn_scan(task->txn, prefix, prefix);
	size_t count = 0;
	for (; left && count < max && cursor_next(cursor, &key, &value); left--)
		if ((row_number(value) & with) && !(row_number(value) & without))
			ids[count++] = key_part(key, 3);
	cursor_close(cursor);
	return count;
}

size_t blobs_list_active(struct task *task, struct file_id file, unsigned flags, uint64_t *ids,
			 size_t max)
{
	return list_active(task, file, flags, BLOB_FAILING, ids, max);
}

bool blob_find_changing(struct task *task, struct file_id file, struct blob *blob)
{
	uint64_t id;
	return list_active(task, file, BLOB_CHANGING, 0, &id, 1) && blob_get(task, id, blob);
}
