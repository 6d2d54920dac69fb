/* user.h: a real client on a host of its own, with calls that wait for their result. */
#pragma once

#include "client/file.h"
#include "client/names.h"
#include "tests/sim/cluster/cluster.h"

#define MAX_USERS 16

struct user {
	size_t number;
	struct sim_host *host;
	struct client *client; /* NULL once it has vanished. */
	struct client_options options;
	struct client_handle root;
	/* It has vanished, or is being kept from the servers for longer than its lease. Nothing is
	 * promised to it any more. */
	bool doomed;
	bool spared;		 /* No random fault dooms it. */
	unsigned repeat_percent; /* Of its requests, which the network delivers again later. */
	struct client_stats last_stats;
	LIST_HEAD(, outcome) calls;
};

struct outcome {
	pt_err err;
	nfsstat4 status;
	struct client_handle handle;
	struct client_attrs attrs;
	struct client_file *file;
	size_t entry_count;
	/* Set before the call: where to append data, or a COMPOUND's results after SEQUENCE's. */
	struct buf *data;

	bool done;
	LIST_ENTRY(outcome) link;
};

/* Connects, and finds the volume. The servers and the timeout for data are filled in. */
struct user *user_new(struct client_options options);
size_t user_count(void);
struct user *user_at(size_t index);
/* As if its machine had lost power. Calls end at once with PT_ERR_DISCONNECTED. */
void user_vanish(struct user *user);
/* A new client on the same host, with the same options. What the old one held is abandoned. */
void user_reboot(struct user *user);
/* Marks a random user as doomed. Returns NULL if one is already, or that user is spared. The first
 * user is never chosen. */
struct user *user_doom(void);
void users_end_doomed(void);
const struct client_stats *user_stats(const struct user *user);
void users_free(void);

/* Makes a call of client/, without its last two arguments, waits, and returns `outcome->err`:
 * CALL(user, &outcome, client_remove, user->client, &dir, "name"). */
#define CALL(user, outcome, function, ...)                                                         \
	(call_begin(user, outcome) ? function(__VA_ARGS__, call_done, outcome) : (void)0,          \
	 call_await(user, outcome))
bool call_begin(struct user *user, struct outcome *outcome);
void call_done(void *outcome, const struct client_result *result);
pt_err call_await(struct user *user, struct outcome *outcome);
pt_err user_compound(struct user *user, struct outcome *outcome, struct compound *compound);
/* The run fails unless the COMPOUND ends with `status`. `results` may be NULL. */
void user_expect(struct user *user, struct compound *compound, nfsstat4 status, const char *what,
		 struct buf *results);
stateid4 file_stateid(const struct client_file *file);

/* Returns whether the call succeeded, which it must have unless the user is doomed. */
bool succeeded(const struct user *user, const struct outcome *outcome, const char *what);
/* CALL, of what must succeed. The second drops the result. */
#define MUST(user, outcome, function, ...)                                                         \
	(CALL(user, outcome, function, __VA_ARGS__), succeeded(user, outcome, #function))
#define DO(user, function, ...)                                                                    \
	do {                                                                                       \
		struct outcome dropped = { 0 };                                                    \
		MUST(user, &dropped, function, __VA_ARGS__);                                       \
	} while (0)
bool handles_equal(const struct client_handle *a, const struct client_handle *b);
