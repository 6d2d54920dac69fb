/* fs_session.h: the pNFS client for commands, which wait for each step. */
#pragma once

#include "cli/cli.h"
#include "client/file.h"
#include "client/names.h"

struct fs {
	struct cli *cli;
	struct env *env;
	struct client *client;
	struct client_options options;
	struct env_timer *nap_timer;
	uint64_t refreshed_ms;
	bool interrupted;
	/* The outcome of the last call that was waited for. */
	bool answered;
	struct client_result result;
	struct buf data;
};

struct fs_node {
	struct client_handle handle;
	struct client_attrs attrs;
};

struct fs_listing {
	struct client_entry *entries; /* Sorted by name. */
	size_t count;
};

/* Connects to --server, to nothing with --direct, or else to the cluster.
 * Call fs_end if it succeeds. */
pt_err fs_begin(struct fs *fs, struct cli *cli, struct error *error);
void fs_end(struct fs *fs);
void fs_end_client(struct fs *fs, struct client *client);

/* Makes a call of names.h or file.h, less its last two arguments, and waits for `fs->result`. */
#define FS_CALL(fs, function, ...) (function(__VA_ARGS__, fs_note_result, fs), fs_wait(fs))
void fs_note_result(void *fs, const struct client_result *result);
pt_err fs_wait(struct fs *fs);
/* Keeps the session alive until poll says that `fd` is ready for `events`. */
pt_err fs_wait_for_fd(struct fs *fs, int fd, short events);
/* Gives "cannot VERB PATH: cause", or PT_OK if `err` is that. */
pt_err fs_explain(struct error *error, pt_err err, const char *verb, const char *path);

pt_err fs_find(struct fs *fs, const struct client_handle *start, const char *path,
	       struct fs_node *node);
/* Finds the directory that holds `path`. `name` takes NAME_MAX + 1 bytes. */
pt_err fs_find_parent(struct fs *fs, const char *path, struct fs_node *dir, char *name);
/* PT_ERR_NOT_DIR if `path` ends in a slash and names something else. */
pt_err fs_check_slash(struct fs *fs, const char *path);
pt_err fs_list(struct fs *fs, const struct client_handle *dir, struct fs_listing *listing);
void fs_listing_free(struct fs_listing *listing);
pt_err fs_remove_tree(struct fs *fs, const struct client_handle *dir, const char *name,
		      const char *path, struct error *error);

bool path_ends_in_slash(const char *path);
/* Copies the last name of `path`, and returns where it starts. */
pt_err path_last_name(const char *path, char *name, size_t *start);
/* `out` takes PATH_MAX bytes. */
pt_err path_join(char *out, const char *dir, const char *name, struct error *error);

pt_err fs_put(struct fs *fs, struct error *error);
pt_err fs_get(struct fs *fs, struct error *error);
