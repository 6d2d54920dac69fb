/* bench_data.h: the workloads of `pontoon bench data`, and the two ways to its files. */
#pragma once

#include "cli/fs_session.h"

#define BENCH_MAX_STREAMS 64

struct bench_data {
	struct fs fs;
	uint64_t file_bytes, streams;
	struct client_file *files[BENCH_MAX_STREAMS];
	uint64_t seed; /* Of the contents, so that no earlier run's pass the check. */
	json_t *rows;
};

/* Writes and syncs all of `files` side by side, or reads and checks them. Adds a row. */
pt_err bench_data_move(struct bench_data *bench, bool write, struct error *error);

/* These two make the files, write them and read them. */
/* Leaves the files in `dir`, which is called `path`. */
pt_err bench_data_in_dir(struct bench_data *bench, const struct client_handle *dir,
			 const char *path, struct error *error);
/* On the data server at `url`, under names that start with `prefix`. Removes the files. */
pt_err bench_data_direct(struct bench_data *bench, const char *url, const char *prefix,
			 struct error *error);
