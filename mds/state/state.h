/* state.h: what clients hold on files: opens, byte-range locks and layouts. Each has one row,
 * found by file or by client, and each file in use has a row of totals. */
#pragma once

#include "layouts/range.h"
#include "mds/blobs/blob.h"
#include "mds/state/client.h"

#define STATE_MAX_LOCKS 4096
#define FILE_MAX_LOCK_OWNERS 16384

/* Stored, and in the order in which a departed client loses them. */
enum state_kind { STATE_LAYOUT = 1, STATE_LOCK, STATE_OPEN };

/* Equal to NFS's numbers. */
enum share_bit { SHARE_READ = 1, SHARE_WRITE = 2, SHARE_BOTH = 3 };

/* Pointers lead into the transaction. */
struct state {
	struct file_id file;
	enum state_kind kind;
	uint64_t client; /* WRITER_SELF holds the layout for our own I/O. */
	uint64_t id;	 /* With the kind, the fixed part of its stateid. */
	uint32_t sequence;
	struct slice owner; /* Of an open or a lock. */
	/* Of a layout or an open: in the write layouts granted under it. 1 is stored as 0. */
	size_t mirror_count;

	unsigned access, deny;	  /* Of an open. */
	bool writes_directly;	  /* With O_DIRECT. */
	uint64_t interrupted_end; /* Of the write layouts that have ended badly since. */
	uint64_t branch;	  /* The volume's, when it gained the right to write. */

	uint64_t open_id; /* Of a lock: the open that it was made through. */
	size_t lock_count;
	const struct lock *locks;

	/* Of a layout: ranges that cover all that was granted, and possibly more. */
	struct range readable, writable;
	bool recalled;
	bool unfenceable; /* It names a copy that a fence cannot reach. */
	uint64_t term;	  /* Of the leader that made it. */
};

/* Fills in a new state. It is not stored yet. */
void state_init(struct task *task, struct file_id file, enum state_kind kind, uint64_t client,
		struct state *state);
bool state_get(struct task *task, uint64_t client, enum state_kind kind, uint64_t id,
	       struct state *state);
/* A client has at most one layout on a file. */
bool state_get_layout(struct task *task, struct file_id file, uint64_t client, struct state *state);
/* Finds the client's first state that comes after `after`, by kind and then id. */
bool state_next_of_client(struct task *task, uint64_t client, enum state_kind after_kind,
			  uint64_t after_id, struct state *state);
void state_put(struct task *task, const struct state *state);
void state_delete(struct task *task, const struct state *state);
/* Steps the sequence number, which skips 0. */
void state_advance(struct state *state);

#define ANY_CLIENT UINT64_MAX

/* Visits a file's states of one kind. The one just visited may be stored or deleted. */
struct state_cursor {
	struct task *task;
	struct cursor *rows;
};

struct state_cursor states_scan(struct task *task, struct file_id file, enum state_kind kind,
				uint64_t client);
bool states_next(struct state_cursor *cursor, struct state *state);
/* Visits the states of every file and kind, from the place of this one on. */
struct state_cursor states_scan_from(struct task *task, const struct state *from);
void states_close(struct state_cursor *cursor);
/* Finds the client's open or lock state with this owner, or with any if `owner` is NULL. */
bool state_find_owned(struct task *task, struct file_id file, enum state_kind kind, uint64_t client,
		      const struct slice *owner, struct state *state);

/* Whether any layout of the file may have a part of the range; and may write there. */
bool layouts_cover(struct task *task, struct file_id file, struct range range);
bool layouts_write_in(struct task *task, struct file_id file, struct range range);

/* Finds another owner's lock that stands in the way, and the state that it is part of. */
const struct lock *lock_find_blocker(struct task *task, struct file_id file, uint64_t client,
				     struct slice owner, struct lock wanted, struct state *holder);

struct file_use {
	uint64_t opens, locks, layouts;
	uint64_t readers, writers, read_deniers, write_deniers; /* Among the opens. */
	uint64_t recalled;					/* Among the layouts. */
};

struct file_use file_use_get(struct task *task, struct file_id file);
/* Whether share modes clash with any open but `own`, which may be NULL. */
bool share_conflicts(struct task *task, struct file_id file, const struct state *own,
		     unsigned access, unsigned deny);
