/* dump.h: all replicated rows as of one entry, read at leisure; and a new store made from them. */
#pragma once

#include "kv/backend.h"

struct kv_dump;

/* It will hold at least all that is applied now. Not during a transaction. It must end before the
 * store is closed or replaced. */
struct kv_dump *kv_dump_begin(struct kv *kv);
/* Fixes its contents, if the back end has come that far. Else ask again soon. */
bool kv_dump_cut(struct kv_dump *dump);
/* On any thread. Visits rows in order, from where the last call stopped, until `visit` returns
 * false. Returns whether it did. */
bool kv_dump_read(struct kv_dump *dump, kv_visit *visit, void *arg);
/* Accepts NULL. */
void kv_dump_end(struct kv_dump *dump);

/* These block. There must be no store in options->dir. Rows come in order of key. */
pt_err kv_load_begin(struct env *env, const struct kv_options *options, struct kv_backend **backend,
		     struct error *error);
void kv_load_rows(struct kv_backend *backend, const struct kv_write *rows, size_t count);
/* Makes it durable, and closes it. */
void kv_load_end(struct kv_backend *backend, unsigned format, uint64_t index);
