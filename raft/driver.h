/* driver.h: the inside of a replica, shared by the files that drive libraft's core.
 * docs/raft.md explains the duties (D1-D9) and guards (G1-G12) that comments name. */
#pragma once

#include <sys/queue.h>

#include "raft/checkpoint.h"
#include "raft/lease.h"
#include "raft/log_store.h"
#include "raft/transport.h"
#include "raft/wire.h"

/* What we know of another member. */
/* Whether a member applies what has committed. */
struct pace {
	uint64_t goal_index; /* Had committed `waited_ms` ago. */
	uint64_t waited_ms;
	bool behind;
};

struct peer {
	uint64_t id;
	uint64_t heard_ms, applied_index;
	bool heard;
	struct pace pace;
	/* As leader: the entries that the core has told us to send and that have not left yet. */
	uint64_t feed_next, feed_end;
};

/* A message that waits for our term and vote to be durable. */
struct held_message {
	STAILQ_ENTRY(held_message) link;
	uint64_t to, states;
	struct buf bytes;
};

/* A hand-over or a change of members that someone waits for. */
struct request {
	enum { REQUEST_NONE, REQUEST_TRANSFER, REQUEST_CHANGE } kind;
	uint64_t term;
	uint64_t target, deadline_ms; /* Of a hand-over. */
	uint64_t index;		      /* Of a change. */
	replica_done *done;
	void *arg;
};

struct replica {
	struct env *env;
	uint64_t id;
	uint64_t election_timeout_ms, heartbeat_ms, max_entry_bytes;
	const struct replica_hooks *hooks;
	void *arg;

	struct raft core;
	struct log_store *log;
	const struct log_image *image;
	struct link_context links;
	struct transport *transport;
	struct checkpoint_sender *sender;
	struct checkpoint_fetcher *fetcher;
	struct env_timer *core_timer, *settle_timer, *tick_timer;

	uint64_t commit_index, applied_index;
	uint64_t timeout_at_ms; /* What core_timer is set for. */
	bool timeout_deferred;
	bool timed_out_since_submit;
	uint64_t leader_id, leader_heard_ms;

	uint64_t leading_term; /* 0 unless we lead. */
	uint64_t barrier_index;
	uint64_t serving_term; /* 0 unless the state machine was told that we serve. */
	bool submit_was_barred;
	struct lease lease;
	uint64_t shortest_timeout_ms;
	struct request request;

	struct peer peers[REPLICA_MAX_MEMBERS];
	struct pace own_pace;
	STAILQ_HEAD(, held_message) held;
	size_t held_bytes;

	bool installing_marker, installing_store;
	struct raft_snapshot_metadata installing; /* The core's, until the marker is durable. */
	uint64_t flush_asked_index, flush_asked_ms;
	uint64_t trim_paused_until_ms;
};

static inline uint64_t driver_last_index(const struct replica *r)
{
	return log_image_last(r->image);
}

/* The newest roster, committed or not, which is the one that counts in Raft. */
static inline const struct roster *driver_roster(const struct replica *r)
{
	return log_image_roster(r->image, UINT64_MAX, NULL);
}

static inline bool driver_is_refused(const struct replica *r)
{
	return r->image->state.refusal != REFUSAL_NONE;
}

static inline bool driver_serves(const struct replica *r)
{
	return r->leading_term != 0 && r->serving_term == r->leading_term && !driver_is_refused(r);
}

/* driver.c: stepping the core. None of this runs a hook, except through driver_receive. */

void driver_start(struct replica *r);
/* Steps the core and does what it asks. `entries` are those in the event, from `first_index` on. */
void driver_step(struct replica *r, struct raft_event *event, uint64_t first_index,
		 const struct entry *entries);
/* Follows one or more steps: looks at the commit index, the state and the timer. */
void driver_follow_up(struct replica *r);
/* Tells the core that the roster entry at `index` is committed. */
void driver_confirm_roster(struct replica *r, uint64_t index);
uint64_t driver_submit(struct replica *r, bool is_roster, struct slice payload);
uint64_t driver_match_index(const struct replica *r, uint64_t id);
void driver_timer_fired(void *arg);
void driver_log_written(void *arg);

/* inbox.c */

bool inbox_receive(void *arg, uint64_t from, struct slice bytes);

/* outbox.c */

void outbox_send(struct replica *r, uint64_t to, const struct wire_message *message);
void outbox_send_core(struct replica *r, const struct raft_message *message);
/* Sends what waited for the log, or for room in a connection. */
void outbox_release(struct replica *r);
void outbox_feed_all(struct replica *r);
/* Heartbeats that the core did not ask for. */
void outbox_greet_followers(struct replica *r);
void outbox_clear(struct replica *r);

/* settle.c: all that runs hooks and completions. */

void settle_soon(struct replica *r);
void settle(void *arg);

/* trim.c: keeping the log short, and catching up with a leader that has. */

void trim_if_due(struct replica *r);
/* Whether the core may see this order to install a marker. If not, it sees a repeat later. */
bool trim_admit_install(struct replica *r, uint64_t from, const struct wire_message *message);
void trim_install_checkpoint(struct replica *r);

/* peers.c: who is there, and who may be. */

/* NULL unless `id` is another member. */
struct peer *peers_find(struct replica *r, uint64_t id);
bool peers_can_reach(const struct replica *r, uint64_t id);
uint64_t peers_applied_index(const struct replica *r, uint64_t id);
/* At each tick. It counts those and not the time, so that a stall of ours is held against nobody.
 */
void peers_judge_pace(struct replica *r, uint64_t tick_ms);
bool peers_is_behind(const struct replica *r, uint64_t id);
/* 0 unless a leader has been heard from lately. */
uint64_t peers_leader(const struct replica *r);
enum refusal peers_admit(void *arg, const struct hello *hello);
void peers_refused(void *arg, uint64_t by, enum refusal refusal);
const char *peers_refusal_text(enum refusal refusal);
void peers_send_status(struct replica *r, uint64_t to);
void peers_take_status(struct replica *r, uint64_t from, const struct wire_message *message);

/* membership.c */

/* Moves a hand-over or change along, ends it, or promotes a learner. */
void membership_advance(struct replica *r);
