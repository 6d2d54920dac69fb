/* replication_read.h: reads the pieces of a message, several at once, as a client's reads would. */
#pragma once

#include "mds/ops/mds.h"
#include "mds/ops/replication_changes.h"

struct reading;

/* In a step of `owner`, which is woken at the end. */
struct reading *reading_start(struct mds *mds, struct task *owner, uint64_t snapshot,
			      const struct changes *changes);
/* On PT_OK it has appended the pieces' records, and added their data to `*bytes`. An error is about
 * the piece `*failed`, and is PT_ERR_IO if its data may be lost. */
pt_err reading_collect(const struct reading *reading, struct buf *records, uint64_t *bytes,
		       struct piece *failed);
/* At any time. Accepts NULL. */
void reading_end(struct reading *reading);
