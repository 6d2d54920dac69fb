/* metrics.h: writes Prometheus's text format. */
#pragma once

#include "common/buf.h"
#include "common/histogram.h"

struct metrics {
	struct buf *out;
	/* Of the family being written. */
	const char *name, *label;
	bool in_seconds;
};

/* Starts a family, whose samples are told apart by `label`. The name gives the type and the unit:
 * one that ends in "_total" is a counter, and one with "_seconds" takes microseconds. */
void metrics_begin(struct metrics *metrics, const char *name, const char *label, const char *help);
void metrics_put(struct metrics *metrics, const char *label_value, uint64_t value);
/* A family of one sample. */
void metrics_single(struct metrics *metrics, const char *name, uint64_t value, const char *help);

/* `label` and `label_value` may be NULL. */
void metrics_begin_histogram(struct metrics *metrics, const char *name, const char *label,
			     const char *help);
void metrics_put_histogram(struct metrics *metrics, const char *label_value,
			   const struct histogram *histogram);

/* This process's processor time and memory, under the usual names. */
void metrics_put_process(struct metrics *metrics);
