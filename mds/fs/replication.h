/* replication.h: the rows that tie a volume to its copy in another cluster. */
#pragma once

#include "mds/fs/snapshot.h"

#define PEER_MAX_ENDPOINTS 16
#define PEER_URL_SIZE 320
#define PEER_TOKEN_SIZE 160
#define PEER_AUTHORITY_SIZE (16 * KIB)
#define REPLICATION_PROBLEM_SIZE 512
#define REPLICATION_MAX_VOLUMES 1000
#define REPLICATION_MAX_KEEP 1000
#define REPLICATION_DEFAULT_KEEP 3
/* Fewer in a row come with any failover. */
#define REPLICATION_NOTABLE_FAILURES 5

/* Stored, and sent. */
enum replication_role {
	REPLICATION_SOURCE = 1,
	REPLICATION_REPLICA,
	REPLICATION_PROMOTED, /* It neither sends nor receives. */
};

/* The two sites know a snapshot by its stamp, a random number. The empty volume's is 0. */
struct sync_point {
	uint64_t snapshot, stamp;
	int64_t taken_ns; /* By the source's clock. */
};

/* How far the changes have been sent. The replica keeps it, and only the source reads it. */
struct stream_position {
	uint64_t pass, first, second, offset;
};

struct round_totals {
	uint64_t bytes, segments;
};

struct replication {
	uint64_t volume;
	enum replication_role role;
	uint64_t lineage; /* The same at both sites, and known to nobody else. */
	uint64_t id;	  /* Its snapshots have this as their schedule. */
	uint64_t every_ms, keep;
	/* A new serial number stops whatever is at work on it: a round at the source, a message at
	 * the replica. */
	uint64_t turn;
	struct sync_point common;  /* The newest that both sites are known to have. */
	struct sync_point offered; /* One that the other site may have got since; or zeros. */
	bool branched;		   /* We gave the volume a branch that pins a snapshot. */

	struct sending {
		bool paused;
		bool refused;	     /* The last failure is one that waiting does not cure. */
		uint64_t endpoint;   /* That last answered. */
		uint64_t started_ms; /* Of the last round; 0 to have the next start at once. */
		uint64_t failures, failed_ms;
		char problem[REPLICATION_PROBLEM_SIZE];
		struct round_totals so_far, last;
		uint64_t last_duration_ms;
		uint64_t messages; /* That were delivered, ever. */
	} sending;

	/* Of the snapshot that is being built in the volume's branch. */
	struct arrival {
		uint64_t stamp;
		struct stream_position position;
		uint64_t filling;    /* Blobs that lack data. */
		uint64_t nameless;   /* New inodes that have no name yet, and are no orphans. */
		uint64_t sweep_from; /* No orphan to be deleted has a lower number. 0 for none. */
		bool changed;	     /* The branch differs from what the volume shows. */
		bool swept;	     /* It holds nothing that the source does not know of. */
		bool rewind;	     /* The segment at `position` must be sent from its start. */
	} arrival;
};

/* For a branch that may have been a source's. */
#define ARRIVAL_UNSWEPT ((struct arrival){ .sweep_from = 1 })

/* Where the other site is. It is a row of its own, since it is large and has a secret. */
struct peer {
	char volume[VOLUME_NAME_SIZE];
	size_t endpoint_count;
	char endpoints[PEER_MAX_ENDPOINTS][PEER_URL_SIZE];
	char token[PEER_TOKEN_SIZE];
	char authority[PEER_AUTHORITY_SIZE]; /* In PEM; empty for the system's. */
};

bool replication_get(struct task *task, uint64_t volume, struct replication *replication);
/* Finds the one of the volume with the lowest id above `after`. */
bool replication_next(struct task *task, uint64_t after, struct replication *replication);
void replication_put(struct task *task, const struct replication *replication);
/* With its peer. There need be none. */
void replication_delete(struct task *task, uint64_t volume);

bool peer_get(struct task *task, uint64_t volume, struct peer *peer);
void peer_put(struct task *task, uint64_t volume, const struct peer *peer);

void position_encode(struct buf *out, const struct stream_position *position);
struct stream_position position_decode(struct reader *in);

/* How long until a round is due: 0 if it is, UINT64_MAX for never. */
uint64_t replication_wait_ms(const struct replication *replication, uint64_t now_ms);
bool replication_needs_snapshot(struct task *task, const struct snapshot *snapshot);
/* The age of the snapshot that the replica shows, or until there is one of the pairing. */
uint64_t replication_lag_ms(const struct replication *replication, uint64_t now_ms);
/* Whether it is meant to run, and keeps failing or has missed two rounds. */
bool replication_is_late(const struct replication *replication, uint64_t now_ms);

struct replication_summary {
	uint64_t count, late;
	uint64_t longest_lag_ms;
};

struct replication_summary replications_sum_up(struct task *task);
