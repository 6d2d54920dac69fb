#include "mds/control/http_courier.h"

#include <curl/curl.h>
#include <jansson.h>
#include <stdatomic.h>

/* More than there are rounds at once, so that an administrator's request need not queue. */
#define MAX_LINES 12
#define MAX_REPLY_BYTES (16 * KIB)
#define CONNECT_TIMEOUT_MS 5000

/* A thread, with the connections that it keeps open. */
struct line {
	struct env_worker *worker;
	CURL *curl;
	size_t trip_count;
	LIST_HEAD(, trip) trips;
};

struct http_courier {
	struct courier base;
	struct env *env;
	struct line lines[MAX_LINES];
};

struct trip {
	LIST_ENTRY(trip) link;
	struct line *line;
	courier_done *done;
	void *arg;
	atomic_bool cancelled;

	/* The thread's, while it is under way. */
	char url[PEER_URL_SIZE + sizeof(COURIER_PATH) + VOLUME_NAME_SIZE];
	struct peer peer;
	struct buf body, answer;
	uint64_t timeout_ms;
	long status;
	char problem[REPLICATION_PROBLEM_SIZE], redirect[PEER_URL_SIZE];
};

static size_t collect(char *data, size_t size, size_t count, void *arg)
{
	struct buf *answer = arg;
	if (answer->len + size * count > MAX_REPLY_BYTES)
		return 0;
	buf_put(answer, data, size * count);
	return size * count;
}

static int is_cancelled(void *trip, UNUSED curl_off_t a, UNUSED curl_off_t b, UNUSED curl_off_t c,
			UNUSED curl_off_t d)
{
	return atomic_load(&((struct trip *)trip)->cancelled);
}

static void set_options(CURL *curl, struct trip *trip)
{
	struct curl_blob authority = { trip->peer.authority, strlen(trip->peer.authority),
				       CURL_BLOB_COPY };
	curl_easy_setopt(curl, CURLOPT_URL, trip->url);
	curl_easy_setopt(curl, CURLOPT_PROXY, "");
	curl_easy_setopt(curl, CURLOPT_USERAGENT, "pontoon/" PONTOON_VERSION);
	curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
	curl_easy_setopt(curl, CURLOPT_SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2);
	curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)trip->timeout_ms);
	curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS, (long)CONNECT_TIMEOUT_MS);
	curl_easy_setopt(curl, CURLOPT_POSTFIELDS, trip->body.data);
	curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE, (long)trip->body.len);
	curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, collect);
	curl_easy_setopt(curl, CURLOPT_WRITEDATA, &trip->answer);
	curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
	curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, is_cancelled);
	curl_easy_setopt(curl, CURLOPT_XFERINFODATA, trip);
	if (!authority.len)
		return;
	curl_easy_setopt(curl, CURLOPT_CAINFO_BLOB, &authority);
	curl_easy_setopt(curl, CURLOPT_CAINFO, NULL); /* Or the system's would count too. */
	curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
}

static void read_answer(CURL *curl, struct trip *trip)
{
	const char *location = NULL;
	curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &trip->status);
	curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &location);
	const char *path = location ? strstr(location, COURIER_PATH) : NULL;
	/* The token must not follow a redirect out of TLS. */
	if (path && strncmp(location, trip->url, strlen("https")) == 0)
		text_format(trip->redirect, sizeof(trip->redirect), "%.*s", (int)(path - location),
			    location);
}

static void travel(void *arg)
{
	struct trip *trip = arg;
	CURL *curl = trip->line->curl;
	char authorization[PEER_TOKEN_SIZE + 32];
	if (atomic_load(&trip->cancelled))
		return;
	text_format(authorization, sizeof(authorization), "Authorization: Bearer %s",
		    trip->peer.token);
	struct curl_slist *headers = curl_slist_append(NULL, authorization);
	headers = curl_slist_append(headers, "Content-Type: application/octet-stream");
	headers = curl_slist_append(headers, "Expect:");
	set_options(curl, trip);
	curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
	CURLcode code = curl_easy_perform(curl);
	if (code == CURLE_OK)
		read_answer(curl, trip);
	else if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE)
		text_format(trip->problem, sizeof(trip->problem),
			    "its certificate cannot be verified; check `ca` in its client.conf");
	else
		text_format(trip->problem, sizeof(trip->problem), "%s", curl_easy_strerror(code));
	curl_easy_reset(curl);
	curl_slist_free_all(headers);
}

static void trip_free(struct trip *trip)
{
	LIST_REMOVE(trip, link);
	trip->line->trip_count--;
	buf_free(&trip->body);
	buf_free(&trip->answer);
	free(trip);
}

static void read_problem(struct trip *trip)
{
	json_t *problem = json_loadb((const char *)trip->answer.data, trip->answer.len, 0, NULL);
	const char *detail = json_string_value(json_object_get(problem, "detail"));
	if (detail)
		text_format(trip->problem, sizeof(trip->problem), "%s", detail);
	else
		text_format(trip->problem, sizeof(trip->problem),
			    "it answered HTTP %ld, but not as Pontoon does", trip->status);
	json_decref(problem);
}

static void arrive(void *arg)
{
	struct trip *trip = arg;
	if (trip->status && trip->status != 200)
		read_problem(trip);
	if (!atomic_load(&trip->cancelled))
		trip->done(trip->arg, &(struct courier_reply){ .status = (unsigned)trip->status,
							       .body = buf_slice(&trip->answer),
							       .problem = trip->problem,
							       .redirect = trip->redirect });
	trip_free(trip);
}

static struct line *choose_line(struct http_courier *courier)
{
	struct line *line = courier->lines;
	for (size_t i = 1; i < MAX_LINES; i++)
		if (courier->lines[i].trip_count < line->trip_count)
			line = &courier->lines[i];
	if (line->worker)
		return line;
	line->worker = env_worker_new(courier->env, "courier");
	line->curl = curl_easy_init();
	if (!line->curl)
		fatal("cannot start libcurl");
	return line;
}

static void *set_off(void *context, const struct courier_request *request, courier_done *done,
		     void *arg)
{
	struct trip *trip = mem_zalloc(sizeof(*trip));
	trip->line = choose_line(context);
	trip->done = done;
	trip->arg = arg;
	trip->peer = *request->peer;
	trip->timeout_ms = request->timeout_ms;
	text_format(trip->url, sizeof(trip->url), "%s" COURIER_PATH "%s", request->endpoint,
		    request->peer->volume);
	buf_put(&trip->body, request->body.data, request->body.len);
	LIST_INSERT_HEAD(&trip->line->trips, trip, link);
	trip->line->trip_count++;
	env_work(trip->line->worker, travel, arrive, trip);
	return trip;
}

static void cancel(void *trip)
{
	atomic_store(&((struct trip *)trip)->cancelled, true);
}

struct courier *http_courier_new(struct env *env)
{
	struct http_courier *courier = mem_zalloc(sizeof(*courier));
	if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
		fatal("cannot start libcurl");
	courier->base = (struct courier){ courier, set_off, cancel };
	courier->env = env;
	return &courier->base;
}

void http_courier_free(struct courier *base)
{
	struct http_courier *courier = base->context;
	for (struct line *line = courier->lines; line < courier->lines + MAX_LINES; line++) {
		env_worker_free(line->worker);
		for (struct trip *trip = LIST_FIRST(&line->trips), *next; trip; trip = next) {
			next = LIST_NEXT(trip, link);
			trip_free(trip);
		}
		curl_easy_cleanup(line->curl);
	}
	curl_global_cleanup();
	free(courier);
}
