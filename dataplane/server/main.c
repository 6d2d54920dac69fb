/* main.c: pontoon-ds's command line and configuration. */
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <strings.h>

#include "common/config.h"
#include "common/log.h"
#include "dataplane/server/server.h"
#include "dataplane/server/store.h"

#define EXIT_USAGE 2

static const char usage[] =
	"Usage: pontoon-ds --config FILE [--check]\n"
	"\n"
	"Pontoon's data server: serves one directory over NFSv3.\n"
	"\n"
	"  --config FILE  the configuration\n"
	"  --check        check it and the data directory, print the settings, and exit\n"
	"  --help         show this text\n"
	"  --version      show the version\n"
	"\n"
	"FILE holds lines of KEY = VALUE:\n"
	"  listen        address and port, such as 127.0.0.1:20490 (required)\n"
	"  data_dir      where the data is kept; created if missing (required)\n"
	"  io            auto (default), uring or threads\n"
	"  log_level     debug, info (default), warn or error\n"
	"  allow_drills  true lets `pontoon drill data-server` kill it (default: false)\n";

struct settings {
	struct server_config server;
	enum log_level log_level;
};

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

static const struct config_key keys[] = {
	{ "listen", CONFIG_ADDRESS, CONFIG_FIELD(struct settings, server.listen),
	  .required = true },
	{ "data_dir", CONFIG_TEXT, CONFIG_FIELD(struct settings, server.data_dir),
	  .required = true },
	{ "io", CONFIG_CUSTOM, CONFIG_FIELD(struct settings, server.io), .parse = parse_io },
	{ "log_level", CONFIG_CUSTOM, CONFIG_FIELD(struct settings, log_level),
	  .parse = parse_log_level },
	{ "allow_drills", CONFIG_BOOL, CONFIG_FIELD(struct settings, server.allow_drills) },
};

struct process {
	struct env *env;
	struct server *server;
};

static void stopped(void *arg)
{
	struct process *process = arg;
	env_uv_stop(process->env);
}

static void terminate(void *arg)
{
	struct process *process = arg;
	server_stop(process->server, stopped, process);
}

static pt_err serve(const struct server_config *config, struct error *error)
{
	(void)signal(SIGXFSZ, SIG_IGN); /* A write past a size limit gets an error instead. */
	mem_keep_large_blocks();
	struct process process = { .env = env_uv_new() };
	env_uv_on_terminate(process.env, terminate, &process);
	pt_err err = server_open(process.env, config, &process.server, error);
	if (err == PT_OK) {
		env_uv_run(process.env);
		server_free(process.server);
		log_info("stopped");
	}
	env_uv_free(process.env);
	return err;
}

static pt_err run(const char *config_path, bool check_only, struct error *error)
{
	struct settings settings = { .log_level = LOG_LEVEL_INFO };
	TRY(config_load(config_path, keys, ARRAY_LEN(keys), &settings, error));
	log_set_level(settings.log_level);
	if (!check_only)
		return serve(&settings.server, error);
	TRY(store_check(settings.server.data_dir, error));
	printf("# The file is valid. These settings are in force:\n"
	       "listen = %s\ndata_dir = %s\nio = %s\nlog_level = %s\nallow_drills = %s\n",
	       address_format(&settings.server.listen).text, settings.server.data_dir,
	       io_names[settings.server.io], level_names[settings.log_level],
	       settings.server.allow_drills ? "true" : "false");
	return PT_OK;
}

int main(int argc, char **argv)
{
	static const struct option options[] = {
		{ "config", required_argument, NULL, 'c' },
		{ "check", no_argument, NULL, 'k' },
		{ "help", no_argument, NULL, 'h' },
		{ "version", no_argument, NULL, 'v' },
		{ 0 },
	};
	const char *config_path = NULL;
	bool check_only = false;
	int option;
	while ((option = getopt_long(argc, argv, "h", options, NULL)) != -1 && option != '?') {
		if (option == 'h' || option == 'v') {
			(void)fputs(option == 'h' ? usage : "pontoon-ds " PONTOON_VERSION "\n",
				    stdout);
			return EXIT_SUCCESS;
		}
		if (option == 'c')
			config_path = optarg;
		else
			check_only = true;
	}
	if (option == '?' || !config_path || optind < argc) {
		(void)fputs("Usage: pontoon-ds --config FILE [--check]; --help says more\n",
			    stderr);
		return EXIT_USAGE;
	}
	struct error error;
	if (run(config_path, check_only, &error) == PT_OK)
		return EXIT_SUCCESS;
	(void)fprintf(stderr, "pontoon-ds: %s\n", error.message);
	return EXIT_FAILURE;
}
