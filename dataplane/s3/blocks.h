/* blocks.h: how bytes lie in an object. Each 64 KiB of them, and the rest, is followed by an XXH3
 * that also depends on the object's name and the block's place. So any range can be checked by
 * itself, and neither another object nor another block can pass for it. */
#pragma once

#include "common/buf.h"

#define S3_BLOCK_BYTES (64 * KIB)
#define S3_SUM_BYTES 8
#define S3_FRAME_BYTES (S3_BLOCK_BYTES + S3_SUM_BYTES)

/* How many bytes an object of this size holds. */
uint64_t blocks_content_bytes(uint64_t object_bytes);
/* Appends the content, with room for its sums. */
void blocks_lay_out(struct buf *out, struct slice content);
/* Fills them in. `offset` is the content's within the object, at the start of a block. */
void blocks_seal(struct buf *laid_out, const char *name, uint64_t offset);

/* Takes frames in pieces of any size, and passes on only what it has checked. */
struct block_reader {
	uint64_t seed, block;
	uint64_t start, end; /* Of the content that is wanted. */
	struct buf *out;     /* NULL to check and no more. */
	uint64_t good_bytes; /* Of those wanted. */
	bool is_damaged;
	size_t len;
	uint8_t frame[S3_FRAME_BYTES];
};

/* Gives the range of the object that is to be fed, up to where the object ends. */
void block_reader_start(struct block_reader *reader, const char *name, uint64_t start, uint64_t end,
			struct buf *out, uint64_t *first_byte, uint64_t *last_byte);
void block_reader_feed(struct block_reader *reader, struct slice bytes);
/* Returns whether all was sound. */
bool block_reader_finish(struct block_reader *reader);
