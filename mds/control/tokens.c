/* tokens.c: /v1/tokens. A token reads "pontoon_ID_SECRET". Ids are given in turn, so a node can
 * tell a token that was revoked from one that it has not heard of yet. */
#include "mds/control/tokens.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <strings.h>

#include "mds/control/listing.h"
#include "mds/core/format.h"
#include "mds/core/row.h"
#include "mds/ops/admin.h"

#define PREFIX "pontoon_"
#define SECRET_BYTES 24
#define TEXT_SIZE (sizeof(PREFIX) + 21 + (size_t)2 * SECRET_BYTES)
#define GLOB_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-*?[]!"
#define NAME_KEY(name) key_append(KEY_NEW(TABLE_TOKEN_NAME), slice_of_text(name))

static const char *const role_names[] = {
	[ROLE_READER] = "reader",
	[ROLE_OPERATOR] = "operator",
	[ROLE_ADMIN] = "admin",
	[ROLE_REPLICA] = "replica",
};

const char *role_name(enum role role)
{
	return role >= ROLE_READER && role <= ROLE_REPLICA ? role_names[role] : "unknown";
}

static void token_put(struct task *task, const struct token *token)
{
	struct buf *row = row_begin(task);
	buf_put_sized(row, slice_of_text(token->name));
	buf_put_varint(row, token->role);
	buf_put_varint(row, token->created_ms);
	buf_put(row, token->digest, sizeof(token->digest));
	buf_put_varint(row, token->glob_count);
	for (size_t i = 0; i < token->glob_count; i++)
		buf_put_sized(row, slice_of_text(token->globs[i]));
	row_put(task, KEY(TABLE_TOKEN, token->id));
	row_put_number(task, NAME_KEY(token->name), token->id);
}

static void token_read(uint64_t id, struct reader *row, struct token *token)
{
	*token = (struct token){ .id = id };
	read_text(row, token->name, sizeof(token->name));
	uint64_t role = read_varint(row);
	token->role = role <= ROLE_REPLICA ? role : 0; /* A later release's role may do nothing. */
	token->created_ms = read_varint(row);
	struct slice digest = read_bytes(row, sizeof(token->digest));
	memcpy(token->digest, digest.data, digest.len);
	token->glob_count = row_read_count(row, TOKEN_MAX_GLOBS);
	for (size_t i = 0; i < token->glob_count; i++)
		read_text(row, token->globs[i], sizeof(token->globs[i]));
	row_close(row, "token");
}

static bool token_get(struct task *task, uint64_t id, struct token *token)
{
	struct reader row;
	if (!row_get(task, KEY(TABLE_TOKEN, id), &row))
		return false;
	token_read(id, &row, token);
	return true;
}

static void take_digest(const char *text, uint8_t digest[TOKEN_DIGEST_BYTES])
{
	if (!SHA256((const uint8_t *)text, strlen(text), digest))
		fatal("OpenSSL cannot compute SHA-256");
}

struct search {
	uint64_t id;
	uint8_t digest[TOKEN_DIGEST_BYTES];
	struct token *token;
	enum token_verdict verdict;
};

static void look_up(struct task *task, void *arg)
{
	struct search *search = arg;
	if (search->id > row_get_number(task, KEY(TABLE_TOKEN_LAST)))
		return;
	bool good = token_get(task, search->id, search->token) &&
		    CRYPTO_memcmp(search->digest, search->token->digest, TOKEN_DIGEST_BYTES) == 0;
	search->verdict = good ? TOKEN_GOOD : TOKEN_BAD;
}

/* Digests are compared, so that the time taken does not tell a token's length either. */
enum token_verdict token_authenticate(struct core *core, const char *admin_token,
				      const char *authorization, struct token *token)
{
	static const char scheme[] = "Bearer ";
	struct search search = { .token = token, .verdict = TOKEN_TOO_NEW };
	if (!authorization || strncasecmp(authorization, scheme, strlen(scheme)) != 0)
		return TOKEN_BAD;
	const char *text = authorization + strlen(scheme);
	text += strspn(text, " ");
	take_digest(text, search.digest);
	*token = (struct token){ .name = CONFIGURED_TOKEN_NAME, .role = ROLE_ADMIN };
	take_digest(admin_token, token->digest);
	if (text[0] && CRYPTO_memcmp(search.digest, token->digest, TOKEN_DIGEST_BYTES) == 0)
		return TOKEN_GOOD;
	*token = (struct token){ 0 };
	if (strncmp(text, PREFIX, strlen(PREFIX)) != 0)
		return TOKEN_BAD;
	search.id = strtoull(text + strlen(PREFIX), NULL, 10);
	core_peek(core, look_up, &search);
	return search.verdict;
}

bool token_is_revoked(struct task *task, const struct token *token)
{
	struct reader row;
	return token->id && !row_get(task, KEY(TABLE_TOKEN, token->id), &row);
}

bool token_has_volume(const struct token *token, struct slice volume)
{
	char name[VOLUME_NAME_SIZE];
	if (token->glob_count == 0)
		return true;
	if (volume.len == 0 || volume.len >= sizeof(name))
		return false;
	text_format(name, sizeof(name), "%.*s", (int)volume.len, (const char *)volume.data);
	for (size_t i = 0; i < token->glob_count; i++)
		if (fnmatch(token->globs[i], name, 0) == 0)
			return true;
	return false;
}

static json_t *token_to_json(const struct token *token)
{
	json_t *volumes = json_array();
	for (size_t i = 0; i < token->glob_count; i++)
		json_array_append_new(volumes, json_of_text(token->globs[i]));
	/* clang-format off */
	return json_pack("{s:o, s:o, s:s, s:o, s:o}",
		"name", json_of_text(token->name),
		"id", json_of_count(token->id),
		"role", role_name(token->role),
		"volumes", volumes,
		"created_ms", json_of_count(token->created_ms));
	/* clang-format on */
}

/* A retry must get the same token, though no receipt may hold it. So it is made from the request's
 * idempotency key, which is not stored either, and from the cluster's secret. */
static void make_text(const struct control_call *call, uint64_t id, char text[TEXT_SIZE])
{
	const char *secret = call->control->options->secret;
	uint8_t bytes[EVP_MAX_MD_SIZE];
	struct buf input = { 0 };
	buf_put_sized(&input, slice_of_text("token"));
	buf_put_u64(&input, id);
	buf_put(&input, call->fingerprint, DIGEST_BYTES);
	buf_put_sized(&input, slice_of_text(call->key ? call->key : ""));
	if (!HMAC(EVP_sha256(), secret, (int)strlen(secret), input.data, input.len, bytes, NULL))
		fatal("OpenSSL cannot compute HMAC-SHA-256");
	buf_free(&input);
	text_format(text, TEXT_SIZE, PREFIX "%" PRIu64 "_", id);
	char *hex = text + strlen(text);
	for (size_t i = 0; i < SECRET_BYTES; i++)
		text_format(hex + 2 * i, 3, "%02x", bytes[i]);
}

void token_disclose(struct control_call *call)
{
	char text[TEXT_SIZE];
	make_text(call, (uint64_t)json_integer_value(json_object_get(call->reply, "id")), text);
	json_object_set_new(call->reply, "token", json_string(text));
}

static pt_err read_role(const json_t *body, struct token *token, struct error *error)
{
	const char *name = json_string_value(json_object_get(body, "role"));
	for (token->role = ROLE_READER; name && token->role <= ROLE_REPLICA; token->role++)
		if (strcmp(name, role_names[token->role]) == 0)
			return PT_OK;
	return error_set(error, PT_ERR_INVALID,
			 "'role' must be admin, operator, reader or replica");
}

static pt_err read_globs(const json_t *list, struct token *token, struct error *error)
{
	if (list && (!json_is_array(list) || json_array_size(list) > TOKEN_MAX_GLOBS))
		return error_set(error, PT_ERR_INVALID,
				 "'volumes' must be a list of at most %d patterns",
				 TOKEN_MAX_GLOBS);
	token->glob_count = json_array_size(list);
	for (size_t i = 0; i < token->glob_count; i++) {
		const char *glob = json_string_value(json_array_get(list, i));
		if (!glob || !glob[0] || glob[strspn(glob, GLOB_LETTERS)] ||
		    !text_format(token->globs[i], TOKEN_GLOB_SIZE, "%s", glob))
			return error_set(
				error, PT_ERR_INVALID,
				"'%.80s' is not a volume's name, or a pattern for one such "
				"as team-a-*",
				glob ? glob : "");
	}
	if (token->glob_count && token->role == ROLE_ADMIN)
		return error_set(error, PT_ERR_INVALID,
				 "an admin cannot be kept to some volumes; make it an operator");
	return PT_OK;
}

pt_err create_token(struct control_call *call, struct error *error)
{
	struct task *task = &call->request.task;
	struct token token = { .created_ms = task_wall_ms(task) };
	char text[TEXT_SIZE];
	TRY(format_require(task->core, FORMAT_GUARDS, "a token", error));
	TRY(fields_check(call->body, (const char *[]){ "name", "role", "volumes", NULL }, error));
	TRY(field_get_text(call->body, "name", token.name, sizeof(token.name), error));
	TRY(admin_check_name("token", token.name, sizeof(token.name), error));
	TRY(read_role(call->body, &token, error));
	TRY(read_globs(json_object_get(call->body, "volumes"), &token, error));
	if (strcasecmp(token.name, CONFIGURED_TOKEN_NAME) == 0 ||
	    row_get_number(task, NAME_KEY(token.name)))
		return error_set(error, PT_ERR_EXISTS,
				 "there is a token '%s' already: choose another name", token.name);
	if (!call->key) /* Then nothing else tells this request from others. */
		env_random(core_env(task->core), call->fingerprint, DIGEST_BYTES);
	token.id = row_get_number(task, KEY(TABLE_TOKEN_LAST)) + 1;
	row_put_number(task, KEY(TABLE_TOKEN_LAST), token.id);
	make_text(call, token.id, text);
	take_digest(text, token.digest);
	token_put(task, &token);
	call->reply = token_to_json(&token);
	return PT_OK;
}

pt_err revoke_token(struct control_call *call, struct error *error)
{
	struct task *task = &call->request.task;
	if (strcasecmp(call->name, CONFIGURED_TOKEN_NAME) == 0)
		return error_set(error, PT_ERR_CONFLICT,
				 "that token is in mds.conf: change it there, on every member");
	uint64_t id = strlen(call->name) < TOKEN_NAME_SIZE
			      ? row_get_number(task, NAME_KEY(call->name))
			      : 0;
	if (!id)
		return error_set(error, PT_ERR_NOT_FOUND,
				 "there is no token '%.64s'; see `pontoon token list`", call->name);
	txn_delete(task->txn, KEY(TABLE_TOKEN, id));
	txn_delete(task->txn, NAME_KEY(call->name));
	call->reply = json_pack("{s:o}", "name", json_of_text(call->name));
	return PT_OK;
}

pt_err list_tokens(struct control_call *call, struct error *error)
{
	struct slice key, value;
	struct token token;
	uint64_t from;
	TRY(page_begin(call, &from, 1, error));
	for (;
	     row_first(&call->request.task, KEY(TABLE_TOKEN), KEY(TABLE_TOKEN, from), &key, &value);
	     from = token.id + 1) {
		struct reader row = row_open(value);
		token_read(key_part(key, 0), &row, &token);
		if (page_is_full(call)) {
			page_set_next(call, &token.id, 1);
			break;
		}
		page_add(call, token_to_json(&token));
	}
	return PT_OK;
}
