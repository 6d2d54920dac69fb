#include "dataplane/s3/reply.h"

#include <expat.h>
#include <limits.h>

struct walk {
	XML_Parser parser;
	struct slice root;
	s3_visit *visit;
	void *arg;
	bool is_refused;
	char path[256];
	size_t text_len;
	char text[S3_MAX_TEXT_BYTES + 1];
};

static void refuse(struct walk *walk)
{
	walk->is_refused = true;
	XML_StopParser(walk->parser, XML_FALSE);
}

static void started(void *arg, const char *name, const char **attributes UNUSED)
{
	struct walk *walk = arg;
	size_t len = strlen(walk->path);
	walk->text_len = 0;
	if (!text_format(walk->path + len, sizeof(walk->path) - len, "%s%s", len ? "/" : "",
			 name) ||
	    (!len && !slice_equal(slice_of_text(name), walk->root)))
		refuse(walk);
}

static void ended(void *arg, const char *name UNUSED)
{
	struct walk *walk = arg;
	char *slash = strrchr(walk->path, '/');
	walk->text[walk->text_len] = '\0';
	walk->text_len = 0;
	if (!walk->is_refused)
		walk->visit(walk->arg, walk->path, walk->text);
	*(slash ? slash : walk->path) = '\0';
}

static void take_text(void *arg, const char *text, int len)
{
	struct walk *walk = arg;
	if ((size_t)len > S3_MAX_TEXT_BYTES - walk->text_len) {
		refuse(walk);
		return;
	}
	memcpy(walk->text + walk->text_len, text, (size_t)len);
	walk->text_len += (size_t)len;
}

/* Without one there are no entities to expand. */
static void doctype_started(void *walk, const char *name UNUSED, const char *system_id UNUSED,
			    const char *public_id UNUSED, int has_subset UNUSED)
{
	refuse(walk);
}

bool s3_reply_walk(struct slice xml, const char *root, s3_visit *visit, void *arg)
{
	/* A slow store sends spaces to keep the connection, even before the declaration. */
	while (xml.len && (xml.data[0] == ' ' || xml.data[0] == '\n' || xml.data[0] == '\r'))
		xml = slice_of(xml.data + 1, xml.len - 1);
	if (!xml.len || xml.len > INT_MAX)
		return false;
	struct walk walk = { .parser = XML_ParserCreate(NULL),
			     .root = slice_of(root, strcspn(root, "/")),
			     .visit = visit,
			     .arg = arg };
	if (!walk.parser)
		fatal("out of memory");
	XML_SetUserData(walk.parser, &walk);
	XML_SetElementHandler(walk.parser, started, ended);
	XML_SetCharacterDataHandler(walk.parser, take_text);
	XML_SetStartDoctypeDeclHandler(walk.parser, doctype_started);
	bool whole = XML_Parse(walk.parser, (const char *)xml.data, (int)xml.len, XML_TRUE) ==
		     XML_STATUS_OK;
	XML_ParserFree(walk.parser);
	return whole && !walk.is_refused;
}

struct search {
	const char *path;
	char *out;
	size_t size;
	bool found;
};

static void compare(void *arg, const char *path, const char *text)
{
	struct search *search = arg;
	if (strcmp(path, search->path) == 0)
		search->found = text[0] && text_format(search->out, search->size, "%s", text);
}

bool s3_reply_find(struct slice xml, const char *path, char *out, size_t size)
{
	struct search search = { path, out, size, false };
	bool found = s3_reply_walk(xml, path, compare, &search) && search.found;
	if (!found)
		out[0] = '\0';
	return found;
}
