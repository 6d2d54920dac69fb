#include "dataplane/s3/call.h"

#include <ctype.h>
#include <inttypes.h>
#include <openssl/sha.h>
#include <time.h>

#include "dataplane/s3/reply.h"

#define MAX_TRIES 5
#define FIRST_PAUSE_MS ((uint64_t)100)
#define NAP_MS 20
#define CONNECT_MS 5000L
#define STALL_SECONDS 10L
#define BUFFER_BYTES (512L * 1024)
/* A page of a thousand keys, each as long as may be. */
#define MAX_REPLY_BYTES (4 * MIB)
#define ADDRESS_SIZE (4 * S3_MAX_TEXT_BYTES)

enum {
	HTTP_OK = 200,
	HTTP_PARTIAL = 206,
	HTTP_REDIRECT = 300,
	HTTP_DENIED = 403,
	HTTP_NOT_FOUND = 404,
	HTTP_BAD_RANGE = 416,
	HTTP_TOO_MANY = 429,
	HTTP_SERVER_ERROR = 500,
	HTTP_FULL = 507,
};

/* One try. */
struct exchange {
	struct s3_line *line;
	struct s3_call *call;
	uint64_t first_byte, last_byte, received_bytes;
	bool may_pass; /* Its failure is worth another try. */
};

uint64_t s3_now_ms(void)
{
	struct timespec now;
	clock_gettime(CLOCK_BOOTTIME, &now);
	return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

static long status_of(const struct exchange *exchange)
{
	long status = 0;
	curl_easy_getinfo(exchange->line->curl, CURLINFO_RESPONSE_CODE, &status);
	return status;
}

static const char *header_of(const struct exchange *exchange, const char *name)
{
	struct curl_header *header;
	return curl_easy_header(exchange->line->curl, name, 0, CURLH_HEADER, -1, &header) ==
			       CURLHE_OK
		       ? header->value
		       : "";
}

static bool reads_content(const struct s3_call *call)
{
	return call->start < call->end;
}

static size_t receive(char *data, size_t size UNUSED, size_t len, void *arg)
{
	struct exchange *exchange = arg;
	struct s3_call *call = exchange->call;
	bool is_content = reads_content(call) && status_of(exchange) < HTTP_REDIRECT;
	exchange->received_bytes += len;
	if (exchange->received_bytes >
	    (is_content ? exchange->last_byte + 1 - exchange->first_byte : MAX_REPLY_BYTES))
		return 0;
	if (is_content)
		block_reader_feed(&exchange->line->reader, slice_of(data, len));
	else
		buf_put(&call->reply, data, len);
	return len;
}

static bool is_over(const struct s3_line *line)
{
	return atomic_load(line->is_closed) || s3_now_ms() >= line->deadline_ms;
}

static int progressed(void *line, curl_off_t to_get UNUSED, curl_off_t got UNUSED,
		      curl_off_t to_send UNUSED, curl_off_t sent UNUSED)
{
	return is_over(line);
}

/* The keys are given, and no proxy or redirection is followed: so only the URL's host is called. */
static void set_up_line(struct s3_line *line)
{
	CURL *curl = line->curl;
	char signing[96];
	text_format(signing, sizeof(signing), "aws:amz:%s:s3", line->url->region);
	curl_easy_reset(curl);
	curl_easy_setopt(curl, CURLOPT_AWS_SIGV4, signing);
	curl_easy_setopt(curl, CURLOPT_USERNAME, line->access.key_id);
	curl_easy_setopt(curl, CURLOPT_PASSWORD, line->access.secret);
	curl_easy_setopt(curl, CURLOPT_PROXY, "");
	curl_easy_setopt(curl, CURLOPT_USERAGENT, "pontoon/" PONTOON_VERSION);
	curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
	curl_easy_setopt(curl, CURLOPT_SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2);
	curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
	curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS, CONNECT_MS);
	curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
	curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, STALL_SECONDS);
	curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, BUFFER_BYTES);
	curl_easy_setopt(curl, CURLOPT_UPLOAD_BUFFERSIZE, BUFFER_BYTES);
	curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
	curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, progressed);
	curl_easy_setopt(curl, CURLOPT_XFERINFODATA, line);
	curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
	if (line->access.authorities.len) {
		struct curl_blob pem = { (void *)line->access.authorities.data,
					 line->access.authorities.len, CURL_BLOB_COPY };
		curl_easy_setopt(curl, CURLOPT_CAINFO_BLOB, &pem);
		curl_easy_setopt(curl, CURLOPT_CAINFO, NULL);
		curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
	}
}

/* The body's hash is signed, so the store refuses one that was damaged on the way. */
static struct curl_slist *set_up_call(struct s3_line *line, const struct s3_call *call)
{
	CURL *curl = line->curl;
	char address[ADDRESS_SIZE], hash[96] = "x-amz-content-sha256: ";
	uint8_t digest[SHA256_DIGEST_LENGTH];
	const uint8_t *body = call->body.len ? call->body.data : (const uint8_t *)"";
	INVARIANT(SHA256(body, call->body.len, digest));
	for (size_t i = 0; i < sizeof(digest); i++)
		text_format(hash + strlen(hash), 3, "%02x", digest[i]);
	struct curl_slist *headers = curl_slist_append(NULL, hash);
	text_format(address, sizeof(address), "%s%s%s%s%s%s", line->url->bucket,
		    call->name ? "/" : "", call->name ? line->url->prefix : "",
		    call->name ? call->name : "", call->query ? "?" : "",
		    call->query ? call->query : "");
	curl_easy_setopt(curl, CURLOPT_URL, address);
	curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, call->method);
	curl_easy_setopt(curl, CURLOPT_NOBODY, (long)(strcmp(call->method, "HEAD") == 0));
	if (call->method[0] == 'P') {
		headers = curl_slist_append(headers, "Content-Type: application/octet-stream");
		curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)call->body.len);
		curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body);
	}
	if (!headers)
		fatal("out of memory");
	curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
	return headers;
}

static pt_err explain_transport(struct exchange *exchange, CURLcode code, struct error *error)
{
	bool is_untrusted =
		code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
	bool is_late = code == CURLE_OPERATION_TIMEDOUT || code == CURLE_ABORTED_BY_CALLBACK;
	exchange->may_pass = !is_untrusted;
	if (code == CURLE_WRITE_ERROR)
		return error_set(error, PT_ERR_DISCONNECTED, "it sends more than was asked for");
	return error_set(error, is_late ? PT_ERR_TIMEOUT : PT_ERR_DISCONNECTED, "%s%s",
			 curl_easy_strerror(code),
			 is_untrusted ? "; if a private authority signed its certificate, give --ca"
			 : code == CURLE_SSL_CONNECT_ERROR ? "; if it has no TLS, add ?tls=off"
							   : "");
}

static bool is_word(const char *text)
{
	while (isalnum((unsigned char)*text))
		text++;
	return !*text;
}

static pt_err explain_refusal(struct exchange *exchange, const char *code, struct error *error)
{
	long status = status_of(exchange);
	bool is_gone = status == HTTP_NOT_FOUND && (strcmp(code, "NoSuchKey") == 0 ||
						    strcmp(exchange->call->method, "HEAD") == 0);
	exchange->may_pass = status == HTTP_OK || status == HTTP_TOO_MANY ||
			     (status >= HTTP_SERVER_ERROR && status != HTTP_FULL) ||
			     strcmp(code, "RequestTimeout") == 0 ||
			     strcmp(code, "XAmzContentSHA256Mismatch") == 0;
	pt_err err = is_gone				 ? PT_ERR_STALE
		     : strcmp(code, "NoSuchUpload") == 0 ? PT_ERR_CONFLICT
		     : status == HTTP_FULL		 ? PT_ERR_NO_SPACE
							 : PT_ERR_BUSY;
	const char *hint = "";
	if (status == HTTP_DENIED)
		hint = "; check its credentials, their rights and the clocks";
	else if (strcmp(code, "NoSuchBucket") == 0)
		hint = "; make the bucket first";
	else if (status / 100 == 3 || strcmp(code, "AuthorizationHeaderMalformed") == 0)
		hint = "; check the URL's host and ?region=";
	return error_set(error, err, "it answers %ld%s%s%s", status, code[0] ? " " : "", code,
			 hint);
}

/* As in "bytes 0-99/1000". A reply that is not of the range that we asked for proves no damage. */
static bool take_range(struct exchange *exchange)
{
	char start[64];
	const char *range = header_of(exchange, "Content-Range");
	uint64_t *size = &exchange->call->object_bytes;
	if (status_of(exchange) != HTTP_PARTIAL) {
		curl_off_t length = -1;
		curl_easy_getinfo(exchange->line->curl, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T,
				  &length);
		*size = exchange->received_bytes;
		return exchange->first_byte == 0 && (uint64_t)length == *size;
	}
	text_format(start, sizeof(start), "bytes %" PRIu64 "-", exchange->first_byte);
	if (strncmp(range, start, strlen(start)) != 0 || !strchr(range, '/'))
		return false;
	*size = strtoull(strchr(range, '/') + 1, NULL, 10);
	return exchange->first_byte + exchange->received_bytes ==
	       MIN(*size, exchange->last_byte + 1);
}

static pt_err take_success(struct exchange *exchange, struct error *error)
{
	struct s3_call *call = exchange->call;
	struct block_reader *reader = &exchange->line->reader;
	exchange->may_pass = true;
	if (!text_format(call->etag, sizeof(call->etag), "%s", header_of(exchange, "ETag")))
		call->etag[0] = '\0';
	if (strcmp(call->method, "HEAD") == 0) {
		const char *length = header_of(exchange, "Content-Length");
		call->object_bytes = strtoull(length, NULL, 10);
		return length[0] ? PT_OK : error_set(error, PT_ERR_BUSY, "it gives no length");
	}
	if (!reads_content(call))
		return PT_OK;
	if (!take_range(exchange))
		return error_set(error, PT_ERR_BUSY, "it sends another range than was asked for");
	if (!block_reader_finish(reader))
		return error_set(error, PT_ERR_CORRUPT, "the object %s fails its checksum",
				 call->name);
	call->content_bytes = reader->good_bytes;
	return PT_OK;
}

static pt_err try_once(struct exchange *exchange, struct error *error)
{
	struct s3_line *line = exchange->line;
	struct s3_call *call = exchange->call;
	char text[64];
	uint64_t now_ms = s3_now_ms();
	call->reply.len = 0;
	if (call->content)
		call->content->len = 0;
	if (is_over(line) || now_ms >= line->deadline_ms)
		return error_set(error, PT_ERR_TIMEOUT, "it did not answer in time");
	if (reads_content(call)) {
		block_reader_start(&line->reader, call->name, call->start, call->end, call->content,
				   &exchange->first_byte, &exchange->last_byte);
		text_format(text, sizeof(text), "%" PRIu64 "-%" PRIu64, exchange->first_byte,
			    exchange->last_byte);
		curl_easy_setopt(line->curl, CURLOPT_RANGE, text);
	}
	curl_easy_setopt(line->curl, CURLOPT_WRITEDATA, exchange);
	curl_easy_setopt(line->curl, CURLOPT_TIMEOUT_MS, (long)(line->deadline_ms - now_ms));
	CURLcode code = curl_easy_perform(line->curl);
	if (code != CURLE_OK)
		return explain_transport(exchange, code, error);
	if (reads_content(call) && status_of(exchange) == HTTP_BAD_RANGE)
		return PT_OK; /* It ends before the range. */
	/* The end of an upload can fail after its status has been sent. */
	bool has_code = s3_reply_find(buf_slice(&call->reply), "Error/Code", text, sizeof(text));
	if (has_code || status_of(exchange) / 100 != 2)
		return explain_refusal(exchange, is_word(text) ? text : "", error);
	return take_success(exchange, error);
}

/* Returns false if no time would be left. Threads that failed together do not come back so. */
static bool back_off(const struct s3_line *line, unsigned tries)
{
	uint64_t pause_ms = FIRST_PAUSE_MS << (tries - 1), now_ms = s3_now_ms();
	uint64_t until_ms = now_ms + pause_ms / 2 + (now_ms + (uintptr_t)line / 4099) % pause_ms;
	while (until_ms < line->deadline_ms && !is_over(line) && s3_now_ms() < until_ms)
		nanosleep(&(struct timespec){ .tv_nsec = NAP_MS * 1000000L }, NULL);
	return until_ms < line->deadline_ms && !is_over(line);
}

pt_err s3_call(struct s3_line *line, struct s3_call *call, struct error *error)
{
	pt_err err;
	set_up_line(line);
	struct curl_slist *headers = set_up_call(line, call);
	for (unsigned tries = 1;; tries++) {
		struct exchange exchange = { .line = line, .call = call };
		err = try_once(&exchange, error);
		if (err == PT_OK || !exchange.may_pass || tries == MAX_TRIES ||
		    !back_off(line, tries))
			break;
	}
	curl_easy_setopt(line->curl, CURLOPT_HTTPHEADER, NULL);
	curl_slist_free_all(headers);
	return err;
}
