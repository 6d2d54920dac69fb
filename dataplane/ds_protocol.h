/* ds_protocol.h: the RPC program that pontoon-ds serves beside NFSv3, on the same port. */
#pragma once

#include "dataplane/engine.h"

#define DS_PROGRAM 0x20504453 /* In the range that RFC 5531 leaves to users. */
#define DS_VERSION 1

enum ds_procedure {
	DSPROC_NULL,
	/* Does ENGINE_COPY. The caller's credentials are for the target.
	 *
	 * Arguments: nfs_fh3 target; nfs_fh3 source; uid3 source_uid; gid3 source_gid;
	 *            offset3 offset; count3 count, at most ENGINE_MAX_COPY_BYTES.
	 * Results:   nfsstat3 status, and with NFS3_OK a writeverf3. NFS3ERR_TOOSMALL says that the
	 *            source ends before the range does. */
	DSPROC_COPY,
	/* For drills: kills the server, if its configuration allows that and the caller is root.
	 *
	 * Arguments: bool in_earnest. With false it only asks.
	 * Results:   bool allowed. There is no reply from a server that dies. */
	DSPROC_DIE,
};
