/* metrics_servers.c: the figures of each data server, which only the leader has. */
#include "mds/control/metrics.h"

struct figures {
	const char *name;
	uint64_t up, in_service, used_bytes, free_bytes, size_bytes, oldest_call_us;
	struct reported reported;
};

#define AT(member) offsetof(struct figures, member)

static const struct family {
	const char *name;
	size_t offset;
	const char *help;
} families[] = {
	{ "pontoon_data_server_up", AT(up), "1 if it answers the leader's probes" },
	{ "pontoon_data_server_in_service", AT(in_service),
	  "0 while it is in maintenance, draining or given up" },
	{ "pontoon_data_server_used_bytes", AT(used_bytes), "Bytes in its copies of segments" },
	{ "pontoon_data_server_free_bytes", AT(free_bytes), "Free space, at its last answer" },
	{ "pontoon_data_server_size_bytes", AT(size_bytes), "The size of its file system" },
	{ "pontoon_data_server_oldest_call_seconds", AT(oldest_call_us),
	  "The age of the leader's oldest unanswered call to it" },
	{ "pontoon_layoutstats_reads_total", AT(reported.read.operations),
	  "Reads that clients report" },
	{ "pontoon_layoutstats_read_bytes_total", AT(reported.read.bytes), "Their bytes" },
	{ "pontoon_layoutstats_read_seconds_total", AT(reported.read.time_us),
	  "The sum of their latencies" },
	{ "pontoon_layoutstats_writes_total", AT(reported.write.operations),
	  "Writes that clients report" },
	{ "pontoon_layoutstats_written_bytes_total", AT(reported.write.bytes), "Their bytes" },
	{ "pontoon_layoutstats_write_seconds_total", AT(reported.write.time_us),
	  "The sum of their latencies" },
	{ "pontoon_layouterror_unreachable_total", AT(reported.unreachable),
	  "Reports from clients that could not reach it" },
};

static struct figures figures_of(const struct mds *mds, const struct census_server *server)
{
	struct server_health health = fleet_health(mds->fleet, server->id);
	const struct placement_server *member = fleet_member(mds->fleet, server->id);
	const struct reported *reported = reports_of_server(&mds->reports, server->id);
	return (struct figures){
		.name = server->name,
		.up = health.up,
		.in_service = !member->resting && !member->draining,
		.used_bytes = server->usage.bytes,
		.free_bytes = health.space.free_bytes,
		.size_bytes = health.space.total_bytes,
		.oldest_call_us = fleet_oldest_call_ms(mds->fleet, server->id) * 1000,
		.reported = reported ? *reported : (struct reported){ .unreachable = 0 },
	};
}

static void put_family(struct metrics *m, const struct family *family,
		       const struct figures *servers, size_t count)
{
	metrics_begin(m, family->name, "server", family->help);
	for (const struct figures *server = servers; server < servers + count; server++) {
		uint64_t value;
		memcpy(&value, (const char *)server + family->offset, sizeof(value));
		metrics_put(m, server->name, value);
	}
}

/* The census may still have a server that has been removed. */
static bool is_member(const struct mds *mds, uint64_t id)
{
	return core_is_serving(mds->core) && fleet_has_member(mds->fleet, id);
}

void metrics_put_servers(struct metrics *m, const struct mds *mds,
			 const struct census_result *census)
{
	struct figures *servers = mem_resize(NULL, census->server_count + 1, sizeof(*servers));
	uint64_t down = 0, unreachable_copies = 0;
	size_t count = 0;
	for (size_t i = 0; i < census->server_count; i++) {
		const struct census_server *server = &census->servers[i];
		if (!is_member(mds, server->id))
			continue;
		servers[count] = figures_of(mds, server);
		if (servers[count++].up)
			continue;
		down++;
		unreachable_copies += server->usage.copies - server->usage.dead_copies -
				      server->usage.cached_copies;
	}
	metrics_single(m, "pontoon_data_servers_down", down,
		       "Data servers that are down; 0 except on the leader");
	metrics_single(
		m, "pontoon_unreachable_copies", unreachable_copies,
		"Copies on data servers that are down, caches apart; 0 except on the leader");
	for (size_t i = 0; count && i < ARRAY_LEN(families); i++)
		put_family(m, &families[i], servers, count);
	free(servers);
}
