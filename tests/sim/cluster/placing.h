/* placing.h: an administrator who says where data belongs, and sees where it is. All of it works
 * from a fiber, and under faults. Data servers are numbered from 0. */
#pragma once

#include "mds/blobs/blob.h"
#include "tests/sim/cluster/api.h"

void set_duty(size_t server, const char *duty);
void set_local_to(size_t server, const char *networks);
/* Gives it a new device id, twice. */
void readdress(size_t server);
void set_label(size_t server, const char *key, const char *value);
void configure(const char *name, const char *value);
/* Sets an objective, as in demand("/data/dir", "'copies':1"). */
void demand(const char *path, const char *fields);

struct blob blob_at(const char *path, uint64_t offset);
size_t server_of(const struct copy *copy);
/* A bit for each server with an ok copy of the first segment. */
unsigned holders_of(const char *path);
struct server_usage usage_of(size_t server);
/* Until every blob has settled and meets its objective. */
void await_objectives(void);
/* Drains the server, and checks that no byte is left on it. */
void drain(size_t server);
