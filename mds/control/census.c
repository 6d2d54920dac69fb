#include "mds/control/census.h"

#include "mds/control/unmet.h"
#include "mds/core/jobs.h"

#define SERVERS_PER_STEP 32
#define STEP_PAUSE_MS 2
#define LEAST_ROUND_PAUSE_MS 1000
#define ROUND_PAUSE_MS_PER_SERVER 5

struct census {
	struct node *node;
	struct env *env;
	const char *data_dir;
	struct env_timer *timer;
	struct census_result last, next;
	struct unmet unmet;
	bool has_result, round_is_over;

	struct env_worker *worker;
	bool measuring;
	struct space {
		bool known;
		uint64_t free_bytes;
	} measured, space; /* The first is the worker's. */
};

static void measure_space(void *arg)
{
	struct census *census = arg;
	census->measured.known = env_free_bytes(census->env, census->data_dir,
						&census->measured.free_bytes, NULL) == PT_OK;
}

static void space_measured(void *arg)
{
	struct census *census = arg;
	census->space = census->measured;
	census->measuring = false;
}

static void take_unmet(struct census *census, struct task *task, uint64_t server)
{
	if (node_is_serving(census->node))
		unmet_take(&census->unmet, node_mds(census->node), task, server);
}

static void count_server(struct census *census, struct task *task, const struct server *server)
{
	struct census_result *next = &census->next;
	if (next->server_count % SERVERS_PER_STEP == 0)
		next->servers = mem_resize(next->servers, next->server_count + SERVERS_PER_STEP,
					   sizeof(*next->servers));
	struct census_server *entry = &next->servers[next->server_count++];
	entry->id = server->id;
	memcpy(entry->name, server->name, sizeof(entry->name));
	entry->usage = server_usage_get(task, server->id);
	server_usage_add(&next->total, &entry->usage);
	take_unmet(census, task, server->id);
}

static void count_some(struct task *task, void *arg)
{
	struct census *census = arg;
	struct census_result *next = &census->next;
	struct server server = { .id = next->server_count ? next->servers[next->server_count - 1].id
							  : 0 };
	for (size_t n = 0; n < SERVERS_PER_STEP; n++) {
		if (server_next(task, server.id, &server)) {
			count_server(census, task, &server);
			continue;
		}
		take_unmet(census, task, 0);
		next->unmet = census->unmet.count;
		next->to_repair = jobs_count(task, JOB_MEND_BLOB, CENSUS_MAX_JOBS);
		next->to_move = jobs_count(task, JOB_MOVE_BLOB, CENSUS_MAX_JOBS);
		next->unavailable = jobs_count(task, JOB_SEEK_LOST, CENSUS_MAX_JOBS);
		next->to_move += jobs_count(task, JOB_TIER_BLOB, CENSUS_MAX_JOBS - next->to_move);
		next->replication = replications_sum_up(task);
		census->round_is_over = true;
		return;
	}
}

static void step(void *arg)
{
	struct census *census = arg;
	census->round_is_over = false;
	core_peek(node_mds(census->node)->core, count_some, census);
	if (!census->round_is_over) {
		env_timer_start(census->timer, STEP_PAUSE_MS);
		return;
	}
	free(census->last.servers);
	census->last = census->next;
	census->next = (struct census_result){ 0 };
	census->unmet = (struct unmet){ 0 };
	census->has_result = true;
	if (!census->measuring)
		env_work(census->worker, measure_space, space_measured, census);
	census->measuring = true;
	env_timer_start(census->timer, MAX(LEAST_ROUND_PAUSE_MS,
					   ROUND_PAUSE_MS_PER_SERVER * census->last.server_count));
}

struct census *census_new(struct node *node, const char *data_dir)
{
	struct census *census = mem_zalloc(sizeof(*census));
	census->node = node;
	census->env = core_env(node_mds(node)->core);
	census->data_dir = data_dir;
	census->worker = env_worker_new(census->env, "census");
	census->timer = env_timer_new(census->env, step, census);
	env_timer_start(census->timer, 0);
	return census;
}

void census_free(struct census *census)
{
	if (!census)
		return;
	env_worker_free(census->worker);
	env_timer_free(census->timer);
	free(census->last.servers);
	free(census->next.servers);
	free(census);
}

const struct census_result *census_result(const struct census *census)
{
	return census && census->has_result ? &census->last : NULL;
}

bool census_free_bytes(const struct census *census, uint64_t *bytes)
{
	*bytes = census ? census->space.free_bytes : 0;
	return census && census->space.known;
}
