/* config.h: INI files read into a struct through a table of keys, and values with units.
 * The kind of line end, a byte-order mark, stray spaces (non-breaking ones too), comments and the
 * letter case of keys make no difference. A value in one pair of quotes is the text inside.
 * An unknown key or a bad value gives the file, the line and the likely fix. */
#pragma once

#include "common/address.h"
#include "common/error.h"

#define CONFIG_MAX_KEYS 64

enum config_type {
	CONFIG_TEXT,	 /* char[size] */
	CONFIG_BOOL,	 /* bool */
	CONFIG_NUMBER,	 /* uint64_t */
	CONFIG_SIZE,	 /* uint64_t, in bytes */
	CONFIG_DURATION, /* uint64_t, in milliseconds */
	CONFIG_ADDRESS,	 /* struct address, with its port */
	CONFIG_CUSTOM,	 /* Whatever `parse` does. The key may repeat. */
};

struct config_key {
	const char *name; /* "key", or "section.key"; "section.*" matches any key there. */
	enum config_type type;
	size_t offset, size; /* Of the field: use CONFIG_FIELD. */
	uint64_t min, max;   /* For numbers, sizes and durations, unless both are 0. */
	bool required;
	pt_err (*parse)(void *field, const char *key, const char *value, struct error *error);
};

#define CONFIG_FIELD(type, member)                                                                 \
	.offset = offsetof(type, member), .size = sizeof(((type *)0)->member)

/* Fields whose keys are absent keep their values, so fill in the defaults first. */
pt_err config_load(const char *path, const struct config_key *keys, size_t key_count, void *out,
		   struct error *error);

/* Where each key was set, for faults that show only once the whole file is read. */
struct config_source {
	const char *path;
	const struct config_key *keys;
	size_t key_count;
	int lines[CONFIG_MAX_KEYS];
	int blamed_line;
};

/* config_load, for the path and keys in `source`. */
pt_err config_read(struct config_source *source, void *out, struct error *error);
/* Like error_set, and notes that the fault lies with the key `name`. */
pt_err config_blame(struct config_source *source, const char *name, struct error *error,
		    const char *format, ...) PRINTF_LIKE(4, 5);
/* Puts the file before the message, with the line of the blamed key if the file has that key. */
pt_err config_locate(const struct config_source *source, struct error *error);

/* "4096", "64K", "1G", "1GiB", "1.5 TB": every unit is a power of 1024. */
bool parse_size(const char *text, uint64_t *bytes);
/* "250ms", "30s", "10m", "1h", "7d", "2 weeks". A bare number is in seconds. */
bool parse_duration(const char *text, uint64_t *ms);
bool parse_number(const char *text, uint64_t *number);

struct size_text {
	char text[24];
};

/* Rounded for people, as in "1.5 GiB". */
struct size_text format_size(uint64_t bytes);
