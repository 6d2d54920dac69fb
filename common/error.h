/* error.h: error codes, and messages that gain context on the way up. */
#pragma once

#include "common/base.h"

typedef enum {
	PT_OK = 0,
	PT_WAIT, /* Not a failure: the caller's task runs again when it can go on. */
	PT_ERR_INVALID,
	PT_ERR_NOT_FOUND,
	PT_ERR_EXISTS,
	PT_ERR_ACCESS,
	PT_ERR_PERMISSION, /* Only the owner or root may. */
	PT_ERR_NOT_DIR,
	PT_ERR_IS_DIR,
	PT_ERR_NOT_EMPTY,
	PT_ERR_NAME_TOO_LONG,
	PT_ERR_TOO_MANY_LINKS,
	PT_ERR_CROSS_VOLUME,
	PT_ERR_READ_ONLY,
	PT_ERR_TOO_BIG,
	PT_ERR_NO_SPACE,
	PT_ERR_STALE,
	PT_ERR_BUSY,
	PT_ERR_IN_USE,
	PT_ERR_CONFLICT,
	PT_ERR_UNSUPPORTED,
	PT_ERR_IO,
	PT_ERR_CORRUPT,
	PT_ERR_PROTOCOL,
	PT_ERR_UNREACHABLE,  /* Nothing was sent. */
	PT_ERR_DISCONNECTED, /* The outcome is unknown. */
	PT_ERR_TIMEOUT,	     /* The outcome is unknown. */
	PT_ERR_NOT_LEADER,
	PT_ERR_QUOTA,
} pt_err;

struct error {
	pt_err code;
	char message[512];
};

/* Fills `error`, which may be NULL, and returns `code`. */
pt_err error_set(struct error *error, pt_err code, const char *format, ...) PRINTF_LIKE(3, 4);

/* Puts "context: " before the message and returns the code. */
pt_err error_prefix(struct error *error, const char *format, ...) PRINTF_LIKE(2, 3);

pt_err error_from_errno(int number);

/* A few words in lower case, such as "not found". */
const char *error_text(pt_err code);

/* Returns from the calling function unless `call` gives PT_OK. */
#define TRY(call)                                                                                  \
	do {                                                                                       \
		pt_err tried_ = (call);                                                            \
		if (tried_ != PT_OK)                                                               \
			return tried_;                                                             \
	} while (0)
