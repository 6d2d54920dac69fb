/* log_files.h: the log on disk: a ring of segment files that hold checksummed writes.
 * Everything here blocks. docs/raft.md describes the format. */
#pragma once

#include <limits.h>

#include "raft/replica.h"

#define LOG_BLOCK_BYTES 4096
#define LOG_HEADER_BYTES 48 /* Of each write. */
#define LOG_MAX_SEGMENTS 256

/* What an operator does about a log that cannot be used. */
#define LOG_REMEDY                                                                                 \
	"The other members are not affected. Remove this member from the cluster, empty its data " \
	"directory and add it again under a new id"

/* Fixed when the log is made. */
struct log_identity {
	uint8_t cluster_id[REPLICA_CLUSTER_ID_BYTES];
	uint64_t node_id;
	uint64_t incarnation; /* Random: tells this log from any other of the same node. */
	uint64_t origin;      /* A digest of the founders' ids; 0 on a node that joined. */
	uint64_t salt;	      /* Random and never sent, so that no payload can pose as a write. */
	uint64_t segment_bytes, segment_count;
};

/* Where a write goes. Each use of a segment has a new generation, counted from 1. */
struct log_position {
	uint64_t generation, offset;
	uint64_t sequence; /* Counts all writes. */
	uint64_t oldest;   /* The oldest generation that is needed once this write is durable. */
};

struct log_files {
	struct env *env;
	char parent[PATH_MAX / 2], dir[PATH_MAX / 2 + 16];
	struct env_file *lock;
	struct log_identity identity;
	struct env_file *segments[LOG_MAX_SEGMENTS]; /* NULL until filled with zeros. */
};

static inline uint64_t log_round_up(uint64_t bytes)
{
	return (bytes + LOG_BLOCK_BYTES - 1) / LOG_BLOCK_BYTES * LOG_BLOCK_BYTES;
}

static inline size_t log_segment_of(const struct log_files *files, uint64_t generation)
{
	return (generation - 1) % files->identity.segment_count;
}

/* Locks the log in `parent` and says whether there is one. Call log_files_close in any case. */
pt_err log_files_lock(struct log_files *files, struct env *env, const char *parent, bool *exists,
		      struct error *error);
/* Makes a log, all or nothing, whose first write holds `body`. It is not opened. */
pt_err log_files_create(struct log_files *files, const struct log_identity *identity,
			struct slice body, struct error *error);
pt_err log_files_open(struct log_files *files, struct error *error);
void log_files_close(struct log_files *files);

/* Gives `visit` the body of each write that is needed, in order, with its place; it returns false
 * if the body makes no sense. Makes all that durable, and sets `*end` to the next position. */
typedef bool log_visitor(void *arg, uint64_t generation, uint64_t offset, struct slice body);
pt_err log_files_scan(struct log_files *files, log_visitor *visit, void *arg,
		      struct log_position *end, struct error *error);

#define LOG_SYNC_ONCE UINT64_MAX
/* Fills a segment with zeros, `sync_bytes` to a sync. The caller puts `*file` into `segments`. */
pt_err log_files_fill(const struct log_files *files, size_t segment, uint64_t sync_bytes,
		      struct env_file **file, struct error *error);
/* `write` is LOG_HEADER_BYTES of room and then the body. Pads, writes and syncs it. */
pt_err log_files_write(const struct log_files *files, const struct log_position *at,
		       struct buf *write, struct error *error);
