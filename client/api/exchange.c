#include "client/api/exchange.h"

#include <strings.h>

#define MAX_REPLY_BYTES (256 * MIB)

/* Release with curl_free. NULL if the URL is bad or lacks the part. */
static char *url_part(const char *url, CURLUPart part)
{
	char *text = NULL;
	CURLU *parsed = curl_url();
	if (parsed && curl_url_set(parsed, CURLUPART_URL, url, CURLU_GUESS_SCHEME) == CURLUE_OK)
		(void)curl_url_get(parsed, part, &text, CURLU_DEFAULT_PORT);
	curl_url_cleanup(parsed);
	return text;
}

bool endpoint_of_url(const char *url, char endpoint[API_URL_SIZE])
{
	char *scheme = url_part(url, CURLUPART_SCHEME);
	char *host = url_part(url, CURLUPART_HOST);
	char *port = url_part(url, CURLUPART_PORT);
	bool ok = scheme && host && port &&
		  (strcmp(scheme, "http") == 0 || strcmp(scheme, "https") == 0) &&
		  text_format(endpoint, API_URL_SIZE, "%s://%s:%s", scheme, host, port);
	curl_free(scheme);
	curl_free(host);
	curl_free(port);
	return ok;
}

static bool is_loopback(const char *endpoint)
{
	struct address address;
	char *host = url_part(endpoint, CURLUPART_HOST);
	bool loopback =
		host && (strcasecmp(host, "localhost") == 0 ||
			 (address_parse(host, 1, &address) && address_is_loopback(&address)));
	curl_free(host);
	return loopback;
}

static size_t collect(char *data, size_t size, size_t count, void *arg)
{
	struct buf *received = arg;
	if (received->len + size * count > MAX_REPLY_BYTES)
		return 0;
	buf_put(received, data, size * count);
	return size * count;
}

static struct curl_slist *make_headers(const char *token, const struct exchange *exchange)
{
	char line[API_TOKEN_SIZE + 32];
	struct curl_slist *headers = curl_slist_append(NULL, "Expect:");
	if (exchange->body)
		headers = curl_slist_append(headers, "Content-Type: application/json");
	if (token[0] && text_format(line, sizeof(line), "Authorization: Bearer %s", token))
		headers = curl_slist_append(headers, line);
	if (exchange->idempotency_key &&
	    text_format(line, sizeof(line), "Idempotency-Key: %s", exchange->idempotency_key))
		headers = curl_slist_append(headers, line);
	return headers;
}

static void set_options(CURL *curl, const struct api_options *options,
			const struct exchange *exchange)
{
	struct buf url = { 0 };
	buf_put(&url, exchange->endpoint, strlen(exchange->endpoint));
	buf_put(&url, exchange->path, strlen(exchange->path) + 1);
	curl_easy_setopt(curl, CURLOPT_URL, (char *)url.data);
	buf_free(&url);
	curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, exchange->method);
	curl_easy_setopt(curl, CURLOPT_USERAGENT, "pontoon/" PONTOON_VERSION);
	curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
	curl_easy_setopt(curl, CURLOPT_PATH_AS_IS, 1L);
	curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)MAX(exchange->timeout_ms, 1));
	if (exchange->body)
		curl_easy_setopt(curl, CURLOPT_POSTFIELDS, exchange->body);
	if (options->ca[0]) {
		curl_easy_setopt(curl, CURLOPT_CAINFO, options->ca);
		curl_easy_setopt(curl, CURLOPT_CAPATH, NULL); /* Or the system's would count too. */
	}
	if (is_loopback(exchange->endpoint)) /* A proxy's loopback is not ours. */
		curl_easy_setopt(curl, CURLOPT_PROXY, "");
}

static pt_err explain_failure(CURLcode code, const char *endpoint, struct error *error)
{
	switch (code) {
	case CURLE_COULDNT_CONNECT:
		return error_set(error, PT_ERR_UNREACHABLE, "%s accepts no connection", endpoint);
	case CURLE_COULDNT_RESOLVE_HOST:
		return error_set(error, PT_ERR_UNREACHABLE, "%s names an unknown host", endpoint);
	case CURLE_OPERATION_TIMEDOUT:
		return error_set(error, PT_ERR_TIMEOUT, "%s does not answer", endpoint);
	case CURLE_PEER_FAILED_VERIFICATION:
	case CURLE_SSL_CACERT_BADFILE:
		return error_set(error, PT_ERR_ACCESS,
				 "cannot verify the certificate of %s; check `ca` in client.conf",
				 endpoint);
	case CURLE_SSL_CONNECT_ERROR:
		return error_set(error, PT_ERR_UNREACHABLE,
				 "%s does not answer with TLS; if it runs without, use http://",
				 endpoint);
	default:
		return error_set(error, PT_ERR_DISCONNECTED, "%s: %s", endpoint,
				 curl_easy_strerror(code));
	}
}

static void read_answer(CURL *curl, struct exchange *exchange, const struct buf *received)
{
	char *location = NULL;
	curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &exchange->status);
	curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &location);
	if (received->len > 0)
		exchange->reply = json_loadb((const char *)received->data, received->len, 0, NULL);
	if (!location || !endpoint_of_url(location, exchange->redirect))
		exchange->redirect[0] = '\0';
	/* The token must not follow a redirect out of TLS. */
	if (strncmp(exchange->endpoint, "https:", 6) == 0 &&
	    strncmp(exchange->redirect, "https:", 6) != 0)
		exchange->redirect[0] = '\0';
}

pt_err exchange_run(CURL *curl, const struct api_options *options, struct exchange *exchange,
		    struct error *error)
{
	struct buf received = { 0 };
	struct curl_slist *headers = make_headers(options->token, exchange);
	exchange->status = 0;
	exchange->reply = NULL;
	exchange->redirect[0] = '\0';

	set_options(curl, options, exchange);
	curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
	curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, collect);
	curl_easy_setopt(curl, CURLOPT_WRITEDATA, &received);
	CURLcode code = curl_easy_perform(curl);
	if (code == CURLE_OK)
		read_answer(curl, exchange, &received);

	curl_easy_reset(curl);
	curl_slist_free_all(headers);
	buf_free(&received);
	return code == CURLE_OK ? PT_OK : explain_failure(code, exchange->endpoint, error);
}
