#include "tests/sim/store/sim_store.h"

#include <limits.h>
#include <xxhash.h>

#include "kv/backend.h"

#define IMAGE_FORMAT 1
#define CHECKSUM_BYTES 8
/* Every so many scans that may give up do, as RocksDB's would among tombstones. */
#define GIVE_UP_INTERVAL 4

/* The key's and the value's bytes follow it. */
struct sim_row {
	struct slice key, value;
};

struct sim_store {
	struct kv_backend backend;
	struct env *env;
	char *path;
	struct sim_row **rows; /* Sorted. */
	size_t count;
	struct buf image; /* What the file holds: the format, sized keys and values, a checksum. */
	unsigned impatient_scans;
};

static struct sim_store *store_of(struct kv_backend *backend)
{
	return CONTAINER_OF(backend, struct sim_store, backend);
}

static struct sim_row *row_new(struct slice key, struct slice value)
{
	struct sim_row *row = mem_alloc(sizeof(*row) + key.len + value.len);
	uint8_t *bytes = (uint8_t *)(row + 1);
	row->key = slice_of(memcpy(bytes, key.data, key.len), key.len);
	row->value = slice_of(memcpy(bytes + key.len, value.data, value.len), value.len);
	return row;
}

static size_t first_from(const struct sim_store *store, struct slice key)
{
	size_t low = 0;
	size_t high = store->count;
	while (low < high) {
		size_t middle = (low + high) / 2;
		if (slice_compare(store->rows[middle]->key, key) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static bool found(struct buf *out, struct slice value)
{
	out->len = 0;
	buf_put(out, value.data, value.len);
	return true;
}

static bool store_get(struct kv_backend *backend, struct slice key, struct buf *value)
{
	const struct sim_store *store = store_of(backend);
	size_t at = first_from(store, key);
	return at < store->count && slice_equal(store->rows[at]->key, key) &&
	       found(value, store->rows[at]->value);
}

static struct reader image_rows(const struct buf *image)
{
	return reader_of(slice_of(image->data + 1, image->len - 1 - CHECKSUM_BYTES));
}

static bool image_next(struct reader *rows, struct sim_row *row)
{
	row->key = read_sized(rows, KV_MAX_KEY_BYTES);
	row->value = read_sized(rows, KV_MAX_TXN_BYTES);
	return !rows->failed;
}

static bool store_get_durable(struct kv_backend *backend, struct slice key, struct buf *value)
{
	struct reader rows = image_rows(&store_of(backend)->image);
	for (struct sim_row row; image_next(&rows, &row);)
		if (slice_equal(row.key, key))
			return found(value, row.value);
	return false;
}

static bool store_scan(struct kv_backend *backend, struct slice from, struct slice end,
		       bool may_give_up, kv_visit *visit, void *arg)
{
	struct sim_store *store = store_of(backend);
	if (may_give_up && ++store->impatient_scans % GIVE_UP_INTERVAL == 0)
		return false;
	for (size_t at = first_from(store, from); at < store->count; at++) {
		const struct sim_row *row = store->rows[at];
		if (slice_compare(row->key, end) >= 0 || !visit(arg, row->key, row->value))
			break;
	}
	return true;
}

static void store_refresh(UNUSED struct kv_backend *backend)
{
	/* Scans read the rows themselves, so they are never behind. */
}

static void store_write(struct kv_backend *backend, const struct kv_write *sorted, size_t count)
{
	struct sim_store *store = store_of(backend);
	struct sim_row **merged = mem_resize(NULL, store->count + count, sizeof(struct sim_row *));
	size_t merged_count = 0;
	size_t at = 0;
	for (const struct kv_write *write = sorted; write < sorted + count; write++) {
		INVARIANT(write == sorted || slice_compare(write[-1].key, write->key) < 0);
		while (at < store->count && slice_compare(store->rows[at]->key, write->key) < 0)
			merged[merged_count++] = store->rows[at++];
		if (at < store->count && slice_equal(store->rows[at]->key, write->key))
			free(store->rows[at++]);
		if (!write->is_deletion)
			merged[merged_count++] = row_new(write->key, write->value);
	}
	while (at < store->count)
		merged[merged_count++] = store->rows[at++];
	free(store->rows);
	store->rows = merged;
	store->count = merged_count;
}

static void encode_image(const struct sim_store *store, struct buf *image)
{
	image->len = 0;
	buf_put_u8(image, IMAGE_FORMAT);
	for (size_t i = 0; i < store->count; i++) {
		buf_put_sized(image, store->rows[i]->key);
		buf_put_sized(image, store->rows[i]->value);
	}
	buf_put_u64(image, XXH3_64bits(image->data, image->len));
}

static pt_err save_image(struct env *env, const char *dir, const struct buf *image,
			 struct error *error)
{
	char path[PATH_MAX];
	char new_path[PATH_MAX];
	text_format(path, sizeof(path), "%s/rows", dir);
	text_format(new_path, sizeof(new_path), "%s/rows.new", dir);
	TRY(env_remove(env, new_path, error));
	struct env_file *file;
	TRY(env_file_open(env, new_path, ENV_OPEN_WRITE | ENV_OPEN_CREATE, &file, error));
	pt_err err = env_file_write(file, 0, buf_slice(image), error);
	if (err == PT_OK)
		err = env_file_sync(file, error);
	env_file_close(file);
	TRY(err);
	TRY(env_rename(env, new_path, path, error));
	return env_dir_sync(env, dir, error);
}

static void store_flush(struct kv_backend *backend)
{
	struct sim_store *store = store_of(backend);
	struct error error;
	encode_image(store, &store->image);
	if (save_image(store->env, store->path, &store->image, &error) != PT_OK)
		fatal("cannot flush the simulated store: %s", error.message);
}

static pt_err store_checkpoint(struct kv_backend *backend, const char *path, struct error *error)
{
	struct sim_store *store = store_of(backend);
	if (env_exists(store->env, path))
		return error_set(error, PT_ERR_EXISTS, "cannot make the checkpoint %s: it exists",
				 path);
	TRY(env_dir_make(store->env, path, error));
	struct buf image = { 0 };
	encode_image(store, &image);
	pt_err err = save_image(store->env, path, &image, error);
	buf_free(&image);
	return err;
}

static void *store_pin(struct kv_backend *backend)
{
	struct buf *image = mem_zalloc(sizeof(*image));
	encode_image(store_of(backend), image);
	return image;
}

static void store_unpin(UNUSED struct kv_backend *backend, void *image)
{
	buf_free(image);
	free(image);
}

static void store_scan_pinned(UNUSED struct kv_backend *backend, void *image, struct slice from,
			      kv_visit *visit, void *arg)
{
	struct reader rows = image_rows(image);
	struct sim_row row;
	while (image_next(&rows, &row) && slice_compare(row.key, from) < 0)
		continue;
	while (!rows.failed && visit(arg, row.key, row.value))
		image_next(&rows, &row);
}

static void store_close(struct kv_backend *backend)
{
	struct sim_store *store = store_of(backend);
	for (size_t i = 0; i < store->count; i++)
		free(store->rows[i]);
	free(store->rows);
	buf_free(&store->image);
	free(store->path);
	free(store);
}

static const struct kv_backend_ops store_ops = {
	.get = store_get,
	.get_durable = store_get_durable,
	.scan = store_scan,
	.refresh = store_refresh,
	.write = store_write,
	.checkpoint = store_checkpoint,
	.flush = store_flush,
	.pin = store_pin,
	.unpin = store_unpin,
	.scan_pinned = store_scan_pinned,
	.close = store_close,
};

static pt_err read_file(struct env *env, const char *path, struct buf *out, struct error *error)
{
	struct env_file *file;
	TRY(env_file_open(env, path, 0, &file, error));
	uint64_t size;
	pt_err err = env_file_size(file, &size, error);
	if (err == PT_OK)
		err = env_file_read(file, 0, buf_reserve(out, size), size, &out->len, error);
	env_file_close(file);
	return err;
}

static bool image_is_whole(const struct buf *image)
{
	if (image->len <= CHECKSUM_BYTES || image->data[0] != IMAGE_FORMAT)
		return false;
	size_t len = image->len - CHECKSUM_BYTES;
	return load_u64(image->data + len) == XXH3_64bits(image->data, len);
}

static pt_err load(struct sim_store *store, struct error *error)
{
	char path[PATH_MAX];
	text_format(path, sizeof(path), "%s/rows", store->path);
	if (env_exists(store->env, path))
		TRY(read_file(store->env, path, &store->image, error));
	if (!image_is_whole(&store->image))
		return error_set(error, PT_ERR_CORRUPT, "%s is missing or damaged", path);

	size_t capacity = 0;
	struct reader rows = image_rows(&store->image);
	for (struct sim_row row; image_next(&rows, &row);) {
		if (store->count == capacity) {
			capacity = MAX(2 * capacity, 64);
			store->rows = mem_resize(store->rows, capacity, sizeof(struct sim_row *));
		}
		store->rows[store->count++] = row_new(row.key, row.value);
	}
	return PT_OK;
}

static pt_err create(struct sim_store *store, struct error *error)
{
	TRY(env_dir_make(store->env, store->path, error));
	encode_image(store, &store->image);
	return save_image(store->env, store->path, &store->image, error);
}

pt_err sim_store_open(struct env *env, const char *path, UNUSED const struct kv_options *options,
		      struct kv_backend **backend, struct error *error)
{
	struct sim_store *store = mem_alloc(sizeof(*store));
	*store = (struct sim_store){ .backend = { &store_ops },
				     .env = env,
				     .path = text_copy(path) };
	pt_err err = env_exists(env, path) ? load(store, error) : create(store, error);
	if (err == PT_OK)
		*backend = &store->backend;
	else
		store_close(&store->backend);
	return err;
}
