/* iostats.h: what a client says of its I/O to data files (RFC 8435 section 9.2). */
#pragma once

#include "common/buf.h"

struct io_totals {
	uint64_t operations, bytes;
	uint64_t time_us; /* The sum of the operations' latencies. */
};

/* For one data file, since the client first used it. The slices point into what was read. */
struct iostats {
	struct slice device, handle;
	struct io_totals read, write;
	uint64_t age_ms; /* Of that first use. */
};

/* Fills in all but the device from the body of a LAYOUTSTATS. False if that does not parse. */
bool iostats_read_update(struct slice body, struct iostats *stats);
/* Reads those in a LAYOUTRETURN's body, up to `max` or to the first that does not parse, and
 * returns how many. It allocates nothing. */
size_t iostats_read_return(struct slice body, struct iostats *stats, size_t max);
