#include "dataplane/server/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <liburing.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/log.h"

#define RING_ENTRIES 256
#define POOL_THREADS "16"
#define MAX_SHARERS 16
/* No flag that waits: that would take the report of a failed write away from the next sync. */
#define WRITE_BACK_FLAGS SYNC_FILE_RANGE_WRITE

/* Brief requests that go to a thread together. */
struct sharers {
	uv_work_t work;
	size_t count;
	struct disk_request *requests[MAX_SHARERS];
	SLIST_ENTRY(sharers) link;
};

struct disk {
	struct env *env;
	SLIST_HEAD(, sharers) gathering; /* Newest first. */
	struct env_timer *gather_timer;
	bool has_ring;
	struct io_uring ring;
	unsigned in_ring; /* At most RING_ENTRIES, so that neither of its queues overflows. */
	STAILQ_HEAD(, disk_request) waiting;
	struct env_timer *submit_timer;
	int event_fd;
	uv_poll_t event_poll;
};

/* Takes a system call's count or negative errno. Returns whether the request is over. */
static bool advance(struct disk_request *request, ssize_t result)
{
	if (result == -EINTR)
		return false;
	if (result < 0)
		request->error = (int)-result;
	else if (result == 0 && request->op == DISK_WRITE && request->len > 0)
		request->error = EIO;
	else
		request->transferred += (size_t)result;
	return result <= 0 || request->transferred == request->len;
}

static ssize_t call_system(const struct disk_request *request)
{
	if (request->op == DISK_SYNC)
		return fsync(request->fd);
	if (request->op == DISK_WRITE_BACK)
		return sync_file_range(request->fd, (off_t)request->offset, (off_t)request->len,
				       WRITE_BACK_FLAGS);
	uint8_t *data = request->data + request->transferred;
	size_t len = request->len - request->transferred;
	off_t offset = (off_t)(request->offset + request->transferred);
	return request->op == DISK_READ ? pread(request->fd, data, len, offset)
					: pwrite(request->fd, data, len, offset);
}

static void run_on_thread(uv_work_t *work)
{
	struct disk_request *request = CONTAINER_OF(work, struct disk_request, work);
	if (request->op == DISK_RUN) {
		request->error = request->run(request->arg);
		return;
	}
	ssize_t result;
	do
		result = call_system(request);
	while (!advance(request, result < 0 ? -errno : result));
}

static void thread_finished(uv_work_t *work, int status UNUSED)
{
	struct disk_request *request = CONTAINER_OF(work, struct disk_request, work);
	request->done(request->arg);
}

static void run_sharers(uv_work_t *work)
{
	struct sharers *sharers = CONTAINER_OF(work, struct sharers, work);
	for (size_t i = 0; i < sharers->count; i++)
		sharers->requests[i]->error = sharers->requests[i]->run(sharers->requests[i]->arg);
}

static void sharers_finished(uv_work_t *work, int status UNUSED)
{
	struct sharers *sharers = CONTAINER_OF(work, struct sharers, work);
	for (size_t i = 0; i < sharers->count; i++)
		sharers->requests[i]->done(sharers->requests[i]->arg);
	free(sharers);
}

static void submit_gathered(void *arg)
{
	struct disk *disk = arg;
	for (struct sharers *sharers; (sharers = SLIST_FIRST(&disk->gathering));) {
		SLIST_REMOVE_HEAD(&disk->gathering, link);
		int result = uv_queue_work(env_uv_loop(disk->env), &sharers->work, run_sharers,
					   sharers_finished);
		INVARIANT(result == 0);
	}
}

static void gather(struct disk *disk, struct disk_request *request)
{
	struct sharers *sharers = SLIST_FIRST(&disk->gathering);
	while (sharers && sharers->requests[0]->run != request->run)
		sharers = SLIST_NEXT(sharers, link);
	if (!sharers || sharers->count == MAX_SHARERS) {
		sharers = mem_zalloc(sizeof(*sharers));
		SLIST_INSERT_HEAD(&disk->gathering, sharers, link);
	}
	sharers->requests[sharers->count++] = request;
	env_timer_start(disk->gather_timer, 0);
}

static void prepare_entry(struct io_uring_sqe *entry, struct disk_request *request)
{
	unsigned len = (unsigned)(request->len - request->transferred);
	uint64_t offset = request->offset + request->transferred;
	if (request->op == DISK_SYNC)
		io_uring_prep_fsync(entry, request->fd, 0);
	else if (request->op == DISK_WRITE_BACK)
		io_uring_prep_sync_file_range(entry, request->fd, len, offset, WRITE_BACK_FLAGS);
	else if (request->op == DISK_READ)
		io_uring_prep_read(entry, request->fd, request->data + request->transferred, len,
				   offset);
	else
		io_uring_prep_write(entry, request->fd, request->data + request->transferred, len,
				    offset);
	io_uring_sqe_set_data(entry, request);
}

static void submit_waiting(void *arg)
{
	struct disk *disk = arg;
	while (!STAILQ_EMPTY(&disk->waiting) && disk->in_ring < RING_ENTRIES) {
		struct io_uring_sqe *entry = io_uring_get_sqe(&disk->ring);
		INVARIANT(entry);
		prepare_entry(entry, STAILQ_FIRST(&disk->waiting));
		STAILQ_REMOVE_HEAD(&disk->waiting, link);
		disk->in_ring++;
	}
	int result = io_uring_submit(&disk->ring);
	if (result < 0 && result != -EINTR && result != -EAGAIN && result != -EBUSY &&
	    result != -ENOMEM)
		fatal("io_uring takes no more requests: %s; set io = threads", strerror(-result));
	if (io_uring_sq_ready(&disk->ring) > 0)
		env_timer_start(disk->submit_timer, 1);
}

static void reap_completions(uv_poll_t *poll, int status UNUSED, int events UNUSED)
{
	struct disk *disk = CONTAINER_OF(poll, struct disk, event_poll);
	eventfd_t count;
	(void)eventfd_read(disk->event_fd, &count);
	struct io_uring_cqe *completion;
	while (io_uring_peek_cqe(&disk->ring, &completion) == 0) {
		struct disk_request *request = io_uring_cqe_get_data(completion);
		int result = completion->res;
		io_uring_cqe_seen(&disk->ring, completion);
		disk->in_ring--;
		if (advance(request, result))
			request->done(request->arg);
		else
			STAILQ_INSERT_TAIL(&disk->waiting, request, link);
	}
	if (!STAILQ_EMPTY(&disk->waiting))
		env_timer_start(disk->submit_timer, 0);
}

void disk_submit(struct disk *disk, struct disk_request *request)
{
	request->error = 0;
	request->transferred = 0;
	if (request->op == DISK_RUN_BRIEF) {
		gather(disk, request);
		return;
	}
	if (disk->has_ring && request->op != DISK_RUN) {
		STAILQ_INSERT_TAIL(&disk->waiting, request, link);
		env_timer_start(disk->submit_timer, 0);
		return;
	}
	int result = uv_queue_work(env_uv_loop(disk->env), &request->work, run_on_thread,
				   thread_finished);
	INVARIANT(result == 0);
}

static int watch_ring(struct disk *disk)
{
	if (!(disk->ring.features & IORING_FEAT_RW_CUR_POS)) /* Came with READ and WRITE. */
		return ENOSYS;
	disk->event_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	if (disk->event_fd < 0)
		return errno;
	int result = io_uring_register_eventfd(&disk->ring, disk->event_fd);
	if (result == 0)
		result = uv_poll_init(env_uv_loop(disk->env), &disk->event_poll, disk->event_fd);
	if (result < 0) {
		close(disk->event_fd);
		return -result;
	}
	uv_poll_start(&disk->event_poll, UV_READABLE, reap_completions);
	return 0;
}

static int open_ring(struct disk *disk)
{
	int number = -io_uring_queue_init(RING_ENTRIES, &disk->ring, 0);
	if (number)
		return number;
	number = watch_ring(disk);
	if (number) {
		io_uring_queue_exit(&disk->ring);
		return number;
	}
	disk->submit_timer = env_timer_new(disk->env, submit_waiting, disk);
	disk->has_ring = true;
	return 0;
}

pt_err disk_open(struct env *env, enum disk_mode mode, struct disk **disk, struct error *error)
{
	/* With libuv's four threads, a few slow syncs would hold up all other calls. */
	(void)setenv("UV_THREADPOOL_SIZE", POOL_THREADS, 0);
	struct disk *opened = mem_zalloc(sizeof(*opened));
	opened->env = env;
	STAILQ_INIT(&opened->waiting);
	int number = mode == DISK_THREADS ? 0 : open_ring(opened);
	if (number && mode == DISK_URING) {
		free(opened);
		return error_set(error, PT_ERR_UNSUPPORTED,
				 "io_uring is not available: %s; set io = auto to use threads",
				 strerror(number));
	}
	if (number)
		log_info("io_uring is not available (%s), so threads do the I/O", strerror(number));
	opened->gather_timer = env_timer_new(env, submit_gathered, opened);
	*disk = opened;
	return PT_OK;
}

static void poll_closed(uv_handle_t *poll)
{
	struct disk *disk = CONTAINER_OF(poll, struct disk, event_poll);
	close(disk->event_fd);
	free(disk);
}

void disk_close(struct disk *disk)
{
	if (!disk)
		return;
	INVARIANT(SLIST_EMPTY(&disk->gathering));
	env_timer_free(disk->gather_timer);
	if (!disk->has_ring) {
		free(disk);
		return;
	}
	INVARIANT(disk->in_ring == 0 && STAILQ_EMPTY(&disk->waiting));
	env_timer_free(disk->submit_timer);
	io_uring_queue_exit(&disk->ring);
	uv_close((uv_handle_t *)&disk->event_poll, poll_closed);
}

const char *disk_mode_name(const struct disk *disk)
{
	return disk->has_ring ? "io_uring" : "threads";
}
