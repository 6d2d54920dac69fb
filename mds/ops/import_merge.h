/* import_merge.h: what an import does with one name. It follows the source only where nothing has
 * been changed here, and removes nothing whose data is here. */
#pragma once

#include "dataplane/source.h"
#include "mds/fs/import.h"

/* Lasts for a step. */
struct merge {
	struct task *task;
	struct import *import; /* Which the caller stores. */
	struct volume volume;
	uint64_t seed;
	size_t segments; /* Made so far. */
};

/* False if the volume is gone. */
bool merge_begin(struct merge *merge, struct task *task, struct import *import);

/* Whether an import from the same URL had this directory as its top. */
bool merge_had_top(const struct merge *merge, const struct inode *directory);
/* For such a directory or an empty one. Stores it, and queues it. */
void merge_top(struct merge *merge, struct inode *directory, const struct source_entry *entry);

/* For a complete entry of the source. Like the next two, it keeps `directory` stored. */
void merge_entry(struct merge *merge, const struct import_directory *queued,
		 struct inode *directory, const struct source_entry *entry);
/* Whether the name is one that the source could take away. */
bool merge_may_lose(const struct merge *merge, const struct inode *inode);
/* For a name that the source has said it does not have. */
void merge_loss(struct merge *merge, const struct import_directory *queued, struct inode *directory,
		struct slice name);
/* Once a directory that is gone has been swept: removes it and those above, as far as they are
 * gone and empty. */
void merge_prune(struct merge *merge, const struct import_directory *queued);
