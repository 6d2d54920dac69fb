#include "mds/control/download.h"

#include <inttypes.h>

#include "mds/ops/backup.h"

#define MAX_DOWNLOADS 4
#define PATIENCE_MS 60000
/* In case the reply with the last part is lost. */
#define LINGER_MS 10000

_Static_assert(ARCHIVE_MAX_KEY_BYTES >= KV_MAX_KEY_BYTES, "every key fits");
_Static_assert(ARCHIVE_MAX_VALUE_BYTES >= KV_MAX_TXN_BYTES, "every value fits");

struct download {
	struct task task;
	struct control *control;
	struct download *older;
	char name[ARCHIVE_NAME_SIZE];
	struct env_worker *worker;
	uint64_t number; /* Of the part. */
	uint64_t asked_ms;
	bool is_making, cancelled, served_whole;

	/* The worker's, while it makes a part. */
	struct kv_dump *dump;
	struct archive_writer writer;
	struct buf part;
	bool is_last;
};

static const struct topic part_made_topic = { .kind = TOPIC_DOWNLOAD };

static uint64_t now_ms(const struct download *download)
{
	return env_now_ms(core_env(download->task.core));
}

static bool put_row(void *arg, struct slice key, struct slice value)
{
	struct download *download = arg;
	return archive_put_row(&download->writer, &download->part, key, value);
}

static void make_part(void *arg)
{
	struct download *download = arg;
	download->part.len = 0;
	download->is_last = !kv_dump_read(download->dump, put_row, download);
	if (download->is_last)
		archive_put_end(&download->writer, &download->part);
}

static void part_made(void *arg)
{
	struct download *download = arg;
	download->is_making = false;
	core_notify(download->task.core, part_made_topic);
}

static pt_err await_end(struct task *task)
{
	struct download *download = CONTAINER_OF(task, struct download, task);
	uint64_t end_ms = download->asked_ms + (download->served_whole ? LINGER_MS : PATIENCE_MS);
	if (download->cancelled)
		return PT_OK;
	if (now_ms(download) < end_ms)
		return task_sleep(task, end_ms - now_ms(download));
	download->cancelled = true;
	if (!download->served_whole)
		(void)admin_backup_release(task, download->name, NULL);
	return PT_OK;
}

static void finish(struct task *task, bool confirmed)
{
	struct download *download = CONTAINER_OF(task, struct download, task);
	struct download **link = &download->control->downloads;
	while (*link != download)
		link = &(*link)->older;
	*link = download->older;
	if (confirmed)
		core_notify(task->core, part_made_topic);
	env_worker_free(download->worker);
	kv_dump_end(download->dump);
	buf_free(&download->part);
	free(download);
}

pt_err download_check_room(const struct control *control, struct error *error)
{
	size_t count = 0;
	for (const struct download *each = control->downloads; each; each = each->older)
		count += !each->served_whole && !each->cancelled;
	if (count < MAX_DOWNLOADS)
		return PT_OK;
	return error_set(error, PT_ERR_IN_USE,
			 "%d other backups are being fetched: try again in a minute",
			 MAX_DOWNLOADS);
}

void download_start(struct control *control, const struct archive_head *head, struct kv_dump *dump)
{
	static const struct task_ops ops = { await_end, finish };
	struct core *core = node_mds(control->node)->core;
	struct download *download = mem_alloc(sizeof(*download));
	*download = (struct download){ .control = control,
				       .older = control->downloads,
				       .worker = env_worker_new(core_env(core), "backup"),
				       .asked_ms = env_now_ms(core_env(core)),
				       .dump = dump };
	control->downloads = download;
	text_format(download->name, sizeof(download->name), "%s", head->name);
	archive_put_head(&download->writer, &download->part, head);
	task_start(core, &download->task, &ops);
}

struct download *download_find(const struct control *control, const char *name)
{
	struct download *each = control->downloads;
	while (each && (each->cancelled || strcmp(each->name, name) != 0))
		each = each->older;
	return each;
}

void download_cancel(struct download *download)
{
	download->cancelled = true;
	task_wake(&download->task);
}

pt_err download_part(struct download *download, struct task *task, uint64_t number,
		     struct slice *bytes, bool *is_last, struct error *error)
{
	download->asked_ms = now_ms(download);
	if (!download->is_making && !download->is_last && number == download->number + 1) {
		download->number++;
		download->is_making = true;
		env_work(download->worker, make_part, part_made, download);
	}
	if (number != download->number)
		return error_set(error, PT_ERR_INVALID,
				 "parts come in order, and the latest is %" PRIu64,
				 download->number);
	if (download->is_making)
		return task_wait_for(task, part_made_topic);
	*bytes = buf_slice(&download->part);
	*is_last = download->is_last;
	if (download->is_last && !download->served_whole) {
		download->served_whole = true;
		kv_dump_end(download->dump);
		download->dump = NULL;
		task_wake(&download->task);
	}
	return PT_OK;
}
