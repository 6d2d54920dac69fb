/* protection.h: what administrators ask about one blob's safety, and prefetching. On the leader. */
#pragma once

#include "mds/ops/assess.h"

enum protection {
	PROTECTION_MET, /* Its objective's copies are ok, or all get its writes; one is shared. */
	PROTECTION_COMING,
	PROTECTION_AWAY, /* It would be met, but no shared copy is on a server that is up. */
	PROTECTION_UNMET,
	PROTECTION_ONLY_LOCAL, /* Its objective keeps it on Tier 0. */
	PROTECTION_LOST,
};

enum protection blob_protection(const struct mds *mds, struct task *task, const struct blob *blob,
				struct assessment *assessment);

/* Whether the blob could not be read if these servers stopped. It says so for only one of the
 * servers as `asker`, so that going through each one's blobs counts none twice. */
bool blob_needs_servers(const struct fleet *fleet, const struct blob *blob, uint64_t asker,
			const uint64_t *servers, size_t count);
/* Whether no other server that is up has a current copy. */
bool blob_is_only_on(const struct fleet *fleet, const struct blob *blob, uint64_t server);

enum prefetch { PREFETCH_THERE, PREFETCH_COMING, PREFETCH_BUSY, PREFETCH_NO_ROOM };

/* Sees to a cached copy on a server with the label, unless one of them has a copy. */
enum prefetch blob_prefetch(const struct mds *mds, struct task *task, struct blob *blob,
			    struct placement_label on);
