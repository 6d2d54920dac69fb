/* file.h: open files: data through Flex Files layouts, and byte-range locks.
 * A read or write of a file sees, or replaces, all writes that were called before it. Any number
 * may be outstanding, and each holds its data in memory, so the caller bounds them. */
#pragma once

#include "client/client.h"

#define CLIENT_MAX_READ_BYTES (64 * MIB)
#define CLIENT_TO_END UINT64_MAX

enum client_open_flags {
	CLIENT_OPEN_READ = 1,
	CLIENT_OPEN_WRITE = 2,
	CLIENT_OPEN_CREATE = 4,	   /* If missing, with `mode`. */
	CLIENT_OPEN_EXCLUSIVE = 8, /* With CREATE: fail if it exists. */
	CLIENT_OPEN_LAYOUT = 16, /* Ask for the first layout in the same COMPOUND, as Linux does. */
};

/* Opens `name` in the directory `at`, or `at` itself if `name` is NULL. Sets `file` and `handle`.
 * Each open is its own open owner and lock owner. */
void client_open(struct client *client, const struct client_handle *at, const char *name,
		 unsigned flags, uint32_t mode, client_done *done, void *arg);
/* Syncs, returns the layouts, unlocks and closes. The other calls on `file` must have finished.
 * It is gone afterwards, even on an error. */
void client_close(struct client_file *file, client_done *done, void *arg);

/* Gets a layout for `offset`, unless one is held, as a read or write there would. Fails with
 * PT_ERR_UNSUPPORTED if that I/O would go through the metadata server. */
void client_get_layout(struct client_file *file, uint64_t offset, bool write, client_done *done,
		       void *arg);

/* Sets `data`, which is short only at the end of the file, and `eof` if it is. */
void client_read(struct client_file *file, uint64_t offset, size_t len, client_done *done,
		 void *arg);
/* Done when the servers have the data, which is durable only after a sync. */
void client_write(struct client_file *file, uint64_t offset, struct slice data, client_done *done,
		  void *arg);
/* Makes all earlier writes durable on every mirror, and the size known to the metadata server.
 * Once a write has failed, every sync and close fails until the file's last close. */
void client_sync(struct client_file *file, client_done *done, void *arg);

/* These two need minor version 2. They first make earlier writes durable but, like Linux, send no
 * LAYOUTCOMMIT and keep their layouts. Calls made before they are done may overtake them. */
/* Shares the source's bytes with the same offsets of the target. A `count` of 0 means all up to
 * the source's end. Both files belong to one client. */
void client_clone(struct client_file *source, struct client_file *target, uint64_t offset,
		  uint64_t count, client_done *done, void *arg);
/* Turns the range into zeros, and leaves the size alone. */
void client_deallocate(struct client_file *file, uint64_t offset, uint64_t count, client_done *done,
		       void *arg);

/* These never wait for another holder: they fail with PT_ERR_CONFLICT. They sync first. Make one
 * at a time on a file. `length` may be CLIENT_TO_END. */
void client_lock(struct client_file *file, uint64_t offset, uint64_t length, bool exclusive,
		 client_done *done, void *arg);
void client_test_lock(struct client_file *file, uint64_t offset, uint64_t length, bool exclusive,
		      client_done *done, void *arg);
void client_unlock(struct client_file *file, uint64_t offset, uint64_t length, client_done *done,
		   void *arg);
