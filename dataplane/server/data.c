/* data.c: READ, WRITE and COMMIT. */
#include <errno.h>

#include "dataplane/server/call.h"

/* What follows the attributes in a READ reply, before the data: count, eof and length. */
#define READ_HEAD_BYTES 12
#define WRITE_BACK_BYTES (4 * MIB)

int parse_range(struct call *call, struct reader *args)
{
	call->offset = read_u64(args);
	uint32_t count = read_u32(args);
	call->count = MIN(count, SERVER_MAX_IO_BYTES);
	return NFS3_OK;
}

static void read_finished(void *arg)
{
	struct call *call = arg;
	if (call->request.error) {
		call_fail_errno(call, call->request.error);
		return;
	}
	size_t got = call->request.transferred;
	size_t padding = -got % 4;
	bool eof = got < call->request.len || call->offset + got >= (uint64_t)call->status.st_size;
	buf_put_u32(&call->reply, (uint32_t)got);
	buf_put_u32(&call->reply, eof);
	buf_put_u32(&call->reply, (uint32_t)got);
	INVARIANT(call->reply.data + call->reply.len == call->request.data);
	memset(call->request.data + got, 0, padding);
	call->reply.len += got + padding;
	call_succeed(call);
}

/* The disk fills in the reply itself. */
void run_read(struct call *call)
{
	if (!call_may(call, MAY_READ)) {
		call_fail(call, NFS3ERR_ACCES);
		return;
	}
	uint64_t size = (uint64_t)call->status.st_size;
	call->offset = MIN(call->offset, size);
	size_t len = MIN(call->count, size - call->offset);
	reply_put_attributes(call);
	uint8_t *head = buf_reserve(&call->reply, READ_HEAD_BYTES + len + 3);
	call->request = (struct disk_request){ .op = DISK_READ,
					       .fd = call->user.file->fd,
					       .data = head + READ_HEAD_BYTES,
					       .len = len,
					       .offset = call->offset,
					       .done = read_finished,
					       .arg = call };
	disk_submit(call->service->disk, &call->request);
}

int parse_write(struct call *call, struct reader *args)
{
	call->offset = read_u64(args);
	uint32_t count = read_u32(args);
	uint32_t stable = read_u32(args);
	struct slice data = codec_read_opaque(args, SERVER_MAX_IO_BYTES);
	if (args->failed || stable > FILE_SYNC)
		return PARSE_GARBAGE;
	if (count != data.len)
		return NFS3ERR_INVAL;
	if (call->offset > (uint64_t)INT64_MAX - count)
		return NFS3ERR_FBIG;
	call->count = count;
	call->stable = stable != UNSTABLE;
	call->data = data;
	return NFS3_OK;
}

static void answer_write(struct file_user *user, int error)
{
	struct call *call = call_of(user);
	/* Another call's sync may have been the one to learn that these bytes were lost. */
	if (!error && call->stable && call->failed_syncs != user->file->failed_syncs)
		error = EIO;
	if (error) {
		call_fail_errno(call, error);
		return;
	}
	reply_put_change(call);
	buf_put_u32(&call->reply, call->count);
	buf_put_u32(&call->reply, call->stable ? FILE_SYNC : UNSTABLE);
	buf_put_u64(&call->reply, call->verifier);
	call_succeed(call);
}

/* If it failed, the pages are still dirty, or else the next sync reports them lost. */
static void write_back_started(void *arg)
{
	answer_write(&((struct call *)arg)->user, 0);
}

/* A write that reaches the end of a stretch sends that stretch to the disk, so that the disk works
 * while the network does, and a COMMIT finds little left. */
static void write_back_and_answer(struct call *call)
{
	uint64_t end = (call->offset + call->count) / WRITE_BACK_BYTES * WRITE_BACK_BYTES;
	if (end <= call->offset) {
		answer_write(&call->user, 0);
		return;
	}
	call->request = (struct disk_request){ .op = DISK_WRITE_BACK,
					       .fd = call->user.file->fd,
					       .len = WRITE_BACK_BYTES,
					       .offset = end - WRITE_BACK_BYTES,
					       .done = write_back_started,
					       .arg = call };
	disk_submit(call->service->disk, &call->request);
}

static void write_finished(void *arg)
{
	struct call *call = arg;
	if (call->request.transferred > 0)
		file_note_write(call->user.file);
	if (call->request.error)
		answer_write(&call->user, call->request.error);
	else if (call->stable)
		file_sync(&call->user, answer_write);
	else
		write_back_and_answer(call);
}

void run_write(struct call *call)
{
	if (!call_may(call, MAY_WRITE)) {
		call_fail(call, NFS3ERR_ACCES);
		return;
	}
	/* Taken before the write, so that any sync that fails from now on shows. */
	call->verifier = files_verifier(call->service->files);
	call->failed_syncs = call->user.file->failed_syncs;
	call->request = (struct disk_request){ .op = DISK_WRITE,
					       .fd = call->user.file->fd,
					       .data = (uint8_t *)call->data.data,
					       .len = call->count,
					       .offset = call->offset,
					       .done = write_finished,
					       .arg = call };
	disk_submit(call->service->disk, &call->request);
}

static void commit_finished(struct file_user *user, int error)
{
	struct call *call = call_of(user);
	if (error) {
		call_fail_errno(call, error);
		return;
	}
	reply_put_change(call);
	buf_put_u64(&call->reply, files_verifier(call->service->files));
	call_succeed(call);
}

void run_commit(struct call *call)
{
	if (call_may(call, MAY_WRITE))
		file_sync(&call->user, commit_finished);
	else
		call_fail(call, NFS3ERR_ACCES);
}
