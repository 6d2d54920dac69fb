/* filer.h: somebody else's NFSv3 server, to import from. The real engine and the real clients talk
 * to it, and the run fails if any of them makes a call that could change it. There is one. */
#pragma once

#include "tests/sim/cluster/user.h"

#define FILER_URL "nfs://10.0.3.1/export"
#define FILER_NODES 256
#define FILER_NAMES 8 /* Each directory may have "a" to "h". */
#define FILER_TEXT_BYTES 8

/* A node outlives its last name, as if it had another outside the export, until it is `destroyed`.
 * A file is zeros but for its last FILER_TEXT_BYTES, which hold its `stamp`. */
struct filer_node {
	nfs_ftype4 type;
	uint32_t mode, uid, links;
	uint64_t size, stamp; /* That is also its mtime. */
	bool destroyed;
	uint32_t read_error;	      /* An NFSv3 status. */
	bool denied;		      /* To everybody. */
	uint8_t entries[FILER_NAMES]; /* The top's index, 0, for none. */
};

extern struct filer {
	struct filer_node nodes[FILER_NODES];
	size_t node_count;
	unsigned trouble_percent; /* Of calls, which it loses or hangs up on. */
	bool is_silent;
	bool refuses_clients;
	uint64_t pages_listed, bytes_read_by_clients;
} filer;

void filer_start(void);
void filer_stop(void);

const char *filer_name(size_t name);
/* These replace what has the name. */
struct filer_node *filer_make(struct filer_node *directory, size_t name, nfs_ftype4 type,
			      uint64_t size);
void filer_link(struct filer_node *directory, size_t name, struct filer_node *node);
void filer_unlink(struct filer_node *directory, size_t name);
/* Adds, removes, links or changes a few, and leaves every file's old version readable. */
void filer_change_at_random(size_t count);

/* Starts an import, and waits for its end. Release the result with json_decref. */
struct json_t *filer_import(const char *path);
/* The run fails unless the tree at `path`, which starts with a volume's name, equals `nodes`.
 * Returns the number of names. */
size_t filer_compare(struct user *user, const char *path, const struct filer_node *nodes);
/* Once no file needs it: takes it off the list of data servers. */
void filer_unlist(void);
