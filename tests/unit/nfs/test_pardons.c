#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "common/base.h"
#include "mds/nfs/pardons.h"

#define CLIENT 7
#define LAYOUT 9

static bool ask_at(struct pardons *pardons, uint64_t layout, uint64_t now_ms)
{
	return pardon_ask(pardons, CLIENT, layout, now_ms, now_ms);
}

static void a_client_that_insists_is_refused_once_for_all_its_calls(UNUSED void **state)
{
	struct pardons pardons = { 0 };
	assert_true(ask_at(&pardons, LAYOUT, 0));
	assert_true(ask_at(&pardons, LAYOUT, PARDON_MS - 1));
	assert_false(ask_at(&pardons, LAYOUT, PARDON_MS));
	assert_true(ask_at(&pardons, LAYOUT, PARDON_MS + 1));
	assert_false(ask_at(&pardons, LAYOUT, 15000));
}

static void a_call_that_was_held_goes_by_its_arrival(UNUSED void **state)
{
	struct pardons pardons = { 0 };
	assert_true(ask_at(&pardons, LAYOUT, 1000));
	assert_true(pardon_ask(&pardons, CLIENT, LAYOUT, 900, 20000));
}

static void one_client_cannot_use_up_anothers_pardons(UNUSED void **state)
{
	struct pardons pardons = { 0 };
	for (uint64_t layout = 0; layout < MAX_PARDONS; layout++)
		assert_int_equal(pardon_ask(&pardons, CLIENT + 1, layout, 0, 0),
				 layout < MAX_PARDONS_PER_CLIENT);
	assert_true(ask_at(&pardons, LAYOUT, 1000));
}

static void a_full_table_refuses_until_it_has_aged(UNUSED void **state)
{
	struct pardons pardons = { 0 };
	for (uint64_t other = CLIENT + 1; other <= CLIENT + MAX_PARDONS; other++)
		assert_true(pardon_ask(&pardons, other, LAYOUT, 0, 0));
	assert_false(ask_at(&pardons, LAYOUT, PARDON_MEMORY_MS));
	assert_true(ask_at(&pardons, LAYOUT, PARDON_MEMORY_MS + PARDON_MS));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_client_that_insists_is_refused_once_for_all_its_calls),
		cmocka_unit_test(a_call_that_was_held_goes_by_its_arrival),
		cmocka_unit_test(one_client_cannot_use_up_anothers_pardons),
		cmocka_unit_test(a_full_table_refuses_until_it_has_aged),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
