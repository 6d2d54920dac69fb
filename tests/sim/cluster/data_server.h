/* data_server.h: a data server in memory. Over the simulated network it answers clients' NFSv3
 * READ, WRITE and COMMIT, and the calls of `sim_engine`. A file's handle is its name. */
#pragma once

#include <sys/queue.h>

#include "common/map.h"
#include "tests/sim/cluster/data_file.h"

#define DATA_SERVER_PORT 3049
#define OP_BIT(engine_op) (1u << (engine_op))

/* For URLs such as "sim://10.0.1.1". Its context is the world. */
struct engine sim_engine(struct sim_world *world);

struct data_server {
	struct sim_world *world;
	struct sim_host *host;
	struct map files;	  /* By name. */
	struct map markers;	  /* Apart, so that `files` has only data files. */
	struct map removed_early; /* Names whose REMOVE found no file. */
	bool was_wiped;
	bool is_store;	     /* See store.h. */
	struct map uploads;  /* Of a store, by name. */
	bool copies_locally; /* Or else ENGINE_COPY is unsupported. */

	/* Faults, which the test sets. A late call takes effect even if its caller has gone. */
	bool full;		 /* Writes and copies find no space, and probes report none. */
	bool clocks_have_jumped; /* So that a REMOVE may not wait for a late CREATE. */
	unsigned lost_percent, lost_reply_percent, late_percent;
	unsigned damage_percent; /* Of a store's new objects. */
	uint64_t max_late_ms;
	unsigned ops_to_hold;	   /* OP_BITs: these calls wait for data_server_release. */
	unsigned ops_to_fail;	   /* These give an I/O error. */
	struct engine_space space; /* What probes report. */

	uint64_t calls_run; /* But for probes. */
	uint64_t calls_held, calls_late, calls_fenced, copies_made;
	uint64_t bytes_written, bytes_read_by_clients;

	uint64_t verifier, last_serial;
	struct env_listener *listener;
	LIST_HEAD(, data_peer) peers;
	TAILQ_HEAD(, data_call) waiting;
};

void data_server_init(struct data_server *server, struct sim_world *world, struct sim_host *host);
void data_server_destroy(struct data_server *server);
/* A power loss: unsynced writes and waiting calls are forgotten. */
void data_server_crash(struct data_server *server, enum sim_peers_see peers);
void data_server_restart(struct data_server *server);
void data_server_wipe(struct data_server *server);
/* The sizes of its data files, added up. */
uint64_t data_server_bytes(const struct data_server *server);
/* Runs the calls that were held. */
void data_server_release(struct data_server *server);
