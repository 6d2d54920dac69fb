#include "common/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

static const struct {
	const char *text;
	int number;
} codes[] = {
	[PT_OK] = { "success", 0 },
	[PT_WAIT] = { "still waiting", 0 },
	[PT_ERR_INVALID] = { "invalid argument", EINVAL },
	[PT_ERR_NOT_FOUND] = { "not found", ENOENT },
	[PT_ERR_EXISTS] = { "already exists", EEXIST },
	[PT_ERR_ACCESS] = { "permission denied", EACCES },
	[PT_ERR_PERMISSION] = { "operation not permitted", EPERM },
	[PT_ERR_NOT_DIR] = { "not a directory", ENOTDIR },
	[PT_ERR_IS_DIR] = { "is a directory", EISDIR },
	[PT_ERR_NOT_EMPTY] = { "directory not empty", ENOTEMPTY },
	[PT_ERR_NAME_TOO_LONG] = { "name too long", ENAMETOOLONG },
	[PT_ERR_TOO_MANY_LINKS] = { "too many links", EMLINK },
	[PT_ERR_CROSS_VOLUME] = { "not in the same volume", EXDEV },
	[PT_ERR_READ_ONLY] = { "read-only file system", EROFS },
	[PT_ERR_TOO_BIG] = { "too big", EFBIG },
	[PT_ERR_NO_SPACE] = { "no space left", ENOSPC },
	[PT_ERR_STALE] = { "stale file handle", ESTALE },
	[PT_ERR_BUSY] = { "busy", EBUSY },
	[PT_ERR_IN_USE] = { "already in use", EADDRINUSE },
	[PT_ERR_CONFLICT] = { "conflict", 0 },
	[PT_ERR_UNSUPPORTED] = { "not supported", EOPNOTSUPP },
	[PT_ERR_IO] = { "input/output error", EIO },
	[PT_ERR_CORRUPT] = { "damaged data", 0 },
	[PT_ERR_PROTOCOL] = { "protocol error", EPROTO },
	[PT_ERR_UNREACHABLE] = { "unreachable", ECONNREFUSED },
	[PT_ERR_DISCONNECTED] = { "connection lost", ECONNRESET },
	[PT_ERR_TIMEOUT] = { "timed out", ETIMEDOUT },
	[PT_ERR_NOT_LEADER] = { "not the leader", 0 },
	[PT_ERR_QUOTA] = { "disk quota exceeded", EDQUOT },
};

pt_err error_set(struct error *error, pt_err code, const char *format, ...)
{
	if (!error)
		return code;
	va_list args;
	va_start(args, format);
	(void)vsnprintf(error->message, sizeof(error->message), format, args);
	va_end(args);
	error->code = code;
	return code;
}

pt_err error_prefix(struct error *error, const char *format, ...)
{
	char context[sizeof(error->message)];
	struct error cause = *error;
	va_list args;
	va_start(args, format);
	(void)vsnprintf(context, sizeof(context), format, args);
	va_end(args);
	return error_set(error, cause.code, "%s: %s", context, cause.message);
}

pt_err error_from_errno(int number)
{
	if (number == EDQUOT)
		return PT_ERR_NO_SPACE;
	if (number == EHOSTUNREACH || number == ENETUNREACH)
		return PT_ERR_UNREACHABLE;
	if (number == EPIPE)
		return PT_ERR_DISCONNECTED;
	for (size_t code = 0; code < ARRAY_LEN(codes); code++)
		if (codes[code].number == number)
			return (pt_err)code;
	return PT_ERR_IO;
}

const char *error_text(pt_err code)
{
	INVARIANT((size_t)code < ARRAY_LEN(codes));
	return codes[code].text;
}
