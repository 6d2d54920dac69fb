/* attributes.c: permissions, GETATTR, ACCESS and SETATTR. */
#include <errno.h>
#include <unistd.h>

#include "dataplane/server/call.h"

static bool in_group(const struct rpc_cred *cred, uint32_t gid)
{
	for (uint32_t i = 0; i < cred->group_count; i++)
		if (cred->groups[i] == gid)
			return true;
	return cred->gid == gid;
}

static unsigned rights_by_mode(const struct label *label, const struct rpc_cred *cred)
{
	if (cred->uid == 0)
		return MAY_READ | MAY_WRITE | MAY_EXECUTE;
	if (cred->uid == label->uid)
		return (label->mode >> 6) & 7;
	return (in_group(cred, label->gid) ? label->mode >> 3 : label->mode) & 7;
}

bool file_allows(const struct file *file, const struct rpc_cred *cred, unsigned rights)
{
	/* The owner may have opened the file before its mode changed (RFC 1813 section 4.4). */
	if (file->handle.name[0] && cred->uid == file->label.uid)
		return true;
	return (rights_by_mode(&file->label, cred) & rights) == rights;
}

bool call_may(const struct call *call, unsigned rights)
{
	return file_allows(call->user.file, &call->cred, rights);
}

static nfstime3 wire_time(struct timespec time)
{
	return (nfstime3){ (uint32_t)time.tv_sec, (uint32_t)time.tv_nsec };
}

static fattr3 wire_attributes(const struct call *call, const struct stat *status)
{
	const struct label *label = &call->user.file->label;
	return (fattr3){
		.type = S_ISDIR(status->st_mode) ? NF3DIR : NF3REG,
		.mode = label->mode,
		.nlink = (uint32_t)status->st_nlink,
		.uid = label->uid,
		.gid = label->gid,
		.size = (uint64_t)status->st_size,
		.used = (uint64_t)status->st_blocks * 512,
		.fsid = call->service->store.root.id,
		.fileid = status->st_ino,
		.atime = wire_time(status->st_atim),
		.mtime = wire_time(status->st_mtim),
		.ctime = wire_time(status->st_ctim),
	};
}

void reply_put_attributes(struct call *call)
{
	struct stat status;
	bool known = file_stat(call->user.file, &status) == 0;
	buf_put_u32(&call->reply, known);
	if (known) {
		fattr3 attributes = wire_attributes(call, &status);
		XDR_PUT(&call->reply, fattr3, &attributes);
	}
}

void reply_put_change(struct call *call)
{
	buf_put_u32(&call->reply, false); /* Changes overlap, so none has a state "just before". */
	reply_put_attributes(call);
}

void run_getattr(struct call *call)
{
	fattr3 attributes = wire_attributes(call, &call->status);
	XDR_PUT(&call->reply, fattr3, &attributes);
	call_succeed(call);
}

int parse_access(struct call *call, struct reader *args)
{
	call->count = read_u32(args) & 0xff;
	return NFS3_OK;
}

void run_access(struct call *call)
{
	unsigned rights = rights_by_mode(&call->user.file->label, &call->cred);
	bool directory = S_ISDIR(call->status.st_mode);
	uint32_t granted = 0;
	if (rights & MAY_READ)
		granted |= ACCESS3_READ;
	if (rights & MAY_WRITE)
		granted |= ACCESS3_MODIFY | ACCESS3_EXTEND | (directory ? ACCESS3_DELETE : 0);
	if (rights & MAY_EXECUTE)
		granted |= directory ? ACCESS3_LOOKUP : ACCESS3_EXECUTE;
	reply_put_attributes(call);
	buf_put_u32(&call->reply, granted & call->count);
	call_succeed(call);
}

int parse_setattr(struct call *call, struct reader *args)
{
	if (!XDR_TAKE(&args->rest, sattr3, &call->attributes) ||
	    !XDR_TAKE(&args->rest, sattrguard3, &call->guard))
		return PARSE_GARBAGE;
	return NFS3_OK;
}

static struct label label_with(struct label label, const sattr3 *wanted)
{
	if (wanted->uid.set_it)
		label.uid = wanted->uid.set_uid3_u.uid;
	if (wanted->gid.set_it)
		label.gid = wanted->gid.set_gid3_u.gid;
	if (wanted->mode.set_it)
		label.mode = wanted->mode.set_mode3_u.mode & 07777;
	return label;
}

static bool may_change(const struct call *call)
{
	const struct label *old = &call->user.file->label;
	if (call->cred.uid == 0)
		return true;
	if (call->cred.uid == old->uid)
		return call->label.uid == old->uid &&
		       (call->label.gid == old->gid || in_group(&call->cred, call->label.gid));
	const sattr3 *wanted = &call->attributes;
	return call_may(call, MAY_WRITE) && !wanted->uid.set_it && !wanted->gid.set_it &&
	       !wanted->mode.set_it && wanted->atime.set_it != SET_TO_CLIENT_TIME &&
	       wanted->mtime.set_it != SET_TO_CLIENT_TIME;
}

static nfsstat3 check_change(const struct call *call)
{
	const sattr3 *wanted = &call->attributes;
	if (!may_change(call))
		return NFS3ERR_ACCES;
	if (wanted->size.set_it && !call->user.file->handle.name[0])
		return NFS3ERR_INVAL;
	if (wanted->size.set_it && wanted->size.set_size3_u.size > INT64_MAX)
		return NFS3ERR_FBIG;
	if (wanted->atime.set_atime_u.atime.nseconds >= NS_PER_SECOND ||
	    wanted->mtime.set_mtime_u.mtime.nseconds >= NS_PER_SECOND)
		return NFS3ERR_INVAL;
	return NFS3_OK;
}

static struct timespec time_to_set(time_how how, nfstime3 given)
{
	if (how == SET_TO_CLIENT_TIME)
		return (struct timespec){ .tv_sec = given.seconds, .tv_nsec = given.nseconds };
	return (struct timespec){ .tv_nsec = how == SET_TO_SERVER_TIME ? UTIME_NOW : UTIME_OMIT };
}

/* Runs on a thread, while the call has the file to itself. */
static int apply_change(void *arg)
{
	struct call *call = arg;
	struct file *file = call->user.file;
	const sattr3 *wanted = &call->attributes;
	if (wanted->size.set_it && ftruncate(file->fd, (off_t)wanted->size.set_size3_u.size) != 0)
		return errno;
	if (wanted->uid.set_it || wanted->gid.set_it || wanted->mode.set_it) {
		int error = label_write(file->fd, &call->label);
		if (error)
			return error;
		file->label = call->label;
	}
	struct timespec times[] = {
		time_to_set(wanted->atime.set_it, wanted->atime.set_atime_u.atime),
		time_to_set(wanted->mtime.set_it, wanted->mtime.set_mtime_u.mtime),
	};
	if (file->written_ns && wanted->mtime.set_it != SET_TO_CLIENT_TIME)
		times[1] = timespec_of_ns(file->written_ns);
	return futimens(file->fd, times) == 0 ? 0 : errno;
}

static void change_applied(void *arg)
{
	struct call *call = arg;
	if (call->request.error) {
		call_fail_errno(call, call->request.error);
		return;
	}
	call->user.file->written_ns = 0;
	file_sync(&call->user, call->user.resume);
}

void change_attributes(struct call *call, file_callback *changed)
{
	struct file *file = call->user.file;
	INVARIANT(call->user.exclusive);
	call->label = label_with(file->label, &call->attributes);
	nfsstat3 status = check_change(call);
	if (status != NFS3_OK) {
		call_fail(call, status);
		return;
	}
	if (call->attributes.size.set_it || call->attributes.mtime.set_it == SET_TO_SERVER_TIME)
		file_note_write(file);
	call->user.resume = changed;
	enum disk_op op = call->attributes.size.set_it ? DISK_RUN : DISK_RUN_BRIEF;
	call->request = (struct disk_request){
		.op = op, .run = apply_change, .done = change_applied, .arg = call
	};
	disk_submit(call->service->disk, &call->request);
}

static void setattr_finished(struct file_user *user, int error)
{
	struct call *call = call_of(user);
	if (error) {
		call_fail_errno(call, error);
		return;
	}
	reply_put_change(call);
	call_succeed(call);
}

void run_setattr(struct call *call)
{
	nfstime3 actual = wire_time(call->status.st_ctim);
	nfstime3 expected = call->guard.sattrguard3_u.obj_ctime;
	if (call->guard.check &&
	    (actual.seconds != expected.seconds || actual.nseconds != expected.nseconds))
		call_fail(call, NFS3ERR_NOT_SYNC);
	else
		change_attributes(call, setattr_finished);
}
