/* data_file.h: a sparse file in memory, with writes that are not yet durable. */
#pragma once

#include "dataplane/engine.h"
#include "tests/sim/env/sim_env.h"

#define DATA_PAGE_BYTES (4 * KIB)

struct data_file {
	char name[ENGINE_NAME_SIZE];
	struct engine_stat stat;
	uint64_t serial;   /* Rises with each new file, and is its place in a listing. */
	bool created_late; /* After the metadata server had waited for it, and removed the name. */

	bool damaged; /* An object that fails its checksums. */

	uint64_t durable_size;
	uint8_t **pages;
	size_t page_count;
	struct unsynced_write *unsynced; /* Oldest first. */
};

/* Of at most a page. */
bool data_is_zero(struct slice bytes);

void data_file_free(struct data_file *file);
/* Appends to `out`, and stops at the end of the file. */
void data_file_read(const struct data_file *file, uint64_t offset, size_t length, struct buf *out);
void data_file_write(struct data_file *file, uint64_t offset, struct slice data);
/* Like a write, but leaves holes where it may. The source holds the whole range. */
void data_file_copy(struct data_file *file, const struct data_file *source, uint64_t offset,
		    size_t length);
void data_file_sync(struct data_file *file);
/* Durable at once. */
void data_file_truncate(struct data_file *file, uint64_t size);
/* Forgets most unsynced writes, and keeps some. */
void data_file_lose_power(struct data_file *file, struct sim_world *world);
