#include "dataplane/server/settings.h"

#include <strings.h>

#include "common/config.h"

static const char *const io_names[] = { "auto", "uring", "threads", NULL };
static const char *const level_names[] = { "debug", "info", "warn", "error", NULL };

static int find_word(const char *word, const char *const *words)
{
	for (int i = 0; words[i]; i++)
		if (strcasecmp(word, words[i]) == 0)
			return i;
	return -1;
}

static pt_err parse_io(void *field, const char *key UNUSED, const char *value, struct error *error)
{
	int mode = find_word(value, io_names);
	if (mode < 0)
		return error_set(error, PT_ERR_INVALID, "\"%s\" is not auto, uring or threads",
				 value);
	*(enum disk_mode *)field = (enum disk_mode)mode;
	return PT_OK;
}

static pt_err parse_log_level(void *field, const char *key UNUSED, const char *value,
			      struct error *error)
{
	int level = find_word(value, level_names);
	if (level < 0)
		return error_set(error, PT_ERR_INVALID, "\"%s\" is not debug, info, warn or error",
				 value);
	*(enum log_level *)field = (enum log_level)level;
	return PT_OK;
}

/* An empty list is refused, since it would trust every host. */
static pt_err parse_trusted(void *field, const char *key UNUSED, const char *value,
			    struct error *error)
{
	static const char gaps[] = ", \t";
	struct server_config *server = field;
	value += strspn(value, gaps);
	do {
		char item[64];
		size_t len = strcspn(value, gaps);
		if (server->trusted_count == SERVER_MAX_TRUSTED)
			return error_set(error, PT_ERR_INVALID,
					 "there may be at most %d; join some into networks",
					 SERVER_MAX_TRUSTED);
		if (!text_format(item, sizeof(item), "%.*s", (int)len, value) ||
		    !network_parse(item, &server->trusted[server->trusted_count++]))
			return error_set(error, PT_ERR_INVALID,
					 "\"%s\" is not an address such as 10.0.0.1, or a network "
					 "such as 10.0.0.0/28",
					 item);
		value += len + strspn(value + len, gaps);
	} while (*value);
	return PT_OK;
}

static const struct config_key keys[] = {
	{ "listen", CONFIG_ADDRESS, CONFIG_FIELD(struct ds_settings, server.listen),
	  .required = true },
	{ "data_dir", CONFIG_TEXT, CONFIG_FIELD(struct ds_settings, server.data_dir),
	  .required = true },
	{ "io", CONFIG_CUSTOM, CONFIG_FIELD(struct ds_settings, server.io), .parse = parse_io },
	{ "log_level", CONFIG_CUSTOM, CONFIG_FIELD(struct ds_settings, log_level),
	  .parse = parse_log_level },
	{ "log_format", CONFIG_CUSTOM, CONFIG_FIELD(struct ds_settings, log_format),
	  .parse = log_parse_format },
	{ "allow_drills", CONFIG_BOOL, CONFIG_FIELD(struct ds_settings, server.allow_drills) },
	{ "metadata_servers", CONFIG_CUSTOM, CONFIG_FIELD(struct ds_settings, server),
	  .parse = parse_trusted },
};

pt_err ds_settings_load(const char *path, struct ds_settings *settings, struct error *error)
{
	*settings = (struct ds_settings){ .log_level = LOG_LEVEL_INFO };
	return config_load(path, keys, ARRAY_LEN(keys), settings, error);
}

void ds_settings_print(const struct ds_settings *settings, FILE *out)
{
	const struct server_config *server = &settings->server;
	(void)fprintf(out,
		      "listen = %s\ndata_dir = %s\nio = %s\nlog_level = %s\nallow_drills = %s\n",
		      address_format(&server->listen).text, server->data_dir, io_names[server->io],
		      level_names[settings->log_level], server->allow_drills ? "true" : "false");
	for (size_t i = 0; i < server->trusted_count; i++)
		(void)fprintf(out, "metadata_servers = %s\n",
			      network_format(&server->trusted[i]).text);
	if (server->trusted_count == 0)
		(void)fputs("# metadata_servers is not set, so any host may act as root.\n", out);
	(void)fprintf(out, "log_format = %s\n", log_format_name(settings->log_format));
}
