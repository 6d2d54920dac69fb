/* names.c: LOOKUP, CREATE and REMOVE. One thread serves them, in batches. A batch makes all its
 * changes and then syncs them side by side, so they share a commit of the file system's journal
 * and a flush of the disk; and no call sees a name that is not durable yet. */
#include <errno.h>
#include <unistd.h>

#include "dataplane/server/call.h"

#define MAX_BATCH 64
#define MAX_WIRE_NAME_BYTES 4096

struct errand {
	enum { ERRAND_LOOKUP, ERRAND_CREATE, ERRAND_REMOVE } kind;
	struct call *call;
	int fd, error;
	bool created; /* Then `fd` stays open. */
	STAILQ_ENTRY(errand) link;
};

STAILQ_HEAD(errands, errand);

struct names {
	struct service *service;
	struct env_worker *worker;
	struct env_timer *start_timer;
	struct errands waiting, batch;
	struct disk_request directory_sync;
	size_t syncs_left;
};

/* A file has no label if we died while creating it, or if someone else put it there. */
static int find(const struct store *store, struct errand *errand)
{
	struct call *call = errand->call;
	int error = store_open_name(store, call->child.name, &errand->fd);
	if (error)
		return error;
	struct label adopted = { .id = call->label.id, .mode = 0600 };
	error = label_read(errand->fd, &call->label);
	if (error != ENODATA)
		return error;
	call->label = adopted;
	error = label_write(errand->fd, &adopted);
	return error || fsync(errand->fd) == 0 ? error : errno;
}

static int create(const struct store *store, struct errand *errand)
{
	struct call *call = errand->call;
	int error = store_create(store, call->child.name, &call->label, &errand->fd);
	errand->created = error == 0;
	if (error != EEXIST || call->create_mode == GUARDED)
		return error;
	error = find(store, errand);
	bool other_creator =
		call->create_mode == EXCLUSIVE && call->label.create_verifier != call->verifier;
	return error == ENOENT || (!error && other_creator) ? EEXIST : error;
}

static int remove_name(const struct store *store, struct errand *errand)
{
	struct call *call = errand->call;
	/* The label tells which cached file to close. A damaged one must not keep the file. */
	int error = store_open_name(store, call->child.name, &errand->fd);
	if (error == EMFILE || error == ENFILE || error == ENOMEM)
		return error;
	if (!error)
		(void)label_read(errand->fd, &call->label);
	return unlinkat(store->files_fd, call->child.name, 0) == 0 ? 0 : errno;
}

static void work_on_batch(void *arg)
{
	static int (*const actions[])(const struct store *, struct errand *) = {
		[ERRAND_LOOKUP] = find, [ERRAND_CREATE] = create, [ERRAND_REMOVE] = remove_name
	};
	struct names *names = arg;
	const struct store *store = &names->service->store;
	struct errand *errand;
	STAILQ_FOREACH(errand, &names->batch, link) {
		errand->error = actions[errand->kind](store, errand);
		if (errand->fd >= 0 && !errand->created)
			close(errand->fd);
	}
}

static void put_child(struct call *call)
{
	uint8_t bytes[STORE_MAX_HANDLE_BYTES];
	codec_put_opaque(&call->reply, handle_encode(&call->child, bytes));
	reply_put_attributes(call);
}

static void answer_lookup(struct file_user *user, int error)
{
	struct call *call = call_of(user);
	if (error) {
		call_fail_errno(call, error == ESTALE ? ENOENT : error);
		return;
	}
	put_child(call);
	buf_put_u32(&call->reply, false); /* The directory's attributes. */
	call_succeed(call);
}

static void answer_create(struct file_user *user, int error)
{
	struct call *call = call_of(user);
	if (error && user->file) {
		call_fail_errno(call, error);
		return;
	}
	/* The file was made, even if it cannot be opened now: then the caller looks it up. */
	buf_put_u32(&call->reply, !error);
	if (error)
		buf_put_u32(&call->reply, false);
	else
		put_child(call);
	buf_put_u64(&call->reply, 0); /* The directory's attributes, before and after. */
	call_succeed(call);
}

static void finish_attributes(struct file_user *user, int error)
{
	if (error)
		call_fail_errno(call_of(user), error);
	else
		change_attributes(call_of(user), answer_create);
}

/* A new file has its owner and mode already. Of an existing one, only the size is set. */
static void continue_create(struct call *call, bool created)
{
	sattr3 *given = &call->attributes;
	sattr3 rest = { .size = given->size };
	if (created) {
		rest.size.set_it = given->size.set_it && given->size.set_size3_u.size > 0;
		rest.atime = given->atime;
		rest.mtime = given->mtime;
	}
	*given = rest;
	if (rest.size.set_it || rest.atime.set_it != DONT_CHANGE ||
	    rest.mtime.set_it != DONT_CHANGE)
		call_move_to_child(call, true, finish_attributes);
	else
		call_move_to_child(call, false, answer_create);
}

static void finish_errand(const struct errand *errand)
{
	struct call *call = errand->call;
	call->child.id = call->label.id;
	if (errand->created && errand->error)
		close(errand->fd);
	else if (errand->created)
		files_adopt(call->service->files, &call->child, errand->fd, &call->label);
	if (errand->error) {
		call_fail_errno(call, errand->error);
	} else if (errand->kind == ERRAND_LOOKUP) {
		call_move_to_child(call, false, answer_lookup);
	} else if (errand->kind == ERRAND_CREATE) {
		continue_create(call, errand->created);
	} else {
		files_forget(call->service->files, &call->child);
		reply_put_change(call);
		call_succeed(call);
	}
}

static void sync_finished(void *arg)
{
	struct names *names = arg;
	if (--names->syncs_left)
		return;
	for (struct errand *errand; (errand = STAILQ_FIRST(&names->batch));) {
		STAILQ_REMOVE_HEAD(&names->batch, link);
		if (names->directory_sync.error)
			errand->error = names->directory_sync.error;
		else if (errand->created)
			errand->error = errand->call->request.error;
		finish_errand(errand);
		free(errand);
	}
	env_timer_start(names->start_timer, 0);
}

static void start_sync(struct names *names, struct disk_request *request, int fd)
{
	*request = (struct disk_request){
		.op = DISK_SYNC, .fd = fd, .done = sync_finished, .arg = names
	};
	names->syncs_left++;
	disk_submit(names->service->disk, request);
}

static void sync_batch(void *arg)
{
	struct names *names = arg;
	struct errand *errand;
	bool changes = false;
	names->syncs_left = 1;
	names->directory_sync.error = 0;
	STAILQ_FOREACH(errand, &names->batch, link) {
		changes |= errand->kind != ERRAND_LOOKUP;
		if (errand->created)
			start_sync(names, &errand->call->request, errand->fd);
	}
	if (changes)
		start_sync(names, &names->directory_sync, names->service->store.files_fd);
	sync_finished(names);
}

static void start_batch(void *arg)
{
	struct names *names = arg;
	if (!STAILQ_EMPTY(&names->batch) || STAILQ_EMPTY(&names->waiting))
		return;
	for (int count = 0; count < MAX_BATCH && !STAILQ_EMPTY(&names->waiting); count++) {
		struct errand *errand = STAILQ_FIRST(&names->waiting);
		STAILQ_REMOVE_HEAD(&names->waiting, link);
		STAILQ_INSERT_TAIL(&names->batch, errand, link);
	}
	env_work(names->worker, work_on_batch, sync_batch, names);
}

static void start_errand(struct call *call, int kind)
{
	struct names *names = call->service->names;
	if (!call_may(call, kind == ERRAND_LOOKUP ? MAY_EXECUTE : MAY_EXECUTE | MAY_WRITE)) {
		call_fail(call, NFS3ERR_ACCES);
		return;
	}
	env_random(call->service->env, &call->label.id, sizeof(call->label.id));
	struct errand *errand = mem_alloc(sizeof(*errand));
	*errand = (struct errand){ .kind = kind, .call = call, .fd = -1 };
	STAILQ_INSERT_TAIL(&names->waiting, errand, link);
	env_timer_start(names->start_timer, 0);
}

static int take_name(struct call *call, struct slice name)
{
	if (name.len > STORE_MAX_NAME)
		return NFS3ERR_NAMETOOLONG;
	if (!store_name_is_valid(name))
		return NFS3ERR_ACCES; /* RFC 1813 section 3.2. */
	memcpy(call->child.name, name.data, name.len);
	return NFS3_OK;
}

int parse_name(struct call *call, struct reader *args)
{
	return take_name(call, codec_read_opaque(args, MAX_WIRE_NAME_BYTES));
}

int parse_lookup(struct call *call, struct reader *args)
{
	struct slice name = codec_read_opaque(args, MAX_WIRE_NAME_BYTES);
	if (!slice_equal(name, slice_of_text(".")) && !slice_equal(name, slice_of_text("..")))
		return take_name(call, name);
	call->child = call->service->store.root;
	return NFS3_OK;
}

int parse_create(struct call *call, struct reader *args)
{
	int result = parse_name(call, args);
	createhow3 how;
	if (!XDR_TAKE(&args->rest, createhow3, &how))
		return PARSE_GARBAGE;
	call->create_mode = how.mode;
	if (how.mode == EXCLUSIVE)
		call->verifier = load_u64((const uint8_t *)how.createhow3_u.verf);
	else
		call->attributes = how.createhow3_u.obj_attributes;
	return result;
}

void run_lookup(struct call *call)
{
	if (call->child.name[0])
		start_errand(call, ERRAND_LOOKUP);
	else
		answer_lookup(&call->user, 0);
}

void run_create(struct call *call)
{
	const sattr3 *given = &call->attributes;
	call->label = (struct label){
		.uid = given->uid.set_it ? given->uid.set_uid3_u.uid : call->cred.uid,
		.gid = given->gid.set_it ? given->gid.set_gid3_u.gid : call->cred.gid,
		.mode = given->mode.set_it ? given->mode.set_mode3_u.mode & 07777 : 0600,
		.create_verifier = call->verifier,
	};
	if (call->cred.uid != 0 &&
	    (call->label.uid != call->cred.uid || call->label.gid != call->cred.gid))
		call_fail(call, NFS3ERR_ACCES);
	else
		start_errand(call, ERRAND_CREATE);
}

void run_remove(struct call *call)
{
	start_errand(call, ERRAND_REMOVE);
}

struct names *names_new(struct service *service)
{
	struct names *names = mem_alloc(sizeof(*names));
	names->service = service;
	names->worker = env_worker_new(service->env, "names");
	names->start_timer = env_timer_new(service->env, start_batch, names);
	STAILQ_INIT(&names->waiting);
	STAILQ_INIT(&names->batch);
	return names;
}

void names_free(struct names *names)
{
	if (!names)
		return;
	INVARIANT(STAILQ_EMPTY(&names->waiting) && STAILQ_EMPTY(&names->batch));
	env_worker_free(names->worker);
	env_timer_free(names->start_timer);
	free(names);
}
