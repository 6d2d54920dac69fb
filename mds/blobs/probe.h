/* probe.h: asks whether a member is fit for use: that it answers, bears no stamp against us, and
 * still has its marker. */
#pragma once

#include "mds/blobs/marker.h"

enum probe_verdict { PROBE_UP, PROBE_DOWN, PROBE_SUPERSEDED, PROBE_EMPTY };

/* Asked together, so that they share a packet each way. The first that fails gives the verdict. */
enum probe_question { ASK_SPACE, ASK_STAMP, ASK_MARKER, PROBE_QUESTIONS };

struct probe {
	/* Set by the owner. */
	const struct engine *engine;
	void *connection;
	const char *server_name;
	bool is_source; /* It is only asked whether it answers. */
	uint64_t incarnation, timeout_ms;
	/* `problem` is NULL with PROBE_UP. */
	void (*done)(struct probe *probe, enum probe_verdict verdict, const char *problem);

	struct engine_space space; /* With PROBE_UP. */
	struct marker wanted;
	struct engine_locator verified; /* A marker never changes, so it is read once. */
	unsigned unanswered;
	enum probe_question failed; /* PROBE_QUESTIONS if none has. */
	enum probe_verdict verdict;
	char problem[256];
	struct engine_request marker_read;
};

void probe_expect(struct probe *probe, struct marker marker);
/* One at a time. Closing the connection ends it with no callback. */
void probe_start(struct probe *probe);
