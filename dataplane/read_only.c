#include "dataplane/read_only.h"

#include <sys/queue.h>

#define ABSENT_NAME "pontoon-probe"

struct guarded_server {
	const struct engine *engine;
	void *inner;
	LIST_HEAD(, guarded_call) calls;
};

struct guarded_call {
	struct guarded_server *server;
	struct engine_request request; /* Its data is not kept. */
	engine_done *done;
	void *arg;
	LIST_ENTRY(guarded_call) link;
};

static void pass_result(void *arg, const struct engine_result *result)
{
	struct guarded_call *call = arg;
	LIST_REMOVE(call, link);
	call->done(call->arg, result);
	free(call);
}

static void send_instead(struct guarded_call *call, struct engine_request request,
			 engine_done *done)
{
	request.timeout_ms = call->request.timeout_ms;
	call->server->engine->submit(call->server->inner, &request, done, call);
}

static void read_done(void *call, const struct engine_result *result)
{
	struct engine_result changed = *result;
	if (result->err == PT_ERR_ACCESS) /* Fenced since the stat. We cannot fence it back. */
		changed.err = PT_ERR_BUSY;
	pass_result(call, &changed);
}

static void group_known(void *arg, const struct engine_result *result)
{
	struct guarded_call *call = arg;
	call->request.ids.gid = result->stat.ids.gid;
	if (result->err == PT_OK)
		send_instead(call, call->request, read_done);
	else
		read_done(call, result);
}

static void server_answered(void *arg, const struct engine_result *result)
{
	struct guarded_call *call = arg;
	if (call->request.op != ENGINE_PROBE)
		pass_result(call, &(struct engine_result){ .err = PT_ERR_READ_ONLY });
	else if (result->err == PT_OK || result->err == PT_ERR_STALE)
		pass_result(call, &(struct engine_result){ .err = PT_OK });
	else
		pass_result(call, result);
}

static void submit(void *arg, const struct engine_request *request, engine_done *done,
		   void *done_arg)
{
	struct guarded_server *server = arg;
	struct guarded_call *call = mem_alloc(sizeof(*call));
	*call = (struct guarded_call){
		.server = server, .request = *request, .done = done, .arg = done_arg
	};
	LIST_INSERT_HEAD(&server->calls, call, link);
	if (request->op == ENGINE_LOOKUP || request->op == ENGINE_STAT ||
	    request->op == ENGINE_LIST)
		send_instead(call, *request, pass_result);
	else if (request->op == ENGINE_READ)
		send_instead(
			call,
			(struct engine_request){ .op = ENGINE_STAT, .locator = request->locator },
			group_known);
	else
		send_instead(call,
			     (struct engine_request){ .op = ENGINE_LOOKUP, .name = ABSENT_NAME },
			     server_answered);
}

static pt_err open_guarded(void *context, struct env *env, const char *url, void **opened,
			   struct error *error)
{
	const struct engine *engine = context;
	void *inner;
	TRY(engine->open(engine->context, env, url, &inner, error));
	struct guarded_server *server = *opened = mem_alloc(sizeof(*server));
	*server = (struct guarded_server){ .engine = engine, .inner = inner };
	return PT_OK;
}

static void authorize_guarded(void *arg, const struct engine_access *access)
{
	struct guarded_server *server = arg;
	server->engine->authorize(server->inner, access);
}

static void close_guarded(void *arg)
{
	struct guarded_server *server = arg;
	server->engine->close(server->inner);
	for (struct guarded_call *call = LIST_FIRST(&server->calls), *next; call; call = next) {
		next = LIST_NEXT(call, link);
		free(call);
	}
	free(server);
}

const struct engine **engines_read_only(const struct engine *const *engines)
{
	size_t count = 0;
	while (engines[count])
		count++;
	const struct engine **list =
		mem_zalloc((count + 1) * sizeof(struct engine *) + count * sizeof(struct engine));
	struct engine *guarded = (struct engine *)(list + count + 1);
	for (size_t i = 0; i < count; i++) {
		guarded[i] = *engines[i];
		guarded[i].context = (void *)engines[i];
		guarded[i].open = open_guarded;
		guarded[i].close = close_guarded;
		guarded[i].submit = submit;
		guarded[i].authorize = engines[i]->authorize ? authorize_guarded : NULL;
		list[i] = &guarded[i];
	}
	return list;
}
