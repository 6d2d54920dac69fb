/* objective.h: where the data beneath a directory, or of one file, should be. Each field is taken
 * from the nearest inode on the way up that sets it. */
#pragma once

#include "mds/blobs/fleet.h"
#include "mds/fs/inode.h"

/* Stored. */
enum objective_field {
	OBJECTIVE_COPIES = 1,
	OBJECTIVE_SPREAD = 2,
	OBJECTIVE_ON = 4,
	OBJECTIVE_WRITE = 8,
	OBJECTIVE_AFTER = 16,
	OBJECTIVE_SNAPSHOTS = 32, /* Never before FORMAT_GUARDS. */
	OBJECTIVE_ALL = 63,
};

/* An empty key, or a time of 0, asks for nothing. */
struct objective {
	unsigned fields; /* That are set. */
	uint32_t copies;
	char spread[LABEL_SIZE];
	struct label on;
	bool write_local;
	uint64_t after_ms; /* Data that has gone unused for this long belongs on `after`. */
	struct label after;
	struct label snapshots; /* Where data belongs that only snapshots hold. */
	bool default_copies;	/* Of a resolved one: nobody has asked for that number. */
	bool is_adrift;		/* Of a blob's: its file, or its whole volume, is gone. */
	uint64_t source; /* Of a resolved one: the nearest inode that sets any field, or 0. */
};

/* The inode's own. */
bool objective_get(struct task *task, const struct inode *inode, struct objective *objective);
/* Both change `inode`, which the caller then stores. */
void objective_put(struct task *task, struct inode *inode, const struct objective *objective);
void objective_delete(struct task *task, struct inode *inode);

/* Takes from `from` the fields that it sets and `objective` does not. */
void objective_inherit(struct objective *objective, const struct objective *from);
/* What is in force for the inode. Copies that nothing sets are the volume's. */
void objective_resolve(struct task *task, const struct volume *volume, const struct inode *inode,
		       struct objective *objective);
/* A blob follows the file that it was made for. Once that has gone, it follows the volume's root,
 * but never to fewer copies than it has had to keep. */
void objective_of_blob(struct task *task, const struct blob *blob, struct objective *objective);

/* Whether the label is set, and an object store has it. */
bool label_is_cold(const struct fleet *fleet, const struct label *label);
/* Where the data belongs among the servers that clients reach. A store's label counts as none. */
struct placement_goal objective_goal(const struct objective *objective, const struct fleet *fleet,
				     uint64_t unused_ms);
