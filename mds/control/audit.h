/* audit.h: who changed what, and when. Private to the control API. */
#pragma once

#include "mds/control/call.h"

/* For admins, and as many again for operators, whose jobs thus cannot push the admins' out. */
#define AUDIT_ENTRIES_KEPT 50000

/* Stored. */
enum audit_outcome {
	AUDIT_BEGUN = 1, /* It has taken effect in part, or outside the store. */
	AUDIT_DONE,
	AUDIT_FAILED, /* After it had begun. */
};

/* Says in `call->audit.text` what is asked, with no secret in it. Needs the query and the body. */
void audit_describe(struct control_call *call, const char *method, const char *target);
/* Makes the call's entry in the step's transaction, or changes its outcome. */
void audit_note(struct control_call *call, enum audit_outcome outcome);
/* For a change that is made outside any task: commits AUDIT_BEGUN, then calls `then`, perhaps
 * after leadership has ended. It waits only a second, since the change may be the cure for a
 * leader that cannot commit. */
void audit_announce(struct control_call *call, void (*then)(struct control_call *call));
