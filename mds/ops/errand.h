/* errand.h: a task's conversation with the leader of another site. */
#pragma once

#include "mds/ops/courier.h"
#include "mds/ops/mds.h"
#include "mds/ops/replication_stream.h"

struct errand {
	struct peer peer;
	uint64_t endpoint;  /* Of the peer's, the one that is being tried or has answered. */
	struct buf message; /* The caller may append records. */
	struct standing standing;

	/* The rest is private. */
	const struct courier *courier;
	struct task *task;
	enum { ERRAND_POSTED, ERRAND_OUT, ERRAND_ANSWERED } state;
	bool seeks_leader;
	size_t tried;
	void *trip;
	unsigned status;
	char url[PEER_URL_SIZE], redirect[PEER_URL_SIZE];
	char problem[REPLICATION_PROBLEM_SIZE];
};

/* Refuses what is not "http://HOST:PORT" or "https://..", and plain HTTP beyond this machine. */
pt_err endpoint_check(const char *url, struct error *error);

struct errand *errand_new(const struct mds *mds, const struct peer *peer, uint64_t endpoint);
/* Accepts NULL. */
void errand_free(struct errand *errand);
/* MESSAGE_ASK and MESSAGE_OPEN look for the leader. The others go where the last answer came from.
 */
void errand_post(struct errand *errand, const struct stream_message *message);
/* Sends it once the step has committed, and waits until `standing` has the answer.
 * PT_ERR_CONFLICT is a refusal, and PT_ERR_UNREACHABLE may pass. */
pt_err errand_step(struct errand *errand, struct task *task, struct error *error);
