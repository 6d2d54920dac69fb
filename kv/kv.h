/* kv.h: an ordered store of byte strings, in layers.
 *
 *   transaction   one at a time, on the loop
 *   pending       the leader's writes that Raft has not committed, in numbered groups
 *   committed     applied entries that the writer thread has not yet moved down
 *   row cache, back end
 *
 * A back end that cannot be read or written ends the process, so reads return no errors. */
#pragma once

#include <sys/queue.h>

#include "common/env.h"

#define KV_MAX_KEY_BYTES 2048
/* A group takes no further transaction once it has this size. */
#define KV_GROUP_BYTES (1 * MIB)
/* Callers keep a transaction's writes below this. */
#define KV_MAX_TXN_BYTES (4 * MIB)

/* A store starts with format 1. An entry names a format too, and raises the store to it. So a
 * release that does not know a format refuses both the store and the log. */
#define KV_NEWEST_FORMAT 2

struct kv;
struct kv_backend; /* backend.h */
struct txn;
struct cursor;

/* Names a group of pending transactions, which becomes one Raft entry. Tickets rise by one from
 * group to group and are not reused while the store is open. 0 is none. */
typedef uint64_t kv_ticket;

struct kv_options {
	const char *dir; /* Holds the back end's directory; it must exist. */
	pt_err (*open_backend)(struct env *env, const char *path, const struct kv_options *options,
			       struct kv_backend **backend, struct error *error);
	uint64_t cache_bytes;	  /* Row cache and back end's cache together. */
	uint64_t committed_bytes; /* The bound of the committed layer. */
	/* Optional. kv_flushed_index has risen, or kv_is_full may have turned false. */
	env_callback *progressed;
	void (*fetched)(void *arg, uint64_t number); /* For txn_fetch. */
	void *arg;
};

/* The rest is for rows, since a row that is at hand costs a tenth of one in a cached block. */
static inline uint64_t kv_backend_cache_bytes(const struct kv_options *options)
{
	return options->cache_bytes / 4;
}

/* For `open_backend`. */
pt_err kv_rocksdb_open(struct env *env, const char *path, const struct kv_options *options,
		       struct kv_backend **backend, struct error *error);

pt_err kv_open(struct env *env, const struct kv_options *options, struct kv **kv,
	       struct error *error);
/* What is not flushed may be lost: the Raft log has it. */
void kv_close(struct kv *kv);

/* Transactions. Keys that begin with a byte below KV_FIRST_TABLE belong to kv itself. */
#define KV_FIRST_TABLE 0x10

struct txn *txn_begin(struct kv *kv);
/* Slices from a transaction and its cursors stay valid until it ends, whatever it writes. */
bool txn_get(struct txn *txn, struct slice key, struct slice *value);
void txn_put(struct txn *txn, struct slice key, struct slice value);
void txn_delete(struct txn *txn, struct slice key);
/* Has another thread read the key into the cache, and returns a number that `fetched` will get
 * unless a store is installed first. It returns 0 if the key is at hand, or too many are on their
 * way. That is only a hint: a later txn_get may still have to read. */
uint64_t txn_fetch(struct txn *txn, struct slice key);
/* Whether rows have had to come from the back end of late, so that txn_fetch is worth its cost. */
bool txn_reads_are_cold(const struct txn *txn);
/* Memory that is freed when the transaction ends. */
void *txn_alloc(struct txn *txn, size_t size);
/* A mark rises with each write, and is 0 before the first. txn_undo takes back the writes made
 * since; no cursor may be open. */
size_t txn_mark(const struct txn *txn);
void txn_undo(struct txn *txn, size_t mark);
/* At least the size that the transaction's writes will have in an entry. */
size_t txn_write_bytes(const struct txn *txn);
/* Ends the transaction and adds its writes, if any, to the pending layer. Returns the group that
 * must commit before its results are shown: that of its writes, else the newest pending one whose
 * values or deletions it saw, in scans too, else 0. */
kv_ticket txn_commit(struct txn *txn);

/* Gives the newest format to the group that the transaction will join or follow, and to all later
 * ones, whatever becomes of the transaction. Returns that group. */
kv_ticket txn_raise_format(struct txn *txn);
/* With a raise that is still pending. */
unsigned kv_format(const struct kv *kv);

/* Visits the keys from `from` on that begin with `prefix`, in order. An empty `from` starts at
 * the prefix. The row just visited may be rewritten or deleted meanwhile, as may rows outside
 * the prefix; other writes may or may not be seen. Close it before the transaction ends. */
struct cursor *txn_scan(struct txn *txn, struct slice prefix, struct slice from);
bool cursor_next(struct cursor *cursor, struct slice *key, struct slice *value);
void cursor_close(struct cursor *cursor);

/* Lets a scan of many steps follow what others write meanwhile. As a transaction commits, `written`
 * runs twice for each key that it wrote: once reading the store as it was before the transaction,
 * and once as it is `after`. It may only read. */
struct kv_watcher {
	void (*written)(struct kv_watcher *watcher, struct txn *txn, struct slice key, bool after);
	LIST_ENTRY(kv_watcher) link;
};

void kv_watch(struct kv *kv, struct kv_watcher *watcher);
void kv_unwatch(struct kv_watcher *watcher);

/* The leader's side. None of the calls below may be made during a transaction. */

/* Returns the ticket of the group that is not yet sealed, starting an empty one if need be. */
kv_ticket kv_barrier(struct kv *kv);
/* The encoded size of all pending groups. */
size_t kv_pending_bytes(const struct kv *kv);
/* The size of what kv_seal would give; 0 if all is sealed. */
size_t kv_next_entry_bytes(const struct kv *kv);
/* Closes the oldest unsealed group, appends its encoding, never empty, to `entry`, and returns
 * its ticket. */
kv_ticket kv_seal(struct kv *kv, struct buf *entry);
/* Forgets the oldest pending group, which is `ticket`, once its entry has been applied. */
void kv_retire(struct kv *kv, kv_ticket ticket);
void kv_drop_pending(struct kv *kv);

/* Every node's side. */

/* Applies an entry from kv_seal, or an empty one, at a rising index. A malformed entry gives
 * PT_ERR_CORRUPT, one of a newer format PT_ERR_UNSUPPORTED, and neither changes anything. */
pt_err kv_apply(struct kv *kv, uint64_t index, struct slice entry, struct error *error);
uint64_t kv_applied_index(const struct kv *kv);
/* The newest index that a crash cannot take back. */
uint64_t kv_flushed_index(const struct kv *kv);
/* The committed layer is at its bound: hold further entries back. */
bool kv_is_full(const struct kv *kv);
/* Starts making all that is applied durable. */
void kv_flush(struct kv *kv);

/* One of these two runs at a time. `error` is NULL on success, and valid during the call. */
typedef void kv_done(void *arg, uint64_t index, const struct error *error);
/* Writes a self-contained copy of the store, as plain files, into the new directory `path` on the
 * same file system. It holds at least all that is applied now; `index` says how much. */
void kv_checkpoint(struct kv *kv, const char *path, kv_done *done, void *arg);
/* Replaces the store with the synced checkpoint at `path`, which it takes over. A crash leaves
 * the old store or the new. Until `done`, the caller applies nothing and starts no transaction. */
void kv_install(struct kv *kv, const char *path, kv_done *done, void *arg);

struct kv_stats {
	uint64_t keys_applied, entry_bytes_applied;
	uint64_t keys_stored;  /* Written to the back end, after rewritten keys have collapsed. */
	uint64_t keys_fetched; /* Read by other threads, for txn_fetch. */
};

struct kv_stats kv_stats(const struct kv *kv);

/* What the back end says of itself. */
struct kv_figures {
	uint64_t file_bytes, keys, memtable_bytes, block_cache_bytes;
	uint64_t compactions, compaction_bytes; /* Under way, and yet to be done. */
	bool stalled;
};

/* False during an install, and if the back end has none. */
bool kv_figures(const struct kv *kv, struct kv_figures *figures);
