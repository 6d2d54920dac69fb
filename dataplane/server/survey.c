/* survey.c: READDIR, READDIRPLUS, FSSTAT, FSINFO and PATHCONF. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "dataplane/server/call.h"

#define MAX_LISTING_BYTES (64 * KIB)
#define LISTING_END_BYTES 8

static void answer_when_done(void *arg)
{
	struct call *call = arg;
	if (call->request.error == ERANGE)
		call_fail(call, NFS3ERR_TOOSMALL);
	else if (call->request.error == ESPIPE)
		call_fail(call, NFS3ERR_BAD_COOKIE);
	else if (call->request.error)
		call_fail_errno(call, call->request.error);
	else
		call_succeed(call);
}

int parse_readdir(struct call *call, struct reader *args)
{
	call->offset = read_u64(args);
	(void)read_u64(args); /* The verifier: our cookies stay good. */
	call->count = read_u32(args);
	return NFS3_OK;
}

int parse_readdirplus(struct call *call, struct reader *args)
{
	parse_readdir(call, args);
	call->count = read_u32(args);
	return NFS3_OK;
}

static void put_entry(struct buf *reply, const struct dirent *entry, bool plus)
{
	buf_put_u32(reply, true);
	buf_put_u64(reply, entry->d_ino);
	codec_put_opaque(reply, slice_of_text(entry->d_name));
	buf_put_u64(reply, (uint64_t)entry->d_off);
	if (plus) /* Attributes and handle are optional, and would cost an open each. */
		buf_put_u64(reply, 0);
}

static int put_entries(struct call *call, DIR *dir, bool plus)
{
	struct buf *reply = &call->reply;
	size_t first = reply->len;
	const struct dirent *entry;
	for (errno = 0; (entry = readdir(dir)); errno = 0) {
		if (strlen(entry->d_name) > STORE_MAX_NAME)
			continue;
		size_t before = reply->len;
		put_entry(reply, entry, plus);
		if (reply->len + LISTING_END_BYTES > MIN(call->count, MAX_LISTING_BYTES)) {
			reply->len = before;
			break;
		}
	}
	if (!entry && errno)
		return errno;
	if (entry && reply->len == first)
		return ERANGE;
	buf_put_u32(reply, false);
	buf_put_u32(reply, entry == NULL);
	return 0;
}

/* Runs on a thread. A cookie is the file system's own position in the directory. */
static int list_directory(struct call *call, bool plus)
{
	int fd = store_open_directory(call->user.file->fd, ".");
	if (fd < 0)
		return errno;
	bool positioned = lseek(fd, (off_t)call->offset, SEEK_SET) >= 0;
	DIR *dir = positioned ? fdopendir(fd) : NULL;
	if (!dir) {
		int error = positioned ? errno : ESPIPE;
		close(fd);
		return error;
	}
	int error = put_entries(call, dir, plus);
	closedir(dir);
	return error;
}

static int list_plain(void *arg)
{
	return list_directory(arg, false);
}

static int list_plus(void *arg)
{
	return list_directory(arg, true);
}

static void start_listing(struct call *call, int (*list)(void *arg))
{
	if (!call_may(call, MAY_READ)) {
		call_fail(call, NFS3ERR_ACCES);
		return;
	}
	reply_put_attributes(call);
	buf_put_u64(&call->reply, 0);
	call->request = (struct disk_request){
		.op = DISK_RUN, .run = list, .done = answer_when_done, .arg = call
	};
	disk_submit(call->service->disk, &call->request);
}

void run_readdir(struct call *call)
{
	start_listing(call, list_plain);
}

void run_readdirplus(struct call *call)
{
	start_listing(call, list_plus);
}

static void measure_space(void *arg)
{
	struct call *call = arg;
	struct statvfs space;
	if (fstatvfs(call->user.file->fd, &space) != 0) {
		call->request.error = errno;
		return;
	}
	if (space.f_flag & ST_RDONLY) { /* As after a disk error. Probes must notice. */
		call->request.error = EROFS;
		return;
	}
	buf_put_u64(&call->reply, space.f_blocks * space.f_frsize);
	buf_put_u64(&call->reply, space.f_bfree * space.f_frsize);
	buf_put_u64(&call->reply, space.f_bavail * space.f_frsize);
	buf_put_u64(&call->reply, space.f_files);
	buf_put_u64(&call->reply, space.f_ffree);
	buf_put_u64(&call->reply, space.f_favail);
	buf_put_u32(&call->reply, 0); /* Seconds for which this holds. */
}

void run_fsstat(struct call *call)
{
	reply_put_attributes(call);
	env_work(call->service->survey, measure_space, answer_when_done, call);
}

void run_fsinfo(struct call *call)
{
	FSINFO3resok info = {
		.rtmax = SERVER_MAX_IO_BYTES,
		.rtpref = SERVER_MAX_IO_BYTES,
		.rtmult = 4 * KIB,
		.wtmax = SERVER_MAX_IO_BYTES,
		.wtpref = SERVER_MAX_IO_BYTES,
		.wtmult = 4 * KIB,
		.dtpref = MAX_LISTING_BYTES,
		.maxfilesize = INT64_MAX,
		.time_delta = { .nseconds = 1 },
		.properties = FSF3_HOMOGENEOUS | FSF3_CANSETTIME,
	};
	XDR_PUT(&call->reply, FSINFO3resok, &info);
	call_succeed(call);
}

void run_pathconf(struct call *call)
{
	PATHCONF3resok limits = { .linkmax = 1,
				  .name_max = STORE_MAX_NAME,
				  .no_trunc = true,
				  .chown_restricted = true,
				  .case_preserving = true };
	XDR_PUT(&call->reply, PATHCONF3resok, &limits);
	call_succeed(call);
}
