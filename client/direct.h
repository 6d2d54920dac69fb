/* direct.h: a file on an NFSv3 server, moved by the code that moves data under layouts, but with
 * no metadata server. It is the yardstick for what layouts cost. */
#pragma once

#include "client/file.h"

struct client_direct_file {
	struct address address;
	uint32_t max_read_bytes, max_write_bytes;
	struct slice handle; /* Of an empty file. */
	uint32_t uid, gid;
};

/* For a client with no `servers`, whose files are all on one server. The file takes client_write,
 * client_sync, and client_read of what was written; client_free ends it. An error of the server's
 * fails the call. */
struct client_file *client_open_direct(struct client *client,
				       const struct client_direct_file *direct);
