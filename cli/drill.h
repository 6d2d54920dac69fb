/* drill.h: one run of `pontoon drill`. */
#pragma once

#include <stdio.h>

#include "cli/drill_reviver.h"
#include "cli/drill_workload.h"

struct drill {
	struct cli *cli;
	const char *kind;
	uint64_t rounds, max_stall_ms;
	uint64_t duration_ms; /* 0 leaves it to the leader. */
	const char *mount;    /* Or NULL. */
	char mounted_path[PATH_MAX];

	json_t *status; /* Of the cluster, at the start. */
	json_t *report;
	FILE *report_file;   /* Or NULL. */
	char route[64];	     /* Of the drill in the API; empty until it has begun. */
	char path[PATH_MAX]; /* Of the scratch directory. */
	bool has_directory;  /* It lies in someone's volume, so we must remove it. */
	uint64_t renewed_ms;
	struct drill_files checker;
	struct workload *workload;
	struct reviver reviver;
};

static inline bool drill_is(const struct drill *drill, const char *kind)
{
	return strcmp(drill->kind, kind) == 0;
}

/* Rounds (drill_round.c). */

/* Fails after a signal. */
pt_err drill_sleep(struct drill *drill, uint64_t ms, struct error *error);
/* A workload_pulse that keeps the drill's lease, and fails after a signal. */
pt_err drill_pulse(void *drill, struct error *error);
/* Returns once both clients have done work that began after now, or one has failed. */
pt_err drill_await_work(struct drill *drill, struct error *error);
/* Adds to the report's "rounds", unless the fault is refused. */
pt_err drill_run_round(struct drill *drill, struct error *error);

/* The report (drill_report.c). */

/* UTC, as in RFC 3339. */
json_t *drill_time_now(void);
void drill_report_begin(struct drill *drill);
/* Takes the round, and prints it unless --json was given. */
void drill_report_round(struct drill *drill, json_t *round);
/* Writes the report over what its file held. */
bool drill_report_save(const struct drill *drill);
/* Saves it as that of a drill that broke off, for the case that this process is killed. */
void drill_report_save_draft(struct drill *drill);
/* Adds the totals and the verdict, which it returns. `cause` is why the drill stopped early. */
pt_err drill_report_judge(struct drill *drill, const struct error *cause, struct error *error);
