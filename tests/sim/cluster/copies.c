/* copies.c: an administrator takes snapshots and clones of data.h's files while they are being
 * written, reads them again and again, and rolls their volume back. */
#include "common/log.h"
#include "mds/fs/segment.h"
#include "mds/ops/admin.h"
#include "tests/sim/cluster/api.h"
#include "tests/sim/cluster/data.h"
#include "tests/sim/cluster/workload.h"

#define MAX_CAPTURES 4

struct image {
	char path[64];
	struct file_model history; /* As it was when the copy had been made. */
	uint64_t size;
	struct buf windows[BOUNDARIES];
	bool has_unverified;
};

/* A snapshot of all files, or a clone of one. */
struct capture {
	char name[24]; /* Empty if the place is free. */
	bool is_snapshot;
	size_t image_count;
	struct image images[FILES];
	uint64_t began;
	uint64_t takeovers; /* In the cluster, before it was first read. */
	bool is_certain;    /* It has been seen with no copy that awaits comparing. */
};

static struct {
	struct user *direct, *relayed;
	struct capture captures[MAX_CAPTURES];
	uint64_t judged;
} model;

static struct client_file *open_path(struct user *user, const char *path, uint64_t *size)
{
	struct outcome found = { 0 }, opened = { 0 };
	MUST(user, &found, client_lookup, user->client, NULL, path);
	MUST(user, &opened, client_open, user->client, &found.handle, NULL, CLIENT_OPEN_READ, 0);
	*size = found.attrs.size;
	return opened.file;
}

static void read_image(struct image *image)
{
	struct user *user = chance(70) ? model.direct : model.relayed;
	struct client_file *file = open_path(user, image->path, &image->size);
	for (size_t i = 0; i < BOUNDARIES; i++) {
		struct range window = data_window(i);
		image->windows[i] = (struct buf){ 0 };
		struct outcome read = { .data = &image->windows[i] };
		MUST(user, &read, client_read, file, window.start, window.end - window.start);
	}
	DO(user, client_close, file);
}

static void free_image(struct image *image)
{
	for (size_t i = 0; i < BOUNDARIES; i++)
		buf_free(&image->windows[i]);
}

static uint64_t newest_stamp(const struct image *image)
{
	uint64_t newest = 0;
	for (size_t i = 0; i < BOUNDARIES; i++)
		for (size_t at = 0; at < image->windows[i].len; at += CELL_BYTES)
			newest = MAX(newest, load_u64(image->windows[i].data + at));
	return newest;
}

static void judge(const struct image *image, uint64_t began)
{
	log_debug("judging %s as of tick %" PRIu64, image->path, began);
	file_model_judge_size(&image->history, began, image->size);
	for (size_t window = 0; window < BOUNDARIES; window++)
		file_model_judge_read(&image->history, model.relayed, began, data_window(window),
				      buf_slice(&image->windows[window]));
	model.judged++;
}

/* A stamp is the tick at which its write began. So whatever had been synced before the newest
 * write that is in any of the files must be in them too, as after a crash. */
static void read_and_judge(struct capture *capture, uint64_t began)
{
	capture->began = began;
	capture->takeovers = cluster.takeovers;
	for (size_t i = 0; i < capture->image_count; i++) {
		read_image(&capture->images[i]);
		began = MAX(began, newest_stamp(&capture->images[i]));
	}
	for (size_t i = 0; i < capture->image_count; i++)
		judge(&capture->images[i], began);
}

static void check_mirror(const struct image *image, const struct blob *blob,
			 const struct copy *copy)
{
	char name[ENGINE_NAME_SIZE];
	copy_name(copy, name);
	size_t server = 0;
	while (cluster.data_server_ids[server] != copy->server)
		server++;
	const struct data_file *file =
		map_get(&cluster.data_servers[server].files, slice_of_text(name));
	if (!file && cluster.data_servers[server].was_wiped)
		return;
	CHECK(file, "data file %s of %s is missing", name, image->path);
	for (size_t i = 0; i < BOUNDARIES; i++) {
		const struct buf *window = &image->windows[i];
		uint64_t start = MAX(data_window(i).start, blob->offset);
		uint64_t end = MIN(data_window(i).start + window->len, blob->length);
		if (start >= end)
			continue;
		struct buf bytes = { 0 };
		data_file_read(file, start, end - start, &bytes);
		CHECK(slice_equal(
			      buf_slice(&bytes),
			      slice_of(window->data + (start - data_window(i).start), end - start)),
		      "data file %s is ok, and has other bytes than %s", name, image->path);
		buf_free(&bytes);
	}
}

static void check_mirrors(struct task *task, void *arg)
{
	struct image *image = arg;
	struct request request = { .task = *task };
	struct volume volume;
	struct inode inode;
	struct error error;
	char path[sizeof(image->path) + 1];
	text_format(path, sizeof(path), "/%s", image->path);
	CHECK(admin_resolve(&request, path, false, &volume, &inode, &error) == PT_OK, "%s",
	      error.message);
	image->has_unverified = false;
	for (struct blob blob = { .end = 0 }; segment_next(task, &inode, blob.end, &blob);) {
		for (size_t i = 0; i < blob_ok_copies(&blob) && !blob.copies[i].cold; i++)
			check_mirror(image, &blob, &blob.copies[i]);
		image->has_unverified |= blob_ok_copies(&blob) < blob_current_copies(&blob);
	}
}

/* The one exception: if the only ok copy is lost, one that has not been compared takes over, and
 * may differ in the writes that were in flight. It must still have all that was synced. */
static void check_unchanged(struct capture *capture)
{
	bool is_certain = true;
	for (size_t i = 0; i < capture->image_count; i++) {
		struct image *image = &capture->images[i], again = *image;
		read_image(&again);
		bool same = again.size == image->size;
		for (size_t window = 0; window < BOUNDARIES; window++)
			same &= slice_equal(buf_slice(&again.windows[window]),
					    buf_slice(&image->windows[window]));
		judge(&again, capture->began);
		free_image(&again);
		const struct mds_host *leader = cluster_await_leader();
		if (!capture->is_certain && cluster.takeovers != capture->takeovers)
			return;
		CHECK(same, "%s has changed", image->path);
		image->has_unverified = true;
		cluster_note_data_servers();
		if (leader->term == cluster.newest_term)
			core_peek(node_mds(leader->node)->core, check_mirrors, image);
		is_certain &= !image->has_unverified;
		model.judged++;
	}
	capture->is_certain |= is_certain;
}

static void forget(struct capture *capture)
{
	for (size_t i = 0; i < capture->image_count; i++)
		free_image(&capture->images[i]);
	*capture = (struct capture){ 0 };
}

static void discard(struct capture *capture)
{
	check_unchanged(capture);
	if (capture->is_snapshot)
		API_MUST(NULL, "DELETE /v1/volumes/%s/snapshots/%s", data_model.volume,
			 capture->name);
	else
		DO(model.direct, client_remove, model.direct->client, &data_model.root,
		   capture->name);
	forget(capture);
}

static bool was_done(unsigned status)
{
	CHECK(status < 300 || status == API_OBSTRUCTED, "the API answers %u", status);
	return status < 300;
}

static void take_snapshot(struct capture *capture)
{
	if (!was_done(API(NULL, "POST /v1/volumes/%s/snapshots {'name':'%s'}", data_model.volume,
			  capture->name)))
		return;
	capture->is_snapshot = true;
	capture->image_count = data_model.files_in_use;
	for (size_t i = 0; i < capture->image_count; i++) {
		struct image *image = &capture->images[i];
		image->history = data_model.files[i];
		text_format(image->path, sizeof(image->path), "%s/.snapshot/%s/%s",
			    data_model.volume, capture->name, image->history.name);
	}
}

static void note_clone(struct capture *capture, const struct file_model *source)
{
	struct image *image = &capture->images[capture->image_count++];
	image->history = *source;
	text_format(image->path, sizeof(image->path), "%s/%s", data_model.volume, capture->name);
}

static void clone_by_api(struct capture *capture)
{
	const struct file_model *source = &data_model.files[random_below(data_model.files_in_use)];
	if (was_done(API(NULL, "POST /v1/clone {'from':'/%s/%s','to':'/%s/%s'}", data_model.volume,
			 source->name, data_model.volume, capture->name)))
		note_clone(capture, source);
}

static void clone_by_nfs(struct capture *capture)
{
	const struct file_model *source = &data_model.files[random_below(data_model.files_in_use)];
	struct user *user = model.direct;
	struct outcome from = { 0 }, to = { 0 };
	MUST(user, &from, client_open, user->client, &data_model.root, source->name,
	     CLIENT_OPEN_READ, 0);
	MUST(user, &to, client_open, user->client, &data_model.root, capture->name,
	     CLIENT_OPEN_WRITE | CLIENT_OPEN_CREATE, 0644);
	struct outcome cloned = { 0 };
	/* For a data server that is down. */
	bool refused = CALL(user, &cloned, client_clone, from.file, to.file, 0, 0) == PT_ERR_IO;
	if (!refused && succeeded(user, &cloned, "clone"))
		note_clone(capture, source);
	DO(user, client_close, from.file);
	DO(user, client_close, to.file);
	if (refused)
		DO(user, client_remove, user->client, &data_model.root, capture->name);
}

static void fill(struct capture *capture)
{
	static void (*const ways[])(struct capture *) = { take_snapshot, take_snapshot,
							  clone_by_api, clone_by_nfs };
	uint64_t began = tick();
	text_format(capture->name, sizeof(capture->name), "copy%" PRIu64, began);
	ways[random_below(ARRAY_LEN(ways))](capture);
	if (!capture->image_count) {
		forget(capture);
		return;
	}
	read_and_judge(capture, began);
	check_unchanged(capture);
}

/* To the model it is a user who empties each file, and writes it again as it was. */
static void roll_back(struct capture *capture)
{
	for (struct capture *other = model.captures; other < model.captures + MAX_CAPTURES; other++)
		if (other->name[0] && !other->is_snapshot)
			discard(other);
	for (size_t i = 0; i < capture->image_count; i++) {
		struct file_model *file = &data_model.files[i];
		file_model_truncate(file, model.direct, 0);
		for (size_t window = 0; window < BOUNDARIES; window++)
			file_model_rewrite(file, model.direct, data_window(window).start,
					   buf_slice(&capture->images[i].windows[window]));
		file_model_truncate(file, model.direct, capture->images[i].size);
	}
	data_model.rolled_back = NEVER;
	bool done = was_done(API(NULL, "POST /v1/volumes/%s/snapshots/%s/rollback {'force':true}",
				 data_model.volume, capture->name));
	data_model.rolled_back = tick();
	for (size_t i = 0; i < capture->image_count; i++)
		(done ? file_model_synced : file_model_refused)(&data_model.files[i], model.direct);
}

static bool can_roll_back_to(const struct capture *capture)
{
	return data_model.is_apart && capture->is_snapshot && capture->is_certain;
}

static void work(void *user)
{
	while (user == user_at(0) && keeps_working(user)) {
		struct capture *capture = &model.captures[random_below(MAX_CAPTURES)];
		if (!capture->name[0])
			fill(capture);
		else if (can_roll_back_to(capture) && chance(40))
			roll_back(capture);
		else
			(chance(60) ? discard : check_unchanged)(capture);
		sleep_ms(random_below(400));
	}
}

static void prepare(struct user *user UNUSED)
{
	model.direct = user_new((struct client_options){ .minor_version = 2, .silence_ms = 600 });
	model.relayed = user_new((struct client_options){ .no_layouts = true, .silence_ms = 600 });
	model.direct->spared = model.relayed->spared = true;
}

static uint64_t verify(struct user *user UNUSED)
{
	for (size_t i = 0; i < MAX_CAPTURES; i++)
		if (model.captures[i].name[0])
			discard(&model.captures[i]);
	return model.judged;
}

static void release(void)
{
	model.judged = 0;
}

const struct workload copies_workload = { prepare, work, verify, release };
