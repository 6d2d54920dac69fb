/* drill_files.h: a drill's calls on its scratch directory, by our own client or a kernel mount. */
#pragma once

#include "cli/fs_session.h"

struct drill_file {
	struct client_file *open;
	int fd;
};

/* One thread at a time may use it. */
struct drill_files {
	struct cli cli; /* With an API client of its own. */
	struct fs fs;
	struct client_handle dir;
	char kernel_dir[PATH_MAX]; /* Unless empty, the calls below go through the kernel. */
};

/* Connects as a client would: to the addresses in client.conf, if it has any. Call
 * drill_files_end if it succeeds. */
pt_err drill_files_begin(struct drill_files *files, const struct cli *cli, struct error *error);
void drill_files_end(struct drill_files *files);

/* Fails if the name exists. */
pt_err drill_create(struct drill_files *files, const char *name, struct drill_file *file);
pt_err drill_write_and_sync(struct drill_files *files, struct drill_file file, uint64_t offset,
			    struct slice data);
/* The whole file, without waiting. */
pt_err drill_lock(struct drill_files *files, struct drill_file file);
pt_err drill_close(struct drill_files *files, struct drill_file file);
pt_err drill_rename(struct drill_files *files, const char *from, const char *to);

/* Which path in the cluster the directory `dir` shows; empty for the top. */
pt_err drill_locate_mount(const char *dir, char path[PATH_MAX], struct error *error);
