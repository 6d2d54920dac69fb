/* server.h: the rows of data servers. */
#pragma once

#include "dataplane/engine.h"
#include "layouts/flexfiles.h"
#include "mds/core/core.h"

#define SERVER_NAME_SIZE 64
#define SERVER_URL_SIZE 512
#define SERVER_MAX_LABELS 16
#define SERVER_MAX_LOCAL_NETWORKS 8
#define SERVER_MAX_COUNT 4096
#define SERVER_MAX_ADVERTISED 4
#define SERVER_MAX_AUTHORITY_BYTES (16 * KIB)
#define LABEL_SIZE 64

struct label {
	char key[LABEL_SIZE], value[LABEL_SIZE];
};

/* Stored. */
enum server_duty {
	DUTY_ACTIVE,
	DUTY_MAINTENANCE,
	DUTY_DRAINING,
	DUTY_GIVEN_UP, /* For good. Its row stays only while a blob names it. */
};

struct server {
	uint64_t id;
	uint64_t device; /* Its pNFS device id, which is new whenever server_paths changes. */
	uint64_t issue;	 /* Of its marker. */
	char name[SERVER_NAME_SIZE];
	char url[SERVER_URL_SIZE];
	size_t label_count;
	struct label labels[SERVER_MAX_LABELS];
	enum server_duty duty;
	bool source;	    /* Of imports. It has only foreign copies: no marker, no pool. */
	size_t local_count; /* With any, it serves those clients as Tier 0. */
	struct network local_to[SERVER_MAX_LOCAL_NETWORKS];
	struct engine_addresses addresses;
	size_t advertised_count;
	struct flex_path advertised[SERVER_MAX_ADVERTISED];
};

/* A store of objects, which has no address for clients. */
bool server_is_cold(struct task *task, uint64_t id);
/* Only such a server has this row, which is apart so that nothing shows it by accident. What is
 * read lasts for the step. */
bool server_access_get(struct task *task, uint64_t id, struct engine_access *access);
void server_access_put(struct task *task, uint64_t id, const struct engine_access *access);

bool server_get(struct task *task, uint64_t id, struct server *server);
/* Finds the server with the lowest id above `after`. */
bool server_next(struct task *task, uint64_t after, struct server *server);
/* Visits all, at far less cost than server_next. `visit` may read but not write. */
void servers_visit(struct task *task,
		   void (*visit)(struct task *task, const struct server *server, void *arg),
		   void *arg);
void server_put(struct task *task, const struct server *server);
/* With its totals. */
void server_delete(struct task *task, uint64_t id);
/* NULL if it has none. */
const char *server_label(const struct server *server, const char *key);
/* What clients are told: RDMA first, then TCP, which is the engine's unless some is advertised. */
size_t server_paths(const struct server *server, struct flex_path paths[FLEX_MAX_ADDRESSES]);

/* Totals over the copies that a server holds. */
struct server_usage {
	uint64_t copies, bytes, stale_copies, unverified_copies;
	uint64_t missing_copies; /* Not yet made, of the blobs whose first copy is here. */
	uint64_t dead_copies;	 /* That only wait to be removed. */
	uint64_t cached_copies;
	uint64_t awaiting_copies; /* On Tier 0 alone, and not overdue. */
};

struct server_usage server_usage_get(struct task *task, uint64_t id);
void server_usage_add(struct server_usage *sum, const struct server_usage *more);
void server_usage_put(struct task *task, uint64_t id, const struct server_usage *usage);
