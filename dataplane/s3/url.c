#include "dataplane/s3/url.h"

#include "common/buf.h"

#define SCHEME "s3://"
#define LETTERS_AND_DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
#define NAME_CHARACTERS LETTERS_AND_DIGITS "._-"
#define MAX_HOST_BYTES 260
#define MAX_BUCKET_BYTES 63

static bool skip(const char **at, const char *word)
{
	bool found = strncmp(*at, word, strlen(word)) == 0;
	*at += found ? strlen(word) : 0;
	return found;
}

static struct slice take(const char **at, const char *characters)
{
	struct slice taken = slice_of(*at, strspn(*at, characters));
	*at += taken.len;
	return taken;
}

static bool take_host(const char **at, struct slice *host)
{
	const char *start = *at;
	if (skip(at, "[") ? !take(at, "0123456789abcdefABCDEF:.").len || !skip(at, "]")
			  : !take(at, NAME_CHARACTERS).len)
		return false;
	if (skip(at, ":")) {
		unsigned long port = strtoul(*at, NULL, 10);
		if (!take(at, "0123456789").len || port == 0 || port > UINT16_MAX)
			return false;
	}
	*host = slice_of(start, (size_t)(*at - start));
	return host->len <= MAX_HOST_BYTES;
}

/* Empty unless it is a name that no client or server would rewrite. */
static struct slice take_name(const char **at)
{
	return strspn(*at, ".") == strspn(*at, NAME_CHARACTERS) ? slice_of("", 0)
								: take(at, NAME_CHARACTERS);
}

static bool take_prefix(const char **at, struct s3_url *url)
{
	for (struct slice name; skip(at, "/") && (name = take_name(at)).len;) {
		size_t len = strlen(url->prefix);
		if (!text_format(url->prefix + len, sizeof(url->prefix) - len, "%.*s/",
				 (int)name.len, (const char *)name.data))
			return false;
	}
	return true;
}

static bool take_option(const char **at, struct s3_url *url, bool *plain)
{
	if (skip(at, "tls=off"))
		return *plain = true;
	if (!skip(at, "region="))
		return false;
	struct slice region = take(at, LETTERS_AND_DIGITS "_-");
	return region.len && text_format(url->region, sizeof(url->region), "%.*s", (int)region.len,
					 (const char *)region.data);
}

pt_err s3_url_parse(const char *text, struct s3_url *url, struct error *error)
{
	struct slice host = { 0 }, bucket = { 0 };
	const char *at = text;
	bool plain = false;
	*url = (struct s3_url){ .region = "us-east-1" };
	bool valid = skip(&at, SCHEME) && take_host(&at, &host) && skip(&at, "/") &&
		     (bucket = take_name(&at)).len && bucket.len <= MAX_BUCKET_BYTES &&
		     take_prefix(&at, url);
	for (const char *joint = "?"; valid && skip(&at, joint); joint = "&")
		valid = take_option(&at, url, &plain);
	if (!valid || *at)
		return error_set(
			error, PT_ERR_INVALID,
			"write a store as " SCHEME "HOST[:PORT]/BUCKET[/PREFIX]"
			"[?region=NAME&tls=off], with only letters, digits, '.', '_' and '-' "
			"in names. Its keys go in --credentials");
	text_format(url->bucket, sizeof(url->bucket), "%s://%.*s/%.*s", plain ? "http" : "https",
		    (int)host.len, (const char *)host.data, (int)bucket.len,
		    (const char *)bucket.data);
	return PT_OK;
}
