#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <unistd.h>

#include "common/config.h"

struct settings {
	char dir[1000];
	uint64_t cache;
	struct address listen;
};

static const struct config_key keys[] = {
	{ "dir", CONFIG_TEXT, CONFIG_FIELD(struct settings, dir), .required = true },
	{ "store.cache", CONFIG_SIZE, CONFIG_FIELD(struct settings, cache), .min = 1024,
	  .max = 2 * GIB },
	{ "listen", CONFIG_ADDRESS, CONFIG_FIELD(struct settings, listen) },
};

/* `complaint` is part of the expected message, or NULL if the text is good. */
static struct settings load(const char *text, const char *complaint)
{
	char path[] = "/tmp/pontoon-config-XXXXXX";
	struct settings settings = { 0 };
	struct error error = { 0 };
	int fd = mkstemp(path);
	assert_int_equal(write(fd, text, strlen(text)), strlen(text));
	close(fd);
	pt_err err = config_load(path, keys, ARRAY_LEN(keys), &settings, &error);
	unlink(path);
	if (complaint ? !strstr(error.message, complaint) : err != PT_OK)
		fail_msg("unexpected outcome: '%s'", error.message);
	return settings;
}

static void layout_and_case_make_no_difference(void **state UNUSED)
{
	struct settings got = load(
		"\xef\xbb\xbf DIR = /x # why\r\n  listen=[::1]:7\r\n[ Store ]\r\n\tcache = 1.5 GB",
		NULL);
	assert_string_equal(got.dir, "/x");
	assert_string_equal(address_format(&got.listen).text, "[::1]:7");
	assert_string_equal(format_size(got.cache).text, "1.5 GiB");
}

static void every_kind_of_line_end_counts_once(void **state UNUSED)
{
	assert_int_equal(load("# why\rdir = /x\r\r[store]\rcache = 2K\r", NULL).cache, 2048);
	load("dir=a\r\n\r\n\rdir=b", ":4: 'dir' is already set on line 1");
}

#define NBSP "\xc2\xa0"
#define NARROW_NBSP "\xe2\x80\xaf"

static void non_breaking_spaces_count_only_inside_a_value(void **state UNUSED)
{
	const char *text = NBSP "# why\n" NBSP "\n" NBSP "dir" NBSP "=" NARROW_NBSP " /x" NBSP
				"y" NBSP "# why\n[" NBSP "store" NBSP "]\ncache=2K" NBSP;
	struct settings got = load(text, NULL);
	assert_string_equal(got.dir, "/x" NBSP "y");
	assert_int_equal(got.cache, 2048);
	assert_string_equal(load("dir = /voil\xc3\xa0", NULL).dir, "/voil\xc3\xa0");
}

static void one_pair_of_quotes_gives_the_text_inside(void **state UNUSED)
{
	static const char *const cases[][2] = {
		{ "dir = \"/x\"", "/x" },
		{ "dir='/x' ; it's \"why\"", "/x" },
		{ "dir = \" a #b ;c" NBSP "\"" NBSP "# why", " a #b ;c" NBSP },
		{ "dir = \"it's\"", "it's" },
		{ "dir = ''", "" },
		{ "dir = \"a\" \"b\"", "\"a\" \"b\"" },
		{ "dir = \"a'", "\"a'" },
		{ "dir = '", "'" },
		{ "dir = a\"b\"", "a\"b\"" },
		{ "listen = '[::1]:7'\n# dir = 'old'\ndir = new", "new" },
	};
	for (size_t i = 0; i < ARRAY_LEN(cases); i++)
		assert_string_equal(load(cases[i][0], NULL).dir, cases[i][1]);
}

static void long_lines_are_read_or_refused(void **state UNUSED)
{
	char text[10000];
	text_format(text, sizeof(text), "dir = %0900d\n", 1);
	assert_int_equal(strlen(load(text, NULL).dir), 900);
	text_format(text, sizeof(text), "dir = %09000d\n", 1);
	load(text, ":1: the line is longer than");
}

static void faults_name_the_line_and_the_fix(void **state UNUSED)
{
	load("dir=a\nlisen=1", ":2: unknown key 'lisen'. Did you mean 'listen'?");
	load("colour=red", ":1: unknown key 'colour'. Remove it, or use one of dir, store.cache,");
	load("cache=1G", "Did you mean 'store.cache'?");
	load("dir=a\ndir=b", ":2: 'dir' is already set on line 1");
	load("dir=a\n  b\n", ":2: expected 'key = value'");
	load("[store]\ncache=1", "at least 1024");
	load("[store]\ncache=3G", "at most 2147483648");
	load("[store]\ncache=16E", "is not a size");
	load("listen=10.0.0.1:65536", "is not an IP address");
	load("", "'dir' is missing");
}

static void units_are_read_as_people_spell_them(void **state UNUSED)
{
	static const char *const gibibytes[] = { "1G", "1GiB", "1 gb", "1Gi", "1024M", "1.0 G" };
	static const char *const weeks[] = { "1w", "1 Week", "7d", "7 days", "168 hours" };
	uint64_t value;
	for (size_t i = 0; i < ARRAY_LEN(gibibytes); i++)
		assert_true(parse_size(gibibytes[i], &value) && value == GIB);
	for (size_t i = 0; i < ARRAY_LEN(weeks); i++)
		assert_true(parse_duration(weeks[i], &value) && value == 604800000);
	assert_false(parse_size("1,5G", &value) || parse_duration("1 month", &value));
}

static void addresses_survive_every_form(void **state UNUSED)
{
	struct address address, copy;
	struct network network;
	struct buf bytes = { 0 };
	assert_true(address_parse("10.0.1.129", 2049, &address));
	assert_string_equal(address_format_universal(&address).text, "10.0.1.129.8.1");
	assert_true(address_parse_universal("10.0.1.129.8.1", &copy) &&
		    address_equal(&address, &copy));
	address_encode(&bytes, &address);
	struct reader in = reader_of(buf_slice(&bytes));
	address_decode(&in, &copy);
	assert_true(reader_done(&in) && address_equal(&address, &copy));
	buf_free(&bytes);
	assert_true(network_parse("10.0.1.128/25", &network) &&
		    network_contains(&network, &address));
	assert_true(network_parse("10.0.1.0/25", &network) &&
		    !network_contains(&network, &address));
	assert_false(network_parse("10.0.1.0/33", &network));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(layout_and_case_make_no_difference),
		cmocka_unit_test(every_kind_of_line_end_counts_once),
		cmocka_unit_test(non_breaking_spaces_count_only_inside_a_value),
		cmocka_unit_test(one_pair_of_quotes_gives_the_text_inside),
		cmocka_unit_test(long_lines_are_read_or_refused),
		cmocka_unit_test(faults_name_the_line_and_the_fix),
		cmocka_unit_test(units_are_read_as_people_spell_them),
		cmocka_unit_test(addresses_survive_every_form),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
