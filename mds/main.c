/* main.c: pontoon-mds, a metadata server. */
#include <getopt.h>
#include <unistd.h>

#include "common/env_uv.h"
#include "mds/control/http_courier.h"
#include "mds/daemon.h"
#include "mds/recover.h"
#include "mds/renewal.h"
#include "mds/revival.h"

#define DEFAULT_CONFIG "/etc/pontoon/mds.conf"

enum { EXIT_USAGE = 2, EXIT_SHUT_OUT = 3 };

static const char usage[] =
	"Usage: pontoon-mds [--config FILE] [--check]\n"
	"       pontoon-mds recover [--config FILE] [--force-new-cluster] [--yes]\n"
	"       pontoon-mds restore FILE [--config FILE] --read-only|--take-over [--yes]\n\n"
	"Runs one metadata server of a Pontoon cluster, until SIGTERM. A leader\n"
	"hands over to another member before it stops. Exit status 3 means that the\n"
	"cluster has shut this node out, so starting it again is of no use.\n\n"
	"  --config FILE  its settings (default: " DEFAULT_CONFIG ")\n"
	"  --check        check the file, print the settings in force, and exit\n"
	"  --version      show the version\n\n"
	"recover is for a cluster that has lost its majority for good. It says what may be\n"
	"lost; with --force-new-cluster it then makes this stopped node the only member.\n"
	"On a terminal it asks first, unless --yes is given.\n\n"
	"restore fills this node's empty data directory from a file of `pontoon backup\n"
	"create`, and makes it the only member. The file holds no file data.\n\n"
	"  --read-only    for a rehearsal: the node will change nothing on any data server\n"
	"  --take-over    in place of the old cluster, which must be stopped\n\n"
	"Example:\n  pontoon-mds --config " DEFAULT_CONFIG " --check\n";

struct arguments {
	const char *path;
	const char *backup; /* To restore, or NULL. */
	bool only_check, recover, force, yes, read_only, take_over;
	bool lacked_force; /* The recovery got as far as needing it. */
};

static bool ask(void *arg)
{
	const struct arguments *arguments = arg;
	char answer[16];
	if (arguments->yes || !isatty(STDIN_FILENO))
		return true;
	printf("Go ahead? [y/N] ");
	(void)fflush(stdout);
	return fgets(answer, sizeof(answer), stdin) && (answer[0] == 'y' || answer[0] == 'Y');
}

static bool confirm_recovery(void *arg)
{
	struct arguments *arguments = arg;
	arguments->lacked_force = !arguments->force;
	return arguments->force && ask(arguments);
}

static pt_err act(struct env *env, struct arguments *arguments, struct mds_config *config,
		  struct error *error)
{
	if (!arguments->backup)
		TRY(restore_adopt(env, &config->node, error));
	if (arguments->backup || arguments->recover) {
		struct directory_owner owner = directory_owner_of(config->data_dir);
		pt_err err = arguments->recover
				     ? recover_run(env, config, confirm_recovery, arguments, error)
				     : restore_run(env, config, arguments->backup,
						   arguments->read_only, ask, arguments, error);
		directory_hand_back(config->data_dir, owner);
		return err;
	}
	if (config->node.read_only) /* It is the live cluster's. */
		config->floating_address = (struct network){ 0 };
	struct courier *courier = http_courier_new(env);
	config->node.courier = courier;
	pt_err err = daemon_run(env, config, error);
	http_courier_free(courier);
	return err;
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
	bool serves = !arguments->recover && !arguments->backup;
	log_set_level(serves ? config.log_level : LOG_LEVEL_WARN);
	if (serves)
		log_set_format(config.log_format, config.node.self.name);
	struct env *env = env_uv_new();
	struct renewal renewal;
	pt_err err = renewal_open(&renewal, env, &config, error);
	if (err == PT_OK)
		err = act(env, arguments, &config, error);
	env_uv_free(env);
	renewal_close(&renewal);
	return err;
}

static int misuse(const char *cause, const char *word)
{
	(void)fprintf(stderr, "pontoon-mds: %s '%s'; see `pontoon-mds --help`\n", cause, word);
	return EXIT_USAGE;
}

/* `words` are what follows the options, and end with NULL. */
static int read_command(struct arguments *arguments, char **words)
{
	bool restore = *words && strcmp(*words, "restore") == 0;
	arguments->recover = *words && strcmp(*words, "recover") == 0;
	words += restore || arguments->recover;
	if (restore && !*words)
		return misuse("the backup's file must follow", "restore");
	if (restore)
		arguments->backup = *words++;
	if (restore && arguments->read_only == arguments->take_over)
		return misuse("give one of --read-only and --take-over to", "restore");
	if (!restore && (arguments->read_only || arguments->take_over))
		return misuse("only restore takes",
			      arguments->read_only ? "--read-only" : "--take-over");
	if (restore && arguments->only_check)
		return misuse("`pontoon backup verify` checks a backup; restore does not take",
			      "--check");
	if (!arguments->recover && arguments->force)
		return misuse("only recover takes", "--force-new-cluster");
	if (!arguments->recover && !restore && arguments->yes)
		return misuse("only recover and restore take", "--yes");
	return *words ? misuse("unexpected argument", *words) : EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
	static const struct option options[] = {
		{ "config", required_argument, NULL, 'c' },
		{ "check", no_argument, NULL, 'k' },
		{ "force-new-cluster", no_argument, NULL, 'f' },
		{ "read-only", no_argument, NULL, 'r' },
		{ "take-over", no_argument, NULL, 't' },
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
		case 'r':
			arguments.read_only = true;
			break;
		case 't':
			arguments.take_over = true;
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
	int status = read_command(&arguments, argv + optind);
	if (status != EXIT_SUCCESS)
		return status;

	struct error error;
	if (run(&arguments, &error) == PT_OK)
		return EXIT_SUCCESS;
	(void)fflush(stdout);
	log_failure("pontoon-mds", error.message);
	if (arguments.lacked_force)
		return EXIT_USAGE;
	return error.code == NODE_SHUT_OUT && !arguments.recover ? EXIT_SHUT_OUT : EXIT_FAILURE;
}
