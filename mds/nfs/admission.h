/* admission.h: shares the leader's memory and time among client hosts.
 *
 * A host, which is one IP address, has a lane in the task runner and a share of memory. Its
 * requests count against that from their first byte until their replies have left. A host that has
 * used its share is not read. Nothing is refused, so overload only slows it down. */
#pragma once

#include "mds/state/presence.h"

#define HOST_MAX_CONNECTIONS 8192
/* A host may use as much of a pool as all hosts together leave free. So one can take half, many
 * get equal parts, and some is always left for the next. */
#define WORK_POOL_BYTES (256 * MIB)
#define BACKLOG_POOL_BYTES (64 * MIB)

struct host;

/* All zeros is empty. */
struct admission {
	struct map hosts;
	struct rpc_load load;
};

/* False if the connection's host has too many. */
bool admission_enter(struct admission *admission, struct connection *connection);
void admission_leave(struct connection *connection);
/* Forgets all, once no request is left. The connections must be closed next. */
void admission_reset(struct admission *admission);

/* The `admit` and `load_changed` of a connection's rpc_handlers. */
bool admission_admit(void *connection);
void admission_note_load(void *connection, struct rpc_load load);

/* Counts a request, which may outlast its connection, until host_end_request. */
struct host *host_begin_request(struct connection *connection, struct task *task, size_t bytes);
void host_end_request(struct host *host, size_t bytes);
