#include "client/xattrs.h"
#include "common/log.h"
#include "tests/sim/cluster/forest.h"

struct forest forest;

struct user *forest_user(void)
{
	return user_at(random_below(user_count()));
}

struct forest_volume *forest_volume(void)
{
	for (;;) {
		struct forest_volume *volume = &forest.volumes[random_below(FOREST_VOLUMES)];
		if (volume->name[0])
			return volume;
	}
}

struct forest_snapshot *forest_snapshot(void)
{
	for (size_t i = 0, first = random_below(FOREST_SNAPSHOTS); i < FOREST_SNAPSHOTS; i++)
		if (forest.snapshots[(first + i) % FOREST_SNAPSHOTS].volume)
			return &forest.snapshots[(first + i) % FOREST_SNAPSHOTS];
	return NULL;
}

struct client_handle path_find(struct user *user, const char *path)
{
	struct outcome found = { 0 };
	CHECK(CALL(user, &found, client_lookup, user->client, NULL, path) == PT_OK, "%s: %s", path,
	      error_text(found.err));
	return found.handle;
}

struct hold hold_open(struct user *user, struct tree *tree, const struct spot *spot, bool writes)
{
	struct client_handle handle = path_find(user, spot->path);
	struct outcome opened = { 0 };
	log_debug("user %zu opens %s, inode %" PRIu64, user->number, spot->path,
		  spot->inode->fileid);
	MUST(user, &opened, client_open, user->client, &handle, NULL,
	     CLIENT_OPEN_READ | (writes ? CLIENT_OPEN_WRITE : 0), 0);
	spot->inode->opens++;
	spot->inode->writers += writes;
	return (struct hold){ user, tree, spot->inode->fileid, writes, opened.file, handle };
}

void hold_close(struct hold *hold)
{
	struct tree_inode *file = tree_find(hold->tree, hold->fileid);
	log_debug("user %zu closes inode %" PRIu64, hold->user->number, hold->fileid);
	DO(hold->user, client_close, hold->file);
	file->opens--;
	file->writers -= hold->writes;
	file->rewriting &= file->writers > 0;
	tree_dispose(hold->tree, file);
	hold->user = NULL;
}

void hold_abandon(struct hold *hold)
{
	struct outcome outcome = { 0 };
	CHECK(CALL(hold->user, &outcome, client_getattr, hold->user->client, &hold->handle) ==
		      PT_ERR_STALE,
	      "inode %" PRIu64 " is gone, and not stale", hold->fileid);
	CALL(hold->user, &outcome, client_close, hold->file);
	hold->user = NULL;
}

static void write_cells(const struct hold *hold, struct tree_inode *file)
{
	struct range cells = window_cells(chance(40) ? 0 : random_below(TREE_WINDOWS));
	cells.start += random_below(cells.end - cells.start);
	cells.end -= random_below(cells.end - cells.start);
	tree_modify(hold->tree, file);
	struct contents *contents = &file->contents;
	for (size_t cell = cells.start; cell < cells.end; cell++)
		contents->cells[cell] = contents->revision;
	contents->size = MAX(contents->size, cell_offset(cells.end - 1) + TREE_CELL_BYTES);
	struct buf data = { 0 };
	contents_append(contents, cells, &data);
	log_debug("write %" PRIu64 " at %" PRIu64 "+%zu", contents->revision,
		  cell_offset(cells.start), data.len);
	DO(hold->user, client_write, hold->file, cell_offset(cells.start), buf_slice(&data));
	DO(hold->user, client_sync, hold->file);
	buf_free(&data);
}

static void truncate_file(struct user *user, const struct client_handle *handle, struct tree *tree,
			  struct tree_inode *file)
{
	uint64_t size = chance(20) ? 0 : cell_offset(random_below(TREE_CELLS));
	log_debug("truncate inode %" PRIu64 " to %" PRIu64, file->fileid, size);
	DO(user, client_setattr, user->client, handle,
	   (&(struct client_new_attrs){ .set_size = true, .size = size }));
	if (size != file->contents.size)
		tree_modify(tree, file);
	contents_truncate(&file->contents, size);
}

static void truncate_open(const struct hold *hold, struct tree_inode *file)
{
	truncate_file(hold->user, &hold->handle, hold->tree, file);
}

static void punch(const struct hold *hold, struct tree_inode *file)
{
	size_t first = random_below(TREE_CELLS), last = first + random_below(TREE_CELLS - first);
	bool has_data = false;
	for (size_t cell = first; cell <= last; cell++)
		has_data |= file->contents.cells[cell] != 0;
	/* Whether zeros are stored, and so whether this would change the file, is not modelled. */
	if (!has_data)
		return;
	uint64_t start = cell_offset(first), end = cell_offset(last) + TREE_CELL_BYTES;
	log_debug("punch %" PRIu64 "..%" PRIu64, start, end);
	DO(hold->user, client_deallocate, hold->file, start, end - start);
	tree_modify(hold->tree, file);
	for (size_t cell = first; cell <= last; cell++)
		file->contents.cells[cell] = 0;
}

static void clone_range(const struct hold *from, const struct contents *source,
			const struct hold *to, struct tree_inode *file)
{
	uint64_t segments = source->size / MIB;
	uint64_t start = chance(60) ? 0 : random_below(segments + 1) * MIB;
	uint64_t count = chance(60) ? 0 : random_below(segments - start / MIB + 1) * MIB;
	uint64_t end = count ? start + count : source->size;
	bool fits = start == end || end % MIB == 0 || file->contents.size <= end;
	struct outcome outcome = { 0 };
	log_debug("clone %" PRIu64 "..%" PRIu64 " of inode %" PRIu64 " into %" PRIu64, start, end,
		  from->fileid, to->fileid);
	/* The source's data server may be down. */
	for (uint64_t deadline_ms = now_ms() + PATIENCE_MS;
	     CALL(to->user, &outcome, client_clone, from->file, to->file, start, count) ==
		     PT_ERR_IO &&
	     forest.has_faults && now_ms() < deadline_ms;)
		sleep_ms(200);
	CHECK(outcome.err == (fits ? PT_OK : PT_ERR_INVALID), "CLONE gives: %s",
	      error_text(outcome.err));
	if (!fits || start == end)
		return;
	tree_modify(to->tree, file);
	file->contents.size = MAX(file->contents.size, end);
	for (size_t cell = 0; cell < TREE_CELLS; cell++)
		if (range_contains((struct range){ start, end }, cell_offset(cell)))
			file->contents.cells[cell] = source->cells[cell];
}

static void clone_into(const struct hold *hold, struct tree_inode *file)
{
	struct forest_volume *volume = CONTAINER_OF(hold->tree, struct forest_volume, tree);
	struct forest_snapshot *snapshot = forest_snapshot();
	bool is_old = snapshot && snapshot->volume == volume;
	struct tree *tree = is_old ? &snapshot->tree : &volume->tree;
	struct spot spot;
	if (!tree_pick_type(tree, is_old ? snapshot->path : volume->name, NF4REG, &spot) ||
	    spot.inode == file)
		return;
	struct hold source = hold_open(hold->user, tree, &spot, false);
	clone_range(&source, &spot.inode->contents, hold, file);
	hold_close(&source);
}

static void change_open_file(const struct hold *hold)
{
	static void (*const changes[])(const struct hold *, struct tree_inode *) = {
		write_cells,   write_cells, write_cells, write_cells,
		truncate_open, punch,	    clone_into,
	};
	changes[random_below(ARRAY_LEN(changes))](hold, tree_find(hold->tree, hold->fileid));
}

/* Each of these is given a random user and volume. */

static void edit(struct user *user, struct forest_volume *volume)
{
	struct spot spot;
	if (!tree_pick_type(&volume->tree, volume->name, NF4REG, &spot))
		return;
	struct hold hold = hold_open(user, &volume->tree, &spot, true);
	do
		change_open_file(&hold);
	while (chance(40));
	hold_close(&hold);
}

static void use_hold(struct user *user, struct forest_volume *volume)
{
	struct hold *hold = &forest.holds[random_below(FOREST_HOLDS)];
	struct forest_snapshot *snapshot = chance(30) ? forest_snapshot() : NULL;
	struct tree *tree = snapshot ? &snapshot->tree : &volume->tree;
	struct spot spot;
	if (!hold->user) {
		if (!tree_pick_type(tree, snapshot ? snapshot->path : volume->name, NF4REG, &spot))
			return;
		*hold = hold_open(user, tree, &spot, !snapshot && chance(70));
	}
	if (hold->writes && chance(70))
		change_open_file(hold);
	check_contents(hold, &tree_find(hold->tree, hold->fileid)->contents, "an open file");
	if (chance(20))
		hold_close(hold);
}

static void create(struct user *user, struct forest_volume *volume)
{
	struct tree *tree = &volume->tree;
	struct spot spot;
	if (!tree_room(tree) || !tree_pick_type(tree, volume->name, 0, &spot))
		return;
	struct client_handle directory = path_find(user, spot.directory_path);
	const char *name = tree_name(spot.name);
	struct outcome made = { 0 };
	log_debug("create %s", spot.path);
	if (chance(35)) {
		spot.inode = tree_new_inode(tree, NF4DIR, 0755);
		MUST(user, &made, client_mkdir, user->client, &directory, name, 0755);
	} else if (chance(10)) {
		char target[24];
		spot.inode = tree_new_inode(tree, NF4LNK, 0777);
		spot.inode->contents.cells[0] = tick();
		text_format(target, sizeof(target), "%" PRIu64, spot.inode->contents.cells[0]);
		MUST(user, &made, client_symlink, user->client, &directory, name, target);
	} else {
		spot.inode = tree_new_inode(tree, NF4REG, 0644);
		MUST(user, &made, client_open, user->client, &directory, name,
		     CLIENT_OPEN_WRITE | CLIENT_OPEN_CREATE, 0644);
	}
	tree_attach(tree, spot.directory, spot.name, spot.inode);
	struct outcome found = { 0 };
	MUST(user, &found, client_getattr, user->client, &made.handle);
	spot.inode->fileid = found.attrs.fileid;
	if (!made.file)
		return;
	struct hold hold = { user, tree, spot.inode->fileid, true, made.file, made.handle };
	spot.inode->opens = spot.inode->writers = 1;
	while (chance(75))
		write_cells(&hold, spot.inode);
	hold_close(&hold);
}

static void add_link(struct user *user, struct forest_volume *volume)
{
	struct spot from, to;
	if (!tree_pick_type(&volume->tree, volume->name, NF4REG, &from) ||
	    !tree_pick_type(&volume->tree, volume->name, 0, &to))
		return;
	struct client_handle file = path_find(user, from.path);
	struct client_handle directory = path_find(user, to.directory_path);
	log_debug("link %s as %s", from.path, to.path);
	DO(user, client_link, user->client, &file, &directory, tree_name(to.name));
	tree_attach(&volume->tree, to.directory, to.name, from.inode);
}

static void remove_name(struct user *user, struct forest_volume *volume)
{
	struct spot spot = tree_pick(&volume->tree, volume->name);
	if (!spot.inode || !tree_is_empty(spot.inode))
		return;
	struct client_handle directory = path_find(user, spot.directory_path);
	log_debug("remove %s", spot.path);
	DO(user, client_remove, user->client, &directory, tree_name(spot.name));
	tree_remove(&volume->tree, spot.directory, spot.name);
}

static void rename_name(struct user *user, struct forest_volume *volume)
{
	struct tree *tree = &volume->tree;
	struct spot from = tree_pick(tree, volume->name), to = tree_pick(tree, volume->name);
	if (!from.inode || from.inode == to.inode ||
	    tree_contains(tree, from.inode, to.directory) ||
	    (to.inode && (to.inode->type != from.inode->type || !tree_is_empty(to.inode))))
		return;
	struct client_handle old = path_find(user, from.directory_path);
	struct client_handle new = path_find(user, to.directory_path);
	log_debug("rename %s to %s", from.path, to.path);
	DO(user, client_rename, user->client, &old, tree_name(from.name), &new, tree_name(to.name));
	tree_remove(tree, to.directory, to.name);
	tree_attach(tree, to.directory, to.name, tree_detach(tree, from.directory, from.name));
}

static void set_attribute(struct user *user, struct forest_volume *volume)
{
	struct spot spot = tree_pick(&volume->tree, volume->name);
	if (!spot.inode || spot.inode->type == NF4LNK)
		return;
	struct client_handle handle = path_find(user, spot.path);
	size_t name = random_below(TREE_XATTRS);
	uint64_t *xattr = &spot.inode->xattrs[name];
	log_debug("change attributes of %s", spot.path);
	if (spot.inode->type == NF4REG && chance(30)) {
		truncate_file(user, &handle, &volume->tree, spot.inode);
	} else if (chance(30)) {
		spot.inode->mode ^= 1 + random_below(077);
		DO(user, client_setattr, user->client, &handle,
		   (&(struct client_new_attrs){ .set_mode = true, .mode = spot.inode->mode }));
	} else if (*xattr && chance(50)) {
		*xattr = 0;
		DO(user, client_remove_xattr, user->client, &handle, tree_name(name));
	} else {
		*xattr = tick();
		DO(user, client_set_xattr, user->client, &handle, tree_name(name),
		   slice_of(xattr, sizeof(*xattr)));
	}
}

void forest_use_files(void)
{
	static void (*const uses[])(struct user *, struct forest_volume *) = {
		edit,	     edit,	  edit,	       use_hold,      use_hold,
		use_hold,    create,	  create,      create,	      add_link,
		remove_name, remove_name, rename_name, set_attribute, set_attribute,
	};
	struct user *user = forest_user();
	uses[random_below(ARRAY_LEN(uses))](user, forest_volume());
}
