/* Tokens and the audit log, through failovers. */
#include "tests/sim/cluster/scene.h"

static struct api_request as(const json_t *token, struct api_request request)
{
	text_format(request.authorization, sizeof(request.authorization), "Bearer %s",
		    text_in(token, "token"));
	return request;
}

#define AS(token, ...) api_send((struct api_request[]){ as(token, api_request(__VA_ARGS__)) }, NULL)

static json_t *make_operator(const char *name)
{
	json_t *token;
	API_MUST(&token, "POST /v1/tokens {'name':'%s','role':'operator','volumes':['data*']}",
		 name);
	return token;
}

static size_t count_entries(const char *part, const char *outcome)
{
	json_t *page, *entry;
	size_t i, count = 0;
	API_MUST(&page, "GET /v1/audit");
	json_array_foreach(json_object_get(page, "items"), i, entry)
		count += strstr(text_in(entry, "request"), part) &&
			 strcmp(text_in(entry, "outcome"), outcome) == 0;
	json_decref(page);
	return count;
}

static void ignore(void *arg UNUSED, const struct control_response *response UNUSED)
{
}

static void post(const struct api_request *request)
{
	control_handle(&cluster_await_leader()->control,
		       &(struct control_request){ .method = request->method,
						  .target = request->target,
						  .authorization = request->authorization,
						  .idempotency_key = request->key,
						  .body = slice_of_text(request->body) },
		       ignore, NULL);
}

static void post_and_crash(const struct api_request *request, unsigned events)
{
	struct mds_host *leader = cluster_await_leader();
	post(request);
	while (events--)
		sim_world_step(cluster.world);
	node_crash(leader, SIM_POWER_LOSS, SIM_PEERS_SEE_RESET);
	cluster_await_leader();
	node_restart(leader);
}

static void a_change_and_its_entry_survive_a_crash_together(void)
{
	unsigned made = 0, lost = 0;
	for (unsigned events = 0; made < 3; events += 3) {
		char name[16];
		text_format(name, sizeof(name), "v%ux", events);
		struct api_request request = api_request("POST /v1/volumes {'name':'%s'}", name);
		post_and_crash(&request, events);
		bool exists = API(NULL, "GET /v1/volumes/%s", name) == 200;
		made += exists;
		lost += !exists;
		assert_int_equal(count_entries(name, "done"), exists);
		api_must(&request, NULL);
		assert_int_equal(count_entries(name, "done"), 1);
	}
	assert_true(lost > 0);
}

static void a_token_whose_reply_was_lost_is_given_to_the_retry(void)
{
	json_t *first, *again;
	struct api_request request = api_request("POST /v1/tokens {'name':'t','role':'reader'}");
	api_must(&request, &first);
	fail_over();
	api_must(&request, &again);
	assert_true(json_equal(first, again));
	assert_int_equal(AS(again, "GET /v1/volumes"), 200);
	json_decref(first);
	json_decref(again);
}

static void a_revocation_stops_a_request_that_is_under_way(void)
{
	json_t *token = make_operator("job");
	struct open_file file = file_open(alice, "busy");
	file_put(file, 0, "so that the snapshot must wait");
	data_servers_hold(~0u);
	post((struct api_request[]){
		as(token, api_request("POST " SNAPSHOTS " {'name':'late'}")) });
	sleep_ms(20);
	API_MUST(NULL, "DELETE /v1/tokens/job");
	data_servers_release();
	file_close(file);
	sleep_ms(5000);
	assert_int_equal(API(NULL, "GET " SNAPSHOTS "/late"), 404);
	fail_over();
	json_t *namesake = make_operator("job");
	assert_int_equal(AS(token, "GET /v1/volumes"), 401);
	assert_int_equal(AS(namesake, "GET /v1/volumes"), 200);
	json_decref(namesake);
	json_decref(token);
}

static void note_status(void *status, const struct control_response *response)
{
	*(unsigned *)status = response->status;
}

static unsigned status_from(struct mds_host *node, const json_t *token)
{
	unsigned status = 0;
	struct api_request request = as(token, api_request("GET /v1/status"));
	control_handle(&node->control,
		       &(struct control_request){ .method = request.method,
						  .target = request.target,
						  .authorization = request.authorization },
		       note_status, &status);
	return status;
}

static void a_node_that_is_behind_does_not_call_a_new_token_wrong(void)
{
	struct mds_host *behind = &cluster.nodes[cluster_await_leader() == cluster.nodes];
	node_cut_off(behind);
	json_t *token = make_operator("new");
	sleep_ms(1000);
	assert_int_equal(status_from(behind, token), 503);
	cluster_heal();
	sleep_ms(2000);
	assert_int_equal(status_from(behind, token), 200);
	API_MUST(NULL, "DELETE /v1/tokens/new");
	sleep_ms(200);
	assert_int_equal(status_from(behind, token), 401);
	json_decref(token);
}

static void the_log_is_bounded_and_operators_cannot_push_admins_out(void)
{
	cluster_await_leader()->control.audit_entries_kept = 4;
	json_t *token = make_operator("flood"), *page;
	for (int i = 0; i < 10; i++)
		assert_int_equal(AS(token, "POST " SNAPSHOTS " {'name':'s%d'}", i), 201);
	assert_int_equal(count_entries("snapshots", "done"), 4);
	assert_int_equal(count_entries("\"s9\"", "done"), 1);
	assert_int_equal(count_entries("flood", "done"), 1);
	API_MUST(&page, "GET /v1/audit?last=2");
	assert_int_equal(json_array_size(json_object_get(page, "items")), 2);
	json_decref(page);
	json_decref(token);
}

static void a_hand_over_is_logged_by_the_leader_that_leaves(void)
{
	struct mds_host *leader = cluster_await_leader();
	API_MUST(NULL, "POST /v1/leader/transfer {'from':'%s'}", leader->options.self.name);
	assert_ptr_not_equal(cluster_await_leader(), leader);
	assert_true(count_entries("/v1/leader/transfer", "begun") >= 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SCENE(a_change_and_its_entry_survive_a_crash_together),
		SCENE(a_token_whose_reply_was_lost_is_given_to_the_retry),
		SCENE(a_revocation_stops_a_request_that_is_under_way),
		SCENE(a_node_that_is_behind_does_not_call_a_new_token_wrong),
		SCENE(the_log_is_bounded_and_operators_cannot_push_admins_out),
		SCENE(a_hand_over_is_logged_by_the_leader_that_leaves),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
