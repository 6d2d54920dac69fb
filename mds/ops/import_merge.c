#include "mds/ops/import_merge.h"

#include <xxhash.h>

#include "mds/core/row.h"
#include "mds/fs/directory.h"
#include "mds/fs/namespace.h"
#include "mds/fs/quota.h"
#include "mds/ops/upkeep.h"
#include "mds/state/state.h"

/* A file appears whole, in one commit. So a very large one gets larger segments. */
#define MAX_SEGMENTS 2048
/* Ends a source whose directories form a loop. */
#define MAX_DEPTH 1024

#define LINK_KEY(merge, entry)                                                                     \
	KEY(TABLE_IMPORT_LINK, (merge)->import->id, (entry)->fsid, (entry)->fileid)

_Static_assert(FILE_MAX_BYTES / MAX_SEGMENTS * 2 <= SEGMENT_MAX_BYTES, "any file can be imported");
_Static_assert((int)SOURCE_FILE == INODE_FILE && (int)SOURCE_DIRECTORY == INODE_DIRECTORY &&
		       (int)SOURCE_SYMLINK == INODE_SYMLINK && (int)SOURCE_LAST_TYPE == INODE_FIFO,
	       "both have NFS's numbers");

bool merge_begin(struct merge *merge, struct task *task, struct import *import)
{
	*merge = (struct merge){ .task = task,
				 .import = import,
				 .seed = XXH3_64bits(import->url, strlen(import->url)) };
	return volume_get(task, import->top.volume, &merge->volume);
}

/* These digests are stored. None is 0. */
static uint64_t digest(const struct merge *merge, struct slice numbers, struct slice text)
{
	uint64_t seed = XXH3_64bits_withSeed(numbers.data, numbers.len, merge->seed);
	return XXH3_64bits_withSeed(text.data, text.len, seed) | 1;
}

static uint64_t top_seal(const struct merge *merge)
{
	return digest(merge, KEY(0), slice_of("", 0));
}

/* A directory is the source's while it stays in its place, and a file while it keeps its bytes. */
static uint64_t seal_of(const struct merge *merge, const struct inode *inode)
{
	if (inode->type == INODE_DIRECTORY)
		return digest(merge, KEY(0, inode->parent), inode->name);
	uint64_t revision = inode->type == INODE_FILE ? inode->revision : 0;
	return digest(merge, KEY(0, revision, inode->size), slice_of("", 0));
}

static uint64_t version_of(const struct merge *merge, const struct source_entry *entry)
{
	if (entry->type == SOURCE_DIRECTORY)
		return digest(merge, KEY(0, entry->mode, entry->owner.uid, entry->owner.gid),
			      slice_of("", 0));
	return digest(merge,
		      KEY(0, entry->type, entry->fileid, entry->size, (uint64_t)entry->mtime_ns,
			  entry->device_major, entry->device_minor),
		      entry->target);
}

static bool is_sealed(const struct merge *merge, const struct inode *inode)
{
	return inode->imported.seal == seal_of(merge, inode);
}

/* Any change made here moves the ctime. A writer's shows only later. */
static bool is_untouched(const struct merge *merge, const struct inode *inode)
{
	struct blob blob;
	return is_sealed(merge, inode) && inode->ctime_ns == inode->imported.ctime_ns &&
	       (inode->type != INODE_FILE || (!file_use_get(merge->task, inode->id).writers &&
					      !blob_find_changing(merge->task, inode->id, &blob)));
}

/* Clients see a change, and the times stay the source's. */
static void store(struct merge *merge, struct inode *inode)
{
	inode->change = counter_next(merge->task, COUNTER_SERIAL);
	inode_put(merge->task, inode);
}

static void note(struct merge *merge, enum import_count kind, const struct inode *directory,
		 struct slice name, const char *reason)
{
	import_note(merge->task, merge->import, kind, directory, name, reason);
}

static bool has_permissions_of(const struct inode *inode, const struct source_entry *entry)
{
	return inode->mode == entry->mode && inode->uid == entry->owner.uid &&
	       inode->gid == entry->owner.gid;
}

static void take_attributes(const struct merge *merge, struct inode *inode,
			    const struct source_entry *entry)
{
	inode->mode = entry->mode;
	inode->uid = entry->owner.uid;
	inode->gid = entry->owner.gid;
	inode->atime_ns = entry->atime_ns;
	inode->mtime_ns = entry->mtime_ns;
	inode->imported.ctime_ns = inode->ctime_ns = entry->ctime_ns;
	inode->imported.version = version_of(merge, entry);
}

/* Returns whether its owner or its mode has changed. */
static bool follow_attributes(struct merge *merge, struct inode *inode,
			      const struct source_entry *entry)
{
	bool changed = !has_permissions_of(inode, entry);
	if (changed || inode->mtime_ns != entry->mtime_ns) {
		take_attributes(merge, inode, entry);
		store(merge, inode);
	}
	return changed;
}

static void queue_directory(struct merge *merge, const struct inode *directory,
			    const struct source_entry *entry, uint64_t depth)
{
	struct import_directory queued = { .inode = directory->id.inode,
					   .depth = depth,
					   .handle.len = (uint32_t)entry->handle.len,
					   .owner = entry->owner };
	memcpy(queued.handle.bytes, entry->handle.data, entry->handle.len);
	import_queue_add(merge->task, merge->import, &queued);
}

static void update_directory(struct merge *merge, struct inode *directory,
			     const struct source_entry *entry)
{
	if (directory->ctime_ns == directory->imported.ctime_ns) {
		if (follow_attributes(merge, directory, entry))
			note(merge, IMPORT_CHANGED, directory, (struct slice){ 0 },
			     "its owner or mode");
	} else if (directory->imported.version != version_of(merge, entry) &&
		   !has_permissions_of(directory, entry)) {
		note(merge, IMPORT_PROBLEMS, directory, (struct slice){ 0 },
		     "it has another owner or mode at the source, and has been changed here: set "
		     "them by hand");
	}
}

bool merge_had_top(const struct merge *merge, const struct inode *directory)
{
	return directory->imported.seal == top_seal(merge);
}

void merge_top(struct merge *merge, struct inode *directory, const struct source_entry *entry)
{
	if (merge_had_top(merge, directory)) {
		update_directory(merge, directory, entry);
	} else {
		take_attributes(merge, directory, entry);
		directory->acl.len = 0;
		directory->imported.seal = top_seal(merge);
		store(merge, directory);
	}
	merge->import->counts[IMPORT_DIRECTORIES]++;
	queue_directory(merge, directory, entry, 0);
}

static void add_segments(struct merge *merge, struct inode *file, const struct source_entry *entry)
{
	struct task *task = merge->task;
	file->size = entry->size;
	while (file->size > MAX_SEGMENTS * file->segment_bytes)
		file->segment_bytes *= 2;
	for (uint64_t offset = 0; offset < file->size; offset += file->segment_bytes) {
		struct blob blob = { .file = file->id,
				     .offset = offset,
				     .end = offset + file->segment_bytes,
				     .length = MIN(file->size, offset + file->segment_bytes),
				     .used_ms = task_wall_ms(task),
				     .wanted_copies = 1,
				     .copy_count = 1 };
		blob.id = blob.origin = counter_next(task, COUNTER_SERIAL);
		blob.copies[0] = (struct copy){ .server = merge->import->server,
						.locator = source_locator(entry, blob.length),
						.foreign = true };
		segment_add(task, file, &blob);
		merge->segments++;
	}
}

static pt_err create(struct merge *merge, struct inode *directory, const struct source_entry *entry,
		     struct inode *inode)
{
	inode_init(merge->task, &merge->volume, entry->type, inode);
	TRY(namespace_attach(merge->task, directory, entry->name, inode));
	take_attributes(merge, inode, entry);
	inode->target = entry->target;
	inode->device_major = entry->device_major;
	inode->device_minor = entry->device_minor;
	if (inode->type == INODE_FILE)
		add_segments(merge, inode, entry);
	inode->imported.seal = seal_of(merge, inode);
	inode_put(merge->task, inode);
	return PT_OK;
}

static void unlink_name(struct merge *merge, struct inode *directory, struct slice name,
			struct inode *inode)
{
	namespace_detach(merge->task, directory, name, inode);
	store(merge, directory);
	store(merge, inode);
	file_dispose(merge->task, inode);
}

static bool has_other_names(const struct source_entry *entry)
{
	return entry->type != SOURCE_DIRECTORY && entry->links > 1;
}

/* Finds what this import has made of another name of the same file. */
static bool find_linked(struct merge *merge, const struct source_entry *entry, struct inode *inode)
{
	uint64_t number =
		has_other_names(entry) ? row_get_number(merge->task, LINK_KEY(merge, entry)) : 0;
	return number && inode_get(merge->task, &merge->volume, number, inode) && inode->links &&
	       is_untouched(merge, inode) && inode->imported.version == version_of(merge, entry);
}

static void note_linked(struct merge *merge, const struct source_entry *entry,
			const struct inode *inode)
{
	if (has_other_names(entry))
		row_put_number(merge->task, LINK_KEY(merge, entry), inode->id.inode);
}

/* Gives the name to the source's file or directory. `old` has it now, unless that is NULL. */
static pt_err put_name(struct merge *merge, struct inode *directory,
		       const struct source_entry *entry, struct inode *old, struct inode *inode)
{
	bool is_link = find_linked(merge, entry, inode);
	struct usage freed = old && old->links == 1 ? inode_usage(old) : (struct usage){ 0 };
	uint64_t bytes = entry->type == SOURCE_FILE ? entry->size : 0;
	if (is_link && inode->links >= INODE_MAX_LINKS)
		return PT_ERR_TOO_MANY_LINKS;
	if (!is_link)
		TRY(quota_check(
			merge->task, directory,
			(struct usage){ bytes - MIN(bytes, freed.bytes), 1 - freed.files }));
	if (old)
		unlink_name(merge, directory, entry->name, old);
	if (is_link) {
		TRY(namespace_attach(merge->task, directory, entry->name, inode));
		store(merge, inode);
	} else {
		TRY(create(merge, directory, entry, inode));
		note_linked(merge, entry, inode);
	}
	store(merge, directory);
	return PT_OK;
}

/* An export that was set up anew has other handles, and a file may be read under other ids. */
static bool is_still_reached(struct merge *merge, const struct inode *file,
			     const struct source_entry *entry)
{
	struct blob blob = { .end = 0 };
	struct source_file known;
	while (file->type == INODE_FILE && segment_next(merge->task, file, blob.end, &blob)) {
		if (!blob.copies[0].foreign)
			continue;
		INVARIANT(source_file_of(&blob.copies[0].locator, &known));
		/* Some servers give each name of a file a handle of its own. */
		bool same_handle =
			slice_equal(slice_of(known.handle.bytes, known.handle.len), entry->handle);
		return blob.copies[0].server == merge->import->server &&
		       known.reader.uid == entry->reader.uid &&
		       (same_handle || (has_other_names(entry) && !(blob.flags & BLOB_FAILING)));
	}
	return true;
}

static bool has_data_here(struct merge *merge, const struct inode *file)
{
	struct blob blob = { .end = 0 };
	while (file->type == INODE_FILE && segment_next(merge->task, file, blob.end, &blob)) {
		merge->segments++;
		if (blob_ok_copies(&blob) > blob.copies[0].foreign)
			return true;
	}
	return false;
}

/* Returns whether the name may stay with `old`. */
static bool keep_file(struct merge *merge, const struct inode *directory, struct inode *old,
		      const struct source_entry *entry)
{
	struct inode linked;
	if (old->imported.version != version_of(merge, entry))
		return false;
	bool is_linked = find_linked(merge, entry, &linked);
	if (is_linked && linked.id.inode == old->id.inode)
		return true;
	/* A new name that was met first must not put data that is here back on the source. */
	if (!is_still_reached(merge, old, entry) || (is_linked && !has_data_here(merge, old)))
		return false;
	note_linked(merge, entry, old);
	if (follow_attributes(merge, old, entry))
		note(merge, IMPORT_CHANGED, directory, entry->name, "its owner or mode");
	return true;
}

static void queue_gone(struct merge *merge, const struct import_directory *above,
		       const struct inode *directory)
{
	import_queue_add(merge->task, merge->import,
			 &(struct import_directory){ .inode = directory->id.inode,
						     .gone_top = above->gone_top
									 ? above->gone_top
									 : directory->id.inode,
						     .sweeping = true });
}

/* Deals with a name that both sides have. Returns whether it is to pass from `old` to the entry. */
static bool must_replace(struct merge *merge, const struct import_directory *queued,
			 const struct inode *directory, struct inode *old,
			 const struct source_entry *entry)
{
	const char *problem = NULL;
	bool is_our_directory = old->type == INODE_DIRECTORY && is_sealed(merge, old);
	if (is_our_directory && entry->type == SOURCE_DIRECTORY) {
		update_directory(merge, old, entry);
		queue_directory(merge, old, entry, queued->depth + 1);
	} else if (is_our_directory && old->size) {
		queue_gone(merge, queued, old);
		problem = "it is no longer a directory at the source: import again, once it is "
			  "empty here";
	} else if (is_untouched(merge, old)) {
		return is_our_directory || !keep_file(merge, directory, old, entry);
	} else if (!old->imported.seal || old->type == INODE_DIRECTORY) {
		problem = "something else has that name here: move it away, and import again";
	} else if (old->imported.version != version_of(merge, entry)) {
		problem = "it has changed both here and at the source: to take the source's, move "
			  "it away and import again";
	}
	if (problem)
		note(merge, IMPORT_PROBLEMS, directory, entry->name, problem);
	return false;
}

static const char *why_unfit(const struct import_directory *queued,
			     const struct source_entry *entry)
{
	if (name_check(entry->name) != PT_OK)
		return "its name is too long or not valid";
	if (slice_equal(entry->name, slice_of_text(SNAPSHOT_LIST_NAME)))
		return "that name is taken by the volume's snapshots";
	if (entry->type == SOURCE_FILE && entry->size > FILE_MAX_BYTES)
		return "it is larger than 15 TiB";
	if (entry->type == SOURCE_SYMLINK &&
	    (!entry->target.len || entry->target.len > SYMLINK_MAX_BYTES))
		return "its target is empty or too long";
	if (entry->type == SOURCE_DIRECTORY && queued->depth >= MAX_DEPTH)
		return "it lies more than 1,024 directories deep";
	return NULL;
}

void merge_entry(struct merge *merge, const struct import_directory *queued,
		 struct inode *directory, const struct source_entry *entry)
{
	uint64_t *counts = merge->import->counts;
	struct inode old, made;
	const char *unfit = why_unfit(queued, entry);
	if (unfit) {
		note(merge, IMPORT_PROBLEMS, directory, entry->name, unfit);
		return;
	}
	counts[entry->type == SOURCE_DIRECTORY ? IMPORT_DIRECTORIES : IMPORT_FILES]++;
	counts[IMPORT_BYTES] += entry->type == SOURCE_FILE ? entry->size : 0;
	uint64_t number = directory_find(merge->task, directory, entry->name);
	if (number)
		inode_load_beside(merge->task, directory, number, &old);
	if (number && !must_replace(merge, queued, directory, &old, entry))
		return;
	pt_err err = put_name(merge, directory, entry, number ? &old : NULL, &made);
	if (err != PT_OK) {
		note(merge, IMPORT_PROBLEMS, directory, entry->name, error_text(err));
		return;
	}
	if (number)
		note(merge, IMPORT_CHANGED, directory, entry->name, "its contents");
	counts[IMPORT_ADDED] += !number;
	if (made.type == INODE_DIRECTORY)
		queue_directory(merge, &made, entry, queued->depth + 1);
}

bool merge_may_lose(const struct merge *merge, const struct inode *inode)
{
	return inode->type == INODE_DIRECTORY ? is_sealed(merge, inode)
					      : is_untouched(merge, inode);
}

void merge_loss(struct merge *merge, const struct import_directory *queued, struct inode *directory,
		struct slice name)
{
	struct inode inode;
	uint64_t number = directory_find(merge->task, directory, name);
	if (!number)
		return;
	inode_load_beside(merge->task, directory, number, &inode);
	if (!merge_may_lose(merge, &inode))
		return;
	if (inode.type == INODE_DIRECTORY) {
		queue_gone(merge, queued, &inode);
	} else if (has_data_here(merge, &inode)) {
		note(merge, IMPORT_KEPT, directory, name,
		     "it is gone from the source, but its data has been moved here");
	} else {
		unlink_name(merge, directory, name, &inode);
		note(merge, IMPORT_REMOVED, directory, name, "it is gone from the source");
	}
}

void merge_prune(struct merge *merge, const struct import_directory *queued)
{
	struct inode directory, parent;
	for (uint64_t number = queued->inode;
	     inode_get(merge->task, &merge->volume, number, &directory) && directory.links &&
	     !directory.size && is_untouched(merge, &directory);
	     number = parent.id.inode) {
		inode_load_beside(merge->task, &directory, directory.parent, &parent);
		note(merge, IMPORT_REMOVED, &parent, directory.name, "it is gone from the source");
		unlink_name(merge, &parent, directory.name, &directory);
		if (number == queued->gone_top)
			return;
	}
}
