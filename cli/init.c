/* init.c: `pontoon init`, which writes the files of a new cluster. It reaches no host. */
#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "cli/commands.h"
#include "common/cert.h"

#define MAX_NODES 5
#define NAME_SIZE 64
#define SECRET_BYTES 24
#define NAME_SUFFIX_BYTES 4
#define MAX_OUT_LEN (PATH_MAX - 2 * NAME_SIZE)
#define DATA_SERVERS_FILE "data-servers.txt"

enum { NFS_PORT = 2049, API_PORT = 2050, PEER_PORT = 2060, DATA_PORT = 20490 };

static const struct {
	int port;
	const char *use, *from;
} ports[] = {
	{ NFS_PORT, "NFS", "clients and administrators" },
	{ API_PORT, "API, metrics, web page", "the nodes, administrators and Prometheus" },
	{ PEER_PORT, "Raft", "the nodes" },
	{ DATA_PORT, "pontoon-ds", "the nodes, clients and administrators" },
};

struct site_node {
	char name[NAME_SIZE];
	struct address address;
};

struct site {
	const char *out;
	char name[NAME_SIZE];
	struct site_node nodes[MAX_NODES];
	size_t node_count;
	struct network floating;
	bool allow_drills;
	char secret[2 * SECRET_BYTES + 1], token[2 * SECRET_BYTES + 1];
	struct cert_pair authority;
};

static void random_hex(char *out, size_t bytes)
{
	uint8_t random[SECRET_BYTES];
	if (getrandom(random, bytes, 0) != (ssize_t)bytes)
		fatal("cannot get random bytes from the kernel");
	for (size_t i = 0; i < bytes; i++)
		text_format(out + 2 * i, 3, "%02x", random[i]);
}

/* A node's name is also that of its directory, so it has no dot at its start. */
static bool take_name(char name[NAME_SIZE], const char *text, size_t len)
{
	if (len >= NAME_SIZE || !isalnum((unsigned char)text[0]))
		return false;
	for (size_t i = 0; i < len; i++)
		if (!isalnum((unsigned char)text[i]) && !strchr("-._", text[i]))
			return false;
	return text_format(name, NAME_SIZE, "%.*s", (int)len, text);
}

static bool is_reachable(const struct address *address)
{
	return memcmp(address->ip, (uint8_t[sizeof(address->ip)]){ 0 }, sizeof(address->ip)) != 0 &&
	       !address_is_loopback(address);
}

static pt_err add_node(struct cli *cli, struct site *site, const char *text, struct error *error)
{
	struct site_node node = { 0 };
	size_t len = strcspn(text, "=");
	if (!text[len] || !take_name(node.name, text, len))
		return cli_misuse(cli, error,
				  "--node takes NAME=ADDRESS, as in mds1=10.0.0.1, with a name of "
				  "up to %d letters, digits, and - . _, not '%s'",
				  NAME_SIZE - 1, text);
	for (char *at = node.name; *at; at++)
		*at = (char)tolower((unsigned char)*at);
	if (!address_parse(text + len + 1, 0, &node.address) || node.address.port)
		return cli_misuse(cli, error, "%s needs an IP address with no port, not '%s'",
				  node.name, text + len + 1);
	if (!is_reachable(&node.address))
		return cli_misuse(cli, error,
				  "%s needs an address that other hosts reach; for a cluster on "
				  "this machine, use `pontoon local up`",
				  node.name);
	for (size_t i = 0; i < site->node_count; i++)
		if (strcmp(site->nodes[i].name, node.name) == 0 ||
		    address_equal(&site->nodes[i].address, &node.address))
			return cli_misuse(cli, error, "'%s' repeats the name or address of %s",
					  text, site->nodes[i].name);
	site->nodes[site->node_count++] = node;
	return PT_OK;
}

static pt_err read_floating(struct cli *cli, struct site *site, const char *text,
			    struct error *error)
{
	if (!strchr(text, '/') || !network_parse(text, &site->floating) ||
	    !is_reachable(&site->floating.base))
		return cli_misuse(cli, error,
				  "--floating-address takes an address with the length of its "
				  "subnet, such as 10.0.0.10/24, not '%s'",
				  text);
	for (size_t i = 0; i < site->node_count; i++) {
		const struct site_node *node = &site->nodes[i];
		if (address_equal(&node->address, &site->floating.base))
			return cli_misuse(cli, error,
					  "--floating-address is the address of %s; it must be "
					  "one that no machine has",
					  node->name);
		if (!network_contains(&site->floating, &node->address))
			(void)fprintf(stderr,
				      "warning: %s will not start unless it has another address, "
				      "in the subnet of %s\n",
				      node->name, text);
	}
	return PT_OK;
}

static pt_err read_site(struct cli *cli, struct site *site, struct error *error)
{
	const char *name = cli_value(cli, "name"), *floating = cli_value(cli, "floating-address");
	size_t count = 0;
	while (cli_nth_value(cli, "node", count))
		count++;
	if (count != 1 && count != 3 && count != MAX_NODES)
		return cli_misuse(cli, error, "give --node 1, 3 or 5 times, not %zu", count);
	for (size_t i = 0; i < count; i++)
		TRY(add_node(cli, site, cli_nth_value(cli, "node", i), error));
	if (floating)
		TRY(read_floating(cli, site, floating, error));
	if (name && !take_name(site->name, name, strlen(name)))
		return cli_misuse(cli, error,
				  "--name takes up to %d letters, digits, and - . _, not '%s'",
				  NAME_SIZE - 1, name);
	if (!name) {
		text_format(site->name, sizeof(site->name), "pontoon-");
		random_hex(site->name + strlen(site->name), NAME_SUFFIX_BYTES);
	}
	site->allow_drills = cli_has(cli, "allow-drills");
	if (!site->out[0] || strlen(site->out) > MAX_OUT_LEN)
		return cli_misuse(cli, error, "--out must name a new or empty directory");
	return PT_OK;
}

static struct address_text at_port(struct address address, uint16_t port)
{
	address.port = port;
	return address_format(&address);
}

static void put(struct buf *out, const char *format, ...) PRINTF_LIKE(2, 3);

static void put(struct buf *out, const char *format, ...)
{
	char *text;
	va_list args;
	va_start(args, format);
	if (vasprintf(&text, format, args) < 0)
		fatal("out of memory");
	va_end(args);
	buf_put(out, text, strlen(text));
	free(text);
}

/* Each writes one file. `node` is NULL for those at the top. */
typedef void describe(const struct site *site, const struct site_node *node, struct buf *out);

static void describe_mds(const struct site *site, const struct site_node *node, struct buf *out)
{
	put(out,
	    "# /etc/pontoon/mds.conf. It holds the cluster's secrets, so keep it at mode 0600.\n"
	    "name = %s\ndata_dir = /var/lib/pontoon/mds\ncluster_name = %s\n"
	    "secret = %s\nadmin_token = %s\n"
	    "tls_ca = " CERT_AUTHORITY_FILE "\ntls_ca_key = " CERT_AUTHORITY_KEY_FILE "\n",
	    node->name, site->name, site->secret, site->token);
	if (site->floating.base.version)
		put(out, "floating_address = %s\n", network_format(&site->floating).text);
	put(out,
	    "allow_drills = %s\n\n# The address for Raft, then that of the control API.\n"
	    "[members]\n",
	    site->allow_drills ? "true" : "false");
	for (const struct site_node *each = site->nodes; each < site->nodes + site->node_count;
	     each++)
		put(out, "%s = %s, %s\n", each->name, at_port(each->address, PEER_PORT).text,
		    at_port(each->address, API_PORT).text);
}

static void describe_ds(const struct site *site, const struct site_node *node, struct buf *out)
{
	put(out,
	    "# /etc/pontoon/ds.conf. Mount the disk that is to hold the data at data_dir.\n"
	    "listen = %s\ndata_dir = /var/lib/pontoon-ds\nallow_drills = %s\nmetadata_servers =",
	    at_port(node->address, DATA_PORT).text, site->allow_drills ? "true" : "false");
	for (size_t i = 0; i < site->node_count; i++)
		put(out, "%s %s", i ? "," : "", address_format_ip(&site->nodes[i].address).text);
	put(out, "\n");
}

static void describe_client(const struct site *site, const struct site_node *node UNUSED,
			    struct buf *out)
{
	put(out, "# For the `pontoon` command, with the administrator's token. Mounting needs no "
		 "file.\nendpoints =");
	for (size_t i = 0; i < site->node_count; i++)
		put(out, "%s https://%s", i ? "," : "",
		    at_port(site->nodes[i].address, API_PORT).text);
	put(out, "\nca = " CERT_AUTHORITY_FILE "\ntoken = %s\n", site->token);
	if (site->floating.base.version)
		put(out, "nfs = %s\n", at_port(site->floating.base, NFS_PORT).text);
}

static void describe_data_servers(const struct site *site, const struct site_node *node UNUSED,
				  struct buf *out)
{
	put(out, "# For `pontoon ds add --from`.\n");
	for (size_t i = 0; i < site->node_count; i++)
		put(out, "ds%zu pontoon://%s --label host=%s\n", i + 1,
		    at_port(site->nodes[i].address, DATA_PORT).text, site->nodes[i].name);
}

static void describe_scraping(const struct site *site, const struct site_node *node UNUSED,
			      struct buf *out)
{
	put(out,
	    "# /etc/prometheus/prometheus.yml, with " CERT_AUTHORITY_FILE
	    " and Pontoon's alerts.yml beside it.\n"
	    "global:\n  scrape_interval: 15s\n  evaluation_interval: 15s\n\n"
	    "rule_files: [alerts.yml]\n\n"
	    "scrape_configs:\n  - job_name: pontoon-%s\n    scheme: https\n"
	    "    tls_config:\n      ca_file: " CERT_AUTHORITY_FILE "\n"
	    "    static_configs:\n      - targets:\n",
	    site->name);
	for (size_t i = 0; i < site->node_count; i++)
		put(out, "          - \"%s\"\n", at_port(site->nodes[i].address, API_PORT).text);
}

static pt_err failed_to(const char *verb, const char *path, struct error *error)
{
	return error_set(error, error_from_errno(errno), "cannot %s %s: %s", verb, path,
			 strerror(errno));
}

static pt_err write_new(const struct site *site, const struct site_node *node, const char *file,
			describe *content, struct error *error)
{
	char path[PATH_MAX];
	text_format(path, sizeof(path), "%s/%s%s%s", site->out, node ? node->name : "",
		    node ? "/" : "", file);
	int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (fd < 0)
		return failed_to("create", path, error);
	struct buf text = { 0 };
	content(site, node, &text);
	errno = ENOSPC; /* What a short write means. */
	pt_err err = write(fd, text.data, text.len) == (ssize_t)text.len
			     ? PT_OK
			     : failed_to("write", path, error);
	buf_free(&text);
	close(fd);
	return err;
}

static pt_err write_node(const struct site *site, const struct site_node *node, struct error *error)
{
	char dir[PATH_MAX];
	text_format(dir, sizeof(dir), "%s/%s", site->out, node->name);
	if (mkdir(dir, 0700) != 0)
		return failed_to("create", dir, error);
	TRY(cert_save_authority(&site->authority, dir, error));
	TRY(write_new(site, node, "mds.conf", describe_mds, error));
	TRY(write_new(site, node, "ds.conf", describe_ds, error));
	return write_new(site, node, "client.conf", describe_client, error);
}

/* client.conf comes last, so a script can take it as the sign that all is there. */
static pt_err write_site(const struct site *site, int dir, struct error *error)
{
	struct cert_pair public = { .certificate = site->authority.certificate };
	TRY(cert_save_authority(&public, site->out, error));
	for (size_t i = 0; i < site->node_count; i++)
		TRY(write_node(site, &site->nodes[i], error));
	TRY(write_new(site, NULL, DATA_SERVERS_FILE, describe_data_servers, error));
	TRY(write_new(site, NULL, "prometheus.yml", describe_scraping, error));
	TRY(write_new(site, NULL, "client.conf", describe_client, error));
	return syncfs(dir) == 0 ? PT_OK : failed_to("sync", site->out, error);
}

static pt_err check_empty(DIR *dir, const char *path, struct error *error)
{
	for (struct dirent *entry; (entry = readdir(dir));)
		if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0 &&
		    strcmp(entry->d_name, "lost+found") != 0)
			return error_set(error, PT_ERR_EXISTS,
					 "%s already holds %s, and init overwrites nothing. Give "
					 "--out a new directory, or grow a cluster with `pontoon "
					 "member add`",
					 path, entry->d_name);
	return PT_OK;
}

static pt_err create_site(struct site *site, struct error *error)
{
	if (mkdir(site->out, 0700) != 0 && errno != EEXIST)
		return failed_to("create", site->out, error);
	DIR *dir = opendir(site->out);
	if (!dir)
		return failed_to("open", site->out, error);
	pt_err err = check_empty(dir, site->out, error);
	if (err == PT_OK) {
		random_hex(site->secret, SECRET_BYTES);
		random_hex(site->token, SECRET_BYTES);
		site->authority = cert_make_authority(site->name, CERT_KEY_P256, time(NULL));
		err = write_site(site, dirfd(dir), error);
		if (err != PT_OK)
			error_prefix(error, "%s is incomplete, so empty it before trying again",
				     site->out);
		cert_pair_free(&site->authority);
	}
	closedir(dir);
	return err;
}

static void print_json(const struct site *site)
{
	json_t *nodes = json_array(), *open = json_array();
	for (size_t i = 0; i < site->node_count; i++)
		json_array_append_new(
			nodes, json_pack("{s:s, s:s}", "name", site->nodes[i].name, "address",
					 address_format_ip(&site->nodes[i].address).text));
	for (size_t i = 0; i < ARRAY_LEN(ports); i++)
		json_array_append_new(open, json_pack("{s:i, s:s, s:s}", "port", ports[i].port,
						      "use", ports[i].use, "from", ports[i].from));
	json_t *all =
		json_pack("{s:s, s:o, s:o}", "cluster", site->name, "nodes", nodes, "ports", open);
	cli_print_json(all);
	json_decref(all);
}

static void print_steps(const struct site *site)
{
	printf("The files of the cluster %s are in %s. They hold its secrets.\n\n"
	       "Open these TCP ports on each node:\n\n",
	       site->name, site->out);
	struct table table = table_new("PORT\tFOR\tFROM");
	for (size_t i = 0; i < ARRAY_LEN(ports); i++) {
		table_cell(&table, "%d", ports[i].port);
		table_cell(&table, "%s", ports[i].use);
		table_cell(&table, "%s", ports[i].from);
	}
	table_print(&table);
	printf("\nCopy the files in %s/NODE to /etc/pontoon on each node, and run there:\n\n"
	       "  systemctl enable --now pontoon-mds pontoon-ds\n\n"
	       "Then add the data servers:\n\n"
	       "  pontoon --config %s/client.conf ds add --from %s/" DATA_SERVERS_FILE "\n",
	       site->out, site->out, site->out);
}

static pt_err run_init(struct cli *cli, struct error *error)
{
	struct site site = { .out = cli_has(cli, "out") ? cli_value(cli, "out") : "" };
	TRY(read_site(cli, &site, error));
	TRY(create_site(&site, error));
	if (site.node_count > 1 && !site.floating.base.version)
		(void)fputs("warning: with no --floating-address, clients need a load balancer to "
			    "follow the leader\n",
			    stderr);
	if (cli->json)
		print_json(&site);
	else
		print_steps(&site);
	return PT_OK;
}

static const struct cli_flag init_flags[] = {
	{ "node", "NAME=ADDR", "a metadata server; give 1, 3 or 5", 0 },
	{ "floating-address", "CIDR", "the address that clients mount, which follows the leader",
	  0 },
	{ "name", "NAME", "the cluster's name, for good (default: a random one)", 0 },
	{ "allow-drills", NULL, "let `pontoon drill` kill, freeze or cut off servers", 0 },
	{ "out", "DIR", "a new or empty directory for the files; required", 0 },
	{ 0 },
};

const struct cli_command init_commands[] = {
	{
		.name = "init",
		.summary = "Write the configuration, secrets and certificates of a new cluster",
		.details = "DIR/NAME gets what belongs in /etc/pontoon on that node, with a "
			   "ds.conf in\n"
			   "case it is to hold data too. No file is ever overwritten.",
		.example = "pontoon init --node mds1=10.0.0.1 --node mds2=10.0.0.2 \\\n"
			   "    --node mds3=10.0.0.3 --floating-address 10.0.0.10/24 --out site",
		.flags = init_flags,
		.run = run_init,
	},
	{ 0 },
};
