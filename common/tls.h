/* tls.h: a node's certificate, and TLS 1.3 between nodes as a filter on the streams of env.h.
 *
 * Both ends show a certificate of the cluster's authority. Its dates are not looked at: a wrong
 * clock must not split the cluster, and whoever has a node's key has the authority's too. */
#pragma once

#include "common/cert.h"
#include "common/env.h"

/* It must outlive its streams. Zero it, set `optional`, and call tls_context_issue. */
struct tls_context {
	bool optional; /* Nodes without TLS are served too, and dialed again without it. */
	struct cert_pair authority, own;
	struct cert_facts authority_facts, own_facts;
	uint64_t issues; /* How many certificates it has had. */
	struct ssl_ctx_st *ssl;
};

/* Copies the authority, which may be the context's own, and has it issue a certificate. Streams
 * that are open go on undisturbed. A failure changes nothing. */
pt_err tls_context_issue(struct tls_context *context, const struct cert_pair *authority,
			 const struct cert_request *request, struct error *error);
void tls_context_release(struct tls_context *context);

/* Like env_connect, but `connected` is never called. What one turn of the loop writes leaves as
 * one record, up to TLS's limit of 16 KiB. */
struct env_stream *tls_connect(struct env *env, const struct tls_context *context,
			       const struct address *address,
			       const struct env_stream_handlers *handlers, void *arg);
/* Takes a stream that was just accepted, and returns the one to use instead. */
struct env_stream *tls_accept(const struct tls_context *context, struct env_stream *stream);

/* These take any stream. */

/* Whether the other end has shown a good certificate. */
bool tls_is_in_use(const struct env_stream *stream);
/* NULL, or why TLS has failed the stream, as a sentence about the other end. */
const char *tls_fault(const struct env_stream *stream);

/* Whether a connection that begins with this byte is TLS. */
static inline bool tls_is_first_byte(uint8_t byte)
{
	return byte == 21 || byte == 22; /* An alert, or a handshake: RFC 8446 section 5.1. */
}
