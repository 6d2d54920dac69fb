#include "mds/fs/import.h"

#include "mds/core/row.h"
#include "mds/fs/path.h"

bool import_get(struct task *task, uint64_t id, struct import *import)
{
	struct reader row;
	if (!row_get(task, KEY(TABLE_IMPORT, id), &row))
		return false;
	*import = (struct import){ .id = id };
	read_text(&row, import->url, sizeof(import->url));
	import->server = read_varint(&row);
	import->top.volume = read_varint(&row);
	import->top.inode = read_varint(&row);
	import->branch = read_varint(&row);
	import->outcome = row_read_count(&row, IMPORT_CANCELLED);
	read_text(&row, import->failure, sizeof(import->failure));
	import->started_ms = read_varint(&row);
	import->finished_ms = read_varint(&row);
	import->first_queued = read_varint(&row);
	import->next_queued = read_varint(&row);
	import->steps = read_varint(&row);
	for (size_t i = 0; i < IMPORT_COUNTS; i++)
		import->counts[i] = read_varint(&row);
	row_close(&row, "import");
	return true;
}

bool import_next(struct task *task, uint64_t after, struct import *import)
{
	struct slice key, value;
	return row_first(task, KEY(TABLE_IMPORT), KEY(TABLE_IMPORT, after + 1), &key, &value) &&
	       import_get(task, key_part(key, 0), import);
}

void import_put(struct task *task, const struct import *import)
{
	struct buf *row = row_begin(task);
	buf_put_sized(row, slice_of_text(import->url));
	buf_put_varint(row, import->server);
	buf_put_varint(row, import->top.volume);
	buf_put_varint(row, import->top.inode);
	buf_put_varint(row, import->branch);
	buf_put_varint(row, import->outcome);
	buf_put_sized(row, slice_of_text(import->failure));
	buf_put_varint(row, import->started_ms);
	buf_put_varint(row, import->finished_ms);
	buf_put_varint(row, import->first_queued);
	buf_put_varint(row, import->next_queued);
	buf_put_varint(row, import->steps);
	for (size_t i = 0; i < IMPORT_COUNTS; i++)
		buf_put_varint(row, import->counts[i]);
	row_put(task, KEY(TABLE_IMPORT, import->id));
}

void import_delete(struct task *task, const struct import *import)
{
	INVARIANT(import->finished_ms);
	struct slice prefix = KEY(TABLE_IMPORT_NOTE, import->id);
	struct cursor *cursor = txn_scan(task->txn, prefix, prefix);
	for (struct slice key, value; cursor_next(cursor, &key, &value);)
		txn_delete(task->txn, key);
	cursor_close(cursor);
	txn_delete(task->txn, KEY(TABLE_IMPORT, import->id));
}

void import_queue_put(struct task *task, const struct import *import,
		      const struct import_directory *directory)
{
	struct buf *row = row_begin(task);
	buf_put_varint(row, directory->inode);
	buf_put_varint(row, directory->depth);
	buf_put_sized(row, slice_of(directory->handle.bytes, directory->handle.len));
	buf_put_u32(row, directory->owner.uid);
	buf_put_u32(row, directory->owner.gid);
	buf_put_varint(row, directory->gone_top);
	buf_put_u8(row, directory->sweeping);
	buf_put_u64(row, directory->cookie);
	buf_put_u64(row, directory->verifier);
	buf_put_varint(row, directory->matched);
	row_put(task, KEY(TABLE_IMPORT_QUEUE, import->id, directory->place));
}

void import_queue_add(struct task *task, struct import *import, struct import_directory *directory)
{
	directory->place = import->next_queued++;
	import_queue_put(task, import, directory);
}

void import_queue_remove(struct task *task, const struct import *import, uint64_t place)
{
	txn_delete(task->txn, KEY(TABLE_IMPORT_QUEUE, import->id, place));
}

static void decode_directory(struct slice key, struct slice value,
			     struct import_directory *directory)
{
	struct reader row = row_open(value);
	*directory = (struct import_directory){ .place = key_part(key, 1) };
	directory->inode = read_varint(&row);
	directory->depth = read_varint(&row);
	struct slice handle = read_sized(&row, ENGINE_MAX_LOCATOR_BYTES);
	directory->handle.len = (uint32_t)handle.len;
	memcpy(directory->handle.bytes, handle.data, handle.len);
	directory->owner.uid = read_u32(&row);
	directory->owner.gid = read_u32(&row);
	directory->gone_top = read_varint(&row);
	directory->sweeping = read_u8(&row);
	directory->cookie = read_u64(&row);
	directory->verifier = read_u64(&row);
	directory->matched = read_varint(&row);
	row_close(&row, "directory to import");
}

size_t import_queue_list(struct task *task, const struct import *import,
			 struct import_directory *directories, size_t max)
{
	struct slice prefix = KEY(TABLE_IMPORT_QUEUE, import->id), key, value;
	struct cursor *cursor = txn_scan(task->txn, prefix,
					 KEY(TABLE_IMPORT_QUEUE, import->id, import->first_queued));
	size_t count = 0;
	while (count < max && cursor_next(cursor, &key, &value))
		decode_directory(key, value, &directories[count++]);
	cursor_close(cursor);
	return count;
}

void import_note(struct task *task, struct import *import, enum import_count kind,
		 const struct inode *directory, struct slice name, const char *reason)
{
	const uint64_t *counts = import->counts;
	bool is_problem = kind == IMPORT_PROBLEMS;
	uint64_t earlier =
		is_problem ? counts[kind]
			   : counts[IMPORT_CHANGED] + counts[IMPORT_REMOVED] + counts[IMPORT_KEPT];
	import->counts[kind]++;
	if (earlier >= IMPORT_MAX_NOTES)
		return;
	char path[PATH_MAX];
	path_of_file(task, directory->id, path);
	if (name.len)
		text_format(path + strlen(path), sizeof(path) - strlen(path), "/%.*s",
			    (int)name.len, (const char *)name.data);
	struct buf *row = row_begin(task);
	buf_put_varint(row, kind);
	buf_put_sized(row, slice_of_text(path));
	buf_put_sized(row, slice_of(reason, strnlen(reason, IMPORT_REASON_SIZE - 1)));
	row_put(task,
		KEY(TABLE_IMPORT_NOTE, import->id, earlier + (is_problem ? 0 : IMPORT_MAX_NOTES)));
}

bool import_note_find(struct task *task, uint64_t id, uint64_t place, struct import_note *note)
{
	struct slice key, value;
	if (!row_first(task, KEY(TABLE_IMPORT_NOTE, id), KEY(TABLE_IMPORT_NOTE, id, place), &key,
		       &value))
		return false;
	struct reader row = row_open(value);
	note->place = key_part(key, 1);
	note->kind = row_read_count(&row, IMPORT_PROBLEMS);
	read_text(&row, note->path, sizeof(note->path));
	read_text(&row, note->reason, sizeof(note->reason));
	row_close(&row, "note of an import");
	return true;
}
