/* local.h: a cluster of real processes on 127.0.0.1, kept in one directory. */
#pragma once

#include <sys/types.h>

#include "cli/cli.h"

#define LOCAL_MAX_NODES 5
#define LOCAL_MAX_DATA_SERVERS 19
#define LOCAL_PORT_SPAN 50
#define LOCAL_SECRET_SIZE 65
#define LOCAL_MAX_DIR_LEN 150 /* So that a path fits on a line of a configuration file. */

/* Process number N listens at the cluster's port plus one of these, plus N. */
enum { PORT_API = 0, PORT_PEER = 10, PORT_OWN_NFS = 20, PORT_DATA = 30 };

/* What DIR/local.conf holds. That file marks a directory as a local cluster. */
struct local_settings {
	uint64_t format;
	uint64_t nodes, data_servers, port;
	bool tls;
	char cluster_name[LOCAL_SECRET_SIZE], secret[LOCAL_SECRET_SIZE], token[LOCAL_SECRET_SIZE];
	char dir[LOCAL_MAX_DIR_LEN + 1]; /* Where its configuration files say that it is. */
};

struct local {
	char dir[PATH_MAX]; /* Absolute. */
	int lock;	    /* The directory, open and locked; or -1. */
	bool made_dir;
	bool exists; /* `settings` came from the directory. */
	struct local_settings settings;
};

struct local_process {
	char name[16];
	bool is_node; /* A metadata server, not a data server. */
	unsigned number;
	pid_t pid;	  /* 0 unless it runs. */
	bool is_child;	  /* We started it. */
	bool is_shut_out; /* It ended because it is no member any more. */
	off_t log_start;  /* Where its words of this run begin. */
};

struct local_path {
	char text[PATH_MAX + 64];
};

/* The directory (local_dir.c). */

/* Waits for other `pontoon local` commands on the directory. Call local_close in any case. */
pt_err local_open(struct local *local, const char *dir, bool create, uint64_t timeout_ms,
		  struct error *error);
void local_close(struct local *local);
/* Makes an empty directory a cluster with the numbers in `local->settings`. */
pt_err local_create(struct local *local, struct error *error);
/* Writes those configuration files that are missing. */
pt_err local_write_configs(const struct local *local, struct error *error);
/* Points the configuration files of a directory that was moved or copied at its own data. */
pt_err local_follow_move(struct local *local, struct error *error);
/* Removes the cluster's own files, and leaves any others. */
pt_err local_erase(struct local *local, struct error *error);
/* DIR/name, or DIR/name/file. */
struct local_path local_path(const struct local *local, const char *name, const char *file);
pt_err local_write_file(const char *path, const char *text, struct error *error);

size_t local_process_count(const struct local *local);
/* Data servers come first. `pid` is not filled in. */
struct local_process local_process_at(const struct local *local, size_t index);
unsigned local_port(const struct local *local, unsigned kind, unsigned number);

/* Its processes (local_process.c). */

uint64_t local_now_ms(void);
void local_pause(void);
/* Sets `process->pid`. A zombie, or a stranger under a reused pid, does not count. */
void process_find(const struct local *local, struct local_process *process);
/* Fails if another program has the port. */
pt_err port_check_free(unsigned port, struct error *error);
bool port_accepts(unsigned port);
pt_err process_start(const struct local *local, struct local_process *process, struct error *error);
/* Fails, with the last words in its log, if a process that we started has ended. One that is shut
 * out only gets a warning: the others must run for it to be replaced. */
pt_err process_check(const struct local *local, struct local_process *process, struct error *error);
/* Ends those that run, by force if they take too long, and returns once they are gone. */
pt_err processes_stop(const struct local *local, struct local_process *processes, size_t count,
		      uint64_t timeout_ms, struct error *error);
