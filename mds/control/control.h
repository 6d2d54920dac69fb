/* control.h: the control API's routes, apart from any listener, so that tests can call them. */
#pragma once

#include "mds/control/message.h"
#include "mds/fsck/fsck.h"
#include "mds/node.h"

/* What a drill does to the process. */
struct drill_hooks {
	void (*die)(void);
	void (*freeze)(uint64_t ms);
};

/* What it points to must outlive the node. */
struct control {
	struct node *node;
	const struct node_options *options;
	const char *admin_token;
	/* Optional. Appends the mds.conf with which `member` joins this cluster. */
	void (*describe_member)(const void *arg, const struct member *member, const char *data_dir,
				bool with_secrets, struct buf *out);
	const void *arg;
	const struct drill_hooks *drill_hooks; /* NULL unless this node allows drills. */
	const struct census *census;	       /* Without one, metrics lack what it gathers. */
	uint64_t audit_entries_kept;	       /* 0 but in tests. */

	struct control_call *handing_over; /* Private, as is the rest. */
	struct ongoing *ongoing;
	struct download *downloads;
	struct fsck *fsck;
	uint64_t fsck_id;
	struct drill_watch *drill_watch;
};

/* A control_handler, whose first argument is a struct control. A request that is still waiting
 * gets its response, 503, when the node stops leading or is closed. */
void control_handle(void *control, const struct control_request *request, control_respond *respond,
		    void *arg);
/* A control_limiter, likewise. Only another site's messages may be large. */
uint64_t control_body_limit(void *control, const struct control_request *request);
/* Call it after node_close. It answers a request for a hand-over, which outlives leadership. */
void control_close(struct control *control);
