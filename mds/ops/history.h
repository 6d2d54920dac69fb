/* history.h: what has been at a path: now, in kept versions and in snapshots. */
#pragma once

#include "mds/fs/kept.h"

/* Of the directories that have had one path, the newest so many are searched. */
#define HISTORY_MAX_DIRECTORIES 256

struct directories {
	size_t count;
	uint64_t numbers[HISTORY_MAX_DIRECTORIES]; /* The live one, if any, then removed ones. */
};

/* It holds only numbers and text, and so lasts from step to step. */
struct trail {
	uint64_t volume, branch;
	char path[PATH_MAX]; /* From the volume's root. */
	char name[NAME_MAX_BYTES + 1];
	struct directories parents,
		directories; /* That have had the parent's path, and this one. */
	uint64_t present;    /* The inode that is there now, or 0. */
};

/* Takes "/VOLUME/dir/file", which need not exist. */
pt_err trail_follow(struct task *task, const char *path, struct trail *trail, struct error *error);
/* For each later step. Fails if the volume has been deleted or rolled back. */
pt_err trail_resume(struct task *task, const struct trail *trail, struct inode *root,
		    struct error *error);

/* Both find the file that was at the path. */
bool trail_find_in_snapshot(struct task *task, const struct trail *trail, const struct inode *root,
			    const struct snapshot *snapshot, struct inode *file);
bool trail_find_kept(struct task *task, const struct trail *trail, const struct inode *root,
		     uint64_t serial, struct inode *file);
/* Finds the newest version of the first name after `after` that the path's directories have
 * versions of. */
bool trail_next_name(struct task *task, const struct trail *trail, const struct inode *root,
		     struct slice after, struct kept *kept, struct inode *inode);

enum state_source { STATE_PRESENT, STATE_REWRITTEN, STATE_REMOVED, STATE_IN_SNAPSHOT };

struct file_state {
	enum state_source source;
	uint64_t serial; /* Of the kept version or the snapshot. Higher is newer. */
	char snapshot[SNAPSHOT_NAME_SIZE];
	struct file_id file;
	uint64_t size;
	int64_t mtime_ns, recorded_ns;
};

/* Starts as all zeros. */
struct history {
	struct map states; /* By revision and size: where each was seen last. */
	bool begun;
	size_t parents_done;
	uint64_t last_snapshot;
};

/* Returns true once every state has been found. */
bool history_step(struct task *task, const struct trail *trail, const struct inode *root,
		  struct history *history);
/* Newest first. Release with free. */
struct file_state *history_list(const struct history *history, size_t *count);
void history_free(struct history *history);

/* Starts as all zeros. */
struct purge {
	uint64_t dropped;
	size_t parents_done;
	uint64_t next_serial, end_serial;
	uint64_t climbing, ancestor; /* The serial of a version, and how far above it we are. */
};

/* Drops the kept versions of the path and of all beneath it. Returns true when they have gone. */
bool purge_step(struct task *task, const struct trail *trail, const struct inode *root,
		struct purge *purge);
