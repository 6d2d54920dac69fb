/* An RPC server on a simulated host, with an RPC client or a raw stream as its peer. */
#include <setjmp.h>
#include <stdarg.h>

#include "rpc/conn.h"
#include "tests/sim/env/sim_env.h"

#include <cmocka.h>

#define LIMIT (64 * KIB)
#define LAST 0x80000000u
#define MAX_KEPT 6

struct rig {
	struct sim_world *world;
	struct env_listener *listener;
	struct env *server_env, *peer_env;
	struct address address;
	struct rpc_conn *server, *client;
	struct env_stream *raw;
	unsigned calls, replies;
	pt_err failure, reply_err;
	size_t reply_len, call_bytes;
	bool silent, close_on_call, pause_on_call, keeps;
	struct slice kept[MAX_KEPT];
	void *kept_memory[MAX_KEPT];
};

static void on_called(void *arg, const struct rpc_call *call)
{
	static const uint8_t reply[LIMIT / 2];
	struct rig *rig = arg;
	if (rig->keeps) {
		rig->kept[rig->calls] = call->args;
		rig->kept_memory[rig->calls] = rpc_keep(rig->server, &rig->kept[rig->calls]);
	}
	rig->calls++;
	rig->call_bytes += call->record_bytes;
	if (rig->pause_on_call)
		rpc_pause(rig->server, true);
	assert_int_equal((uintptr_t)call->args.data % 4, 0);
	if (rig->close_on_call) {
		rpc_close(rig->server);
		rig->server = NULL;
	} else if (!rig->silent) {
		rpc_reply(rig->server, call->xid, slice_of(reply, sizeof(reply)));
	}
}

static void on_failed(void *arg, pt_err cause)
{
	((struct rig *)arg)->failure = cause;
}

static const struct rpc_handlers handlers = { .called = on_called, .failed = on_failed };

static void on_accepted(void *arg, struct env_stream *stream)
{
	struct rig *rig = arg;
	rpc_close(rig->server);
	rig->server = rpc_accept(rig->server_env, stream, LIMIT, &handlers, rig);
}

static void on_reply(void *arg, pt_err err, struct slice results)
{
	struct rig *rig = arg;
	rig->replies++;
	rig->reply_err = err;
	rig->reply_len = results.len;
}

static void ignore_bytes(void *arg UNUSED, struct slice bytes UNUSED)
{
}
static void ignore_failure(void *arg UNUSED, pt_err cause UNUSED)
{
}

static void send_raw(struct rig *rig, struct buf *bytes, bool reads_replies)
{
	static const struct env_stream_handlers raw = { .received = ignore_bytes,
							.failed = ignore_failure };
	env_stream_close(rig->raw);
	rig->raw = env_connect(rig->peer_env, &rig->address, 0, &raw, rig);
	env_stream_pause(rig->raw, !reads_replies);
	env_stream_write(rig->raw, buf_slice(bytes));
	buf_free(bytes);
	sim_world_run_for(rig->world, 1000);
}

static void put_call(struct buf *out, size_t words, size_t words_per_fragment)
{
	static const uint32_t call[10] = { 7, 0, 2, 100003, 4 };
	for (size_t i = 0; i < words; i++) {
		size_t len = MIN(words_per_fragment, words - i);
		if (i % words_per_fragment == 0)
			buf_put_u32(out, (uint32_t)len * 4 | (i + len == words ? LAST : 0));
		buf_put_u32(out, call[i]);
	}
}

static void fragments_make_one_call(void **state)
{
	struct rig *rig = *state;
	struct buf bytes = { 0 };
	for (size_t size = 1; size <= 10; size++)
		put_call(&bytes, 10, size);
	send_raw(rig, &bytes, true);
	assert_int_equal(rig->calls, 10);
	assert_int_equal(rig->call_bytes, 10 * 40);
}

static void kept_arguments_outlast_later_calls(void **state)
{
	static const uint32_t words[MAX_KEPT] = { 9000, 2, 9000, 9000, 2, 15000 };
	struct rig *rig = *state;
	struct buf bytes = { 0 };
	for (uint32_t call = 0; call < MAX_KEPT; call++) {
		size_t mark = bytes.len;
		put_call(&bytes, 10, 10);
		store_u32(bytes.data + mark, 40);
		buf_put_u32(&bytes, words[call] * 4 | LAST);
		for (uint32_t word = 0; word < words[call]; word++)
			buf_put_u32(&bytes, call << 16 | word);
	}
	rig->keeps = true;
	send_raw(rig, &bytes, true);
	assert_int_equal(rig->calls, MAX_KEPT);
	for (uint32_t call = 0; call < MAX_KEPT; call++) {
		struct reader in = reader_of(rig->kept[call]);
		assert_int_equal(in.rest.len, words[call] * 4);
		for (uint32_t word = 0; word < words[call]; word++)
			assert_int_equal(read_u32(&in), call << 16 | word);
		free(rig->kept_memory[call]);
	}
}

static void the_limit_is_on_the_sum_of_the_fragments(void **state)
{
	struct rig *rig = *state;
	struct buf bytes = { 0 };
	for (int fragment = 0; fragment < 3; fragment++) {
		buf_put_u32(&bytes, LIMIT / 2);
		for (size_t i = 0; i < LIMIT / 8; i++)
			buf_put_u32(&bytes, 0);
	}
	send_raw(rig, &bytes, true);
	assert_int_equal(rig->failure, PT_ERR_PROTOCOL);
}

static void a_pause_holds_back_calls_that_have_arrived(void **state)
{
	struct rig *rig = *state;
	struct buf bytes = { 0 };
	for (int i = 0; i < 50; i++)
		put_call(&bytes, 10, 10);
	rig->pause_on_call = true;
	send_raw(rig, &bytes, true);
	assert_int_equal(rig->calls, 1);
	rig->pause_on_call = false;
	rpc_pause(rig->server, false);
	sim_world_run_for(rig->world, 1000);
	assert_int_equal(rig->calls, 50);
}

static void truncated_and_oversized_records_fail_the_connection(void **state)
{
	struct rig *rig = *state;
	for (size_t words = 0; words < 10; words++) {
		struct buf bytes = { 0 };
		if (words)
			put_call(&bytes, words, 10);
		else
			buf_put_u32(&bytes, LIMIT + 1);
		rig->failure = PT_OK;
		send_raw(rig, &bytes, true);
		assert_int_equal(rig->failure, PT_ERR_PROTOCOL);
	}
	assert_int_equal(rig->calls, 0);
}

static void damaged_records_leave_the_server_working(void **state)
{
	struct rig *rig = *state;
	struct buf bytes = { 0 };
	for (int round = 0; round < 300; round++) {
		put_call(&bytes, 10, 1 + sim_world_random(rig->world, 10));
		for (int i = 0; i < 3; i++)
			bytes.data[sim_world_random(rig->world, bytes.len)] =
				(uint8_t)sim_world_random(rig->world, 256);
		send_raw(rig, &bytes, true);
	}
	rig->calls = 0;
	put_call(&bytes, 10, 10);
	send_raw(rig, &bytes, true);
	assert_int_equal(rig->calls, 1);
}

static void unread_replies_hold_back_calls(void **state)
{
	struct rig *rig = *state;
	struct buf bytes = { 0 };
	for (int i = 0; i < 500; i++)
		put_call(&bytes, 10, 10);
	send_raw(rig, &bytes, false);
	assert_in_range(rig->calls, 1, 250);
	env_stream_pause(rig->raw, false);
	sim_world_run_for(rig->world, 10000);
	assert_int_equal(rig->calls, 500);
}

static void closing_from_a_callback_ends_delivery(void **state)
{
	struct rig *rig = *state;
	struct buf bytes = { 0 };
	put_call(&bytes, 10, 10);
	put_call(&bytes, 10, 10);
	rig->close_on_call = true;
	send_raw(rig, &bytes, true);
	assert_int_equal(rig->calls, 1);
}

static void expect_reply(struct rig *rig, uint64_t timeout_ms, pt_err err)
{
	rig->replies = 0;
	rpc_send(rig->client, &(struct rpc_call){ .cred.flavor = RPC_FLAVOR_SYS }, timeout_ms,
		 on_reply, rig);
	assert_int_equal(rig->replies, 0);
	sim_world_run_for(rig->world, 1000);
	assert_int_equal(rig->replies, 1);
	assert_int_equal(rig->reply_err, err);
}

static void each_call_ends_once(void **state)
{
	struct rig *rig = *state;
	rig->client = rpc_connect(rig->peer_env, &rig->address, 0, LIMIT, &handlers, rig);
	expect_reply(rig, 500, PT_OK);
	assert_int_equal(rig->reply_len, LIMIT / 2);
	rig->silent = true;
	expect_reply(rig, 500, PT_ERR_TIMEOUT);
	rig->close_on_call = true;
	expect_reply(rig, 0, PT_ERR_DISCONNECTED);
	expect_reply(rig, 0, PT_ERR_UNREACHABLE);
}

static void each_call_has_its_own_deadline(void **state)
{
	struct rig *rig = *state;
	rig->silent = true;
	rig->client = rpc_connect(rig->peer_env, &rig->address, 0, LIMIT, &handlers, rig);
	for (uint64_t timeout_ms = 500; timeout_ms < 3000; timeout_ms += 1000)
		rpc_send(rig->client, &(struct rpc_call){ 0 }, timeout_ms, on_reply, rig);
	for (unsigned ended = 1; ended <= 3; ended++) {
		sim_world_run_for(rig->world, 1000);
		assert_int_equal(rig->replies, ended);
	}
}

static int set_up(void **state)
{
	struct rig *rig = *state = mem_zalloc(sizeof(*rig));
	rig->world = sim_world_new(1);
	struct sim_host *server = sim_host_new(rig->world, "server", "10.0.0.1");
	rig->server_env = sim_host_env(server);
	rig->peer_env = sim_host_env(sim_host_new(rig->world, "peer", "10.0.0.2"));
	rig->address = sim_host_address(server, 4000);
	return (int)env_listen(rig->server_env, &rig->address, on_accepted, rig, &rig->listener,
			       NULL);
}

static int tear_down(void **state)
{
	struct rig *rig = *state;
	rpc_close(rig->server);
	rpc_close(rig->client);
	env_stream_close(rig->raw);
	env_listener_close(rig->listener);
	sim_world_free(rig->world);
	free(rig);
	return 0;
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(fragments_make_one_call),
		TEST(kept_arguments_outlast_later_calls),
		TEST(the_limit_is_on_the_sum_of_the_fragments),
		TEST(a_pause_holds_back_calls_that_have_arrived),
		TEST(truncated_and_oversized_records_fail_the_connection),
		TEST(damaged_records_leave_the_server_working),
		TEST(unread_replies_hold_back_calls),
		TEST(closing_from_a_callback_ends_delivery),
		TEST(each_call_ends_once),
		TEST(each_call_has_its_own_deadline),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
