/* replication_stream.h: what a source and a replica say to each other (docs/replication.md).
 *
 * The source sends a message, and the replica answers with where it stands. The source keeps no
 * account of its own, so that it can go on from any answer. Decoding checks all that can be
 * checked without a store. */
#pragma once

#include "mds/fs/inode.h"
#include "mds/fs/replication.h"

#define STREAM_VERSION 1
#define STREAM_MAX_MESSAGE_BYTES (6 * MIB)
#define STREAM_MAX_PIECES 256
#define STREAM_MAX_PIECE_BYTES ENGINE_MAX_IO_BYTES
#define STREAM_MAX_INODE ((uint64_t)1 << 58)

enum message_kind {
	MESSAGE_ASK,  /* Changes nothing. */
	MESSAGE_OPEN, /* Makes the replica if there is no such volume. */
	/* Has a source or a promoted volume become a replica, at the snapshot `stamp` or `base`. */
	MESSAGE_CLAIM,
	MESSAGE_CLAIM_DISCARDING, /* Even if it has changed since. */
	MESSAGE_RECORDS,
	MESSAGE_FINISH, /* Show the snapshot. */
};

struct stream_message {
	enum message_kind kind;
	uint64_t lineage, sender; /* The identities of the first source, and of this one. */
	uint64_t root, segment_bytes, every_ms, keep;
	uint64_t base;	/* The stamp of the snapshot that the changes start from. */
	uint64_t stamp; /* And of the one that they lead to. */

	/* The rest is only in the last two kinds. */
	int64_t taken_ns;
	char name[SNAPSHOT_NAME_SIZE];
	uint64_t turn;			 /* From the last answer. With any other it is ignored. */
	struct stream_position position; /* After the records. */
	struct slice records;		 /* Not encoded: the caller appends them. */
};

struct standing {
	enum replication_role role;
	uint64_t common, arriving; /* Stamps. */
	uint64_t turn;
	struct stream_position position;
	bool rewind;
};

/* Applying one again, or several again in order, does no harm. */
enum record_kind {
	RECORD_INODE = 1,   /* Makes it, without a name, or sets its attributes. */
	RECORD_END_HOLDER,  /* It becomes a directory without a name. */
	RECORD_REMOVE_NAME, /* What is without a name at the end is deleted. */
	RECORD_ADD_NAME,
	RECORD_XATTRS, /* All that it has. */
	RECORD_HOLE,   /* The segment at `offset`. */
	RECORD_PIECE,  /* A segment's pieces come in order. The first replaces it. */
};

struct record {
	enum record_kind kind;
	uint64_t number; /* Of the inode that it is about. */
	uint64_t directory;
	uint64_t offset, length;
	/* A name; or pairs of a sized name and value; or a piece's data, which zeros follow. */
	struct slice bytes;
	struct inode inode; /* With RECORD_INODE: the attributes that are sent. */
};

void message_encode(struct buf *out, const struct stream_message *message);
/* PT_ERR_UNSUPPORTED for another version, else PT_ERR_INVALID. It leaves the records unread. */
pt_err message_decode(struct slice bytes, struct stream_message *message, struct error *error);
void standing_encode(struct buf *out, const struct standing *standing);
bool standing_decode(struct slice bytes, struct standing *standing);
void stream_record_encode(struct buf *out, const struct record *record);
bool stream_record_decode(struct reader *in, struct record *record);
