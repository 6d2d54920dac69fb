/* The client against one small server that plays the metadata server and two mirrors. */
#include <setjmp.h>
#include <stdarg.h>

#include "client/file.h"
#include "client/private.h"
#include "rpc/nfs3.h"
#include "tests/sim/env/sim_env.h"

#include <cmocka.h>

#define SIZE (3 * MIB)

struct peer {
	struct rig *rig;
	struct rpc_conn *conn;
};

struct rig {
	struct sim_world *world;
	struct env *env;
	struct env_listener *listener;
	struct client *client;
	struct peer peers[64];
	size_t peer_count;
	uint8_t cached[2][SIZE], durable[2][SIZE];
	uint64_t verifiers[2], size;
	uint32_t uid, error_reports;
	bool shared; /* A write layout needs the read layouts back first. */
	bool read_layout_out;
	nfsstat4 failure; /* Of every operation on a file. */
	nfsstat4 refusal; /* Of the next `refused_op`. */
	uint32_t refused_op;
	uint32_t conflicts, recalls, closes, returns_with_close;
	CLONE4args clone;
	uint64_t size_at_clone;
	uint8_t durable_at_clone[2];
	struct client_result result;
	bool answered;
};

static void put_zeros(struct buf *out, size_t words)
{
	while (words--)
		buf_put_u32(out, 0);
}

static void serve_data(struct rig *rig, const struct rpc_call *call, struct buf *out)
{
	struct reader in = reader_of(call->args);
	uint8_t mirror = codec_read_opaque(&in, 1).data[0];
	uint64_t offset = read_u64(&in);
	uint32_t len = read_u32(&in);
	buf_put_u32(out, call->cred.uid == rig->uid ? NFS3_OK : NFS3ERR_ACCES);
	put_zeros(out, call->procedure == NFSPROC3_READ ? 1 : 2);
	if (call->cred.uid != rig->uid)
		return;
	if (call->procedure == NFSPROC3_READ) {
		buf_put_u32(out, len);
		buf_put_u32(out, false);
		codec_put_opaque(out, slice_of(rig->cached[mirror] + offset, len));
		return;
	}
	if (call->procedure == NFSPROC3_WRITE) {
		read_u32(&in);
		memcpy(rig->cached[mirror] + offset, codec_read_opaque(&in, len).data, len);
		buf_put_u32(out, len);
		buf_put_u32(out, UNSTABLE);
	} else {
		memcpy(rig->durable[mirror], rig->cached[mirror], SIZE);
	}
	buf_put_u64(out, rig->verifiers[mirror]);
}

static void grant(struct rig *rig, struct slice args, struct buf *out)
{
	LAYOUTGET4args get;
	assert_true(XDR_TAKE(&args, LAYOUTGET4args, &get));
	rig->read_layout_out |= get.loga_iomode == LAYOUTIOMODE4_READ;
	char uid[16], names[2] = { 0, 1 };
	text_format(uid, sizeof(uid), "%u", rig->uid);
	nfs_fh4 handles[2] = { { 1, &names[0] }, { 1, &names[1] } };
	ff_data_server4 servers[2];
	ff_mirror4 mirrors[2];
	for (int i = 0; i < 2; i++) {
		servers[i] = (ff_data_server4){ .ffds_fh_vers = { 1, &handles[i] },
						.ffds_user = compound_text(uid),
						.ffds_group = compound_text(uid) };
		mirrors[i] = (ff_mirror4){ { 1, &servers[i] } };
	}
	struct buf body = { 0 };
	XDR_PUT(&body, ff_layout4, (&(ff_layout4){ .ffl_mirrors = { 2, mirrors } }));
	layout4 layout = { get.loga_offset / MIB * MIB,
			   MIB,
			   get.loga_iomode,
			   { LAYOUT4_FLEX_FILES, { (u_int)body.len, (char *)body.data } } };
	XDR_PUT(out, LAYOUTGET4resok, (&(LAYOUTGET4resok){ .logr_layout = { 1, &layout } }));
	buf_free(&body);
}

static void describe_device(struct buf *out)
{
	netaddr4 path = { "tcp", "10.0.0.1.15.160" };
	ff_device_versions4 version = { 3, 0, 256 * KIB, 256 * KIB, false };
	struct buf body = { 0 };
	XDR_PUT(&body, ff_device_addr4, (&(ff_device_addr4){ { 1, &path }, { 1, &version } }));
	buf_put_u32(out, LAYOUT4_FLEX_FILES);
	codec_put_opaque(out, buf_slice(&body));
	put_zeros(out, 1);
	buf_free(&body);
}

/* Returns whether the COMPOUND goes on. */
static bool serve_op(struct rig *rig, uint32_t op, struct reader *in, struct buf *out)
{
	channel_attrs4 channel = { 0, 2 * MIB, 2 * MIB, KIB, 16, 16, { 0 } };
	switch (op) {
	case OP_SEQUENCE:
		buf_put(out, read_bytes(in, 32).data, 24);
		put_zeros(out, 3);
		return true;
	case OP_PUTFH:
		codec_read_opaque(in, NFS4_FHSIZE);
		return true;
	case OP_PUTROOTFH:
	case OP_SAVEFH:
		return true;
	case OP_EXCHANGE_ID:
		XDR_PUT(out, EXCHANGE_ID4resok,
			&(EXCHANGE_ID4resok){ .eir_flags = EXCHGID4_FLAG_USE_PNFS_MDS });
		break;
	case OP_CREATE_SESSION:
		XDR_PUT(out, CREATE_SESSION4resok,
			&(CREATE_SESSION4resok){ .csr_fore_chan_attrs = channel });
		break;
	case OP_OPEN:
		XDR_PUT(out, OPEN4resok, &(OPEN4resok){ .rflags = 0 });
		buf_put_u32(out, OP_GETFH);
		buf_put_u32(out, NFS4_OK);
		codec_put_opaque(out, slice_of_text("file"));
		break;
	case OP_GETATTR:
		attrs_put_new(out,
			      &(struct client_new_attrs){ .set_size = true, .size = rig->size });
		break;
	case OP_CLONE:
		assert_true(XDR_TAKE(&in->rest, CLONE4args, &rig->clone));
		rig->size_at_clone = rig->size;
		memcpy(rig->durable_at_clone, rig->durable[1], sizeof(rig->durable_at_clone));
		break;
	case OP_LAYOUTGET:
		grant(rig, in->rest, out);
		break;
	case OP_GETDEVICEINFO:
		describe_device(out);
		break;
	case OP_LAYOUTCOMMIT:
		rig->size = MAX(rig->size, load_u64(in->rest.data + 40) + 1);
		break;
	case OP_LAYOUTRETURN:
		rig->error_reports += load_u32(in->rest.data + 52);
		rig->read_layout_out = false;
		read_bytes(in, 48);
		codec_read_opaque(in, KIB * 4);
		put_zeros(out, 1);
		rig->returns_with_close += in->rest.len > 0;
		return true;
	case OP_CLOSE:
		rig->closes++;
		break;
	default:
		break;
	}
	return false;
}

static void on_recalled(void *arg UNUSED, pt_err err, struct slice results)
{
	assert_int_equal(err, PT_OK);
	assert_int_equal(load_u32(results.data), NFS4_OK);
}

static void recall(struct peer *peer)
{
	struct buf args = { 0 };
	put_zeros(&args, 3); /* The tag, minor version and ident. */
	buf_put_u32(&args, 2);
	buf_put_u32(&args, OP_CB_SEQUENCE);
	XDR_PUT(&args, CB_SEQUENCE4args,
		&(CB_SEQUENCE4args){ .csa_sequenceid = ++peer->rig->recalls });
	layoutrecall_file4 whole = { .lor_fh = { 4, "file" }, .lor_length = NFS4_UINT64_MAX };
	CB_LAYOUTRECALL4args layouts = { .clora_type = LAYOUT4_FLEX_FILES,
					 .clora_iomode = LAYOUTIOMODE4_ANY,
					 .clora_recall = { LAYOUTRECALL4_FILE, { whole } } };
	buf_put_u32(&args, OP_CB_LAYOUTRECALL);
	XDR_PUT(&args, CB_LAYOUTRECALL4args, &layouts);
	struct rpc_call call = { .program = NFS4_CALLBACK,
				 .version = 1,
				 .procedure = CB_COMPOUND,
				 .args = buf_slice(&args) };
	rpc_send(peer->conn, &call, 10000, on_recalled, NULL);
	buf_free(&args);
}

static nfsstat4 status_of(struct peer *peer, uint32_t op, struct slice args)
{
	struct rig *rig = peer->rig;
	if (rig->failure && op != OP_SEQUENCE && op != OP_PUTFH)
		return rig->failure;
	if (op == rig->refused_op) {
		rig->refused_op = 0;
		return rig->refusal;
	}
	LAYOUTGET4args get;
	if (op != OP_LAYOUTGET || !rig->shared || !rig->read_layout_out ||
	    !XDR_TAKE(&args, LAYOUTGET4args, &get) || get.loga_iomode != LAYOUTIOMODE4_RW)
		return NFS4_OK;
	if (++rig->conflicts == 3) /* The recall is slow to arrive. */
		recall(peer);
	return NFS4ERR_RECALLCONFLICT;
}

static void on_called(void *arg, const struct rpc_call *call)
{
	struct peer *peer = arg;
	struct buf out = { 0 };
	if (call->version == NFS_V3) {
		serve_data(peer->rig, call, &out);
	} else if (call->procedure == NFSPROC4_COMPOUND) {
		struct reader in = reader_of(call->args);
		read_u64(&in);
		uint32_t count = read_u32(&in);
		put_zeros(&out, 2);
		buf_put_u32(&out, count);
		for (bool more = true; more && count--;) {
			uint32_t op = read_u32(&in);
			buf_put_u32(&out, op);
			nfsstat4 status = status_of(peer, op, in.rest);
			buf_put_u32(&out, status);
			store_u32(out.data, status);
			more = status == NFS4_OK && serve_op(peer->rig, op, &in, &out);
		}
	}
	rpc_reply(peer->conn, call->xid, buf_slice(&out));
	buf_free(&out);
}

static void on_failed(void *arg UNUSED, pt_err cause UNUSED)
{
}

static void on_accepted(void *arg, struct env_stream *stream)
{
	static const struct rpc_handlers handlers = { .called = on_called, .failed = on_failed };
	struct rig *rig = arg;
	assert_true(rig->peer_count < ARRAY_LEN(rig->peers));
	struct peer *peer = &rig->peers[rig->peer_count++];
	*peer = (struct peer){ rig, rpc_accept(rig->env, stream, 2 * MIB, &handlers, peer) };
}

static void on_done(void *arg, const struct client_result *result)
{
	struct rig *rig = arg;
	rig->result = *result;
	rig->answered = true;
}

static bool is_answered(void *arg)
{
	return ((struct rig *)arg)->answered;
}

static void expect(struct rig *rig, pt_err err)
{
	assert_true(sim_world_run_until(rig->world, is_answered, rig, 60000));
	assert_int_equal(rig->result.err, err);
	rig->answered = false;
}

static void disturb(struct rig *rig, struct client *client, int round)
{
	if (round % 4 == 1) {
		rig->uid++; /* A fence. */
	} else if (round % 4 == 2) {
		memcpy(rig->cached[1], rig->durable[1], SIZE); /* A mirror restarts. */
		rig->verifiers[1]++;
	} else if (round % 4 == 3) {
		client_drop_connection(client);
	}
}

static int setup(void **state)
{
	struct rig *rig = *state = mem_zalloc(sizeof(*rig));
	rig->world = sim_world_new(1);
	struct sim_host *server = sim_host_new(rig->world, "server", "10.0.0.1");
	rig->env = sim_host_env(server);
	struct client_options options = {
		.servers = { 2, { sim_host_address(server, 3999), sim_host_address(server, 4000) } }
	};
	assert_int_equal(env_listen(rig->env, &options.servers.addresses[1], on_accepted, rig,
				    &rig->listener, NULL),
			 PT_OK);
	rig->client =
		client_new(sim_host_env(sim_host_new(rig->world, "client", "10.0.0.2")), &options);
	return 0;
}

static int teardown(void **state)
{
	struct rig *rig = *state;
	client_free(rig->client);
	for (size_t i = 0; i < rig->peer_count; i++)
		rpc_close(rig->peers[i].conn);
	env_listener_close(rig->listener);
	sim_world_free(rig->world);
	free(rig);
	return 0;
}

static struct client_file *open_file(struct rig *rig)
{
	client_open(rig->client, &(struct client_handle){ 0 }, "f",
		    CLIENT_OPEN_READ | CLIENT_OPEN_WRITE, 0, on_done, rig);
	expect(rig, PT_OK);
	return rig->result.file;
}

static void write_text(struct rig *rig, struct client_file *file, uint64_t offset, const char *text,
		       pt_err err)
{
	client_write(file, offset, slice_of_text(text), on_done, rig);
	expect(rig, err);
}

static void writes_survive_fences_restarts_and_reconnects(void **state)
{
	struct rig *rig = *state;
	struct client *client = rig->client;
	struct client_file *file = open_file(rig);
	uint8_t *model = mem_zalloc(SIZE);
	uint64_t end = 0;
	for (int round = 0; round < 23; round++) {
		uint64_t offset = sim_world_random(rig->world, 2 * MIB),
			 len = 1 + sim_world_random(rig->world, MIB);
		memset(model + offset, round + 1, len);
		end = MAX(end, offset + len);
		client_write(file, offset, slice_of(model + offset, len), on_done, rig);
		expect(rig, PT_OK);
		disturb(rig, client, round);
	}
	client_close(file, on_done, rig);
	expect(rig, PT_OK);
	assert_int_equal(memcmp(rig->durable[0], model, SIZE), 0);
	assert_int_equal(memcmp(rig->durable[1], model, SIZE), 0);
	assert_int_equal(rig->size, end);
	assert_true(rig->error_reports > 0);
	assert_int_equal(client_stats(client)->mds_bytes_written, 0);
	assert_int_equal(client_stats(client)->sessions_lost, 0);
	free(model);
}

static void a_long_run_of_writes_is_committed_on_the_way_and_survives_a_restart(void **state)
{
	struct rig *rig = *state;
	struct client_file *file = open_file(rig);
	char model[200 * 3 + 1];
	for (size_t i = 0; i < 200; i++) {
		text_format(model + 3 * i, 4, "%03zu", i);
		write_text(rig, file, 3 * i, model + 3 * i, PT_OK);
		if (i == 100) {
			assert_memory_equal(rig->durable[1], "000001", 6);
			disturb(rig, rig->client, 2);
		}
	}
	client_close(file, on_done, rig);
	expect(rig, PT_OK);
	assert_true(client_stats(rig->client)->rewrites > 0);
	assert_string_equal((char *)rig->durable[0], model);
	assert_string_equal((char *)rig->durable[1], model);
}

static void a_write_waits_until_its_own_read_layout_is_recalled(void **state)
{
	struct rig *rig = *state;
	rig->size = MIB;
	rig->shared = true;
	struct client_file *file = open_file(rig);
	client_read(file, 0, 4, on_done, rig);
	expect(rig, PT_OK);
	write_text(rig, file, 0, "mine", PT_OK);
	client_close(file, on_done, rig);
	expect(rig, PT_OK);
	assert_true(rig->conflicts >= 3);
	assert_memory_equal(rig->durable[1], "mine", 4);
	assert_int_equal(client_stats(rig->client)->mds_bytes_written, 0);
}

static void a_clone_follows_its_data_but_no_layoutcommit(void **state)
{
	struct rig *rig = *state;
	struct client_file *source = open_file(rig), *target = open_file(rig);
	write_text(rig, source, 0, "ab", PT_OK);
	client_clone(source, target, MIB, 2 * MIB, on_done, rig);
	expect(rig, PT_OK);
	assert_memory_equal(rig->durable_at_clone, "ab", 2);
	assert_int_equal(rig->size_at_clone, 0);
	assert_int_equal(rig->clone.cl_src_offset, MIB);
	assert_int_equal(rig->clone.cl_dst_offset, MIB);
	assert_int_equal(rig->clone.cl_count, 2 * MIB);
	client_close(source, on_done, rig);
	expect(rig, PT_OK);
	assert_int_equal(rig->size, 2);
}

static void refuse_once(struct rig *rig, uint32_t op, nfsstat4 status)
{
	rig->refused_op = op;
	rig->refusal = status;
}

static void the_last_close_returns_the_layout_and_closes_whatever_comes_of_that(void **state)
{
	static const uint32_t refusals[][2] = { { 0, NFS4_OK },
						{ OP_LAYOUTRETURN, NFS4ERR_OLD_STATEID },
						{ OP_LAYOUTRETURN, NFS4ERR_BAD_STATEID },
						{ OP_CLOSE, NFS4ERR_DELAY } };
	struct rig *rig = *state;
	for (size_t i = 0; i < ARRAY_LEN(refusals); i++) {
		struct client_file *file = open_file(rig);
		refuse_once(rig, OP_LAYOUTGET, NFS4ERR_LAYOUTTRYLATER);
		client_get_layout(file, 0, false, on_done, rig);
		expect(rig, PT_OK);
		assert_true(rig->read_layout_out);
		refuse_once(rig, refusals[i][0], (nfsstat4)refusals[i][1]);
		client_close(file, on_done, rig);
		expect(rig, PT_OK);
		assert_int_equal(rig->closes, i + 1);
		assert_int_equal(rig->read_layout_out, refusals[i][1] == NFS4ERR_BAD_STATEID);
	}
	assert_int_equal(rig->returns_with_close, 2);
}

static bool has_no_inode(void *client)
{
	return map_count(&((struct client *)client)->inodes) == 0;
}

/* With a layout, a write that is not durable, and perhaps a fence. */
static void lose_an_open_file(struct rig *rig, nfsstat4 failure, bool fence)
{
	struct client_file *file = open_file(rig);
	write_text(rig, file, 0, "unstable", PT_OK);
	rig->failure = failure;
	rig->uid += fence;
	write_text(rig, file, MIB, "late", client_error_of(failure));
	client_read(file, 2 * MIB, 4, on_done, rig);
	expect(rig, client_error_of(failure));
	client_close(file, on_done, rig);
	expect(rig, client_error_of(failure));
	assert_true(sim_world_run_until(rig->world, has_no_inode, rig->client, 60000));
	rig->failure = NFS4_OK;
}

static void a_lost_file_or_open_closes_and_leaves_nothing(void **state)
{
	static const nfsstat4 failures[] = { NFS4ERR_STALE, NFS4ERR_ADMIN_REVOKED,
					     NFS4ERR_BAD_STATEID };
	struct rig *rig = *state;
	for (size_t i = 0; i < 2 * ARRAY_LEN(failures); i++) {
		lose_an_open_file(rig, failures[i / 2], i % 2);
		/* What stays is the one device, and the connection to it. */
		assert_int_equal(owned_count(rig->client), 2);
	}
}

#define CASE(test) cmocka_unit_test_setup_teardown(test, setup, teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		CASE(writes_survive_fences_restarts_and_reconnects),
		CASE(a_long_run_of_writes_is_committed_on_the_way_and_survives_a_restart),
		CASE(a_write_waits_until_its_own_read_layout_is_recalled),
		CASE(a_clone_follows_its_data_but_no_layoutcommit),
		CASE(the_last_close_returns_the_layout_and_closes_whatever_comes_of_that),
		CASE(a_lost_file_or_open_closes_and_leaves_nothing),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
