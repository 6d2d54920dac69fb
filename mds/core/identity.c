/* The cluster's row and the counters. Both are written in transactions of their own, which no
 * failing operation can undo, and every later task waits for them to commit. */
#include "mds/core/internal.h"
#include "mds/core/row.h"

#define COUNTER_BLOCK 65536
/* More than any one step takes. */
#define COUNTER_MARGIN 16384

static void cluster_put(struct task *task, const struct cluster *cluster)
{
	struct buf *record = row_begin(task);
	buf_put_u64(record, cluster->incarnation);
	buf_put_u64(record, cluster->name_seed);
	row_put(task, KEY(TABLE_CLUSTER));
}

void cluster_reincarnate(struct task *task, const uint64_t jumps[COUNTER_COUNT])
{
	struct cluster cluster = task->core->cluster;
	env_random(task->core->env, &cluster.incarnation, sizeof(cluster.incarnation));
	cluster_put(task, &cluster);
	for (size_t i = 0; i < COUNTER_COUNT; i++)
		row_put_number(task, KEY(TABLE_COUNTER, i), task->core->counters[i].end + jumps[i]);
}

void identity_load(struct core *core)
{
	struct task task = { .core = core, .txn = txn_begin(core->kv) };
	struct reader row;
	if (row_get(&task, KEY(TABLE_CLUSTER), &row)) {
		core->cluster.incarnation = read_u64(&row);
		core->cluster.name_seed = read_u64(&row);
		row_close(&row, "cluster");
	} else {
		env_random(core->env, &core->cluster, sizeof(core->cluster));
		cluster_put(&task, &core->cluster);
		txn_raise_format(task.txn);
	}
	for (size_t i = 0; i < COUNTER_COUNT; i++) {
		uint64_t end = row_get_number(&task, KEY(TABLE_COUNTER, i));
		core->counters[i].next = core->counters[i].end = end ? end : 1;
	}
	core->identity_ticket = txn_commit(task.txn);
}

void identity_reserve_counters(struct core *core)
{
	for (size_t i = 0; i < COUNTER_COUNT; i++) {
		struct counter_block *block = &core->counters[i];
		if (block->end - block->next >= COUNTER_MARGIN)
			continue;
		block->end += COUNTER_BLOCK;
		struct task task = { .core = core, .txn = txn_begin(core->kv) };
		row_put_number(&task, KEY(TABLE_COUNTER, i), block->end);
		core->identity_ticket = txn_commit(task.txn);
	}
}

uint64_t counter_next(struct task *task, enum counter counter)
{
	struct counter_block *block = &task->core->counters[counter];
	INVARIANT(block->next < block->end);
	return block->next++;
}

uint64_t counter_floor(const struct core *core, enum counter counter)
{
	return core->counters[counter].next;
}

const struct cluster *core_cluster(const struct core *core)
{
	INVARIANT(core->serving);
	return &core->cluster;
}
