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
/* Linux (6.1 and 6.12 at least) keeps a queue of pages for each mirror but one layout for all of
 * them. When a run of writes crosses into the next layout, the pages still queued for the other
 * mirrors go to that layout's data files, and the copies that should have got them never do. So a
 * client that is not known to be sound never holds a mirrored write layout beside another. */
bool client_crosses_soundly(struct slice implementation);
/* Linux before 6.6 does not send an O_DIRECT write again that a recall, a fence or a data server's
 * failure has stopped. write() returns too little, or counts bytes that were never written. So such
 * a client holds no write layout on a file that it has opened for direct writes. */
bool client_drops_direct_writes(struct slice implementation);
/* From Linux 6.6, an O_DIRECT write whose LAYOUTGET fails for good returns 0 and no error, which
 * most programs answer by trying again for ever. So such a client is sent to the metadata server,
 * and gets the error from its WRITE. */
bool client_hides_layout_errors(struct slice implementation);
struct range grantable_range(struct range segment, bool merges_soundly);
