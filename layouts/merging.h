/* merging.h: keeps grants safe from clients that merge layouts wrongly.
 *
 * Linux before 6.1.153, 6.12.48 and 6.17 joins two layout segments that touch even if they name
 * different data files, and then sends the I/O of one to the other's file. So a client that is not
 * known to be sound never gets the last bytes of a segment, and no two of its grants touch. It
 * reads and writes those bytes through the metadata server. */
#pragma once

#include "common/buf.h"
#include "layouts/range.h"

/* The largest page size of any client. */
#define MERGE_GAP_BYTES (64 * KIB)

/* `implementation` is the name from EXCHANGE_ID. */
bool client_merges_soundly(struct slice implementation);
/* Whether every mirror gets a run of writes that crosses into the next layout. Linux's do not:
 * see mds/ops/crossing.h. */
bool client_crosses_soundly(struct slice implementation);
/* Whether it takes the metadata server as a mirror, in a layout that touches others. */
bool client_can_relay(struct slice implementation);
bool client_may_be_linux(struct slice implementation);
/* Linux before 6.6 does not send an O_DIRECT write again that a recall, a fence or a data server's
 * failure has stopped. write() returns too little, or counts bytes that were never written. So such
 * a client holds no write layout on a file that it has opened for direct writes. */
bool client_drops_direct_writes(struct slice implementation);
/* From Linux 6.6, an O_DIRECT write whose LAYOUTGET fails for good returns 0 and no error, which
 * most programs answer by trying again for ever. So such a client is sent to the metadata server,
 * and gets the error from its WRITE. */
bool client_hides_layout_errors(struct slice implementation);
struct range grantable_range(struct range segment, bool merges_soundly);
