#include "kv/gaps.h"

#define MAX_BYTES (128 * KIB)
/* A seek costs several gets. A prime, so that it does not fall on the same key of each request. */
#define MISSES_PER_SEEK 61

/* Gaps are ordered by their ends. They may overlap, which at worst hides one from a search. */
struct gap {
	RB_ENTRY(gap) link;
	struct slice from, end;
};

static int compare_gaps(const struct gap *a, const struct gap *b)
{
	return slice_compare(a->end, b->end);
}

RB_GENERATE_INTERNAL(gap_tree, gap, link, compare_gaps, UNUSED static)

/* With `after`, it starts at the key that follows `from`. */
static struct gap *gap_new(struct slice from, bool after, struct slice end)
{
	struct gap *gap = mem_alloc(sizeof(*gap) + from.len + 1 + end.len);
	uint8_t *keys = (uint8_t *)(gap + 1);
	gap->from = slice_of(memcpy(keys, from.data, from.len), from.len + after);
	keys[from.len] = 0;
	gap->end = slice_of(memcpy(keys + from.len + 1, end.data, end.len), end.len);
	return gap;
}

static void insert_gap(struct gaps *gaps, struct gap *gap)
{
	INVARIANT(!RB_INSERT(gap_tree, &gaps->tree, gap));
	gaps->bytes += sizeof(*gap) + gap->from.len + gap->end.len;
}

static void remove_gap(struct gaps *gaps, struct gap *gap)
{
	RB_REMOVE(gap_tree, &gaps->tree, gap);
	gaps->bytes -= sizeof(*gap) + gap->from.len + gap->end.len;
	free(gap);
}

void gaps_clear(struct gaps *gaps)
{
	while (!RB_EMPTY(&gaps->tree))
		remove_gap(gaps, RB_ROOT(&gaps->tree));
}

static struct gap *first_ending_after(struct gaps *gaps, struct slice key)
{
	struct gap wanted = { .end = key };
	struct gap *gap = RB_NFIND(gap_tree, &gaps->tree, &wanted);
	return gap && slice_equal(gap->end, key) ? gap_tree_RB_NEXT(gap) : gap;
}

/* It replaces those that end inside it, and may forget all others to stay small. Returns its end.
 */
static struct slice add_gap(struct gaps *gaps, struct slice from, struct slice end)
{
	struct gap *gap = gap_new(from, false, end), *inside;
	if (gaps->bytes > MAX_BYTES)
		gaps_clear(gaps);
	while ((inside = first_ending_after(gaps, gap->from)) && compare_gaps(inside, gap) <= 0)
		remove_gap(gaps, inside);
	insert_gap(gaps, gap);
	return gap->end;
}

bool gaps_find(struct gaps *gaps, struct slice key, struct slice *end)
{
	struct gap *gap = first_ending_after(gaps, key);
	if (!gap || slice_compare(gap->from, key) > 0)
		return false;
	if (end)
		*end = gap->end;
	return true;
}

struct seek {
	struct gaps *gaps;
	struct slice from;
	bool found;
	struct slice reached;
};

static bool reach(void *arg, struct slice key, UNUSED struct slice value)
{
	struct seek *seek = arg;
	seek->found = true;
	seek->reached =
		slice_equal(key, seek->from) ? seek->from : add_gap(seek->gaps, seek->from, key);
	return false;
}

static bool seek_until(struct seek *seek, struct kv_backend *backend, struct slice end,
		       bool may_give_up)
{
	if (!backend->ops->scan(backend, seek->from, end, may_give_up, reach, seek))
		return false;
	if (!seek->found)
		seek->reached = add_gap(seek->gaps, seek->from, end);
	return true;
}

/* Looks as far as the end of the table where that is cheap, since the next read is likely to be
 * nearby. Returns whether it did. */
static bool seek_in_table(struct seek *seek, struct kv_backend *backend, struct slice end)
{
	uint8_t next_table = seek->from.data[0] + 1;
	struct slice horizon = slice_of(&next_table, next_table != 0);
	if (slice_compare(horizon, end) < 0)
		horizon = end;
	return horizon.len > 0 && seek_until(seek, backend, horizon, true);
}

struct slice gaps_skip(struct gaps *gaps, struct kv_backend *backend, struct slice from,
		       struct slice end)
{
	struct seek seek = { .gaps = gaps, .from = from };
	if (!gaps_find(gaps, from, &seek.reached) && !seek_in_table(&seek, backend, end))
		seek_until(&seek, backend, end, false);
	return seek.reached;
}

void gaps_note_miss(struct gaps *gaps, struct kv_backend *backend, struct slice key)
{
	if (++gaps->misses % MISSES_PER_SEEK == 0)
		seek_in_table(&(struct seek){ .gaps = gaps, .from = key }, backend,
			      slice_of("", 0));
}

void gaps_shrink(struct gaps *gaps, gaps_last_written *last_written, const void *batch)
{
	for (struct gap *gap = RB_MIN(gap_tree, &gaps->tree), *next; gap; gap = next) {
		next = gap_tree_RB_NEXT(gap);
		struct slice last = last_written(batch, gap->end);
		if (slice_compare(last, gap->from) < 0)
			continue;
		struct gap *rest = gap_new(last, true, gap->end);
		remove_gap(gaps, gap);
		insert_gap(gaps, rest);
	}
}
