#include "raft/link.h"

#include <inttypes.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <xxhash.h>

#include "common/log.h"
#include "common/tls.h"

#define HELLO_MAGIC "PTRAFT"
#define PROTOCOL_OLDEST 1
#define PROTOCOL_NEWEST 1
#define NONCE_BYTES 32
#define PROOF_BYTES 32
#define FRAME_HEADER_BYTES 12
#define MAX_HANDSHAKE_FRAME_BYTES 512
#define PATIENCE_TICKS 5 /* Of an election timeout each: for the handshake, and for silence. */
#define COMPLAINT_PAUSE_MS 10000

enum stage { AWAIT_HELLO, AWAIT_PROOF, AWAIT_VERDICT, READY, FAILED };

struct link {
	struct link_context *context;
	const struct link_handlers *handlers;
	void *arg;
	struct env_stream *stream;
	struct env_timer *ticker;
	uint64_t dialed_id; /* 0 if the other side dialed. */
	enum stage stage;
	struct buf own_hello, peer_hello;
	struct hello peer;
	struct buf input;
	unsigned waited_ticks; /* Not a time, so that a stall of our own counts once. */
	bool sent_lately;
	bool receiving, closed;
};

static void link_free(struct link *link)
{
	buf_free(&link->own_hello);
	buf_free(&link->peer_hello);
	buf_free(&link->input);
	free(link);
}

void link_close(struct link *link)
{
	if (!link)
		return;
	env_stream_close(link->stream);
	env_timer_free(link->ticker);
	link->closed = true;
	if (!link->receiving)
		link_free(link);
}

static void fail(struct link *link, pt_err cause)
{
	link->stage = FAILED;
	link->handlers->failed(link->arg, link, cause);
}

static void reject(struct link *link, const char *why)
{
	struct link_context *context = link->context;
	uint64_t now = env_now_ms(context->env);
	if (now >= context->quiet_until_ms) {
		context->quiet_until_ms = now + COMPLAINT_PAUSE_MS;
		struct address local, peer;
		env_stream_addresses(link->stream, &local, &peer);
		log_warn("no Raft connection with %s: %s", address_format(&peer).text, why);
	}
	fail(link, PT_ERR_ACCESS);
}

void link_send(struct link *link, struct slice frame)
{
	uint8_t header[FRAME_HEADER_BYTES];
	store_u32(header, (uint32_t)frame.len);
	store_u64(header + 4, XXH3_64bits(frame.data, frame.len));
	env_stream_write(link->stream, slice_of(header, sizeof(header)));
	if (frame.len > 0)
		env_stream_write(link->stream, frame);
	link->sent_lately = true;
}

static void send_hello(struct link *link, enum link_purpose purpose)
{
	const struct hello *self = &link->context->self;
	struct buf *out = &link->own_hello;
	uint8_t nonce[NONCE_BYTES];
	env_random(link->context->env, nonce, sizeof(nonce));
	buf_put(out, HELLO_MAGIC, strlen(HELLO_MAGIC));
	buf_put_u8(out, PROTOCOL_OLDEST);
	buf_put_u8(out, PROTOCOL_NEWEST);
	buf_put(out, nonce, sizeof(nonce));
	buf_put(out, self->cluster_id, sizeof(self->cluster_id));
	buf_put_u64(out, self->node_id);
	buf_put_u64(out, self->incarnation);
	buf_put_u64(out, self->origin);
	buf_put_u64(out, self->election_timeout_ms);
	buf_put_u64(out, self->max_entry_bytes);
	address_encode(out, &self->address);
	buf_put_u8(out, (uint8_t)purpose);
	buf_put_sized(out, slice_of_text(self->release.version));
	buf_put_u8(out, (uint8_t)self->release.newest_format);
	link_send(link, buf_slice(out));
}

/* Returns what is wrong, or NULL. Later versions may append fields. */
static const char *parse_hello(struct link *link, struct slice frame)
{
	const struct hello *self = &link->context->self;
	struct hello *peer = &link->peer;
	struct reader in = reader_of(frame);
	if (!slice_equal(read_bytes(&in, strlen(HELLO_MAGIC)), slice_of_text(HELLO_MAGIC)))
		return "it is not a Pontoon metadata server";
	uint8_t oldest = read_u8(&in), newest = read_u8(&in);
	if (oldest > PROTOCOL_NEWEST || newest < PROTOCOL_OLDEST)
		return "its release and ours share no protocol version. Upgrade the older one";
	read_bytes(&in, NONCE_BYTES);
	for (size_t i = 0; i < sizeof(peer->cluster_id); i++)
		peer->cluster_id[i] = read_u8(&in);
	peer->node_id = read_u64(&in);
	peer->incarnation = read_u64(&in);
	peer->origin = read_u64(&in);
	peer->election_timeout_ms = read_u64(&in);
	peer->max_entry_bytes = read_u64(&in);
	address_decode(&in, &peer->address);
	peer->purpose = read_u8(&in);
	peer->release = (struct release_info){ "0.1.0", 1 }; /* The only one that does not say. */
	if (in.rest.len) {
		read_text(&in, peer->release.version, sizeof(peer->release.version));
		peer->release.newest_format = read_u8(&in);
	}
	if (in.failed || peer->node_id == 0 || peer->purpose > LINK_CHECKPOINT)
		return "its greeting is malformed";
	if (memcmp(peer->cluster_id, self->cluster_id, sizeof(self->cluster_id)) != 0)
		return "it belongs to another cluster. Check the members' addresses";
	if (peer->node_id == self->node_id)
		return "it has the same id as this node. Give each node its own";
	if (link->dialed_id && peer->node_id != link->dialed_id)
		return "it is not the member that should be at this address";
	if (peer->origin && self->origin && peer->origin != self->origin)
		return "it was founded with another list of members. Give every founder the same "
		       "list, in the same order, and an empty data directory";
	if (peer->max_entry_bytes != self->max_entry_bytes)
		return "it has another limit on the size of entries";
	return NULL;
}

/* Covers both greetings, so both nonces and ids, and names the side, so it cannot be reflected. */
static void compute_proof(const struct link *link, bool of_dialer, uint8_t proof[PROOF_BYTES])
{
	struct buf text = { 0 };
	buf_put_u8(&text, of_dialer);
	buf_put_sized(&text, buf_slice(link->dialed_id ? &link->own_hello : &link->peer_hello));
	buf_put_sized(&text, buf_slice(link->dialed_id ? &link->peer_hello : &link->own_hello));
	const char *secret = link->context->secret;
	if (!HMAC(EVP_sha256(), secret, (int)strlen(secret), text.data, text.len, proof, NULL))
		fatal("OpenSSL cannot compute HMAC-SHA-256");
	buf_free(&text);
}

static void send_proof(struct link *link)
{
	uint8_t proof[PROOF_BYTES];
	compute_proof(link, link->dialed_id != 0, proof);
	link_send(link, slice_of(proof, sizeof(proof)));
}

static void take_hello(struct link *link, struct slice frame)
{
	const char *fault = parse_hello(link, frame);
	if (fault) {
		reject(link, fault);
		return;
	}
	buf_put(&link->peer_hello, frame.data, frame.len);
	link->stage = AWAIT_PROOF;
	/* The dialer goes first, so that a stranger who connects gets nothing to guess from. */
	if (link->dialed_id)
		send_proof(link);
}

static void take_proof(struct link *link, struct slice frame)
{
	uint8_t expected[PROOF_BYTES];
	compute_proof(link, link->dialed_id == 0, expected);
	if (frame.len != PROOF_BYTES || CRYPTO_memcmp(frame.data, expected, PROOF_BYTES) != 0) {
		reject(link, "it has another secret. Give every member the same one");
		return;
	}
	if (!link->dialed_id)
		send_proof(link);
	uint8_t verdict = (uint8_t)link->context->admit(link->context->arg, &link->peer);
	link_send(link, slice_of(&verdict, 1));
	link->stage = AWAIT_VERDICT;
}

static void take_verdict(struct link *link, struct slice frame)
{
	struct link_context *context = link->context;
	if (frame.len != 1 || frame.data[0] >= REFUSAL_COUNT) {
		reject(link, "it refuses this node, for a reason that this release does not know");
		return;
	}
	/* The word of a node that we refuse ourselves counts for nothing. */
	enum refusal ours = context->admit(context->arg, &link->peer);
	if (ours == REFUSAL_NEW_LOG) {
		reject(link, "it has lost its Raft log, and with it the votes that it cast. Remove "
			     "that member and add it again under a new id");
	} else if (ours == REFUSAL_REMOVED) {
		reject(link, "it was removed from the cluster, and can be stopped");
	} else if (frame.data[0] != REFUSAL_NONE) {
		context->refused(context->arg, link->peer.node_id, frame.data[0]);
		fail(link, PT_ERR_ACCESS);
	} else {
		link->stage = READY;
		link->waited_ticks = 0;
		link->handlers->ready(link->arg, link);
	}
}

static void take_frame(struct link *link, struct slice frame)
{
	if (link->stage == AWAIT_HELLO)
		take_hello(link, frame);
	else if (link->stage == AWAIT_PROOF)
		take_proof(link, frame);
	else if (link->stage == AWAIT_VERDICT)
		take_verdict(link, frame);
	else if (frame.len > 0)
		link->handlers->received(link->arg, link, frame);
}

/* Returns how many bytes it used. */
static size_t take_frames(struct link *link, struct slice input)
{
	size_t used = 0;
	while (!link->closed && link->stage != FAILED && input.len - used >= FRAME_HEADER_BYTES) {
		const uint8_t *header = input.data + used;
		struct slice frame = slice_of(header + FRAME_HEADER_BYTES, load_u32(header));
		if (frame.len > (link->stage == READY ? link_max_frame_bytes(link->context)
						      : MAX_HANDSHAKE_FRAME_BYTES)) {
			reject(link,
			       link->stage == AWAIT_HELLO && tls_is_first_byte(header[0])
				       ? "it tries TLS, which this node does not have. Unless the "
					 "cluster is moving to TLS, set tls_ca and tls_ca_key here "
					 "too"
				       : "it does not speak the protocol of Pontoon's members");
			break;
		}
		if (input.len - used - FRAME_HEADER_BYTES < frame.len)
			break;
		used += FRAME_HEADER_BYTES + frame.len;
		if (XXH3_64bits(frame.data, frame.len) == load_u64(header + 4))
			take_frame(link, frame);
		else
			reject(link, "a message failed its checksum. Check the network");
	}
	return used;
}

static void stream_received(void *arg, struct slice bytes)
{
	struct link *link = arg;
	if (link->stage == READY)
		link->waited_ticks = 0;
	link->receiving = true;
	buf_put(&link->input, bytes.data, bytes.len);
	size_t used = take_frames(link, buf_slice(&link->input));
	if (used > 0)
		buf_consume(&link->input, used);
	if (link->input.len == 0 && link->input.capacity > 2 * MIB)
		buf_free(&link->input);
	link->receiving = false;
	if (link->closed)
		link_free(link);
}

static void stream_drained(void *arg)
{
	struct link *link = arg;
	if (link->stage == READY && link->handlers->drained)
		link->handlers->drained(link->arg, link);
}

static void stream_failed(void *arg, pt_err cause)
{
	struct link *link = arg;
	if (tls_fault(link->stream))
		reject(link, tls_fault(link->stream));
	else if (link->stage == AWAIT_PROOF && link->dialed_id)
		reject(link,
		       "it hung up on our proof. Check that all members have the same secret");
	else
		fail(link, cause);
}

static const struct env_stream_handlers stream_handlers = { .received = stream_received,
							    .drained = stream_drained,
							    .failed = stream_failed };

static void tick(void *arg)
{
	struct link *link = arg;
	if (++link->waited_ticks > PATIENCE_TICKS) {
		fail(link, PT_ERR_TIMEOUT);
		return;
	}
	if (link->stage == READY && !link->sent_lately)
		link_send(link, slice_of("", 0));
	link->sent_lately = false;
	env_timer_start(link->ticker, link->context->self.election_timeout_ms);
}

static struct link *link_new(struct link_context *context, const struct link_handlers *handlers,
			     void *arg)
{
	struct link *link = mem_zalloc(sizeof(*link));
	link->context = context;
	link_set_handlers(link, handlers, arg);
	link->ticker = env_timer_new(context->env, tick, link);
	env_timer_start(link->ticker, context->self.election_timeout_ms);
	return link;
}

static void greet(struct link *link, enum link_purpose purpose)
{
	env_stream_set_timeout(link->stream,
			       PATIENCE_TICKS * link->context->self.election_timeout_ms);
	send_hello(link, purpose);
}

struct link *link_dial(struct link_context *context, uint64_t id, const struct address *address,
		       enum link_purpose purpose, const struct link_handlers *handlers, void *arg)
{
	struct link *link = link_new(context, handlers, arg);
	link->dialed_id = id;
	link->stream = context->tls ? tls_connect(context->env, context->tls, address,
						  &stream_handlers, link)
				    : env_connect(context->env, address, 0, &stream_handlers, link);
	greet(link, purpose);
	return link;
}

struct link *link_accept(struct link_context *context, struct env_stream *stream,
			 const struct link_handlers *handlers, void *arg)
{
	struct link *link = link_new(context, handlers, arg);
	link->stream = context->tls ? tls_accept(context->tls, stream) : stream;
	env_stream_set_handlers(link->stream, &stream_handlers, link);
	greet(link, LINK_MESSAGES);
	return link;
}

void link_set_handlers(struct link *link, const struct link_handlers *handlers, void *arg)
{
	link->handlers = handlers;
	link->arg = arg;
}

const struct hello *link_peer(const struct link *link)
{
	return &link->peer;
}

bool link_has_tls(const struct link *link)
{
	return tls_is_in_use(link->stream);
}

size_t link_queued(const struct link *link)
{
	return env_stream_queued(link->stream);
}
