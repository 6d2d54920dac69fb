/* cluster.h: real replicas of a toy state machine on simulated hosts. Raft's promises are checked
 * after every event. One cluster exists at a time. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "common/map.h"
#include "common/tls.h"
#include "raft/driver.h"
#include "tests/sim/env/sim_env.h"

#define MAX_NODES 24
#define ELECTION_MS 200
#define HEARTBEAT_MS 40
#define SMALL_ENTRY_BYTES (16 * KIB)
#define PEER_PORT 7000

/* Fails the test with the seed, from any depth. */
#define REQUIRE(condition)                                                                         \
	((condition) ? (void)0 : requirement_failed(#condition, __FILE__, __LINE__))
_Noreturn void requirement_failed(const char *condition, const char *file, int line);

/* Runs `scenario` in a child process, and returns its exit status or 128 plus its signal. */
#define EXIT_REQUIREMENT 3
int run_in_child(void (*scenario)(void));

/* All that the toy remembers: a digest of the commands up to an index. */
struct toy_state {
	uint64_t index, digest;
};

struct node {
	uint64_t id;
	struct sim_host *host;
	struct replica *replica; /* NULL while it is down. */
	struct replica_options options;
	bool frozen;

	struct toy_state applied, flushed, checkpointed;
	bool serving, apply_blocked, flush_blocked, checkpoint_blocked;
	struct env_worker *worker;
	struct toy_copy {
		const char *path;
		replica_done *done;
		void *arg;
	} sending, installing;
	struct toy_state flushing, received;
	unsigned writable_calls, installs;

	unsigned completions; /* Of node_request_done, */
	pt_err outcome;	      /* and the last one's. */
};

struct cluster {
	uint64_t seed;
	struct sim_world *world;
	struct node nodes[MAX_NODES + 1]; /* By id, from 1. */
	size_t node_count;
	struct member founders[REPLICA_MAX_MEMBERS];
	struct tls_context tls; /* After cluster_use_tls. */

	struct map digests;   /* By index: the first that any node computed. */
	struct map submitted; /* By index and term: a checksum of the payload. */
	struct map leaders;   /* By term. */
	struct map votes;     /* By term and voter. */
	uint64_t newest_leader_term, commit_index, commit_term, commit_seen_in_term;
	uint64_t commands, elections, installs;
};

extern struct cluster cluster;

#define FOR_EACH_NODE(node)                                                                        \
	for (struct node *node = &cluster.nodes[1]; node <= &cluster.nodes[cluster.node_count];    \
	     node++)

/* Makes the founders, without starting them. */
void cluster_init(uint64_t seed, size_t founders);
/* Before any node starts. The bytes differ from run to run, but their numbers do not. */
void cluster_use_tls(void);
/* Starts them too, and returns the first to serve. */
struct node *cluster_start(uint64_t seed, size_t founders);
void cluster_free(void);
/* A node without founders, not started. */
struct node *cluster_new_node(void);

void cluster_run(uint64_t ms);
/* Runs until the condition holds, and fails if it does not within `limit_ms`. */
#define RUN_UNTIL(condition, limit_ms)                                                             \
	for (uint64_t end_ = cluster_now_ms() + (limit_ms); !(condition);)                         \
	REQUIRE(cluster_step() && (cluster_now_ms() <= end_ || (condition)))
bool cluster_step(void);
uint64_t cluster_now_ms(void);
/* The node that serves the newest term, or NULL. */
struct node *cluster_leader(void);
struct node *cluster_await_leader(void);
struct node *cluster_follower(void);
/* Commits `count` commands of `bytes` each, one after another. */
void cluster_commit(size_t count, size_t bytes);
/* Whether every running member of the leader's roster has applied its whole log. */
bool cluster_is_level(void);
/* Notes that `key` stands for `value`; false if it stood for another. */
bool cluster_agree(struct map *map, uint64_t key, uint64_t subkey, uint64_t value);

pt_err node_try_start(struct node *node, struct error *error);
void node_start(struct node *node);
void node_crash(struct node *node, enum sim_crash how);
/* Empties the disk of a node that is down. */
void node_wipe(struct node *node);
uint64_t node_submit(struct node *node, size_t bytes);
struct replica_status node_status(const struct node *node);
void node_request_done(void *node, uint64_t index, const struct error *error);
/* Waits for the next call of node_request_done. */
pt_err node_await_outcome(struct node *node);

extern const struct replica_hooks toy_hooks;
