#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "layouts/plan.h"

enum { RACK = 1, TIER, FAST, SLOW };

#define MANY 1000
#define RACKS 50

static struct placement_server servers[MANY];
static struct placement_label labels[MANY][2];
static const struct network somebody;

static struct placement fleet_of(size_t count)
{
	for (size_t i = 0; i < count; i++) {
		labels[i][0] = (struct placement_label){ RACK, 1 + i * RACKS / MANY };
		labels[i][1] = (struct placement_label){ TIER, SLOW };
		servers[i] = (struct placement_server){ .id = i,
							.host = 1 + i,
							.up = true,
							.total_bytes = 1000 * GIB,
							.free_bytes = 1000 * GIB,
							.label_count = 2,
							.labels = labels[i] };
	}
	return (struct placement){ .servers = servers, .server_count = count };
}

static bool is_ready(void *unready, uint64_t server)
{
	return server != *(uint64_t *)unready;
}

static void copies_go_to_different_hosts_that_are_up_and_have_room(UNUSED void **state)
{
	struct placement placement = fleet_of(6);
	const struct placement_server *chosen[3];
	struct placement_goal goal = { .copies = 3 };
	uint64_t unready = UINT64_MAX;
	size_t count = 0;
	placement.is_ready = is_ready;
	placement.arg = &unready;
	servers[1].host = servers[0].host;
	servers[2].up = false;
	servers[3].full = true;
	servers[5].local_count = 1;
	assert_int_equal(placement_fill(&placement, &goal, chosen, &count), PT_OK);
	assert_int_equal(count, 2);
	assert_int_equal(chosen[0]->id, 0);
	assert_int_equal(chosen[1]->id, 4);

	unready = 4; /* An empty pool is no reason to make fewer copies. */
	count = 0;
	assert_int_equal(placement_fill(&placement, &goal, chosen, &count), PT_WAIT);

	for (size_t i = 0; i < 5; i++)
		servers[i].full = true;
	count = 0;
	assert_int_equal(placement_fill(&placement, &goal, chosen, &count), PT_ERR_NO_SPACE);
}

static void consecutive_segments_take_turns(UNUSED void **state)
{
	struct placement placement = fleet_of(8);
	servers[3].free_bytes -= GIB;
	for (; placement.rotation < 1000; placement.rotation++) {
		const struct placement_server *chosen;
		assert_int_equal(placement_choose(&placement,
						  &(struct placement_goal){ .copies = 1 }, NULL, 0,
						  &chosen),
				 PT_OK);
		assert_int_equal(chosen->id, placement.rotation % 8);
	}
}

/* Servers of two sizes, filled to 60% by files of 1 to 16 segments. */
static void a_thousand_servers_in_fifty_racks_keep_the_spread_and_fill_evenly(UNUSED void **state)
{
	struct placement placement = fleet_of(MANY);
	struct placement_goal goal = { .copies = 3, .spread = RACK };
	const uint64_t blob_bytes = 8 * GIB;
	uint64_t room = 0, used = 0;
	for (size_t i = 0; i < MANY; i++)
		room += servers[i].free_bytes = servers[i].total_bytes =
			(i % 4 ? 1000 : 2000) * GIB;
	for (uint64_t inode = 1; used < room / 10 * 6; inode++)
		for (uint64_t segment = 0; segment <= inode % 16; segment++) {
			const struct placement_server *chosen[3];
			size_t count = 0;
			placement.rotation = inode + segment;
			assert_int_equal(placement_fill(&placement, &goal, chosen, &count), PT_OK);
			assert_int_equal(count, 3);
			for (size_t i = 0; i < count; i++, used += blob_bytes) {
				assert_true(chosen[i]->labels[0].value !=
					    chosen[(i + 1) % count]->labels[0].value);
				servers[chosen[i]->id].free_bytes -= blob_bytes;
			}
		}
	for (size_t i = 0; i < MANY; i++)
		assert_in_range(1000 - servers[i].free_bytes * 1000 / servers[i].total_bytes, 550,
				650);
}

static bool count_look(void *looks, UNUSED const struct placement_server *server)
{
	++*(size_t *)looks;
	return false;
}

static void a_choice_among_a_thousand_looks_at_few_and_still_takes_turns(UNUSED void **state)
{
	struct placement placement = fleet_of(MANY);
	for (; placement.rotation < 3000; placement.rotation++) {
		const struct placement_server *chosen[2];
		size_t count = 0, looks = 0;
		placement.is_barred = count_look;
		placement.arg = &looks;
		assert_int_equal(placement_fill(&placement, &(struct placement_goal){ .copies = 2 },
						chosen, &count),
				 PT_OK);
		assert_int_equal(chosen[0]->id, placement.rotation % MANY);
		assert_in_range(looks, 2, 16);
	}
}

static void the_only_fit_among_a_thousand_is_found(UNUSED void **state)
{
	struct placement placement = fleet_of(MANY);
	struct placement_goal goal = { .copies = 1, .on = { TIER, FAST } };
	const struct placement_server *chosen;
	labels[777][1].value = FAST;
	for (; placement.rotation < 100; placement.rotation++) {
		assert_int_equal(placement_choose(&placement, &goal, NULL, 0, &chosen), PT_OK);
		assert_int_equal(chosen->id, 777);
	}
	servers[777].up = false;
	assert_int_equal(placement_choose(&placement, &goal, NULL, 0, &chosen), PT_ERR_UNREACHABLE);
}

static struct plan_copy copies[PLACEMENT_MAX_COPIES];
static size_t copy_count;

static void give(size_t server, enum copy_state state, enum copy_purpose purpose)
{
	copies[copy_count++] = (struct plan_copy){ &servers[server], state, purpose };
}

static size_t ok_and_up(void)
{
	size_t count = 0;
	for (size_t i = 0; i < copy_count; i++)
		count += copies[i].state == COPY_OK && copies[i].server->up;
	return count;
}

static void remove_at(size_t index)
{
	memmove(&copies[index], &copies[index + 1], (--copy_count - index) * sizeof(copies[0]));
}

/* Follows the plan to its end, and checks that no step leaves the data with fewer copies. */
static enum plan_action follow(const struct placement *placement, struct placement_goal goal)
{
	for (size_t steps = 0; steps < 32; steps++) {
		struct plan plan = plan_next(placement, &goal, copies, copy_count, 0);
		size_t before = ok_and_up();
		if (!plan_acts(&plan))
			return plan.action;
		if (plan.action == PLAN_ADD) {
			give(plan.server->id, COPY_STALE, COPY_KEPT);
		} else if (plan.action == PLAN_STAY) {
			copies[plan.copy].purpose = COPY_KEPT;
		} else if (plan.action == PLAN_DROP) {
			remove_at(plan.copy);
		} else {
			struct plan_copy mended = copies[plan.copy];
			assert_true(before > 0);
			remove_at(plan.copy);
			memmove(&copies[1], &copies[0], copy_count++ * sizeof(copies[0]));
			copies[0] = (struct plan_copy){ mended.server, COPY_OK, mended.purpose };
		}
		assert_true(ok_and_up() >= MIN(before, goal.copies));
	}
	fail_msg("the plan does not end");
	return PLAN_UNMET;
}

static unsigned holders(void)
{
	unsigned mask = 0;
	for (size_t i = 0; i < copy_count; i++)
		mask |= 1U << copies[i].server->id;
	return mask;
}

static void old_copies_stay_while_a_goal_cannot_be_met(UNUSED void **state)
{
	struct placement placement = fleet_of(4);
	struct placement_goal goal = { .copies = 2, .on = { TIER, FAST } };
	copy_count = 0;
	give(0, COPY_OK, COPY_KEPT);
	give(1, COPY_OK, COPY_KEPT);
	labels[2][1].value = FAST;
	assert_int_equal(follow(&placement, goal), PLAN_UNMET);
	assert_int_equal(holders(), 07);
	labels[3][1].value = FAST;
	assert_int_equal(follow(&placement, goal), PLAN_MET);
	assert_int_equal(holders(), 014);
}

static void a_silent_server_is_replaced_only_once_it_is_lost(UNUSED void **state)
{
	struct placement placement = fleet_of(3);
	struct placement_goal goal = { .copies = 2 };
	copy_count = 0;
	give(0, COPY_OK, COPY_KEPT);
	give(1, COPY_STALE, COPY_KEPT);
	servers[1].up = false;
	assert_int_equal(follow(&placement, goal), PLAN_WAIT);
	assert_int_equal(holders(), 03);
	servers[1].lost = true;
	assert_int_equal(follow(&placement, goal), PLAN_MET);
	assert_int_equal(holders(), 05);
}

static void a_local_copy_does_not_count_and_stays_until_it_is_evicted(UNUSED void **state)
{
	struct placement placement = fleet_of(3);
	struct placement_goal goal = { .copies = 1 };
	copy_count = 0;
	servers[0].local_count = 1;
	servers[0].local_to = &somebody;
	servers[1].host = servers[0].host;
	give(0, COPY_OK, COPY_CACHED);
	assert_int_equal(follow(&placement, goal), PLAN_MET);
	assert_int_equal(holders(), 05);
	copies[1].purpose = COPY_LEAVING;
	assert_int_equal(follow(&placement, goal), PLAN_MET);
	assert_int_equal(holders(), 04);
}

static void a_copy_leaves_only_for_an_emptier_server(UNUSED void **state)
{
	struct placement placement = fleet_of(3);
	struct placement_goal goal = { .copies = 1 };
	copy_count = 0;
	give(0, COPY_OK, COPY_LEAVING);
	assert_int_equal(follow(&placement, goal), PLAN_MET);
	assert_int_equal(holders(), 01);
	copies[0].purpose = COPY_LEAVING;
	servers[0].free_bytes = servers[1].free_bytes = 500 * GIB;
	assert_int_equal(follow(&placement, goal), PLAN_MET);
	assert_int_equal(holders(), 04);
}

static uint64_t pick(uint64_t *seed, uint64_t bound)
{
	*seed = *seed * 6364136223846793005 + 1442695040888963407;
	return (*seed >> 33) % bound;
}

static void any_plan_ends_and_keeps_the_data(UNUSED void **state)
{
	for (uint64_t run = 0, seed = 1; run < 50000; run++) {
		struct placement placement = fleet_of(2 + pick(&seed, 6));
		struct placement_goal goal = { .copies = 1 + pick(&seed, 4) };
		goal.spread = pick(&seed, 3) ? 0 : RACK;
		enum copy_state copy_state = COPY_OK;
		if (!pick(&seed, 3))
			goal.on = (struct placement_label){ TIER, FAST };
		copy_count = 0;
		for (size_t i = 0; i < placement.server_count; i++) {
			labels[i][0].value = 1 + pick(&seed, 4);
			labels[i][1].value = FAST + pick(&seed, 2);
			servers[i].host = pick(&seed, 8);
			servers[i].free_bytes = (1 + pick(&seed, 9)) * 100 * GIB;
			servers[i].up = pick(&seed, 5);
			servers[i].lost = !servers[i].up && pick(&seed, 2);
			servers[i].full = !pick(&seed, 10);
			servers[i].draining = !pick(&seed, 6);
			servers[i].local_count = !pick(&seed, 8);
			if (i > 0 && (copy_count == 5 || pick(&seed, 2)))
				continue;
			give(i, copy_state, pick(&seed, 4) ? COPY_KEPT : 1 + pick(&seed, 2));
			copy_state = MIN(copy_state + !pick(&seed, 3), COPY_STALE);
		}
		if (follow(&placement, goal) != PLAN_MET)
			continue;
		for (size_t i = 0; i < copy_count; i++)
			assert_true(copies[i].state == COPY_OK && !copies[i].server->draining &&
				    !copies[i].server->lost);
		assert_true(copy_count >= goal.copies);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(copies_go_to_different_hosts_that_are_up_and_have_room),
		cmocka_unit_test(consecutive_segments_take_turns),
		cmocka_unit_test(a_thousand_servers_in_fifty_racks_keep_the_spread_and_fill_evenly),
		cmocka_unit_test(a_choice_among_a_thousand_looks_at_few_and_still_takes_turns),
		cmocka_unit_test(the_only_fit_among_a_thousand_is_found),
		cmocka_unit_test(old_copies_stay_while_a_goal_cannot_be_met),
		cmocka_unit_test(a_silent_server_is_replaced_only_once_it_is_lost),
		cmocka_unit_test(a_local_copy_does_not_count_and_stays_until_it_is_evicted),
		cmocka_unit_test(a_copy_leaves_only_for_an_emptier_server),
		cmocka_unit_test(any_plan_ends_and_keeps_the_data),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
