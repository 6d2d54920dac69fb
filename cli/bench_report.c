/* bench_report.c: the figures of `pontoon bench meta`, and what the work cost the cluster. */
#include <inttypes.h>

#include "cli/bench_meta.h"

/* Listing jobs takes the leader's time, which it needs to run them. */
#define MAX_COUNTED_JOBS 10000

static const char *const store_counters[] = { "keys_applied", "keys_stored", "log_bytes_written" };

json_t *bench_cluster_status(struct cli *cli)
{
	json_t *status = NULL;
	struct error error;
	if (cli_has(cli, "server") || cli_call(cli, "GET", "/v1/status", NULL, &status, &error))
		return NULL;
	return status;
}

/* The counters are one node's, so they say nothing across a change of leader. */
static void add_costs(json_t *row, const json_t *before, const json_t *after, uint64_t operations)
{
	const json_t *first = json_object_get(before, "store"),
		     *last = json_object_get(after, "store");
	if (!first || !last ||
	    strcmp(field_text(before, "leader"), field_text(after, "leader")) != 0)
		return;
	for (size_t i = 0; i < ARRAY_LEN(store_counters); i++) {
		char key[64];
		text_format(key, sizeof(key), "%s_per_op", store_counters[i]);
		double grown = (double)field_number(last, store_counters[i]) -
			       (double)field_number(first, store_counters[i]);
		json_object_set_new(row, key, json_real(grown / (double)operations));
	}
}

static void add_backlog(struct cli *cli, json_t *row)
{
	json_t *by_name = json_object(), *page;
	char path[256] = "/v1/jobs";
	uint64_t total = 0;
	struct error error;
	bool more = true;
	for (; more && total < MAX_COUNTED_JOBS; json_decref(page)) {
		if (cli_call(cli, "GET", path, NULL, &page, &error)) {
			json_decref(by_name);
			return;
		}
		const json_t *jobs = json_object_get(page, "items");
		for (size_t i = 0; i < json_array_size(jobs); i++, total++) {
			const char *name = field_text(json_array_get(jobs, i), "name");
			json_object_set_new(
				by_name, name,
				json_integer((json_int_t)field_number(by_name, name) + 1));
		}
		more = json_array_size(jobs) > 0 && *field_text(page, "next");
		text_format(path, sizeof(path), "/v1/jobs?from=%s", field_text(page, "next"));
	}
	json_object_set_new(row, "backlog",
			    json_pack("{sI sb so}", "jobs", (json_int_t)total, "more", more,
				      "by_name", by_name));
}

json_t *bench_row(struct cli *cli, const char *name, const struct bench_outcome *outcome,
		  uint64_t layouts, const json_t *before)
{
	json_t *row = json_pack(
		"{ss sI sI sI sI sI sI sI}", "name", name, "operations",
		(json_int_t)outcome->operations, "elapsed_us", (json_int_t)outcome->elapsed_us,
		"per_second", (json_int_t)(outcome->operations * 1000000 / outcome->elapsed_us),
		"p50_us", (json_int_t)outcome->p50_us, "p99_us", (json_int_t)outcome->p99_us,
		"max_us", (json_int_t)outcome->max_us, "layouts", (json_int_t)layouts);
	if (before) {
		json_t *after = bench_cluster_status(cli);
		add_costs(row, before, after, outcome->operations);
		json_decref(after);
		add_backlog(cli, row);
	}
	return row;
}

static void add_cells(struct table *table, const json_t *row)
{
	static const char *const numbers[] = { "operations", "per_second", "p50_us",
					       "p99_us",     "max_us",	   "layouts" };
	table_cell(table, "%s", field_text(row, "name"));
	for (size_t i = 0; i < ARRAY_LEN(numbers); i++)
		table_cell(table, "%" PRIu64, field_number(row, numbers[i]));
	for (size_t i = 0; i < ARRAY_LEN(store_counters); i++) {
		char key[64];
		text_format(key, sizeof(key), "%s_per_op", store_counters[i]);
		if (json_object_get(row, key))
			table_cell(table, "%.1f", json_real_value(json_object_get(row, key)));
		else
			table_cell(table, "-");
	}
	const json_t *backlog = json_object_get(row, "backlog");
	if (backlog)
		table_cell(table, "%" PRIu64 "%s", field_number(backlog, "jobs"),
			   json_is_true(json_object_get(backlog, "more")) ? "+" : "");
	else
		table_cell(table, "-");
}

void bench_print_report(const json_t *report)
{
	const json_t *rows = json_object_get(report, "results");
	struct table table = table_new("WORK\tCOUNT\tPER SECOND\tP50 US\tP99 US\tMAX US\tLAYOUTS\t"
				       "KEYS/OP\tSTORED/OP\tLOG BYTES/OP\tJOBS LEFT");
	for (size_t i = 0; i < json_array_size(rows); i++)
		add_cells(&table, json_array_get(rows, i));
	table_print(&table);
	if (*field_text(report, "path"))
		printf("The files are in %s.\n", field_text(report, "path"));
}
