/* layers.h: the state that kv's own files share. */
#pragma once

#include "kv/arena.h"
#include "kv/backend.h"
#include "kv/gaps.h"
#include "kv/rows.h"

struct txn_write {
	struct row *row;
	struct slice value;
	bool is_deletion;
	uint32_t earlier_write; /* What row->txn_write was before. */
};

struct txn {
	struct kv *kv;
	bool is_open;
	bool hides_writes; /* From a watcher. */
	struct arena arena;
	struct txn_write *writes; /* In order, so also the undo log. */
	size_t write_count, write_capacity, write_bytes;
	kv_ticket newest_seen;
	unsigned open_cursors;
	/* Rises when a versioned row moves to history, so that scans of snapshots can follow it. */
	uint64_t history_moves;
};

struct group;
struct pending {
	TAILQ_HEAD(group_list, group) groups; /* Oldest first. */
	struct group *oldest_unsealed;
	kv_ticket last_ticket;
	size_t bytes;
	kv_ticket raised_ticket; /* From this group on, the format is the newest. 0 for none. */
};

struct kv {
	struct env *env;
	struct kv_options options;
	struct kv_backend *backend; /* NULL in the middle of an install. */
	struct rows rows;
	struct gaps gaps;
	struct buf scratch;
	struct txn txn;
	struct pending pending;
	uint64_t applied_index;
	unsigned format; /* As of that index. */
	uint64_t dirty_bytes;
	uint64_t batches_done;
	struct writer *writer;
	struct fetcher *fetcher;
	struct kv_stats stats;
	LIST_HEAD(, kv_watcher) watchers;
};

/* Takes what the back end has for a row that is not known: NULL if nothing. */
void row_load(struct kv *kv, struct row *row, const struct buf *stored);
/* Reads a row of which some layer knows, and notes what that makes the transaction wait for. */
bool txn_read_row(struct txn *txn, struct row *row, struct slice *value);

/* Moves the transaction's writes into the newest group, and returns that. */
kv_ticket pending_add(struct kv *kv, const struct txn *txn);
