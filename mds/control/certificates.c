/* certificates.c: /v1/certificate, and what the status says of TLS. */
#include "mds/control/certificates.h"

#include "common/tls.h"
#include "mds/control/call.h"
#include "mds/core/row.h"

#define AUTHORITY_WARNING_S ((int64_t)90 * 86400)

uint64_t certificate_orders(struct task *task)
{
	return row_get_number(task, KEY(TABLE_CERTIFICATE_ORDERS));
}

static const char *mode_of(const struct tls_context *tls)
{
	return !tls ? "off" : tls->optional ? "optional" : "required";
}

static json_t *facts_to_json(const struct cert_facts *facts)
{
	return json_pack("{s:s, s:I}", "serial", facts->serial, "expires_ms",
			 (json_int_t)facts->expires_s * 1000);
}

pt_err get_certificate(struct control_call *call, struct error *error UNUSED)
{
	const struct node_options *options = call->control->options;
	const struct tls_context *tls = options->tls;
	call->reply = json_pack("{s:o, s:s}", "name", json_of_text(options->self.name), "tls",
				mode_of(tls));
	if (tls) {
		json_object_update_new(call->reply, facts_to_json(&tls->own_facts));
		json_object_set_new(call->reply, "authority", facts_to_json(&tls->authority_facts));
	}
	return PT_OK;
}

pt_err renew_certificates(struct control_call *call, struct error *error)
{
	struct task *task = &call->request.task;
	TRY(fields_check(call->body, (const char *[]){ NULL }, error));
	if (!call->control->options->tls)
		return error_set(error, PT_ERR_CONFLICT,
				 "%s runs without TLS, so it has no certificate; see `pontoon cert "
				 "init --help`",
				 call->control->options->self.name);
	row_put_number(task, KEY(TABLE_CERTIFICATE_ORDERS), certificate_orders(task) + 1);
	call->reply = json_object();
	return PT_OK;
}

json_t *member_api_url(const struct control_call *call, const struct member *member)
{
	const struct tls_context *tls = call->control->options->tls;
	bool required = tls && !tls->optional && !address_is_loopback(&member->api);
	return json_sprintf("%s://%s", call->origin.has_tls || required ? "https" : "http",
			    address_format(&member->api).text);
}

void status_add_tls(const struct control_call *call, const struct replica_status *raft)
{
	const struct node_options *options = call->control->options;
	const struct tls_context *tls = options->tls;
	json_t *warnings = json_object_get(call->reply, "warnings");
	int64_t now_s = env_wall_ns(core_env(node_mds(call->control->node)->core)) / 1000000000;
	json_object_set_new(call->reply, "tls", json_string(mode_of(tls)));
	if (!tls)
		json_array_append_new(warnings,
				      json_sprintf("%s runs without TLS, so metadata and tokens "
						   "travel in the clear; see `pontoon cert init "
						   "--help`",
						   options->self.name));
	else if (tls->optional)
		json_array_append_new(warnings,
				      json_sprintf("%s still takes connections without TLS; once "
						   "every member has it, set `tls = required`",
						   options->self.name));
	if (tls && tls->authority_facts.expires_s < now_s + AUTHORITY_WARNING_S)
		json_array_append_new(warnings,
				      json_string("the cluster's authority has under 90 days left, "
						  "and then clients refuse the API; replace it"));
	for (size_t i = 0; tls && i < raft->member_count; i++)
		if (raft->members[i].in_the_clear)
			json_array_append_new(warnings, json_sprintf("%s runs without TLS",
								     raft->members[i].member.name));
}
