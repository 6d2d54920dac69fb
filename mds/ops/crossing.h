/* crossing.h: mirrored write layouts that are safe for Linux to cross.
 *
 * Linux (6.1 and 6.12 at least) keeps a queue of pages for each mirror, but one layout for all of
 * them. When a run of writes crosses into the next layout, only the second mirror's queue is sent
 * first. The others go to the next layout's data files, without an error. So:
 *
 * - The ok copy is always the second mirror.
 * - A segment's tail, which is longer than a queue, is a layout of its own. There the second mirror
 *   is the relay: we ourselves, acting as a data server that writes to every copy. Queues that
 *   cross into the tail stay with their files, and those that cross out of it are not needed.
 * - A client's layouts of one file all have as many mirrors, if need be by naming a copy twice.
 *   Where the number changes, Linux drops the queues: a direct write loses them, and writeback
 *   tries the same crossing for ever.
 * - A queue is sent as one WRITE, also to another layout's server. So where servers differ, all
 *   are named by devices with the least of their write sizes.
 * - A direct write that is sent again comes in any order, and so may skip the tail. Where that can
 *   happen, the other mirrors are unverified.
 * - A grant renews the ids of the same data files in the client's fenced layouts. So those are
 *   recalled when another copy becomes the first.
 *
 * A client that cannot use the relay is refused the tail, and goes on through us. */
#pragma once

#include "mds/ops/grant.h"

/* Whether the client's O_DIRECT writes could be lost under a layout with this many mirrors. */
bool direct_writes_are_unsafe(const struct mds *mds, const struct client *client,
			      size_t mirror_count);
/* PT_ERR_UNSUPPORTED if so, and it has the file open for them. */
pt_err crossing_check_direct_writes(struct request *request, const struct client *client,
				    struct file_id file, size_t mirror_count);

/* Call when a layout that could write below `end` is recalled, revoked or reports an error. */
void crossing_note_interruption(struct task *task, const struct state *layout, uint64_t end);

/* Turns `grant`, which names the blob's current copies in order, into one for `offset` that the
 * client can cross. It may store the blob. Errors are those of layout_grant. */
pt_err crossing_shape_grant(struct request *request, const struct client *client, struct blob *blob,
			    uint64_t offset, struct grant *grant);
