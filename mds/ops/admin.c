#include "mds/ops/admin.h"

#include <ctype.h>
#include <inttypes.h>

#include "common/config.h"
#include "mds/blobs/hold.h"
#include "mds/core/format.h"
#include "mds/fs/acl.h"
#include "mds/fs/directory.h"
#include "mds/fs/namespace.h"
#include "mds/fs/objective.h"
#include "mds/fs/segment.h"
#include "mds/ops/enrol.h"
#include "mds/ops/exports.h"
#include "mds/ops/recount.h"
#include "mds/ops/replication_roles.h"
#include "mds/ops/retire.h"
#include "mds/ops/sizes.h"
#include "mds/ops/survey.h"
#include "mds/ops/timekeeper.h"

pt_err admin_check_name(const char *what, const char *name, size_t size, struct error *error)
{
	size_t len = strlen(name);
	bool valid = len > 0 && len < size && isalnum((unsigned char)name[0]);
	for (size_t i = 1; valid && i < len; i++)
		valid = isalnum((unsigned char)name[i]) || strchr("._-", name[i]);
	if (valid)
		return PT_OK;
	return error_set(
		error, PT_ERR_INVALID,
		"'%.80s' is not a valid %s name: use up to %zu letters, digits, '.', '_' and "
		"'-', starting with a letter or digit",
		name, what, size - 1);
}

pt_err admin_check_not_replica(const struct volume *volume, struct error *error)
{
	if (!volume_is_replica(volume))
		return PT_OK;
	return error_set(
		error, PT_ERR_CONFLICT,
		"volume '%s' is a replica, and so read-only: do that at its source, or in a "
		"clone, or first run 'pontoon replicate promote'",
		volume->name);
}

static pt_err check_settings(const struct task *task, const struct volume_settings *settings,
			     struct error *error)
{
	if ((settings->has_quota_bytes && settings->quota_bytes) ||
	    (settings->has_quota_files && settings->quota_files))
		TRY(format_require(task->core, FORMAT_GUARDS, "a quota", error));
	if (settings->has_segment_bytes &&
	    (settings->segment_bytes < SEGMENT_MIN_BYTES ||
	     settings->segment_bytes > SEGMENT_MAX_BYTES || settings->segment_bytes % MIB))
		return error_set(error, PT_ERR_INVALID,
				 "the segment size must be a whole number of MiB, from %s to %s",
				 format_size(SEGMENT_MIN_BYTES).text,
				 format_size(SEGMENT_MAX_BYTES).text);
	if (settings->has_copies &&
	    (settings->copies < 1 || settings->copies > BLOB_MAX_WANTED_COPIES))
		return error_set(error, PT_ERR_INVALID, "the number of copies must be from 1 to %d",
				 BLOB_MAX_WANTED_COPIES);
	if (settings->has_keep_versions && settings->keep_versions > VOLUME_MAX_KEPT_VERSIONS)
		return error_set(error, PT_ERR_INVALID,
				 "a volume keeps up to %d versions of a file",
				 VOLUME_MAX_KEPT_VERSIONS);
	if (settings->has_keep_versions_ms && settings->keep_versions_ms &&
	    (settings->keep_versions_ms < 1000 || settings->keep_versions_ms > ADMIN_MAX_PERIOD_MS))
		return error_set(error, PT_ERR_INVALID,
				 "versions are kept for 1 second to 100 years, or 0 for no limit");
	if (settings->has_mode && settings->mode > MODE_ALL)
		return error_set(error, PT_ERR_INVALID,
				 "the mode must be an octal number up to 7777");
	if (settings->has_rules && settings->rule_count > VOLUME_MAX_RULES)
		return error_set(error, PT_ERR_INVALID,
				 "a volume takes up to %d networks: join some into wider ones",
				 VOLUME_MAX_RULES);
	return PT_OK;
}

static void apply_settings(struct request *request, const struct volume_settings *settings,
			   struct volume *volume, struct inode *root)
{
	struct task *task = &request->task;
	if (settings->has_keep_versions)
		volume->keep_versions = settings->keep_versions;
	if (settings->has_keep_versions_ms) {
		volume->keep_versions_ms = settings->keep_versions_ms;
		timekeeper_wake(request->mds);
	}
	if (settings->has_segment_bytes)
		volume->segment_bytes = settings->segment_bytes;
	if (settings->has_copies)
		volume->copies = settings->copies;
	if (settings->has_quota_bytes)
		volume->quota_bytes = settings->quota_bytes;
	if (settings->has_quota_files)
		volume->quota_files = settings->quota_files;
	if (settings->has_rules) {
		volume->rule_count = settings->rule_count;
		memcpy(volume->rules, settings->rules, sizeof(volume->rules));
	}
	if (settings->has_owner) {
		root->uid = settings->uid;
		root->gid = settings->gid;
	}
	if (settings->has_mode) {
		root->mode = settings->mode;
		acl_follow_mode(task, root);
	}
	if (!root->in_replica) {
		inode_mark_changed(task, root);
		inode_put(task, root);
	}
	volume_put(task, volume);
	usage_follow_quota(task, volume);
}

pt_err admin_check_volume_name_is_free(struct task *task, const char *name, struct error *error)
{
	struct volume volume;
	TRY(admin_check_name("volume", name, VOLUME_NAME_SIZE, error));
	if (!volume_find(task, slice_of_text(name), &volume))
		return PT_OK;
	return error_set(error, PT_ERR_EXISTS, "volume '%s' already exists: choose another name",
			 name);
}

pt_err admin_volume_create(struct request *request, const char *name,
			   const struct volume_settings *settings, struct volume *volume,
			   struct error *error)
{
	struct task *task = &request->task;
	TRY(check_settings(task, settings, error));
	TRY(admin_check_volume_name_is_free(task, name, error));
	*volume = (struct volume){
		.id = counter_next(task, COUNTER_SERIAL),
		.created_ns = task->now_ns,
		.segment_bytes = SEGMENT_DEFAULT_BYTES,
	};
	text_format(volume->name, sizeof(volume->name), "%s", name);
	/* The first release cannot read "the default", so it gets what that comes to now. */
	if (!format_allows(task->core, FORMAT_GUARDS))
		volume->copies = objective_goal(&(struct objective){ .default_copies = true },
						request->mds->fleet, 0)
					 .copies;
	volume->branch = volume->id;
	branch_create(task->txn, volume->branch);
	struct inode root;
	inode_init(task, volume, INODE_DIRECTORY, &root);
	root.mode = 0755;
	root.links = 2;
	volume->root = root.id.inode;
	apply_settings(request, settings, volume, &root);
	return PT_OK;
}

static pt_err find_volume(struct task *task, struct slice name, struct volume *volume,
			  struct inode *root, struct error *error)
{
	if (!volume_find(task, name, volume))
		return error_set(error, PT_ERR_NOT_FOUND,
				 "there is no volume '%.*s': 'pontoon volume list' shows them",
				 (int)MIN(name.len, 80), (const char *)name.data);
	INVARIANT(inode_get(task, volume, volume->root, root));
	return PT_OK;
}

pt_err admin_volume_find(struct task *task, const char *name, struct volume *volume,
			 struct error *error)
{
	struct inode root;
	return find_volume(task, slice_of_text(name), volume, &root, error);
}

pt_err admin_volume_set(struct request *request, const char *name,
			const struct volume_settings *settings, struct volume *volume,
			struct error *error)
{
	struct inode root = { 0 };
	TRY(check_settings(&request->task, settings, error));
	TRY(find_volume(&request->task, slice_of_text(name), volume, &root, error));
	if (settings->has_owner || settings->has_mode)
		TRY(admin_check_not_replica(volume, error));
	if (settings->has_copies && settings->copies != volume->copies)
		survey_afresh(&request->task, false);
	if (settings->has_rules)
		exports_enforce(&request->task, volume);
	apply_settings(request, settings, volume, &root);
	return PT_OK;
}

pt_err admin_volume_rename(struct request *request, const char *name, const char *new_name,
			   struct volume *volume, struct error *error)
{
	TRY(admin_volume_find(&request->task, name, volume, error));
	TRY(admin_check_volume_name_is_free(&request->task, new_name, error));
	volume_free_name(&request->task, volume);
	text_format(volume->name, sizeof(volume->name), "%s", new_name);
	volume_put(&request->task, volume);
	return PT_OK;
}

pt_err admin_volume_split(struct request *request, const char *name, struct volume *volume,
			  struct error *error)
{
	TRY(admin_volume_find(&request->task, name, volume, error));
	volume->is_clone = false;
	volume_put(&request->task, volume);
	volume_flatten(&request->task, volume);
	return PT_OK;
}

pt_err admin_volume_delete(struct request *request, const char *name, bool with_snapshots,
			   struct error *error)
{
	struct volume volume;
	TRY(admin_volume_find(&request->task, name, &volume, error));
	if (volume.snapshot_count && !with_snapshots)
		return error_set(error, PT_ERR_IN_USE,
				 "volume '%s' has snapshots: delete them first, or with it by "
				 "--recursive",
				 volume.name);
	if (volume.held_count)
		return error_set(error, PT_ERR_IN_USE,
				 "volume '%s' has held snapshots: first run 'pontoon snapshot "
				 "release' on each",
				 volume.name);
	replication_end_with_volume(&request->task, &volume);
	volume_retire(&request->task, &volume);
	return PT_OK;
}

pt_err admin_server_remove(struct request *request, const char *name, struct error *error)
{
	struct task *task = &request->task;
	struct server server;
	TRY(admin_server_find(task, name, &server, error));
	struct server_usage usage = server_usage_get(task, server.id);
	uint64_t copies = usage.copies;
	if (copies && copies == usage.dead_copies &&
	    hold_before(task, UINT64_MAX, &(struct hold){ 0 }))
		return error_set(
			error, PT_ERR_IN_USE,
			"data server '%s' holds only data that backups may need: take a new "
			"backup, and release the older ones ('pontoon backup list')",
			name);
	if (copies)
		return error_set(
			error, PT_ERR_IN_USE,
			"data server '%s' holds %" PRIu64
			" copies of segments, and only one that holds none can be removed: run "
			"'pontoon ds drain' first or, if it is gone for good, add --lost",
			name, copies);
	server_plan_sweep(request, &server);
	server_forget(request->mds, task, &server);
	return PT_OK;
}

struct slice path_next_component(const char **path)
{
	*path += strspn(*path, "/");
	struct slice name = slice_of(*path, strcspn(*path, "/"));
	*path += name.len;
	return name;
}

pt_err admin_resolve_volume(struct task *task, const char **path, struct volume *volume,
			    struct inode *root, struct error *error)
{
	const char *whole = *path;
	struct slice name = path_next_component(path);
	if (whole[0] != '/' || name.len == 0)
		return error_set(error, PT_ERR_INVALID,
				 "'%.200s' is not a path: write /VOLUME/dir/file", whole);
	return find_volume(task, name, volume, root, error);
}

pt_err admin_resolve(struct request *request, const char *path, bool fresh, struct volume *volume,
		     struct inode *inode, struct error *error)
{
	static const struct rpc_cred root = { .uid = 0 };
	const char *rest = path;
	struct slice name;
	TRY(admin_resolve_volume(&request->task, &rest, volume, inode, error));
	while ((name = path_next_component(&rest)).len) {
		struct inode directory = *inode;
		pt_err err = namespace_lookup(&request->task, &root, &directory, name, inode);
		if (err != PT_OK)
			return error_set(error, err, "%.*s: %s", (int)MIN(rest - path, 400), path,
					 error_text(err));
	}
	return fresh && sizes_refresh(request, inode) == PT_WAIT ? PT_WAIT : PT_OK;
}

bool admin_next_blob(struct request *request, const struct inode *inode, uint64_t offset,
		     struct blob *blob)
{
	if (!segment_next(&request->task, inode, offset, blob))
		return false;
	return blob->offset >= offset || segment_next(&request->task, inode, blob->end, blob);
}
