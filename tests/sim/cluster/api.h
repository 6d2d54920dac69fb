/* api.h: an administrator, who calls the leader's control API and repeats a request under its
 * idempotency key until it is answered. From a fiber, or from the test itself. */
#pragma once

#include <jansson.h>

#include "tests/sim/cluster/cluster.h"

#define API_OBSTRUCTED 422
#define API_UNANSWERED 503

struct api_request {
	char method[8], target[512], body[512], key[24], authorization[128];
};

/* As in "POST /v1/volumes {'name':'%s'}", where ' stands for ". Each has a new key. */
struct api_request api_request(const char *format, ...) PRINTF_LIKE(1, 2);

/* These return the status. `reply` may be NULL; release it with json_decref. */
/* Asks once, and gives up if the leader is replaced. */
unsigned api_try(const struct api_request *request, json_t **reply);
unsigned api_send(const struct api_request *request, json_t **reply);
#define API(reply, ...) api_send((struct api_request[]){ api_request(__VA_ARGS__) }, reply)

/* The run fails unless the request succeeds. */
void api_must(const struct api_request *request, json_t **reply);
#define API_MUST(reply, ...) api_must((struct api_request[]){ api_request(__VA_ARGS__) }, reply)
/* The same, but asks anew for as long as a data server stands in the way. */
void api_insist(struct api_request request);
#define API_INSIST(...) api_insist(api_request(__VA_ARGS__))

/* The run fails if the field is missing. */
const char *text_in(const json_t *object, const char *key);
uint64_t number_in(const json_t *object, const char *key);
