/* drill.h: the one drill that a cluster may have. Private to the control API. */
#pragma once

#include "mds/control/call.h"

#define DRILL_NAME_SIZE 32
#define DRILL_PARENT_SIZE 1024

/* Stored. */
enum drill_kind {
	DRILL_TRANSFER,
	DRILL_KILL,
	DRILL_PAUSE,
	DRILL_PARTITION,
	DRILL_DATA_SERVER,
	DRILL_KIND_COUNT,
};

struct drill {
	char name[DRILL_NAME_SIZE]; /* Also of its scratch volume or directory. */
	enum drill_kind kind;
	uint64_t volume;		/* The scratch volume; or 0, and then */
	char parent[DRILL_PARENT_SIZE]; /* the path that holds the scratch directory. */
	uint64_t rounds;
};

/* A fault that has been granted. */
struct fault {
	enum drill_kind kind;
	uint64_t duration_ms;
	uint64_t server;
	struct address pontoon_ds; /* Unset for a data server that we cannot kill. */
};

/* What one leader knows, in one term. */
struct drill_watch {
	struct control *control;
	uint64_t term;
	uint64_t heard_ms; /* From whoever runs the drill. */
	uint64_t faults;
	uint64_t busy_until_ms; /* The last fault may not have shown yet. */
	struct fault fault;
	struct env_timer *timer;
	struct task proof; /* That this node still leads. */
	struct rpc_conn *conn;
};

/* Of the present term. */
struct drill_watch *drill_watch(struct control *control);
void drill_watch_free(struct control *control);

/* The drill that the call names, whose lease this renews. */
pt_err drill_find(struct control_call *call, struct drill *drill, struct error *error);
void drill_put(struct task *task, const struct drill *drill);
pt_err drill_check_allowed(const struct control *control, struct error *error);

/* An env_callback for the watch's timer, which inflicts its fault (drill_round.c). */
void drill_strike(void *watch);
