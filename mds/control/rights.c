#include "mds/control/rights.h"

#include "mds/ops/admin.h"

/* Where a request names volumes. Each must be the caller's own. */
enum reach {
	NO_VOLUME = 0,	   /* The reply tells nothing of others' volumes. */
	ALL_VOLUMES = 1,   /* Only for a token that is not kept to some. */
	IN_URL = 2,	   /* The route's first "*". */
	IN_QUERY_PATH = 4, /* Without it, the request is about all volumes. */
	IN_BODY_PATH = 8,
	IN_BODY_FROM = 16,
	IN_BODY_TO = 32, /* If it is given. */
	IN_BODY_NAME = 64,
};

/* A reader may use these to read, and an operator also to change. What is not listed is for admins
 * alone. Before you list a handler, find every way in which its request can name a volume. */
static const struct right {
	call_handler *handle;
	unsigned reach;
} rights[] = {
	{ get_status, NO_VOLUME },
	{ get_certificate, NO_VOLUME },
	{ list_members, NO_VOLUME },
	{ get_member, NO_VOLUME },
	{ get_upgrade, NO_VOLUME },
	{ list_engines, NO_VOLUME },
	{ list_servers, NO_VOLUME },
	{ get_server, NO_VOLUME },
	{ list_settings, NO_VOLUME },
	{ list_volumes, NO_VOLUME },	  /* It leaves out the others'. */
	{ list_replications, NO_VOLUME }, /* Likewise. */

	{ get_volume, IN_URL },
	{ list_snapshots, IN_URL },
	{ get_snapshot, IN_URL },
	{ list_schedules, IN_URL },
	{ list_exports, IN_URL },
	{ get_diff, IN_URL },
	{ get_replication, IN_URL },
	{ list_versions, IN_QUERY_PATH },
	{ get_objectives, IN_QUERY_PATH },
	{ check_protection, IN_QUERY_PATH },
	{ explain_file, IN_QUERY_PATH },

	{ get_diagnosis, ALL_VOLUMES },
	{ get_overview, ALL_VOLUMES },
	{ list_dependents, ALL_VOLUMES },
	{ get_scrub, ALL_VOLUMES },
	{ list_imports, ALL_VOLUMES },
	{ get_import, ALL_VOLUMES },
	{ list_import_notes, ALL_VOLUMES },
	{ list_clients, ALL_VOLUMES },
	{ get_client, ALL_VOLUMES },
	{ list_locks, ALL_VOLUMES },
	{ list_lock_waits, ALL_VOLUMES },
	{ list_ops, ALL_VOLUMES },
	{ list_jobs, ALL_VOLUMES },
	{ list_events, ALL_VOLUMES },
	{ list_audit, ALL_VOLUMES },
	{ list_backups, ALL_VOLUMES },
	{ get_fsck, ALL_VOLUMES },

	{ create_snapshot, IN_URL },
	{ set_snapshot, IN_URL },
	{ delete_snapshot, IN_URL },
	{ roll_back, IN_URL },
	{ restore_path, IN_URL | IN_BODY_TO },
	{ clone_snapshot, IN_URL | IN_BODY_NAME },
	{ clone_path, IN_BODY_FROM | IN_BODY_TO },
	{ restore_version, IN_BODY_PATH | IN_BODY_TO },
	{ add_schedule, IN_URL },
	{ remove_schedule, IN_URL },
	{ split_volume, IN_URL },
	{ delete_volume, IN_URL }, /* Only a clone. */
	{ prefetch_tree, IN_BODY_PATH },
	{ hurry_replication, IN_URL },

	{ receive_replica, IN_URL }, /* For the role replica instead, which may do nothing else. */
};

/* `text` is a volume's name, a path, or NULL. */
static pt_err check_volume(const struct token *caller, const char *text, bool is_path,
			   struct error *error)
{
	if (caller->glob_count == 0)
		return PT_OK;
	if (!text)
		return error_set(error, PT_ERR_PERMISSION,
				 "the token '%s' is kept to some volumes, and this request is not "
				 "about one of them; use another token",
				 caller->name);
	struct slice name = is_path ? path_next_component(&text) : slice_of_text(text);
	if (token_has_volume(caller, name))
		return PT_OK;
	return error_set(error, PT_ERR_PERMISSION,
			 "the token '%s' may not use the volume '%.*s', only %s%s", caller->name,
			 (int)MIN(name.len, 80), (const char *)name.data, caller->globs[0],
			 caller->glob_count > 1 ? " and its other patterns" : "");
}

static pt_err check_reach(const struct control_call *call, unsigned reach, struct error *error)
{
	const struct {
		enum reach reach;
		const json_t *field;
	} places[] = {
		{ ALL_VOLUMES, NULL },
		{ IN_QUERY_PATH, json_object_get(call->query, "path") },
		{ IN_BODY_PATH, json_object_get(call->body, "path") },
		{ IN_BODY_FROM, json_object_get(call->body, "from") },
		{ IN_BODY_TO, json_object_get(call->body, "to") },
		{ IN_BODY_NAME, json_object_get(call->body, "name") },
	};
	if (reach & IN_URL)
		TRY(check_volume(&call->caller, call->name, false, error));
	for (size_t i = 0; i < ARRAY_LEN(places); i++)
		if (reach & places[i].reach && (places[i].field || places[i].reach != IN_BODY_TO))
			TRY(check_volume(&call->caller, json_string_value(places[i].field),
					 places[i].reach != IN_BODY_NAME, error));
	return PT_OK;
}

static const struct right *right_to(call_handler *handle)
{
	for (size_t i = 0; i < ARRAY_LEN(rights); i++)
		if (rights[i].handle == handle)
			return &rights[i];
	return NULL;
}

pt_err rights_check_role(const struct control_call *call, call_handler *handle, bool is_change,
			 struct error *error)
{
	const struct token *caller = &call->caller;
	enum role needed = !right_to(handle) ? ROLE_ADMIN : is_change ? ROLE_OPERATOR : ROLE_READER;
	if (handle == receive_replica)
		needed = ROLE_REPLICA;
	if (caller->role == ROLE_ADMIN || caller->role == needed ||
	    (caller->role == ROLE_OPERATOR && needed == ROLE_READER))
		return PT_OK;
	return error_set(error, PT_ERR_PERMISSION,
			 "the token '%s' has the role %s, and this takes the role %s", caller->name,
			 role_name(caller->role), role_name(needed));
}

pt_err rights_check_volumes(const struct control_call *call, call_handler *handle,
			    struct error *error)
{
	const struct right *right = right_to(handle);
	return check_reach(call, right ? right->reach : ALL_VOLUMES, error);
}

pt_err rights_check_stored(struct control_call *call, call_handler *handle, struct error *error)
{
	struct volume volume;
	if (call->caller.role == ROLE_ADMIN || handle != delete_volume ||
	    !volume_find(&call->request.task, slice_of_text(call->name), &volume) ||
	    volume.is_clone)
		return PT_OK;
	return error_set(error, PT_ERR_PERMISSION,
			 "the token '%s' may delete only clones, which '%s' is not; that takes the "
			 "role admin",
			 call->caller.name, volume.name);
}
