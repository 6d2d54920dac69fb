/* reply.h: the XML of a store's replies. */
#pragma once

#include "common/buf.h"

#define S3_MAX_TEXT_BYTES 2048

/* `path` is as in "ListBucketResult/Contents/Key". */
typedef void s3_visit(void *arg, const char *path, const char *text);

/* Visits each element at its end. Returns false, perhaps after some visits, unless the document is
 * whole, has this root and keeps within our bounds. */
bool s3_reply_walk(struct slice xml, const char *root, s3_visit *visit, void *arg);
/* The text at `path`, which starts with the root. False too if it is empty, or does not fit. */
bool s3_reply_find(struct slice xml, const char *path, char *out, size_t size);
