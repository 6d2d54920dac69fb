/* renewal.h: keeps this node's certificate fresh. */
#pragma once

#include "common/tls.h"
#include "mds/config.h"

struct renewal {
	const struct mds_config *config;
	struct env *env;
	struct tls_context context;
	int64_t issued_s;
	uint64_t orders_seen; /* Of `pontoon cert renew`. */
};

/* Reads the authority, issues the first certificate, and puts it in `config`, for whatever talks to
 * other members. Call renewal_close in any case. */
pt_err renewal_open(struct renewal *renewal, struct env *env, struct mds_config *config,
		    struct error *error);
/* Renews if the certificate is in the last third of its life, or an administrator has asked. Call
 * it several times a second, outside any step. */
void renewal_look(struct renewal *renewal, struct core *core);
void renewal_close(struct renewal *renewal);
