/* A store gets its final name only when it is whole:
 *
 *   store        the one in use
 *   store.next   a whole store that replaces it; renaming to this commits an install
 *   store.empty  a first store that is being made */
#include "kv/directory.h"

#include <libgen.h>
#include <limits.h>

#include "common/disk_fault.h"

struct paths {
	const char *dir;
	char store[PATH_MAX], next[PATH_MAX], empty[PATH_MAX];
};

static pt_err make_paths(const char *dir, struct paths *paths, struct error *error)
{
	paths->dir = dir;
	if (!text_format(paths->store, PATH_MAX, "%s/store", dir) ||
	    !text_format(paths->next, PATH_MAX, "%s/store.next", dir) ||
	    !text_format(paths->empty, PATH_MAX, "%s/store.empty", dir))
		return error_set(error, PT_ERR_NAME_TOO_LONG,
				 "the data directory's path is too long");
	return PT_OK;
}

uint64_t directory_durable_index(struct kv_backend *backend)
{
	struct buf value = { 0 };
	if (!backend->ops->get_durable(backend, INDEX_KEY, &value) || value.len != 8)
		fatal("the store has lost its applied index");
	uint64_t index = load_u64(value.data);
	buf_free(&value);
	return index;
}

unsigned directory_format(struct kv_backend *backend)
{
	struct buf value = { 0 };
	uint32_t format = 0;
	if (backend->ops->get(backend, FORMAT_KEY, &value) && value.len >= 4)
		format = load_u32(value.data);
	buf_free(&value);
	return format;
}

static pt_err check_format(struct kv_backend *backend, const char *path, struct error *error)
{
	struct buf value = { 0 };
	unsigned format = directory_format(backend);
	bool has_index = backend->ops->get(backend, INDEX_KEY, &value) && value.len == 8;
	buf_free(&value);

	if (format > KV_NEWEST_FORMAT)
		return error_set(
			error, PT_ERR_UNSUPPORTED,
			"the store in %s has format %u, and this version of Pontoon reads up "
			"to format %u. Its data is intact. Run a newer version",
			path, format, KV_NEWEST_FORMAT);
	if (format == 0 || !has_index)
		return error_set(error, PT_ERR_CORRUPT,
				 "%s is not a Pontoon store: it names no format or index", path);
	return PT_OK;
}

static pt_err open_checked(struct env *env, const struct kv_options *options, const char *path,
			   struct kv_backend **backend, struct error *error)
{
	if (!env_exists(env, path))
		return error_set(error, PT_ERR_NOT_FOUND, "there is no store in %s", path);
	struct kv_backend *opened;
	TRY(options->open_backend(env, path, options, &opened, error));
	pt_err err = check_format(opened, path, error);
	if (err == PT_OK)
		*backend = opened;
	else
		opened->ops->close(opened);
	return err;
}

void directory_label(struct kv_backend *backend, unsigned format, uint64_t index)
{
	uint8_t format_bytes[4], index_bytes[8];
	store_u32(format_bytes, format);
	store_u64(index_bytes, index);
	struct kv_write writes[] = {
		{ .key = FORMAT_KEY, .value = slice_of(format_bytes, sizeof(format_bytes)) },
		{ .key = INDEX_KEY, .value = slice_of(index_bytes, sizeof(index_bytes)) },
	};
	backend->ops->write(backend, writes, ARRAY_LEN(writes));
	backend->ops->flush(backend);
}

static pt_err make_empty(struct env *env, const struct kv_options *options,
			 const struct paths *paths, struct error *error)
{
	TRY(env_remove(env, paths->empty, error));
	struct kv_backend *backend;
	TRY(options->open_backend(env, paths->empty, options, &backend, error));
	directory_label(backend, 1, 0);
	backend->ops->close(backend);
	return env_rename(env, paths->empty, paths->store, error);
}

static pt_err promote_next(struct env *env, const struct paths *paths, struct error *error)
{
	/* The new store's name must be durable before any of the old one goes. */
	TRY(env_dir_sync(env, paths->dir, error));
	TRY(env_remove(env, paths->store, error));
	TRY(env_dir_sync(env, paths->dir, error));
	return env_rename(env, paths->next, paths->store, error);
}

pt_err directory_open(struct env *env, const struct kv_options *options,
		      struct kv_backend **backend, struct error *error)
{
	struct paths paths;
	TRY(make_paths(options->dir, &paths, error));
	if (env_exists(env, paths.next))
		TRY(promote_next(env, &paths, error));
	if (!env_exists(env, paths.store))
		TRY(make_empty(env, options, &paths, error));
	/* What is found now counts as flushed, but a killed process may not have synced names. */
	TRY(env_dir_sync(env, paths.store, error));
	TRY(env_dir_sync(env, paths.dir, error));
	return open_checked(env, options, paths.store, backend, error);
}

static pt_err sync_parent(struct env *env, const char *path, struct error *error)
{
	char *copy = text_copy(path);
	pt_err err = env_dir_sync(env, dirname(copy), error);
	free(copy);
	return err;
}

static pt_err commit_install(struct env *env, const struct kv_options *options, const char *path,
			     const struct paths *paths, struct error *error)
{
	struct kv_backend *trial = NULL;
	TRY(open_checked(env, options, path, &trial, error));
	INVARIANT(trial);
	trial->ops->close(trial);
	return env_rename(env, path, paths->next, error);
}

pt_err directory_install(struct env *env, const struct kv_options *options, const char *path,
			 struct kv_backend **backend, struct error *error)
{
	struct paths paths;
	TRY(make_paths(options->dir, &paths, error));
	if (commit_install(env, options, path, &paths, error) != PT_OK) {
		(void)env_remove(env, path, NULL);
		return error_prefix(error, "cannot install a checkpoint");
	}
	(*backend)->ops->close(*backend);
	*backend = NULL;
	if (promote_next(env, &paths, error) != PT_OK || sync_parent(env, path, error) != PT_OK)
		disk_fault_stop(options->dir, error); /* The next start finishes it. */
	return PT_OK;
}
