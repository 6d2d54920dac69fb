/* status.c: what any node says of itself and of the cluster, without a leader. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "common/config.h"
#include "mds/control/call.h"
#include "mds/control/unmet.h"
#include "mds/core/format.h"
#include "mds/core/jobs.h"
#include "mds/fs/path.h"
#include "mds/fs/replication.h"

/* A lost rack would otherwise give a line for each server. */
#define MAX_REMARKS 10
#define MAX_COUNTED_JOBS 1000

struct survey {
	const struct control_call *call;
	const struct control *control;
	bool serving;
	struct replica_status raft;
	const struct member *leader; /* NULL without one that can serve. */
	size_t voters, missing;
	json_t *reasons, *warnings, *members, *servers;
	struct server_usage total;
	uint64_t to_repair, to_move; /* Segments. */
	struct unmet unmet;
};

static PRINTF_LIKE(2, 3) void remark(json_t *list, const char *format, ...)
{
	char text[512];
	va_list args;
	va_start(args, format);
	(void)vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	if (json_array_size(list) < MAX_REMARKS)
		json_array_append_new(list, json_of_text(text));
	else if (json_array_size(list) == MAX_REMARKS)
		json_array_append_new(list, json_string("and more; see `pontoon ds list`"));
}

static bool has_majority(const struct survey *survey)
{
	return 2 * (survey->voters - survey->missing) > survey->voters;
}

static void judge_members(struct survey *survey, const char *missing)
{
	const struct node_options *options = survey->control->options;
	const char *verb = survey->missing == 1 ? "is" : "are";
	if (survey->voters == 0) {
		remark(survey->reasons, "%s is new, and has not heard from the cluster yet",
		       options->self.name);
		return;
	}
	if (!survey->serving && !has_majority(survey)) {
		survey->leader = NULL;
		remark(survey->reasons,
		       "there is no majority: %s %s unreachable from %s, and %zu of the %zu "
		       "metadata servers are needed. Service resumes by itself when enough are "
		       "back",
		       missing, verb, options->self.name, survey->voters / 2 + 1, survey->voters);
		return;
	}
	if (!survey->leader) {
		remark(survey->reasons,
		       "there is no leader: the metadata servers are electing one");
	} else if (!survey->serving && survey->leader->id == options->self.id) {
		survey->leader = NULL;
		remark(survey->reasons, "%s is elected but does not serve NFS yet; see its log",
		       options->self.name);
	}
	if (survey->missing > 0)
		remark(survey->reasons,
		       "%s %s unreachable, which leaves %zu of %zu metadata servers", missing, verb,
		       survey->voters - survey->missing, survey->voters);
}

static void survey_members(struct survey *survey)
{
	char missing[REPLICA_MAX_MEMBERS * (REPLICA_NAME_SIZE + 2)] = "";
	for (size_t i = 0; i < survey->raft.member_count; i++) {
		const struct member_status *status = &survey->raft.members[i];
		const struct member *member = &status->member;
		survey->voters += status->voter;
		if (status->voter && status->role == MEMBER_UNREACHABLE)
			text_format(missing + strlen(missing), sizeof(missing) - strlen(missing),
				    "%s%s", survey->missing++ ? ", " : "", member->name);
		if (member->id == survey->raft.leader_id && status->role != MEMBER_UNREACHABLE)
			survey->leader = member;
		if (status->voter && status->behind && status->role != MEMBER_UNREACHABLE)
			remark(survey->reasons,
			       "%s has fallen behind, so it cannot stand in for another metadata "
			       "server; unless it is catching up after an absence, check its disk",
			       member->name);
		if (!status->voter)
			remark(survey->warnings, "%s does not vote until it has %scaught up",
			       member->name,
			       status->role == MEMBER_UNREACHABLE ? "been started and has " : "");
		json_array_append_new(survey->members, member_to_json(survey->call, status));
	}
	judge_members(survey, missing);
	if (survey->serving &&
	    !format_allows(node_mds(survey->control->node)->core, KV_NEWEST_FORMAT))
		remark(survey->warnings,
		       "an upgrade is not finalized; see `pontoon upgrade status`");
}

static void judge_server(struct survey *survey, const struct server *server,
			 const struct server_usage *usage)
{
	struct server_health health =
		fleet_health(node_mds(survey->control->node)->fleet, server->id);
	uint64_t live = usage->copies - usage->dead_copies;
	/* A cache is missed only for what has not been copied off it. */
	bool missed =
		live > usage->cached_copies || usage->awaiting_copies || usage->missing_copies;
	if (health.given_up)
		remark(live ? survey->reasons : survey->warnings,
		       "data server %s is lost, with %" PRIu64
		       " copies of segments; `pontoon ds remove %s --lost` lists the files that "
		       "have no other",
		       server->name, live, server->name);
	else if (!health.up)
		remark(missed ? survey->reasons : survey->warnings,
		       "data server %s is down (%.300s); it holds %" PRIu64 " copies of segments",
		       server->name, health.problem, live);
	else if (server->duty == DUTY_MAINTENANCE)
		remark(survey->warnings,
		       "data server %s is in maintenance until `pontoon ds resume`", server->name);
	else if (server->duty == DUTY_DRAINING && usage->copies && !live)
		remark(survey->warnings,
		       "data server %s is drained, but for %s that is being removed or that "
		       "backups hold",
		       server->name, format_size(usage->bytes).text);
	else if (server->duty == DUTY_DRAINING && usage->copies)
		remark(survey->warnings,
		       "data server %s is draining: %" PRIu64 " copies of segments (%s) are left",
		       server->name, usage->copies, format_size(usage->bytes).text);
	else if (server->duty == DUTY_DRAINING)
		remark(survey->warnings, "data server %s is drained, and can be removed",
		       server->name);
}

static void judge_work(struct survey *survey, struct task *task)
{
	const struct mds *mds = node_mds(survey->control->node);
	char path[PATH_MAX];
	if (survey->serving)
		unmet_take(&survey->unmet, mds, task, 0);
	if (survey->unmet.count) {
		path_of_file(task, survey->unmet.file, path);
		if (!token_has_volume(&survey->call->caller,
				      slice_of(path + 1, strcspn(path + 1, "/"))))
			text_format(path, sizeof(path), "another volume");
		remark(survey->reasons,
		       "at least %" PRIu64
		       " segments cannot meet their objective, such as those of %.200s: %s",
		       survey->unmet.count, path,
		       explain_unmet(mds->fleet, &survey->unmet.objective).text);
	}
	if (survey->total.awaiting_copies)
		remark(survey->warnings,
		       "%" PRIu64 " segments are on Tier 0 alone, and are yet to be copied off",
		       survey->total.awaiting_copies);
	survey->to_repair = jobs_count(task, JOB_MEND_BLOB, MAX_COUNTED_JOBS);
	survey->to_move = jobs_count(task, JOB_MOVE_BLOB, MAX_COUNTED_JOBS);
	survey->to_move += jobs_count(task, JOB_TIER_BLOB, MAX_COUNTED_JOBS - survey->to_move);
}

/* Tier 0 takes only its own clients' data, so it is enough only where there is nothing else. */
static void judge_room(struct survey *survey)
{
	size_t count, others = 0, shared = 0, open_shared = 0, open = 0;
	const struct placement_server *servers =
		fleet_members(node_mds(survey->control->node)->fleet, &count);
	for (size_t i = 0; i < count; i++) {
		if (servers[i].source || servers[i].cold) {
			others++;
			continue;
		}
		shared += !servers[i].local_count;
		open += placement_is_open(&servers[i]);
		open_shared += !servers[i].local_count && placement_is_open(&servers[i]);
	}
	count -= others;
	if (count == 0)
		remark(survey->warnings, "there is no data server, so files can hold no data; add "
					 "one with `pontoon ds add`");
	else if (shared ? !open_shared : !open)
		remark(survey->reasons,
		       "no %sdata server can take new data: each is full, down, draining or in "
		       "maintenance; see `pontoon ds list`",
		       shared && shared < count ? "shared " : "");
	else if (!shared)
		remark(survey->warnings,
		       "every data server is Tier 0, so data that no objective sends to one has "
		       "nowhere to go; add a shared one with `pontoon ds add`");
}

static void survey_server(struct task *task, const struct server *server, void *arg)
{
	struct survey *survey = arg;
	struct server_usage usage = server_usage_get(task, server->id);
	server_usage_add(&survey->total, &usage);
	json_array_append_new(survey->servers, server_to_json(survey->control, task, server));
	if (!survey->serving)
		return;
	judge_server(survey, server, &usage);
	unmet_take(&survey->unmet, node_mds(survey->control->node), task, server->id);
}

static void survey_servers(struct task *task, void *arg)
{
	struct survey *survey = arg;
	servers_visit(task, survey_server, survey);
	judge_work(survey, task);
	uint64_t late = replications_sum_up(task).late;
	if (late)
		remark(survey->warnings,
		       "the replication of %" PRIu64 " volumes is late or failing; see `pontoon "
		       "replicate status`",
		       late);
	if (survey->total.stale_copies > 0)
		remark(survey->reasons,
		       "%" PRIu64 " copies of segments have missed writes, so some data has fewer "
		       "copies than it should",
		       survey->total.stale_copies);
	if (survey->total.missing_copies > 0)
		remark(survey->reasons,
		       "%" PRIu64 " copies of segments have not been made, so some data has fewer "
		       "copies than it should; that takes a data server on another host",
		       survey->total.missing_copies);
	if (survey->control->options->read_only)
		remark(survey->warnings, "this is a backup that was restored with --read-only");
	else if (survey->serving)
		judge_room(survey);
	else
		remark(survey->warnings,
		       "this is the view of %s; only a leader knows the state of the data servers",
		       survey->control->options->self.name);
}

/* The result points into itself, so it stays where it is. */
static void survey_run(struct survey *survey, const struct control_call *call)
{
	const struct control *control = call->control;
	struct core *core = node_mds(control->node)->core;
	*survey = (struct survey){ .call = call,
				   .control = control,
				   .serving = node_is_serving(control->node),
				   .reasons = json_array(),
				   .warnings = json_array(),
				   .members = json_array(),
				   .servers = json_array() };
	replica_status(core_replica(core), &survey->raft);
	survey_members(survey);
	core_peek(core, survey_servers, survey);
}

static void survey_free(struct survey *survey)
{
	json_decref(survey->reasons);
	json_decref(survey->warnings);
	json_decref(survey->members);
	json_decref(survey->servers);
}

static const char *health_of(const struct survey *survey)
{
	if (!survey->leader)
		return "unavailable";
	return json_array_size(survey->reasons) > 0 ? "degraded" : "ok";
}

pt_err get_status(struct control_call *call, struct error *error UNUSED)
{
	const struct node_options *options = call->control->options;
	const struct mds *mds = node_mds(call->control->node);
	struct kv_stats store = kv_stats(core_store(mds->core));
	struct survey survey;
	survey_run(&survey, call);
	/* clang-format off */
	call->reply = json_pack(
		"{s:o, s:s, s:O, s:O, s:o?, s:o?, s:o, s:b, s:b, s:o, s:O, s:O,"
		" s:{s:o, s:o, s:o, s:o, s:o, s:o, s:o}, s:{s:o, s:o, s:o}, s:{s:o, s:o, s:o}}",
		"cluster", json_of_text(options->cluster_name),
		"health", health_of(&survey),
		"reasons", survey.reasons,
		"warnings", survey.warnings,
		"leader", survey.leader ? json_of_text(survey.leader->name) : NULL,
		"leader_api", survey.leader ? member_api_url(call, survey.leader) : NULL,
		"node", json_of_text(options->self.name),
		"serving", survey.serving,
		"majority", has_majority(&survey),
		"term", json_of_count(survey.raft.term),
		"members", survey.members,
		"data_servers", survey.servers,
		"data",
			"stale_copies", json_of_count(survey.total.stale_copies),
			"missing_copies", json_of_count(survey.total.missing_copies),
			"unverified_copies", json_of_count(survey.total.unverified_copies),
			"awaiting_copy_off", json_of_count(survey.total.awaiting_copies),
			"unmet", json_of_count(survey.unmet.count),
			"to_repair", json_of_count(survey.to_repair),
			"to_move", json_of_count(survey.to_move),
		"nfs",
			"bytes_read", json_of_count(mds->bytes_read),
			"bytes_written", json_of_count(mds->bytes_written),
			"bytes_relayed", json_of_count(mds->bytes_relayed),
		"store",
			"keys_applied", json_of_count(store.keys_applied),
			"keys_stored", json_of_count(store.keys_stored),
			"log_bytes_written", json_of_count(survey.raft.log_bytes_written));
	/* clang-format on */
	status_add_tls(call, &survey.raft);
	survey_free(&survey);
	return PT_OK;
}

pt_err get_leader(struct control_call *call, struct error *error)
{
	const struct node_options *options = call->control->options;
	if (!node_is_serving(call->control->node))
		return error_set(error, PT_ERR_NOT_LEADER, "%s is not the serving leader",
				 options->self.name);
	const struct address *nfs =
		options->own_nfs.version ? &options->own_nfs : &options->shared_nfs;
	struct address reachable = *nfs;
	if (memcmp(nfs->ip, (uint8_t[sizeof(nfs->ip)]){ 0 }, sizeof(nfs->ip)) == 0) {
		/* We listen on every address, so name one that is known to be ours. */
		reachable = options->self.api;
		reachable.port = nfs->port;
	}
	call->reply = json_pack("{s:o, s:s}", "name", json_of_text(options->self.name), "nfs",
				address_format(&reachable).text);
	return PT_OK;
}

pt_err get_health(struct control_call *call, struct error *error UNUSED)
{
	call->reply =
		json_pack("{s:o, s:s}", "name", json_of_text(call->control->options->self.name),
			  "version", PONTOON_VERSION);
	return PT_OK;
}
