/* names.h: calls on the namespace. Nothing is cached, and symbolic links are never followed. */
#pragma once

#include "client/client.h"

/* Walks `path`, which may be one name or empty, from `start`, or from the root if that is NULL.
 * Sets `handle` and `attrs`. */
void client_lookup(struct client *client, const struct client_handle *start, const char *path,
		   client_done *done, void *arg);
/* Sets `attrs`. They may lag behind writes that have not been synced. */
void client_getattr(struct client *client, const struct client_handle *handle, client_done *done,
		    void *arg);
/* Syncs the file first if it is open here. Sets `attrs`, if the server gives them. */
void client_setattr(struct client *client, const struct client_handle *handle,
		    const struct client_new_attrs *attrs, client_done *done, void *arg);
/* Reads one batch. Start with zeros, and pass on the result's `cookie` and `cookie_verifier`
 * until it has `eof`. Sets `entries`, whose names are safe to use in paths. */
void client_readdir(struct client *client, const struct client_handle *dir, uint64_t cookie,
		    uint64_t cookie_verifier, client_done *done, void *arg);
/* These two set `handle`. */
void client_mkdir(struct client *client, const struct client_handle *dir, const char *name,
		  uint32_t mode, client_done *done, void *arg);
void client_symlink(struct client *client, const struct client_handle *dir, const char *name,
		    const char *target, client_done *done, void *arg);
/* Sets `data`. */
void client_readlink(struct client *client, const struct client_handle *link, client_done *done,
		     void *arg);
void client_link(struct client *client, const struct client_handle *file,
		 const struct client_handle *dir, const char *name, client_done *done, void *arg);
void client_rename(struct client *client, const struct client_handle *from_dir, const char *from,
		   const struct client_handle *to_dir, const char *to, client_done *done,
		   void *arg);
/* Removes a file or an empty directory. */
void client_remove(struct client *client, const struct client_handle *dir, const char *name,
		   client_done *done, void *arg);
