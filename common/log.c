#include "common/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <strings.h>
#include <time.h>

#define MESSAGE_SIZE 1200
#define SOURCE_SIZE 128

static const char *const level_names[] = { "debug", "info", "warn", "error" };
static const char *const format_names[] = {
	[LOG_FORMAT_TEXT] = "text", [LOG_FORMAT_JSON] = "json"
};

static enum log_format current_format;
static char source_json[2 * SOURCE_SIZE];

/* Of the character at `text`, or 0 if that is not UTF-8 (RFC 3629 section 4). */
static size_t character_len(const unsigned char *text)
{
	unsigned char first = text[0];
	if (first < 0x80)
		return 1;
	if (first < 0xc2 || first > 0xf4)
		return 0;
	size_t len = first < 0xe0 ? 2 : first < 0xf0 ? 3 : 4;
	unsigned char least = first == 0xe0 ? 0xa0 : first == 0xf0 ? 0x90 : 0x80;
	unsigned char most = first == 0xed ? 0x9f : first == 0xf4 ? 0x8f : 0xbf;
	for (size_t i = 1; i < len; i++, least = 0x80, most = 0xbf)
		if (text[i] < least || text[i] > most)
			return 0;
	return len;
}

/* `out` has twice the room of `text`. */
static void escape_for_json(const char *text, char *out)
{
	for (const unsigned char *at = (const unsigned char *)text; *at;) {
		size_t len = *at < ' ' ? 0 : character_len(at);
		if (*at == '"' || *at == '\\')
			*out++ = '\\';
		out = len ? mempcpy(out, at, len) : mempcpy(out, "?", 1);
		at += MAX(len, 1);
	}
	*out = '\0';
}

static void write_to_stderr(enum log_level level, const char *message)
{
	struct timespec now;
	struct tm parts;
	char stamp[32], escaped[2 * MESSAGE_SIZE];
	clock_gettime(CLOCK_REALTIME, &now);
	(void)strftime(stamp, sizeof(stamp), "%FT%T", gmtime_r(&now.tv_sec, &parts));
	if (current_format == LOG_FORMAT_TEXT) {
		(void)fprintf(stderr, "%s.%03ldZ %s %s\n", stamp, now.tv_nsec / 1000000,
			      level_names[level], message);
		return;
	}
	escape_for_json(message, escaped);
	(void)fprintf(
		stderr,
		"{\"time\":\"%s.%03ldZ\",\"level\":\"%s\",\"source\":\"%s\",\"message\":\"%s\"}\n",
		stamp, now.tv_nsec / 1000000, level_names[level], source_json, escaped);
}

static enum log_level threshold = LOG_LEVEL_INFO;
static void (*current_sink)(enum log_level, const char *) = write_to_stderr;

void log_set_level(enum log_level level)
{
	threshold = level;
}

void log_set_format(enum log_format format, const char *source)
{
	char cut[SOURCE_SIZE];
	text_format(cut, sizeof(cut), "%s", source);
	escape_for_json(cut, source_json);
	current_format = format;
}

pt_err log_parse_format(void *field, const char *key UNUSED, const char *value, struct error *error)
{
	for (size_t format = 0; format < ARRAY_LEN(format_names); format++) {
		if (strcasecmp(value, format_names[format]) == 0) {
			*(enum log_format *)field = (enum log_format)format;
			return PT_OK;
		}
	}
	return error_set(error, PT_ERR_INVALID, "'%s' is not text or json", value);
}

const char *log_format_name(enum log_format format)
{
	return format_names[format];
}

void log_set_sink(void (*sink)(enum log_level level, const char *message))
{
	current_sink = sink ? sink : write_to_stderr;
}

void log_write(enum log_level level, const char *format, ...)
{
	if (level < threshold)
		return;
	char message[MESSAGE_SIZE];
	va_list args;
	va_start(args, format);
	(void)vsnprintf(message, sizeof(message), format, args);
	va_end(args);
	/* Names come from clients, and must not be able to forge a line. */
	for (char *c = message; *c; c++)
		if ((unsigned char)*c < ' ')
			*c = '?';
	current_sink(level, message);
}

void log_failure(const char *program, const char *message)
{
	if (current_format == LOG_FORMAT_JSON)
		log_error("%s", message);
	else
		(void)fprintf(stderr, "%s: %s\n", program, message);
}
