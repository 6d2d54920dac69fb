/* drill_round.c: grants a drill's fault if the cluster can bear it, and inflicts it.
 *
 * A leader only ever strikes itself or a data server, while it still leads, and after the
 * voters that would be left have applied an entry written for this round. So faults cannot add up
 * to a lost quorum, whoever asks for them. */
#include <inttypes.h>
#include <strings.h>

#include "common/log.h"
#include "dataplane/ds_protocol.h"
#include "mds/control/drill.h"
#include "mds/control/ongoing.h"
#include "mds/core/events.h"
#include "mds/fs/path.h"
#include "mds/ops/enrol.h"
#include "mds/ops/protection.h"
#include "mds/ops/walk.h"
#include "rpc/conn.h"

#define POLL_MS 5
#define ANSWER_MS 3000	   /* For voters and data servers. */
#define STRIKE_AFTER_MS 50 /* Lets the reply out. */
#define PROBES_TO_SHOW 2
#define MIN_DURATION_MS 100
#define MAX_DURATION_MS 60000
#define USUAL_DURATION_MS 2000
#define USUAL_DURATION_TIMEOUTS 10 /* Election timeouts, if that is longer. */
#define PONTOON_SCHEME "pontoon://"

struct round {
	struct control_call *call;
	struct drill drill;
	struct fault fault;
	char victim[SERVER_NAME_SIZE];
	uint64_t faults; /* The watch's count, when the checks began. */
	uint64_t proof_index, deadline_ms;
	uint64_t fleet_changes;
	struct walk walk;
	bool walked, has_dependent;
	struct file_id dependent;
	struct rpc_conn *conn;
	pt_err consent; /* Of a pontoon-ds. */
};

_Static_assert(SERVER_NAME_SIZE >= REPLICA_NAME_SIZE, "a victim is either");

static void round_free(void *work)
{
	struct round *round = work;
	rpc_close(round->conn);
	free(round);
}

static uint64_t now_ms(const struct round *round)
{
	return env_now_ms(core_env(round->call->request.task.core));
}

static void ignore_failure(void *arg UNUSED, pt_err cause UNUSED)
{
}

static void ignore_reply(void *arg UNUSED, pt_err err UNUSED, struct slice results UNUSED)
{
}

static struct rpc_conn *ask_to_die(struct core *core, const struct address *address,
				   bool in_earnest, rpc_done *done, void *arg)
{
	static const struct rpc_handlers handlers = { .failed = ignore_failure };
	uint8_t args[4] = { 0, 0, 0, in_earnest };
	struct rpc_call call = { .program = DS_PROGRAM,
				 .version = DS_VERSION,
				 .procedure = DSPROC_DIE,
				 .cred.flavor = RPC_FLAVOR_SYS,
				 .args = slice_of(args, sizeof(args)) };
	struct rpc_conn *conn = rpc_connect(core_env(core), address, 0, KIB, &handlers, NULL);
	rpc_send(conn, &call, ANSWER_MS, done, arg);
	return conn;
}

static const char *fault_name(const struct fault *fault)
{
	static const char *const names[] = { [DRILL_TRANSFER] = "transfer",
					     [DRILL_KILL] = "kill",
					     [DRILL_PAUSE] = "pause",
					     [DRILL_PARTITION] = "partition" };
	if (fault->kind == DRILL_DATA_SERVER)
		return fault->pontoon_ds.version ? "kill" : "cut-off";
	return names[fault->kind];
}

static void strike(struct task *task, bool confirmed)
{
	struct drill_watch *watch = CONTAINER_OF(task, struct drill_watch, proof);
	const struct fault *fault = &watch->fault;
	struct mds *mds = node_mds(watch->control->node);
	struct replica *replica = core_replica(mds->core);
	if (!confirmed)
		return;
	watch->busy_until_ms = env_now_ms(core_env(mds->core)) +
			       PROBES_TO_SHOW * fleet_options(mds->fleet)->probe_ms;
	log_warn("a drill strikes %s: %s", fault->server ? "a data server" : "this node",
		 fault_name(fault));
	if (fault->kind == DRILL_TRANSFER) {
		struct error error;
		if (replica_transfer(replica, 0, NULL, NULL, &error) != PT_OK)
			log_warn("the drill cannot hand over: %s", error.message);
	} else if (fault->kind == DRILL_KILL) {
		watch->control->drill_hooks->die();
	} else if (fault->kind == DRILL_PAUSE) {
		watch->control->drill_hooks->freeze(fault->duration_ms);
	} else if (fault->kind == DRILL_PARTITION) {
		replica_isolate(replica, fault->duration_ms);
	} else if (fault->pontoon_ds.version) {
		rpc_close(watch->conn);
		watch->conn = ask_to_die(mds->core, &fault->pontoon_ds, true, ignore_reply, NULL);
	} else {
		fleet_shun(mds->fleet, fault->server, fault->duration_ms);
	}
}

static pt_err read_nothing(struct task *task UNUSED)
{
	return PT_OK;
}

/* A successor knows nothing of the fault, so it is dropped unless this node still leads. */
void drill_strike(void *arg)
{
	static const struct task_ops ops = { read_nothing, strike };
	struct drill_watch *watch = arg;
	struct core *core = node_mds(watch->control->node)->core;
	if (core_is_serving(core) && replica_term(core_replica(core)) == watch->term)
		task_start(core, &watch->proof, &ops);
}

static void arm(void *watch)
{
	env_timer_start(((struct drill_watch *)watch)->timer, STRIKE_AFTER_MS);
}

/* Whether the other voters that keep up, and have applied `index`, could carry on. With 0, all
 * count that can be reached: one that has just started needs a moment to catch up. */
static pt_err check_voters(const struct round *round, const struct replica_status *raft,
			   uint64_t index, struct error *error)
{
	char missing[REPLICA_MAX_MEMBERS * (REPLICA_NAME_SIZE + 2)] = "";
	size_t voters = 0, left = 0;
	for (const struct member_status *each = raft->members;
	     each < raft->members + raft->member_count; each++) {
		voters += each->voter;
		if (!each->voter || each->member.id == round->call->control->options->self.id)
			continue;
		if (index ? member_keeps_up(raft, each) && each->applied_index >= index
			  : each->role != MEMBER_UNREACHABLE)
			left++;
		else
			text_format(missing + strlen(missing), sizeof(missing) - strlen(missing),
				    "%s%s", missing[0] ? ", " : "", each->member.name);
	}
	if (round->fault.kind == DRILL_TRANSFER ? left > 0 : 2 * left > voters)
		return PT_OK;
	return error_set(error, PT_ERR_CONFLICT,
			 "the fault would cost the quorum: without %s, %zu of %zu metadata servers "
			 "would be left; %s%s",
			 round->victim, left, voters,
			 missing[0] ? "first bring back " : "a drill needs at least three",
			 missing);
}

/* A voter that has only just failed still counts as reachable. The round's first step wrote the
 * drill's row, and those that apply it are known to live. */
static pt_err prove_quorum(struct round *round, struct error *error)
{
	struct task *task = &round->call->request.task;
	struct replica_status raft;
	replica_status(core_replica(task->core), &raft);
	if (!round->proof_index) {
		round->proof_index = raft.commit_index;
		round->deadline_ms = now_ms(round) + ANSWER_MS;
	}
	TRY(check_voters(round, &raft, 0, error));
	pt_err err = check_voters(round, &raft, round->proof_index, error);
	return err != PT_OK && now_ms(round) < round->deadline_ms ? task_sleep(task, POLL_MS) : err;
}

/* The copies of a file that is being written are unverified, which is enough for our own. */
static void note_dependent(void *arg, struct file_id file, struct blob *blob)
{
	struct round *round = arg;
	struct blob seen = *blob;
	if (file.volume == round->drill.volume)
		for (size_t i = 0; i < blob_current_copies(blob); i++)
			seen.copies[i].state = COPY_OK;
	if (!blob_needs_servers(round->call->request.mds->fleet, &seen, round->fault.server,
				&round->fault.server, 1))
		return;
	round->has_dependent = true;
	round->dependent = file;
}

static pt_err prove_copies(struct round *round, struct error *error)
{
	struct control_call *call = round->call;
	struct task *task = &call->request.task;
	char path[PATH_MAX];
	if (round->walked)
		return PT_OK;
	round->walked = walk_step(task, &round->walk);
	if (call->ongoing)
		ongoing_advance(call->ongoing);
	if (!round->has_dependent)
		return round->walked ? PT_OK : task_yield(task);
	path_of_file(task, round->dependent, path);
	return error_set(error, PT_ERR_CONFLICT,
			 "the fault would cost a last copy: %.200s cannot be read without %s; see "
			 "`pontoon ds ok-to-stop %s`",
			 path, round->victim, round->victim);
}

static void consent_came(void *arg, pt_err err, struct slice results)
{
	struct round *round = arg;
	if (err == PT_OK && (results.len < 4 || !load_u32(results.data)))
		err = PT_ERR_UNSUPPORTED;
	round->consent = err;
	task_wake(&round->call->request.task);
}

static pt_err get_consent(struct round *round, struct error *error)
{
	if (!round->fault.pontoon_ds.version)
		return PT_OK;
	if (!round->conn)
		round->conn = ask_to_die(round->call->request.task.core, &round->fault.pontoon_ds,
					 false, consent_came, round);
	if (round->consent == PT_OK || round->consent == PT_WAIT)
		return round->consent;
	if (round->consent != PT_ERR_UNSUPPORTED)
		return error_set(error, PT_ERR_CONFLICT, "%s does not answer: %s", round->victim,
				 error_text(round->consent));
	return error_set(error, PT_ERR_PERMISSION,
			 "%s does not allow drills; put `allow_drills = true` in its ds.conf, and "
			 "restart it",
			 round->victim);
}

static pt_err aim_at_server(struct round *round, struct error *error)
{
	struct control_call *call = round->call;
	const struct fleet *fleet = call->request.mds->fleet;
	struct server server;
	size_t count;
	TRY(field_get_text(call->body, "target", round->victim, sizeof(round->victim), error));
	TRY(admin_server_find(&call->request.task, round->victim, &server, error));
	const struct placement_server *members = fleet_members(fleet, &count);
	for (size_t i = 0; i < count; i++)
		if (members[i].unprobed && members[i].up) {
			call->status = 503;
			return error_set(error, PT_ERR_BUSY,
					 "the leader has not heard from every data server yet");
		}
	if (!fleet_health(fleet, server.id).up)
		return error_set(error, PT_ERR_CONFLICT, "%s is down already", server.name);
	round->fault.server = server.id;
	if (strncasecmp(server.url, PONTOON_SCHEME, strlen(PONTOON_SCHEME)) == 0) {
		round->fault.pontoon_ds = server.addresses.tcp[0];
		/* A death does not expire. One that has not shown by then has been undone. */
		round->fault.duration_ms =
			PROBES_TO_SHOW * fleet_options(fleet)->probe_ms + ANSWER_MS;
	}
	round->walk = (struct walk){ .server = server.id, .visit = note_dependent, .arg = round };
	round->fleet_changes = fleet_changes(fleet);
	return PT_OK;
}

static pt_err read_duration(const struct control_call *call, uint64_t *ms, struct error *error)
{
	uint64_t usual = USUAL_DURATION_TIMEOUTS * call->control->options->election_timeout_ms;
	bool given;
	TRY(field_get_number(call->body, "duration_ms", MAX_DURATION_MS, &given, ms, error));
	if (!given)
		*ms = MIN(MAX(usual, USUAL_DURATION_MS), MAX_DURATION_MS);
	if (*ms < MIN_DURATION_MS)
		return error_set(error, PT_ERR_INVALID, "'duration_ms' must be at least %d",
				 MIN_DURATION_MS);
	return PT_OK;
}

static pt_err begin_round(struct round *round, struct error *error)
{
	struct control_call *call = round->call;
	const char *self = call->control->options->self.name;
	struct drill_watch *watch = drill_watch(call->control);
	TRY(drill_check_allowed(call->control, error));
	TRY(fields_check(call->body, (const char *[]){ "target", "duration_ms", NULL }, error));
	TRY(read_duration(call, &round->fault.duration_ms, error));
	if (now_ms(round) < watch->busy_until_ms) {
		call->status = 503;
		return error_set(error, PT_ERR_BUSY, "the last fault of a drill is not over yet");
	}
	round->faults = watch->faults;
	round->fault.kind = round->drill.kind;
	if (round->drill.kind == DRILL_DATA_SERVER)
		return aim_at_server(round, error);
	text_format(round->victim, sizeof(round->victim), "%s", self);
	if (json_object_get(call->body, "target"))
		TRY(field_get_text(call->body, "target", round->victim, sizeof(round->victim),
				   error));
	if (strcmp(round->victim, self) != 0)
		return error_set(error, PT_ERR_CONFLICT, "%s does not lead; %s does", round->victim,
				 self);
	drill_put(&call->request.task, &round->drill);
	return PT_OK;
}

static pt_err grant(struct round *round, struct error *error)
{
	struct control_call *call = round->call;
	struct task *task = &call->request.task;
	struct drill_watch *watch = drill_watch(call->control);
	const struct fault *fault = &round->fault;
	const struct fleet *fleet = call->request.mds->fleet;
	if (watch->faults != round->faults ||
	    (fault->server && fleet_changes(fleet) != round->fleet_changes))
		return error_set(error, PT_ERR_CONFLICT,
				 "the cluster changed while the fault was being judged; try again");
	watch->faults++;
	watch->fault = *fault;
	watch->busy_until_ms = UINT64_MAX;
	round->drill.rounds++;
	drill_put(task, &round->drill);
	event_add(task, EVENT_DRILL, "%s, round %" PRIu64 ": %s of %s", round->drill.name,
		  round->drill.rounds, fault_name(fault), round->victim);
	/* clang-format off */
	call->reply = json_pack("{s:o, s:s, s:o, s:o, s:o, s:o}",
		"round", json_of_count(round->drill.rounds),
		"fault", fault_name(fault),
		"target", json_of_text(round->victim),
		"duration_ms", json_of_count(fault->duration_ms),
		"leader", json_of_text(call->control->options->self.name),
		"term", json_of_count(watch->term));
	/* clang-format on */
	call->decided = true;
	task_after_commit(task, arm, watch);
	return task_yield(task);
}

pt_err run_drill_round(struct control_call *call, struct error *error)
{
	struct round *round = call->work;
	if (call->decided)
		return PT_OK;
	if (!round) {
		call->work = round = mem_alloc(sizeof(*round));
		call->release_work = round_free;
		*round = (struct round){ .call = call, .consent = PT_WAIT };
		TRY(drill_find(call, &round->drill, error));
		TRY(begin_round(round, error));
		return task_yield(&call->request.task);
	}
	TRY(drill_find(call, &round->drill, error));
	if (round->fault.server) {
		TRY(get_consent(round, error));
		TRY(prove_copies(round, error));
	} else {
		TRY(prove_quorum(round, error));
	}
	return grant(round, error);
}
