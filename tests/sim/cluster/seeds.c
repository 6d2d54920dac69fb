#include "tests/sim/cluster/seeds.h"

#include <inttypes.h>
#include <malloc.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

/* Page faults would take a fifth of the time. So the heap never shrinks, and has huge pages. */
static void prepare_heap(void)
{
	enum { HEAP_BYTES = 30 * MIB };
	mallopt(M_MMAP_THRESHOLD, 32 * MIB);
	mallopt(M_TRIM_THRESHOLD, GIB);
	uint8_t *heap = mem_alloc(HEAP_BYTES);
	size_t skipped = -(uintptr_t)heap % (size_t)getpagesize();
	(void)madvise(heap + skipped, HEAP_BYTES - skipped, MADV_HUGEPAGE);
	free(heap);
}

static bool seed_passes(uint64_t seed, void (*run)(uint64_t seed, void *totals), void *totals)
{
	fflush(NULL);
	pid_t child = fork();
	if (child == 0) {
		for (int number = 1; number < SIGRTMIN; number++)
			signal(number, SIG_DFL); /* Else cmocka would go on in the child. */
		prepare_heap();
		run(seed, totals);
		exit(0);
	}
	int status;
	assert_int_equal(waitpid(child, &status, 0), child);
	if (status != 0)
		print_error("To see it: PONTOON_SIM_SEED=%" PRIu64
			    " PONTOON_SIM_SEEDS=1 PONTOON_SIM_LOG=1\n",
			    seed);
	return status == 0;
}

uint64_t seeds_setting(const char *variable, uint64_t otherwise)
{
	const char *text = getenv(variable);
	return text ? strtoull(text, NULL, 10) : otherwise;
}

struct seeds_outcome seeds_run(const struct seeds *seeds, void *totals)
{
	uint64_t first = seeds_setting("PONTOON_SIM_SEED", 1);
	bool is_quick = seeds_setting("PONTOON_QUICK", 0);
	uint64_t end = first + seeds_setting("PONTOON_SIM_SEEDS",
					     howmany(seeds->default_count, is_quick ? 10 : 1));
	struct seeds_outcome outcome = {
		.count = end - first,
		.is_default = !getenv("PONTOON_SIM_SEED") && end - first >= seeds->default_count,
	};
	void *shared = mmap(NULL, seeds->totals_size, PROT_READ | PROT_WRITE,
			    MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	assert_ptr_not_equal(shared, MAP_FAILED);
	for (uint64_t seed = first; seed < end; seed++)
		outcome.failures += !seed_passes(seed, seeds->run, shared);
	for (; outcome.is_default && outcome.count < 4 * seeds->default_count &&
	       seeds->wants_more && seeds->wants_more(shared);
	     outcome.count++)
		outcome.failures += !seed_passes(end++, seeds->run, shared);
	for (const uint64_t *seed = seeds->once_failed; outcome.is_default && *seed; seed++)
		if (*seed >= end) {
			outcome.failures += !seed_passes(*seed, seeds->run, shared);
			outcome.count++;
		}
	memcpy(totals, shared, seeds->totals_size);
	munmap(shared, seeds->totals_size);
	return outcome;
}
