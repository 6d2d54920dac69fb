/* upgrade.c: /v1/upgrade. */
#include "mds/control/call.h"
#include "mds/core/events.h"
#include "mds/core/format.h"

/* Learners count too: each member must be able to apply what follows. */
static pt_err check_members(const struct replica_status *raft, struct error *error)
{
	for (size_t i = 0; i < raft->member_count; i++) {
		const struct member_status *each = &raft->members[i];
		if (each->role == MEMBER_UNREACHABLE)
			return error_set(error, PT_ERR_CONFLICT,
					 "%s is unreachable, so its version is unknown: start it "
					 "with the new release, or remove it",
					 each->member.name);
		if (each->release.newest_format < KV_NEWEST_FORMAT)
			return error_set(error, PT_ERR_CONFLICT,
					 "%s still runs %s: upgrade it and restart it",
					 each->member.name, each->release.version);
	}
	return PT_OK;
}

pt_err get_upgrade(struct control_call *call, struct error *error UNUSED)
{
	struct core *core = call->request.task.core;
	struct replica_status raft;
	struct error obstacle = { 0 };
	replica_status(core_replica(core), &raft);
	json_t *members = json_array();
	for (size_t i = 0; i < raft.member_count; i++)
		json_array_append_new(members, member_to_json(call, &raft.members[i]));
	bool finalized = format_allows(core, KV_NEWEST_FORMAT);
	bool blocked = !finalized && check_members(&raft, &obstacle) != PT_OK;
	/* clang-format off */
	call->reply = json_pack("{s:s, s:o, s:o, s:o?, s:o}",
		"state", finalized ? "finalized" : blocked ? "under way" : "ready",
		"format", json_of_count(kv_format(core_store(core))),
		"newest_format", json_of_count(KV_NEWEST_FORMAT),
		"obstacle", blocked ? json_of_text(obstacle.message) : NULL,
		"members", members);
	/* clang-format on */
	return PT_OK;
}

pt_err finalize_upgrade(struct control_call *call, struct error *error)
{
	struct task *task = &call->request.task;
	struct replica_status raft;
	TRY(fields_check(call->body, (const char *[]){ NULL }, error));
	if (!format_allows(task->core, KV_NEWEST_FORMAT)) {
		replica_status(core_replica(task->core), &raft);
		TRY(check_members(&raft, error));
		format_finalize(task);
		event_add(task, EVENT_UPGRADE, "the upgrade to %s is final, with format %d",
			  PONTOON_VERSION, KV_NEWEST_FORMAT);
	}
	return get_upgrade(call, error);
}
