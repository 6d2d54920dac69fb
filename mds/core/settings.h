/* settings.h: what administrators tune for the whole cluster while it serves. */
#pragma once

#include "mds/core/core.h"

/* Stored. */
enum setting {
	SETTING_REPAIR_DELAY,
	SETTING_MOVE_BANDWIDTH,
	SETTING_COPY_OFF_IDLE,
	SETTING_REBALANCE_GAP,
	SETTING_COLD_IDLE,
	SETTING_COUNT,
};

struct setting_info {
	const char *name, *meaning;
	enum { UNIT_MS, UNIT_BYTES, UNIT_NUMBER } unit;
	uint64_t usual, least, most;
};

const struct setting_info *setting_info(enum setting setting);
uint64_t setting_get(struct task *task, enum setting setting);
/* The value is within the setting's bounds. */
void setting_put(struct task *task, enum setting setting, uint64_t value);
