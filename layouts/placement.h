/* placement.h: which servers get a blob's copies. */
#pragma once

#include "common/address.h"
#include "common/error.h"

#define PLACEMENT_MAX_SERVERS 4096
/* Four for an objective, one that is moving, and one in a cache. */
#define PLACEMENT_MAX_COPIES 6

/* Hashes of a label's two texts. A key of 0 is none. */
struct placement_label {
	uint64_t key, value;
};

struct placement_server {
	uint64_t id;
	uint64_t host; /* Servers with the same number fail together. */
	bool up, full;
	bool cold;     /* A store of objects, which clients cannot reach. */
	bool unprobed; /* So it is only taken to be up. */
	bool resting;  /* In maintenance: its copies count, and it gets no more. */
	bool draining; /* Its copies are to move. */
	bool lost;     /* Silent for too long, or empty. Its copies are to be replaced. */
	bool source;   /* Of an import. It gets no copy, and none of its own is mended. */
	uint64_t total_bytes, free_bytes;
	uint32_t max_write_bytes;
	size_t label_count, local_count;
	const struct placement_label *labels;
	const struct network *local_to; /* With any, it is those clients' own: Tier 0. */
};

bool placement_is_full(uint64_t free_bytes);
/* What files may take of it before the server counts as full. */
uint64_t placement_usable_bytes(uint64_t free_bytes);
bool placement_has_room(const struct placement_server *server, uint64_t bytes);
bool placement_is_local(const struct placement_server *server, const struct address *client);
bool placement_has_label(const struct placement_server *server, struct placement_label label);
/* From 0 to 1. */
double placement_share_used(const struct placement_server *server);
/* Whether it can be given a new copy now. */
bool placement_is_open(const struct placement_server *server);

struct placement_goal {
	size_t copies;
	uint64_t spread; /* A label's key: no two copies share its value, or both lack it. */
	struct placement_label on;
	bool in_place; /* Imported data stays on its source, and only that counts. */
	bool cold;     /* Cold servers suit this goal, and no other. */
};

/* Whether a copy there can count toward the goal, whatever the server's state. */
bool placement_suits(const struct placement_goal *goal, const struct placement_server *server);
/* Whether copies on the two servers would fail together. */
bool placement_clashes(const struct placement_goal *goal, const struct placement_server *a,
		       const struct placement_server *b);

struct placement {
	const struct placement_server *servers;
	size_t server_count;
	/* Among servers with equal room, consecutive numbers choose consecutive ones for the first
	 * copy, which stripes a file. */
	uint64_t rotation;
	uint64_t bytes; /* That a server must have room for. */
	/* Both are optional. A server that is not ready will be soon. */
	bool (*is_ready)(void *arg, uint64_t server);
	bool (*is_barred)(void *arg, const struct placement_server *server);
	void *arg;
};

/* Picks a server for one more copy beside the `count` in `beside`, with a chance that follows its
 * free space. PT_WAIT: one will do once it is ready. PT_ERR_UNREACHABLE: once it is back.
 * PT_ERR_NO_SPACE: none will. */
pt_err placement_choose(const struct placement *placement, const struct placement_goal *goal,
			const struct placement_server *const *beside, size_t count,
			const struct placement_server **chosen);
/* Fills `chosen`, which starts with `*count` servers, up to the goal's number of copies. Where the
 * goal cannot be met, new data goes to any shared servers on different hosts, and to fewer if need
 * be. PT_WAIT: one that is needed is not ready, or all with room are away. PT_ERR_NO_SPACE: none
 * has room. */
pt_err placement_fill(const struct placement *placement, const struct placement_goal *goal,
		      const struct placement_server **chosen, size_t *count);
