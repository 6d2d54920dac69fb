/* bench_work.c: the workloads of `pontoon bench meta`, and the checks on their results. */
#include <inttypes.h>

#include "cli/bench_meta.h"

#define FILE_MODE 0644
#define CHANGED_MODE 0600
#define SMALL_FILE_BYTES (4 * KIB)
#define CREATE (CLIENT_OPEN_WRITE | CLIENT_OPEN_CREATE)

/* The first letters of names. */
enum { PLAIN = 'f', RENAMED = 'r', WITH_LAYOUT = 'l', WITH_DATA = 'w' };

static uint64_t scramble(uint64_t number) /* The last step of SplitMix64. */
{
	number = (number ^ number >> 30) * 0xbf58476d1ce4e5b9;
	number = (number ^ number >> 27) * 0x94d049bb133111eb;
	return number ^ number >> 31;
}

static uint32_t hash_of(const struct client_handle *handle)
{
	uint64_t hash = handle->len;
	for (size_t at = 0; at < handle->len; at += 8)
		hash = scramble(hash ^ load_u64(handle->bytes + at));
	return (uint32_t)hash;
}

static const struct client_handle *dir_of(const struct bench_worker *worker)
{
	const struct bench *bench = worker->bench;
	uint64_t clients = bench->client_count;
	uint64_t round = bench->dir_files ? worker->file / clients / bench->dir_files : 0;
	return &bench->dirs[(round * clients + worker->file % clients) % bench->dir_count];
}

static const char *name_file(struct bench_worker *worker, char letter)
{
	text_format(worker->name, sizeof(worker->name), "%c%" PRIu64 "%s", letter, worker->file,
		    worker->bench->suffix);
	return worker->name;
}

static void finish(struct bench_worker *worker, const struct client_result *result, bool correct)
{
	bench_note(worker, result, correct, 1);
	bench_go_on(worker);
}

static void on_done(void *arg, const struct client_result *result)
{
	finish(arg, result, true);
}

/* Ends the operation if this step of it has failed. */
static bool goes_on(struct bench_worker *worker, const struct client_result *result)
{
	if (result->err)
		on_done(worker, result);
	else if (result->file)
		worker->open_file = result->file;
	return !result->err;
}

static void open_file(struct bench_worker *worker, char letter, unsigned flags, client_done *done)
{
	client_open(worker->owner->client, dir_of(worker), name_file(worker, letter), flags,
		    FILE_MODE, done, worker);
}

static void then_close(void *arg, const struct client_result *result)
{
	struct bench_worker *worker = arg;
	if (goes_on(worker, result))
		client_close(worker->open_file, on_done, worker);
}

static void remove_file(struct bench_worker *worker, char letter)
{
	client_remove(worker->owner->client, dir_of(worker), name_file(worker, letter), on_done,
		      worker);
}

/* Empty files. */

static void on_created(void *arg, const struct client_result *result)
{
	struct bench_worker *worker = arg;
	struct bench *bench = worker->bench;
	uint64_t turn = worker->file / bench->client_count;
	bench->handle_hashes[worker->file] = hash_of(&result->handle);
	if (worker->owner == bench->clients && turn < BENCH_MAX_SERIAL_OPERATIONS)
		bench->serial_handles[turn] = result->handle;
	then_close(worker, result);
}

static void create(struct bench_worker *worker)
{
	open_file(worker, PLAIN, CREATE, on_created);
}

static bool is_as_made(const struct client_attrs *attrs)
{
	return attrs->type == NF4REG && attrs->mode == FILE_MODE && attrs->size == 0;
}

static void on_found(void *arg, const struct client_result *result)
{
	struct bench_worker *worker = arg;
	finish(worker, result,
	       is_as_made(&result->attrs) &&
		       hash_of(&result->handle) == worker->bench->handle_hashes[worker->file]);
}

static void lookup(struct bench_worker *worker)
{
	client_lookup(worker->owner->client, dir_of(worker), name_file(worker, PLAIN), on_found,
		      worker);
}

/* `salt` keeps one phase from warming the cache for the next. */
static void find_any(struct bench_worker *worker, uint64_t salt, client_done *done)
{
	const struct bench *bench = worker->bench;
	worker->file = scramble(scramble(bench->seed + salt) + worker->file) %
		       (bench->kept_files ? bench->kept_files : bench->files);
	text_format(worker->name, sizeof(worker->name), "%c%" PRIu64, PLAIN, worker->file);
	client_lookup(worker->owner->client, dir_of(worker), worker->name, done, worker);
}

static void on_found_kept(void *arg, const struct client_result *result)
{
	finish(arg, result, is_as_made(&result->attrs));
}

static void lookup_random(struct bench_worker *worker)
{
	find_any(worker, 0, worker->bench->kept_files ? on_found_kept : on_found);
}

static void then_touch(void *arg, const struct client_result *result)
{
	struct bench_worker *worker = arg;
	struct client_new_attrs attrs = { .set_mtime = true,
					  .mtime.seconds =
						  env_wall_ns(worker->bench->fs.env) / 1000000000 };
	if (goes_on(worker, result))
		client_setattr(worker->owner->client, &result->handle, &attrs, on_done, worker);
}

static void touch_random(struct bench_worker *worker)
{
	find_any(worker, 1, then_touch);
}

static void on_mode_set(void *arg, const struct client_result *result)
{
	finish(arg, result, result->attrs.mode == CHANGED_MODE);
}

static void setattr(struct bench_worker *worker)
{
	struct bench *bench = worker->bench;
	struct client_new_attrs attrs = { .set_mode = true, .mode = CHANGED_MODE };
	name_file(worker, PLAIN);
	client_setattr(worker->owner->client,
		       &bench->serial_handles[worker->file / bench->client_count], &attrs,
		       on_mode_set, worker);
}

static void rename_file(struct bench_worker *worker)
{
	char new_name[sizeof(worker->name)];
	memcpy(new_name, name_file(worker, RENAMED), sizeof(new_name));
	worker->bench->renamed = true;
	client_rename(worker->owner->client, dir_of(worker), name_file(worker, PLAIN),
		      dir_of(worker), new_name, on_done, worker);
}

/* Each file is there once. With the count, that leaves none out. */
static bool tick_off(struct bench *bench, const struct client_entry *entry)
{
	uint64_t file = strtoull(entry->name + 1, NULL, 10);
	if (entry->name[0] != (bench->renamed ? RENAMED : PLAIN) || entry->attrs.type != NF4REG ||
	    file >= bench->files || bench->listed[file])
		return false;
	bench->listed[file] = true;
	return true;
}

static void on_listed(void *arg, const struct client_result *result)
{
	struct bench_worker *worker = arg;
	struct bench *bench = worker->bench;
	bool correct = true;
	for (size_t i = 0; i < result->entry_count; i++)
		correct &= tick_off(bench, &result->entries[i]);
	bench_note(worker, result, correct, result->entry_count);
	if (result->err || result->eof)
		bench_go_on(worker);
	else
		client_readdir(worker->owner->client, &bench->dirs[worker->file], result->cookie,
			       result->cookie_verifier, on_listed, worker);
}

static void list(struct bench_worker *worker)
{
	text_format(worker->name, sizeof(worker->name), "directory %" PRIu64, worker->file);
	client_readdir(worker->owner->client, &worker->bench->dirs[worker->file], 0, 0, on_listed,
		       worker);
}

static void remove_plain(struct bench_worker *worker)
{
	remove_file(worker, worker->bench->renamed ? RENAMED : PLAIN);
}

static void on_missing(void *arg, const struct client_result *result)
{
	if (result->err == PT_ERR_NOT_FOUND)
		finish(arg, &(struct client_result){ 0 }, true);
	else
		finish(arg, result, false);
}

static void miss_removed(struct bench_worker *worker)
{
	client_lookup(worker->owner->client, dir_of(worker),
		      name_file(worker, worker->bench->renamed ? RENAMED : PLAIN), on_missing,
		      worker);
}

/* Empty files with a layout. If OPEN brings none, Linux asks again at its first write. */

static void then_get_layout(void *arg, const struct client_result *result)
{
	if (goes_on(arg, result))
		client_get_layout(result->file, 0, true, then_close, arg);
}

static void create_layout(struct bench_worker *worker)
{
	open_file(worker, WITH_LAYOUT, CREATE | CLIENT_OPEN_LAYOUT, then_get_layout);
}

static void remove_layout(struct bench_worker *worker)
{
	remove_file(worker, WITH_LAYOUT);
}

/* Files with data. */

static struct slice contents_of(const struct bench_worker *worker, uint8_t *out)
{
	uint64_t word = scramble(worker->bench->seed + worker->file);
	for (size_t at = 0; at < SMALL_FILE_BYTES; at += sizeof(word), word++)
		memcpy(out + at, &word, sizeof(word));
	return slice_of(out, SMALL_FILE_BYTES);
}

/* Closing syncs. */
static void then_write(void *arg, const struct client_result *result)
{
	uint8_t data[SMALL_FILE_BYTES];
	if (goes_on(arg, result))
		client_write(result->file, 0, contents_of(arg, data), then_close, arg);
}

static void create_4k(struct bench_worker *worker)
{
	open_file(worker, WITH_DATA, CREATE | CLIENT_OPEN_LAYOUT, then_write);
}

static void on_read(void *arg, const struct client_result *result)
{
	uint8_t data[SMALL_FILE_BYTES];
	bench_note(arg, result, slice_equal(result->data, contents_of(arg, data)), 0);
	then_close(arg, result);
}

static void then_read(void *arg, const struct client_result *result)
{
	if (goes_on(arg, result))
		client_read(result->file, 0, SMALL_FILE_BYTES + 1, on_read, arg);
}

static void read_4k(struct bench_worker *worker)
{
	open_file(worker, WITH_DATA, CLIENT_OPEN_READ, then_read);
}

static void on_held(void *arg, const struct client_result *result)
{
	struct bench_worker *worker = arg;
	struct bench *bench = worker->bench;
	if (!bench->open_files)
		bench->open_files = mem_zalloc(bench->files * sizeof(struct client_file *));
	bench->open_files[worker->file] = result->file;
	finish(worker, result, result->attrs.size == SMALL_FILE_BYTES);
}

static void hold_open(struct bench_worker *worker)
{
	open_file(worker, WITH_DATA, CLIENT_OPEN_READ | CLIENT_OPEN_WRITE, on_held);
}

static struct client_file *held_file(struct bench_worker *worker)
{
	name_file(worker, WITH_DATA);
	return worker->bench->open_files[worker->file];
}

static void layoutget_read(struct bench_worker *worker)
{
	client_get_layout(held_file(worker), 0, false, on_done, worker);
}

static void layoutget_write(struct bench_worker *worker)
{
	client_get_layout(held_file(worker), 0, true, on_done, worker);
}

static void close_held(struct bench_worker *worker)
{
	client_close(held_file(worker), on_done, worker);
}

static void remove_4k(struct bench_worker *worker)
{
	remove_file(worker, WITH_DATA);
}

const struct bench_phase bench_phases[] = {
	{ "create", create, .traits = BENCH_USUAL | BENCH_WHEN_KEEPING | BENCH_CHANGES },
	{ "lookup", lookup, "create", .traits = BENCH_USUAL | BENCH_WHEN_KEEPING },
	{ "lookup_random", lookup_random, "create", .traits = BENCH_ON_KEPT_FILES },
	{ "touch_random", touch_random, "create", .traits = BENCH_ON_KEPT_FILES | BENCH_CHANGES },
	{ "setattr", setattr, "create", BENCH_ONE_AT_A_TIME, BENCH_USUAL | BENCH_CHANGES },
	{ "rename", rename_file, "create", .traits = BENCH_USUAL | BENCH_CHANGES },
	{ "readdir", list, "create", BENCH_EACH_DIRECTORY, BENCH_USUAL },
	{ "remove", remove_plain, "create", .traits = BENCH_USUAL | BENCH_CHANGES | BENCH_CLEANS },
	{ "miss_removed", miss_removed, "remove", BENCH_SAMPLE, BENCH_HELPS },

	{ "create_layout", create_layout,
	  .traits = BENCH_USUAL | BENCH_CHANGES | BENCH_NEEDS_LAYOUTS },
	{ "remove_layout", remove_layout, "create_layout",
	  .traits = BENCH_USUAL | BENCH_CHANGES | BENCH_NEEDS_LAYOUTS | BENCH_CLEANS },

	{ "create_4k", create_4k, .traits = BENCH_CHANGES },
	{ "read_4k", read_4k, "create_4k", BENCH_SAMPLE, BENCH_HELPS },
	{ "open_to_read", hold_open, "create_4k", .traits = BENCH_PREPARES },
	{ "layoutget_read", layoutget_read, "open_to_read",
	  .traits = BENCH_CHANGES | BENCH_NEEDS_LAYOUTS },
	{ "close_after_read", close_held, "open_to_read", .traits = BENCH_HELPS },
	{ "open_to_write", hold_open, "create_4k", .traits = BENCH_PREPARES },
	{ "layoutget_write", layoutget_write, "open_to_write",
	  .traits = BENCH_CHANGES | BENCH_NEEDS_LAYOUTS },
	{ "close_after_write", close_held, "open_to_write", .traits = BENCH_HELPS },
	{ "remove_4k", remove_4k, "create_4k", .traits = BENCH_CHANGES | BENCH_CLEANS },
	{ 0 },
};

_Static_assert(ARRAY_LEN(bench_phases) <= 32, "a set of phases is 32 bits");
