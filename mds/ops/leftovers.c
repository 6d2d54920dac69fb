/* No new row ever names a file of an earlier incarnation, except a tombstone, which has a higher id
 * than the blob that it came from. So one scan in order of id meets every owner. Their names go
 * into a Bloom filter, whose mistakes only spare a file. */
#include "mds/ops/leftovers.h"

#include <xxhash.h>

#include "mds/blobs/stamp.h"
#include "mds/core/row.h"

#define BLOBS_PER_STEP 256
#define FILTER_BYTES_PER_COPY 4
#define MIN_FILTER_BYTES (4 * KIB)
#define MAX_FILTER_BYTES (128 * MIB)
#define FILTER_PROBES 8

struct leftovers {
	bool remove;
	uint8_t *filter;
	uint64_t filter_bits, seed;
	uint64_t next_blob;
	bool has_all_owners;
	struct server server;
	bool is_listing;
	uint64_t cookie;
	struct leftovers_total total;
};

struct leftovers *leftovers_new(bool remove)
{
	struct leftovers *leftovers = mem_zalloc(sizeof(*leftovers));
	leftovers->remove = remove;
	return leftovers;
}

void leftovers_free(void *leftovers)
{
	free(((struct leftovers *)leftovers)->filter);
	free(leftovers);
}

static void add_copies(struct task *task, const struct server *server, void *copies)
{
	*(uint64_t *)copies += server_usage_get(task, server->id).copies;
}

static void make_filter(struct leftovers *leftovers, struct task *task)
{
	uint64_t copies = 0;
	servers_visit(task, add_copies, &copies);
	uint64_t bytes =
		MIN(MAX(copies * FILTER_BYTES_PER_COPY, MIN_FILTER_BYTES), MAX_FILTER_BYTES);
	leftovers->filter = mem_zalloc(bytes);
	leftovers->filter_bits = 8 * bytes;
	env_random(core_env(task->core), &leftovers->seed, sizeof(leftovers->seed));
}

static uint64_t filter_bit(const struct leftovers *leftovers, const struct copy *copy,
			   uint64_t probe)
{
	uint64_t name[] = { copy->incarnation, copy->number, probe };
	return XXH3_64bits_withSeed(name, sizeof(name), leftovers->seed) % leftovers->filter_bits;
}

static void note_owned(struct leftovers *leftovers, const struct copy *copy)
{
	for (uint64_t probe = 0; probe < FILTER_PROBES; probe++) {
		uint64_t bit = filter_bit(leftovers, copy, probe);
		leftovers->filter[bit / 8] |= 1 << bit % 8;
	}
}

static bool may_be_owned(const struct leftovers *leftovers, const struct copy *copy)
{
	for (uint64_t probe = 0; probe < FILTER_PROBES; probe++) {
		uint64_t bit = filter_bit(leftovers, copy, probe);
		if (!(leftovers->filter[bit / 8] & 1 << bit % 8))
			return false;
	}
	return true;
}

static pt_err note_owners(struct leftovers *leftovers, struct task *task)
{
	for (size_t rows = 0; rows < BLOBS_PER_STEP; rows++) {
		struct slice key, value;
		struct blob blob;
		if (!row_first(task, KEY(TABLE_BLOB), KEY(TABLE_BLOB, leftovers->next_blob), &key,
			       &value))
			return PT_OK;
		blob_load(task, key_part(key, 0), &blob);
		leftovers->next_blob = blob.id + 1;
		for (size_t i = 0; i < blob.copy_count; i++)
			note_owned(leftovers, &blob.copies[i]);
	}
	return task_sleep(task, 1);
}

/* A file that is gone is no failure. */
static pt_err call(struct request *request, const struct server *server, struct call_tag tag,
		   const struct engine_request *asked, const struct engine_result **result,
		   struct error *error)
{
	*result = calls_get(&request->calls, request->mds->fleet, &request->task, tag, server->id,
			    asked);
	if (!*result)
		return PT_WAIT;
	if ((*result)->err == PT_OK || ((*result)->err == PT_ERR_STALE && asked->op != ENGINE_LIST))
		return PT_OK;
	return error_set(
		error, PT_ERR_IO,
		"data server %s could not be gone through (%.300s): run this again when it "
		"is up",
		server->name, (*result)->message);
}

/* Each step repeats all this for the whole page. Only the last one's `total` counts. */
static pt_err take_file(const struct leftovers *leftovers, struct request *request,
			const struct copy *copy, struct leftovers_total *total, struct error *error)
{
	const struct server *server = &leftovers->server;
	const struct engine_result *result;
	struct engine_request asked = { .op = ENGINE_LOOKUP };
	struct call_tag tag = { .subject = copy->incarnation, .op = ENGINE_LOOKUP };
	stamp_name(copy->incarnation, asked.name);
	TRY(call(request, server, tag, &asked, &result, error));
	if (result->err != PT_OK)
		return PT_OK;

	tag.generation = 1;
	tag.index = copy->number;
	copy_name(copy, asked.name);
	TRY(call(request, server, tag, &asked, &result, error));
	if (result->err != PT_OK)
		return PT_OK;
	total->files++;
	total->bytes += result->stat.used_bytes;
	tag.op = asked.op = ENGINE_REMOVE;
	return leftovers->remove ? call(request, server, tag, &asked, &result, error) : PT_OK;
}

static pt_err take_page(struct leftovers *leftovers, struct request *request, struct error *error)
{
	const struct engine_result *page;
	struct leftovers_total total = leftovers->total;
	TRY(call(request, &leftovers->server, (struct call_tag){ .op = ENGINE_LIST },
		 &(struct engine_request){ .op = ENGINE_LIST, .offset = leftovers->cookie }, &page,
		 error));
	for (size_t at = 0; at < page->data.len;) {
		const char *name = (const char *)page->data.data + at;
		struct copy copy;
		at += strlen(name) + 1;
		if (!copy_parse_name(name, &copy) ||
		    copy.incarnation == core_cluster(request->task.core)->incarnation ||
		    may_be_owned(leftovers, &copy))
			continue;
		pt_err err = take_file(leftovers, request, &copy, &total, error);
		if (err != PT_OK && err != PT_WAIT)
			return err;
	}
	if (request->calls.outstanding)
		return PT_WAIT;
	leftovers->total = total;
	leftovers->cookie = page->next_cookie;
	leftovers->is_listing = page->next_cookie != 0;
	calls_clear(&request->calls);
	return PT_OK;
}

pt_err leftovers_step(struct leftovers *leftovers, struct request *request,
		      struct leftovers_total *total, struct error *error)
{
	struct task *task = &request->task;
	if (!leftovers->filter)
		make_filter(leftovers, task);
	if (!leftovers->has_all_owners)
		TRY(note_owners(leftovers, task));
	leftovers->has_all_owners = true;
	if (request->calls.outstanding)
		return PT_WAIT;
	while (leftovers->is_listing ||
	       server_next(task, leftovers->server.id, &leftovers->server)) {
		leftovers->is_listing =
			leftovers->server.duty != DUTY_GIVEN_UP && !leftovers->server.source;
		if (leftovers->is_listing)
			TRY(take_page(leftovers, request, error));
	}
	*total = leftovers->total;
	return PT_OK;
}
