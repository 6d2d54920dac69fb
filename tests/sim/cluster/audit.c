#include "tests/sim/cluster/audit.h"

#include "mds/blobs/pool.h"
#include "mds/core/row.h"
#include "mds/fs/quota.h"
#include "mds/fs/segment.h"
#include "tests/sim/cluster/store.h"

enum { KV_LIVE_ROWS = 3, KV_HISTORY_ROWS = 4, JOB_TEXT_SIZE = 128 };

typedef void row_visitor(struct task *task, struct slice key, struct slice value, void *arg);

struct scan {
	struct slice prefix;
	row_visitor *visit;
	void *arg;
	size_t rows;
};

static void scan_rows(struct task *task, void *arg)
{
	struct scan *scan = arg;
	struct cursor *cursor = txn_scan(task->txn, scan->prefix, scan->prefix);
	for (struct slice key, value; cursor_next(cursor, &key, &value); scan->rows++)
		if (scan->visit)
			scan->visit(task, key, value, scan->arg);
	cursor_close(cursor);
}

static struct core *core_of(const struct mds_host *node)
{
	return node_mds(node->node)->core;
}

static size_t visit_table(uint8_t table, row_visitor *visit, void *arg)
{
	struct scan scan = { slice_of(&table, 1), visit, arg, 0 };
	core_peek(core_of(cluster_leader()), scan_rows, &scan);
	return scan.rows;
}

size_t audit_count_rows(uint8_t table)
{
	return visit_table(table, NULL, NULL);
}

static void describe_job(struct task *task, void *text)
{
	struct job_row job = { 0 };
	for (bool beyond = false; job_find(task, &job, beyond); beyond = true)
		if (job.kind != JOB_EXPIRE_RECEIPT)
			text_format(text, JOB_TEXT_SIZE, "the job '%s' on %" PRIu64 " is left",
				    job.name, job.subject.first);
}

static const char *name_a_job(void)
{
	static char text[JOB_TEXT_SIZE];
	text_format(text, sizeof(text), "a job is left");
	core_peek(core_of(cluster_leader()), describe_job, text);
	return text;
}

/* NULL if there is nothing. */
static const char *what_is_unfinished(void)
{
	const struct mds_host *leader = cluster_leader();
	if (!leader)
		return "there is no leader";
	size_t living = 0;
	for (size_t i = 0; i < user_count(); i++)
		living += user_at(i)->client != NULL;
	if (audit_count_rows(TABLE_CLIENT) > living)
		return "a client that is gone has a row";
	if (audit_count_rows(TABLE_JOB) > audit_count_rows(TABLE_RECEIPT))
		return name_a_job();
	const struct kv *store = core_store(core_of(leader));
	if (kv_pending_bytes(store))
		return "writes are pending";
	for (size_t i = 0; i < cluster.shape.node_count; i++)
		if (kv_applied_index(core_store(core_of(&cluster.nodes[i]))) !=
		    kv_applied_index(store))
			return "a node lags";
	return NULL;
}

void audit_await_rest(void)
{
	uint64_t deadline_ms = now_ms() + PATIENCE_MS;
	for (const char *unfinished; (unfinished = what_is_unfinished()); sleep_ms(97))
		CHECK(now_ms() < deadline_ms, "long after the last fault, %s", unfinished);
}

static void dump_row(struct task *task UNUSED, struct slice key, struct slice value, void *out)
{
	buf_put_sized(out, key);
	buf_put_sized(out, value);
}

static struct buf dump_store(const struct mds_host *node)
{
	struct buf rows = { 0 };
	core_peek(core_of(node), scan_rows, &(struct scan){ slice_of("", 0), dump_row, &rows, 0 });
	return rows;
}

static void check_replicas(void)
{
	struct buf leaders = dump_store(cluster_leader());
	CHECK(leaders.len > 0, "the leader's store is empty");
	for (size_t i = 0; i < cluster.shape.node_count; i++) {
		struct buf rows = dump_store(&cluster.nodes[i]);
		CHECK(slice_equal(buf_slice(&rows), buf_slice(&leaders)),
		      "node %zu has other rows than the leader", i + 1);
		buf_free(&rows);
	}
	buf_free(&leaders);
}

struct recount {
	struct map owned[DATA_SERVERS]; /* The names that a pool or a blob has. */
	struct server_usage usage[DATA_SERVERS];
	uint64_t pool_files[DATA_SERVERS];
	uint64_t references, segments, copies;
	struct server_usage store_usage;
};

static size_t server_index(uint64_t id)
{
	for (size_t i = 0; i < DATA_SERVERS; i++)
		if (cluster.data_server_ids[i] == id)
			return i;
	cluster_fail("a row names the unknown data server %" PRIu64, id);
}

static const struct data_file *claim_file(struct recount *recount, const struct copy *copy)
{
	char text[ENGINE_NAME_SIZE];
	copy_name(copy, text);
	struct slice name = slice_of_text(text);
	size_t server = server_index(copy->server);
	struct data_file *file = map_get(&cluster.data_servers[server].files, name);
	CHECK(file, "data file %s is missing", text);
	CHECK(!map_get(&recount->owned[server], name), "data file %s has two owners", text);
	map_put(&recount->owned[server], name, file);
	return file;
}

static void count_pool_file(struct task *task UNUSED, struct slice key, struct slice value,
			    void *arg)
{
	struct recount *recount = arg;
	struct copy copy = { .server = key_part(key, 0) };
	struct reader row = row_open(value);
	copy_decode(&row, &copy);
	const struct data_file *file = claim_file(recount, &copy);
	CHECK(file->stat.size == 0, "pool file %s is not empty", file->name);
	recount->pool_files[server_index(copy.server)]++;
}

static void check_copies(struct recount *recount, const struct blob *blob)
{
	struct buf first = { 0 }, other = { 0 };
	for (size_t i = 0; i < blob->copy_count; i++) {
		bool is_cold = blob->copies[i].cold;
		const struct data_file *file = is_cold ? store_object(&blob->copies[i])
						       : claim_file(recount, &blob->copies[i]);
		CHECK(file->stat.size == blob->length && !file->unsynced,
		      "data file %s has %" PRIu64 " bytes%s, and its settled blob %" PRIu64,
		      file->name, file->stat.size, file->unsynced ? ", not all synced" : "",
		      blob->length);
		other.len = 0;
		data_file_read(file, blob->offset, blob->end - blob->offset, i ? &other : &first);
		CHECK(i == 0 || slice_equal(buf_slice(&first), buf_slice(&other)),
		      "data file %s is ok, and differs from its mirror", file->name);
		struct server_usage *usage =
			is_cold ? &recount->store_usage
				: &recount->usage[server_index(blob->copies[i].server)];
		usage->copies++;
		usage->cached_copies += blob->copies[i].purpose == COPY_CACHED;
		usage->bytes += first.len;
		recount->copies++;
	}
	buf_free(&first);
	buf_free(&other);
}

static void count_blob(struct task *task, struct slice key, struct slice value UNUSED, void *arg)
{
	struct recount *recount = arg;
	struct blob blob;
	blob_load(task, key_part(key, 0), &blob);
	CHECK(blob.flags == 0, "blob %" PRIu64 " is left with flags %u", blob.id, blob.flags);
	size_t ok = blob_ok_copies(&blob);
	CHECK(cluster.has_objectives ? ok == blob.copy_count && (ok >= blob.wanted_copies ||
								 blob_has_cold_copy(&blob, COPY_OK))
				     : ok == cluster.shape.copies,
	      "blob %" PRIu64 " has %zu ok copies", blob.id, ok);
	recount->references += blob.references;
	check_copies(recount, &blob);
}

static size_t count_versioned(struct task *task, struct view view, struct slice prefix)
{
	struct versioned_cursor *cursor = versioned_scan(task->txn, view, prefix, prefix);
	size_t count = 0;
	for (struct versioned_row row; versioned_next(cursor, &row);)
		count++;
	versioned_close(cursor);
	return count;
}

static void count_volume(struct task *task, struct slice key, struct slice value UNUSED,
			 void *arg UNUSED)
{
	struct volume volume;
	INVARIANT(volume_get(task, key_part(key, 0), &volume));
	struct view view = view_live(volume.branch);
	CHECK(count_versioned(task, view, KEY(TABLE_ORPHAN)) == 0, "an orphan is left");
	uint64_t names = 0, bytes = 0, files = 0;
	struct versioned_cursor *cursor =
		versioned_scan(task->txn, view, KEY(TABLE_INODE), KEY(TABLE_INODE));
	for (struct versioned_row row; versioned_next(cursor, &row);) {
		struct inode inode;
		uint64_t number = key_part(row.key, 0);
		INVARIANT(inode_get(task, &volume, number, &inode));
		CHECK(inode.links > 0 || inode.role == ROLE_KEPT, "inode %" PRIu64 " has no name",
		      number);
		struct blob blob = { .end = 0 };
		uint64_t capacity = 0;
		for (; segment_next(task, &inode, blob.end, &blob);
		     capacity += blob.end - blob.offset)
			CHECK(blob.length <= inode.size,
			      "blob %" PRIu64 " reaches past its file's end", blob.id);
		bytes += inode.links ? MIN(inode.size, capacity) : 0;
		files += inode.links && number != volume.root;
		CHECK(inode.segment_count ==
			      count_versioned(task, view, KEY(TABLE_SEGMENT, number)),
		      "inode %" PRIu64 " miscounts its segments", number);
		if (inode.type == INODE_DIRECTORY)
			CHECK(inode.size == count_versioned(task, view, KEY(TABLE_ENTRY, number)),
			      "directory %" PRIu64 " miscounts its entries", number);
		names += inode.type == INODE_DIRECTORY ? inode.links && number != volume.root
						       : inode.links;
	}
	versioned_close(cursor);
	CHECK(names == count_versioned(task, view, KEY(TABLE_ENTRY)), "links and entries differ");
	struct tally tally;
	CHECK(tally_get(task, view, &tally) == volume_has_quota(&volume) &&
		      tally_is_complete(&tally),
	      "the usage of %s is not counted as its quota needs", volume.name);
	CHECK(!volume_has_quota(&volume) ||
		      (tally.usage.bytes == bytes && tally.usage.files == files),
	      "the usage of %s differs from a recount", volume.name);
}

/* In every branch, live or in history: kv's table, the branch, then our key (docs/store.md). */
static void count_stored_segment(struct task *task UNUSED, struct slice key, struct slice value,
				 void *arg)
{
	struct reader row = reader_of(value);
	read_u8(&row);
	bool is_whiteout = read_varint(&row) & 1;
	((struct recount *)arg)->segments += key.data[9] == TABLE_SEGMENT && !is_whiteout;
}

static void check_server(struct task *task, struct slice key, struct slice value UNUSED, void *arg)
{
	struct recount *recount = arg;
	uint64_t id = key_part(key, 0);
	struct server_usage usage = server_usage_get(task, id);
	if (id == cluster.store_id) {
		store_audit(&usage, &recount->store_usage);
		return;
	}
	size_t i = server_index(id);
	CHECK(memcmp(&usage, &recount->usage[i], sizeof(usage)) == 0,
	      "the totals of data server %zu differ from a recount", i + 1);
	CHECK(pool_ready_files(task, id) == recount->pool_files[i] && recount->pool_files[i] > 0,
	      "the pool of data server %zu is miscounted or dry", i + 1);
	struct map position = cluster.data_servers[i].files;
	for (const struct data_file *file; (file = map_next(&position));)
		CHECK(map_remove(&recount->owned[i], slice_of_text(file->name)) ||
			      (file->created_late && file->stat.size == 0),
		      "data file %s has leaked", file->name);
}

static void check_nothing_is_held(void)
{
	static const enum table tables[] = { TABLE_STATE,	TABLE_CLIENT_STATE,
					     TABLE_FILE_USE,	TABLE_FILE_FENCE,
					     TABLE_ACTIVE_BLOB, TABLE_ACTIVE_COUNT,
					     TABLE_UNSHARING,	TABLE_RETIRED };
	for (size_t i = 0; i < ARRAY_LEN(tables); i++)
		CHECK(audit_count_rows(tables[i]) == 0, "table %#x has rows left", tables[i]);
	for (size_t i = 0; i < user_count(); i++) {
		const struct client_stats *stats = user_stats(user_at(i));
		CHECK(user_at(i)->doomed || (!stats->sessions_lost && !stats->state_lost),
		      "user %zu has lost its %s", i + 1,
		      stats->sessions_lost ? "session" : "state");
	}
}

static void set_flag(void *flag)
{
	*(bool *)flag = true;
}

struct fsck *audit_run_fsck(size_t rows_per_step)
{
	const struct mds_host *leader = cluster_leader();
	if (!leader || leader->frozen)
		return NULL;
	bool ended = false;
	struct fsck *fsck = fsck_start(node_mds(leader->node),
				       &(struct fsck_options){ .rows_per_step = rows_per_step,
							       .names_per_pass = 16 * rows_per_step,
							       .ended = set_flag,
							       .arg = &ended });
	wait_for(&ended);
	return fsck;
}

/* Until its copies are written off. At rest, check_server finds such a server. */
static bool is_known_loss(const struct fsck_finding *finding)
{
	for (size_t i = 0; i < DATA_SERVERS; i++) {
		char subject[32];
		text_format(subject, sizeof(subject), "data server ds%zu", i + 1);
		if (cluster.data_servers[i].was_wiped && strcmp(finding->subject, subject) == 0)
			return strstr(finding->problem, "it is lost") != NULL;
	}
	return false;
}

bool audit_fsck(size_t rows_per_step)
{
	struct fsck *fsck = audit_run_fsck(rows_per_step);
	if (!fsck)
		return false;
	const struct fsck_report *report = fsck_report(fsck);
	for (size_t i = 0; i < report->finding_count; i++)
		CHECK(report->findings[i].severity != FSCK_DAMAGE ||
			      is_known_loss(&report->findings[i]),
		      "fsck: %s: %s", report->findings[i].subject, report->findings[i].problem);
	bool complete = report->state == FSCK_FINISHED && !report->totals[FSCK_UNCHECKED];
	fsck_free(fsck);
	return complete;
}

void audit_cluster(void)
{
	audit_await_rest();
	check_replicas();
	check_nothing_is_held();
	struct recount recount = { 0 };
	visit_table(TABLE_POOL_FILE, count_pool_file, &recount);
	visit_table(TABLE_BLOB, count_blob, &recount);
	visit_table(TABLE_VOLUME, count_volume, &recount);
	visit_table(KV_LIVE_ROWS, count_stored_segment, &recount);
	visit_table(KV_HISTORY_ROWS, count_stored_segment, &recount);
	INVARIANT(visit_table(TABLE_SERVER, check_server, &recount) ==
		  (size_t)DATA_SERVERS + (cluster.store_id != 0));
	CHECK(recount.references == recount.segments, "blobs' counts differ from the segments");
	CHECK(recount.copies == audit_count_rows(TABLE_SERVER_BLOB),
	      "the index of blobs by data server differs from their copies");
	/* A leader may not yet have seen that a data server is back. */
	for (uint64_t deadline_ms = now_ms() + PATIENCE_MS; !audit_fsck(256); sleep_ms(97))
		CHECK(now_ms() < deadline_ms, "long after the last fault, fsck cannot finish");
}
