/* connect.c: finds and reads client.conf, and reaches the cluster that it names. */
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <netdb.h>
#include <stdio.h>
#include <unistd.h>

#include "cli/frame.h"
#include "common/config.h"

#define NFS_PORT 2049
#define HOST_SIZE 272
#define SYSTEM_CONFIG "/etc/pontoon/client.conf"

struct host_list {
	size_t count;
	char hosts[CLI_MAX_NFS_ADDRESSES - 1][HOST_SIZE]; /* One place is left for the leader. */
};

struct client_conf {
	struct api_options api;
	struct host_list nfs;
};

typedef pt_err add_item(void *list, const char *item, struct error *error);

static pt_err parse_list(void *list, const char *value, add_item *add, struct error *error)
{
	char *items = text_copy(value), *rest = NULL;
	pt_err err = PT_OK;
	for (char *item = strtok_r(items, ",; \t", &rest); item && err == PT_OK;
	     item = strtok_r(NULL, ",; \t", &rest))
		err = add(list, item, error);
	free(items);
	return err;
}

static pt_err add_endpoint(void *list, const char *item, struct error *error)
{
	return api_endpoints_add(list, item, error);
}

/* Splits "HOST" or "HOST:PORT", where HOST is a name. */
static bool split_host(const char *text, char host[HOST_SIZE], uint16_t *port)
{
	size_t len = strcspn(text, ":");
	uint64_t number = NFS_PORT;
	if (text[len] && (!parse_number(text + len + 1, &number) || number == 0 || number > 65535))
		return false;
	for (size_t i = 0; i < len; i++)
		if (!isalnum((unsigned char)text[i]) && !strchr("-._", text[i]))
			return false;
	*port = (uint16_t)number;
	return len > 0 && text_format(host, HOST_SIZE, "%.*s", (int)len, text);
}

static pt_err add_host(void *field, const char *item, struct error *error)
{
	struct host_list *list = field;
	struct address address;
	char host[HOST_SIZE];
	if (list->count == ARRAY_LEN(list->hosts))
		return error_set(error, PT_ERR_INVALID, "more than %zu addresses", list->count);
	if ((!address_parse(item, NFS_PORT, &address) && !split_host(item, host, &address.port)) ||
	    !text_format(list->hosts[list->count], HOST_SIZE, "%s", item))
		return error_set(error, PT_ERR_INVALID,
				 "'%s' is not an address such as 10.0.0.10:2049", item);
	list->count++;
	return PT_OK;
}

static pt_err parse_endpoints(void *field, const char *key UNUSED, const char *value,
			      struct error *error)
{
	return parse_list(field, value, add_endpoint, error);
}

static pt_err parse_nfs(void *field, const char *key UNUSED, const char *value, struct error *error)
{
	return parse_list(field, value, add_host, error);
}

static const struct config_key keys[] = {
	{ "endpoints", CONFIG_CUSTOM, CONFIG_FIELD(struct client_conf, api.endpoints),
	  .required = true, .parse = parse_endpoints },
	{ "token", CONFIG_TEXT, CONFIG_FIELD(struct client_conf, api.token) },
	{ "nfs", CONFIG_CUSTOM, CONFIG_FIELD(struct client_conf, nfs), .parse = parse_nfs },
	{ "ca", CONFIG_TEXT, CONFIG_FIELD(struct client_conf, api.ca) },
};

static void say_waiting(const char *cause)
{
	(void)fprintf(stderr, "Waiting for a leader: %s\n", cause);
}

static void say_working(uint64_t steps)
{
	cli_progress("Working: step %" PRIu64, steps);
}

void cli_disconnect(struct cli *cli)
{
	api_free(cli->api);
	free(cli->conf);
	cli->api = NULL;
	cli->conf = NULL;
}

/* If there is no such file, the path is left to start at the working directory. */
static void look_beside(char file[PATH_MAX], const char *config_path)
{
	const char *slash = strrchr(config_path, '/');
	char beside[PATH_MAX];
	if (file[0] && file[0] != '/' && slash &&
	    text_format(beside, sizeof(beside), "%.*s/%s", (int)(slash - config_path), config_path,
			file) &&
	    access(beside, F_OK) == 0)
		memcpy(file, beside, sizeof(beside));
}

static pt_err load(const char *path, struct client_conf *conf, struct error *error)
{
	TRY(config_load(path, keys, ARRAY_LEN(keys), conf, error));
	if (conf->api.endpoints.count == 0)
		return error_set(error, PT_ERR_INVALID,
				 "%s: `endpoints` is empty; list the metadata servers' URLs", path);
	look_beside(conf->api.ca, path);
	return PT_OK;
}

pt_err cli_read_config(const char *path, struct api_options *options, struct error *error)
{
	struct client_conf conf = { 0 };
	TRY(load(path, &conf, error));
	*options = conf.api;
	return PT_OK;
}

pt_err cli_use_config(struct cli *cli, const char *path, struct error *error)
{
	cli_disconnect(cli);
	struct client_conf *conf = mem_zalloc(sizeof(*conf));
	pt_err err = load(path, conf, error);
	if (err != PT_OK) {
		free(conf);
		return err;
	}
	conf->api.timeout_ms = cli->timeout_ms;
	conf->api.waiting = isatty(STDERR_FILENO) ? say_waiting : NULL;
	conf->api.working = say_working;
	cli->conf = conf;
	cli->api = api_new(&conf->api);
	return PT_OK;
}

void cli_try_authority(const struct cli *cli)
{
	FILE *file = fopen(cli->conf->api.ca, "re");
	if (!file)
		return;
	(void)fgetc(file);
	(void)fclose(file);
}

static bool is_there(const char *path)
{
	return access(path, F_OK) == 0 || (errno != ENOENT && errno != ENOTDIR);
}

pt_err cli_api(struct cli *cli, struct api **api, struct error *error)
{
	if (!cli->api) {
		char personal[PATH_MAX];
		const char *home = getenv("HOME");
		const char *path = cli_value(cli, "config");
		if (!path)
			path = getenv("PONTOON_CONFIG");
		if (path && !path[0])
			path = NULL;
		if (!path && home &&
		    text_format(personal, sizeof(personal), "%s/.config/pontoon/client.conf",
				home) &&
		    is_there(personal))
			path = personal;
		if (!path && !is_there(SYSTEM_CONFIG))
			return error_set(
				error, PT_ERR_NOT_FOUND,
				"no cluster is configured: name its client.conf with --config "
				"or PONTOON_CONFIG, or start one with `pontoon local up --dir "
				"DIR`");
		TRY(cli_use_config(cli, path ? path : SYSTEM_CONFIG, error));
	}
	*api = cli->api;
	return PT_OK;
}

pt_err cli_call(struct cli *cli, const char *method, const char *path, json_t *body, json_t **reply,
		struct error *error)
{
	struct api *api = NULL;
	pt_err err = cli_api(cli, &api, error);
	if (err == PT_OK)
		err = api_call(api, method, path, body, reply, error);
	cli_progress_end();
	json_decref(body);
	return err;
}

static bool resolve(const char *text, struct address *address)
{
	char host[HOST_SIZE], ip[NI_MAXHOST];
	uint16_t port;
	struct addrinfo *found;
	if (address_parse(text, NFS_PORT, address))
		return true;
	if (!split_host(text, host, &port) ||
	    getaddrinfo(host, NULL, &(struct addrinfo){ .ai_socktype = SOCK_STREAM }, &found) != 0)
		return false;
	bool ok = getnameinfo(found->ai_addr, found->ai_addrlen, ip, sizeof(ip), NULL, 0,
			      NI_NUMERICHOST) == 0 &&
		  address_parse(ip, port, address);
	freeaddrinfo(found);
	return ok;
}

static void add_once(struct cli_nfs_addresses *nfs, const struct address *address)
{
	for (size_t i = 0; i < nfs->count; i++)
		if (address_equal(&nfs->addresses[i], address))
			return;
	nfs->addresses[nfs->count++] = *address;
}

static void add_listed(struct cli_nfs_addresses *nfs, const struct host_list *listed)
{
	struct address address;
	for (size_t i = 0; i < listed->count; i++)
		if (resolve(listed->hosts[i], &address))
			add_once(nfs, &address);
}

pt_err cli_service_addresses(struct cli *cli, struct cli_nfs_addresses *nfs, struct error *error)
{
	struct api *api = NULL;
	TRY(cli_api(cli, &api, error));
	nfs->count = 0;
	add_listed(nfs, &cli->conf->nfs);
	return PT_OK;
}

pt_err cli_nfs_addresses(struct cli *cli, struct cli_nfs_addresses *nfs, struct error *error)
{
	struct api *api = NULL;
	struct address address;
	TRY(cli_api(cli, &api, error));
	const struct host_list *listed = &cli->conf->nfs;
	nfs->count = 0;
	if (api_leader_nfs(api, &address))
		add_once(nfs, &address);
	add_listed(nfs, listed);
	if (nfs->count > 0)
		return PT_OK;
	if (listed->count > 0)
		return error_set(error, PT_ERR_UNREACHABLE,
				 "cannot resolve %s; check `nfs` in client.conf", listed->hosts[0]);
	return error_set(
		error, PT_ERR_UNREACHABLE,
		"no leader names an NFS address, and client.conf has no `nfs`; see `pontoon "
		"status`");
}
