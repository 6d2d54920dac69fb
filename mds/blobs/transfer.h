/* transfer.h: makes a data file equal to a copy of a settled blob, and durable. */
#pragma once

#include "mds/blobs/blob.h"
#include "mds/blobs/fleet.h"

/* All zeros starts one, into an empty file. */
struct transfer {
	/* The caller may set these first. */
	bool compares; /* The target has contents, and only what differs is written. */
	bool dry;   /* With `compares`: nothing is changed, and the target's ids may only read. */
	bool sized; /* The target has the blob's length already. */
	uint64_t *budget_ms; /* With `bytes_per_second`: the time up to which it is spent. */
	uint64_t bytes_per_second;

	uint64_t differing_bytes; /* In whole chunks. */
	bool source_failed;	  /* Says which side an error came from. */

	uint64_t source_server;
	bool relayed; /* The server cannot copy by itself, so the bytes pass through us. */
	bool has_verifier;
	uint64_t verifier;
	uint64_t offset;
	uint64_t resume_ms;
};

/* The limit on bandwidth, for other ways of moving: book the bytes, and wait before the next. */
void transfer_spend(struct transfer *transfer, struct task *task, uint64_t bytes);
pt_err transfer_await_turn(const struct transfer *transfer, struct task *task);

/* Returns PT_WAIT until it is done. It uses and clears `calls`. After an error, writes may still be
 * on their way to the target, under its ids. PT_ERR_CONFLICT: the target's server has restarted,
 * or `source` is not the one that it began with. */
pt_err transfer_step(struct transfer *transfer, struct calls *calls, struct fleet *fleet,
		     struct task *task, const struct blob *blob, const struct copy *source,
		     const struct copy *target);
