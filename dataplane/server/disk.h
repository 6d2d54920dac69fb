/* disk.h: file I/O that never blocks the loop, on io_uring or on a pool of threads. */
#pragma once

#include <sys/queue.h>

#include "common/env_uv.h"

enum disk_mode { DISK_AUTO, DISK_URING, DISK_THREADS };

enum disk_op {
	DISK_READ, /* Short only at the end of the file. */
	DISK_WRITE,
	DISK_SYNC,
	DISK_WRITE_BACK, /* Sends a range on its way to the disk. It makes nothing durable. */
	DISK_RUN,	 /* Calls `run` on a thread. */
	/* The same, for a `run` that costs less than waking a thread. It may share the thread with
	 * others of the same `run`, and then is done when they all are. */
	DISK_RUN_BRIEF,
};

/* The caller's, and left alone until `done`, which runs later on the loop. */
struct disk_request {
	enum disk_op op;
	int fd;
	uint8_t *data;
	size_t len;
	uint64_t offset;
	int (*run)(void *arg); /* Returns 0 or an errno. */
	env_callback *done;
	void *arg;

	int error; /* 0 or an errno. */
	size_t transferred;

	uv_work_t work;
	STAILQ_ENTRY(disk_request) link;
};

struct disk;

pt_err disk_open(struct env *env, enum disk_mode mode, struct disk **disk, struct error *error);
/* No request may be outstanding. Accepts NULL. */
void disk_close(struct disk *disk);
const char *disk_mode_name(const struct disk *disk);
void disk_submit(struct disk *disk, struct disk_request *request);
