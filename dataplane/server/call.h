/* call.h: an NFS call on its way through the server, and the procedures that serve it.
 *
 * The server reads the handle that every call starts with, lets the procedure parse the rest,
 * waits for admission to that file, and runs the procedure. That ends the call, then or later,
 * with call_succeed or call_fail. */
#pragma once

#include "dataplane/server/files.h"
#include "rpc/codec.h"
#include "rpc/conn.h"
#include "rpc/nfs3.h"

#define SERVER_MAX_IO_BYTES NFS3_MAX_DATA

struct peer;
struct names;
struct call;

/* What procedures work with. */
struct service {
	struct env *env;
	struct store store;
	struct disk *disk;
	struct files *files;
	struct names *names;
	struct env_worker *survey; /* FSSTAT, which as a health probe must not wait behind syncs. */
	unsigned copies_running;
	STAILQ_HEAD(, call) copies_waiting;
};

struct copy {
	struct handle target, source;
	struct rpc_cred source_cred;
	struct file_user source_user;
	uint32_t length; /* Not `count`, which is charged as memory. */
	STAILQ_ENTRY(call) link;
};

struct call {
	struct service *service;
	struct peer *peer;
	const struct procedure *procedure;
	uint32_t program, number, xid;
	struct rpc_cred cred;
	size_t charged_bytes;
	struct file_user user;
	struct stat status; /* Of the file, at admission. */
	struct disk_request request;
	struct buf reply; /* Starts with NFS3_OK. */

	/* Arguments and working state, each for the procedures that need it. */
	uint64_t offset;
	uint32_t count;
	struct slice data;
	void *data_memory; /* Freed with the call. */
	bool stable;
	uint64_t verifier, failed_syncs;
	sattr3 attributes;
	sattrguard3 guard;
	createmode3 create_mode;
	struct handle child;
	struct label label;
	struct copy copy;
};

enum parse_result { PARSE_GARBAGE = -1 }; /* Or an nfsstat3. */

struct procedure {
	/* Optional. Returns NFS3_OK, an error to answer with, or PARSE_GARBAGE. */
	int (*parse)(struct call *call, struct reader *args);
	void (*run)(struct call *call); /* NULL if not supported. */
	enum { ON_ANY, ON_FILE, ON_DIRECTORY } target;
	bool exclusive;
	unsigned absent_fields; /* How many optional attributes a failure leaves out. */
};

/* These two send the reply and free the call. */
void call_succeed(struct call *call);
void call_fail(struct call *call, nfsstat3 status);
/* Logs the errors that are the disk's fault rather than the caller's. */
void call_fail_errno(struct call *call, int error);
/* Leaves the call's file, and goes on in `admitted` with the file `call->child`. */
void call_move_to_child(struct call *call, bool exclusive, file_callback *admitted);

static inline struct call *call_of(struct file_user *user)
{
	return CONTAINER_OF(user, struct call, user);
}

/* attributes.c */
enum { MAY_EXECUTE = 1, MAY_WRITE = 2, MAY_READ = 4 };
bool file_allows(const struct file *file, const struct rpc_cred *cred, unsigned rights);
/* Whether the caller has all of `rights` on the call's file. */
bool call_may(const struct call *call, unsigned rights);
/* A post_op_attr, and a wcc_data, of the call's file as it is now. */
void reply_put_attributes(struct call *call);
void reply_put_change(struct call *call);
int parse_access(struct call *call, struct reader *args);
int parse_setattr(struct call *call, struct reader *args);
void run_getattr(struct call *call);
void run_access(struct call *call);
void run_setattr(struct call *call);
/* Applies `call->attributes` durably to the call's file, which it holds exclusively. */
void change_attributes(struct call *call, file_callback *changed);

/* data.c */
int parse_range(struct call *call, struct reader *args);
int parse_write(struct call *call, struct reader *args);
void run_read(struct call *call);
void run_write(struct call *call);
void run_commit(struct call *call);

/* copy.c */
int parse_copy(struct call *call, struct reader *args);
/* Waits for admission to both files, and then runs the procedure. */
void admit_copy(struct call *call, const struct handle *target);
void run_copy(struct call *call);

/* names.c */
struct names *names_new(struct service *service);
/* Accepts NULL. */
void names_free(struct names *names);
int parse_name(struct call *call, struct reader *args);
int parse_lookup(struct call *call, struct reader *args);
int parse_create(struct call *call, struct reader *args);
void run_lookup(struct call *call);
void run_create(struct call *call);
void run_remove(struct call *call);

/* survey.c */
int parse_readdir(struct call *call, struct reader *args);
int parse_readdirplus(struct call *call, struct reader *args);
void run_readdir(struct call *call);
void run_readdirplus(struct call *call);
void run_fsstat(struct call *call);
void run_fsinfo(struct call *call);
void run_pathconf(struct call *call);

/* mount.c */
void mount_serve(struct rpc_conn *conn, const struct rpc_call *call, const struct handle *root);
