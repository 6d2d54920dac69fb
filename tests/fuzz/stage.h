/* stage.h: a simulated cluster of one node, with something of every kind in it.
 *
 * The volume has "file", which Alice has open and locked, with a layout; "other", which she has
 * open, and which has a kept version; "dir/inner"; the symbolic link "link"; and the snapshot "s".
 */
#pragma once

#include "tests/sim/cluster/scene.h"

struct stage {
	struct open_file file, other;
	struct client_handle dir, link;
};

struct stage stage_open(void);
/* Kills the node and starts it again, so that it loads what it has stored. */
void stage_restart(void);
/* Fails if fsck finds damage. */
void stage_close(void);
