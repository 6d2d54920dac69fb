/* batch.h: the committed layer as of one index, on its way to the back end. */
#pragma once

#include "kv/layers.h"

struct batch_row;
struct batch {
	uint64_t index;
	unsigned format;
	uint64_t bytes; /* Of memory. */
	struct batch_row *rows;
	size_t count;
	size_t stored_count; /* Set by batch_write. */
};

/* Takes every dirty row. They go on hiding the back end's until batch_finish. */
void batch_take(struct batch *batch, struct kv *kv);
/* On the writer's thread. */
void batch_write(struct batch *batch, struct kv_backend *backend);
/* Leaves the batch empty. */
void batch_finish(struct batch *batch, struct kv *kv);
