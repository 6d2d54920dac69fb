/* rights.h: what each token may ask for. Private to the control API. A request must pass all three
 * checks, each of which gives PT_ERR_PERMISSION. */
#pragma once

#include "mds/control/call.h"

pt_err rights_check_role(const struct control_call *call, call_handler *handle, bool is_change,
			 struct error *error);
/* Needs the query and the body. */
pt_err rights_check_volumes(const struct control_call *call, call_handler *handle,
			    struct error *error);
/* In the step that would act. */
pt_err rights_check_stored(struct control_call *call, call_handler *handle, struct error *error);
