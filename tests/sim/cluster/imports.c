/* imports.c: on some seeds, a filer's tree is imported beside the other work, and again as it
 * changes. It is snapshotted, written to and moved off. */
#include "tests/sim/cluster/api.h"
#include "tests/sim/cluster/filer.h"
#include "tests/sim/cluster/workload.h"

static struct model {
	struct user *user;
	struct filer_node frozen[FILER_NODES]; /* As in the snapshot. */
	bool has_snapshot;
	bool has_moved; /* Then what the source loses may be kept. */
	uint64_t judged;
} model;

static uint64_t import_once(void)
{
	json_t *import = filer_import("/imported/top");
	uint64_t problems = number_in(import, "problems");
	uint64_t names = number_in(import, "files") + number_in(import, "directories");
	CHECK(strcmp(text_in(import, "state"), "done") == 0, "an import is not done");
	json_decref(import);
	return problems ? 0 : names;
}

/* A directory that has become a file takes two. */
static void import_and_compare(void)
{
	uint64_t names = import_once();
	names = names ? names : import_once();
	CHECK(names, "an import has problems");
	CHECK(filer_compare(model.user, "imported/top", filer.nodes) == names,
	      "an import miscounts what it has found");
	model.judged += names;
}

static void change_source(void)
{
	if (!model.has_moved)
		filer_change_at_random(1 + random_below(6));
	import_and_compare();
}

static void take_snapshot(void)
{
	if (model.has_snapshot) {
		model.judged +=
			filer_compare(model.user, "imported/.snapshot/then/top", model.frozen);
		return;
	}
	API_INSIST("POST /v1/volumes/imported/snapshots {'name':'then'}");
	memcpy(model.frozen, filer.nodes, sizeof(model.frozen));
	model.has_snapshot = true;
}

static void write_to_a_clone(void)
{
	struct user *user = model.user;
	size_t name = 0;
	while (name < FILER_NAMES && filer.nodes[filer.nodes->entries[name]].size < KIB)
		name++;
	if (name == FILER_NAMES)
		return;
	const struct filer_node *file = &filer.nodes[filer.nodes->entries[name]];
	struct buf data = { 0 };
	struct outcome root = { 0 }, opened = { 0 }, read = { .data = &data };
	uint64_t offset = file->size - 2 * FILER_TEXT_BYTES;
	API_INSIST("POST /v1/clone {'from':'/imported/top/%s','to':'/imported/own'}",
		   filer_name(name));
	MUST(user, &root, client_lookup, user->client, NULL, "imported");
	MUST(user, &opened, client_open, user->client, &root.handle, "own",
	     CLIENT_OPEN_READ | CLIENT_OPEN_WRITE, 0);
	DO(user, client_write, opened.file, offset, slice_of_text("our very"));
	MUST(user, &read, client_read, opened.file, offset, KIB);
	CHECK(data.len == 2 * FILER_TEXT_BYTES && memcmp(data.data, "our very", 8) == 0 &&
		      load_u64(data.data + 8) == file->stamp,
	      "a write to an imported file is not laid over its bytes");
	DO(user, client_close, opened.file);
	DO(user, client_remove, user->client, &root.handle, "own");
	buf_free(&data);
	model.judged++;
}

static void move_off(void)
{
	model.has_moved = true;
	if (chance(50))
		API_MUST(NULL, "PUT /v1/objectives {'path':'/imported/top','copies':%u}",
			 cluster.shape.copies);
	else
		API_MUST(NULL, "PATCH /v1/data-servers/source1 {'duty':'draining'}");
	sleep_ms(random_below(3000));
	model.judged += filer_compare(model.user, "imported/top", filer.nodes);
}

static void work(void *user)
{
	static void (*const operations[])(void) = { change_source, change_source,    change_source,
						    take_snapshot, write_to_a_clone, move_off };
	while (user == user_at(0) && model.user && keeps_working(model.user)) {
		API_MUST(NULL, "POST /v1/volumes {'name':'imported','segment_size':%d,'copies':%u}",
			 (int)MIB, cluster.shape.copies);
		model.has_moved = model.has_snapshot = false;
		for (import_and_compare(); chance(90) && keeps_working(model.user);)
			operations[random_below(ARRAY_LEN(operations))]();
		API_MUST(NULL, "DELETE /v1/volumes/imported?recursive=true");
		filer_unlist();
	}
}

static void prepare(struct user *user UNUSED)
{
	if (cluster.shape.seed % 3)
		return;
	filer_start();
	filer_change_at_random(16);
	filer.trouble_percent = chance(50) ? 2 : 0;
	model.user =
		user_new((struct client_options){ .silence_ms = 600, .no_layouts = chance(20) });
	model.user->spared = true;
}

static uint64_t verify(struct user *user UNUSED)
{
	return model.judged;
}

static void release(void)
{
	if (model.user)
		filer_stop();
	model = (struct model){ 0 };
}

const struct workload imports_workload = { prepare, work, verify, release };
