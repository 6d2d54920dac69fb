/* fleet.h: the leader's connections to data servers, their health, and tasks' calls to them. */
#pragma once

#include "layouts/placement.h"
#include "mds/blobs/server.h"

struct fleet_options {
	const struct engine *const *engines;
	/* Synthetic owners and groups come from this range. Its first id owns nothing: it is the
	 * user of read layouts. */
	uint32_t first_id, id_count;
	uint32_t pool_files; /* Kept ready on each server. */
	uint64_t probe_ms;
	uint64_t call_timeout_ms;
	uint64_t stale_after_ms; /* How long writers wait for a silent mirror before leaving it. */
};

/* A call that moves a part of an object, perhaps far, has so many times the usual timeout. */
#define FLEET_PART_TIMEOUTS 4

struct fleet;

struct fleet *fleet_new(struct core *core, const struct fleet_options *options);
void fleet_free(struct fleet *fleet);
/* Follows the core's serving. */
void fleet_start(struct fleet *fleet);
void fleet_stop(struct fleet *fleet);
/* `act` runs when a probe finds this incarnation's stamp (stamp.h). That server counts as down. */
void fleet_on_superseded(struct fleet *fleet, env_callback *act, void *arg);
const struct fleet_options *fleet_options(const struct fleet *fleet);

/* Opens a connection that takes calls under the number `guest`, and is never probed. */
pt_err fleet_invite(struct fleet *fleet, uint64_t guest, const char *url, struct error *error);
/* The same, to the source of an import. */
pt_err fleet_invite_source(struct fleet *fleet, uint64_t guest, const char *url,
			   struct error *error);
/* One guest at a time may deal with markers. Its turn ends when it is dismissed. */
bool fleet_take_turn(struct fleet *fleet, uint64_t guest);
void fleet_dismiss(struct fleet *fleet, uint64_t guest);
/* Makes a member, once the step has stored its row. */
void fleet_admit(struct fleet *fleet, const struct server *server);
/* Makes a guest or a member a store of objects, and gives it what its calls need from now on. */
void fleet_authorize(struct fleet *fleet, uint64_t server, const struct engine_access *access);
/* Of a store; 0 for any other server, and for one whose URL no longer opens. */
uint32_t fleet_part_bytes(const struct fleet *fleet, uint64_t server);
/* Whether a store has this label, whatever its state. With `in_use`, one that is not draining. */
bool fleet_has_store(const struct fleet *fleet, struct placement_label label, bool in_use);
/* Takes a member out, once the step has deleted its row. Calls to it fail from then on. */
void fleet_retire(struct fleet *fleet, uint64_t server);

struct server_health {
	bool up;       /* Also before the first probe has ended. */
	bool empty;    /* It answers, but lacks its marker, and so counts as down. */
	bool given_up; /* It counts as empty, and calls find every file gone. */
	uint64_t down_ms;
	struct engine_space space;
	const char *problem; /* While down. */
};

struct server_health fleet_health(const struct fleet *fleet, uint64_t server);
/* A new leader takes every member to be up. This waits until it knows. */
pt_err fleet_await_probes(const struct fleet *fleet, struct task *task);
uint64_t fleet_device_of(const struct fleet *fleet, uint64_t server);
/* 0 if no member has that device id now. */
uint64_t fleet_server_of(const struct fleet *fleet, uint64_t device);
/* For how long its oldest call has gone unanswered. */
uint64_t fleet_oldest_call_ms(const struct fleet *fleet, uint64_t server);
/* Sums over the shared servers that have answered a probe and are not lost. Only those that can
 * be given data have free space. */
struct engine_space fleet_space(const struct fleet *fleet);
/* False while a silent server may have the room: one that is not yet lost, or the last hope. */
bool fleet_lacks_room(const struct fleet *fleet, uint64_t bytes);
/* The members, in order of admission. Valid during the step. */
const struct placement_server *fleet_members(const struct fleet *fleet, size_t *count);

bool fleet_has_member(const struct fleet *fleet, uint64_t server);
/* One member, likewise. */
const struct placement_server *fleet_member(const struct fleet *fleet, uint64_t server);
/* The log to base 2 of a size of write that all members take; 0 if they all have the same limit. */
unsigned fleet_common_write_order(struct fleet *fleet);
/* Takes a member's labels, duty, clients, device and marker, once the step has stored its row. */
void fleet_describe(struct fleet *fleet, const struct server *server);
void fleet_set_lost(struct fleet *fleet, uint64_t server, bool lost);
/* For drills: a member counts as down for so long, whatever it answers. */
void fleet_shun(struct fleet *fleet, uint64_t server, uint64_t ms);
/* A write has found no room. That stands until the next probe. */
void fleet_note_full(struct fleet *fleet, uint64_t server);
/* Rises whenever a server comes, goes or changes in a way that placement cares about. */
uint64_t fleet_changes(const struct fleet *fleet);
struct placement_label label_hash(const char *key, const char *value);

/* Ids that no layout has carried, within the size of the range. */
struct engine_ids fleet_fresh_ids(const struct fleet *fleet, struct task *task);
/* The ids under which a file owned by `owner` can be read, but not written. */
struct engine_ids fleet_reader_ids(const struct fleet *fleet, struct engine_ids owner);

/* A task's calls. All zeros is empty. */
struct calls {
	struct task *task;
	struct map by_tag;
	struct call *unsent, *last_unsent;
	size_t outstanding;
};

/* Tells a task's calls apart. It names the rows that the call was made for. */
struct call_tag {
	uint64_t subject, generation, op, index;
};

/* Returns the result of the call with this tag, or NULL while there is none: the step should then
 * wait. The first time, the request is queued, to be sent once the step has committed. Its data
 * must last until calls_clear. The task is woken when no call is outstanding. */
const struct engine_result *calls_get(struct calls *calls, struct fleet *fleet, struct task *task,
				      struct call_tag tag, uint64_t server,
				      const struct engine_request *request);
bool calls_has(const struct calls *calls, struct call_tag tag);
/* The server of a call that is outstanding or, if none is, of one that failed; else 0. */
uint64_t calls_laggard(const struct calls *calls);
/* Forgets all calls. Those that were sent may still take effect. */
void calls_clear(struct calls *calls);
