/* tls_context.c: what a node shows to others, and what it takes from them. */
#include <openssl/err.h>
#include <openssl/ssl.h>

#include "common/cert_openssl.h"
#include "common/tls.h"

#define MAX_CHAIN_BYTES (16 * KIB)

static void trust(SSL_CTX *ssl, const char *authorities)
{
	STACK_OF(X509) *all = cert_parse_all(authorities);
	for (int i = 0; i < sk_X509_num(all); i++)
		openssl_must(
			X509_STORE_add_cert(SSL_CTX_get_cert_store(ssl), sk_X509_value(all, i)),
			"trust an authority");
	sk_X509_pop_free(all, X509_free);
	X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(ssl),
				    X509_V_FLAG_NO_CHECK_TIME | X509_V_FLAG_PARTIAL_CHAIN);
	SSL_CTX_set_verify(ssl, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
}

static SSL_CTX *new_ssl_context(void)
{
	SSL_CTX *ssl = SSL_CTX_new(TLS_method());
	openssl_must(ssl && SSL_CTX_set_min_proto_version(ssl, TLS1_3_VERSION) &&
			     SSL_CTX_set_ciphersuites(
				     ssl, "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384") &&
			     SSL_CTX_set_num_tickets(ssl, 0),
		     "set up TLS 1.3");
	SSL_CTX_set_session_cache_mode(ssl, SSL_SESS_CACHE_OFF);
	SSL_CTX_set_mode(ssl, SSL_MODE_NO_AUTO_CHAIN);
	SSL_CTX_set_max_cert_list(ssl, MAX_CHAIN_BYTES);
	return ssl;
}

static pt_err show(SSL_CTX *ssl, const struct cert_pair *own, struct error *error)
{
	X509 *certificate;
	EVP_PKEY *key;
	TRY(cert_parse_pair(own, &certificate, &key, error));
	bool taken = SSL_CTX_use_cert_and_key(ssl, certificate, key, NULL, 1) == 1;
	X509_free(certificate);
	EVP_PKEY_free(key);
	ERR_clear_error();
	return taken ? PT_OK
		     : error_set(error, PT_ERR_INVALID, "OpenSSL finds the authority too weak");
}

pt_err tls_context_issue(struct tls_context *context, const struct cert_pair *authority,
			 const struct cert_request *request, struct error *error)
{
	struct tls_context fresh = { .optional = context->optional, .issues = context->issues + 1 };
	TRY(cert_issue(authority, request, &fresh.own, error));
	fresh.ssl = new_ssl_context();
	pt_err err = show(fresh.ssl, &fresh.own, error);
	if (err != PT_OK) {
		tls_context_release(&fresh);
		return err;
	}
	trust(fresh.ssl, authority->certificate);
	fresh.authority.certificate = text_copy(authority->certificate);
	fresh.authority.key = text_copy(authority->key);
	fresh.authority_facts = cert_facts_of(authority);
	fresh.own_facts = cert_facts_of(&fresh.own);
	tls_context_release(context);
	*context = fresh;
	return PT_OK;
}

void tls_context_release(struct tls_context *context)
{
	cert_pair_free(&context->authority);
	cert_pair_free(&context->own);
	SSL_CTX_free(context->ssl);
	context->ssl = NULL;
}
