/* settings.h: ds.conf. */
#pragma once

#include <stdio.h>

#include "common/log.h"
#include "dataplane/server/server.h"

struct ds_settings {
	struct server_config server;
	enum log_level log_level;
	enum log_format log_format;
};

pt_err ds_settings_load(const char *path, struct ds_settings *settings, struct error *error);
void ds_settings_print(const struct ds_settings *settings, FILE *out);
