/* inode.h: what the opens of one file share: its layouts and its queue of I/O.
 *
 * io.c keeps the queue, layout.c the layouts, and transfer.c moves one piece of data. Replies only
 * change state and wake the inode; all decisions are made in one place, io.c's pump. */
#pragma once

#include "client/file.h"
#include "client/private.h"

#define MAX_MIRRORS 16
#define MAX_NAMING_BYTES (12 * KIB) /* Of a COMPOUND that carries names. */

struct device;

struct mirror {
	deviceid4 device_id;
	struct device *device; /* NULL until known. */
	struct client_handle handle;
	uint32_t uid, gid;
	/* The first error, to report when the layout is returned. */
	nfsstat4 error;
	nfs_opnum4 error_op;
};

/* One granted range. It is freed only when no piece of I/O refers to it. */
struct segment {
	struct segment *next;
	uint64_t offset, end;
	bool writable, readable;
	bool failed; /* Not to be used again. */
	uint32_t mirror_count;
	struct mirror mirrors[];
};

struct piece;

struct inode {
	struct client *client;
	struct client_handle handle;
	unsigned opens;
	uint64_t size; /* As last seen, or as our writes make it. */
	struct env_timer *pump_timer;

	TAILQ_HEAD(, piece) pieces; /* Oldest first. */
	unsigned transfers;	    /* In flight. */
	pt_err write_error;
	nfsstat4 write_status;

	struct segment *segments; /* Newest first. */
	unsigned segment_count;
	stateid4 layout_stateid;
	bool has_layout;
	bool must_return;
	bool layout_busy; /* One layout operation at a time keeps the stateid simple. */
	unsigned return_tries;
	uint32_t returned_seqid;
	uint64_t durable_end; /* Of data that awaits a LAYOUTCOMMIT; or 0. */
	uint64_t no_layouts_until_ms;

	/* After a setback, the queue pauses. */
	uint64_t pause_ms, resume_ms, stalled_since_ms;
};

struct client_file {
	struct client *client;
	struct inode *inode;
	unsigned flags;
	uint8_t owner[8];
	stateid4 stateid, lock_stateid;
	bool has_lock_stateid;
	struct waiter waiter; /* Of the open, and then of the close. */
	struct client_result closing;
	bool close_returns_layout, close_gets_attrs; /* What the CLOSE in flight has before it. */
};

/* inode.c */
struct inode *inode_by_handle(struct client *client, const struct client_handle *handle);
/* Finds or makes it, and counts an open. */
struct inode *inode_open(struct client *client, const struct client_handle *handle);
void inode_wake(struct inode *inode);
void inode_note_setback(struct inode *inode);
void inode_note_progress(struct inode *inode);
void inode_note_write_error(struct inode *inode, pt_err err, nfsstat4 status);

/* io.c */
enum flush_kind {
	FLUSH_DATA_ONLY, /* The others also tell the metadata server the size. */
	FLUSH_KEEP_LAYOUTS,
	FLUSH_RETURN_LAYOUTS,
};

void io_pump(void *inode);
void io_flush(struct inode *inode, enum flush_kind kind, struct waiter waiter);
/* Fills `out`, and sets `eof` if the data ended early; the rest is then left alone. */
void io_read(struct client_file *file, uint64_t offset, uint8_t *out, size_t len,
	     struct waiter waiter);
void io_write(struct client_file *file, uint64_t offset, struct slice data, struct waiter waiter);
/* Tells the piece that asked for a layout that it gets none. With PT_OK it goes through the
 * metadata server instead. */
void io_refuse(struct piece *piece, pt_err err, nfsstat4 status);

/* layout.c */
bool layout_is_wanted(const struct inode *inode);
struct segment *layout_find(const struct inode *inode, uint64_t offset, bool write);
void layout_put_get(struct compound *compound, const stateid4 *stateid, uint64_t offset,
		    uint64_t length, bool write);
/* Reads the result of a LAYOUTGET. */
bool layout_take(struct inode *inode, struct compound_reply *reply);
void layout_get(struct client_file *file, uint64_t offset, bool write, struct piece *asker);
void layout_commit(struct inode *inode);
/* Returns all segments. No piece may refer to one. */
void layout_give_back(struct inode *inode);
/* Whether there is a layout that nothing uses, and that is neither recalled nor failed. */
bool layout_is_clean(const struct inode *inode);
/* The halves of layout_give_back, for a COMPOUND that does more. The layout is still held after
 * the second if the return must be sent again. */
void layout_put_return(struct compound *compound, struct inode *inode);
void layout_note_returned(struct inode *inode, nfsstat4 status);
void layout_drop_segments(struct inode *inode);
void segment_note_error(struct inode *inode, struct mirror *mirror, nfsstat4 status, nfs_opnum4 op);
void segment_fail(struct inode *inode, struct segment *segment);

/* device.c */
/* Returns whether all the segment's devices are known. If not, it sees to that. */
bool devices_resolve(struct inode *inode, struct segment *segment);
/* The one device of a client that has no metadata server. */
struct device *device_direct(struct client *client, const struct address *address,
			     uint32_t read_bytes, uint32_t write_bytes);
uint32_t device_io_bytes(const struct device *device, bool write);
bool device_is_relay(const struct device *device);
/* An NFSv3 call under the mirror's synthetic ids. `tail` is that of struct rpc_call. */
void device_call(const struct mirror *mirror, uint32_t procedure, struct slice args,
		 struct slice tail, rpc_done *done, void *arg);

/* transfer.c */
struct transfer_outcome {
	bool retry; /* A data server failed, and the segment knows. */
	pt_err err; /* The metadata server refused, or there is none to ask for another layout. */
	nfsstat4 status;
	uint32_t count;
	bool eof, stable;
	uint64_t verifiers[MAX_MIRRORS];
};

struct transfer_request {
	struct client_file *file;
	struct segment *segment; /* NULL for the metadata server. */
	nfs_opnum4 op;		 /* OP_READ, OP_WRITE or OP_COMMIT. */
	uint64_t offset;
	uint32_t len;
	uint8_t *data;
	void (*done)(void *arg, const struct transfer_outcome *outcome);
	void *arg;
};

void transfer_start(const struct transfer_request *request);

/* lock.c: releases the file's locks and their stateid. */
void locks_release(struct client_file *file, struct waiter waiter);
