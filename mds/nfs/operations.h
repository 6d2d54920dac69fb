/* operations.h: the operations that we serve. */
#pragma once

#include "mds/nfs/status.h"

enum op_flag {
	OP_NEEDS_FILE = 1,  /* The runner resolves the current filehandle into `object` first. */
	OP_LOGGED = 2,	    /* Running it twice could differ from running it once. */
	OP_WRITES = 4,	    /* Refused on a read-only export. */
	OP_SESSIONLESS = 8, /* May also be a COMPOUND's only operation. */
	OP_EDITS = OP_NEEDS_FILE | OP_LOGGED | OP_WRITES,
	OP_ON_STATE = OP_NEEDS_FILE | OP_LOGGED,
	OP_SETS_UP = OP_SESSIONLESS | OP_LOGGED,
};

/* X(NAME, name, flags): op_name takes a NAME4args. */
#define OPERATIONS_WITH_ARGUMENTS(X)                                                               \
	X(ACCESS, access, OP_NEEDS_FILE)                                                           \
	X(ALLOCATE, allocate, OP_EDITS)                                                            \
	X(BACKCHANNEL_CTL, backchannel_ctl, OP_LOGGED)                                             \
	X(BIND_CONN_TO_SESSION, bind_conn_to_session, OP_SESSIONLESS)                              \
	X(CLONE, clone, OP_EDITS)                                                                  \
	X(CLOSE, close, OP_ON_STATE)                                                               \
	X(COMMIT, commit, OP_NEEDS_FILE)                                                           \
	X(CREATE, create, OP_EDITS)                                                                \
	X(CREATE_SESSION, create_session, OP_SETS_UP)                                              \
	X(DEALLOCATE, deallocate, OP_EDITS)                                                        \
	X(DESTROY_CLIENTID, destroy_clientid, OP_SETS_UP)                                          \
	X(DESTROY_SESSION, destroy_session, OP_SETS_UP)                                            \
	X(EXCHANGE_ID, exchange_id, OP_SETS_UP)                                                    \
	X(FREE_STATEID, free_stateid, OP_LOGGED)                                                   \
	X(GETATTR, getattr, OP_NEEDS_FILE)                                                         \
	X(GETDEVICEINFO, getdeviceinfo, 0)                                                         \
	X(GETXATTR, getxattr, OP_NEEDS_FILE)                                                       \
	X(LAYOUTCOMMIT, layoutcommit, OP_ON_STATE)                                                 \
	X(LAYOUTERROR, layouterror, OP_NEEDS_FILE)                                                 \
	X(LAYOUTGET, layoutget, OP_ON_STATE)                                                       \
	X(LAYOUTRETURN, layoutreturn, OP_LOGGED)                                                   \
	X(LAYOUTSTATS, layoutstats, OP_NEEDS_FILE)                                                 \
	X(LINK, link, OP_EDITS)                                                                    \
	X(LISTXATTRS, listxattrs, OP_NEEDS_FILE)                                                   \
	X(LOCK, lock, OP_ON_STATE)                                                                 \
	X(LOCKT, lockt, OP_NEEDS_FILE)                                                             \
	X(LOCKU, locku, OP_ON_STATE)                                                               \
	X(LOOKUP, lookup, OP_NEEDS_FILE)                                                           \
	X(NVERIFY, nverify, OP_NEEDS_FILE)                                                         \
	X(OPEN, open, OP_ON_STATE)                                                                 \
	X(OPEN_DOWNGRADE, open_downgrade, OP_ON_STATE)                                             \
	X(PUTFH, putfh, 0)                                                                         \
	X(READ, read, OP_NEEDS_FILE)                                                               \
	X(READDIR, readdir, OP_NEEDS_FILE)                                                         \
	X(RECLAIM_COMPLETE, reclaim_complete, OP_LOGGED)                                           \
	X(REMOVE, remove, OP_EDITS)                                                                \
	X(REMOVEXATTR, removexattr, OP_EDITS)                                                      \
	X(RENAME, rename, OP_EDITS)                                                                \
	X(SECINFO, secinfo, OP_NEEDS_FILE)                                                         \
	X(SECINFO_NO_NAME, secinfo_no_name, OP_NEEDS_FILE)                                         \
	X(SEEK, seek, OP_NEEDS_FILE)                                                               \
	X(SEQUENCE, sequence, 0)                                                                   \
	X(SETATTR, setattr, OP_EDITS)                                                              \
	X(SET_SSV, set_ssv, 0)                                                                     \
	X(SETXATTR, setxattr, OP_EDITS)                                                            \
	X(TEST_STATEID, test_stateid, 0)                                                           \
	X(VERIFY, verify, OP_NEEDS_FILE)                                                           \
	X(WRITE, write, OP_EDITS)

#define OPERATIONS_WITHOUT_ARGUMENTS(X)                                                            \
	X(GETFH, getfh, OP_NEEDS_FILE)                                                             \
	X(LOOKUPP, lookupp, OP_NEEDS_FILE)                                                         \
	X(PUTPUBFH, putpubfh, 0)                                                                   \
	X(PUTROOTFH, putrootfh, 0)                                                                 \
	X(READLINK, readlink, OP_NEEDS_FILE)                                                       \
	X(RESTOREFH, restorefh, 0)                                                                 \
	X(SAVEFH, savefh, OP_NEEDS_FILE)

struct compound;

/* A handler appends its result, after the status, to the reply. If it fails, its writes are undone
 * and what it appended is dropped, unless it sets `error_has_body`. If it waits, they are kept. */
#define DECLARE_WITH(NAME, name, flags)                                                            \
	nfs_status op_##name(struct compound *c, const NAME##4args * args);
#define DECLARE_WITHOUT(NAME, name, flags) nfs_status op_##name(struct compound *c);
OPERATIONS_WITH_ARGUMENTS(DECLARE_WITH)
OPERATIONS_WITHOUT_ARGUMENTS(DECLARE_WITHOUT)

#define ARGUMENTS_MEMBER(NAME, name, flags) NAME##4args of_##name;

struct operation {
	uint32_t number;
	unsigned flags;
	nfs_status refusal; /* Set if it is unknown, not offered or malformed. */
	union op_args {
		OPERATIONS_WITH_ARGUMENTS(ARGUMENTS_MEMBER)
	} args;
};

/* NULL for one that we do not serve. */
const char *operation_name(uint32_t number);
/* Parses the next operation. After a refusal, the rest of the input cannot be parsed. */
void operation_decode(struct slice *in, uint32_t minor_version, struct operation *operation);
nfs_status operation_run(struct compound *c, const struct operation *operation);
void operation_release(struct operation *operation);
