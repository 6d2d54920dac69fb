/* damage.h: copies that are not what their blob's row says, and blobs that have no other. */
#pragma once

#include "mds/blobs/pool.h"

#define COPY_IS_MISSHAPEN "missing, or of the wrong length"

/* Sets of copies are bits. Adds to `misshapen` those of a settled blob's `copies` whose data file
 * is gone or has another length. The job's context is the mds; its calls are used and cleared. */
pt_err copies_measure(struct calling_job *job, const struct blob *blob, unsigned copies,
		      unsigned *misshapen);
void copy_report_damage(struct task *task, const struct blob *blob, size_t copy,
			const char *finding);
/* For the first copy that is left when others turn stale. If it is unverified it takes over: the
 * one way in which settled bytes, and so a snapshot's, can change. The caller stores the blob. */
void copy_promote(struct task *task, struct blob *blob, size_t copy);
/* Takes ok copies out of use until they are mended, and stores the blob. */
void copies_distrust(struct task *task, struct blob *blob, unsigned damaged, bool any_misshapen);

/* Ends a JOB_TEND_BLOB that has found its failing blob no better. It runs again after a pause that
 * grows far beyond its own. */
pt_err blob_seek_later(struct job *tend);

extern const struct job_class seek_lost_job;
