/* log.h: one line a message on stderr, from any thread. */
#pragma once

#include "common/error.h"

enum log_level { LOG_LEVEL_DEBUG, LOG_LEVEL_INFO, LOG_LEVEL_WARN, LOG_LEVEL_ERROR, LOG_LEVEL_OFF };

enum log_format { LOG_FORMAT_TEXT, LOG_FORMAT_JSON };

/* Drops messages below `level`; the default is info. Call before starting threads. */
void log_set_level(enum log_level level);

/* Likewise. JSON is one object a line, with "time", "level", "source" and "message". */
void log_set_format(enum log_format format, const char *source);
/* The `parse` of a config_key whose field is an enum log_format. */
pt_err log_parse_format(void *field, const char *key, const char *value, struct error *error);
const char *log_format_name(enum log_format format);

/* Sends messages to `sink` instead of stderr, or to stderr again if NULL. */
void log_set_sink(void (*sink)(enum log_level level, const char *message));

void log_write(enum log_level level, const char *format, ...) PRINTF_LIKE(2, 3);
/* A program's last words: "PROGRAM: MESSAGE", or in JSON an error like any other. */
void log_failure(const char *program, const char *message);

#define log_debug(...) log_write(LOG_LEVEL_DEBUG, __VA_ARGS__)
#define log_info(...) log_write(LOG_LEVEL_INFO, __VA_ARGS__)
#define log_warn(...) log_write(LOG_LEVEL_WARN, __VA_ARGS__)
#define log_error(...) log_write(LOG_LEVEL_ERROR, __VA_ARGS__)
