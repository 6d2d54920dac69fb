/* import_job.c: goes through an import's queue of directories, in rounds. A round fetches a page
 * of each of several directories, and then merges them in slices. A slice commits together with the
 * places that it has reached, so a new leader goes on from there. */
#include <inttypes.h>

#include "mds/blobs/pool.h"
#include "mds/core/events.h"
#include "mds/core/row.h"
#include "mds/fs/directory.h"
#include "mds/fs/namespace.h"
#include "mds/fs/path.h"
#include "mds/ops/import.h"
#include "mds/ops/import_merge.h"
#include "mds/ops/survey.h"

#define DIRECTORIES_PER_ROUND 32
#define NAMES_PER_SLICE 256
/* Clients' calls to the source queue behind these. */
#define QUESTIONS_PER_SLICE 96
#define ROWS_PER_STEP 512
#define RETRY_MS 250
/* For a source that answers probes and yet fails a call. */
#define MAX_ATTEMPTS 20

struct visit {
	struct import_directory queued;
	struct buf page; /* Of source entries. In a sweep they are our own names. */
	size_t merged_bytes;
	uint64_t next_cookie; /* 0 after the last page. */
	bool has_failed;
};

struct import_job {
	struct calling_job base;
	struct visit visits[DIRECTORIES_PER_ROUND];
	size_t count, current;
	bool has_pages;
	unsigned attempts;
	struct key cleared; /* How far the clearing up has come. */
};

/* Lasts for a step. */
struct walker {
	struct import_job *job;
	struct task *task;
	struct fleet *fleet;
	struct import import;
	struct merge merge;
	bool must_retry;
};

static const struct engine_result *ask(struct walker *walker, const struct visit *visit,
				       uint64_t index, struct engine_request request)
{
	request.locator = visit->queued.handle;
	request.ids = visit->queued.owner;
	const struct engine_result *result =
		calls_get(&walker->job->base.calls, walker->fleet, walker->task,
			  (struct call_tag){ .subject = visit->queued.place, .index = index },
			  walker->import.server, &request);
	walker->must_retry |= result && failure_may_pass(result->err);
	return result;
}

/* PT_OK once every call has a result that stands. While the source is down, that is never. */
static pt_err await_answers(struct walker *walker)
{
	struct import_job *job = walker->job;
	if (job->base.calls.outstanding)
		return PT_WAIT;
	bool is_up = fleet_health(walker->fleet, walker->import.server).up;
	if (walker->must_retry && (!is_up || job->attempts < MAX_ATTEMPTS)) {
		job->attempts = is_up ? job->attempts + 1 : 0;
		calls_clear(&job->base.calls);
		return task_sleep(walker->task, RETRY_MS);
	}
	job->attempts = 0;
	return PT_OK;
}

static bool find_directory(struct walker *walker, const struct visit *visit,
			   struct inode *directory)
{
	return inode_get(walker->task, &walker->merge.volume, visit->queued.inode, directory) &&
	       directory->links;
}

static void note_failure(struct walker *walker, const struct inode *directory, struct slice name,
			 const char *what, const struct engine_result *result)
{
	char reason[IMPORT_REASON_SIZE];
	const char *cause = result->message;
	size_t len = strlen(walker->import.url);
	if (strncmp(cause, walker->import.url, len) == 0 && strncmp(cause + len, ": ", 2) == 0)
		cause += len + 2;
	text_format(reason, sizeof(reason), "it cannot be %s: %s", what,
		    result->err == PT_ERR_STALE ? "it is gone" : cause);
	import_note(walker->task, &walker->import, IMPORT_PROBLEMS, directory, name, reason);
}

static const struct engine_result *browse(struct walker *walker, const struct visit *visit)
{
	return ask(walker, visit, 0,
		   (struct engine_request){ .op = ENGINE_BROWSE,
					    .offset = visit->queued.cookie,
					    .verifier = visit->queued.verifier });
}

static void take_source_page(struct walker *walker, struct visit *visit)
{
	const struct engine_result *result = browse(walker, visit);
	struct inode directory;
	visit->has_failed = result->err != PT_OK;
	if (visit->has_failed && find_directory(walker, visit, &directory))
		note_failure(walker, &directory, (struct slice){ 0 }, "listed", result);
	if (visit->has_failed) /* With its note, so that it is noted once. */
		import_queue_remove(walker->task, &walker->import, visit->queued.place);
	buf_put(&visit->page, result->data.data, result->data.len);
	visit->next_cookie = result->next_cookie;
	visit->queued.verifier = result->verifier;
}

static void take_own_page(struct walker *walker, struct visit *visit)
{
	struct inode directory, inode;
	struct entry_row row;
	if (!find_directory(walker, visit, &directory))
		return;
	struct versioned_cursor *cursor =
		directory_scan(walker->task, &directory, visit->queued.cookie);
	size_t max_rows = ROWS_PER_STEP / walker->job->count;
	for (size_t rows = 1; !visit->next_cookie && directory_next(cursor, &row); rows++) {
		for (size_t i = 0; i < row.count; i++) {
			inode_load_beside(walker->task, &directory, row.entries[i].inode, &inode);
			if (merge_may_lose(&walker->merge, &inode))
				source_entry_put(
					&visit->page,
					&(struct source_entry){ .name = row.entries[i].name,
								.cookie = row.cookie -
									  (i + 1 < row.count) });
		}
		if (rows == max_rows)
			visit->next_cookie = row.cookie;
	}
	versioned_close(cursor);
}

static pt_err fetch_round(struct walker *walker)
{
	struct import_job *job = walker->job;
	for (size_t i = 0; i < job->count; i++)
		if (!job->visits[i].queued.sweeping)
			browse(walker, &job->visits[i]);
	TRY(await_answers(walker));
	for (size_t i = 0; i < job->count; i++)
		(job->visits[i].queued.sweeping ? take_own_page
						: take_source_page)(walker, &job->visits[i]);
	calls_clear(&job->base.calls);
	job->has_pages = true;
	return PT_OK;
}

static bool begin_round(struct walker *walker)
{
	struct import_job *job = walker->job;
	struct import_directory queued[DIRECTORIES_PER_ROUND];
	job->count = import_queue_list(walker->task, &walker->import, queued, ARRAY_LEN(queued));
	job->current = 0;
	job->has_pages = false;
	for (size_t i = 0; i < job->count; i++) {
		buf_free(&job->visits[i].page);
		job->visits[i] = (struct visit){ .queued = queued[i] };
	}
	if (job->count)
		walker->import.first_queued = queued[0].place;
	return job->count > 0;
}

static struct reader rest_of(const struct visit *visit)
{
	struct reader in = reader_of(buf_slice(&visit->page));
	read_bytes(&in, visit->merged_bytes);
	return in;
}

static bool needs_question(const struct visit *visit, const struct source_entry *entry)
{
	return !entry->complete && !visit->queued.gone_top && name_check(entry->name) == PT_OK;
}

/* `in` has just given the entry. */
static const struct engine_result *describe(struct walker *walker, const struct visit *visit,
					    const struct reader *in,
					    const struct source_entry *entry)
{
	return ask(walker, visit, in->rest.len,
		   (struct engine_request){ .op = ENGINE_DESCRIBE, .data = entry->name });
}

/* Returns the number of names in the slice. */
static size_t ask_about_slice(struct walker *walker)
{
	const struct import_job *job = walker->job;
	size_t names = 0, questions = 0;
	for (size_t i = job->current; i < job->count; i++) {
		struct reader in = rest_of(&job->visits[i]);
		struct source_entry entry;
		for (; names < NAMES_PER_SLICE && questions < QUESTIONS_PER_SLICE &&
		       source_entry_next(&in, &entry);
		     names++) {
			if (!needs_question(&job->visits[i], &entry))
				continue;
			describe(walker, &job->visits[i], &in, &entry);
			questions++;
		}
	}
	return names;
}

/* `answer` is NULL if the entry needed no question. */
static void take_listed(struct walker *walker, struct visit *visit, struct inode *directory,
			struct source_entry entry, const struct engine_result *answer)
{
	struct slice name = entry.name;
	if (answer && answer->err == PT_ERR_NOT_FOUND)
		return;
	if (answer && answer->err != PT_OK) {
		note_failure(walker, directory, name, "read", answer);
	} else {
		struct reader in = reader_of(answer ? answer->data : (struct slice){ 0 });
		source_entry_next(&in, &entry);
		entry.name = name;
		merge_entry(&walker->merge, &visit->queued, directory, &entry);
	}
	visit->queued.matched += directory_find(walker->task, directory, name) != 0;
}

static void end_page(struct walker *walker, struct visit *visit, const struct inode *directory)
{
	struct import_directory *queued = &visit->queued;
	bool starts_sweep =
		!visit->next_cookie && !queued->sweeping && queued->matched != directory->size;
	queued->cookie = visit->next_cookie;
	queued->sweeping |= starts_sweep;
	if (visit->next_cookie || starts_sweep) {
		import_queue_put(walker->task, &walker->import, queued);
		return;
	}
	import_queue_remove(walker->task, &walker->import, queued->place);
	if (queued->gone_top)
		merge_prune(&walker->merge, queued);
}

/* Takes up to `*names`. Returns whether the page is finished. */
static bool merge_page(struct walker *walker, struct visit *visit, size_t *names)
{
	struct inode directory;
	struct reader in = rest_of(visit);
	struct source_entry entry;
	if (visit->has_failed || !find_directory(walker, visit, &directory)) {
		/* The slice was counted with its names. */
		for (; *names && source_entry_next(&in, &entry); --*names)
			continue;
		import_queue_remove(walker->task, &walker->import, visit->queued.place);
		return true;
	}
	for (; *names && walker->merge.segments < ROWS_PER_STEP && !task_is_heavy(walker->task) &&
	       source_entry_next(&in, &entry);
	     --*names) {
		const struct engine_result *answer =
			needs_question(visit, &entry) ? describe(walker, visit, &in, &entry) : NULL;
		if (!visit->queued.sweeping)
			take_listed(walker, visit, &directory, entry, answer);
		else if (visit->queued.gone_top || answer->err == PT_ERR_NOT_FOUND)
			merge_loss(&walker->merge, &visit->queued, &directory, entry.name);
		visit->queued.cookie = entry.cookie;
		visit->merged_bytes = visit->page.len - in.rest.len;
	}
	if (in.rest.len)
		import_queue_put(walker->task, &walker->import, &visit->queued);
	else
		end_page(walker, visit, &directory);
	return !in.rest.len;
}

static pt_err walk(struct walker *walker)
{
	struct import_job *job = walker->job;
	if (job->base.calls.outstanding)
		return PT_WAIT;
	if (job->current == job->count && !begin_round(walker))
		return PT_OK;
	if (!job->has_pages)
		TRY(fetch_round(walker));
	walker->must_retry = false;
	size_t names = ask_about_slice(walker);
	TRY(await_answers(walker));
	while (job->current < job->count && merge_page(walker, &job->visits[job->current], &names))
		job->current++;
	calls_clear(&job->base.calls);
	return task_yield(walker->task);
}

static const char *why_it_cannot_go_on(struct walker *walker)
{
	struct server server;
	struct inode top;
	if (!merge_begin(&walker->merge, walker->task, &walker->import))
		return "its volume was deleted";
	if (volume_is_replica(&walker->merge.volume))
		return "its volume became a replica";
	if (walker->merge.volume.branch != walker->import.branch)
		return "its volume was rolled back";
	if (!inode_find(walker->task, walker->import.top, &top) || !top.links)
		return "its directory was removed";
	if (!server_get(walker->task, walker->import.server, &server) ||
	    server.duty == DUTY_GIVEN_UP)
		return "its source was removed";
	return NULL;
}

/* Returns whether the import has no row left in the table. */
static bool clear_some(struct walker *walker, enum table table)
{
	struct key *cleared = &walker->job->cleared, from = *cleared;
	struct slice prefix = KEY(table, walker->import.id), key, value;
	if (from.len && from.bytes[0] > table)
		return true;
	struct cursor *cursor =
		txn_scan(walker->task->txn, prefix,
			 from.len && from.bytes[0] == table ? key_slice(&from) : prefix);
	size_t rows = 0;
	for (; rows < ROWS_PER_STEP && cursor_next(cursor, &key, &value); rows++) {
		cleared->len = 0;
		key_append(cleared, key);
		txn_delete(walker->task->txn, key);
	}
	cursor_close(cursor);
	return rows < ROWS_PER_STEP;
}

static pt_err finish(struct walker *walker)
{
	static const char *const outcomes[] = { [IMPORT_DONE] = "is done",
						[IMPORT_FAILED] = "has failed",
						[IMPORT_CANCELLED] = "is cancelled" };
	struct task *task = walker->task;
	struct import *import = &walker->import;
	struct volume volume;
	char path[PATH_MAX];
	calls_clear(&walker->job->base.calls);
	if (!clear_some(walker, TABLE_IMPORT_QUEUE) || !clear_some(walker, TABLE_IMPORT_LINK))
		return task_yield(task);
	import->finished_ms = MAX(task_wall_ms(task), 1);
	path_of_file(task, import->top, path);
	event_add(task, EVENT_IMPORT,
		  "%.200s to %.200s %s, with %" PRIu64 " files and %" PRIu64 " problems",
		  import->url, path, outcomes[import->outcome], import->counts[IMPORT_FILES],
		  import->counts[IMPORT_PROBLEMS]);
	if (volume_get(task, import->top.volume, &volume) && volume.has_objectives &&
	    import->counts[IMPORT_ADDED] + import->counts[IMPORT_CHANGED])
		survey_afresh(task, false);
	return PT_OK;
}

static pt_err advance(struct walker *walker)
{
	struct import *import = &walker->import;
	const char *failure =
		import->outcome == IMPORT_RUNNING ? why_it_cannot_go_on(walker) : NULL;
	if (failure) {
		import->outcome = IMPORT_FAILED;
		text_format(import->failure, sizeof(import->failure), "%s", failure);
	} else if (import->outcome == IMPORT_RUNNING) {
		TRY(walk(walker));
		import->outcome = IMPORT_DONE;
	}
	return finish(walker);
}

static pt_err run_import(struct job *job)
{
	struct walker walker = { .job = CONTAINER_OF(job, struct import_job, base.job),
				 .task = &job->task,
				 .fleet = ((struct mds *)job->context)->fleet };
	if (!import_get(&job->task, job->subject.first, &walker.import) ||
	    walker.import.finished_ms)
		return PT_OK;
	enum import_outcome outcome = walker.import.outcome;
	pt_err err = advance(&walker);
	walker.import.steps++;
	if (txn_mark(job->task.txn) || outcome != walker.import.outcome || err == PT_OK)
		import_put(&job->task, &walker.import);
	return err;
}

static void release_import(struct job *job)
{
	struct import_job *import = CONTAINER_OF(job, struct import_job, base.job);
	calling_job_release(job);
	for (size_t i = 0; i < DIRECTORIES_PER_ROUND; i++)
		buf_free(&import->visits[i].page);
}

const struct job_class import_job = {
	.name = "import",
	.size = sizeof(struct import_job),
	.max_running = 8,
	.max_delay_ms = 1000,
	.step = run_import,
	.release = release_import,
};
