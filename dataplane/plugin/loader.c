#include "dataplane/plugin/loader.h"

#include <dlfcn.h>

#include "dataplane/plugin/host.h"
#include "dataplane/s3/engine.h"

#define ENTRY_NAME "pontoon_engine_entry"
#define MAX_SCHEME_BYTES 16

void engine_set_init(struct engine_set *set)
{
	memset(set, 0, sizeof(*set));
	size_t count = 0;
	for (; engines_built_in()[count]; count++)
		set->list[count] = engines_built_in()[count];
	set->list[count] = &s3_engine;
}

static pt_err check_entry(const struct engine_set *set, const struct pontoon_engine *entry,
			  struct error *error)
{
	if (!entry)
		return error_set(error, PT_ERR_INVALID, "it does not define " ENTRY_NAME);
	if (entry->abi != PONTOON_ENGINE_ABI)
		return error_set(
			error, PT_ERR_UNSUPPORTED,
			"it has ABI version %u, and this Pontoon takes version %d; build it "
			"against this version's pontoon/engine.h",
			entry->abi, PONTOON_ENGINE_ABI);
	if (entry->size < offsetof(struct pontoon_engine, close) + sizeof(entry->close) ||
	    !entry->scheme || !entry->description || !entry->open || !entry->submit ||
	    !entry->close)
		return error_set(error, PT_ERR_INVALID, "its " ENTRY_NAME " is not all filled in");
	size_t len = strspn(entry->scheme, "abcdefghijklmnopqrstuvwxyz0123456789");
	if (len == 0 || len > MAX_SCHEME_BYTES || entry->scheme[len])
		return error_set(error, PT_ERR_INVALID,
				 "its scheme is not up to %d lower-case letters and digits",
				 MAX_SCHEME_BYTES);
	for (const struct engine *const *other = set->list; *other; other++)
		if (strcmp((*other)->scheme, entry->scheme) == 0)
			return error_set(error, PT_ERR_EXISTS,
					 "another engine already serves %s://", entry->scheme);
	return PT_OK;
}

pt_err engine_set_load(struct engine_set *set, const char *path, struct error *error)
{
	if (set->plugin_count == MAX_PLUGINS)
		return error_set(error, PT_ERR_INVALID, "there may be at most %d plug-ins",
				 MAX_PLUGINS);
	struct plugin *plugin = &set->plugins[set->plugin_count];
	if (path[0] != '/' || !text_format(plugin->path, sizeof(plugin->path), "%s", path))
		return error_set(error, PT_ERR_INVALID, "'%.200s' is not an absolute path", path);
	void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
	if (!library)
		return error_set(error, PT_ERR_IO, "cannot load %s", dlerror());
	struct pontoon_engine *entry = dlsym(library, ENTRY_NAME);
	if (check_entry(set, entry, error) != PT_OK)
		return error_prefix(error, "cannot use %s", path);

	plugin->engine = plugin_host(entry);
	plugin->engine.plugin_path = plugin->path;
	set->plugin_count++;
	size_t count = 0;
	while (set->list[count])
		count++;
	INVARIANT(count < MAX_ENGINES);
	set->list[count] = &plugin->engine;
	return PT_OK;
}
