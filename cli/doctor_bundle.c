/* doctor_bundle.c: one JSON file for whoever is asked to help. It is made only of answers to a
 * reader's requests, and never of a configuration file, so no key or token can get in. */
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "cli/apart.h"
#include "cli/doctor.h"
#include "common/buf.h"

#define PAGE_LIMIT_MS 3000
#define MAX_PAGES 32
#define FIRST_FIELD "pontoon_bundle"
#define URL_END " \t\"'"

static const struct source {
	const char *name, *path;
} sources[] = {
	{ "ops", "/v1/ops" },	      { "settings", "/v1/config" }, { "events", "/v1/events" },
	{ "clients", "/v1/clients" }, { "jobs", "/v1/jobs" },
};

/* Keeps the pages as they came, and the cause in place of one that did not. */
static bool gather(struct doctor *doctor, const struct source *source)
{
	char path[512];
	struct error error;
	json_t *pages = json_array(), *page;
	json_object_set_new(doctor->facts, source->name, pages);
	text_format(path, sizeof(path), "%s", source->path);
	for (size_t n = 0; n < MAX_PAGES; n++) {
		pt_err err = api_ask(doctor->api, NULL, path, PAGE_LIMIT_MS, &page, &error);
		json_array_append_new(pages, err == PT_OK ? page : doctor_text(error.message));
		if (err != PT_OK || !json_object_get(page, "next"))
			return err != PT_ERR_TIMEOUT;
		text_format(path, sizeof(path), "%s?from=%s", source->path,
			    field_text(page, "next"));
	}
	return true;
}

/* An engine's URL may carry a password before its host, or a key in its query. */
static json_t *without_credentials(const char *text)
{
	struct buf out = { 0 };
	for (const char *url; (url = strstr(text, "://"));) {
		url += 3;
		buf_put(&out, text, (size_t)(url - text));
		text = url + strcspn(url, URL_END);
		const char *query = url + strcspn(url, "?#" URL_END);
		const char *at = memrchr(url, '@', (size_t)(text - url));
		const char *host = at ? at + 1 : url;
		if (at)
			buf_put(&out, "...@", 4);
		if (host < query)
			buf_put(&out, host, (size_t)(query - host));
		if (query < text)
			buf_put(&out, "?...", 4);
	}
	buf_put(&out, text, strlen(text) + 1);
	json_t *result = json_string((const char *)out.data);
	buf_free(&out);
	return result;
}

static json_t *redacted(json_t *value)
{
	size_t i;
	const char *key;
	json_t *inner, *copy;
	if (json_is_string(value))
		return without_credentials(json_string_value(value));
	if (json_is_array(value)) {
		copy = json_array();
		json_array_foreach(value, i, inner)
			json_array_append_new(copy, redacted(inner));
	} else if (json_is_object(value)) {
		copy = json_object();
		json_object_foreach(value, key, inner)
			json_object_set_new(copy, key, redacted(inner));
	} else {
		copy = json_incref(value);
	}
	return copy;
}

struct writing {
	const char *path;
	const json_t *bundle;
};

static bool may_replace(int fd)
{
	static const char start[] = "{\n \"" FIRST_FIELD "\"";
	char found[sizeof(start) - 1];
	ssize_t got = pread(fd, found, sizeof(found), 0);
	return got == 0 || (got == sizeof(found) && memcmp(found, start, sizeof(found)) == 0);
}

static json_t *write_file(void *arg)
{
	const struct writing *writing = arg;
	int fd = open(writing->path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	if (fd >= 0 && !may_replace(fd))
		return json_pack("{s:s}", "cause", "it exists, and is no bundle");
	char *text = json_dumps(writing->bundle, JSON_INDENT(1));
	FILE *file = fd >= 0 && text && ftruncate(fd, 0) == 0 ? fdopen(fd, "w") : NULL;
	if (!file || fprintf(file, "%s\n", text) < 0 || fclose(file) != 0)
		return json_pack("{s:s}", "cause", strerror(errno));
	return json_object();
}

static json_t *describe_host(void)
{
	struct utsname host;
	if (uname(&host) != 0)
		return json_null();
	return json_pack("{s:o, s:o, s:o}", "name", doctor_text(host.nodename), "kernel",
			 doctor_text(host.release), "build", doctor_text(host.version));
}

pt_err doctor_write_bundle(struct doctor *doctor, const char *path, struct error *error)
{
	bool answers = field_is_true(doctor->status, "serving");
	for (size_t i = 0; answers && i < ARRAY_LEN(sources); i++)
		answers = gather(doctor, &sources[i]);
	json_t *whole = json_pack("{s:s, s:o, s:O}", FIRST_FIELD, PONTOON_VERSION, "host",
				  describe_host(), "findings", doctor->findings);
	json_object_update(whole, doctor->facts);
	json_t *bundle = redacted(whole);
	json_t *outcome =
		run_apart(write_file, &(struct writing){ path, bundle }, doctor->file_limit_ms);
	const char *cause = outcome ? field_text(outcome, "cause") : "its file system hangs";
	pt_err err = cause[0] ? error_set(error, PT_ERR_IO,
					  "cannot write the bundle %s: %s; name another file", path,
					  cause)
			      : PT_OK;
	json_decref(outcome);
	json_decref(bundle);
	json_decref(whole);
	return err;
}
