/* self_fault.h: faults that a process inflicts on itself, for drills. They need no privilege. */
#pragma once

#include "common/base.h"

/* Ends as kill -9 would end it. */
_Noreturn void self_kill(void);
/* Stops every thread, as SIGSTOP does. The kernel wakes the process, so that takes no other. */
void self_freeze(uint64_t ms);
