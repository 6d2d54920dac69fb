/* Hashing, TLS and look-ups of names would hold up the loop, so each store has threads that make
 * one blocking call at a time. The loop keeps the timeouts, and never waits for a thread. */
#include "dataplane/s3/engine.h"

#include <pthread.h>
#include <sys/queue.h>

#include "common/env_uv.h"
#include "common/log.h"
#include "dataplane/s3/operations.h"

#define MAX_THREADS 32
#define MAX_UNFINISHED 1024
#define REMEMBERED_PAGES 256
#define COMPLAINT_PAUSE_MS 10000
#define EXIT_PATIENCE_MS 3000

TAILQ_HEAD(errand_list, errand);

struct errand {
	struct store *store;
	struct s3_task task;
	pt_err err;
	struct error error;
	uint64_t deadline_ms;
	struct env_timer *timer;
	engine_done *done; /* NULL once it has timed out. */
	void *arg;
	bool queued;
	TAILQ_ENTRY(errand) in_store, in_queue;
};

/* It belongs to the loop until it is closed, and then to its last thread. */
struct store {
	struct env *env;
	char *text;
	struct s3_url url;
	struct errand_list errands;
	size_t errand_count;
	uint64_t quiet_until_ms;
	/* A cookie is a number for where a listing goes on. */
	uint64_t last_cookie;
	struct buf pages[REMEMBERED_PAGES];
	atomic_bool is_closed;

	pthread_mutex_t lock; /* For the rest, and each errand's `queued`. */
	pthread_cond_t changed;
	struct engine_access access;
	struct buf authorities;
	struct errand_list queued, finished;
	size_t threads, unfinished; /* Errands that are queued or running. */
	uv_async_t *wake;
};

static atomic_size_t all_threads;

static void errand_free(struct errand *errand)
{
	TAILQ_REMOVE(&errand->store->errands, errand, in_store);
	errand->store->errand_count--;
	s3_task_free(&errand->task);
	free(errand);
}

static void store_free(struct store *store)
{
	for (struct errand *errand = TAILQ_FIRST(&store->errands), *next; errand; errand = next) {
		next = TAILQ_NEXT(errand, in_store);
		errand_free(errand);
	}
	for (size_t i = 0; i < REMEMBERED_PAGES; i++)
		buf_free(&store->pages[i]);
	pthread_cond_destroy(&store->changed);
	pthread_mutex_destroy(&store->lock);
	buf_free(&store->authorities);
	free(store->text);
	free(store);
}

/* With the lock. */
static void hand_back(struct errand *errand)
{
	struct store *store = errand->store;
	TAILQ_INSERT_TAIL(&store->finished, errand, in_queue);
	if (!atomic_load(&store->is_closed))
		uv_async_send(store->wake);
}

/* With the lock. NULL once the store is closed. */
static struct errand *await_errand(struct store *store, struct s3_line *line,
				   struct buf *authorities)
{
	while (!atomic_load(&store->is_closed) && TAILQ_EMPTY(&store->queued))
		pthread_cond_wait(&store->changed, &store->lock);
	if (atomic_load(&store->is_closed))
		return NULL;
	struct errand *errand = TAILQ_FIRST(&store->queued);
	TAILQ_REMOVE(&store->queued, errand, in_queue);
	errand->queued = false;
	authorities->len = 0;
	buf_put(authorities, store->authorities.data, store->authorities.len);
	line->access = store->access;
	line->access.authorities = buf_slice(authorities);
	line->deadline_ms = errand->deadline_ms;
	return errand;
}

static void *serve(void *arg)
{
	struct store *store = arg;
	struct buf authorities = { 0 };
	struct s3_line *line = mem_zalloc(sizeof(*line));
	line->curl = curl_easy_init();
	line->url = &store->url;
	line->is_closed = &store->is_closed;
	if (!line->curl)
		fatal("out of memory");
	pthread_mutex_lock(&store->lock);
	for (struct errand *errand; (errand = await_errand(store, line, &authorities));) {
		pthread_mutex_unlock(&store->lock);
		errand->err = s3_task_run(&errand->task, line, &errand->error);
		pthread_mutex_lock(&store->lock);
		store->unfinished--;
		hand_back(errand);
	}
	bool is_last = --store->threads == 0;
	pthread_mutex_unlock(&store->lock);
	curl_easy_cleanup(line->curl);
	buf_free(&authorities);
	free(line);
	if (is_last)
		store_free(store);
	atomic_fetch_sub(&all_threads, 1);
	return NULL;
}

/* With the lock. */
static void add_thread(struct store *store)
{
	pthread_t thread;
	atomic_fetch_add(&all_threads, 1);
	if (pthread_create(&thread, NULL, serve, store) != 0) {
		atomic_fetch_sub(&all_threads, 1);
		return; /* With none at all, errands time out. */
	}
	pthread_detach(thread);
	store->threads++;
}

static bool is_part_of_a_probe(enum engine_op op)
{
	return op == ENGINE_PROBE || op == ENGINE_LOOKUP;
}

static void report_failure(struct errand *errand, pt_err err, const char *cause)
{
	struct store *store = errand->store;
	struct error error;
	uint64_t now_ms = env_now_ms(store->env);
	error_set(&error, err, "%.250s: %.250s", store->text, cause);
	/* Jobs log only the kind of an error, and a store may pass its probes and refuse all else.
	 */
	if (!is_part_of_a_probe(errand->task.request.op) && now_ms >= store->quiet_until_ms) {
		store->quiet_until_ms = now_ms + COMPLAINT_PAUSE_MS;
		log_warn("%s", error.message);
	}
	errand->done(errand->arg, &(struct engine_result){ .err = err, .message = error.message });
}

static void report_success(struct errand *errand)
{
	struct store *store = errand->store;
	struct s3_task *task = &errand->task;
	if (task->request.op == ENGINE_LIST && task->token.len) {
		struct buf *page = &store->pages[++store->last_cookie % REMEMBERED_PAGES];
		page->len = 0;
		buf_put(page, task->token.data, task->token.len);
		task->result.next_cookie = store->last_cookie;
	}
	errand->done(errand->arg, &task->result);
}

static void collect(uv_async_t *wake)
{
	struct store *store = wake->data;
	struct errand_list finished = TAILQ_HEAD_INITIALIZER(finished);
	pthread_mutex_lock(&store->lock);
	TAILQ_CONCAT(&finished, &store->finished, in_queue);
	pthread_mutex_unlock(&store->lock);
	for (struct errand *errand = TAILQ_FIRST(&finished), *next; errand; errand = next) {
		next = TAILQ_NEXT(errand, in_queue);
		env_timer_free(errand->timer);
		if (errand->done && errand->err == PT_OK)
			report_success(errand);
		else if (errand->done)
			report_failure(errand, errand->err, errand->error.message);
		errand_free(errand);
	}
}

static void time_out(void *arg)
{
	struct errand *errand = arg;
	struct store *store = errand->store;
	pthread_mutex_lock(&store->lock);
	bool unsent = errand->queued;
	if (unsent)
		TAILQ_REMOVE(&store->queued, errand, in_queue);
	store->unfinished -= unsent;
	pthread_mutex_unlock(&store->lock);
	env_timer_free(errand->timer);
	errand->timer = NULL;
	report_failure(errand, unsent ? PT_ERR_UNREACHABLE : PT_ERR_TIMEOUT,
		       "it did not answer in time");
	errand->done = NULL;
	if (unsent)
		errand_free(errand);
}

static pt_err prepare(struct store *store, struct errand *errand,
		      const struct engine_request *request)
{
	uint64_t cookie = request->op == ENGINE_LIST ? request->offset : 0;
	if (store->errand_count > MAX_UNFINISHED)
		return error_set(&errand->error, PT_ERR_BUSY, "too many calls are unfinished");
	if (!store->access.key_id[0])
		return error_set(&errand->error, PT_ERR_UNREACHABLE, "it has no credentials");
	TRY(s3_task_prepare(&errand->task, request, &errand->error));
	if (!cookie)
		return PT_OK;
	if (cookie > store->last_cookie || store->last_cookie - cookie >= REMEMBERED_PAGES)
		return error_set(&errand->error, PT_ERR_CONFLICT, "the listing has been forgotten");
	const struct buf *page = &store->pages[cookie % REMEMBERED_PAGES];
	buf_put(&errand->task.token, page->data, page->len);
	return PT_OK;
}

static void submit(void *arg, const struct engine_request *request, engine_done *done,
		   void *done_arg)
{
	struct store *store = arg;
	struct errand *errand = mem_alloc(sizeof(*errand));
	*errand = (struct errand){ .store = store, .done = done, .arg = done_arg };
	TAILQ_INSERT_TAIL(&store->errands, errand, in_store);
	store->errand_count++;
	errand->err = prepare(store, errand, request);
	errand->deadline_ms = s3_now_ms() + engine_timeout_ms(request);
	errand->timer = env_timer_new(store->env, time_out, errand);
	pthread_mutex_lock(&store->lock);
	if (errand->err != PT_OK) {
		hand_back(errand);
	} else {
		env_timer_start(errand->timer, engine_timeout_ms(request));
		errand->queued = true;
		if (is_part_of_a_probe(request->op)) /* A store that is busy is not down. */
			TAILQ_INSERT_HEAD(&store->queued, errand, in_queue);
		else
			TAILQ_INSERT_TAIL(&store->queued, errand, in_queue);
		if (++store->unfinished > store->threads && store->threads < MAX_THREADS)
			add_thread(store);
		pthread_cond_signal(&store->changed);
	}
	pthread_mutex_unlock(&store->lock);
}

static void authorize(void *arg, const struct engine_access *access)
{
	struct store *store = arg;
	pthread_mutex_lock(&store->lock);
	store->access = *access;
	store->authorities.len = 0;
	buf_put(&store->authorities, access->authorities.data, access->authorities.len);
	pthread_mutex_unlock(&store->lock);
}

static void free_handle(uv_handle_t *handle)
{
	free(handle);
}

static void close_store(void *arg)
{
	struct store *store = arg;
	struct errand *errand;
	uv_async_t *wake = store->wake;
	TAILQ_FOREACH(errand, &store->errands, in_store)
		env_timer_free(errand->timer);
	pthread_mutex_lock(&store->lock);
	bool has_threads = store->threads > 0;
	atomic_store(&store->is_closed, true);
	pthread_cond_broadcast(&store->changed);
	pthread_mutex_unlock(&store->lock);
	uv_close((uv_handle_t *)wake, free_handle);
	if (!has_threads)
		store_free(store);
}

/* Or OpenSSL would clean up under them. */
static void await_threads(void)
{
	for (uint64_t until_ms = s3_now_ms() + EXIT_PATIENCE_MS;
	     atomic_load(&all_threads) && s3_now_ms() < until_ms;)
		uv_sleep(5);
}

static void set_up_process(void)
{
	if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK || atexit(await_threads) != 0)
		fatal("cannot set up libcurl");
}

static pt_err open_store(void *context UNUSED, struct env *env, const char *text, void **opened,
			 struct error *error)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct s3_url url;
	TRY(s3_url_parse(text, &url, error));
	pthread_once(&once, set_up_process);
	struct store *store = *opened = mem_alloc(sizeof(*store));
	*store = (struct store){ .env = env,
				 .text = text_copy(text),
				 .url = url,
				 .lock = PTHREAD_MUTEX_INITIALIZER,
				 .changed = PTHREAD_COND_INITIALIZER,
				 .wake = mem_zalloc(sizeof(uv_async_t)) };
	TAILQ_INIT(&store->errands);
	TAILQ_INIT(&store->queued);
	TAILQ_INIT(&store->finished);
	int failed = uv_async_init(env_uv_loop(env), store->wake, collect);
	INVARIANT(!failed);
	store->wake->data = store;
	return PT_OK;
}

const struct engine s3_engine = {
	.scheme = "s3",
	.description = "An S3 bucket, as a cold tier",
	.open = open_store,
	.close = close_store,
	.submit = submit,
	.part_bytes = S3_PART_BYTES,
	.authorize = authorize,
};
