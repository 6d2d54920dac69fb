/* main.c: pontoon-mds, a metadata server. */
#include <getopt.h>
#include <unistd.h>

#include "common/env_uv.h"
#include "mds/daemon.h"
#include "mds/recover.h"

#define DEFAULT_CONFIG "/etc/pontoon/mds.conf"

enum { EXIT_USAGE = 2, EXIT_SHUT_OUT = 3 };

static const char usage[] =
	"Usage: pontoon-mds [--config FILE] [--check]\n"
	"       pontoon-mds recover [--config FILE] [--force-new-cluster] [--yes]\n\n"
	"Runs one metadata server of a Pontoon cluster, until SIGTERM. A leader\n"
	"hands over to another member before it stops. Exit status 3 means that the\n"
	"cluster has shut this node out, so starting it again is of no use.\n\n"
	"  --config FILE  its settings (default: " DEFAULT_CONFIG ")\n"
	"  --check        check the file, print the settings in force, and exit\n"
	"  --version      show the version\n\n"
	"recover is for a cluster that has lost its majority for good. It says what may be\n"
	"lost; with --force-new-cluster it then makes this stopped node the only member.\n"
	"On a terminal it asks first, unless --yes is given.\n\n"
	"Example:\n  pontoon-mds --config " DEFAULT_CONFIG " --check\n";

struct arguments {
	const char *path;
	bool only_check, recover, force, yes;
	bool lacked_force; /* The recovery got as far as needing it. */
};

static bool confirm_recovery(void *arg)
{
	struct arguments *arguments = arg;
	char answer[16];
	arguments->lacked_force = !arguments->force;
	if (!arguments->force || arguments->yes || !isatty(STDIN_FILENO))
		return arguments->force;
	printf("Go ahead? [y/N] ");
	(void)fflush(stdout);
	return fgets(answer, sizeof(answer), stdin) && (answer[0] == 'y' || answer[0] == 'Y');
}

static pt_err run(struct arguments *arguments, struct error *error)
{
	const char *path = arguments->path;
	struct mds_config config;
	TRY(mds_config_load(path, &config, error));
	pt_err secrets = mds_config_check_secrets(&config, error);
	if (arguments->only_check) {
		if (secrets != PT_OK)
			printf("# It will not start yet: %s\n", error->message);
		printf("# The file is valid. These settings are in force:\n");
		mds_config_print(&config, stdout);
		return PT_OK;
	}
	if (secrets != PT_OK)
		return error_prefix(error, "%s", path);
	log_set_level(arguments->recover ? LOG_LEVEL_WARN : config.log_level);
	if (!arguments->recover)
		log_set_format(config.log_format, config.node.self.name);
	struct env *env = env_uv_new();
	pt_err err = arguments->recover
			     ? recover_run(env, &config, confirm_recovery, arguments, error)
			     : daemon_run(env, &config, error);
	env_uv_free(env);
	return err;
}

static int misuse(const char *cause, const char *word)
{
	(void)fprintf(stderr, "pontoon-mds: %s '%s'; see `pontoon-mds --help`\n", cause, word);
	return EXIT_USAGE;
}

int main(int argc, char **argv)
{
	static const struct option options[] = {
		{ "config", required_argument, NULL, 'c' },
		{ "check", no_argument, NULL, 'k' },
		{ "force-new-cluster", no_argument, NULL, 'f' },
		{ "yes", no_argument, NULL, 'y' },
		{ "help", no_argument, NULL, 'h' },
		{ "version", no_argument, NULL, 'v' },
		{ 0 },
	};
	struct arguments arguments = { .path = DEFAULT_CONFIG };
	for (int option; (option = getopt_long(argc, argv, ":c:h", options, NULL)) != -1;) {
		switch (option) {
		case 'c':
			arguments.path = optarg;
			break;
		case 'k':
			arguments.only_check = true;
			break;
		case 'f':
			arguments.force = true;
			break;
		case 'y':
			arguments.yes = true;
			break;
		case 'h':
			printf("%s", usage);
			return EXIT_SUCCESS;
		case 'v':
			printf("pontoon-mds %s\n", PONTOON_VERSION);
			return EXIT_SUCCESS;
		case ':':
			return misuse("a file must follow", argv[optind - 1]);
		default:
			return misuse("there is no option", argv[optind - 1]);
		}
	}
	arguments.recover = optind < argc && strcmp(argv[optind], "recover") == 0;
	optind += arguments.recover;
	if (!arguments.recover && (arguments.force || arguments.yes))
		return misuse("only recover takes",
			      arguments.force ? "--force-new-cluster" : "--yes");
	if (optind < argc)
		return misuse("unexpected argument", argv[optind]);

	struct error error;
	if (run(&arguments, &error) == PT_OK)
		return EXIT_SUCCESS;
	(void)fflush(stdout);
	log_failure("pontoon-mds", error.message);
	if (arguments.lacked_force)
		return EXIT_USAGE;
	return error.code == NODE_SHUT_OUT && !arguments.recover ? EXIT_SHUT_OUT : EXIT_FAILURE;
}
