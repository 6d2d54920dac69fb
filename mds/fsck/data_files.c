/* data_files.c: each data server's files, against the rows that own them.
 *
 * A pass marks the numbers that have an owner, within a window, and then lists the server. A name
 * only ever moves from a pool to a blob, and its file goes before its last row does. So with pools
 * read before blobs, and both before the listing, a listed file that has no mark has no owner.
 * The first pass also asks for each owned file, and judges the answer by rows read afterwards. */
#include "mds/blobs/pool.h"
#include "mds/core/row.h"
#include "mds/fsck/checker.h"

#define BATCH_FILES 64
#define MAX_ATTEMPTS 4
#define RETRY_MS 250

enum phase { CHOOSING, DISCARDS, POOL, BLOBS, LISTING };

/* A file to ask about, with what its rows said beforehand. */
struct question {
	struct copy copy;
	uint64_t blob, generation, length;
	unsigned flags;
};

struct server_walk {
	enum phase phase;
	struct server server;
	struct pool_numbers numbers; /* As of the start. */
	uint64_t window, window_end;
	uint8_t *marks;
	uint64_t foreign_owned, foreign_listed; /* Files of other incarnations. */

	struct buf page; /* Names that have been listed, from `page_at` on not yet looked at. */
	size_t page_at;
	uint64_t cookie;
	bool has_listed;

	struct calls calls;
	unsigned attempts;
	uint64_t retry_ms;
	size_t count;
	struct question questions[BATCH_FILES];
};

static bool is_first_pass(const struct server_walk *walk)
{
	return walk->window == walk->numbers.first;
}

static bool is_ours(const struct fsck *fsck, const struct copy *copy)
{
	return copy->incarnation == core_cluster(fsck->task.core)->incarnation;
}

static void enter(struct fsck *fsck, struct server_walk *walk, enum phase phase)
{
	calls_clear(&walk->calls);
	walk->phase = phase;
	walk->count = walk->attempts = 0;
	walk->page.len = walk->page_at = walk->cookie = 0;
	walk->has_listed = false;
	fsck->position.len = 0;
}

static void begin_pass(struct fsck *fsck, struct server_walk *walk, uint64_t window)
{
	uint64_t left = walk->numbers.creating - MIN(window, walk->numbers.creating);
	uint64_t count = MIN(left, fsck->options.names_per_pass);
	walk->window = window;
	walk->window_end = window + count;
	free(walk->marks);
	walk->marks = mem_zalloc(count / 8 + 1);
	enter(fsck, walk, DISCARDS);
}

static bool is_in_window(const struct server_walk *walk, uint64_t number)
{
	return number >= walk->window && number < walk->window_end;
}

static void mark(struct server_walk *walk, uint64_t number)
{
	if (is_in_window(walk, number))
		walk->marks[(number - walk->window) / 8] |= 1 << (number - walk->window) % 8;
}

static bool is_marked(const struct server_walk *walk, uint64_t number)
{
	return walk->marks[(number - walk->window) / 8] & 1 << (number - walk->window) % 8;
}

static void take_owned(struct fsck *fsck, struct server_walk *walk, struct question question,
		       bool must_exist)
{
	if (is_ours(fsck, &question.copy))
		mark(walk, question.copy.number);
	else if (is_first_pass(walk))
		walk->foreign_owned++;
	if (must_exist && is_first_pass(walk))
		walk->questions[walk->count++] = question;
}

static const struct copy *copy_on(const struct blob *blob, uint64_t server)
{
	for (size_t i = 0; i < blob->copy_count; i++)
		if (blob->copies[i].server == server)
			return &blob->copies[i];
	return NULL;
}

static void take_blob(struct fsck *fsck, struct server_walk *walk, uint64_t id)
{
	struct blob blob;
	const struct copy *copy =
		blob_get(&fsck->task, id, &blob) ? copy_on(&blob, walk->server.id) : NULL;
	if (!copy)
		return;
	take_owned(fsck, walk,
		   (struct question){ *copy, id, blob.generation, blob.length, blob.flags },
		   blob.references && copy->state != COPY_STALE);
	if (blob.references && copy->state == COPY_STALE && is_first_pass(walk))
		fsck_note(fsck, FSCK_WARNING, about(ABOUT_BLOB, id),
			  "the copy on %s of the segment at %" PRIu64 " is stale",
			  walk->server.name, blob.offset);
}

static void take_owner(struct fsck *fsck, struct server_walk *walk, struct slice key,
		       struct slice value)
{
	if (walk->phase == BLOBS) {
		take_blob(fsck, walk, key_part(key, 1));
	} else if (walk->phase == POOL) {
		struct question question = { .blob = 0 };
		struct reader row = row_open(value);
		copy_decode(&row, &question.copy);
		take_owned(fsck, walk, question, true);
	} else if (key_part(key, 2) == walk->server.id) {
		for (uint64_t i = 0; i < MIN(key_part(key, 4), UINT16_MAX); i++)
			mark(walk, key_part(key, 3) + i);
	}
}

static void scan_owners(struct fsck *fsck, struct server_walk *walk)
{
	struct slice prefix = KEY(walk->phase == DISCARDS ? TABLE_JOB
				  : walk->phase == POOL	  ? TABLE_POOL_FILE
							  : TABLE_SERVER_BLOB,
				  walk->phase == DISCARDS ? JOB_DISCARD_FILES : walk->server.id);
	struct cursor *cursor = txn_scan(fsck->task.txn, prefix, buf_slice(&fsck->position));
	struct slice key, value;
	size_t rows = 0;
	for (; rows < MIN(BATCH_FILES, fsck->options.rows_per_step) &&
	       cursor_next(cursor, &key, &value);
	     rows++) {
		take_owner(fsck, walk, key, value);
		fsck_move_to(fsck, key);
		buf_put_u8(&fsck->position, 0);
	}
	cursor_close(cursor);
	fsck->effort += rows;
	if (!rows)
		enter(fsck, walk, walk->phase + 1);
}

/* Whether a listed file of this incarnation has no owner. */
static bool is_stray(struct fsck *fsck, const struct server_walk *walk, uint64_t number)
{
	if (is_in_window(walk, number))
		return !is_marked(walk, number);
	if (!is_first_pass(walk))
		return false;
	/* Another server that shares the directory answers for its own. */
	size_t count;
	const struct placement_server *members = fleet_members(fsck->fleet, &count);
	if ((number ^ walk->numbers.first) >> POOL_NUMBER_BITS) {
		for (size_t i = 0; i < count; i++)
			if ((uint16_t)members[i].id == number >> POOL_NUMBER_BITS)
				return false;
		return true;
	}
	return number >= pool_numbers(&fsck->task, walk->server.id).end;
}

static void take_listed(struct fsck *fsck, struct server_walk *walk)
{
	const char *name = (const char *)walk->page.data + walk->page_at;
	struct question question = { .blob = 0 };
	walk->page_at += strlen(name) + 1;
	if (!copy_parse_name(name, &question.copy))
		return;
	if (!is_ours(fsck, &question.copy))
		walk->foreign_listed += is_first_pass(walk);
	else if (is_stray(fsck, walk, question.copy.number))
		walk->questions[walk->count++] = question;
}

static const struct engine_result *call(struct fsck *fsck, struct server_walk *walk, size_t index,
					const struct engine_request *request)
{
	return calls_get(&walk->calls, fsck->fleet, &fsck->task,
			 (struct call_tag){ .index = index }, walk->server.id, request);
}

static void try_again(struct fsck *fsck, struct server_walk *walk,
		      const struct engine_result *failure)
{
	if (++walk->attempts == MAX_ATTEMPTS) {
		fsck_note(fsck, FSCK_UNCHECKED, about(ABOUT_SERVER, walk->server.id),
			  "its files could not all be checked: %s", failure->message);
		enter(fsck, walk, CHOOSING);
		return;
	}
	calls_clear(&walk->calls);
	walk->retry_ms = env_now_ms(core_env(fsck->task.core)) + RETRY_MS;
}

static pt_err fetch_page(struct fsck *fsck, struct server_walk *walk)
{
	const struct engine_result *result =
		call(fsck, walk, 0,
		     &(struct engine_request){ .op = ENGINE_LIST, .offset = walk->cookie });
	if (!result)
		return PT_WAIT;
	if (result->err != PT_OK) {
		try_again(fsck, walk, result);
		return PT_OK;
	}
	walk->page.len = walk->page_at = walk->attempts = 0;
	buf_put(&walk->page, result->data.data, result->data.len);
	walk->cookie = result->next_cookie;
	walk->has_listed = !walk->cookie;
	calls_clear(&walk->calls);
	return PT_OK;
}

static void end_pass(struct fsck *fsck, struct server_walk *walk)
{
	if (walk->window_end < walk->numbers.creating) {
		begin_pass(fsck, walk, walk->window_end);
		return;
	}
	if (walk->foreign_listed > walk->foreign_owned)
		fsck_note(fsck, FSCK_WARNING, about(ABOUT_SERVER, walk->server.id),
			  "unused files of another cluster, or from before a recovery: %" PRIu64,
			  walk->foreign_listed - walk->foreign_owned);
	enter(fsck, walk, CHOOSING);
}

/* The file is at least `*least` and at most `*most` bytes long at any time between the two. */
static void bound_length(const struct question *before, const struct blob *after, uint64_t *least,
			 uint64_t *most)
{
	unsigned flags = before->flags | after->flags;
	bool is_steady = before->generation == after->generation &&
			 !(flags & (BLOB_RESIZING | BLOB_FILLING));
	*least = is_steady ? MIN(before->length, after->length) : 0;
	*most = is_steady && !flags ? MAX(before->length, after->length) : UINT64_MAX;
}

static void judge_copy(struct fsck *fsck, const struct server_walk *walk,
		       const struct question *question, const struct engine_result *result,
		       const char *name)
{
	struct blob blob;
	if (!blob_get(&fsck->task, question->blob, &blob) || !blob.references)
		return;
	const struct copy *copy = copy_on(&blob, walk->server.id);
	if (!copy || copy->number != question->copy.number || copy->state == COPY_STALE)
		return;
	uint64_t least, most;
	bound_length(question, &blob, &least, &most);
	if (result->err != PT_OK && copy->foreign)
		fsck_note(fsck, FSCK_DAMAGE, about(ABOUT_BLOB, blob.id),
			  "its source on %s %s (the segment at %" PRIu64 ")", walk->server.name,
			  result->err == PT_ERR_IO ? "cannot be read" : "has changed or is gone",
			  blob.offset);
	else if (result->err != PT_OK)
		fsck_note(fsck, FSCK_DAMAGE, about(ABOUT_BLOB, blob.id),
			  "the copy on %s of the segment at %" PRIu64 " is missing (data file %s)",
			  walk->server.name, blob.offset, name);
	else if (result->stat.size < least || result->stat.size > most)
		fsck_note(fsck, FSCK_DAMAGE, about(ABOUT_BLOB, blob.id),
			  "the copy on %s of the segment at %" PRIu64 " ends at %" PRIu64
			  ", not %" PRIu64 " (data file %s)",
			  walk->server.name, blob.offset, result->stat.size, least, name);
}

static void judge(struct fsck *fsck, const struct server_walk *walk,
		  const struct question *question, const struct engine_result *result)
{
	struct subject server = about(ABOUT_SERVER, walk->server.id);
	bool exists = result->err == PT_OK;
	struct slice value;
	char name[ENGINE_NAME_SIZE];
	copy_name(&question->copy, name);
	fsck->report.data_files++;
	if (walk->phase == BLOBS)
		judge_copy(fsck, walk, question, result, name);
	else if (walk->phase == POOL && (!exists || result->stat.size) &&
		 txn_get(fsck->task.txn, KEY(TABLE_POOL_FILE, server.id, question->copy.number),
			 &value))
		fsck_note(fsck, FSCK_DAMAGE, server, "the pool file %s is %s", name,
			  exists ? "not empty" : "missing");
	else if (walk->phase == LISTING && exists && server_is_cold(&fsck->task, server.id))
		fsck_note(fsck, FSCK_WARNING, server, "the object %s belongs to nothing", name);
	else if (walk->phase == LISTING && exists && result->stat.size)
		fsck_note(fsck, FSCK_DAMAGE, server,
			  "the data file %s has %" PRIu64 " bytes, and belongs to nothing", name,
			  result->stat.size);
	else if (walk->phase == LISTING && exists)
		fsck_note(fsck, FSCK_WARNING, server, "the empty data file %s belongs to nothing",
			  name);
}

static const struct engine_result *ask(struct fsck *fsck, struct server_walk *walk, size_t index)
{
	const struct copy *copy = &walk->questions[index].copy;
	struct engine_request request = copy_check_request(copy);
	if (walk->phase == LISTING) {
		request.op = ENGINE_LOOKUP;
		copy_name(copy, request.name);
	}
	return call(fsck, walk, index, &request);
}

/* And not about the server. */
static bool is_about_the_file(const struct question *question, pt_err err)
{
	return err == PT_OK || err == PT_ERR_STALE || (err == PT_ERR_IO && question->copy.foreign);
}

static pt_err ask_all(struct fsck *fsck, struct server_walk *walk)
{
	const struct engine_result *failure = NULL;
	for (size_t i = 0; i < walk->count; i++) {
		const struct engine_result *result = ask(fsck, walk, i);
		if (result && !is_about_the_file(&walk->questions[i], result->err))
			failure = result;
	}
	if (walk->calls.outstanding)
		return PT_WAIT;
	if (failure) {
		try_again(fsck, walk, failure);
		return PT_OK;
	}
	while (walk->count) {
		size_t last = --walk->count;
		judge(fsck, walk, &walk->questions[last], ask(fsck, walk, last));
		if (last)
			TRY(fsck_proceed(fsck));
	}
	walk->attempts = 0;
	calls_clear(&walk->calls);
	return PT_OK;
}

static pt_err advance(struct fsck *fsck, struct server_walk *walk)
{
	if (walk->count)
		return ask_all(fsck, walk);
	if (walk->phase != LISTING)
		scan_owners(fsck, walk);
	else if (walk->page_at < walk->page.len)
		for (size_t i = 0; i < BATCH_FILES && walk->page_at < walk->page.len; i++)
			take_listed(fsck, walk);
	else if (walk->has_listed || walk->server.source)
		end_pass(fsck, walk);
	else
		return fetch_page(fsck, walk);
	return PT_OK;
}

static bool note_if_given_up(struct fsck *fsck, const struct server *server)
{
	if (server->duty != DUTY_GIVEN_UP)
		return false;
	uint64_t copies = server_usage_get(&fsck->task, server->id).copies;
	if (copies)
		fsck_note(fsck, FSCK_DAMAGE, about(ABOUT_SERVER, server->id),
			  "it is lost, with %" PRIu64 " copies of segments", copies);
	return true;
}

static pt_err step(struct fsck *fsck)
{
	struct server_walk *walk = fsck->memory;
	struct task *task = &fsck->task;
	uint64_t now_ms = env_now_ms(core_env(task->core));
	if (walk->phase != CHOOSING && (!server_get(task, walk->server.id, &walk->server) ||
					note_if_given_up(fsck, &walk->server)))
		enter(fsck, walk, CHOOSING);
	for (;;) {
		if (now_ms < walk->retry_ms)
			return task_sleep(task, walk->retry_ms - now_ms);
		TRY(fsck_proceed(fsck));
		if (walk->phase != CHOOSING) {
			TRY(advance(fsck, walk));
			continue;
		}
		if (!server_next(task, walk->server.id, &walk->server))
			return PT_OK;
		if (note_if_given_up(fsck, &walk->server))
			continue;
		walk->numbers = pool_numbers(task, walk->server.id);
		walk->foreign_listed = walk->foreign_owned = 0;
		begin_pass(fsck, walk, walk->numbers.first);
	}
}

static void release(struct fsck *fsck)
{
	struct server_walk *walk = fsck->memory;
	calls_clear(&walk->calls);
	buf_free(&walk->page);
	free(walk->marks);
}

const struct stage data_files_stage = { "data files", sizeof(struct server_walk), step, release };
