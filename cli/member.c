/* member.c: `pontoon member`. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/local.h"
#include "common/cert.h"

#define PEER_PORT 2060
#define API_PORTS_BELOW_PEER 10
#define MAX_NAME_BYTES 63
#define MAX_DATA_DIR_BYTES 160
#define URL_SIZE 1024

static pt_err run_list(struct cli *cli, struct error *error)
{
	struct api *api;
	json_t *status, *member;
	size_t i;
	TRY(cli_api(cli, &api, error));
	TRY(api_status(api, &status, error));
	const json_t *members = json_object_get(status, "members");
	if (cli->json) {
		cli_print_json(members);
	} else {
		struct table table = table_new("NAME\tROLE\tVOTES\tAPPLIED\tPEER\tAPI");
		json_array_foreach(members, i, member) {
			table_cell(&table, "%s", field_text(member, "name"));
			table_cell(&table, "%s", field_text(member, "role"));
			table_cell(&table, "%s",
				   json_is_true(json_object_get(member, "voter")) ? "yes" : "no");
			table_cell(&table, "%" PRIu64, field_number(member, "applied_index"));
			table_cell(&table, "%s", field_text(member, "peer"));
			table_cell(&table, "%s", field_text(member, "api"));
		}
		table_print(&table);
	}
	json_decref(status);
	return PT_OK;
}

static pt_err check_name(struct cli *cli, const char *name, struct error *error)
{
	size_t len =
		strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._");
	if (len > 0 && len <= MAX_NAME_BYTES && !name[len])
		return PT_OK;
	return cli_misuse(cli, error,
			  "a member's name has up to %d letters, digits, and - . _, unlike '%s'",
			  MAX_NAME_BYTES, name);
}

static pt_err fetch_member(struct cli *cli, const char *name, json_t **member, struct error *error)
{
	char url[URL_SIZE];
	TRY(check_name(cli, name, error));
	text_format(url, sizeof(url), "/v1/members/%s", name);
	return cli_call(cli, "GET", url, NULL, member, error);
}

/* `side` is "to" or "from". */
static pt_err transfer(struct cli *cli, const char *side, const char *name, json_t **reply,
		       struct error *error)
{
	return cli_call(cli, "POST", "/v1/leader/transfer", json_pack("{s:s}", side, name), reply,
			error);
}

static pt_err run_transfer(struct cli *cli, struct error *error)
{
	json_t *reply = NULL, *members, *member;
	char leader[MAX_NAME_BYTES + 1] = "";
	size_t i;
	if (cli->arg_count == 1) {
		TRY(check_name(cli, cli->args[0], error));
		TRY(transfer(cli, "to", cli->args[0], &reply, error));
	} else {
		TRY(cli_call(cli, "GET", "/v1/members", NULL, &members, error));
		json_array_foreach(members, i, member)
			if (strcmp(field_text(member, "role"), "leader") == 0)
				text_format(leader, sizeof(leader), "%s",
					    field_text(member, "name"));
		json_decref(members);
		TRY(transfer(cli, "from", leader, &reply, error));
	}
	if (cli->json)
		cli_print_json(reply);
	else
		printf("%s is the leader\n", field_text(reply, "leader"));
	json_decref(reply);
	return PT_OK;
}

static pt_err explain_danger(const json_t *member, struct error *error)
{
	char missing[400] = "";
	size_t i;
	json_t *name;
	json_array_foreach(json_object_get(member, "voters_missing"), i, name)
		text_format(missing + strlen(missing), sizeof(missing) - strlen(missing), "%s%s",
			    i ? ", " : "", json_is_string(name) ? json_string_value(name) : "?");
	return error_set(error, PT_ERR_BUSY,
			 "stopping %s would stop the cluster: it needs %" PRIu64
			 " voters and would have %" PRIu64 "; first %s%s",
			 field_text(member, "name"), field_number(member, "voters_needed"),
			 field_number(member, "voters_left"),
			 missing[0] ? "wait for " : "add members", missing);
}

static pt_err run_ok_to_stop(struct cli *cli, struct error *error)
{
	json_t *member;
	TRY(fetch_member(cli, cli->args[0], &member, error));
	pt_err err = json_is_true(json_object_get(member, "ok_to_stop"))
			     ? PT_OK
			     : explain_danger(member, error);
	if (cli->json)
		cli_print_json(member);
	else if (err == PT_OK)
		printf("%s can be stopped\n", field_text(member, "name"));
	json_decref(member);
	return err;
}

/* Asks, and has the member stop leading, since a leader cannot remove itself. */
static pt_err prepare_removal(struct cli *cli, const char *name, uint64_t *id, struct error *error)
{
	struct api *api;
	json_t *member, *status;
	TRY(fetch_member(cli, name, &member, error));
	*id = field_number(member, "id");
	json_decref(member);
	TRY(cli_api(cli, &api, error));
	TRY(api_status(api, &status, error));
	pt_err err = json_array_size(json_object_get(status, "members")) == 1
			     ? error_set(error, PT_ERR_CONFLICT,
					 "%s is the only member; add another first", name)
			     : cli_confirm(cli, error, "Remove %s from the cluster %s, for good?",
					   name, field_text(status, "cluster"));
	json_decref(status);
	TRY(err);
	return transfer(cli, "from", name, NULL, error);
}

static pt_err run_remove(struct cli *cli, struct error *error)
{
	const char *name = cli->args[0];
	char url[URL_SIZE];
	json_t *reply;
	uint64_t id;
	TRY(prepare_removal(cli, name, &id, error));
	text_format(url, sizeof(url), "/v1/members/%s?id=%" PRIu64, name, id);
	TRY(cli_call(cli, "DELETE", url, NULL, &reply, error));
	if (cli->json)
		cli_print_json(reply);
	else
		printf("%s is removed. Take it out of `endpoints` in client.conf.\n", name);
	json_decref(reply);
	return PT_OK;
}

struct newcomer {
	const char *name;
	struct address peer, api;
	char dir[PATH_MAX], file[PATH_MAX + 16];
	bool has_authority;	      /* In `dir` already. */
	char data_dir[PATH_MAX + 16]; /* Empty for the same as the leader's. */
};

static pt_err read_addresses(struct cli *cli, const char *peer, struct newcomer *new,
			     struct error *error)
{
	const char *api = cli_value(cli, "api");
	if (!address_parse(peer, PEER_PORT, &new->peer) || new->peer.port <= API_PORTS_BELOW_PEER)
		return cli_misuse(cli, error, "ADDR looks like 10.0.0.4 or 10.0.0.4:2060, not '%s'",
				  peer);
	new->api = new->peer;
	new->api.port -= API_PORTS_BELOW_PEER;
	if (api && !address_parse(api, new->api.port, &new->api))
		return cli_misuse(cli, error, "--api looks like 10.0.0.4:2050, not '%s'", api);
	return PT_OK;
}

/* All that can go wrong with the file should do so before the cluster is changed. */
static pt_err choose_paths(struct cli *cli, struct newcomer *new, struct error *error)
{
	const char *out = cli_value(cli, "out"), *data_dir = cli_value(cli, "data-dir");
	char *dir = new->dir;
	if (!out)
		return cli_misuse(cli, error, "--out must name a directory for the new mds.conf");
	if ((mkdir(out, 0700) != 0 && errno != EEXIST) || !realpath(out, dir))
		return error_set(error, error_from_errno(errno), "cannot create %s: %s", out,
				 strerror(errno));
	text_format(new->file, sizeof(new->file), "%s/.", dir);
	if (access(new->file, W_OK) != 0)
		return error_set(error, error_from_errno(errno), "cannot write in %s: %s", out,
				 strerror(errno));
	text_format(new->file, sizeof(new->file), "%s/mds.conf", dir);
	if (access(new->file, F_OK) == 0)
		return error_set(error, PT_ERR_EXISTS,
				 "%s exists already; give --out another directory", new->file);
	if (data_dir)
		text_format(new->data_dir, sizeof(new->data_dir), "%s", data_dir);
	else if (address_is_loopback(&new->peer))
		text_format(new->data_dir, sizeof(new->data_dir), "%s/data", dir);
	else
		return PT_OK;
	if (new->data_dir[0] != '/' || strlen(new->data_dir) > MAX_DATA_DIR_BYTES ||
	    strpbrk(new->data_dir, ";#\"\t\r\n"))
		return cli_misuse(cli, error,
				  "--data-dir must be an absolute path of at most %d bytes, with "
				  "no ; # or \"",
				  MAX_DATA_DIR_BYTES);
	return PT_OK;
}

/* An authority that lies in the directory is never overwritten, so it must be this cluster's. */
static pt_err check_authority(struct cli *cli, struct newcomer *new, struct error *error)
{
	char certificate[PATH_MAX + 16], key[PATH_MAX + 16];
	struct cert_pair found;
	json_t *reply;
	text_format(certificate, sizeof(certificate), "%s/" CERT_AUTHORITY_FILE, new->dir);
	text_format(key, sizeof(key), "%s/" CERT_AUTHORITY_KEY_FILE, new->dir);
	if (access(certificate, F_OK) != 0 && access(key, F_OK) != 0)
		return PT_OK;
	TRY(cli_call(cli, "GET", "/v1/certificate", NULL, &reply, error));
	new->has_authority =
		cert_load_authority(certificate, key, &found, error) ==
		PT_OK &&strcmp(cert_facts_of(&found).serial,
			       field_text(json_object_get(reply, "authority"), "serial")) == 0;
	cert_pair_free(&found);
	json_decref(reply);
	if (new->has_authority)
		return PT_OK;
	return error_set(error, PT_ERR_EXISTS,
			 "%s holds a " CERT_AUTHORITY_FILE " or " CERT_AUTHORITY_KEY_FILE
			 ", but not this cluster's pair; give --out another directory",
			 new->dir);
}

static pt_err write_authority(const struct newcomer *new, const json_t *reply, struct error *error)
{
	struct cert_pair authority = { (char *)json_string_value(json_object_get(reply, "ca")),
				       (char *)json_string_value(
					       json_object_get(reply, "ca_key")) };
	if (json_is_false(json_object_get(reply, "has_secrets")))
		(void)fprintf(stderr,
			      "The connection has no TLS, so no secret was sent. Copy `secret` and "
			      "`admin_token`%s from another member.\n",
			      authority.certificate ? ", and the file " CERT_AUTHORITY_KEY_FILE ","
						    : "");
	return authority.certificate && !new->has_authority
		       ? cert_save_authority(&authority, new->dir, error)
		       : PT_OK;
}

static pt_err write_config(struct cli *cli, const struct newcomer *new, struct error *error)
{
	char url[URL_SIZE];
	json_t *reply;
	char *escaped = api_escape(new->data_dir);
	text_format(url, sizeof(url), "/v1/members/%s/config%s%s", new->name,
		    escaped[0] ? "?data_dir=" : "", escaped);
	free(escaped);
	TRY(cli_call(cli, "GET", url, NULL, &reply, error));
	pt_err err = write_authority(new, reply, error);
	if (err == PT_OK)
		err = local_write_file(new->file, field_text(reply, "config"), error);
	json_decref(reply);
	return err;
}

/* `old` may be NULL. */
static pt_err join(struct cli *cli, const char *old, const char *name, const char *address,
		   struct error *error)
{
	struct newcomer new = { .name = name };
	uint64_t old_id = 0;
	json_t *member;
	TRY(check_name(cli, name, error));
	TRY(read_addresses(cli, address, &new, error));
	TRY(choose_paths(cli, &new, error));
	TRY(check_authority(cli, &new, error));
	if (old)
		TRY(prepare_removal(cli, old, &old_id, error));
	json_t *body =
		json_pack("{s:s, s:s, s:s, s:o*}", "name", name, "peer",
			  address_format(&new.peer).text, "api", address_format(&new.api).text,
			  "replaces", old ? json_integer((json_int_t)old_id) : NULL);
	TRY(cli_call(cli, "POST", "/v1/members", body, &member, error));
	pt_err err = write_config(cli, &new, error);
	json_object_set_new(member, "config", json_string(new.file));
	if (err != PT_OK)
		error_prefix(error, "%s was added, but has no mds.conf; remove it and add it again",
			     name);
	else if (cli->json)
		cli_print_json(member);
	else
		printf("%s is added, and votes once it has caught up. On %s, with an empty data\n"
		       "directory and a copy of the files in %s, which hold secrets, run:\n\n"
		       "  pontoon-mds --config %s\n\nAdd %s to `endpoints` in client.conf.\n"
		       "Before you start it, let its address into every data server: by\n"
		       "`metadata_servers` in ds.conf, or a stock server's exports.\n",
		       name, address_format_ip(&new.peer).text, new.dir, new.file,
		       field_text(member, "api"));
	json_decref(member);
	return err;
}

static pt_err run_add(struct cli *cli, struct error *error)
{
	return join(cli, NULL, cli->args[0], cli->args[1], error);
}

static pt_err run_replace(struct cli *cli, struct error *error)
{
	return join(cli, cli->args[0], cli->args[1], cli->args[2], error);
}

static const struct cli_flag join_flags[] = {
	{ "out", "DIR", "where to write the new member's mds.conf and authority; required", 0 },
	{ "api", "ADDR", "its control API (default: ADDR, ten ports lower)", 0 },
	{ "data-dir", "PATH", "its data_dir (default: as the leader's; DIR/data on loopback)", 0 },
	{ 0 },
};

const struct cli_command member_commands[] = {
	{
		.name = "member list",
		.summary = "List the metadata servers",
		.example = "pontoon member list",
		.run = run_list,
	},
	{
		.name = "member transfer-leader",
		.arguments = "[NAME]",
		.max_args = 1,
		.summary = "Hand leadership to NAME, or to the member that is furthest along",
		.example = "pontoon member transfer-leader mds2",
		.run = run_transfer,
	},
	{
		.name = "member ok-to-stop",
		.arguments = "NAME",
		.min_args = 1,
		.max_args = 1,
		.summary = "Exit 0 if the cluster would go on without NAME",
		.example = "pontoon member ok-to-stop mds2",
		.run = run_ok_to_stop,
	},
	{
		.name = "member add",
		.arguments = "NAME ADDR",
		.min_args = 2,
		.max_args = 2,
		.summary = "Add a metadata server, and write its mds.conf",
		.details = "ADDR is where it will listen for the other members, by default on port "
			   "2060.",
		.example = "pontoon member add mds4 10.0.0.4 --out mds4",
		.flags = join_flags,
		.run = run_add,
	},
	{
		.name = "member replace",
		.arguments = "OLD NEW ADDR",
		.min_args = 3,
		.max_args = 3,
		.summary = "Remove a metadata server whose disk is gone, and add another",
		.details = "NEW and ADDR may be the same as the old member's.",
		.example = "pontoon member replace mds2 mds2 10.0.0.2 --out mds2",
		.flags = join_flags,
		.run = run_replace,
	},
	{
		.name = "member remove",
		.arguments = "NAME",
		.min_args = 1,
		.max_args = 1,
		.summary = "Remove a metadata server for good",
		.details = "A leader hands over first.",
		.example = "pontoon member remove mds5",
		.run = run_remove,
	},
	{ 0 },
};
