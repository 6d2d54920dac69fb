/* census.h: the figures that take a scan or a call that blocks. Every node gathers them from its
 * own store, in short steps in the background, so that a scrape only has to copy them. */
#pragma once

#include "mds/fs/replication.h"
#include "mds/node.h"

#define CENSUS_MAX_JOBS 1000

struct census_server {
	uint64_t id;
	char name[SERVER_NAME_SIZE];
	struct server_usage usage;
};

struct census_result {
	size_t server_count;
	struct census_server *servers;
	struct server_usage total;
	uint64_t unmet;				  /* Segments. Only a leader knows. */
	uint64_t to_repair, to_move, unavailable; /* Up to CENSUS_MAX_JOBS. */
	struct replication_summary replication;
};

struct census;

/* `data_dir` must outlive it. */
struct census *census_new(struct node *node, const char *data_dir);
/* Before the node closes. Accepts NULL. */
void census_free(struct census *census);

/* Of the last whole round: a second old, or five with a thousand data servers. NULL before the
 * first, and for a NULL census. Valid until the loop runs. */
const struct census_result *census_result(const struct census *census);
/* On the disk of the data directory. False while that is unknown. */
bool census_free_bytes(const struct census *census, uint64_t *bytes);
