/* mds.h: the parts of a metadata server that operations span, and a request's place in them. */
#pragma once

#include "mds/blobs/blob.h"
#include "mds/blobs/fleet.h"
#include "mds/core/core.h"
#include "mds/ops/detours.h"
#include "mds/ops/reports.h"

struct mds {
	struct core *core;
	struct fleet *fleet;
	struct presence *presence;
	const struct courier *courier; /* To other sites. */
	uint64_t recall_ms; /* How long a client has to return a layout before it is fenced. */
	bool read_only;	    /* It rehearses a restore, and must leave the data servers alone. */
	struct task lease_sweeper;
	uint64_t swept_client, swept_at_ms;
	struct task timekeeper;
	struct {
		uint64_t volume, wait_ms; /* How far its pass has come, and what it has found. */
		bool again;
	} timekeeping;
	struct steward *steward;
	struct map mends; /* By blob: the one job that is at work on it. */
	uint64_t moving_budget_ms;
	uint64_t tiering_bytes;	 /* In the parts that those jobs send to stores, or read back. */
	struct map claims;	 /* By file. */
	struct map freezes;	 /* By volume. */
	struct map duplications; /* By holder. */
	/* File data that has passed through this node. */
	uint64_t bytes_read, bytes_written;
	uint64_t bytes_relayed; /* Among those written. */
	struct detours detours;
	struct reports reports;
};

/* Registers every kind of job. */
void mds_register_jobs(struct mds *mds);

/* A place in a file's queue of waiters. */
struct claim {
	struct claim_queue *queue;
	const struct request *request;
	uint64_t start, end;
	bool shared;
	TAILQ_ENTRY(claim) link;
};

/* A task that runs operations for a client or an administrator. */
struct request {
	struct task task;
	struct mds *mds;
	/* Taken when it first needs sizes. What was learnt at or after it is recent enough. */
	uint64_t serial;
	struct calls calls;
	struct claim claim, source_claim;
	struct freeze *freeze;
	uint64_t settle_by_ms;	/* For file_settle. */
	uint64_t compare_by_ms; /* Until when it waits for a mirror to be compared. */
	struct duplication *duplication;
	bool speculative; /* Its LAYOUTGET rides on an OPEN, and may never be used. */
	uint64_t invited_server;
	struct enrolment *enrolment;
	struct {
		uint64_t done, chunk_bytes;
	} punch;
	struct {
		uint64_t done, branch;
	} clone;
	uint64_t size_at_read, length_at_read; /* Of the file and the blob, when a read was sent. */
	struct file_id writing; /* While a write of ours has not been seen to succeed everywhere. */
};

/* Needs core_is_serving. `ops->finish` must call request_release. */
void request_start(struct mds *mds, struct request *request, const struct task_ops *ops);
void request_release(struct request *request);

/* Queues the request for a byte range of a file, and waits until no earlier claim overlaps it,
 * unless both are shared. A request has one claim, until request_unclaim. */
pt_err request_claim(struct request *request, struct file_id file, uint64_t start, uint64_t end,
		     bool shared);
/* Claims two different files, whole and alone. Both queues are joined at once, so two such requests
 * cannot wait for each other. */
pt_err request_claim_both(struct request *request, struct file_id file, struct file_id source);
void request_unclaim(struct request *request);
/* Whether an earlier claim stands in the way of the request's. */
bool request_is_queued(const struct request *request);
bool file_is_claimed(const struct mds *mds, struct file_id file);
/* Whether a write of our own to the file is under way. */
bool file_is_being_written(const struct mds *mds, struct file_id file);

/* calls_get, for a call on one copy of a blob. Fills in the locator. */
const struct engine_result *request_call(struct request *request, const struct blob *blob,
					 size_t copy, struct engine_request *call);
struct call_tag blob_call_tag(const struct blob *blob, size_t copy, enum engine_op op);
/* Whether a call that failed so may succeed if tried later, or under other ids. */
bool failure_may_pass(pt_err err);
