/* cluster.h: metadata servers and data servers in one simulated world. There is one at a time. */
#pragma once

#include <inttypes.h>

#include "mds/control/control.h"
#include "tests/sim/cluster/data_server.h"

#define MAX_NODES 5
#define DATA_SERVERS 3
#define NFS_PORT 4049
#define VOLUME_NAME "data"
#define ADMIN_TOKEN "simulated"

#define ELECTION_MS 300
#define LEASE_MS 12000
#define RECALL_MS 500
#define CALL_TIMEOUT_MS 800
/* With no fault in force, whatever takes longer than this is stuck. */
#define PATIENCE_MS 120000

struct mds_host {
	struct sim_host *host;
	struct node *node; /* NULL while it is down. */
	struct node_options options;
	struct control control;
	char data_dir[32];
	bool frozen;
	bool retired;  /* It stays down. */
	uint64_t term; /* In which it last began to serve. */
};

struct cluster_shape {
	uint64_t seed;
	size_t node_count;
	unsigned copies;
	bool large_entries; /* For commits of over 64 KiB. */
};

struct sim_cluster {
	struct cluster_shape shape;
	struct sim_world *world;
	struct sim_host *director; /* Never fails, and keeps the test's timers. */
	struct mds_host nodes[MAX_NODES];
	struct member founders[MAX_NODES], members[MAX_NODES];
	struct data_server data_servers[DATA_SERVERS];
	uint64_t data_server_ids[DATA_SERVERS];
	struct data_server store; /* It has no host until store_add. */
	uint64_t store_id;
	struct engine engine, store_engine;
	const struct engine *engines[4];
	struct map leaders; /* term -> struct mds_host */
	uint64_t newest_term;
	uint64_t ticks;
	uint64_t operations; /* Calls of users and of the administrator that have ended. */
	uint64_t faults;     /* That struck at random, and had an effect. */
	uint64_t injuries; /* Lines of the log that start with FAULT. A fault may cause several. */
	uint64_t checkpoints_installed;
	uint64_t takeovers;	  /* Of a settled blob, by a copy that had not been compared. */
	bool has_objectives;	  /* So blobs need not have `shape.copies`. */
	unsigned removed_servers; /* A bit for each data server that was unlisted for a while. */
	uint64_t last_event_us, events_without_pause;
	group_finder *find_groups; /* If set, nodes that start look up groups with it. */
	bool verbose;
};

extern struct sim_cluster cluster;

/* Ends the process with the message and the seed. */
#define CHECK(condition, ...) ((condition) ? (void)0 : cluster_fail(__VA_ARGS__))
_Noreturn void cluster_fail(const char *format, ...) PRINTF_LIKE(1, 2);

/* Returns with a leader, the data servers added, and a volume of 1 MiB segments. */
void cluster_start(struct cluster_shape shape);
void cluster_free(void);

uint64_t random_below(uint64_t bound);
bool chance(unsigned percent);
uint64_t now_ms(void);
/* Rises with each call, and so orders what the models record. */
uint64_t tick(void);

/* Both work from a fiber, and from the test itself, which then runs the world. After each event
 * they check that a term has one leader, and that at most one node has a lease. */
void wait_for(const bool *flag);
void sleep_ms(uint64_t ms);
/* From the test itself. Fails after PATIENCE_MS, saying that it waited for `what`. */
void run_until(bool (*done)(void), const char *what);

/* The running node that serves in the highest term, or NULL. */
struct mds_host *cluster_leader(void);
/* From a fiber too. */
struct mds_host *cluster_await_leader(void);
size_t node_number(const struct mds_host *node);
void node_crash(struct mds_host *node, enum sim_crash how, enum sim_peers_see peers);
void node_restart(struct mds_host *node);
/* It loses power, and stays down until node_join gives it an empty directory and a new id. */
void node_retire(struct mds_host *node);
void node_join(struct mds_host *node, uint64_t id);
void node_freeze(struct mds_host *node);
void node_thaw(struct mds_host *node);
/* From the other metadata servers only. */
void node_cut_off(struct mds_host *node);
/* Looks at the leader's rows, committed or not. */
void leader_peek(void (*read)(struct task *task, void *arg), void *arg);
/* Sets `data_server_ids` anew, after a server has been added again. */
void cluster_note_data_servers(void);
/* Ends every fault. */
void cluster_heal(void);
