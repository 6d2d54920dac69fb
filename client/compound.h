/* compound.h: builds the operations of a COMPOUND, and reads its results one at a time. */
#pragma once

#include "common/error.h"
#include "rpc/codec.h"
#include "rpc/nfs4.h"

/* Has no padding, and unused bytes are zero. One of length 0 stands for the server's root. */
struct client_handle {
	uint32_t len;
	uint8_t bytes[NFS4_FHSIZE];
};

struct client_handle client_handle_of(const nfs_fh4 *fh);

/* All zeros is an empty COMPOUND. The session puts SEQUENCE in front. */
struct compound {
	struct buf ops;
	uint32_t op_count;
	uint32_t first_change; /* The first operation that must not run twice, from 1; or 0. */
	bool no_retry;	       /* Hand NFS4ERR_DELAY and its like to the caller. */
	const struct rpc_cred *cred; /* In place of the client's. It must last until the reply. */
};

/* Adds an operation, and returns where its arguments go. */
struct buf *compound_op(struct compound *compound, nfs_opnum4 op);
/* As in COMPOUND_ADD(&compound, LOOKUP, .objname = name). */
#define COMPOUND_ADD(compound, op, ...)                                                            \
	XDR_PUT(compound_op(compound, OP_##op), op##4args, (&(op##4args){ __VA_ARGS__ }))
/* PUTFH, or PUTROOTFH. */
void compound_put_handle(struct compound *compound, const struct client_handle *handle);
/* Borrows `text`, which has at most NFS4_MAX_NAME_BYTES. */
utf8string compound_text(const char *text);

struct compound_reply {
	pt_err err;	 /* Why there is no answer, or else what `status` means. */
	nfsstat4 status; /* Of the last operation that ran; NFS4ERR_IO if there is no answer. */
	struct reader in;
	uint32_t results_left;
};

void reply_parse(struct compound_reply *reply, pt_err err, struct slice results);
/* Steps to the next result, which must be of `op`, and returns whether it succeeded. Its body is
 * then at the front of `reply->in`. Whenever these return false, `reply->err` is set. */
bool reply_next(struct compound_reply *reply, nfs_opnum4 op);
/* The counterpart of compound_put_handle. */
bool reply_next_handle(struct compound_reply *reply);
/* reply_next, then XDR_TAKE of the body. */
#define REPLY_TAKE(reply, op, type, value)                                                         \
	(reply_next(reply, OP_##op) && reply_check(reply, XDR_TAKE(&(reply)->in.rest, type, value)))
bool reply_take_handle(struct compound_reply *reply, struct client_handle *handle);
/* Marks the reply as malformed unless `well_formed`, and returns that. */
bool reply_check(struct compound_reply *reply, bool well_formed);

pt_err client_error_of(nfsstat4 status);
/* Whether the status asks the client to try again later. */
bool client_status_is_transient(nfsstat4 status);
/* Whether it says that the server no longer knows a stateid. */
bool client_status_is_lost_state(nfsstat4 status);
