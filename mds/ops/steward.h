/* steward.h: watches the data servers, and starts the surveys that their state calls for. What it
 * remembers only saves work, so a new leader starts afresh. */
#pragma once

#include "mds/fs/objective.h"
#include "mds/ops/mds.h"

void steward_start(struct mds *mds);
/* Has it look at once, after a change of a server's duty or of a setting. */
void steward_wake(struct mds *mds);
/* Some data has this objective. If time moves it, all blobs must be surveyed often enough. */
void steward_note_aging(struct mds *mds, struct task *task, const struct objective *objective);
/* How many bytes the server should give up: of its cached copies, and to emptier servers. */
uint64_t steward_bytes_to_evict(const struct placement_server *server);
uint64_t steward_bytes_to_shed(struct mds *mds, struct task *task,
			       const struct placement_server *server);
