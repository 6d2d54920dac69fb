/* duty.h: what giving up a data server would cost. */
#pragma once

#include "cli/names.h"

/* Prints, and gives as an array, the files with data that no other server that is up has. Gives
 * NULL if this one is up. */
pt_err list_files_at_stake(struct cli *cli, const struct url *server, json_t **files,
			   struct error *error);
