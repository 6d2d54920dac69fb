/* replication_roles.h: how a volume becomes a source, a replica or neither, under the rules of
 * admin.h. Each fills in `side`. */
#pragma once

#include "mds/ops/errand.h"
#include "mds/ops/replication_pair.h"

pt_err admin_replication_find(struct task *task, const char *name, struct side *side,
			      struct error *error);

/* What an administrator asks for, and how far that has come. It lasts from step to step. */
struct pairing {
	bool has_peer;
	struct peer peer;
	uint64_t every_ms, keep; /* 0 to leave as they are. */
	bool discards;		 /* What the other site has changed. */

	struct errand *errand;	       /* The caller frees it. */
	uint64_t volume, turn, common; /* As it found them. */
	bool has_claimed;
};

/* These three first get the other site's consent, and change nothing here without it. */

/* Makes the volume a source, or gives a source another address, token or period. */
pt_err admin_replication_add(struct request *request, const char *name, struct pairing *pairing,
			     struct side *side, struct error *error);
/* Makes a promoted volume the source, and its former source the replica. */
pt_err admin_replication_reverse(struct request *request, const char *name, struct pairing *pairing,
				 struct side *side, struct error *error);
/* Ends a pause. With `discards`, it first makes a promoted replica a replica again. */
pt_err admin_replication_resume(struct request *request, const char *name, struct pairing *pairing,
				struct side *side, struct error *error);

pt_err admin_replication_pause(struct request *request, const char *name, struct side *side,
			       struct error *error);
/* Has a round start as soon as it can. */
pt_err admin_replication_hurry(struct request *request, const char *name, struct side *side,
			       struct error *error);
/* Makes a replica writable, as the snapshot that it shows. */
pt_err admin_replication_promote(struct request *request, const char *name, struct side *side,
				 struct error *error);
/* Its snapshots stay, and the other site is not told. */
pt_err admin_replication_remove(struct request *request, const char *name, struct side *side,
				struct error *error);

pt_err replication_check_room(struct task *task, struct error *error);
/* Makes a source or a promoted volume the replica of whoever sent the claim. */
pt_err side_demote(struct request *request, struct side *side, const struct stream_message *claim,
		   struct error *error);
/* Call before any volume is retired. */
void replication_end_with_volume(struct task *task, struct volume *volume);
