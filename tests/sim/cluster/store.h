/* store.h: a store of objects in memory, which takes the place of s3://. It is a data_server, with
 * the same faults, that no client may call. An object is a data file. */
#pragma once

#include "mds/blobs/blob.h"
#include "tests/sim/cluster/cluster.h"

#define STORE_LABEL "tier=ice"
#define STORE_PART_BYTES (256 * KIB)

struct engine store_engine(struct sim_world *world);
/* Starts `cluster.store`, and adds it as the data server "store". */
void store_add(void);
void store_heal(void);

/* For data_server.c. `is_late`: nobody has to wait so long for this call. */
struct engine_result store_execute(struct data_server *store, const struct engine_request *request,
				   bool is_late, struct buf *data);

/* The run fails unless it is there, and sound. */
const struct data_file *store_object(const struct copy *copy);
/* At rest: it has the objects that were counted, no other, and no upload. */
void store_audit(const struct server_usage *stored, const struct server_usage *counted);
