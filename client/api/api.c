#include "client/api/api.h"

#include <ctype.h>
#include <inttypes.h>
#include <sys/random.h>
#include <time.h>

#include "client/api/exchange.h"

/* A frozen node accepts connections and never answers, so an attempt is short. It grows with each
 * round that timed out, in case the request is merely slow. */
#define FIRST_ATTEMPT_MS 1000
#define ROUND_PAUSE_MS 50
#define NOTICE_AFTER_MS 2000
#define ELECTION_WAIT_MS 5000
#define KEY_SIZE 33

struct api {
	struct api_options options;
	CURL *curl;
	size_t first; /* The endpoint that answered last. */
};

/* One request on its way round the endpoints. */
struct call {
	struct exchange exchange;
	uint64_t deadline_ms, attempt_ms;
	bool timed_out;	      /* In this round. */
	bool maybe_executed;  /* An attempt ended without an answer. */
	bool cause_is_answer; /* A node's own words beat a failure to connect. */
	size_t answers;	      /* In this round. */
	json_int_t progress;  /* Not 0 if the latest answer was that the request is under way. */
	struct error cause;
};

static uint64_t now_ms(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

static void pause_between_rounds(void)
{
	nanosleep(&(struct timespec){ .tv_nsec = ROUND_PAUSE_MS * 1000000L }, NULL);
}

pt_err api_endpoints_add(struct api_endpoints *endpoints, const char *url, struct error *error)
{
	if (endpoints->count == API_MAX_ENDPOINTS)
		return error_set(error, PT_ERR_INVALID, "more than %d endpoints",
				 API_MAX_ENDPOINTS);
	if (!endpoint_of_url(url, endpoints->urls[endpoints->count]))
		return error_set(error, PT_ERR_INVALID,
				 "'%s' is not a URL such as http://10.0.0.1:2050", url);
	endpoints->count++;
	return PT_OK;
}

struct api *api_new(const struct api_options *options)
{
	INVARIANT(options->endpoints.count > 0);
	struct api *api = mem_zalloc(sizeof(*api));
	api->options = *options;
	if (curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK)
		api->curl = curl_easy_init();
	if (!api->curl)
		fatal("cannot start libcurl");
	return api;
}

void api_free(struct api *api)
{
	if (!api)
		return;
	curl_easy_cleanup(api->curl);
	curl_global_cleanup();
	free(api);
}

char *api_escape(const char *text)
{
	struct buf out = { 0 };
	for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
		char code[4];
		if (isalnum(*at) || strchr("-._~", *at))
			buf_put_u8(&out, *at);
		else if (text_format(code, sizeof(code), "%%%02X", *at))
			buf_put(&out, code, 3);
	}
	buf_put_u8(&out, 0);
	return (char *)out.data;
}

static pt_err refusal(const struct exchange *exchange, struct error *error)
{
	const char *detail = json_string_value(json_object_get(exchange->reply, "detail"));
	const char *cause = json_string_value(json_object_get(exchange->reply, "cause"));
	if (!detail)
		return error_set(error, PT_ERR_PROTOCOL,
				 "%s answered HTTP %ld, but not as Pontoon does; check `endpoints` "
				 "in client.conf",
				 exchange->endpoint, exchange->status);
	pt_err code = PT_ERR_INVALID;
	if (exchange->status == 401 || exchange->status == 403)
		code = PT_ERR_ACCESS;
	else if (exchange->status == 404)
		code = PT_ERR_NOT_FOUND;
	else if (exchange->status == 409)
		code = cause && strcmp(cause, error_text(PT_ERR_EXISTS)) == 0 ? PT_ERR_EXISTS
									      : PT_ERR_CONFLICT;
	else if (exchange->status >= 500)
		code = PT_ERR_IO;
	return error_set(error, code, "%s", detail);
}

static bool is_passing(pt_err err)
{
	return err == PT_ERR_UNREACHABLE || err == PT_ERR_TIMEOUT || err == PT_ERR_DISCONNECTED;
}

static void note_progress(struct api *api, struct call *call)
{
	json_int_t progress = json_integer_value(json_object_get(call->exchange.reply, "progress"));
	if (progress && progress != call->progress) {
		call->deadline_ms = now_ms() + api->options.timeout_ms;
		if (api->options.working)
			api->options.working((uint64_t)progress);
	}
	if (call->exchange.status == 503)
		call->progress = progress;
}

/* PT_WAIT if another attempt may do better; `call->cause` then says why this one did not. */
static pt_err attempt(struct api *api, struct call *call, const char *endpoint, struct error *error)
{
	struct exchange *exchange = &call->exchange;
	uint64_t now = now_ms();
	exchange->redirect[0] = '\0';
	if (now >= call->deadline_ms)
		return PT_WAIT;
	exchange->endpoint = endpoint;
	exchange->timeout_ms = MIN(call->attempt_ms, call->deadline_ms - now);
	pt_err err = exchange_run(api->curl, &api->options, exchange, error);
	if (is_passing(err)) {
		call->timed_out |= err == PT_ERR_TIMEOUT;
		call->maybe_executed |= err != PT_ERR_UNREACHABLE;
		if (!call->cause_is_answer)
			call->cause = *error;
		return PT_WAIT;
	}
	TRY(err);
	if (exchange->status / 100 == 2 && exchange->reply)
		return PT_OK;
	err = refusal(exchange, error);
	note_progress(api, call);
	json_decref(exchange->reply);
	exchange->reply = NULL;
	if (exchange->status == 503) {
		call->cause = *error;
		call->cause_is_answer = true;
	}
	return exchange->status == 503 || exchange->status == 307 ? PT_WAIT : err;
}

static pt_err run_round(struct api *api, struct call *call, struct error *error)
{
	const struct api_endpoints *endpoints = &api->options.endpoints;
	char silent[API_URL_SIZE] =
		""; /* A frozen leader costs one wait a round, not one a node. */
	call->timed_out = false;
	for (size_t i = 0; i < endpoints->count; i++) {
		size_t index = (api->first + i) % endpoints->count;
		char target[API_URL_SIZE];
		memcpy(target, endpoints->urls[index], sizeof(target));
		for (int hop = 0; hop < 2 && target[0] && strcmp(target, silent) != 0; hop++) {
			pt_err err = attempt(api, call, target, error);
			if (err != PT_WAIT || (call->progress && call->exchange.status == 503)) {
				api->first = index;
				return err;
			}
			if (call->exchange.status == 0)
				memcpy(silent, target, sizeof(silent));
			memcpy(target, call->exchange.redirect, sizeof(target));
		}
	}
	if (call->timed_out)
		call->attempt_ms *= 2;
	return PT_WAIT;
}

static pt_err run_call(struct api *api, struct call *call, struct error *error)
{
	uint64_t notice_at = now_ms() + NOTICE_AFTER_MS;
	for (;;) {
		pt_err err = run_round(api, call, error);
		if (err != PT_WAIT)
			return err;
		if (now_ms() >= call->deadline_ms)
			break;
		if (api->options.waiting && !call->progress && now_ms() >= notice_at) {
			api->options.waiting(call->cause.message);
			notice_at = UINT64_MAX;
		}
		pause_between_rounds();
	}
	bool in_doubt = call->maybe_executed && call->exchange.idempotency_key;
	return error_set(error, PT_ERR_TIMEOUT,
			 "gave up after waiting %g s for %s: %s. %sSee `pontoon status`",
			 (double)api->options.timeout_ms / 1000,
			 call->progress ? "progress" : "a leader", call->cause.message,
			 in_doubt ? "The change may or may not have been made. " : "");
}

static void make_key(char key[KEY_SIZE])
{
	uint64_t random[2];
	if (getrandom(random, sizeof(random), 0) != sizeof(random))
		fatal("cannot get random bytes from the kernel");
	text_format(key, KEY_SIZE, "%016" PRIx64 "%016" PRIx64, random[0], random[1]);
}

static struct call new_call(const char *method, const char *path, uint64_t timeout_ms)
{
	return (struct call){
		.exchange = { .method = method, .path = path },
		.deadline_ms = now_ms() + timeout_ms,
		.attempt_ms = FIRST_ATTEMPT_MS,
		.cause = { .message = "no node leads" },
	};
}

pt_err api_call(struct api *api, const char *method, const char *path, const json_t *body,
		json_t **reply, struct error *error)
{
	char key[KEY_SIZE];
	char *text = body ? json_dumps(body, JSON_COMPACT) : NULL;
	struct call call = new_call(method, path, api->options.timeout_ms);
	call.exchange.body = text;
	if (strcmp(method, "GET") != 0) {
		make_key(key);
		call.exchange.idempotency_key = key;
	}
	pt_err err = run_call(api, &call, error);
	free(text);
	if (reply)
		*reply = call.exchange.reply;
	else
		json_decref(call.exchange.reply);
	return err;
}

static bool has(const json_t *object, const char *flag)
{
	return json_is_true(json_object_get(object, flag));
}

/* Leaves in `*best` the leader's view, else that of a node that reaches a majority, else any. */
static pt_err gather_status(struct api *api, struct call *call, json_t **best, struct error *error)
{
	const struct api_endpoints *endpoints = &api->options.endpoints;
	size_t first = api->first;
	call->answers = 0;
	for (size_t i = 0; i < endpoints->count && !has(*best, "serving"); i++) {
		size_t index = (first + i) % endpoints->count;
		char leader[API_URL_SIZE];
		pt_err err = attempt(api, call, endpoints->urls[index], error);
		/* A node that does not know our token yet sends us on. */
		memcpy(leader, call->exchange.redirect, sizeof(leader));
		if (err == PT_WAIT && leader[0])
			err = attempt(api, call, leader, error);
		if (err == PT_WAIT)
			continue;
		TRY(err);
		json_t *view = call->exchange.reply;
		call->answers++;
		if (*best && !has(view, "majority") && !has(view, "serving")) {
			json_decref(view);
			continue;
		}
		json_decref(*best);
		*best = view;
		api->first = index;
	}
	return PT_OK;
}

/* Nodes that have just started, or lost their leader, may not have heard from each other yet. */
static bool can_elect(const json_t *view, size_t answers)
{
	return has(view, "majority") ||
	       2 * answers > json_array_size(json_object_get(view, "members"));
}

pt_err api_status(struct api *api, json_t **status, struct error *error)
{
	struct call call = new_call("GET", "/v1/status", api->options.timeout_ms);
	uint64_t settle_at = now_ms() + MIN(api->options.timeout_ms, ELECTION_WAIT_MS);
	*status = NULL;
	for (;;) {
		json_t *view = NULL;
		pt_err err = gather_status(api, &call, &view, error);
		if (view) {
			json_decref(*status);
			*status = view;
		}
		if (err != PT_OK) {
			json_decref(*status);
			*status = NULL;
			return err;
		}
		/* The leader may not be among our endpoints. */
		const char *leader = json_string_value(json_object_get(view, "leader_api"));
		if (leader && !has(view, "serving") &&
		    attempt(api, &call, leader, error) == PT_OK) {
			json_decref(*status);
			*status = view = call.exchange.reply;
		}
		if (has(view, "serving") || (view && !can_elect(view, call.answers)) ||
		    (!view && !call.maybe_executed) || now_ms() >= settle_at)
			break;
		pause_between_rounds();
	}
	if (*status)
		return PT_OK;
	return error_set(error, PT_ERR_UNREACHABLE, "no metadata server answers (%s)",
			 call.cause.message);
}

pt_err api_ask_node(struct api *api, const char *endpoint, const char *path, json_t **reply,
		    struct error *error)
{
	struct call call = new_call("GET", path, api->options.timeout_ms);
	call.attempt_ms = 2 * FIRST_ATTEMPT_MS;
	pt_err err = attempt(api, &call, endpoint, error);
	*reply = call.exchange.reply;
	return err == PT_WAIT ? error_set(error, PT_ERR_UNREACHABLE, "%s", call.cause.message)
			      : err;
}

pt_err api_ask(struct api *api, const char *endpoint, const char *path, uint64_t limit_ms,
	       json_t **reply, struct error *error)
{
	struct call call = new_call("GET", path, limit_ms);
	*reply = NULL;
	if (endpoint && strncmp(api->options.endpoints.urls[0], "https:", 6) == 0 &&
	    strncmp(endpoint, "https:", 6) != 0)
		return error_set(error, PT_ERR_ACCESS, "the token is not sent to %s, without TLS",
				 endpoint);
	if (endpoint)
		call.attempt_ms = limit_ms;
	pt_err err = endpoint ? attempt(api, &call, endpoint, error) : run_call(api, &call, error);
	*reply = call.exchange.reply;
	return err == PT_WAIT ? error_set(error, PT_ERR_UNREACHABLE, "%s", call.cause.message)
			      : err;
}

bool api_leader_nfs(struct api *api, struct address *address)
{
	struct error error;
	struct call call = new_call("GET", "/v1/leader", api->options.timeout_ms);
	call.attempt_ms = FIRST_ATTEMPT_MS / 2;
	if (run_round(api, &call, &error) != PT_OK)
		return false;
	const char *text = json_string_value(json_object_get(call.exchange.reply, "nfs"));
	bool found = text && address_parse(text, 2049, address);
	json_decref(call.exchange.reply);
	return found;
}
