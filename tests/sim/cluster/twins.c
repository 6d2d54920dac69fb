#include "tests/sim/cluster/twins.h"

#include <xxhash.h>

#include "client/xattrs.h"

#define MAX_LINES 1024
#define LINE_SIZE 320
#define MAX_FILE_BYTES (16 * MIB)

void twins_sync(const char *source)
{
	json_t *status;
	API_MUST(&status, "POST " REPLICATION "/sync", source);
	uint64_t awaited = number_in(status, "awaited_serial");
	for (uint64_t deadline_ms = now_ms() + PATIENCE_MS;
	     number_in(status, "serial") <= awaited;) {
		CHECK(now_ms() < deadline_ms && strcmp(text_in(status, "state"), "refused") != 0,
		      "replication does not get on: %s", json_dumps(status, 0));
		json_decref(status);
		sleep_ms(100);
		API_MUST(&status, "GET " REPLICATION, source);
	}
	json_decref(status);
}

void twins_await_state(const char *volume, const char *state)
{
	for (uint64_t deadline_ms = now_ms() + PATIENCE_MS;; sleep_ms(100)) {
		json_t *status;
		API_MUST(&status, "GET " REPLICATION, volume);
		bool has_it = strcmp(text_in(status, "state"), state) == 0;
		CHECK(now_ms() < deadline_ms, "it is never %s: %s", state, json_dumps(status, 0));
		json_decref(status);
		if (has_it)
			return;
	}
}

struct description {
	struct user *user;
	size_t count;
	char lines[MAX_LINES][LINE_SIZE];
};

struct listing {
	struct outcome outcome;
	struct client_result last;
	struct buf names; /* Each ends in NUL. */
};

static void take_names(void *arg, const struct client_result *result)
{
	struct listing *listing = CONTAINER_OF(arg, struct listing, outcome);
	listing->last = *result;
	for (size_t i = 0; i < result->entry_count; i++)
		buf_put(&listing->names, result->entries[i].name,
			strlen(result->entries[i].name) + 1);
	call_done(arg, result);
}

static void read_names(struct client *client, const struct client_handle *directory,
		       client_done *done UNUSED, void *arg)
{
	const struct client_result *last = &CONTAINER_OF(arg, struct listing, outcome)->last;
	client_readdir(client, directory, last->cookie, last->cookie_verifier, take_names, arg);
}

static uint64_t digest_contents(struct user *user, const struct outcome *found)
{
	struct buf data = { 0 }, names = { 0 };
	struct outcome read = { .data = &data }, listed = { .data = &names }, opened = { 0 };
	if (found->attrs.type == NF4LNK)
		MUST(user, &read, client_readlink, user->client, &found->handle);
	else
		MUST(user, &listed, client_list_xattrs, user->client, &found->handle, 0);
	buf_put(&data, names.data, names.len);
	for (size_t at = 0; at < names.len; at += strlen((char *)names.data + at) + 1)
		MUST(user, &read, client_get_xattr, user->client, &found->handle,
		     (char *)names.data + at);
	if (found->attrs.type == NF4REG && found->attrs.size) {
		MUST(user, &opened, client_open, user->client, &found->handle, NULL,
		     CLIENT_OPEN_READ, 0);
		MUST(user, &read, client_read, opened.file, 0,
		     MIN(found->attrs.size, MAX_FILE_BYTES));
		DO(user, client_close, opened.file);
	}
	uint64_t digest = XXH3_64bits(data.data, data.len);
	buf_free(&data);
	buf_free(&names);
	return digest;
}

static void describe(struct description *description, const struct outcome *found, const char *path)
{
	struct user *user = description->user;
	const struct client_attrs *attrs = &found->attrs;
	struct listing listing = { 0 };
	INVARIANT(description->count < MAX_LINES);
	text_format(description->lines[description->count++], LINE_SIZE,
		    "%s type %d mode %o links %u owner %u:%u size %" PRIu64 " times %" PRId64
		    ".%u %" PRId64 ".%u contents %" PRIx64,
		    path, attrs->type, attrs->mode, attrs->links, attrs->uid, attrs->gid,
		    attrs->size, (int64_t)attrs->mtime.seconds, attrs->mtime.nseconds,
		    (int64_t)attrs->ctime.seconds, attrs->ctime.nseconds,
		    digest_contents(user, found));
	while (attrs->type == NF4DIR && !listing.last.eof)
		MUST(user, &listing.outcome, read_names, user->client, &found->handle);
	for (size_t at = 0; at < listing.names.len;) {
		const char *name = (char *)listing.names.data + at;
		char below[LINE_SIZE];
		struct outcome child = { 0 };
		text_format(below, sizeof(below), "%s/%s", path, name);
		MUST(user, &child, client_lookup, user->client, &found->handle, name);
		describe(description, &child, below);
		at += strlen(name) + 1;
	}
	buf_free(&listing.names);
}

static int compare_lines(const void *a, const void *b)
{
	return strcmp(a, b);
}

static struct description *description_of(struct user *user, const char *path)
{
	struct description *description = mem_alloc(sizeof(*description));
	struct outcome top = { 0 };
	description->user = user;
	description->count = 0;
	MUST(user, &top, client_lookup, user->client, NULL, path);
	describe(description, &top, ".");
	qsort(description->lines, description->count, LINE_SIZE, compare_lines);
	return description;
}

void twins_compare(struct user *user, const char *path, const char *other)
{
	struct description *a = description_of(user, path), *b = description_of(user, other);
	for (size_t i = 0; i < MAX(a->count, b->count); i++)
		CHECK(i < MIN(a->count, b->count) && strcmp(a->lines[i], b->lines[i]) == 0,
		      "%s and %s differ:\n%s\n%s", path, other, i < a->count ? a->lines[i] : "",
		      i < b->count ? b->lines[i] : "");
	free(a);
	free(b);
}
