#include "tests/sim/cluster/data.h"

#include "common/log.h"
#include "tests/sim/cluster/api.h"
#include "tests/sim/cluster/workload.h"

#define FILE_BYTES ((BOUNDARIES - 1) * MIB + REACH_BYTES)

struct data_model data_model;

struct visit {
	struct user *user;
	struct file_model *model;
	struct client_file *file;
	struct client_handle handle;
	bool writes;
	uint64_t began;
};

struct range data_window(size_t boundary)
{
	return (struct range){ boundary ? boundary * MIB - REACH_BYTES : 0,
			       boundary * MIB + REACH_BYTES };
}

static struct range pick_window(void)
{
	return data_window(chance(30) ? 0 : random_below(BOUNDARIES));
}

static uint64_t pick_cell(struct range range)
{
	return range.start + random_below((range.end - range.start) / CELL_BYTES) * CELL_BYTES;
}

/* A forced rollback turns away those who have the file open for writing. */
static bool went_well(const struct visit *visit, const struct outcome *outcome, const char *what)
{
	if (outcome->err != PT_ERR_STALE || !visit->writes || data_model.rolled_back < visit->began)
		return succeeded(visit->user, outcome, what);
	/* A doomed user's changes all stay open, even a truncation that passed after its eviction.
	 */
	if (!visit->user->doomed)
		file_model_undone(visit->model, visit->user);
	return false;
}

static void note_sync(const struct visit *visit, const struct outcome *outcome, const char *what)
{
	if (went_well(visit, outcome, what) && !visit->user->doomed)
		file_model_synced(visit->model, visit->user);
}

static void write_some(struct visit *visit)
{
	struct range range = pick_window();
	range.start = pick_cell(range);
	range.end = pick_cell(range) + CELL_BYTES;
	struct buf data = { 0 };
	struct outcome outcome = { 0 };
	file_model_write(visit->model, visit->user, range, &data);
	CALL(visit->user, &outcome, client_write, visit->file, range.start, buf_slice(&data));
	went_well(visit, &outcome, "write");
	buf_free(&data);
}

static void sync_all(struct visit *visit)
{
	struct outcome outcome = { 0 };
	CALL(visit->user, &outcome, client_sync, visit->file);
	note_sync(visit, &outcome, "sync");
}

static void truncate_somewhere(struct visit *visit)
{
	struct client_new_attrs attrs = { .set_size = true,
					  .size = chance(20) ? 0 : pick_cell(pick_window()) };
	struct outcome outcome = { 0 };
	file_model_truncate(visit->model, visit->user, attrs.size);
	CALL(visit->user, &outcome, client_setattr, visit->user->client, &visit->handle, &attrs);
	note_sync(visit, &outcome, "truncate");
}

static void read_range(struct visit *visit, struct range range, struct buf *data)
{
	struct outcome outcome = { .data = data };
	uint64_t began = tick();
	log_debug("user %zu reads %s at %" PRIu64, visit->user->number, visit->model->name,
		  range.start);
	CALL(visit->user, &outcome, client_read, visit->file, range.start, range.end - range.start);
	if (!went_well(visit, &outcome, "read") || visit->user->doomed)
		return;
	file_model_judge_read(visit->model, visit->user, began, range, buf_slice(data));
	data_model.judged++;
}

static void read_some(struct visit *visit)
{
	struct buf data = { 0 };
	read_range(visit, pick_window(), &data);
	buf_free(&data);
}

static void check_attributes(struct visit *visit)
{
	struct outcome outcome = { 0 };
	uint64_t began = tick();
	CALL(visit->user, &outcome, client_getattr, visit->user->client, &visit->handle);
	if (!went_well(visit, &outcome, "get attributes"))
		return;
	file_model_judge_size(visit->model, began, outcome.attrs.size);
	file_model_judge_change_attribute(visit->model, began, outcome.attrs.change);
}

static bool begin_visit(struct visit *visit, struct user *user, size_t file, unsigned flags)
{
	struct outcome opened = { 0 };
	uint64_t began = tick();
	CALL(user, &opened, client_open, user->client, &data_model.root,
	     data_model.files[file].name, CLIENT_OPEN_READ | flags, 0644);
	*visit = (struct visit){ user,		&data_model.files[file],   opened.file,
				 opened.handle, flags & CLIENT_OPEN_WRITE, began };
	return succeeded(user, &opened, "open");
}

static void end_visit(struct visit *visit)
{
	struct outcome outcome = { 0 };
	CALL(visit->user, &outcome, client_close, visit->file);
	note_sync(visit, &outcome, "close");
}

static void work(void *user)
{
	/* The first four only read. */
	static void (*const operations[])(struct visit *) = {
		read_some,  read_some,	read_some,  check_attributes, write_some,
		write_some, write_some, write_some, sync_all,	      truncate_somewhere,
	};
	while (keeps_working(user)) {
		struct visit visit;
		bool writes = chance(70);
		unsigned flags =
			(writes ? CLIENT_OPEN_WRITE : 0) | (chance(30) ? CLIENT_OPEN_LAYOUT : 0);
		if (!begin_visit(&visit, user, random_below(data_model.files_in_use), flags))
			return;
		while (chance(80) && keeps_working(user))
			for (uint64_t burst = 1 + random_below(4); burst > 0; burst--)
				operations[random_below(writes ? ARRAY_LEN(operations) : 4)](
					&visit);
		end_visit(&visit);
	}
}

static void choose_volume(struct user *user)
{
	data_model.is_apart = chance(70);
	data_model.rolled_back = 0;
	data_model.volume = data_model.is_apart ? "apart" : VOLUME_NAME;
	if (data_model.is_apart)
		API_MUST(NULL, "POST /v1/volumes {'name':'%s','segment_size':%d,'copies':%u}",
			 data_model.volume, (int)MIB, cluster.shape.copies);
	if (chance(30))
		API_MUST(NULL, "PATCH /v1/volumes/%s {'keep_versions':2}", data_model.volume);
	struct outcome found = { 0 };
	CALL(user, &found, client_lookup, user->client, NULL, data_model.volume);
	succeeded(user, &found, "find the volume");
	data_model.root = found.handle;
}

static void prepare(struct user *user)
{
	choose_volume(user);
	data_model.files_in_use = 1 + random_below(FILES);
	for (size_t i = 0; i < FILES; i++) {
		char name[16];
		struct visit visit;
		text_format(name, sizeof(name), "file%zu", i);
		file_model_init(&data_model.files[i], name);
		begin_visit(&visit, user, i, CLIENT_OPEN_CREATE);
		end_visit(&visit);
	}
}

static void read_whole(struct user *user, size_t file, struct buf *data)
{
	struct visit visit;
	begin_visit(&visit, user, file, 0);
	check_attributes(&visit);
	read_range(&visit, (struct range){ 0, FILE_BYTES }, data);
	end_visit(&visit);
}

/* Whichever of two writes at once has won, it has won for everyone. */
static uint64_t verify(struct user *user)
{
	struct user *without_layouts = user_new((struct client_options){ .no_layouts = true });
	for (size_t i = 0; i < FILES; i++) {
		struct buf direct = { 0 }, relayed = { 0 };
		read_whole(user, i, &direct);
		read_whole(without_layouts, i, &relayed);
		CHECK(slice_equal(buf_slice(&direct), buf_slice(&relayed)),
		      "%s reads differently by layout and through the server",
		      data_model.files[i].name);
		buf_free(&direct);
		buf_free(&relayed);
	}
	return data_model.judged;
}

static void release(void)
{
	for (size_t i = 0; i < FILES; i++)
		file_model_free(&data_model.files[i]);
	data_model.judged = 0;
}

const struct workload data_workload = { prepare, work, verify, release };
