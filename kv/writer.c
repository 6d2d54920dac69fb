#include "kv/writer.h"

#include "common/disk_fault.h"
#include "kv/batch.h"
#include "kv/directory.h"
#include "kv/fetcher.h"

/* Larger batches collapse more, but taking and finishing one holds up the loop. */
#define MAX_BATCH_BYTES (2 * MIB)
#define MAX_BATCH_AGE_MS 2000

enum request_kind { REQUEST_NONE, REQUEST_CHECKPOINT, REQUEST_INSTALL };

struct request {
	enum request_kind kind;
	char *path;
	kv_done *done;
	void *arg;
	uint64_t index; /* The least that a checkpoint must hold. */
	struct error error;
};

struct writer {
	struct kv *kv;
	struct env_worker *write_thread, *flush_thread;
	bool is_writing, is_flushing; /* The thread is busy. */
	struct env_timer *age_timer, *progress_timer;

	uint64_t written_index, flushed_index;
	uint64_t write_wanted, flush_wanted; /* Indexes that the two above should reach. */
	uint64_t flush_target;		     /* What the next flush waits for. */
	/* Each thread's last reading of the back end's durable index. */
	uint64_t durable_after_write, durable_after_flush;

	struct batch batch;
	struct request request;
};

static void advance(struct writer *writer);

/* The owner hears from a timer, since it may close the store when it does. */
static void report_progress(struct writer *writer, uint64_t durable_index)
{
	writer->flushed_index = MAX(writer->flushed_index, durable_index);
	if (writer->progress_timer)
		env_timer_start(writer->progress_timer, 0);
}

static void write_batch(void *arg)
{
	struct writer *writer = arg;
	batch_write(&writer->batch, writer->kv->backend);
	/* The back end also flushes by itself. */
	writer->durable_after_write = directory_durable_index(writer->kv->backend);
}

static void batch_written(void *arg)
{
	struct writer *writer = arg;
	INVARIANT(!writer->kv->txn.is_open);
	writer->is_writing = false;
	writer->written_index = writer->batch.index;
	batch_finish(&writer->batch, writer->kv);
	writer->kv->backend->ops->refresh(writer->kv->backend);
	report_progress(writer, writer->durable_after_write);
	advance(writer);
}

static void flush(void *arg)
{
	struct writer *writer = arg;
	struct kv_backend *backend = writer->kv->backend;
	backend->ops->flush(backend);
	writer->durable_after_flush = directory_durable_index(backend);
}

static void flushed(void *arg)
{
	struct writer *writer = arg;
	writer->is_flushing = false;
	/* So that an idle store's iterators do not pin what was just flushed in memory. */
	writer->kv->backend->ops->refresh(writer->kv->backend);
	report_progress(writer, writer->durable_after_flush);
	advance(writer);
}

static void run_request(void *arg)
{
	struct writer *writer = arg;
	struct kv *kv = writer->kv;
	struct request *request = &writer->request;
	if (request->kind == REQUEST_CHECKPOINT)
		request->error.code =
			kv->backend->ops->checkpoint(kv->backend, request->path, &request->error);
	else
		request->error.code = directory_install(kv->env, &kv->options, request->path,
							&kv->backend, &request->error);
	if (kv->backend)
		writer->durable_after_write = directory_durable_index(kv->backend);
}

static void open_installed(void *arg)
{
	struct writer *writer = arg;
	struct kv *kv = writer->kv;
	struct error error;
	if (directory_open(kv->env, &kv->options, &kv->backend, &error) != PT_OK)
		disk_fault_stop(kv->options.dir, &error);
	writer->durable_after_write = directory_durable_index(kv->backend);
}

static void start_over_at(struct writer *writer, uint64_t index)
{
	struct kv *kv = writer->kv;
	kv_drop_pending(kv);
	rows_clear(&kv->rows);
	gaps_clear(&kv->gaps);
	kv->dirty_bytes = 0;
	kv->format = directory_format(kv->backend);
	kv->applied_index = writer->written_index = writer->flushed_index = index;
	writer->write_wanted = writer->flush_wanted = writer->flush_target = 0;
	env_timer_stop(writer->age_timer);
}

static void request_done(void *arg)
{
	struct writer *writer = arg;
	if (!writer->kv->backend) {
		env_work(writer->write_thread, open_installed, request_done, writer);
		return;
	}
	struct request request = writer->request;
	writer->request = (struct request){ 0 };
	writer->is_writing = false;
	free(request.path);

	bool succeeded = request.error.code == PT_OK;
	if (succeeded && request.kind == REQUEST_INSTALL)
		start_over_at(writer, writer->durable_after_write);
	/* No batch is written during a checkpoint, so it holds exactly this. */
	uint64_t index = writer->written_index;
	report_progress(writer, writer->durable_after_write);
	advance(writer);
	request.done(request.arg, succeeded ? index : 0, succeeded ? NULL : &request.error);
}

static bool batch_is_due(const struct writer *writer)
{
	const struct kv *kv = writer->kv;
	return writer->write_wanted > writer->written_index ||
	       kv->dirty_bytes > MIN(MAX_BATCH_BYTES, kv->options.committed_bytes / 4);
}

/* A flush waits for its batch. Later calls of kv_flush queue behind it rather than delay it. */
static bool flush_is_due(struct writer *writer)
{
	if (writer->flush_target <= writer->flushed_index)
		writer->flush_target = writer->flush_wanted;
	return writer->flush_target > writer->flushed_index &&
	       writer->flush_target <= writer->written_index;
}

static bool request_can_start(const struct writer *writer)
{
	if (writer->request.kind == REQUEST_INSTALL)
		return !writer->is_flushing;
	return writer->request.kind == REQUEST_CHECKPOINT &&
	       writer->written_index >= writer->request.index;
}

/* Gives work to whichever thread is free. */
static void advance(struct writer *writer)
{
	bool installing = writer_is_installing(writer);
	if (!writer->is_flushing && !installing && flush_is_due(writer)) {
		writer->is_flushing = true;
		env_work(writer->flush_thread, flush, flushed, writer);
	}

	if (writer->is_writing)
		return;
	if (request_can_start(writer)) {
		writer->is_writing = true;
		env_work(writer->write_thread, run_request, request_done, writer);
	} else if (!installing && batch_is_due(writer)) {
		writer->is_writing = true;
		env_timer_stop(writer->age_timer);
		batch_take(&writer->batch, writer->kv);
		env_work(writer->write_thread, write_batch, batch_written, writer);
	}
}

static void write_all_applied(void *arg)
{
	struct writer *writer = arg;
	writer->write_wanted = writer->kv->applied_index;
	advance(writer);
}

struct writer *writer_new(struct kv *kv)
{
	struct writer *writer = mem_zalloc(sizeof(*writer));
	writer->kv = kv;
	writer->written_index = writer->flushed_index = kv->applied_index;
	writer->write_thread = env_worker_new(kv->env, "kv-write");
	writer->flush_thread = env_worker_new(kv->env, "kv-flush");
	writer->age_timer = env_timer_new(kv->env, write_all_applied, writer);
	if (kv->options.progressed)
		writer->progress_timer =
			env_timer_new(kv->env, kv->options.progressed, kv->options.arg);
	return writer;
}

void writer_free(struct writer *writer)
{
	env_worker_free(writer->write_thread);
	env_worker_free(writer->flush_thread);
	env_timer_free(writer->age_timer);
	env_timer_free(writer->progress_timer);
	batch_finish(&writer->batch, writer->kv);
	free(writer->request.path);
	free(writer);
}

void writer_notify(struct writer *writer)
{
	if (!env_timer_is_started(writer->age_timer))
		env_timer_start(writer->age_timer, MAX_BATCH_AGE_MS);
	advance(writer);
}

void writer_hurry(struct writer *writer)
{
	write_all_applied(writer);
}

uint64_t writer_written_index(const struct writer *writer)
{
	return writer->written_index;
}

bool writer_is_installing(const struct writer *writer)
{
	return writer->request.kind == REQUEST_INSTALL;
}

uint64_t kv_flushed_index(const struct kv *kv)
{
	return kv->writer->flushed_index;
}

bool kv_is_full(const struct kv *kv)
{
	return kv->dirty_bytes + kv->writer->batch.bytes >= kv->options.committed_bytes;
}

void kv_flush(struct kv *kv)
{
	INVARIANT(!kv->txn.is_open);
	kv->writer->flush_wanted = kv->applied_index;
	write_all_applied(kv->writer);
}

static void start_request(struct kv *kv, enum request_kind kind, const char *path, kv_done *done,
			  void *arg)
{
	INVARIANT(!kv->txn.is_open && kv->writer->request.kind == REQUEST_NONE);
	kv->writer->request = (struct request){ .kind = kind,
						.path = text_copy(path),
						.done = done,
						.arg = arg,
						.index = kv->applied_index };
	write_all_applied(kv->writer);
}

void kv_checkpoint(struct kv *kv, const char *path, kv_done *done, void *arg)
{
	start_request(kv, REQUEST_CHECKPOINT, path, done, arg);
}

void kv_install(struct kv *kv, const char *path, kv_done *done, void *arg)
{
	fetcher_stop(kv->fetcher);
	start_request(kv, REQUEST_INSTALL, path, done, arg);
}
