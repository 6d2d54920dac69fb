#include "dataplane/engine.h"

#include "dataplane/nfs3/engine.h"

#define DEFAULT_TIMEOUT_MS 30000

const struct engine *const *engines_built_in(void)
{
	static const struct engine *const engines[] = { &nfs3_pontoon_engine, &nfs3_stock_engine,
							NULL };
	return engines;
}

pt_err engine_for_url(const struct engine *const *engines, const char *url,
		      const struct engine **engine, struct error *error)
{
	const char *end = strstr(url, "://");
	struct slice scheme = slice_of(url, end ? (size_t)(end - url) : 0);
	char known[256] = "";
	for (; *engines; engines++) {
		const struct engine *candidate = *engines;
		if (!slice_equal(scheme, slice_of_text(candidate->scheme))) {
			size_t len = strlen(known);
			text_format(known + len, sizeof(known) - len, "%s%s://", len ? ", " : "",
				    candidate->scheme);
			continue;
		}
		*engine = candidate;
		return PT_OK;
	}
	return error_set(error, PT_ERR_INVALID,
			 "no engine serves \"%s\"; a URL starts with one of %s", url, known);
}

static bool name_is_valid(const char name[ENGINE_NAME_SIZE])
{
	size_t len = strnlen(name, ENGINE_NAME_SIZE);
	return len > 0 && len < ENGINE_NAME_SIZE && !strchr(name, '/') && strcmp(name, ".") != 0 &&
	       strcmp(name, "..") != 0;
}

static bool locator_fits(const struct engine_locator *locator, size_t max_bytes)
{
	return locator->len > 0 && locator->len <= max_bytes;
}

pt_err engine_check_request(const struct engine_request *request, size_t max_locator_bytes,
			    struct error *error)
{
	enum engine_op op = request->op;
	if (op >= ENGINE_PUT)
		return error_set(error, PT_ERR_UNSUPPORTED, "it is not a store of objects");
	bool has_name = op == ENGINE_CREATE || op == ENGINE_REMOVE || op == ENGINE_LOOKUP;
	bool has_locator = !has_name && op != ENGINE_PROBE && op != ENGINE_LIST;
	if (has_name && !name_is_valid(request->name))
		return error_set(error, PT_ERR_INVALID, "not a valid name for a data file");
	if ((has_locator && !locator_fits(&request->locator, max_locator_bytes)) ||
	    (op == ENGINE_COPY && !locator_fits(&request->source, max_locator_bytes)))
		return error_set(error, PT_ERR_INVALID, "the locator is not one of this engine's");
	if (request->length > (op == ENGINE_COPY ? ENGINE_MAX_COPY_BYTES : ENGINE_MAX_IO_BYTES) ||
	    request->data.len > ENGINE_MAX_IO_BYTES || (has_locator && request->offset > INT64_MAX))
		return error_set(error, PT_ERR_TOO_BIG, "the length or offset is too large");
	return PT_OK;
}

uint64_t engine_timeout_ms(const struct engine_request *request)
{
	return request->timeout_ms ? MIN(request->timeout_ms, UINT32_MAX) : DEFAULT_TIMEOUT_MS;
}
