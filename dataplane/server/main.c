/* main.c: pontoon-ds's command line. */
#include <getopt.h>
#include <signal.h>
#include <stdio.h>

#include "common/supervisor.h"
#include "dataplane/server/settings.h"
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
	"  metadata_servers\n"
	"                their addresses or networks; other hosts may only use layouts\n"
	"  io            auto (default), uring or threads\n"
	"  log_level     debug, info (default), warn or error\n"
	"  log_format    text (default) or json\n"
	"  allow_drills  true lets `pontoon drill data-server` kill it (default: false)\n";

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
		struct supervisor *supervisor = supervisor_ready(process.env);
		env_uv_run(process.env);
		supervisor_stopping(supervisor);
		server_free(process.server);
		log_info("stopped");
	}
	env_uv_free(process.env);
	return err;
}

static pt_err run(const char *config_path, bool check_only, struct error *error)
{
	struct ds_settings settings;
	TRY(ds_settings_load(config_path, &settings, error));
	log_set_level(settings.log_level);
	if (!check_only) {
		log_set_format(settings.log_format, address_format(&settings.server.listen).text);
		return serve(&settings.server, error);
	}
	TRY(store_check(settings.server.data_dir, error));
	puts("# The file is valid. These settings are in force:");
	ds_settings_print(&settings, stdout);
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
	log_failure("pontoon-ds", error.message);
	return EXIT_FAILURE;
}
