/* store.h: the data directory. Each data file is a plain file in files/, with a label in an
 * extended attribute. The calls that take a descriptor block, and return 0 or an errno. */
#pragma once

#include <sys/stat.h>

#include "common/env.h"

#define STORE_MAX_NAME 55 /* What fits in a handle. */
#define STORE_MAX_HANDLE_BYTES 64

/* What an unprivileged server cannot keep in the inode itself. */
struct label {
	uint64_t id; /* Random, so a name that is used again is another file. */
	uint32_t uid, gid, mode;
	uint64_t create_verifier;
};

/* The directory files/ is the one with an empty name. */
struct handle {
	uint64_t id;
	char name[STORE_MAX_NAME + 1];
};

struct store {
	int lock_fd, files_fd;
	struct handle root;
};

/* Locks the directory, and sets it up if it is new. */
pt_err store_open(struct store *store, struct env *env, const char *path, struct error *error);
/* Reports what store_open would refuse, but for the lock, and changes nothing. */
pt_err store_check(const char *path, struct error *error);
void store_close(struct store *store);

/* Whether `name` can only mean a file directly in files/. */
bool store_name_is_valid(struct slice name);
/* The result points into `bytes`. */
struct slice handle_encode(const struct handle *handle, uint8_t bytes[STORE_MAX_HANDLE_BYTES]);
bool handle_decode(struct slice bytes, struct handle *handle);

/* ENODATA if the file has none. */
int label_read(int fd, struct label *label);
int label_write(int fd, const struct label *label);

/* Opens the regular file `name`, following no link. `*fd` is -1 on failure. */
int store_open_name(const struct store *store, const char *name, int *fd);
/* ESTALE unless the file is the one that the handle was made for. */
int store_open_handle(const struct store *store, const struct handle *handle, int *fd,
		      struct label *label);
/* The new file is durable once both `*fd` and the directory have been synced. */
int store_create(const struct store *store, const char *name, const struct label *label, int *fd);
/* Like openat. Listing it leaves its time of access alone. */
int store_open_directory(int parent_fd, const char *name);
