/* env_impl.h: for implementations of env.h. Each object embeds its base struct, whose table
 * leads back to the implementation, so that several can be linked into one program.
 * The entries keep the contracts of env.h, and are never given a NULL object. */
#pragma once

#include "common/env.h"

struct env_clock_ops {
	uint64_t (*now_us)(struct env *env);
	int64_t (*wall_ns)(struct env *env);
	void (*random)(struct env *env, void *out, size_t len);
	struct env_timer *(*timer_new)(struct env *env, env_callback *fire, void *arg);
	void (*timer_start)(struct env_timer *timer, uint64_t delay_ms);
	void (*timer_stop)(struct env_timer *timer);
	bool (*timer_is_started)(const struct env_timer *timer);
	void (*timer_free)(struct env_timer *timer);
};

typedef void env_accept_callback(void *arg, struct env_stream *stream);

struct env_net_ops {
	pt_err (*resolve)(struct env *env, const char *host, uint16_t port, struct address *address,
			  struct error *error);
	pt_err (*listen)(struct env *env, const struct address *address,
			 env_accept_callback *accepted, void *arg, struct env_listener **listener,
			 struct error *error);
	void (*listener_close)(struct env_listener *listener);
	struct env_stream *(*connect)(struct env *env, const struct address *address,
				      unsigned flags);
	void (*write)(struct env_stream *stream, struct slice bytes);
	void (*announce_sending)(struct env_stream *stream); /* Optional. */
	size_t (*queued)(const struct env_stream *stream);
	void (*pause)(struct env_stream *stream, bool paused);
	void (*set_timeout)(struct env_stream *stream, uint64_t timeout_ms);
	void (*reset_on_close)(struct env_stream *stream); /* Optional. */
	void (*close)(struct env_stream *stream);
};

struct env_worker_ops {
	struct env_worker *(*start)(struct env *env, const char *name);
	void (*submit)(struct env_worker *worker, env_callback *work, env_callback *done,
		       void *arg);
	void (*stop)(struct env_worker *worker);
};

struct env_disk_ops {
	pt_err (*open)(struct env *env, const char *path, unsigned flags, struct env_file **file,
		       struct error *error);
	pt_err (*read)(struct env_file *file, uint64_t offset, void *out, size_t len, size_t *got,
		       struct error *error);
	pt_err (*write)(struct env_file *file, uint64_t offset, struct slice bytes,
			struct error *error);
	pt_err (*sync)(struct env_file *file, struct error *error);
	pt_err (*size)(struct env_file *file, uint64_t *size, struct error *error);
	void (*close)(struct env_file *file);
	pt_err (*dir_make)(struct env *env, const char *path, struct error *error);
	pt_err (*dir_sync)(struct env *env, const char *path, struct error *error);
	pt_err (*dir_list)(struct env *env, const char *path,
			   void (*found)(void *arg, const char *name), void *arg,
			   struct error *error);
	pt_err (*rename)(struct env *env, const char *from, const char *to, struct error *error);
	pt_err (*remove)(struct env *env, const char *path, struct error *error);
	bool (*exists)(struct env *env, const char *path);
	pt_err (*free_bytes)(struct env *env, const char *path, uint64_t *bytes,
			     struct error *error);
};

struct env {
	const struct env_clock_ops *clock;
	const struct env_net_ops *net;
	const struct env_worker_ops *workers;
	const struct env_disk_ops *disk;
};

struct env_timer {
	struct env *env;
};

struct env_listener {
	struct env *env;
};

struct env_stream {
	struct env *env;
	struct env_stream_handlers handlers;
	void *arg;
	struct address local, peer;
};

struct env_worker {
	struct env *env;
};

struct env_file {
	struct env *env;
};
