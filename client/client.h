/* client.h: an asynchronous NFSv4.1 client that keeps its session through a failover.
 * names.h, file.h and xattrs.h have the calls on files. Every `done` runs exactly once, later,
 * unless the client is freed first. Arguments are copied, and results are valid during the
 * callback. */
#pragma once

#include "client/attrs.h"
#include "rpc/conn.h"

#define CLIENT_MAX_SERVERS 16
#define CLIENT_MAX_SLOTS 1024

struct client_servers {
	size_t count; /* At least one, except for direct.h. */
	struct address addresses[CLIENT_MAX_SERVERS];
};

/* Zero picks the default of every field but `servers`. */
struct client_options {
	struct client_servers servers;
	/* Optional. May rewrite the list after all of it has been tried in vain. */
	void (*refresh)(void *arg, struct client_servers *servers);
	void *refresh_arg;

	struct rpc_cred cred;	    /* Always sent as AUTH_SYS. */
	const char *implementation; /* For EXCHANGE_ID; "pontoon" and the version. */
	const char *owner;	    /* Random. Use an earlier client's to imitate its restart. */
	uint32_t minor_version;	    /* 1. */
	uint32_t slots;		    /* 16. */
	uint64_t silence_ms;	    /* Leave a server that answers nothing for this long; 1000. */
	uint64_t data_timeout_ms;   /* For each call to a data server; 10000. */
	/* Fail calls that make no progress for this long; never. A client that finds no server for
	 * this long fails all calls from then on, with PT_ERR_TIMEOUT. */
	uint64_t give_up_ms;
	bool no_layouts;     /* Move all data through the metadata server. */
	bool ignore_recalls; /* Promise to return recalled layouts, but go on using them. */
	bool merges_blindly; /* Join layouts that touch, whatever they name, as older Linux does. */
	bool attrs_at_close; /* Put a GETATTR before CLOSE, as Linux does for its cache. */
};

struct client_stats {
	uint64_t reconnects, resends, delays;
	uint64_t sessions_lost; /* Calls that were in flight failed with PT_ERR_DISCONNECTED. */
	uint64_t state_lost;	/* Times that the server dropped our opens or locks. */
	uint64_t layouts_granted, layouts_revoked, recalls, callback_replays, back_channel_binds;
	uint64_t data_server_errors, rewrites;
	uint64_t ds_bytes_read, ds_bytes_written; /* Mirrors count once. */
	uint64_t copy_bytes_written;		  /* Each mirror counts. */
	uint64_t mds_bytes_read, mds_bytes_written;
};

struct client;
struct client_file;

struct client_entry {
	char *name;
	struct client_handle handle;
	struct client_attrs attrs;
};

/* Each call says which fields it sets, beyond the first two. */
struct client_result {
	pt_err err;
	nfsstat4 status; /* The server's word for `err`, or NFS4ERR_IO if there is none. */
	struct client_handle handle;
	struct client_attrs attrs;
	struct client_file *file;
	struct slice data;
	const struct client_entry *entries;
	size_t entry_count;
	uint64_t cookie;
	uint64_t cookie_verifier;
	bool eof;
};

typedef void client_done(void *arg, const struct client_result *result);
typedef void compound_done(void *arg, struct compound_reply *reply);

/* Starts to connect. Calls may be made at once. */
struct client *client_new(struct env *env, const struct client_options *options);
/* Ends the session and the client id, if the server answers. Make no other call from now on. */
void client_shut_down(struct client *client, client_done *done, void *arg);
/* Drops everything, open files too, as a crash would. Not from one of this client's callbacks.
 * Accepts NULL. */
void client_free(struct client *client);

/* Runs `compound` once, on a slot of the session, and empties it. Calls wait in order for a
 * slot. `reply` stands after the result of SEQUENCE. */
void client_call(struct client *client, struct compound *compound, compound_done *done, void *arg);

const struct client_stats *client_stats(const struct client *client);
/* Whether the server says that it grants layouts. Known once a call has been answered. */
bool client_has_pnfs(const struct client *client);
/* Closes the connection to the metadata server, and loses the replies that are on their way. */
void client_drop_connection(struct client *client);
void client_ignore_recalls(struct client *client, bool ignore);
