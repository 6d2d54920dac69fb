#include "dataplane/s3/blocks.h"

#include <xxhash.h>

static uint64_t seed_of(const char *name)
{
	return XXH3_64bits(name, strlen(name));
}

uint64_t blocks_content_bytes(uint64_t object_bytes)
{
	uint64_t rest = object_bytes % S3_FRAME_BYTES;
	return object_bytes / S3_FRAME_BYTES * S3_BLOCK_BYTES + rest - MIN(rest, S3_SUM_BYTES);
}

void blocks_lay_out(struct buf *out, struct slice content)
{
	buf_reserve(out, content.len + howmany(content.len, S3_BLOCK_BYTES) * S3_SUM_BYTES);
	for (size_t at = 0; at < content.len; at += S3_BLOCK_BYTES) {
		buf_put(out, content.data + at, MIN(S3_BLOCK_BYTES, content.len - at));
		buf_put_u64(out, 0);
	}
}

void blocks_seal(struct buf *laid_out, const char *name, uint64_t offset)
{
	INVARIANT(offset % S3_BLOCK_BYTES == 0);
	uint64_t seed = seed_of(name) + offset / S3_BLOCK_BYTES;
	for (size_t at = 0; at < laid_out->len; at += S3_FRAME_BYTES, seed++) {
		size_t len = MIN(S3_FRAME_BYTES, laid_out->len - at) - S3_SUM_BYTES;
		store_u64(laid_out->data + at + len,
			  XXH3_64bits_withSeed(laid_out->data + at, len, seed));
	}
}

void block_reader_start(struct block_reader *reader, const char *name, uint64_t start, uint64_t end,
			struct buf *out, uint64_t *first_byte, uint64_t *last_byte)
{
	INVARIANT(start < end);
	reader->seed = seed_of(name);
	reader->block = start / S3_BLOCK_BYTES;
	reader->start = start;
	reader->end = end;
	reader->out = out;
	reader->good_bytes = reader->len = 0;
	reader->is_damaged = false;
	*first_byte = reader->block * S3_FRAME_BYTES;
	*last_byte = howmany(end, S3_BLOCK_BYTES) * S3_FRAME_BYTES - 1;
}

static void take_frame(struct block_reader *reader, struct slice frame)
{
	size_t len = frame.len - MIN(frame.len, S3_SUM_BYTES);
	reader->is_damaged |=
		!len || load_u64(frame.data + len) !=
				XXH3_64bits_withSeed(frame.data, len, reader->seed + reader->block);
	uint64_t offset = reader->block++ * S3_BLOCK_BYTES;
	uint64_t start = MAX(offset, reader->start), end = MIN(offset + len, reader->end);
	if (reader->is_damaged || start >= end)
		return;
	reader->good_bytes += end - start;
	if (reader->out)
		buf_put(reader->out, frame.data + (start - offset), end - start);
}

void block_reader_feed(struct block_reader *reader, struct slice bytes)
{
	for (struct reader in = reader_of(bytes); in.rest.len;) {
		struct slice piece =
			read_bytes(&in, MIN(in.rest.len, S3_FRAME_BYTES - reader->len));
		memcpy(reader->frame + reader->len, piece.data, piece.len);
		reader->len = (reader->len + piece.len) % S3_FRAME_BYTES;
		if (!reader->len)
			take_frame(reader, slice_of(reader->frame, S3_FRAME_BYTES));
	}
}

bool block_reader_finish(struct block_reader *reader)
{
	if (reader->len)
		take_frame(reader, slice_of(reader->frame, reader->len));
	reader->len = 0;
	return !reader->is_damaged;
}
