/* freeze.h: brings a volume to rest, for a snapshot or a rollback.
 *
 * A freeze keeps new writers waiting, and recalls and fences those that there are. It lives in the
 * leader's memory alone: if the leader dies, nothing has been cut and the writers go on. */
#pragma once

#include "mds/fs/inode.h"
#include "mds/ops/mds.h"

enum freeze_scope {
	FREEZE_WRITERS,	    /* No blob is changing. */
	FREEZE_ALL,	    /* And no layout is out. */
	FREEZE_ALL_IF_IDLE, /* Likewise, but PT_ERR_IN_USE if a file is open for writing. */
};

/* In place of a volume. It also covers those that are made meanwhile. */
#define FREEZE_EVERY_VOLUME (&(const struct volume){ .id = 0 })

/* `*freeze` is NULL at first. On PT_OK the volume is at rest, and stays so until freeze_end. That
 * must follow in any case. */
pt_err freeze_step(struct freeze **freeze, struct mds *mds, struct task *task,
		   const struct volume *volume, enum freeze_scope scope, struct error *error);
void freeze_end(struct freeze **freeze);
bool freeze_has_every_volume(const struct mds *mds);

/* Waits until the file's contents are final, and so can be shared. The caller keeps new writers
 * away, and `*give_up_ms`, which is 0 at first. PT_ERR_IO if its data cannot be fenced in time. */
pt_err file_settle(const struct mds *mds, struct task *task, const struct inode *inode,
		   uint64_t *give_up_ms);
/* The same, and keeps writers away until the request ends. */
pt_err freeze_file(struct request *request, const struct inode *inode);

enum intent {
	INTENT_CHANGE, /* A file's bytes or size. */
	INTENT_HOLD,   /* A read layout, or an open for writing. */
};

/* Waits while a freeze forbids that. Call it in the step that acts. */
pt_err freeze_admit(struct request *request, struct file_id file, enum intent intent);
