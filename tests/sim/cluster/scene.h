/* scene.h: steps for scripted cases. Each asserts that it succeeds. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "tests/sim/cluster/api.h"
#include "tests/sim/cluster/audit.h"
#include "tests/sim/cluster/raw.h"

/* Three nodes, two copies and two users. Every case ends with audit_cluster. */
/* clang-format off */
#define SCENE(test) { #test, scene_play, NULL, scene_end, &(struct scene){ test, false } }
#define LARGE_SCENE(test) { #test, scene_play, NULL, scene_end, &(struct scene){ test, true } }
/* clang-format on */
struct scene {
	void (*play)(void);
	bool large_entries;
};

void scene_play(void **state);
int scene_end(void **state);

extern struct user *alice, *bob;

/* Kills the leader, waits for another, and restarts the old one. */
void fail_over(void);

struct open_file {
	struct user *user;
	struct client_file *file;
	struct client_handle handle;
};

/* In the volume's root, to read and write. Makes the file if need be. */
struct open_file file_open(struct user *user, const char *name);
void file_close(struct open_file file);
/* Writes and syncs. */
void file_put(struct open_file file, uint64_t offset, const char *text);
void file_truncate(struct open_file file, uint64_t size);
void assert_file_holds(struct open_file file, uint64_t offset, struct slice expected);
uint64_t file_size(struct open_file file);
/* The server grants it, and the user's client does not learn of it. */
void file_take_unused_layout(struct open_file file, layoutiomode4 mode, uint64_t offset);
void assert_event(const char *kind);

/* `path` starts with a volume's name. It is opened for reading too. */
struct open_file path_open(struct user *user, const char *path, unsigned flags);
/* Read by Bob. The text ends the file. */
void assert_path_holds(const char *path, uint64_t offset, const char *text);

#define SNAPSHOTS "/v1/volumes/" VOLUME_NAME "/snapshots"
void take_snapshot(const char *name);
size_t blobs_at_rest(void);

/* Alice opens, writes and closes. */
void name_put(const char *name, uint64_t offset, const char *text);
/* Its length is 0 if there is no such name. */
struct client_handle name_find(struct user *user, const char *name);
struct client_handle name_create(struct user *user, const char *name);
void name_remove(struct user *user, const char *name);

/* Adds an OPEN of a name in the current directory, which must not exist. */
void compound_create(struct compound *compound, const char *name);
/* Sends the request to the leader and returns its status. `reply` may be NULL. */
nfsstat4 ask_leader(const struct buf *request, struct buf *reply);

/* Has the data servers hold these OP_BITs from now on. Calls that are held already stay so. */
void data_servers_hold(unsigned ops);
void await_held_call(void);
void data_servers_release(void);
