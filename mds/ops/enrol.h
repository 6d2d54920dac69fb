/* enrol.h: what makes a directory somewhere a data server of this cluster, and what ends that.
 * These are steps of a request, as in admin.h. While one returns PT_WAIT, the step must return
 * that, and make the same call when it runs again. */
#pragma once

#include "mds/core/jobs.h"
#include "mds/ops/mds.h"

struct enrol_options {
	const char *cluster_name;
	bool take_over;			    /* Even if it bears another cluster's marker. */
	const struct engine_access *access; /* Needed to add an object store, and for that alone. */
};

pt_err admin_server_find(struct task *task, const char *name, struct server *server,
			 struct error *error);
/* That its name and its URL are free, and that there is room for it. */
pt_err admin_server_check_new(struct task *task, const struct server *server, struct error *error);
/* Takes the name, URL, labels and advertised addresses from `server`, tries the server, marks it
 * as ours, and fills in the rest. */
pt_err admin_server_add(struct request *request, struct server *server,
			const struct enrol_options *options, struct error *error);
/* Stores a row whose labels, duty, clients or advertised addresses have been changed. It never
 * waits. */
void admin_server_update(struct request *request, struct server *server);
/* Replaces a store's credentials. It never waits. */
void admin_server_authorize(struct request *request, const struct server *server,
			    const struct engine_access *access);
/* Gives a server that has come back empty a new marker and a new pool. A job then writes off the
 * copies that it held. */
pt_err admin_server_accept_empty(struct request *request, const char *name,
				 const struct enrol_options *options, struct error *error);
/* Writes off the copies of a server that is down, and never calls it again. It is removed once no
 * blob names it: data that was nowhere else keeps it listed until those files are deleted. */
pt_err admin_server_give_up(struct request *request, const char *name, struct error *error);
/* admin_server_find, but it refuses one that has been given up. */
pt_err admin_server_find_in_use(struct task *task, const char *name, struct server *server,
				struct error *error);
/* Deletes the rows of a server that holds no copy, and keeps the step's writes. */
void server_forget(struct mds *mds, struct task *task, const struct server *server);
extern const struct job_class write_off_job, forget_server_job;

/* Call it before the server's pool is deleted. */
void server_plan_sweep(struct request *request, const struct server *server);
/* Then takes the pool's files and the marker away, as far as the server lets it. */
pt_err admin_server_sweep(struct request *request, bool *swept);
