/* The contract of env.h, on both implementations, then what only the simulator can do. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <unistd.h>

#include "common/address_socket.h"
#include "common/env_uv.h"
#include "tests/sim/env/sim_env.h"

struct side {
	struct env_stream *stream;
	struct buf got;
	pt_err failure;
	bool drained;
};

struct rig {
	struct sim_world *world; /* NULL with libuv. */
	struct sim_host *a, *b;
	struct env *env, *server_env;
	struct env_timer *timer;
	struct env_listener *listener;
	struct env_file *file;
	struct address address;
	struct side client, server;
	char dir[64];
};

static void on_received(void *arg, struct slice bytes)
{
	buf_put(&((struct side *)arg)->got, bytes.data, bytes.len);
}

static void on_failed(void *arg, pt_err cause)
{
	((struct side *)arg)->failure = cause;
}

static void on_drained(void *arg)
{
	((struct side *)arg)->drained = true;
}

static const struct env_stream_handlers handlers = { .received = on_received,
						     .drained = on_drained,
						     .failed = on_failed };

static void on_accepted(void *arg, struct env_stream *stream)
{
	((struct side *)arg)->stream = stream;
	env_stream_set_handlers(stream, &handlers, arg);
}

static void stop_loop(void *arg)
{
	env_uv_stop(arg);
}

static void run(struct rig *rig, uint64_t ms)
{
	if (rig->world) {
		sim_world_run_for(rig->world, ms);
		return;
	}
	env_timer_start(rig->timer, ms);
	env_uv_run(rig->env);
}

#define AWAIT(rig, condition)                                                                      \
	for (int waited = 0; !(condition); run(rig, 1))                                            \
	assert_true(waited++ < 30000)

static struct rig *simulated_rig(uint64_t seed)
{
	struct rig *rig = mem_alloc(sizeof(*rig));
	*rig = (struct rig){ .world = sim_world_new(seed), .dir = "/data" };
	rig->env = sim_host_env(rig->a = sim_host_new(rig->world, "a", "10.0.0.1"));
	rig->server_env = sim_host_env(rig->b = sim_host_new(rig->world, "b", "10.0.0.2"));
	rig->address = sim_host_address(rig->b, 7000);
	assert_int_equal(env_dir_make(rig->env, rig->dir, NULL), PT_OK);
	return rig;
}

static int use_simulator(void **state)
{
	*state = simulated_rig(1);
	return 0;
}

static int use_libuv(void **state)
{
	struct rig *rig = *state = mem_alloc(sizeof(*rig));
	*rig = (struct rig){ .env = env_uv_new(), .dir = "/tmp/pontoon-env-XXXXXX" };
	rig->server_env = rig->env;
	rig->timer = env_timer_new(rig->env, stop_loop, rig->env);
	assert_non_null(mkdtemp(rig->dir));
	union socket_address name;
	assert_true(address_parse("127.0.0.1", 0, &rig->address));
	socklen_t len = address_to_socket(&rig->address, &name);
	int probe = socket(AF_INET, SOCK_STREAM, 0);
	assert_true(bind(probe, &name.any, len) == 0 && getsockname(probe, &name.any, &len) == 0);
	rig->address = address_from_socket(&name.any);
	return close(probe);
}

static int free_rig(void **state)
{
	struct rig *rig = *state;
	env_stream_close(rig->client.stream);
	env_stream_close(rig->server.stream);
	env_listener_close(rig->listener);
	env_file_close(rig->file);
	env_timer_free(rig->timer);
	assert_int_equal(env_remove(rig->env, rig->dir, NULL), PT_OK);
	if (rig->world)
		sim_world_free(rig->world);
	else
		env_uv_free(rig->env);
	buf_free(&rig->client.got);
	buf_free(&rig->server.got);
	free(rig);
	return 0;
}

static void open_stream(struct rig *rig)
{
	assert_int_equal(env_listen(rig->server_env, &rig->address, on_accepted, &rig->server,
				    &rig->listener, NULL),
			 PT_OK);
	rig->client.stream = env_connect(rig->env, &rig->address, 0, &handlers, &rig->client);
	AWAIT(rig, rig->server.stream);
}

static void a_paused_stream_delivers_everything_later_and_then_its_close(void **state)
{
	struct rig *rig = *state;
	struct buf sent = { 0 };
	for (uint64_t i = 0; i < MIB; i++)
		buf_put_u64(&sent, i);
	open_stream(rig);
	env_stream_pause(rig->server.stream, true);
	env_stream_write(rig->client.stream, buf_slice(&sent));
	run(rig, 20);
	assert_int_equal(rig->server.got.len, 0);
	env_stream_pause(rig->server.stream, false);
	AWAIT(rig, env_stream_queued(rig->client.stream) == 0);
	env_stream_close(rig->client.stream);
	rig->client.stream = NULL;
	AWAIT(rig, rig->server.failure == PT_ERR_DISCONNECTED);
	assert_true(slice_equal(buf_slice(&sent), buf_slice(&rig->server.got)));
	buf_free(&sent);
}

/* The first round fits into a socket, and the last does not. */
static void small_and_large_writes_keep_their_order_and_drain(void **state)
{
	struct rig *rig = *state;
	struct buf sent = { 0 };
	open_stream(rig);
	run(rig, 5);
	for (size_t pairs = 1; pairs <= 64; pairs *= 4) {
		rig->client.drained = false;
		for (size_t i = 0; i < 2 * pairs; i++) {
			size_t start = sent.len;
			while (sent.len - start < (i % 2 ? 130 * KIB : 24))
				buf_put_u64(&sent, sent.len);
			env_stream_write(rig->client.stream,
					 slice_of(sent.data + start, sent.len - start));
		}
		AWAIT(rig, rig->client.drained && rig->server.got.len >= sent.len);
	}
	assert_true(slice_equal(buf_slice(&sent), buf_slice(&rig->server.got)));
	buf_free(&sent);
}

static void a_port_is_in_use_until_closed_and_then_refuses(void **state)
{
	struct rig *rig = *state;
	struct env_listener *first, *second;
	struct error error;
	assert_int_equal(
		env_listen(rig->server_env, &rig->address, on_accepted, NULL, &first, NULL), PT_OK);
	assert_int_equal(
		env_listen(rig->server_env, &rig->address, on_accepted, NULL, &second, &error),
		PT_ERR_IN_USE);
	assert_non_null(strstr(error.message, address_format(&rig->address).text));
	env_listener_close(first);
	rig->client.stream = env_connect(rig->env, &rig->address, 0, &handlers, &rig->client);
	AWAIT(rig, rig->client.failure == PT_ERR_UNREACHABLE);
}

#define CROWD 300

struct crowd {
	struct env_stream *accepted[CROWD];
	size_t count, failures, failures_at_first_timer;
	struct env_timer *timer;
};

static void count_failure(void *arg, pt_err cause UNUSED)
{
	struct crowd *crowd = arg;
	if (crowd->failures++ == 0)
		env_timer_start(crowd->timer, 0);
}

static void note_failures(void *arg)
{
	struct crowd *crowd = arg;
	crowd->failures_at_first_timer = crowd->failures;
}

static void join_crowd(void *arg, struct env_stream *stream)
{
	static const struct env_stream_handlers counting = { .failed = count_failure };
	struct crowd *crowd = arg;
	crowd->accepted[crowd->count++] = stream;
	env_stream_set_handlers(stream, &counting, crowd);
}

static void timers_run_while_a_crowd_hangs_up(void **state)
{
	struct rig *rig = *state;
	struct crowd crowd = { .timer = env_timer_new(rig->env, note_failures, &crowd) };
	struct env_stream *callers[CROWD];
	assert_int_equal(
		env_listen(rig->env, &rig->address, join_crowd, &crowd, &rig->listener, NULL),
		PT_OK);
	for (size_t i = 0; i < CROWD; i++)
		callers[i] = env_connect(rig->env, &rig->address, 0, &handlers, &rig->client);
	AWAIT(rig, crowd.count == CROWD);
	for (size_t i = 0; i < CROWD; i++)
		env_stream_close(callers[i]);
	AWAIT(rig, crowd.failures == CROWD);
	assert_in_range(crowd.failures_at_first_timer, 1, CROWD / 2);
	for (size_t i = 0; i < CROWD; i++)
		env_stream_close(crowd.accepted[i]);
	env_timer_free(crowd.timer);
}

static void write_and_sync(void *arg)
{
	struct rig *rig = arg;
	uint8_t ones[2048];
	memset(ones, 1, sizeof(ones));
	if (env_file_write(rig->file, 0, slice_of(ones, sizeof(ones)), NULL) == PT_OK)
		env_file_sync(rig->file, NULL);
}

static void note_done(void *arg)
{
	buf_put_u8(&((struct rig *)arg)->client.got, 1);
}

static void a_worker_writes_a_locked_file_that_survives_a_rename(void **state)
{
	struct rig *rig = *state;
	char from[80], to[80], bytes[4096];
	struct env_file *second;
	size_t got;
	text_format(from, sizeof(from), "%s/from", rig->dir);
	text_format(to, sizeof(to), "%s/to", rig->dir);
	assert_int_equal(env_file_open(rig->env, from,
				       ENV_OPEN_WRITE | ENV_OPEN_CREATE | ENV_OPEN_LOCK, &rig->file,
				       NULL),
			 PT_OK);
	struct env_worker *worker = env_worker_new(rig->env, "test");
	env_work(worker, write_and_sync, note_done, rig);
	AWAIT(rig, rig->client.got.len == 1);
	env_work(worker, write_and_sync, note_done, rig);
	env_worker_free(worker);
	run(rig, 5);
	assert_int_equal(rig->client.got.len, 1);
	assert_int_equal(env_rename(rig->env, from, to, NULL), PT_OK);
	assert_false(env_exists(rig->env, from));
	assert_int_equal(env_file_open(rig->env, to, ENV_OPEN_LOCK, &second, NULL), PT_ERR_IN_USE);
	assert_int_equal(env_file_read(rig->file, 48, bytes, sizeof(bytes), &got, NULL), PT_OK);
	assert_int_equal(got, 2000);
}

static void a_partition_times_out_and_its_bytes_arrive_late(void **state)
{
	struct rig *rig = *state;
	open_stream(rig);
	run(rig, 5);
	sim_net_cut(rig->a, rig->b);
	env_stream_set_timeout(rig->client.stream, 100);
	env_stream_write(rig->client.stream, slice_of_text("late"));
	AWAIT(rig, rig->client.failure == PT_ERR_DISCONNECTED);
	assert_int_equal(rig->server.got.len, 0);
	sim_net_heal_all(rig->world);
	AWAIT(rig, rig->server.got.len == 4);
}

static void a_silent_crash_resets_streams_only_after_the_restart(void **state)
{
	struct rig *rig = *state;
	open_stream(rig);
	run(rig, 5);
	sim_host_crash(rig->b, SIM_POWER_LOSS, SIM_PEERS_SEE_SILENCE);
	env_stream_write(rig->client.stream, slice_of_text("hello"));
	run(rig, 5000);
	assert_int_equal(rig->client.failure, PT_OK);
	sim_host_restart(rig->b);
	AWAIT(rig, rig->client.failure == PT_ERR_DISCONNECTED);
	assert_int_equal(rig->server.got.len, 0);
}

/* Returns the trace, and how many of the bytes that were being written survived. */
static uint64_t lose_power_in_a_write(uint64_t seed, size_t *kept)
{
	struct rig *rig = simulated_rig(seed);
	uint8_t bytes[4097];
	size_t got;
	assert_int_equal(
		env_file_open(rig->env, "/f", ENV_OPEN_WRITE | ENV_OPEN_CREATE, &rig->file, NULL),
		PT_OK);
	assert_int_equal(env_file_write(rig->file, 4096, slice_of_text("S"), NULL), PT_OK);
	assert_true(env_file_sync(rig->file, NULL) == PT_OK &&
		    env_dir_sync(rig->env, "/", NULL) == PT_OK);
	open_stream(rig);
	struct env_worker *worker = env_worker_new(rig->env, "test");
	env_work(worker, write_and_sync, note_done, rig);
	sim_host_crash(rig->a, SIM_POWER_LOSS, SIM_PEERS_SEE_RESET);
	env_worker_free(worker);
	env_file_close(rig->file);
	assert_int_equal(env_remove(rig->env, "/f", NULL), PT_OK); /* Dead, so without effect. */
	rig->env = sim_host_restart(rig->a);
	assert_int_equal(env_file_open(rig->env, "/f", 0, &rig->file, NULL), PT_OK);
	assert_int_equal(env_file_read(rig->file, 0, bytes, sizeof(bytes), &got, NULL), PT_OK);
	assert_true(got == sizeof(bytes) && bytes[4096] == 'S');
	*kept = 0;
	for (size_t i = 0; i < 4096; i++)
		*kept += bytes[i];
	uint64_t trace = sim_world_trace(rig->world);
	free_rig((void **)&rig);
	return trace;
}

static void power_loss_tears_only_unsynced_sectors_and_repeats_from_its_seed(void **state UNUSED)
{
	unsigned outcomes = 0;
	for (uint64_t seed = 0; seed < 300; seed++) {
		size_t kept, again;
		uint64_t trace = lose_power_in_a_write(seed, &kept);
		assert_int_not_equal(trace, lose_power_in_a_write(seed + 1, &again));
		assert_int_equal(trace, lose_power_in_a_write(seed, &again));
		assert_true(kept == again && kept % 512 == 0);
		outcomes |= 1U << kept / 512;
	}
	assert_int_equal(outcomes, 0x1f);
}

#define SIMULATED(test)                                                                            \
	{                                                                                          \
		"simulated_" #test, test, use_simulator, free_rig, NULL                            \
	}
#define BOTH(test)                                                                                 \
	SIMULATED(test),                                                                           \
	{                                                                                          \
		"libuv_" #test, test, use_libuv, free_rig, NULL                                    \
	}

int main(void)
{
	const struct CMUnitTest tests[] = {
		BOTH(a_paused_stream_delivers_everything_later_and_then_its_close),
		BOTH(small_and_large_writes_keep_their_order_and_drain),
		BOTH(a_port_is_in_use_until_closed_and_then_refuses),
		BOTH(a_worker_writes_a_locked_file_that_survives_a_rename),
		SIMULATED(a_partition_times_out_and_its_bytes_arrive_late),
		SIMULATED(a_silent_crash_resets_streams_only_after_the_restart),
		cmocka_unit_test_setup_teardown(timers_run_while_a_crowd_hangs_up, use_libuv,
						free_rig),
		cmocka_unit_test(power_loss_tears_only_unsynced_sectors_and_repeats_from_its_seed),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
