#include "mds/ops/devices.h"

#include "mds/core/row.h"
#include "mds/ops/mds.h"
#include "mds/state/callback.h"
#include "mds/state/wire.h"

#define ROWS_PER_STEP 256
#define RESEND_MS 1000

#define WATCH_KEY(client, device) KEY(TABLE_DEVICE_WATCH, client, device)

uint64_t server_of_device(const struct mds *mds, const uint8_t *id)
{
	uint64_t number = load_u64(id + 8);
	if (load_u64(id) != core_cluster(mds->core)->incarnation || number == FLEX_RELAY_DEVICE)
		return 0;
	return fleet_server_of(mds->fleet, device_of_variant(number));
}

/* A bit for each. */
static uint64_t watched_orders(struct task *task, uint64_t client, uint64_t device)
{
	return row_get_number(task, WATCH_KEY(client, device));
}

void device_watch(struct task *task, uint64_t client, uint64_t variant, bool wanted)
{
	uint64_t device = device_of_variant(variant), bit = (uint64_t)1 << device_order(variant);
	uint64_t orders = watched_orders(task, client, device);
	if (wanted == ((orders & bit) != 0))
		return;
	if (orders ^ bit)
		row_put_number(task, WATCH_KEY(client, device), orders ^ bit);
	else
		txn_delete(task->txn, WATCH_KEY(client, device));
}

bool device_watches_drop(struct task *task, uint64_t client)
{
	struct slice prefix = KEY(TABLE_DEVICE_WATCH, client), key, value;
	struct cursor *cursor = txn_scan(task->txn, prefix, prefix);
	size_t dropped = 0;
	for (; dropped < ROWS_PER_STEP && cursor_next(cursor, &key, &value); dropped++)
		txn_delete(task->txn, key);
	cursor_close(cursor);
	return dropped > 0;
}

void device_announce_gone(struct task *task, uint64_t device)
{
	job_add(task, JOB_FIND_WATCHERS, (struct job_subject){ .first = device }, 0);
}

struct find_job {
	struct job job;
	uint64_t done_client;
};

static pt_err find_watchers(struct job *job)
{
	uint64_t *client = &CONTAINER_OF(job, struct find_job, job)->done_client;
	uint64_t device = job->subject.first;
	for (size_t i = 0; i < ROWS_PER_STEP; i++) {
		*client = client_next_id(&job->task, *client);
		if (!*client)
			return PT_OK;
		if (watched_orders(&job->task, *client, device))
			job_add(&job->task, JOB_NOTIFY_DEVICE,
				(struct job_subject){ .first = *client, .second = device }, 0);
	}
	return task_yield(&job->task);
}

const struct job_class find_watchers_job = {
	.name = "find a device's watchers",
	.size = sizeof(struct find_job),
	.max_running = 4,
	.max_delay_ms = 1000,
	.step = find_watchers,
};

struct notify_job {
	struct job job;
	struct callback callback;
};

static pt_err send_notice(struct notify_job *notify, uint64_t client, uint64_t device)
{
	struct mds *mds = notify->job.context;
	uint32_t mask = 1U << NOTIFY_DEVICEID4_DELETE;
	uint8_t deletion[4 + NFS4_DEVICEID4_SIZE]; /* A notify_deviceid_delete4. */
	store_u32(deletion, LAYOUT4_FLEX_FILES);
	device_id_encode(mds->core, device, deletion + 4);
	notify4 notice = { { 1, &mask }, { sizeof(deletion), (char *)deletion } };
	CB_NOTIFY_DEVICEID4args args = { { 1, &notice } };
	struct callback_operation operation = { OP_CB_NOTIFY_DEVICEID,
						XDR_CODEC(CB_NOTIFY_DEVICEID4args), &args };
	return callback_run(&notify->callback, mds->presence, &notify->job.task, client,
			    &operation);
}

/* It goes on for as long as the client does, whose back channel may come back at any time. */
static pt_err notify_device(struct job *job)
{
	struct notify_job *notify = CONTAINER_OF(job, struct notify_job, job);
	uint64_t orders = watched_orders(&job->task, job->subject.first, job->subject.second);
	struct client client;
	if (!orders || !client_get(&job->task, job->subject.first, &client))
		return PT_OK;
	uint64_t variant = device_variant(job->subject.second, (unsigned)__builtin_ctzll(orders));
	if (send_notice(notify, client.id, variant) != PT_OK ||
	    notify->callback.status == NFS4ERR_DELAY)
		return task_sleep(&job->task, RESEND_MS);
	device_watch(&job->task, client.id, variant, false);
	return orders & (orders - 1) ? task_yield(&job->task) : PT_OK;
}

static void release_notify(struct job *job)
{
	callback_release(&CONTAINER_OF(job, struct notify_job, job)->callback);
}

const struct job_class notify_device_job = {
	.name = "notify of a device",
	.size = sizeof(struct notify_job),
	.max_running = 4096,
	.max_delay_ms = 1000,
	.step = notify_device,
	.release = release_notify,
};
