/* meters.h: counts what clients ask for, and what they report. Nothing here changes a reply. */
#pragma once

#include "common/histogram.h"
#include "mds/ops/detours.h"

#define METERED_OPERATIONS 76

/* By operation number, where 0 stands for an illegal one. */
struct nfs_meters {
	uint64_t operations[METERED_OPERATIONS], errors[METERED_OPERATIONS];
	uint64_t delays;
	/* From arrival to reply, under the operation that the COMPOUND was sent for. */
	struct histogram requests[METERED_OPERATIONS];
};

struct compound;
struct LAYOUTSTATS4args;

void meter_operation(struct nfs_meters *meters, uint32_t number, uint32_t status);
/* When it is answered. */
void meter_request(const struct compound *c);
void meter_detour(struct compound *c, struct detour_figures more);
void meter_layoutstats(struct compound *c, const struct LAYOUTSTATS4args *args);
void meter_layoutreturn(struct compound *c, struct slice body, bool layout_remains);
void meter_unreachable(struct compound *c, uint64_t server);
