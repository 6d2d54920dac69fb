/* A connection between two members, through a relay that damages it.
 *
 * A part is two bytes of offset, and then what to do there to one direction. Whatever happens, an
 * end that has TLS is given nothing but the start of what the other has written. */
#include "common/tls.h"
#include "tests/fuzz/fuzz.h"
#include "tests/sim/env/sim_env.h"

enum flag { TO_DIALER = 1, INSERT = 2, HANG_UP = 4, OPTIONAL = 8 };

#define MESSAGE_BYTES (20 * KIB)

static struct side {
	struct env_stream *end, *relay;
	size_t received, relayed;
} sides[2]; /* The listener, then the dialer. */
static struct tls_context context;
static const struct input *edits;
static uint8_t message[MESSAGE_BYTES];

static void end_received(void *arg, struct slice bytes)
{
	struct side *side = arg;
	if (!context.optional || tls_is_in_use(side->end))
		INVARIANT(bytes.len <= MESSAGE_BYTES - side->received &&
			  memcmp(bytes.data, message + side->received, bytes.len) == 0);
	side->received += bytes.len;
}

static void failed(void *arg UNUSED, pt_err cause UNUSED)
{
}

static void relay_received(void *arg, struct slice bytes)
{
	struct side *to = &sides[arg == &sides[0]];
	struct buf out = { 0 };
	size_t start = to->relayed;
	bool hang_up = false;
	to->relayed += bytes.len;
	buf_put(&out, bytes.data, bytes.len);
	for (const struct part *edit = edits->parts; edit < edits->parts + edits->count; edit++) {
		struct reader in = reader_of(edit->body);
		size_t at = read_u8(&in);
		at = at << 8 | read_u8(&in);
		if (to != &sides[edit->kind & TO_DIALER] || at < start || at >= to->relayed)
			continue;
		hang_up |= (edit->kind & HANG_UP) != 0;
		at -= start;
		if (edit->kind & INSERT) {
			buf_reserve(&out, in.rest.len);
			memmove(out.data + at + in.rest.len, out.data + at, out.len - at);
			memset(out.data + at, 0, in.rest.len);
			out.len += in.rest.len;
		}
		for (size_t i = 0; i < in.rest.len && at + i < out.len; i++)
			out.data[at + i] ^= in.rest.data[i];
	}
	if (to->relay)
		env_stream_write(to->relay, buf_slice(&out));
	if (hang_up) {
		env_stream_close(to->relay);
		to->relay = NULL;
	}
	buf_free(&out);
}

static const struct env_stream_handlers end_handlers = { .received = end_received,
							 .failed = failed };
static const struct env_stream_handlers relay_handlers = { .received = relay_received,
							   .failed = failed };

static void end_accepted(void *arg UNUSED, struct env_stream *stream)
{
	sides[0].end = tls_accept(&context, stream);
	env_stream_set_handlers(sides[0].end, &end_handlers, &sides[0]);
	env_stream_write(sides[0].end, slice_of(message, sizeof(message)));
}

/* An optional dialer may come a second time. */
static void relay_accepted(void *arg UNUSED, struct env_stream *stream)
{
	env_stream_close(sides[1].relay);
	env_stream_set_handlers(sides[1].relay = stream, &relay_handlers, &sides[1]);
}

static void set_up(void)
{
	struct cert_pair authority = cert_make_authority("fuzz", CERT_KEY_ED25519, 0);
	INVARIANT(tls_context_issue(&context, &authority,
				    &(struct cert_request){ "node", "", 0, 1 }, NULL) == PT_OK);
	cert_pair_free(&authority);
	for (size_t i = 0; i < sizeof(message); i++)
		message[i] = (uint8_t)(i % 251);
}

bool fuzz_run(const struct input *input)
{
	if (!context.ssl)
		set_up();
	context.optional = input->parts[0].kind & OPTIONAL;
	edits = input;
	memset(sides, 0, sizeof(sides));
	struct sim_world *world = sim_world_new(1);
	struct sim_host *host = sim_host_new(world, "host", "10.0.0.1");
	struct env *env = sim_host_env(host);
	struct address end = sim_host_address(host, 7000), relay = sim_host_address(host, 7001);
	struct env_listener *listeners[2];
	INVARIANT(env_listen(env, &end, end_accepted, NULL, &listeners[0], NULL) == PT_OK &&
		  env_listen(env, &relay, relay_accepted, NULL, &listeners[1], NULL) == PT_OK);
	sides[0].relay = env_connect(env, &end, 0, &relay_handlers, &sides[0]);
	sides[1].end = tls_connect(env, &context, &relay, &end_handlers, &sides[1]);
	env_stream_write(sides[1].end, slice_of(message, 100));
	sim_world_run_for(world, 50);
	env_stream_write(sides[1].end, slice_of(message + 100, sizeof(message) - 100));
	sim_world_run_for(world, 50);
	for (size_t i = 0; i < 2; i++) {
		env_stream_close(sides[i].end);
		env_stream_close(sides[i].relay);
		env_listener_close(listeners[i]);
	}
	sim_world_free(world);
	return sides[0].received == MESSAGE_BYTES && sides[1].received == MESSAGE_BYTES;
}

/* Each changes nothing, at the greeting, the certificate or the data. */
void fuzz_add_seeds(void)
{
	for (unsigned kind = 0; kind < 2 * OPTIONAL; kind++) {
		if (kind & (INSERT | HANG_UP))
			continue;
		for (uint8_t offset = 0; offset < 12; offset += 2) {
			seed_part(kind, slice_of((uint8_t[8]){ offset }, 8));
			seed_end();
		}
	}
}
