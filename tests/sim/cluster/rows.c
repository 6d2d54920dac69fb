#include "tests/sim/cluster/rows.h"

#include "mds/blobs/server.h"
#include "mds/core/tables.h"

#define ANY_JOB JOB_KIND_COUNT

static void peek(void (*read)(struct task *task, void *arg), void *arg)
{
	core_peek(node_mds(cluster_await_leader()->node)->core, read, arg);
}

struct job_search {
	enum job_kind kind;
	bool found;
};

static void find_job(struct task *task, void *arg)
{
	struct job_search *search = arg;
	struct job_row row = { .kind = search->kind == ANY_JOB ? 0 : search->kind };
	search->found = job_find(task, &row, false);
	if (search->kind != ANY_JOB)
		search->found &= row.kind == search->kind;
	else if (search->found && row.kind == JOB_EXPIRE_RECEIPT)
		search->found =
			job_find(task, &(struct job_row){ .kind = JOB_EXPIRE_RECEIPT + 1 }, false);
}

static bool has_job(enum job_kind kind)
{
	struct job_search search = { kind, true };
	peek(find_job, &search);
	return search.found;
}

bool jobs_are_left(void)
{
	return has_job(ANY_JOB);
}

/* A job's end counts only once it has committed, or a new leader would run it again. */
static bool is_over(enum job_kind kind)
{
	return !has_job(kind) && cluster_leader()->term == cluster.newest_term &&
	       !kv_pending_bytes(core_store(node_mds(cluster_leader()->node)->core));
}

void await_no_job(enum job_kind kind)
{
	for (uint64_t deadline_ms = now_ms() + PATIENCE_MS; !is_over(kind); sleep_ms(7))
		CHECK(now_ms() < deadline_ms, "a job of kind %d does not end", kind);
}

void await_no_jobs(void)
{
	await_no_job(ANY_JOB);
}

static void add_usage(struct task *task, void *bytes)
{
	for (size_t i = 0; i < DATA_SERVERS; i++)
		*(uint64_t *)bytes += server_usage_get(task, cluster.data_server_ids[i]).bytes;
}

uint64_t stored_bytes(void)
{
	uint64_t bytes = 0;
	peek(add_usage, &bytes);
	return bytes;
}

static void check_tables(struct task *task, void *arg UNUSED)
{
	static const uint8_t lasting[] = {
		TABLE_CLUSTER,	    TABLE_COUNTER,	TABLE_JOB,	  TABLE_RECEIPT,
		TABLE_CONNECTION,   TABLE_EVENT,	TABLE_EVENT_RING, TABLE_SERVER,
		TABLE_SERVER_USAGE, TABLE_POOL,		TABLE_POOL_FILE,  TABLE_VOLUME_LIST,
		TABLE_CLIENT,	    TABLE_CLIENT_OWNER, TABLE_SESSION,	  TABLE_SLOT,
		TABLE_DEVICE_WATCH, TABLE_SURVEY,	TABLE_AUDIT,	  TABLE_AUDIT_RING,
	};
	struct cursor *cursor = txn_scan(task->txn, slice_of("", 0), slice_of("", 0));
	for (struct slice key, value; cursor_next(cursor, &key, &value);)
		CHECK(memchr(lasting, key.data[0], sizeof(lasting)),
		      "with no volume left, table %#x has a row", key.data[0]);
	cursor_close(cursor);
}

void check_only_pools_are_left(void)
{
	await_no_jobs();
	peek(check_tables, NULL);
	for (size_t i = 0; i < DATA_SERVERS; i++) {
		struct map position = cluster.data_servers[i].files;
		for (const struct data_file *file; (file = map_next(&position));)
			CHECK(file->stat.size == 0, "with no volume left, data file %s has bytes",
			      file->name);
	}
}
