#include "tests/sim/cluster/user.h"

#include "client/inode.h"
#include "common/log.h"
#include "tests/sim/cluster/raw.h"

static struct user users[MAX_USERS];
static size_t count;

bool call_begin(struct user *user, struct outcome *outcome)
{
	*outcome = (struct outcome){ .err = PT_ERR_DISCONNECTED,
				     .status = NFS4ERR_IO,
				     .data = outcome->data,
				     .done = !user->client };
	LIST_INSERT_HEAD(&user->calls, outcome, link);
	return user->client != NULL;
}

void call_done(void *arg, const struct client_result *result)
{
	struct outcome *outcome = arg;
	outcome->err = result->err;
	outcome->status = result->status;
	outcome->handle = result->handle;
	outcome->attrs = result->attrs;
	outcome->file = result->file;
	outcome->entry_count = result->entry_count;
	if (outcome->data)
		buf_put(outcome->data, result->data.data, result->data.len);
	outcome->done = true;
}

pt_err call_await(struct user *user, struct outcome *outcome)
{
	if (user->client && chance(user->repeat_percent))
		raw_repeat_last_request(user);
	wait_for(&outcome->done);
	LIST_REMOVE(outcome, link);
	cluster.operations += user->client != NULL;
	return outcome->err;
}

static void compound_answered(void *outcome, struct compound_reply *reply)
{
	call_done(outcome, &(struct client_result){ .err = reply->err,
						    .status = reply->status,
						    .data = reply->in.rest });
}

pt_err user_compound(struct user *user, struct outcome *outcome, struct compound *compound)
{
	if (call_begin(user, outcome))
		client_call(user->client, compound, compound_answered, outcome);
	buf_free(&compound->ops);
	return call_await(user, outcome);
}

void user_expect(struct user *user, struct compound *compound, nfsstat4 status, const char *what,
		 struct buf *results)
{
	struct outcome outcome = { .data = results };
	user_compound(user, &outcome, compound);
	CHECK(outcome.status == status, "user %zu tries to %s, and gets NFS status %d, not %d",
	      user->number, what, outcome.status, status);
}

stateid4 file_stateid(const struct client_file *file)
{
	return file->stateid;
}

bool succeeded(const struct user *user, const struct outcome *outcome, const char *what)
{
	CHECK(outcome->err == PT_OK || user->doomed, "user %zu cannot %s: %s (NFS status %d)",
	      user->number, what, error_text(outcome->err), outcome->status);
	return outcome->err == PT_OK;
}

bool handles_equal(const struct client_handle *a, const struct client_handle *b)
{
	return memcmp(a, b, sizeof(*a)) == 0;
}

struct user *user_new(struct client_options options)
{
	INVARIANT(count < MAX_USERS);
	struct user *user = &users[count++];
	char name[32], ip[32];
	text_format(name, sizeof(name), "user%zu", count);
	text_format(ip, sizeof(ip), "10.0.2.%zu", count);
	*user = (struct user){ .number = count, .host = sim_host_new(cluster.world, name, ip) };
	options.servers.count = cluster.shape.node_count;
	for (size_t i = 0; i < options.servers.count; i++)
		options.servers.addresses[i] = sim_host_address(cluster.nodes[i].host, NFS_PORT);
	options.data_timeout_ms = CALL_TIMEOUT_MS;
	user->options = options;
	user->client = client_new(sim_host_env(user->host), &options);
	struct outcome found = { 0 };
	CALL(user, &found, client_lookup, user->client, NULL, VOLUME_NAME);
	succeeded(user, &found, "find the volume");
	user->root = found.handle;
	return user;
}

size_t user_count(void)
{
	return count;
}

struct user *user_at(size_t index)
{
	return &users[index];
}

const struct client_stats *user_stats(const struct user *user)
{
	return user->client ? client_stats(user->client) : &user->last_stats;
}

void user_vanish(struct user *user)
{
	if (!user->client)
		return;
	sim_host_crash(user->host, SIM_POWER_LOSS, SIM_PEERS_SEE_SILENCE);
	user->last_stats = *client_stats(user->client);
	client_free(user->client);
	user->client = NULL;
	user->doomed = true;
	struct outcome *outcome;
	LIST_FOREACH(outcome, &user->calls, link)
		outcome->done = true;
}

void user_reboot(struct user *user)
{
	log_info("user %zu reboots", user->number);
	sim_host_crash(user->host, SIM_POWER_LOSS, SIM_PEERS_SEE_SILENCE);
	client_free(user->client);
	user->client = client_new(sim_host_restart(user->host), &user->options);
}

struct user *user_doom(void)
{
	struct user *user = &users[1 + random_below(count - 1)];
	for (size_t i = 0; i < count; i++)
		if (users[i].doomed || user->spared)
			return NULL;
	log_info("FAULT: user %zu is doomed", user->number);
	user->doomed = true;
	return user;
}

void users_end_doomed(void)
{
	for (size_t i = 0; i < count; i++)
		if (users[i].doomed)
			user_vanish(&users[i]);
}

void users_free(void)
{
	while (count)
		client_free(users[--count].client);
}
