#include "dataplane/s3/operations.h"

#include <inttypes.h>
#include <xxhash.h>

#include "dataplane/s3/reply.h"

#define MAX_PARTS 10000
#define QUERY_SIZE (3 * S3_MAX_TEXT_BYTES + 1024)
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
/* A locator is the file offset of the first byte, a hash of the ETag, and the name. The hash lets a
 * caller see that an object has been replaced. */
#define LOCATOR_NAME_AT 16

/* A task under way. */
struct work {
	struct s3_task *task;
	struct s3_line *line;
	struct error *error;
	const char *name;
	uint64_t base;
	struct s3_call call;
	char query[QUERY_SIZE];
};

static void put_text(struct buf *out, const char *text)
{
	buf_put(out, text, strlen(text));
}

static void add_to_query(struct work *work, const char *name, const char *value)
{
	char *escaped = curl_easy_escape(work->line->curl, value, 0);
	size_t len = strlen(work->query);
	if (!escaped)
		fatal("out of memory");
	INVARIANT(text_format(work->query + len, sizeof(work->query) - len, "%s%s=%s",
			      len ? "&" : "", name, escaped));
	curl_free(escaped);
}

/* With the query so far, which it then forgets. */
static pt_err make_call(struct work *work, struct s3_call call)
{
	call.reply = work->call.reply;
	call.query = work->query[0] ? work->query : NULL;
	work->call = call;
	pt_err err = s3_call(work->line, &work->call, work->error);
	work->query[0] = '\0';
	return err;
}

static pt_err call_object(struct work *work, const char *method, struct slice body)
{
	return make_call(work,
			 (struct s3_call){ .method = method, .name = work->name, .body = body });
}

static pt_err call_bucket(struct work *work)
{
	pt_err err = make_call(work, (struct s3_call){ .method = "GET" });
	return err == PT_ERR_STALE ? PT_ERR_BUSY : err;
}

static pt_err not_understood(const struct work *work)
{
	return error_set(work->error, PT_ERR_BUSY, "its reply is not that of an S3 store");
}

static void describe_object(const struct work *work, uint64_t object_bytes)
{
	struct engine_result *result = &work->task->result;
	store_u64(result->locator.bytes, work->base);
	store_u64(result->locator.bytes + 8, XXH3_64bits(work->call.etag, strlen(work->call.etag)));
	result->locator.len = LOCATOR_NAME_AT + strlen(work->name);
	memcpy(result->locator.bytes + LOCATOR_NAME_AT, work->name, strlen(work->name));
	result->stat.size = work->base + blocks_content_bytes(object_bytes);
	result->stat.used_bytes = object_bytes;
}

static pt_err stat_object(struct work *work)
{
	TRY(call_object(work, "HEAD", (struct slice){ 0 }));
	describe_object(work, work->call.object_bytes);
	return PT_OK;
}

static pt_err put_object(struct work *work)
{
	blocks_seal(&work->task->body, work->name, 0);
	TRY(call_object(work, "PUT", buf_slice(&work->task->body)));
	describe_object(work, work->task->body.len);
	return PT_OK;
}

static pt_err create_object(struct work *work)
{
	pt_err err = stat_object(work);
	if (err == PT_OK)
		return error_set(work->error, PT_ERR_EXISTS, "%s exists", work->name);
	return err == PT_ERR_STALE ? put_object(work) : err;
}

static pt_err read_object(struct work *work)
{
	const struct engine_request *request = &work->task->request;
	bool verifies = request->op == ENGINE_VERIFY;
	uint64_t start = request->offset - work->base;
	if (!request->length)
		return stat_object(work);
	TRY(make_call(work, (struct s3_call){ .method = "GET",
					      .name = work->name,
					      .start = start,
					      .end = start + request->length,
					      .content = verifies ? NULL : &work->task->data }));
	if (verifies && work->call.content_bytes != request->length)
		return error_set(work->error, PT_ERR_CORRUPT, "the object %s has been cut short",
				 work->name);
	describe_object(work, work->call.object_bytes);
	return PT_OK;
}

static pt_err begin_upload(struct work *work)
{
	char id[ENGINE_MAX_UPLOAD_ID_BYTES + 1];
	add_to_query(work, "uploads", "");
	TRY(call_object(work, "POST", (struct slice){ 0 }));
	if (!s3_reply_find(buf_slice(&work->call.reply), "InitiateMultipartUploadResult/UploadId",
			   id, sizeof(id)))
		return not_understood(work);
	put_text(&work->task->data, id);
	return PT_OK;
}

/* A receipt is the element that stands for the part at the upload's end. */
static pt_err put_part(struct work *work)
{
	struct s3_task *task = work->task;
	char number[24], receipt[ENGINE_MAX_RECEIPT_BYTES + 96];
	text_format(number, sizeof(number), "%" PRIu64, task->request.offset / S3_PART_BYTES + 1);
	blocks_seal(&task->body, work->name, task->request.offset);
	add_to_query(work, "partNumber", number);
	add_to_query(work, "uploadId", (const char *)task->token.data);
	TRY(call_object(work, "PUT", buf_slice(&task->body)));
	if (!work->call.etag[0] || strpbrk(work->call.etag, "<>&"))
		return not_understood(work);
	text_format(receipt, sizeof(receipt),
		    "<Part><PartNumber>%s</PartNumber><ETag>%s</ETag></Part>", number,
		    work->call.etag);
	put_text(&task->data, receipt);
	return PT_OK;
}

static pt_err end_upload(struct work *work)
{
	add_to_query(work, "uploadId", (const char *)work->task->token.data);
	TRY(call_object(work, "POST", buf_slice(&work->task->body)));
	if (!s3_reply_find(buf_slice(&work->call.reply), "CompleteMultipartUploadResult/ETag",
			   work->call.etag, sizeof(work->call.etag)))
		return not_understood(work);
	describe_object(work, 0);
	return PT_OK;
}

struct listing {
	const char *key; /* The prefix, or the one key whose uploads are sought. */
	struct buf *found, *next;
	bool is_truncated;
	bool is_sought;
	char id[ENGINE_MAX_UPLOAD_ID_BYTES + 1];
};

static void note_upload(void *arg, const char *path, const char *text)
{
	struct listing *listing = arg;
	path += strlen("ListMultipartUploadsResult");
	if (strcmp(path, "/Upload/Key") == 0) {
		listing->is_sought = strcmp(text, listing->key) == 0;
	} else if (strcmp(path, "/Upload/UploadId") == 0) {
		text_format(listing->id, sizeof(listing->id), "%s", text);
	} else if (strcmp(path, "/Upload") == 0) {
		if (listing->is_sought && listing->id[0])
			buf_put(listing->found, listing->id, strlen(listing->id) + 1);
		listing->is_sought = false;
		listing->id[0] = '\0';
	} else if (strcmp(path, "/IsTruncated") == 0) {
		listing->is_truncated = strcmp(text, "true") == 0;
	}
}

/* Even a whole object may have one: the call that began its upload may have been sent twice. */
static pt_err abort_uploads(struct work *work)
{
	char key[sizeof(work->line->url->prefix) + ENGINE_NAME_SIZE];
	struct buf *ids = &work->task->body;
	struct listing listing = { .key = key, .found = ids };
	text_format(key, sizeof(key), "%s%s", work->line->url->prefix, work->name);
	do {
		ids->len = 0;
		listing.is_truncated = false;
		add_to_query(work, "prefix", key);
		add_to_query(work, "uploads", "");
		TRY(call_bucket(work));
		if (!s3_reply_walk(buf_slice(&work->call.reply), "ListMultipartUploadsResult",
				   note_upload, &listing))
			return not_understood(work);
		for (size_t at = 0; at < ids->len; at += strlen((char *)ids->data + at) + 1) {
			add_to_query(work, "uploadId", (char *)ids->data + at);
			pt_err err = call_object(work, "DELETE", (struct slice){ 0 });
			if (err != PT_ERR_CONFLICT && err != PT_ERR_STALE)
				TRY(err);
		}
	} while (listing.is_truncated && ids->len);
	return PT_OK;
}

/* In this order, so that no upload can end between the two. */
static pt_err remove_object(struct work *work)
{
	TRY(abort_uploads(work));
	pt_err err = call_object(work, "DELETE", (struct slice){ 0 });
	return err == PT_ERR_STALE ? PT_OK : err;
}

static bool is_name(const char *name)
{
	size_t len = strnlen(name, ENGINE_NAME_SIZE);
	return len > 0 && len < ENGINE_NAME_SIZE && strspn(name, NAME_CHARACTERS) == len;
}

static void note_object(void *arg, const char *path, const char *text)
{
	struct listing *listing = arg;
	size_t skipped = strlen(listing->key);
	path += strlen("ListBucketResult");
	if (strcmp(path, "/Contents/Key") == 0) {
		if (strncmp(text, listing->key, skipped) == 0 && is_name(text + skipped))
			buf_put(listing->found, text + skipped, strlen(text + skipped) + 1);
	} else if (strcmp(path, "/NextContinuationToken") == 0) {
		listing->next->len = 0;
		buf_put(listing->next, text, text[0] ? strlen(text) + 1 : 0);
	} else if (strcmp(path, "/IsTruncated") == 0) {
		listing->is_truncated = strcmp(text, "true") == 0;
	}
}

/* A probe is the least of listings, since only a reply with a body says what is wrong. */
static pt_err list_objects(struct work *work)
{
	struct s3_task *task = work->task;
	struct listing listing = { .key = work->line->url->prefix,
				   .found = &task->data,
				   .next = &task->token };
	if (task->token.len)
		add_to_query(work, "continuation-token", (const char *)task->token.data);
	add_to_query(work, "delimiter", "/");
	add_to_query(work, "list-type", "2");
	add_to_query(work, "max-keys", task->request.op == ENGINE_PROBE ? "1" : "1000");
	add_to_query(work, "prefix", listing.key);
	task->token.len = 0;
	TRY(call_bucket(work));
	if (!s3_reply_walk(buf_slice(&work->call.reply), "ListBucketResult", note_object,
			   &listing) ||
	    (listing.is_truncated && !task->token.len))
		return not_understood(work);
	if (!listing.is_truncated)
		task->token.len = 0;
	return PT_OK;
}

enum { BY_NAME = 1, BY_LOCATOR = 2, IN_UPLOAD = 4 };

static const struct operation {
	pt_err (*run)(struct work *work);
	unsigned flags;
	uint64_t max_data_bytes, max_length;
} operations[] = {
	[ENGINE_PROBE] = { list_objects, 0, 0, 0 },
	[ENGINE_LIST] = { list_objects, 0, 0, 0 },
	[ENGINE_CREATE] = { create_object, BY_NAME, 0, 0 },
	[ENGINE_REMOVE] = { remove_object, BY_NAME, 0, 0 },
	[ENGINE_LOOKUP] = { stat_object, BY_NAME, 0, 0 },
	[ENGINE_STAT] = { stat_object, BY_LOCATOR, 0, 0 },
	[ENGINE_READ] = { read_object, BY_LOCATOR, 0, ENGINE_MAX_IO_BYTES },
	[ENGINE_VERIFY] = { read_object, BY_LOCATOR, 0, S3_PART_BYTES },
	[ENGINE_WRITE] = { put_object, BY_LOCATOR, ENGINE_MAX_IO_BYTES, 0 },
	[ENGINE_PUT] = { put_object, BY_NAME, S3_PART_BYTES, 0 },
	[ENGINE_BEGIN_UPLOAD] = { begin_upload, BY_NAME, 0, 0 },
	[ENGINE_PUT_PART] = { put_part, BY_NAME | IN_UPLOAD, S3_PART_BYTES, 0 },
	[ENGINE_END_UPLOAD] = { end_upload, BY_NAME | IN_UPLOAD, S3_PART_BYTES, 0 },
};

static uint64_t base_of(const struct engine_request *request)
{
	if (operations[request->op].flags & BY_LOCATOR)
		return load_u64(request->locator.bytes);
	return request->op == ENGINE_PUT || request->op == ENGINE_END_UPLOAD ? request->offset : 0;
}

/* Also puts the locator's name in the request. */
static bool is_well_formed(struct engine_request *request)
{
	const struct operation *operation = &operations[request->op];
	size_t len = request->locator.len;
	if (operation->flags & BY_LOCATOR) {
		if (len <= LOCATOR_NAME_AT || len >= LOCATOR_NAME_AT + ENGINE_NAME_SIZE)
			return false;
		memset(request->name, 0, sizeof(request->name));
		memcpy(request->name, request->locator.bytes + LOCATOR_NAME_AT,
		       len - LOCATOR_NAME_AT);
	}
	if ((operation->flags & IN_UPLOAD) &&
	    (!request->upload.len || request->upload.len > ENGINE_MAX_UPLOAD_ID_BYTES))
		return false;
	if ((request->op == ENGINE_WRITE && request->offset != base_of(request)) ||
	    (operation->max_length && request->offset < base_of(request)) ||
	    (request->op == ENGINE_PUT_PART &&
	     (request->offset % S3_PART_BYTES || request->offset / S3_PART_BYTES >= MAX_PARTS)))
		return false;
	return (!operation->flags || is_name(request->name)) && request->offset <= INT64_MAX &&
	       request->data.len <= operation->max_data_bytes &&
	       request->length <= operation->max_length;
}

pt_err s3_task_prepare(struct s3_task *task, const struct engine_request *request,
		       struct error *error)
{
	*task = (struct s3_task){ .request = *request };
	if ((size_t)request->op >= ARRAY_LEN(operations) || !operations[request->op].run)
		return error_set(error, PT_ERR_UNSUPPORTED, "an object cannot be changed");
	if (!is_well_formed(&task->request))
		return error_set(error, PT_ERR_INVALID, "the request is not one for this engine");
	task->request.data = task->request.upload = (struct slice){ 0 };
	if (operations[request->op].flags & IN_UPLOAD) {
		buf_put(&task->token, request->upload.data, request->upload.len);
		buf_put_u8(&task->token, '\0');
	}
	if (request->op != ENGINE_END_UPLOAD) {
		blocks_lay_out(&task->body, request->data);
		return PT_OK;
	}
	put_text(&task->body,
		 "<CompleteMultipartUpload xmlns=\"http://s3.amazonaws.com/doc/2006-03-01/\">");
	buf_put(&task->body, request->data.data, request->data.len);
	put_text(&task->body, "</CompleteMultipartUpload>");
	return PT_OK;
}

pt_err s3_task_run(struct s3_task *task, struct s3_line *line, struct error *error)
{
	struct work work = { .task = task,
			     .line = line,
			     .error = error,
			     .name = task->request.name,
			     .base = base_of(&task->request) };
	pt_err err = operations[task->request.op].run(&work);
	task->result.data = buf_slice(&task->data);
	buf_free(&work.call.reply);
	buf_free(&task->body);
	return err;
}

void s3_task_free(struct s3_task *task)
{
	buf_free(&task->body);
	buf_free(&task->token);
	buf_free(&task->data);
}
