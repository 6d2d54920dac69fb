/* doctor_network.c: tries the way from this host to NFS and to each data server, as a client would.
 */
#include <errno.h>
#include <poll.h>
#include <unistd.h>

#include "cli/apart.h"
#include "cli/doctor.h"
#include "common/address_socket.h"

/* Long enough for a lost first packet to be sent again. */
#define CONNECT_LIMIT_MS 2500
#define KNOCKS_AT_ONCE 512
#define MAX_NAMED_SERVERS 10

struct knock {
	struct address address;
	size_t server; /* Its place in the status. */
	int result;    /* 0 if it connected, else an errno. */
};

static int begin_knock(struct knock *knock)
{
	union socket_address target;
	socklen_t len = address_to_socket(&knock->address, &target);
	int fd = socket(target.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	knock->result = fd >= 0 && connect(fd, &target.any, len) == 0 ? 0 : errno;
	if (knock->result == EINPROGRESS)
		return fd;
	if (fd >= 0)
		close(fd);
	return -1;
}

static void end_knock(struct knock *knock, struct pollfd *watch)
{
	knock->result = ETIMEDOUT;
	if (watch->revents)
		getsockopt(watch->fd, SOL_SOCKET, SO_ERROR, &knock->result,
			   &(socklen_t){ sizeof(knock->result) });
	close(watch->fd);
	watch->fd = -1;
}

static void knock_together(struct knock *knocks, size_t count)
{
	struct pollfd watches[KNOCKS_AT_ONCE];
	size_t waiting = 0;
	for (size_t i = 0; i < count; i++) {
		watches[i] = (struct pollfd){ .fd = begin_knock(&knocks[i]), .events = POLLOUT };
		waiting += watches[i].fd >= 0;
	}
	for (uint64_t deadline_ms = monotonic_ms() + CONNECT_LIMIT_MS; waiting;) {
		uint64_t left_ms = deadline_ms - MIN(monotonic_ms(), deadline_ms);
		poll(watches, count, (int)left_ms);
		for (size_t i = 0; i < count; i++) {
			if (watches[i].fd < 0 || (!watches[i].revents && left_ms))
				continue;
			end_knock(&knocks[i], &watches[i]);
			waiting--;
		}
	}
}

static void knock_on_all(struct knock *knocks, size_t count)
{
	for (size_t done = 0; done < count; done += KNOCKS_AT_ONCE)
		knock_together(knocks + done, MIN(count - done, KNOCKS_AT_ONCE));
}

static void check_nfs(struct doctor *doctor)
{
	struct cli_nfs_addresses nfs;
	struct knock knocks[CLI_MAX_NFS_ADDRESSES];
	struct error error;
	if (cli_service_addresses(doctor->cli, &nfs, &error) != PT_OK || nfs.count == 0)
		return;
	for (size_t i = 0; i < nfs.count; i++)
		knocks[i] = (struct knock){ .address = nfs.addresses[i] };
	knock_on_all(knocks, nfs.count);
	size_t best = 0;
	for (size_t i = 0; i < nfs.count; i++)
		if (knocks[i].result == 0)
			best = i;
	struct address_text address = address_format(&knocks[best].address);
	if (knocks[best].result == 0) {
		doctor_find(doctor, SEVERITY_OK, "nfs", address.text, "this host reaches NFS at %s",
			    address.text);
		return;
	}
	doctor_find(doctor, SEVERITY_PROBLEM, "nfs", address.text,
		    "this host cannot reach NFS at %s (%s), though a leader serves", address.text,
		    strerror(knocks[best].result));
	doctor_cure(doctor, "open that port to clients, and check the floating address or the load "
			    "balancer, and `nfs` in client.conf");
}

/* A server in maintenance is meant to be away. */
static bool should_answer(const json_t *server)
{
	return strcmp(field_text(server, "duty"), "maintenance") != 0 &&
	       strcmp(field_text(server, "duty"), "lost") != 0;
}

static struct knock *list_knocks(const json_t *servers, size_t *count)
{
	static const char tcp[] = "tcp://";
	struct knock *knocks = mem_alloc(sizeof(*knocks));
	size_t i, n;
	json_t *server, *path;
	*count = 0;
	json_array_foreach(servers, i, server) {
		json_array_foreach(json_object_get(server, "addresses"), n, path) {
			const char *text = json_string_value(path);
			knocks[*count] = (struct knock){ .server = i };
			if (should_answer(server) && text && strncmp(text, tcp, strlen(tcp)) == 0 &&
			    address_parse(text + strlen(tcp), 0, &knocks[*count].address))
				knocks = mem_resize(knocks, ++*count + 1, sizeof(*knocks));
		}
	}
	return knocks;
}

static void explain_down(struct doctor *doctor, const json_t *server, const struct knock *knock)
{
	const char *name = field_text(server, "name");
	bool answers_us = knock && knock->result == 0;
	doctor_find(doctor, SEVERITY_PROBLEM, "data-server", name, "data server %s is down%s: %s",
		    name, answers_us ? " for the leader, though this host can connect" : "",
		    field_text(server, "problem"));
	if (field_is_true(server, "empty"))
		doctor_cure(doctor,
			    "mount its own disk again. If that is lost, see `pontoon ds set "
			    "--help` for --accept-empty");
	else if (answers_us)
		doctor_cure(doctor,
			    "open its port in the firewall to every metadata server. If it is "
			    "open, the server or its disk hangs: check `dmesg` there");
	else if (knock && knock->result != ECONNREFUSED)
		doctor_cure(
			doctor,
			"its host is off, or a firewall drops the packets: start it, or open %s to "
			"the metadata servers and the clients",
			address_format(&knock->address).text);
	else
		doctor_cure(doctor, "start it or, if it runs, open its port in the firewall to the "
				    "metadata servers and the clients");
}

static void explain_firewall(struct doctor *doctor, const json_t *server, const struct knock *knock)
{
	const char *name = field_text(server, "name");
	struct address_text address = address_format(&knock->address);
	doctor_find(
		doctor, SEVERITY_PROBLEM, "firewall", name,
		"data server %s is firewalled from this host: it answers the leader, but %s gives "
		"'%s' here",
		name, address.text, strerror(knock->result));
	doctor_cure(doctor,
		    "open %s to every client in the firewall, or give clients another address with "
		    "`pontoon ds set %s --advertise tcp://ADDRESS:PORT`. Until then their I/O goes "
		    "through the leader. If this host is no client, run this on one",
		    address.text, name);
}

static void check_servers(struct doctor *doctor)
{
	const json_t *servers = json_object_get(doctor->status, "data_servers");
	size_t i, count, next = 0, reached = 0, failed = 0, stores = 0;
	json_t *server;
	struct knock *knocks = list_knocks(servers, &count);
	knock_on_all(knocks, count);
	json_array_foreach(servers, i, server) {
		const struct knock *best = NULL; /* A client needs only one of the addresses. */
		for (; next < count && knocks[next].server == i; next++)
			if (!best || knocks[next].result == 0)
				best = &knocks[next];
		stores += field_is_true(server, "object_store");
		bool is_down = should_answer(server) && field_text(server, "problem")[0];
		if (!is_down && (!best || best->result == 0))
			reached += best != NULL;
		else if (failed++ < MAX_NAMED_SERVERS)
			(is_down ? explain_down : explain_firewall)(doctor, server, best);
	}
	free(knocks);
	if (failed > MAX_NAMED_SERVERS) {
		doctor_find(doctor, SEVERITY_PROBLEM, "data-server", "cluster",
			    "%zu more data servers are down or out of reach",
			    failed - MAX_NAMED_SERVERS);
		doctor_cure(doctor, "look for a switch or a firewall that they share");
	} else if (reached) {
		doctor_find(doctor, SEVERITY_OK, "data-servers", "cluster",
			    "this host reaches %zu of %zu data servers", reached,
			    json_array_size(servers) - stores);
	}
}

void doctor_check_network(struct doctor *doctor)
{
	if (!field_is_true(doctor->status, "serving"))
		return;
	cli_progress("Trying the data servers");
	check_nfs(doctor);
	check_servers(doctor);
}
