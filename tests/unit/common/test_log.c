#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <unistd.h>

#include "common/log.h"

/* Returns the line from its level on. */
static const char *logged(const char *message)
{
	static char line[4096];
	int ends[2], saved = dup(STDERR_FILENO);
	assert_int_equal(pipe(ends), 0);
	dup2(ends[1], STDERR_FILENO);
	log_warn("%s", message);
	dup2(saved, STDERR_FILENO);
	ssize_t len = read(ends[0], line, sizeof(line) - 1);
	close(ends[0]);
	close(ends[1]);
	close(saved);
	assert_true(len > 0);
	line[len] = '\0';
	return line + strlen("{\"time\":\"2000-01-01T00:00:00.000Z\",");
}

static void json_stays_valid_whatever_bytes_a_name_has(UNUSED void **state)
{
	static const struct {
		const char *message, *escaped;
	} cases[] = {
		{ "a\"b\\c\nd", "a\\\"b\\\\c?d" },
		{ "é€𝄞", "é€𝄞" },
		{ "\xff \xc0\x80 \xed\xa0\x80 \xf4\x90\x80\x80 \xe0\x80\x80", "? ?? ??? ???? ???" },
		{ "cut short \xe2\x82", "cut short ??" },
	};
	log_set_format(LOG_FORMAT_JSON, "m\"1");
	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		char wanted[256];
		text_format(wanted, sizeof(wanted),
			    "\"level\":\"warn\",\"source\":\"m\\\"1\",\"message\":\"%s\"}\n",
			    cases[i].escaped);
		assert_string_equal(logged(cases[i].message), wanted);
	}
}

static void a_long_message_is_cut_inside_its_quotes(UNUSED void **state)
{
	char message[3000] = "";
	memset(message, '"', sizeof(message) - 1);
	log_set_format(LOG_FORMAT_JSON, "m");
	const char *line = logged(message);
	assert_string_equal(line + strlen(line) - 7, "\\\"\\\"\"}\n");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(json_stays_valid_whatever_bytes_a_name_has),
		cmocka_unit_test(a_long_message_is_cut_inside_its_quotes),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
