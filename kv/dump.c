#include "kv/dump.h"

#include "kv/directory.h"
#include "kv/entry.h"
#include "kv/layers.h"
#include "kv/writer.h"

struct kv_dump {
	struct kv *kv;
	uint64_t least_index;
	void *pinned;
	struct buf from;

	/* During a read. */
	kv_visit *visit;
	void *arg;
	bool stopped;
};

struct kv_dump *kv_dump_begin(struct kv *kv)
{
	INVARIANT(!kv->txn.is_open);
	struct kv_dump *dump = mem_alloc(sizeof(*dump));
	*dump = (struct kv_dump){ .kv = kv, .least_index = kv->applied_index };
	buf_put_u8(&dump->from, LOCAL_TABLE + 1);
	writer_hurry(kv->writer);
	return dump;
}

/* Each batch is written whole and ends on an entry, so any moment will do. */
bool kv_dump_cut(struct kv_dump *dump)
{
	struct kv_backend *backend = dump->kv->backend;
	if (!dump->pinned && writer_written_index(dump->kv->writer) >= dump->least_index)
		dump->pinned = backend->ops->pin(backend);
	return dump->pinned != NULL;
}

static bool pass_on(void *arg, struct slice key, struct slice value)
{
	struct kv_dump *dump = arg;
	if (dump->visit(dump->arg, key, value))
		return true;
	dump->stopped = true;
	dump->from.len = 0;
	buf_put(&dump->from, key.data, key.len);
	buf_put_u8(&dump->from, 0);
	return false;
}

bool kv_dump_read(struct kv_dump *dump, kv_visit *visit, void *arg)
{
	struct kv_backend *backend = dump->kv->backend;
	dump->visit = visit;
	dump->arg = arg;
	dump->stopped = false;
	backend->ops->scan_pinned(backend, dump->pinned, buf_slice(&dump->from), pass_on, dump);
	return dump->stopped;
}

void kv_dump_end(struct kv_dump *dump)
{
	if (!dump)
		return;
	if (dump->pinned)
		dump->kv->backend->ops->unpin(dump->kv->backend, dump->pinned);
	buf_free(&dump->from);
	free(dump);
}

pt_err kv_load_begin(struct env *env, const struct kv_options *options, struct kv_backend **backend,
		     struct error *error)
{
	TRY(directory_open(env, options, backend, error));
	INVARIANT(directory_durable_index(*backend) == 0);
	return PT_OK;
}

void kv_load_rows(struct kv_backend *backend, const struct kv_write *rows, size_t count)
{
	backend->ops->write(backend, rows, count);
}

void kv_load_end(struct kv_backend *backend, unsigned format, uint64_t index)
{
	directory_label(backend, format, index);
	backend->ops->close(backend);
}
