/* grant.h: gives out layouts, one segment at a time. */
#pragma once

#include "mds/fs/access.h"
#include "mds/ops/recall.h"

/* The layout for our own writes is kept this long, since more usually follow. */
#define OWN_LAYOUT_MS 1000

/* The one that gets all of Linux's writes: see crossing.h. */
#define SURE_MIRROR 1

struct grant {
	struct range range;
	size_t mirror_count;
	/* Clients read from the first. Each has the ids that the client is to use. */
	struct copy mirrors[BLOB_MAX_COPIES];
	uint64_t relayed_blob; /* Unless 0, the relay takes the place of SURE_MIRROR. */
	bool no_reads;	       /* The first mirror may differ from the ok copy. */
	unsigned write_order;  /* Of the data servers' devices: see devices.h. */
	struct state layout;
};

/* PT_ERR_CONFLICT: the client's layout is being recalled. PT_ERR_NOT_FOUND: these bytes have no
 * layout, and go through the metadata server. PT_ERR_UNSUPPORTED: likewise, and the client should
 * not mix the two ways in this file for a while. */
pt_err layout_grant(struct request *request, const struct client *client, struct inode *inode,
		    uint64_t offset, bool write, struct grant *grant);

/* Makes the segment at `offset` ready for a write of our own, and records our layout and that the
 * blob is unsettled. The request holds a claim there. */
pt_err blob_take_for_writing(struct request *request, struct inode *inode, uint64_t offset,
			     struct blob *blob);

/* What a write to the relay shows. As on a data server, the ids are its authority. */
struct relay_pass {
	uint64_t blob;
	const struct rpc_cred *cred;
};

/* Likewise, for such a write. PT_ERR_ACCESS: its layout has been fenced. */
pt_err blob_take_for_relay(struct request *request, const struct inode *inode, uint64_t offset,
			   const struct relay_pass *pass, struct blob *blob);

/* A client has reported an error at `offset`. Asks the data servers, and fences the blob if a copy
 * is gone or has ids that we did not grant, as a late fence leaves it. */
pt_err layout_check_report(struct request *request, const struct inode *inode, uint64_t offset);
