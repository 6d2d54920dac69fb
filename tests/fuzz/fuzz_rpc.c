/* The bytes on an RPC connection that both serves calls and waits for replies. A part is one send.
 */
#include "rpc/message.h"
#include "tests/fuzz/fuzz.h"
#include "tests/sim/env/sim_env.h"

enum flag { PAUSED = 1, CLOSE_IN_CALLBACK = 2 };

#define PORT 2049
#define MAX_RECORD_BYTES (2 * KIB)
#define OWN_CALLS 2
#define LAST_FRAGMENT 0x80000000u

static struct connection {
	struct env *env;
	struct rpc_conn *conn;
	struct buf received; /* By the sender of the input. */
	unsigned flags, delivered, answered;
	bool failed;
} under_test;

static void note_delivery(struct slice bytes)
{
	INVARIANT(under_test.conn && bytes.len <= MAX_RECORD_BYTES);
	under_test.delivered++;
	if (under_test.flags & CLOSE_IN_CALLBACK) {
		rpc_close(under_test.conn);
		under_test.conn = NULL;
	}
}

static void called(void *arg UNUSED, const struct rpc_call *call)
{
	INVARIANT(!under_test.failed && !(under_test.flags & PAUSED));
	INVARIANT((uintptr_t)call->args.data % 4 == 0 && call->cred.group_count <= RPC_MAX_GROUPS);
	rpc_reply(under_test.conn, call->xid, call->args);
	note_delivery(call->args);
}

static void answered(void *arg UNUSED, pt_err err, struct slice results)
{
	INVARIANT(++under_test.answered <= OWN_CALLS);
	INVARIANT(err != PT_OK || (uintptr_t)results.data % 4 == 0);
	free(text_of(results));
	note_delivery(results);
}

static void failed(void *arg UNUSED, pt_err cause UNUSED)
{
	INVARIANT(!under_test.failed && under_test.answered == OWN_CALLS);
	under_test.failed = true;
}

static void accepted(void *arg UNUSED, struct env_stream *stream)
{
	static const struct rpc_handlers handlers = { .called = called, .failed = failed };
	under_test.conn = rpc_accept(under_test.env, stream, MAX_RECORD_BYTES, &handlers, NULL);
	for (int i = 0; i < OWN_CALLS; i++)
		rpc_send(under_test.conn, &(struct rpc_call){ 0 }, 0, answered, NULL);
}

static void sender_received(void *arg UNUSED, struct slice bytes)
{
	buf_put(&under_test.received, bytes.data, bytes.len);
}

static void sender_failed(void *arg UNUSED, pt_err cause UNUSED)
{
}

static void send_part(struct sim_world *world, struct env_stream *stream, const struct part *part)
{
	struct buf bytes = { 0 };
	buf_put(&bytes, part->body.data, part->body.len);
	references_resolve(&bytes);
	under_test.flags = part->kind;
	if (under_test.conn)
		rpc_pause(under_test.conn, part->kind & PAUSED);
	if (bytes.len)
		env_stream_write(stream, buf_slice(&bytes));
	buf_free(&bytes);
	sim_world_run_for(world, 10);
}

bool fuzz_run(const struct input *input)
{
	static const struct env_stream_handlers handlers = { .received = sender_received,
							     .failed = sender_failed };
	struct sim_world *world = sim_world_new(1);
	struct sim_host *host = sim_host_new(world, "host", "10.0.0.1");
	struct address address = sim_host_address(host, PORT);
	struct env_listener *listener;
	under_test = (struct connection){ .env = sim_host_env(host) };
	INVARIANT(env_listen(under_test.env, &address, accepted, NULL, &listener, NULL) == PT_OK);
	struct env_stream *stream = env_connect(under_test.env, &address, 0, &handlers, NULL);
	sim_world_run_for(world, 10);
	INVARIANT(under_test.received.len >= 8);
	references_clear();
	reference_add(under_test.received.data + 4, 4); /* The xid of our first call. */
	for (size_t i = 0; i < input->count; i++)
		send_part(world, stream, &input->parts[i]);
	env_stream_close(stream);
	rpc_close(under_test.conn);
	env_listener_close(listener);
	buf_free(&under_test.received);
	sim_world_free(world);
	return under_test.delivered > 0 && !under_test.failed;
}

/* Whole, and then in two fragments that are sent apart. */
static void seed_record(struct buf *record)
{
	struct buf out = { 0 };
	buf_put_u32(&out, LAST_FRAGMENT | record->len);
	buf_put(&out, record->data, record->len);
	seed_take(0, &out);
	seed_end();
	buf_put_u32(&out, 6);
	buf_put(&out, record->data, 6);
	seed_take(PAUSED, &out);
	buf_put_u32(&out, LAST_FRAGMENT | (record->len - 6));
	buf_put(&out, record->data + 6, record->len - 6);
	seed_take(0, &out);
	seed_end();
	buf_free(record);
}

static struct buf *begin(struct buf *record, enum rpc_message_type type)
{
	static const uint8_t xid[4] = "xid";
	references_clear();
	reference_add(xid, sizeof(xid));
	buf_put(record, xid, sizeof(xid));
	references_insert(record);
	buf_put_u32(record, type);
	return record;
}

void fuzz_add_seeds(void)
{
	struct buf record = { 0 };
	for (uint32_t flavor = RPC_FLAVOR_NONE; flavor <= RPC_FLAVOR_SYS; flavor++) {
		struct rpc_call call = { 0, 100003, 4, 1, { flavor, 1, 2, RPC_MAX_GROUPS } };
		rpc_encode_call(begin(&record, RPC_MESSAGE_CALL), &call);
		PUT_WORDS(&record, 1, 2, 3);
		seed_record(&record);
	}
	rpc_encode_success(begin(&record, RPC_MESSAGE_REPLY));
	PUT_WORDS(&record, 1, 2, 3);
	seed_record(&record);
	rpc_encode_refusal(begin(&record, RPC_MESSAGE_REPLY), RPC_REFUSE_WEAK_AUTH);
	seed_record(&record);
	rpc_encode_version_refusal(begin(&record, RPC_MESSAGE_REPLY), 3, 4);
	seed_record(&record);
	rpc_encode_denial(begin(&record, RPC_MESSAGE_REPLY), RPC_CALL_BAD_VERSION);
	seed_record(&record);
}
