/* The server in this process, on a disk whose writes can be held and whose syncs can fail. Its
 * file system has only plain reads and writes to copy with. */
#include <errno.h>
#include <fcntl.h>
#include <semaphore.h>
#include <stdatomic.h>

#include "dataplane/server/server.h"
#include "tests/unit/dataplane/rig.h"

static struct server *server;
static atomic_bool hold_next_write, fail_next_sync, disk_is_full;
static atomic_int syncs;
static atomic_uint write_back_flags;
static sem_t write_released;

/* NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp): the linker's names. */
int __real_fsync(int fd);
int __wrap_fsync(int fd);
ssize_t __real_pwrite(int fd, const void *data, size_t len, off_t offset);
ssize_t __wrap_pwrite(int fd, const void *data, size_t len, off_t offset);
ssize_t __wrap_copy_file_range(void);
int __wrap_fallocate(void);
int __wrap_ioctl(void);
int __wrap_sync_file_range(int fd, off_t offset, off_t len, unsigned flags);

int __wrap_sync_file_range(int fd UNUSED, off_t offset UNUSED, off_t len UNUSED, unsigned flags)
{
	write_back_flags |= flags;
	errno = EIO;
	return -1;
}

ssize_t __wrap_copy_file_range(void)
{
	errno = ENOSYS;
	return -1;
}

int __wrap_fallocate(void)
{
	errno = EOPNOTSUPP;
	return -1;
}

int __wrap_ioctl(void)
{
	errno = ENOTTY;
	return -1;
}

int __wrap_fsync(int fd)
{
	syncs++;
	if (!atomic_exchange(&fail_next_sync, false))
		return __real_fsync(fd);
	errno = EIO;
	return -1;
}

ssize_t __wrap_pwrite(int fd, const void *data, size_t len, off_t offset)
{
	if (atomic_exchange(&hold_next_write, false))
		sem_wait(&write_released);
	if (!disk_is_full)
		return __real_pwrite(fd, data, len, offset);
	errno = ENOSPC;
	return -1;
}
/* NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */

static int setup(void **state)
{
	struct rig *rig = *state = rig_new();
	struct server_config config = { .io = DISK_THREADS };
	text_format(config.data_dir, sizeof(config.data_dir), "%s", rig->dir);
	assert_true(address_parse("127.0.0.1", rig->port, &config.listen));
	assert_int_equal(server_open(rig->env, &config, &server, NULL), PT_OK);
	rig_open(rig, "pontoon://127.0.0.1:%u", rig->port);
	return sem_init(&write_released, 0, 0);
}

static void stopped(void *env)
{
	env_uv_stop(env);
}

static int teardown(void **state)
{
	struct rig *rig = *state;
	server_stop(server, stopped, rig->env);
	env_uv_run(rig->env);
	server_free(server);
	return rig_free(rig);
}

static void start_held_write(struct rig *rig, struct engine_request request, struct outcome *write)
{
	hold_next_write = true;
	rig_submit(rig, request, write);
	while (hold_next_write)
		rig_expect(rig, PT_OK, REQUEST(PROBE));
}

static void fence_waits_for_an_admitted_write(void **state)
{
	struct rig *rig = *state;
	struct engine_locator file = rig_create(rig, "drained");
	static struct outcome early, fence, late, cut;
	start_held_write(rig, WRITE_TEXT(file, OWNER, "early"), &early);
	rig_submit(rig, REQUEST(FENCE, .locator = file, .ids = NEXT_OWNER), &fence);
	rig_submit(rig, WRITE_TEXT(file, OWNER, "late", .offset = 100), &late);
	rig_submit(rig, REQUEST(TRUNCATE, .locator = file, .ids = OWNER), &cut);
	rig_expect(rig, PT_OK, REQUEST(FENCE, .locator = rig_create(rig, "other"), .ids = OWNER));
	bool overtook = fence.done;
	sem_post(&write_released);
	rig_wait(&cut);
	rig_wait(&late);
	assert_false(overtook);
	assert_true(early.done && early.result.err == PT_OK);
	assert_int_equal(fence.result.stat.size, 5);
	assert_int_equal(late.result.err, PT_ERR_ACCESS);
	assert_int_equal(cut.result.err, PT_ERR_ACCESS);
}

static void copy_works_with_plain_reads_and_writes(void **state)
{
	check_sparse_copy(*state, "original", "copy");
}

static void copy_to_a_full_disk_finds_no_space(void **state)
{
	struct rig *rig = *state;
	struct engine_locator source = rig_create(rig, "fits"), target = rig_create(rig, "spills");
	rig_expect(rig, PT_OK, WRITE_TEXT(source, OWNER, "text"));
	disk_is_full = true;
	pt_err err = rig_run(rig, COPY_ALL(source, target, 4)).result.err;
	disk_is_full = false;
	assert_int_equal(err, PT_ERR_NO_SPACE);
}

static void fences_wait_for_an_admitted_copy(void **state)
{
	struct rig *rig = *state;
	struct engine_locator source = rig_create(rig, "from"), target = rig_create(rig, "to");
	static struct outcome early, source_fence, target_fence, late;
	rig_expect(rig, PT_OK, WRITE_TEXT(source, OWNER, "text"));
	start_held_write(rig, COPY_ALL(source, target, 4), &early);
	rig_submit(rig, REQUEST(FENCE, .locator = source, .ids = OWNER), &source_fence);
	rig_submit(rig, REQUEST(FENCE, .locator = target, .ids = NEXT_OWNER), &target_fence);
	rig_submit(rig, COPY_ALL(source, target, 4), &late);
	rig_expect(rig, PT_OK, REQUEST(FENCE, .locator = rig_create(rig, "third"), .ids = OWNER));
	bool overtook = source_fence.done || target_fence.done;
	sem_post(&write_released);
	rig_wait(&late);
	assert_false(overtook);
	assert_true(early.done && early.result.err == PT_OK);
	assert_int_equal(target_fence.result.stat.size, 4);
	assert_int_equal(late.result.err, PT_ERR_ACCESS);
}

static void opposite_copies_and_fences_all_end(void **state)
{
	struct rig *rig = *state;
	struct engine_locator left = rig_create(rig, "left"), right = rig_create(rig, "right");
	const struct engine_request round[] = {
		REQUEST(FENCE, .locator = left, .ids = OWNER),
		REQUEST(FENCE, .locator = right, .ids = OWNER),
		COPY_ALL(left, right, 4),
		COPY_ALL(left, right, 4),
		COPY_ALL(left, right, 4),
		COPY_ALL(right, left, 4),
		COPY_ALL(right, left, 4),
		COPY_ALL(right, left, 4),
	};
	static struct outcome outcomes[4 * ARRAY_LEN(round)];
	rig_expect(rig, PT_OK, WRITE_TEXT(left, OWNER, "text"));
	rig_expect(rig, PT_OK, WRITE_TEXT(right, OWNER, "text"));
	for (size_t i = 0; i < ARRAY_LEN(outcomes); i++)
		rig_submit(rig, round[i % ARRAY_LEN(round)], &outcomes[i]);
	for (size_t i = 0; i < ARRAY_LEN(outcomes); i++) {
		rig_wait(&outcomes[i]);
		assert_string_equal(outcomes[i].message, "");
	}
}

static void nothing_succeeds_without_its_sync(void **state)
{
	struct rig *rig = *state;
	struct engine_locator file = rig_create(rig, "synced");
	const struct engine_request requests[] = {
		WRITE_TEXT(file, OWNER, "text", .stable = true),
		REQUEST(COMMIT, .locator = file, .ids = OWNER),
		REQUEST(TRUNCATE, .locator = file, .ids = OWNER),
		REQUEST(FENCE, .locator = file, .ids = NEXT_OWNER),
		REQUEST(CREATE, .name = "unsynced", .ids = OWNER),
		REQUEST(REMOVE, .name = "synced"),
	};
	for (size_t i = 0; i < ARRAY_LEN(requests); i++) {
		fail_next_sync = true;
		rig_expect(rig, PT_ERR_IO, requests[i]);
	}
}

static void failed_sync_reaches_every_writer(void **state)
{
	struct rig *rig = *state;
	struct engine_locator file = rig_create(rig, "lost");
	struct engine_request commit = REQUEST(COMMIT, .locator = file, .ids = OWNER);
	uint64_t verifier = rig_expect(rig, PT_OK, WRITE_TEXT(file, OWNER, "text")).verifier;
	static struct outcome stable;
	start_held_write(rig, WRITE_TEXT(file, OWNER, "more", .stable = true), &stable);
	fail_next_sync = true;
	pt_err err = rig_run(rig, commit).result.err;
	sem_post(&write_released);
	rig_wait(&stable);
	assert_int_equal(err, PT_ERR_IO);
	assert_int_equal(stable.result.err, PT_ERR_IO);
	assert_int_not_equal(rig_expect(rig, PT_OK, commit).verifier, verifier);
}

/* A write-back that waited would take the kernel's one report of a lost write. */
static void early_write_back_leaves_the_verdict_to_the_sync(void **state)
{
	struct rig *rig = *state;
	struct engine_locator file = rig_create(rig, "streamed");
	write_back_flags = 0;
	rig_expect(rig, PT_OK, WRITE_TEXT(file, OWNER, "text"));
	assert_int_equal(write_back_flags, 0);
	rig_expect(rig, PT_OK, WRITE_TEXT(file, OWNER, "text", .offset = 4 * MIB - 4));
	assert_int_equal(write_back_flags, SYNC_FILE_RANGE_WRITE);
	fail_next_sync = true;
	rig_expect(rig, PT_ERR_IO, REQUEST(COMMIT, .locator = file, .ids = OWNER));
}

static void concurrent_removes_share_syncs(void **state)
{
	enum { FILES = 32 };
	struct rig *rig = *state;
	static struct outcome removes[FILES];
	struct engine_request requests[FILES];
	for (int i = 0; i < FILES; i++) {
		requests[i] = REQUEST(REMOVE);
		text_format(requests[i].name, ENGINE_NAME_SIZE, "batch-%d", i);
		rig_create(rig, requests[i].name);
	}
	syncs = 0;
	for (int i = 0; i < FILES; i++)
		rig_submit(rig, requests[i], &removes[i]);
	for (int i = 0; i < FILES; i++) {
		rig_wait(&removes[i]);
		assert_int_equal(removes[i].result.err, PT_OK);
	}
	assert_in_range(syncs, 1, FILES / 4);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(fence_waits_for_an_admitted_write),
		cmocka_unit_test(copy_works_with_plain_reads_and_writes),
		cmocka_unit_test(copy_to_a_full_disk_finds_no_space),
		cmocka_unit_test(fences_wait_for_an_admitted_copy),
		cmocka_unit_test(opposite_copies_and_fences_all_end),
		cmocka_unit_test(nothing_succeeds_without_its_sync),
		cmocka_unit_test(failed_sync_reaches_every_writer),
		cmocka_unit_test(early_write_back_leaves_the_verdict_to_the_sync),
		cmocka_unit_test(concurrent_removes_share_syncs),
	};
	return cmocka_run_group_tests(tests, setup, teardown);
}
