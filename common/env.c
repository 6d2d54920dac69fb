#include "common/env_impl.h"

uint64_t env_now_us(struct env *env)
{
	return env->clock->now_us(env);
}

uint64_t env_now_ms(struct env *env)
{
	return env_now_us(env) / 1000;
}

int64_t env_wall_ns(struct env *env)
{
	return env->clock->wall_ns(env);
}

void env_random(struct env *env, void *out, size_t len)
{
	env->clock->random(env, out, len);
}

struct env_timer *env_timer_new(struct env *env, env_callback *fire, void *arg)
{
	return env->clock->timer_new(env, fire, arg);
}

void env_timer_start(struct env_timer *timer, uint64_t delay_ms)
{
	timer->env->clock->timer_start(timer, delay_ms);
}

void env_timer_stop(struct env_timer *timer)
{
	timer->env->clock->timer_stop(timer);
}

bool env_timer_is_started(const struct env_timer *timer)
{
	return timer->env->clock->timer_is_started(timer);
}

void env_timer_free(struct env_timer *timer)
{
	if (timer)
		timer->env->clock->timer_free(timer);
}

pt_err env_listen(struct env *env, const struct address *address,
		  void (*accepted)(void *arg, struct env_stream *stream), void *arg,
		  struct env_listener **listener, struct error *error)
{
	return env->net->listen(env, address, accepted, arg, listener, error);
}

void env_listener_close(struct env_listener *listener)
{
	if (listener)
		listener->env->net->listener_close(listener);
}

struct env_stream *env_connect(struct env *env, const struct address *address, unsigned flags,
			       const struct env_stream_handlers *handlers, void *arg)
{
	struct env_stream *stream = env->net->connect(env, address, flags);
	env_stream_set_handlers(stream, handlers, arg);
	return stream;
}

void env_stream_set_handlers(struct env_stream *stream, const struct env_stream_handlers *handlers,
			     void *arg)
{
	stream->handlers = *handlers;
	stream->arg = arg;
}

void env_stream_write(struct env_stream *stream, struct slice bytes)
{
	stream->env->net->write(stream, bytes);
}

bool env_stream_announce_sending(struct env_stream *stream)
{
	if (stream->env->net->announce_sending)
		stream->env->net->announce_sending(stream);
	return stream->env->net->announce_sending != NULL;
}

size_t env_stream_queued(const struct env_stream *stream)
{
	return stream->env->net->queued(stream);
}

void env_stream_pause(struct env_stream *stream, bool paused)
{
	stream->env->net->pause(stream, paused);
}

void env_stream_set_timeout(struct env_stream *stream, uint64_t timeout_ms)
{
	stream->env->net->set_timeout(stream, timeout_ms);
}

void env_stream_reset_on_close(struct env_stream *stream)
{
	if (stream->env->net->reset_on_close)
		stream->env->net->reset_on_close(stream);
}

void env_stream_addresses(const struct env_stream *stream, struct address *local,
			  struct address *peer)
{
	if (local)
		*local = stream->local;
	if (peer)
		*peer = stream->peer;
}

void env_stream_close(struct env_stream *stream)
{
	if (stream)
		stream->env->net->close(stream);
}

struct env_worker *env_worker_new(struct env *env, const char *name)
{
	return env->workers->start(env, name);
}

void env_work(struct env_worker *worker, env_callback *work, env_callback *done, void *arg)
{
	worker->env->workers->submit(worker, work, done, arg);
}

void env_worker_free(struct env_worker *worker)
{
	if (worker)
		worker->env->workers->stop(worker);
}

pt_err env_resolve(struct env *env, const char *host, uint16_t port, struct address *address,
		   struct error *error)
{
	return env->net->resolve(env, host, port, address, error);
}

pt_err env_file_open(struct env *env, const char *path, unsigned flags, struct env_file **file,
		     struct error *error)
{
	return env->disk->open(env, path, flags, file, error);
}

pt_err env_file_read(struct env_file *file, uint64_t offset, void *out, size_t len, size_t *got,
		     struct error *error)
{
	return file->env->disk->read(file, offset, out, len, got, error);
}

pt_err env_file_write(struct env_file *file, uint64_t offset, struct slice bytes,
		      struct error *error)
{
	return file->env->disk->write(file, offset, bytes, error);
}

pt_err env_file_sync(struct env_file *file, struct error *error)
{
	return file->env->disk->sync(file, error);
}

pt_err env_file_size(struct env_file *file, uint64_t *size, struct error *error)
{
	return file->env->disk->size(file, size, error);
}

void env_file_close(struct env_file *file)
{
	if (file)
		file->env->disk->close(file);
}

pt_err env_dir_make(struct env *env, const char *path, struct error *error)
{
	return env->disk->dir_make(env, path, error);
}

pt_err env_dir_sync(struct env *env, const char *path, struct error *error)
{
	return env->disk->dir_sync(env, path, error);
}

pt_err env_dir_list(struct env *env, const char *path, void (*found)(void *arg, const char *name),
		    void *arg, struct error *error)
{
	return env->disk->dir_list(env, path, found, arg, error);
}

pt_err env_rename(struct env *env, const char *from, const char *to, struct error *error)
{
	return env->disk->rename(env, from, to, error);
}

pt_err env_remove(struct env *env, const char *path, struct error *error)
{
	return env->disk->remove(env, path, error);
}

bool env_exists(struct env *env, const char *path)
{
	return env->disk->exists(env, path);
}

pt_err env_free_bytes(struct env *env, const char *path, uint64_t *bytes, struct error *error)
{
	return env->disk->free_bytes(env, path, bytes, error);
}
