#include "mds/ops/freeze.h"

#include "mds/core/row.h"
#include "mds/fs/path.h"
#include "mds/ops/recall.h"

/* Writers wait meanwhile, so a freeze that cannot finish must give up. */
#define MAX_FREEZE_MS 15000
/* No topic says that a data server is still down. */
#define POLL_MS 1000
#define ROWS_PER_STEP 256

struct freeze {
	struct mds *mds;
	uint64_t volume; /* 0 for every one. */
	enum freeze_scope scope;
	uint64_t deadline_ms;
	size_t stage;
	struct file_id next;

	/* During a step. */
	struct task *task;
	struct error *error;
};

static struct topic freeze_topic(uint64_t volume)
{
	return (struct topic){ .kind = TOPIC_FREEZE, .first = volume };
}

static pt_err refuse(struct freeze *freeze, struct file_id file, pt_err err, const char *why)
{
	char path[PATH_MAX];
	path_of_file(freeze->task, file, path);
	return error_set(freeze->error, err, "%.250s %s", path, why);
}

static pt_err refuse_if_open(struct freeze *freeze, struct file_id file)
{
	if (!file_use_get(freeze->task, file).writers)
		return PT_OK;
	return refuse(freeze, file, PT_ERR_IN_USE,
		      "is open for writing: have it closed ('pontoon locks' shows by whom), or "
		      "force the rollback");
}

static pt_err recall_all(struct freeze *freeze, struct file_id file)
{
	writers_stop(freeze->mds, freeze->task, file);
	layouts_recall(freeze->task, file, RANGE_ALL, false);
	return PT_OK;
}

static pt_err await_no_layout(struct freeze *freeze, struct file_id file)
{
	recall_all(freeze, file);
	return file_use_get(freeze->task, file).layouts
		       ? task_wait_for(freeze->task, file_topic(file))
		       : PT_OK;
}

static bool can_be_fenced(const struct fleet *fleet, const struct blob *blob)
{
	for (size_t i = 0; !(blob->flags & BLOB_FAILING) && i < blob_current_copies(blob); i++)
		if (fleet_health(fleet, blob->copies[i].server).down_ms <
		    fleet_options(fleet)->stale_after_ms)
			return true;
	return false;
}

/* PT_WAIT if the file has a blob that is yet to settle. */
static pt_err begin_settling(const struct mds *mds, struct task *task, struct file_id file)
{
	struct blob blob;
	if (!blob_find_changing(task, file, &blob))
		return PT_OK;
	if (!can_be_fenced(mds->fleet, &blob))
		return PT_ERR_IO;
	writers_stop(mds, task, file);
	return PT_WAIT;
}

static pt_err await_settled(struct freeze *freeze, struct file_id file)
{
	pt_err err = begin_settling(freeze->mds, freeze->task, file);
	if (err == PT_ERR_IO)
		return refuse(freeze, file, err,
			      "has been written, and no copy of that data can be fenced: bring its "
			      "data server back ('pontoon explain' names it), or remove the file");
	return err == PT_WAIT ? task_wait_for(freeze->task, file_topic(file)) : err;
}

static pt_err stop_writers(struct freeze *freeze, struct file_id file)
{
	pt_err err = await_settled(freeze, file);
	return err == PT_WAIT ? PT_OK : err;
}

static pt_err await_upkeep(struct freeze *freeze, struct file_id file)
{
	struct inode inode;
	return inode_find(freeze->task, file, &inode) && file_has_upkeep(freeze->task, &inode)
		       ? task_wait_for(freeze->task, file_topic(file))
		       : PT_OK;
}

/* Each visits the volume's files in one table. What a stage has found to hold stays so, since
 * nothing is admitted. All recalls are sent before the first is waited for. */
static const struct stage {
	enum freeze_scope least_scope;
	enum table table;
	pt_err (*visit)(struct freeze *freeze, struct file_id file);
} stages[] = {
	{ FREEZE_ALL_IF_IDLE, TABLE_FILE_USE, refuse_if_open },
	{ FREEZE_WRITERS, TABLE_ACTIVE_COUNT, stop_writers },
	{ FREEZE_ALL, TABLE_FILE_USE, recall_all },
	{ FREEZE_ALL, TABLE_FILE_USE, await_no_layout },
	{ FREEZE_WRITERS, TABLE_ACTIVE_COUNT, await_settled },
	{ FREEZE_WRITERS, TABLE_JOB, await_upkeep },
};

static bool next_file(const struct freeze *freeze, enum table table, struct file_id *file)
{
	struct slice key, value;
	struct file_id from = { MAX(freeze->next.volume, freeze->volume), freeze->next.inode };
	struct job_row job = { .kind = JOB_TEND_FILE, .subject = { from.volume, from.inode } };
	if (table == TABLE_JOB) {
		bool found = job_find(freeze->task, &job, false) && job.kind == JOB_TEND_FILE;
		*file = (struct file_id){ job.subject.first, job.subject.second };
		return found && job.due_ms == 0 &&
		       (!freeze->volume || file->volume == freeze->volume);
	}
	if (!row_first(freeze->task, freeze->volume ? KEY(table, freeze->volume) : KEY(table),
		       KEY(table, from.volume, from.inode), &key, &value))
		return false;
	*file = (struct file_id){ key_part(key, 0), key_part(key, 1) };
	return true;
}

static pt_err advance(struct freeze *freeze, bool overdue)
{
	for (size_t rows = 0; freeze->stage < ARRAY_LEN(stages); rows++) {
		const struct stage *stage = &stages[freeze->stage];
		struct file_id file;
		if (rows == ROWS_PER_STEP || task_is_heavy(freeze->task))
			return task_yield(freeze->task);
		if (freeze->scope < stage->least_scope || !next_file(freeze, stage->table, &file)) {
			freeze->stage++;
			freeze->next = (struct file_id){ 0 };
			continue;
		}
		pt_err err = stage->visit(freeze, file);
		if (err == PT_WAIT && overdue)
			return refuse(freeze, file, PT_ERR_IO,
				      "could not be fenced in time: see whether its data server "
				      "answers ('pontoon explain' names it), and try again");
		TRY(err);
		freeze->next = (struct file_id){ file.volume, file.inode + 1 };
	}
	return PT_OK;
}

pt_err freeze_step(struct freeze **own, struct mds *mds, struct task *task,
		   const struct volume *volume, enum freeze_scope scope, struct error *error)
{
	uint64_t now_ms = env_now_ms(core_env(task->core));
	if (*own && (*own)->volume != volume->id)
		freeze_end(own);
	if (!*own) {
		if (map_get(&mds->freezes, MAP_KEY(volume->id)))
			return task_wait_for(task, freeze_topic(volume->id));
		*own = mem_alloc(sizeof(**own));
		**own = (struct freeze){ .mds = mds,
					 .volume = volume->id,
					 .scope = scope,
					 .deadline_ms = now_ms + MAX_FREEZE_MS };
		map_put(&mds->freezes, MAP_KEY(volume->id), *own);
	}
	struct freeze *freeze = *own;
	size_t mark = txn_mark(task->txn);
	freeze->task = task;
	freeze->error = error;
	pt_err err = advance(freeze, now_ms >= freeze->deadline_ms);
	if (err != PT_WAIT)
		return err;
	/* Linux returns a recalled layout only once its waiting LAYOUTGETs have been answered. */
	if (txn_mark(task->txn) != mark)
		core_notify(task->core, freeze_topic(volume->id));
	return task_sleep(task, POLL_MS);
}

void freeze_end(struct freeze **own)
{
	struct freeze *freeze = *own;
	if (!freeze)
		return;
	map_remove(&freeze->mds->freezes, MAP_KEY(freeze->volume));
	core_notify(freeze->mds->core, freeze_topic(freeze->volume));
	free(freeze);
	*own = NULL;
}

bool freeze_has_every_volume(const struct mds *mds)
{
	return map_get(&mds->freezes, MAP_KEY(FREEZE_EVERY_VOLUME->id)) != NULL;
}

pt_err file_settle(const struct mds *mds, struct task *task, const struct inode *inode,
		   uint64_t *give_up_ms)
{
	uint64_t now_ms = env_now_ms(core_env(task->core));
	pt_err err = begin_settling(mds, task, inode->id);
	if (err == PT_OK && file_has_upkeep(task, inode))
		err = PT_WAIT;
	if (err != PT_WAIT) {
		*give_up_ms = 0;
		return err;
	}
	if (!*give_up_ms)
		*give_up_ms = now_ms + MAX_FREEZE_MS;
	if (now_ms >= *give_up_ms)
		return PT_ERR_IO;
	task_sleep(task, POLL_MS);
	return task_wait_for(task, file_topic(inode->id));
}

pt_err freeze_file(struct request *request, const struct inode *inode)
{
	TRY(request_claim(request, inode->id, 0, UINT64_MAX, false));
	return file_settle(request->mds, &request->task, inode, &request->settle_by_ms);
}

pt_err freeze_admit(struct request *request, struct file_id file, enum intent intent)
{
	const struct freeze *freeze = map_get(&request->mds->freezes, MAP_KEY(file.volume));
	if (freeze && (intent == INTENT_CHANGE || freeze->scope != FREEZE_WRITERS))
		return task_wait_for(&request->task, freeze_topic(file.volume));
	if (intent == INTENT_CHANGE && freeze_has_every_volume(request->mds))
		return task_wait_for(&request->task, freeze_topic(0));
	return PT_OK;
}
