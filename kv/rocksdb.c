/* The RocksDB back end. It has one column family and no write-ahead log: the Raft log is that. */
#include <errno.h>
#include <limits.h>
#include <rocksdb/c.h>

#include "common/disk_fault.h"
#include "kv/backend.h"

#define READ_TIER_PERSISTED 2
#define BLOOM_BITS_PER_KEY 10
/* How many deleted keys a scan that may give up passes first. */
#define MAX_SKIPPED_KEYS 64
/* A file is compacted early if any run of this many keys has this many deletions. */
#define DELETION_WINDOW_KEYS 4096
#define DELETION_TRIGGER_KEYS 2048
#define ROOM_TO_OPEN_BYTES MIB

static const char tuning[] = "write_buffer_size=32M;"
			     "max_write_buffer_number=4;"
			     "max_background_jobs=4;"
			     "memtable_whole_key_filtering=true;"
			     /* Batches are sorted, so a key's place is near that of the last. */
			     "memtable_insert_with_hint_prefix_extractor=fixed:1;"
			     "memtable_prefix_bloom_size_ratio=0.02;"
			     "level_compaction_dynamic_level_bytes=true;"
			     /* Level 0 spans all keys, and so rewrites all of the next. */
			     "max_bytes_for_level_base=32M;"
			     "target_file_size_base=8M;"
			     "target_file_size_multiplier=2;"
			     "compression=kLZ4Compression;"
			     /* Spreads out write-back, which would hold up the log's syncs. */
			     "bytes_per_sync=1M;"
			     /* Closing an iterator on the loop must not delete files there. */
			     "avoid_unnecessary_blocking_io=true;"
			     /* Guesses at a file's size would take the last free space. */
			     "allow_fallocate=false;"
			     "max_open_files=1024;"
			     "max_manifest_file_size=16M;"
			     /* RocksDB 7.8 aborts if it logs after its LOG met a full disk. */
			     "info_log_level=HEADER_LEVEL;"
			     "keep_log_file_num=3;"
			     "stats_dump_period_sec=0;"
			     "stats_persist_period_sec=0";

/* Making an iterator costs more than a seek, so one serves every scan between two batches. */
struct scanner {
	rocksdb_readoptions_t *options;
	rocksdb_iterator_t *iterator;
	struct buf end; /* The iterator reads its bound from here, through `options`. */
};

struct rocks {
	struct kv_backend backend;
	struct env *env;
	char *dir; /* The data directory. */
	rocksdb_t *db;
	rocksdb_readoptions_t *read_options, *durable_options;
	rocksdb_writeoptions_t *write_options;
	struct scanner patient, impatient;
};

static struct rocks *rocks_of(struct kv_backend *backend)
{
	return CONTAINER_OF(backend, struct rocks, backend);
}

/* The C interface gives only text. */
static pt_err code_of(const char *problem)
{
	static const int causes[] = { ENOSPC, EDQUOT, EACCES, EROFS, EIO };
	for (size_t i = 0; i < ARRAY_LEN(causes); i++)
		if (strstr(problem, strerror(causes[i])))
			return error_from_errno(causes[i]);
	if (strstr(problem, "Corruption") == problem || strstr(problem, "does not exist"))
		return PT_ERR_CORRUPT;
	if (strstr(problem, "lock file") || strstr(problem, "lock hold"))
		return PT_ERR_IN_USE;
	return PT_ERR_IO;
}

/* Frees `problem`. */
static pt_err error_from_problem(struct error *error, const char *action, const char *path,
				 char *problem)
{
	pt_err code = error_set(error, code_of(problem), "cannot %s %s: %s", action, path, problem);
	rocksdb_free(problem);
	return code;
}

static void must_succeed(const struct rocks *rocks, const char *action, char *problem)
{
	struct error error;
	if (!problem)
		return;
	error_from_problem(&error, action, "the store", problem);
	disk_fault_stop(rocks->dir, &error);
}

static uint64_t property(const struct rocks *rocks, const char *name)
{
	uint64_t value = 0;
	(void)rocksdb_property_int(rocks->db, name, &value);
	return value;
}

static bool has_failed_in_background(const struct rocks *rocks)
{
	return property(rocks, "rocksdb.background-errors") > 0;
}

static struct kv_figures rocks_figures(struct kv_backend *backend)
{
	const struct rocks *rocks = rocks_of(backend);
	return (struct kv_figures){
		.file_bytes = property(rocks, "rocksdb.live-sst-files-size"),
		.keys = property(rocks, "rocksdb.estimate-num-keys"),
		.memtable_bytes = property(rocks, "rocksdb.cur-size-all-mem-tables"),
		.block_cache_bytes = property(rocks, "rocksdb.block-cache-usage"),
		.compactions = property(rocks, "rocksdb.num-running-compactions"),
		.compaction_bytes = property(rocks, "rocksdb.estimate-pending-compaction-bytes"),
		.stalled = property(rocks, "rocksdb.is-write-stopped") ||
			   property(rocks, "rocksdb.actual-delayed-write-rate"),
	};
}

static bool get_with(struct rocks *rocks, const rocksdb_readoptions_t *options, struct slice key,
		     struct buf *value)
{
	char *problem = NULL;
	rocksdb_pinnableslice_t *pinned =
		rocksdb_get_pinned(rocks->db, options, (const char *)key.data, key.len, &problem);
	must_succeed(rocks, "read", problem);
	if (!pinned)
		return false;
	size_t len;
	const char *data = rocksdb_pinnableslice_value(pinned, &len);
	value->len = 0;
	buf_put(value, data, len);
	rocksdb_pinnableslice_destroy(pinned);
	return true;
}

static bool rocks_get(struct kv_backend *backend, struct slice key, struct buf *value)
{
	struct rocks *rocks = rocks_of(backend);
	return get_with(rocks, rocks->read_options, key, value);
}

static bool rocks_get_durable(struct kv_backend *backend, struct slice key, struct buf *value)
{
	struct rocks *rocks = rocks_of(backend);
	return get_with(rocks, rocks->durable_options, key, value);
}

static rocksdb_iterator_t *iterator_up_to(struct rocks *rocks, struct scanner *scanner,
					  struct slice end)
{
	scanner->end.len = 0;
	buf_put(&scanner->end, end.data, end.len);
	rocksdb_readoptions_set_iterate_upper_bound(scanner->options,
						    (const char *)scanner->end.data, end.len);
	if (!scanner->iterator)
		scanner->iterator = rocksdb_create_iterator(rocks->db, scanner->options);
	return scanner->iterator;
}

/* Returns the problem, or NULL. */
static char *visit_from(rocksdb_iterator_t *iterator, struct slice from, kv_visit *visit, void *arg)
{
	rocksdb_iter_seek(iterator, (const char *)from.data, from.len);
	for (; rocksdb_iter_valid(iterator); rocksdb_iter_next(iterator)) {
		struct slice key;
		struct slice value;
		key.data = (const uint8_t *)rocksdb_iter_key(iterator, &key.len);
		value.data = (const uint8_t *)rocksdb_iter_value(iterator, &value.len);
		if (!visit(arg, key, value))
			return NULL;
	}
	char *problem = NULL;
	rocksdb_iter_get_error(iterator, &problem);
	return problem;
}

static bool rocks_scan(struct kv_backend *backend, struct slice from, struct slice end,
		       bool may_give_up, kv_visit *visit, void *arg)
{
	struct rocks *rocks = rocks_of(backend);
	rocksdb_iterator_t *iterator =
		iterator_up_to(rocks, may_give_up ? &rocks->impatient : &rocks->patient, end);
	char *problem = visit_from(iterator, from, visit, arg);
	if (problem && may_give_up && strstr(problem, "Result incomplete") == problem) {
		rocksdb_free(problem);
		return false;
	}
	must_succeed(rocks, "scan", problem);
	return true;
}

static void *rocks_pin(struct kv_backend *backend)
{
	return (void *)rocksdb_create_snapshot(rocks_of(backend)->db);
}

static void rocks_unpin(struct kv_backend *backend, void *pinned)
{
	rocksdb_release_snapshot(rocks_of(backend)->db, pinned);
}

static void rocks_scan_pinned(struct kv_backend *backend, void *pinned, struct slice from,
			      kv_visit *visit, void *arg)
{
	struct rocks *rocks = rocks_of(backend);
	rocksdb_readoptions_t *options = rocksdb_readoptions_create();
	rocksdb_readoptions_set_snapshot(options, pinned);
	rocksdb_readoptions_set_fill_cache(options, 0);
	rocksdb_iterator_t *iterator = rocksdb_create_iterator(rocks->db, options);
	must_succeed(rocks, "scan", visit_from(iterator, from, visit, arg));
	rocksdb_iter_destroy(iterator);
	rocksdb_readoptions_destroy(options);
}

static void drop_iterator(struct scanner *scanner)
{
	if (scanner->iterator)
		rocksdb_iter_destroy(scanner->iterator);
	scanner->iterator = NULL;
}

static void rocks_refresh(struct kv_backend *backend)
{
	drop_iterator(&rocks_of(backend)->patient);
	drop_iterator(&rocks_of(backend)->impatient);
}

static void rocks_write(struct kv_backend *backend, const struct kv_write *sorted, size_t count)
{
	struct rocks *rocks = rocks_of(backend);
	rocksdb_writebatch_t *batch = rocksdb_writebatch_create();
	for (const struct kv_write *write = sorted; write < sorted + count; write++) {
		const char *key = (const char *)write->key.data;
		if (write->is_deletion)
			rocksdb_writebatch_delete(batch, key, write->key.len);
		else
			rocksdb_writebatch_put(batch, key, write->key.len,
					       (const char *)write->value.data, write->value.len);
	}
	/* Asked first: any failure but a lack of space also fails the write, with its cause. */
	bool failed = has_failed_in_background(rocks);
	char *problem = NULL;
	rocksdb_write(rocks->db, rocks->write_options, batch, &problem);
	rocksdb_writebatch_destroy(batch);
	must_succeed(rocks, "write", problem);
	if (failed)
		disk_fault_stop(rocks->dir,
				&(struct error){ PT_ERR_NO_SPACE,
						 "a flush or compaction of the store failed" });
}

static void rocks_flush(struct kv_backend *backend)
{
	struct rocks *rocks = rocks_of(backend);
	rocksdb_flushoptions_t *options = rocksdb_flushoptions_create();
	rocksdb_flushoptions_set_wait(options, 1);
	char *problem = NULL;
	rocksdb_flush(rocks->db, options, &problem);
	rocksdb_flushoptions_destroy(options);
	must_succeed(rocks, "flush", problem);
}

static pt_err rocks_checkpoint(struct kv_backend *backend, const char *path, struct error *error)
{
	struct rocks *rocks = rocks_of(backend);
	if (env_exists(rocks->env, path))
		return error_set(error, PT_ERR_EXISTS, "cannot make the checkpoint %s: it exists",
				 path);
	char *problem = NULL;
	rocksdb_checkpoint_t *checkpoint = rocksdb_checkpoint_object_create(rocks->db, &problem);
	if (!problem) {
		/* Any size but 0 would leave out what is not flushed. */
		rocksdb_checkpoint_create(checkpoint, path, 0, &problem);
		rocksdb_checkpoint_object_destroy(checkpoint);
	}
	if (has_failed_in_background(rocks))
		must_succeed(rocks, "flush", problem);
	return problem ? error_from_problem(error, "make the checkpoint", path, problem) : PT_OK;
}

static void free_scanner(struct scanner *scanner)
{
	rocksdb_readoptions_destroy(scanner->options);
	buf_free(&scanner->end);
}

static void rocks_close(struct kv_backend *backend)
{
	struct rocks *rocks = rocks_of(backend);
	rocks_refresh(backend);
	rocksdb_close(rocks->db);
	free_scanner(&rocks->patient);
	free_scanner(&rocks->impatient);
	rocksdb_readoptions_destroy(rocks->read_options);
	rocksdb_readoptions_destroy(rocks->durable_options);
	rocksdb_writeoptions_destroy(rocks->write_options);
	free(rocks->dir);
	free(rocks);
}

static const struct kv_backend_ops rocks_ops = {
	.get = rocks_get,
	.get_durable = rocks_get_durable,
	.scan = rocks_scan,
	.refresh = rocks_refresh,
	.figures = rocks_figures,
	.write = rocks_write,
	.checkpoint = rocks_checkpoint,
	.flush = rocks_flush,
	.pin = rocks_pin,
	.unpin = rocks_unpin,
	.scan_pinned = rocks_scan_pinned,
	.close = rocks_close,
};

/* Indexes and filters are partitioned and live in the cache, so that it bounds them too. */
static void set_table_options(rocksdb_options_t *options, uint64_t cache_bytes)
{
	rocksdb_block_based_table_options_t *table = rocksdb_block_based_options_create();
	rocksdb_cache_t *cache = rocksdb_cache_create_lru(cache_bytes);
	rocksdb_block_based_options_set_block_cache(table, cache);
	rocksdb_block_based_options_set_filter_policy(
		table, rocksdb_filterpolicy_create_bloom_full(BLOOM_BITS_PER_KEY));
	rocksdb_block_based_options_set_index_type(
		table, rocksdb_block_based_table_index_type_two_level_index_search);
	rocksdb_block_based_options_set_partition_filters(table, 1);
	rocksdb_block_based_options_set_cache_index_and_filter_blocks(table, 1);
	rocksdb_block_based_options_set_pin_l0_filter_and_index_blocks_in_cache(table, 1);
	rocksdb_options_set_block_based_table_factory(options, table);
	rocksdb_block_based_options_destroy(table);
	rocksdb_cache_destroy(cache);
}

static rocksdb_t *open_db(const char *path, bool create, uint64_t cache_bytes, char **problem)
{
	rocksdb_options_t *defaults = rocksdb_options_create();
	rocksdb_options_t *options = rocksdb_options_create();
	rocksdb_get_options_from_string(defaults, tuning, options, problem);
	rocksdb_options_set_create_if_missing(options, create);
	rocksdb_options_add_compact_on_deletion_collector_factory(options, DELETION_WINDOW_KEYS,
								  DELETION_TRIGGER_KEYS);
	set_table_options(options, cache_bytes);
	rocksdb_t *db = *problem ? NULL : rocksdb_open(options, path, problem);
	rocksdb_options_destroy(options);
	rocksdb_options_destroy(defaults);
	return db;
}

/* Opening writes the head of LOG at any level. Only a write sees quotas and reserved blocks. */
static pt_err check_room(struct env *env, const char *dir, struct error *error)
{
	char path[PATH_MAX];
	struct env_file *file;
	text_format(path, sizeof(path), "%s/store.probe", dir);
	TRY(env_file_open(env, path, ENV_OPEN_WRITE | ENV_OPEN_CREATE, &file, error));
	void *zeros = mem_zalloc(ROOM_TO_OPEN_BYTES);
	pt_err err = env_file_write(file, 0, slice_of(zeros, ROOM_TO_OPEN_BYTES), error);
	free(zeros);
	env_file_close(file);
	(void)env_remove(env, path, NULL);
	return err;
}

pt_err kv_rocksdb_open(struct env *env, const char *path, const struct kv_options *options,
		       struct kv_backend **backend, struct error *error)
{
	char *problem = NULL;
	TRY(check_room(env, options->dir, error));
	rocksdb_t *db =
		open_db(path, !env_exists(env, path), kv_backend_cache_bytes(options), &problem);
	if (problem)
		return error_from_problem(error, "open the store in", path, problem);

	struct rocks *rocks = mem_alloc(sizeof(*rocks));
	*rocks = (struct rocks){ .backend = { &rocks_ops },
				 .env = env,
				 .dir = text_copy(options->dir),
				 .db = db,
				 .read_options = rocksdb_readoptions_create(),
				 .durable_options = rocksdb_readoptions_create(),
				 .write_options = rocksdb_writeoptions_create(),
				 .patient.options = rocksdb_readoptions_create(),
				 .impatient.options = rocksdb_readoptions_create() };
	rocksdb_readoptions_set_read_tier(rocks->durable_options, READ_TIER_PERSISTED);
	rocksdb_readoptions_set_max_skippable_internal_keys(rocks->impatient.options,
							    MAX_SKIPPED_KEYS);
	rocksdb_writeoptions_disable_WAL(rocks->write_options, 1);
	*backend = &rocks->backend;
	return PT_OK;
}
