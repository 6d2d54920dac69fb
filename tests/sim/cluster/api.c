#include "tests/sim/cluster/api.h"

#include <stdarg.h>
#include <stdio.h>

#include "common/log.h"

#define POLL_MS 50

struct api_request api_request(const char *format, ...)
{
	char text[1024];
	va_list args;
	va_start(args, format);
	INVARIANT(vsnprintf(text, sizeof(text), format, args) < (int)sizeof(text));
	va_end(args);
	for (char *quote = text; (quote = strchr(quote, '\''));)
		*quote = '"';
	struct api_request request = { .authorization = "Bearer " ADMIN_TOKEN };
	INVARIANT(sscanf(text, "%7s %511s %511[^\n]", request.method, request.target,
			 request.body) >= 2);
	text_format(request.key, sizeof(request.key), "%" PRIu64, tick());
	return request;
}

/* Freed by whichever is later: the response, or the caller's giving up. */
struct attempt {
	bool woken, answered, abandoned;
	unsigned status;
	json_t *reply;
};

static void respond(void *arg, const struct control_response *response)
{
	struct attempt *attempt = arg;
	if (attempt->abandoned) {
		free(attempt);
		return;
	}
	log_debug("the API answers %u %.*s", response->status,
		  (int)MIN(response->body.len, 600) - 1, (const char *)response->body.data);
	attempt->woken = attempt->answered = true;
	attempt->status = response->status == 307 ? API_UNANSWERED : response->status;
	attempt->reply = json_loadb((const char *)response->body.data, response->body.len, 0, NULL);
	CHECK(attempt->reply, "the API's response is not JSON");
}

static void wake(void *attempt)
{
	((struct attempt *)attempt)->woken = true;
}

/* A frozen leader answers nothing. Once there is another, it can no longer act either. */
static void await_response(struct attempt *attempt, uint64_t term)
{
	uint64_t deadline_ms = now_ms() + PATIENCE_MS;
	struct env_timer *timer = env_timer_new(sim_host_env(cluster.director), wake, attempt);
	while (!attempt->answered && !(cluster_leader() && cluster_leader()->term > term)) {
		CHECK(now_ms() < deadline_ms, "the API does not answer");
		attempt->woken = false;
		env_timer_start(timer, POLL_MS);
		wait_for(&attempt->woken);
	}
	env_timer_free(timer);
}

unsigned api_try(const struct api_request *request, json_t **reply)
{
	struct mds_host *leader = cluster_await_leader();
	struct attempt *attempt = mem_zalloc(sizeof(*attempt));
	log_debug("%s %s %s", request->method, request->target, request->body);
	control_handle(&leader->control,
		       &(struct control_request){ .method = request->method,
						  .target = request->target,
						  .authorization = request->authorization,
						  .idempotency_key = request->key,
						  .body = slice_of_text(request->body) },
		       respond, attempt);
	await_response(attempt, leader->term);
	attempt->abandoned = !attempt->answered;
	if (attempt->abandoned)
		return API_UNANSWERED;
	unsigned status = attempt->status;
	if (reply && status != API_UNANSWERED)
		*reply = attempt->reply;
	else
		json_decref(attempt->reply);
	free(attempt);
	return status;
}

unsigned api_send(const struct api_request *request, json_t **reply)
{
	uint64_t deadline_ms = now_ms() + PATIENCE_MS;
	unsigned status;
	for (; (status = api_try(request, reply)) == API_UNANSWERED; sleep_ms(POLL_MS))
		CHECK(now_ms() < deadline_ms, "%s is never answered", request->target);
	cluster.operations++;
	return status;
}

void api_must(const struct api_request *request, json_t **reply)
{
	json_t *body;
	unsigned status = api_send(request, &body);
	CHECK(status < 300, "%s %s %s gets %u: %s", request->method, request->target, request->body,
	      status, text_in(body, "detail"));
	if (reply)
		*reply = body;
	else
		json_decref(body);
}

void api_insist(struct api_request request)
{
	for (uint64_t deadline_ms = now_ms() + PATIENCE_MS;; sleep_ms(200)) {
		json_t *body;
		unsigned status = api_send(&request, &body);
		CHECK(status < 300 || (status == API_OBSTRUCTED && now_ms() < deadline_ms),
		      "%s %s %s gets %u: %s", request.method, request.target, request.body, status,
		      text_in(body, "detail"));
		json_decref(body);
		if (status < 300)
			return;
		text_format(request.key, sizeof(request.key), "%" PRIu64, tick());
	}
}

const char *text_in(const json_t *object, const char *key)
{
	const char *text = json_string_value(json_object_get(object, key));
	CHECK(text, "no text '%s' in %s", key, json_dumps(object, 0));
	return text;
}

uint64_t number_in(const json_t *object, const char *key)
{
	const json_t *number = json_object_get(object, key);
	CHECK(json_is_integer(number), "no number '%s' in %s", key, json_dumps(object, 0));
	return json_integer_value(number);
}
