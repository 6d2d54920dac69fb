#include "tests/sim/cluster/faults.h"

#include "common/log.h"
#include "tests/sim/cluster/user.h"

/* A storm and the calm after it are short beside a lease, so no user loses its own by accident. */
#define MAX_FAULTS_PER_STORM 4
#define MAX_GAP_MS 800
#define MIN_CALM_MS 600
#define MAX_CALM_MS 3000
#define MAX_CLOCK_ERROR_MS (INT64_C(20) * 60 * 1000)
#define LONG_RUN_MS 20000

static struct mds_host *pick_node(void)
{
	struct mds_host *leader = cluster_leader();
	return leader && chance(65) ? leader
				    : &cluster.nodes[random_below(cluster.shape.node_count)];
}

static struct user *pick_user(void)
{
	return user_at(random_below(user_count()));
}

static struct data_server *pick_data_server(void)
{
	return &cluster.data_servers[random_below(DATA_SERVERS)];
}

static struct sim_host *pick_host(void)
{
	return chance(50)   ? pick_node()->host
	       : chance(50) ? pick_user()->host
			    : pick_data_server()->host;
}

static enum sim_peers_see pick_peers_view(void)
{
	return chance(50) ? SIM_PEERS_SEE_RESET : SIM_PEERS_SEE_SILENCE;
}

static void crash_node(void)
{
	node_crash(pick_node(), chance(50) ? SIM_KILL : SIM_POWER_LOSS, pick_peers_view());
}

static void crash_all_nodes(void)
{
	for (size_t i = 0; i < cluster.shape.node_count; i++)
		node_crash(&cluster.nodes[i], SIM_POWER_LOSS, pick_peers_view());
}

static void freeze_node(void)
{
	node_freeze(pick_node());
}

static void handed_over(void *arg UNUSED, uint64_t index UNUSED, const struct error *error UNUSED)
{
}

static void hand_over(void)
{
	const struct mds_host *leader = cluster_leader();
	if (leader && replica_transfer(core_replica(node_mds(leader->node)->core), 0, handed_over,
				       NULL, NULL) == PT_OK)
		log_info("FAULT: node %zu hands over", node_number(leader));
}

static void cut_off_node(void)
{
	if (cluster.shape.node_count > 1)
		node_cut_off(pick_node());
}

static void cut_links(void)
{
	log_info("FAULT: links are cut");
	for (uint64_t links = 1 + random_below(5); links > 0; links--) {
		struct sim_host *from = pick_host(), *to = pick_host();
		if (from != to)
			(chance(50) ? sim_net_cut : sim_net_cut_one_way)(from, to);
	}
}

static void reset_connections(void)
{
	log_info("FAULT: connections are reset");
	for (size_t i = 0; i < 10; i++) {
		sim_net_reset(pick_host(), NULL);
		struct user *user = pick_user();
		if (user->client)
			client_drop_connection(user->client);
		sleep_ms(random_below(30));
	}
}

static void crash_data_server(void)
{
	struct data_server *server = pick_data_server();
	log_info("FAULT: data server %td loses power", server - cluster.data_servers + 1);
	data_server_crash(server, pick_peers_view());
	if (chance(50))
		data_server_restart(server);
}

static void lose_and_delay_data_calls(void)
{
	log_info("FAULT: data servers lose and delay calls");
	for (size_t i = 0; i < DATA_SERVERS; i++) {
		struct data_server *server = &cluster.data_servers[i];
		server->lost_percent = chance(30) ? random_below(10) : 0;
		server->lost_reply_percent = chance(30) ? random_below(10) : 0;
		server->late_percent = random_below(20);
		server->max_late_ms = chance(30) ? 200 : 2500;
	}
}

static void slow_down_disk(void)
{
	struct mds_host *node = pick_node();
	log_info("FAULT: node %zu has a slow disk", node_number(node));
	sim_host_set_disk_delay(node->host, (struct sim_range){ 1000, 100000 });
}

static bool clocks_differ;

/* By less than the hour for which an idempotency key is remembered. */
static void jump_wall_clock(void)
{
	struct sim_host *host = chance(70) ? pick_node()->host : pick_data_server()->host;
	uint64_t reach_ms = chance(50) ? 10000 : MAX_CLOCK_ERROR_MS;
	int64_t offset_ms = (int64_t)random_below(2 * reach_ms) - (int64_t)reach_ms;
	log_info("FAULT: the wall clock of %s is off by %" PRId64 " ms",
		 address_format_ip((struct address[]){ sim_host_address(host, 0) }).text,
		 offset_ms);
	sim_host_set_wall_offset(host, offset_ms);
	clocks_differ = true;
	for (size_t i = 0; i < DATA_SERVERS; i++)
		cluster.data_servers[i].clocks_have_jumped = true;
	cluster.store.clocks_have_jumped = true;
}

/* To the latest time that any has shown, or a job could be due minutes from now. */
static void set_wall_clocks(void)
{
	for (size_t i = 0; clocks_differ && i < cluster.shape.node_count; i++)
		sim_host_set_wall_offset(cluster.nodes[i].host, MAX_CLOCK_ERROR_MS);
	clocks_differ = false;
}

/* Its client goes on, unaware. Once its lease is over it is let back in, and must harm nothing. */
static struct {
	struct user *user;
	uint64_t until_ms;
} exile;
/* Until then others should work, so that the exile comes back among them. */
static uint64_t doom_ends_ms;

static void doom_user(void)
{
	struct user *user = user_doom();
	if (!user)
		return;
	if (chance(50)) {
		user_vanish(user);
		return;
	}
	exile.user = user;
	exile.until_ms = now_ms() + LEASE_MS + random_below(LEASE_MS / 2);
	doom_ends_ms = exile.until_ms + MAX_GAP_MS;
}

static void keep_exile_out(void)
{
	if (exile.user && now_ms() < exile.until_ms)
		for (size_t i = 0; i < cluster.shape.node_count; i++)
			sim_net_cut(exile.user->host, cluster.nodes[i].host);
}

static void (*const faults[])(void) = {
	crash_node,	   crash_node,	      crash_all_nodes,
	freeze_node,	   cut_off_node,      cut_links,
	reset_connections, crash_data_server, lose_and_delay_data_calls,
	doom_user,	   slow_down_disk,    hand_over,
	jump_wall_clock,
};

struct mix {
	size_t count;
	void (*faults[ARRAY_LEN(faults)])(void);
};

/* A few kinds that strike often find more than all kinds that strike rarely. */
static struct mix pick_mix(void)
{
	struct mix mix = { .count = 2 + random_below(ARRAY_LEN(faults) - 1) };
	for (size_t i = 0; i < mix.count; i++)
		mix.faults[i] = faults[random_below(ARRAY_LEN(faults))];
	return mix;
}

static void strike(void (*fault)(void))
{
	uint64_t injuries = cluster.injuries;
	fault();
	if (cluster.injuries == injuries)
		reset_connections(); /* It had nothing to strike at. */
	cluster.faults++;
}

static void storm(const struct mix *mix)
{
	for (uint64_t left = 1 + random_below(MAX_FAULTS_PER_STORM); left > 0; left--) {
		strike(mix->faults[random_below(mix->count)]);
		keep_exile_out();
		sleep_ms(random_below(MAX_GAP_MS));
	}
}

struct span {
	struct fault_quota quota;
	uint64_t start_ms, operations_before, faults_before;
};

static bool is_over(const struct span *span)
{
	return now_ms() >= span->start_ms + span->quota.ms &&
	       cluster.operations >= span->operations_before + span->quota.operations &&
	       cluster.faults >= span->faults_before + span->quota.faults &&
	       (!span->quota.operations || now_ms() >= doom_ends_ms);
}

/* By time too, since a lasting fault may hold the work up. */
static bool is_before(const struct span *span, uint64_t percent)
{
	const struct fault_quota *quota = &span->quota;
	if (quota->operations &&
	    cluster.operations >= span->operations_before + quota->operations * percent / 100)
		return false;
	return now_ms() < span->start_ms + (quota->ms ? quota->ms : LONG_RUN_MS) * percent / 100;
}

/* It lasts longer while the work is behind the faults. */
static void calm(const struct span *span)
{
	const struct fault_quota *quota = &span->quota;
	uint64_t start_ms = now_ms(), least_ms = MIN_CALM_MS + random_below(800);
	if (!quota->operations) {
		sleep_ms(least_ms);
		return;
	}
	uint64_t due = span->operations_before + (cluster.faults - span->faults_before) *
							 quota->operations / (quota->faults + 2);
	due = MIN(due, span->operations_before + quota->operations);
	while (!is_over(span) &&
	       now_ms() < start_ms + (cluster.operations < due ? MAX_CALM_MS : least_ms))
		sleep_ms(50);
}

void faults_strike(struct fault_quota quota)
{
	const struct span span = { quota, now_ms(), cluster.operations, cluster.faults };
	struct mix mix = pick_mix();
	bool data_servers_get_no_rest = chance(25);
	/* A node that stays down for long comes back to a trimmed log. */
	struct mds_host *absent = chance(40) && cluster.shape.node_count > 1 ? pick_node() : NULL;
	struct data_server *unplugged = chance(15) ? pick_data_server() : NULL;
	exile.user = NULL;
	doom_ends_ms = 0;
	while (!is_over(&span)) {
		CHECK(now_ms() < span.start_ms + quota.ms + PATIENCE_MS + 100 * quota.operations,
		      "the users make no progress");
		storm(&mix);
		log_info("all faults end");
		cluster_heal();
		keep_exile_out();
		if (data_servers_get_no_rest)
			lose_and_delay_data_calls();
		if (unplugged && is_before(&span, 50))
			sim_net_isolate(unplugged->host);
		if (absent && is_before(&span, 80))
			node_cut_off(absent);
		calm(&span);
	}
	cluster_heal();
	set_wall_clocks();
	users_end_doomed();
}

void faults_strike_for(uint64_t ms)
{
	faults_strike((struct fault_quota){ .ms = ms });
}
