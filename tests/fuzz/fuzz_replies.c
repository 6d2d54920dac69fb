/* The replies that our two NFS clients get: the pNFS client, and the metadata server's NFSv3
 * engine.
 *
 * The first part picks the work. Simulated servers then answer each call with the next part. The
 * pNFS client's seeds are recorded from a real metadata server. */
#include "client/private.h"
#include "client/xattrs.h"
#include "dataplane/nfs3/engine.h"
#include "dataplane/nfs3/link.h"
#include "dataplane/source.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/stage.h"

enum work { NAMES, DATA, DATA_WITHOUT_LAYOUTS, STOCK_ENGINE, PONTOON_ENGINE, SOURCE_ENGINE, WORKS };
enum reply_kind { ANSWER, REFUSAL, CALLBACK, HANG_UP, REPLY_KINDS };

#define MOUNT_PORT 635
#define MAX_CONNECTIONS 64
#define STEP_MS 2000
#define LATENCY ((struct sim_range){ 100, 100 })

static struct servers {
	const struct input *input;
	size_t next_part;
	struct sim_world *world;
	struct endpoint {
		struct env *env;
		struct env_listener *listener;
	} endpoints[8];
	size_t endpoint_count;
	struct rpc_conn *conns[MAX_CONNECTIONS];
	size_t conn_count;
} servers;

static void hang_up(void *conn, pt_err cause UNUSED)
{
	rpc_close(*(struct rpc_conn **)conn);
	*(struct rpc_conn **)conn = NULL;
}

static void ignore_reply(void *arg UNUSED, pt_err err UNUSED, struct slice results UNUSED)
{
}

static void called(void *arg, const struct rpc_call *call)
{
	struct rpc_conn *conn = *(struct rpc_conn **)arg;
	while (servers.next_part < servers.input->count) {
		const struct part *part = &servers.input->parts[servers.next_part++];
		enum reply_kind kind = part->kind % REPLY_KINDS;
		if (kind == ANSWER)
			rpc_reply(conn, call->xid, part->body);
		else if (kind == REFUSAL)
			rpc_refuse(conn, call->xid, RPC_REFUSE_PROGRAM);
		else if (kind == HANG_UP)
			hang_up(arg, PT_OK);
		if (kind != CALLBACK)
			return;
		rpc_send(conn,
			 &(struct rpc_call){ 0, NFS4_CALLBACK, NFS_CB, CB_COMPOUND,
					     .args = part->body },
			 0, ignore_reply, NULL);
	}
}

static void accepted(void *endpoint, struct env_stream *stream)
{
	static const struct rpc_handlers handlers = { .called = called, .failed = hang_up };
	if (servers.conn_count == MAX_CONNECTIONS) {
		env_stream_close(stream);
		return;
	}
	struct rpc_conn **conn = &servers.conns[servers.conn_count++];
	*conn = rpc_accept(((struct endpoint *)endpoint)->env, stream, 2 * MIB, &handlers, conn);
}

static void listen_on(struct sim_host *host, uint16_t port)
{
	struct endpoint *endpoint = &servers.endpoints[servers.endpoint_count++];
	struct address address = sim_host_address(host, port);
	endpoint->env = sim_host_env(host);
	INVARIANT(env_listen(endpoint->env, &address, accepted, endpoint, &endpoint->listener,
			     NULL) == PT_OK);
}

/* At the addresses of the simulated cluster. */
static void open_servers(const struct input *input)
{
	static const char *const data_ips[DATA_SERVERS] = { "10.0.1.1", "10.0.1.2", "10.0.1.3" };
	servers = (struct servers){ .input = input, .next_part = 1, .world = sim_world_new(1) };
	sim_world_set_latency(servers.world, LATENCY);
	struct sim_host *host = sim_host_new(servers.world, "server", "10.0.0.1");
	listen_on(host, NFS_PORT);
	listen_on(host, PORTMAP_PORT);
	listen_on(host, MOUNT_PORT);
	for (size_t i = 0; i < DATA_SERVERS; i++)
		listen_on(sim_host_new(servers.world, data_ips[i], data_ips[i]), DATA_SERVER_PORT);
}

static void close_servers(void)
{
	for (size_t i = 0; i < servers.conn_count; i++)
		rpc_close(servers.conns[i]);
	for (size_t i = 0; i < servers.endpoint_count; i++)
		env_listener_close(servers.endpoints[i].listener);
	sim_world_free(servers.world);
}

static bool is_set(void *flag)
{
	return *(bool *)flag;
}

/* The pNFS client */

static struct progress {
	struct sim_world *world;
	bool done, all_succeeded;
	struct client_result result;
} progress;

static void client_answered(void *arg UNUSED, const struct client_result *result)
{
	INVARIANT(!progress.done);
	free(text_of(result->data));
	for (size_t i = 0; i < result->entry_count; i++) {
		const char *name = result->entries[i].name;
		INVARIANT(name[0] && !strchr(name, '/') && strcmp(name, "..") != 0);
	}
	progress.result = *result;
	progress.all_succeeded &= result->err == PT_OK;
	progress.done = true;
}

/* Leaves the calling function if the client is left waiting. */
#define STEP(function, ...)                                                                        \
	do {                                                                                       \
		progress.done = false;                                                             \
		function(__VA_ARGS__, client_answered, NULL);                                      \
		if (!sim_world_run_until(progress.world, is_set, &progress.done, STEP_MS))         \
			return;                                                                    \
	} while (0)

static void use_names(struct client *client, const struct client_handle *root)
{
	STEP(client_readdir, client, root, 0, 0);
	STEP(client_symlink, client, root, "symbolic", "target");
	struct client_handle link = progress.result.handle;
	STEP(client_readlink, client, &link);
	STEP(client_mkdir, client, root, "made", 0755);
	struct client_handle dir = progress.result.handle;
	STEP(client_link, client, &link, &dir, "hard");
	STEP(client_rename, client, &dir, "hard", root, "moved");
	STEP(client_remove, client, root, "moved");
	STEP(client_setattr, client, &dir, &(struct client_new_attrs){ .set_mode = true });
	STEP(client_set_xattr, client, &dir, "key", slice_of_text("value"));
	STEP(client_get_xattr, client, &dir, "key");
	STEP(client_list_xattrs, client, &dir, 0);
	STEP(client_shut_down, client);
}

static void use_data(struct client *client, const struct client_handle *root)
{
	STEP(client_open, client, root, "new",
	     CLIENT_OPEN_READ | CLIENT_OPEN_WRITE | CLIENT_OPEN_CREATE | CLIENT_OPEN_LAYOUT, 0644);
	struct client_file *file = progress.result.file;
	if (progress.result.err != PT_OK)
		return;
	STEP(client_write, file, 0, slice_of_text("some data"));
	STEP(client_lock, file, 0, 10, true);
	STEP(client_read, file, 0, 100);
	STEP(client_deallocate, file, 2, 2);
	STEP(client_write, file, 20, slice_of_text("more"));
	STEP(client_test_lock, file, 0, 10, true);
	STEP(client_close, file);
	STEP(client_shut_down, client);
}

static void use_client(struct client *client, enum work work)
{
	STEP(client_lookup, client, NULL, VOLUME_NAME);
	struct client_handle root = progress.result.handle;
	(work == NAMES ? use_names : use_data)(client, &root);
}

static bool run_client(struct sim_world *world, enum work work)
{
	struct client_options options = { .servers = { 1, { { { 10, 0, 0, 1 }, NFS_PORT, 4 } } },
					  .minor_version = 2,
					  .no_layouts = work == DATA_WITHOUT_LAYOUTS };
	progress = (struct progress){ .world = world, .all_succeeded = true };
	struct client *client =
		client_new(sim_host_env(sim_host_new(world, "client", "10.0.2.99")), &options);
	use_client(client, work);
	client_free(client);
	return progress.done && progress.all_succeeded;
}

/* The engine */

static void engine_answered(void *request, const struct engine_result *result)
{
	const struct engine_request *asked = request;
	INVARIANT(!progress.done && (result->err == PT_OK || result->message[0]));
	INVARIANT(result->locator.len <= ENGINE_MAX_LOCATOR_BYTES);
	INVARIANT(asked->op != ENGINE_READ || result->data.len <= asked->length);
	INVARIANT(asked->op != ENGINE_LIST || !result->data.len ||
		  result->data.data[result->data.len - 1] == '\0');
	struct reader entries = reader_of(result->data);
	for (struct source_entry entry;
	     (asked->op == ENGINE_BROWSE || asked->op == ENGINE_DESCRIBE) &&
	     source_entry_next(&entries, &entry);)
		INVARIANT(entry.complete || asked->op == ENGINE_BROWSE);
	free(text_of(result->data));
	progress.all_succeeded = result->err == PT_OK;
	progress.done = true;
}

static bool run_engine(enum work work, enum engine_op op)
{
	bool stock = work != PONTOON_ENGINE;
	const struct engine *engine = stock ? &nfs3_stock_engine : &nfs3_pontoon_engine;
	struct engine_request request = { op,
					  "name",
					  { 4, "file" },
					  { 7, 8 },
					  { 6, "source" },
					  .length = 8,
					  .data = slice_of_text("12345678"),
					  .timeout_ms = STEP_MS };
	void *server;
	if (work == SOURCE_ENGINE) {
		engine = engine->as_source;
		if (op != ENGINE_BROWSE && op != ENGINE_DESCRIBE)
			request.locator = source_locator(
				&(struct source_entry){ .handle = slice_of_text("file"),
							.size = 8 },
				8);
	}
	progress = (struct progress){ 0 };
	INVARIANT(engine->open(NULL, sim_host_env(sim_host_new(servers.world, "mds", "10.0.2.99")),
			       stock ? "nfs://server:4049/export" : "pontoon://10.0.0.1:4049",
			       &server, NULL) == PT_OK);
	engine->submit(server, &request, engine_answered, &request);
	INVARIANT(sim_world_run_until(servers.world, is_set, &progress.done, STEP_MS + 100));
	engine->close(server);
	return progress.all_succeeded;
}

bool fuzz_run(const struct input *input)
{
	enum work work = input->parts[0].kind % WORKS;
	struct reader op = reader_of(input->parts[0].body);
	open_servers(input);
	bool succeeded = work < STOCK_ENGINE
				 ? run_client(servers.world, work)
				 : run_engine(work, read_u8(&op) % (ENGINE_DESCRIBE + 1));
	close_servers();
	return succeeded;
}

/* Seeds */

static struct recording {
	bool on;
	size_t count;
	struct recorded {
		rpc_done *done;
		void *arg;
		struct buf bytes;
		enum reply_kind kind;
	} parts[FUZZ_MAX_PARTS - 1];
} recording;

static void record_reply(void *arg, pt_err err, struct slice results)
{
	struct recorded *part = arg;
	buf_put(&part->bytes, results.data, results.len);
	part->done(part->arg, err, results);
}

typedef void rpc_sender(struct rpc_conn *conn, const struct rpc_call *call, uint64_t timeout_ms,
			rpc_done *done, void *arg);
rpc_sender __real_rpc_send, __wrap_rpc_send;

void __wrap_rpc_send(struct rpc_conn *conn, const struct rpc_call *call, uint64_t timeout_ms,
		     rpc_done *done, void *arg)
{
	INVARIANT(!recording.on || recording.count < ARRAY_LEN(recording.parts));
	struct recorded *part = &recording.parts[recording.count];
	if (recording.on && call->program == NFS_PROGRAM) {
		recording.count++;
		*part = (struct recorded){ done, arg };
		done = record_reply;
		arg = part;
	} else if (recording.on && call->program == NFS4_CALLBACK) {
		recording.count++;
		buf_put(&part->bytes, call->args.data, call->args.len);
		part->kind = CALLBACK;
	}
	__real_rpc_send(conn, call, timeout_ms, done, arg);
}

static void seed_client(enum work work)
{
	stage_open();
	sim_host_freeze(alice->host);
	sim_world_set_latency(cluster.world, LATENCY);
	recording = (struct recording){ .on = true };
	INVARIANT(run_client(cluster.world, work));
	recording.on = false;
	stage_close();
	seed_part(work, slice_of("", 0));
	for (size_t i = 0; i < recording.count; i++)
		seed_take(recording.parts[i].kind, &recording.parts[i].bytes);
	seed_end();
}

static const fattr3 attributes = { NF3REG, 0640, 1, 7, 8, 8 };

static void put_attributes(struct buf *out)
{
	XDR_PUT(out, post_op_attr, (&(post_op_attr){ true, { attributes } }));
}

/* One letter for each kind of reply. */
static void put_engine_reply(struct buf *out, char letter)
{
	const wcc_data changed = { .after = { true, { attributes } } };
	switch (letter) {
	case 'p':
		PUT_WORDS(out, MOUNT_PORT);
		break;
	case 'm':
		PUT_WORDS(out, MNT3_OK, 4, 1, 1, RPC_FLAVOR_SYS);
		break;
	case 'i':
		XDR_PUT(out, FSINFO3res,
			(&(FSINFO3res){ NFS3_OK, { { .rtmax = 4096, .wtmax = 4096 } } }));
		break;
	case 'f':
		XDR_PUT(out, FSSTAT3res, (&(FSSTAT3res){ NFS3_OK, { { .tbytes = GIB } } }));
		break;
	case 'g':
		XDR_PUT(out, GETATTR3res, (&(GETATTR3res){ NFS3_OK, { { attributes } } }));
		break;
	case 's':
		XDR_PUT(out, SETATTR3res, (&(SETATTR3res){ NFS3_OK, { { changed } } }));
		break;
	case 'w':
		XDR_PUT(out, WRITE3res, (&(WRITE3res){ NFS3_OK, { { changed, 4 } } }));
		break;
	case 'c':
		XDR_PUT(out, COMMIT3res, (&(COMMIT3res){ NFS3_OK, { { changed } } }));
		break;
	case 'n': /* CREATE */
		PUT_WORDS(out, NFS3_OK, true, 4, 2);
		put_attributes(out);
		break;
	case 'l': /* LOOKUP */
		PUT_WORDS(out, NFS3_OK, 4, 2);
		put_attributes(out);
		break;
	case 'r': /* READ */
		PUT_WORDS(out, NFS3_OK, false, 4, false, 4, 0x64617461);
		break;
	case 'd': /* READDIR */
		PUT_WORDS(out, NFS3_OK, false, 0, 1, true, 0, 2, 4, 0x6e616d65, 0, 3, false, false);
		break;
	case 'D': /* READDIRPLUS */
		PUT_WORDS(out, NFS3_OK, false, 0, 1, true, 0, 2, 4, 0x6e616d65, 0, 3);
		put_attributes(out);
		PUT_WORDS(out, true, 4, 2, false, false);
		break;
	case 'L': /* LOOKUP, of a symbolic link */
		PUT_WORDS(out, NFS3_OK, 4, 2);
		XDR_PUT(out, post_op_attr, (&(post_op_attr){ true, { { NF3LNK } } }));
		break;
	case 't': /* READLINK */
		PUT_WORDS(out, NFS3_OK, false, 4, 0x6e616d65);
		break;
	case 'a': /* ACCESS */
		PUT_WORDS(out, NFS3_OK, false, ACCESS3_READ);
		break;
	default: /* COPY, or REMOVE */
		PUT_WORDS(out, NFS3_OK, 0, 0);
	}
}

static void seed_engine(enum work work, uint8_t op, const char *replies)
{
	char script[16];
	text_format(script, sizeof(script), "%smi%s", work == STOCK_ENGINE ? "p" : "", replies);
	seed_part(work, slice_of(&op, 1));
	if (work == STOCK_ENGINE)
		seed_part(REFUSAL, slice_of("", 0));
	for (const char *letter = script; *letter; letter++) {
		struct buf out = { 0 };
		put_engine_reply(&out, *letter);
		seed_take(ANSWER, &out);
	}
	seed_end();
}

void fuzz_add_seeds(void)
{
	static const char *const scripts[][2] = {
		/* From pontoon-ds, and from a stock server. */
		[ENGINE_PROBE] = { "f", "gsf" },
		[ENGINE_CREATE] = { "n", "ncg" },
		[ENGINE_REMOVE] = { "-" },
		[ENGINE_FENCE] = { "s", "scg" },
		[ENGINE_TRUNCATE] = { "s", "scg" },
		[ENGINE_STAT] = { "g" },
		[ENGINE_READ] = { "rr" },
		[ENGINE_WRITE] = { "ww" },
		[ENGINE_COMMIT] = { "c" },
		[ENGINE_LIST] = { "d" },
		[ENGINE_COPY] = { "-" },
		[ENGINE_LOOKUP] = { "l" },
	};
	for (enum work work = NAMES; work < STOCK_ENGINE; work++)
		seed_client(work);
	seed_engine(SOURCE_ENGINE, ENGINE_PROBE, "g");
	seed_engine(SOURCE_ENGINE, ENGINE_READ, "rrg");
	seed_engine(SOURCE_ENGINE, ENGINE_BROWSE, "D");
	seed_engine(SOURCE_ENGINE, ENGINE_DESCRIBE, "la");
	seed_engine(SOURCE_ENGINE, ENGINE_DESCRIBE, "Lt");
	for (size_t op = 0; op < ARRAY_LEN(scripts); op++) {
		seed_engine(PONTOON_ENGINE, op, scripts[op][0]);
		if (scripts[op][1])
			seed_engine(STOCK_ENGINE, op, scripts[op][1]);
	}
}
