/* tables.h: every table of the store, and how keys are made. These numbers are stored: add to
 * them, and change none. A record's codec lives with its owner. */
#pragma once

#include "kv/kv.h"

/* Each comment gives the key after the table's byte. */
enum table {
	TABLE_CLUSTER = KV_FIRST_TABLE, /* - */
	TABLE_COUNTER,			/* counter */
	TABLE_JOB,			/* kind, due time, subject */
	TABLE_RECEIPT,			/* digest of an idempotency key */
	TABLE_CONNECTION,		/* term, connection */
	TABLE_EVENT,			/* event */
	TABLE_EVENT_RING,		/* kind, place; or the kind alone, for its next place */

	TABLE_DRILL = 0x1e,   /* - */
	TABLE_SETTING = 0x1f, /* setting */

	TABLE_SERVER = 0x20, /* server */
	TABLE_SERVER_USAGE,  /* server */
	TABLE_POOL,	     /* server */
	TABLE_POOL_FILE,     /* server, name */
	TABLE_BLOB,	     /* blob */
	TABLE_SERVER_BLOB,   /* server, blob */
	TABLE_ACTIVE_BLOB,   /* volume, inode, inverted offset, blob */
	TABLE_ACTIVE_COUNT,  /* volume, inode */
	TABLE_UNSHARING,     /* volume, inode, offset */
	TABLE_HOLD,	     /* inverted backup */
	TABLE_HOLD_BOUND,    /* - */
	TABLE_HELD_BLOB,     /* the serial number at its death, tombstone */

	TABLE_SCRUB = 0x2e,  /* - */
	TABLE_SURVEY = 0x2f, /* server, or 0 for all blobs */

	TABLE_VOLUME = 0x30, /* volume */
	TABLE_VOLUME_NAME,   /* name */
	TABLE_VOLUME_LIST,   /* - */
	TABLE_SNAPSHOT,	     /* snapshot */
	TABLE_SNAPSHOT_NAME, /* volume, name */
	TABLE_SNAPSHOT_LIST, /* volume, snapshot */
	TABLE_SCHEDULE,	     /* volume, schedule */
	TABLE_SCHEDULED,     /* schedule, inverted snapshot */
	TABLE_RETIRED,	     /* volume or snapshot */

	TABLE_CLIENT = 0x40, /* client */
	TABLE_CLIENT_OWNER,  /* digest of the owner */
	TABLE_SESSION,	     /* client, session */
	TABLE_SLOT,	     /* client, session, slot */
	TABLE_STATE,	     /* volume, inode, kind, client, state */
	TABLE_CLIENT_STATE,  /* client, kind, state */
	TABLE_FILE_USE,	     /* volume, inode */
	TABLE_FILE_FENCE,    /* volume, inode */
	TABLE_LOCK_WAIT,     /* client, inode, hash of the owner */
	TABLE_DEVICE_WATCH,  /* client, device */

	TABLE_IMPORT = 0x50, /* import */
	TABLE_IMPORT_QUEUE,  /* import, place */
	TABLE_IMPORT_LINK,   /* import, the source's file system and its number for the file */
	TABLE_IMPORT_NOTE,   /* import, place */

	TABLE_STORE_ACCESS = 0x58, /* server */

	TABLE_REPLICATION = 0x60, /* volume */
	TABLE_PEER,		  /* volume */

	TABLE_TOKEN = 0x70,	  /* token */
	TABLE_TOKEN_NAME,	  /* name */
	TABLE_TOKEN_LAST,	  /* - */
	TABLE_AUDIT,		  /* entry */
	TABLE_AUDIT_RING,	  /* ring, place; the ring alone, for its next place; or none */
	TABLE_CERTIFICATE_ORDERS, /* - */

	/* Versioned: within a branch. */
	TABLE_INODE = 0x80, /* inode */
	TABLE_LINK,	    /* inode, parent, name */
	TABLE_ENTRY,	    /* directory, hash of the name */
	TABLE_XATTR,	    /* inode, name */
	TABLE_SEGMENT,	    /* inode, segment number */
	TABLE_ORPHAN,	    /* inode */
	TABLE_KEPT,	    /* parent, name, NUL, whether a directory (1 byte), inverted serial */
	TABLE_KEPT_AGE,	    /* serial */
	TABLE_OBJECTIVE,    /* inode */
	TABLE_USAGE,	    /* - */
};

struct key {
	size_t len;
	uint8_t bytes[288];
};

/* KEY(table, numbers..) as a slice that lasts to the end of the enclosing block. */
#define KEY(...) key_slice(KEY_NEW(__VA_ARGS__))
/* The same as a pointer, for key_append. */
#define KEY_NEW(...)                                                                               \
	key_fill((struct key[1]){ { .len = 0 } }, (const uint64_t[]){ __VA_ARGS__ },               \
		 sizeof((const uint64_t[]){ __VA_ARGS__ }) / sizeof(uint64_t))

static inline struct key *key_fill(struct key *key, const uint64_t *parts, size_t count)
{
	key->bytes[0] = (uint8_t)parts[0];
	key->len = 1;
	for (size_t i = 1; i < count; i++, key->len += 8)
		store_u64(key->bytes + key->len, parts[i]);
	return key;
}

static inline struct slice key_slice(const struct key *key)
{
	return slice_of(key->bytes, key->len);
}

struct slice key_append(struct key *key, struct slice bytes);
/* Appends a SHA-256, for text too long to be a key. */
struct slice key_append_digest(struct key *key, struct slice bytes);
/* The number at `position`, from 0, after the table's byte. */
uint64_t key_part(struct slice key, size_t position);
/* What follows `count` numbers. */
struct slice key_rest(struct slice key, size_t count);
