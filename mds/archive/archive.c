#include "mds/archive/archive.h"

#include <inttypes.h>
#include <openssl/evp.h>

#define TITLE "Pontoon metadata backup. It holds no file data.\n"
#define ARCHIVE_FORMAT 1
#define BLOCK_HEADER_BYTES 5
#define MAX_BLOCK_BYTES (ARCHIVE_BLOCK_BYTES + ARCHIVE_MAX_KEY_BYTES + ARCHIVE_MAX_VALUE_BYTES + 32)
#define MAX_INDEX ((uint64_t)1 << 61)
#define READ_BYTES MIB

/* Stored. */
enum block_kind { BLOCK_HEAD = 1, BLOCK_ROWS, BLOCK_END };

/* Each digest covers the one before, so no block can be left out, moved or taken from elsewhere. */
static void chain(uint8_t digest[ARCHIVE_DIGEST_BYTES], struct slice block)
{
	EVP_MD_CTX *context = EVP_MD_CTX_new();
	if (!context || !EVP_DigestInit_ex(context, EVP_sha256(), NULL) ||
	    !EVP_DigestUpdate(context, digest, ARCHIVE_DIGEST_BYTES) ||
	    !EVP_DigestUpdate(context, block.data, block.len) ||
	    !EVP_DigestFinal_ex(context, digest, NULL))
		fatal("OpenSSL cannot compute SHA-256");
	EVP_MD_CTX_free(context);
}

static void begin_block(struct archive_writer *writer, struct buf *out, enum block_kind kind)
{
	writer->block_start = out->len;
	writer->in_block = true;
	buf_put_u8(out, kind);
	buf_put_u32(out, 0);
}

static void end_block(struct archive_writer *writer, struct buf *out)
{
	uint8_t *block = out->data + writer->block_start;
	size_t len = out->len - writer->block_start;
	store_u32(block + 1, (uint32_t)(len - BLOCK_HEADER_BYTES));
	chain(writer->digest, slice_of(block, len));
	buf_put(out, writer->digest, ARCHIVE_DIGEST_BYTES);
	writer->in_block = false;
}

void archive_put_head(struct archive_writer *writer, struct buf *out,
		      const struct archive_head *head)
{
	buf_put(out, TITLE, strlen(TITLE));
	begin_block(writer, out, BLOCK_HEAD);
	buf_put_u8(out, ARCHIVE_FORMAT);
	buf_put_sized(out, slice_of_text(head->name));
	buf_put_sized(out, slice_of_text(head->cluster));
	buf_put_sized(out, slice_of_text(head->version));
	buf_put_u8(out, (uint8_t)head->store_format);
	buf_put_varint(out, head->index);
	buf_put_varint(out, head->created_ms);
	buf_put_varint(out, head->held_until_ms);
	buf_put_u8(out, (uint8_t)head->member_count);
	for (size_t i = 0; i < head->member_count; i++) {
		buf_put_sized(out, slice_of_text(head->members[i].name));
		address_encode(out, &head->members[i].peer);
	}
	end_block(writer, out);
}

bool archive_put_row(struct archive_writer *writer, struct buf *out, struct slice key,
		     struct slice value)
{
	if (!writer->in_block)
		begin_block(writer, out, BLOCK_ROWS);
	buf_put_sized(out, key);
	buf_put_sized(out, value);
	writer->rows++;
	if (out->len - writer->block_start >= ARCHIVE_BLOCK_BYTES)
		end_block(writer, out);
	return writer->in_block;
}

void archive_put_end(struct archive_writer *writer, struct buf *out)
{
	if (writer->in_block)
		end_block(writer, out);
	begin_block(writer, out, BLOCK_END);
	buf_put_u64(out, writer->rows);
	end_block(writer, out);
}

static pt_err damaged(const struct archive_reader *reader, const char *how, struct error *error)
{
	return error_set(error, PT_ERR_CORRUPT,
			 "the backup is damaged: from byte %" PRIu64 " on it %s. Use another copy",
			 reader->bytes, how);
}

/* It gets printed, so it must not hold control characters. */
static void read_name(struct reader *in, char name[ARCHIVE_NAME_SIZE])
{
	read_text(in, name, ARCHIVE_NAME_SIZE);
	for (char *at = name; !in->failed && *at; at++)
		if ((unsigned char)*at < ' ' || *at == 0x7f)
			*at = '?';
}

static pt_err take_head(struct archive_reader *reader, struct reader *in, struct error *error)
{
	struct archive_head *head = &reader->head;
	unsigned format = read_u8(in);
	if (format > ARCHIVE_FORMAT)
		return error_set(
			error, PT_ERR_UNSUPPORTED,
			"the backup has format %u, and this version of Pontoon reads up to "
			"format %u. Run a newer version",
			format, ARCHIVE_FORMAT);
	read_name(in, head->name);
	read_name(in, head->cluster);
	read_name(in, head->version);
	head->store_format = read_u8(in);
	head->index = read_varint(in);
	head->created_ms = read_varint(in);
	head->held_until_ms = read_varint(in);
	size_t count = read_u8(in);
	in->failed |= !format || !head->store_format || !head->index || head->index > MAX_INDEX ||
		      head->held_until_ms < head->created_ms || head->held_until_ms > INT64_MAX ||
		      count > ARCHIVE_MAX_MEMBERS;
	for (; !in->failed && head->member_count < count; head->member_count++) {
		read_name(in, head->members[head->member_count].name);
		address_decode(in, &head->members[head->member_count].peer);
		in->failed |= !head->members[head->member_count].peer.version;
	}
	reader->stage = AWAIT_ROWS;
	return PT_OK;
}

static void take_rows(struct archive_reader *reader, struct reader *in)
{
	struct archive_row *rows = NULL;
	size_t count = 0, capacity = 0;
	struct slice last = buf_slice(&reader->last_key);
	while (in->rest.len && !in->failed) {
		if (count == capacity) {
			capacity = MAX(2 * capacity, 256);
			rows = mem_resize(rows, capacity, sizeof(*rows));
		}
		struct archive_row *row = &rows[count++];
		row->key = read_sized(in, ARCHIVE_MAX_KEY_BYTES);
		row->value = read_sized(in, ARCHIVE_MAX_VALUE_BYTES);
		/* Table 0 describes one node's store. */
		in->failed |= slice_compare(row->key, last) <= 0 || row->key.data[0] == 0;
		last = row->key;
	}
	in->failed |= count == 0;
	if (!in->failed) {
		reader->rows += count;
		reader->last_key.len = 0;
		buf_put(&reader->last_key, last.data, last.len);
		if (reader->take)
			reader->take(reader->arg, rows, count);
	}
	free(rows);
}

/* `block` is followed by its digest. */
static pt_err take_block(struct archive_reader *reader, struct slice block, struct error *error)
{
	chain(reader->digest, block);
	if (memcmp(reader->digest, block.data + block.len, ARCHIVE_DIGEST_BYTES) != 0)
		return damaged(reader, "fails its checksum", error);
	struct reader in = reader_of(block);
	uint8_t kind = read_bytes(&in, BLOCK_HEADER_BYTES).data[0];
	if (kind == BLOCK_HEAD && reader->stage == AWAIT_HEAD) {
		TRY(take_head(reader, &in, error));
	} else if (kind == BLOCK_ROWS && reader->stage == AWAIT_ROWS) {
		take_rows(reader, &in);
	} else if (kind == BLOCK_END && reader->stage == AWAIT_ROWS) {
		bool counted = read_u64(&in) == reader->rows;
		in.failed |= !counted || !reader->rows;
		reader->stage = AWAIT_NOTHING;
	} else {
		in.failed = true;
	}
	return reader_done(&in) ? PT_OK : damaged(reader, "is malformed", error);
}

/* Leaves `*used` 0 if the next item has not all come yet. */
static pt_err take_next(struct archive_reader *reader, struct slice input, size_t *used,
			struct error *error)
{
	if (reader->stage == AWAIT_NOTHING)
		return damaged(reader, "goes on past its end", error);
	if (reader->stage == AWAIT_TITLE) {
		if (memcmp(input.data, TITLE, MIN(input.len, strlen(TITLE))) != 0)
			return error_set(error, PT_ERR_CORRUPT,
					 "it is not a Pontoon backup, or its start is damaged");
		if (input.len >= strlen(TITLE)) {
			*used = strlen(TITLE);
			reader->stage = AWAIT_HEAD;
		}
		return PT_OK;
	}
	if (input.len < BLOCK_HEADER_BYTES)
		return PT_OK;
	size_t len = BLOCK_HEADER_BYTES + (size_t)load_u32(input.data + 1);
	if (len > MAX_BLOCK_BYTES)
		return damaged(reader, "is malformed", error);
	if (input.len < len + ARCHIVE_DIGEST_BYTES)
		return PT_OK;
	*used = len + ARCHIVE_DIGEST_BYTES;
	return take_block(reader, slice_of(input.data, len), error);
}

pt_err archive_feed(struct archive_reader *reader, struct slice bytes, struct error *error)
{
	struct buf *input = &reader->input;
	size_t at = 0;
	buf_put(input, bytes.data, bytes.len);
	while (at < input->len) {
		size_t used = 0;
		TRY(take_next(reader, slice_of(input->data + at, input->len - at), &used, error));
		if (!used)
			break;
		at += used;
		reader->bytes += used;
	}
	if (at)
		buf_consume(input, at);
	return PT_OK;
}

pt_err archive_check_whole(const struct archive_reader *reader, struct error *error)
{
	return reader->stage == AWAIT_NOTHING ? PT_OK : damaged(reader, "is cut short", error);
}

void archive_reader_release(struct archive_reader *reader)
{
	buf_free(&reader->input);
	buf_free(&reader->last_key);
}

pt_err archive_read_file(struct archive_reader *reader, struct env *env, const char *path,
			 struct error *error)
{
	struct env_file *file;
	TRY(env_file_open(env, path, 0, &file, error));
	uint8_t *chunk = mem_alloc(READ_BYTES);
	pt_err err = PT_OK;
	size_t got = READ_BYTES;
	for (uint64_t at = 0; err == PT_OK && got == READ_BYTES; at += got) {
		err = env_file_read(file, at, chunk, READ_BYTES, &got, error);
		if (err == PT_OK && archive_feed(reader, slice_of(chunk, got), error) != PT_OK)
			err = error_prefix(error, "%s", path);
	}
	if (err == PT_OK && archive_check_whole(reader, error) != PT_OK)
		err = error_prefix(error, "%s", path);
	free(chunk);
	env_file_close(file);
	archive_reader_release(reader);
	return err;
}
