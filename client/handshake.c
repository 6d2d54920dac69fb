/* handshake.c: the calls that make, bind and end a session (RFC 8881 section 2.10). */
#include "client/private.h"

#define ASSUMED_LEASE_MS 15000
#define MAX_OPS 16
#define MIN_OPS 8

static struct buf *begin_lone_op(struct client *client, nfs_opnum4 op)
{
	struct buf *out = link_begin(client, 1);
	buf_put_u32(out, op);
	return out;
}

void handshake_end(struct client *client, pt_err cause)
{
	link_hang_up(client);
	env_timer_stop(client->connect_timer);
	env_timer_stop(client->watch_timer);
	if (client->phase == PHASE_SHUTTING_DOWN)
		client_finish_later(
			client, (struct waiter){ client->shut_down_done, client->shut_down_arg },
			cause);
	client->phase = PHASE_ENDED;
	client->end_cause = cause ? cause : PT_ERR_DISCONNECTED;
	session_abandon(client);
}

static void handle_refusal(struct client *client, const struct compound_reply *reply)
{
	if (reply->status == NFS4ERR_STALE_CLIENTID || reply->status == NFS4ERR_SEQ_MISORDERED)
		client->phase = PHASE_EXCHANGE_ID;
	else if (!client_status_is_transient(reply->status)) {
		handshake_end(client, reply->err);
		return;
	}
	link_move_on(client);
}

static void on_lease_time(void *arg, struct compound_reply *reply)
{
	struct client *client = arg;
	fattr4 attrs;
	if (!reply_next_handle(reply) || !REPLY_TAKE(reply, GETATTR, fattr4, &attrs))
		return;
	if (attrs.attr_vals.attrlist4_len == 4)
		client->lease_ms =
			1000 * (uint64_t)MAX(load_u32((uint8_t *)attrs.attr_vals.attrlist4_val), 1);
	XDR_RELEASE(fattr4, &attrs);
}

static void on_reclaim_complete(void *arg, struct compound_reply *reply UNUSED)
{
	struct client *client = arg;
	client->reclaiming = false;
	struct compound compound = { 0 };
	uint32_t mask = 1u << FATTR4_LEASE_TIME;
	compound_op(&compound, OP_PUTROOTFH);
	COMPOUND_ADD(&compound, GETATTR, .attr_request = { 1, &mask });
	session_call_first(client, &compound, on_lease_time, client);
}

static void start_session(struct client *client, const CREATE_SESSION4resok *ok)
{
	const channel_attrs4 *fore = &ok->csr_fore_chan_attrs;
	uint64_t record_bytes = MIN(fore->ca_maxrequestsize, fore->ca_maxresponsesize);
	if (fore->ca_maxrequests == 0 || fore->ca_maxoperations < MIN_OPS ||
	    record_bytes < 2 * CLIENT_HEADER_BYTES) {
		handshake_end(client, PT_ERR_UNSUPPORTED);
		return;
	}
	memcpy(client->session, ok->csr_sessionid, sizeof(client->session));
	/* Headers need far less than the room that we ask for, and servers grant less. */
	client->mds_io_bytes =
		(uint32_t)MIN((record_bytes - KIB) / (4 * KIB) * (4 * KIB), CLIENT_IO_BYTES);
	client->callback_sequence = 0;
	client->callback_reply.len = 0;
	client->lease_ms = ASSUMED_LEASE_MS;
	client->phase = PHASE_READY;
	client->reclaiming = true;
	link_note_served(client);
	session_start(client, MIN(fore->ca_maxrequests, client->options.slots));
	struct compound compound = { 0 };
	COMPOUND_ADD(&compound, RECLAIM_COMPLETE, .rca_one_fs = false);
	session_call_first(client, &compound, on_reclaim_complete, client);
}

static void on_create_session(void *arg, pt_err err, struct slice results)
{
	struct client *client = arg;
	if (!link_accept_reply(client, err))
		return;
	struct compound_reply reply;
	reply_parse(&reply, err, results);
	CREATE_SESSION4resok ok;
	if (!REPLY_TAKE(&reply, CREATE_SESSION, CREATE_SESSION4resok, &ok)) {
		handle_refusal(client, &reply);
		return;
	}
	client->create_sequence++;
	start_session(client, &ok);
	XDR_RELEASE(CREATE_SESSION4resok, &ok);
}

static void create_session(struct client *client)
{
	callback_sec_parms4 security = { .cb_secflavor = NFS4_AUTH_NONE };
	CREATE_SESSION4args args = {
		.csa_clientid = client->id,
		.csa_sequence = client->create_sequence,
		.csa_flags = CREATE_SESSION4_FLAG_CONN_BACK_CHAN,
		.csa_fore_chan_attrs = { .ca_maxrequestsize = CLIENT_MAX_RECORD_BYTES,
					 .ca_maxresponsesize = CLIENT_MAX_RECORD_BYTES,
					 .ca_maxresponsesize_cached = 8 * KIB,
					 .ca_maxoperations = MAX_OPS,
					 .ca_maxrequests = client->options.slots, },
		.csa_back_chan_attrs = { .ca_maxrequestsize = 4 * KIB,
					 .ca_maxresponsesize = 4 * KIB,
					 .ca_maxresponsesize_cached = 4 * KIB,
					 .ca_maxoperations = 2,
					 .ca_maxrequests = 1, },
		.csa_cb_program = NFS4_CALLBACK,
		.csa_sec_parms = { 1, &security },
	};
	XDR_PUT(begin_lone_op(client, OP_CREATE_SESSION), CREATE_SESSION4args, &args);
	link_call(client, NULL, on_create_session, client);
}

static void on_exchange_id(void *arg, pt_err err, struct slice results)
{
	struct client *client = arg;
	if (!link_accept_reply(client, err))
		return;
	struct compound_reply reply;
	reply_parse(&reply, err, results);
	EXCHANGE_ID4resok ok;
	if (!REPLY_TAKE(&reply, EXCHANGE_ID, EXCHANGE_ID4resok, &ok)) {
		handle_refusal(client, &reply);
		return;
	}
	/* For a confirmed id the server's sequence number means nothing (RFC 8881 18.35.3). */
	if (!client->has_id || client->id != ok.eir_clientid ||
	    !(ok.eir_flags & EXCHGID4_FLAG_CONFIRMED_R)) {
		client->stats.state_lost += client->slots && client->has_id;
		client->create_sequence = ok.eir_sequenceid;
		layouts_return_all(client);
	}
	client->id = ok.eir_clientid;
	client->has_id = true;
	client->has_pnfs = ok.eir_flags & EXCHGID4_FLAG_USE_PNFS_MDS;
	client->phase = PHASE_CREATE_SESSION;
	XDR_RELEASE(EXCHANGE_ID4resok, &ok);
	create_session(client);
}

static void exchange_id(struct client *client)
{
	nfs_impl_id4 implementation = { .nii_domain = compound_text("pontoon.invalid"),
					.nii_name = compound_text(client->implementation) };
	EXCHANGE_ID4args args = {
		.eia_clientowner.co_ownerid = { (u_int)strlen(client->owner), client->owner },
		.eia_flags = EXCHGID4_FLAG_USE_PNFS_MDS,
		.eia_client_impl_id = { 1, &implementation },
	};
	memcpy(args.eia_clientowner.co_verifier, client->boot_verifier, sizeof(verifier4));
	XDR_PUT(begin_lone_op(client, OP_EXCHANGE_ID), EXCHANGE_ID4args, &args);
	link_call(client, NULL, on_exchange_id, client);
}

void handshake_continue(struct client *client)
{
	if (client->phase == PHASE_EXCHANGE_ID)
		exchange_id(client);
	else if (client->phase == PHASE_CREATE_SESSION)
		create_session(client);
	else
		session_resend(client);
}

/* If it failed, the next SEQUENCE says so again. */
static void on_bound(void *arg, pt_err err, struct slice results UNUSED)
{
	struct client *client = arg;
	if (link_accept_reply(client, err))
		client->binding = false;
}

void handshake_bind_back_channel(struct client *client)
{
	if (client->binding)
		return;
	client->binding = true;
	client->stats.back_channel_binds++;
	BIND_CONN_TO_SESSION4args args = { .bctsa_dir = CDFC4_FORE_OR_BOTH };
	memcpy(args.bctsa_sessid, client->session, sizeof(sessionid4));
	XDR_PUT(begin_lone_op(client, OP_BIND_CONN_TO_SESSION), BIND_CONN_TO_SESSION4args, &args);
	link_call(client, NULL, on_bound, client);
}

static void on_id_destroyed(void *arg, pt_err err, struct slice results)
{
	struct compound_reply reply;
	reply_parse(&reply, err, results);
	handshake_end(arg, reply.err);
}

static void on_session_destroyed(void *arg, pt_err err, struct slice results UNUSED)
{
	struct client *client = arg;
	if (!link_accept_reply(client, err))
		return;
	buf_put_u64(begin_lone_op(client, OP_DESTROY_CLIENTID), client->id);
	link_call(client, NULL, on_id_destroyed, client);
}

void client_shut_down(struct client *client, client_done *done, void *arg)
{
	bool has_session = client->phase == PHASE_READY && client->conn;
	client->phase = PHASE_SHUTTING_DOWN;
	client->shut_down_done = done;
	client->shut_down_arg = arg;
	if (!has_session) {
		handshake_end(client, PT_ERR_DISCONNECTED);
		return;
	}
	client->busy_since_ms = env_now_ms(client->env);
	buf_put(begin_lone_op(client, OP_DESTROY_SESSION), client->session, sizeof(sessionid4));
	link_call(client, NULL, on_session_destroyed, client);
}
