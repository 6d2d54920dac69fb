/* Calls to pontoon-ds, which runs in this process, on loopback and a temporary folder.
 * A part is a program, a version, a procedure and a user, and then the arguments. */
#include <stdio.h>
#include <unistd.h>

#include "dataplane/ds_protocol.h"
#include "dataplane/server/server.h"
#include "rpc/codec.h"
#include "rpc/conn.h"
#include "rpc/mount3.h"
#include "rpc/nfs3.h"
#include "tests/fuzz/fuzz.h"

enum flag { NO_WAIT = 1 };
enum { ROOT, FIRST, SECOND, HANDLES };

#define OWNER 1000
#define FIRST_PORT 20490

static struct env *env;
static char dir[] = "/var/tmp/pontoon-fuzz-XXXXXX";
static struct server *server;
static struct rpc_conn *conn;
static size_t outstanding;
static bool accepted;
static struct buf handles[HANDLES];

int __wrap_fsync(int fd);
int __wrap_fdatasync(int fd);

/* Nothing here outlives a crash, and syncs would take most of the time. */
int __wrap_fsync(int fd UNUSED)
{
	return 0;
}

int __wrap_fdatasync(int fd UNUSED)
{
	return 0;
}

static void answered(void *handle, pt_err err, struct slice results)
{
	INVARIANT(err == PT_OK || err == PT_ERR_UNSUPPORTED || err == PT_ERR_PROTOCOL);
	INVARIANT(results.len % 4 == 0);
	struct reader in = reader_of(results);
	accepted &= err == PT_OK && read_u32(&in) == NFS3_OK;
	if (handle && handle != &handles[ROOT])
		read_u32(&in);
	if (handle) {
		struct slice bytes = codec_read_opaque(&in, NFS3_FHSIZE);
		buf_put(handle, bytes.data, bytes.len);
		reference_add(bytes.data, bytes.len);
	}
	if (--outstanding == 0)
		env_uv_stop(env);
}

static void failed(void *arg UNUSED, pt_err cause)
{
	fatal("the server hangs up: %s", error_text(cause));
}

static void send_call(struct slice body, struct buf *handle)
{
	struct buf resolved = { 0 };
	buf_put(&resolved, body.data, body.len);
	references_resolve(&resolved);
	struct reader in = reader_of(buf_slice(&resolved));
	struct rpc_call call = { .cred.flavor = RPC_FLAVOR_SYS };
	call.program = read_u32(&in);
	call.version = read_u32(&in);
	call.procedure = read_u32(&in);
	call.cred.uid = call.cred.gid = read_u32(&in);
	call.args = in.rest;
	outstanding++;
	rpc_send(conn, &call, 0, answered, handle);
	buf_free(&resolved);
}

static void await_replies(void)
{
	if (outstanding)
		env_uv_run(env);
}

static struct buf args;

static void put_handle(size_t handle)
{
	codec_put_opaque(&args, buf_slice(&handles[handle]));
}

static struct buf *begin(uint32_t procedure, uint32_t user, size_t handle)
{
	PUT_WORDS(&args, NFS_PROGRAM, NFS_V3, procedure, user);
	put_handle(handle);
	return &args;
}

static void begin_mount(void)
{
	PUT_WORDS(&args, MOUNT_PROGRAM, MOUNT_V3, MOUNTPROC3_MNT, 0);
	codec_put_opaque(&args, slice_of_text("/"));
}

static void begin_create(const char *name, createmode3 mode)
{
	createhow3 how = { mode,
			   { { { true, { 0640 } }, { true, { OWNER } }, { true, { OWNER } } } } };
	codec_put_opaque(begin(NFSPROC3_CREATE, 0, ROOT), slice_of_text(name));
	XDR_PUT(&args, createhow3, &how);
}

static void begin_write(size_t handle, uint32_t offset, stable_how stable)
{
	PUT_WORDS(begin(NFSPROC3_WRITE, OWNER, handle), 0, offset, 4, stable, 4, 0x64617461);
}

static void call_now(struct buf *handle)
{
	send_call(buf_slice(&args), handle);
	buf_free(&args);
	await_replies();
	INVARIANT(accepted);
}

static void open_server(void)
{
	static const struct rpc_handlers handlers = { .failed = failed };
	struct server_config config = { .io = DISK_THREADS };
	struct error error;
	text_format(config.data_dir, sizeof(config.data_dir), "%s/data", dir);
	/* An address of this process's own, so that no port is taken from another test. */
	config.listen = (struct address){ { 127, 77, getpid() >> 8 & 0xff, getpid() & 0xff },
					  FIRST_PORT,
					  4 };
	while (server_open(env, &config, &server, &error) != PT_OK)
		if (++config.listen.port == FIRST_PORT + 100)
			fatal("%s", error.message);
	conn = rpc_connect(env, &config.listen, 0, 2 * MIB, &handlers, NULL);
	accepted = true;
	references_clear();
	begin_mount();
	call_now(&handles[ROOT]);
	begin_create("first", GUARDED);
	call_now(&handles[FIRST]);
	begin_create("second", GUARDED);
	call_now(&handles[SECOND]);
	begin_write(FIRST, 8192, UNSTABLE);
	call_now(NULL);
}

static void stopped(void *arg UNUSED)
{
	env_uv_stop(env);
}

static void close_server(void)
{
	char path[PATH_MAX];
	server_stop(server, stopped, NULL);
	rpc_close(conn);
	env_uv_run(env);
	server_free(server);
	text_format(path, sizeof(path), "%s/data", dir);
	INVARIANT(env_remove(env, path, NULL) == PT_OK);
	for (size_t i = 0; i < HANDLES; i++)
		buf_free(&handles[i]);
}

const bool fuzz_wants_batches = true;

bool fuzz_run(const struct input *input)
{
	open_server();
	for (const struct part *part = input->parts; part < input->parts + input->count; part++) {
		send_call(part->body, NULL);
		if (!(part->kind & NO_WAIT))
			await_replies();
	}
	await_replies();
	close_server();
	return accepted;
}

static void end_call(uint8_t kind)
{
	references_insert(&args);
	seed_take(kind, &args);
}

static void seed_directory(void)
{
	begin_mount();
	end_call(0);
	for (uint32_t procedure = NFSPROC3_FSSTAT; procedure <= NFSPROC3_PATHCONF; procedure++) {
		begin(procedure, 0, ROOT);
		end_call(NO_WAIT);
	}
	seed_end();
	PUT_WORDS(begin(NFSPROC3_READDIR, 0, ROOT), 0, 0, 0, 0, 4096);
	end_call(0);
	PUT_WORDS(begin(NFSPROC3_READDIRPLUS, 0, ROOT), 0, 0, 0, 0, 4096, 4096);
	end_call(0);
	seed_end();
	for (createmode3 mode = UNCHECKED; mode <= EXCLUSIVE; mode++) {
		begin_create(mode == UNCHECKED ? "first" : "third", mode);
		end_call(0);
		codec_put_opaque(begin(NFSPROC3_LOOKUP, 0, ROOT), slice_of_text("first"));
		end_call(NO_WAIT);
		codec_put_opaque(begin(NFSPROC3_REMOVE, 0, ROOT), slice_of_text("second"));
		end_call(0);
		seed_end();
	}
}

static void seed_files(void)
{
	begin_write(FIRST, 0, FILE_SYNC);
	end_call(NO_WAIT);
	PUT_WORDS(begin(NFSPROC3_READ, OWNER, FIRST), 0, 0, 4096);
	end_call(NO_WAIT);
	PUT_WORDS(begin(NFSPROC3_COMMIT, OWNER, FIRST), 0, 0, 0);
	end_call(0);
	seed_end();
	sattr3 attributes = {
		{ true, { 0600 } }, { true, { 1 } }, { true, { 2 } }, { true, { 3 } }
	};
	attributes.mtime.set_it = SET_TO_CLIENT_TIME;
	XDR_PUT(begin(NFSPROC3_SETATTR, 0, FIRST), sattr3, &attributes);
	PUT_WORDS(&args, false);
	end_call(0);
	PUT_WORDS(begin(NFSPROC3_ACCESS, 1, FIRST), 0x3f);
	end_call(0);
	begin(NFSPROC3_GETATTR, 1, FIRST);
	end_call(0);
	seed_end();
	PUT_WORDS(&args, DS_PROGRAM, DS_VERSION, DSPROC_COPY, OWNER);
	put_handle(SECOND);
	put_handle(FIRST);
	PUT_WORDS(&args, OWNER, OWNER, 0, 0, 8196);
	end_call(NO_WAIT);
	begin_write(SECOND, 1, DATA_SYNC);
	end_call(0);
	seed_end();
}

static void remove_folder(void)
{
	(void)env_remove(env, dir, NULL);
}

void fuzz_add_seeds(void)
{
	env = env_uv_new();
	INVARIANT(mkdtemp(dir) && atexit(remove_folder) == 0);
	open_server();
	seed_directory();
	seed_files();
	close_server();
}
