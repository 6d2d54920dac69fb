/* files.h: the cache of open files, and the order of the calls on each.
 *
 * Calls on a file are admitted in order of arrival: shared ones together, an exclusive one alone.
 * A fence is exclusive, so it starts when the writes before it have ended, and those behind it
 * meet the new owner. */
#pragma once

#include "dataplane/server/disk.h"
#include "dataplane/server/store.h"

struct files;
struct file_user;
STAILQ_HEAD(file_users, file_user);

struct file {
	struct handle handle;
	int fd;
	struct label label;
	/* The time of a write that is not in the inode yet, or 0. The kernel's own time stamps
	 * are too coarse to move with every write. */
	int64_t written_ns;
	uint64_t failed_syncs;

	/* The rest belongs to files.c. */
	struct files *files;
	enum { FILE_OPENING, FILE_OPEN, FILE_FLUSHING, FILE_CLOSING } state;
	int error; /* Why nobody is admitted any more. */
	bool cached, idle, exclusive, admitting, evicting;
	unsigned admitted;
	struct file_users waiting, syncing, next_sync;
	struct disk_request request;
	TAILQ_ENTRY(file) idle_link;
};

/* `error` is 0 or an errno. */
typedef void file_callback(struct file_user *user, int error);

struct file_user {
	struct file *file; /* Set while admitted. */
	bool exclusive;
	file_callback *resume;
	STAILQ_ENTRY(file_user) link;
};

struct files *files_new(struct env *env, const struct store *store, struct disk *disk,
			size_t max_open);
/* Syncs and closes every file, then calls `done`, perhaps at once. No user may be left. */
void files_drain(struct files *files, env_callback *done, void *arg);
/* The files must have been drained, or never used. Accepts NULL. */
void files_free(struct files *files);
/* Changes at each start, and whenever unsynced writes may have been lost. */
uint64_t files_verifier(const struct files *files);
/* Takes over the descriptor of a file that has just been made, and is likely to be used soon. */
void files_adopt(struct files *files, const struct handle *handle, int fd,
		 const struct label *label);
/* Closes a file that has been removed, when its users have left. */
void files_forget(struct files *files, const struct handle *handle);

/* Calls `admitted`, perhaps at once. EAGAIN means that too many files are in use. */
void file_acquire(struct files *files, const struct handle *handle, struct file_user *user,
		  file_callback *admitted);
/* Does nothing if the user is not admitted. */
void file_release(struct file_user *user);
/* Makes all that was written before now durable. Users that wait together share one sync. */
void file_sync(struct file_user *user, file_callback *synced);
/* Moves the file's modification time. */
void file_note_write(struct file *file);
/* Does not wait for the disk, since an open file's inode is in memory. Returns 0 or an errno. */
int file_stat(const struct file *file, struct stat *status);

#define NS_PER_SECOND 1000000000

static inline struct timespec timespec_of_ns(int64_t ns)
{
	return (struct timespec){ .tv_sec = ns / NS_PER_SECOND, .tv_nsec = ns % NS_PER_SECOND };
}
