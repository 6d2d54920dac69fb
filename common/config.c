#include "common/config.h"

#include <ctype.h>
#include <errno.h>
#include <ini.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <strings.h>

enum {
	MAX_LINE = 8192,
	MAX_SECTION = 49, /* inih cuts a longer name without a word. */
	MAX_NAME = 256,
};

struct loader {
	FILE *file;
	int line;
	const struct config_key *keys;
	size_t key_count;
	int *set_at_line; /* For each key. */
	void *out;
	struct error error;
	bool is_quoted;		   /* The value on this line, */
	char quoted[MAX_LINE + 1]; /* and its text, which inih would trim and cut at a '#'. */
};

/* Gives any line end, be it LF, CRLF or CR, as one LF. */
static int next_char(FILE *file)
{
	int c = getc(file);
	if (c != '\r')
		return c;
	c = getc(file);
	if (c != '\n')
		(void)ungetc(c, file);
	return '\n';
}

/* Like strspn for blanks, which include the non-breaking spaces of pasted text. */
static size_t blank_span(const char *text)
{
	static const char *const blanks[] = { " ", "\t", "\u00a0", "\u2007", "\u202f" };
	size_t len = 0;
	for (size_t i = 0; i < ARRAY_LEN(blanks);) {
		if (strncmp(text + len, blanks[i], strlen(blanks[i])) == 0) {
			len += strlen(blanks[i]);
			i = 0;
		} else {
			i++;
		}
	}
	return len;
}

static bool is_end_or_comment(const char *text)
{
	return *text == '\0' || *text == '#' || *text == ';';
}

static void note_quoted(struct loader *loader, const char *value)
{
	const char *end = *value == '"' || *value == '\'' ? strchr(value + 1, *value) : NULL;
	loader->is_quoted = end && is_end_or_comment(end + 1 + blank_span(end + 1));
	if (loader->is_quoted)
		text_format(loader->quoted, sizeof(loader->quoted), "%.*s", (int)(end - value - 1),
			    value + 1);
}

/* Turns the blanks outside the value into the spaces that inih knows. */
static void simplify_blanks(char *line, const char *value)
{
	for (char *at = line; *at;) {
		size_t len = blank_span(at);
		if (at < value || is_end_or_comment(at + len))
			memset(at, ' ', len);
		at += MAX(len, 1);
	}
}

static const char *find_value(const char *line)
{
	const char *value = line + strcspn(line, "=:");
	return *value ? value + 1 + blank_span(value + 1) : value;
}

/* Hands inih whole lines only. */
static char *next_line(char *line, int size, void *arg)
{
	struct loader *loader = arg;
	int len = 0, c;
	loader->line++;
	while ((c = next_char(loader->file)) != EOF && c != '\n' && c != '\0' && len < size - 1)
		line[len++] = (char)c;
	line[len] = '\0';
	const char *value = find_value(line);
	note_quoted(loader, value);
	simplify_blanks(line, value);
	const char *start = line + strspn(line, " \t\xef\xbb\xbf");
	if (ferror(loader->file))
		error_set(&loader->error, error_from_errno(errno), "cannot read: %s",
			  strerror(errno));
	else if (c == '\0')
		error_set(&loader->error, PT_ERR_INVALID,
			  "this is not text. Save the file as UTF-8");
	else if (c != EOF && c != '\n')
		error_set(&loader->error, PT_ERR_INVALID, "the line is longer than %d bytes", len);
	else if (*start == '[' && strcspn(start + 1, "]") > MAX_SECTION)
		error_set(&loader->error, PT_ERR_INVALID,
			  "the section name is longer than %d bytes", MAX_SECTION);
	return loader->error.code || (c == EOF && len == 0) ? NULL : line;
}

/* `a` is shorter than MAX_NAME. */
static size_t edit_distance(const char *a, const char *b)
{
	size_t row[MAX_NAME], len = strlen(a);
	for (size_t i = 0; i < MAX_NAME; i++)
		row[i] = i;
	for (; *b; b++) {
		size_t diagonal = row[0]++;
		for (size_t i = 1; i <= len; i++) {
			size_t replaced = diagonal + (a[i - 1] != *b);
			diagonal = row[i];
			row[i] = MIN(replaced, MIN(row[i], row[i - 1]) + 1);
		}
	}
	return row[len];
}

static const char *without_section(const char *name)
{
	const char *dot = strchr(name, '.');
	return dot ? dot + 1 : name;
}

static pt_err list_keys(struct loader *loader, const char *name)
{
	char known[sizeof(loader->error.message)] = "";
	for (size_t i = 0; i < loader->key_count; i++)
		text_format(known + strlen(known), sizeof(known) - strlen(known), "%s%s",
			    i ? ", " : "", loader->keys[i].name);
	return error_set(&loader->error, PT_ERR_INVALID,
			 "unknown key '%s'. Remove it, or use one of %s", name, known);
}

static pt_err unknown_key(struct loader *loader, const char *name)
{
	const char *nearest = NULL;
	size_t best = 3 + strlen(without_section(name)) / 3;
	for (size_t i = 0; i < loader->key_count; i++) {
		const char *known = loader->keys[i].name;
		size_t misplaced = 1 + edit_distance(without_section(name), without_section(known));
		size_t distance = edit_distance(name, known);
		if (MIN(distance, misplaced) < best) {
			best = MIN(distance, misplaced);
			nearest = known;
		}
	}
	if (!nearest)
		return list_keys(loader, name);
	return error_set(&loader->error, PT_ERR_INVALID, "unknown key '%s'. Did you mean '%s'?",
			 name, nearest);
}

/* An exact name wins over "section.*". */
static const struct config_key *find_key(const struct loader *loader, const char *name)
{
	const struct config_key *pattern = NULL;
	for (size_t i = 0; i < loader->key_count; i++) {
		const char *known = loader->keys[i].name;
		size_t len = strcspn(known, "*");
		if (strcasecmp(known, name) == 0)
			return &loader->keys[i];
		if (known[len] && strncasecmp(known, name, len) == 0)
			pattern = &loader->keys[i];
	}
	return pattern;
}

static pt_err expect(bool valid, const char *value, const char *wanted, struct error *error)
{
	return valid ? PT_OK : error_set(error, PT_ERR_INVALID, "'%s' is not %s", value, wanted);
}

static bool parse_bool(const char *text, bool *value)
{
	static const char *const words[] = { "false", "true", "no", "yes", "off", "on", "0", "1" };
	for (size_t i = 0; i < ARRAY_LEN(words); i++) {
		if (strcasecmp(text, words[i]) == 0) {
			*value = i % 2;
			return true;
		}
	}
	return false;
}

static pt_err set_amount(const struct config_key *key, uint64_t *field, const char *value,
			 struct error *error)
{
	uint64_t amount = 0;
	const char *unit = "";
	INVARIANT(key->size == sizeof(*field));
	if (key->type == CONFIG_SIZE) {
		TRY(expect(parse_size(value, &amount), value, "a size, such as 64M or 1G", error));
		unit = " bytes";
	} else if (key->type == CONFIG_DURATION) {
		TRY(expect(parse_duration(value, &amount), value,
			   "a duration, such as 250ms or 30s", error));
		unit = "ms";
	} else {
		TRY(expect(parse_number(value, &amount), value, "a whole number", error));
	}
	uint64_t max = key->max ? key->max : UINT64_MAX;
	if (amount < key->min || amount > max)
		return error_set(error, PT_ERR_INVALID,
				 "'%s' is out of range: use at %s %" PRIu64 "%s", value,
				 amount > max ? "most" : "least", amount > max ? max : key->min,
				 unit);
	*field = amount;
	return PT_OK;
}

static pt_err set_field(const struct config_key *key, void *field, const char *name,
			const char *value, struct error *error)
{
	switch (key->type) {
	case CONFIG_TEXT:
		if (!text_format(field, key->size, "%s", value))
			return error_set(error, PT_ERR_INVALID,
					 "the value is longer than %zu bytes", key->size - 1);
		return PT_OK;
	case CONFIG_BOOL:
		return expect(parse_bool(value, field), value, "true or false", error);
	case CONFIG_ADDRESS:
		return expect(address_parse(value, 0, field) && ((struct address *)field)->port,
			      value, "an IP address with a port, such as 10.0.0.1:2049", error);
	case CONFIG_CUSTOM:
		return key->parse(field, without_section(name), value, error);
	default:
		return set_amount(key, field, value, error);
	}
}

static pt_err set_key(struct loader *loader, const char *name, const char *value)
{
	const struct config_key *key = find_key(loader, name);
	if (!key)
		return unknown_key(loader, name);
	int *set_at_line = &loader->set_at_line[key - loader->keys];
	if (*set_at_line && key->type != CONFIG_CUSTOM)
		return error_set(&loader->error, PT_ERR_INVALID,
				 "'%s' is already set on line %d. Remove one of the two", name,
				 *set_at_line);
	*set_at_line = loader->line;
	loader->error.code =
		set_field(key, (char *)loader->out + key->offset, name, value, &loader->error);
	return loader->error.code ? error_prefix(&loader->error, "%s", name) : PT_OK;
}

static int on_pair(void *arg, const char *section, const char *key, const char *value)
{
	struct loader *loader = arg;
	char name[MAX_NAME];
	section += strspn(section, " \t");
	int section_len = (int)strlen(section);
	while (section_len > 0 && isspace((unsigned char)section[section_len - 1]))
		section_len--;
	if (!text_format(name, sizeof(name), "%.*s%s%s", section_len, section,
			 section_len ? "." : "", key)) {
		error_set(&loader->error, PT_ERR_INVALID, "the key is too long");
		return false;
	}
	for (char *c = name; *c; c++)
		*c = (char)tolower((unsigned char)*c);
	return set_key(loader, name, loader->is_quoted ? loader->quoted : value) == PT_OK;
}

static pt_err load(struct loader *loader, const char *path)
{
	/* Debian's inih takes its options at run time. */
	ini_max_line = MAX_LINE + 1;
	ini_allow_multiline = false;
	ini_stop_on_first_error = true;
	ini_inline_comment_prefixes = ";#";
	if (ini_parse_stream(next_line, loader, on_pair, loader) != 0 && !loader->error.code)
		error_set(&loader->error, PT_ERR_INVALID, "expected 'key = value' or '[section]'");
	if (loader->error.code)
		return error_prefix(&loader->error, "%s:%d", path, loader->line);
	for (size_t i = 0; i < loader->key_count; i++)
		if (loader->keys[i].required && !loader->set_at_line[i])
			return error_set(&loader->error, PT_ERR_INVALID,
					 "%s: the required key '%s' is missing. Add `%s = ..` at "
					 "the top",
					 path, loader->keys[i].name, loader->keys[i].name);
	return PT_OK;
}

pt_err config_read(struct config_source *source, void *out, struct error *error)
{
	INVARIANT(source->key_count <= CONFIG_MAX_KEYS);
	struct loader loader = { .file = fopen(source->path, "re"),
				 .keys = source->keys,
				 .key_count = source->key_count,
				 .set_at_line = source->lines,
				 .out = out };
	if (!loader.file)
		return error_set(error, error_from_errno(errno), "cannot open %s: %s", source->path,
				 strerror(errno));
	pt_err err = load(&loader, source->path);
	if (err != PT_OK && error)
		*error = loader.error;
	(void)fclose(loader.file);
	return err;
}

pt_err config_load(const char *path, const struct config_key *keys, size_t key_count, void *out,
		   struct error *error)
{
	struct config_source source = { .path = path, .keys = keys, .key_count = key_count };
	return config_read(&source, out, error);
}

pt_err config_blame(struct config_source *source, const char *name, struct error *error,
		    const char *format, ...)
{
	char message[sizeof(error->message)];
	va_list args;
	va_start(args, format);
	(void)vsnprintf(message, sizeof(message), format, args);
	va_end(args);
	for (size_t i = 0; i < source->key_count; i++)
		if (strcmp(source->keys[i].name, name) == 0)
			source->blamed_line = source->lines[i];
	return error_set(error, PT_ERR_INVALID, "%s", message);
}

pt_err config_locate(const struct config_source *source, struct error *error)
{
	if (source->blamed_line)
		return error_prefix(error, "%s:%d", source->path, source->blamed_line);
	return error_prefix(error, "%s", source->path);
}
