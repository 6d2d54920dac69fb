/* cert.h: a cluster's certificate authority, and the certificates that it gives to nodes.
 * Every node holds the authority and issues its own certificate, so a node's key is never stored.
 */
#pragma once

#include "common/address.h"
#include "common/error.h"

#define CERT_AUTHORITY_FILE "ca.pem"
#define CERT_AUTHORITY_KEY_FILE "ca.key"

/* Both are PEM. An authority's `certificate` may hold several: all are trusted, and the one that
 * fits the key signs. All zeros is an empty pair. */
struct cert_pair {
	char *certificate, *key;
};

/* Wipes the key, and leaves the pair empty. */
void cert_pair_free(struct cert_pair *pair);

/* Browsers take only the first. The second has signatures of one length, as a simulation needs. */
enum cert_key_kind { CERT_KEY_P256, CERT_KEY_ED25519 };

/* It is valid for 20 years from `now_s`, which is in seconds since 1970. */
struct cert_pair cert_make_authority(const char *cluster_name, enum cert_key_kind kind,
				     int64_t now_s);

/* Writes CERT_AUTHORITY_FILE (0644) and, unless the key is NULL, CERT_AUTHORITY_KEY_FILE (0600)
 * into `dir`, durably. PT_ERR_EXISTS if either is there. A failure leaves neither behind. */
pt_err cert_save_authority(const struct cert_pair *authority, const char *dir, struct error *error);
/* Fails unless the key belongs to one of the certificates, and that one may sign others. */
pt_err cert_load_authority(const char *certificate_path, const char *key_path,
			   struct cert_pair *authority, struct error *error);

struct cert_request {
	const char *name;
	const char *hosts; /* Addresses and DNS names, with commas or spaces between. */
	int64_t now_s, lifetime_s;
};

/* Makes a key of the authority's kind, and a certificate for both ends of a connection. It is
 * valid from a day ago, for clients whose clocks are behind. */
pt_err cert_issue(const struct cert_pair *authority, const struct cert_request *request,
		  struct cert_pair *issued, struct error *error);
/* Fails on what cert_issue would refuse as `hosts`. */
pt_err cert_check_hosts(const char *hosts, struct error *error);

struct cert_facts {
	char serial[41]; /* In hex. */
	int64_t expires_s;
};

/* Of the certificate that fits the key, which one must. */
struct cert_facts cert_facts_of(const struct cert_pair *pair);
