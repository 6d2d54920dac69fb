/* COMPOUNDs in a live session of a real metadata server, and the replies to its callbacks. */
#include "client/inode.h"
#include "client/private.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/stage.h"

/* The low bits of a part's kind. */
enum action {
	IN_SESSION,	/* A minor version, a count and operations; SEQUENCE is put in front. */
	WHOLE,		/* All the arguments of a COMPOUND. */
	CALLBACK_REPLY, /* For the next callback that has none yet. */
	DISTURB,	/* The first byte picks an enum disturbance. */
	ACTION_MASK = 3,
};

enum flag { CACHED = 4, AS_USER = 8, NO_WAIT = 16, REPEATED = 32 };
enum disturbance { SNAPSHOT, RESTART, PAUSE, DISTURBANCES };

#define SLOTS 4 /* The session's last ones. Alice uses the first. */

static struct stage stage;

static struct session_use {
	const struct input *input;
	struct rpc_conn *conn;
	size_t next_callback_reply, outstanding, sent;
	uint32_t sequences[SLOTS];
	bool accepted;
} use;

static void answered(void *sequence, pt_err err, struct slice results)
{
	CHECK(err == PT_OK || err == PT_ERR_PROTOCOL, "a COMPOUND gets %s", error_text(err));
	struct compound_reply reply;
	reply_parse(&reply, err, results);
	CHECK(err != PT_OK || !reply.in.failed, "the reply to a COMPOUND is malformed");
	if (cluster.verbose)
		print_message("a COMPOUND gets status %d\n", reply.status);
	use.accepted &= reply.status == NFS4_OK;
	if (sequence && !reply_next(&reply, OP_SEQUENCE))
		--*(uint32_t *)sequence;
	use.outstanding--;
}

static void called_back(void *arg UNUSED, const struct rpc_call *call)
{
	while (use.next_callback_reply < use.input->count) {
		const struct part *part = &use.input->parts[use.next_callback_reply++];
		if ((part->kind & ACTION_MASK) == CALLBACK_REPLY && part->body.len % 4 == 0) {
			rpc_reply(use.conn, call->xid, part->body);
			return;
		}
	}
	rpc_refuse(use.conn, call->xid, RPC_REFUSE_SYSTEM_ERROR);
}

static void failed(void *arg UNUSED, pt_err cause)
{
	cluster_fail("the server hangs up: %s", error_text(cause));
}

static void send_compound(struct buf *args, unsigned flags, uint32_t *sequence)
{
	references_resolve(args);
	uint32_t id = flags & AS_USER ? 1000 : 0;
	struct rpc_call call = { .program = NFS4_PROGRAM,
				 .version = NFS_V4,
				 .procedure = NFSPROC4_COMPOUND,
				 .cred = { RPC_FLAVOR_SYS, id, id },
				 .args = buf_slice(args) };
	for (int copies = flags & REPEATED ? 2 : 1; copies > 0; copies--, sequence = NULL) {
		use.outstanding++;
		rpc_send(use.conn, &call, 0, answered, sequence);
	}
	buf_free(args);
}

static void send_in_session(struct slice body, unsigned flags)
{
	struct reader in = reader_of(body);
	size_t slot = use.sent++ % SLOTS;
	SEQUENCE4args sequence = { .sa_sequenceid = ++use.sequences[slot],
				   .sa_slotid = SPARE_SLOT - slot,
				   .sa_highest_slotid = SPARE_SLOT,
				   .sa_cachethis = (flags & CACHED) != 0 };
	memcpy(sequence.sa_sessionid, alice->client->session, sizeof(sessionid4));
	struct buf args = { 0 };
	uint32_t minor_version = read_u32(&in);
	PUT_WORDS(&args, 0, minor_version, read_u32(&in) + 1, OP_SEQUENCE);
	XDR_PUT(&args, SEQUENCE4args, &sequence);
	buf_put(&args, in.rest.data, in.rest.len);
	send_compound(&args, flags, &use.sequences[slot]);
}

static bool all_are_answered(void)
{
	return use.outstanding == 0;
}

static void connect_with_back_channel(void)
{
	static const struct rpc_handlers handlers = { .called = called_back, .failed = failed };
	struct address address = sim_host_address(cluster.nodes[0].host, NFS_PORT);
	use.conn =
		rpc_connect(sim_host_env(cluster.director), &address, 0, 2 * MIB, &handlers, NULL);
	struct buf args = { 0 };
	PUT_WORDS(&args, 0, 1, 1, OP_BIND_CONN_TO_SESSION);
	buf_put(&args, alice->client->session, sizeof(sessionid4));
	PUT_WORDS(&args, CDFC4_BACK_OR_BOTH, false);
	send_compound(&args, 0, NULL);
	run_until(all_are_answered, "the back channel");
}

static void disturb(enum disturbance how)
{
	if (how == SNAPSHOT) {
		API(NULL, "POST " SNAPSHOTS " {'name':'s%" PRIu64 "'}", tick());
	} else if (how == PAUSE) {
		sleep_ms(2 * RECALL_MS);
	} else {
		rpc_close(use.conn);
		use.outstanding = 0;
		stage_restart();
		connect_with_back_channel();
	}
}

static void add_handle(const struct client_handle *handle)
{
	reference_add(handle->bytes, handle->len);
}

static void open_stage(void)
{
	stage = stage_open();
	const struct client_file *file = stage.file.file;
	references_clear();
	add_handle(&alice->root);
	add_handle(&stage.dir);
	add_handle(&stage.link);
	add_handle(&stage.file.handle);
	add_handle(&stage.other.handle);
	reference_add(alice->client->session, sizeof(sessionid4));
	reference_add(file->stateid.other, NFS4_OTHER_SIZE);
	reference_add(file->lock_stateid.other, NFS4_OTHER_SIZE);
	reference_add(file->inode->layout_stateid.other, NFS4_OTHER_SIZE);
	reference_add(stage.other.file->stateid.other, NFS4_OTHER_SIZE);
	reference_add(file->inode->segments->mirrors[0].device_id, sizeof(deviceid4));
	uint8_t id[8];
	store_u64(id, alice->client->id);
	reference_add(id, sizeof(id));
}

const bool fuzz_wants_batches = true;

bool fuzz_run(const struct input *input)
{
	open_stage();
	sim_host_freeze(alice->host); /* The input speaks for her from here on. */
	use = (struct session_use){ .input = input, .accepted = true };
	connect_with_back_channel();
	for (const struct part *part = input->parts; part < input->parts + input->count; part++) {
		enum action action = part->kind & ACTION_MASK;
		if (action == IN_SESSION) {
			send_in_session(part->body, part->kind);
		} else if (action == WHOLE) {
			struct buf args = { 0 };
			buf_put(&args, part->body.data, part->body.len);
			send_compound(&args, part->kind, NULL);
		} else if (action == DISTURB && part->body.len) {
			disturb(part->body.data[0] % DISTURBANCES);
		}
		if (!(part->kind & NO_WAIT))
			run_until(all_are_answered, "the reply to a COMPOUND");
	}
	run_until(all_are_answered, "the last replies");
	rpc_close(use.conn);
	stage_close();
	return use.accepted;
}

/* Seeds */

static struct compound ops;

#define ADD(...) COMPOUND_ADD(&ops, __VA_ARGS__)
#define TEXT(text) compound_text(text)
#define BYTES(text)                                                                                \
	{                                                                                          \
		sizeof(text) - 1, (char *)(text)                                                   \
	}
#define BODY(buf)                                                                                  \
	{                                                                                          \
		(u_int)(buf).len, (char *)(buf).data                                               \
	}

static void at(const struct client_handle *handle)
{
	compound_put_handle(&ops, handle);
}

static void end_compound(uint8_t kind)
{
	struct buf body = { 0 };
	if ((kind & ACTION_MASK) == WHOLE)
		buf_put_u32(&body, 0);
	PUT_WORDS(&body, 2, ops.op_count);
	references_insert(&ops.ops);
	buf_put(&body, ops.ops.data, ops.ops.len);
	seed_take(kind, &body);
	buf_free(&ops.ops);
	ops = (struct compound){ 0 };
}

static void end_seed(void)
{
	end_compound(IN_SESSION);
	seed_end();
}

static stateid4 latest(stateid4 stateid)
{
	stateid.seqid = 0;
	return stateid;
}

static const stateid4 current = { .seqid = 1 };
static uint32_t readable[] = {
	UINT32_MAX, ~(1u << (FATTR4_TIME_ACCESS_SET - 32) | 1u << (FATTR4_TIME_MODIFY_SET - 32)),
	1u << (FATTR4_SUPPATTR_EXCLCREAT - 64) | 1u << (FATTR4_LAYOUT_BLKSIZE - 64)
};

static void seed_reading(void)
{
	compound_op(&ops, OP_PUTROOTFH);
	ADD(READDIR, .maxcount = 4096, .attr_request = { 3, readable });
	ADD(GETATTR, { 3, readable });
	ADD(LOOKUP, TEXT(VOLUME_NAME));
	ADD(READDIR, .maxcount = 4096, .attr_request = { 3, readable });
	ADD(ACCESS, 0x3f);
	ADD(SECINFO, TEXT("file"));
	end_seed();
	at(&stage.dir);
	ADD(LOOKUP, TEXT(".snapshot"));
	ADD(READDIR, .maxcount = 4096, .attr_request = { 3, readable });
	ADD(LOOKUP, TEXT("s"));
	compound_op(&ops, OP_GETFH);
	compound_op(&ops, OP_LOOKUPP);
	PUT_WORDS(compound_op(&ops, OP_SECINFO_NO_NAME), SECINFO_STYLE4_CURRENT_FH);
	end_seed();
	at(&alice->root);
	ADD(LOOKUP, TEXT(".snapshot"));
	ADD(LOOKUP, TEXT("s"));
	ADD(LOOKUP, TEXT("other"));
	ADD(READ, .count = 100);
	end_seed();
	at(&stage.link);
	compound_op(&ops, OP_READLINK);
	PUT_WORDS(compound_op(&ops, OP_VERIFY), 1, 1u << FATTR4_TYPE, 4, NF4LNK);
	PUT_WORDS(compound_op(&ops, OP_NVERIFY), 1, 1u << FATTR4_SIZE, 8, 0, 1);
	end_seed();
}

static void seed_names(void)
{
	at(&stage.dir);
	ADD(CREATE, { NF4DIR, { { 0 } } }, TEXT("made"));
	ADD(CREATE, { NF4LNK, { .linkdata = BYTES("target") } }, TEXT("symbolic"));
	at(&stage.dir);
	ADD(CREATE, { NF4CHR, { .devdata = { 1, 3 } } }, TEXT("null"));
	end_seed();
	at(&stage.file.handle);
	compound_op(&ops, OP_SAVEFH);
	at(&stage.dir);
	ADD(LINK, TEXT("hard"));
	compound_op(&ops, OP_SAVEFH);
	at(&alice->root);
	ADD(RENAME, TEXT("hard"), TEXT("other"));
	compound_op(&ops, OP_RESTOREFH);
	ADD(REMOVE, TEXT("inner"));
	end_seed();
	at(&alice->root);
	ADD(REMOVE, TEXT("file"));
	end_seed();
	at(&stage.file.handle);
	ADD(SETXATTR, SETXATTR4_EITHER, BYTES("new"), BYTES("value"));
	ADD(GETXATTR, BYTES("key"));
	ADD(LISTXATTRS, 0, 1000);
	ADD(REMOVEXATTR, BYTES("key"));
	end_seed();
}

static void add_setattr(stateid4 stateid, struct client_new_attrs attrs)
{
	struct buf *out = compound_op(&ops, OP_SETATTR);
	XDR_PUT(out, stateid4, &stateid);
	attrs_put_new(out, &attrs);
}

/* An entry for user 1000 that is inherited, and one that denies the owning group. */
static void seed_acl(void)
{
	at(&stage.dir);
	PUT_WORDS(compound_op(&ops, OP_SETATTR), 0, 0, 0, 0, 1, 1u << FATTR4_ACL, 48, 2, 0, 3,
		  0x1f01ff, 4, 0x31303030, 1, 0x40, 2, 6, 0x47524f55, 0x50400000);
	add_setattr((stateid4){ 0 }, (struct client_new_attrs){ .set_mode = true, .mode = 0770 });
	end_compound(IN_SESSION);
	at(&stage.dir);
	PUT_WORDS(compound_op(&ops, OP_CREATE), NF4DIR, 4, 0x68656972, 3, 0, 0,
		  1u << (FATTR4_MODE_UMASK - 64), 8, 0777, 022);
	ADD(GETATTR, { 3, readable });
	ADD(ACCESS, 0x3f);
	at(&stage.dir);
	ADD(REMOVE, TEXT("heir"));
	end_compound(IN_SESSION | AS_USER);
	seed_end();
}

static void seed_data(stateid4 file, stateid4 other)
{
	at(&stage.other.handle);
	ADD(WRITE, other, 4, UNSTABLE4, BYTES("written"));
	ADD(COMMIT, 0, 0);
	ADD(READ, other, 0, 100);
	ADD(SEEK, other, 0, NFS4_CONTENT_HOLE);
	end_seed();
	at(&stage.file.handle);
	ADD(WRITE, file, MIB - 2, FILE_SYNC4, BYTES("across"));
	ADD(DEALLOCATE, file, 2, 3);
	ADD(SEEK, file, 0, NFS4_CONTENT_DATA);
	end_seed();
	at(&stage.other.handle);
	compound_op(&ops, OP_SAVEFH);
	at(&stage.file.handle);
	ADD(CLONE, other, file, 0, 0, 0);
	end_seed();
	at(&stage.other.handle);
	add_setattr(other, (struct client_new_attrs){ .set_size = true, .size = 3 });
	add_setattr(other, (struct client_new_attrs){
				   false, true, true, true, true, 0, 0640, 1000, 1000, { 1, 2 } });
	end_seed();
}

static void seed_opens(stateid4 file, stateid4 lock)
{
	open_owner4 owner = { alice->client->id, BYTES("owner") };
	at(&alice->root);
	compound_create(&ops, "new");
	ADD(WRITE, current, 0, FILE_SYNC4, BYTES("data"));
	ADD(CLOSE, 0, current);
	end_seed();
	at(&stage.dir);
	ADD(OPEN, 0, OPEN4_SHARE_ACCESS_BOTH, OPEN4_SHARE_DENY_WRITE, owner,
	    { OPEN4_CREATE, { .how.mode = EXCLUSIVE4_1 } },
	    { CLAIM_NULL, { .file = TEXT("sole") } });
	ADD(LAYOUTGET, false, LAYOUT4_FLEX_FILES, LAYOUTIOMODE4_RW, 0, UINT64_MAX, 1, current,
	    4096);
	end_seed();
	at(&stage.other.handle);
	ADD(OPEN, 0, OPEN4_SHARE_ACCESS_BOTH, 0, owner, .claim.claim = CLAIM_FH);
	ADD(OPEN_DOWNGRADE, current, 0, OPEN4_SHARE_ACCESS_BOTH, 0);
	ADD(LOCK, READW_LT, false, 0, UINT64_MAX,
	    { true, { .open_owner = { 0, current, 0, owner } } });
	end_seed();
	at(&stage.file.handle);
	ADD(LOCK, READ_LT, false, 50, 100, { false, { .lock_owner = { lock, 0 } } });
	ADD(LOCKT, READ_LT, 60, 10, owner);
	ADD(LOCKU, READ_LT, 0, lock, 0, UINT64_MAX);
	ADD(TEST_STATEID, { 2, (stateid4[]){ file, lock } });
	ADD(FREE_STATEID, lock);
	ADD(CLOSE, 0, file);
	end_seed();
}

static void seed_layouts(stateid4 layout, const char *device)
{
	GETDEVICEINFO4args info = { .gdia_layout_type = LAYOUT4_FLEX_FILES,
				    .gdia_maxcount = 4096,
				    .gdia_notify_types = { 1, (uint32_t[]){ 6 } } };
	device_error4 error = { .de_status = NFS4ERR_IO, .de_opnum = OP_WRITE };
	memcpy(info.gdia_device_id, device, sizeof(deviceid4));
	memcpy(error.de_deviceid, device, sizeof(deviceid4));
	at(&stage.file.handle);
	ADD(LAYOUTGET, false, LAYOUT4_FLEX_FILES, LAYOUTIOMODE4_READ, 0, MIB, 1, layout, 4096);
	XDR_PUT(compound_op(&ops, OP_GETDEVICEINFO), GETDEVICEINFO4args, &info);
	ADD(LAYOUTCOMMIT, 0, 7, false, layout, { true, { 6 } }, { true, { { 1, 2 } } },
	    { LAYOUT4_FLEX_FILES, { 0 } });
	struct buf update = { 0 };
	ff_iostats4 stats = { .ffis_layoutupdate = { .ffl_addr = { "tcp", "10.0.0.1.8.1" },
						     .ffl_read = { 1, 7, 1, 7 } } };
	XDR_PUT(&update, ff_layoutupdate4, &stats.ffis_layoutupdate);
	LAYOUTSTATS4args figures = { .lsa_stateid = layout,
				     .lsa_layoutupdate = { LAYOUT4_FLEX_FILES, BODY(update) } };
	memcpy(figures.lsa_deviceid, device, sizeof(deviceid4));
	memcpy(stats.ffis_deviceid, device, sizeof(deviceid4));
	XDR_PUT(compound_op(&ops, OP_LAYOUTSTATS), LAYOUTSTATS4args, &figures);
	buf_free(&update);
	ADD(LAYOUTRETURN, false, LAYOUT4_FLEX_FILES, LAYOUTIOMODE4_ANY,
	    { .lr_returntype = LAYOUTRETURN4_ALL });
	end_seed();
	struct buf report = { 0 };
	ff_ioerr4 failure = { 0, 7, layout, { 1, &error } };
	XDR_PUT(&report, ff_layoutreturn4, (&(ff_layoutreturn4){ { 1, &failure }, { 1, &stats } }));
	at(&stage.file.handle);
	ADD(LAYOUTERROR, 0, 7, layout, { 1, &error });
	ADD(LAYOUTRETURN, false, LAYOUT4_FLEX_FILES, LAYOUTIOMODE4_RW,
	    { LAYOUTRETURN4_FILE, { { 0, UINT64_MAX, layout, BODY(report) } } });
	end_seed();
	buf_free(&report);
}

static void seed_disturbances(stateid4 file)
{
	for (int how = 0; how < DISTURBANCES; how++) {
		struct buf reply = { 0 };
		uint32_t status = how ? NFS4ERR_NOMATCHING_LAYOUT : NFS4_OK;
		PUT_WORDS(&reply, status, 0, 2, OP_CB_SEQUENCE, NFS4_OK);
		XDR_PUT(&reply, CB_SEQUENCE4resok, (&(CB_SEQUENCE4resok){ .csr_sequenceid = 1 }));
		PUT_WORDS(&reply, OP_CB_LAYOUTRECALL, status);
		seed_take(CALLBACK_REPLY, &reply);
		seed_part(DISTURB, slice_of(&(uint8_t){ how }, 1));
		at(&stage.file.handle);
		add_setattr(file, (struct client_new_attrs){ .set_size = true, .size = 1 });
		end_compound(IN_SESSION | CACHED);
		seed_end();
	}
}

static void seed_sessions(void)
{
	channel_attrs4 channel = { 0, MIB, MIB, 4096, 16, 8, { 0 } };
	callback_sec_parms4 security = { RPC_FLAVOR_SYS, { .cbsp_sys_cred.machinename = "host" } };
	nfs_impl_id4 implementation = { TEXT("kernel.org"),
					TEXT("Linux 6.1.0-18-amd64 #1 SMP"),
					{ 0 } };
	ADD(EXCHANGE_ID, { "verifier", BYTES("another") }, EXCHGID4_FLAG_USE_PNFS_MDS,
	    .eia_client_impl_id = { 1, &implementation });
	end_compound(WHOLE);
	seed_end();
	ADD(BACKCHANNEL_CTL, NFS4_CALLBACK, { 1, &security });
	end_compound(IN_SESSION);
	ADD(CREATE_SESSION, alice->client->id, alice->client->create_sequence,
	    CREATE_SESSION4_FLAG_CONN_BACK_CHAN, channel, channel, NFS4_CALLBACK, { 1, &security });
	end_compound(WHOLE);
	buf_put(compound_op(&ops, OP_DESTROY_SESSION), alice->client->session, sizeof(sessionid4));
	end_compound(WHOLE);
	seed_end();
}

void fuzz_add_seeds(void)
{
	open_stage();
	const struct client_file *file = stage.file.file;
	seed_reading();
	seed_acl();
	seed_names();
	seed_data(latest(file->stateid), latest(stage.other.file->stateid));
	seed_opens(latest(file->stateid), latest(file->lock_stateid));
	seed_layouts(file->inode->layout_stateid, file->inode->segments->mirrors[0].device_id);
	seed_disturbances(latest(file->stateid));
	seed_sessions();
	stage_close();
}
