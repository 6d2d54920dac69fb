/* Opening, closing and recovering a replica, and the calls that only look at it. */
#include "raft/driver.h"

#include <inttypes.h>

#include "common/disk_fault.h"

#define MIN_ELECTION_TIMEOUT_MS 20
#define MAX_ELECTION_TIMEOUT_MS 600000

static void tick(void *arg)
{
	struct replica *r = arg;
	if (driver_is_refused(r)) {
		transport_maintain(r->transport, &(struct roster){ 0 });
		return;
	}
	env_timer_start(r->tick_timer, r->election_timeout_ms / 2);
	const struct roster *roster = driver_roster(r);
	transport_maintain(r->transport, roster);
	peers_judge_pace(r, r->election_timeout_ms / 2);
	for (size_t i = 0; i < roster->count; i++)
		if (roster->seats[i].member.id != r->id)
			peers_send_status(r, roster->seats[i].member.id);
	settle(r);
}

static void peer_writable(void *arg, uint64_t id UNUSED)
{
	outbox_feed_all(arg);
}

static void checkpoint_wanted(void *arg, struct link *link)
{
	struct replica *r = arg;
	if (r->leading_term && !r->installing_store)
		checkpoint_sender_serve(r->sender, link);
	else
		link_close(link);
}

static const struct transport_handlers transport_handlers = {
	.received = inbox_receive, .writable = peer_writable, .checkpoint_wanted = checkpoint_wanted
};

static void log_fetched(void *arg)
{
	outbox_feed_all(arg);
	settle(arg);
}

static uint64_t max_entry_bytes(const struct replica_options *options)
{
	return options->max_entry_bytes ? options->max_entry_bytes : REPLICA_MAX_ENTRY_BYTES;
}

static pt_err open_log(struct env *env, const struct replica_options *options,
		       struct log_store_options *log_options, struct log_store **log,
		       struct error *error)
{
	log_options->dir = options->dir;
	log_options->cluster_id = options->cluster_id;
	log_options->node_id = options->self.id;
	log_options->log_bytes =
		options->log_bytes ? options->log_bytes : REPLICA_DEFAULT_LOG_BYTES;
	log_options->max_entry_bytes = max_entry_bytes(options);
	uint64_t least = REPLICA_MIN_LOG_BYTES_FOR(log_options->max_entry_bytes);
	if (log_options->max_entry_bytes > REPLICA_MAX_ENTRY_BYTES)
		return error_set(error, PT_ERR_INVALID,
				 "a Raft entry can have at most %" PRIu64 " MiB",
				 REPLICA_MAX_ENTRY_BYTES / MIB);
	if (log_options->log_bytes < least || log_options->log_bytes > REPLICA_MAX_LOG_BYTES)
		return error_set(error, PT_ERR_INVALID,
				 "the size of the Raft log must be from %" PRIu64 " to %" PRIu64
				 " MiB",
				 (least + MIB - 1) / MIB, REPLICA_MAX_LOG_BYTES / MIB);
	TRY(roster_add(&(struct roster){ 0 }, &options->self, true, error));
	TRY(log_store_open(env, log_options, log, error));
	uint64_t marker_index = log_store_image(*log)->marker.index;
	if (options->applied_index < marker_index)
		return error_set(error, PT_ERR_CORRUPT,
				 "the store ends at index %" PRIu64 ", but the Raft log in %s was "
				 "trimmed up to %" PRIu64 ": the store was lost or replaced by an "
				 "older copy. " LOG_REMEDY,
				 options->applied_index, options->dir, marker_index);
	return PT_OK;
}

static pt_err check_options(const struct replica_options *options, struct roster *founders,
			    struct error *error)
{
	if (options->election_timeout_ms < MIN_ELECTION_TIMEOUT_MS ||
	    options->election_timeout_ms > MAX_ELECTION_TIMEOUT_MS || options->heartbeat_ms == 0 ||
	    options->heartbeat_ms > options->election_timeout_ms / 2)
		return error_set(error, PT_ERR_INVALID,
				 "the election timeout must be from %d to %d ms, and the heartbeat "
				 "from 1 ms to half of it",
				 MIN_ELECTION_TIMEOUT_MS, MAX_ELECTION_TIMEOUT_MS);
	if (!options->secret || options->secret[0] == '\0')
		return error_set(error, PT_ERR_INVALID,
				 "the cluster's secret is empty. Give every member the same one");
	for (size_t i = 0; i < options->founder_count; i++)
		TRY(roster_add(founders, &options->founders[i], true, error));
	return PT_OK;
}

static void init_links(struct replica *r, const struct replica_options *options)
{
	const struct log_identity *identity = log_store_identity(r->log);
	r->links = (struct link_context){ .env = r->env,
					  .self = { .node_id = r->id,
						    .incarnation = identity->incarnation,
						    .origin = identity->origin,
						    .election_timeout_ms = r->election_timeout_ms,
						    .max_entry_bytes = r->max_entry_bytes,
						    .address = options->self.peer,
						    .release = options->release },
					  .secret = text_copy(options->secret),
					  .tls = options->tls,
					  .admit = peers_admit,
					  .refused = peers_refused,
					  .arg = r };
	memcpy(r->links.self.cluster_id, options->cluster_id, sizeof(options->cluster_id));
}

static pt_err open_parts(struct replica *r, const struct replica_options *options,
			 struct error *error)
{
	struct roster founders = { 0 };
	TRY(check_options(options, &founders, error));
	/* A node that is not among the founders waits to be added. */
	if (!roster_find(&founders, r->id))
		founders.count = 0;
	struct log_store_options log_options = { .may_create = options->applied_index == 0,
						 .founders = &founders,
						 .written = driver_log_written,
						 .fetched = log_fetched,
						 .arg = r };
	TRY(open_log(r->env, options, &log_options, &r->log, error));
	r->image = log_store_image(r->log);
	if (driver_is_refused(r))
		return error_set(error, PT_ERR_STALE, "%s",
				 peers_refusal_text(r->image->state.refusal));
	init_links(r, options);
	TRY(transport_open(&r->links, &transport_handlers, r, &r->transport, error));
	size_t piece_bytes = MIN(MIB, log_store_identity(r->log)->segment_bytes / 16);
	r->sender = checkpoint_sender_new(&r->links, options->dir, piece_bytes, r->hooks, r->arg);
	r->fetcher = checkpoint_fetcher_new(&r->links, options->dir, settle, r);
	return PT_OK;
}

static void replica_free(struct replica *r)
{
	checkpoint_sender_free(r->sender);
	checkpoint_fetcher_free(r->fetcher);
	transport_close(r->transport);
	log_store_close(r->log);
	env_timer_free(r->core_timer);
	env_timer_free(r->settle_timer);
	env_timer_free(r->tick_timer);
	outbox_clear(r);
	free(r->links.secret);
	free(r);
}

pt_err replica_remove_leftovers(struct env *env, const char *dir, struct error *error)
{
	/* RocksDB builds a checkpoint under the last name. */
	static const char *const names[] = { CHECKPOINT_INCOMING, CHECKPOINT_OUTGOING,
					     CHECKPOINT_OUTGOING ".tmp" };
	for (size_t i = 0; i < ARRAY_LEN(names); i++) {
		char path[PATH_MAX];
		if (text_format(path, sizeof(path), "%s/%s", dir, names[i]) &&
		    env_exists(env, path))
			TRY(disk_fault_explain(dir, env_remove(env, path, error), error));
	}
	return PT_OK;
}

pt_err replica_open(struct env *env, const struct replica_options *options,
		    struct replica **replica, struct error *error)
{
	struct replica *r = mem_zalloc(sizeof(*r));
	r->env = env;
	r->id = options->self.id;
	r->election_timeout_ms = r->shortest_timeout_ms = options->election_timeout_ms;
	r->heartbeat_ms = options->heartbeat_ms;
	r->max_entry_bytes = max_entry_bytes(options);
	r->hooks = options->hooks;
	r->arg = options->arg;
	r->applied_index = options->applied_index;
	STAILQ_INIT(&r->held);
	struct error unwanted;
	pt_err err = open_parts(r, options, error ? error : &unwanted);
	if (err != PT_OK) {
		replica_free(r);
		return err;
	}
	r->core_timer = env_timer_new(env, driver_timer_fired, r);
	r->settle_timer = env_timer_new(env, settle, r);
	r->tick_timer = env_timer_new(env, tick, r);
	env_timer_start(r->tick_timer, 0);
	driver_start(r);
	*replica = r;
	return PT_OK;
}

void replica_close(struct replica *r)
{
	if (!r)
		return;
	if (r->installing_marker)
		raft_configuration_close(&r->installing.configuration);
	raft_close(&r->core, NULL);
	replica_free(r);
}

/* Whether the store came from a checkpoint that the log does not lead up to. */
static bool log_is_obsolete(const struct log_image *image, uint64_t applied_index)
{
	const struct hard_state *state = &image->state;
	return applied_index > log_image_last(image) ||
	       (state->fetched_index > image->marker.index &&
		applied_index >= state->fetched_index &&
		log_image_term(image, state->fetched_index) != state->fetched_term);
}

static pt_err make_sole_voter(struct log_store *log, const struct replica_options *options,
			      struct error *error)
{
	const struct log_image *image = log_store_image(log);
	uint64_t applied = options->applied_index;
	if (applied == 0 && log_image_last(image) == 0)
		return error_set(error, PT_ERR_INVALID,
				 "this node holds no data. Recover from a member that does");
	struct roster roster = *log_image_roster(image, UINT64_MAX, NULL);
	for (size_t i = roster.count; i-- > 0;)
		if (roster.seats[i].member.id != options->self.id)
			roster_remove(&roster, roster.seats[i].member.id);
	roster.count = 0;
	TRY(roster_add(&roster, &options->self, true, error));

	struct hard_state state = image->state;
	state.term++;
	state.vote = options->self.id;
	state.refusal = REFUSAL_NONE;
	log_store_set_state(log, &state);
	if (log_is_obsolete(image, applied)) {
		log_store_install(log, &(struct marker){ applied, state.term, applied, roster });
	} else {
		struct buf bytes = { 0 };
		roster_encode(&bytes, &roster);
		log_store_append(log, log_image_last(image) + 1,
				 &(struct entry){ state.term, true, buf_slice(&bytes) });
		buf_free(&bytes);
	}
	return log_store_drain(log, error);
}

pt_err replica_recover(struct env *env, const struct replica_options *options, struct error *error)
{
	struct error unwanted;
	error = error ? error : &unwanted;
	struct log_store *log = NULL;
	struct log_store_options log_options = { .may_create = options->applied_index > 0,
						 .founders = &(struct roster){ 0 } };
	pt_err err = open_log(env, options, &log_options, &log, error);
	if (err == PT_OK)
		err = make_sole_voter(log, options, error);
	else if (err == PT_ERR_NOT_FOUND)
		error_set(error, err, "%s holds no data. Recover from a member that does",
			  options->dir);
	log_store_close(log);
	return err;
}

void replica_store_progressed(struct replica *r)
{
	settle_soon(r);
}

bool replica_can_submit(const struct replica *r)
{
	/* Uncommitted entries cannot be trimmed, so they must never fill a follower's log. */
	return driver_serves(r) && r->request.kind != REQUEST_TRANSFER &&
	       !raft_transferee(&r->core) &&
	       log_image_cost_after(r->image, r->commit_index) <
		       log_store_identity(r->log)->segment_bytes &&
	       log_store_fit(r->log, &(struct entry){ .payload.len = r->max_entry_bytes }, 1) == 1;
}

uint64_t replica_submit(struct replica *r, struct slice payload)
{
	INVARIANT(replica_can_submit(r) && payload.len <= r->max_entry_bytes);
	uint64_t index = driver_submit(r, false, payload);
	driver_follow_up(r);
	return index;
}

uint64_t replica_lease_left_ms(const struct replica *r)
{
	return driver_serves(r) ? lease_left_ms(&r->lease, env_now_ms(r->env)) : 0;
}

void replica_isolate(struct replica *r, uint64_t ms)
{
	transport_isolate(r->transport, ms);
}

uint64_t replica_term(const struct replica *r)
{
	return raft_current_term(&r->core);
}

static enum member_role role_of(const struct replica *r, const struct seat *seat)
{
	if (!peers_can_reach(r, seat->member.id))
		return MEMBER_UNREACHABLE;
	if (seat->member.id == peers_leader(r))
		return MEMBER_LEADER;
	return seat->voter ? MEMBER_FOLLOWER : MEMBER_LEARNER;
}

struct log_timing replica_log_timing(const struct replica *r)
{
	return log_store_timing(r->log);
}

void replica_status(const struct replica *r, struct replica_status *status)
{
	const struct roster *roster = driver_roster(r);
	*status = (struct replica_status){ .term = replica_term(r),
					   .leader_id = peers_leader(r),
					   .serving = driver_serves(r),
					   .commit_index = r->commit_index,
					   .applied_index = r->applied_index,
					   .first_index = r->image->first,
					   .last_index = driver_last_index(r),
					   .synced_index = log_store_synced(r->log),
					   .last_term =
						   log_image_term(r->image, driver_last_index(r)),
					   .log_bytes_written = log_store_bytes_written(r->log),
					   .member_count = roster->count,
					   .refusal = peers_refusal_text(r->image->state.refusal) };
	for (size_t i = 0; i < roster->count; i++) {
		const struct seat *seat = &roster->seats[i];
		status->members[i] =
			(struct member_status){ .member = seat->member,
						.voter = seat->voter,
						.role = role_of(r, seat),
						.behind = peers_is_behind(r, seat->member.id),
						.applied_index =
							peers_applied_index(r, seat->member.id) };
		const struct hello *hello = seat->member.id == r->id
						    ? &r->links.self
						    : transport_peer(r->transport, seat->member.id);
		if (hello)
			status->members[i].release = hello->release;
		status->members[i].in_the_clear =
			transport_is_in_the_clear(r->transport, seat->member.id);
	}
}
