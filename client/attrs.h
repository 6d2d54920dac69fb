/* attrs.h: the file attributes that the client reads and sets. */
#pragma once

#include "client/compound.h"

/* Those that the server does not give are zero. */
struct client_attrs {
	nfs_ftype4 type;
	uint32_t mode, links;
	uint32_t uid, gid; /* 65534 if the server gives a name. */
	uint64_t change, size, used_bytes, fileid;
	fsid4 fsid;
	nfstime4 atime, mtime, ctime;
};

struct client_new_attrs {
	bool set_size, set_mode, set_uid, set_gid, set_mtime;
	uint64_t size;
	uint32_t mode, uid, gid;
	nfstime4 mtime;
};

/* Appends the bitmap4 that asks for all of struct client_attrs. */
void attrs_put_request(struct buf *out, bool with_handle);
/* Reads a fattr4. `handle` is set if it is among the attributes. */
bool attrs_read(struct reader *in, struct client_attrs *attrs, struct client_handle *handle);
/* Appends a fattr4. */
void attrs_put_new(struct buf *out, const struct client_new_attrs *attrs);

void compound_getattr(struct compound *compound);
/* Asks only for what tells whether cached data is still good. */
void compound_getattr_for_cache(struct compound *compound);
bool reply_take_attrs(struct compound_reply *reply, struct client_attrs *attrs);
