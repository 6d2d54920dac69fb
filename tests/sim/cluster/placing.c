#include "tests/sim/cluster/placing.h"

#include "mds/core/row.h"
#include "mds/fs/segment.h"
#include "mds/ops/admin.h"
#include "mds/ops/assess.h"

void set_duty(size_t server, const char *duty)
{
	API_MUST(NULL, "PATCH /v1/data-servers/ds%zu {'duty':'%s'}", server + 1, duty);
}

void set_local_to(size_t server, const char *networks)
{
	API_MUST(NULL, "PATCH /v1/data-servers/ds%zu {'local_to':[%s]}", server + 1, networks);
}

static void advertise(size_t server, const char *addresses)
{
	unsigned status =
		API(NULL, "PATCH /v1/data-servers/ds%zu {'advertise':[%s]}", server + 1, addresses);
	bool is_gone = status == 404 || status == 409; /* Unlisted, or given up. */
	CHECK(status == 200 || (is_gone && cluster.removed_servers & 1U << server),
	      "a change of ds%zu's addresses gets %u", server + 1, status);
}

void readdress(size_t server)
{
	char addresses[80];
	text_format(addresses, sizeof(addresses), "'tcp://10.0.1.%zu:%d','rdma://10.0.1.%zu'",
		    server + 1, DATA_SERVER_PORT, server + 1);
	advertise(server, addresses);
	sleep_ms(random_below(500));
	advertise(server, "");
}

void set_label(size_t server, const char *key, const char *value)
{
	API_MUST(NULL, "PATCH /v1/data-servers/ds%zu {'labels':{'%s':'%s'}}", server + 1, key,
		 value);
}

void configure(const char *name, const char *value)
{
	API_MUST(NULL, "PATCH /v1/config {'%s':'%s'}", name, value);
}

void demand(const char *path, const char *fields)
{
	cluster.has_objectives = true;
	API_MUST(NULL, "PUT /v1/objectives {'path':'%s',%s}", path, fields);
}

struct blob_search {
	const char *path;
	uint64_t offset;
	struct blob blob;
};

static void find_blob(struct task *task, void *arg)
{
	struct blob_search *search = arg;
	struct request request = { .task = *task };
	struct volume volume;
	struct inode inode;
	CHECK(admin_resolve(&request, search->path, false, &volume, &inode, NULL) == PT_OK &&
		      segment_get(task, &inode, search->offset, &search->blob),
	      "%s has no such segment", search->path);
}

struct blob blob_at(const char *path, uint64_t offset)
{
	struct blob_search search = { .path = path, .offset = offset };
	leader_peek(find_blob, &search);
	return search.blob;
}

size_t server_of(const struct copy *copy)
{
	size_t server = 0;
	while (cluster.data_server_ids[server] != copy->server)
		server++;
	return server;
}

unsigned holders_of(const char *path)
{
	struct blob blob = blob_at(path, 0);
	unsigned holders = 0;
	for (size_t i = 0; i < blob_ok_copies(&blob) && !blob.copies[i].cold; i++)
		holders |= 1U << server_of(&blob.copies[i]);
	return holders;
}

static void get_usages(struct task *task, void *usages)
{
	for (size_t i = 0; i < DATA_SERVERS; i++)
		((struct server_usage *)usages)[i] =
			server_usage_get(task, cluster.data_server_ids[i]);
}

struct server_usage usage_of(size_t server)
{
	struct server_usage usages[DATA_SERVERS];
	leader_peek(get_usages, usages);
	return usages[server];
}

static void find_unmet(struct task *task, void *unmet)
{
	struct slice key, value;
	struct assessment assessment;
	struct blob blob = { .id = 0 };
	while (row_first(task, KEY(TABLE_BLOB), KEY(TABLE_BLOB, blob.id + 1), &key, &value)) {
		blob_load(task, key_part(key, 0), &blob);
		if (!blob.references)
			continue;
		blob_assess(node_mds(cluster_leader()->node), task, &blob, &assessment);
		if (blob.flags || assessment.plan.action != PLAN_MET)
			*(uint64_t *)unmet = blob.id;
	}
}

void await_objectives(void)
{
	for (uint64_t deadline_ms = now_ms() + PATIENCE_MS;; sleep_ms(97)) {
		uint64_t unmet = 0;
		leader_peek(find_unmet, &unmet);
		if (!unmet)
			return;
		CHECK(now_ms() < deadline_ms, "blob %" PRIu64 " does not reach its objective",
		      unmet);
	}
}

void drain(size_t server)
{
	set_duty(server, "draining");
	for (uint64_t deadline_ms = now_ms() + PATIENCE_MS; usage_of(server).copies; sleep_ms(97))
		CHECK(now_ms() < deadline_ms, "data server %zu does not drain", server + 1);
	CHECK(data_server_bytes(&cluster.data_servers[server]) == 0,
	      "data server %zu is drained, and holds bytes", server + 1);
}
