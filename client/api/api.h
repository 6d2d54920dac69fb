/* api.h: a blocking client of the control API. One thread at a time may use it. */
#pragma once

#include <jansson.h>

#include "common/address.h"
#include "common/error.h"

#define API_MAX_ENDPOINTS 16
#define API_URL_SIZE 320
#define API_TOKEN_SIZE 160

struct api_endpoints {
	size_t count;
	char urls[API_MAX_ENDPOINTS][API_URL_SIZE]; /* As in "http://10.0.0.1:7440". */
};

/* Reads a URL, or "HOST:PORT", and adds it. */
pt_err api_endpoints_add(struct api_endpoints *endpoints, const char *url, struct error *error);

struct api_options {
	struct api_endpoints endpoints; /* At least one. */
	char token[API_TOKEN_SIZE];
	char ca[PATH_MAX]; /* For https; empty for the system's authorities. */
	uint64_t timeout_ms;
	/* Optional. Called once in a call that has waited for a while, with the cause. */
	void (*waiting)(const char *cause);
	/* Optional. Called when a long request has got on. That starts the timeout again. */
	void (*working)(uint64_t steps);
};

struct api;

struct api *api_new(const struct api_options *options);
/* Accepts NULL. */
void api_free(struct api *api);

/* Has the leader run one request, exactly once, through failovers. `path` starts with "/v1/" and
 * is escaped already. `body` and `reply` may be NULL; the caller releases both. A refusal gives
 * the server's message. After PT_ERR_TIMEOUT the outcome is unknown. */
pt_err api_call(struct api *api, const char *method, const char *path, const json_t *body,
		json_t **reply, struct error *error);

/* The status as the leader sees it. Waits a few seconds for an election, if one can succeed, then
 * settles for another node's view. PT_ERR_UNREACHABLE if no node answers. */
pt_err api_status(struct api *api, json_t **status, struct error *error);

/* One GET, to one node. */
pt_err api_ask_node(struct api *api, const char *endpoint, const char *path, json_t **reply,
		    struct error *error);
/* A GET that waits at most `limit_ms`: once of the node at `endpoint`, or with NULL as api_call
 * does. */
pt_err api_ask(struct api *api, const char *endpoint, const char *path, uint64_t limit_ms,
	       json_t **reply, struct error *error);

/* Asks each node once, briefly, for the address on which the leader alone serves NFS. */
bool api_leader_nfs(struct api *api, struct address *address);

/* Percent-encodes all but unreserved characters. Release with free. */
char *api_escape(const char *text);
