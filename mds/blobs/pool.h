/* pool.h: data files made ahead, so that no request waits for a CREATE, and removed behind.
 * A name is committed before its CREATE, and belongs to a pool, a blob or a job that removes it. */
#pragma once

#include "mds/blobs/blob.h"
#include "mds/blobs/fleet.h"
#include "mds/core/jobs.h"

/* Starts filling a new server's pool. */
void pool_create(struct task *task, uint64_t server);
/* Forgets the pool of a server that is removed. Its empty files stay there. */
void pool_delete(struct task *task, uint64_t server);
/* Gives up the files that are ready, and makes others under new names. */
void pool_renew(struct task *task, uint64_t server);
/* Counts the files that are ready or being made, and gives the numbers of up to `max`. */
size_t pool_list_files(struct task *task, uint64_t server, uint64_t *numbers, size_t max);
uint64_t pool_ready_files(struct task *task, uint64_t server);

#define POOL_NUMBER_BITS 48

/* The numbers that this incarnation has given to a server's files. */
struct pool_numbers {
	uint64_t first;
	uint64_t creating; /* From here on they are still being made. */
	uint64_t end;
};

struct pool_numbers pool_numbers(struct task *task, uint64_t server);

/* Where the blob's copies may go now. */
struct placement pool_placement(const struct fleet *fleet, struct task *task,
				const struct blob *blob);
/* Appends an empty ok copy on a server whose pool is ready, and returns it. A store's pool has only
 * names, so a copy there is stale. */
struct copy *pool_add_copy(struct fleet *fleet, struct task *task, struct blob *blob,
			   uint64_t server);
/* Gives a new blob its first copies: beside those of `source`, which may be NULL, where they suit
 * the goal and have room, and then by placement_fill. With PT_WAIT the task has been set to wake.
 */
pt_err pool_place(struct fleet *fleet, struct task *task, struct blob *blob,
		  const struct placement_goal *goal, const struct blob *source);
/* Gives a new blob one cached copy on a server that is local to the client, if one can take it. */
bool pool_place_locally(struct fleet *fleet, struct task *task, struct blob *blob,
			const struct address *client);

/* Their context is the fleet. */
extern const struct job_class fill_pool_job, discard_files_job, remove_blob_job;

/* The start of a job that calls data servers. */
struct calling_job {
	struct job job;
	struct calls calls;
};

void calling_job_release(struct job *job);
