/* The file of a backup. A part is a block, whose length and digest are filled in, or raw bytes. */
#include <openssl/sha.h>

#include "mds/archive/archive.h"
#include "tests/fuzz/fuzz.h"

#define TITLE "Pontoon metadata backup. It holds no file data.\n"

enum { BLOCK_KIND = 7, RAW = 8 };

static struct buf assemble(const struct input *input)
{
	struct buf file = { 0 }, chained = { 0 };
	uint8_t digest[SHA256_DIGEST_LENGTH] = { 0 };
	if (!(input->parts[0].kind & RAW))
		buf_put(&file, TITLE, strlen(TITLE));
	for (const struct part *part = input->parts; part < input->parts + input->count; part++) {
		if (part->kind & RAW) {
			buf_put(&file, part->body.data, part->body.len);
			continue;
		}
		chained.len = 0;
		buf_put(&chained, digest, sizeof(digest));
		buf_put_u8(&chained, part->kind & BLOCK_KIND);
		buf_put_u32(&chained, (uint32_t)part->body.len);
		buf_put(&chained, part->body.data, part->body.len);
		SHA256(chained.data, chained.len, digest);
		buf_put(&file, chained.data + sizeof(digest), chained.len - sizeof(digest));
		buf_put(&file, digest, sizeof(digest));
	}
	buf_free(&chained);
	return file;
}

/* The store is given them unchecked, so they must be in order, and none of a node's own. */
static void take(void *last_key, const struct archive_row *rows, size_t count)
{
	struct buf *last = last_key;
	for (const struct archive_row *row = rows; row < rows + count; row++) {
		INVARIANT(slice_compare(row->key, buf_slice(last)) > 0 && row->key.data[0] != 0);
		last->len = 0;
		buf_put(last, row->key.data, row->key.len);
	}
}

static bool is_whole(struct slice file, size_t piece_bytes)
{
	struct buf last_key = { 0 };
	struct archive_reader reader = { .take = take, .arg = &last_key };
	struct error error;
	pt_err err = PT_OK;
	for (size_t at = 0; err == PT_OK && at < file.len; at += piece_bytes)
		err = archive_feed(
			&reader, slice_of(file.data + at, MIN(piece_bytes, file.len - at)), &error);
	if (err == PT_OK)
		err = archive_check_whole(&reader, &error);
	INVARIANT(err == PT_OK ? reader.bytes == file.len : error.message[0]);
	archive_reader_release(&reader);
	buf_free(&last_key);
	return err == PT_OK;
}

bool fuzz_run(const struct input *input)
{
	struct buf file = assemble(input);
	bool whole = is_whole(buf_slice(&file), file.len + 1);
	INVARIANT(is_whole(buf_slice(&file), 7) == whole);
	for (size_t at = 0; whole && at < file.len; at += 1 + file.len / 64) {
		INVARIANT(!is_whole(slice_of(file.data, at), file.len));
		file.data[at] ^= 1 << at % 8;
		INVARIANT(!is_whole(buf_slice(&file), file.len));
		file.data[at] ^= 1 << at % 8;
	}
	buf_free(&file);
	return whole;
}

void fuzz_add_seeds(void)
{
	struct archive_head head = {
		"name", "cluster", "0.2.0", 2, 7, 1000, 2000, 1, { { "mds1" } }
	};
	struct archive_writer writer = { 0 };
	struct buf file = { 0 };
	INVARIANT(address_parse("10.0.0.1:2060", 0, &head.members[0].peer));
	archive_put_head(&writer, &file, &head);
	archive_put_row(&writer, &file, slice_of_text("a"), slice_of("", 0));
	archive_put_row(&writer, &file, slice_of_text("key"), slice_of_text("value"));
	archive_put_end(&writer, &file);

	struct reader in = reader_of(buf_slice(&file));
	read_bytes(&in, strlen(TITLE));
	while (in.rest.len) {
		uint8_t kind = read_u8(&in);
		seed_part(kind, read_bytes(&in, read_u32(&in)));
		read_bytes(&in, ARCHIVE_DIGEST_BYTES);
	}
	seed_end();
	seed_take(RAW, &file);
	seed_end();
}
