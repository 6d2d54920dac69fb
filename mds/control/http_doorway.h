/* http_doorway.h: the control API's sockets while the HTTP library does not have them: accepted and
 * not yet known to be TLS or plain, or answered early and still being sent to. */
#pragma once

#include "common/env.h"

struct doorway;

/* What is known of a connection. */
struct entrance {
	int fd;
	struct address peer;
	bool has_tls;
	bool is_local; /* It has not left this machine. */
};

/* `enter` owns the socket, and calls doorway_leave once it has closed it. */
pt_err doorway_open(struct env *env, const struct address *address,
		    void (*enter)(void *arg, const struct entrance *entrance), void *arg,
		    struct doorway **doorway, struct error *error);
void doorway_leave(struct doorway *doorway);
/* For a socket that is about to be closed: discards what still comes for a moment, since a reset
 * would keep the response from a client that is busy sending. */
void doorway_linger(struct doorway *doorway, int fd);
void doorway_close(struct doorway *doorway);
