/* http.h: the HTTP listener, on the loop of an env_uv. It knows no route. */
#pragma once

#include "common/tls.h"
#include "mds/control/message.h"

struct http;

/* With `tls`, the port takes both TLS and plain HTTP, and a request says which it came by. Each
 * connection gets the context's latest certificate. */
pt_err http_open(struct env *env, const struct address *address, const struct tls_context *tls,
		 control_handler *handle, control_limiter *limit, void *arg, struct http **http,
		 struct error *error);
/* Every request must have had its response. Accepts NULL. */
void http_close(struct http *http);
