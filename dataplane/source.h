/* source.h: a tree on somebody else's server, which is imported and never changed.
 *
 * An engine's `as_source` serves one. Its locators name one version of a file, up to a length, so
 * to the caller each is a data file of that length which is gone once the file has changed. It
 * takes ENGINE_PROBE, BROWSE, DESCRIBE, STAT and READ, and ignores a READ's ids. A FENCE only
 * sees whether a byte can be read. So does a STAT that has a length, or finds a new owner. Whatever
 * else gives PT_ERR_READ_ONLY. */
#pragma once

#include "dataplane/engine.h"

#define SOURCE_MAX_HANDLE_BYTES 64
#define SOURCE_MAX_NAME_BYTES 1024
#define SOURCE_MAX_TARGET_BYTES 4096

/* Equal to NFS's numbers, which go up to 7. */
enum { SOURCE_FILE = 1, SOURCE_DIRECTORY = 2, SOURCE_SYMLINK = 5, SOURCE_LAST_TYPE = 7 };

struct source_entry {
	struct slice name; /* Any bytes that the server gave, but neither "." nor "..". */
	uint64_t cookie;   /* Where the listing goes on after it. */
	bool complete;	   /* Or else the rest is unknown, and ENGINE_DESCRIBE must be asked. */
	struct slice handle;
	uint32_t type, mode, links;
	struct engine_ids owner;
	struct engine_ids reader; /* Under which the server lets a file be read. */
	uint64_t size, fsid, fileid;
	int64_t atime_ns, mtime_ns, ctime_ns;
	uint32_t device_major, device_minor;
	struct slice target;
};

void source_entry_put(struct buf *out, const struct source_entry *entry);
/* Reads the data of ENGINE_BROWSE or DESCRIBE, and points into it. False at the end. */
bool source_entry_next(struct reader *in, struct source_entry *entry);

/* What a locator holds. It is stored. */
struct source_file {
	struct engine_locator handle;
	struct engine_ids reader;
	uint64_t size;
	int64_t mtime_ns;
	uint64_t length;
};

/* For the first `length` bytes of a file. */
struct engine_locator source_locator(const struct source_entry *entry, uint64_t length);
bool source_file_of(const struct engine_locator *locator, struct source_file *file);
