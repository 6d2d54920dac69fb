/* env.h: all that a server takes from the outside world: time, randomness, TCP, threads and
 * files. One implementation uses libuv (env_uv.h) and the simulator has another.
 *
 * Callbacks run on the loop, and never from inside the call that asks for them. Every function
 * belongs to the loop's thread, except the clocks and the blocking calls at the end. An object
 * may be freed or closed from any callback, its own too, and makes no callback after that. */
#pragma once

#include "common/address.h"
#include "common/buf.h"
#include "common/error.h"

struct env;
struct env_timer;
struct env_listener;
struct env_stream;
struct env_worker;
struct env_file;

typedef void env_callback(void *arg);

/* Read afresh on every call. Never goes back, and runs on while the machine is suspended. */
uint64_t env_now_us(struct env *env);
uint64_t env_now_ms(struct env *env);
/* Nanoseconds since 1970. May jump. */
int64_t env_wall_ns(struct env *env);
/* Fit for secrets. */
void env_random(struct env *env, void *out, size_t len);

struct env_timer *env_timer_new(struct env *env, env_callback *fire, void *arg);
/* Fires once, replacing any earlier start. With a delay of 0 it fires before the loop next
 * sleeps, after the input that is ready now: use that to batch. */
void env_timer_start(struct env_timer *timer, uint64_t delay_ms);
void env_timer_stop(struct env_timer *timer);
bool env_timer_is_started(const struct env_timer *timer);
/* Accepts NULL. */
void env_timer_free(struct env_timer *timer);

struct env_stream_handlers {
	/* Optional. An outgoing stream is established. */
	void (*connected)(void *arg);
	/* `bytes` is valid during the call. */
	void (*received)(void *arg, struct slice bytes);
	/* Optional. All that was written has left our queue. */
	void (*drained)(void *arg);
	/* The stream is dead: PT_ERR_UNREACHABLE if it never connected, else PT_ERR_DISCONNECTED.
	 * The owner still calls env_stream_close. */
	void (*failed)(void *arg, pt_err cause);
	/* Only for env_stream_announce_sending. It may write, and do nothing else. */
	void (*sending)(void *arg);
};

/* `accepted` owns the stream, and either sets its handlers or closes it. */
pt_err env_listen(struct env *env, const struct address *address,
		  void (*accepted)(void *arg, struct env_stream *stream), void *arg,
		  struct env_listener **listener, struct error *error);
/* Frees the port at once. Accepts NULL. */
void env_listener_close(struct env_listener *listener);

enum env_connect_flags {
	ENV_CONNECT_LOW_PORT = 1, /* From a port below 1024 if we may, else from any. */
};

/* The stream may be written to before it connects. */
struct env_stream *env_connect(struct env *env, const struct address *address, unsigned flags,
			       const struct env_stream_handlers *handlers, void *arg);
void env_stream_set_handlers(struct env_stream *stream, const struct env_stream_handlers *handlers,
			     void *arg);
/* Copies the bytes. Small writes of one turn of the loop leave in one send, and a large one may
 * leave at once. The queue has no bound of its own: watch env_stream_queued. */
void env_stream_write(struct env_stream *stream, struct slice bytes);
/* For a filter on an established stream: has `sending` called just before this turn's send, as the
 * last chance to join it. False if this env has no such moment. */
bool env_stream_announce_sending(struct env_stream *stream);
size_t env_stream_queued(const struct env_stream *stream);
/* Stops or resumes `received`. */
void env_stream_pause(struct env_stream *stream, bool paused);
/* Fails the stream when sent bytes stay unacknowledged, or a connect unanswered, this long. */
void env_stream_set_timeout(struct env_stream *stream, uint64_t timeout_ms);
/* Has the kernel keep nothing of the stream once it is closed, or the process ends: bytes on their
 * way are dropped, and the peer gets a reset. */
void env_stream_reset_on_close(struct env_stream *stream);
void env_stream_addresses(const struct env_stream *stream, struct address *local,
			  struct address *peer);
/* Frees the stream. Queued bytes are sent if the socket takes them at once. Accepts NULL. */
void env_stream_close(struct env_stream *stream);

/* A thread that runs items one at a time, in order. */
struct env_worker *env_worker_new(struct env *env, const char *name);
/* Runs `work` on the worker, then `done` on the loop. */
void env_work(struct env_worker *worker, env_callback *work, env_callback *done, void *arg);
/* Waits for the running item and drops the others. No `done` runs afterwards, so the owner frees
 * the arguments that were outstanding. Accepts NULL. */
void env_worker_free(struct env_worker *worker);

/* The rest blocks: call it on a worker, or at start-up. Messages name the path and the cause. */

pt_err env_resolve(struct env *env, const char *host, uint16_t port, struct address *address,
		   struct error *error);

enum env_open_flags {
	ENV_OPEN_WRITE = 1,  /* As well as read. */
	ENV_OPEN_CREATE = 2, /* If missing, with mode 0600. */
	ENV_OPEN_LOCK = 4,   /* PT_ERR_IN_USE while another holder has it open. */
	/* Forgets what is cached. After a failed sync, Linux keeps pages that are not on the disk,
	 * and counts them as written. */
	ENV_OPEN_UNCACHED = 8,
};

pt_err env_file_open(struct env *env, const char *path, unsigned flags, struct env_file **file,
		     struct error *error);
/* `*got` is below `len` only at the end of the file. */
pt_err env_file_read(struct env_file *file, uint64_t offset, void *out, size_t len, size_t *got,
		     struct error *error);
pt_err env_file_write(struct env_file *file, uint64_t offset, struct slice bytes,
		      struct error *error);
/* Makes the data and size durable; the name needs env_dir_sync. */
pt_err env_file_sync(struct env_file *file, struct error *error);
pt_err env_file_size(struct env_file *file, uint64_t *size, struct error *error);
/* Accepts NULL. */
void env_file_close(struct env_file *file);

/* Succeeds if the directory exists. The parent must. */
pt_err env_dir_make(struct env *env, const char *path, struct error *error);
pt_err env_dir_sync(struct env *env, const char *path, struct error *error);
/* Calls `found` for each name but "." and "..", in sorted order. */
pt_err env_dir_list(struct env *env, const char *path, void (*found)(void *arg, const char *name),
		    void *arg, struct error *error);
/* Atomic, for files and directories. It replaces a file; a directory's target must not exist. */
pt_err env_rename(struct env *env, const char *from, const char *to, struct error *error);
/* Removes a file, or a directory with all in it. Succeeds if there is none. */
pt_err env_remove(struct env *env, const char *path, struct error *error);
bool env_exists(struct env *env, const char *path);
pt_err env_free_bytes(struct env *env, const char *path, uint64_t *bytes, struct error *error);
