#include "mds/core/settings.h"

#include "mds/core/row.h"

#define MINUTE_MS ((uint64_t)60000)
#define DAY_MS (24 * 60 * MINUTE_MS)

static const struct setting_info settings[SETTING_COUNT] = {
	[SETTING_REPAIR_DELAY] = { "repair_delay",
				   "how long a data server may be silent before its copies are "
				   "made again elsewhere",
				   UNIT_MS, 10 * MINUTE_MS, 1000, 365 * DAY_MS },
	[SETTING_MOVE_BANDWIDTH] = { "move_bandwidth",
				     "bytes a second for all repair, moving and scrubbing; 0 for "
				     "no "
				     "limit",
				     UNIT_BYTES, 0, 0, 1024 * GIB },
	[SETTING_COPY_OFF_IDLE] = { "copy_off_idle",
				    "how long an open segment with one copy goes unwritten before "
				    "it "
				    "gets the others",
				    UNIT_MS, MINUTE_MS, 1000, 60 * MINUTE_MS },
	[SETTING_REBALANCE_GAP] = { "rebalance_gap",
				    "by how many percent of its size a data server may be fuller "
				    "than the average; 100 turns rebalancing off",
				    UNIT_NUMBER, 10, 6, 100 },
	[SETTING_COLD_IDLE] = { "cold_idle",
				"how long data that --on or --snapshots sends to an object store "
				"stays on data servers after its last use",
				UNIT_MS, 10 * MINUTE_MS, 1000, 365 * DAY_MS },
};

const struct setting_info *setting_info(enum setting setting)
{
	return &settings[setting];
}

uint64_t setting_get(struct task *task, enum setting setting)
{
	struct slice value;
	return txn_get(task->txn, KEY(TABLE_SETTING, setting), &value) ? row_number(value)
								       : settings[setting].usual;
}

void setting_put(struct task *task, enum setting setting, uint64_t value)
{
	INVARIANT(value >= settings[setting].least && value <= settings[setting].most);
	row_put_number(task, KEY(TABLE_SETTING, setting), value);
}
