#include "mds/ops/restore.h"

#include "mds/fs/directory.h"
#include "mds/fs/namespace.h"
#include "mds/fs/quota.h"
#include "mds/ops/admin.h"
#include "mds/ops/duplicate.h"
#include "mds/ops/freeze.h"
#include "mds/ops/holder.h"
#include "mds/ops/upkeep.h"

#define MAX_MISSING_PARENTS 64

struct destination {
	struct volume volume;
	struct inode directory;			     /* The deepest on the way that exists. */
	struct slice names[MAX_MISSING_PARENTS + 1]; /* From there on. */
	size_t name_count;
	uint64_t occupant; /* Of the whole path. */
};

static pt_err check_component(struct slice name, const char *path, struct error *error)
{
	if (slice_equal(name, slice_of_text(SNAPSHOT_LIST_NAME)))
		return error_set(error, PT_ERR_READ_ONLY,
				 "%.300s: snapshots are read-only; choose a path outside .snapshot",
				 path);
	pt_err err = name_check(name);
	return err == PT_OK ? err : error_set(error, err, "%.300s: %s", path, error_text(err));
}

static pt_err find_destination(struct task *task, const char *path, unsigned flags,
			       struct destination *to, struct error *error)
{
	const char *rest = path;
	TRY(admin_resolve_volume(task, &rest, &to->volume, &to->directory, error));
	TRY(admin_check_not_replica(&to->volume, error));
	to->name_count = to->occupant = 0;
	for (struct slice name; (name = path_next_component(&rest)).len;) {
		TRY(check_component(name, path, error));
		if (to->occupant) {
			struct inode above = to->directory;
			inode_load_beside(task, &above, to->occupant, &to->directory);
			to->name_count = 0;
		}
		if (to->directory.type != INODE_DIRECTORY)
			return error_set(error, PT_ERR_NOT_DIR, "%.300s: %s", path,
					 error_text(PT_ERR_NOT_DIR));
		if (to->name_count > (flags & RESTORE_PARENTS ? MAX_MISSING_PARENTS : 0))
			return error_set(error, PT_ERR_NOT_FOUND,
					 "%.300s: its directory does not exist; make that first",
					 path);
		to->occupant = to->name_count ? 0 : directory_find(task, &to->directory, name);
		to->names[to->name_count++] = name;
	}
	if (to->name_count == 0)
		return error_set(error, PT_ERR_INVALID,
				 "%.300s is a whole volume: give a path within it, or use 'pontoon "
				 "snapshot rollback'",
				 path);
	return PT_OK;
}

static bool means_directory(struct task *task, const char *path, const struct destination *to)
{
	struct inode occupant;
	return path[strlen(path) - 1] == '/' ||
	       (inode_get_beside(task, &to->directory, to->occupant, &occupant) &&
		occupant.type == INODE_DIRECTORY);
}

static pt_err attach(struct task *task, struct inode *directory, struct slice name,
		     struct inode *inode)
{
	TRY(namespace_attach(task, directory, name, inode));
	inode_put(task, inode);
	inode_mark_modified(task, directory);
	inode_put(task, directory);
	return PT_OK;
}

/* A file must not come back more exposed than it was. */
static pt_err make_parent(struct task *task, const struct inode *source, struct destination *to,
			  size_t index)
{
	struct inode model = *source, above, made;
	for (size_t up = index + 1; up < to->name_count; up++)
		if (inode_get_beside(task, source, model.parent, &above))
			model = above;
	inode_init(task, &to->volume, INODE_DIRECTORY, &made);
	made.uid = model.uid;
	made.gid = model.gid;
	made.mode = model.type == INODE_DIRECTORY ? model.mode : 0700;
	if (model.type == INODE_DIRECTORY)
		made.acl = model.acl;
	TRY(attach(task, &to->directory, to->names[index], &made));
	to->directory = made;
	return PT_OK;
}

static pt_err evict(struct task *task, struct destination *to, struct slice name)
{
	struct inode occupant, holder;
	inode_load_beside(task, &to->directory, to->occupant, &occupant);
	namespace_detach(task, &to->directory, name, &occupant);
	inode_mark_changed(task, &occupant);
	if (occupant.type == INODE_DIRECTORY && occupant.size) {
		holder_create(task, &to->volume, to->directory.id.inode, &holder);
		return attach(task, &holder, name, &occupant);
	}
	inode_put(task, &occupant);
	file_dispose(task, &occupant);
	return PT_OK;
}

static pt_err copy_to(struct request *request, const struct inode *source, struct destination *to)
{
	struct task *task = &request->task;
	struct slice name = to->names[to->name_count - 1];
	struct inode copy;
	if (!inode_is_read_only(source))
		TRY(freeze_file(request, source));
	TRY(duplication_step(&request->duplication, request->mds, task, source, &to->volume,
			     &copy));
	for (size_t i = 0; i + 1 < to->name_count; i++)
		TRY(make_parent(task, source, to, i));
	if (to->occupant)
		TRY(evict(task, to, name));
	else if (quota_is_exceeded(task, &to->volume)) /* The copy is counted already. */
		return PT_ERR_QUOTA;
	return attach(task, &to->directory, name, &copy);
}

pt_err admin_restore(struct request *request, const struct inode *source, const char *path,
		     unsigned flags, struct error *error)
{
	struct destination to;
	struct volume volume;
	struct snapshot shown;
	struct inode fixed;
	if (source->in_replica) { /* So that the next snapshot's arrival is noticed. */
		INVARIANT(volume_get(&request->task, source->home, &volume) &&
			  snapshot_get(&request->task, volume.shown, &shown) &&
			  inode_get_in_snapshot(&request->task, &shown, source->id.inode, &fixed));
		source = &fixed;
	}
	if (source->type == INODE_DIRECTORY && !is_snapshot_id(source->id.volume))
		return error_set(error, PT_ERR_IS_DIR,
				 "a directory is cloned from a snapshot: take one, and give "
				 "/VOLUME/.snapshot/NAME/dir");
	TRY(find_destination(&request->task, path, flags, &to, error));
	if ((flags & RESTORE_LIKE_FOR_LIKE) && source->type != INODE_DIRECTORY &&
	    means_directory(&request->task, path, &to))
		return error_set(error, PT_ERR_CONFLICT,
				 "%.300s names a directory: give the new file's whole path", path);
	if (to.occupant && !(flags & RESTORE_REPLACE))
		return error_set(error, PT_ERR_EXISTS, "%.300s already exists: choose another path",
				 path);
	pt_err err = copy_to(request, source, &to);
	if (err == PT_OK || err == PT_WAIT)
		return err;
	return error_set(error, err, "cannot make %.300s: %s", path,
			 err == PT_ERR_CONFLICT
				 ? "its volume or the source changed meanwhile; try again"
			 : err == PT_ERR_IO ? "no copy of the source's latest data can be fenced; "
					      "bring its data server back"
					    : error_text(err));
}
