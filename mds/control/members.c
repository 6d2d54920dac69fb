/* members.c: /v1/members, and handing over leadership.
 *
 * The members are Raft's, not rows, so a change cannot commit together with its receipt. Each
 * handler therefore works towards a state, and a retry that finds that state succeeds. */
#include <ctype.h>
#include <openssl/sha.h>
#include <strings.h>

#include "common/config.h"
#include "common/tls.h"
#include "mds/control/call.h"
#include "mds/control/drill.h"
#include "mds/control/ongoing.h"
#include "mds/core/events.h"

#define POLL_MS 5
#define MAX_BUSY_MS 5000
/* A voter further behind than this would hold up commits if it were needed for them. */
#define MAX_LAG_ENTRIES 4096
#define MAX_DATA_DIR_BYTES 160 /* It must fit on a line of mds.conf. */

static struct core *core_of(const struct control_call *call)
{
	return node_mds(call->control->node)->core;
}

static struct replica_status raft_of(const struct control_call *call)
{
	struct replica_status raft;
	replica_status(core_replica(core_of(call)), &raft);
	return raft;
}

static const struct member_status *with_id(const struct replica_status *raft, uint64_t id)
{
	for (size_t i = 0; i < raft->member_count; i++)
		if (raft->members[i].member.id == id)
			return &raft->members[i];
	return NULL;
}

static const struct member_status *named(const struct replica_status *raft, const char *name)
{
	for (size_t i = 0; i < raft->member_count; i++)
		if (strcasecmp(raft->members[i].member.name, name) == 0)
			return &raft->members[i];
	return NULL;
}

static pt_err no_member(const char *name, struct error *error)
{
	return error_set(error, PT_ERR_NOT_FOUND,
			 "there is no member '%.64s'; see `pontoon member list`", name);
}

json_t *member_to_json(const struct control_call *call, const struct member_status *status)
{
	static const char *const roles[] = { [MEMBER_LEADER] = "leader",
					     [MEMBER_FOLLOWER] = "follower",
					     [MEMBER_LEARNER] = "learner",
					     [MEMBER_UNREACHABLE] = "unreachable" };
	const struct member *member = &status->member;
	/* clang-format off */
	return json_pack("{s:o, s:o, s:s, s:b, s:o, s:s, s:o, s:o?}",
		"name", json_of_text(member->name),
		"id", json_of_count(member->id),
		"role", roles[status->role],
		"voter", status->voter,
		"applied_index", json_of_count(status->applied_index),
		"peer", address_format(&member->peer).text,
		"api", member_api_url(call, member),
		"version", status->release.version[0] ? json_of_text(status->release.version) : NULL);
	/* clang-format on */
}

pt_err list_members(struct control_call *call, struct error *error UNUSED)
{
	struct replica_status raft = raft_of(call);
	call->reply = json_array();
	for (size_t i = 0; i < raft.member_count; i++)
		json_array_append_new(call->reply, member_to_json(call, &raft.members[i]));
	return PT_OK;
}

bool member_keeps_up(const struct replica_status *raft, const struct member_status *member)
{
	return member->role != MEMBER_UNREACHABLE && !member->behind &&
	       member->applied_index + 1 >= raft->first_index &&
	       member->applied_index + MAX_LAG_ENTRIES >= raft->commit_index;
}

pt_err get_member(struct control_call *call, struct error *error)
{
	struct replica_status raft = raft_of(call);
	const struct member_status *member = named(&raft, call->name);
	if (!member)
		return no_member(call->name, error);
	size_t voters = 0, left = 0;
	json_t *lagging = json_array();
	for (const struct member_status *each = raft.members;
	     each < raft.members + raft.member_count; each++) {
		voters += each->voter;
		if (!each->voter || each == member)
			continue;
		if (member_keeps_up(&raft, each))
			left++;
		else
			json_array_append_new(lagging, json_of_text(each->member.name));
	}
	call->reply = member_to_json(call, member);
	json_object_update_new(call->reply,
			       json_pack("{s:b, s:o, s:o, s:o}", "ok_to_stop", 2 * left > voters,
					 "voters_left", json_of_count(left), "voters_needed",
					 json_of_count(voters / 2 + 1), "voters_missing", lagging));
	return PT_OK;
}

static bool fits_a_line(const char *path)
{
	for (const char *at = path; *at; at++)
		if (iscntrl((unsigned char)*at) || strchr(";#\"", *at))
			return false;
	return path[0] == '/' && strlen(path) <= MAX_DATA_DIR_BYTES;
}

/* A request of its own, so that the secrets are never stored in a receipt. */
pt_err get_member_config(struct control_call *call, struct error *error)
{
	const struct control *control = call->control;
	struct replica_status raft = raft_of(call);
	const struct member_status *member = named(&raft, call->name);
	const char *data_dir = json_string_value(json_object_get(call->query, "data_dir"));
	if (!member)
		return no_member(call->name, error);
	if (!control->describe_member)
		return error_set(error, PT_ERR_UNSUPPORTED, "this node has no mds.conf");
	if (data_dir && !fits_a_line(data_dir))
		return error_set(error, PT_ERR_INVALID,
				 "'data_dir' must be an absolute path of at most %d bytes, with no "
				 "; # or \"",
				 MAX_DATA_DIR_BYTES);
	const struct tls_context *tls = control->options->tls;
	/* A cluster without TLS has no other way to send them. */
	bool with_secrets = !tls || !call->origin.is_exposed;
	struct buf text = { 0 };
	control->describe_member(control->arg, &member->member,
				 data_dir ? data_dir : control->options->data_dir, with_secrets,
				 &text);
	call->reply = json_pack("{s:s%, s:b, s:s*, s:s*}", "config", (const char *)text.data,
				text.len, "has_secrets", with_secrets, "ca",
				tls ? tls->authority.certificate : NULL, "ca_key",
				tls && with_secrets ? tls->authority.key : NULL);
	buf_free(&text);
	return call->reply ? PT_OK : error_set(error, PT_ERR_INVALID, "the settings are not UTF-8");
}

static pt_err read_address(const json_t *body, const char *key, struct address *address,
			   struct error *error)
{
	char text[sizeof(struct address_text)];
	TRY(field_get_text(body, key, text, sizeof(text), error));
	if (address_parse(text, 0, address) && address->port != 0 &&
	    memcmp(address->ip, (uint8_t[sizeof(address->ip)]){ 0 }, sizeof(address->ip)) != 0)
		return PT_OK;
	return error_set(error, PT_ERR_INVALID,
			 "'%s' must be an address that others can reach, such as 10.0.0.4:2060",
			 key);
}

static pt_err read_member(json_t *body, struct member *member, struct error *error)
{
	TRY(fields_check(body, (const char *[]){ "name", "peer", "api", "replaces", NULL }, error));
	TRY(field_get_text(body, "name", member->name, sizeof(member->name), error));
	if (!member->name[0] ||
	    member->name[strspn(member->name, "abcdefghijklmnopqrstuvwxyz0123456789-._")])
		return error_set(error, PT_ERR_INVALID,
				 "a member's name has lower-case letters, digits, and - . _");
	TRY(read_address(body, "peer", &member->peer, error));
	TRY(read_address(body, "api", &member->api, error));
	if (address_equal(&member->peer, &member->api))
		return error_set(error, PT_ERR_INVALID,
				 "Raft and the API each need their own port");
	return PT_OK;
}

/* Random, and the same for a retry, which thereby knows its own work. It fits a JSON number. */
static uint64_t new_id(const struct control_call *call)
{
	uint8_t digest[SHA256_DIGEST_LENGTH];
	if (call->key) {
		struct buf request = { 0 };
		buf_put(&request, call->fingerprint, DIGEST_BYTES);
		buf_put(&request, call->key, strlen(call->key));
		SHA256(request.data, request.len, digest);
		buf_free(&request);
	} else {
		env_random(core_env(core_of(call)), digest, sizeof(digest));
	}
	return load_u64(digest) >> 12 | (uint64_t)1 << 52;
}

static bool has_address(const struct member *member, const struct address *address)
{
	return address_equal(&member->peer, address) || address_equal(&member->api, address);
}

static pt_err check_distinct(const struct replica_status *raft, const struct member *new,
			     uint64_t leaving, struct error *error)
{
	for (size_t i = 0; i < raft->member_count; i++) {
		const struct member *other = &raft->members[i].member;
		if (other->id == leaving)
			continue;
		if (strcmp(other->name, new->name) == 0)
			return error_set(
				error, PT_ERR_EXISTS,
				"%s is a member already. If its disk or its mds.conf is gone, use "
				"`pontoon member replace`",
				new->name);
		if (has_address(other, &new->peer) || has_address(other, &new->api))
			return error_set(error, PT_ERR_EXISTS,
					 "the member %s has that address already", other->name);
	}
	return PT_OK;
}

/* Has the handler run again, to see what became of a change that it has asked for. */
static pt_err look_again(struct control_call *call, pt_err err)
{
	if (err == PT_OK || (err == PT_ERR_BUSY && ++call->busy_polls < MAX_BUSY_MS / POLL_MS))
		return task_sleep(&call->request.task, POLL_MS);
	if (err == PT_ERR_BUSY)
		call->status = 503;
	return err;
}

/* The members are as wanted, but perhaps only in our own log. */
static pt_err await_commit(struct control_call *call, const struct replica_status *raft)
{
	if (!call->cursor)
		call->cursor = raft->last_index;
	return raft->commit_index >= call->cursor ? PT_OK
						  : task_sleep(&call->request.task, POLL_MS);
}

/* With `replaces`, that member goes first: a dead voter only raises the quorum. */
pt_err add_member(struct control_call *call, struct error *error)
{
	struct replica *replica = core_replica(core_of(call));
	struct replica_status raft = raft_of(call);
	struct member member = { 0 };
	uint64_t leaving = 0;
	bool replaces;
	TRY(read_member(call->body, &member, error));
	TRY(field_get_number(call->body, "replaces", INT64_MAX, &replaces, &leaving, error));
	if (!call->member_id)
		call->member_id = new_id(call);
	member.id = call->member_id;

	const struct member_status *added = with_id(&raft, member.id);
	if (added) {
		TRY(await_commit(call, &raft));
		event_add(&call->request.task, EVENT_MEMBER_ADDED, "%s was added at %s%s",
			  member.name, address_format(&member.peer).text,
			  replaces ? ", in place of another" : "");
		call->reply = member_to_json(call, added);
		return PT_OK;
	}
	TRY(check_distinct(&raft, &member, leaving, error));
	if (with_id(&raft, leaving))
		return look_again(call, replica_remove_member(replica, leaving, NULL, NULL, error));
	return look_again(call, replica_add_member(replica, &member, NULL, NULL, error));
}

pt_err remove_member(struct control_call *call, struct error *error)
{
	struct replica_status raft = raft_of(call);
	const struct member_status *member = named(&raft, call->name);
	const char *id = json_string_value(json_object_get(call->query, "id"));
	if (id && (!parse_number(id, &call->member_id) || !call->member_id))
		return error_set(error, PT_ERR_INVALID, "'id' must be a member's id");
	if (!call->member_id && !member)
		return no_member(call->name, error);
	if (!call->member_id)
		call->member_id = member->member.id;

	const struct member_status *leaving = with_id(&raft, call->member_id);
	if (leaving && leaving != member)
		return error_set(error, PT_ERR_CONFLICT, "that id belongs to %s",
				 leaving->member.name);
	if (leaving)
		return look_again(call, replica_remove_member(core_replica(core_of(call)),
							      call->member_id, NULL, NULL, error));
	TRY(await_commit(call, &raft));
	event_add(&call->request.task, EVENT_MEMBER_REMOVED, "%.64s was removed", call->name);
	call->reply = json_pack("{s:o}", "name", json_of_text(call->name));
	return PT_OK;
}

static void name_the_leader(struct control_call *call)
{
	struct replica_status raft = raft_of(call);
	const struct member_status *leader = with_id(&raft, raft.leader_id);
	call->reply =
		json_pack("{s:o?}", "leader", leader ? json_of_text(leader->member.name) : NULL);
}

static void handed_over(void *arg, uint64_t index UNUSED, const struct error *error)
{
	struct control_call *call = arg;
	call->control->handing_over = NULL;
	if (error)
		error_set(&call->error, error->code, "the hand-over failed: %s", error->message);
	else
		name_the_leader(call);
	call_conclude(call);
}

pt_err transfer_leader(struct control_call *call, struct error *error)
{
	const struct member *self = &call->control->options->self;
	struct replica_status raft = raft_of(call);
	char name[REPLICA_NAME_SIZE];
	TRY(fields_check(call->body, (const char *[]){ "to", "from", NULL }, error));
	if (json_object_size(call->body) != 1)
		return error_set(error, PT_ERR_INVALID,
				 "give either 'to', the next leader, or 'from', the member that "
				 "should not lead");
	bool to = json_object_get(call->body, "to") != NULL;
	TRY(field_get_text(call->body, to ? "to" : "from", name, sizeof(name), error));
	const struct member_status *member = named(&raft, name);
	if (!member)
		return no_member(name, error);
	if (to == (member->member.id == self->id)) {
		name_the_leader(call);
		return PT_OK;
	}
	pt_err err = replica_transfer(core_replica(core_of(call)), to ? member->member.id : 0,
				      handed_over, call, error);
	if (err == PT_ERR_BUSY)
		call->status = 503;
	TRY(err);
	call->control->handing_over = call;
	return PT_WAIT;
}

void control_close(struct control *control)
{
	ongoing_forget_all(control);
	drill_watch_free(control);
	fsck_free(control->fsck);
	control->fsck = NULL;
	struct control_call *call = control->handing_over;
	if (!call)
		return;
	control->handing_over = NULL;
	error_set(&call->error, PT_ERR_NOT_LEADER, "%s is stopping; repeat the request",
		  control->options->self.name);
	call_conclude(call);
}
