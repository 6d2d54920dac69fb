#include "mds/ops/replication_changes.h"

#include "mds/core/row.h"
#include "mds/fs/directory.h"
#include "mds/fs/segment.h"
#include "mds/fs/xattr.h"

#define ROWS_PER_STEP 256

/* Each goes through the changed rows of one table. All names go before any comes, so that no
 * directory is ever in two places, or beneath itself. */
enum pass {
	PASS_INODES,
	PASS_OLD_NAMES,
	PASS_NEW_NAMES,
	PASS_XATTRS,
	PASS_SEGMENTS,
	PASS_SAME_SEGMENTS, /* Whose rows have not changed, though the replica lacks them. */
	PASS_COUNT,
};

struct changed_row {
	struct slice key;
	struct slice before, after; /* Without data if there is none. */
};

struct gathering {
	struct task *task;
	const struct snapshot *before, *after;
	struct changes *changes;
	uint8_t table;
	size_t row_count;
	struct changed_row rows[ROWS_PER_STEP];
	size_t effort;
};

static bool is_full(const struct changes *changes)
{
	return changes->piece_count == STREAM_MAX_PIECES ||
	       changes->records.len + changes->piece_bytes >= changes->max_bytes;
}

static void add(const struct gathering *gathering, const struct record *record)
{
	stream_record_encode(&gathering->changes->records, record);
}

/* Finds an inode that the replica has too. */
static bool get_sent(const struct gathering *gathering, const struct snapshot *snapshot,
		     uint64_t number, struct inode *inode)
{
	return snapshot && inode_get_in_snapshot(gathering->task, snapshot, number, inode) &&
	       inode->links;
}

static void add_xattrs(const struct gathering *gathering, const struct inode *inode)
{
	struct slice names[XATTR_MAX_COUNT], value;
	struct buf pairs = { 0 };
	size_t count = xattr_list(gathering->task, inode, names);
	for (size_t i = 0; i < count; i++) {
		INVARIANT(xattr_get(gathering->task, inode, names[i], &value));
		buf_put_sized(&pairs, names[i]);
		buf_put_sized(&pairs, value);
	}
	add(gathering, &(struct record){ .kind = RECORD_XATTRS,
					 .number = inode->id.inode,
					 .bytes = buf_slice(&pairs) });
	buf_free(&pairs);
}

/* Each of these returns whether it has finished the row. */

static bool take_inode(struct gathering *gathering, const struct changed_row *row)
{
	struct record record = { .kind = RECORD_INODE, .number = key_part(row->key, 0) };
	struct inode old;
	bool was_sent = get_sent(gathering, gathering->before, record.number, &old);
	if (get_sent(gathering, gathering->after, record.number, &record.inode)) {
		add(gathering, &record);
		if (!was_sent && record.inode.xattr_count)
			add_xattrs(gathering, &record.inode);
	} else if (was_sent && old.role == ROLE_HOLDER) {
		record.kind = RECORD_END_HOLDER;
		add(gathering, &record);
	}
	return true;
}

static bool has_entry(const struct entry_row *row, const struct entry *entry)
{
	for (size_t i = 0; i < row->count; i++)
		if (row->entries[i].inode == entry->inode &&
		    slice_equal(row->entries[i].name, entry->name))
			return true;
	return false;
}

static bool add_names(const struct gathering *gathering, enum record_kind kind, struct slice key,
		      struct slice in, struct slice not_in)
{
	struct entry_row entries = { 0 }, others = { 0 };
	if (in.data)
		entry_row_decode(key, in, &entries);
	if (not_in.data)
		entry_row_decode(key, not_in, &others);
	for (size_t i = 0; i < entries.count; i++)
		if (!has_entry(&others, &entries.entries[i]))
			add(gathering, &(struct record){ .kind = kind,
							 .number = entries.entries[i].inode,
							 .directory = key_part(key, 0),
							 .bytes = entries.entries[i].name });
	return true;
}

static bool take_old_names(struct gathering *gathering, const struct changed_row *row)
{
	return add_names(gathering, RECORD_REMOVE_NAME, row->key, row->before, row->after);
}

static bool take_new_names(struct gathering *gathering, const struct changed_row *row)
{
	return add_names(gathering, RECORD_ADD_NAME, row->key, row->after, row->before);
}

static bool take_xattrs(struct gathering *gathering, const struct changed_row *row)
{
	struct inode old, inode;
	if (get_sent(gathering, gathering->before, key_part(row->key, 0), &old) &&
	    get_sent(gathering, gathering->after, key_part(row->key, 0), &inode))
		add_xattrs(gathering, &inode);
	return true;
}

/* Goes on from the position's offset, if that lies in the segment. */
static bool add_segment(const struct gathering *gathering, const struct inode *inode,
			uint64_t start)
{
	struct changes *changes = gathering->changes;
	uint64_t end = MIN(inode->size, start + inode->segment_bytes);
	uint64_t *offset = &changes->position.offset;
	if (*offset < start || changes->rewind)
		*offset = start;
	changes->rewind = false;
	while (*offset < end) {
		if (is_full(changes))
			return false;
		uint64_t length =
			MIN(end - *offset, MIN(changes->max_bytes, STREAM_MAX_PIECE_BYTES));
		changes->pieces[changes->piece_count++] =
			(struct piece){ inode->id.inode, *offset, length };
		changes->piece_bytes += length;
		changes->segments += *offset == start;
		*offset += length;
	}
	return true;
}

static bool take_segment(struct gathering *gathering, const struct changed_row *row)
{
	struct inode inode;
	if (!get_sent(gathering, gathering->after, key_part(row->key, 0), &inode))
		return true;
	uint64_t start = key_part(row->key, 1) * inode.segment_bytes;
	if (row->after.data && start < inode.size)
		return add_segment(gathering, &inode, start);
	add(gathering,
	    &(struct record){ .kind = RECORD_HOLE, .number = inode.id.inode, .offset = start });
	return true;
}

/* A rollback can give a name back to a file that was only kept. And when a file's size changes,
 * the replica drops the segments that no longer fit. */
static bool take_same_segments(struct gathering *gathering, const struct changed_row *row)
{
	uint64_t number = key_part(row->key, 0), *offset = &gathering->changes->position.offset;
	struct inode old, inode;
	struct blob blob, former;
	if (!get_sent(gathering, gathering->after, number, &inode) || !inode.segment_count ||
	    !inode_get_in_snapshot(gathering->task, gathering->before, number, &old) ||
	    (old.links && old.size == inode.size))
		return true;
	if (old.links)
		*offset = MAX(*offset, segment_around(&inode, MIN(old.size, inode.size)).start);
	for (; *offset < inode.size && segment_next(gathering->task, &inode, *offset, &blob);
	     *offset = blob.end) {
		if (++gathering->effort > ROWS_PER_STEP)
			return false;
		if (segment_get(gathering->task, &old, blob.offset, &former) &&
		    former.id == blob.id && !add_segment(gathering, &inode, blob.offset))
			return false;
	}
	return true;
}

static const struct {
	bool (*take)(struct gathering *gathering, const struct changed_row *row);
	enum table table;
	bool by_inode; /* The position names only the first number of a key. */
	bool needs_base;
} passes[] = {
	[PASS_INODES] = { take_inode, TABLE_INODE, true, false },
	[PASS_OLD_NAMES] = { take_old_names, TABLE_ENTRY, false, true },
	[PASS_NEW_NAMES] = { take_new_names, TABLE_ENTRY, false, false },
	[PASS_XATTRS] = { take_xattrs, TABLE_XATTR, true, true },
	[PASS_SEGMENTS] = { take_segment, TABLE_SEGMENT, false, false },
	[PASS_SAME_SEGMENTS] = { take_same_segments, TABLE_INODE, true, true },
};

static void note_row(void *arg, struct slice key, const struct slice *before,
		     const struct slice *after)
{
	struct gathering *gathering = arg;
	if (key.data[0] == gathering->table)
		gathering->rows[gathering->row_count++] =
			(struct changed_row){ key, before ? *before : (struct slice){ 0 },
					      after ? *after : (struct slice){ 0 } };
}

/* Moves `from` to the first key that it has not looked at. Returns whether the table has none. */
static bool list_rows(struct gathering *gathering, struct buf *from)
{
	struct txn *txn = gathering->task->txn;
	if (gathering->before)
		return versioned_diff(txn, gathering->before->view, gathering->after->view, from,
				      ROWS_PER_STEP, note_row, gathering) ||
		       from->data[0] != gathering->table;
	struct versioned_cursor *cursor =
		versioned_scan(txn, gathering->after->view, KEY(gathering->table), buf_slice(from));
	struct versioned_row row;
	bool visible, has_more;
	for (size_t seen = 0;
	     (has_more = versioned_next_key(cursor, &row, &visible)) && seen < ROWS_PER_STEP;
	     seen++)
		if (visible)
			note_row(gathering, row.key, NULL, &row.value);
	versioned_close(cursor);
	from->len = 0;
	if (has_more)
		buf_put(from, row.key.data, row.key.len);
	return !has_more;
}

static void move_to(struct stream_position *position, struct slice key)
{
	uint64_t first = key_part(key, 0);
	uint64_t second = passes[position->pass].by_inode ? 0 : key_part(key, 1);
	if (first != position->first || second != position->second)
		*position = (struct stream_position){ position->pass, first, second, 0 };
}

/* A file's extended attributes are sent together, so the position moves past all of them. */
static bool take_row(struct gathering *gathering, const struct changed_row *row)
{
	struct stream_position *position = &gathering->changes->position;
	if (position->pass == PASS_XATTRS && key_part(row->key, 0) < position->first)
		return true;
	move_to(position, row->key);
	if (is_full(gathering->changes) || !passes[position->pass].take(gathering, row))
		return false;
	position->first += position->pass == PASS_XATTRS;
	return true;
}

/* Returns whether the pass is over. */
static bool continue_pass(struct gathering *gathering, struct buf *from)
{
	struct stream_position *position = &gathering->changes->position;
	struct slice key = KEY(gathering->table, position->first, position->second);
	buf_put(from, key.data, passes[position->pass].by_inode ? key.len - 8 : key.len);
	bool is_over = list_rows(gathering, from);
	for (size_t i = 0; i < gathering->row_count; i++)
		if (!take_row(gathering, &gathering->rows[i]))
			return false;
	if (!is_over && position->pass == PASS_XATTRS)
		take_row(gathering, &(struct changed_row){ .key = buf_slice(from) });
	else if (!is_over)
		move_to(position, buf_slice(from));
	return is_over;
}

bool position_is_at_end(const struct stream_position *position)
{
	return position->pass >= PASS_COUNT;
}

bool changes_gather(struct task *task, const struct snapshot *before, const struct snapshot *after,
		    struct changes *changes)
{
	struct stream_position *position = &changes->position;
	if (position_is_at_end(position))
		return true;
	struct gathering gathering = { .task = task,
				       .before = before,
				       .after = after,
				       .changes = changes,
				       .table = passes[position->pass].table };
	struct buf from = { 0 };
	if ((!before && passes[position->pass].needs_base) || continue_pass(&gathering, &from))
		*position = (struct stream_position){ .pass = position->pass + 1 };
	buf_free(&from);
	return is_full(changes);
}
