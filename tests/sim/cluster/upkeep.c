/* upkeep.c: an administrator watches, scrubs, hands leadership over, and replaces metadata servers.
 */
#include "tests/sim/cluster/api.h"
#include "tests/sim/cluster/workload.h"

#define CONFLICT 409

static struct model {
	bool is_on;
	uint64_t chores;
} model;

/* No simulated disk corrupts data, so a copy that differs is the servers' fault. */
static void check_scrub(void)
{
	json_t *scrub;
	API_MUST(&scrub, "GET /v1/scrub");
	CHECK(number_in(scrub, "damaged") == 0, "a scrub finds damage");
	json_decref(scrub);
}

/* These read the leader's memory and store outside any task, at any moment. */
static void watch(void)
{
	json_t *reply;
	API_MUST(&reply, "GET /v1/diagnosis?metrics=true");
	CHECK(strstr(text_in(reply, "metrics"), "\npontoon_raft_term "), "metrics are missing");
	json_decref(reply);
	API_MUST(&reply, "GET /v1/overview");
	CHECK(json_array_size(json_object_get(json_object_get(reply, "volumes"), "items")) > 0,
	      "the web page would show no volume");
	json_decref(reply);
}

static void scrub(void)
{
	check_scrub();
	unsigned status = API(NULL, "POST /v1/scrub {'repair':%s}", chance(50) ? "true" : "false");
	CHECK(status < 300 || status == CONFLICT, "a scrub is refused with %u", status);
}

static void start_fsck(void)
{
	API_MUST(NULL, "POST /v1/fsck");
}

static struct mds_host *pick_node(void)
{
	return &cluster.nodes[random_below(cluster.shape.node_count)];
}

/* It may fail, and is not repeated. */
static void hand_over(void)
{
	struct api_request request =
		api_request("POST /v1/leader/transfer {'to':'mds%zu'}", node_number(pick_node()));
	api_try(&request, NULL);
}

/* It is refused while it would cost the quorum. */
static void change_members(struct api_request request, json_t **reply)
{
	for (uint64_t deadline_ms = now_ms() + PATIENCE_MS;; sleep_ms(200)) {
		unsigned status = api_send(&request, reply);
		if (status < 300)
			return;
		CHECK(status == CONFLICT && now_ms() < deadline_ms, "%s %s gets %u: %s",
		      request.method, request.target, status, text_in(*reply, "detail"));
		json_decref(*reply);
	}
}

static bool all_nodes_vote(void)
{
	json_t *members, *member;
	size_t i, voters = 0;
	API_MUST(&members, "GET /v1/members");
	json_array_foreach(members, i, member)
		voters += json_is_true(json_object_get(member, "voter"));
	json_decref(members);
	return voters == cluster.shape.node_count;
}

/* Its disk is lost, and it joins as a new member. */
static void replace_node(void)
{
	if (cluster.shape.node_count == 1 || !all_nodes_vote())
		return;
	struct mds_host *node = pick_node();
	const struct member *old = &cluster.members[node - cluster.nodes];
	json_t *reply;
	node_retire(node);
	if (chance(50)) {
		change_members(api_request("DELETE /v1/members/%s?id=%" PRIu64, old->name, old->id),
			       &reply);
		json_decref(reply);
	}
	change_members(api_request("POST /v1/members {'name':'%s','peer':'%s','api':'%s',"
				   "'replaces':%" PRIu64 "}",
				   old->name, address_format(&old->peer).text,
				   address_format(&old->api).text, old->id),
		       &reply);
	node_join(node, number_in(reply, "id"));
	json_decref(reply);
}

static void work(void *user)
{
	static void (*const chores[])(void) = { scrub, scrub, start_fsck, hand_over, replace_node };
	for (; user == user_at(0) && model.is_on && keeps_working(user); model.chores++) {
		chores[random_below(ARRAY_LEN(chores))]();
		watch();
		workloads_pause(random_below(2000));
	}
}

static void prepare(struct user *user UNUSED)
{
	model.is_on = chance(40);
}

static uint64_t verify(struct user *user UNUSED)
{
	check_scrub();
	for (uint64_t deadline_ms = now_ms() + PATIENCE_MS; !all_nodes_vote(); sleep_ms(97))
		CHECK(now_ms() < deadline_ms, "a new member never gets a vote");
	return model.chores;
}

static void release(void)
{
	model = (struct model){ 0 };
}

const struct workload upkeep_workload = { prepare, work, verify, release };
