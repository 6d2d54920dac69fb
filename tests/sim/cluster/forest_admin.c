#include "tests/sim/cluster/api.h"
#include "tests/sim/cluster/forest.h"
#include "tests/sim/cluster/rows.h"

#define CONFLICT 409
#define DATA_SERVER_IN_THE_WAY 422

/* Returns whether it was done. A repetition must change nothing, and get the same answer. */
static bool order(struct api_request request, bool is_allowed, json_t **reply)
{
	json_t *first, *again;
	unsigned status = api_send(&request, &first);
	bool done = status < 300;
	CHECK(is_allowed ? done || (forest.has_faults && status == DATA_SERVER_IN_THE_WAY)
			 : status == CONFLICT,
	      "%s %s %s gets %u: %s", request.method, request.target, request.body, status,
	      json_dumps(first, 0));
	if (done && chance(20)) {
		CHECK(api_send(&request, &again) == status && json_equal(first, again),
		      "%s gets another answer when it is repeated", request.target);
		json_decref(again);
	}
	if (reply && done)
		*reply = first;
	else
		json_decref(first);
	return done;
}

static struct forest_snapshot *free_snapshot(void)
{
	for (size_t i = 0; i < FOREST_SNAPSHOTS; i++)
		if (!forest.snapshots[i].volume)
			return &forest.snapshots[i];
	return NULL;
}

static size_t volume_count(void)
{
	size_t count = 0;
	for (size_t i = 0; i < FOREST_VOLUMES; i++)
		count += forest.volumes[i].name[0] != 0;
	return count;
}

static void note_snapshot(struct forest_volume *volume, const char *name)
{
	struct forest_snapshot *snapshot = free_snapshot();
	*snapshot = (struct forest_snapshot){ .volume = volume, .made = tick() };
	text_format(snapshot->name, sizeof(snapshot->name), "%s", name);
	text_format(snapshot->path, sizeof(snapshot->path), "%s/.snapshot/%s", volume->name, name);
	tree_copy(&snapshot->tree, &volume->tree);
}

static void take_snapshot(void)
{
	struct forest_volume *volume = forest_volume();
	char name[32];
	text_format(name, sizeof(name), "s%" PRIu64, tick());
	if (free_snapshot() &&
	    order(api_request("POST /v1/volumes/%s/snapshots {'name':'%s'}", volume->name, name),
		  true, NULL))
		note_snapshot(volume, name);
}

static void abandon_holds(const struct tree *tree)
{
	for (struct hold *hold = forest.holds; hold < forest.holds + FOREST_HOLDS; hold++)
		if (hold->user && hold->tree == tree)
			hold_abandon(hold);
}

static void forget_snapshot(struct forest_snapshot *snapshot)
{
	abandon_holds(&snapshot->tree);
	snapshot->volume = NULL;
}

static void delete_snapshot(void)
{
	struct forest_snapshot *snapshot = forest_snapshot();
	if (snapshot && order(api_request("DELETE /v1/volumes/%s/snapshots/%s",
					  snapshot->volume->name, snapshot->name),
			      !snapshot->held, NULL))
		forget_snapshot(snapshot);
}

static uint64_t promised_bytes(const struct forest_snapshot *snapshot)
{
	json_t *page;
	API_MUST(&page, "GET /v1/volumes/%s/snapshots", snapshot->volume->name);
	const json_t *items = json_object_get(page, "items");
	size_t i = 0;
	while (strcmp(text_in(json_array_get(items, i), "name"), snapshot->name) != 0)
		i++;
	uint64_t bytes = number_in(json_array_get(items, i), "frees_bytes");
	json_decref(page);
	return bytes;
}

/* More may come back where the snapshot was the last to need a deleted origin. */
static void delete_and_measure(void)
{
	struct forest_snapshot *snapshot = forest_snapshot();
	if (!snapshot || snapshot->held || forest.has_faults)
		return;
	await_no_jobs();
	uint64_t promised = promised_bytes(snapshot), before = stored_bytes();
	API_MUST(NULL, "DELETE /v1/volumes/%s/snapshots/%s", snapshot->volume->name,
		 snapshot->name);
	forget_snapshot(snapshot);
	await_no_jobs();
	uint64_t freed = before - stored_bytes();
	CHECK(freed == promised || (freed > promised && snapshot->tree.has_origin),
	      "deleting %s frees %" PRIu64 " bytes, not %" PRIu64, snapshot->path, freed, promised);
	forest.totals->promises += promised && freed == promised;
}

static void set_held(struct forest_snapshot *snapshot, bool held)
{
	API_MUST(NULL, "PATCH /v1/volumes/%s/snapshots/%s {'held':%s}", snapshot->volume->name,
		 snapshot->name, held ? "true" : "false");
	snapshot->held = held;
}

static void hold_or_release(void)
{
	struct forest_snapshot *snapshot = forest_snapshot();
	if (snapshot)
		set_held(snapshot, chance(30));
}

static void delete_volume(struct forest_volume *volume, bool recursive)
{
	bool is_allowed = true;
	for (size_t i = 0; i < FOREST_SNAPSHOTS; i++)
		if (forest.snapshots[i].volume == volume)
			is_allowed &= recursive && !forest.snapshots[i].held;
	if (!order(api_request("DELETE /v1/volumes/%s%s", volume->name,
			       recursive ? "?recursive=true" : ""),
		   is_allowed, NULL))
		return;
	for (size_t i = 0; i < FOREST_SNAPSHOTS; i++)
		if (forest.snapshots[i].volume == volume)
			forget_snapshot(&forest.snapshots[i]);
	abandon_holds(&volume->tree);
	volume->name[0] = 0;
}

static void delete_some_volume(void)
{
	if (volume_count() > 1)
		delete_volume(forest_volume(), chance(80));
}

/* What was open and had no name when the snapshot was taken goes now, unless it is still open. */
static void reap_orphans(struct tree *tree)
{
	for (;;) {
		struct tree_inode *lowest = NULL;
		for (struct tree_inode *inode = tree->inodes; inode < tree->inodes + TREE_INODES;
		     inode++)
			if (inode->type && !inode->names && !inode->opens &&
			    (!lowest || inode->fileid < lowest->fileid))
				lowest = inode;
		if (!lowest)
			return;
		await_no_job(JOB_REAP_ORPHANS);
		tree_dispose(tree, lowest);
	}
}

static struct forest_volume *clone_snapshot(const struct forest_snapshot *snapshot)
{
	struct forest_volume *clone = forest.volumes;
	while (clone->name[0])
		clone++;
	text_format(clone->name, sizeof(clone->name), "v%" PRIu64, tick());
	API_MUST(NULL, "POST /v1/volumes/%s/snapshots/%s/clone {'name':'%s'}",
		 snapshot->volume->name, snapshot->name, clone->name);
	tree_copy(&clone->tree, &snapshot->tree);
	clone->tree.has_origin = true;
	reap_orphans(&clone->tree);
	return clone;
}

static void clone_volume(void)
{
	const struct forest_snapshot *snapshot = forest_snapshot();
	if (snapshot && volume_count() < FOREST_VOLUMES)
		clone_snapshot(snapshot);
}

/* Each link is deleted once it has been cloned, and lives on unseen. */
static void clone_deeply(void)
{
	struct forest_volume *first = forest_volume(), *volume = first;
	struct forest_snapshot *snapshot;
	for (size_t depth = 1;
	     depth <= 6 && volume_count() < FOREST_VOLUMES && (snapshot = free_snapshot());
	     depth++) {
		char name[32];
		text_format(name, sizeof(name), "s%" PRIu64, tick());
		if (!order(api_request("POST /v1/volumes/%s/snapshots {'name':'%s'}", volume->name,
				       name),
			   true, NULL))
			return;
		note_snapshot(volume, name);
		struct forest_volume *clone = clone_snapshot(snapshot);
		if (volume != first)
			delete_volume(volume, true);
		volume = clone;
		forest.totals->deep_clones += depth > 4;
		while (chance(60))
			forest_use_files();
	}
}

static void split(void)
{
	API_MUST(NULL, "POST /v1/volumes/%s/split", forest_volume()->name);
}

static void carry_holds_over(struct tree *tree)
{
	for (struct hold *hold = forest.holds; hold < forest.holds + FOREST_HOLDS; hold++) {
		if (!hold->user || hold->tree != tree)
			continue;
		struct tree_inode *file = tree_find(tree, hold->fileid);
		if (file) {
			file->opens++;
			file->writers += hold->writes;
		} else {
			hold_abandon(hold);
			await_no_job(JOB_RELEASE_STATE);
		}
	}
}

/* All are refused before any is closed, since a user's opens of one file are one to the server. */
static void turn_writers_away(struct tree *tree)
{
	for (struct hold *hold = forest.holds; hold < forest.holds + FOREST_HOLDS; hold++) {
		if (!hold->user || hold->tree != tree || !hold->writes)
			continue;
		struct outcome outcome = { 0 };
		CALL(hold->user, &outcome, client_setattr, hold->user->client, &hold->handle,
		     (&(struct client_new_attrs){ .set_size = true, .size = 1 }));
		CHECK(outcome.err == PT_ERR_STALE, "a writer from before a rollback gets: %s",
		      error_text(outcome.err));
		check_contents(hold, &tree_find(tree, hold->fileid)->contents,
			       "a file rolled back");
	}
	for (struct hold *hold = forest.holds; hold < forest.holds + FOREST_HOLDS; hold++)
		if (hold->user && hold->tree == tree && hold->writes)
			hold_close(hold);
}

static void roll_back(void)
{
	const struct forest_snapshot *snapshot = forest_snapshot();
	if (!snapshot || !free_snapshot())
		return;
	struct forest_volume *volume = snapshot->volume;
	bool force = chance(70), is_idle = true;
	for (size_t i = 0; i < TREE_INODES; i++)
		is_idle &= !volume->tree.inodes[i].writers;
	json_t *present;
	if (!order(api_request("POST /v1/volumes/%s/snapshots/%s/rollback {'force':%s}",
			       volume->name, snapshot->name, force ? "true" : "false"),
		   force || is_idle, &present))
		return;
	note_snapshot(volume, text_in(present, "name"));
	json_decref(present);
	tree_copy(&volume->tree, &snapshot->tree);
	volume->tree.has_origin = true;
	carry_holds_over(&volume->tree);
	reap_orphans(&volume->tree);
	turn_writers_away(&volume->tree);
	forest.totals->rollbacks++;
}

static size_t count_beneath(struct tree *tree, const struct tree_inode *top)
{
	size_t count = 0;
	for (size_t i = 0; i < TREE_INODES; i++)
		count += tree_contains(tree, top, &tree->inodes[i]);
	return count;
}

static void note_copy(struct forest_volume *volume, const struct spot *to, struct tree_inode *copy)
{
	bool replaces_tree = to->inode && to->inode->type == NF4DIR;
	tree_remove(&volume->tree, to->directory, to->name);
	tree_attach(&volume->tree, to->directory, to->name, copy);
	if (replaces_tree)
		await_no_job(JOB_EMPTY_HOLDER);
	check_tree(&volume->tree, copy, to->path);
	forest.totals->restores++;
}

static void restore(void)
{
	struct forest_snapshot *snapshot = forest_snapshot();
	if (!snapshot)
		return;
	struct forest_volume *volume = chance(70) ? snapshot->volume : forest_volume();
	struct spot from = tree_pick(&snapshot->tree, ""),
		    to = tree_pick(&volume->tree, volume->name);
	if (!from.inode || chance(20)) {
		from.inode = from.directory;
		text_format(from.path, sizeof(from.path), "%s/", from.directory_path);
	}
	bool replace = chance(80);
	bool may_replace =
		replace && to.inode && (from.inode->type == NF4DIR || to.inode->type != NF4DIR);
	if (count_beneath(&snapshot->tree, from.inode) <= tree_room(&volume->tree) &&
	    order(api_request("POST /v1/volumes/%s/snapshots/%s/restore "
			      "{'path':'%s','to':'/%s','replace':%s}",
			      snapshot->volume->name, snapshot->name, from.path, to.path,
			      replace ? "true" : "false"),
		  may_replace || !to.inode, NULL))
		note_copy(volume, &to, tree_duplicate(&volume->tree, &snapshot->tree, from.inode));
}

static void clone_file(void)
{
	struct forest_volume *source = forest_volume();
	struct forest_volume *volume = chance(60) ? source : forest_volume();
	struct spot from, to;
	if (tree_room(&volume->tree) &&
	    tree_pick_type(&source->tree, source->name, NF4REG, &from) &&
	    tree_pick_type(&volume->tree, volume->name, 0, &to) &&
	    order(api_request("POST /v1/clone {'from':'/%s','to':'/%s'}", from.path, to.path), true,
		  NULL))
		note_copy(volume, &to, tree_duplicate(&volume->tree, &source->tree, from.inode));
}

/* The model does not keep a version's attributes, so the copy is read and removed again. */
static void restore_version(void)
{
	struct forest_volume *volume = forest_volume();
	struct tree *tree = &volume->tree;
	struct spot from = tree_pick(tree, volume->name), to;
	struct states states = check_versions(volume, &from);
	if (!states.count || !tree_room(tree) || !tree_pick_type(tree, volume->name, 0, &to))
		return;
	const struct state_seen *state = &states.list[random_below(states.count)];
	if (!order(api_request("POST /v1/versions/restore {'path':'/%s','name':'%s','to':'/%s'}",
			       from.path, state->name, to.path),
		   true, NULL))
		return;
	to.inode = tree_new_inode(tree, NF4REG, 0);
	to.inode->fileid = UINT64_MAX;
	to.inode->contents = state->contents;
	tree_attach(tree, to.directory, to.name, to.inode);
	struct hold hold = hold_open(forest_user(), tree, &to, false);
	check_contents(&hold, &state->contents, to.path);
	struct client_handle directory = path_find(hold.user, to.directory_path);
	DO(hold.user, client_remove, hold.user->client, &directory, tree_name(to.name));
	tree_remove(tree, to.directory, to.name);
	hold_close(&hold);
}

static void purge_versions(void)
{
	struct forest_volume *volume = forest_volume();
	struct spot spot;
	if (!tree_pick_type(&volume->tree, volume->name, NF4REG, &spot))
		return;
	API_MUST(NULL, "DELETE /v1/versions?path=/%s", spot.path);
	memset(spot.directory->versions[spot.name], 0, sizeof(spot.directory->versions[0]));
}

/* Too high to refuse anything. Each fsck and audit then recounts. */
static void set_or_lift_quota(void)
{
	API_MUST(NULL, "PATCH /v1/volumes/%s {'quota_files':%d}", forest_volume()->name,
		 chance(75) ? 1000000 : 0);
}

void forest_administer(void)
{
	static void (*const actions[])(void) = {
		take_snapshot,
		take_snapshot,
		take_snapshot,
		take_snapshot,
		take_snapshot,
		take_snapshot,
		delete_snapshot,
		delete_snapshot,
		delete_and_measure,
		delete_and_measure,
		hold_or_release,
		set_or_lift_quota,
		set_or_lift_quota,
		clone_volume,
		delete_some_volume,
		delete_some_volume,
		split,
		roll_back,
		roll_back,
		restore,
		restore,
		restore,
		clone_file,
		clone_file,
		restore_version,
		restore_version,
		purge_versions,
	};
	(chance(2) ? clone_deeply : actions[random_below(ARRAY_LEN(actions))])();
}

void forest_plant(bool keeps_versions)
{
	struct forest_volume *volume = forest.volumes;
	text_format(volume->name, sizeof(volume->name), VOLUME_NAME);
	volume->tree.keeps_versions = keeps_versions;
	if (keeps_versions)
		API_MUST(NULL, "PATCH /v1/volumes/%s {'keep_versions':%d}", volume->name,
			 TREE_VERSIONS);
	struct tree_inode *root = tree_new_inode(&volume->tree, NF4DIR, 0755);
	root->names = 1;
	check_tree(&volume->tree, root, volume->name);
}

/* In any order, and with files still open. */
void forest_clear(void)
{
	for (size_t i = 0; i < FOREST_SNAPSHOTS; i++)
		if (forest.snapshots[i].volume && forest.snapshots[i].held)
			set_held(&forest.snapshots[i], false);
	while (volume_count()) {
		if (chance(30))
			forest_check_something();
		if (chance(70))
			(chance(50) ? delete_snapshot : delete_and_measure)();
		else
			delete_volume(forest_volume(), chance(50));
	}
}
