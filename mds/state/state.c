#include "mds/state/state.h"

#include "mds/core/format.h"
#include "mds/core/row.h"

#define STATE_KEY(state)                                                                           \
	KEY(TABLE_STATE, (state)->file.volume, (state)->file.inode, (state)->kind,                 \
	    (state)->client, (state)->kind == STATE_LAYOUT ? 0 : (state)->id)
#define CLIENT_KEY(state) KEY(TABLE_CLIENT_STATE, (state)->client, (state)->kind, (state)->id)

#define USE_FIELDS(use)                                                                            \
	{                                                                                          \
		&(use).opens, &(use).locks, &(use).layouts, &(use).readers, &(use).writers,        \
			&(use).read_deniers, &(use).write_deniers, &(use).recalled                 \
	}

static struct range read_range(struct reader *row)
{
	uint64_t start = read_varint(row);
	return (struct range){ start, read_varint(row) };
}

static void put_range(struct buf *row, struct range range)
{
	buf_put_varint(row, range.start);
	buf_put_varint(row, range.end);
}

static void decode_locks(struct task *task, struct reader *row, struct state *state)
{
	state->open_id = read_varint(row);
	state->lock_count = row_read_count(row, STATE_MAX_LOCKS);
	struct lock *locks = txn_alloc(task->txn, (state->lock_count + 1) * sizeof(*locks));
	for (size_t i = 0; i < state->lock_count; i++) {
		locks[i].range = read_range(row);
		locks[i].mode = row_read_count(row, LOCK_MODE_WRITE);
	}
	state->locks = locks;
}

static void decode(struct task *task, struct slice key, struct slice value, struct state *state)
{
	struct reader row = row_open(value);
	*state = (struct state){
		.file = { key_part(key, 0), key_part(key, 1) },
		.kind = key_part(key, 2),
		.client = key_part(key, 3),
	};
	state->id = read_varint(&row);
	state->sequence = read_varint(&row);
	state->owner = read_sized(&row, OWNER_MAX_BYTES);
	if (state->kind == STATE_OPEN) {
		state->access = read_u8(&row);
		state->deny = read_u8(&row);
		state->writes_directly = read_u8(&row);
		state->branch = read_varint(&row);
	} else if (state->kind == STATE_LOCK) {
		decode_locks(task, &row, state);
	} else {
		state->readable = read_range(&row);
		state->writable = read_range(&row);
		state->recalled = read_u8(&row);
		state->unfenceable = read_u8(&row);
		state->term = read_varint(&row);
	}
	if (!reader_done(&row))
		state->mirror_count = row_read_count(&row, BLOB_MAX_COPIES);
	if (!reader_done(&row))
		state->interrupted_end = read_varint(&row);
	row_close(&row, "client state");
}

static void store(struct task *task, const struct state *state)
{
	struct buf *row = row_begin(task);
	buf_put_varint(row, state->id);
	buf_put_varint(row, state->sequence);
	buf_put_sized(row, state->owner);
	if (state->kind == STATE_OPEN) {
		buf_put_u8(row, state->access);
		buf_put_u8(row, state->deny);
		buf_put_u8(row, state->writes_directly);
		buf_put_varint(row, state->branch);
	} else if (state->kind == STATE_LOCK) {
		INVARIANT(state->lock_count <= STATE_MAX_LOCKS);
		buf_put_varint(row, state->open_id);
		buf_put_varint(row, state->lock_count);
		for (size_t i = 0; i < state->lock_count; i++) {
			put_range(row, state->locks[i].range);
			buf_put_varint(row, state->locks[i].mode);
		}
	} else {
		put_range(row, state->readable);
		put_range(row, state->writable);
		buf_put_u8(row, state->recalled);
		buf_put_u8(row, state->unfenceable);
		buf_put_varint(row, state->term);
	}
	/* Until then no client that needs these gets a mirrored layout. */
	bool extended = format_allows(task->core, FORMAT_GUARDS);
	if (extended && (state->mirror_count > 1 || state->interrupted_end))
		buf_put_varint(row, state->mirror_count);
	if (extended && state->interrupted_end)
		buf_put_varint(row, state->interrupted_end);
	row_put(task, STATE_KEY(state));
}

/* Reads the row that `wanted` would be stored in. The two may be the same. */
static bool get(struct task *task, const struct state *wanted, struct state *state)
{
	struct slice key = STATE_KEY(wanted), value;
	if (!txn_get(task->txn, key, &value))
		return false;
	decode(task, key, value, state);
	return true;
}

static void follow_index(struct task *task, struct slice key, struct slice value,
			 struct state *state)
{
	struct reader row = row_open(value);
	*state = (struct state){ .client = key_part(key, 0),
				 .kind = key_part(key, 1),
				 .id = key_part(key, 2) };
	state->file.volume = read_varint(&row);
	state->file.inode = read_varint(&row);
	row_close(&row, "client state index");
	INVARIANT(get(task, state, state));
}

bool state_get(struct task *task, uint64_t client, enum state_kind kind, uint64_t id,
	       struct state *state)
{
	struct slice key = KEY(TABLE_CLIENT_STATE, client, kind, id), value;
	if (!txn_get(task->txn, key, &value))
		return false;
	follow_index(task, key, value, state);
	return true;
}

/* The totals are needed anyway, and spare us asking the back end for a row that is not there. */
static bool file_has_state(struct task *task, struct file_id file, enum state_kind kind)
{
	struct file_use use = file_use_get(task, file);
	return (kind == STATE_OPEN ? use.opens : kind == STATE_LOCK ? use.locks : use.layouts) > 0;
}

bool state_get_layout(struct task *task, struct file_id file, uint64_t client, struct state *state)
{
	return file_has_state(task, file, STATE_LAYOUT) &&
	       get(task, &(struct state){ .file = file, .kind = STATE_LAYOUT, .client = client },
		   state);
}

bool state_next_of_client(struct task *task, uint64_t client, enum state_kind after_kind,
			  uint64_t after_id, struct state *state)
{
	struct slice key, value;
	if (!row_first(task, KEY(TABLE_CLIENT_STATE, client),
		       KEY(TABLE_CLIENT_STATE, client, after_kind, after_id + 1), &key, &value))
		return false;
	follow_index(task, key, value, state);
	return true;
}

struct file_use file_use_get(struct task *task, struct file_id file)
{
	struct file_use use = { 0 };
	struct reader row;
	if (row_get(task, KEY(TABLE_FILE_USE, file.volume, file.inode), &row)) {
		uint64_t *fields[] = USE_FIELDS(use);
		for (size_t i = 0; i < ARRAY_LEN(fields); i++)
			*fields[i] = read_varint(&row);
		row_close(&row, "file use");
	}
	return use;
}

/* What one state adds to the totals. */
static struct file_use use_of(const struct state *state)
{
	if (!state)
		return (struct file_use){ 0 };
	return (struct file_use){
		.opens = state->kind == STATE_OPEN,
		.locks = state->kind == STATE_LOCK,
		.layouts = state->kind == STATE_LAYOUT,
		.readers = (state->access & SHARE_READ) != 0,
		.writers = (state->access & SHARE_WRITE) != 0,
		.read_deniers = (state->deny & SHARE_READ) != 0,
		.write_deniers = (state->deny & SHARE_WRITE) != 0,
		.recalled = state->recalled,
	};
}

static void account(struct task *task, struct file_id file, const struct state *old,
		    const struct state *new)
{
	struct file_use was = use_of(old), is = use_of(new);
	if (memcmp(&was, &is, sizeof(was)) == 0)
		return;
	struct file_use use = file_use_get(task, file);
	uint64_t *totals[] = USE_FIELDS(use), *taken[] = USE_FIELDS(was), *added[] = USE_FIELDS(is);
	struct buf *row = row_begin(task);
	for (size_t i = 0; i < ARRAY_LEN(totals); i++) {
		INVARIANT(*totals[i] >= *taken[i]);
		*totals[i] += *added[i] - *taken[i];
		buf_put_varint(row, *totals[i]);
	}
	struct slice key = KEY(TABLE_FILE_USE, file.volume, file.inode);
	if (use.opens || use.locks || use.layouts)
		row_put(task, key);
	else
		txn_delete(task->txn, key);
}

void state_init(struct task *task, struct file_id file, enum state_kind kind, uint64_t client,
		struct state *state)
{
	*state = (struct state){
		.file = file,
		.kind = kind,
		.client = client,
		.id = counter_next(task, COUNTER_SERIAL),
		.term = replica_term(core_replica(task->core)),
	};
}

void state_put(struct task *task, const struct state *state)
{
	struct state old;
	bool existed = file_has_state(task, state->file, state->kind) && get(task, state, &old);
	INVARIANT(!existed || old.id == state->id);
	if (!existed) {
		struct buf *row = row_begin(task);
		buf_put_varint(row, state->file.volume);
		buf_put_varint(row, state->file.inode);
		row_put(task, CLIENT_KEY(state));
	}
	account(task, state->file, existed ? &old : NULL, state);
	store(task, state);
}

void state_delete(struct task *task, const struct state *state)
{
	struct state old;
	INVARIANT(get(task, state, &old) && old.id == state->id);
	account(task, state->file, &old, NULL);
	txn_delete(task->txn, STATE_KEY(state));
	txn_delete(task->txn, CLIENT_KEY(state));
	core_notify(task->core, file_topic(state->file));
}

void state_advance(struct state *state)
{
	if (++state->sequence == 0)
		state->sequence = 1;
}

struct state_cursor states_scan(struct task *task, struct file_id file, enum state_kind kind,
				uint64_t client)
{
	struct state_cursor cursor = { .task = task };
	if (!file_has_state(task, file, kind))
		return cursor;
	struct slice prefix = KEY(TABLE_STATE, file.volume, file.inode, kind, client);
	if (client == ANY_CLIENT)
		prefix.len -= sizeof(client);
	cursor.rows = txn_scan(task->txn, prefix, prefix);
	return cursor;
}

struct state_cursor states_scan_from(struct task *task, const struct state *from)
{
	return (struct state_cursor){ task,
				      txn_scan(task->txn, KEY(TABLE_STATE), STATE_KEY(from)) };
}

bool states_next(struct state_cursor *cursor, struct state *state)
{
	struct slice key, value;
	if (!cursor->rows || !cursor_next(cursor->rows, &key, &value))
		return false;
	decode(cursor->task, key, value, state);
	return true;
}

void states_close(struct state_cursor *cursor)
{
	if (cursor->rows)
		cursor_close(cursor->rows);
}

bool state_find_owned(struct task *task, struct file_id file, enum state_kind kind, uint64_t client,
		      const struct slice *owner, struct state *state)
{
	struct state_cursor cursor = states_scan(task, file, kind, client);
	bool found = false;
	while (!found && states_next(&cursor, state))
		found = !owner || slice_equal(state->owner, *owner);
	states_close(&cursor);
	return found;
}

static bool layouts_overlap(struct task *task, struct file_id file, struct range read,
			    struct range written)
{
	struct state_cursor cursor = states_scan(task, file, STATE_LAYOUT, ANY_CLIENT);
	struct state layout;
	bool found = false;
	while (!found && states_next(&cursor, &layout))
		found = ranges_overlap(layout.readable, read) ||
			ranges_overlap(layout.writable, written);
	states_close(&cursor);
	return found;
}

bool layouts_cover(struct task *task, struct file_id file, struct range range)
{
	return layouts_overlap(task, file, range, range);
}

bool layouts_write_in(struct task *task, struct file_id file, struct range range)
{
	return layouts_overlap(task, file, (struct range){ 0 }, range);
}

const struct lock *lock_find_blocker(struct task *task, struct file_id file, uint64_t client,
				     struct slice owner, struct lock wanted, struct state *holder)
{
	struct state_cursor cursor = states_scan(task, file, STATE_LOCK, ANY_CLIENT);
	const struct lock *blocker = NULL;
	while (!blocker && states_next(&cursor, holder))
		if (holder->client != client || !slice_equal(holder->owner, owner))
			blocker = locks_find_conflict(holder->locks, holder->lock_count, wanted);
	states_close(&cursor);
	return blocker;
}

bool share_conflicts(struct task *task, struct file_id file, const struct state *own,
		     unsigned access, unsigned deny)
{
	struct file_use all = file_use_get(task, file), mine = use_of(own);
	return ((access & SHARE_READ) && all.read_deniers > mine.read_deniers) ||
	       ((access & SHARE_WRITE) && all.write_deniers > mine.write_deniers) ||
	       ((deny & SHARE_READ) && all.readers > mine.readers) ||
	       ((deny & SHARE_WRITE) && all.writers > mine.writers);
}
