#include "kv/fetcher.h"

#include "kv/layers.h"

#define THREADS 4
#define KEYS_PER_FETCH 16
#define MAX_FETCHES 64
/* The store counts as warm again after so many offers to fetch, with no row found below. */
#define COLD_FOR_OFFERS 64

struct fetch {
	TAILQ_ENTRY(fetch) link;
	struct fetcher *fetcher;
	uint64_t number;
	uint64_t batches_done; /* When it was begun. */
	size_t count;
	struct {
		struct buf key, value;
		bool found;
	} rows[KEYS_PER_FETCH];
};

struct fetcher {
	struct kv *kv;
	struct env_worker *threads[THREADS]; /* Started when first needed. */
	struct env_timer *send_timer;
	TAILQ_HEAD(, fetch) fetches;
	struct fetch *gathering;
	size_t count;
	uint64_t last_number;
	unsigned cold_offers;
};

static void fetch_free(struct fetch *fetch)
{
	TAILQ_REMOVE(&fetch->fetcher->fetches, fetch, link);
	fetch->fetcher->count--;
	for (size_t i = 0; i < fetch->count; i++) {
		buf_free(&fetch->rows[i].key);
		buf_free(&fetch->rows[i].value);
	}
	free(fetch);
}

static void read_rows(void *arg)
{
	struct fetch *fetch = arg;
	struct kv_backend *backend = fetch->fetcher->kv->backend;
	for (size_t i = 0; i < fetch->count; i++)
		fetch->rows[i].found = backend->ops->get(backend, buf_slice(&fetch->rows[i].key),
							 &fetch->rows[i].value);
}

/* A row that was written meanwhile is known, at least until its batch is done. */
static void cache_rows(void *arg)
{
	struct fetch *fetch = arg;
	struct kv *kv = fetch->fetcher->kv;
	uint64_t number = fetch->number;
	INVARIANT(!kv->txn.is_open);
	for (size_t i = 0; i < fetch->count && fetch->batches_done == kv->batches_done; i++) {
		struct row *row = rows_get(&kv->rows, buf_slice(&fetch->rows[i].key));
		if (!row->known)
			row_load(kv, row, fetch->rows[i].found ? &fetch->rows[i].value : NULL);
	}
	kv->stats.keys_fetched += fetch->count;
	rows_trim(&kv->rows);
	fetch_free(fetch);
	kv->options.fetched(kv->options.arg, number);
}

static void send_gathered(void *arg)
{
	struct fetcher *fetcher = arg;
	struct fetch *fetch = fetcher->gathering;
	struct env_worker **thread = &fetcher->threads[fetch->number % THREADS];
	if (!*thread)
		*thread = env_worker_new(fetcher->kv->env, "kv-fetch");
	fetcher->gathering = NULL;
	env_timer_stop(fetcher->send_timer);
	env_work(*thread, read_rows, cache_rows, fetch);
}

static void start_gathering(struct fetcher *fetcher)
{
	struct fetch *fetch = fetcher->gathering = mem_zalloc(sizeof(*fetch));
	fetch->fetcher = fetcher;
	fetch->number = ++fetcher->last_number;
	fetch->batches_done = fetcher->kv->batches_done;
	TAILQ_INSERT_TAIL(&fetcher->fetches, fetch, link);
	fetcher->count++;
	env_timer_start(fetcher->send_timer, 0);
}

bool txn_reads_are_cold(const struct txn *txn)
{
	return txn->kv->fetcher->cold_offers > 0;
}

uint64_t txn_fetch(struct txn *txn, struct slice key)
{
	struct kv *kv = txn->kv;
	struct fetcher *fetcher = kv->fetcher;
	const struct row *row = rows_find(&kv->rows, key);
	fetcher->cold_offers -= fetcher->cold_offers > 0;
	if ((row && (row->known || row_is_pinned(row))) || gaps_find(&kv->gaps, key, NULL) ||
	    (!fetcher->gathering && fetcher->count == MAX_FETCHES))
		return 0;
	if (!fetcher->gathering)
		start_gathering(fetcher);
	struct fetch *fetch = fetcher->gathering;
	buf_put(&fetch->rows[fetch->count++].key, key.data, key.len);
	if (fetch->count == KEYS_PER_FETCH)
		send_gathered(fetcher);
	return fetcher->last_number;
}

void fetcher_note_cold_read(struct fetcher *fetcher)
{
	fetcher->cold_offers = COLD_FOR_OFFERS;
}

struct fetcher *fetcher_new(struct kv *kv)
{
	struct fetcher *fetcher = mem_zalloc(sizeof(*fetcher));
	fetcher->kv = kv;
	fetcher->send_timer = env_timer_new(kv->env, send_gathered, fetcher);
	TAILQ_INIT(&fetcher->fetches);
	return fetcher;
}

void fetcher_stop(struct fetcher *fetcher)
{
	for (size_t i = 0; i < THREADS; i++) {
		env_worker_free(fetcher->threads[i]);
		fetcher->threads[i] = NULL;
	}
	env_timer_stop(fetcher->send_timer);
	fetcher->gathering = NULL;
	for (struct fetch *fetch = TAILQ_FIRST(&fetcher->fetches), *next; fetch; fetch = next) {
		next = TAILQ_NEXT(fetch, link);
		fetch_free(fetch);
	}
}

void fetcher_free(struct fetcher *fetcher)
{
	fetcher_stop(fetcher);
	env_timer_free(fetcher->send_timer);
	free(fetcher);
}
