/* raw.h: requests in a user's session that go around its client, each on a new connection. */
#pragma once

#include "tests/sim/cluster/user.h"

/* A client takes its lowest free slot, so with few calls at a time this one is the test's. */
#define SPARE_SLOT 15

/* Puts SEQUENCE, on the spare slot, in front of `compound`, which it empties. */
struct buf raw_request(const struct user *user, uint32_t sequence, struct compound *compound);

struct raw_call {
	struct rpc_conn *conn;
	struct rpc_cred cred; /* Root's, until it is changed. */
	bool done;
	pt_err err;	 /* Of the transport. */
	nfsstat4 status; /* Of the COMPOUND; NFS4ERR_IO if there is no answer. */
	struct buf reply;
};

void raw_connect(struct raw_call *call, const struct mds_host *node);
/* Sets `call->done` at the reply, or gives up after `timeout_ms`. */
void raw_send(struct raw_call *call, struct slice request, uint64_t timeout_ms);
void raw_release(struct raw_call *call);

/* Delivers the user's latest request once more, at some time, to whoever leads then. */
void raw_repeat_last_request(const struct user *user);
