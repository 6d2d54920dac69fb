/* cert_openssl.h: certificates as OpenSSL's objects, for the modules that use them. */
#pragma once

#include <openssl/x509.h>

#include "common/cert.h"

/* Empty if there is none. Release with sk_X509_pop_free. */
STACK_OF(X509) * cert_parse_all(const char *pem);
/* The key and the certificate that fits it. The caller frees both. */
pt_err cert_parse_pair(const struct cert_pair *pair, X509 **certificate, EVP_PKEY **key,
		       struct error *error);
struct cert_facts cert_facts_of_x509(const X509 *certificate);

/* For calls that fail only when memory runs out or the library is broken: ends the process. */
void openssl_must(bool succeeded, const char *action);
