/* What another member sends: its greeting, Raft messages, and both sides of a checkpoint.
 *
 * The first part's kind picks what listens, and each part is a frame. Checksums, the proof of the
 * secret and a checkpoint's digest are filled in. Messages are decoded but not given to Raft, which
 * trusts a member's word. */
#include <openssl/hmac.h>
#include <xxhash.h>

#include "raft/checkpoint.h"
#include "raft/wire.h"
#include "tests/fuzz/fuzz.h"
#include "tests/sim/env/sim_env.h"

enum role { RECEIVER, SENDER, FETCHER, ROLES, ROLE_MASK = 3 };
enum flag { UNFRAMED = 4, AS_PROOF = 8, NO_WAIT = 16 };

#define SECRET "secret"
#define MAX_ENTRY_BYTES KIB
#define FRAME_HEADER_BYTES 12
#define DIR "/raft"

static struct pair {
	enum role role;
	struct sim_world *world;
	struct link_context context;
	struct env_listener *listener;
	struct link *link;
	struct checkpoint_sender *sender;
	struct checkpoint_fetcher *fetcher;

	struct env_stream *stream; /* The input's end. */
	struct buf received;
	uint64_t digest;
	unsigned understood, refused;
} pair;

static struct hello hello_of(uint64_t id)
{
	return (struct hello){ .node_id = id,
			       .origin = 1,
			       .election_timeout_ms = 1000,
			       .max_entry_bytes = MAX_ENTRY_BYTES,
			       .address = { { 10, 0, 0, 1 }, 7000 + id, 4 } };
}

/* What decodes must encode to something that decodes and encodes to the same. */
static void take_message(void *arg UNUSED, struct link *link UNUSED, struct slice frame)
{
	struct wire_message message;
	struct buf first = { 0 }, second = { 0 };
	struct slice alone = slice_of(mem_copy(frame.data, frame.len), frame.len);
	if (wire_decode(alone, MAX_ENTRY_BYTES, &message)) {
		pair.understood++;
		wire_encode(&first, &message);
		INVARIANT(wire_decode(buf_slice(&first), MAX_ENTRY_BYTES, &message));
		wire_encode(&second, &message);
		INVARIANT(slice_equal(buf_slice(&first), buf_slice(&second)));
		for (size_t i = 0; message.type == RAFT_APPEND_ENTRIES && i < message.append.count;
		     i++)
			raft_free(entry_to_core(&message.append.entries[i]).buf.base);
		if (message.type == RAFT_INSTALL_SNAPSHOT) {
			struct raft_configuration members = roster_to_core(&message.install.roster);
			raft_configuration_close(&members);
		}
	} else {
		pair.refused++;
	}
	buf_free(&first);
	buf_free(&second);
	free((void *)alone.data);
}

static void link_ready(void *arg UNUSED, struct link *link)
{
	INVARIANT(address_format(&link_peer(link)->address).text[0]);
	if (pair.role != SENDER)
		return;
	pair.link = NULL;
	pair.understood++;
	checkpoint_sender_serve(pair.sender, link);
}

static void link_failed(void *arg UNUSED, struct link *link, pt_err cause UNUSED)
{
	link_close(link);
	pair.link = NULL;
	pair.refused++;
}

static void make_checkpoint(void *arg UNUSED, const char *path, replica_done *done, void *done_arg)
{
	struct env_file *file;
	INVARIANT(env_dir_make(pair.context.env, path, NULL) == PT_OK &&
		  env_file_open(pair.context.env, DIR "/" CHECKPOINT_OUTGOING "/rows",
				ENV_OPEN_WRITE | ENV_OPEN_CREATE, &file, NULL) == PT_OK &&
		  env_file_write(file, 0, slice_of_text("two pieces"), NULL) == PT_OK);
	env_file_close(file);
	done(done_arg, 1, NULL);
}

static void arrived(void *arg UNUSED)
{
	pair.understood++;
}

static enum refusal admit(void *arg UNUSED, const struct hello *peer)
{
	return peer->incarnation % REFUSAL_COUNT;
}

static void refused(void *arg UNUSED, uint64_t by UNUSED, enum refusal refusal)
{
	INVARIANT(refusal < REFUSAL_COUNT);
}

static void stream_received(void *arg UNUSED, struct slice bytes)
{
	buf_put(&pair.received, bytes.data, bytes.len);
}

static void stream_failed(void *arg UNUSED, pt_err cause UNUSED)
{
}

static const struct env_stream_handlers stream_handlers = { .received = stream_received,
							    .failed = stream_failed };

static void accepted(void *arg UNUSED, struct env_stream *stream)
{
	static const struct link_handlers handlers = { link_ready, take_message, NULL,
						       link_failed };
	if (pair.role == FETCHER)
		env_stream_set_handlers(pair.stream = stream, &stream_handlers, NULL);
	else
		pair.link = link_accept(&pair.context, stream, &handlers, NULL);
}

static void open_pair(enum role role, uint64_t id)
{
	static const struct replica_hooks hooks = { .checkpoint = make_checkpoint };
	static char secret[] = SECRET;
	pair = (struct pair){ .role = role, .world = sim_world_new(1) };
	struct env *env = sim_host_env(sim_host_new(pair.world, "host", "10.0.0.1"));
	struct hello other = hello_of(2);
	pair.context = (struct link_context){ env, hello_of(id), secret, admit, refused };
	INVARIANT(env_dir_make(env, DIR, NULL) == PT_OK &&
		  env_listen(env, &other.address, accepted, NULL, &pair.listener, NULL) == PT_OK);
	pair.sender = checkpoint_sender_new(&pair.context, DIR, 8, &hooks, NULL);
	pair.fetcher = checkpoint_fetcher_new(&pair.context, DIR, arrived, NULL);
	sim_world_run_for(pair.world, 10);
	if (role == FETCHER)
		INVARIANT(checkpoint_fetcher_start(pair.fetcher, &other));
	else
		pair.stream = env_connect(env, &other.address, 0, &stream_handlers, NULL);
	sim_world_run_for(pair.world, 10);
}

static void close_pair(void)
{
	checkpoint_sender_free(pair.sender);
	checkpoint_fetcher_free(pair.fetcher);
	link_close(pair.link);
	env_stream_close(pair.stream);
	env_listener_close(pair.listener);
	buf_free(&pair.received);
	sim_world_free(pair.world);
}

static struct slice received_hello(void)
{
	return slice_of(pair.received.data + FRAME_HEADER_BYTES, load_u32(pair.received.data));
}

static void put_proof(struct buf *frame, struct slice hello)
{
	bool dials = pair.role != FETCHER;
	struct buf text = { 0 };
	unsigned len = 0;
	buf_put_u8(&text, dials);
	buf_put_sized(&text, dials ? hello : received_hello());
	buf_put_sized(&text, dials ? received_hello() : hello);
	INVARIANT(HMAC(EVP_sha256(), SECRET, strlen(SECRET), text.data, text.len,
		       buf_reserve(frame, EVP_MAX_MD_SIZE), &len));
	frame->len += len;
	buf_free(&text);
}

static void follow_digest(struct buf *frame)
{
	if (frame->data[0] == CHECKPOINT_PIECE)
		pair.digest = XXH3_64bits_withSeed(frame->data, frame->len, pair.digest);
	else if (frame->data[0] == CHECKPOINT_END && frame->len >= 17)
		store_u64(frame->data + 9, load_u64(frame->data + 9) ^ pair.digest);
}

static void send_part(const struct part *part, struct slice hello)
{
	struct buf frame = { 0 }, out = { 0 };
	buf_put(&frame, part->body.data, part->body.len);
	if (part->kind & AS_PROOF)
		put_proof(&frame, hello);
	else if (pair.role == FETCHER && frame.len)
		follow_digest(&frame);
	if (!(part->kind & UNFRAMED)) {
		buf_put_u32(&out, frame.len);
		buf_put_u64(&out, XXH3_64bits(frame.data, frame.len));
	}
	buf_put(&out, frame.data, frame.len);
	if (out.len)
		env_stream_write(pair.stream, buf_slice(&out));
	buf_free(&frame);
	buf_free(&out);
	if (!(part->kind & NO_WAIT))
		sim_world_run_for(pair.world, 10);
}

bool fuzz_run(const struct input *input)
{
	open_pair((input->parts[0].kind & ROLE_MASK) % ROLES, 1);
	for (size_t i = 0; i < input->count; i++)
		send_part(&input->parts[i], input->parts[0].body);
	sim_world_run_for(pair.world, 10);
	close_pair();
	return pair.understood && !pair.refused;
}

static void seed_handshake(enum role role)
{
	open_pair(RECEIVER, 2);
	seed_part(role, received_hello());
	close_pair();
	seed_part(AS_PROOF, slice_of("", 0));
	seed_part(0, slice_of(&(uint8_t){ REFUSAL_NONE }, 1));
}

static void seed_messages(void)
{
	struct roster roster = { .retired_count = 1, .retired = { 9 } };
	for (uint64_t id = 1; id <= 3; id++) {
		struct member member = { id,
					 { 'm', (char)('0' + id) },
					 hello_of(id).address,
					 hello_of(id + 10).address };
		INVARIANT(roster_add(&roster, &member, id < 3, NULL) == PT_OK);
	}
	struct buf encoded = { 0 }, out = { 0 };
	roster_encode(&encoded, &roster);
	const struct wire_message messages[] = {
		{ RAFT_APPEND_ENTRIES, 3,
		  .append = { 4,
			      1,
			      4,
			      2,
			      { { 2, false, slice_of_text("command") },
				{ 3, true, buf_slice(&encoded) } } } },
		{ RAFT_APPEND_ENTRIES_RESULT, 3, .appended = { 5, 4 } },
		{ RAFT_REQUEST_VOTE, 3, .campaign = { 4, 2, true, false } },
		{ RAFT_REQUEST_VOTE_RESULT, 3, .vote = { 2, false, true } },
		{ RAFT_TIMEOUT_NOW, 3, .campaign = { 4, 2 } },
		{ RAFT_INSTALL_SNAPSHOT, 3, .install = { 7, 2, 1, roster } },
		{ WIRE_STATUS, 3, .status = { 4, 2, { { 1, 11 }, { 2, 22 } } } },
	};
	for (size_t i = 0; i < ARRAY_LEN(messages); i++) {
		seed_handshake(RECEIVER);
		wire_encode(&out, &messages[i]);
		seed_take(0, &out);
		seed_end();
	}
	buf_free(&encoded);
}

void fuzz_add_seeds(void)
{
	struct buf out = { 0 };
	seed_messages();
	seed_handshake(SENDER);
	for (int i = 0; i < 2; i++)
		seed_part(0, slice_of(&(uint8_t){ CHECKPOINT_NEXT }, 1));
	seed_end();
	seed_handshake(FETCHER);
	for (uint64_t piece = 0; piece < 4; piece++) {
		buf_put_u8(&out, CHECKPOINT_PIECE);
		buf_put_sized(&out, slice_of_text(piece < 2 ? "first" : "second"));
		buf_put_u64(&out, 8);
		buf_put_u64(&out, piece % 2 * 4);
		buf_put(&out, "data", 4);
		seed_take(0, &out);
	}
	buf_put_u8(&out, CHECKPOINT_END);
	buf_put_u64(&out, 7);
	buf_put_u64(&out, 0);
	seed_take(0, &out);
	seed_end();
}
