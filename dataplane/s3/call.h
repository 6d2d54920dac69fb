/* call.h: one signed HTTP call to a store, tried again while that may help. It blocks. */
#pragma once

#include <curl/curl.h>
#include <stdatomic.h>

#include "dataplane/engine.h"
#include "dataplane/s3/blocks.h"
#include "dataplane/s3/url.h"

/* What a thread calls a store with. */
struct s3_line {
	CURL *curl;
	const struct s3_url *url;
	struct engine_access access;
	const atomic_bool *is_closed; /* Ends any call. */
	uint64_t deadline_ms;	      /* By s3_now_ms. */
	struct block_reader reader;
};

struct s3_call {
	const char *method;
	const char *name;  /* Of an object; NULL for the bucket. */
	const char *query; /* Escaped, in order, and with "=" after each name; or NULL. */
	struct slice body;
	/* Unless they are equal, the content to read and check. It goes to `content`, or nowhere.
	 */
	uint64_t start, end;
	struct buf *content;

	struct buf reply; /* The caller frees it. */
	char etag[ENGINE_MAX_RECEIPT_BYTES];
	uint64_t object_bytes; /* After a HEAD, or a read of any content. */
	uint64_t content_bytes;
};

uint64_t s3_now_ms(void);
/* PT_ERR_STALE: the store says that there is no such object. PT_ERR_CORRUPT: each try has brought
 * damaged content. No other failure says anything of the data. Of a store's words, the message has
 * only the code, since the rest may quote our keys. */
pt_err s3_call(struct s3_line *line, struct s3_call *call, struct error *error);
