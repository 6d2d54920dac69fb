/* main_slice.c: a target as a test, with any compiler and no coverage to guide it.
 * Usage: fuzz_NAME -seed=N -runs=N [INPUT_THAT_ONCE_FAILED].. */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

#include <cmocka.h>

#include "common/config.h"
#include "tests/fuzz/fuzz.h"

#define MAX_CHANGES 4

static uint64_t first_seed, runs;
static unsigned random_state;
static char **former_failures;

static size_t below(size_t bound)
{
	return (size_t)rand_r(&random_state) % bound;
}

static size_t mutate_bytes(uint8_t *data, size_t len, size_t max_len)
{
	size_t at = below(len + 1), choice = below(8);
	if (at == len || choice == 0) {
		size_t added = 1 + below(max_len - len);
		memmove(data + at + added, data + at, len - at);
		memset(data + at, at ? data[at - 1] : 0, added);
		return len + added;
	}
	if (choice == 1)
		return at;
	data[at] = choice < 5 ? data[below(len)] : (uint8_t)below(256);
	return len;
}

static void test_seeds_are_accepted(void **state UNUSED)
{
	size_t refused = 0;
	for (size_t i = 0; i < seed_count(); i++) {
		if (!fuzz_run_bytes(seed_at(i))) {
			print_error("seed %zu is refused\n", i);
			refused++;
		}
	}
	assert_int_not_equal(seed_count(), 0);
	assert_int_equal(refused, 0);
}

static void test_former_failures_pass(void **state UNUSED)
{
	for (char **path = former_failures; *path; path++) {
		uint8_t data[FUZZ_MAX_BYTES];
		print_message("%s\n", *path);
		FILE *file = fopen(*path, "re");
		assert_non_null(file);
		size_t len = fread(data, 1, sizeof(data), file);
		assert_int_equal(fclose(file), 0);
		fuzz_run_bytes(slice_of(data, len));
	}
}

/* A fault ends the process, so each input is saved before it runs. */
static void test_mutations_pass(void **state UNUSED)
{
	char path[64];
	text_format(path, sizeof(path), "%s.input", program_invocation_short_name);
	print_message("After a failure, the input is in %s\n", path);
	FILE *saved = fopen(path, "we");
	assert_non_null(saved);
	random_state = (unsigned)first_seed;
	for (uint64_t run = 0; run < runs; run++) {
		uint8_t data[FUZZ_MAX_BYTES];
		struct slice seed = seed_at(below(seed_count()));
		size_t len = seed.len;
		memcpy(data, seed.data, len);
		for (size_t changes = 1 + below(MAX_CHANGES); changes > 0; changes--)
			len = fuzz_mutate(data, len, sizeof(data), below(RAND_MAX), mutate_bytes);
		assert_int_equal(pwrite(fileno(saved), data, len, 0), len);
		assert_int_equal(ftruncate(fileno(saved), (off_t)len), 0);
		fuzz_run_bytes(slice_of(data, len));
	}
	assert_int_equal(fclose(saved) | unlink(path), 0);
}

static bool parse_flag(const char *text, const char *flag, uint64_t *number)
{
	return strncmp(text, flag, strlen(flag)) == 0 && parse_number(text + strlen(flag), number);
}

int main(int argc, char **argv)
{
	if (argc < 3 || !parse_flag(argv[1], "-seed=", &first_seed) ||
	    !parse_flag(argv[2], "-runs=", &runs))
		fatal("usage: %s -seed=N -runs=N [INPUT]..", argv[0]);
	if (getenv("PONTOON_QUICK"))
		runs /= 10;
	former_failures = argv + 3;
	fuzz_set_up();
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_seeds_are_accepted),
		cmocka_unit_test(test_former_failures_pass),
		cmocka_unit_test(test_mutations_pass),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
