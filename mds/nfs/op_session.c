/* Clients and sessions (RFC 8881 sections 18.33 to 18.37, 18.50 and 18.51). */
#include "layouts/merging.h"
#include "mds/nfs/compound.h"
#include "mds/ops/departure.h"

#define MAX_SESSIONS_PER_CLIENT 16
#define MIN_MESSAGE_BYTES 256

static const uint32_t known_client_flags =
	EXCHGID4_FLAG_SUPP_MOVED_REFER | EXCHGID4_FLAG_SUPP_MOVED_MIGR |
	EXCHGID4_FLAG_BIND_PRINC_STATEID | EXCHGID4_FLAG_MASK_PNFS |
	EXCHGID4_FLAG_UPD_CONFIRMED_REC_A;

static size_t count_sessions(struct task *task, uint64_t client)
{
	struct session session = { .id.number = 0 };
	size_t count = 0;
	while (session_next(task, client, session.id.number, &session))
		count++;
	return count;
}

static bool is_busy(struct task *task, uint64_t client)
{
	struct state state;
	return count_sessions(task, client) || state_next_of_client(task, client, 0, 0, &state);
}

static void dismiss_owner(struct task *task, struct slice owner, bool confirmed)
{
	struct client client;
	if (client_find(task, owner, confirmed, &client))
		client_dismiss(task, &client);
}

static nfs_status introduce(struct compound *c, const EXCHANGE_ID4args *args, struct client *client)
{
	client->id = counter_next(c->task, COUNTER_SERIAL);
	client->address = c->peer;
	if (!presence_add_client(c->request.mds->presence, client->id, c->peer))
		return NFS_STATUS(NFS4ERR_DELAY);
	if (args->eia_client_impl_id.eia_client_impl_id_len) {
		client->implementation =
			NAME_SLICE(args->eia_client_impl_id.eia_client_impl_id_val->nii_name);
		client->implementation.len = MIN(client->implementation.len, OWNER_MAX_BYTES);
	}
	if (client_merges_soundly(client->implementation))
		client->flags |= CLIENT_MERGES_SOUNDLY;
	dismiss_owner(c->task, client->owner, false);
	client_put(c->task, client);
	return NFS_OK;
}

/* The cases of RFC 8881 section 18.35.4. `client` comes with what the request says of itself. */
static nfs_status identify(struct compound *c, const EXCHANGE_ID4args *args, struct client *client)
{
	struct client known;
	bool exists = client_find(c->task, client->owner, true, &known);
	if (args->eia_flags & EXCHGID4_FLAG_UPD_CONFIRMED_REC_A) {
		if (!exists)
			return NFS_STATUS(NFS4ERR_NOENT);
		if (known.verifier != client->verifier)
			return NFS_STATUS(NFS4ERR_NOT_SAME);
		if (known.uid != client->uid)
			return NFS_STATUS(NFS4ERR_PERM);
	}
	if (exists && known.uid == client->uid && known.verifier == client->verifier) {
		*client = known;
		return NFS_OK;
	}
	if (exists && known.uid != client->uid) {
		if (is_busy(c->task, known.id))
			return NFS_STATUS(NFS4ERR_CLID_INUSE);
		client_dismiss(c->task, &known);
	}
	return introduce(c, args, client);
}

nfs_status op_exchange_id(struct compound *c, const EXCHANGE_ID4args *args)
{
	const client_owner4 *owner = &args->eia_clientowner;
	if (args->eia_flags & ~known_client_flags)
		return NFS_STATUS(NFS4ERR_INVAL);
	/* Both kinds of state protection need RPCSEC_GSS. */
	if (args->eia_state_protect.spa_how != SP4_NONE)
		return NFS_STATUS(args->eia_state_protect.spa_how == SP4_SSV
					  ? NFS4ERR_ENCR_ALG_UNSUPP
					  : NFS4ERR_INVAL);
	struct client client = {
		.owner = XDR_SLICE(co_ownerid, owner->co_ownerid),
		.verifier = load_u64((const uint8_t *)owner->co_verifier),
		.uid = c->cred.uid,
	};
	CHECK(identify(c, args, &client));
	presence_renew(c->request.mds->presence, client.id);

	/* One owner and scope for the whole cluster, so that a failover looks like a reconnect. */
	char name[32], product[] = "Pontoon " PONTOON_VERSION;
	text_format(name, sizeof(name), "pontoon-%016llx",
		    (unsigned long long)core_cluster(c->task->core)->incarnation);
	nfs_impl_id4 implementation = { .nii_name = { strlen(product), product } };
	EXCHANGE_ID4resok result = {
		.eir_clientid = client.id,
		.eir_sequenceid = client.create_sequence + 1,
		.eir_flags =
			EXCHGID4_FLAG_USE_PNFS_MDS |
			(client_can_relay(client.implementation) ? EXCHGID4_FLAG_USE_PNFS_DS : 0) |
			(client.flags & CLIENT_CONFIRMED ? EXCHGID4_FLAG_CONFIRMED_R : 0),
		.eir_server_owner.so_major_id = { strlen(name), name },
		.eir_server_scope = { strlen(name), name },
		.eir_server_impl_id = { 1, &implementation },
	};
	XDR_PUT(&c->reply, EXCHANGE_ID4resok, &result);
	return NFS_OK;
}

/* Returns whether one of the flavors is one that we can send. */
static bool choose_callback_cred(const callback_sec_parms4 *offers, size_t count,
				 struct session *session)
{
	for (size_t i = 0; i < count; i++) {
		const authsys_parms4 *sys = &offers[i].callback_sec_parms4_u.cbsp_sys_cred;
		if (offers[i].cb_secflavor == NFS4_RPCSEC_GSS)
			continue;
		session->callback_flavor = offers[i].cb_secflavor;
		session->callback_uid = session->callback_flavor == NFS4_AUTH_SYS ? sys->uid : 0;
		session->callback_gid = session->callback_flavor == NFS4_AUTH_SYS ? sys->gid : 0;
		return true;
	}
	return false;
}

static nfs_status negotiate(const channel_attrs4 *asked, uint32_t max_slots,
			    channel_attrs4 *granted)
{
	if (asked->ca_maxrequestsize < MIN_MESSAGE_BYTES ||
	    asked->ca_maxresponsesize < MIN_MESSAGE_BYTES)
		return NFS_STATUS(NFS4ERR_TOOSMALL);
	if (asked->ca_maxrequests == 0 || asked->ca_maxoperations == 0)
		return NFS_STATUS(NFS4ERR_INVAL);
	*granted = (channel_attrs4){
		.ca_maxrequestsize = MIN(asked->ca_maxrequestsize, MAX_RECORD_BYTES),
		.ca_maxresponsesize = MIN(asked->ca_maxresponsesize, MAX_RECORD_BYTES),
		.ca_maxresponsesize_cached =
			MIN(asked->ca_maxresponsesize_cached, SLOT_MAX_REPLY_BYTES),
		.ca_maxoperations = MIN(asked->ca_maxoperations, MAX_OPERATIONS),
		.ca_maxrequests = MIN(asked->ca_maxrequests, max_slots),
	};
	return NFS_OK;
}

static void bind_back_channel(struct compound *c, const struct session *session)
{
	presence_session(c->request.mds->presence, session)->back_connection = c->connection;
}

/* Whoever knows a session's id can use or destroy it, so it must not be guessable. */
static uint64_t random_session_number(const struct compound *c)
{
	uint64_t number;
	env_random(core_env(c->task->core), &number, sizeof(number));
	return (number >> 1) | 1;
}

static nfs_status make_session(struct compound *c, const CREATE_SESSION4args *args)
{
	CREATE_SESSION4resok result = { .csr_sequence = args->csa_sequence };
	const channel_attrs4 *fore = &result.csr_fore_chan_attrs;
	if (args->csa_flags & ~(CREATE_SESSION4_FLAG_PERSIST | CREATE_SESSION4_FLAG_CONN_BACK_CHAN |
				CREATE_SESSION4_FLAG_CONN_RDMA))
		return NFS_STATUS(NFS4ERR_INVAL);
	CHECK(negotiate(&args->csa_fore_chan_attrs, SESSION_MAX_SLOTS,
			&result.csr_fore_chan_attrs));
	CHECK(negotiate(&args->csa_back_chan_attrs, 1, &result.csr_back_chan_attrs));
	if (count_sessions(c->task, args->csa_clientid) >= MAX_SESSIONS_PER_CLIENT)
		return NFS_STATUS(NFS4ERR_NOSPC);
	struct session session = {
		.id = { args->csa_clientid, random_session_number(c) },
		.term = replica_term(core_replica(c->task->core)),
		.slot_count = fore->ca_maxrequests,
		.max_operations = fore->ca_maxoperations,
		.max_request_bytes = fore->ca_maxrequestsize,
		.max_reply_bytes = fore->ca_maxresponsesize,
		.max_cached_bytes = fore->ca_maxresponsesize_cached,
		.callback_minor_version = c->minor_version,
		.callback_program = args->csa_cb_program,
	};
	choose_callback_cred(args->csa_sec_parms.csa_sec_parms_val,
			     args->csa_sec_parms.csa_sec_parms_len, &session);
	result.csr_flags = args->csa_flags & CREATE_SESSION4_FLAG_CONN_BACK_CHAN;
	session.wants_back_channel = result.csr_flags;
	session_put(c->task, &session);
	if (session.wants_back_channel)
		bind_back_channel(c, &session);
	session_id_encode(session.id, result.csr_sessionid);
	XDR_PUT(&c->reply, CREATE_SESSION4resok, &result);
	return NFS_OK;
}

nfs_status op_create_session(struct compound *c, const CREATE_SESSION4args *args)
{
	struct client client;
	if (!client_get(c->task, args->csa_clientid, &client))
		return NFS_STATUS(NFS4ERR_STALE_CLIENTID);
	bool confirmed = client.flags & CLIENT_CONFIRMED;
	if (!confirmed && client.uid != c->cred.uid)
		return NFS_STATUS(NFS4ERR_CLID_INUSE);
	if (confirmed && args->csa_sequence == client.create_sequence) {
		buf_put(&c->reply, client.create_reply.data, client.create_reply.len);
		return NFS_OK;
	}
	if (args->csa_sequence != client.create_sequence + 1)
		return NFS_STATUS(NFS4ERR_SEQ_MISORDERED);
	size_t start = c->reply.len;
	CHECK(make_session(c, args));
	client.create_sequence = args->csa_sequence;
	client.create_reply = slice_of(c->reply.data + start, c->reply.len - start);
	if (confirmed) {
		client_put(c->task, &client);
	} else {
		dismiss_owner(c->task, client.owner, true); /* It has rebooted. */
		client_confirm(c->task, &client);
	}
	presence_renew(c->request.mds->presence, client.id);
	return NFS_OK;
}

static nfs_status find_session(struct compound *c, const char *wire_id, struct session *session)
{
	struct client client;
	bool found = session_get(c->task, session_id_decode(wire_id), session) &&
		     client_get(c->task, session->id.client, &client);
	return NFS_STATUS(found ? NFS4_OK : NFS4ERR_BADSESSION);
}

nfs_status op_destroy_session(struct compound *c, const DESTROY_SESSION4args *args)
{
	struct session session;
	CHECK(find_session(c, args->dsa_sessionid, &session));
	if (c->holds_slot && c->session.id.number == session.id.number &&
	    c->next + 1 != c->claimed_count)
		return NFS_STATUS(NFS4ERR_NOT_ONLY_OP);
	session_end(c->request.mds, c->task, &session);
	task_keep(c->task);
	return NFS_OK;
}

nfs_status op_destroy_clientid(struct compound *c, const DESTROY_CLIENTID4args *args)
{
	struct client client;
	if (!client_get(c->task, args->dca_clientid, &client))
		return NFS_STATUS(NFS4ERR_STALE_CLIENTID);
	if (is_busy(c->task, client.id))
		return NFS_STATUS(NFS4ERR_CLIENTID_BUSY);
	client_dismiss(c->task, &client);
	return NFS_OK;
}

nfs_status op_bind_conn_to_session(struct compound *c, const BIND_CONN_TO_SESSION4args *args)
{
	struct session session;
	channel_dir_from_client4 asked = args->bctsa_dir;
	if (c->holds_slot)
		return NFS_STATUS(NFS4ERR_NOT_ONLY_OP);
	CHECK(find_session(c, args->bctsa_sessid, &session));
	if (asked != CDFC4_FORE && asked != CDFC4_BACK && asked != CDFC4_FORE_OR_BOTH &&
	    asked != CDFC4_BACK_OR_BOTH)
		return NFS_STATUS(NFS4ERR_INVAL);
	if (asked != CDFC4_FORE)
		bind_back_channel(c, &session);
	BIND_CONN_TO_SESSION4resok result = {
		.bctsr_dir = asked == CDFC4_FORE   ? CDFS4_FORE
			     : asked == CDFC4_BACK ? CDFS4_BACK
						   : CDFS4_BOTH,
	};
	session_id_encode(session.id, result.bctsr_sessid);
	XDR_PUT(&c->reply, BIND_CONN_TO_SESSION4resok, &result);
	return NFS_OK;
}

nfs_status op_backchannel_ctl(struct compound *c, const BACKCHANNEL_CTL4args *args)
{
	struct session session;
	if (!session_get(c->task, c->session.id, &session))
		return NFS_STATUS(NFS4ERR_BADSESSION);
	if (!choose_callback_cred(args->bca_sec_parms.bca_sec_parms_val,
				  args->bca_sec_parms.bca_sec_parms_len, &session))
		return NFS_STATUS(NFS4ERR_NOENT);
	session.callback_program = args->bca_cb_program;
	session_put(c->task, &session);
	return NFS_OK;
}

/* It is a required operation, and this is its answer to a client without SP4_SSV. */
nfs_status op_set_ssv(UNUSED struct compound *c, UNUSED const SET_SSV4args *args)
{
	return NFS_STATUS(NFS4ERR_INVAL);
}

nfs_status op_reclaim_complete(struct compound *c, const RECLAIM_COMPLETE4args *args)
{
	struct client client;
	if (args->rca_one_fs)
		return object_resolve(c, &c->current, c->object);
	CHECK(compound_client(c, &client));
	if (client.flags & CLIENT_RECLAIM_COMPLETE)
		return NFS_STATUS(NFS4ERR_COMPLETE_ALREADY);
	client.flags |= CLIENT_RECLAIM_COMPLETE;
	client_put(c->task, &client);
	return NFS_OK;
}
