/* io.h: file data through the metadata server, and changes of size. Each call may return PT_WAIT,
 * and is then made again with the same arguments. PT_ERR_UNREACHABLE: try again after a pause. */
#pragma once

#include "mds/core/jobs.h"
#include "mds/fs/access.h"
#include "mds/ops/grant.h"

#define IO_MAX_BYTES ENGINE_MAX_IO_BYTES

struct read_result {
	struct slice data; /* Valid until request_end_operation. */
	size_t zeros;	   /* That follow it. */
	bool at_end;
};

/* Both stop at the end of a segment. A write is durable on every current copy when it returns. */
pt_err file_read(struct request *request, struct inode *inode, uint64_t offset, size_t length,
		 struct read_result *result);
pt_err file_write(struct request *request, const struct rpc_cred *cred, struct inode *inode,
		  uint64_t offset, struct slice data, size_t *written);

/* Likewise, for a client that has us as a mirror: see crossing.h. */
pt_err file_relay_write(struct request *request, const struct relay_pass *pass, struct inode *inode,
			uint64_t offset, struct slice data, size_t *written);

/* Checks and applies the change, the size too, and stores `inode`. Whether the caller may write
 * the file is for the caller to check. */
pt_err file_set_attributes(struct request *request, const struct rpc_cred *cred,
			   struct inode *inode, const struct attribute_change *change);

/* Call in the step that ends an operation, after any undo. */
void request_end_operation(struct request *request);

/* Its context is the mds. */
extern const struct job_class end_own_layout_job;
