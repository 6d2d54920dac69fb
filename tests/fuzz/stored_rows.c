/* stored_rows.c: one row of a real metadata server is replaced. The node restarts, and is read by
 * fsck, the API and a client. The part is the row's table, its place there, and its value.
 *
 * A row that does not parse ends the process by design, so each input runs in a child. */
#include <errno.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/xattrs.h"
#include "common/log.h"
#include "kv/entry.h"
#include "tests/fuzz/stage.h"
#include "tests/fuzz/stored.h"

#define STOPPED_WITH_MESSAGE 42
#define STEP_MS 1000
#define LIVE_TABLE 3 /* See docs/store.md. */
#define MAX_CPU_SECONDS 20

static struct stage stage;
static bool in_child;

/* Clang's counters of coverage, which the child hands back. */
extern uint8_t __start___sancov_cntrs[] __attribute__((weak));
extern uint8_t __stop___sancov_cntrs[] __attribute__((weak));
static uint8_t *shared_counters;

__attribute__((no_sanitize("address", "undefined"))) static void copy_counters(bool to_shared)
{
	volatile uint8_t *own = __start___sancov_cntrs, *shared = shared_counters;
	for (; own != __stop___sancov_cntrs; own++, shared++)
		*(to_shared ? shared : own) = *(to_shared ? own : shared);
}

static _Noreturn void leave_child(int status)
{
	copy_counters(true);
	_Exit(status);
}

_Noreturn void __real_fatal(const char *format, ...) PRINTF_LIKE(1, 2);
_Noreturn void __wrap_fatal(const char *format, ...) PRINTF_LIKE(1, 2);

void __wrap_fatal(const char *format, ...)
{
	char message[1024];
	va_list args;
	va_start(args, format);
	(void)vsnprintf(message, sizeof(message), format, args);
	va_end(args);
	log_debug("fatal: %s", message);
	if (in_child && (strstr(message, "is damaged") || strstr(message, "Upgrade this node")))
		leave_child(STOPPED_WITH_MESSAGE);
	__real_fatal("%s", message);
}

_Noreturn void __real_invariant_failed(const char *condition, const char *file, int line);
_Noreturn void __wrap_invariant_failed(const char *condition, const char *file, int line);

/* A row may parse and yet contradict the others, as by naming an inode that is not there. The node
 * takes that for a fault of its own, and stops before it acts on it. */
void __wrap_invariant_failed(const char *condition, const char *file, int line)
{
	if (in_child && !strstr(file, "tests/") && (strstr(file, "mds/") || strstr(file, "kv/")))
		leave_child(STOPPED_WITH_MESSAGE);
	__real_invariant_failed(condition, file, line);
}

struct change {
	struct task task;
	struct slice part;
	bool done;
};

static pt_err replace_row(struct task *task)
{
	struct reader in = reader_of(CONTAINER_OF(task, struct change, task)->part);
	uint8_t table = read_u8(&in), place = read_u8(&in);
	if (table == LOCAL_TABLE)
		return PT_OK;
	struct slice key, value;
	struct cursor *cursor = txn_scan(task->txn, slice_of(&table, 1), slice_of("", 0));
	bool found = cursor_next(cursor, &key, &value);
	for (; found && place > 0; place--)
		found = cursor_next(cursor, &key, &value);
	cursor_close(cursor);
	if (found)
		txn_put(task->txn, key, in.rest);
	return PT_OK;
}

static void replaced(struct task *task, bool confirmed)
{
	CONTAINER_OF(task, struct change, task)->done = confirmed;
}

static bool is_set(void *flag)
{
	return *(bool *)flag;
}

static bool answered;

static void responded(void *arg UNUSED, const struct control_response *response UNUSED)
{
	answered = true;
}

static void client_answered(void *arg UNUSED, const struct client_result *result UNUSED)
{
	answered = true;
}

static void fsck_ended(void *arg UNUSED)
{
	answered = true;
}

/* A changed number may stand for any amount of work. */
static void await_answer(void)
{
	sim_world_run_until(cluster.world, is_set, &answered, STEP_MS);
	answered = false;
}

static void read_everything(void)
{
	static const char *const targets[] = {
		"/v1/status",
		"/metrics",
		"/v1/volumes",
		"/v1/volumes/data/snapshots",
		"/v1/volumes/data/schedules",
		"/v1/volumes/data/diff?old=s",
		"/v1/versions?path=/data/other",
		"/v1/data-servers",
		"/v1/objectives?path=/data/dir",
		"/v1/protection?path=/data",
		"/v1/scrub",
		"/v1/config",
		"/v1/explain?path=/data/file",
		"/v1/clients",
		"/v1/locks",
		"/v1/jobs",
		"/v1/events",
	};
	fsck_start(node_mds(cluster.nodes[0].node), &(struct fsck_options){ .ended = fsck_ended });
	await_answer();
	for (size_t i = 0; i < ARRAY_LEN(targets); i++) {
		control_handle(
			&cluster.nodes[0].control,
			&(struct control_request){ "GET", targets[i], "Bearer " ADMIN_TOKEN },
			responded, NULL);
		await_answer();
	}
	client_readdir(alice->client, &alice->root, 0, 0, client_answered, NULL);
	await_answer();
	client_readlink(alice->client, &stage.link, client_answered, NULL);
	await_answer();
	client_get_xattr(alice->client, &stage.file.handle, "key", client_answered, NULL);
	await_answer();
	client_lookup(alice->client, &alice->root, ".snapshot/s/other", client_answered, NULL);
	await_answer();
}

static _Noreturn void run_child(struct slice part)
{
	static const struct task_ops ops = { replace_row, replaced };
	struct change change = { .part = part };
	in_child = true;
	INVARIANT(setrlimit(RLIMIT_CPU, &(struct rlimit){ MAX_CPU_SECONDS, MAX_CPU_SECONDS }) == 0);
	task_start(node_mds(cluster.nodes[0].node)->core, &change.task, &ops);
	wait_for(&change.done);
	stage_restart();
	read_everything();
	leave_child(EXIT_SUCCESS);
}

bool rows_run(const struct input *input)
{
	int status;
	pid_t child = fork();
	if (child == 0)
		run_child(input->parts[0].body);
	INVARIANT(child > 0 && TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child);
	copy_counters(false);
	if (!WIFEXITED(status) ||
	    (WEXITSTATUS(status) && WEXITSTATUS(status) != STOPPED_WITH_MESSAGE))
		fatal("the node with the replaced row ended with status %#x", status);
	return WEXITSTATUS(status) == EXIT_SUCCESS;
}

/* All rows of the versioned tables, which hold many kinds of record, and two of each other. */
static void seed_rows(struct task *task, void *arg UNUSED)
{
	struct cursor *cursor = txn_scan(task->txn, slice_of("", 0), slice_of("\1", 1));
	uint8_t table = 0, place = 0;
	for (struct slice key, value; cursor_next(cursor, &key, &value);) {
		place = key.data[0] == table ? place + 1 : 0;
		table = key.data[0];
		if (place >= (table == LIVE_TABLE ? UINT8_MAX : 2))
			continue;
		struct buf out = { 0 };
		buf_put(&out, (uint8_t[]){ table, place }, 2);
		buf_put(&out, value.data, value.len);
		seed_take(STORED_ROWS, &out);
		seed_end();
	}
	cursor_close(cursor);
}

void rows_add_seeds(void)
{
	size_t counters = (uintptr_t)__stop___sancov_cntrs - (uintptr_t)__start___sancov_cntrs;
	shared_counters =
		mmap(NULL, counters + 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	INVARIANT(shared_counters != MAP_FAILED);
	stage = stage_open();
	API_MUST(NULL,
		 "POST /v1/volumes/data/schedules {'name':'daily','every_ms':86400000,'keep':2}");
	API_MUST(NULL, "PUT /v1/objectives {'path':'/data/dir','copies':1}");
	API_MUST(NULL, "PATCH /v1/config {'repair_delay':'1h'}");
	API_MUST(NULL, "POST /v1/scrub");
	sleep_ms(100);
	core_peek(node_mds(cluster.nodes[0].node)->core, seed_rows, NULL);
	/* This process never runs the cluster again, so that every child starts from the same. */
	INVARIANT(setitimer(ITIMER_VIRTUAL, &(struct itimerval){ { 0 }, { 0 } }, NULL) == 0);
}
