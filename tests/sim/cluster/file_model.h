/* file_model.h: what a file may hold while several users write and truncate it at once.
 *
 * A file is a row of cells. A write fills its cells with a stamp of its own, and a truncation
 * zeroes all from its size on; past the end a cell counts as zero. A read may show a change unless
 * a later one, begun after it had ended, had itself ended before the read began. */
#pragma once

#include "layouts/range.h"
#include "tests/sim/cluster/user.h"

#define CELL_BYTES KIB

struct change {
	struct change *older;
	const struct user *user;
	struct range range; /* A truncation's has no end. */
	uint64_t stamp;	    /* 0 for a truncation. */
	uint64_t began, ended;
	bool is_undone; /* It may have been there for a time, but not since it ended. */
};

/* A change attribute that someone was told. */
struct sighting {
	struct sighting *older;
	uint64_t attribute, told;
};

struct file_model {
	char name[16];
	struct change *newest;
	struct sighting *sightings;
};

void file_model_init(struct file_model *file, const char *name);
void file_model_free(struct file_model *file);

/* Call before the request. The first appends what is to be written to `data`. */
void file_model_write(struct file_model *file, const struct user *user, struct range range,
		      struct buf *data);
void file_model_truncate(struct file_model *file, const struct user *user, uint64_t size);
/* The bytes are back as `data` has them, which was read from the same file at `offset`. */
void file_model_rewrite(struct file_model *file, const struct user *user, uint64_t offset,
			struct slice data);
/* The user's changes that are not yet synced were refused. */
void file_model_refused(struct file_model *file, const struct user *user);
/* They were refused, or a rollback has taken them back. */
void file_model_undone(struct file_model *file, const struct user *user);
/* All of the user's changes so far are acknowledged as durable. */
void file_model_synced(struct file_model *file, const struct user *user);

/* Call at the reply. `began` is the tick before the request. */
void file_model_judge_read(const struct file_model *file, const struct user *reader, uint64_t began,
			   struct range asked, struct slice data);
void file_model_judge_size(const struct file_model *file, uint64_t began, uint64_t size);
/* It never falls, and rises with each write, or caches would keep old data. */
void file_model_judge_change_attribute(struct file_model *file, uint64_t began, uint64_t attribute);
