/* bench_meta.h: `pontoon bench meta`. bench_work.c has the workloads, bench_run.c drives one,
 * bench_meta.c runs them in turn, and bench_report.c says what came of it. */
#pragma once

#include "cli/fs_session.h"

#define BENCH_MAX_SERIAL_OPERATIONS 5000

struct bench_client {
	struct client *client;
	uint64_t next; /* Client c of C works on files c, c + C, and so on. */
};

struct bench {
	struct fs fs;
	uint64_t client_count, slots, files;
	uint64_t dir_files, rate; /* 0 for no bound. */
	uint64_t kept_files;	  /* Of the earlier run whose tree we work in; or 0. */
	bool shared_dir, keep;
	uint32_t measured, needed; /* Sets of phases, by their place in bench_phases. */

	struct bench_client *clients;
	struct client_handle *dirs;
	uint64_t dir_count;
	uint64_t seed;
	char suffix[16]; /* Sets the names of our files apart from those of a kept tree. */
	bool renamed;
	struct client_handle *serial_handles; /* Of the first client's first files. */
	/* By file number. */
	uint32_t *handle_hashes;
	bool *listed;
	struct client_file **open_files;
};

/* Keeps one operation in flight. */
struct bench_worker {
	struct bench *bench;
	struct bench_run *run;
	struct bench_client *owner;
	uint64_t file, started_us;
	char name[48];
	struct client_file *open_file;
};

enum bench_pace { BENCH_ALL_SLOTS, BENCH_ONE_AT_A_TIME, BENCH_EACH_DIRECTORY, BENCH_SAMPLE };

enum bench_traits {
	BENCH_USUAL = 1,	/* It is measured if no work is named. */
	BENCH_WHEN_KEEPING = 2, /* Likewise, with --keep. */
	BENCH_CHANGES = 4,
	BENCH_NEEDS_LAYOUTS = 8,
	BENCH_ON_KEPT_FILES = 16, /* In a kept tree it needs no other phase. */
	BENCH_CLEANS = 32,	  /* It follows what it needs, unless the files are to stay. */
	BENCH_HELPS = 64,	  /* It follows what it needs, and is never measured. */
	BENCH_PREPARES = 128,	  /* It is never measured. */
};

struct bench_phase {
	const char *name;
	void (*start)(struct bench_worker *worker);
	const char *needs; /* An earlier phase, or NULL. */
	enum bench_pace pace;
	unsigned traits;
};

struct bench_outcome {
	uint64_t operations, elapsed_us;
	uint64_t p50_us, p99_us, max_us;
};

/* bench_work.c. In the order in which they must run. */
extern const struct bench_phase bench_phases[];

/* bench_run.c. `rate` is 0 to go as fast as the server answers. */
pt_err bench_run(struct bench *bench, const struct bench_phase *phase, uint64_t rate,
		 struct bench_outcome *outcome, struct error *error);
/* Records the time since the worker started, or last noted. */
void bench_note(struct bench_worker *worker, const struct client_result *result, bool correct,
		uint64_t operations);
void bench_go_on(struct bench_worker *worker);

/* bench_meta.c */
pt_err bench_choose_work(struct bench *bench, struct cli *cli, struct error *error);
pt_err bench_meta_in_dir(struct bench *bench, const struct client_handle *top, const char *path,
			 json_t *rows, struct error *error);

/* bench_report.c */
/* NULL for a server that is not our cluster. */
json_t *bench_cluster_status(struct cli *cli);
/* `before` is the status at the start of the phase, or NULL. */
json_t *bench_row(struct cli *cli, const char *name, const struct bench_outcome *outcome,
		  uint64_t layouts, const json_t *before);
void bench_print_report(const json_t *report);
