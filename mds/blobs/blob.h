/* blob.h: the data of one segment, and its copies on data servers. */
#pragma once

#include "dataplane/engine.h"
#include "layouts/plan.h"
#include "mds/blobs/server.h"

#define BLOB_MAX_COPIES PLACEMENT_MAX_COPIES
#define BLOB_MAX_WANTED_COPIES 4

struct file_id {
	uint64_t volume; /* Or a snapshot. */
	uint64_t inode;
};

static inline bool file_id_equal(struct file_id a, struct file_id b)
{
	return a.volume == b.volume && a.inode == b.inode;
}

/* Notified whenever a file's blobs or layouts may let a waiter go on. */
static inline struct topic file_topic(struct file_id file)
{
	return (struct topic){ TOPIC_FILE, file.volume, file.inode };
}

/* One plain file, with the bytes at their offsets in the user's file. */
struct copy {
	uint64_t server;
	uint64_t incarnation, number; /* Together, its name. */
	struct engine_locator locator;
	struct engine_ids ids;
	enum copy_state state;
	enum copy_purpose purpose;
	/* An imported file, on its source (dataplane/source.h). It has no name and no ids, and is
	 * never written, fenced, truncated or removed. It is the first copy, or stale. */
	bool foreign;
	/* It is an object in a store: stale and without a locator until it is whole and verified,
	 * and never unverified. A blob that has one is not changed in place. */
	bool cold;
};

enum blob_flag {
	BLOB_UNSETTLED = 1, /* A write layout has been granted since the last fence. */
	BLOB_FENCING = 2,   /* Its ids must change before any grant. */
	BLOB_RESIZING = 4,  /* Its copies must get `wanted_length` before any grant. */
	BLOB_MENDING = 8,   /* A copy is being compared and rewritten, so writers wait. */
	/* Every copy has refused its fence for a reason that waiting does not cure. The job goes on
	 * trying; meanwhile I/O fails, and nothing waits for the blob. */
	BLOB_FAILING = 16,
	/* No client can reach it yet: it is being filled from another blob, or another site. */
	BLOB_FILLING = 32,
};

/* Its bytes may still change. */
#define BLOB_CHANGING (BLOB_UNSETTLED | BLOB_RESIZING)
#define BLOB_ACTIVE (BLOB_CHANGING | BLOB_FENCING | BLOB_MENDING)

/* Values of `writer`, beside client ids. */
#define WRITER_SELF ((uint64_t)0)
#define WRITER_MANY UINT64_MAX

struct blob {
	uint64_t id;
	/* That it was made for, or last changed by. Once shared, it may outlive that file. */
	struct file_id file;
	uint64_t origin; /* The first blob in the line of copies-on-write that led to it. */
	uint64_t offset, end;
	/* Stored segment rows, live or in history, and copies-on-write under way from or to it. At
	 * 0 the blob is a tombstone. */
	uint64_t references;
	unsigned flags;
	/* Rises with each request for a fence. A call's result counts only for its generation. */
	uint64_t generation;
	uint64_t length; /* The data files are durably at least this long; exactly so if settled. */
	uint64_t wanted_length;
	uint64_t writer; /* While unsettled. */
	/* The first copy's mtime as last taken into the inode, and the serial number at which the
	 * inode was last known to be up to date, or at which a foreign copy was dropped. */
	int64_t seen_mtime_ns;
	uint64_t seen_serial;
	uint64_t used_ms; /* By the wall clock: about when it was last read or written. */
	/* It is written to one copy on purpose, and gets the others once its writer rests. */
	bool deferred;
	bool insisted;	      /* The job that mends it may stop its writers. */
	bool has_dropped;     /* A copy, whose data file may outlast the drop. */
	bool suspect;	      /* Its next fence reads its cold copies back. */
	size_t wanted_copies; /* As its objective last said. An object stands for all. */
	size_t copy_count;
	struct copy copies[BLOB_MAX_COPIES]; /* By state, and cold ones last within each. */
};

/* In each copy. */
static inline uint64_t blob_bytes(const struct blob *blob)
{
	return blob->length > blob->offset ? blob->length - blob->offset : 0;
}

bool blob_get(struct task *task, uint64_t id, struct blob *blob);
/* For an id that another row holds. */
void blob_load(struct task *task, uint64_t id, struct blob *blob);
/* Also keeps the indexes and the servers' totals, and sorts the copies. */
void blob_put(struct task *task, struct blob *blob);
void blob_delete(struct task *task, const struct blob *blob);

/* What the blob adds to a server's totals. A tombstone's copies are no longer at risk. */
struct server_usage blob_share_of(const struct blob *blob, uint64_t server);
/* What TABLE_ACTIVE_BLOB has for it; 0 for no row. */
unsigned blob_active_flags(const struct blob *blob);

/* How many copies, from the first, get writes; and how many may be read. */
size_t blob_current_copies(const struct blob *blob);
size_t blob_ok_copies(const struct blob *blob);

/* Whether it has an unverified copy, which a fence lets take over if no ok one answers. */
static inline bool blob_has_heir(const struct blob *blob)
{
	return blob_current_copies(blob) > blob_ok_copies(blob);
}

/* Such a blob counts as shared. */
bool blob_has_foreign_copy(const struct blob *blob);
/* Whether it has a cold copy in that state, or a better one. */
bool blob_has_cold_copy(const struct blob *blob, enum copy_state worst);

/* Shows whether the copy is there. An import's source must also still let it be read. */
static inline struct engine_request copy_check_request(const struct copy *copy)
{
	return (struct engine_request){ .op = ENGINE_STAT,
					.locator = copy->locator,
					.length = copy->foreign };
}

/* NULL if it has none there. */
struct copy *blob_copy_on(struct blob *blob, uint64_t server);
/* Whether an old layout may name a copy that neither writes nor fences reach. */
bool blob_has_left_copies(const struct blob *blob);

/* These change `blob` and add the job that acts on it. The caller then calls blob_put. */
void blob_want_fence(struct task *task, struct blob *blob);
void blob_want_length(struct task *task, struct blob *blob, uint64_t length);
/* Its copies may have come to differ: leaves one ok. */
void blob_doubt(struct blob *blob);

/* Takes a copy out of a settled blob, has its data file removed, and stores the blob. */
void blob_drop_copy(struct task *task, struct blob *blob, size_t index);

/* Has the blob fenced, and its cold copies read back: even if a fence has already passed them. */
void blob_suspect(struct task *task, struct blob *blob);

/* Fences the blob under whoever holds it, and stores it. */
void blob_revoke(struct task *task, struct blob *blob);

/* Waits for the blob's job, or gives PT_ERR_IO if that is failing. */
pt_err blob_wait(struct task *task, const struct blob *blob);

void blob_reference(struct task *task, uint64_t id);
void blob_unreference(struct task *task, uint64_t id);

/* A file's active blobs are those with a flag of BLOB_ACTIVE. */
struct active_count {
	uint64_t blobs;
	uint64_t fencing; /* And not failing. */
};

struct active_count blobs_count_active(struct task *task, struct file_id file);
/* Lists up to `max` of those that have one of `flags` and are not failing, from the highest offset
 * down. */
size_t blobs_list_active(struct task *task, struct file_id file, unsigned flags, uint64_t *ids,
			 size_t max);
/* Finds the file's last blob whose bytes may still change, even one that is failing. */
bool blob_find_changing(struct task *task, struct file_id file, struct blob *blob);

const char *copy_state_name(enum copy_state state);
void copy_name(const struct copy *copy, char name[ENGINE_NAME_SIZE]);
/* Reads such a name into `incarnation` and `number`. */
bool copy_parse_name(const char *name, struct copy *copy);
/* Everything but the server, the state and the purpose. */
void copy_encode(struct buf *row, const struct copy *copy);
void copy_decode(struct reader *row, struct copy *copy);
