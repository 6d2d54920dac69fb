/* writer.h: moves the committed layer to the back end, and runs flushes, checkpoints and installs.
 * Batches, checkpoints and installs take turns on one thread; flushes have another. */
#pragma once

#include "kv/kv.h"

struct writer;

/* Takes kv->backend to hold all up to kv->applied_index, durably. */
struct writer *writer_new(struct kv *kv);
void writer_free(struct writer *writer);
/* An entry has been applied. */
void writer_notify(struct writer *writer);
/* Starts moving all that is applied to the back end. */
void writer_hurry(struct writer *writer);
uint64_t writer_written_index(const struct writer *writer);
bool writer_is_installing(const struct writer *writer);
