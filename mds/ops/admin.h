/* admin.h: what administrators do, as steps of a request (mds.h). Each checks its input, and on an
 * error has changed nothing. Lists come from volume_next, server_next, server_usage_get and
 * fleet_health; idempotency from receipts.h. */
#pragma once

#include "mds/fs/inode.h"
#include "mds/ops/mds.h"

#define ADMIN_MAX_PERIOD_MS ((uint64_t)36500 * 86400 * 1000)

/* For the name of a `what`, to be kept in `size` bytes. */
pt_err admin_check_name(const char *what, const char *name, size_t size, struct error *error);
pt_err admin_check_volume_name_is_free(struct task *task, const char *name, struct error *error);
pt_err admin_volume_find(struct task *task, const char *name, struct volume *volume,
			 struct error *error);
/* For whatever would change the volume's files, or cut its branch. */
pt_err admin_check_not_replica(const struct volume *volume, struct error *error);

/* Only what is marked is set. */
struct volume_settings {
	bool has_segment_bytes, has_copies, has_owner, has_mode, has_rules;
	uint64_t segment_bytes;
	uint64_t copies;
	bool has_keep_versions, has_keep_versions_ms;
	uint64_t keep_versions, keep_versions_ms;
	bool has_quota_bytes, has_quota_files;
	uint64_t quota_bytes, quota_files;
	uint32_t uid, gid, mode; /* Of the root directory; at first root's, with 0755. */
	size_t rule_count;
	struct export_rule rules[VOLUME_MAX_RULES]; /* They replace the volume's. */
};

pt_err admin_volume_create(struct request *request, const char *name,
			   const struct volume_settings *settings, struct volume *volume,
			   struct error *error);
pt_err admin_volume_set(struct request *request, const char *name,
			const struct volume_settings *settings, struct volume *volume,
			struct error *error);

pt_err admin_volume_rename(struct request *request, const char *name, const char *new_name,
			   struct volume *volume, struct error *error);
/* Starts a job. The volume is split once branch_depth is 0. */
pt_err admin_volume_split(struct request *request, const char *name, struct volume *volume,
			  struct error *error);
/* Clones of it live on. */
pt_err admin_volume_delete(struct request *request, const char *name, bool with_snapshots,
			   struct error *error);

/* Refuses a server that holds a copy of any segment. It need not be up. admin_server_sweep
 * (enrol.h) may follow. */
pt_err admin_server_remove(struct request *request, const char *name, struct error *error);

/* Takes the next component off the front of a path. It is empty at the end. */
struct slice path_next_component(const char **path);
/* Finds the volume and its root, and moves `*path` past them. */
pt_err admin_resolve_volume(struct task *task, const char **path, struct volume *volume,
			    struct inode *root, struct error *error);
/* Finds "/VOLUME/dir/file", also through ".snapshot", following no symbolic link. With `fresh`, a
 * file's size is asked of the data servers if it is being written, which may return PT_WAIT; if
 * they do not answer, the size is the last known. */
pt_err admin_resolve(struct request *request, const char *path, bool fresh, struct volume *volume,
		     struct inode *inode, struct error *error);
/* Finds the file's first blob that starts at or after `offset`. Keep a step to a few thousand. */
bool admin_next_blob(struct request *request, const struct inode *inode, uint64_t offset,
		     struct blob *blob);
