/* client.c: the life of a client, and the memory of its calls. */
#include <inttypes.h>
#include <stdalign.h>

#include "client/private.h"

#define FIRST_PAUSE_MS 2
#define LONGEST_PAUSE_MS 100

struct owned {
	LIST_ENTRY(owned) link;
	void (*release)(void *memory);
	alignas(max_align_t) char memory[];
};

static void *own(struct client *client, struct owned *owned, void (*release)(void *memory))
{
	owned->release = release;
	LIST_INSERT_HEAD(&client->owned, owned, link);
	return owned->memory;
}

void *owned_new(struct client *client, size_t size, void (*release)(void *memory))
{
	return own(client, mem_zalloc(sizeof(struct owned) + size), release);
}

void *owned_new_unzeroed(struct client *client, size_t size)
{
	return own(client, mem_alloc(sizeof(struct owned) + size), NULL);
}

void owned_free(void *memory)
{
	struct owned *owned = CONTAINER_OF(memory, struct owned, memory);
	LIST_REMOVE(owned, link);
	if (owned->release)
		owned->release(memory);
	free(owned);
}

size_t owned_count(const struct client *client)
{
	size_t count = 0;
	const struct owned *owned;
	LIST_FOREACH(owned, &client->owned, link)
		count++;
	return count;
}

struct client_result result_of_error(pt_err err)
{
	return (struct client_result){ .err = err, .status = err ? NFS4ERR_IO : NFS4_OK };
}

void result_set_status(struct client_result *result, const struct compound_reply *reply,
		       bool parsed)
{
	INVARIANT(parsed || reply->err);
	result->err = parsed ? PT_OK : reply->err;
	result->status = parsed ? NFS4_OK : reply->status;
}

struct late_result {
	struct env_timer *timer;
	struct waiter waiter;
	pt_err err;
};

static void release_late_result(void *memory)
{
	env_timer_free(((struct late_result *)memory)->timer);
}

static void deliver_late_result(void *arg)
{
	struct late_result *late = arg;
	struct client_result result = result_of_error(late->err);
	late->waiter.done(late->waiter.arg, &result);
	owned_free(late);
}

void client_finish_later(struct client *client, struct waiter waiter, pt_err err)
{
	struct late_result *late = owned_new(client, sizeof(*late), release_late_result);
	*late = (struct late_result){ env_timer_new(client->env, deliver_late_result, late), waiter,
				      err };
	env_timer_start(late->timer, 0);
}

uint64_t client_next_pause_ms(uint64_t pause_ms)
{
	return pause_ms ? MIN(2 * pause_ms, LONGEST_PAUSE_MS) : FIRST_PAUSE_MS;
}

bool client_waited_too_long(const struct client *client, uint64_t since_ms)
{
	uint64_t limit_ms = client->options.give_up_ms;
	return limit_ms && env_now_ms(client->env) - since_ms >= limit_ms;
}

bool client_is_direct(const struct client *client)
{
	return client->options.servers.count == 0;
}

static void fill_defaults(struct client *client)
{
	struct client_options *options = &client->options;
	options->cred.flavor = RPC_FLAVOR_SYS;
	options->minor_version = MAX(options->minor_version, 1);
	options->slots = options->slots ? MIN(options->slots, CLIENT_MAX_SLOTS) : 16;
	if (!options->silence_ms)
		options->silence_ms = 1000;
	if (!options->data_timeout_ms)
		options->data_timeout_ms = 10000;
	text_format(client->implementation, sizeof(client->implementation), "%s",
		    options->implementation ? options->implementation : "pontoon " PONTOON_VERSION);
	uint64_t random[2];
	env_random(client->env, random, sizeof(random));
	if (options->owner)
		text_format(client->owner, sizeof(client->owner), "%s", options->owner);
	else
		text_format(client->owner, sizeof(client->owner),
			    "pontoon-%016" PRIx64 "%016" PRIx64, random[0], random[1]);
}

struct client *client_new(struct env *env, const struct client_options *options)
{
	INVARIANT(options->servers.count <= CLIENT_MAX_SERVERS);
	struct client *client = mem_zalloc(sizeof(*client));
	client->env = env;
	client->options = *options;
	fill_defaults(client);
	env_random(env, client->boot_verifier, sizeof(client->boot_verifier));
	session_init(client);
	link_init(client);
	if (client_is_direct(client))
		handshake_end(client, PT_ERR_UNSUPPORTED);
	return client;
}

void client_free(struct client *client)
{
	if (!client)
		return;
	link_hang_up(client);
	env_timer_free(client->connect_timer);
	env_timer_free(client->watch_timer);
	env_timer_free(client->fail_timer);
	while (!LIST_EMPTY(&client->owned))
		owned_free(LIST_FIRST(&client->owned)->memory);
	free(client->slots);
	buf_free(&client->message);
	buf_free(&client->callback_reply);
	free(client);
}

const struct client_stats *client_stats(const struct client *client)
{
	return &client->stats;
}

bool client_has_pnfs(const struct client *client)
{
	return client->has_pnfs;
}

void client_ignore_recalls(struct client *client, bool ignore)
{
	client->options.ignore_recalls = ignore;
}
