/* directory.h: the back end's directory, and the rows that say what is in it. All calls block. */
#pragma once

#include "kv/backend.h"

/* The row that ends each batch: the index of the last entry in it, in 8 bytes. */
#define INDEX_KEY slice_of("\0index", 6)
/* The store's format, in 4 bytes. */
#define FORMAT_KEY slice_of("\0format", 7)

/* Opens the store under options->dir. Makes it if there is none, and finishes an install that a
 * crash cut short. */
pt_err directory_open(struct env *env, const struct kv_options *options,
		      struct kv_backend **backend, struct error *error);

/* Closes `*backend`, sets it to NULL, and puts the checkpoint at `path` in its place, for
 * directory_open. On an error the checkpoint is removed, and the old store stays open. */
pt_err directory_install(struct env *env, const struct kv_options *options, const char *path,
			 struct kv_backend **backend, struct error *error);

uint64_t directory_durable_index(struct kv_backend *backend);
unsigned directory_format(struct kv_backend *backend);
/* Writes both rows, and flushes. */
void directory_label(struct kv_backend *backend, unsigned format, uint64_t index);
