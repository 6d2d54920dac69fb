/* backups.c: /v1/backups, and /v1/leftovers. */
#include <openssl/evp.h>

#include "common/config.h"
#include "mds/control/download.h"
#include "mds/control/listing.h"
#include "mds/control/ongoing.h"
#include "mds/ops/admin.h"
#include "mds/ops/backup.h"
#include "mds/ops/leftovers.h"

#define DEFAULT_HOLD_MS ((uint64_t)7 * 86400 * 1000)

_Static_assert(ARCHIVE_MAX_MEMBERS >= REPLICA_MAX_MEMBERS, "every member is named");

struct cutting {
	struct backup_cut cut;
	const struct control *control;
};

static json_t *hold_to_json(const struct hold *hold)
{
	/* clang-format off */
	return json_pack("{s:o, s:o, s:o, s:o}",
		"name", json_of_text(hold->name),
		"file", json_of_text(hold->file),
		"created_ms", json_of_count(hold->created_ms),
		"held_until_ms", json_of_count(hold->until_ms));
	/* clang-format on */
}

pt_err list_backups(struct control_call *call, struct error *error)
{
	uint64_t before;
	struct hold hold;
	TRY(page_begin(call, &before, 1, error));
	for (before = before ? before : UINT64_MAX; hold_before(&call->request.task, before, &hold);
	     before = hold.id) {
		if (page_is_full(call)) {
			page_set_next(call, &before, 1);
			break;
		}
		if (hold.bound)
			page_add(call, hold_to_json(&hold));
	}
	return PT_OK;
}

static bool is_downloading(const struct backup_cut *cut, const char *name)
{
	return download_find(CONTAINER_OF(cut, const struct cutting, cut)->control, name) != NULL;
}

static void release_cutting(void *work)
{
	kv_dump_end(((struct cutting *)work)->cut.dump);
	free(work);
}

static pt_err read_request(struct control_call *call, struct error *error)
{
	struct cutting *cutting = call->work = mem_zalloc(sizeof(*cutting));
	struct backup_cut *cut = &cutting->cut;
	bool has_hold;
	call->release_work = release_cutting;
	cutting->control = call->control;
	cut->name_is_taken = is_downloading;
	TRY(fields_check(call->body, (const char *[]){ "hold_ms", "file", NULL }, error));
	TRY(field_get_number(call->body, "hold_ms", ADMIN_MAX_PERIOD_MS, &has_hold, &cut->hold_ms,
			     error));
	if (!has_hold)
		cut->hold_ms = DEFAULT_HOLD_MS;
	if (json_object_get(call->body, "file"))
		TRY(field_get_text(call->body, "file", cut->hold.file, sizeof(cut->hold.file),
				   error));
	return download_check_room(call->control, error);
}

static void describe(const struct control_call *call, const struct hold *hold,
		     struct archive_head *head)
{
	const struct core *core = call->request.task.core;
	struct replica_status raft;
	replica_status(core_replica(core), &raft);
	*head = (struct archive_head){ .version = PONTOON_VERSION,
				       .store_format = kv_format(core_store(core)),
				       .index = raft.applied_index,
				       .created_ms = hold->created_ms,
				       .held_until_ms = hold->until_ms,
				       .member_count = raft.member_count };
	text_format(head->name, sizeof(head->name), "%s", hold->name);
	text_format(head->cluster, sizeof(head->cluster), "%s",
		    call->control->options->cluster_name);
	for (size_t i = 0; i < raft.member_count; i++) {
		const struct member *member = &raft.members[i].member;
		text_format(head->members[i].name, ARCHIVE_NAME_SIZE, "%s", member->name);
		head->members[i].peer = member->peer;
	}
}

pt_err create_backup(struct control_call *call, struct error *error)
{
	struct archive_head head;
	if (!call->work)
		TRY(read_request(call, error));
	struct backup_cut *cut = &((struct cutting *)call->work)->cut;
	TRY(admin_backup_cut(&call->request, cut, error));
	describe(call, &cut->hold, &head);
	download_start(call->control, &head, cut->dump);
	cut->dump = NULL;
	call->reply = hold_to_json(&cut->hold);
	return PT_OK;
}

static json_t *json_of_base64(struct slice bytes)
{
	unsigned char *text = mem_alloc(bytes.len / 3 * 4 + 5);
	size_t len = (size_t)EVP_EncodeBlock(text, bytes.data, (int)bytes.len);
	json_t *string = json_stringn_nocheck((const char *)text, len);
	free(text);
	return string;
}

pt_err get_backup_part(struct control_call *call, struct error *error)
{
	struct download *download = download_find(call->control, call->name);
	struct slice bytes;
	uint64_t number;
	bool is_last;
	if (!parse_number(call->inner_name, &number))
		return error_set(error, PT_ERR_INVALID, "a part is named by its number, from 0");
	if (!download)
		return error_set(
			error, PT_ERR_NOT_FOUND,
			"backup '%.80s' can no longer be fetched, as the leader has changed "
			"or nobody asked for a minute: take another",
			call->name);
	TRY(download_part(download, &call->request.task, number, &bytes, &is_last, error));
	call->reply = json_pack("{s:o, s:b}", "data", json_of_base64(bytes), "last", is_last);
	return PT_OK;
}

pt_err release_backup(struct control_call *call, struct error *error)
{
	struct download *download = download_find(call->control, call->name);
	pt_err err = admin_backup_release(&call->request.task, call->name, error);
	if (!download)
		TRY(err);
	else
		download_cancel(download);
	call->reply = json_pack("{s:o}", "name", json_of_text(call->name));
	return PT_OK;
}

pt_err purge_leftovers(struct control_call *call, struct error *error)
{
	struct leftovers_total total;
	bool dry_run;
	TRY(fields_check(call->body, (const char *[]){ "dry_run", NULL }, error));
	TRY(field_get_bool(call->body, "dry_run", &dry_run, error));
	if (!call->work) {
		call->work = leftovers_new(!dry_run);
		call->release_work = leftovers_free;
	}
	if (call->ongoing)
		ongoing_advance(call->ongoing);
	TRY(leftovers_step(call->work, &call->request, &total, error));
	call->reply = json_pack("{s:o, s:o, s:b}", "files", json_of_count(total.files), "bytes",
				json_of_count(total.bytes), "removed", !dry_run);
	return PT_OK;
}

/* A rehearsal runs no job, so it takes only a check, and what decides who may look. */
pt_err rehearsal_admit(const struct control *control, call_handler *change, struct error *error)
{
	static call_handler *const allowed[] = { start_fsck, set_volume, add_export, remove_export,
						 revoke_token };
	bool admitted = !control->options->read_only;
	for (size_t i = 0; i < ARRAY_LEN(allowed); i++)
		admitted |= change == allowed[i];
	if (admitted)
		return PT_OK;
	return error_set(error, PT_ERR_READ_ONLY,
			 "this is a backup that was restored with --read-only, so it takes no such "
			 "change");
}
