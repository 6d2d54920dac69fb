#include "raft/log_files.h"

#include <inttypes.h>
#include <xxhash.h>

#define LOG_FORMAT 1
#define IDENTITY_MAGIC "PTRAFTLG"
#define UNFILLED "unfilled\n" /* So that a lost or emptied segment never looks like a new one. */
#define FILL_CHUNK_BYTES MIB

struct path {
	char text[PATH_MAX];
};

static struct path path_in(const char *dir, const char *name)
{
	struct path path;
	text_format(path.text, sizeof(path.text), "%s/%s", dir, name);
	return path;
}

static struct path segment_path(const struct log_files *files, size_t segment)
{
	struct path path;
	text_format(path.text, sizeof(path.text), "%s/segment-%03zu", files->dir, segment);
	return path;
}

static pt_err corrupt(const struct log_files *files, const char *what, struct error *error)
{
	return error_set(error, PT_ERR_CORRUPT, "the Raft log in %s is damaged: %s. " LOG_REMEDY,
			 files->dir, what);
}

pt_err log_files_lock(struct log_files *files, struct env *env, const char *parent, bool *exists,
		      struct error *error)
{
	files->env = env;
	if (!text_format(files->parent, sizeof(files->parent), "%s", parent))
		return error_set(error, PT_ERR_NAME_TOO_LONG, "the Raft log's path is too long");
	text_format(files->dir, sizeof(files->dir), "%s/log", parent);
	if (env_file_open(env, path_in(parent, "log.lock").text,
			  ENV_OPEN_WRITE | ENV_OPEN_CREATE | ENV_OPEN_LOCK, &files->lock,
			  error) != PT_OK)
		return error_prefix(error, "cannot lock the Raft log");
	*exists = env_exists(env, files->dir);
	return PT_OK;
}

void log_files_close(struct log_files *files)
{
	for (size_t i = 0; i < LOG_MAX_SEGMENTS; i++)
		env_file_close(files->segments[i]);
	env_file_close(files->lock);
}

/* Writes a file of `size` bytes that repeats `pattern`, and syncs about every `sync_bytes`. */
static pt_err make_file(struct env *env, const char *path, struct slice pattern, uint64_t size,
			uint64_t sync_bytes, struct error *error)
{
	struct env_file *file;
	TRY(env_file_open(env, path, ENV_OPEN_WRITE | ENV_OPEN_CREATE, &file, error));
	pt_err err = PT_OK;
	for (uint64_t at = 0, synced = 0; at < size && err == PT_OK;) {
		size_t len = MIN(pattern.len, size - at);
		err = env_file_write(file, at, slice_of(pattern.data, len), error);
		at += len;
		if (err == PT_OK && (at == size || at - synced >= sync_bytes)) {
			err = env_file_sync(file, error);
			synced = at;
		}
	}
	env_file_close(file);
	return err;
}

pt_err log_files_fill(const struct log_files *files, size_t segment, uint64_t sync_bytes,
		      struct env_file **file, struct error *error)
{
	struct path filling = path_in(files->dir, "filling"), path = segment_path(files, segment);
	size_t chunk = MIN(FILL_CHUNK_BYTES, MIN(sync_bytes, files->identity.segment_bytes));
	void *zeros = mem_zalloc(chunk);
	pt_err err = make_file(files->env, filling.text, slice_of(zeros, chunk),
			       files->identity.segment_bytes, sync_bytes, error);
	free(zeros);
	/* Or it would keep the last free bytes, which the message and the next start need. */
	if (err != PT_OK)
		(void)env_remove(files->env, filling.text, NULL);
	TRY(err);
	TRY(env_rename(files->env, filling.text, path.text, error));
	TRY(env_dir_sync(files->env, files->dir, error));
	/* The zeros are cached in large pages, and each small write would have to walk one. */
	return env_file_open(files->env, path.text, ENV_OPEN_WRITE | ENV_OPEN_UNCACHED, file,
			     error);
}

static uint64_t checksum(const struct log_files *files, uint64_t offset, const void *data,
			 size_t len)
{
	return XXH3_64bits_withSeed(data, len, files->identity.salt + offset);
}

pt_err log_files_write(const struct log_files *files, const struct log_position *at,
		       struct buf *write, struct error *error)
{
	size_t body_len = write->len - LOG_HEADER_BYTES;
	size_t padding = log_round_up(write->len) - write->len;
	memset(buf_reserve(write, padding), 0, padding);
	write->len += padding;
	INVARIANT(at->offset + write->len <= files->identity.segment_bytes);

	uint8_t *header = write->data;
	store_u32(header, LOG_FORMAT);
	store_u32(header + 4, (uint32_t)body_len);
	store_u64(header + 8, at->generation);
	store_u64(header + 16, at->sequence);
	store_u64(header + 24, at->oldest);
	store_u64(header + 32, checksum(files, at->offset, header + LOG_HEADER_BYTES, body_len));
	store_u64(header + 40, checksum(files, at->offset, header, 40));

	struct env_file *file = files->segments[log_segment_of(files, at->generation)];
	TRY(env_file_write(file, at->offset, buf_slice(write), error));
	return env_file_sync(file, error);
}

static pt_err write_identity(const struct log_files *files, struct error *error)
{
	const struct log_identity *identity = &files->identity;
	struct buf out = { 0 };
	buf_put(&out, IDENTITY_MAGIC, strlen(IDENTITY_MAGIC));
	buf_put_u32(&out, LOG_FORMAT);
	buf_put(&out, identity->cluster_id, sizeof(identity->cluster_id));
	buf_put_u64(&out, identity->node_id);
	buf_put_u64(&out, identity->incarnation);
	buf_put_u64(&out, identity->origin);
	buf_put_u64(&out, identity->salt);
	buf_put_u64(&out, identity->segment_bytes);
	buf_put_u64(&out, identity->segment_count);
	buf_put_u64(&out, XXH3_64bits(out.data, out.len));
	pt_err err = make_file(files->env, path_in(files->dir, "identity").text, buf_slice(&out),
			       out.len, LOG_SYNC_ONCE, error);
	buf_free(&out);
	return err;
}

static pt_err populate(struct log_files *draft, struct slice body, struct error *error)
{
	TRY(env_remove(draft->env, draft->dir, error));
	TRY(env_dir_make(draft->env, draft->dir, error));
	TRY(write_identity(draft, error));
	for (size_t i = 1; i < draft->identity.segment_count; i++)
		TRY(make_file(draft->env, segment_path(draft, i).text, slice_of_text(UNFILLED),
			      strlen(UNFILLED), LOG_SYNC_ONCE, error));
	TRY(log_files_fill(draft, 0, LOG_SYNC_ONCE, &draft->segments[0], error));

	struct buf write = { 0 };
	buf_put(&write, (uint8_t[LOG_HEADER_BYTES]){ 0 }, LOG_HEADER_BYTES);
	buf_put(&write, body.data, body.len);
	struct log_position first = { .generation = 1, .sequence = 1, .oldest = 1 };
	pt_err err = log_files_write(draft, &first, &write, error);
	buf_free(&write);
	return err;
}

pt_err log_files_create(struct log_files *files, const struct log_identity *identity,
			struct slice body, struct error *error)
{
	struct log_files draft = { .env = files->env, .identity = *identity };
	text_format(draft.dir, sizeof(draft.dir), "%s/log.new", files->parent);
	pt_err err = populate(&draft, body, error);
	log_files_close(&draft);
	if (err != PT_OK || env_rename(files->env, draft.dir, files->dir, error) != PT_OK)
		return error_prefix(error, "cannot make the Raft log");
	return PT_OK;
}

static pt_err parse_identity(struct log_files *files, struct slice bytes, struct error *error)
{
	size_t covered = bytes.len < 8 ? 0 : bytes.len - 8;
	if (!covered || XXH3_64bits(bytes.data, covered) != load_u64(bytes.data + covered))
		return corrupt(files, "its identity file fails its checksum", error);
	struct reader in = reader_of(slice_of(bytes.data, covered));
	bool ours =
		slice_equal(read_bytes(&in, strlen(IDENTITY_MAGIC)), slice_of_text(IDENTITY_MAGIC));
	uint32_t format = read_u32(&in);
	if (ours && format > LOG_FORMAT)
		return error_set(
			error, PT_ERR_UNSUPPORTED,
			"the Raft log in %s has format %" PRIu32 ", and this program reads "
			"up to %d. Nothing was changed. Run the newer release that wrote it",
			files->dir, format, LOG_FORMAT);
	struct log_identity *identity = &files->identity;
	for (size_t i = 0; i < sizeof(identity->cluster_id); i++)
		identity->cluster_id[i] = read_u8(&in);
	identity->node_id = read_u64(&in);
	identity->incarnation = read_u64(&in);
	identity->origin = read_u64(&in);
	identity->salt = read_u64(&in);
	identity->segment_bytes = read_u64(&in);
	identity->segment_count = read_u64(&in);
	if (!ours || !reader_done(&in) || identity->segment_count < 8 ||
	    identity->segment_count > LOG_MAX_SEGMENTS || identity->segment_bytes > GIB ||
	    identity->segment_bytes == 0 || identity->segment_bytes % LOG_BLOCK_BYTES != 0)
		return corrupt(files, "its identity file makes no sense", error);
	return PT_OK;
}

static pt_err read_identity(struct log_files *files, struct error *error)
{
	struct path path = path_in(files->dir, "identity");
	if (!env_exists(files->env, path.text))
		return corrupt(files, "its identity file is missing", error);
	struct env_file *file;
	TRY(env_file_open(files->env, path.text, 0, &file, error));
	uint8_t bytes[LOG_BLOCK_BYTES];
	size_t got;
	pt_err err = env_file_read(file, 0, bytes, sizeof(bytes), &got, error);
	env_file_close(file);
	TRY(err);
	return parse_identity(files, slice_of(bytes, got), error);
}

static pt_err open_segment(struct log_files *files, size_t segment, struct error *error)
{
	char what[64];
	text_format(what, sizeof(what), "segment %zu is missing or has the wrong size", segment);
	struct path path = segment_path(files, segment);
	if (!env_exists(files->env, path.text))
		return corrupt(files, what, error);
	struct env_file **file = &files->segments[segment];
	TRY(env_file_open(files->env, path.text, ENV_OPEN_WRITE | ENV_OPEN_UNCACHED, file, error));
	uint64_t size;
	TRY(env_file_size(*file, &size, error));
	if (size == files->identity.segment_bytes)
		return PT_OK;
	char text[sizeof(UNFILLED)];
	size_t got;
	TRY(env_file_read(*file, 0, text, sizeof(text), &got, error));
	if (!slice_equal(slice_of(text, got), slice_of_text(UNFILLED)))
		return corrupt(files, what, error);
	env_file_close(*file);
	*file = NULL;
	return PT_OK;
}

pt_err log_files_open(struct log_files *files, struct error *error)
{
	TRY(read_identity(files, error));
	for (size_t i = 0; i < files->identity.segment_count; i++)
		TRY(open_segment(files, i, error));
	/* A process that was killed may have left these names only in the page cache. */
	TRY(env_dir_sync(files->env, files->dir, error));
	return env_dir_sync(files->env, files->parent, error);
}

struct scan {
	struct log_files *files;
	uint8_t *bytes;		  /* One segment, */
	uint64_t loaded;	  /* read for this generation. */
	struct log_position last; /* The newest whole write. */
	uint64_t newest_sequence; /* In any header, whole write or not. */
};

static bool parse_header(const struct log_files *files, const uint8_t *header, uint64_t offset,
			 struct log_position *at)
{
	if (load_u32(header) != LOG_FORMAT ||
	    load_u64(header + 40) != checksum(files, offset, header, 40))
		return false;
	*at = (struct log_position){ .generation = load_u64(header + 8),
				     .offset = offset,
				     .sequence = load_u64(header + 16),
				     .oldest = load_u64(header + 24) };
	return true;
}

static bool header_at(const struct scan *scan, uint64_t offset, struct log_position *at)
{
	return offset < scan->files->identity.segment_bytes &&
	       parse_header(scan->files, scan->bytes + offset, offset, at) &&
	       at->generation == scan->loaded;
}

static bool body_at(const struct scan *scan, uint64_t offset, struct slice *body)
{
	const uint8_t *header = scan->bytes + offset;
	*body = slice_of(header + LOG_HEADER_BYTES, load_u32(header + 4));
	return offset + LOG_HEADER_BYTES + body->len <= scan->files->identity.segment_bytes &&
	       load_u64(header + 32) == checksum(scan->files, offset, body->data, body->len);
}

static pt_err load_segment(struct scan *scan, uint64_t generation, struct error *error)
{
	if (scan->loaded == generation)
		return PT_OK;
	struct env_file *file = scan->files->segments[log_segment_of(scan->files, generation)];
	size_t size = scan->files->identity.segment_bytes, got = 0;
	if (file)
		TRY(env_file_read(file, 0, scan->bytes, size, &got, error));
	memset(scan->bytes + got, 0, size - got);
	scan->loaded = generation;
	return PT_OK;
}

static pt_err newest_opened(const struct log_files *files, uint64_t *generation,
			    struct error *error)
{
	*generation = 0;
	for (size_t i = 0; i < files->identity.segment_count; i++) {
		uint8_t header[LOG_HEADER_BYTES] = { 0 };
		size_t got;
		struct log_position at;
		if (files->segments[i])
			TRY(env_file_read(files->segments[i], 0, header, sizeof(header), &got,
					  error));
		if (parse_header(files, header, 0, &at))
			*generation = MAX(*generation, at.generation);
	}
	return PT_OK;
}

/* Looks at every block, so that writes behind a damaged one are found too. */
static pt_err survey(struct scan *scan, uint64_t generation, struct error *error)
{
	if (!scan->files->segments[log_segment_of(scan->files, generation)])
		return PT_OK;
	TRY(load_segment(scan, generation, error));
	for (uint64_t offset = 0; offset < scan->files->identity.segment_bytes;
	     offset += LOG_BLOCK_BYTES) {
		struct log_position at;
		struct slice body;
		if (!header_at(scan, offset, &at))
			continue;
		scan->newest_sequence = MAX(scan->newest_sequence, at.sequence);
		if (body_at(scan, offset, &body))
			scan->last = at;
	}
	return PT_OK;
}

static pt_err find_last_write(struct scan *scan, struct error *error)
{
	uint64_t opened;
	TRY(newest_opened(scan->files, &opened, error));
	/* The first write of the newest segment may have lost its header, or its body. */
	for (uint64_t g = opened + 1; g > 0 && g + 1 >= opened && !scan->last.sequence; g--)
		TRY(survey(scan, g, error));
	/* No write starts before the one before it is durable, so only one can be torn. */
	if (!scan->last.sequence || scan->newest_sequence > scan->last.sequence + 1)
		return corrupt(scan->files, "its newest writes fail their checksums", error);
	return PT_OK;
}

static pt_err replay(struct scan *scan, log_visitor *visit, void *arg, struct log_position *end,
		     struct error *error)
{
	*end = (struct log_position){ .oldest = scan->last.oldest };
	for (uint64_t g = scan->last.oldest; g <= scan->last.generation; g++) {
		TRY(load_segment(scan, g, error));
		uint64_t offset = 0;
		struct log_position at;
		struct slice body;
		while (header_at(scan, offset, &at) && body_at(scan, offset, &body) &&
		       (!end->sequence || at.sequence == end->sequence)) {
			if (!visit(arg, g, offset + LOG_HEADER_BYTES, body))
				return corrupt(scan->files, "a record makes no sense", error);
			offset += log_round_up(LOG_HEADER_BYTES + body.len);
			end->sequence = at.sequence + 1;
		}
		if (offset == 0)
			break;
		end->generation = g;
		end->offset = offset;
	}
	if (end->sequence == scan->last.sequence + 1)
		return PT_OK;
	char what[128];
	text_format(what, sizeof(what),
		    "the write at or after byte %" PRIu64 " of segment %zu fails its checksum, and "
		    "good ones follow",
		    end->offset, log_segment_of(scan->files, MAX(end->generation, end->oldest)));
	return corrupt(scan->files, what, error);
}

pt_err log_files_scan(struct log_files *files, log_visitor *visit, void *arg,
		      struct log_position *end, struct error *error)
{
	struct scan scan = { .files = files, .bytes = mem_alloc(files->identity.segment_bytes) };
	pt_err err = find_last_write(&scan, error);
	if (err == PT_OK)
		err = replay(&scan, visit, arg, end, error);
	free(scan.bytes);
	TRY(err);
	return env_file_sync(files->segments[log_segment_of(files, end->generation)], error);
}
