/* tls_stream.c: the filter. OpenSSL reads and writes only memory, through a BIO of our own that
 * saves a copy each way. */
#include <openssl/err.h>
#include <openssl/ssl.h>

#include "common/cert_openssl.h"
#include "common/env_impl.h"
#include "common/tls.h"

#define RECORD_BYTES (16 * KIB)
/* A fifth of what AES-GCM may seal under one key: RFC 8446 section 5.5. */
#define RECORDS_PER_KEY ((uint64_t)1 << 22)

enum stage {
	UNDECIDED, /* Nothing has come from the other end. */
	SHAKING_HANDS,
	SECURE,
	PLAIN,
	FAILED,
};

struct filter {
	struct env_stream base;
	struct env *env;
	struct env_stream *inner;
	enum stage stage;
	bool dialed, optional;
	uint64_t timeout_ms;
	SSL *ssl;
	struct slice input; /* What OpenSSL has yet to read. */
	struct buf opened;  /* What it made of that. */
	struct buf unsealed;
	uint64_t records; /* Sealed under the present key. */
	/* Reports a fault; and flushes, where the env has no call for that. */
	struct env_timer *timer;
	char fault[160];
};

static const struct env_stream_handlers inner_handlers;
static struct env filter_env;

static struct filter *filter_of(const struct env_stream *base)
{
	return CONTAINER_OF(base, struct filter, base);
}

static int bio_read(BIO *bio, char *out, size_t size, size_t *got)
{
	struct filter *filter = BIO_get_data(bio);
	BIO_clear_retry_flags(bio);
	*got = MIN(size, filter->input.len);
	if (*got == 0) {
		BIO_set_retry_read(bio);
		return 0;
	}
	memcpy(out, filter->input.data, *got);
	filter->input = slice_of(filter->input.data + *got, filter->input.len - *got);
	return 1;
}

static int bio_write(BIO *bio, const char *data, size_t len, size_t *written)
{
	const struct filter *filter = BIO_get_data(bio);
	env_stream_write(filter->inner, slice_of(data, len));
	*written = len;
	return 1;
}

static long bio_control(BIO *bio UNUSED, int command, long number UNUSED, void *pointer UNUSED)
{
	return command == BIO_CTRL_FLUSH;
}

static BIO *bio_new(struct filter *filter)
{
	static BIO_METHOD *method;
	if (!method) {
		method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "env stream");
		openssl_must(method && BIO_meth_set_read_ex(method, bio_read) &&
				     BIO_meth_set_write_ex(method, bio_write) &&
				     BIO_meth_set_ctrl(method, bio_control),
			     "define a BIO");
	}
	BIO *bio = BIO_new(method);
	openssl_must(bio, "make a BIO");
	BIO_set_data(bio, filter);
	BIO_set_init(bio, 1);
	return bio;
}

static void give_up(struct filter *filter, const char *why, const char *detail)
{
	text_format(filter->fault, sizeof(filter->fault), "%s%s", why, detail);
	filter->stage = FAILED;
	buf_free(&filter->unsealed);
	env_timer_start(filter->timer, 0);
}

static void explain_failure(struct filter *filter)
{
	unsigned long code = ERR_peek_error();
	const char *reason = code ? ERR_reason_error_string(code) : NULL;
	int number = ERR_GET_REASON(code);
	if (SSL_get_verify_result(filter->ssl) != X509_V_OK)
		give_up(filter, "its certificate is not from this cluster's authority",
			". Give every member the same tls_ca");
	else if (number == SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE)
		give_up(filter, "it shows no certificate, so it is no member", "");
	else if (number == SSL_R_TLSV1_ALERT_UNKNOWN_CA)
		give_up(filter, "it refuses our certificate",
			". Give every member the same tls_ca");
	else
		give_up(filter, "TLS has failed: ", reason ? reason : "it hung up");
	ERR_clear_error();
}

static void seal(struct filter *filter, struct slice bytes)
{
	size_t written;
	if (filter->stage != SECURE || bytes.len == 0)
		return;
	filter->records += bytes.len / RECORD_BYTES + 1;
	if (filter->records > RECORDS_PER_KEY &&
	    SSL_key_update(filter->ssl, SSL_KEY_UPDATE_NOT_REQUESTED))
		filter->records = 0;
	if (!SSL_write_ex(filter->ssl, bytes.data, bytes.len, &written))
		explain_failure(filter);
}

static void flush(void *arg)
{
	struct filter *filter = arg;
	if (filter->stage != SECURE)
		return;
	seal(filter, buf_slice(&filter->unsealed));
	filter->unsealed.len = 0;
}

static void on_timer(void *arg)
{
	struct filter *filter = arg;
	if (filter->stage == FAILED)
		filter->base.handlers.failed(filter->base.arg, PT_ERR_DISCONNECTED);
	else
		flush(filter);
}

static void go_plain(struct filter *filter)
{
	filter->stage = PLAIN;
	if (filter->unsealed.len)
		env_stream_write(filter->inner, buf_slice(&filter->unsealed));
	buf_free(&filter->unsealed);
}

/* The other end has taken our greeting for rubbish, so that connection is spent. */
static void dial_without_tls(struct filter *filter)
{
	env_stream_close(filter->inner);
	filter->inner = env_connect(filter->env, &filter->base.peer, 0, &inner_handlers, filter);
	env_stream_set_timeout(filter->inner, filter->timeout_ms);
	go_plain(filter);
}

static bool wants_more(const struct filter *filter, int result)
{
	return SSL_get_error(filter->ssl, result) == SSL_ERROR_WANT_READ;
}

static void shake_hands(struct filter *filter)
{
	ERR_clear_error();
	int result = SSL_do_handshake(filter->ssl);
	if (result == 1) {
		filter->stage = SECURE;
		flush(filter);
	} else if (!wants_more(filter, result)) {
		explain_failure(filter);
	}
}

static void open_records(struct filter *filter)
{
	size_t got;
	/* It takes one record at a time, so with no input left there is nothing more to come. */
	while (filter->stage == SECURE && filter->input.len > 0) {
		ERR_clear_error();
		if (SSL_read_ex(filter->ssl, buf_reserve(&filter->opened, RECORD_BYTES),
				RECORD_BYTES, &got))
			filter->opened.len += got;
		else if (!wants_more(filter, 0))
			explain_failure(filter);
	}
}

static void inner_received(void *arg, struct slice bytes)
{
	struct filter *filter = arg;
	if (filter->stage == UNDECIDED) {
		if (tls_is_first_byte(bytes.data[0])) {
			filter->stage = SHAKING_HANDS;
		} else if (!filter->optional) {
			give_up(filter, "it does not use TLS, which this node requires",
				". Members move to TLS by way of `tls = optional`");
		} else if (filter->dialed) {
			dial_without_tls(filter);
			return;
		} else {
			go_plain(filter);
		}
	}
	if (filter->stage != PLAIN) {
		filter->input = bytes;
		filter->opened.len = 0;
		if (filter->stage == SHAKING_HANDS)
			shake_hands(filter);
		open_records(filter);
		filter->input.len = 0;
		bytes = buf_slice(&filter->opened);
	}
	if (bytes.len > 0)
		filter->base.handlers.received(filter->base.arg, bytes);
}

static void inner_drained(void *arg)
{
	struct filter *filter = arg;
	if ((filter->stage == SECURE || filter->stage == PLAIN) && filter->unsealed.len == 0 &&
	    filter->base.handlers.drained)
		filter->base.handlers.drained(filter->base.arg);
}

static void inner_failed(void *arg, pt_err cause)
{
	struct filter *filter = arg;
	if (filter->stage == UNDECIDED && filter->dialed && filter->optional &&
	    cause == PT_ERR_DISCONNECTED) {
		dial_without_tls(filter);
	} else if (filter->stage != FAILED) {
		filter->stage = FAILED;
		env_timer_stop(filter->timer);
		filter->base.handlers.failed(filter->base.arg, cause);
	}
}

static const struct env_stream_handlers inner_handlers = { .received = inner_received,
							   .drained = inner_drained,
							   .failed = inner_failed,
							   .sending = flush };

static void filter_write(struct env_stream *base, struct slice bytes)
{
	struct filter *filter = filter_of(base);
	if (filter->stage == PLAIN) {
		env_stream_write(filter->inner, bytes);
	} else if (filter->stage == SECURE && filter->unsealed.len + bytes.len > RECORD_BYTES) {
		size_t fits = RECORD_BYTES - filter->unsealed.len;
		buf_put(&filter->unsealed, bytes.data, fits);
		flush(filter);
		seal(filter, slice_of(bytes.data + fits, bytes.len - fits));
	} else if (filter->stage != FAILED) {
		bool first = filter->stage == SECURE && filter->unsealed.len == 0;
		buf_put(&filter->unsealed, bytes.data, bytes.len);
		if (first && !env_stream_announce_sending(filter->inner))
			env_timer_start(filter->timer, 0);
	}
}

static size_t filter_queued(const struct env_stream *base)
{
	return filter_of(base)->unsealed.len + env_stream_queued(filter_of(base)->inner);
}

static void filter_pause(struct env_stream *base, bool paused)
{
	env_stream_pause(filter_of(base)->inner, paused);
}

static void filter_set_timeout(struct env_stream *base, uint64_t timeout_ms)
{
	filter_of(base)->timeout_ms = timeout_ms;
	env_stream_set_timeout(filter_of(base)->inner, timeout_ms);
}

/* There is no close_notify: frames tell their own ends. */
static void filter_close(struct env_stream *base)
{
	struct filter *filter = filter_of(base);
	flush(filter);
	SSL_free(filter->ssl);
	env_stream_close(filter->inner);
	env_timer_free(filter->timer);
	buf_free(&filter->unsealed);
	buf_free(&filter->opened);
	free(filter);
}

static const struct env_net_ops filter_ops = { .write = filter_write,
					       .queued = filter_queued,
					       .pause = filter_pause,
					       .set_timeout = filter_set_timeout,
					       .close = filter_close };
static struct env filter_env = { .net = &filter_ops };

static struct filter *filter_new(const struct tls_context *context, struct env_stream *inner)
{
	struct filter *filter = mem_alloc(sizeof(*filter));
	*filter = (struct filter){
		.base = { .env = &filter_env, .local = inner->local, .peer = inner->peer },
		.env = inner->env,
		.inner = inner,
		.optional = context->optional,
		.ssl = SSL_new(context->ssl),
		.timer = env_timer_new(inner->env, on_timer, filter),
	};
	openssl_must(filter->ssl, "begin a connection");
	BIO *bio = bio_new(filter);
	SSL_set_bio(filter->ssl, bio, bio);
	env_stream_set_handlers(inner, &inner_handlers, filter);
	return filter;
}

struct env_stream *tls_connect(struct env *env, const struct tls_context *context,
			       const struct address *address,
			       const struct env_stream_handlers *handlers, void *arg)
{
	struct filter *filter =
		filter_new(context, env_connect(env, address, 0, &inner_handlers, NULL));
	filter->dialed = true;
	env_stream_set_handlers(&filter->base, handlers, arg);
	SSL_set_connect_state(filter->ssl);
	shake_hands(filter);
	return &filter->base;
}

struct env_stream *tls_accept(const struct tls_context *context, struct env_stream *stream)
{
	struct filter *filter = filter_new(context, stream);
	SSL_set_accept_state(filter->ssl);
	return &filter->base;
}

bool tls_is_in_use(const struct env_stream *stream)
{
	return stream->env == &filter_env && filter_of(stream)->stage == SECURE;
}

const char *tls_fault(const struct env_stream *stream)
{
	return stream->env == &filter_env && filter_of(stream)->fault[0] ? filter_of(stream)->fault
									 : NULL;
}
