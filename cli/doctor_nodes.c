/* doctor_nodes.c: asks each metadata server about its disk and clock, and the leader about clients.
 */
#include <inttypes.h>
#include <time.h>

#include "cli/doctor.h"
#include "common/config.h"

#define NODE_LIMIT_MS 2000
#define SLOW_SYNC_US 25000
#define HUNG_SYNC_US 800000
#define SPARE_BYTES (2 * GIB) /* Beyond room for a second copy of the store. */
#define MAX_CLOCK_GAP_MS 2000

static void judge_speed(struct doctor *doctor, const char *node, const json_t *disk)
{
	uint64_t typical_us = field_number(disk, "typical_sync_us");
	uint64_t pending_us = field_number(disk, "pending_sync_us");
	const char *dir = field_text(disk, "data_dir");
	if (pending_us >= HUNG_SYNC_US) {
		doctor_find(doctor, SEVERITY_PROBLEM, "slow-disk", node,
			    "%s has a slow or hung disk: a write to %s has not ended after %.1f s",
			    node, dir, (double)pending_us / 1e6);
	} else if (typical_us >= SLOW_SYNC_US) {
		doctor_find(doctor, SEVERITY_PROBLEM, "slow-disk", node,
			    "%s has a slow disk: a sync in %s takes %" PRIu64
			    " ms, and should take "
			    "under 10",
			    node, dir, typical_us / 1000);
	} else {
		doctor_find(doctor, SEVERITY_OK, "disk", node, "%s syncs its log in %.1f ms", node,
			    (double)typical_us / 1000);
		return;
	}
	doctor_cure(doctor,
		    "look for other load with `iostat -x 1` and for errors with `dmesg`, or move "
		    "data_dir to an SSD of its own. If %s leads, first run `pontoon member "
		    "transfer-leader`",
		    node);
}

static void judge_space(struct doctor *doctor, const char *node, const json_t *disk)
{
	uint64_t free_bytes = field_number(disk, "free_bytes");
	uint64_t wanted = field_number(disk, "store_bytes") + SPARE_BYTES;
	if (!json_is_integer(json_object_get(disk, "free_bytes")) || free_bytes >= wanted)
		return;
	doctor_find(doctor, SEVERITY_WARNING, "disk-space", node,
		    "%s has %s free, and exits if its disk fills", node,
		    format_size(free_bytes).text);
	doctor_cure(doctor, "give it at least %s. Remove nothing in %s", format_size(wanted).text,
		    field_text(disk, "data_dir"));
}

static uint64_t wall_ms(void)
{
	struct timespec now;
	clock_gettime(CLOCK_REALTIME, &now);
	return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

/* It read its clock between `asked_ms` and now. */
static void judge_clock(struct doctor *doctor, const char *node, uint64_t its_ms, uint64_t asked_ms)
{
	uint64_t now_ms = wall_ms();
	uint64_t gap_ms = its_ms > now_ms ? its_ms - now_ms : asked_ms - MIN(its_ms, asked_ms);
	if (gap_ms < MAX_CLOCK_GAP_MS)
		return;
	doctor_find(doctor, SEVERITY_WARNING, "clock", node,
		    "the clock of %s is %" PRIu64 " s %s this host's", node, gap_ms / 1000,
		    its_ms > now_ms ? "ahead of" : "behind");
	doctor_cure(doctor, "run NTP on both. File times and schedules follow the leader's clock");
}

static void explain_fallback(struct doctor *doctor, const char *who, const json_t *client)
{
	const char *server = field_text(client, "cannot_reach");
	doctor_find(doctor, SEVERITY_PROBLEM, "fallback", field_text(client, "address"),
		    "client %s has fallen back to I/O through the MDS: %s in the last minute or "
		    "two%s%s",
		    who, format_size(field_number(client, "bytes")).text,
		    server[0] ? ", since it cannot reach data server " : "", server);
	if (server[0])
		doctor_cure(doctor,
			    "let it through the firewall to the addresses in `pontoon ds show %s`. "
			    "Linux tries again within two minutes",
			    server);
	else
		doctor_cure(
			doctor,
			"it uses few layouts or none. Run `pontoon doctor --mount DIR` there: it "
			"needs the module nfs_layout_flexfiles and, for O_DIRECT writes, Linux "
			"6.12.48 or later");
}

static void judge_client(struct doctor *doctor, const json_t *client)
{
	char who[256];
	const char *host = field_text(client, "host"), *server = field_text(client, "cannot_reach");
	text_format(who, sizeof(who), "%" PRIu64 " (%.64s)", field_number(client, "client"),
		    host[0] ? host : "gone since");
	if (field_is_true(client, "fallen_back")) {
		explain_fallback(doctor, who, client);
	} else if (server[0]) {
		doctor_find(doctor, SEVERITY_WARNING, "client-path", field_text(client, "address"),
			    "client %s has lately failed to reach data server %s", who, server);
		doctor_cure(
			doctor,
			"unless that server was down, let the client through the firewall to the "
			"addresses in `pontoon ds show %s`",
			server);
	}
}

static void judge_leaders_view(struct doctor *doctor, const json_t *diagnosis)
{
	size_t i;
	json_t *item, *clients = json_object_get(diagnosis, "troubled_clients");
	uint64_t total = field_number(diagnosis, "troubled_clients_total");
	json_array_foreach(clients, i, item)
		judge_client(doctor, item);
	if (total == 0)
		doctor_find(doctor, SEVERITY_OK, "clients", "cluster",
			    "no client sends its data through the leader");
	if (total > json_array_size(clients)) {
		doctor_find(doctor, SEVERITY_WARNING, "clients", "cluster",
			    "%" PRIu64 " more clients have such trouble",
			    total - json_array_size(clients));
		doctor_cure(doctor, "look for a cause that they share, such as one firewall");
	}
	json_array_foreach(json_object_get(diagnosis, "slow_data_servers"), i, item) {
		const char *name = field_text(item, "name");
		doctor_find(doctor, SEVERITY_PROBLEM, "slow-data-server", name,
			    "data server %s has a slow disk or network: a call has waited %.1f s",
			    name, (double)field_number(item, "oldest_call_ms") / 1000);
		doctor_cure(doctor,
			    "check its disks with `iostat -x 1` and `dmesg`. `pontoon ds drain %s` "
			    "moves its data away",
			    name);
	}
}

/* With a NULL `url`, whichever node client.conf leads to. Returns whether it is the leader. */
static bool ask_node(struct doctor *doctor, const char *name, const char *url)
{
	struct error error;
	json_t *diagnosis;
	const char *path =
		cli_has(doctor->cli, "bundle") ? "/v1/diagnosis?metrics=true" : "/v1/diagnosis";
	uint64_t asked_ms = wall_ms();
	if (api_ask(doctor->api, url, path, NODE_LIMIT_MS, &diagnosis, &error) != PT_OK) {
		doctor_find(doctor, SEVERITY_WARNING, "unchecked", name, "%s was not checked: %s",
			    name, error.message);
		doctor_cure(doctor,
			    "run this with a reader's token, on a host that reaches the API "
			    "of every node");
		return false;
	}
	json_t *nodes = json_object_get(doctor->facts, "nodes");
	const char *node = field_text(diagnosis, "node");
	bool is_new = !json_object_get(nodes, node), leads = field_is_true(diagnosis, "serving");
	if (is_new) {
		json_object_set(nodes, node, diagnosis);
		judge_speed(doctor, node, json_object_get(diagnosis, "disk"));
		judge_space(doctor, node, json_object_get(diagnosis, "disk"));
		judge_clock(doctor, node, field_number(diagnosis, "time_ms"), asked_ms);
	}
	if (is_new && leads)
		judge_leaders_view(doctor, diagnosis);
	json_decref(diagnosis);
	return leads;
}

void doctor_check_nodes(struct doctor *doctor)
{
	size_t i;
	json_t *member;
	bool has_leader = false;
	json_object_set_new(doctor->facts, "nodes", json_object());
	json_array_foreach(json_object_get(doctor->status, "members"), i, member)
		if (strcmp(field_text(member, "role"), "unreachable") != 0)
			has_leader |= ask_node(doctor, field_text(member, "name"),
					       field_text(member, "api"));
	/* A load balancer may be the only way to the leader. */
	if (!has_leader && field_is_true(doctor->status, "serving"))
		ask_node(doctor, "the leader", NULL);
}
