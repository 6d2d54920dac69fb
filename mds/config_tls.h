/* config_tls.h: the keys of mds.conf that concern TLS. */
#pragma once

#include <limits.h>
#include <stdio.h>

#include "common/error.h"

enum tls_mode { TLS_UNSET, TLS_OFF, TLS_OPTIONAL, TLS_REQUIRED };

struct tls_config {
	enum tls_mode mode;
	char ca[PATH_MAX], ca_key[PATH_MAX];
	char names[512];
	uint64_t lifetime_ms;
};

#define TLS_MIN_LIFETIME_MS 3000
#define TLS_MAX_LIFETIME_MS ((uint64_t)825 * 24 * 3600 * 1000)

pt_err tls_config_parse_mode(void *field, const char *key, const char *value, struct error *error);
/* Fills in the defaults, and makes paths relative to the directory of the file `path`. */
pt_err tls_config_settle(struct tls_config *tls, const char *path, struct error *error);
/* Names the files as they are called beside a new mds.conf. */
void tls_config_use_usual_files(struct tls_config *tls);
/* Fails if the files that it names are of no use. */
pt_err tls_config_check_files(const struct tls_config *tls, struct error *error);
void tls_config_print(const struct tls_config *tls, FILE *out);
