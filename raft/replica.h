/* replica.h: one member of a Raft group: libraft's core with our log, transport and lease.
 * Entries are opaque. A failed write or sync ends the process. */
#pragma once

#include "common/env.h"
#include "raft/log_timing.h"

#define REPLICA_MAX_MEMBERS 7
#define REPLICA_MAX_ENTRY_BYTES (8 * MIB)
#define REPLICA_NAME_SIZE 64
#define REPLICA_CLUSTER_ID_BYTES 16

#define REPLICA_DEFAULT_LOG_BYTES (256 * MIB)
#define REPLICA_MAX_LOG_BYTES (8 * GIB)
/* The smallest log_bytes. A lower max_entry_bytes allows a smaller log, down to about 1 MiB. */
#define REPLICA_MIN_LOG_BYTES_FOR(max_entry_bytes) (8 * ((max_entry_bytes) + 128 * KIB))
#define REPLICA_MIN_LOG_BYTES REPLICA_MIN_LOG_BYTES_FOR(REPLICA_MAX_ENTRY_BYTES)

/* What the replicated configuration says of a node. */
struct member {
	uint64_t id; /* Never 0, never reused. */
	char name[REPLICA_NAME_SIZE];
	struct address peer; /* Where it listens for other members. */
	struct address api;  /* Its control API. Only carried. */
};

/* What a node runs. Only carried. */
struct release_info {
	char version[24];
	unsigned newest_format; /* Of the store. */
};

typedef void replica_done(void *arg, uint64_t index, const struct error *error);

/* The state machine. Hooks run on the loop, never from inside a call to replica_*, and may call
 * any replica_* function but replica_close. */
struct replica_hooks {
	/* Each committed entry above the applied index, in order. Entries that hold no command
	 * come with an empty payload. */
	void (*apply)(void *arg, uint64_t index, struct slice payload);
	/* While false, nothing is applied; call replica_store_progressed when that may change. */
	bool (*can_apply)(void *arg);
	/* True: we lead and our barrier is applied. False: that has ended, and the fate of entries
	 * not yet applied is unknown. It comes before any entry of a later leader is applied. */
	void (*serving_changed)(void *arg, bool serving);
	/* replica_can_submit may have turned true. */
	void (*writable)(void *arg);
	/* The newest index that the store keeps over a crash. */
	uint64_t (*flushed_index)(void *arg);
	/* The log wants to be trimmed: flush, then call replica_store_progressed. */
	void (*flush)(void *arg);
	/* Write a copy of the store, as plain files, into the new directory `path`. */
	void (*checkpoint)(void *arg, const char *path, replica_done *done, void *done_arg);
	/* Replace the store by the verified, synced copy at `path`. Nothing is applied meanwhile,
	 * and afterwards only entries above the reported index. It never overlaps a checkpoint. */
	void (*install)(void *arg, const char *path, replica_done *done, void *done_arg);
};

struct tls_context;

struct replica_options {
	const char *dir; /* For the log and checkpoints in transit; it must exist. */
	uint8_t cluster_id[REPLICA_CLUSTER_ID_BYTES];
	const char *secret;	       /* Members prove to each other that they know it. */
	const struct tls_context *tls; /* Or NULL. It must outlive the replica. */
	struct member self;
	struct release_info release;
	/* Used only when the log is new: all founders, this node too, in the same order on each.
	 * With none, the node waits to be added to a running cluster. */
	const struct member *founders;
	size_t founder_count;
	uint64_t applied_index; /* Of the store, at start. */
	uint64_t election_timeout_ms, heartbeat_ms;
	uint64_t log_bytes; /* The bound of the log on disk. */
	const struct replica_hooks *hooks;
	void *arg;
	/* The largest payload, the same on every member; 0 means REPLICA_MAX_ENTRY_BYTES. */
	uint64_t max_entry_bytes;
};

struct replica;

/* Removes the checkpoints that were in transit when the last process ended. They may be what fills
 * the disk, so call it before opening the store. Blocks; no replica may be open in `dir`. */
pt_err replica_remove_leftovers(struct env *env, const char *dir, struct error *error);
/* Blocks while it loads the log. No hook runs before it returns. PT_ERR_STALE if the other
 * members have shut this node out. */
pt_err replica_open(struct env *env, const struct replica_options *options,
		    struct replica **replica, struct error *error);
/* No hook or completion runs afterwards, and the `done` of a hook must no longer be called. */
void replica_close(struct replica *replica);
void replica_store_progressed(struct replica *replica);

/* We serve, no hand-over is under way, and the log has room for an entry of any size. */
bool replica_can_submit(const struct replica *replica);
/* Needs replica_can_submit. Copies the payload and returns the entry's index. */
uint64_t replica_submit(struct replica *replica, struct slice payload);
/* For how long from now no other node can be leader; 0 without a lease. Every entry of ours that
 * commits renews it. */
uint64_t replica_lease_left_ms(const struct replica *replica);
uint64_t replica_term(const struct replica *replica);
/* For drills: for so long, every message to or from the other members is lost. */
void replica_isolate(struct replica *replica, uint64_t ms);

enum member_role { MEMBER_LEADER, MEMBER_FOLLOWER, MEMBER_LEARNER, MEMBER_UNREACHABLE };

struct member_status {
	struct member member;
	bool voter;
	enum member_role role;
	uint64_t applied_index; /* As last heard. */
	bool behind;		/* It answers, but has long failed to apply what has committed. */
	struct release_info release; /* All zeros without a connection to it. */
	bool in_the_clear;	     /* Our connection to it has no TLS. */
};

/* This node's own picture, which needs no leader. */
struct replica_status {
	uint64_t term;
	uint64_t leader_id; /* 0 unless a leader has been heard from lately. */
	bool serving;
	uint64_t commit_index, applied_index, first_index, last_index;
	uint64_t synced_index;	    /* The newest entry that is durable here. */
	uint64_t last_term;	    /* Of the entry at last_index. */
	uint64_t log_bytes_written; /* Since start. */
	size_t member_count;
	struct member_status members[REPLICA_MAX_MEMBERS];
	/* NULL, or why the other members have shut this node out for good, with the remedy. */
	const char *refusal;
};

void replica_status(const struct replica *replica, struct replica_status *status);
struct log_timing replica_log_timing(const struct replica *replica);

/* The next three need a serving leader (else PT_ERR_NOT_LEADER) and go one at a time (else
 * PT_ERR_BUSY). After PT_OK, `done` runs once, like a hook, with a NULL error on success.
 * PT_ERR_DISCONNECTED or PT_ERR_TIMEOUT there means that the outcome is unknown. */

/* Hands leadership to the voter `id`, or with 0 to the one that is furthest along. Nothing can be
 * submitted meanwhile. It ends when the new leader is heard, or after five election timeouts. */
pt_err replica_transfer(struct replica *replica, uint64_t id, replica_done *done, void *arg,
			struct error *error);
/* Adds a node that was opened without founders. It is done when the node is a learner; whoever
 * leads makes it a voter once it has caught up. */
pt_err replica_add_member(struct replica *replica, const struct member *member, replica_done *done,
			  void *arg, struct error *error);
/* PT_ERR_CONFLICT for the leader itself, and if too few of the remaining voters can be reached. */
pt_err replica_remove_member(struct replica *replica, uint64_t id, replica_done *done, void *arg,
			     struct error *error);

/* Rewrites the log of a stopped node so that it is the only member, and shuts the others out.
 * Whatever they committed without this node is lost. If there is no log, one is made that starts
 * at the store's applied index. Blocks; the secret, founders, timeouts and hooks are not used. */
pt_err replica_recover(struct env *env, const struct replica_options *options, struct error *error);
