/* args.c: finds the command and its flags. getopt would not do: which flags take a value is known
 * only once the command is, and flags may come before its name. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "cli/frame.h"
#include "common/config.h"

#define DEFAULT_TIMEOUT_MS 30000
#define MAX_TIMEOUT_MS ((uint64_t)365 * 24 * 3600 * 1000)

const struct cli_flag cli_global_flags[] = {
	{ "config", "FILE", "the cluster's client.conf (default: $PONTOON_CONFIG)", 0 },
	{ "json", NULL, "print JSON, for scripts", 0 },
	{ "timeout", "TIME", "give up after this long without progress (default: 30s)", 0 },
	{ "yes", NULL, "do not ask before destroying anything", 'y' },
	{ "help", NULL, "show help and an example", 'h' },
	{ "version", NULL, "show the version", 0 },
	{ 0 },
};

pt_err cli_misuse(struct cli *cli, struct error *error, const char *format, ...)
{
	char cause[sizeof(error->message)];
	va_list args;
	va_start(args, format);
	(void)vsnprintf(cause, sizeof(cause), format, args);
	va_end(args);
	cli->misused = true;
	return error_set(error, PT_ERR_INVALID, "%.400s; see `pontoon %s%s--help`", cause,
			 cli->command ? cli->command->name : "", cli->command ? " " : "");
}

static bool is_flag(const char *word)
{
	return word[0] == '-' && word[1] != '\0';
}

/* `word` is "--name", "--name=value" or "-x". */
static const struct cli_flag *find_flag(const struct cli_flag *flags, const char *word)
{
	size_t len = strcspn(word + 2, "=");
	for (const struct cli_flag *flag = flags; flag && flag->name; flag++) {
		if (word[1] != '-' && word[1] == flag->letter && word[2] == '\0')
			return flag;
		if (word[1] == '-' && strlen(flag->name) == len &&
		    strncmp(flag->name, word + 2, len) == 0)
			return flag;
	}
	return NULL;
}

/* Before the command is known, a flag may be that of any command under `words`. */
static bool takes_next_word(const char *words, const char *word)
{
	const struct cli_flag *flag = find_flag(cli_global_flags, word);
	for (size_t i = 0; !flag && command_at(i); i++)
		if (command_is_under(command_at(i), words))
			flag = find_flag(command_at(i)->flags, word);
	return flag && flag->value && !strchr(word, '=');
}

static pt_err unknown_command(struct cli *cli, const char *words, const char *word,
			      struct error *error)
{
	const char *space = words[0] ? " " : "";
	cli->misused = true;
	return error_set(error, PT_ERR_INVALID,
			 "there is no command '%s%s%.100s'; see `pontoon %s%s--help`", words, space,
			 word, words, space);
}

/* Sets `*name_words` to the number of words, other than flags, that the name took. */
static pt_err find_command(struct cli *cli, int argc, char **argv, char words[CLI_WORDS_SIZE],
			   size_t *name_words, struct error *error)
{
	for (int i = 1; i < argc && !cli->command; i++) {
		if (is_flag(argv[i])) {
			i += takes_next_word(words, argv[i]);
			continue;
		}
		if (++*name_words == 1 && strcmp(argv[i], "help") == 0) {
			cli->given[cli->given_count++].flag = find_flag(cli_global_flags, "--help");
			continue;
		}
		char longer[CLI_WORDS_SIZE];
		bool known = false;
		text_format(longer, sizeof(longer), "%s%s%s", words, words[0] ? " " : "", argv[i]);
		for (size_t n = 0; longer[0] && command_at(n); n++) {
			known |= command_is_under(command_at(n), longer);
			if (strcmp(command_at(n)->name, longer) == 0)
				cli->command = command_at(n);
		}
		if (!known)
			return unknown_command(cli, words, argv[i], error);
		memcpy(words, longer, sizeof(longer));
	}
	return PT_OK;
}

/* Moves `*at` past the value, if that is a word of its own. */
static pt_err take_flag(struct cli *cli, char **argv, int *at, struct error *error)
{
	const char *word = argv[*at];
	const struct cli_flag *flag = cli->command ? find_flag(cli->command->flags, word) : NULL;
	if (!flag)
		flag = find_flag(cli_global_flags, word);
	if (!flag)
		return cli_misuse(cli, error, "there is no option %s", word);
	const char *value = strchr(word, '=');
	if (value && !flag->value)
		return cli_misuse(cli, error, "--%s takes no value", flag->name);
	if (value)
		value++;
	else if (flag->value && argv[*at + 1])
		value = argv[++*at];
	if (flag->value && (!value || !value[0]))
		return cli_misuse(cli, error, "--%s needs a value: %s", flag->name, flag->value);
	cli->given[cli->given_count++] = (struct cli_given_flag){ flag, value };
	return PT_OK;
}

static pt_err check_arguments(struct cli *cli, struct error *error)
{
	const struct cli_command *command = cli->command;
	if (cli->arg_count < command->min_args)
		return cli_misuse(cli, error, "%s needs %s", command->name, command->arguments);
	if (cli->arg_count > command->max_args)
		return cli_misuse(cli, error, "unexpected argument '%s'",
				  cli->args[command->max_args]);
	cli->json = cli_has(cli, "json");
	cli->yes = cli_has(cli, "yes");
	cli->timeout_ms = DEFAULT_TIMEOUT_MS;
	TRY(cli_duration(cli, "timeout", &cli->timeout_ms, error));
	if (cli->timeout_ms == 0 || cli->timeout_ms > MAX_TIMEOUT_MS)
		return cli_misuse(cli, error, "--timeout must be from 1ms to 365d");
	return PT_OK;
}

pt_err args_parse(struct cli *cli, int argc, char **argv, char words[CLI_WORDS_SIZE],
		  struct error *error)
{
	size_t name_words = 0;
	bool flags_ended = false;
	cli->args = mem_resize(NULL, (size_t)argc + 1, sizeof(*cli->args));
	cli->given = mem_zalloc(((size_t)argc + 1) * sizeof(*cli->given));
	words[0] = '\0';
	TRY(find_command(cli, argc, argv, words, &name_words, error));
	for (int i = 1; i < argc; i++) {
		if (!flags_ended && strcmp(argv[i], "--") == 0)
			flags_ended = true;
		else if (!flags_ended && is_flag(argv[i]))
			TRY(take_flag(cli, argv, &i, error));
		else if (name_words > 0)
			name_words--;
		else
			cli->args[cli->arg_count++] = argv[i];
	}
	if (!cli->command || cli_has(cli, "help") || cli_has(cli, "version"))
		return PT_OK;
	return check_arguments(cli, error);
}

bool cli_has(const struct cli *cli, const char *flag)
{
	for (size_t i = 0; i < cli->given_count; i++)
		if (strcmp(cli->given[i].flag->name, flag) == 0)
			return true;
	return false;
}

const char *cli_nth_value(const struct cli *cli, const char *flag, size_t n)
{
	for (size_t i = 0; i < cli->given_count; i++)
		if (strcmp(cli->given[i].flag->name, flag) == 0 && n-- == 0)
			return cli->given[i].value;
	return NULL;
}

const char *cli_value(const struct cli *cli, const char *flag)
{
	for (size_t i = cli->given_count; i-- > 0;)
		if (strcmp(cli->given[i].flag->name, flag) == 0)
			return cli->given[i].value;
	return NULL;
}

pt_err cli_number(struct cli *cli, const char *flag, uint64_t min, uint64_t max, uint64_t *number,
		  struct error *error)
{
	const char *text = cli_value(cli, flag);
	if (text && (!parse_number(text, number) || *number < min || *number > max))
		return cli_misuse(cli, error,
				  "--%s takes a number from %" PRIu64 " to %" PRIu64 ", not '%s'",
				  flag, min, max, text);
	return PT_OK;
}

pt_err cli_size(struct cli *cli, const char *flag, uint64_t *bytes, struct error *error)
{
	const char *text = cli_value(cli, flag);
	if (text && !parse_size(text, bytes))
		return cli_misuse(cli, error, "--%s takes a size such as 64M or 1G, not '%s'", flag,
				  text);
	return PT_OK;
}

pt_err cli_duration(struct cli *cli, const char *flag, uint64_t *ms, struct error *error)
{
	const char *text = cli_value(cli, flag);
	if (text && !parse_duration(text, ms))
		return cli_misuse(cli, error,
				  "--%s takes a time such as 500ms, 30s or 1h, not '%s'", flag,
				  text);
	return PT_OK;
}

void cli_warn_if_unitless(const struct cli *cli, const char *flag)
{
	const char *text = cli_value(cli, flag);
	int len = text ? (int)strcspn(text, ":") : 0;
	if (len && strspn(text, "0123456789. ") == (size_t)len && strspn(text, "0. ") < (size_t)len)
		(void)fprintf(stderr,
			      "warning: --%s takes %.*s as seconds; give a unit, as in 12h or 7d\n",
			      flag, len, text);
}
