/* compound.h: one COMPOUND on its way through the server.
 *
 * Its operations run in one transaction until one has to wait. What has been done by then commits,
 * and the COMPOUND resumes at that operation. If an earlier one changed anything, the slot is
 * logged in the same commit with the results so far and NFS4ERR_DELAY for the waiting operation,
 * so a retry after a failover gets a true reply and repeats nothing. */
#pragma once

#include "mds/fs/access.h"
#include "mds/nfs/operations.h"
#include "mds/nfs/server.h"
#include "mds/ops/io.h"
#include "mds/state/presence.h"
#include "mds/state/wire.h"

#define MAX_OPERATIONS 32
#define MAX_RECORD_BYTES (IO_MAX_BYTES + 8 * KIB)

/* The bytes of an XDR string or opaque typedef. */
#define XDR_SLICE(type, value) slice_of((value).type##_val, (value).type##_len)
#define NAME_SLICE(value) XDR_SLICE(utf8string, value)

/* The current or the saved filehandle, with its stateid. */
struct position {
	bool set;
	struct file_id file;
	uint64_t anchor; /* See handle.h. */
	bool has_stateid;
	stateid4 stateid;
};

/* A filehandle's inode, and what the caller may do there. Valid during one operation. */
struct object {
	struct volume volume; /* Its id is 0 in the root, which lists the volumes. */
	struct inode inode;
	struct rpc_cred cred; /* After squashing. */
	bool read_only;
};

struct compound {
	struct request request;
	struct task *task;
	struct nfs_server *server;
	uint64_t connection;
	struct host *host;
	size_t weight; /* The bytes that it counts for there. */
	struct address local, peer;
	uint32_t xid;
	uint64_t started_ms, started_us;
	struct rpc_cred cred;
	size_t record_bytes;
	uint32_t minor_version;
	uint32_t claimed_count;

	struct buf reply;
	size_t result_count_at;
	bool error_has_body;
	bool replayed;		/* `reply` is complete, from the slot. */
	bool resumed;		/* The next operation has waited. */
	uint64_t deadline_ms;	/* Of that wait. */
	uint64_t failed_server; /* Whose failure it last paused for. */

	size_t after_sequence; /* The length of the reply then. */
	unsigned restarts, fetches;

	uint64_t returned_layout; /* How far a LAYOUTRETURN of many has come. */
	uint64_t passed_snapshot; /* How far a READDIR has looked without finding an entry. */
	uint64_t passed_volume;	  /* How far compound_check_host has looked. */

	struct position current, saved;
	struct object *object;

	/* Set by SEQUENCE. */
	bool holds_slot;
	struct session session;
	uint32_t slot, sequence;
	bool cache_this;

	bool must_log; /* Some operation could change state. */
	bool changed;  /* One has, since the slot was last logged. */
	size_t next, count;
	struct operation operations[];
};

void compound_start(struct nfs_server *server, struct connection *connection,
		    const struct rpc_call *call);
/* Visits the COMPOUNDs that have not been answered, oldest first. Start with NULL. */
const struct compound *compound_next(const struct core *core, const struct compound *after);
/* Adds to its client's totals. */
void compound_count(struct compound *c, struct traffic more);
/* How many more bytes the reply may take. */
size_t compound_room(const struct compound *c);

/* ahead.c */
nfs_status compound_fetch_ahead(struct compound *c, const struct operation *operation);

/* slot.c */
void slot_log(struct compound *c);
void slot_release(struct compound *c);

/* object.c */
/* Refuses a caller that may use no volume at all. */
nfs_status compound_check_host(struct compound *c);
nfs_status object_resolve(struct compound *c, const struct position *position,
			  struct object *object);
/* Fills in the rest from `object->volume`, for the inode with this number. */
nfs_status object_enter(struct compound *c, uint64_t number, struct object *object);
/* Until the current object's `cred` has the groups that the server looks up, if it does. */
nfs_status object_await_groups(struct compound *c, const struct object *object);
void object_set_current(struct compound *c, struct file_id file);
void object_make_current(struct compound *c, const struct inode *inode);
nfs_status object_need_file(const struct object *object);
nfs_status object_need_directory(const struct object *object);
/* A name to look up or create. */
nfs_status name_status(struct slice name);

/* stateid.c */
/* The session's client, which may have departed while the COMPOUND waited. */
nfs_status compound_client(struct compound *c, struct client *client);
/* Waits a while if the state in the way is a departed client's, which goes once its file is fenced.
 * A client that has rebooted must not be refused by its former self. */
nfs_status compound_outwait(struct compound *c, const struct state *obstacle);
enum sequence_rule { SEQUENCE_CURRENT, SEQUENCE_ANY_PAST };
/* Finds the client's state on the current file. */
nfs_status stateid_resolve(struct compound *c, const stateid4 *stateid, enum sequence_rule rule,
			   struct state *state);
nfs_status stateid_check_sequence(const stateid4 *stateid, const struct state *state,
				  enum sequence_rule rule);
/* Checks that the stateid, which may be a special one, allows I/O on the current file. */
nfs_status stateid_check_io(struct compound *c, const stateid4 *stateid, bool writing);
/* A client that had the current file open for writing in a rollback would write what belongs to the
 * file as it was. So it may not write there until it has closed the file. */
nfs_status compound_check_not_rolled_back(struct compound *c);
/* Appends the state's stateid to the reply, and makes it the current one. */
void stateid_reply(struct compound *c, const struct state *state);
