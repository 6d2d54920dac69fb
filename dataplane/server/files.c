#include "dataplane/server/files.h"

#include <errno.h>
#include <unistd.h>

#include "common/log.h"
#include "common/map.h"

struct files {
	struct env *env;
	const struct store *store;
	struct disk *disk;
	struct map by_handle;
	TAILQ_HEAD(, file) idle; /* Least recently used first. */
	size_t idle_count, max_idle;
	size_t open_count, max_open;
	uint64_t verifier;
	int64_t last_write_ns;
	env_callback *drained;
	void *drained_arg;
};

static void admit_waiting(struct file *file);

static void run_for_file(struct file *file, enum disk_op op, int (*run)(void *arg),
			 env_callback *done)
{
	file->request = (struct disk_request){ .op = op, .run = run, .done = done, .arg = file };
	disk_submit(file->files->disk, &file->request);
}

static void leave_idle(struct file *file)
{
	if (!file->idle)
		return;
	TAILQ_REMOVE(&file->files->idle, file, idle_link);
	file->files->idle_count--;
	file->idle = false;
}

static void leave_cache(struct file *file)
{
	uint8_t key[STORE_MAX_HANDLE_BYTES];
	if (file->cached)
		map_remove(&file->files->by_handle, handle_encode(&file->handle, key));
	file->cached = false;
}

/* On a thread, because the last close of a removed file frees its blocks. */
static int close_file(void *arg)
{
	struct file *file = arg;
	if (file->fd >= 0)
		close(file->fd);
	return 0;
}

static void file_closed(void *arg)
{
	struct file *file = arg;
	struct files *files = file->files;
	free(file);
	if (--files->open_count == 0 && files->drained)
		files->drained(files->drained_arg);
}

static void retire(struct file *file)
{
	leave_idle(file);
	leave_cache(file);
	file->state = FILE_CLOSING;
	struct stat status;
	bool frees_blocks = file->error && fstat(file->fd, &status) == 0 && status.st_size > 0;
	run_for_file(file, frees_blocks ? DISK_RUN : DISK_RUN_BRIEF, close_file, file_closed);
}

/* The kernel reports lost writes once. From then on only the verifier tells their writers. */
static void note_failed_sync(struct file *file, int error)
{
	log_error("cannot sync files/%s: %s; clients will send their unsynced writes again",
		  file->handle.name, strerror(error));
	file->failed_syncs++;
	file->files->verifier++;
}

static int flush_file(void *arg)
{
	struct file *file = arg;
	struct timespec times[] = { { .tv_nsec = UTIME_OMIT }, timespec_of_ns(file->written_ns) };
	(void)futimens(file->fd, times); /* If this fails, the kernel's coarser time stands. */
	return fsync(file->fd) == 0 ? 0 : errno;
}

static void file_flushed(void *arg)
{
	struct file *file = arg;
	if (file->request.error)
		note_failed_sync(file, file->request.error);
	file->written_ns = 0;
	file->state = FILE_OPEN;
	admit_waiting(file);
}

/* A written file is synced first: once it is closed, the kernel may forget a failed write. */
static void evict(struct file *file)
{
	if (file->written_ns == 0) {
		retire(file);
		return;
	}
	leave_idle(file);
	file->state = FILE_FLUSHING;
	file->evicting = true;
	run_for_file(file, DISK_RUN, flush_file, file_flushed);
}

static void become_unused(struct file *file)
{
	struct files *files = file->files;
	if (file->error || file->evicting) {
		retire(file);
	} else if (!file->idle) {
		TAILQ_INSERT_TAIL(&files->idle, file, idle_link);
		file->idle = true;
		if (++files->idle_count > files->max_idle)
			evict(TAILQ_FIRST(&files->idle));
	}
}

static void admit_waiting(struct file *file)
{
	/* A user may leave, or another arrive, from inside `resume`. */
	if (file->admitting || file->state != FILE_OPEN)
		return;
	file->admitting = true;
	for (struct file_user *user; (user = STAILQ_FIRST(&file->waiting));) {
		if (file->admitted > 0 && (file->exclusive || user->exclusive))
			break;
		STAILQ_REMOVE_HEAD(&file->waiting, link);
		if (!file->error) {
			file->admitted++;
			file->exclusive = user->exclusive;
			user->file = file;
		}
		user->resume(user, file->error);
	}
	file->admitting = false;
	if (file->admitted == 0)
		become_unused(file);
}

static int open_file(void *arg)
{
	struct file *file = arg;
	return store_open_handle(file->files->store, &file->handle, &file->fd, &file->label);
}

static void file_opened(void *arg)
{
	struct file *file = arg;
	if (file->request.error)
		file->error = file->request.error;
	file->state = FILE_OPEN;
	admit_waiting(file);
}

static struct file *file_new(struct files *files, const struct handle *handle, struct slice key)
{
	struct file *file = mem_alloc(sizeof(*file));
	*file = (struct file){ .handle = *handle, .fd = -1, .files = files, .cached = true };
	STAILQ_INIT(&file->waiting);
	STAILQ_INIT(&file->syncing);
	STAILQ_INIT(&file->next_sync);
	map_put(&files->by_handle, key, file);
	files->open_count++;
	return file;
}

void files_adopt(struct files *files, const struct handle *handle, int fd,
		 const struct label *label)
{
	uint8_t bytes[STORE_MAX_HANDLE_BYTES];
	struct slice key = handle_encode(handle, bytes);
	if (map_get(&files->by_handle, key) || files->open_count >= files->max_open) {
		close(fd);
		return;
	}
	struct file *file = file_new(files, handle, key);
	file->fd = fd;
	file->label = *label;
	file->state = FILE_OPEN;
	become_unused(file);
}

void file_acquire(struct files *files, const struct handle *handle, struct file_user *user,
		  file_callback *admitted)
{
	INVARIANT(!user->file);
	uint8_t bytes[STORE_MAX_HANDLE_BYTES];
	struct slice key = handle_encode(handle, bytes);
	struct file *file = map_get(&files->by_handle, key);
	if (!file && files->open_count >= files->max_open) {
		admitted(user, EAGAIN);
		return;
	}
	if (!file) {
		file = file_new(files, handle, key);
		run_for_file(file, DISK_RUN, open_file, file_opened);
	}
	leave_idle(file);
	file->evicting = false;
	user->resume = admitted;
	STAILQ_INSERT_TAIL(&file->waiting, user, link);
	admit_waiting(file);
}

void file_release(struct file_user *user)
{
	struct file *file = user->file;
	if (!file)
		return;
	user->file = NULL;
	file->admitted--;
	admit_waiting(file);
}

void files_forget(struct files *files, const struct handle *handle)
{
	uint8_t key[STORE_MAX_HANDLE_BYTES];
	struct file *file = map_get(&files->by_handle, handle_encode(handle, key));
	if (!file)
		return;
	file->error = ESTALE;
	admit_waiting(file);
}

static void start_sync(struct file *file);

static void sync_finished(void *arg)
{
	struct file *file = arg;
	int error = file->request.error;
	if (error)
		note_failed_sync(file, error);
	struct file_users served = STAILQ_HEAD_INITIALIZER(served);
	STAILQ_CONCAT(&served, &file->syncing);
	start_sync(file);
	for (struct file_user *user; (user = STAILQ_FIRST(&served));) {
		STAILQ_REMOVE_HEAD(&served, link);
		user->resume(user, error);
	}
}

/* One at a time: of two syncs side by side, only one would learn of a failure. */
static void start_sync(struct file *file)
{
	if (!STAILQ_EMPTY(&file->syncing) || STAILQ_EMPTY(&file->next_sync))
		return;
	STAILQ_CONCAT(&file->syncing, &file->next_sync);
	file->request = (struct disk_request){
		.op = DISK_SYNC, .fd = file->fd, .done = sync_finished, .arg = file
	};
	disk_submit(file->files->disk, &file->request);
}

void file_sync(struct file_user *user, file_callback *synced)
{
	user->resume = synced;
	STAILQ_INSERT_TAIL(&user->file->next_sync, user, link);
	start_sync(user->file);
}

void file_note_write(struct file *file)
{
	struct files *files = file->files;
	int64_t now_ns = env_wall_ns(files->env);
	files->last_write_ns = MAX(now_ns, files->last_write_ns + 1);
	file->written_ns = files->last_write_ns;
}

int file_stat(const struct file *file, struct stat *status)
{
	if (fstat(file->fd, status) != 0)
		return errno;
	if (status->st_nlink == 0)
		return ESTALE;
	if (file->written_ns)
		status->st_mtim = status->st_ctim = timespec_of_ns(file->written_ns);
	return 0;
}

struct files *files_new(struct env *env, const struct store *store, struct disk *disk,
			size_t max_open)
{
	struct files *files = mem_alloc(sizeof(*files));
	*files = (struct files){ .env = env,
				 .store = store,
				 .disk = disk,
				 .max_open = max_open,
				 .max_idle = max_open / 4 };
	TAILQ_INIT(&files->idle);
	env_random(env, &files->verifier, sizeof(files->verifier));
	return files;
}

void files_drain(struct files *files, env_callback *done, void *arg)
{
	files->drained = done;
	files->drained_arg = arg;
	files->max_idle = 0;
	while (!TAILQ_EMPTY(&files->idle))
		evict(TAILQ_FIRST(&files->idle));
	if (files->open_count == 0)
		done(arg);
}

void files_free(struct files *files)
{
	INVARIANT(!files || files->open_count == 0);
	free(files);
}

uint64_t files_verifier(const struct files *files)
{
	return files->verifier;
}
