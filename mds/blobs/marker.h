/* marker.h: a line of text on each data server, which says whose it is. A server without its
 * marker has lost our files, or never had them. */
#pragma once

#include "mds/blobs/fleet.h"

#define MARKER_FILE "pontoon-owner"
#define MARKER_MAX_BYTES 256

struct marker {
	uint64_t cluster; /* The same after a recovery. */
	uint64_t server;
	uint64_t issue;			      /* New each time that the server is accepted. */
	char cluster_name[REPLICA_NAME_SIZE]; /* For people only. */
	bool illegible; /* It has text that we did not write, so it may be anyone's. */
};

/* The marker that the server should bear, without the cluster's name. */
struct marker marker_of(const struct core *core, const struct server *server);
bool marker_equal(const struct marker *a, const struct marker *b);
/* False for anything else, as when the write was cut short. */
bool marker_parse(struct slice text, struct marker *marker);
/* Reads the file that a lookup has found. */
struct engine_request marker_read_request(const struct engine_result *lookup);

/* A task's dealings with one server's marker. The calls below may return PT_WAIT; the next step
 * then repeats them from the first. */
struct marking {
	struct calls *calls;
	struct fleet *fleet;
	struct task *task;
	uint64_t guest; /* From fleet_invite. */
};

/* Gives all zeros if there is none. It waits for any other guest that has got this far. */
pt_err marker_fetch(const struct marking *marking, struct marker *marker, struct error *error);
pt_err marker_remove(const struct marking *marking, struct error *error);
/* Replaces what marker_fetch found. `text` must last until calls_clear. */
pt_err marker_replace(const struct marking *marking, const struct marker *marker,
		      char text[MARKER_MAX_BYTES], struct error *error);
