#include "mds/ops/replication_read.h"

#include "mds/ops/io.h"

#define MAX_READERS 32
#define PATIENCE_MS 60000
#define POLL_MS 1000

/* It lasts until its owner and its readers have all let go. */
struct reading {
	struct task *owner;
	size_t readers;
	uint64_t snapshot, deadline_ms;
	size_t count, taken;
	struct piece pieces[STREAM_MAX_PIECES];
	struct buf data[STREAM_MAX_PIECES];
	pt_err err;
	size_t failed;
};

struct piece_reader {
	struct request request;
	struct reading *reading;
	size_t index;
	uint64_t done; /* Of that piece. */
};

static void free_if_unused(struct reading *reading)
{
	if (reading->owner || reading->readers)
		return;
	for (size_t i = 0; i < reading->count; i++)
		buf_free(&reading->data[i]);
	free(reading);
}

/* Zeros at the end are not sent. */
static void keep(struct buf *data, uint64_t at, struct slice bytes)
{
	while (bytes.len >= 8 && load_u64(bytes.data + bytes.len - 8) == 0)
		bytes.len -= 8;
	if (!bytes.len)
		return;
	size_t gap = at - data->len;
	memset(buf_reserve(data, gap), 0, gap);
	data->len += gap;
	buf_put(data, bytes.data, bytes.len);
}

static pt_err read_piece(struct piece_reader *reader)
{
	struct reading *reading = reader->reading;
	const struct piece *piece = &reading->pieces[reader->index];
	struct file_id id = { reading->snapshot, piece->inode };
	struct read_result result;
	struct inode file;
	if (!inode_find(&reader->request.task, id, &file))
		return PT_ERR_STALE;
	while (reader->done < piece->length) {
		TRY(file_read(&reader->request, &file, piece->offset + reader->done,
			      piece->length - reader->done, &result));
		if (result.data.len + result.zeros == 0)
			return PT_ERR_IO;
		keep(&reading->data[reader->index], reader->done, result.data);
		reader->done += result.data.len + result.zeros;
		request_end_operation(&reader->request);
	}
	return PT_OK;
}

static void fail(struct piece_reader *reader, pt_err err)
{
	if (reader->reading->err != PT_OK)
		return;
	reader->reading->err = err;
	reader->reading->failed = reader->index;
}

static pt_err step(struct task *task)
{
	struct piece_reader *reader = CONTAINER_OF(task, struct piece_reader, request.task);
	struct reading *reading = reader->reading;
	while (reading->owner && reading->err == PT_OK) {
		pt_err err = read_piece(reader);
		if (err == PT_WAIT && env_now_ms(core_env(task->core)) < reading->deadline_ms)
			return task_sleep(task, POLL_MS);
		if (err != PT_OK)
			fail(reader, err == PT_WAIT ? PT_ERR_TIMEOUT : err);
		if (reading->taken == reading->count)
			break;
		reader->index = err == PT_OK ? reading->taken++ : reader->index;
		reader->done = 0;
	}
	request_end_operation(&reader->request);
	return PT_OK;
}

static void finish(struct task *task, bool confirmed)
{
	struct piece_reader *reader = CONTAINER_OF(task, struct piece_reader, request.task);
	struct reading *reading = reader->reading;
	if (!confirmed)
		fail(reader, PT_ERR_NOT_LEADER);
	request_release(&reader->request);
	free(reader);
	if (--reading->readers == 0 && reading->owner)
		task_wake(reading->owner);
	free_if_unused(reading);
}

struct reading *reading_start(struct mds *mds, struct task *owner, uint64_t snapshot,
			      const struct changes *changes)
{
	static const struct task_ops ops = { step, finish };
	struct reading *reading = mem_zalloc(sizeof(*reading));
	reading->owner = owner;
	reading->snapshot = snapshot;
	reading->deadline_ms = env_now_ms(core_env(mds->core)) + PATIENCE_MS;
	reading->count = changes->piece_count;
	memcpy(reading->pieces, changes->pieces, reading->count * sizeof(struct piece));
	for (; reading->taken < MIN(reading->count, MAX_READERS); reading->taken++) {
		struct piece_reader *reader = mem_alloc(sizeof(*reader));
		*reader = (struct piece_reader){ .reading = reading, .index = reading->taken };
		reading->readers++;
		request_start(mds, &reader->request, &ops);
	}
	return reading;
}

pt_err reading_collect(const struct reading *reading, struct buf *records, uint64_t *bytes,
		       struct piece *failed)
{
	if (reading->readers)
		return PT_WAIT;
	*failed = reading->pieces[reading->failed];
	TRY(reading->err);
	for (size_t i = 0; i < reading->count; i++) {
		const struct piece *piece = &reading->pieces[i];
		*bytes += reading->data[i].len;
		stream_record_encode(records,
				     &(struct record){ .kind = RECORD_PIECE,
						       .number = piece->inode,
						       .offset = piece->offset,
						       .length = piece->length,
						       .bytes = buf_slice(&reading->data[i]) });
	}
	return PT_OK;
}

void reading_end(struct reading *reading)
{
	if (!reading)
		return;
	reading->owner = NULL;
	free_if_unused(reading);
}
