/* engine.h: how the metadata server drives a kind of data server. An engine stores plain files
 * under names that we choose. It knows nothing of rows, blobs or layouts.
 * This header may change; plug-ins are written to include/pontoon/engine.h, which may not. */
#pragma once

#include "common/env.h"

#define ENGINE_MAX_LOCATOR_BYTES 128
#define ENGINE_MAX_IO_BYTES (1 * MIB)
#define ENGINE_MAX_COPY_BYTES (64 * MIB)
#define ENGINE_NAME_SIZE 48
#define ENGINE_MAX_UPLOAD_ID_BYTES 1024
#define ENGINE_MAX_RECEIPT_BYTES 128
#define ENGINE_MAX_ADDRESSES 4

/* Finds a data file, for good. If clients can reach the server, it is the NFSv3 file handle. */
struct engine_locator {
	uint32_t len;
	uint8_t bytes[ENGINE_MAX_LOCATOR_BYTES];
};

/* A synthetic owner and group. The owner may read and write a data file; the group may read. */
struct engine_ids {
	uint32_t uid, gid;
};

/* What changes a file is sent at most once, and is durable when it succeeds, except a write that
 * is not `stable`. Calls made "as ids" carry them, so that a later fence stops them. */
enum engine_op {
	/* -> space, addresses. Succeeds if the server is fit for use. */
	ENGINE_PROBE,
	/* name, ids -> locator, stat. A new empty file; PT_ERR_EXISTS leaves the old one alone. */
	ENGINE_CREATE,
	/* name. Succeeds if there is no such file. */
	ENGINE_REMOVE,
	/* locator, ids -> stat. Installs the ids, waits until no call under the old ones can take
	 * effect, and makes the file's data durable. The stat is taken after all that. */
	ENGINE_FENCE,
	/* locator, offset (the new size), as ids -> stat. */
	ENGINE_TRUNCATE,
	/* locator -> stat. Only a source is given a length: see source.h. */
	ENGINE_STAT,
	/* locator, offset, length, as ids -> data, short only at the end of the file. */
	ENGINE_READ,
	/* locator, offset, data, stable, as ids -> verifier, stat. Writes all of it. */
	ENGINE_WRITE,
	/* locator, as ids -> verifier. Earlier writes with this verifier are now durable. */
	ENGINE_COMMIT,
	/* offset (a cookie; 0 at first) -> data (names, each ending in NUL), next_cookie (0 at the
	 * end). */
	ENGINE_LIST,
	/* source as source_ids (which may read it), locator as ids, offset, length -> verifier.
	 * Optional. Copies those bytes to the same offsets of another file on the same server,
	 * sharing blocks where it can. Like a write that is not `stable`. It may leave holes where
	 * the source has them, so it need not extend the file. PT_ERR_CORRUPT if the source ends
	 * before offset + length. PT_ERR_UNSUPPORTED if the engine cannot; nothing has been done
	 * then. PT_ERR_ACCESS and PT_ERR_STALE may be about either file; a stat tells which. */
	ENGINE_COPY,
	/* name -> locator, stat. PT_ERR_STALE if there is no such file. */
	ENGINE_LOOKUP,
	/* Only for a source (source.h), like the next. locator (a directory's handle), ids (its
	 * owner), offset (a cookie), verifier -> data (entries), next_cookie, verifier. */
	ENGINE_BROWSE,
	/* locator, ids, data (a name in that directory) -> data (one complete entry, without its
	 * name), or PT_ERR_NOT_FOUND. An empty locator asks for the top directory. */
	ENGINE_DESCRIBE,

	/* The rest are for stores of objects alone. An object holds the bytes of a file from one
	 * offset on. It appears whole, and its reads are checked: PT_ERR_CORRUPT, never other
	 * bytes. A store takes no ids, has no fence, truncate, commit or copy, and a write replaces
	 * the whole object. It may send a call twice. A remove also ends the uploads under that
	 * name. */

	/* name, offset (of the first byte in the file), data of up to a part -> locator. */
	ENGINE_PUT,
	/* name -> data (the upload's id). */
	ENGINE_BEGIN_UPLOAD,
	/* name, upload, offset (within the object; a whole number of parts), data -> data (a
	 * receipt). Only the last part may be short. */
	ENGINE_PUT_PART,
	/* name, upload, offset (as for a put), data (all receipts, in order) -> locator. */
	ENGINE_END_UPLOAD,
	/* locator, offset, length of up to a part -> stat. Reads and checks all of those bytes. */
	ENGINE_VERIFY,
};

/* What a store asks of its callers. It is never shown, nor put in a message. */
struct engine_access {
	char key_id[129], secret[257];
	struct slice authorities; /* PEM. If empty, the system's are trusted. */
};

struct engine_request {
	enum engine_op op;
	char name[ENGINE_NAME_SIZE];
	struct engine_locator locator;
	struct engine_ids ids;
	struct engine_locator source;
	struct engine_ids source_ids;
	uint64_t offset;
	uint32_t length;
	struct slice data, upload;
	bool stable;
	uint64_t verifier;
	uint64_t timeout_ms;
};

struct engine_stat {
	uint64_t size, used_bytes;
	int64_t mtime_ns; /* By the server's clock. Moves with writes and truncation, not fences. */
	struct engine_ids ids;
};

struct engine_space {
	uint64_t total_bytes, free_bytes;
};

/* Where clients reach the server's NFSv3 service. */
struct engine_addresses {
	uint32_t count;
	struct address tcp[ENGINE_MAX_ADDRESSES];
	uint32_t max_read_bytes, max_write_bytes;
};

struct engine_result {
	/* PT_ERR_ACCESS: fenced. PT_ERR_STALE: the file is gone. PT_ERR_UNREACHABLE: never sent.
	 * After PT_ERR_TIMEOUT or PT_ERR_DISCONNECTED the call may yet take effect. */
	pt_err err;
	const char *message; /* With an error: the URL and the cause, for people. */
	struct engine_locator locator;
	struct engine_stat stat;
	struct engine_space space;
	struct engine_addresses addresses;
	struct slice data;
	uint64_t verifier;
	uint64_t next_cookie;
};

/* `result` and what it points at are valid during the call. It may submit, but not close. */
typedef void engine_done(void *arg, const struct engine_result *result);

struct engine {
	const char *scheme; /* As in "nfs". */
	const char *description;
	const char *plugin_path; /* NULL if it is built in. */
	void *context;		 /* Passed to open. */
	/* Serves the same URLs as sources of imports (source.h). NULL if there is none. */
	const struct engine *as_source;
	/* Checks the URL and returns at once. The engine connects, and reconnects, on demand. */
	pt_err (*open)(void *context, struct env *env, const char *url, void **server,
		       struct error *error);
	/* Outstanding requests get no callback. */
	void (*close)(void *server);
	/* Copies the request and its data. `done` runs once, later, within the timeout. */
	void (*submit)(void *server, const struct engine_request *request, engine_done *done,
		       void *arg);

	/* Only a store of objects has these. Clients cannot reach it. */
	uint32_t part_bytes;
	/* For the requests from now on. It copies `access`. */
	void (*authorize)(void *server, const struct engine_access *access);
};

/* The built-in engines that need only env.h, ending in NULL. */
const struct engine *const *engines_built_in(void);
/* Picks from such a list by the URL's scheme. The error names the schemes that there are. */
pt_err engine_for_url(const struct engine *const *engines, const char *url,
		      const struct engine **engine, struct error *error);

/* For engines: refuses a request whose name, locators or lengths are out of bounds. */
pt_err engine_check_request(const struct engine_request *request, size_t max_locator_bytes,
			    struct error *error);
/* The request's timeout, or the default. */
uint64_t engine_timeout_ms(const struct engine_request *request);
