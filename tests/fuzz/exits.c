/* exits.c: `fatal` and the simulator's checks end with _exit, which libFuzzer would not notice. */
#include "common/base.h"

_Noreturn void __wrap__exit(int status);

void __wrap__exit(int status UNUSED)
{
	abort();
}
