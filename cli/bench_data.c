#include "cli/bench_data.h"

#include <inttypes.h>

#include "common/config.h"
#include "common/env_uv.h"

#define CHUNK_BYTES MIB
#define CHUNKS_AHEAD 8
#define STAMP_EVERY_BYTES (4 * KIB)
#define PROGRESS_EVERY_BYTES (64 * MIB)

struct run {
	struct bench_data *bench;
	bool write;
	uint8_t *chunk;
	uint64_t moved_bytes;
	unsigned busy_streams;
	struct error error;
};

struct stream;

/* Keeps one call in flight. */
struct worker {
	struct stream *stream;
	uint64_t offset;
	size_t len;
};

struct stream {
	struct run *run;
	size_t number;
	uint64_t next_offset;
	unsigned busy_workers;
	struct worker workers[CHUNKS_AHEAD];
};

/* Noise, which no disk can compress. */
static uint8_t *chunk_new(uint64_t seed)
{
	uint8_t *chunk = mem_alloc(CHUNK_BYTES);
	for (size_t at = 0; at < CHUNK_BYTES; at += 4) {
		seed = seed * 6364136223846793005 + 1442695040888963407; /* Knuth's MMIX. */
		store_u32(chunk + at, (uint32_t)(seed >> 32));
	}
	return chunk;
}

/* Each page names its file and offset, so that one in the wrong place shows. */
static struct slice contents_for(const struct worker *worker)
{
	const struct run *run = worker->stream->run;
	for (size_t at = 0; at < worker->len; at += STAMP_EVERY_BYTES)
		store_u64(run->chunk + at,
			  run->bench->seed + worker->offset + at + worker->stream->number);
	return slice_of(run->chunk, worker->len);
}

static void note_error(struct stream *stream, pt_err err, const char *verb)
{
	char what[64];
	text_format(what, sizeof(what), "the file of stream %zu", stream->number);
	if (!stream->run->error.code)
		fs_explain(&stream->run->error, err, verb, what);
}

static void end_stream(void *arg, const struct client_result *synced)
{
	struct stream *stream = arg;
	note_error(stream, synced->err, "sync");
	if (--stream->run->busy_streams == 0)
		env_uv_stop(stream->run->bench->fs.env);
}

static void check(const struct worker *worker, struct slice got)
{
	struct slice wanted = contents_for(worker);
	struct run *run = worker->stream->run;
	if (run->error.code || slice_equal(got, wanted))
		return;
	size_t at = 0;
	while (at < MIN(got.len, wanted.len) && got.data[at] == wanted.data[at])
		at++;
	error_set(&run->error, PT_ERR_CORRUPT,
		  "the file of stream %zu differs from what was written, at byte %" PRIu64
		  ". Check the server, its disk and the network",
		  worker->stream->number, worker->offset + at);
}

static void start_next(struct worker *worker);

static void on_moved(void *arg, const struct client_result *result)
{
	struct worker *worker = arg;
	struct run *run = worker->stream->run;
	note_error(worker->stream, result->err, run->write ? "write" : "read");
	if (!run->write)
		check(worker, result->data);
	run->moved_bytes += worker->len;
	if (run->moved_bytes % PROGRESS_EVERY_BYTES < worker->len)
		cli_progress("%s %s of %s", run->write ? "Wrote" : "Read",
			     format_size(run->moved_bytes).text,
			     format_size(run->bench->file_bytes * run->bench->streams).text);
	start_next(worker);
}

static void start_next(struct worker *worker)
{
	struct stream *stream = worker->stream;
	struct run *run = stream->run;
	struct bench_data *bench = run->bench;
	struct client_file *file = bench->files[stream->number];
	if (bench->fs.interrupted)
		note_error(stream, PT_WAIT, run->write ? "write" : "read");
	if (run->error.code || stream->next_offset == bench->file_bytes) {
		if (--stream->busy_workers == 0)
			client_sync(file, end_stream, stream);
		return;
	}
	worker->offset = stream->next_offset;
	worker->len = MIN(CHUNK_BYTES, bench->file_bytes - worker->offset);
	stream->next_offset += worker->len;
	if (run->write)
		client_write(file, worker->offset, contents_for(worker), on_moved, worker);
	else
		client_read(file, worker->offset, worker->len, on_moved, worker);
}

static void add_row(const struct run *run, uint64_t elapsed_us, const struct client_stats *before)
{
	const struct client_stats *after = client_stats(run->bench->fs.client);
	uint64_t to_data_servers = run->write ? after->ds_bytes_written - before->ds_bytes_written
					      : after->ds_bytes_read - before->ds_bytes_read;
	json_t *row = json_pack("{ss sI sI sI sI sI}", "name", run->write ? "write" : "read",
				"bytes", (json_int_t)run->moved_bytes, "elapsed_us",
				(json_int_t)elapsed_us, "bytes_per_second",
				(json_int_t)((double)run->moved_bytes * 1e6 / (double)elapsed_us),
				"data_server_bytes", (json_int_t)to_data_servers, "layouts",
				(json_int_t)(after->layouts_granted - before->layouts_granted));
	if (run->write && to_data_servers)
		json_object_set_new(
			row, "copies",
			json_real((double)(after->copy_bytes_written - before->copy_bytes_written) /
				  (double)to_data_servers));
	json_array_append_new(run->bench->rows, row);
}

pt_err bench_data_move(struct bench_data *bench, bool write, struct error *error)
{
	struct run run = { .bench = bench,
			   .write = write,
			   .chunk = chunk_new(bench->seed),
			   .busy_streams = (unsigned)bench->streams };
	struct stream *streams = mem_zalloc(bench->streams * sizeof(*streams));
	struct client_stats before = *client_stats(bench->fs.client);
	uint64_t started_us = env_now_us(bench->fs.env);
	for (size_t i = 0; i < bench->streams; i++) {
		streams[i] = (struct stream){ &run, i, .busy_workers = CHUNKS_AHEAD };
		for (size_t j = 0; j < CHUNKS_AHEAD; j++) {
			streams[i].workers[j].stream = &streams[i];
			start_next(&streams[i].workers[j]);
		}
	}
	while (run.busy_streams)
		env_uv_run(bench->fs.env);
	add_row(&run, MAX(env_now_us(bench->fs.env) - started_us, 1), &before);
	cli_progress_end();
	free(streams);
	free(run.chunk);
	return run.error.code ? error_set(error, run.error.code, "%s", run.error.message) : PT_OK;
}

static pt_err open_and_move(struct bench_data *bench, const struct client_handle *dir,
			    const char *path, bool write, struct error *error)
{
	struct fs *fs = &bench->fs;
	unsigned flags = write ? CLIENT_OPEN_WRITE | CLIENT_OPEN_CREATE : CLIENT_OPEN_READ;
	size_t opened = 0;
	pt_err err = PT_OK;
	while (opened < bench->streams && !err) {
		char name[32];
		text_format(name, sizeof(name), "stream%zu", opened);
		err = fs_explain(error,
				 FS_CALL(fs, client_open, fs->client, dir, name, flags, 0600),
				 "open a file in", path);
		if (!err)
			bench->files[opened++] = fs->result.file;
	}
	if (!err)
		err = bench_data_move(bench, write, error);
	for (size_t i = 0; i < opened; i++) {
		pt_err closed = FS_CALL(fs, client_close, bench->files[i]);
		err = err ? err : fs_explain(error, closed, "close a file in", path);
	}
	return err;
}

pt_err bench_data_in_dir(struct bench_data *bench, const struct client_handle *dir,
			 const char *path, struct error *error)
{
	TRY(open_and_move(bench, dir, path, true, error));
	return open_and_move(bench, dir, path, false, error);
}
