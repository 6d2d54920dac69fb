#include "mds/control/store_access.h"

#include <ctype.h>

bool store_access_is_given(const json_t *body)
{
	return json_object_get(body, "credentials") || json_object_get(body, "ca");
}

static bool read_key(const json_t *credentials, const char *name, const char *barred, char *out,
		     size_t size)
{
	const char *text = json_string_value(json_object_get(credentials, name));
	for (const char *at = text; at && *at; at++)
		if (!isgraph((unsigned char)*at) || strchr(barred, *at))
			return false;
	return text && text[0] && text_format(out, size, "%s", text);
}

static pt_err read_authorities(const json_t *field, struct engine_access *access,
			       struct error *error)
{
	const char *text = json_is_null(field) ? "" : json_string_value(field);
	if (!text || strlen(text) > SERVER_MAX_AUTHORITY_BYTES || strstr(text, "PRIVATE KEY") ||
	    (text[0] && !strstr(text, "-----BEGIN CERTIFICATE-----")))
		return error_set(error, PT_ERR_INVALID,
				 "'ca' must be up to 16 KiB of certificates in PEM, or null");
	access->authorities = slice_of_text(text);
	return PT_OK;
}

pt_err store_access_read(const json_t *body, const struct server *server,
			 struct engine_access *access, struct error *error)
{
	const json_t *keys = json_object_get(body, "credentials"),
		     *ca = json_object_get(body, "ca");
	if (server->local_count || server->advertised_count)
		return error_set(error, PT_ERR_INVALID,
				 "clients do not reach an object store, so it takes neither "
				 "'advertise' nor 'local_to'");
	/* The id stands in a header, whose parts these would end. */
	if ((keys || !access->key_id[0]) &&
	    (json_object_size(keys) != 2 ||
	     !read_key(keys, "access_key_id", "/,", access->key_id, sizeof(access->key_id)) ||
	     !read_key(keys, "secret_access_key", "", access->secret, sizeof(access->secret))))
		return error_set(
			error, PT_ERR_INVALID,
			"'credentials' must have 'access_key_id' and 'secret_access_key', of "
			"up to 128 and 256 visible characters");
	return ca ? read_authorities(ca, access, error) : PT_OK;
}
