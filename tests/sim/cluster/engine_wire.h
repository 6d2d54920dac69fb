/* engine_wire.h: an engine's requests and results, as one RPC procedure. */
#pragma once

#include "dataplane/engine.h"

#define ENGINE_PROGRAM 0x20005049
#define ENGINE_MAX_RECORD_BYTES (ENGINE_MAX_IO_BYTES + 4 * KIB)

/* The locator is sent as the name. The request borrows `data`, which starts empty. */
void engine_request_decode(struct slice bytes, struct engine_request *request, struct buf *data,
			   uint64_t *sent_us);
void engine_result_encode(struct buf *out, const struct engine_result *result);
