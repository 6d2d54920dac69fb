/* backend.h: the ordered, durable map at the bottom of kv.
 *
 * kv_options.open_backend makes an empty one if `path` does not exist, and fails if what is there
 * is not whole. A call that returns no error ends the process when it fails. */
#pragma once

#include "kv/kv.h"

struct kv_write {
	struct slice key, value;
	bool is_deletion;
};

/* The slices are valid during the call. Returns whether to go on. */
typedef bool kv_visit(void *arg, struct slice key, struct slice value);

struct kv_backend_ops {
	/* On any thread. Replaces the contents of `value`. */
	bool (*get)(struct kv_backend *backend, struct slice key, struct buf *value);
	/* The same, among the writes that a crash cannot take back. */
	bool (*get_durable)(struct kv_backend *backend, struct slice key, struct buf *value);

	/* On the loop. Visits the rows in [from, end) in order, and may miss the writes made since
	 * the last `refresh`. If `may_give_up`, returns false rather than pass many deleted keys.
	 */
	bool (*scan)(struct kv_backend *backend, struct slice from, struct slice end,
		     bool may_give_up, kv_visit *visit, void *arg);
	void (*refresh)(struct kv_backend *backend);
	/* Optional. On the loop. */
	struct kv_figures (*figures)(struct kv_backend *backend);

	/* On the writer's thread. A crash keeps a prefix of the batches, each of them whole. */
	void (*write)(struct kv_backend *backend, const struct kv_write *sorted, size_t count);
	/* On the writer's thread. Makes the directory `path`: a synced copy of all rows. */
	pt_err (*checkpoint)(struct kv_backend *backend, const char *path, struct error *error);
	/* On any thread. Makes the batches written before the call durable. */
	void (*flush)(struct kv_backend *backend);

	/* On the loop. Keeps the rows as they are after the last whole batch, until `unpin`. */
	void *(*pin)(struct kv_backend *backend);
	void (*unpin)(struct kv_backend *backend, void *pinned);
	/* On any thread. Visits those from `from` on, in order. */
	void (*scan_pinned)(struct kv_backend *backend, void *pinned, struct slice from,
			    kv_visit *visit, void *arg);

	void (*close)(struct kv_backend *backend);
};

/* The first member of an implementation's own struct. */
struct kv_backend {
	const struct kv_backend_ops *ops;
};
