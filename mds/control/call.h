/* call.h: a request on its way through a handler. Private to the control API. */
#pragma once

#include <jansson.h>

#include "mds/control/control.h"
#include "mds/control/tokens.h"
#include "mds/fs/objective.h"

#define DIGEST_BYTES 32

struct call_route;

struct control_call {
	struct request request; /* Started only for routes that the leader runs. */
	struct control *control;
	const struct call_route *route;
	struct control_origin origin;
	struct token caller; /* Without a role on a public route. */
	struct {
		char *text;	      /* NULL if it is not for the audit log. */
		uint64_t id, time_ms; /* Of its entry, once it has one. */
	} audit;
	char *name, *inner_name; /* What the route's two "*" matched, unescaped; or NULL. */
	json_t *query;		 /* An object of unescaped strings, which may not be UTF-8. */
	json_t *body;		 /* An object, for routes that change something. */
	struct buf payload;	 /* In its place, for a stream. */
	char *key;		 /* For idempotency; or NULL. */
	uint8_t fingerprint[DIGEST_BYTES];
	uint64_t cursor;		/* For a handler that takes several steps. */
	unsigned cursor_kind;		/* Likewise, for a client's states. */
	uint64_t member_id, busy_polls; /* Likewise, for a change of members. */
	void *work;			/* Likewise, for anything else. */
	void (*release_work)(void *work);
	struct ongoing *ongoing;
	uint64_t progress; /* Of the request that this one repeats, if that is under way. */

	/* A handler sets `reply`, or `text` for what is not JSON, or fails with `error`. */
	json_t *reply;
	bool decided; /* The change is made and `reply` is set, though the handler may yet wait. */
	struct buf text;
	const char *content_type; /* Of `text`, unless that is Prometheus's. */
	struct error error;
	unsigned status; /* 0 for the usual one of the route, or of the error. */

	control_respond *respond;
	void *arg;
};

/* On the leader it is a step (core.h): it may return PT_WAIT, and an error undoes its writes. */
typedef pt_err call_handler(struct control_call *call, struct error *error);

call_handler get_health, get_leader, get_metrics, get_status;
call_handler get_diagnosis, get_overview, get_page_file;
call_handler list_volumes, get_volume, create_volume, set_volume;
call_handler rename_volume, split_volume, delete_volume;
call_handler list_snapshots, get_snapshot, create_snapshot, set_snapshot, delete_snapshot;
call_handler roll_back, restore_path, clone_snapshot, clone_path;
call_handler get_diff, list_versions, restore_version, purge_kept_versions;
call_handler list_schedules, add_schedule, remove_schedule;
call_handler list_replications, get_replication, add_replication, remove_replication;
call_handler pause_replication, resume_replication, hurry_replication;
call_handler promote_replica, reverse_replication, receive_replica;
call_handler list_exports, add_export, remove_export;
call_handler list_servers, add_server, set_server, accept_empty_server, remove_server;
call_handler list_engines;
call_handler get_server, explain_file;
call_handler get_objectives, set_objective, unset_objective;
call_handler list_dependents, check_protection, prefetch_tree, get_scrub, start_scrub;
call_handler list_imports, start_import, get_import, cancel_import, list_import_notes;
call_handler list_settings, set_settings;
call_handler list_members, get_member, get_member_config, add_member, remove_member;
call_handler transfer_leader;
call_handler list_tokens, create_token, revoke_token, list_audit;
call_handler get_certificate, renew_certificates;
call_handler list_clients, get_client, evict_client, list_locks, list_lock_waits;
call_handler list_ops, list_jobs, list_events;
call_handler list_backups, create_backup, get_backup_part, release_backup, purge_leftovers;
call_handler get_upgrade, finalize_upgrade;
call_handler start_fsck, get_fsck;
call_handler begin_drill, get_drill, run_drill_round, end_drill;

/* Refuses the change if this node serves a backup read-only. */
pt_err rehearsal_admit(const struct control *control, call_handler *change, struct error *error);

/* Responds to a call whose handler, under ROUTE_NO_TASK, returned PT_WAIT. */
void call_conclude(struct control_call *call);

/* Adds the token itself to the reply of create_token, once its receipt is made. */
void token_disclose(struct control_call *call);
/* Adds "tls", and the warnings that go with it, to the reply of get_status. */
void status_add_tls(const struct control_call *call, const struct replica_status *raft);

/* admin_restore, to the body's "to" or else to `own_path`, and by its "replace". It replies. */
pt_err restore_as_asked(struct control_call *call, const struct inode *source, const char *own_path,
			struct error *error);

/* admin_resolve_tree, for the object's "path". */
pt_err resolve_tree_in(struct control_call *call, const json_t *object, struct volume *volume,
		       struct inode *inode, struct error *error);

struct reason_text {
	char text[512];
};

/* Why the present servers cannot meet it. */
struct reason_text explain_unmet(const struct fleet *fleet, const struct objective *objective);
/* Reads "KEY=VALUE". */
bool label_parse(const char *text, struct label *label);
/* False if it looks like two labels, or has stray spaces or control characters. */
bool label_is_plain(const struct label *label);

struct volume_settings;
pt_err volume_settings_read(const json_t *body, struct volume_settings *settings,
			    struct error *error);
json_t *volume_to_json(struct control_call *call, const struct volume *volume);
json_t *exports_to_json(const struct volume *volume);
json_t *schedules_to_json(struct task *task, const struct volume *volume);
/* What is in force for the inode. */
json_t *objective_to_json(struct task *task, const struct volume *volume,
			  const struct inode *inode);
json_t *member_to_json(const struct control_call *call, const struct member_status *status);
/* Whether it answers, and is near enough to the leader to be needed for commits. */
bool member_keeps_up(const struct replica_status *raft, const struct member_status *member);
json_t *member_api_url(const struct control_call *call, const struct member *member);

/* A data server, as the API shows it. Only a serving node knows its state. */
json_t *server_to_json(const struct control *control, struct task *task,
		       const struct server *server);

/* Reading requests and writing replies (fields.c). */

/* Undoes percent-encoding. NULL if it is malformed or holds a NUL. Release with free. */
char *unescape(const char *text, size_t len, bool plus_is_space);
/* NULL if malformed. */
json_t *query_parse(const char *query);

/* How deeply the text nests, if it is JSON. */
size_t json_text_depth(struct slice text);
/* Refuses any field that is not in `known`, which ends with NULL. */
pt_err fields_check(json_t *object, const char *const *known, struct error *error);
/* The field must be there, and fit. */
pt_err field_get_text(const json_t *object, const char *key, char *out, size_t size,
		      struct error *error);
/* The field may be absent. */
pt_err field_get_number(const json_t *object, const char *key, uint64_t max, bool *present,
			uint64_t *number, struct error *error);
/* False if absent. */
pt_err field_get_bool(const json_t *object, const char *key, bool *value, struct error *error);
/* The same for a query, where it is "true" or "false". */
pt_err query_get_bool(const json_t *query, const char *key, bool *value, struct error *error);

/* A JSON string of any bytes: if they are not UTF-8, those outside ASCII become "?". */
json_t *json_of_text(const char *text);
json_t *json_of_count(uint64_t count);
/* In milliseconds since 1970. */
json_t *json_of_time(int64_t ns);
