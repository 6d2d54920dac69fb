/* groups.h: users' groups as this node's name service knows them, past the 16 of AUTH_SYS.
 * Another thread asks, and only that user's requests wait. */
#pragma once

#include "common/user_groups.h"
#include "mds/core/core.h"
#include "rpc/conn.h"

/* An answer is renewed in the background after this, and not used after twice this unless the name
 * service fails. */
#define GROUPS_FRESH_MS 60000

struct groups;

struct groups *groups_new(struct core *core, group_finder *find);
/* Accepts NULL. */
void groups_free(struct groups *groups);

/* PT_WAIT until the user's groups are known. */
pt_err groups_await(struct groups *groups, struct task *task, uint32_t uid);
/* Replaces the further groups of `cred` with those known, if any, for the rest of this step. */
void groups_apply(const struct groups *groups, struct rpc_cred *cred);
