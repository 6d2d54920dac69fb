/* url.h: s3://HOST[:PORT]/BUCKET[/PREFIX][?region=NAME&tls=off] */
#pragma once

#include "common/error.h"

struct s3_url {
	char bucket[352]; /* Its HTTP address, with no slash at the end. */
	char prefix[256]; /* Of every key: empty, or ending in a slash. It needs no escaping. */
	char region[64];
};

/* The message does not quote the URL, since a key may have been put there by mistake. */
pt_err s3_url_parse(const char *text, struct s3_url *url, struct error *error);
