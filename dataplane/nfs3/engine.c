#include "dataplane/nfs3/engine.h"

#include <stdarg.h>
#include <stdio.h>

#include "dataplane/nfs3/task.h"

static void task_free(struct task *task)
{
	TAILQ_REMOVE(&task->server->tasks, task, link);
	env_timer_free(task->timer);
	buf_free(&task->args);
	buf_free(&task->data);
	free(task);
}

void task_succeed(struct task *task)
{
	task->done(task->arg, &task->result);
	task_free(task);
}

void task_succeed_probe(struct task *task)
{
	const struct link *link = &task->server->link;
	task->result.addresses =
		(struct engine_addresses){ .count = 1,
					   .tcp = { link->address },
					   .max_read_bytes = link->max_read_bytes,
					   .max_write_bytes = link->max_write_bytes };
	task_succeed(task);
}

void task_fail(struct task *task, pt_err err, const char *format, ...)
{
	struct error error = { .code = err };
	va_list args;
	va_start(args, format);
	(void)vsnprintf(error.message, sizeof(error.message), format, args);
	va_end(args);
	error_prefix(&error, "%s", task->server->url);
	task->result = (struct engine_result){ .err = err, .message = error.message };
	task_succeed(task);
}

/* `unknown` is the error if any call of the task may have reached the server. */
static void task_abandon(struct task *task, pt_err unknown, const char *cause)
{
	task_fail(task, task->sent ? unknown : PT_ERR_UNREACHABLE, "%s", cause);
}

static uint64_t task_remaining_ms(const struct task *task)
{
	uint64_t now_ms = env_now_ms(task->server->link.env);
	return task->deadline_ms > now_ms ? task->deadline_ms - now_ms : 0;
}

static void task_answered(void *arg, pt_err err, struct slice results)
{
	struct task *task = arg;
	struct link *link = &task->server->link;
	if (err == PT_OK && results.len < 4)
		err = PT_ERR_PROTOCOL;
	if (err == PT_OK) {
		nfs3_link_note_outcome(link, err);
		task->reply(task, (nfsstat3)load_u32(results.data), results);
		return;
	}
	if (err == PT_ERR_TIMEOUT)
		task_fail(task, err, "the server did not answer in time");
	else if (err == PT_ERR_ACCESS) /* From an engine, that code would mean a fence. */
		task_fail(task, PT_ERR_PERMISSION, "the server refused our credentials");
	else if (err == PT_ERR_UNSUPPORTED)
		task_fail(task, err, "the server lacks a procedure that we need");
	else
		task_fail(task, PT_ERR_DISCONNECTED, "%s", error_text(err));
	nfs3_link_note_outcome(link, err);
}

void task_call_program(struct task *task, uint32_t program, uint32_t procedure,
		       struct engine_ids ids, task_reply *reply)
{
	uint64_t remaining_ms = task_remaining_ms(task);
	if (remaining_ms == 0) {
		task_abandon(task, PT_ERR_TIMEOUT, "the request ran out of time");
		return;
	}
	task->state = TASK_CALLING;
	task->reply = reply;
	task->sent = true;
	nfs3_link_send(&task->server->link, program, procedure, ids, buf_slice(&task->args),
		       remaining_ms, task_answered, task);
	buf_free(&task->args);
}

void task_call(struct task *task, uint32_t procedure, struct engine_ids ids, task_reply *reply)
{
	task_call_program(task, NFS_PROGRAM, procedure, ids, reply);
}

void task_pause(struct task *task, uint64_t delay_ms, task_step *step)
{
	uint64_t remaining_ms = task_remaining_ms(task);
	task->state = TASK_PAUSED;
	task->step = step;
	env_timer_start(task->timer, MIN(delay_ms, remaining_ms));
}

static void task_timer_fired(void *arg)
{
	struct task *task = arg;
	struct link *link = &task->server->link;
	if (task->state == TASK_WAITING) {
		task_abandon(task, PT_ERR_TIMEOUT, "the server does not answer");
	} else if (link->state == LINK_UP) {
		task->step(task);
	} else {
		task->state = TASK_WAITING;
		env_timer_start(task->timer, task_remaining_ms(task));
		nfs3_link_start(link);
	}
}

static void link_came_up(struct link *link)
{
	struct nfs3_server *server = CONTAINER_OF(link, struct nfs3_server, link);
	server->obeys_root = false;
	struct task *task;
	TAILQ_FOREACH(task, &server->tasks, link)
		if (task->state == TASK_WAITING)
			task_pause(task, 0, task->step);
}

static void link_went_down(struct link *link, const char *cause)
{
	struct nfs3_server *server = CONTAINER_OF(link, struct nfs3_server, link);
	for (struct task *task = TAILQ_FIRST(&server->tasks), *next; task; task = next) {
		next = TAILQ_NEXT(task, link);
		if (task->state != TASK_PAUSED)
			task_abandon(task, PT_ERR_DISCONNECTED, cause);
	}
}

static void server_submit(void *opened, const struct engine_request *request, engine_done *done,
			  void *arg)
{
	struct nfs3_server *server = opened;
	struct env *env = server->link.env;
	struct task *task = mem_alloc(sizeof(*task));
	*task = (struct task){ .server = server,
			       .request = *request,
			       .deadline_ms = env_now_ms(env) + engine_timeout_ms(request),
			       .timer = env_timer_new(env, task_timer_fired, task),
			       .done = done,
			       .arg = arg };
	if (request->op == ENGINE_WRITE || request->op == ENGINE_DESCRIBE)
		buf_put(&task->data, request->data.data, request->data.len);
	task->request.data = buf_slice(&task->data);
	TAILQ_INSERT_TAIL(&server->tasks, task, link);
	task_pause(task, 0, server->link.is_source ? source_task_begin : task_begin);
}

static pt_err server_open(struct env *env, const char *url, bool stock, void **opened,
			  struct error *error)
{
	struct link link = {
		.env = env, .stock = stock, .came_up = link_came_up, .went_down = link_went_down
	};
	TRY(nfs3_url_parse(url, stock, &link.url, error));
	struct nfs3_server *server = mem_alloc(sizeof(*server));
	*server = (struct nfs3_server){ .link = link, .url = text_copy(url) };
	TAILQ_INIT(&server->tasks);
	*opened = server;
	return PT_OK;
}

static void server_close(void *opened)
{
	struct nfs3_server *server = opened;
	nfs3_link_close(&server->link);
	for (struct task *task = TAILQ_FIRST(&server->tasks), *next; task; task = next) {
		next = TAILQ_NEXT(task, link);
		task_free(task);
	}
	free(server->url);
	free(server);
}

static pt_err open_stock(void *context UNUSED, struct env *env, const char *url, void **server,
			 struct error *error)
{
	return server_open(env, url, true, server, error);
}

static pt_err open_pontoon(void *context UNUSED, struct env *env, const char *url, void **server,
			   struct error *error)
{
	return server_open(env, url, false, server, error);
}

static pt_err open_source(void *context, struct env *env, const char *url, void **server,
			  struct error *error)
{
	TRY(open_stock(context, env, url, server, error));
	((struct nfs3_server *)*server)->link.is_source = true;
	return PT_OK;
}

static const struct engine source_engine = { .scheme = "nfs",
					     .description = "An NFSv3 export that is imported",
					     .open = open_source,
					     .close = server_close,
					     .submit = server_submit };

const struct engine nfs3_stock_engine = { .scheme = "nfs",
					  .description = "Any NFSv3 server",
					  .as_source = &source_engine,
					  .open = open_stock,
					  .close = server_close,
					  .submit = server_submit };

const struct engine nfs3_pontoon_engine = { .scheme = "pontoon",
					    .description = "pontoon-ds",
					    .open = open_pontoon,
					    .close = server_close,
					    .submit = server_submit };
