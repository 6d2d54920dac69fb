/* manual.c: writes the man pages and the shell's completion during the build. They come from the
 * table of commands and from the servers' --help, so they cannot differ from the programs. */
#include <ctype.h>
#include <stdio.h>

#include "cli/frame.h"

#define MAX_HELP_BYTES 16384
#define SEE_THE_MANUAL "The manual is in /usr/share/doc/pontoon. Start with README.md.\n"

static void put_escaped(const char *text, size_t len)
{
	for (size_t i = 0; i < len; i++) {
		if (text[i] == '\\')
			printf("\\e");
		else if (text[i] == '-')
			printf("\\-");
		else if (text[i] == '\'')
			printf("\\(aq");
		else if (text[i] == '`')
			printf("\\(ga");
		else
			putchar(text[i]);
	}
}

static void put_text(const char *text)
{
	put_escaped(text, strlen(text));
}

/* Help is wrapped by hand and has columns, so its lines are kept as they are. */
static void put_lines(const char *lines)
{
	printf(".nf\n");
	while (*lines) {
		size_t len = strcspn(lines, "\n");
		printf("\\&");
		put_escaped(lines, len);
		putchar('\n');
		lines += len + (lines[len] == '\n');
	}
	printf(".fi\n");
}

static void put_heading(const char *program, int section, const char *summary)
{
	printf(".TH ");
	for (const char *at = program; *at; at++)
		putchar(toupper((unsigned char)*at));
	printf(" %d \"\" \"Pontoon " PONTOON_VERSION "\"\n.nh\n.ad l\n.SH NAME\n", section);
	printf("%s \\- %s\n", program, summary);
}

static void put_flags(const struct cli_flag *flags)
{
	for (const struct cli_flag *flag = flags; flag && flag->name; flag++) {
		printf(".TP\n\\fB");
		if (flag->letter)
			printf("\\-%c, ", flag->letter);
		printf("\\-\\-");
		put_text(flag->name);
		printf("\\fR \\fI");
		put_text(flag->value ? flag->value : "");
		printf("\\fR\n\\&");
		put_text(flag->help);
		putchar('\n');
	}
}

static void put_command(const struct cli_command *command)
{
	printf(".SS pontoon ");
	put_text(command->name);
	putchar(' ');
	put_text(command->arguments ? command->arguments : "");
	printf("\n\\&");
	put_text(command->summary);
	printf(".\n");
	if (command->details)
		put_lines(command->details);
	put_flags(command->flags);
	printf(".PP\nExample:\n.RS\n");
	put_lines(command->example);
	printf(".RE\n");
}

static void write_cli_page(void)
{
	put_heading("pontoon", 1, "run and inspect a Pontoon cluster, a pNFS file system");
	printf(".SH SYNOPSIS\n\\fBpontoon\\fR \\fICOMMAND\\fR [\\fIOPTION\\fR]...\n"
	       ".SH OPTIONS\nEvery command takes these, anywhere on its line.\n");
	put_flags(cli_global_flags);
	printf(".SH COMMANDS\n");
	for (size_t i = 0; command_at(i); i++)
		put_command(command_at(i));
	printf(".SH EXIT STATUS\n0 is done, 1 failed, 2 wrong usage.\n"
	       ".SH FILES\nThe cluster is the one in the file named by \\-\\-config, else by\n"
	       "PONTOON_CONFIG, else in \\(ti/.config/pontoon/client.conf, else in\n"
	       "/etc/pontoon/client.conf.\n"
	       ".SH SEE ALSO\n.BR pontoon\\-mds (8),\n.BR pontoon\\-ds (8)\n.PP\n" SEE_THE_MANUAL);
}

/* The server's --help comes on standard input. */
static bool write_server_page(const char *program, const char *summary)
{
	static char help[MAX_HELP_BYTES];
	size_t len = fread(help, 1, sizeof(help) - 1, stdin);
	put_heading(program, 8, summary);
	printf(".SH DESCRIPTION\n");
	put_lines(help);
	printf(".SH SERVICE\nsystemd runs it as %s.service, with /etc/pontoon/%s.conf.\n"
	       ".SH SEE ALSO\n.BR pontoon (1)\n.PP\n" SEE_THE_MANUAL,
	       program, strchr(program, '-') + 1);
	return len > 0 && feof(stdin);
}

/* One that takes a value ends in "=". */
static void put_flag_words(const struct cli_flag *flags)
{
	for (const struct cli_flag *flag = flags; flag && flag->name; flag++)
		printf(" --%s%s", flag->name, flag->value ? "=" : "");
}

/* The table that completion.sh walks. */
static void write_completion_table(void)
{
	printf("\n_pontoon_common_flags='");
	put_flag_words(cli_global_flags);
	printf("'\ndeclare -gA _pontoon_commands=(\n");
	for (size_t i = 0; command_at(i); i++) {
		printf("    ['%s']='", command_at(i)->name);
		put_flag_words(command_at(i)->flags);
		printf("'\n");
	}
	printf(")\n");
}

int main(int argc, char **argv)
{
	bool ok = true;
	if (argc == 2 && strcmp(argv[1], "cli") == 0)
		write_cli_page();
	else if (argc == 2 && strcmp(argv[1], "completion") == 0)
		write_completion_table();
	else if (argc == 4 && strcmp(argv[1], "server") == 0 && strchr(argv[2], '-'))
		ok = write_server_page(argv[2], argv[3]);
	else
		fatal("usage: manual cli | completion | server PROGRAM SUMMARY");
	return ok && fflush(stdout) == 0 && !ferror(stdout) ? EXIT_SUCCESS : EXIT_FAILURE;
}
