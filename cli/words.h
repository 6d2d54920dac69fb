/* words.h: a file of lines that are written as they would be typed to a shell. */
#pragma once

#include "cli/cli.h"

/* Appends {"number", "words"} for each line that has any. It knows quotes, comments and
 * a backslash at a line's end, and expands nothing. "-" is the standard input. */
pt_err words_read(struct cli *cli, const char *path, json_t *lines, struct error *error);
