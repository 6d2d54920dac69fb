/* data.h: users write, truncate and read a few files, near the ends of segments. */
#pragma once

#include "tests/sim/cluster/file_model.h"

#define FILES 4
#define BOUNDARIES 4
#define REACH_BYTES (8 * CELL_BYTES) /* To each side of a boundary. */

extern struct data_model {
	const char *volume;
	bool is_apart;	      /* No other workload uses the volume, so it may be rolled back. */
	uint64_t rolled_back; /* The tick at which the last rollback ended; NEVER during one. */
	struct client_handle root;
	struct file_model files[FILES];
	size_t files_in_use; /* The fewer, the more users meet. */
	uint64_t judged;
} data_model;

/* Nothing is written outside these. */
struct range data_window(size_t boundary);
