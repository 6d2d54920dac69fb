/* couriers.h: carries messages between sites. There is one cluster, so it is its own other site. */
#pragma once

#include "mds/ops/courier.h"
#include "tests/sim/cluster/cluster.h"

extern struct couriers {
	/* Faults, which the test sets. A late message may arrive long after its retry. */
	unsigned lost_percent, lost_reply_percent, late_percent;
	/* If set, it sees each message as it leaves, and says whether it gets through. */
	bool (*admit)(struct slice message);

	uint64_t bytes_sent;
	LIST_HEAD(, trip) trips;
	struct courier of_node[MAX_NODES];
} couriers;

const struct courier *courier_of(struct mds_host *node);
/* Once the nodes are closed. */
void couriers_free(void);
/* The fields of a request that name this cluster as the other site, with ' for ". */
const char *other_site(void);
