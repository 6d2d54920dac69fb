/* Numbers, sizes and durations as people write them. */
#include <ctype.h>
#include <strings.h>

#include "common/config.h"

struct unit {
	const char *names[6];
	uint64_t scale;
};

static const struct unit size_units[] = {
	{ { "B", "", "bytes" }, 1 },
	{ { "KiB", "K", "KB", "Ki" }, KIB },
	{ { "MiB", "M", "MB", "Mi" }, MIB },
	{ { "GiB", "G", "GB", "Gi" }, GIB },
	{ { "TiB", "T", "TB", "Ti" }, KIB *GIB },
	{ { "PiB", "P", "PB", "Pi" }, MIB *GIB },
	{ { "EiB", "E", "EB", "Ei" }, GIB *GIB },
};

static const struct unit duration_units[] = {
	{ { "ms", "msec", "milliseconds" }, 1 },
	{ { "s", "", "sec", "secs", "second", "seconds" }, 1000 },
	{ { "m", "min", "mins", "minute", "minutes" }, 60000 },
	{ { "h", "hr", "hour", "hours" }, 3600000 },
	{ { "d", "day", "days" }, 86400000 },
	{ { "w", "week", "weeks" }, 604800000 },
};

static const char *skip_spaces(const char *text)
{
	return text + strspn(text, " \t");
}

/* Returns what follows the digits, or NULL if there are none or too many. */
static const char *read_digits(const char *text, uint64_t *value)
{
	const char *at = text;
	for (*value = 0; isdigit((unsigned char)*at); at++)
		if (__builtin_mul_overflow(*value, 10, value) ||
		    __builtin_add_overflow(*value, *at - '0', value))
			return NULL;
	return at > text ? at : NULL;
}

static uint64_t find_scale(const char *text, const struct unit *units, size_t count)
{
	size_t len = strcspn(text, " \t");
	if (*skip_spaces(text + len))
		return 0;
	for (const struct unit *unit = units; unit < units + count; unit++)
		for (size_t i = 0; i < ARRAY_LEN(unit->names) && unit->names[i]; i++)
			if (strlen(unit->names[i]) == len &&
			    strncasecmp(text, unit->names[i], len) == 0)
				return unit->scale;
	return 0;
}

static bool parse_scaled(const char *text, const struct unit *units, size_t count, uint64_t *out)
{
	uint64_t whole, fraction = 0, divisor = 1;
	const char *rest = read_digits(skip_spaces(text), &whole);
	if (rest && *rest == '.') {
		const char *digit = rest + 1;
		rest = read_digits(digit, &fraction);
		for (; rest && digit < rest; digit++)
			if (__builtin_mul_overflow(divisor, 10, &divisor))
				return false;
	}
	uint64_t scale = rest ? find_scale(skip_spaces(rest), units, count) : 0;
	if (scale == 0 || (scale == 1 && fraction))
		return false;
	__uint128_t total = (__uint128_t)whole * scale + (__uint128_t)fraction * scale / divisor;
	if (total > UINT64_MAX)
		return false;
	*out = (uint64_t)total;
	return true;
}

bool parse_size(const char *text, uint64_t *bytes)
{
	return parse_scaled(text, size_units, ARRAY_LEN(size_units), bytes);
}

bool parse_duration(const char *text, uint64_t *ms)
{
	return parse_scaled(text, duration_units, ARRAY_LEN(duration_units), ms);
}

bool parse_number(const char *text, uint64_t *number)
{
	static const struct unit none = { { "" }, 1 };
	return !strchr(text, '.') && parse_scaled(text, &none, 1, number);
}

struct size_text format_size(uint64_t bytes)
{
	const struct unit *unit = size_units;
	while (unit + 1 < size_units + ARRAY_LEN(size_units) &&
	       (double)bytes / (double)unit->scale >= 1023.95)
		unit++;
	struct size_text out;
	text_format(out.text, sizeof(out.text), "%.*f %s", bytes % unit->scale ? 1 : 0,
		    (double)bytes / (double)unit->scale, unit->names[0]);
	return out;
}
