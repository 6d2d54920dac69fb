/* cli.h: what a command of `pontoon` is, and what it may call on.
 * To add a command, define a table of them in its own file and list that in commands.c. */
#pragma once

#include "client/api/api.h"

#define CLI_ANY_COUNT SIZE_MAX
#define CLI_MAX_NFS_ADDRESSES 16

struct cli;

struct cli_flag {
	const char *name;  /* Without the dashes. */
	const char *value; /* What help calls its value, as in "SIZE"; NULL for a switch. */
	const char *help;
	char letter; /* The short form, or 0. */
};

struct cli_command {
	const char *name;      /* One or more words, as in "volume create". */
	const char *arguments; /* For help, as in "FROM TO"; or NULL. */
	size_t min_args, max_args;
	const char *summary;	      /* One short line, with no full stop. */
	const char *details;	      /* More help, wrapped by hand; or NULL. */
	const char *example;	      /* Whole command lines, parted by "\n". */
	const struct cli_flag *flags; /* Ends with { 0 }; or NULL. */
	/* Anything but PT_OK prints the message as one line and exits 1, or 2 after cli_misuse. */
	pt_err (*run)(struct cli *cli, struct error *error);
};

struct cli_given_flag {
	const struct cli_flag *flag;
	const char *value;
};

struct cli {
	const struct cli_command *command;
	const char **args; /* What follows the command's name, without the flags. */
	size_t arg_count;
	bool json, yes;
	uint64_t timeout_ms; /* How long to go on without progress. */

	/* The rest belongs to the frame. */
	struct cli_given_flag *given;
	size_t given_count;
	bool misused;
	struct client_conf *conf;
	struct api *api;
};

/* The command line (args.c). Flags are named without dashes. */

bool cli_has(const struct cli *cli, const char *flag);
/* The last value given, or NULL. */
const char *cli_value(const struct cli *cli, const char *flag);
/* For a flag that repeats: its value number `n`, from 0, or NULL. */
const char *cli_nth_value(const struct cli *cli, const char *flag, size_t n);
/* These leave the result alone if the flag is absent. A bad value is wrong usage. */
pt_err cli_number(struct cli *cli, const char *flag, uint64_t min, uint64_t max, uint64_t *number,
		  struct error *error);
pt_err cli_size(struct cli *cli, const char *flag, uint64_t *bytes, struct error *error);
pt_err cli_duration(struct cli *cli, const char *flag, uint64_t *ms, struct error *error);
/* For a flag whose value starts with a time that is seldom meant in seconds. */
void cli_warn_if_unitless(const struct cli *cli, const char *flag);
/* Like error_set, but makes the exit status 2 and points to the command's help. */
pt_err cli_misuse(struct cli *cli, struct error *error, const char *format, ...) PRINTF_LIKE(3, 4);

/* The cluster (connect.c). client.conf is read on first use. */

/* Uses this file instead of the usual ones. */
pt_err cli_use_config(struct cli *cli, const char *path, struct error *error);
/* Reads another cluster's, and reaches neither. */
pt_err cli_read_config(const char *path, struct api_options *options, struct error *error);
/* The client belongs to `cli`. */
pt_err cli_api(struct cli *cli, struct api **api, struct error *error);
/* After cli_api: reads from the file that `ca` names, and so blocks if a call would. */
void cli_try_authority(const struct cli *cli);
/* api_call, but it releases `body`. */
pt_err cli_call(struct cli *cli, const char *method, const char *path, json_t *body, json_t **reply,
		struct error *error);

struct cli_nfs_addresses {
	size_t count;
	struct address addresses[CLI_MAX_NFS_ADDRESSES];
};

/* Where to try NFS, in turn: the leader's own address, if the API names one now, then those in
 * client.conf. Gives at least one. Blocks for half a second for each frozen node. */
pt_err cli_nfs_addresses(struct cli *cli, struct cli_nfs_addresses *nfs, struct error *error);

/* Only those in client.conf, which is what clients mount. There may be none. */
pt_err cli_service_addresses(struct cli *cli, struct cli_nfs_addresses *nfs, struct error *error);

/* Output (output.c). */

/* Asks the question, unless --yes was given. Without a terminal that is wrong usage. */
pt_err cli_confirm(struct cli *cli, struct error *error, const char *format, ...) PRINTF_LIKE(3, 4);
/* Asks "ACTION, in the cluster NAME?". */
pt_err cli_confirm_in_cluster(struct cli *cli, struct error *error, const char *format, ...)
	PRINTF_LIKE(3, 4);
/* One line on a terminal, which each call replaces. */
void cli_progress(const char *format, ...) PRINTF_LIKE(1, 2);
void cli_progress_end(void);
/* Prints the reply with --json, and otherwise the line. It releases the reply. */
void cli_report(const struct cli *cli, json_t *reply, const char *format, ...) PRINTF_LIKE(3, 4);
void cli_print_json(const json_t *value);
/* A field of an object; "" or 0 if there is none. */
const char *field_text(const json_t *object, const char *key);
uint64_t field_number(const json_t *object, const char *key);

/* Aligned columns, filled cell by cell. */
struct table {
	size_t columns;
	size_t count;
	char **cells;
};

/* `headings` are parted by tabs, as in "NAME\tSIZE". */
struct table table_new(const char *headings);
void table_cell(struct table *table, const char *format, ...) PRINTF_LIKE(2, 3);
/* Also frees the table. */
void table_print(struct table *table);
