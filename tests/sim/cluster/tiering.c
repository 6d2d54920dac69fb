/* tiering.c: on a quarter of the seeds, whatever rests for a second goes to a store that has faults
 * of its own. One user leaves files alone for long enough, and knows each byte of them. */
#include "common/log.h"
#include "tests/sim/cluster/data.h"
#include "tests/sim/cluster/placing.h"
#include "tests/sim/cluster/store.h"
#include "tests/sim/cluster/workload.h"

#define COLD_VOLUME "archive"
#define COLD_FILES 3
#define MARK_BYTES 8
/* Each mark is in another part, and the last in another segment. */
#define MARKS 4
#define MARK_AT(mark) ((mark)*360 * KIB)

struct cold_file {
	char name[8];
	size_t count;
	uint64_t marks[MARKS];
};

static struct model {
	struct user *user;
	struct client_handle root;
	struct cold_file files[COLD_FILES];
	uint64_t cold_reads;
} model;

static struct outcome open_file(const struct cold_file *file, unsigned flags)
{
	struct outcome opened = { 0 };
	MUST(model.user, &opened, client_open, model.user->client, &model.root, file->name, flags,
	     0644);
	return opened;
}

static void write_mark(struct cold_file *file)
{
	size_t mark = random_below(MARKS);
	uint8_t bytes[MARK_BYTES];
	struct outcome opened = open_file(file, CLIENT_OPEN_WRITE | CLIENT_OPEN_CREATE);
	store_u64(bytes, file->marks[mark] = tick());
	file->count = MAX(file->count, mark + 1);
	DO(model.user, client_write, opened.file, MARK_AT(mark), slice_of(bytes, sizeof(bytes)));
	DO(model.user, client_close, opened.file);
}

static void cut(struct cold_file *file)
{
	if (file->count < 2)
		return;
	struct outcome opened = open_file(file, CLIENT_OPEN_WRITE);
	file->marks[--file->count] = 0;
	DO(model.user, client_setattr, model.user->client, &opened.handle,
	   &(struct client_new_attrs){ .set_size = true,
				       .size = MARK_AT(file->count - 1) + MARK_BYTES });
	DO(model.user, client_close, opened.file);
}

static void remove_file(struct cold_file *file)
{
	if (file->count)
		DO(model.user, client_remove, model.user->client, &model.root, file->name);
	file->count = 0;
	memset(file->marks, 0, sizeof(file->marks));
}

static void check_file(struct cold_file *file)
{
	uint64_t objects = map_count(&cluster.store.files);
	if (!file->count)
		return;
	struct outcome opened = open_file(file, CLIENT_OPEN_READ);
	for (size_t mark = 0; mark < file->count; mark++) {
		struct buf bytes = { 0 };
		struct outcome read = { .data = &bytes };
		MUST(model.user, &read, client_read, opened.file, MARK_AT(mark), MARK_BYTES);
		CHECK(bytes.len == MARK_BYTES && load_u64(bytes.data) == file->marks[mark],
		      "mark %zu of %s has changed", mark, file->name);
		buf_free(&bytes);
	}
	DO(model.user, client_close, opened.file);
	model.cold_reads += objects > 0;
}

static void trouble_the_store(void)
{
	struct data_server *store = &cluster.store;
	log_info("the store has trouble");
	store->damage_percent = chance(30) ? 50 : 0;
	store->lost_reply_percent = chance(30) ? 10 : 0;
	store->late_percent = chance(50) ? 15 : 0;
	store->max_late_ms = 2500;
	if (chance(20))
		data_server_crash(store, chance(50) ? SIM_PEERS_SEE_RESET : SIM_PEERS_SEE_SILENCE);
	sleep_ms(random_below(1500));
	store_heal();
}

/* It brings all back, unless the drain ends first. */
static void drain_for_a_while(void)
{
	API_MUST(NULL, "PATCH /v1/data-servers/store {'duty':'draining'}");
	sleep_ms(random_below(1000));
	API_MUST(NULL, "PATCH /v1/data-servers/store {'duty':'active'}");
}

static void work(void *user)
{
	static void (*const uses[])(struct cold_file *) = { write_mark, write_mark, write_mark,
							    check_file, check_file, check_file,
							    cut,	remove_file };
	while (model.user && user == user_at(0) && keeps_working(model.user)) {
		uses[random_below(ARRAY_LEN(uses))](&model.files[random_below(COLD_FILES)]);
		sleep_ms(random_below(900));
	}
	while (model.user && user == user_at(1) && keeps_working(model.user)) {
		(chance(85) ? trouble_the_store : drain_for_a_while)();
		sleep_ms(random_below(2000));
	}
}

static void prepare(struct user *user UNUSED)
{
	static const char *const ways[] = { "'after':'1s:" STORE_LABEL "'",
					    "'on':'" STORE_LABEL "'",
					    "'snapshots':'" STORE_LABEL "'" };
	char path[64];
	struct outcome found = { 0 };
	if (cluster.shape.seed % 8 != 2 && cluster.shape.seed % 8 != 7)
		return;
	INVARIANT(moves_are_on());
	store_add();
	configure("cold_idle", "1s");
	API_MUST(NULL, "POST /v1/volumes {'name':'" COLD_VOLUME "','segment_size':1048576}");
	demand("/" COLD_VOLUME, ways[random_below(2)]);
	text_format(path, sizeof(path), "/%s", data_model.volume);
	demand(path, ways[random_below(ARRAY_LEN(ways))]);
	model.user =
		user_new((struct client_options){ .silence_ms = 600, .no_layouts = chance(30) });
	model.user->spared = true;
	MUST(model.user, &found, client_lookup, model.user->client, NULL, COLD_VOLUME);
	model.root = found.handle;
	for (size_t i = 0; i < COLD_FILES; i++) {
		text_format(model.files[i].name, sizeof(model.files[i].name), "f%zu", i);
		write_mark(&model.files[i]);
	}
}

static uint64_t verify(struct user *user UNUSED)
{
	for (size_t i = 0; model.user && i < COLD_FILES; i++)
		check_file(&model.files[i]);
	return model.cold_reads;
}

static void release(void)
{
	model = (struct model){ 0 };
}

const struct workload tiering_workload = { prepare, work, verify, release };
