/* What a host that floods can take from the leader, and from Bob. The director is that host. */
#include "mds/nfs/admission.h"
#include "mds/ops/mds.h"
#include "tests/sim/cluster/scene.h"

#define MAX_FLOOD_CONNECTIONS (HOST_MAX_CONNECTIONS + 3)
#define SHARE_MIB (WORK_POOL_BYTES / MIB / 2)
#define LAST_FRAGMENT 0x80000000u

static struct flood {
	struct rpc_conn *conns[MAX_FLOOD_CONNECTIONS];
	struct env_stream *streams[MAX_FLOOD_CONNECTIONS];
	size_t conn_count, stream_count;
	size_t sent, succeeded, delayed, ended, closed;
} flood;

static void note_closed(UNUSED void *arg, UNUSED pt_err cause)
{
	flood.closed++;
}

static struct address leader_address(void)
{
	return sim_host_address(cluster_leader()->host, NFS_PORT);
}

static struct rpc_conn *flood_connect(void)
{
	static const struct rpc_handlers handlers = { .failed = note_closed };
	struct address address = leader_address();
	return flood.conns[flood.conn_count++] = rpc_connect(sim_host_env(cluster.director),
							     &address, 0, 2 * MIB, &handlers, NULL);
}

static void note_answer(UNUSED void *arg, pt_err err, struct slice results)
{
	flood.ended++;
	flood.succeeded += err == PT_OK && load_u32(results.data) == NFS4_OK;
	flood.delayed += err == PT_OK && load_u32(results.data) == NFS4ERR_DELAY;
}

static void flood_send(struct rpc_conn *conn, const struct buf *request)
{
	struct rpc_call call = { .program = NFS4_PROGRAM,
				 .version = NFS_V4,
				 .procedure = NFSPROC4_COMPOUND,
				 .cred.flavor = RPC_FLAVOR_SYS,
				 .args = buf_slice(request) };
	rpc_send(conn, &call, 0, note_answer, NULL);
	flood.sent++;
}

static bool all_have_ended(void)
{
	return flood.ended == flood.sent;
}

static void flood_end(void)
{
	for (size_t i = 0; i < flood.conn_count; i++)
		rpc_close(flood.conns[i]);
	for (size_t i = 0; i < flood.stream_count; i++)
		env_stream_close(flood.streams[i]);
	memset(&flood, 0, sizeof(flood));
}

/* EXCHANGE_IDs, which need no session and are logged. */
static void introduce_clients(size_t connections, size_t each)
{
	for (size_t i = 0; i < connections; i++) {
		struct rpc_conn *conn = flood_connect();
		for (size_t j = 0; j < each; j++) {
			struct buf request = { 0 };
			uint64_t name = tick();
			EXCHANGE_ID4args args = { .eia_clientowner.co_ownerid = { sizeof(name),
										  (char *)&name } };
			buf_put_u32(&request, 0); /* An empty tag. */
			buf_put_u32(&request, 1); /* The minor version. */
			buf_put_u32(&request, 1);
			buf_put_u32(&request, OP_EXCHANGE_ID);
			XDR_PUT(&request, EXCHANGE_ID4args, &args);
			flood_send(conn, &request);
			buf_free(&request);
		}
	}
}

static void a_change_overtakes_a_flood_of_changes(void)
{
	for (size_t i = 0; i < cluster.shape.node_count; i++)
		sim_host_set_disk_delay(cluster.nodes[i].host, (struct sim_range){ 20000, 20000 });
	introduce_clients(60, 100);
	sleep_ms(10); /* All have arrived, and none has committed. */
	assert_int_equal(flood.ended, 0);
	struct outcome outcome = { 0 };
	MUST(bob, &outcome, client_mkdir, bob->client, &bob->root, "polite", 0755);
	assert_in_range(flood.ended, 1, 1024);
	run_until(all_have_ended, "the flood's answers");
	assert_int_equal(flood.succeeded, 6000);
	flood_end();
}

static void replies_that_nobody_reads_stay_within_the_share(void)
{
	struct open_file file = file_open(alice, "hole");
	file_truncate(file, MIB);
	struct compound compound = { 0 };
	compound_put_handle(&compound, &file.handle);
	COMPOUND_ADD(&compound, READ, .count = MIB);
	/* It changes nothing, so it runs as often as it is sent. */
	struct buf request = raw_request(alice, 1, &compound);
	const size_t connections = 50, each = 6;
	for (size_t i = 0; i < connections; i++) {
		struct rpc_conn *conn = flood_connect();
		rpc_pause(conn, true);
		for (size_t j = 0; j < each; j++)
			flood_send(conn, &request);
	}
	sleep_ms(2000);
	/* The network holds 1 MiB for each connection. */
	assert_in_range(node_mds(cluster_leader()->node)->bytes_read / MIB, SHARE_MIB / 2,
			SHARE_MIB + connections + 1);
	name_create(bob, "polite");

	for (size_t i = 0; i < connections; i++)
		rpc_pause(flood.conns[i], false);
	run_until(all_have_ended, "the flood's answers");
	assert_int_equal(flood.succeeded, connections * each);
	flood_end();
	buf_free(&request);
	file_close(file);
}

static void ignore(UNUSED void *arg, UNUSED struct slice bytes)
{
}

/* Each connection sends the first `bytes` of a record of 1 MiB. */
static void begin_records(size_t connections, size_t bytes)
{
	static const struct env_stream_handlers handlers = { .received = ignore,
							     .failed = note_closed };
	struct address address = leader_address();
	uint8_t *start = mem_zalloc(bytes);
	store_u32(start, LAST_FRAGMENT | MIB);
	for (size_t i = 0; i < connections; i++) {
		struct env_stream *stream = flood.streams[flood.stream_count++] =
			env_connect(sim_host_env(cluster.director), &address, 0, &handlers, NULL);
		env_stream_write(stream, slice_of(start, bytes));
	}
	free(start);
	sleep_ms(100);
}

static void half_sent_requests_hold_up_only_their_host_and_not_for_ever(void)
{
	begin_records(SHARE_MIB + 10, 100);
	introduce_clients(1, 1);
	name_create(bob, "polite");
	sleep_ms(5000);
	assert_int_equal(flood.ended + flood.closed, 0);
	run_until(all_have_ended, "the stalled connections to be closed");
	assert_int_equal(flood.succeeded, 1);
	assert_in_range(flood.closed, 11, SHARE_MIB);
	flood_end();
}

static size_t open_connections(void)
{
	return presence_connection_count(node_mds(cluster_leader()->node)->presence);
}

static void a_host_that_waits_on_very_many_connections_loses_some(void)
{
	begin_records(SHARE_MIB, 100);
	begin_records(16, 256 * KIB);
	assert_int_equal(flood.closed, 0);
	begin_records(1000, 256 * KIB);
	assert_in_range(flood.closed, 1, 1000);
	name_create(bob, "polite");
	fail_over(); /* With the host still waiting. */
	flood_end();
}

static void a_host_cannot_take_all_connections(void)
{
	size_t before = open_connections();
	for (size_t i = 0; i < MAX_FLOOD_CONNECTIONS; i++) {
		flood_connect();
		sleep_ms(i % 100 == 0);
	}
	sleep_ms(100);
	assert_int_equal(open_connections() - before, HOST_MAX_CONNECTIONS);
	assert_int_equal(flood.closed, 3);
	name_create(user_new((struct client_options){ 0 }), "polite");
	flood_end();
}

static void a_host_cannot_introduce_clients_without_end(void)
{
	introduce_clients(1, HOST_MAX_CLIENTS + 3);
	run_until(all_have_ended, "the flood's answers");
	assert_int_equal(flood.succeeded, HOST_MAX_CLIENTS);
	assert_int_equal(flood.delayed, 3);
	name_create(user_new((struct client_options){ 0 }), "polite");

	sleep_ms((uint64_t)2 * LEASE_MS);
	introduce_clients(1, 1);
	run_until(all_have_ended, "an answer");
	assert_int_equal(flood.succeeded, HOST_MAX_CLIENTS + 1);
	flood_end();
}

static void note_found(UNUSED void *arg, const struct client_result *result)
{
	flood.ended++;
	flood.succeeded += result->err == PT_OK;
}

static void cold_rows_of_a_single_busy_host_are_read_by_other_threads(void)
{
	char names[200][8];
	for (size_t i = 0; i < ARRAY_LEN(names); i++) {
		text_format(names[i], sizeof(names[i]), "f%zu", i);
		name_create(alice, names[i]);
	}
	sleep_ms(5000); /* They reach the back end, and are more than the cache holds. */
	for (; flood.sent < ARRAY_LEN(names); flood.sent++)
		client_lookup(alice->client, &alice->root, names[flood.sent], note_found, NULL);
	run_until(all_have_ended, "the lookups");
	assert_int_equal(flood.succeeded, ARRAY_LEN(names));
	struct core *core = node_mds(cluster_leader()->node)->core;
	assert_in_range(kv_stats(core_store(core)).keys_fetched, ARRAY_LEN(names) / 2, SIZE_MAX);
	flood_end();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		LARGE_SCENE(a_change_overtakes_a_flood_of_changes),
		SCENE(replies_that_nobody_reads_stay_within_the_share),
		SCENE(half_sent_requests_hold_up_only_their_host_and_not_for_ever),
		SCENE(a_host_that_waits_on_very_many_connections_loses_some),
		SCENE(a_host_cannot_take_all_connections),
		SCENE(cold_rows_of_a_single_busy_host_are_read_by_other_threads),
		LARGE_SCENE(a_host_cannot_introduce_clients_without_end),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
