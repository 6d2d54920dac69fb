/* ds_config.c: `pontoon ds config`, which prints what a data server's own side needs. */
#include <ctype.h>
#include <stdio.h>

#include "cli/commands.h"
#include "cli/names.h"
#include "dataplane/nfs3/link.h"

#define OWN_SCHEME "pontoon://"
#define STOCK_SCHEME "nfs://"
#define EXPORT_OPTIONS "rw,sync,sec=sys,insecure,no_subtree_check"

static bool has_scheme(const char *url, const char *scheme)
{
	return strncmp(url, scheme, strlen(scheme)) == 0;
}

/* The URL's address, unless that is a name or clients are sent to another. */
static struct address listen_address(const struct nfs3_url *url, const json_t *advertised)
{
	struct address own = { .version = 4 };
	char text[128];
	size_t i;
	json_t *item;
	bool alone = address_parse(url->host, url->port, &own);
	struct address any = { .port = url->port, .version = alone ? own.version : 4 };
	text_format(text, sizeof(text), "tcp://%s", address_format(&own).text);
	json_array_foreach(advertised, i, item)
		alone &= json_is_string(item) && strcmp(json_string_value(item), text) == 0;
	return alone ? own : any;
}

/* Sets of hosts are the keys of objects, so that none is listed twice. */
static pt_err find_members(struct cli *cli, json_t *hosts, struct error *error)
{
	size_t i;
	json_t *members, *member;
	struct address peer;
	TRY(cli_call(cli, "GET", "/v1/members", NULL, &members, error));
	json_array_foreach(members, i, member)
		if (address_parse(field_text(member, "peer"), 0, &peer))
			json_object_set_new(hosts, address_format_ip(&peer).text, json_true());
	json_decref(members);
	return PT_OK;
}

static pt_err read_clients(struct cli *cli, json_t *hosts, struct error *error)
{
	const char *text;
	struct network network;
	for (size_t n = 0; (text = cli_nth_value(cli, "clients", n)); n++) {
		if (!network_parse(text, &network))
			return cli_misuse(cli, error,
					  "--clients takes a network such as 10.0.1.0/24, not '%s'",
					  text);
		json_object_set_new(hosts, network_format(&network).text, json_true());
	}
	if (json_object_size(hosts) == 0)
		json_object_set_new(hosts, "*", json_true());
	return PT_OK;
}

/* The caller frees it. */
static char *join(json_t *hosts, const char *suffix, const char *between)
{
	struct buf out = { 0 };
	const char *host;
	json_t *value;
	json_object_foreach(hosts, host, value) {
		if (out.len)
			buf_put(&out, between, strlen(between));
		buf_put(&out, host, strlen(host));
		buf_put(&out, suffix, strlen(suffix));
	}
	buf_put_u8(&out, 0);
	return (char *)out.data;
}

static pt_err configure_own(struct cli *cli, const json_t *server, json_t *files,
			    struct error *error)
{
	struct nfs3_url url;
	TRY(nfs3_url_parse(field_text(server, "url"), false, &url, error));
	struct address listen = listen_address(&url, json_object_get(server, "addresses"));
	json_t *members = json_object();
	pt_err err = find_members(cli, members, error);
	char *trusted = join(members, "", ", ");
	json_object_set_new(files, "ds_conf",
			    json_sprintf("# /etc/pontoon/ds.conf. Set data_dir to a directory on "
					 "the disk that is to hold the data.\n"
					 "listen = %s\ndata_dir = /var/lib/pontoon-ds\n"
					 "metadata_servers = %s\n",
					 address_format(&listen).text, trusted));
	free(trusted);
	json_decref(members);
	return err;
}

static json_t *exports_line(const char *path, json_t *members, json_t *clients)
{
	char *trusted = join(members, "(" EXPORT_OPTIONS ",no_root_squash)", " "),
	     *others = join(clients, "(" EXPORT_OPTIONS ",root_squash)", " ");
	json_t *text = json_sprintf("# For the kernel's nfsd, in /etc/exports:\n\"%s\" %s %s\n",
				    path, trusted, others);
	free(trusted);
	free(others);
	return text;
}

static json_t *ganesha_block(const char *path, json_t *members, json_t *clients)
{
	char *trusted = join(members, "", ", "), *others = join(clients, "", ", ");
	json_t *text = json_sprintf(
		"# For NFS-Ganesha, in /etc/ganesha/ganesha.conf, with an unused Export_Id:\n"
		"EXPORT {\n"
		"    Export_Id = 1;\n"
		"    Path = \"%s\";\n"
		"    Protocols = 3;\n"
		"    SecType = sys;\n"
		"    Access_Type = None;\n"
		"    CLIENT { Clients = %s; Access_Type = RW; Squash = no_root_squash; }\n"
		"    CLIENT { Clients = %s; Access_Type = RW; Squash = root_squash; }\n"
		"    FSAL { Name = VFS; }\n"
		"}\n",
		path, trusted, others);
	free(trusted);
	free(others);
	return text;
}

static pt_err configure_stock(struct cli *cli, const json_t *server, json_t *files,
			      struct error *error)
{
	struct nfs3_url url;
	TRY(nfs3_url_parse(field_text(server, "url"), true, &url, error));
	for (const char *at = url.export; *at; at++)
		if (iscntrl((unsigned char)*at) || *at == '"' || *at == '\\')
			return error_set(error, PT_ERR_INVALID,
					 "the export's path has a quote, a backslash or a control "
					 "character; choose a plainer one");
	json_t *members = json_object(), *clients = json_object();
	pt_err err = read_clients(cli, clients, error);
	if (err == PT_OK)
		err = find_members(cli, members, error);
	if (err == PT_OK) {
		json_object_set_new(files, "exports", exports_line(url.export, members, clients));
		json_object_set_new(files, "ganesha", ganesha_block(url.export, members, clients));
	}
	if (err == PT_OK && !cli_has(cli, "clients"))
		(void)fputs("warning: this lets any host use the export; give --clients NETWORK\n",
			    stderr);
	json_decref(members);
	json_decref(clients);
	return err;
}

static pt_err configure(struct cli *cli, const json_t *server, json_t *files, struct error *error)
{
	const char *url = field_text(server, "url");
	if (has_scheme(url, STOCK_SCHEME))
		return configure_stock(cli, server, files, error);
	if (!has_scheme(url, OWN_SCHEME))
		return error_set(
			error, PT_ERR_UNSUPPORTED,
			"only " OWN_SCHEME " and " STOCK_SCHEME
			" servers have a known configuration; for %s, see its engine's manual",
			url);
	if (cli_has(cli, "clients"))
		return cli_misuse(cli, error, "pontoon-ds has no list of clients; use a firewall");
	return configure_own(cli, server, files, error);
}

static pt_err find_server(struct cli *cli, const char *text, json_t **server, struct error *error)
{
	struct url url;
	if (!strstr(text, "://")) {
		TRY(server_url(cli, text, &url, error));
		return cli_call(cli, "GET", url.text, NULL, server, error);
	}
	TRY(check_text(cli, "the URL", text, PATH_MAX, error));
	*server = json_pack("{s:s}", "url", text);
	return PT_OK;
}

static void print_files(json_t *files)
{
	const char *key, *gap = "";
	json_t *text;
	json_object_foreach(files, key, text) {
		printf("%s%s", gap, json_string_value(text));
		gap = "\n";
	}
}

static pt_err run_config(struct cli *cli, struct error *error)
{
	json_t *server = NULL;
	TRY(find_server(cli, cli->args[0], &server, error));
	json_t *files = json_object();
	pt_err err = configure(cli, server, files, error);
	if (err == PT_OK && cli->json)
		cli_print_json(files);
	else if (err == PT_OK)
		print_files(files);
	json_decref(files);
	json_decref(server);
	return err;
}

static const struct cli_flag config_flags[] = {
	{ "clients", "NETWORK", "who may use an nfs:// export; may be repeated", 0 },
	{ 0 },
};

const struct cli_command ds_config_commands[] = {
	{
		.name = "ds config",
		.arguments = "NAME|URL",
		.min_args = 1,
		.max_args = 1,
		.summary = "Print what a data server's own side needs",
		.details =
			"That is ds.conf for pontoon://, and for nfs:// a line for /etc/exports\n"
			"and a block for NFS-Ganesha. Give the URL of one that is not added yet.",
		.example = "pontoon ds config nfs://10.0.2.1/export --clients 10.0.1.0/24",
		.flags = config_flags,
		.run = run_config,
	},
	{ 0 },
};
