/* replication_receive.h: the replica's answer to one message. */
#pragma once

#include "mds/ops/replication_apply.h"

/* Starts as zeros, with `message`, whose bytes must last until the request is released. */
struct reception {
	struct stream_message message;
	struct standing standing; /* The answer. */
	bool has_changed_role;	  /* It has made a replica, or turned a volume into one. */

	uint64_t turn, deadline_ms;
	size_t delivery_count;
	struct delivery deliveries[STREAM_MAX_PIECES];
};

/* A step of a request, under the rules of admin.h. */
pt_err replica_receive(struct request *request, const char *name, struct reception *reception,
		       struct error *error);
