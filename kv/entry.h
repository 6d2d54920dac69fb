/* entry.h: a group's writes as the bytes of a Raft entry. docs/store.md has the format. */
#pragma once

#include "kv/backend.h"

#define ENTRY_HEADER_BYTES 5
/* Keys that begin with this byte describe one node's store, and are never replicated. */
#define LOCAL_TABLE 0x00

void entry_put_header(struct buf *entry, unsigned format, uint32_t write_count);
void entry_put_write(struct buf *entry, const struct kv_write *write);
size_t entry_write_bytes(const struct kv_write *write);

/* Checks the whole entry, which may be empty, and points `writes` at its first write. */
pt_err entry_open(struct slice entry, struct reader *writes, struct error *error);
/* Of an entry that entry_open has accepted; 0 for an empty one. */
unsigned entry_format(struct slice entry);
bool entry_next(struct reader *writes, struct kv_write *write);
