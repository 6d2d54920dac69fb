/* object.h: makes an object of a settled blob, and reads it back. */
#pragma once

#include "mds/blobs/transfer.h"

/* All zeros starts one. It holds a part, while the next is read. */
struct upload {
	uint64_t sent_bytes; /* Those before `part`. */
	struct buf part, id, receipts;
	struct engine_locator locator; /* Once it is done. */
};

/* Like transfer_step, for a cold `target` that has a name and nothing else. It uses the transfer's
 * limit, and its note of which side failed. After an error the name is good only for removal. */
pt_err upload_step(struct upload *upload, struct transfer *transfer, struct calls *calls,
		   struct fleet *fleet, struct task *task, const struct blob *blob,
		   const struct copy *source, const struct copy *target);
/* Frees its memory, once the calls are cleared. */
void upload_reset(struct upload *upload);

/* All zeros starts one. */
struct verification {
	uint64_t checked_bytes;
};

/* Reads the whole object from its store. PT_ERR_CORRUPT or PT_ERR_STALE if it is not the blob's
 * bytes. It uses and clears `calls`. `limit` may be NULL. */
pt_err object_verify(struct verification *verification, struct transfer *limit, struct calls *calls,
		     struct fleet *fleet, struct task *task, const struct blob *blob,
		     const struct copy *copy);
