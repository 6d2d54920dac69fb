#include "tests/sim/cluster/losses.h"

#include "common/log.h"
#include "mds/core/row.h"
#include "mds/ops/enrol.h"
#include "tests/sim/cluster/placing.h"

#define CONFLICT 409
#define TRIES 30

static void find_single_copy(struct task *task, void *found)
{
	struct slice key, value;
	struct blob blob = { .id = 0 };
	while (row_first(task, KEY(TABLE_BLOB), KEY(TABLE_BLOB, blob.id + 1), &key, &value)) {
		blob_load(task, key_part(key, 0), &blob);
		*(bool *)found |= blob.references && blob_current_copies(&blob) < 2 &&
				  !blob.copies[0].foreign;
	}
}

static bool all_data_is_mirrored(void)
{
	bool found = false;
	leader_peek(find_single_copy, &found);
	return !found;
}

static void maybe_fail_over(void)
{
	sleep_ms(random_below(300));
	if (chance(50))
		return;
	node_crash(cluster_await_leader(), SIM_POWER_LOSS, SIM_PEERS_SEE_RESET);
	for (size_t i = 0; i < cluster.shape.node_count; i++)
		node_restart(&cluster.nodes[i]);
}

/* The leader takes a moment to see what has happened to the server. */
static void order_once_it_is_seen(struct api_request request)
{
	uint64_t deadline_ms = now_ms() + PATIENCE_MS;
	for (unsigned status; (status = api_send(&request, NULL)) >= 300; sleep_ms(200))
		CHECK(status == CONFLICT && now_ms() < deadline_ms, "%s %s gets %u", request.method,
		      request.target, status);
}

static void add_again(size_t server)
{
	API_INSIST("POST /v1/data-servers {'name':'ds%zu','url':'sim://10.0.1.%zu'}", server + 1,
		   server + 1);
	cluster_note_data_servers();
}

static void fill_up(size_t server)
{
	log_info("FAULT: data server %zu is full", server + 1);
	cluster.data_servers[server].full = true;
	maybe_fail_over();
	sleep_ms(random_below(2000));
	cluster.data_servers[server].full = false;
}

static void lose_disk(size_t server)
{
	log_info("FAULT: data server %zu loses its disk", server + 1);
	data_server_crash(&cluster.data_servers[server], SIM_PEERS_SEE_RESET);
	data_server_wipe(&cluster.data_servers[server]);
}

static void come_back_empty(size_t server)
{
	lose_disk(server);
	data_server_restart(&cluster.data_servers[server]);
	sleep_ms(random_below(1500));
	order_once_it_is_seen(api_request("POST /v1/data-servers/ds%zu/accept-empty", server + 1));
	maybe_fail_over();
}

void losses_replace_given_up(size_t server)
{
	for (uint64_t deadline_ms = now_ms() + PATIENCE_MS;
	     API(NULL, "GET /v1/data-servers/ds%zu", server + 1) != 404; sleep_ms(200))
		CHECK(now_ms() < deadline_ms, "a data server that was given up stays listed");
	data_server_restart(&cluster.data_servers[server]);
	add_again(server);
}

static void be_given_up(size_t server)
{
	cluster.removed_servers |= 1U << server;
	lose_disk(server);
	order_once_it_is_seen(api_request("DELETE /v1/data-servers/ds%zu?lost=true", server + 1));
	maybe_fail_over();
	losses_replace_given_up(server);
}

static void drain_and_leave(size_t server)
{
	cluster.removed_servers |= 1U << server;
	set_duty(server, "draining");
	maybe_fail_over();
	order_once_it_is_seen(api_request("DELETE /v1/data-servers/ds%zu", server + 1));
	lose_disk(server);
	data_server_restart(&cluster.data_servers[server]);
	add_again(server);
}

bool losses_strike(void)
{
	static void (*const losses[])(size_t) = { fill_up, come_back_empty, be_given_up,
						  drain_and_leave };
	/* Until then the leader may take a server for down, and leave its copies out. */
	sleep_ms(2000);
	for (size_t tries = 0; !all_data_is_mirrored(); sleep_ms(100))
		if (++tries == TRIES)
			return false;
	losses[cluster.shape.seed / 8 % ARRAY_LEN(losses)](random_below(DATA_SERVERS));
	cluster.faults++;
	return true;
}
