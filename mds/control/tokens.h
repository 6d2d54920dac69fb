/* tokens.h: who is calling. The store keeps only a digest of each token. */
#pragma once

#include "mds/core/core.h"

#define TOKEN_NAME_SIZE 64
#define TOKEN_MAX_GLOBS 16
#define TOKEN_GLOB_SIZE 64
#define TOKEN_DIGEST_BYTES 32
/* Who the audit log says has used the token in mds.conf. */
#define CONFIGURED_TOKEN_NAME "admin_token"

/* Stored. Up to the admin, each may do what the one before may. */
enum role { ROLE_READER = 1, ROLE_OPERATOR, ROLE_ADMIN, ROLE_REPLICA };

struct token {
	uint64_t id; /* 0 for the one in mds.conf. */
	char name[TOKEN_NAME_SIZE];
	enum role role;
	size_t glob_count; /* With none, every volume is its own. */
	char globs[TOKEN_MAX_GLOBS][TOKEN_GLOB_SIZE];
	uint64_t created_ms;
	uint8_t digest[TOKEN_DIGEST_BYTES];
};

enum token_verdict {
	TOKEN_GOOD,
	TOKEN_BAD,
	TOKEN_TOO_NEW, /* Bad, unless this node is behind the leader. */
};

/* Judges an Authorization header, which may be NULL, by this node's own rows. Not inside a step. */
enum token_verdict token_authenticate(struct core *core, const char *admin_token,
				      const char *authorization, struct token *token);
bool token_is_revoked(struct task *task, const struct token *token);
bool token_has_volume(const struct token *token, struct slice volume);
const char *role_name(enum role role);
