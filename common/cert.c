#include "common/cert_openssl.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#define DAY_S ((int64_t)86400)
#define AUTHORITY_LIFETIME_S (7305 * DAY_S)
#define SERIAL_BITS 127
#define MAX_COMMON_NAME_BYTES 64
#define HOST_SEPARATORS ", \t"
#define HOST_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._*"

void openssl_must(bool succeeded, const char *action)
{
	if (succeeded)
		return;
	const char *reason = ERR_reason_error_string(ERR_peek_last_error());
	fatal("OpenSSL cannot %s: %s", action, reason ? reason : "it gives no reason");
}

void cert_pair_free(struct cert_pair *pair)
{
	if (pair->key)
		OPENSSL_cleanse(pair->key, strlen(pair->key));
	free(pair->key);
	free(pair->certificate);
	*pair = (struct cert_pair){ 0 };
}

static BIO *reading(const char *text)
{
	BIO *in = BIO_new_mem_buf(text, -1);
	openssl_must(in, "read from memory");
	return in;
}

/* OpenSSL would otherwise ask on the terminal. */
static int no_password(char *out, int size UNUSED, int writing UNUSED, void *arg UNUSED)
{
	*out = '\0';
	return -1;
}

STACK_OF(X509) * cert_parse_all(const char *pem)
{
	STACK_OF(X509) *all = sk_X509_new_null();
	BIO *in = reading(pem);
	openssl_must(all, "make a list");
	for (X509 *each; (each = PEM_read_bio_X509(in, NULL, no_password, NULL));)
		openssl_must(sk_X509_push(all, each), "add to a list");
	BIO_free(in);
	ERR_clear_error();
	return all;
}

pt_err cert_parse_pair(const struct cert_pair *pair, X509 **certificate, EVP_PKEY **key,
		       struct error *error)
{
	BIO *in = reading(pair->key);
	*key = PEM_read_bio_PrivateKey(in, NULL, no_password, NULL);
	BIO_free(in);
	STACK_OF(X509) *all = cert_parse_all(pair->certificate);
	const char *fault = !sk_X509_num(all) ? "there is no certificate in PEM form"
			    : !*key	      ? "there is no key in PEM form, without a password"
					      : "the key does not belong to the certificate";
	*certificate = NULL;
	for (int i = 0; *key && !*certificate && i < sk_X509_num(all); i++)
		if (X509_check_private_key(sk_X509_value(all, i), *key) == 1)
			*certificate = sk_X509_delete(all, i);
	sk_X509_pop_free(all, X509_free);
	ERR_clear_error();
	if (*certificate)
		return PT_OK;
	EVP_PKEY_free(*key);
	*key = NULL;
	error_set(error, PT_ERR_INVALID, "%s", fault);
	return PT_ERR_INVALID;
}

static char *take_text(BIO *memory)
{
	char *data;
	size_t len = (size_t)BIO_get_mem_data(memory, &data);
	char *text = mem_zalloc(len + 1);
	memcpy(text, data, len);
	BIO_free(memory);
	return text;
}

/* Signs, and frees the certificate and its key. */
static struct cert_pair finish(X509 *certificate, EVP_PKEY *key, EVP_PKEY *signer)
{
	BIO *public = BIO_new(BIO_s_mem()), *private = BIO_new(BIO_s_secmem());
	const EVP_MD *digest = EVP_PKEY_is_a(signer, "ED25519") ? NULL : EVP_sha256();
	openssl_must(public && private && X509_sign(certificate, signer, digest) > 0 &&
			     PEM_write_bio_X509(public, certificate) &&
			     PEM_write_bio_PrivateKey(private, key, NULL, NULL, 0, NULL, NULL),
		     "sign a certificate");
	X509_free(certificate);
	EVP_PKEY_free(key);
	return (struct cert_pair){ take_text(public), take_text(private) };
}

static EVP_PKEY *make_key(enum cert_key_kind kind)
{
	EVP_PKEY *key = kind == CERT_KEY_ED25519 ? EVP_PKEY_Q_keygen(NULL, NULL, "ED25519")
						 : EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256");
	openssl_must(key, "make a key");
	return key;
}

static void add_name_part(X509 *certificate, const char *field, const char *text)
{
	char plain[MAX_COMMON_NAME_BYTES + 1];
	text_format(plain, sizeof(plain), "%s", text[0] ? text : "-");
	for (char *at = plain; *at; at++)
		if (!strchr(HOST_LETTERS " ", *at))
			*at = '-';
	openssl_must(X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), field,
						MBSTRING_ASC, (const uint8_t *)plain, -1, -1, 0),
		     "name a certificate");
}

static X509 *begin(const char *organization, const char *name, EVP_PKEY *key, int64_t now_s,
		   int64_t lifetime_s)
{
	X509 *certificate = X509_new();
	BIGNUM *serial = BN_new();
	openssl_must(certificate && serial && X509_set_version(certificate, X509_VERSION_3) &&
			     BN_rand(serial, SERIAL_BITS, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) &&
			     BN_to_ASN1_INTEGER(serial, X509_get_serialNumber(certificate)) &&
			     ASN1_TIME_set(X509_getm_notBefore(certificate), now_s - DAY_S) &&
			     ASN1_TIME_set(X509_getm_notAfter(certificate), now_s + lifetime_s) &&
			     X509_set_pubkey(certificate, key),
		     "make a certificate");
	BN_free(serial);
	add_name_part(certificate, "O", organization);
	add_name_part(certificate, "CN", name);
	return certificate;
}

static void extend(X509 *certificate, X509 *issuer, int nid, const char *value)
{
	X509V3_CTX context = { 0 };
	X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
	X509_EXTENSION *extension = X509V3_EXT_conf_nid(NULL, &context, nid, value);
	openssl_must(extension && X509_add_ext(certificate, extension, -1), "extend a certificate");
	X509_EXTENSION_free(extension);
}

static void name_issuer(X509 *certificate, X509 *issuer)
{
	openssl_must(X509_set_issuer_name(certificate, X509_get_subject_name(issuer)),
		     "name an issuer");
	extend(certificate, issuer, NID_subject_key_identifier, "hash");
	extend(certificate, issuer, NID_authority_key_identifier, "keyid,issuer");
}

struct cert_pair cert_make_authority(const char *cluster_name, enum cert_key_kind kind,
				     int64_t now_s)
{
	EVP_PKEY *key = make_key(kind);
	X509 *certificate =
		begin("Pontoon authority", cluster_name, key, now_s, AUTHORITY_LIFETIME_S);
	name_issuer(certificate, certificate);
	extend(certificate, certificate, NID_basic_constraints, "critical,CA:TRUE,pathlen:0");
	extend(certificate, certificate, NID_key_usage, "critical,keyCertSign,cRLSign");
	return finish(certificate, key, key);
}

/* Appends them in the form of OpenSSL's configuration, with a closing NUL. */
static pt_err list_hosts(const char *hosts, struct buf *out, struct error *error)
{
	for (size_t len; *(hosts += strspn(hosts, HOST_SEPARATORS)); hosts += len) {
		char host[254], item[sizeof(host) + 8];
		struct address address;
		len = strcspn(hosts, HOST_SEPARATORS);
		bool fits = text_format(host, sizeof(host), "%.*s", (int)len, hosts);
		if (address_parse(host, 0, &address) && !address.port)
			text_format(item, sizeof(item), ",IP:%s", address_format_ip(&address).text);
		else if (fits && !host[strspn(host, HOST_LETTERS)])
			text_format(item, sizeof(item), ",DNS:%s", host);
		else
			return error_set(error, PT_ERR_INVALID,
					 "'%.64s' is neither a host name nor an address", host);
		buf_put(out, item + !out->len, strlen(item) - !out->len);
	}
	buf_put_u8(out, '\0');
	return PT_OK;
}

pt_err cert_check_hosts(const char *hosts, struct error *error)
{
	struct buf list = { 0 };
	pt_err err = list_hosts(hosts, &list, error);
	buf_free(&list);
	return err;
}

pt_err cert_issue(const struct cert_pair *authority, const struct cert_request *request,
		  struct cert_pair *issued, struct error *error)
{
	X509 *issuer;
	EVP_PKEY *signer;
	struct buf hosts = { 0 };
	TRY(cert_parse_pair(authority, &issuer, &signer, error));
	pt_err err = list_hosts(request->hosts, &hosts, error);
	if (err == PT_OK) {
		EVP_PKEY *key = make_key(EVP_PKEY_is_a(signer, "ED25519") ? CERT_KEY_ED25519
									  : CERT_KEY_P256);
		X509 *certificate = begin("Pontoon node", request->name, key, request->now_s,
					  request->lifetime_s);
		name_issuer(certificate, issuer);
		extend(certificate, issuer, NID_basic_constraints, "critical,CA:FALSE");
		extend(certificate, issuer, NID_key_usage, "critical,digitalSignature");
		extend(certificate, issuer, NID_ext_key_usage, "serverAuth,clientAuth");
		if (hosts.len > 1)
			extend(certificate, issuer, NID_subject_alt_name, (const char *)hosts.data);
		*issued = finish(certificate, key, signer);
	}
	buf_free(&hosts);
	X509_free(issuer);
	EVP_PKEY_free(signer);
	return err;
}

struct cert_facts cert_facts_of_x509(const X509 *certificate)
{
	struct cert_facts facts = { 0 };
	struct tm expiry;
	if (ASN1_TIME_to_tm(X509_get0_notAfter(certificate), &expiry))
		facts.expires_s = timegm(&expiry);
	const ASN1_INTEGER *serial = X509_get0_serialNumber(certificate);
	size_t len = MIN((size_t)ASN1_STRING_length(serial), sizeof(facts.serial) / 2);
	for (size_t i = 0; i < len; i++)
		text_format(facts.serial + 2 * i, 3, "%02X", ASN1_STRING_get0_data(serial)[i]);
	return facts;
}

struct cert_facts cert_facts_of(const struct cert_pair *pair)
{
	X509 *certificate;
	EVP_PKEY *key;
	pt_err err = cert_parse_pair(pair, &certificate, &key, NULL);
	INVARIANT(err == PT_OK);
	struct cert_facts facts = cert_facts_of_x509(certificate);
	X509_free(certificate);
	EVP_PKEY_free(key);
	return facts;
}
