#include "tests/sim/cluster/reach.h"

#include <stdio.h>

#include "mds/nfs/operations.h"
#include "mds/ops/io.h"

/* The linker's --wrap gives these names their meaning. */
__typeof__(operation_run) real_operation_run __asm__("__real_operation_run");
__typeof__(operation_run) counted_operation_run __asm__("__wrap_operation_run");
__typeof__(jobs_register) real_jobs_register __asm__("__real_jobs_register");
__typeof__(jobs_register) counted_jobs_register __asm__("__wrap_jobs_register");
__typeof__(file_relay_write) real_relay_write __asm__("__real_file_relay_write");
__typeof__(file_relay_write) counted_relay_write __asm__("__wrap_file_relay_write");

/* What a random run cannot cause, and the test that does. */
static const char *const tested_elsewhere[JOB_KIND_COUNT] = {
	[JOB_STAMP_SERVER] = "tests/system/test_members.py",
	[JOB_SEEK_LOST] = "test_damage.c",
	[JOB_END_HOLD] = "test_backup.c",
	[JOB_FREE_HELD] = "test_backup.c",
	[JOB_COUNT_USAGE] = "test_quota.c",
};

static struct reach *counts;
static const struct job_class *real_classes[JOB_KIND_COUNT];
static struct job_class counted_classes[JOB_KIND_COUNT];

void reach_count_in(struct reach *reach)
{
	counts = reach;
}

nfs_status counted_operation_run(struct compound *c, const struct operation *operation)
{
	nfs_status status = real_operation_run(c, operation);
	bool is_always_refused = operation->number == OP_SET_SSV;
	counts->operations[operation->number] += status.code == NFS4_OK || is_always_refused;
	return status;
}

pt_err counted_relay_write(struct request *request, const struct relay_pass *pass,
			   struct inode *inode, uint64_t offset, struct slice data, size_t *written)
{
	pt_err err = real_relay_write(request, pass, inode, offset, data, written);
	counts->relay_writes += err == PT_OK;
	return err;
}

static pt_err counted_step(struct job *job)
{
	pt_err err = real_classes[job->kind]->step(job);
	counts->jobs[job->kind] += err == PT_OK;
	return err;
}

void counted_jobs_register(struct core *core, enum job_kind kind, const struct job_class *class,
			   void *context)
{
	real_classes[kind] = class;
	counted_classes[kind] = *class;
	counted_classes[kind].step = counted_step;
	real_jobs_register(core, kind, &counted_classes[kind], context);
}

#define NAME_OF(NAME, name, flags) [OP_##NAME] = #NAME,

size_t reach_gaps(const struct reach *reach, bool prints_them)
{
	static const char *const served[ARRAY_LEN(reach->operations)] = { OPERATIONS_WITH_ARGUMENTS(
		NAME_OF) OPERATIONS_WITHOUT_ARGUMENTS(NAME_OF) };
	size_t gaps = 0;
	for (size_t op = 0; op < ARRAY_LEN(served); op++) {
		bool is_gap = served[op] && !reach->operations[op];
		if (is_gap && prints_them)
			printf("no run has a successful %s: add it to a workload\n", served[op]);
		gaps += is_gap;
	}
	for (size_t kind = 0; kind < JOB_KIND_COUNT; kind++) {
		bool is_gap = !reach->jobs[kind] && !tested_elsewhere[kind];
		if (is_gap && prints_them)
			printf("no run finishes a job of kind %zu (mds/core/jobs.h): cause one in "
			       "a workload, or name its test in tests/sim/cluster/reach.c\n",
			       kind);
		gaps += is_gap;
	}
	if (!reach->relay_writes && prints_them)
		printf("no run writes through the relay\n");
	return gaps + !reach->relay_writes;
}
