/* session.c: runs each request once, on a slot. A request keeps its slot and sequence number until
 * it is answered, through any number of connections. */
#include "client/private.h"

#define PATH_DOWN_FLAGS (SEQ4_STATUS_CB_PATH_DOWN | SEQ4_STATUS_CB_PATH_DOWN_SESSION)
#define STATE_LOST_FLAGS                                                                           \
	(SEQ4_STATUS_EXPIRED_ALL_STATE_REVOKED | SEQ4_STATUS_EXPIRED_SOME_STATE_REVOKED |          \
	 SEQ4_STATUS_ADMIN_STATE_REVOKED | SEQ4_STATUS_RESTART_RECLAIM_NEEDED)

struct request {
	TAILQ_ENTRY(request) link;
	struct client *client;
	struct compound compound;
	compound_done *done;
	void *arg;
	bool has_slot;
	uint32_t slot;
	uint32_t sends; /* With this slot and sequence number. */
	struct env_timer *pause_timer;
	uint64_t pause_ms, first_delay_ms;
};

static void on_reply(void *arg, pt_err err, struct slice results);

static void release_request(void *memory)
{
	struct request *request = memory;
	buf_free(&request->compound.ops);
	env_timer_free(request->pause_timer);
}

static void finish(struct request *request, struct compound_reply *reply)
{
	request->done(request->arg, reply);
	owned_free(request);
}

static void fail(struct request *request, pt_err err)
{
	struct compound_reply reply;
	reply_parse(&reply, err, slice_of("", 0));
	finish(request, &reply);
}

static void transmit(struct request *request)
{
	struct client *client = request->client;
	if (request->pause_timer)
		env_timer_stop(request->pause_timer);
	if (!client->conn)
		return;
	SEQUENCE4args args = {
		.sa_sequenceid = client->slots[request->slot].sequence + 1,
		.sa_slotid = request->slot,
		.sa_highest_slotid = client->highest_slot,
		.sa_cachethis = request->compound.first_change != 0,
	};
	memcpy(args.sa_sessionid, client->session, sizeof(sessionid4));
	struct buf *out = link_begin(client, 1 + request->compound.op_count);
	buf_put_u32(out, OP_SEQUENCE);
	XDR_PUT(out, SEQUENCE4args, &args);
	buf_put(out, request->compound.ops.data, request->compound.ops.len);
	client->stats.resends += request->sends++ > 0;
	link_call(client, request->compound.cred, on_reply, request);
}

static void take_slot(struct request *request)
{
	struct client *client = request->client;
	uint32_t slot = 0;
	while (client->slots[slot].request)
		slot++;
	client->slots[slot].request = request;
	client->highest_slot = MAX(client->highest_slot, slot);
	if (client->busy_slots++ == 0)
		client->busy_since_ms = env_now_ms(client->env);
	request->has_slot = true;
	request->slot = slot;
	request->sends = 0;
}

static void free_slot(struct request *request)
{
	struct client *client = request->client;
	client->slots[request->slot].request = NULL;
	client->busy_slots--;
	while (client->highest_slot && !client->slots[client->highest_slot].request)
		client->highest_slot--;
	request->has_slot = false;
	if (request->pause_timer)
		env_timer_stop(request->pause_timer);
}

static void dispatch(struct client *client)
{
	if (client->phase == PHASE_ENDED)
		env_timer_start(client->fail_timer, 0);
	while (client->phase == PHASE_READY && !TAILQ_EMPTY(&client->waiting) &&
	       client->busy_slots < (client->reclaiming ? 1 : client->slot_count)) {
		struct request *request = TAILQ_FIRST(&client->waiting);
		TAILQ_REMOVE(&client->waiting, request, link);
		take_slot(request);
		transmit(request);
	}
}

static void fail_waiting(void *arg)
{
	struct client *client = arg;
	for (struct request *request; (request = TAILQ_FIRST(&client->waiting));) {
		TAILQ_REMOVE(&client->waiting, request, link);
		fail(request, client->end_cause);
	}
}

static void run_again(struct request *request)
{
	TAILQ_INSERT_HEAD(&request->client->waiting, request, link);
	dispatch(request->client);
}

static void on_pause_over(void *arg)
{
	struct request *request = arg;
	if (request->has_slot)
		transmit(request);
	else
		run_again(request);
}

static void pause_request(struct request *request)
{
	struct client *client = request->client;
	if (!request->pause_timer) {
		request->pause_timer = env_timer_new(client->env, on_pause_over, request);
		request->first_delay_ms = env_now_ms(client->env);
	}
	client->stats.delays++;
	request->pause_ms = client_next_pause_ms(request->pause_ms);
	env_timer_start(request->pause_timer, request->pause_ms);
}

/* Nobody can tell any more whether the changes that were in flight took place. */
static void replace_session(struct client *client)
{
	client->stats.sessions_lost++;
	client->phase = PHASE_EXCHANGE_ID;
	client_drop_connection(client);
	for (uint32_t slot = client->slot_count; slot-- > 0;) {
		struct request *request = client->slots[slot].request;
		if (!request)
			continue;
		free_slot(request);
		if (request->compound.first_change && request->sends)
			fail(request, PT_ERR_DISCONNECTED);
		else
			run_again(request);
	}
}

static void handle_sequence_error(struct request *request, struct compound_reply *reply)
{
	struct client *client = request->client;
	switch (reply->status) {
	case NFS4ERR_DELAY:
		pause_request(request);
		return;
	case NFS4ERR_BADSESSION:
	case NFS4ERR_DEADSESSION:
		request->sends--; /* This one did not run. */
		replace_session(client);
		return;
	case NFS4ERR_BADSLOT:
	case NFS4ERR_SEQ_MISORDERED:
	case NFS4ERR_SEQ_FALSE_RETRY:
		replace_session(client);
		return;
	case NFS4ERR_RETRY_UNCACHED_REP:
		client->slots[request->slot].sequence++;
		if (!request->compound.first_change) {
			free_slot(request);
			run_again(request);
			return;
		}
		break;
	default:
		break;
	}
	free_slot(request);
	finish(request, reply);
	dispatch(client);
}

static void handle_status_flags(struct client *client, uint32_t flags)
{
	uint32_t raised = flags & ~client->status_flags;
	/* Each such reply may stand for a further revocation. */
	client->status_flags = flags & ~SEQ4_STATUS_RECALLABLE_STATE_REVOKED;
	if (flags & PATH_DOWN_FLAGS)
		handshake_bind_back_channel(client);
	if (raised & STATE_LOST_FLAGS)
		client->stats.state_lost++;
	if (raised & SEQ4_STATUS_RECALLABLE_STATE_REVOKED)
		client->stats.layouts_revoked++;
	if (raised & (STATE_LOST_FLAGS | SEQ4_STATUS_RECALLABLE_STATE_REVOKED))
		layouts_return_all(client);
}

static bool should_run_again(const struct request *request, const struct compound_reply *reply)
{
	const struct compound *compound = &request->compound;
	if (reply->status == NFS4ERR_RETRY_UNCACHED_REP)
		return !compound->first_change;
	bool changed = compound->first_change && reply->results_left > compound->first_change;
	return client_status_is_transient(reply->status) && !changed && !compound->no_retry &&
	       !(request->pause_timer &&
		 client_waited_too_long(request->client, request->first_delay_ms));
}

static void on_reply(void *arg, pt_err err, struct slice results)
{
	struct request *request = arg;
	struct client *client = request->client;
	if (!link_accept_reply(client, err) || client->phase != PHASE_READY)
		return;
	struct compound_reply reply;
	reply_parse(&reply, err, results);
	SEQUENCE4resok ok;
	if (!REPLY_TAKE(&reply, SEQUENCE, SEQUENCE4resok, &ok)) {
		handle_sequence_error(request, &reply);
		return;
	}
	if (ok.sr_slotid != request->slot ||
	    ok.sr_sequenceid != client->slots[request->slot].sequence + 1) {
		replace_session(client);
		return;
	}
	link_note_served(client);
	client->slots[request->slot].sequence++;
	free_slot(request);
	handle_status_flags(client, ok.sr_status_flags);
	if (should_run_again(request, &reply))
		pause_request(request);
	else
		finish(request, &reply);
	dispatch(client);
}

static struct request *request_new(struct client *client, struct compound *compound,
				   compound_done *done, void *arg)
{
	struct request *request = owned_new(client, sizeof(*request), release_request);
	*request = (struct request){
		.client = client, .compound = *compound, .done = done, .arg = arg
	};
	*compound = (struct compound){ 0 };
	return request;
}

void client_call(struct client *client, struct compound *compound, compound_done *done, void *arg)
{
	struct request *request = request_new(client, compound, done, arg);
	TAILQ_INSERT_TAIL(&client->waiting, request, link);
	dispatch(client);
}

void session_call_first(struct client *client, struct compound *compound, compound_done *done,
			void *arg)
{
	run_again(request_new(client, compound, done, arg));
}

static void on_renewed(void *arg, struct compound_reply *reply UNUSED)
{
	((struct client *)arg)->renewing = false;
}

void session_renew(struct client *client)
{
	if (client->renewing)
		return;
	client->renewing = true;
	client_call(client, &(struct compound){ 0 }, on_renewed, client);
}

void session_resend(struct client *client)
{
	for (uint32_t slot = 0; slot < client->slot_count; slot++)
		if (client->slots[slot].request)
			transmit(client->slots[slot].request);
	/* A replayed reply has old flags, and only a new one tells of the lost back channel. */
	session_renew(client);
}

void session_abandon(struct client *client)
{
	for (uint32_t slot = client->slot_count; slot-- > 0;) {
		struct request *request = client->slots[slot].request;
		if (request) {
			free_slot(request);
			run_again(request);
		}
	}
	dispatch(client);
}

void session_start(struct client *client, uint32_t slot_count)
{
	INVARIANT(client->busy_slots == 0);
	free(client->slots);
	client->slots = mem_zalloc(slot_count * sizeof(*client->slots));
	client->slot_count = slot_count;
	client->status_flags = 0;
}

void session_init(struct client *client)
{
	TAILQ_INIT(&client->waiting);
	client->fail_timer = env_timer_new(client->env, fail_waiting, client);
}
