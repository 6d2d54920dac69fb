#include "mds/config_tls.h"

#include <inttypes.h>
#include <strings.h>

#include "common/cert.h"

#define DEFAULT_LIFETIME_MS ((uint64_t)90 * 24 * 3600 * 1000)

static const char *const mode_names[] = {
	[TLS_OFF] = "off",
	[TLS_OPTIONAL] = "optional",
	[TLS_REQUIRED] = "required",
};

pt_err tls_config_parse_mode(void *field, const char *key UNUSED, const char *value,
			     struct error *error)
{
	for (enum tls_mode mode = TLS_OFF; mode <= TLS_REQUIRED; mode++) {
		if (strcasecmp(value, mode_names[mode]) == 0) {
			*(enum tls_mode *)field = mode;
			return PT_OK;
		}
	}
	return error_set(error, PT_ERR_INVALID, "'%s' is not required, optional or off", value);
}

static pt_err place_beside(char file[PATH_MAX], const char *config_path, struct error *error)
{
	const char *slash = strrchr(config_path, '/');
	char whole[PATH_MAX];
	if (file[0] == '/' || !slash)
		return PT_OK;
	if (!text_format(whole, sizeof(whole), "%.*s/%s", (int)(slash - config_path), config_path,
			 file))
		return error_set(error, PT_ERR_INVALID, "the path of %.64s is too long", file);
	memcpy(file, whole, sizeof(whole));
	return PT_OK;
}

pt_err tls_config_settle(struct tls_config *tls, const char *path, struct error *error)
{
	if (tls->mode == TLS_UNSET)
		tls->mode = tls->ca[0] || tls->ca_key[0] ? TLS_REQUIRED : TLS_OFF;
	if (!tls->lifetime_ms)
		tls->lifetime_ms = DEFAULT_LIFETIME_MS;
	if (cert_check_hosts(tls->names, error) != PT_OK)
		return error_prefix(error, "tls_names");
	if (tls->mode == TLS_OFF)
		return PT_OK;
	if (!tls->ca[0] || !tls->ca_key[0])
		return error_set(error, PT_ERR_INVALID,
				 "TLS needs both `tls_ca = " CERT_AUTHORITY_FILE
				 "` and `tls_ca_key = " CERT_AUTHORITY_KEY_FILE
				 "`, the same files on every member");
	TRY(place_beside(tls->ca, path, error));
	return place_beside(tls->ca_key, path, error);
}

void tls_config_use_usual_files(struct tls_config *tls)
{
	text_format(tls->ca, sizeof(tls->ca), CERT_AUTHORITY_FILE);
	text_format(tls->ca_key, sizeof(tls->ca_key), CERT_AUTHORITY_KEY_FILE);
}

pt_err tls_config_check_files(const struct tls_config *tls, struct error *error)
{
	struct cert_pair authority;
	if (tls->mode == TLS_OFF)
		return PT_OK;
	if (cert_load_authority(tls->ca, tls->ca_key, &authority, error) != PT_OK)
		return error_prefix(error, "tls_ca and tls_ca_key must be the cluster's authority");
	cert_pair_free(&authority);
	return PT_OK;
}

void tls_config_print(const struct tls_config *tls, FILE *out)
{
	/* A release without TLS can read what a node without it prints. */
	if (tls->mode == TLS_OFF) {
		(void)fprintf(out, "# TLS is off\n");
		return;
	}
	(void)fprintf(out, "tls = %s\ntls_ca = %s\ntls_ca_key = %s\ntls_lifetime = %" PRIu64 "ms\n",
		      mode_names[tls->mode], tls->ca, tls->ca_key, tls->lifetime_ms);
	if (tls->names[0])
		(void)fprintf(out, "tls_names = %s\n", tls->names);
}
