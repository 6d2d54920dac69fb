/* page.c: the web page's files, which are built in. They hold nothing of the cluster's, so they
 * need no token. */
#include "mds/control/call.h"

static const uint8_t html[] = {
#include "mds/control/index.html.inc"
};
static const uint8_t script[] = {
#include "mds/control/page.js.inc"
};
static const uint8_t style[] = {
#include "mds/control/page.css.inc"
};

static const struct page_file {
	const char *name, *type;
	const uint8_t *bytes;
	size_t len;
} files[] = {
	{ "index.html", "text/html; charset=utf-8", html, sizeof(html) },
	{ "page.js", "text/javascript; charset=utf-8", script, sizeof(script) },
	{ "page.css", "text/css; charset=utf-8", style, sizeof(style) },
};

pt_err get_page_file(struct control_call *call, struct error *error)
{
	for (const struct page_file *file = files; file < files + ARRAY_LEN(files); file++) {
		if (strcmp(file->name, call->name ? call->name : "index.html") != 0)
			continue;
		call->content_type = file->type;
		buf_put(&call->text, file->bytes, file->len);
		return PT_OK;
	}
	return error_set(error, PT_ERR_NOT_FOUND, "the web page has no file '%.64s'", call->name);
}
