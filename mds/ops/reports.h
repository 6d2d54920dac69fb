/* reports.h: what clients have told this node of their I/O to data servers. It is advice, for
 * people only, and is not replicated. */
#pragma once

#include "common/map.h"
#include "layouts/iostats.h"

#define REPORTS_MAX_FILES 65536

struct reported {
	struct io_totals read, write;
	uint64_t unreachable; /* Reports that it could not be reached. */
};

/* All zeros is empty. */
struct reports {
	struct reported total;
	struct map servers;
	/* A client repeats its running totals, so the last are kept while it has the layout. */
	struct map files;
	uint64_t known_since_ms; /* What began earlier may have been counted, here or elsewhere. */
};

/* For a new leader. The totals stay. */
void reports_forget_files(struct reports *reports, uint64_t now_ms);
void reports_free(struct reports *reports);

/* Counts what is new in `stats`. With `is_last`, the client has given the layout up. */
void reports_take(struct reports *reports, uint64_t client, uint64_t server,
		  const struct iostats *stats, bool is_last, uint64_t now_ms);
void reports_note_unreachable(struct reports *reports, uint64_t server);
/* NULL if there has been no report. */
const struct reported *reports_of_server(const struct reports *reports, uint64_t server);
