/* config.h: mds.conf. */
#pragma once

#include <net/if.h>
#include <stdio.h>

#include "common/config.h"
#include "common/log.h"
#include "dataplane/plugin/loader.h"
#include "mds/config_tls.h"
#include "mds/node.h"

#define MDS_SECRET_SIZE 160

struct member_list {
	size_t count;
	struct member members[REPLICA_MAX_MEMBERS];
};

/* `node` points into the rest, so the struct stays where it was loaded. */
struct mds_config {
	struct node_options node;
	char data_dir[PATH_MAX];
	char cluster_name[REPLICA_NAME_SIZE];
	char secret[MDS_SECRET_SIZE], admin_token[MDS_SECRET_SIZE];
	struct member_list founders;
	uint64_t joined_id; /* 0 for a founder. */
	struct network floating_address;
	char floating_interface[IF_NAMESIZE];
	enum log_level log_level;
	enum log_format log_format;
	bool allow_drills;
	struct engine_set engines;
	struct tls_config tls;
	struct renewal *renewal; /* From renewal_open, which also sets `node.tls`. */
	struct config_source source;
};

pt_err mds_config_load(const char *path, struct mds_config *config, struct error *error);
/* The settings in force, without the secrets. */
void mds_config_print(const struct mds_config *config, FILE *out);
/* Fails if a secret is still the one from the example files. */
pt_err mds_config_check_secrets(const struct mds_config *config, struct error *error);
/* The file for a member that joins the cluster of `config`. The authority is to lie beside it. */
void mds_config_describe_member(const struct mds_config *config, const struct member *member,
				const char *data_dir, bool with_secrets, struct buf *out);
