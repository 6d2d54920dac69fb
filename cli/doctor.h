/* doctor.h: what the files of `pontoon doctor` share. No check waits for more than a few seconds.
 */
#pragma once

#include "cli/cli.h"

enum severity { SEVERITY_OK, SEVERITY_WARNING, SEVERITY_PROBLEM };

struct doctor {
	struct cli *cli;
	uint64_t file_limit_ms; /* For anything that touches a path. */
	json_t *findings;
	json_t *facts;	      /* What was asked and answered, for a bundle. */
	struct api *api;      /* NULL if client.conf could not be read. */
	const json_t *status; /* NULL if no node has answered. */
};

/* `check` names the kind of finding, for scripts. Follow all but SEVERITY_OK with doctor_cure. */
void doctor_find(struct doctor *doctor, enum severity severity, const char *check,
		 const char *subject, const char *format, ...) PRINTF_LIKE(5, 6);
void doctor_cure(struct doctor *doctor, const char *format, ...) PRINTF_LIKE(2, 3);
/* A JSON string of any bytes, which is safe to print. */
json_t *doctor_text(const char *text);

static inline bool field_is_true(const json_t *object, const char *key)
{
	return json_is_true(json_object_get(object, key));
}

/* doctor_cluster.c. It sets `status`. */
void doctor_check_cluster(struct doctor *doctor);
/* doctor_nodes.c */
void doctor_check_nodes(struct doctor *doctor);
/* doctor_network.c */
void doctor_check_network(struct doctor *doctor);
/* doctor_mount.c */
void doctor_check_mount(struct doctor *doctor, const char *dir);
/* doctor_bundle.c */
pt_err doctor_write_bundle(struct doctor *doctor, const char *path, struct error *error);
