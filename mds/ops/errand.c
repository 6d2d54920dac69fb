#include "mds/ops/errand.h"

/* A frozen leader never answers, so the first question is brief. */
#define SEEKING_TIMEOUT_MS 3000
/* A little more than the other site's listener gives a request. */
#define TIMEOUT_MS 32000
#define HOST_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_:[]"

pt_err endpoint_check(const char *url, struct error *error)
{
	bool is_secure = strncmp(url, "https://", strlen("https://")) == 0;
	bool is_plain = strncmp(url, "http://", strlen("http://")) == 0;
	const char *host = is_secure || is_plain ? strchr(url, '/') + 2 : "";
	struct address address;
	if (!host[0] || host[strspn(host, HOST_LETTERS)])
		return error_set(error, PT_ERR_INVALID,
				 "an endpoint must be a URL such as https://10.0.0.1:2050");
	if (is_secure || (address_parse(host, 1, &address) && address_is_loopback(&address)))
		return PT_OK;
	return error_set(error, PT_ERR_INVALID,
			 "%.200s is not encrypted, and only a loopback address may go without: use "
			 "https:// and `ca` in the other site's client.conf",
			 url);
}

struct errand *errand_new(const struct mds *mds, const struct peer *peer, uint64_t endpoint)
{
	struct errand *errand = mem_zalloc(sizeof(*errand));
	errand->peer = *peer;
	errand->endpoint = endpoint % peer->endpoint_count;
	errand->courier = mds->courier;
	return errand;
}

void errand_free(struct errand *errand)
{
	if (!errand)
		return;
	if (errand->trip)
		errand->courier->cancel(errand->trip);
	buf_free(&errand->message);
	free(errand);
}

static void aim(struct errand *errand, const char *url)
{
	text_format(errand->url, sizeof(errand->url), "%s", url);
	errand->state = ERRAND_POSTED;
}

void errand_post(struct errand *errand, const struct stream_message *message)
{
	INVARIANT(!errand->trip);
	errand->message.len = 0;
	message_encode(&errand->message, message);
	errand->state = ERRAND_POSTED;
	errand->seeks_leader = message->kind <= MESSAGE_OPEN;
	errand->tried = 0;
	errand->problem[0] = errand->redirect[0] = '\0';
	if (errand->seeks_leader)
		aim(errand, errand->peer.endpoints[errand->endpoint]);
}

/* The words are another cluster's, and end up on a terminal. */
static void note_problem(struct errand *errand, const char *problem)
{
	text_format(errand->problem, sizeof(errand->problem), "%s: %s", errand->url, problem);
	for (char *at = errand->problem; *at; at++)
		if (*at < ' ' || *at > '~')
			*at = '?';
}

static void answered(void *arg, const struct courier_reply *reply)
{
	struct errand *errand = arg;
	errand->trip = NULL;
	errand->state = ERRAND_ANSWERED;
	errand->status = reply->status;
	if (reply->status == 200 && !standing_decode(reply->body, &errand->standing)) {
		errand->status = 400;
		note_problem(errand, "it does not answer as this version of Pontoon does");
	} else if (reply->status != 200 && (reply->status != 307 || !errand->problem[0])) {
		note_problem(errand, reply->problem);
	}
	if (reply->status == 307 && endpoint_check(reply->redirect, NULL) == PT_OK)
		text_format(errand->redirect, sizeof(errand->redirect), "%s", reply->redirect);
	task_wake(errand->task);
}

static void dispatch(void *arg)
{
	struct errand *errand = arg;
	struct courier_request request = {
		.peer = &errand->peer,
		.endpoint = errand->url,
		.body = buf_slice(&errand->message),
		.timeout_ms = errand->seeks_leader ? SEEKING_TIMEOUT_MS : TIMEOUT_MS,
	};
	errand->trip = errand->courier->send(errand->courier->context, &request, answered, errand);
}

/* The listed endpoints come first: a redirect names an address that may be the site's own affair.
 */
static bool try_another(struct errand *errand)
{
	size_t count = errand->peer.endpoint_count;
	if (!errand->seeks_leader ||
	    (errand->status != 0 && errand->status != 307 && errand->status < 500))
		return false;
	if (++errand->tried < count) {
		errand->endpoint = (errand->endpoint + 1) % count;
		aim(errand, errand->peer.endpoints[errand->endpoint]);
	} else if (errand->tried == count && errand->redirect[0]) {
		aim(errand, errand->redirect);
	}
	return errand->state == ERRAND_POSTED;
}

pt_err errand_step(struct errand *errand, struct task *task, struct error *error)
{
	if (!errand->courier)
		return error_set(error, PT_ERR_CONFLICT, "this node cannot reach other sites");
	if (errand->state == ERRAND_ANSWERED && !try_another(errand)) {
		unsigned status = errand->status;
		bool is_refusal = status >= 400 && status < 500 && status != 413 && status != 422;
		if (status == 200)
			return PT_OK;
		return error_set(error, is_refusal ? PT_ERR_CONFLICT : PT_ERR_UNREACHABLE,
				 "the other site, at %s", errand->problem);
	}
	if (errand->state == ERRAND_POSTED) {
		errand->state = ERRAND_OUT;
		errand->task = task;
		task_after_commit(task, dispatch, errand);
	}
	return PT_WAIT;
}
