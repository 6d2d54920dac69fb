/* cert.c: `pontoon cert`. */
#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <time.h>

#include "cli/commands.h"
#include "cli/listing.h"
#include "cli/local.h"
#include "common/cert.h"

#define RENEWAL_WAIT_MS 5000

static pt_err run_init(struct cli *cli, struct error *error)
{
	const char *out = cli_value(cli, "out"), *name = cli_value(cli, "name");
	if (!out)
		return cli_misuse(cli, error, "--out must name a directory for the two files");
	if (mkdir(out, 0700) != 0 && errno != EEXIST)
		return error_set(error, error_from_errno(errno), "cannot create %s: %s", out,
				 strerror(errno));
	struct cert_pair authority =
		cert_make_authority(name ? name : "pontoon", CERT_KEY_P256, time(NULL));
	struct cert_facts facts = cert_facts_of(&authority);
	pt_err err = cert_save_authority(&authority, out, error);
	cert_pair_free(&authority);
	TRY(err);
	cli_report(cli, json_pack("{s:s}", "serial", facts.serial),
		   "Wrote " CERT_AUTHORITY_FILE " and " CERT_AUTHORITY_KEY_FILE
		   " in %s. Members need both, and clients only the first",
		   out);
	return PT_OK;
}

/* Each member is asked about its own. One that does not answer has a "problem" instead. */
static pt_err gather(struct cli *cli, json_t **certificates, struct error *error)
{
	struct api *api;
	json_t *status, *member, *item;
	size_t i;
	TRY(cli_api(cli, &api, error));
	TRY(api_status(api, &status, error));
	*certificates = json_array();
	json_array_foreach(json_object_get(status, "members"), i, member) {
		struct error problem;
		if (api_ask_node(api, field_text(member, "api"), "/v1/certificate", &item,
				 &problem) != PT_OK)
			item = json_pack("{s:s, s:s?}", "name", field_text(member, "name"),
					 "problem", problem.message);
		json_array_append_new(*certificates, item);
	}
	json_decref(status);
	return PT_OK;
}

static void add_expiry(struct table *table, const json_t *certificate)
{
	uint64_t ms = field_number(certificate, "expires_ms");
	table_cell(table, "%s", ms ? format_moment(ms).text : "-");
}

static void add_row(struct table *table, const json_t *item)
{
	const char *problem = field_text(item, "problem");
	table_cell(table, "%s", field_text(item, "name"));
	table_cell(table, "%s", problem[0] ? "unknown" : field_text(item, "tls"));
	add_expiry(table, item);
	add_expiry(table, json_object_get(item, "authority"));
	table_cell(table, "%s", problem[0] ? problem : field_text(item, "serial"));
}

static const struct listing listing = { "MEMBER\tTLS\tEXPIRES\tAUTHORITY EXPIRES\tSERIAL",
					"There is no member yet.", add_row };

static pt_err run_list(struct cli *cli, struct error *error)
{
	json_t *certificates;
	TRY(gather(cli, &certificates, error));
	print_items(cli, &listing, certificates);
	json_decref(certificates);
	return PT_OK;
}

/* A member that still shows a serial number from before; or NULL. */
static const char *find_unrenewed(const json_t *before, const json_t *after)
{
	size_t i, j;
	json_t *old, *new;
	json_array_foreach(before, i, old)
		json_array_foreach(after, j, new)
			if (field_text(old, "serial")[0] &&
			    strcmp(field_text(old, "serial"), field_text(new, "serial")) == 0)
				return field_text(new, "name");
	return NULL;
}

static pt_err await_renewal(struct cli *cli, const json_t *before, struct error *error)
{
	for (uint64_t deadline = local_now_ms() + RENEWAL_WAIT_MS;; local_pause()) {
		json_t *after;
		TRY(gather(cli, &after, error));
		const char *late = find_unrenewed(before, after);
		pt_err err = late ? PT_WAIT : PT_OK;
		if (!late)
			print_items(cli, &listing, after);
		else if (local_now_ms() >= deadline)
			err = error_set(error, PT_ERR_TIMEOUT,
					"%s has not renewed its certificate; its log says why",
					late);
		json_decref(after);
		if (err != PT_WAIT)
			return err;
	}
}

static pt_err run_renew(struct cli *cli, struct error *error)
{
	json_t *before;
	TRY(gather(cli, &before, error));
	pt_err err = cli_call(cli, "POST", "/v1/certificate/renew", NULL, NULL, error);
	if (err == PT_OK)
		err = await_renewal(cli, before, error);
	json_decref(before);
	return err;
}

static const struct cli_flag init_flags[] = {
	{ "out", "DIR", "where to write ca.pem and ca.key; required", 0 },
	{ "name", "NAME", "what the authority calls itself (default: pontoon)", 0 },
	{ 0 },
};

const struct cli_command cert_commands[] = {
	{
		.name = "cert list",
		.summary = "Show each member's certificate, and when it expires",
		.example = "pontoon cert list",
		.run = run_list,
	},
	{
		.name = "cert renew",
		.summary = "Have every member take a new key and certificate, while it serves",
		.details = "Members do that by themselves in good time. This also has them read\n"
			   "tls_ca and tls_ca_key again.",
		.example = "pontoon cert renew",
		.run = run_renew,
	},
	{
		.name = "cert init",
		.summary = "Make a certificate authority, for a cluster that has none",
		.details =
			"To move a running cluster to TLS, put both files beside each mds.conf,\n"
			"add `tls_ca = ca.pem`, `tls_ca_key = ca.key` and `tls = optional`, and\n"
			"restart the members in turn. Give clients `ca` and https endpoints. Then\n"
			"set `tls = required`, and restart the members in turn again.",
		.example = "pontoon cert init --out authority",
		.flags = init_flags,
		.run = run_init,
	},
	{ 0 },
};
