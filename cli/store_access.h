/* store_access.h: --credentials and --ca. Keys come from a file, since anyone can see arguments. */
#pragma once

#include "cli/cli.h"

/* Adds to the request what those flags give. No message quotes the files. */
pt_err add_store_access(struct cli *cli, json_t *body, struct error *error);
