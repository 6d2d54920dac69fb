/* archive.h: the file of a backup, written and read as a stream. docs/backup.md has the format. */
#pragma once

#include "common/address.h"
#include "common/buf.h"
#include "common/env.h"

#define ARCHIVE_DIGEST_BYTES 32
#define ARCHIVE_NAME_SIZE 64
#define ARCHIVE_MAX_MEMBERS 7
#define ARCHIVE_MAX_KEY_BYTES 2048
#define ARCHIVE_MAX_VALUE_BYTES (4096 * KIB)
/* A block takes no further row once it has this size. */
#define ARCHIVE_BLOCK_BYTES (256 * KIB)

struct archive_member {
	char name[ARCHIVE_NAME_SIZE];
	struct address peer;
};

struct archive_head {
	char name[ARCHIVE_NAME_SIZE], cluster[ARCHIVE_NAME_SIZE];
	char version[ARCHIVE_NAME_SIZE]; /* Of the release that wrote it. */
	unsigned store_format;
	uint64_t index;
	uint64_t created_ms, held_until_ms; /* The same if nothing was held. */
	size_t member_count;
	struct archive_member members[ARCHIVE_MAX_MEMBERS];
};

/* Starts as zeros. Each call appends to `out`, which may be emptied between blocks. */
struct archive_writer {
	uint8_t digest[ARCHIVE_DIGEST_BYTES];
	uint64_t rows;
	size_t block_start;
	bool in_block;
};

void archive_put_head(struct archive_writer *writer, struct buf *out,
		      const struct archive_head *head);
/* Returns false if that has ended a block. */
bool archive_put_row(struct archive_writer *writer, struct buf *out, struct slice key,
		     struct slice value);
void archive_put_end(struct archive_writer *writer, struct buf *out);

struct archive_row {
	struct slice key, value;
};

/* Starts as zeros, but for the first two. It holds one block at a time. */
struct archive_reader {
	/* Optional. Gets the rows of each block that has passed its checks, in order of key. */
	void (*take)(void *arg, const struct archive_row *rows, size_t count);
	void *arg;

	struct archive_head head;
	uint64_t rows, bytes; /* That have passed. */

	enum { AWAIT_TITLE, AWAIT_HEAD, AWAIT_ROWS, AWAIT_NOTHING } stage;
	uint8_t digest[ARCHIVE_DIGEST_BYTES];
	struct buf input, last_key;
};

/* PT_ERR_CORRUPT for damage, and PT_ERR_UNSUPPORTED for a newer format. Feed no more then. */
pt_err archive_feed(struct archive_reader *reader, struct slice bytes, struct error *error);
/* Fails unless the file has come to its end. */
pt_err archive_check_whole(const struct archive_reader *reader, struct error *error);
/* `head`, `rows` and `bytes` stay. */
void archive_reader_release(struct archive_reader *reader);

/* All three, for a file. Blocks. */
pt_err archive_read_file(struct archive_reader *reader, struct env *env, const char *path,
			 struct error *error);
