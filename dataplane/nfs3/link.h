/* link.h: the connection to one NFSv3 export. It resolves the host, connects, mounts, and learns
 * the transfer sizes. It never retries by itself, nor sends a call twice. */
#pragma once

#include "dataplane/ds_protocol.h"
#include "rpc/codec.h"
#include "rpc/conn.h"
#include "rpc/mount3.h"
#include "rpc/nfs3.h"

struct nfs3_url {
	char host[256];
	uint16_t port;
	char export[MNTPATHLEN + 1];
};

/* `stock` tells nfs:// from pontoon://. */
pt_err nfs3_url_parse(const char *text, bool stock, struct nfs3_url *url, struct error *error);

struct link {
	/* Set by the owner; the rest starts as zeros. */
	struct env *env;
	struct nfs3_url url;
	bool stock;
	bool is_source; /* Of an import, so no call may change it. */
	void (*came_up)(struct link *link);
	/* Outstanding calls get no callback after this. */
	void (*went_down)(struct link *link, const char *cause);

	enum { LINK_DOWN, LINK_STARTING, LINK_UP } state;
	/* Known while it is up. */
	struct address address;
	struct engine_locator root;
	uint32_t max_read_bytes, max_write_bytes;

	/* The rest belongs to link.c. */
	struct rpc_conn *conn;
	struct rpc_conn *side; /* To the portmapper, then to the mount daemon. */
	struct env_worker *resolver;
	struct error resolve_error;
	bool unanswered; /* A call has left since the last reply, at `asked_ms`. */
	uint64_t asked_ms;
};

/* Starts to connect if the link is down. One of the two callbacks follows, later. */
void nfs3_link_start(struct link *link);
/* Closes the link and calls `went_down`. */
void nfs3_link_fail(struct link *link, const char *format, ...) PRINTF_LIKE(2, 3);
/* Closes the link without a callback. */
void nfs3_link_close(struct link *link);

/* Sends a call of NFS_PROGRAM or DS_PROGRAM. `done` passes its outcome to
 * nfs3_link_note_outcome. */
void nfs3_link_send(struct link *link, uint32_t program, uint32_t procedure, struct engine_ids ids,
		    struct slice args, uint64_t timeout_ms, rpc_done *done, void *arg);
/* Drops a connection that has gone silent. */
void nfs3_link_note_outcome(struct link *link, pt_err err);
