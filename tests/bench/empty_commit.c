/* empty_commit.c: one of three Raft members with no store and no clients. Whichever leads commits
 * empty entries one at a time, prints how many a second, and ends. No change can be faster. */
#include <inttypes.h>
#include <stdio.h>

#include "common/config.h"
#include "common/env_uv.h"
#include "raft/replica.h"

#define MEMBERS 3
#define REST_MS 1000 /* For the third member to join in. */

struct node {
	struct env *env;
	struct replica *replica;
	struct env_timer *rest;
	uint64_t wanted, committed, started_us;
	uint64_t applied, awaited;
	bool running;
};

static void submit(void *arg)
{
	struct node *node = arg;
	if (node->running && node->applied >= node->awaited && replica_can_submit(node->replica))
		node->awaited = replica_submit(node->replica, slice_of("", 0));
}

static void begin(void *arg)
{
	struct node *node = arg;
	node->running = true;
	node->committed = 0;
	node->started_us = env_now_us(node->env);
	submit(node);
}

static void apply(void *arg, uint64_t index, struct slice payload UNUSED)
{
	struct node *node = arg;
	node->applied = index;
	if (node->running && index == node->awaited && ++node->committed == node->wanted) {
		node->running = false;
		printf("%.1f\n", (double)node->wanted * 1e6 /
					 (double)(env_now_us(node->env) - node->started_us));
		env_uv_stop(node->env);
	}
	submit(node);
}

static void serving_changed(void *arg, bool serving)
{
	struct node *node = arg;
	node->running = false;
	node->awaited = 0;
	if (serving)
		env_timer_start(node->rest, REST_MS);
	else
		env_timer_stop(node->rest);
}

static bool can_apply(void *arg UNUSED)
{
	return true;
}

static uint64_t flushed_index(void *arg)
{
	return ((struct node *)arg)->applied;
}

static void flush(void *arg UNUSED)
{
}

static void copy_store(void *arg UNUSED, const char *path UNUSED, replica_done *done UNUSED,
		       void *done_arg UNUSED)
{
	fatal("a member has fallen too far behind");
}

int main(int argc, char **argv)
{
	static const struct replica_hooks hooks = { .apply = apply,
						    .can_apply = can_apply,
						    .serving_changed = serving_changed,
						    .writable = submit,
						    .flushed_index = flushed_index,
						    .flush = flush,
						    .checkpoint = copy_store,
						    .install = copy_store };
	struct node node = { 0 };
	uint64_t self, port;
	if (argc != 5 || !parse_number(argv[2], &self) || self >= MEMBERS ||
	    !parse_number(argv[3], &port) || port > UINT16_MAX - MEMBERS ||
	    !parse_number(argv[4], &node.wanted) || node.wanted == 0)
		fatal("usage: empty-commit DIR 0|1|2 FIRST_PORT COMMITS");
	struct member members[MEMBERS] = { 0 };
	for (uint64_t i = 0; i < MEMBERS; i++) {
		members[i].id = i + 1;
		text_format(members[i].name, sizeof(members[i].name), "member%" PRIu64, i);
		address_parse("127.0.0.1", (uint16_t)(port + i), &members[i].peer);
		members[i].api = members[i].peer;
	}
	struct replica_options options = { .dir = argv[1],
					   .cluster_id = { 1 },
					   .secret = "empty-commit",
					   .self = members[self],
					   .founders = members,
					   .founder_count = MEMBERS,
					   .election_timeout_ms = 200,
					   .heartbeat_ms = 40,
					   .log_bytes = REPLICA_DEFAULT_LOG_BYTES,
					   .hooks = &hooks,
					   .arg = &node };
	struct error error;
	node.env = env_uv_new();
	node.rest = env_timer_new(node.env, begin, &node);
	if (replica_open(node.env, &options, &node.replica, &error))
		fatal("%s", error.message);
	env_uv_run(node.env);
	replica_close(node.replica);
	env_timer_free(node.rest);
	env_uv_free(node.env);
	return 0;
}
