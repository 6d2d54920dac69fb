/* recall.h: how layouts end. A recall is a courtesy with a short deadline; the fence that follows
 * is what takes a layout away. */
#pragma once

#include "mds/ops/mds.h"
#include "mds/ops/upkeep.h"
#include "mds/state/state.h"

void layout_end(struct task *task, const struct state *layout, enum layout_end end);
/* The holder gives back a range for reading, for writing, or both. Returns whether it still holds
 * something; `layout` has then been stored with its next sequence number. */
bool layout_return(struct task *task, struct state *layout, struct range range, bool read,
		   bool write, bool had_errors);

/* Stores `layout`. */
void layout_recall(struct task *task, struct state *layout);
/* Recalls the clients' layouts that touch the range, up to a bound. Returns whether any is out.
 * With `unfenceable`, a client that does not return its layout is told at its next SEQUENCE. */
bool layouts_recall(struct task *task, struct file_id file, struct range range, bool unfenceable);
/* The same, for the layouts that read the range, and for those that write anywhere. */
bool layouts_recall_readers(struct task *task, struct file_id file, struct range range,
			    bool unfenceable);
bool layouts_recall_writers(struct task *task, struct file_id file);
/* Starts to end every write layout on the file, ours too. */
void writers_stop(const struct mds *mds, struct task *task, struct file_id file);
/* Waits until no layout at or after `offset` is held or still works, and the blobs there have
 * settled. The request holds a claim on that part of the file. */
pt_err layouts_withdraw(struct request *request, const struct inode *inode, uint64_t offset);

/* Ends the layout under which we write, if there is one. If an earlier leader made it, calls may
 * still be on their way under it, so it is revoked whatever `end` says. */
void own_layout_end(struct task *task, struct file_id file, enum layout_end end);
bool layout_is_from_earlier_leader(const struct task *task, const struct state *layout);

/* Its context is the mds. */
extern const struct job_class recall_job;
