/* moves.c: on half the seeds, an administrator keeps the other workloads' data on the move. */
#include "tests/sim/cluster/data.h"
#include "tests/sim/cluster/placing.h"
#include "tests/sim/cluster/workload.h"

#define LOCAL_SERVER 2

static struct {
	bool is_on, has_tier_0;
	uint64_t changes;
} model;

static void set_copies(uint64_t copies)
{
	API_MUST(NULL, "PATCH /v1/volumes/%s {'copies':%" PRIu64 "}", data_model.volume, copies);
}

/* One server at a time is off duty, so that writers always have one. */
static void take_off_duty(size_t server)
{
	if (chance(40))
		set_copies(1 + random_below(DATA_SERVERS));
	set_duty(server, chance(70) ? "draining" : "maintenance");
	sleep_ms(random_below(3000));
	set_duty(server, "active");
}

static void make_fuller(size_t server)
{
	struct engine_space *space = &cluster.data_servers[server].space, usual = *space;
	space->free_bytes /= 3;
	sleep_ms(random_below(4000));
	*space = usual;
}

static void prefetch(size_t server)
{
	cluster.has_objectives = true;
	API_MUST(NULL, "PATCH /v1/data-servers/ds%zu {'labels':{'rack':'r%zu'}}", server + 1,
		 server);
	API_MUST(NULL, "POST /v1/prefetch {'path':'/%s','on':'rack=r%zu'}", data_model.volume,
		 server);
	sleep_ms(random_below(1000));
	API_MUST(NULL, "POST /v1/protection?path=/%s", data_model.volume);
}

static void work(void *user)
{
	static void (*const changes[])(size_t) = { take_off_duty, take_off_duty, take_off_duty,
						   make_fuller,	  prefetch,	 readdress };
	if (user != user_at(0) || !model.is_on)
		return;
	for (; keeps_working(user); model.changes++)
		changes[random_below(ARRAY_LEN(changes))](random_below(DATA_SERVERS));
	set_copies(cluster.shape.copies);
}

bool moves_are_on(void)
{
	return model.is_on;
}

static void prepare(struct user *user UNUSED)
{
	char path[64];
	model.is_on = cluster.shape.seed % 4 >= 2;
	model.has_tier_0 = model.is_on && chance(30);
	if (!model.is_on)
		return;
	configure("repair_delay", chance(50) ? "1s" : "4s");
	configure("copy_off_idle", "1s");
	if (!model.has_tier_0)
		return;
	set_local_to(LOCAL_SERVER, "'10.0.2.2/31'");
	text_format(path, sizeof(path), "/%s", data_model.volume);
	demand(path, "'write':'local'");
}

void moves_finish(void)
{
	if (!model.is_on)
		return;
	if (model.has_tier_0)
		set_local_to(LOCAL_SERVER, "");
	await_objectives();
	size_t server = random_below(DATA_SERVERS);
	if (!model.has_tier_0)
		drain(server);
	set_duty(server, "active");
}

static uint64_t verify(struct user *user UNUSED)
{
	return model.changes;
}

static void release(void)
{
	model.changes = 0;
}

const struct workload moves_workload = { prepare, work, verify, release };
