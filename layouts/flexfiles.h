/* flexfiles.h: the bodies of layouts and device addresses (RFC 8435), loosely coupled. */
#pragma once

#include "common/address.h"

#define FLEX_MAX_MIRRORS 6
#define FLEX_MAX_ADDRESSES 8
#define FLEX_DEVICE_ID_BYTES 16
/* The second half of the metadata server's own device id. */
#define FLEX_RELAY_DEVICE UINT64_MAX

struct flex_mirror {
	uint8_t device[FLEX_DEVICE_ID_BYTES];
	struct slice handle;
	uint32_t uid, gid;
};

/* A way to reach a data server. */
struct flex_path {
	struct address address;
	bool rdma;
};

struct flex_protocol {
	uint32_t version, minor_version; /* Of NFS. */
	uint32_t max_read_bytes, max_write_bytes;
};

/* Clients read from the first mirror, or with `no_reads` ask for a read layout. */
void flex_encode_layout(struct buf *out, const struct flex_mirror *mirrors, size_t count,
			bool no_reads);
void flex_encode_device(struct buf *out, const struct flex_path *paths, size_t count,
			struct flex_protocol protocol);

struct flex_report {
	uint64_t offset;
	bool only_fenced; /* Every error is a refusal of its ids. After any other, a call may yet
			     land. */
	bool could_not_connect, relay_unreachable;
	uint8_t unreachable_device[FLEX_DEVICE_ID_BYTES]; /* Or zeros. */
};

struct device_error4;
struct flex_report flex_report_of(uint64_t offset, const struct device_error4 *errors,
				  size_t count);

/* Reads the I/O errors of a LAYOUTRETURN's body. Returns how many it reports, up to `max`; 0 for
 * a body that does not parse. */
size_t flex_decode_errors(struct slice body, struct flex_report *reports, size_t max);
