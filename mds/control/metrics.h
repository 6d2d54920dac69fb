/* metrics.h: this node's figures in Prometheus's format. Private to the control API. */
#pragma once

#include "common/metrics.h"
#include "mds/control/census.h"
#include "mds/control/control.h"

void metrics_write(const struct control *control, struct buf *out);

/* metrics_servers.c */
void metrics_put_servers(struct metrics *m, const struct mds *mds,
			 const struct census_result *census);
