#include "common/metrics.h"

#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#define MILLION 1000000

static void put_text(struct buf *out, const char *text)
{
	buf_put(out, text, strlen(text));
}

/* Without printf, which would take most of the time of a scrape with a thousand data servers. */
static void put_digits(struct buf *out, uint64_t value, size_t least)
{
	char digits[20];
	size_t len = 0;
	for (; value || len < least; value /= 10)
		digits[sizeof(digits) - ++len] = (char)('0' + value % 10);
	buf_put(out, digits + sizeof(digits) - len, len);
}

static void put_number(struct buf *out, uint64_t value, bool in_seconds)
{
	put_digits(out, in_seconds ? value / MILLION : value, 1);
	if (!in_seconds || value % MILLION == 0)
		return;
	buf_put_u8(out, '.');
	put_digits(out, value % MILLION, 6);
	while (out->data[out->len - 1] == '0')
		out->len--;
}

static void put_label(struct buf *out, const char *label, const char *value)
{
	put_text(out, label);
	put_text(out, "=\"");
	for (const unsigned char *c = (const unsigned char *)value; *c; c++) {
		if (*c == '"' || *c == '\\')
			buf_put_u8(out, '\\');
		/* One byte that is not UTF-8 would fail the whole scrape. */
		buf_put_u8(out, *c < ' ' || *c > '~' ? '?' : *c);
	}
	buf_put_u8(out, '"');
}

static void put_sample(struct metrics *metrics, const char *suffix, const char *label_value,
		       uint64_t value, bool in_seconds)
{
	struct buf *out = metrics->out;
	put_text(out, metrics->name);
	put_text(out, suffix);
	if (label_value) {
		buf_put_u8(out, '{');
		put_label(out, metrics->label, label_value);
		buf_put_u8(out, '}');
	}
	buf_put_u8(out, ' ');
	put_number(out, value, in_seconds);
	buf_put_u8(out, '\n');
}

static void begin(struct metrics *metrics, const char *name, const char *label, const char *help,
		  const char *type)
{
	const char *parts[] = { "# HELP ", name, " ", help, ".\n# TYPE ", name, " ", type, "\n" };
	for (size_t i = 0; i < ARRAY_LEN(parts); i++)
		put_text(metrics->out, parts[i]);
	metrics->name = name;
	metrics->label = label;
	metrics->in_seconds = strstr(name, "_seconds") != NULL;
}

void metrics_begin(struct metrics *metrics, const char *name, const char *label, const char *help)
{
	const char *last_word = strrchr(name, '_');
	begin(metrics, name, label, help,
	      last_word && strcmp(last_word, "_total") == 0 ? "counter" : "gauge");
}

void metrics_put(struct metrics *metrics, const char *label_value, uint64_t value)
{
	put_sample(metrics, "", label_value, value, metrics->in_seconds);
}

void metrics_single(struct metrics *metrics, const char *name, uint64_t value, const char *help)
{
	metrics_begin(metrics, name, NULL, help);
	metrics_put(metrics, NULL, value);
}

void metrics_begin_histogram(struct metrics *metrics, const char *name, const char *label,
			     const char *help)
{
	begin(metrics, name, label, help, "histogram");
}

void metrics_put_histogram(struct metrics *metrics, const char *label_value,
			   const struct histogram *histogram)
{
	struct buf *out = metrics->out;
	uint64_t so_far = 0;
	for (size_t i = 0; i <= HISTOGRAM_BOUNDS; i++) {
		put_text(out, metrics->name);
		put_text(out, "_bucket{");
		if (label_value) {
			put_label(out, metrics->label, label_value);
			buf_put_u8(out, ',');
		}
		put_text(out, "le=\"");
		if (i < HISTOGRAM_BOUNDS)
			put_number(out, histogram_bounds_us[i], true);
		else
			put_text(out, "+Inf");
		put_text(out, "\"} ");
		so_far += histogram->buckets[i];
		put_number(out, so_far, false);
		buf_put_u8(out, '\n');
	}
	put_sample(metrics, "_sum", label_value, histogram->sum_us, true);
	put_sample(metrics, "_count", label_value, histogram->count, false);
}

static uint64_t us_of(struct timeval time)
{
	return (uint64_t)time.tv_sec * MILLION + (uint64_t)time.tv_usec;
}

void metrics_put_process(struct metrics *metrics)
{
	struct rusage usage;
	char line[128];
	if (getrusage(RUSAGE_SELF, &usage) == 0)
		metrics_single(metrics, "process_cpu_seconds_total",
			       us_of(usage.ru_utime) + us_of(usage.ru_stime), "Processor time");
	FILE *file = fopen("/proc/self/statm", "re");
	if (!file)
		return;
	const char *resident = fgets(line, sizeof(line), file) ? strchr(line, ' ') : NULL;
	(void)fclose(file);
	if (resident)
		metrics_single(metrics, "process_resident_memory_bytes",
			       strtoull(resident, NULL, 10) * (uint64_t)sysconf(_SC_PAGESIZE),
			       "Memory in use");
}
