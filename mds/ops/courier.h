/* courier.h: carries a message to another cluster's control API. The daemon's uses libcurl, and
 * the simulator has its own. */
#pragma once

#include "mds/fs/replication.h"

/* The volume's name follows. */
#define COURIER_PATH "/v1/replicas/"

/* Borrowed for the call that it is passed to, as is the reply. */
struct courier_request {
	const struct peer *peer;
	const char *endpoint;
	struct slice body;
	uint64_t timeout_ms;
};

struct courier_reply {
	unsigned status; /* HTTP's, or 0 if there was no answer. */
	struct slice body;
	const char *problem;  /* Unless the status is 200. */
	const char *redirect; /* An endpoint, or empty. */
};

typedef void courier_done(void *arg, const struct courier_reply *reply);

struct courier {
	void *context;
	/* `done` runs once, later, on the loop, unless the trip that this returns is cancelled. */
	void *(*send)(void *context, const struct courier_request *request, courier_done *done,
		      void *arg);
	/* The message may still arrive. */
	void (*cancel)(void *trip);
};
