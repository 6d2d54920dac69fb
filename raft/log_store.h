/* log_store.h: the Raft log. A change shows in the image at once and joins one ordered queue, which
 * a worker writes and syncs. A failed write, sync or read ends the process. */
#pragma once

#include "raft/log_files.h"
#include "raft/log_image.h"
#include "raft/log_timing.h"

struct log_store;

struct log_store_options {
	const char *dir;
	const uint8_t *cluster_id;
	uint64_t node_id;
	uint64_t log_bytes, max_entry_bytes;
	bool may_create;	       /* Else a missing log is PT_ERR_NOT_FOUND. */
	const struct roster *founders; /* Entry 1 of a new log, unless empty. */
	env_callback *written;	       /* More has become durable. */
	env_callback *fetched;	       /* A payload that was asked for may be there now. */
	void *arg;
};

/* Blocks while it loads or makes the log. `error` is not NULL. */
pt_err log_store_open(struct env *env, const struct log_store_options *options,
		      struct log_store **log, struct error *error);
/* What is still queued is lost, as in a crash. Accepts NULL. */
void log_store_close(struct log_store *log);
/* Blocks until the queue is durable. Only for a log whose loop has not run since it was opened. */
pt_err log_store_drain(struct log_store *log, struct error *error);

/* The directory that it was opened in. */
const char *log_store_parent(const struct log_store *log);
const struct log_identity *log_store_identity(const struct log_store *log);
const struct log_image *log_store_image(const struct log_store *log);

void log_store_set_state(struct log_store *log, const struct hard_state *state);
/* Replaces the log from `index` on. */
void log_store_append(struct log_store *log, uint64_t index, const struct entry *entry);
/* Keeps the entries from `first` on, which is at most one past the marker. */
void log_store_trim(struct log_store *log, const struct marker *marker, uint64_t first);
/* Replaces all entries by the marker. */
void log_store_install(struct log_store *log, const struct marker *marker);

/* The image's entries up to here are durable. It is 0 until an install is. */
uint64_t log_store_synced(const struct log_store *log);
/* How many changes of the hard state have been asked for, and how many are durable. */
uint64_t log_store_states_queued(const struct log_store *log);
uint64_t log_store_states_synced(const struct log_store *log);
uint64_t log_store_bytes_written(const struct log_store *log);
struct log_timing log_store_timing(const struct log_store *log);

/* Gives an entry that is in the log, valid until the loop runs or the log changes. False if it has
 * to come from disk: ask again after `fetched`. */
bool log_store_get(struct log_store *log, uint64_t index, struct entry *entry);

/* How many of these there is room for. The last segments are kept for votes, markers and the
 * entries that a new leader needs, since without those nothing could be trimmed again. */
size_t log_store_fit(const struct log_store *log, const struct entry *entries, size_t count);
/* 0 while at most half of the log is in use; else the first entry worth keeping. */
uint64_t log_store_wanted_first(const struct log_store *log);
/* Whether dropping the entries below `first` would free a segment. */
bool log_store_would_free(const struct log_store *log, uint64_t first);
