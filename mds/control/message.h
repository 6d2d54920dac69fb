/* message.h: an HTTP request and its response, free of any socket. */
#pragma once

#include "common/address.h"

#define CONTROL_MAX_BODY_BYTES (64 * KIB)
#define CONTROL_MAX_BODY_DEPTH 16

/* How a request came. All zeros is from this machine. */
struct control_origin {
	struct address address;
	bool has_tls;
	bool is_exposed; /* It has crossed a network without TLS. */
};

/* Borrowed for the call that it is passed to. */
struct control_request {
	const char *method;
	const char *target;	     /* The path and query as sent, still escaped. */
	const char *authorization;   /* Or NULL. */
	const char *idempotency_key; /* Or NULL. */
	struct slice body;
	bool is_too_big; /* The body was left unread. The response then comes at once. */
	struct control_origin origin;
};

/* Borrowed likewise. */
struct control_response {
	unsigned status;
	const char *content_type;
	const char *header, *header_value; /* One more header, such as Location; or NULL. */
	struct slice body;
};

typedef void control_respond(void *arg, const struct control_response *response);

/* Calls `respond` exactly once, perhaps before it returns. */
typedef void control_handler(void *handler_arg, const struct control_request *request,
			     control_respond *respond, void *arg);
/* How many bytes the body may have, given all else. It is asked only above the usual limit. */
typedef uint64_t control_limiter(void *handler_arg, const struct control_request *request);
