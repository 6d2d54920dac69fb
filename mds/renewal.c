#include "mds/renewal.h"

#include "mds/control/certificates.h"

static int64_t now_s(const struct renewal *renewal)
{
	return env_wall_ns(renewal->env) / 1000000000;
}

static int64_t lifetime_s(const struct renewal *renewal)
{
	return (int64_t)(renewal->config->tls.lifetime_ms / 1000);
}

static pt_err issue(struct renewal *renewal, const struct cert_pair *authority, struct error *error)
{
	const struct mds_config *config = renewal->config;
	const struct member *self = &config->node.self;
	const struct address *floating = &config->floating_address.base;
	char hosts[sizeof(config->tls.names) + 256];
	text_format(hosts, sizeof(hosts), "%s %s %s %s %s", self->name,
		    address_format_ip(&self->api).text,
		    address_is_loopback(&self->api) ? "localhost" : "",
		    floating->version ? address_format_ip(floating).text : "", config->tls.names);
	struct cert_request request = { self->name, hosts, now_s(renewal), lifetime_s(renewal) };
	TRY(tls_context_issue(&renewal->context, authority, &request, error));
	renewal->issued_s = request.now_s;
	return PT_OK;
}

static pt_err issue_from_files(struct renewal *renewal, struct error *error)
{
	const struct tls_config *tls = &renewal->config->tls;
	struct cert_pair authority;
	TRY(cert_load_authority(tls->ca, tls->ca_key, &authority, error));
	pt_err err = issue(renewal, &authority, error);
	cert_pair_free(&authority);
	return err;
}

pt_err renewal_open(struct renewal *renewal, struct env *env, struct mds_config *config,
		    struct error *error)
{
	*renewal = (struct renewal){ .config = config,
				     .env = env,
				     .context.optional = config->tls.mode == TLS_OPTIONAL };
	config->renewal = renewal;
	config->node.tls = config->tls.mode == TLS_OFF ? NULL : &renewal->context;
	return config->node.tls ? issue_from_files(renewal, error) : PT_OK;
}

static void read_orders(struct task *task, void *orders)
{
	*(uint64_t *)orders = certificate_orders(task);
}

void renewal_look(struct renewal *renewal, struct core *core)
{
	if (!renewal->context.ssl)
		return;
	uint64_t orders = renewal->orders_seen;
	core_peek(core, read_orders, &orders);
	int64_t age_s = now_s(renewal) - renewal->issued_s;
	bool ordered = orders != renewal->orders_seen;
	/* A negative age means that the clock was wrong, and has been set. */
	if (!ordered && age_s >= 0 && 3 * age_s < 2 * lifetime_s(renewal))
		return;
	renewal->orders_seen = orders;
	struct error error;
	pt_err err = ordered ? issue_from_files(renewal, &error)
			     : issue(renewal, &renewal->context.authority, &error);
	if (err == PT_OK)
		log_info("this node's certificate is renewed, with the serial number %s",
			 renewal->context.own_facts.serial);
	else
		log_error("cannot renew this node's certificate: %s. The present one stays in use; "
			  "mend the files, and run `pontoon cert renew` again",
			  error.message);
}

void renewal_close(struct renewal *renewal)
{
	tls_context_release(&renewal->context);
}
