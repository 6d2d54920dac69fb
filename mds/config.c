#include "mds/config.h"

#include <ctype.h>
#include <inttypes.h>
#include <strings.h>

#include "common/cert.h"

#define MIN_SECRET_BYTES 16
#define PLACEHOLDER "CHANGE-ME"
/* Ids are used in turn, so a fenced client's id must not come round again soon. */
#define MIN_SYNTHETIC_IDS 1000000
#define NFS_PORT 2049
#define SEPARATORS ",; \t"
#define HOUR_MS ((uint64_t)3600 * 1000)
#define FIELD(member) CONFIG_FIELD(struct mds_config, member)

static const char *const level_names[] = {
	[LOG_LEVEL_DEBUG] = "debug",
	[LOG_LEVEL_INFO] = "info",
	[LOG_LEVEL_WARN] = "warn",
	[LOG_LEVEL_ERROR] = "error",
};

static pt_err parse_level(void *field, const char *key UNUSED, const char *value,
			  struct error *error)
{
	for (size_t level = 0; level < ARRAY_LEN(level_names); level++) {
		if (strcasecmp(value, level_names[level]) == 0) {
			*(enum log_level *)field = (enum log_level)level;
			return PT_OK;
		}
	}
	return error_set(error, PT_ERR_INVALID, "'%s' is not debug, info, warn or error", value);
}

/* Copies the next item of a list, cut to fit, and moves past it. False at the end. */
static bool next_item(const char **list, char *item, size_t size)
{
	*list += strspn(*list, SEPARATORS);
	size_t len = strcspn(*list, SEPARATORS);
	text_format(item, size, "%.*s", (int)len, *list);
	*list += len;
	return len > 0;
}

static pt_err parse_networks(void *field, const char *key UNUSED, const char *value,
			     struct error *error)
{
	struct node_options *node = field;
	for (char item[128]; next_item(&value, item, sizeof(item));) {
		if (node->open_network_count == NODE_MAX_OPEN_NETWORKS)
			return error_set(error, PT_ERR_INVALID, "there may be at most %d networks",
					 NODE_MAX_OPEN_NETWORKS);
		if (!network_parse(item, &node->open_networks[node->open_network_count++]))
			return error_set(error, PT_ERR_INVALID,
					 "'%s' is not a network such as 10.0.1.0/24", item);
	}
	return PT_OK;
}

static bool is_wildcard(const struct address *address)
{
	return memcmp(address->ip, (uint8_t[sizeof(address->ip)]){ 0 }, sizeof(address->ip)) == 0;
}

static pt_err parse_ids(void *field, const char *key UNUSED, const char *value, struct error *error)
{
	struct fleet_options *fleet = field;
	char low[32], high[32], extra;
	uint64_t first, last;
	if (sscanf(value, "%31[0-9] - %31[0-9] %c", low, high, &extra) != 2 ||
	    !parse_number(low, &first) || !parse_number(high, &last) || first == 0 ||
	    last >= UINT32_MAX - 1 || last < first || last - first + 1 < MIN_SYNTHETIC_IDS)
		return error_set(error, PT_ERR_INVALID,
				 "'%s' is not a range of at least %d user ids above 0, such as "
				 "1500000000-1999999999",
				 value, MIN_SYNTHETIC_IDS);
	fleet->first_id = (uint32_t)first;
	fleet->id_count = (uint32_t)(last - first + 1);
	return PT_OK;
}

static pt_err parse_floating(void *field, const char *key UNUSED, const char *value,
			     struct error *error)
{
	struct network *address = field;
	if (strchr(value, '/') && network_parse(value, address) && !is_wildcard(&address->base) &&
	    !address_is_loopback(&address->base))
		return PT_OK;
	return error_set(
		error, PT_ERR_INVALID,
		"'%s' is not an address with the length of its subnet, such as 10.0.0.10/24",
		value);
}

static bool next_address(const char **list, struct address *address)
{
	char item[128];
	return next_item(list, item, sizeof(item)) && address_parse(item, 0, address) &&
	       address->port != 0 && !is_wildcard(address);
}

static pt_err check_distinct(const struct member *a, const struct member *b, struct error *error)
{
	if (a != b && strcmp(a->name, b->name) == 0)
		return error_set(error, PT_ERR_INVALID, "[members] lists %s twice", a->name);
	if (address_equal(&a->peer, &b->api) || address_equal(&a->api, &b->peer) ||
	    (a != b && (address_equal(&a->peer, &b->peer) || address_equal(&a->api, &b->api))))
		return error_set(
			error, PT_ERR_INVALID,
			"[members] uses one address twice, for %s and %s; each needs its own port",
			a->name, b->name);
	return PT_OK;
}

static pt_err parse_member(void *field, const char *key, const char *value, struct error *error)
{
	static const char section[] = "members.";
	struct member_list *list = field;
	struct member member = { 0 };
	if (strncasecmp(key, section, strlen(section)) == 0)
		key += strlen(section);
	bool good_name = key[0] && text_format(member.name, sizeof(member.name), "%s", key);
	for (char *at = member.name; *at; at++) {
		*at = (char)tolower((unsigned char)*at);
		good_name &= isalnum((unsigned char)*at) || strchr("-._", *at);
	}
	if (!good_name)
		return error_set(error, PT_ERR_INVALID,
				 "a member's name has up to %d letters, digits, and - . _",
				 REPLICA_NAME_SIZE - 1);
	if (!next_address(&value, &member.peer) || !next_address(&value, &member.api) ||
	    value[strspn(value, SEPARATORS)])
		return error_set(
			error, PT_ERR_INVALID,
			"a member is two addresses that others can reach, for peers and for the "
			"API, as in `mds1 = 10.0.0.1:2060, 10.0.0.1:2050`; other settings go "
			"above [members]");
	if (list->count == REPLICA_MAX_MEMBERS)
		return error_set(error, PT_ERR_INVALID,
				 "there are too many members; list 1, 3 or 5");
	TRY(check_distinct(&member, &member, error));
	for (size_t i = 0; i < list->count; i++)
		TRY(check_distinct(&list->members[i], &member, error));
	list->members[list->count++] = member;
	return PT_OK;
}

static pt_err parse_engine(void *field, const char *key UNUSED, const char *value,
			   struct error *error)
{
	return engine_set_load(field, value, error);
}

static const struct config_key keys[] = {
	{ "name", CONFIG_TEXT, FIELD(node.self.name), .required = true },
	{ "id", CONFIG_NUMBER, FIELD(joined_id), .min = 1, .max = INT64_MAX },
	{ "data_dir", CONFIG_TEXT, FIELD(data_dir), .required = true },
	{ "cluster_name", CONFIG_TEXT, FIELD(cluster_name), .required = true },
	{ "secret", CONFIG_TEXT, FIELD(secret), .required = true },
	{ "admin_token", CONFIG_TEXT, FIELD(admin_token), .required = true },
	{ "tls", CONFIG_CUSTOM, FIELD(tls.mode), .parse = tls_config_parse_mode },
	{ "tls_ca", CONFIG_TEXT, FIELD(tls.ca) },
	{ "tls_ca_key", CONFIG_TEXT, FIELD(tls.ca_key) },
	{ "tls_names", CONFIG_TEXT, FIELD(tls.names) },
	{ "tls_lifetime", CONFIG_DURATION, FIELD(tls.lifetime_ms), .min = TLS_MIN_LIFETIME_MS,
	  .max = TLS_MAX_LIFETIME_MS },
	{ "floating_address", CONFIG_CUSTOM, FIELD(floating_address), .parse = parse_floating },
	{ "floating_interface", CONFIG_TEXT, FIELD(floating_interface) },
	{ "nfs", CONFIG_ADDRESS, FIELD(node.shared_nfs) },
	{ "own_nfs", CONFIG_ADDRESS, FIELD(node.own_nfs) },
	{ "open_networks", CONFIG_CUSTOM, FIELD(node), .parse = parse_networks },
	{ "server_groups", CONFIG_BOOL, FIELD(node.server_groups) },
	{ "election_timeout", CONFIG_DURATION, FIELD(node.election_timeout_ms), .min = 50,
	  .max = 60000 },
	{ "heartbeat", CONFIG_DURATION, FIELD(node.heartbeat_ms), .min = 5, .max = 20000 },
	{ "lease_time", CONFIG_DURATION, FIELD(node.lease_ms), .min = 1000, .max = HOUR_MS },
	{ "recall_time", CONFIG_DURATION, FIELD(node.recall_ms), .min = 10, .max = HOUR_MS },
	{ "synthetic_ids", CONFIG_CUSTOM, FIELD(node.fleet), .parse = parse_ids },
	{ "log_size", CONFIG_SIZE, FIELD(node.log_bytes), .min = REPLICA_MIN_LOG_BYTES,
	  .max = REPLICA_MAX_LOG_BYTES },
	{ "cache_size", CONFIG_SIZE, FIELD(node.cache_bytes), .min = MIB, .max = 4096 * GIB },
	{ "log_level", CONFIG_CUSTOM, FIELD(log_level), .parse = parse_level },
	{ "log_format", CONFIG_CUSTOM, FIELD(log_format), .parse = log_parse_format },
	{ "allow_drills", CONFIG_BOOL, FIELD(allow_drills) },
	{ "engine", CONFIG_CUSTOM, FIELD(engines), .parse = parse_engine },
	{ "members.*", CONFIG_CUSTOM, FIELD(founders), .parse = parse_member },
};

static int compare_names(const void *a, const void *b)
{
	return strcmp(((const struct member *)a)->name, ((const struct member *)b)->name);
}

/* Ids follow the order of names, so that the order of lines need not be the same on each node. */
static pt_err settle_members(struct mds_config *config, struct error *error)
{
	struct member *members = config->founders.members;
	size_t count = config->founders.count;
	qsort(members, count, sizeof(*members), compare_names);
	for (size_t i = 0; i < count; i++) {
		members[i].id = i + 1;
		if (strcasecmp(members[i].name, config->node.self.name) == 0)
			config->node.self = members[i];
	}
	if (!config->joined_id && count != 1 && count != 3 && count != 5)
		return config_blame(
			&config->source, "members.*", error,
			"[members] lists %zu metadata servers; list 1, 3 or 5, each as in "
			"`mds1 = 10.0.0.1:2060, 10.0.0.1:2050`",
			count);
	if (config->node.self.id == 0)
		return config_blame(&config->source, "name", error,
				    "name is '%s', which [members] does not list; use one of its "
				    "names, such as %s",
				    config->node.self.name, count ? members[0].name : "mds1");
	if (config->joined_id) {
		config->node.self.id = config->joined_id;
		return PT_OK;
	}
	config->node.founders = members;
	config->node.founder_count = count;
	return PT_OK;
}

static pt_err check_secret(struct mds_config *config, const char *key, const char *value,
			   struct error *error)
{
	if (strlen(value) >= MIN_SECRET_BYTES)
		return PT_OK;
	return config_blame(
		&config->source, key, error,
		"%s needs at least %d characters; `openssl rand -hex 24` makes a good one", key,
		MIN_SECRET_BYTES);
}

static bool member_has_ip(const struct member *member, const struct address *ip)
{
	struct address peer = member->peer, api = member->api;
	peer.port = api.port = ip->port;
	return address_equal(&peer, ip) || address_equal(&api, ip);
}

/* The leader listens before it has the floating address, which takes a wildcard. */
static pt_err settle_floating(struct mds_config *config, struct error *error)
{
	struct node_options *node = &config->node;
	const struct address *floating = &config->floating_address.base;
	struct address everywhere = { .version = floating->version, .port = NFS_PORT };
	if (!node->own_nfs.version) {
		node->own_nfs = node->shared_nfs.version ? node->shared_nfs : everywhere;
		node->shared_nfs = (struct address){ 0 };
	}
	if (node->shared_nfs.version || !is_wildcard(&node->own_nfs) ||
	    node->own_nfs.version != floating->version)
		return config_blame(
			&config->source, "floating_address", error,
			"with floating_address, NFS listens on all addresses: leave out nfs and "
			"own_nfs, or choose a port as in `nfs = %s`",
			address_format(&everywhere).text);
	for (size_t i = 0; i < config->founders.count; i++)
		if (member_has_ip(&config->founders.members[i], floating))
			return config_blame(&config->source, "floating_address", error,
					    "floating_address is the address of %s; it must be one "
					    "that no machine has",
					    config->founders.members[i].name);
	return PT_OK;
}

static pt_err settle(struct mds_config *config, struct error *error)
{
	struct node_options *node = &config->node;
	TRY(settle_members(config, error));
	TRY(check_secret(config, "secret", config->secret, error));
	TRY(check_secret(config, "admin_token", config->admin_token, error));
	if (!config->cluster_name[0])
		return config_blame(&config->source, "cluster_name", error,
				    "cluster_name is empty; give a name, such as prod");
	if (config->data_dir[0] != '/')
		return config_blame(&config->source, "data_dir", error,
				    "data_dir must be an absolute path, not '%s'",
				    config->data_dir);
	const char *timer = node->heartbeat_ms == node_default_options().heartbeat_ms
				    ? "election_timeout"
				    : "heartbeat";
	if (3 * node->heartbeat_ms > node->election_timeout_ms)
		return config_blame(&config->source, timer, error,
				    "heartbeat (%" PRIu64
				    "ms) must be at most a third of election_timeout "
				    "(%" PRIu64 "ms)",
				    node->heartbeat_ms, node->election_timeout_ms);
	if (address_equal(&node->shared_nfs, &node->own_nfs))
		node->shared_nfs = (struct address){ 0 };
	if (config->floating_address.base.version)
		TRY(settle_floating(config, error));
	else if (config->floating_interface[0])
		return config_blame(&config->source, "floating_interface", error,
				    "floating_interface needs floating_address");
	if (!node->shared_nfs.version && !node->own_nfs.version) {
		node->own_nfs = node->self.api;
		node->own_nfs.port = NFS_PORT;
	}
	node->data_dir = config->data_dir;
	node->cluster_name = config->cluster_name;
	node->secret = config->secret;
	return PT_OK;
}

/* For a fault that another module has put into words. */
static pt_err blame_key(struct mds_config *config, const char *key, struct error *error)
{
	config_blame(&config->source, key, error, "%s: %s", key, error->message);
	return config_locate(&config->source, error);
}

pt_err mds_config_load(const char *path, struct mds_config *config, struct error *error)
{
	*config =
		(struct mds_config){ .node = node_default_options(), .log_level = LOG_LEVEL_INFO };
	engine_set_init(&config->engines);
	config->node.fleet.engines = config->engines.list;
	config->source =
		(struct config_source){ .path = path, .keys = keys, .key_count = ARRAY_LEN(keys) };
	TRY(config_read(&config->source, config, error));
	if (cert_check_hosts(config->tls.names, error) != PT_OK)
		return blame_key(config, "tls_names", error);
	if (tls_config_settle(&config->tls, path, error) != PT_OK)
		return blame_key(config,
				 config->tls.ca[0]	 ? "tls_ca"
				 : config->tls.ca_key[0] ? "tls_ca_key"
							 : "tls",
				 error);
	return settle(config, error) == PT_OK ? PT_OK : config_locate(&config->source, error);
}

pt_err mds_config_check_secrets(const struct mds_config *config, struct error *error)
{
	if (!strstr(config->secret, PLACEHOLDER) && !strstr(config->admin_token, PLACEHOLDER))
		return tls_config_check_files(&config->tls, error);
	return error_set(error, PT_ERR_INVALID,
			 "secret or admin_token is still the example's " PLACEHOLDER
			 "; `openssl rand -hex 24` makes a good one");
}

/* In quotes if it might not read back otherwise. What holds both kinds was not read from quotes. */
static void print_text(const char *key, const char *value, FILE *out)
{
	const char *at = value;
	while (isalnum((unsigned char)*at) || (*at && strchr("/-._", *at)))
		at++;
	const char *quote = strchr(value, '"') ? "'" : "\"";
	if (!*at || strstr(value, quote))
		quote = "";
	(void)fprintf(out, "%s = %s%s%s\n", key, quote, value, quote);
}

static void print_member(const struct member *member, FILE *out)
{
	(void)fprintf(out, "%s = %s, %s\n", member->name, address_format(&member->peer).text,
		      address_format(&member->api).text);
}

void mds_config_print(const struct mds_config *config, FILE *out)
{
	const struct node_options *node = &config->node;
	(void)fprintf(out, "name = %s\n", node->self.name);
	if (config->joined_id)
		(void)fprintf(out, "id = %" PRIu64 "\n", config->joined_id);
	print_text("data_dir", node->data_dir, out);
	print_text("cluster_name", node->cluster_name, out);
	if (config->floating_address.base.version)
		(void)fprintf(out, "floating_address = %s\n",
			      network_format(&config->floating_address).text);
	if (config->floating_interface[0])
		(void)fprintf(out, "floating_interface = %s\n", config->floating_interface);
	if (node->shared_nfs.version)
		(void)fprintf(out, "nfs = %s\n", address_format(&node->shared_nfs).text);
	if (node->own_nfs.version)
		(void)fprintf(out, "own_nfs = %s\n", address_format(&node->own_nfs).text);
	tls_config_print(&config->tls, out);
	(void)fprintf(out, "allow_drills = %s\n", config->allow_drills ? "true" : "false");
	(void)fprintf(out, "log_format = %s\n", log_format_name(config->log_format));
	for (size_t i = 0; i < config->engines.plugin_count; i++)
		print_text("engine", config->engines.plugins[i].path, out);
	if (node->server_groups)
		(void)fputs("server_groups = true\n", out);
	for (size_t i = 0; i < node->open_network_count; i++)
		(void)fprintf(out, "open_networks = %s\n",
			      network_format(&node->open_networks[i]).text);
	(void)fprintf(
		out,
		"election_timeout = %" PRIu64 "ms\nheartbeat = %" PRIu64 "ms\n"
		"lease_time = %" PRIu64 "ms\nrecall_time = %" PRIu64 "ms\n"
		"synthetic_ids = %" PRIu32 "-%" PRIu32 "\n"
		"log_size = %" PRIu64 "K\ncache_size = %" PRIu64 "K\nlog_level = %s\n\n[members]\n",
		node->election_timeout_ms, node->heartbeat_ms, node->lease_ms, node->recall_ms,
		node->fleet.first_id, node->fleet.first_id + node->fleet.id_count - 1,
		node->log_bytes / KIB, node->cache_bytes / KIB, level_names[config->log_level]);
	if (config->joined_id)
		print_member(&node->self, out);
	for (size_t i = 0; i < node->founder_count; i++)
		print_member(&node->founders[i], out);
}

/* Members that share a machine need different ports, so there NFS keeps its distance from the API.
 */
static struct address own_nfs_of(const struct node_options *model, const struct member *member)
{
	struct address nfs = model->own_nfs;
	if (!nfs.version || is_wildcard(&nfs))
		return nfs;
	nfs = member->api;
	nfs.port = model->own_nfs.port;
	if (address_is_loopback(&nfs))
		nfs.port = (uint16_t)(nfs.port + member->api.port - model->self.api.port);
	return nfs;
}

void mds_config_describe_member(const struct mds_config *config, const struct member *member,
				const char *data_dir, bool with_secrets, struct buf *out)
{
	struct mds_config joiner = *config;
	joiner.joined_id = member->id;
	joiner.node.self = *member;
	joiner.node.founder_count = 0;
	joiner.node.data_dir = data_dir;
	joiner.node.own_nfs = own_nfs_of(&config->node, member);
	tls_config_use_usual_files(&joiner.tls);

	char *text = NULL;
	size_t len = 0;
	FILE *file = open_memstream(&text, &len);
	if (!file)
		fatal("out of memory");
	print_text("secret", with_secrets ? config->secret : PLACEHOLDER "-as-on-the-others", file);
	print_text("admin_token",
		   with_secrets ? config->admin_token : PLACEHOLDER "-as-on-the-others", file);
	mds_config_print(&joiner, file);
	if (fclose(file) != 0)
		fatal("out of memory");
	buf_put(out, text, len);
	free(text);
}
