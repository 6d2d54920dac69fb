#include "cli/store_access.h"

#include <errno.h>
#include <ini.h>
#include <stdio.h>

#define MAX_FILE_BYTES (16 * KIB)

/* "-" is the standard input. */
static pt_err read_file(const char *path, char text[MAX_FILE_BYTES + 1], struct error *error)
{
	FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "re");
	size_t len = file ? fread(text, 1, MAX_FILE_BYTES + 1, file) : 0;
	int failure = !file || ferror(file) ? errno : 0;
	if (file && file != stdin)
		(void)fclose(file);
	if (failure)
		return error_set(error, PT_ERR_IO, "cannot read %s: %s", path, strerror(failure));
	if (len > MAX_FILE_BYTES)
		return error_set(error, PT_ERR_TOO_BIG, "%s has more than 16 KiB", path);
	text[len] = '\0';
	return PT_OK;
}

struct keys {
	json_t *found;
	const char *problem;
};

static int take_line(void *arg, const char *section UNUSED, const char *name, const char *value)
{
	static const char *const names[] = { "access_key_id", "secret_access_key" };
	struct keys *keys = arg;
	name += strncasecmp(name, "aws_", 4) == 0 ? 4 : 0;
	if (strcasecmp(name, "session_token") == 0)
		keys->problem =
			"has a session token, but the cluster needs keys that do not expire";
	for (size_t i = 0; i < ARRAY_LEN(names); i++) {
		if (strcasecmp(name, names[i]) != 0)
			continue;
		if (json_object_get(keys->found, names[i]))
			keys->problem = "has several sets of keys: give a file with only one";
		json_object_set_new(keys->found, names[i], json_string(value));
	}
	return 1;
}

static pt_err add_credentials(const char *path, json_t *body, struct error *error)
{
	char text[MAX_FILE_BYTES + 1];
	struct keys keys = { .found = json_object() };
	json_object_set_new(body, "credentials", keys.found);
	TRY(read_file(path, text, error));
	if ((ini_parse_string(text, take_line, &keys) != 0 || json_object_size(keys.found) != 2) &&
	    !keys.problem)
		keys.problem = "must have the lines 'aws_access_key_id = ID' and "
			       "'aws_secret_access_key = SECRET'";
	return keys.problem ? error_set(error, PT_ERR_INVALID, "%s %s", path, keys.problem) : PT_OK;
}

pt_err add_store_access(struct cli *cli, json_t *body, struct error *error)
{
	const char *credentials = cli_value(cli, "credentials"), *ca = cli_value(cli, "ca");
	char text[MAX_FILE_BYTES + 1] = "";
	if (credentials)
		TRY(add_credentials(credentials, body, error));
	if (!ca)
		return PT_OK;
	bool is_none = strcmp(ca, "none") == 0;
	if (!is_none)
		TRY(read_file(ca, text, error));
	if ((!is_none && !text[0]) || json_object_set_new(body, "ca", json_string(text)) != 0)
		return error_set(error, PT_ERR_INVALID, "%s has no certificates in PEM", ca);
	return PT_OK;
}
