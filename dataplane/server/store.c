#include "dataplane/server/store.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/xattr.h>
#include <unistd.h>

#define STORE_FORMAT 1
#define FORMAT_PREFIX "pontoon-ds "
#define HANDLE_FORMAT 1
#define HANDLE_HEAD_BYTES 9
#define LABEL_ATTRIBUTE "user.pontoon"
#define LABEL_FORMAT 1
#define LABEL_BYTES 29

bool store_name_is_valid(struct slice name)
{
	return name.len > 0 && name.len <= STORE_MAX_NAME && !memchr(name.data, '/', name.len) &&
	       !memchr(name.data, '\0', name.len) && !slice_equal(name, slice_of_text(".")) &&
	       !slice_equal(name, slice_of_text(".."));
}

struct slice handle_encode(const struct handle *handle, uint8_t bytes[STORE_MAX_HANDLE_BYTES])
{
	size_t name_len = strlen(handle->name);
	bytes[0] = HANDLE_FORMAT;
	store_u64(bytes + 1, handle->id);
	memcpy(bytes + HANDLE_HEAD_BYTES, handle->name, name_len);
	return slice_of(bytes, HANDLE_HEAD_BYTES + name_len);
}

bool handle_decode(struct slice bytes, struct handle *handle)
{
	struct reader in = reader_of(bytes);
	uint8_t format = read_u8(&in);
	*handle = (struct handle){ .id = read_u64(&in) };
	if (in.failed || format != HANDLE_FORMAT)
		return false;
	if (in.rest.len > 0 && !store_name_is_valid(in.rest))
		return false;
	memcpy(handle->name, in.rest.data, in.rest.len);
	return true;
}

int label_read(int fd, struct label *label)
{
	uint8_t bytes[LABEL_BYTES];
	ssize_t len = fgetxattr(fd, LABEL_ATTRIBUTE, bytes, sizeof(bytes));
	if (len < 0)
		return errno;
	if (len != LABEL_BYTES || bytes[0] != LABEL_FORMAT)
		return EBADMSG;
	*label = (struct label){ .id = load_u64(bytes + 1),
				 .uid = load_u32(bytes + 9),
				 .gid = load_u32(bytes + 13),
				 .mode = load_u32(bytes + 17),
				 .create_verifier = load_u64(bytes + 21) };
	return 0;
}

int label_write(int fd, const struct label *label)
{
	uint8_t bytes[LABEL_BYTES] = { LABEL_FORMAT };
	store_u64(bytes + 1, label->id);
	store_u32(bytes + 9, label->uid);
	store_u32(bytes + 13, label->gid);
	store_u32(bytes + 17, label->mode);
	store_u64(bytes + 21, label->create_verifier);
	return fsetxattr(fd, LABEL_ATTRIBUTE, bytes, sizeof(bytes), 0) == 0 ? 0 : errno;
}

static int close_with(int *fd, int number)
{
	if (*fd >= 0)
		close(*fd);
	*fd = -1;
	return number;
}

/* Reading then changes nothing on the disk. Only a file's owner may ask for that. */
static int open_without_atime(int parent_fd, const char *name, int flags)
{
	int fd = openat(parent_fd, name, flags | O_NOATIME, 0600);
	return fd < 0 && errno == EPERM ? openat(parent_fd, name, flags, 0600) : fd;
}

int store_open_directory(int parent_fd, const char *name)
{
	return open_without_atime(parent_fd, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

int store_open_name(const struct store *store, const char *name, int *fd)
{
	struct stat status;
	*fd = -1;
	if (fstatat(store->files_fd, name, &status, AT_SYMLINK_NOFOLLOW) != 0)
		return errno;
	if (!S_ISREG(status.st_mode))
		return ENOENT;
	*fd = open_without_atime(store->files_fd, name, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
	return *fd < 0 ? errno : 0;
}

int store_open_handle(const struct store *store, const struct handle *handle, int *fd,
		      struct label *label)
{
	int number = 0;
	if (handle->name[0]) {
		number = store_open_name(store, handle->name, fd);
	} else {
		*fd = store_open_directory(store->files_fd, ".");
		number = *fd < 0 ? errno : 0;
	}
	if (number)
		return number == ENOENT ? ESTALE : number;
	number = label_read(*fd, label);
	if (number == ENODATA || (number == 0 && label->id != handle->id))
		number = ESTALE;
	return number ? close_with(fd, number) : 0;
}

int store_create(const struct store *store, const char *name, const struct label *label, int *fd)
{
	*fd = open_without_atime(store->files_fd, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC);
	if (*fd < 0)
		return errno;
	int number = label_write(*fd, label);
	if (number == 0)
		return 0;
	(void)unlinkat(store->files_fd, name, 0);
	return close_with(fd, number);
}

static pt_err failure(struct error *error, const char *action, int number)
{
	return error_set(error, error_from_errno(number), "cannot %s: %s", action,
			 strerror(number));
}

/* Sets `*found` if the directory has been used before. */
static pt_err read_format(int dir_fd, bool *found, struct error *error)
{
	char text[64] = { 0 };
	int fd = openat(dir_fd, "format", O_RDONLY | O_CLOEXEC);
	*found = fd >= 0;
	if (fd < 0)
		return errno == ENOENT ? PT_OK : failure(error, "open its file \"format\"", errno);
	int number = read(fd, text, sizeof(text) - 1) < 0 ? errno : 0;
	close(fd);
	if (number)
		return failure(error, "read its file \"format\"", number);

	unsigned long format = 0;
	if (slice_starts_with(slice_of_text(text), slice_of_text(FORMAT_PREFIX)))
		format = strtoul(text + strlen(FORMAT_PREFIX), NULL, 10);
	if (format == 0)
		return error_set(
			error, PT_ERR_CORRUPT,
			"its file \"format\" was not written by pontoon-ds; check data_dir");
	if (format > STORE_FORMAT)
		return error_set(error, PT_ERR_UNSUPPORTED,
				 "it has format %lu, and this pontoon-ds reads up to %d; nothing "
				 "was changed, run a newer pontoon-ds",
				 format, STORE_FORMAT);
	return PT_OK;
}

static pt_err write_format(int dir_fd, struct error *error)
{
	char text[32];
	text_format(text, sizeof(text), FORMAT_PREFIX "%d\n", STORE_FORMAT);
	int fd = openat(dir_fd, "format.new", O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	if (fd < 0)
		return failure(error, "write in it", errno);
	errno = ENOSPC; /* The cause of a short write. */
	bool written = write(fd, text, strlen(text)) == (ssize_t)strlen(text) && fsync(fd) == 0 &&
		       renameat(dir_fd, "format.new", dir_fd, "format") == 0;
	int number = close_with(&fd, errno);
	return written ? PT_OK : failure(error, "write its file \"format\"", number);
}

static bool directory_is_empty(int dir_fd)
{
	int fd = store_open_directory(dir_fd, ".");
	DIR *dir = fd < 0 ? NULL : fdopendir(fd);
	if (!dir) {
		close_with(&fd, 0);
		return false;
	}
	bool empty = true;
	for (struct dirent *entry; empty && (entry = readdir(dir));)
		empty = strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0;
	closedir(dir);
	return empty;
}

/* Leaves `label` alone if files/ is new. */
static pt_err read_root_label(int files_fd, struct label *label, struct error *error)
{
	int number = label_read(files_fd, label);
	if (number == ENOTSUP)
		return error_set(error, PT_ERR_UNSUPPORTED,
				 "its file system has no extended attributes; use ext4 or XFS");
	if (number == ENODATA && !directory_is_empty(files_fd))
		return error_set(error, PT_ERR_CORRUPT,
				 "files/ has files but no label; if it is a copy, copy it again "
				 "with its extended attributes (cp -a, rsync -aX)");
	if (number && number != ENODATA)
		return failure(error, "read the label of files/", number);
	return PT_OK;
}

static int sync_parent(int dir_fd)
{
	int fd = store_open_directory(dir_fd, "..");
	if (fd < 0) /* A parent that we may not read. */
		return syncfs(dir_fd) == 0 ? 0 : errno;
	return close_with(&fd, fsync(fd) == 0 ? 0 : errno);
}

static pt_err open_files(struct store *store, struct env *env, struct error *error)
{
	if (mkdirat(store->lock_fd, "files", 0700) != 0 && errno != EEXIST)
		return failure(error, "create files/", errno);
	store->files_fd = store_open_directory(store->lock_fd, "files");
	if (store->files_fd < 0 || faccessat(store->files_fd, ".", W_OK | X_OK, AT_EACCESS) != 0)
		return failure(error, "use files/", errno);

	struct label label = { .mode = 0755 };
	env_random(env, &label.id, sizeof(label.id));
	TRY(read_root_label(store->files_fd, &label, error));
	store->root.id = label.id;
	struct label stored;
	int number = label_read(store->files_fd, &stored);
	if (number == ENODATA)
		number = label_write(store->files_fd, &label);
	if (number)
		return failure(error, "label files/", number);
	if (fsync(store->files_fd) != 0 || fsync(store->lock_fd) != 0)
		return failure(error, "sync it", errno);
	number = sync_parent(store->lock_fd);
	return number ? failure(error, "sync its parent", number) : PT_OK;
}

static pt_err open_directories(struct store *store, struct env *env, const char *path,
			       struct error *error)
{
	if (mkdir(path, 0700) != 0 && errno != EEXIST)
		return failure(error, "create it", errno);
	store->lock_fd = store_open_directory(AT_FDCWD, path);
	if (store->lock_fd < 0)
		return failure(error, "open it", errno);
	if (flock(store->lock_fd, LOCK_EX | LOCK_NB) != 0) {
		if (errno != EWOULDBLOCK)
			return failure(error, "lock it", errno);
		return error_set(error, PT_ERR_IN_USE,
				 "it is in use by another process; give each server its own");
	}
	bool found;
	TRY(read_format(store->lock_fd, &found, error));
	if (!found)
		TRY(write_format(store->lock_fd, error));
	return open_files(store, env, error);
}

pt_err store_open(struct store *store, struct env *env, const char *path, struct error *error)
{
	*store = (struct store){ .lock_fd = -1, .files_fd = -1 };
	if (open_directories(store, env, path, error) == PT_OK)
		return PT_OK;
	store_close(store);
	return error_prefix(error, "data directory %s", path);
}

static pt_err check_can_create(const char *path, struct error *error)
{
	char parent[PATH_MAX];
	text_format(parent, sizeof(parent), "%s", path);
	size_t len = strlen(parent);
	while (len > 0 && parent[len - 1] == '/')
		len--;
	while (len > 0 && parent[len - 1] != '/')
		len--;
	parent[len] = '\0';
	if (faccessat(AT_FDCWD, len ? parent : ".", W_OK | X_OK, AT_EACCESS) != 0)
		return failure(error, "create it", errno);
	return PT_OK;
}

static pt_err check_directories(struct store *store, const char *path, struct error *error)
{
	store->lock_fd = store_open_directory(AT_FDCWD, path);
	if (store->lock_fd < 0)
		return errno == ENOENT ? check_can_create(path, error)
				       : failure(error, "open it", errno);
	bool found;
	TRY(read_format(store->lock_fd, &found, error));
	store->files_fd = store_open_directory(store->lock_fd, "files");
	if (store->files_fd < 0 && errno != ENOENT)
		return failure(error, "use files/", errno);
	int written_fd = store->files_fd < 0 ? store->lock_fd : store->files_fd;
	if (faccessat(written_fd, ".", W_OK | X_OK, AT_EACCESS) != 0)
		return failure(error, "write in it", errno);
	struct label label;
	return store->files_fd < 0 ? PT_OK : read_root_label(store->files_fd, &label, error);
}

pt_err store_check(const char *path, struct error *error)
{
	struct store store = { .lock_fd = -1, .files_fd = -1 };
	pt_err err = check_directories(&store, path, error);
	store_close(&store);
	return err == PT_OK ? PT_OK : error_prefix(error, "data directory %s", path);
}

void store_close(struct store *store)
{
	close_with(&store->files_fd, 0);
	close_with(&store->lock_fd, 0);
}
